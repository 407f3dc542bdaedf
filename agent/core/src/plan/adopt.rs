//! Claiming a VM that has no sound mark, because the manifest says that it is this node.

use super::{Flow, Hold, Next, Planner, create, distribution, site};
use crate::desired::Role;
use crate::mark::Mark;
use crate::observed::{Etcd, Fact, Guest, Os, System};
use crate::render::talos::Component;
use crate::roster::Node;

/// Whether the manifest asks for the VM that `hold` is about.
pub(super) fn is_asked(planner: &Planner, node: &Node, hold: &Hold) -> bool {
    matches!(hold, Hold::NotOurs { adoptable: true, .. }) && planner.cluster.adopt && node.spec.is_some()
}

pub(super) fn claim(planner: &Planner, node: &Node) -> Flow<Next> {
    planner.site_is_quorate()?;
    let machine = planner.machine(node).present().ok_or(Hold::NotSelected)?;
    Ok(site::claim(planner, machine, mark(planner, node)?).into())
}

/// The mark that the node's VM would get.
pub(super) fn mark(planner: &Planner, node: &Node) -> Flow<Mark> {
    let (spec, machine) = node.spec.zip(planner.machine(node).present()).ok_or(Hold::NotSelected)?;
    let refuse = |why: &str| Hold::NotOurs {
        vmid: machine.vmid,
        host: machine.host.clone(),
        why: why.to_owned(),
        adoptable: false,
        joined: planner.has_joined(node),
    };
    if !site::is_named(planner, machine, &node.name) {
        return Err(refuse("it has another name than this node, and so is not adopted").into());
    }
    let uuid = machine.uuid.ok_or_else(|| refuse("it has no SMBIOS UUID, and so is not adopted"))?;
    let mut mark = Mark {
        uuid,
        ..create::mark(planner, spec, distribution::nominal(planner, spec, planner.goal().hop.os))?
    };
    // What we did not set is not ours to remove.
    (mark.applied.vm.keys, mark.applied.vm.tags) = Default::default();
    mark.applied.vm.restore.clone_from(&machine.restore);
    let recorded = planner.built(node).filter(|built| built.uuid == uuid);
    match planner.guest(node) {
        // It trusts this cluster's secrets, and says that it is this VM.
        Fact::Present(Guest::Configured(system)) if system.uuid == uuid => {
            let schematic = system.schematic.clone().unwrap_or(mark.applied.os.schematic);
            // A release past the manifest's is a person's doing, and must not pass for ours.
            let version = system.version.min(planner.cluster.distribution.os());
            mark.applied.os = Os { version, schematic, ..mark.applied.os };
            mark.applied.kubernetes = system
                .config
                .version_of(Component::Kubelet)
                .map_or(mark.applied.kubernetes, |it| it.min(planner.cluster.kubernetes.version));
            // A node that has yet to join is changed with no turn, so one that serves must not pass for that.
            let is_stranger = system.config.talos().is_some() && planner.built(node).is_none();
            let serves = is_stranger && planner.is_bootstrapped() && serves(planner, node, system)?;
            mark.joined = recorded.map_or(serves, |built| built.joined);
        }
        Fact::Present(Guest::Unconfigured { uuid: found, .. }) if *found == uuid => {
            mark.joined = planner.has_joined(node)
        }
        _ => {
            mark.joined = recorded
                .ok_or_else(|| {
                    refuse("it is not adopted until it is started, and answers as a node of this cluster")
                })?
                .joined
        }
    }
    (mark.new, mark.updated) =
        (!mark.joined, planner.built(node).map_or(mark.updated, |built| built.updated));
    Ok(mark.touched(planner.now))
}

fn serves(planner: &Planner, node: &Node, system: &System) -> Result<bool, Hold> {
    let unknown = |cause: &str| Hold::unknown(format!("whether {} is a member of etcd", node.name), cause);
    match (node.role, &system.etcd) {
        (Role::Worker, _) => Ok(planner.kubernetes()?.contains_key(&node.name)),
        (_, Fact::Present(Etcd::Healthy(_))) => Ok(create::is_voter(system)),
        (_, Fact::Present(Etcd::Empty) | Fact::Absent) => Ok(false),
        (_, Fact::Present(Etcd::NotRunning(cause) | Etcd::Unhealthy(cause)) | Fact::Unknown(cause)) => {
            Err(unknown(cause))
        }
    }
}
