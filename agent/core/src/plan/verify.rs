//! Whether a node has come through its turn. An acknowledged call, or a node that answers, proves nothing.
//!
//! Each `Err` is the first condition that does not hold.

use super::{Planner, talos};
use crate::desired::Role;
use crate::mark::{Install, Operation, Sent};
use crate::observed::{KubernetesNode, Stage, System};
use crate::quorum::Census;
use crate::render::talos::Component;
use crate::roster::Node;
use crate::version::Version;

pub(super) fn has_restarted(
    planner: &Planner,
    node: &Node,
    operation: &Operation,
    sent: &Sent,
) -> Result<(), String> {
    let system = answers(planner, node)?;
    if Some(&system.boot) == sent.boot.as_ref() {
        return Err("it has not rebooted".to_owned());
    }
    if operation.install != Install::No && !system.runs(&operation.os) {
        return Err(format!("it runs Talos {}, and not the new image", system.version));
    }
    is_well(planner, node)?;
    if system.on_trial {
        return Err("its fallback to the old image is still armed".to_owned());
    }
    // A node that was down may have had company, which is not its fault.
    match node.role {
        Role::ControlPlane if sent.boot.is_some() && planner.has_kubernetes() => {
            Census::take(planner).is_sound(None).map_err(|hold| hold.to_string())
        }
        _ => Ok(()),
    }
}

/// Whether the node is doing its job, on whatever image.
pub(super) fn is_well(planner: &Planner, node: &Node) -> Result<(), String> {
    talos::platform_fault(planner, answers(planner, node)?).map_or(Ok(()), Err)?;
    let system = is_running(planner, node)?;
    if !system.unmet.is_empty() {
        return Err(format!("it is not ready ({})", system.unmet.join("; ")));
    }
    if !planner.has_kubernetes() {
        return Ok(());
    }
    // For most of a minute after a reboot, the Node still shows the last boot's readiness.
    let registered = planner.kubernetes().map_err(|hold| hold.to_string())?.get(&node.name);
    let seen = registered.filter(|seen| seen.ready && seen.boot.as_ref() == Some(&system.boot));
    let seen = seen.ok_or("Kubernetes does not show it Ready since its boot")?;
    components_run(node, system, seen)
}

fn components_run(node: &Node, system: &System, seen: &KubernetesNode) -> Result<(), String> {
    let configured = |component| system.config.version_of(component);
    if configured(Component::Kubelet).is_some_and(|version| seen.version.parse() != Ok(version)) {
        return Err(format!("its kubelet still reports {}", seen.version));
    }
    if node.role == Role::ControlPlane && !seen.components.contains_key(&Component::ApiServer) {
        return Err("its API server has no pod".to_owned());
    }
    match seen
        .components
        .iter()
        .find(|(component, pod)| !pod.ready || pod.version != configured(**component).map(Version::upstream))
    {
        Some((component, _)) => Err(format!("its {component} is not Ready at the configured version")),
        None => Ok(()),
    }
}

/// As [`is_well`], but with a CNI still to come no node can be Ready, and need not be.
pub(super) fn is_back(planner: &Planner, node: &Node) -> Result<(), String> {
    let mut configs = planner.nodes(Role::ControlPlane).filter_map(|other| planner.system(other));
    let any_is_ready =
        planner.observed.kubernetes.present().is_some_and(|nodes| nodes.values().any(|seen| seen.ready));
    if any_is_ready || configs.all(|system| system.config.brings_cni()) {
        return is_well(planner, node);
    }
    components_run(
        node,
        is_running(planner, node)?,
        planner.kubernetes_node(node).ok_or("it has not registered with Kubernetes")?,
    )
}

fn is_running<'a>(planner: &Planner<'a>, node: &Node) -> Result<&'a System, String> {
    let system = answers(planner, node)?;
    match system.stage {
        Stage::Idle => Err("its Kubernetes service is stopped".to_owned()),
        Stage::Leaving => Err("it is going down".to_owned()),
        Stage::Booting if system.unmet.is_empty() => Err("it is still booting".to_owned()),
        Stage::Booting => Err(format!("it is still booting ({})", system.unmet.join("; "))),
        Stage::Running
            if node.role == Role::ControlPlane && !Census::take(planner).is_healthy(&node.name) =>
        {
            Err("its etcd is not healthy".to_owned())
        }
        Stage::Running => Ok(system),
    }
}

pub(super) fn answers<'a>(planner: &Planner<'a>, node: &Node) -> Result<&'a System, String> {
    planner.system(node).ok_or_else(|| format!("it does not answer on {}", planner.api(node)))
}
