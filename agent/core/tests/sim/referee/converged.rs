//! An empty plan means that the world is as the manifest asks.

use quorate_core::desired::NodeState;
use quorate_core::observed::Cordon;
use quorate_core::render::talos::Component;

use super::{Verdict, demand};
use crate::agent::Pass;
use crate::repo::Repo;
use crate::schedule::{Flag, Kind};
use crate::slot::Slot;
use crate::spec::{NodeSpec, Spec};
use crate::world::World;

pub fn is_converged(world: &World, repo: &Repo, pass: &Pass) -> Verdict {
    let spec = &pass.commit.spec;
    for slot in Slot::all() {
        let vm = world.vms.get(&slot).filter(|vm| vm.mark().is_some());
        let state = spec.nodes.get(&slot).map(|node| node.state);
        match (vm, state) {
            (_, Some(NodeState::Lost)) => {}
            (Some(_), None) if !spec.has(Flag::Prune) && !spec.has(Flag::Absent) => {}
            (vm, _) if spec.has(Flag::Absent) || state.is_none_or(|state| state == NodeState::Absent) => {
                // One that left the manifest before it was recorded, or after it was given up, is not known to be there.
                let is_known = state.is_some()
                    || pass.plan.record.as_ref().is_some_and(|it| it.nodes.contains_key(slot.name()));
                demand!(vm.is_none() || !is_known, "{slot} should be gone, and has a VM");
            }
            (None, state) => {
                demand!(state == Some(NodeState::Stopped), "{slot} has no VM");
            }
            (Some(vm), state) if state == Some(NodeState::Stopped) || repo.drained.contains(&vm.host) => {
                demand!(vm.boot.is_none(), "{slot} should be off, and is running");
            }
            (Some(_), _) => is_as_asked(world, spec, slot, &spec.nodes[&slot])
                .map_err(|how| format!("the plan is empty, and {how}"))?,
        }
    }
    Ok(())
}

fn is_as_asked(world: &World, spec: &Spec, slot: Slot, node: &NodeSpec) -> Verdict {
    let vm = &world.vms[&slot];
    let mark = vm.mark().unwrap();
    demand!(mark.joined && mark.operation.is_none() && world.answers(slot), "{slot} is not in service");
    demand!(vm.in_force["memory"] == (node.memory_gib * 1024).to_string(), "{slot} has other memory");
    demand!(mark.applied.generation >= node.generation, "{slot} has not been rebuilt");
    demand!(
        world.registered.get(&slot).is_none_or(|it| it.cordon != Cordon::Ours),
        "{slot} keeps our cordon"
    );
    demand!(
        vm.disk.staged.is_none() && vm.disk.installed.is_none()
            || world.boot(slot).is_some_and(|it| it.is_forgotten),
        "{slot} has something waiting for its next boot"
    );
    // One that was upgraded by hand is left so.
    demand!(vm.disk.os.as_ref().is_none_or(|os| os.version >= spec.os), "{slot} runs an older OS");
    if world.kind != Kind::Plain {
        let (config, service) = (world.config(slot).unwrap(), world.service(slot).unwrap());
        demand!(
            service.versions[Component::Kubelet as usize] >= Some(spec.kubernetes),
            "{slot} runs an older Kubernetes"
        );
        demand!(
            service.started_with.at_boot == spec.settings.at_boot,
            "{slot} was started with another config"
        );
        demand!(!world.kind.is_talos() || config.settings == spec.settings, "{slot} has another config");
    }
    Ok(())
}
