//! Whether a node may be removed or rebuilt, and clearing away what one that is gone leaves behind.

use super::diff::Diff;
use super::hold::some_of;
use super::{Action, Flow, Hold, Next, Planner, Subject, create, rancher, site, vm};
use crate::desired::{self, NodeState, Role};
use crate::gate;
use crate::quorum::Census;
use crate::roster::Node;
use crate::view::Ours;

/// Whether this commit may destroy anything at all.
pub(super) fn may_destroy(planner: &Planner) -> Result<(), Hold> {
    if planner.cluster.rollout.paused {
        return Err(Hold::Paused { key: "rollout.paused" });
    }
    let is_forced = planner.record.is_some_and(|record| {
        if record.revision == planner.desired.revision { record.forced } else { planner.desired.rewritten }
    });
    if is_forced { Err(Hold::ForcePushed) } else { Ok(()) }
}

/// Destroying a VM destroys its disks, so each must have been declared expendable.
pub(super) fn disks_may_go(planner: &Planner, node: &Node, ours: Ours) -> Result<(), Hold> {
    let Ours { machine, mark } = ours;
    site::is_unprotected(planner, machine)?;
    let is_expendable = |name: &str| match node.spec.and_then(|spec| spec.disks.get(name)) {
        Some(data) => !data.retain,
        None => mark.applied.vm.disks.get(name).is_some_and(|disk| disk.expendable),
    };
    let disks = site::data_disks(planner, machine).into_iter();
    let kept: Vec<String> = disks
        .filter(|disk| !disk.serial.as_deref().is_some_and(is_expendable))
        .map(|disk| disk.serial.unwrap_or(disk.slot))
        .collect();
    if kept.is_empty() {
        return Ok(());
    }
    let problem = format!(
        "destroying VM {} would destroy its data disks ({}); give each `retain: false`, or move it away in {:?}",
        machine.vmid,
        some_of(&kept),
        planner.cluster.site_kind
    );
    Err(Hold::Protected { problem })
}

pub(super) fn is_allowed(planner: &Planner, node: &Node, ours: Ours) -> Flow<()> {
    may_destroy(planner)?;
    disks_may_go(planner, node, ours)?;
    is_not_the_endpoint(planner, node)?;
    can_be_cleared_away(planner)?;
    // A control plane that replaces another joins before the other leaves, unless it needs the other's place.
    let is_coming = |other: &&Node| {
        let is_blocked = planner.roster.iter().any(|old| create::stands_in_the_way(planner, old, other));
        other.is_in(NodeState::Present) && !planner.has_joined(other) && !is_blocked
    };
    // Nor can it join beside a member that is out.
    let is_healthy = || Census::take(planner).is_healthy(&node.name);
    match planner
        .nodes(Role::ControlPlane)
        .find(is_coming)
        .filter(|_| node.role == Role::ControlPlane && planner.has_joined(node) && is_healthy())
    {
        Some(other) => Err(create::awaited(planner, other)),
        None => Ok(()),
    }
}

/// A node that has begun to leave holds up every other until its Node is deleted, even the one that would mend the
/// API. A missing quorum is for the gate to explain.
fn can_be_cleared_away(planner: &Planner) -> Result<(), Hold> {
    let has_etcd = planner.has_kubernetes() && Census::take(planner).has_quorum().is_ok();
    if has_etcd { planner.kubernetes().map(drop) } else { Ok(()) }
}

fn is_not_the_endpoint(planner: &Planner, node: &Node) -> Result<(), Hold> {
    let endpoint =
        planner.record.filter(|_| planner.has_joined(node)).and_then(|record| record.endpoint.as_ref());
    match endpoint.zip(node.address).filter(|(endpoint, address)| endpoint.host == address.to_string()) {
        Some((endpoint, _)) => Err(Hold::Protected {
            problem: format!(
                "every node finds the cluster at {endpoint}, which is this node; keep it, or raise its generation to rebuild it"
            ),
        }),
        None => Ok(()),
    }
}

/// Everything that could keep the node from coming back is settled before it leaves.
pub(super) fn may_be_replaced(
    planner: &Planner,
    node: &Node,
    spec: &desired::Node,
    ours: Ours,
    diff: &Diff,
) -> Flow<()> {
    if !planner.is_recovering() {
        may_destroy(planner)?;
        can_be_cleared_away(planner)?;
    }
    // The same commit may be lifting the protection.
    site::boot_disk_may_go(planner, ours.machine)
        .map_err(|hold| site::adjust(planner, node, diff).err().unwrap_or(hold.into()))?;
    vm::can_come_back(planner, node, diff)?;
    create::image(planner, spec, &ours.machine.host).map(drop)
}

/// A node whose VM is proved gone.
pub(super) fn deleted(planner: &Planner, node: &Node) -> Flow<()> {
    let is_void =
        planner.awaits_bootstrap() && (node.role == Role::ControlPlane || !planner.is_bootstrapped());
    match planner.built(node) {
        None => Ok(()),
        Some(_) if is_void => rancher::forget(planner, node),
        Some(_) => remains(planner, node),
    }
}

/// A node that the manifest gives up for lost. Its VM is not touched.
pub(super) fn lost(planner: &Planner, node: &Node) -> Flow<()> {
    if planner.built(node).is_none_or(|built| built.lost) || planner.awaits_bootstrap() {
        if planner.system(node).is_some() {
            planner.warn(format!(
                "{} is lost, yet answers; give it `state: absent`, or `present` and a higher generation",
                node.name
            ));
        }
        return Ok(());
    }
    if planner.system(node).is_some() {
        return Err(Hold::Protected {
            problem: "it answers, so it is not lost; use `state: absent` to remove it".to_owned(),
        }
        .into());
    }
    is_not_the_endpoint(planner, node)?;
    may_destroy(planner)?;
    remains(planner, node)
}

/// Goes on once neither etcd nor Kubernetes knows the node. These repairs respect `paused`.
pub(super) fn remains(planner: &Planner, node: &Node) -> Flow<()> {
    let has_incident = planner.record.is_some_and(|record| record.incident.is_some());
    let permit = gate::purge(planner)
        .map_err(|hold| if has_incident { Next::After(Subject::Cluster) } else { hold.into() })?;
    let action = match membership(planner, node)? {
        Some(removal) => removal,
        None if planner.kubernetes()?.contains_key(&node.name) => {
            Action::DeleteNode { node: node.name.clone(), permit }
        }
        None => return rancher::forget(planner, node),
    };
    if planner.operation(node).is_none()
        && (planner.cluster.rollout.paused || node.spec.is_some_and(|spec| spec.paused))
    {
        let key = if planner.cluster.rollout.paused { "rollout.paused" } else { "this node's paused" };
        return Err(Hold::Paused { key }.into());
    }
    Err(action.into())
}

/// The removal of the node's etcd member, if the others still list it.
pub(super) fn membership(planner: &Planner, node: &Node) -> Flow<Option<Action>> {
    let (permit, census) = (gate::purge(planner)?, Census::take(planner));
    let survivors =
        planner.roster.iter().filter(|other| other.name != node.name && census.is_healthy(&other.name));
    let address = survivors.filter_map(|other| planner.system(other)).map(|system| system.address).next();
    Ok(census.listed(&node.name).zip(address).map(|(member, address)| Action::RemoveMember {
        address,
        member,
        permit,
    }))
}
