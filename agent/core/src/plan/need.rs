//! What each node calls for, before any thought of the order.

use std::net::Ipv4Addr;
use std::time::Duration;

use super::diff::{self, Diff, Fate};
use super::found::unchanged;
use super::{
    Action, Change, Flow, Hold, Next, Planner, adopt, create, decided, describe, distribution, later,
    recover, remove, seed, site, turn, verify, versions, vm,
};
use crate::desired::{self, NodeState, Role};
use crate::gate;
use crate::mark::Mark;
use crate::observed::Fact;
use crate::render::talos::is_create_only;
use crate::roster::Node;
use crate::view::Ours;

const REBUILD: &str = "raise the node's generation to rebuild it";
const NEW_NODE: &str = "add a node under another name and give this one `state: absent`";

pub(super) struct Need<'a> {
    pub node: &'a Node<'a>,
    pub changes: Vec<Change>,
    pub restarts: usize,
    pub diff: Diff,
    pub work: Work,
}

pub(super) enum Work {
    /// The end of something that we began, which goes on even when the cluster is held.
    Finish(Next),
    /// Something that disrupts nothing, or that cannot be done.
    Do(Next),
    /// A turn may begin when the order and the gate allow.
    Turn,
    /// Its changes belong to a later hop, or to a later component of this one.
    Later,
}

pub(super) fn of<'a>(planner: &Planner<'a>, node: &'a Node<'a>) -> Option<Need<'a>> {
    let without_vm = |changes, next| {
        Some(Need { node, changes, restarts: 0, diff: Diff::default(), work: Work::Do(next) })
    };
    let vmid = node.vmid?;
    if node.is_orphan() && !planner.cluster.prune && !planner.is_deleted(node) {
        planner.warn(format!(
            "{0} (VM {vmid}) is gone from the manifest, and is left running. To remove it, add \
             `{0}: {{role: {1}, {2}address: {3}, state: absent}}` under nodes, or set prune: true",
            node.name,
            node.role,
            vmid.number().map(|number| format!("vmid: {number}, ")).unwrap_or_default(),
            spelt(node.address.filter(|_| !node.dhcp))
        ));
    }
    if node.is_in(NodeState::Lost) {
        return remove::lost(planner, node).err().and_then(|next| without_vm(vec![Change::Purge], next));
    }
    if planner.is_deleted(node) {
        let spec = node.spec.filter(|spec| spec.state == NodeState::Present);
        let creation = spec.map(|spec| creation(planner, spec));
        return match (remove::deleted(planner, node), spec) {
            (Err(next), _) => without_vm([Change::Purge].into_iter().chain(creation).collect(), next),
            (Ok(()), Some(spec)) => {
                without_vm(Vec::from_iter(creation), decided(create::vm(planner, node, spec)))
            }
            (Ok(()), None) => None,
        };
    }
    match planner.ours(node) {
        Ok(ours) => with_vm(planner, node, ours),
        Err(hold) if adopt::is_asked(planner, node, &hold) => {
            without_vm(vec![Change::Adopt], decided(adopt::claim(planner, node)))
        }
        // Whatever has that vmid now is not what was asked to be removed, or not what left the manifest.
        Err(Hold::NotOurs { .. })
            if node.spec.is_none_or(|spec| spec.state == NodeState::Absent) && !planner.has_joined(node) =>
        {
            None
        }
        Err(_) if node.is_orphan() && !planner.cluster.prune => None,
        Err(hold) => without_vm(
            Vec::from_iter(planner.is_to_be_removed(node).then_some(Change::Remove)),
            unreadable(planner, node, hold).into(),
        ),
    }
}

fn creation(planner: &Planner, spec: &desired::Node) -> Change {
    Change::Create { vmid: spec.vmid, host: site::host(planner, spec).ok(), version: planner.goal().hop.os }
}

/// A dead host is the one cause of silence with a remedy in the manifest.
fn unreadable(planner: &Planner, node: &Node, hold: Hold) -> Hold {
    let site = planner.observed.site.present().filter(|_| matches!(planner.machine(node), Fact::Unknown(_)));
    let offline = site.and_then(|site| site.stranded.get(&node.vmid?));
    offline.map_or(hold, |host| Hold::HostOffline { host: host.clone() })
}

