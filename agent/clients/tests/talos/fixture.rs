//! The cluster that the tests render.

use std::sync::LazyLock;

use jiff::Timestamp;
use quorate_core::desired::{Cluster, Distribution, Node, Role, Talos};
use quorate_core::manifest::{self, Sites};
use quorate_core::render::talos::*;
use quorate_core::tree::InMemory;
use quorate_core::version::{Minor, Version};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::Value;

pub const INSTALLER: &str = "factory.example/installer:v1";

/// Made once, as its RSA key is slow.
pub static SECRETS: LazyLock<Secrets> =
    LazyLock::new(|| quorate_clients::secrets::generate(Timestamp::now()).unwrap());

/// A control plane `cp` and a worker `work`, running `talos`.
fn cluster(talos: Minor) -> Cluster {
    let repository = manifest::load_file(
        &InMemory::of_one("cluster.yaml", include_str!("../../../core/src/render/talos/tests/cluster.yaml")),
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

/// Read by a parser other than the one under test.
pub fn documents(text: &str) -> Vec<Value> {
    serde_yaml::Deserializer::from_str(text).map(|document| Value::deserialize(document).unwrap()).collect()
}

pub fn render(
    contract: Minor,
    role: Role,
    secrets: &Secrets,
    patches: &[&str],
) -> Result<String, PatchProblem> {
    let patch = |text: &&str| Patch { file: "patch.yaml".into(), line: 1, documents: documents(text) };
    render_changed(contract, role, secrets, |node| node.patches = patches.iter().map(patch).collect())
}

pub fn render_changed(
    contract: Minor,
    role: Role,
    secrets: &Secrets,
    change: impl FnOnce(&mut Node),
) -> Result<String, PatchProblem> {
    let cluster = cluster(contract);
    let mut node = cluster.nodes.values().find(|node| node.role == role).unwrap().clone();
    change(&mut node);
    let inputs = Inputs {
        contract,
        endpoint: cluster.kubernetes.endpoint.as_ref().unwrap(),
        zone: &"abel".parse().unwrap(),
        components: Components::all(cluster.kubernetes.version),
        secrets,
        installer: INSTALLER,
    };
    Ok(machine_config(&cluster, &node, &inputs)?.to_yaml().expose_secret().to_owned())
}
