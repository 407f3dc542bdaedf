//! What needs no outside judge. The comparisons with talosctl are in the clients crate's tests.

mod check;
mod components;
mod differences;
mod effect;
mod network;
mod schematic;
mod secrets;
mod stability;

use super::*;
use crate::desired::{Cluster, Distribution, Talos};
use crate::manifest::{self, Sites};
use crate::tree::InMemory;
use crate::version::{Minor, Version};

/// A control plane `cp` and a worker `work`, running `talos`.
fn cluster(talos: Minor) -> Cluster {
    let repository = manifest::load_file(
        &InMemory::of_one("cluster.yaml", include_str!("cluster.yaml")),
        "cluster.yaml",
        &Sites::Offline,
    );
    assert_eq!(repository.invalid, []);
    let distribution = Distribution::Talos(Talos {
        version: Version::new(1, talos.minor, 0),
        contract: None,
        secure_boot: false,
        keep_metal: false,
        via: Vec::new(),
        secrets: None,
    });
    Cluster { distribution, ..repository.clusters.into_values().next().unwrap() }
}

/// Gives every node these patches, the first at line 1 of patch.yaml, the next at line 2, and so on.
fn patched(talos: Minor, patches: &[&str]) -> Cluster {
    let patch = |(text, line): (&&str, usize)| Patch {
        file: "patch.yaml".into(),
        line,
        documents: yaml::read(text.as_bytes()).unwrap(),
    };
    let mut cluster = cluster(talos);
    for node in cluster.nodes.values_mut() {
        node.patches = patches.iter().zip(1..).map(patch).collect();
    }
    cluster
}

fn render(cluster: &Cluster, node: &str, contract: Minor) -> Result<MachineConfig, PatchProblem> {
    render_with(cluster, node, contract, Components::all(cluster.kubernetes.version))
}

fn render_with(
    cluster: &Cluster,
    node: &str,
    contract: Minor,
    components: Components,
) -> Result<MachineConfig, PatchProblem> {
    let inputs = Inputs {
        contract,
        endpoint: cluster.kubernetes.endpoint.as_ref().unwrap(),
        zone: &"abel".parse().unwrap(),
        components,
        secrets: &Secrets::placeholders(),
        installer: "factory.example/installer:v1",
    };
    machine_config(cluster, &cluster.nodes[&node.parse().unwrap()], &inputs)
}