fn with_vm<'a>(planner: &Planner<'a>, node: &'a Node<'a>, ours: Ours<'a>) -> Option<Need<'a>> {
    let (mark, diff) = (ours.mark, diff::of(planner, node, ours));
    let (mut changes, mut restarts) = describe::changes(planner, node, ours, &diff);
    if let Some(spec) = node.spec.filter(|_| mark.new && diff.fate.is_none() && !planner.is_parked(node)) {
        let creation = Change::Create {
            vmid: spec.vmid,
            host: Some(ours.machine.host.clone()),
            version: mark.applied.os.version,
        };
        (changes, restarts) =
            if mark.joined { ([vec![creation], changes].concat(), restarts) } else { (vec![creation], 0) };
    }
    remark(planner, node, ours, &diff, restarts);
    let is_cordoned = planner.kubernetes_node(node).is_some_and(|seen| seen.cordon.is_ours_to_clear());
    let is_on_its_way_in = node.spec.is_some()
        && diff.fate.is_none()
        && mark.operation.as_ref().is_none_or(|it| !it.is_leaving());
    let (work, least) = if !mark.joined && !is_on_its_way_in && create::votes(planner, node) {
        // Or its vote would never be counted, and no quorum could be seen to let it go.
        (Work::Finish(create::note_joined(planner, node, mark)), Change::Mark)
    } else if let Some(operation) = &mark.operation {
        (Work::Finish(decided(turn::advance(planner, node, ours, operation, &diff))), Change::Verify)
    } else if is_cordoned && !mark.parked {
        (Work::Finish(Action::Uncordon { node: node.name.clone() }.into()), Change::Uncordon)
    } else {
        let outcome = prerequisites(planner, node, ours, &diff);
        match revive(planner, node, mark, &diff, &outcome).and(outcome) {
            Ok(()) if diff.needs_turn() => (Work::Turn, Change::Verify),
            Ok(()) if changes.is_empty() => return None,
            Ok(()) => (planner.goal().blocked.clone().map_or(Work::Later, Work::Do), Change::Verify),
            Err(next) => (Work::Do(next), if planner.is_reset(node) { Change::Purge } else { Change::Mark }),
        }
    };
    let only_held = matches!(work, Work::Do(Next::Held(_) | Next::After(_)));
    if changes.is_empty() && !only_held {
        changes.push(least);
    }
    Some(Need { node, changes, restarts, diff, work })
}

fn remark(planner: &Planner, node: &Node, ours: Ours, diff: &Diff, restarts: usize) {
    let (name, host) = (&node.name, &ours.machine.host);
    diff.vm.iter().flat_map(|vm| vm.remarks()).for_each(|remark| planner.warn(format!("{name}: {remark}")));
    if let Some(wanted) =
        ours.mark.applied.host.as_ref().filter(|wanted| *wanted != host && diff.migrate.is_none())
    {
        planner.warn(format!("{name} has been moved from {wanted} to {host}, and is left there"));
    }
    if node.spec.is_some_and(|spec| seed::is_superseded(planner, spec, ours.mark.applied.seed.as_ref()))
        && ours.mark.joined
        && diff.fate.is_none()
    {
        planner.warn(format!(
        "{name} keeps the user, keys, cloud-config and network of its first boot; for the manifest's, {REBUILD}"
    ));
    }
    let asked = node.spec.and_then(|spec| spec.guest.as_ref()).map(|guest| guest.ssh_port);
    if let Some((asked, api)) = asked.zip(planner.api(node).0).filter(|(asked, api)| *asked != api.port()) {
        planner.warn(format!(
            "{name} still has sshd on port {}; move it to {asked} by hand, or {REBUILD}",
            api.port()
        ));
    }
    let keys = || diff.config.iter().flat_map(|config| &config.keys);
    if keys().any(|key| is_create_only(key)) {
        planner.warn(
            "Talos only creates what inline and extra manifests hold; objects that exist are not changed"
                .to_owned(),
        );
    }
    if keys().any(|key| key.starts_with("cluster.proxy.disabled")) && !planner.cluster.kubernetes.kube_proxy {
        planner.warn(
            "Talos leaves kube-proxy running; delete its DaemonSet once its replacement works".to_owned(),
        );
    }
    let others =
        planner.nodes(Role::ControlPlane).filter(|other| other.name != *name && planner.has_joined(other));
    if node.role == Role::ControlPlane
        && (restarts > 0 || diff.park)
        && others.count() == 0
        && planner.has_kubernetes()
    {
        planner.warn(format!("the Kubernetes API will be down while {name}, the only control plane, is"));
    }
}

