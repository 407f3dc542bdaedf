//! The one place that says whether a node may go down now. Unknown blocks like false.

pub(crate) mod manager;

use jiff::{SignedDuration, Timestamp};

use crate::desired::{NodeState, Role};
use crate::ids::NodeName;
use crate::mark::{Operation, Progress};
use crate::observed::Fact;
use crate::plan::Hold;
use crate::quorum::Census;
use crate::record::{Hop, Soak};
use crate::roster::Node;
use crate::view::View;

/// How long after the observation a permit may be used: enough for one slow call to the site, at its limit of
/// 30 s, between the two. After that the facts are too old to reboot on.
const PERMIT_LIFE: SignedDuration = SignedDuration::from_secs(45);

/// Proof that the gate let a node go. Every disruptive action carries one, and only this module makes them.
#[derive(Debug, Clone, PartialEq)]
pub struct Permit {
    expires: Timestamp,
}

impl Permit {
    fn issue(view: &View) -> Self {
        Self { expires: view.now.saturating_add(PERMIT_LIFE).unwrap_or(view.now) }
    }

    pub fn holds_at(&self, now: Timestamp) -> bool {
        now <= self.expires
    }
}

/// What a turn is for, as far as that changes the rules.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Purpose {
    /// The versions that the manifest asks for in the end, if this turn moves the node towards them.
    pub advances_to: Option<Hop>,
    /// It takes back a change that has not reached every control plane, so it should not wait.
    pub undoes: bool,
    /// It only switches the node off.
    pub parks: bool,
    /// The VM is switched off, for a while or for good.
    pub stops: bool,
    /// The node's etcd member is removed, and a quorum of the rest is all that is needed from then on.
    pub retires: bool,
}

/// Whether `node` may start a turn. `beginning` are the nodes whose turn this same plan starts.
pub(crate) fn open(view: &View, node: &Node, purpose: Purpose, beginning: &[&Node]) -> Result<Permit, Hold> {
    is_wanted(view, node, purpose)?;
    let is_repair = view.is_down(node) || view.operation(node).is_some() || !view.has_joined(node);
    if !is_repair {
        let is_asked_for_now = purpose.parks && view.is_on_drained_host(node);
        if !is_asked_for_now {
            is_timely(view, purpose)?;
        }
    }
    let permit = is_safe(view, node, purpose, beginning)?;
    if !is_repair {
        manager::can_let_go(view, node, purpose)?;
        checks_pass(view)?;
    }
    Ok(permit)
}

/// Whether a turn that has started may go on to its next disruption.
pub(crate) fn recheck(view: &View, node: &Node, purpose: Purpose) -> Result<Permit, Hold> {
    is_safe(view, node, purpose, &[])
}

/// Whether what is left of a node that is out for good may be removed from etcd and Kubernetes.
pub(crate) fn purge(view: &View) -> Result<Permit, Hold> {
    view.site_is_quorate()?;
    Census::take(view).has_quorum()?;
    Ok(Permit::issue(view))
}

/// Whether a VM whose end is decided and pushed may be stopped, wiped or destroyed. No quorum can be lost by it:
/// the node has left, or the whole cluster is to go, or it is being recovered because there is none.
pub(crate) fn scrap(view: &View, node: &Node) -> Result<Permit, Hold> {
    view.writable(node)?;
    is_not_our_own(view, node)?;
    let census = Census::take(view);
    let has_left =
        view.awaits_bootstrap() || census.has_quorum().is_ok() && census.listed(&node.name).is_none();
    let is_spent = view.cluster.absent || node.role == Role::Worker || has_left;
    if view.is_doomed(node) && is_spent {
        Ok(Permit::issue(view))
    } else {
        census.has_quorum()?;
        Err(Hold::Busy { node: node.name.clone(), doing: "not yet released by a pushed intent and by etcd" })
    }
}

/// Whether the user wants this node to take a turn at all.
pub(crate) fn is_wanted(view: &View, node: &Node, purpose: Purpose) -> Result<(), Hold> {
    let rollout = &view.cluster.rollout;
    if node.spec.is_some_and(|spec| spec.paused) {
        Err(Hold::Paused { key: "this node's paused" })
    } else if purpose.parks && view.is_on_drained_host(node) {
        // The operator is waiting at a prompt, and it is no rollout.
        Ok(())
    } else if rollout.paused {
        Err(Hold::Paused { key: "rollout.paused" })
    } else if !rollout.only.is_empty() && !rollout.only.contains(&node.name) {
        Err(Hold::NotSelected)
    } else {
        Ok(())
    }
}

