//! The gate, for a cluster whose manager takes nodes down too.

use super::{Permit, Purpose, checks_pass, has_turn, is_timely, is_wanted, purge};
use crate::desired::{NodeState, Role};
use crate::mark::Progress;
use crate::plan::Hold;
use crate::quorum::Census;
use crate::roster::Node;
use crate::view::View;

/// Whether the cluster's manager may be told to roll every node. Nothing stops it from then on, so all that any
/// node's turn would need must hold now.
pub(crate) fn hand_over(view: &View, purpose: Purpose) -> Result<Permit, Hold> {
    is_wanted_by_all(view, purpose)?;
    is_timely(view, purpose)?;
    view.site_is_quorate()?;
    view.kubernetes()?;
    let census = Census::take(view);
    census.is_sound(None)?;
    if census.members() == 2 && !view.cluster.rollout.allow_downtime {
        return Err(Hold::TwoMembers);
    }
    for node in view.roster.iter().filter(|node| view.has_joined(node) || view.mark(node).is_some()) {
        let doing = match view.ours(node) {
            _ if node.is_in(NodeState::Lost) => "lost, and has yet to be taken out of the cluster",
            Err(_) => "without a sound mark",
            Ok(ours) if ours.mark.operation.is_some() => "in the middle of its turn",
            Ok(_) if view.is_wanted_off(node) => "meant to be off, and a rollout would stop at it",
            Ok(ours) if !ours.mark.joined => "still joining",
            Ok(_) if view.system(node).is_none() || !view.is_serving(node) => "silent, not Ready or cordoned",
            Ok(_) => continue,
        };
        return Err(Hold::Busy { node: node.name.clone(), doing });
    }
    checks_pass(view)?;
    Ok(Permit::issue(view))
}

/// Whether a rollout at which the manager is stuck may be corrected. It then starts again at its first control plane,
/// and does not count another that is still down.
pub(crate) fn amend(view: &View, purpose: Purpose) -> Result<Permit, Hold> {
    is_wanted_by_all(view, purpose)?;
    is_timely(view, purpose)?;
    let census = Census::take(view);
    if census.members() == 1 || view.cluster.rollout.allow_downtime {
        return Ok(Permit::issue(view));
    }
    let first = view.manager()?.first.as_ref();
    let is_out =
        |node: &&Node| view.has_joined(node) && !(census.is_healthy(&node.name) && view.is_serving(node));
    match view.nodes(Role::ControlPlane).filter(is_out).find(|node| Some(&node.name) != first) {
        Some(node) => Err(Hold::Busy {
            node: node.name.clone(),
            doing: "out, and another control plane would be taken down beside it; mend it, or set \
                    rollout.allowDowntime: true",
        }),
        None => purge(view),
    }
}

/// Whether an ailing cluster may be given a change that restarts nothing that serves. Its CNI may be what is broken,
/// and then nothing can be learnt from Kubernetes.
pub(crate) fn mend(view: &View) -> Result<Permit, Hold> {
    is_wanted_by_all(view, Purpose::default())?;
    // Our own turn may be all that ails it. One that cannot end without Kubernetes may be waiting for this change.
    let is_getting_on = |node: &&Node| match view.operation(node).map(|it| (&it.progress, it.repair)) {
        Some((Progress::Begun | Progress::Pulled { .. }, is_repair)) => !is_repair,
        Some((Progress::Sent(sent), _)) => !sent.is_overdue(view.now),
        Some((Progress::Leaving { .. } | Progress::Rejoining, _)) | None => false,
    };
    match view.roster.iter().filter(|node| has_turn(view, node, &[])).find(is_getting_on) {
        Some(node) => Err(Hold::Busy { node: node.name.clone(), doing: "in the middle of its turn" }),
        None => purge(view),
    }
}

fn is_wanted_by_all(view: &View, purpose: Purpose) -> Result<(), Hold> {
    if view.cluster.rollout.paused {
        return Err(Hold::Paused { key: "rollout.paused" });
    }
    let mut members = view.roster.iter().filter(|node| view.has_joined(node));
    members
        .find(|node| is_wanted(view, node, purpose).is_err())
        .map_or(Ok(()), |node| Err(Hold::Indivisible { node: node.name.clone() }))
}

/// Whether the manager may be told to forget a node that is out for good.
pub(crate) fn unregister(view: &View, node: &Node) -> Result<Permit, Hold> {
    view.site_is_quorate()?;
    can_do_without(view, node)?;
    if view.awaits_bootstrap() { Ok(Permit::issue(view)) } else { purge(view) }
}

/// A rollout that is stuck at a control plane goes on once that one has left, and would restart one of the last two.
pub(super) fn can_do_without(view: &View, node: &Node) -> Result<(), Hold> {
    let stays = |other: &&Node| other.name != node.name && view.has_joined(other);
    let leaves_two =
        node.role == Role::ControlPlane && view.nodes(Role::ControlPlane).filter(stays).count() == 2;
    if !view.is_managed() || !leaves_two || view.cluster.rollout.allow_downtime {
        return Ok(());
    }
    view.manager()?;
    if view.declared().is_some_and(|declared| declared.notes.handed.is_some()) {
        let problem = "without this node, Rancher's rollout would go on to restart one of two etcd members; let the \
                       rollout end, correct it, or set rollout.allowDowntime: true";
        return Err(Hold::upstream(problem));
    }
    Ok(())
}

/// Whether the manager is taking no node down, and is not about to.
pub(super) fn is_at_rest(view: &View, node: &Node) -> Result<(), Hold> {
    view.manager()?;
    let Some(declared) = view.declared() else { return Ok(()) };
    // It also waits for any node that we have taken out, or have yet to bring in.
    let is_missed = |other: &Node| {
        view.mark(other).is_some_and(|mark| {
            mark.parked
                || !mark.joined
                || mark.operation.as_ref().is_some_and(|it| it.is_committed() || it.repair)
        })
    };
    let is_behind =
        |other: &Node| view.runs(other).is_some_and(|version| Some(version) != declared.version());
    let is_unwell = !view.is_ready(node) || Census::take(view).has_dropped(&node.name);
    let is_stuck_here = !view.is_being_rolled() && is_unwell;
    let is_under_way = view.operation(node).is_some_and(|it| it.is_committed() || it.repair);
    let doing = match &declared.unsettled {
        _ if is_stuck_here || is_under_way => return Ok(()),
        _ if declared.notes.handed.is_some() => "rolling the nodes",
        Some(doing) if !view.roster.iter().any(is_missed) || view.roster.iter().any(is_behind) => doing,
        _ => return Ok(()),
    };
    Err(Hold::upstream(format!("the cluster's manager is still at work: {doing}")))
}

/// It lets a control plane go only once every node that joined through it has been pointed at another, and a worker
/// that is silent holds up the rest.
pub(super) fn can_let_go(view: &View, node: &Node, purpose: Purpose) -> Result<(), Hold> {
    let applies = view.is_managed() && purpose.retires && node.role == Role::ControlPlane;
    let is_silent = |worker: &&Node| applies && view.has_joined(worker) && view.system(worker).is_none();
    view.nodes(Role::Worker).find(is_silent).map_or(Ok(()), |worker| {
        let doing =
            "off or silent, so it cannot be pointed at another control plane; start it or remove it first";
        Err(Hold::Busy { node: worker.name.clone(), doing })
    })
}
