//! A quorum that is lost, and bringing the cluster back from a snapshot when a commit names that very loss.
//!
//! Recovery dooms every control plane's boot disk. They are then rebuilt like any other, and `bootstrap` founds
//! etcd from the snapshot instead of from nothing.

use sha2::{Digest, Sha256};

use super::{Action, Change, Flow, Hold, Next, Planner, Step, Subject, decided, remove, site};
use crate::desired::{NodeState, Recover, Role};
use crate::ids::{IncidentId, SnapshotId};
use crate::mark::{Operation, Progress};
use crate::observed::{Etcd, Fact};
use crate::quorum::Census;
use crate::record::Record;
use crate::roster::Node;

/// The incident as the record should have it. It lasts until a quorum is seen.
pub(super) fn incident(planner: &Planner) -> Option<IncidentId> {
    let (census, current) = (Census::take(planner), planner.record?.incident.clone());
    if census.has_quorum().is_ok() {
        return None;
    }
    // A sole control plane that we are rebooting, or ones that were asked to be off, are no incident.
    let is_expected = |node: &Node| match planner.operation(node).map(|operation| &operation.progress) {
        Some(Progress::Sent(sent)) => !sent.is_overdue(planner.now),
        _ => planner
            .mark(node)
            .is_some_and(|mark| mark.parked || mark.new && mark.joined && planner.system(node).is_some()),
    };
    // When nothing at all can be learnt of them, it is more likely that we are the ones cut off.
    let is_seen = |node: &Node| {
        let is_stranded = planner
            .observed
            .site
            .present()
            .zip(node.vmid)
            .is_some_and(|(site, vmid)| site.stranded.contains_key(&vmid));
        is_stranded || planner.is_deleted(node) || planner.machine(node).present().is_some()
    };
    // A member that has just been promoted votes a moment before its mark says so.
    let is_joining = |node: &Node| {
        !planner.has_joined(node)
            && planner
                .system(node)
                .is_some_and(|system| matches!(system.etcd, Fact::Present(Etcd::Healthy(_))))
    };
    let is_loss = census.members() > 0
        && !planner.is_being_rolled()
        && !planner.nodes(Role::ControlPlane).any(|node| is_joining(node) || planner.awaits_takeover(node))
        && planner.nodes(Role::ControlPlane).any(is_seen)
        && planner.observed.secrets.present().is_some()
        && !planner.nodes(Role::ControlPlane).any(is_expected);
    current.or_else(|| is_loss.then(|| IncidentId::of_digest(Sha256::digest(planner.now.to_string()).into())))
}

/// The manifest's `recover`, if it is about the present incident.
fn asked<'a>(planner: &Planner<'a>) -> Option<&'a Recover> {
    planner
        .cluster
        .recover
        .as_ref()
        .filter(|recover| planner.record.and_then(|it| it.incident.as_ref()) == Some(&recover.incident))
}

/// The recovery as the record should have it. One that has touched nothing yet ends when no commit asks for it.
pub(super) fn intent(planner: &Planner) -> Option<SnapshotId> {
    let is_untouched = |node: &Node| {
        node.is_in(NodeState::Lost)
            || planner.mark(node).is_some_and(|mark| mark.joined)
                && !planner.operation(node).is_some_and(Operation::is_leaving)
    };
    let stands = asked(planner).is_some() || !planner.nodes(Role::ControlPlane).all(is_untouched);
    // So does one whose restored nodes have all been wiped since. It begins again if it is still asked for.
    let restored = || {
        planner.nodes(Role::ControlPlane).filter(|node| {
            planner.has_joined(node) && !planner.is_doomed(node) && !node.is_in(NodeState::Lost)
        })
    };
    let is_undone = restored().next().is_some()
        && restored().all(|node| planner.is_reset(node) || planner.is_deleted(node));
    planner.record?.recovery.filter(|_| stands && !is_undone)
}