fn is_timely(view: &View, purpose: Purpose) -> Result<(), Hold> {
    if purpose.undoes {
        return Ok(());
    }
    let (rollout, now) = (&view.cluster.rollout, view.now);
    if !rollout.windows.is_empty() && !rollout.windows.iter().any(|window| window.is_open(now)) {
        return Err(Hold::Window {
            opens: rollout.windows.iter().filter_map(|window| window.next_opening(now)).min(),
        });
    }
    let Some(versions) = purpose.advances_to else { return Ok(()) };
    for after in &rollout.after {
        let mut soaks = view.observed.soaks.get(&after.cluster).into_iter().flatten();
        let soak = soaks.rfind(|soak| soak.versions == versions);
        let ends = |soak: &Soak| soak.since.saturating_add(after.soak).unwrap_or(Timestamp::MAX);
        if soak.is_none_or(|soak| soak.until.unwrap_or(now) < ends(soak)) {
            let ends = soak.filter(|soak| soak.until.is_none()).map(ends);
            return Err(Hold::Soak { cluster: after.cluster.clone(), versions, soak: after.soak, ends });
        }
    }
    Ok(())
}

fn checks_pass(view: &View) -> Result<(), Hold> {
    for (index, check) in view.cluster.rollout.checks.iter().enumerate() {
        match view.observed.answers.checks.get(&index) {
            Some(Fact::Present(None)) => {}
            Some(Fact::Present(Some(failure))) => {
                return Err(Hold::Check { index, failure: failure.clone() });
            }
            Some(Fact::Unknown(cause)) => return Err(Hold::unknown(format!("whether {check}"), cause)),
            Some(Fact::Absent) | None => return Err(Hold::Unchecked { index }),
        }
    }
    Ok(())
}

fn is_safe(view: &View, node: &Node, purpose: Purpose, beginning: &[&Node]) -> Result<Permit, Hold> {
    view.site_is_quorate()?;
    if purpose.stops {
        is_not_our_own(view, node)?;
    }
    let census = Census::take(view);
    let is_out_already = view.is_down(node) || !view.has_joined(node);
    match node.role {
        _ if view.awaits_bootstrap() && !view.has_joined(node) => {}
        _ if purpose.parks && is_hibernating(view, &census) => {}
        Role::ControlPlane if !purpose.retires && has_cost_the_quorum(view, &census, node) => {}
        // Repair is not disruption: it costs nothing while the rest keep a quorum.
        _ if is_out_already && view.is_sole_control_plane(node) => {}
        _ if is_out_already => census.has_quorum()?,
        Role::ControlPlane => etcd_can_spare(view, &census, node, purpose)?,
        Role::Worker => {
            census.has_quorum()?;
            workers_can_spare(view, node, beginning)?;
        }
    }
    if purpose.retires && node.role == Role::ControlPlane && view.has_joined(node) && census.members() == 1 {
        return Err(Hold::LastMember);
    }
    if purpose.retires {
        manager::can_do_without(view, node)?;
    }
    if view.is_managed() && !is_out_already && !(purpose.parks && is_hibernating(view, &census)) {
        manager::is_at_rest(view, node)?;
    }
    view.writable(node)?;
    nobody_else_is_down(view, node, beginning, purpose.retires && is_out_already)?;
    Ok(Permit::issue(view))
}

/// Nobody would be left to start it again.
fn is_not_our_own(view: &View, node: &Node) -> Result<(), Hold> {
    match view
        .machine(node)
        .present()
        .filter(|machine| machine.uuid.is_some() && machine.uuid == view.desired.own_uuid)
    {
        Some(machine) => Err(Hold::Protected {
            problem: format!(
                "this agent runs in VM {}, so it is never stopped; move the agent first",
                machine.vmid
            ),
        }),
        None => Ok(()),
    }
}

/// With `allowDowntime`, a control plane may follow others that were switched off on purpose.
fn is_hibernating(view: &View, census: &Census) -> bool {
    let is_parked =
        |name: &NodeName| view.roster.iter().any(|other| other.name == *name && view.is_parked(other));
    let parked = census.unhealthy_members().filter(|name| is_parked(name)).count();
    // Once they have taken the quorum with them, no member that is left can be healthy.
    let are_rest_excused =
        parked >= census.members().div_ceil(2) || census.unhealthy_members().all(is_parked);
    view.cluster.rollout.allow_downtime
        && parked > 0
        && are_rest_excused
        && view.nodes(Role::Worker).all(|worker| view.is_parked(worker) || !view.is_wanted_off(worker))
}

