//! Destroying a whole cluster, which only `state: absent` asks for.

use std::time::Duration;

use super::{
    Action, Change, Flow, Hold, Next, Planner, Step, Subject, adopt, decided, found, rancher, remove, site,
};
use crate::desired::NodeState;
use crate::gate;
use crate::observed::Fact;
use crate::record::Record;
use crate::roster::Node;

pub(super) fn steps(planner: &Planner, record: &Fact<Record>) -> Vec<Step> {
    // What is somebody else's is left, and so is what cannot be reached and has been given up.
    let is_left = |node: &&Node| {
        let is_foreign = matches!(planner.ours(node), Err(Hold::NotOurs { .. })) && !planner.has_joined(node);
        planner.machine(node).is_absent() || is_foreign || node.is_in(NodeState::Lost)
    };
    let remaining: Vec<&Node> = planner.roster.iter().filter(|node| !is_left(node)).collect();
    if remaining.is_empty() && record.is_absent() {
        return Vec::new();
    }
    let released =
        release(planner, record, &remaining).and_then(|()| rancher::withdraw(planner, remaining.is_empty()));
    let node_step = |node: &&Node| {
        let next =
            if released.is_ok() { decided(scrap(planner, node)) } else { Next::After(Subject::Cluster) };
        Step { subject: Subject::Node(node.name.clone()), changes: vec![Change::Remove], restarts: 0, next }
    };
    let nodes: Vec<Step> = remaining.iter().map(node_step).collect();
    let next = match (released, remaining.first()) {
        (Err(next), _) => next,
        (Ok(()), Some(node)) => Next::after(&node.name),
        (Ok(()), None) => decided(site::clear_away(planner).map(|()| Action::Forget.into())),
    };
    [Step::of_cluster([Change::DestroyCluster], next)].into_iter().chain(nodes).collect()
}

/// Goes on once the intent to destroy all of them is pushed. If one may not go, none does.
fn release(planner: &Planner, record: &Fact<Record>, remaining: &[&Node]) -> Flow<()> {
    if planner.desired.frozen || planner.cluster.observe {
        return Err(if planner.desired.frozen { planner.why_frozen() } else { Hold::Observing }.into());
    }
    found::record_is_readable(record)?;
    planner.site_is_quorate()?;
    let mut record = record.present().ok_or_else(|| found::lost(planner, "record.yaml"))?.clone();
    found::is_this_agents(planner, &record)?;
    remove::may_destroy(planner)?;
    rancher::dependents_are_gone(planner)?;
    let mut is_pushed = true;
    for node in remaining {
        let ours = planner.ours(node).map_err(|hold| match hold {
            hold if adopt::is_asked(planner, node, &hold) => decided(adopt::claim(planner, node)),
            hold => hold.into(),
        })?;
        if node.spec.is_some_and(|spec| spec.paused) {
            return Err(Hold::Protected {
                problem: format!("{} is paused, so the cluster is not destroyed", node.name),
            }
            .into());
        }
        remove::disks_may_go(planner, node, ours)?;
        is_pushed &= !record.doomed.insert(ours.mark.uuid);
    }
    if is_pushed {
        Ok(())
    } else {
        Err(Action::Intend { record, what: "the cluster will be destroyed".to_owned() }.into())
    }
}

fn scrap(planner: &Planner, node: &Node) -> Flow<Next> {
    let (permit, vm) = (gate::scrap(planner, node)?, planner.ours(node)?.machine.into());
    Ok(if planner.is_off(node) {
        Action::DestroyVm { vm, permit }
    } else {
        Action::StopVm { vm, grace: Duration::ZERO, permit }
    }
    .into())
}