/// Whether a node may be given up to the record's recovery. Anybody who can push the status can write that
/// record, so it takes the manifest's word too, and a loss that we see for ourselves.
pub(super) fn may_wipe(planner: &Planner) -> Flow<()> {
    let intended = planner.record.and_then(|record| record.incident.as_ref().zip(record.recovery));
    let Some((id, snapshot)) = intended.filter(|_| Census::take(planner).has_quorum().is_err()) else {
        return Err(Next::After(Subject::Cluster));
    };
    if asked(planner).is_some() {
        return Ok(());
    }
    let problem = format!(
        "the record has a recovery that the manifest does not ask for, so this node is not wiped. To finish one that \
         you began, commit `recover: {{incident: \"{id}\", snapshot: {snapshot}}}`; otherwise see who has changed \
         record.yaml on the status branch"
    );
    Err(Hold::Recovery { problem }.into())
}

/// The snapshot to found etcd from, during a recovery. A commit may still choose another.
pub(super) fn snapshot(planner: &Planner) -> Option<SnapshotId> {
    let intended = planner.record?.recovery?;
    Some(asked(planner).map_or(intended, |recover| recover.snapshot))
}

/// A control plane that a person has stopped, to prove it off, must not be started again.
pub(super) fn keeps_off(planner: &Planner, node: &Node) -> Option<Next> {
    let is_awaited = asked(planner).is_some() && !planner.is_recovering() && node.role == Role::ControlPlane;
    (is_awaited && planner.is_off(node)).then_some(Next::After(Subject::Cluster))
}

pub(super) fn step(planner: &Planner) -> Option<Step> {
    if planner.cluster.recover.is_some() && asked(planner).is_none() {
        planner.warn("`recover` names no present incident, and so does nothing; remove it".to_owned());
    }
    let record = planner.record.filter(|_| !planner.is_recovering())?;
    let (id, cause) = (record.incident.clone()?, Census::take(planner).has_quorum().err()?.to_string());
    Some(match asked(planner) {
        Some(recover) => {
            Step::of_cluster([Change::Recover(recover.snapshot)], decided(begin(planner, record, recover)))
        }
        None => {
            let snapshot = planner
                .observed
                .snapshots
                .present()
                .and_then(|all| all.last().copied())
                .filter(|id| record.may_own(*id));
            Step::of_cluster(
                [],
                Hold::Incident { id, cause, snapshot, is_managed: planner.is_managed() }.into(),
            )
        }
    })
}

fn begin(planner: &Planner, record: &Record, recover: &Recover) -> Flow<Next> {
    let refuse = |problem: String| Err(Hold::Recovery { problem }.into());
    remove::may_destroy(planner)?;
    let mut record = Record { recovery: Some(recover.snapshot), bootstrap: None, ..record.clone() };
    for node in planner.nodes(Role::ControlPlane).filter(|node| !node.is_in(NodeState::Lost)) {
        let name = &node.name;
        if node.vmid.is_none() {
            return refuse(format!(
                "{name} is external, so we cannot wipe it; switch it off and take it out of the manifest"
            ));
        }
        // One that we cannot see may be alive, and with others of its kind may still be the cluster.
        let has_answered = planner.system(node).is_some() || planner.is_reset(node);
        if !has_answered && !planner.is_off(node) && !planner.is_deleted(node) {
            return refuse(format!(
                "{name} neither answers nor is proved off; stop its VM, or give it `state: lost`"
            ));
        }
        if !planner.is_deleted(node) {
            let ours = planner.writable(node)?;
            site::boot_disk_may_go(planner, ours.machine)?;
            record.doomed.insert(ours.mark.uuid);
        }
        record.doomed.extend(planner.built(node).map(|built| built.uuid));
    }
    if !record.may_own(recover.snapshot) {
        return refuse(format!(
            "the snapshot {} is older than this cluster, whose secrets would not fit it. Nothing was wiped",
            recover.snapshot
        ));
    }
    if let Some(fault) = planner.ask_snapshot(recover.snapshot)? {
        return refuse(format!(
            "{fault}. Nothing was wiped; choose another from `quorate snapshot list {}`",
            planner.cluster.name
        ));
    }
    let what = format!(
        "every control plane will be wiped, to recover incident {} from {}",
        recover.incident, recover.snapshot
    );
    Ok(Action::Intend { record, what }.into())
}