/// One of two members takes the quorum along when its turn goes wrong, and only its repair brings that back.
fn has_cost_the_quorum(view: &View, census: &Census, node: &Node) -> bool {
    let is_disturbed =
        view.operation(node).is_some_and(|it| it.repair || matches!(it.progress, Progress::Sent(_)));
    view.cluster.rollout.allow_downtime && census.members() == 2 && is_disturbed && census.healthy() == 0
}

fn etcd_can_spare(view: &View, census: &Census, node: &Node, purpose: Purpose) -> Result<(), Hold> {
    // One that etcd has dropped can only be rebuilt or removed, and has no vote to lose.
    match census.without_dropped(&node.name).filter(|_| purpose.retires) {
        Some(rest) => rest.is_sound(None)?,
        None => census.is_sound(Some(&node.name))?,
    }
    // One of two that leaves etcd first takes its vote along.
    let costs_quorum = census.members() == 2 && !purpose.retires;
    if costs_quorum && !view.cluster.rollout.allow_downtime {
        return Err(Hold::TwoMembers);
    }
    // A member that joined while this one was down would change the arithmetic. One with no config cannot.
    let is_joining = |other: &&Node| {
        let is_inert = view.is_off(other) || view.is_waiting_for_us(other);
        view.mark(other).is_some_and(|mark| !mark.joined) && !is_inert
    };
    match view.nodes(Role::ControlPlane).find(is_joining) {
        Some(joining) => Err(Hold::Busy {
            node: joining.name.clone(),
            doing: "still joining etcd; if it never will, give it `state: absent`",
        }),
        None => Ok(()),
    }
}

fn workers_can_spare(view: &View, node: &Node, beginning: &[&Node]) -> Result<(), Hold> {
    view.kubernetes()?;
    let is_out = |other: &&Node| {
        let is_missed = view.has_joined(other) && !view.is_parked(other) && !other.is_in(NodeState::Stopped);
        is_missed && !view.is_serving(other) || has_turn(view, other, beginning)
    };
    let others = view.nodes(Role::Worker).filter(|other| other.name != node.name);
    let unavailable: Vec<NodeName> = others.filter(is_out).map(|other| other.name.clone()).collect();
    let allowed = view.cluster.rollout.max_unavailable;
    if unavailable.len() < allowed.get() as usize {
        Ok(())
    } else {
        Err(Hold::Workers { unavailable, allowed })
    }
}

/// At most one control plane, or some workers, and never both. How many workers was settled above.
fn nobody_else_is_down(view: &View, node: &Node, beginning: &[&Node], singly: bool) -> Result<(), Hold> {
    let others = view.roster.iter().filter(|other| other.name != node.name && !other.is_in(NodeState::Lost));
    for other in others {
        // A mark that cannot be read may hold an operation.
        match view.machine(other) {
            Fact::Unknown(cause) if !view.is_down(node) => {
                return Err(Hold::unknown(
                    format!("whether {} is in the middle of an operation", other.name),
                    cause,
                ));
            }
            Fact::Present(_) if view.has_joined(other) && view.mark(other).is_none() => {
                return Err(Hold::Busy { node: other.name.clone(), doing: "without a sound mark" });
            }
            _ => {}
        }
        let is_waiting = || {
            view.operation(other)
                .is_some_and(|it| waits_behind(it, other.name.cmp(&node.name).is_gt(), view.now))
        };
        let may_overlap =
            node.role == Role::Worker && other.role == Role::Worker && (!singly || is_waiting());
        if has_turn(view, other, beginning) && !may_overlap {
            return Err(Hold::Busy { node: other.name.clone(), doing: "in the middle of its turn" });
        }
    }
    Ok(())
}

/// Workers that have halted together are rebuilt by name, or each would wait for the other.
fn waits_behind(operation: &Operation, comes_later: bool, now: Timestamp) -> bool {
    match &operation.progress {
        Progress::Sent(sent) => sent.is_overdue(now),
        Progress::Begun | Progress::Pulled { .. } => operation.repair && comes_later,
        Progress::Leaving { .. } | Progress::Rejoining => false,
    }
}

fn has_turn(view: &View, node: &Node, beginning: &[&Node]) -> bool {
    view.operation(node).is_some() && !node.is_in(NodeState::Lost)
        || beginning.iter().any(|other| other.name == node.name)
}
