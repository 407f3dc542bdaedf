//! From no VM to a node that has joined. This is not a turn: nodes are made side by side.

use std::time::Duration;

use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::diff::{self, ConfigDiff, Diff};
use super::{
    Action, Flow, Hold, Next, Planner, Subject, distribution, enrol, later, rancher, seed, site, verify,
    versions, vm,
};
use crate::desired::{self, NodeState, Role};
use crate::gate::{self, Purpose};
use crate::ids::HostName;
use crate::mark::{Applied, Mark};
use crate::observed::{Etcd, Fact, Guest, Os, Stage, System};
use crate::render::talos::Component;
use crate::roster::Node;
use crate::view::Ours;

/// The image for the node's next boot disk, once the site has it.
pub(super) fn image(planner: &Planner, spec: &desired::Node, host: &HostName) -> Flow<Os> {
    planner.goal().blocked.clone().map_or(Ok(()), Err)?;
    versions::may_install(planner, planner.goal().hop.os)?;
    rancher::takes_nodes(planner)?;
    let os = distribution::image(planner, spec, planner.goal().hop.os)?;
    distribution::would_fit_in(planner, spec, &os, host)?;
    site::fetch_image(planner, spec, host, &os)?;
    Ok(os)
}

pub(super) fn vm(planner: &Planner, node: &Node, spec: &desired::Node) -> Flow<Next> {
    if spec.paused {
        return Err(Hold::Paused { key: "this node's paused" }.into());
    }
    if let Some(other) = planner.roster.iter().find(|other| stands_in_the_way(planner, other, node)) {
        if planner.is_to_be_removed(other) {
            return Ok(Next::after(&other.name));
        }
        return Err(Hold::Site {
            problem: format!("{} still has this address; remove it first, or choose another", other.name),
        }
        .into());
    }
    let host = site::can_create(planner, spec)?;
    let mark = mark(planner, spec, image(planner, spec, &host)?)?;
    Ok(site::creation(planner, spec, &host, &mark)?.into())
}

/// What waits for a new node. One on a drained host has no step of its own that would say so.
pub(super) fn awaited(planner: &Planner, node: &Node) -> Next {
    match planner
        .machine(node)
        .present()
        .filter(|_| node.is_in(NodeState::Present) && planner.is_on_drained_host(node))
    {
        Some(machine) => Hold::HostDrained { host: machine.host.clone() }.into(),
        None => Next::after(&node.name),
    }
}

/// Whether `other` still has a VM with the vmid or the address that `node` is to get.
pub(super) fn stands_in_the_way(planner: &Planner, other: &Node, node: &Node) -> bool {
    let clashes = other.vmid == node.vmid || node.address.is_some() && other.address == node.address;
    other.name != node.name && clashes && planner.mark(other).is_some()
}

/// The mark of a VM whose boot disk has just been made from `os`.
pub(super) fn mark(planner: &Planner, spec: &desired::Node, os: Os) -> Flow<Mark> {
    let ca = planner.observed.secrets.present().ok_or(Next::After(Subject::Cluster))?.fingerprint();
    let vm = site::applied(planner, spec, &os);
    let applied = Applied {
        os,
        kubernetes: planner.goal().components_for_newcomer().get(Component::Kubelet),
        generation: spec.generation,
        host: diff::applied_host(spec),
        taints: diff::applied_taints(planner, spec),
        labels: Default::default(),
        seed: seed::applied(planner, spec),
        vm,
    };
    Ok(Mark {
        owner: planner.desired.owner.clone(),
        cluster: planner.cluster.name.clone(),
        node: spec.name.clone(),
        role: spec.role,
        vmid: spec.vmid,
        uuid: fresh_uuid(planner, spec),
        ca,
        created: planner.now,
        updated: planner.now,
        applied,
        joined: false,
        new: true,
        parked: false,
        ailing_since: None,
        bootstrapped: planner.is_bootstrapped(),
        bootstrap_sent: None,
        revision: None,
        operation: None,
        setback: None,
    })
}

/// A UUID that no other build of any node gets, though the planner has no randomness.
pub(super) fn fresh_uuid(planner: &Planner, spec: &desired::Node) -> Uuid {
    let ca = planner.observed.secrets.present().map(|secrets| secrets.fingerprint());
    let digest = Sha256::digest(format!("{ca:?} {} {}", spec.name, planner.now));
    uuid::Builder::from_random_bytes(std::array::from_fn(|index| digest[index])).into_uuid()
}

