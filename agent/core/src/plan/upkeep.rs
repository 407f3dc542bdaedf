//! What a cluster needs besides its nodes: snapshots, tidy image storage, and Talos's own manifests.

use std::net::Ipv4Addr;
use std::time::Duration;

use super::need::{Need, Work};
use super::{Action, Change, Flow, Hold, Next, Planner, Step, Subject, decided, enrol, later, site};
use crate::desired::{NodeState, Role};
use crate::gate;
use crate::ids::SnapshotId;
use crate::observed::Fact;
use crate::quorum::Census;
use crate::record::Record;
use crate::render::talos::Component;

/// A rollout may have waited days for its window, and its first turn should have a fresh snapshot to go back to.
const SNAPSHOT_LIFE: Duration = Duration::from_hours(1);

pub(super) fn chore(planner: &Planner, needs: &[Need]) -> Option<Action> {
    let record = planner.record.filter(|record| record.owner == planner.desired.owner)?;
    // A seed holds a host key, so it does not wait for the cluster to converge.
    if let Some(deletion) = site::spent_seed(planner) {
        return Some(deletion);
    }
    if planner.awaits_bootstrap() && !planner.is_recovering() {
        return None;
    }
    if let Fact::Unknown(cause) = &planner.observed.snapshots {
        planner.warn(format!("no snapshots are taken, since those that exist cannot be listed: {cause}"));
    }
    // An image may be needed again within minutes, for as long as nodes are being made.
    let image =
        || (needs.is_empty() && !planner.desired.frozen).then(|| site::unused_image(planner)).flatten();
    scheduled_snapshot(planner, record)
        .or_else(|| old_snapshot(planner, record))
        .or_else(|| enrol::upkeep(planner))
        .or_else(image)
}

/// The newest snapshot, unless it claims to be from the future, as one taken under a wrong clock does.
fn newest_snapshot(planner: &Planner) -> Flow<Option<SnapshotId>> {
    match &planner.observed.snapshots {
        Fact::Present(all) => Ok(all.iter().rfind(|id| id.time() <= planner.now).copied()),
        Fact::Absent => Ok(None),
        Fact::Unknown(cause) => Err(Hold::unknown("which snapshots exist", cause).into()),
    }
}

/// A member to copy, if any is healthy.
fn snapshot_source(planner: &Planner) -> Option<Ipv4Addr> {
    let name = Census::take(planner).healthy_members().next()?;
    planner
        .roster
        .iter()
        .filter(|node| node.name == *name)
        .find_map(|node| Some(planner.system(node)?.address))
}

/// Goes on once the rollout has a snapshot to go back to.
pub(super) fn snapshot_before_rollout(planner: &Planner) -> Flow<()> {
    // With no healthy member there is nothing to copy, and the gate lets little else go on.
    let Some(address) = snapshot_source(planner) else { return Ok(()) };
    let rollout = planner.record.and_then(|record| record.rollout.as_ref());
    let is_taken = newest_snapshot(planner)?.is_some_and(|id| {
        let is_fresh = planner.now <= later(id.time(), SNAPSHOT_LIFE);
        // A snapshot's name gives its time in whole seconds.
        rollout.map_or(is_fresh, |it| {
            id.time().as_second() >= it.started.as_second() && (is_fresh || !it.done.is_empty())
        })
    });
    if is_taken {
        Ok(())
    } else {
        Err(Action::Snapshot { address, limit: planner.cluster.rollout.node_timeout }.into())
    }
}

fn scheduled_snapshot(planner: &Planner, record: &Record) -> Option<Action> {
    let last = newest_snapshot(planner)
        .ok()?
        .map(SnapshotId::time)
        .or(record.bootstrap.as_ref().map(|intent| intent.decided))
        // Rancher, or whoever built a cluster that was taken over, has bootstrapped it.
        .or((planner.is_managed() || record.bootstrapped).then_some(record.founded))?;
    let is_due = planner.cluster.snapshots.schedule.as_ref()?.next_after(last)? <= planner.now;
    let address =
        snapshot_source(planner).filter(|_| is_due && Census::take(planner).has_quorum().is_ok())?;
    Some(Action::Snapshot { address, limit: planner.cluster.rollout.node_timeout })
}

/// None goes while the cluster is in trouble, when any of them may be the one that is wanted.
fn old_snapshot(planner: &Planner, record: &Record) -> Option<Action> {
    let all = planner.observed.snapshots.present().filter(|_| record.incident.is_none())?;
    let past = all.iter().rev().filter(|id| id.time() <= planner.now);
    past.skip(planner.cluster.snapshots.keep.get() as usize).last().map(|id| Action::DeleteSnapshot(*id))
}

/// The digest of what Talos renders its own manifests from, once every control plane that answers agrees on it.
pub(super) fn manifests_digest(planner: &Planner) -> Option<(String, Ipv4Addr)> {
    let ours = planner
        .nodes(Role::ControlPlane)
        .filter(|node| node.is_in(NodeState::Present) && planner.has_joined(node));
    let mut digests = ours
        .filter_map(|node| planner.system(node))
        .filter_map(|system| Some((system.config.talos()?.manifests_digest(), system.address)));
    let first = digests.next()?;
    digests.all(|(digest, _)| digest == first.0).then_some(first)
}

/// Whether kube-proxy and CoreDNS are behind the control planes' configs. A node only ever creates them.
pub(super) fn manifests_are_stale(planner: &Planner) -> bool {
    let applied = planner.record.and_then(|record| record.manifests.as_ref());
    applied.zip(manifests_digest(planner)).is_some_and(|(applied, (digest, _))| *applied != digest)
}

/// The last step of a Kubernetes hop, or of a change to the config that they are rendered from.
pub(super) fn manifests(planner: &Planner, needs: &[Need]) -> Option<Step> {
    planner.cluster.distribution.talos()?;
    let is_coming = |need: &&Need| {
        let now = planner.system(need.node).and_then(|system| system.config.talos());
        let configs = now.zip(need.diff.config.as_ref().and_then(|config| config.wanted.talos()));
        need.changes.iter().any(|change| matches!(change, Change::Kubernetes { .. }))
            || need.node.role == Role::ControlPlane
                && configs.is_some_and(|(now, next)| now.manifests_digest() != next.manifests_digest())
    };
    let is_busy = |need: &&Need| {
        let is_wanted = gate::is_wanted(planner, need.node, Default::default()).is_ok();
        matches!(need.work, Work::Finish(_))
            || is_wanted
                && need
                    .diff
                    .config
                    .as_ref()
                    .is_some_and(|config| config.component > Some(Component::ApiServer))
    };
    let next = match needs.iter().find(is_busy) {
        None if manifests_are_stale(planner) => decided(sync(planner)),
        busy => Next::after(
            &busy.filter(|_| manifests_are_stale(planner)).or(needs.iter().find(is_coming))?.node.name,
        ),
    };
    Some(Step::of_cluster([Change::Manifests], next))
}

fn sync(planner: &Planner) -> Flow<Next> {
    if planner.cluster.rollout.paused {
        return Err(Hold::Paused { key: "rollout.paused" }.into());
    }
    planner.kubernetes()?;
    let (record, (digest, address)) =
        planner.record.zip(manifests_digest(planner)).ok_or(Next::After(Subject::Cluster))?;
    Ok(Action::SyncManifests { address, record: Record { manifests: Some(digest), ..record.clone() } }.into())
}
