//! When a new node may join, and telling one that waits to be told.
//!
//! Such a node founds a cluster of its own if it starts with no server to join. Only `bootstrap` starts one so.

use std::net::Ipv4Addr;

use super::{Action, Flow, Hold, Next, Planner, Subject, diff};
use crate::desired::{NodeState, Role};
use crate::observed::{Stage, System};
use crate::quorum::Census;
use crate::roster::Node;

/// A control plane joins etcd as soon as it can, so in a running cluster they go singly.
pub(super) fn may_join_now(planner: &Planner, node: &Node) -> Flow<()> {
    if node.role == Role::Worker || planner.awaits_bootstrap() || !planner.has_kubernetes() {
        return Ok(());
    }
    let census = Census::take(planner);
    let is_ahead = |other: &&Node| {
        let is_founder = planner.has_etcd_data(other);
        // Nobody will ever tell an orphan to join.
        let comes_later = other.name > node.name || other.is_orphan();
        let is_behind_us = planner.is_waiting_for_us(other) && !is_founder && comes_later;
        let is_to_leave =
            || planner.ours(other).is_ok_and(|ours| diff::of(planner, other, ours).fate.is_some());
        let is_joining = planner.mark(other).is_some_and(|mark| !mark.joined)
            && !planner.is_off(other)
            && !is_behind_us
            && !is_to_leave()
            && !other.is_in(NodeState::Lost);
        // With two members a turn may be waiting for this very node. So is that of a sole one which is to leave.
        let may_wait_for_us = || census.members() == 2 || census.members() == 1 && is_to_leave();
        let is_in_its_turn =
            planner.has_joined(other) && planner.operation(other).is_some() && !may_wait_for_us();
        other.name != node.name && (is_joining || is_in_its_turn)
    };
    match planner.nodes(Role::ControlPlane).find(is_ahead) {
        // It has no step of its own that would say what is wrong.
        Some(other) if other.is_orphan() && !planner.has_joined(other) => Err(Hold::Busy {
            node: other.name.clone(),
            doing: "gone from the manifest, and may be joining etcd; if it never will, give it `state: absent`",
        }
        .into()),
        Some(other) => Err(Next::after(&other.name)),
        None => Ok(census.is_sound(None)?),
    }
}

/// Goes on once the node is not idle.
pub(super) fn start(planner: &Planner, node: &Node, system: &System) -> Flow<()> {
    if system.stage != Stage::Idle {
        return Ok(());
    }
    // A restore was cut short just before its last step.
    if planner.has_etcd_data(node) {
        return Err(Action::Join { address: system.address, role: node.role, server: None }.into());
    }
    if planner.awaits_bootstrap() {
        return Err(Next::After(Subject::Cluster));
    }
    may_join_now(planner, node)?;
    let server = server_for(planner, node).ok_or_else(|| no_server(planner))?;
    Err(Action::Join { address: system.address, role: node.role, server: Some(server) }.into())
}

/// Control planes that are off on purpose are no incident, so nothing else would say why.
fn no_server(planner: &Planner) -> Next {
    match planner.nodes(Role::ControlPlane).find(|other| planner.is_wanted_off(other)) {
        Some(other) => Hold::Busy {
            node: other.name.clone(),
            doing: "meant to be off, and there is no healthy control plane to join",
        }
        .into(),
        None => Next::wait("a healthy control plane to join"),
    }
}

/// Points a node at a server, if it names none or one that has left. So no founder can found a second cluster
/// after losing its data. It takes effect at the node's next start.
pub(super) fn upkeep(planner: &Planner) -> Option<Action> {
    planner.roster.iter().filter(|node| planner.operation(node).is_none()).find_map(|node| {
        let system = planner.system(node).filter(|system| system.config.restarts_to_upgrade())?;
        let is_member = |address| {
            let mut servers = planner.nodes(Role::ControlPlane).filter(|other| planner.has_joined(other));
            servers.any(|other| planner.address(other) == Some(address))
        };
        let is_lost = system.joins_through.map_or(planner.has_joined(node), |address| !is_member(address));
        let is_left_alone = system.stage == Stage::Idle || node.spec.is_none_or(|spec| spec.paused);
        let server = server_for(planner, node).filter(|_| is_lost && !is_left_alone)?;
        Some(Action::Join { address: system.address, role: node.role, server: Some(server) })
    })
}

/// Never the VIP, which may not be up yet, and never the node itself.
fn server_for(planner: &Planner, node: &Node) -> Option<Ipv4Addr> {
    let census = Census::take(planner);
    let servers = planner.nodes(Role::ControlPlane).filter(|other| other.name != node.name);
    // Until a founder counts as joined, its version is not yet the one that a newcomer must suit.
    let members = servers.filter(|other| planner.has_joined(other));
    let mut healthy = members.filter(|other| census.is_healthy(&other.name) && !planner.is_departing(other));
    healthy.find_map(|other| planner.address(other))
}