/// Takes a VM that has not joined yet one step further.
pub(super) fn join(
    planner: &Planner,
    node: &Node,
    spec: &desired::Node,
    ours: Ours,
    diff: &Diff,
) -> Flow<Next> {
    let mark = ours.mark;
    // A VM takes its first address, and its hardware, as it starts. So a corrected manifest means another start.
    let is_outdated =
        diff.needs_power_cycle() && !diff.park || site::started_amiss(planner, spec, ours, diff);
    if is_outdated && !planner.is_off(node) && planner.system(node).is_none() {
        let permit = gate::recheck(planner, node, Purpose::default())?;
        return Ok(Action::StopVm { vm: ours.machine.into(), grace: Duration::ZERO, permit }.into());
    }
    site::first_disk(planner, node, spec, ours)?;
    // The disk is grown here too, before the first boot lays out its partitions.
    site::adjust(planner, node, diff)?;
    site::attach_seed(planner, node, spec, ours)?;
    vm::start(planner, node, Duration::ZERO)?;
    let api = planner.api(node);
    match (planner.system(node), planner.guest(node)) {
        (Some(system), _) => {
            site::eject_seed(planner, node, ours)?;
            enrol::start(planner, node, system)
                .and_then(|()| has_joined(planner, node, mark, system))
                .map_err(|next| correction(planner, node, system, diff).unwrap_or(next))?;
            Ok(note_joined(planner, node, mark))
        }
        (None, Fact::Present(Guest::Unconfigured { address, uuid })) if *uuid == mark.uuid => {
            planner.goal().blocked.clone().map_or(Ok(()), Err)?;
            enrol::may_join_now(planner, node)?;
            rancher::takes_nodes(planner)?;
            let config = distribution::config(
                planner,
                spec,
                &mark.applied.os,
                &ours.machine.host,
                planner.goal().components_for_newcomer(),
            )?;
            Ok(Action::Configure { address: *address, uuid: *uuid, config }.into())
        }
        (None, Fact::Present(Guest::Faulty(problem))) => Err(Hold::Guest { problem: problem.clone() }.into()),
        (None, Fact::Present(_)) => Err(Hold::WrongMachine { api }.into()),
        // A configured worker is silent until a control plane signs its certificate, which may take the VIP.
        (None, _) if node.role == Role::Worker && planner.awaits_bootstrap() && !planner.is_managed() => {
            Ok(Next::After(Subject::Cluster))
        }
        (None, _) if api.0.is_none() => {
            Err(patiently(planner, mark, "the guest agent to report an address from DHCP".to_owned()))
        }
        (None, _) => Err(patiently(planner, mark, format!("the node to answer on {api}"))),
    }
}

pub(super) fn note_joined(planner: &Planner, node: &Node, mark: &Mark) -> Next {
    let joined =
        Mark { joined: true, bootstrapped: planner.has_kubernetes(), bootstrap_sent: None, ..mark.clone() };
    planner.write_mark(node, joined.touched(planner.now), "note that the node has joined")
}

/// Whether the node says that it is a full member of etcd.
pub(super) fn votes(planner: &Planner, node: &Node) -> bool {
    planner.system(node).is_some_and(is_voter)
}

pub(super) fn is_voter(system: &System) -> bool {
    let Some(Etcd::Healthy(seen)) = system.etcd.present() else { return false };
    seen.members.get(&seen.id).is_some_and(|own| !own.learner)
}

/// What keeps a node from joining may be the very thing that a commit has since corrected.
fn correction(planner: &Planner, node: &Node, system: &System, diff: &Diff) -> Option<Next> {
    // A node that has yet to start, or that keeps failing to, reads its files anew without our restarting it. One
    // that is merely slow does not, so it is left to join, and then has a turn.
    let keeps_failing = system.stage == Stage::Booting && !system.unmet.is_empty();
    let is_too_late = |config: &ConfigDiff| {
        planner.has_etcd_data(node) && config.keys.iter().any(|key| config.wanted.is_immutable(key))
    };
    let takes_it = |config: &ConfigDiff| match system.config.restarts_to_upgrade() {
        true => {
            (system.stage == Stage::Idle || keeps_failing && !config.keys.is_empty()) && !is_too_late(config)
        }
        false => !config.keys.is_empty() && !config.needs_reboot(),
    };
    let config = diff.config.as_ref().filter(|config| takes_it(config))?;
    Some(Action::Reconfigure { address: system.address, config: config.wanted.clone() }.into())
}

fn has_joined(planner: &Planner, node: &Node, mark: &Mark, system: &System) -> Flow<()> {
    let wait = |what: &str| match patiently(planner, mark, what.to_owned()) {
        Next::Held(Hold::Stalled { limit, .. }) if !system.unmet.is_empty() => {
            Err(Hold::Stalled { waiting_for: format!("{what} ({})", system.unmet.join("; ")), limit }.into())
        }
        next => Err(next),
    };
    match (node.role, system.etcd.present()) {
        _ if !planner.has_kubernetes() => Ok(()),
        (Role::ControlPlane, _) if votes(planner, node) => Ok(()),
        (Role::ControlPlane, Some(Etcd::Empty)) | (Role::Worker, _) if planner.awaits_bootstrap() => {
            Err(Next::After(Subject::Cluster))
        }
        (Role::ControlPlane, _) => wait("the node to join etcd"),
        (Role::Worker, _) if planner.kubernetes_node(node).is_some() => Ok(()),
        (Role::Worker, _) => wait("the node to register with Kubernetes"),
    }
}

/// Waits for a new node to come into service, but not for ever: a turn may be what it needs to get there.
pub(super) fn first_readiness(planner: &Planner, node: &Node, mark: &Mark) -> Flow<()> {
    match patiently(planner, mark, "the node to be Ready".to_owned()) {
        waiting @ Next::Wait(_) if verify::is_back(planner, node).is_err() => Err(waiting),
        _ => Ok(()),
    }
}

/// Waits until `nodeTimeout` has passed since the node could first have made progress, and then holds.
pub(super) fn patiently(planner: &Planner, mark: &Mark, waiting_for: String) -> Next {
    let bootstrap = planner.record.and_then(|record| record.bootstrap.as_ref());
    let since = bootstrap.map_or(mark.created, |intent| intent.decided.max(mark.created));
    let limit = planner.cluster.rollout.node_timeout;
    if planner.now <= later(since, limit) {
        Next::wait(waiting_for)
    } else {
        Hold::Stalled { waiting_for, limit }.into()
    }
}
