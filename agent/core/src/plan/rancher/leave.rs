//! Having Rancher forget a node or a cluster. Clusters go in the reverse of the order in which they came.

use jiff::Timestamp;

use super::{RancherAction, lasting};
use crate::gate::{self, Permit};
use crate::observed::Fact;
use crate::plan::hold::span;
use crate::plan::{Flow, Hold, Next, Planner, later};
use crate::render::rancher::NAMESPACE;
use crate::roster::Node;

/// Goes on once Rancher has no Machine for the node. It takes one that still runs out of etcd and Kubernetes.
pub(in crate::plan) fn unregister(
    planner: &Planner,
    node: &Node,
    permit: impl FnOnce() -> Result<Permit, Hold>,
) -> Flow<()> {
    if !planner.is_managed() {
        return Ok(());
    }
    let machines = planner.manager()?.registered.get(&node.name).filter(|_| planner.declared().is_some());
    let Some(machine) = machines.and_then(|machines| machines.first()) else { return Ok(()) };
    Err(match machine.deleted {
        Some(since) => patiently(planner, since, &format!("the Machine {NAMESPACE}/{}", machine.name)),
        None => RancherAction::Unregister { node: machine.clone(), permit: permit()? }.into(),
    })
}

/// The same for a node that is out for good.
pub(in crate::plan) fn forget(planner: &Planner, node: &Node) -> Flow<()> {
    unregister(planner, node, || gate::manager::unregister(planner, node))
}

/// Goes on once Rancher has let the cluster go. It may be waiting for a node that is dead, so only the `last` of
/// our steps waits longer than `nodeTimeout`.
pub(in crate::plan) fn withdraw(planner: &Planner, last: bool) -> Flow<()> {
    if planner.observed.manager.is_absent() {
        return Ok(());
    }
    planner.manager()?;
    let Some(declared) = planner.declared() else { return Ok(()) };
    let Some(since) = declared.deleted else {
        return Err(RancherAction::Withdraw { uid: declared.uid.clone() }.into());
    };
    match patiently(planner, since, &format!("the Cluster {NAMESPACE}/{}", planner.cluster.name)) {
        Next::Held(_) if !last => Ok(()),
        next => Err(next),
    }
}

/// An upstream outlives the clusters that its Rancher runs. One that is dead is of no use to those that are going.
pub(in crate::plan) fn dependents_are_gone(planner: &Planner) -> Result<(), Hold> {
    let is_alive = matches!(planner.observed.kubernetes, Fact::Present(_));
    match planner.desired.dependents.iter().find(|(_, is_going)| is_alive || !**is_going) {
        Some((name, true)) => Err(Hold::upstream(format!(
            "its Rancher must first delete the cluster {name}; if that Rancher is broken for good, stop this cluster's VMs"
        ))),
        Some((name, false)) => Err(lasting(format!(
            "its Rancher runs the cluster {name}, which must be destroyed first; give that one `state: absent` too"
        ))),
        None => Ok(()),
    }
}

fn patiently(planner: &Planner, since: Timestamp, what: &str) -> Next {
    let limit = planner.cluster.rollout.node_timeout;
    if planner.now <= later(since, limit) {
        return Next::wait(format!("Rancher to delete {what}"));
    }
    lasting(format!(
        "Rancher has not deleted {what} in {}; its conditions and its finalizers say what it waits for",
        span(limit)
    ))
    .into()
}
