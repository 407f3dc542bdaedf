//! Who goes when: control planes first, the etcd leader last, then workers by name.

use super::need::{Need, Work};
use super::{
    Action, Change, Hold, Next, Planner, Reason, Step, Subject, decided, diff, turn, upkeep, verify,
};
use crate::desired::Role;
use crate::gate;
use crate::quorum::Census;
use crate::render::talos::Component;
use crate::roster::Node;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    InFlight,
    /// It is down already, and so waits for no window and no other sick node.
    Repair,
    /// Workers before control planes, since a drain needs the API.
    Parking {
        is_control_plane: bool,
    },
    Ordinary(Role, Rank),
}

/// A node's place among those of its role.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// It holds up every other, and its turn may be what mends it.
    Unwell,
    Ordinary,
    Leader,
    /// Last, so that the gate gets to say what its silence means for the others.
    Silent,
}

/// Whether the node has a turn in this hop, or is in one.
fn is_queued(planner: &Planner, need: &Need) -> bool {
    let is_waiting_to_leave = need.diff.fate.is_some()
        && match &need.work {
            Work::Turn => false,
            // One that is unwell keeps its place while its next image is fetched.
            Work::Do(next) if next.is_moving() => verify::is_well(planner, need.node).is_ok(),
            _ => true,
        };
    let gives_way = matches!(need.work, Work::Do(Next::After(Subject::Node(_))));
    planner.operation(need.node).is_some()
        || is_rebuilt_again(planner, need)
        || need.diff.needs_turn() && planner.has_joined(need.node) && !is_waiting_to_leave && !gives_way
}

/// A node whose rebuild has failed keeps its place while the image for the next is fetched.
fn is_rebuilt_again(planner: &Planner, need: &Need) -> bool {
    let is_fetching = matches!(&need.work, Work::Do(Next::Do(action)) if action.fetches_image());
    is_fetching && need.diff.fate.is_some() && !planner.has_joined(need.node)
}

pub(super) fn sort(planner: &Planner, needs: &mut [Need]) {
    let leader = Census::take(planner).leader();
    needs.sort_by_cached_key(|need| {
        let node = need.node;
        let rank = match planner.system(node) {
            _ if matches!(need.work, Work::Finish(_)) => return Class::InFlight,
            _ if matches!(need.work, Work::Turn) && (planner.is_down(node) || !planner.has_joined(node)) => {
                return Class::Repair;
            }
            _ if is_rebuilt_again(planner, need) => return Class::Repair,
            _ if need.diff.park => {
                return Class::Parking { is_control_plane: node.role == Role::ControlPlane };
            }
            _ if !is_queued(planner, need) && need.restarts == 0 => Rank::Ordinary,
            None => Rank::Silent,
            Some(_) if verify::is_well(planner, node).is_err() => Rank::Unwell,
            Some(_) if leader == Some(&node.name) => Rank::Leader,
            Some(_) => Rank::Ordinary,
        };
        Class::Ordinary(node.role, rank)
    });
}

/// `cluster_is_held` lets what is in flight finish, and starts nothing.
pub(super) fn steps<'a>(planner: &Planner<'a>, needs: &[Need<'a>], cluster_is_held: bool) -> Vec<Step> {
    let is_halted = |need: &&Need| matches!(&need.work, Work::Finish(Next::Held(hold)) if hold.reason() == Reason::Halted);
    let is_halted = |need: &&Need| is_halted(need) || turn::will_not_start(planner, need.node);
    let halted = needs.iter().find(is_halted).map(|need| need.node).filter(|_| !planner.is_recovering());
    let mut queue = Queue::default();
    let mut steps: Vec<Step> = Vec::new();
    for need in needs {
        let (node, purpose) = (need.node, diff::purpose(planner, need.node, &need.diff));
        let next = match (&need.work, halted) {
            (Work::Finish(next), Some(_)) => turn::withdraw(planner, node).unwrap_or_else(|| next.clone()),
            (Work::Finish(next), None) => next.clone(),
            _ if cluster_is_held => Next::After(Subject::Cluster),
            (Work::Turn, Some(halted)) => Next::after(&halted.name),
            (Work::Turn, None) => queue.admit(planner, need),
            (Work::Do(next @ Next::Held(Hold::Unreachable { .. })), _)
                if queue.ahead.is_empty() && is_queued(planner, need) =>
            {
                // A silent node at the head of the queue is better explained by the gate, which has the counts.
                quorum_problem(planner, node).unwrap_or_else(|| next.clone())
            }
            (Work::Do(next), _) => singly(next, &steps),
            (Work::Later, _) => later(planner, needs),
        };
        if is_queued(planner, need)
            && (planner.operation(node).is_some() || gate::is_wanted(planner, node, purpose).is_ok())
        {
            queue.ahead.push(node);
        }
        steps.push(Step {
            subject: Subject::Node(node.name.clone()),
            changes: need.changes.clone(),
            restarts: need.restarts,
            next,
        });
    }
    steps
}