/// Whatever comes before a turn, or stands in its way. When there is no turn to take, it is all there is.
fn prerequisites(planner: &Planner, node: &Node, ours: Ours, diff: &Diff) -> Flow<()> {
    let mark = ours.mark;
    if diff.fate == Some(Fate::Remove) {
        return remove::is_allowed(planner, node, ours);
    }
    let Some(spec) = node.spec else { return orphan(planner, node, mark) };
    is_the_same_node(planner, node, spec)?;
    let applied = diff::applied(planner, node, spec, ours, diff);
    let current = Mark { applied, bootstrapped: planner.is_bootstrapped(), ..mark.clone() };
    if current != *mark && !spec.paused {
        return Err(planner.write_mark(node, current, "bring the mark up to date"));
    }
    if diff.fate.is_some() {
        return remove::may_be_replaced(planner, node, spec, ours, diff);
    }
    if let Some(next) = recover::keeps_off(planner, node) {
        return Err(next);
    }
    if !mark.joined && !planner.is_parked(node) {
        return Err(create::join(planner, node, spec, ours, diff)?);
    }
    can_change_in_place(planner, node, mark, diff)?;
    site::adjust(planner, node, diff)?;
    if planner.is_wanted_off(node) {
        return stay_off(planner, node, mark);
    }
    if !will_not_come_back(planner, node, mark, diff)? {
        come_up(planner, node, mark)?;
    }
    if planner.is_reset(node) {
        remove::remains(planner, node)?;
        let fresh =
            Mark { joined: false, new: true, created: planner.now, ..mark.clone() }.touched(planner.now);
        return Err(planner.write_mark(node, fresh, "note that the node was reset"));
    }
    if planner.is_down(node) && diff.needs_power_cycle() {
        return vm::can_come_back(planner, node, diff);
    }
    turn::reach(planner, node)?;
    diff.unrenderable.clone().map_or(Ok(()), Err)?;
    if !diff.labels.is_empty() {
        gate::is_wanted(planner, node, Default::default())?;
        return Err(Action::SetLabels { node: node.name.clone(), labels: diff.labels.clone() }.into());
    }

    versions_may_move(planner, node, diff)?;
    vm::can_come_back(planner, node, diff)
}

/// A change that is held, or a rebuild that must wait, is no reason to leave a member of the cluster switched off.
fn revive(planner: &Planner, node: &Node, mark: &Mark, diff: &Diff, outcome: &Flow<()>) -> Flow<()> {
    let is_replaced = outcome.is_ok() && matches!(diff.fate, Some(Fate::Replace(_)));
    if is_replaced && will_not_come_back(planner, node, mark, diff)? {
        return Ok(());
    }
    let is_rebuilt_at_once = || {
        // A new generation may be meant for a VM that no longer starts.
        let is_urgent =
            !mark.parked || node.spec.is_some_and(|spec| spec.generation > mark.applied.generation);
        is_urgent && gate::open(planner, node, diff::purpose(planner, node, diff), &[]).is_ok()
    };
    let is_stuck = match outcome {
        Ok(()) => diff.fate.is_some() && !is_rebuilt_at_once(),
        Err(next) => !next.is_moving(),
    };
    let belongs_on =
        node.is_in(NodeState::Present) && planner.has_joined(node) && !planner.is_wanted_off(node);
    let is_kept_off = planner.is_recovering() || recover::keeps_off(planner, node).is_some();
    if is_stuck && belongs_on && !is_kept_off && (planner.is_off(node) || mark.parked) {
        come_up(planner, node, mark)
    } else {
        Ok(())
    }
}

/// An orphan is left as it is, but for following its host down and up again.
fn orphan(planner: &Planner, node: &Node, mark: &Mark) -> Flow<()> {
    match (planner.is_wanted_off(node), mark.parked) {
        (true, _) => stay_off(planner, node, mark),
        (false, true) => come_up(planner, node, mark),
        (false, false) => Ok(()),
    }
}

fn spelt(address: Option<Ipv4Addr>) -> String {
    address.map_or("dhcp".to_owned(), |address| address.to_string())
}

