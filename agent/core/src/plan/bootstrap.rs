//! Founding etcd, exactly once. Talos would let any empty control plane found a second cluster.

use super::{
    Action, Call, Change, Dispatch, Flow, Hold, Next, Planner, Step, Subject, create, decided, diff, recover,
};
use crate::desired::{NodeState, Role};
use crate::mark::Mark;
use crate::observed::{Etcd, Fact, Stage};
use crate::record::{Bootstrap, Record};
use crate::roster::Node;

const MAY_HOLD_DATA: &str =
    "not to be started, and may hold etcd data; give it `state: present` or `state: absent`";

pub(super) fn step(planner: &Planner) -> Option<Step> {
    let record = planner.record.filter(|_| planner.awaits_bootstrap())?;
    let change = recover::snapshot(planner).map_or(Change::Bootstrap, Change::Recover);
    Some(Step::of_cluster([change], decided(next(planner, record))))
}

fn next(planner: &Planner, record: &Record) -> Flow<Next> {
    // Every control plane must say that it has no data. One that cannot be asked may hold a cluster.
    let mut empty = Vec::new();
    for node in
        planner.nodes(Role::ControlPlane).filter(|node| node.vmid.is_some() && !node.is_in(NodeState::Lost))
    {
        let is_coming = node.is_in(NodeState::Present) || planner.is_to_be_removed(node);
        match (planner.mark(node).filter(|_| !planner.is_doomed(node)), planner.system(node)) {
            _ if planner.is_deleted(node) && !node.is_in(NodeState::Present) => {}
            (Some(mark), Some(system))
                if system.etcd == Fact::Present(Etcd::Empty) && !planner.is_to_be_removed(node) =>
            {
                empty.push((node, mark, system));
            }
            // It has no step of its own that would say what is wrong.
            (None, _)
                if planner.is_to_be_removed(node)
                    && let Err(hold) = planner.ours(node) =>
            {
                return Err(hold.into());
            }
            _ if is_coming => return Err(create::awaited(planner, node)),
            _ => return Err(Hold::Protected { problem: format!("{} is {MAY_HOLD_DATA}", node.name) }.into()),
        }
    }
    let intended = record
        .bootstrap
        .as_ref()
        .and_then(|intent| empty.iter().find(|(_, mark, _)| mark.uuid == intent.uuid));
    let Some(&(node, mark, system)) = intended else {
        let chosen = empty.iter().min_by_key(|(node, mark, _)| preference(planner, record, node, mark));
        let (node, mark, _) = chosen.ok_or(Next::After(Subject::Cluster))?;
        let intent = Bootstrap { node: node.name.clone(), uuid: mark.uuid, decided: planner.now };
        let record = Record { bootstrap: Some(intent), ..record.clone() };
        return Ok(Action::Intend { record, what: format!("{} will bootstrap etcd", node.name) }.into());
    };
    if mark.bootstrap_sent.is_some_and(|sent| planner.now < planner.settled_at(sent)) {
        return Ok(create::patiently(planner, mark, format!("etcd to start on {}", node.name)));
    }
    let ours = planner.writable(node)?;
    // Its config is about to be corrected.
    if system.stage == Stage::Idle && diff::of(planner, node, ours).config.is_some() {
        return Ok(Next::after(&node.name));
    }
    Ok(Dispatch {
        vm: ours.machine.into(),
        address: system.address,
        boot: system.boot.clone(),
        call: Call::Bootstrap { from: recover::snapshot(planner) },
        limit: planner.cluster.rollout.node_timeout,
        found: mark.clone(),
        announced: Mark { bootstrap_sent: Some(planner.now), ..mark.clone() },
    }
    .into())
}

/// Lowest first: a node that was sent a bootstrap before, then the one through which the others will join.
fn preference(planner: &Planner, record: &Record, node: &Node, mark: &Mark) -> (bool, bool) {
    let is_endpoint = record
        .endpoint
        .as_ref()
        .zip(planner.address(node))
        .is_some_and(|(it, address)| it.host == address.to_string());
    (mark.bootstrap_sent.is_none(), !is_endpoint)
}