/// The gate sees no turn that the same plan begins, so a hand-over waits until no node's step does anything.
pub(super) fn turns_first(steps: &mut [Step]) {
    let [first, rest @ ..] = steps else { return };
    let is_hand_over = matches!(&first.next, Next::Do(action) if action.permit().is_some());
    let busy = rest.iter().find(|step| matches!(step.next, Next::Do(_)));
    if let Some(busy) = busy.filter(|_| first.subject == Subject::Cluster && is_hand_over) {
        first.next = Next::After(busy.subject.clone());
    }
}

fn quorum_problem(planner: &Planner, node: &Node) -> Option<Next> {
    Census::take(planner).is_sound(None).err().filter(|_| node.role == Role::ControlPlane).map(Next::from)
}

/// Nodes on one host share the download of their image, and etcd changes by one member at a time.
fn singly(next: &Next, earlier: &[Step]) -> Next {
    let clashes = |other: &Next| match (next, other) {
        (Next::Do(action), Next::Do(other)) => match (&**action, &**other) {
            _ if action.fetches_image() => action == other,
            (Action::RemoveMember { .. }, Action::RemoveMember { .. }) => true,
            _ => false,
        },
        _ => false,
    };
    earlier
        .iter()
        .find(|step| clashes(&step.next))
        .map_or_else(|| next.clone(), |first| Next::After(first.subject.clone()))
}

/// What a node with nothing to do in this hop is waiting for.
fn later(planner: &Planner, needs: &[Need]) -> Next {
    if planner.is_managed() {
        return Next::After(Subject::Cluster);
    }
    let is_busy = |need: &&Need| is_queued(planner, need) || !matches!(need.work, Work::Later);
    let paused = || Hold::Paused { key: "this node's paused" }.into();
    needs.iter().find(is_busy).map_or_else(paused, |need| Next::after(&need.node.name))
}

#[derive(Default)]
struct Queue<'a> {
    /// The nodes so far whose turn is in flight or still to come.
    ahead: Vec<&'a Node<'a>>,
    /// Those whose turn this plan begins, which no mark shows yet.
    beginning: Vec<&'a Node<'a>>,
}

impl<'a> Queue<'a> {
    fn admit(&mut self, planner: &Planner, need: &Need<'a>) -> Next {
        let (node, diff) = (need.node, &need.diff);
        if planner.is_recovering() {
            return turn::recover(planner, node, diff);
        }
        if let Err(hold) = gate::is_wanted(planner, node, diff::purpose(planner, node, diff)) {
            return hold.into();
        }
        if let Some(other) = self.waits_for(planner, node) {
            return Next::after(&other.name);
        }
        // The gate would not count it, though it may be serving or down.
        if let Some(other) = planner.roster.iter().find(|other| planner.awaits_takeover(other)) {
            return Next::after(&other.name);
        }
        // kube-proxy and CoreDNS end a Kubernetes hop, so the next one waits for them.
        let starts_a_hop =
            diff.config.as_ref().is_some_and(|config| config.component == Some(Component::ApiServer))
                || need.changes.iter().any(|change| matches!(change, Change::Upgrade { .. }))
                    && planner.goal().stage.is_none();
        // They cannot be updated while the API is down, and this turn may be what brings it back.
        if starts_a_hop && planner.kubernetes().is_ok() && upkeep::manifests_are_stale(planner) {
            return Next::After(Subject::Cluster);
        }
        let next = decided(turn::begin(planner, node, diff, &self.beginning));
        if matches!(next, Next::Do(_)) {
            self.beginning.push(node);
        }
        next
    }

    fn waits_for(&self, planner: &Planner, node: &Node) -> Option<&'a Node<'a>> {
        let only_workers =
            self.ahead.iter().all(|other| other.role == Role::Worker) && node.role == Role::Worker;
        let has_room =
            only_workers && self.ahead.len() < planner.cluster.rollout.max_unavailable.get() as usize;
        self.ahead.last().copied().filter(|_| !has_room)
    }
}