fn is_the_same_node(planner: &Planner, node: &Node, spec: &desired::Node) -> Result<(), Hold> {
    unchanged("vmid", &node.vmid.unwrap_or(spec.vmid), Some(&spec.vmid), NEW_NODE)?;
    unchanged("role", &node.role, Some(&spec.role), NEW_NODE)?;
    unchanged(
        "address",
        &spelt(node.address.filter(|_| !node.dhcp)),
        Some(&spelt(spec.address.fixed())),
        NEW_NODE,
    )?;
    let is_stale = planner.built(node).is_some_and(|built| built.lost)
        && spec.generation <= planner.mark(node).map_or(0, |mark| mark.applied.generation);
    // Its etcd data is that of a member that has been removed.
    if is_stale && node.role == Role::ControlPlane {
        return Err(Hold::Immutable {
            field: "state".to_owned(),
            was: "lost".to_owned(),
            now: "present".to_owned(),
            way_out: REBUILD,
        });
    }
    Ok(())
}

fn can_change_in_place(planner: &Planner, node: &Node, mark: &Mark, diff: &Diff) -> Result<(), Hold> {
    let secure_boot = planner.cluster.distribution.secure_boot();
    let way_out = "set rollout.strategy: replace, or raise the node's generation, to rebuild it";
    unchanged(
        "talos.secureBoot",
        &mark.applied.os.secure_boot,
        Some(&secure_boot).filter(|_| !planner.is_wanted_off(node)),
        way_out,
    )?;
    if let Some((field, was, now)) = diff.vm.as_ref().and_then(|vm| vm.impossible().first()).cloned() {
        let way_out = if field.starts_with("disks.") { "add a disk under another name" } else { REBUILD };
        return Err(Hold::Immutable { field, was, now, way_out });
    }
    match diff.config.iter().find_map(|config| config.keys.iter().find(|key| config.wanted.is_immutable(key)))
    {
        Some(key) => Err(distribution::immutable(key)),
        None => Ok(()),
    }
}

fn stay_off(planner: &Planner, node: &Node, mark: &Mark) -> Flow<()> {
    if planner.is_off(node) && !mark.parked {
        return Err(planner.write_mark(
            node,
            Mark { parked: true, ..mark.clone() },
            "note that the node is to stay off",
        ));
    }
    Ok(())
}

/// A node that went off with a bad config or image needs a turn to come back. One that is only booting must not get it.
fn will_not_come_back(planner: &Planner, node: &Node, mark: &Mark, diff: &Diff) -> Flow<bool> {
    let may_be_cured = mark.parked && (diff.config.is_some() || diff.os.is_some() || diff.fate.is_some());
    if !may_be_cured || planner.system(node).is_none() || verify::is_back(planner, node).is_ok() {
        return Ok(false);
    }
    let noted = || {
        planner.write_mark(
            node,
            Mark { ailing_since: Some(planner.now), ..mark.clone() },
            "note that the node is not back yet",
        )
    };
    Ok(planner.now > later(mark.ailing_since.ok_or_else(noted)?, planner.cluster.rollout.node_timeout))
}

/// Starts a node that is off, and sees one that was parked or is new into service.
fn come_up(planner: &Planner, node: &Node, mark: &Mark) -> Flow<()> {
    vm::start(planner, node, if mark.parked { Duration::ZERO } else { planner.cluster.rollout.start_after })?;
    if mark.parked {
        if let Err(unmet) = verify::is_back(planner, node) {
            return Err(Hold::Unreachable {
                api: planner.api(node),
                cause: format!("it has been started, but {unmet}"),
            }
            .into());
        }
        return Err(planner.write_mark(
            node,
            Mark { parked: false, ailing_since: None, ..mark.clone() },
            "note that the node is back",
        ));
    }
    if mark.new {
        create::first_readiness(planner, node, mark)?;
        return Err(planner.write_mark(
            node,
            Mark { new: false, ..mark.clone() },
            "note that the node is complete",
        ));
    }
    Ok(())
}

fn versions_may_move(planner: &Planner, node: &Node, diff: &Diff) -> Flow<()> {
    if diff.os.is_some() {
        versions::os_may_move(planner, node)?;
    }
    if let Some(component) = diff.config.as_ref().and_then(|config| config.component) {
        versions::kubernetes_may_move(planner, node, component)?;
    }
    Ok(())
}
