//! A node's machine config: rendering one, reading one back, and checking that all of a cluster's render.

use std::collections::BTreeSet;
use std::fmt;
use std::net::Ipv4Addr;
use std::sync::{Arc, OnceLock};

use secrecy::SecretString;
use serde_json::Value;

use super::components::{self, Component, Components};
use super::patch::PatchProblem;
use super::secrets::Secrets;
use super::{
    base, differences, digest, document, managed, network, node_restriction, redact, settings, shape, yaml,
};
use crate::desired::{Cluster, Distribution, Endpoint, Node};
use crate::ids::HostName;
use crate::secrets::InvalidSecrets;
use crate::version::{CONTRACTS, Minor, Version};

/// What a config depends on beyond the manifest.
#[derive(Debug, Clone, Copy)]
pub struct Inputs<'a> {
    /// Pinned at the cluster's creation, as is the endpoint.
    pub contract: Minor,
    pub endpoint: &'a Endpoint,
    pub secrets: &'a Secrets,
    pub installer: &'a str,
    /// The host for the zone label.
    pub zone: &'a HostName,
    pub components: Components,
}

/// All the documents of one node's config, secrets included.
#[derive(Clone)]
pub struct MachineConfig {
    documents: Arc<Vec<Value>>,
    summary: Arc<Summary>,
}

/// What a plan asks of a config many times over.
#[derive(Default)]
struct Summary {
    versions: OnceLock<[Option<Version>; Component::ALL.len()]>,
    digest: OnceLock<String>,
    manifests_digest: OnceLock<String>,
}

impl PartialEq for MachineConfig {
    fn eq(&self, other: &Self) -> bool {
        self.documents == other.documents
    }
}

/// Says where, and never what: the text holds secrets.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum UnreadableConfig {
    #[error("the machine config is not valid YAML at line {line}")]
    Syntax { line: u64 },
    #[error("the machine config is empty, or has a document that is not a map")]
    NotAConfig,
}

impl MachineConfig {
    fn of(documents: Vec<Value>) -> Self {
        Self { documents: documents.into(), summary: Arc::default() }
    }

    /// Reads a node's live config, whatever kinds of document it has.
    pub fn parse(bytes: &[u8]) -> Result<Self, UnreadableConfig> {
        let mut documents = yaml::read(bytes).map_err(|line| UnreadableConfig::Syntax { line })?;
        if documents.is_empty() || !documents.iter().all(Value::is_object) {
            return Err(UnreadableConfig::NotAConfig);
        }
        documents.iter_mut().for_each(shape::normalise);
        Ok(Self::of(documents))
    }

    pub(super) fn documents(&self) -> &[Value] {
        &self.documents
    }

    /// The value under dotted keys of the main document, or null.
    pub(crate) fn get(&self, keys: &str) -> &Value {
        document::get(document::find(&self.documents, None), keys)
    }

    pub(crate) fn of_kind(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.documents.iter().filter(move |document| document::kind(document) == Some(kind))
    }

    /// `init` is an old name for one.
    pub fn is_control_plane(&self) -> bool {
        ["controlplane", "init"].iter().any(|kind| self.get("machine.type") == kind)
    }

    /// Only a control plane's has them all.
    pub fn secrets(&self) -> Result<Secrets, InvalidSecrets> {
        Secrets::in_config(document::find(&self.documents, None))
    }

    /// Whether Talos itself installs a CNI, without which no node is ever Ready.
    pub fn brings_cni(&self) -> bool {
        self.get("cluster.network.cni.name") != "none"
    }

    pub fn to_yaml(&self) -> SecretString {
        yaml::write(self.documents.iter())
    }

    /// The paths of the keys whose meaning differs, such as `machine.files[0].content`, sorted. A document
    /// other than the main one is named `Kind` or `Kind/name`. The install image is left out.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        if Arc::ptr_eq(&self.documents, &other.documents) {
            return Vec::new();
        }
        differences::between(&self.documents, &other.documents)
    }

    /// `None` where the role lacks the component, or the config leaves its image to Talos.
    pub fn image_of(&self, component: Component) -> Option<String> {
        components::image(&self.documents, component).map(str::to_owned)
    }

    /// `None` too when the image's tag is no version.
    pub fn version_of(&self, component: Component) -> Option<Version> {
        let version = |component| components::version(components::image(&self.documents, component)?);
        self.summary.versions.get_or_init(|| Component::ALL.map(version))[component as usize]
    }

    /// The same config but for that component's tag, if it has an image for it.
    #[must_use]
    pub fn with_version(&self, component: Component, version: Version) -> Self {
        let mut documents = self.documents.to_vec();
        components::set_version(&mut documents, component, version);
        Self::of(documents)
    }

    /// 16 hex digits that change with the config's meaning. The install image is left out.
    pub fn digest(&self) -> String {
        self.summary.digest.get_or_init(|| digest::of_config(&self.documents)).clone()
    }

    /// The same for only those parts from which Talos renders kube-proxy, CoreDNS and the CNI.
    pub fn manifests_digest(&self) -> String {
        self.summary.manifests_digest.get_or_init(|| digest::of_manifests(&self.documents)).clone()
    }

    /// A node's message about this config, with every word of the config's values hidden.
    pub fn redact(&self, message: &str) -> String {
        redact::without_values(message, &self.documents)
    }
}

impl fmt::Debug for MachineConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MachineConfig([redacted])")
    }
}

/// The contract for a cluster that is created on `talos`.
pub fn default_contract(talos: Version) -> Minor {
    talos.line().clamp(*CONTRACTS.start(), *CONTRACTS.end())
}

pub fn machine_config(
    cluster: &Cluster,
    node: &Node,
    inputs: &Inputs,
) -> Result<MachineConfig, PatchProblem> {
    let (config, problems) = render(cluster, node, inputs);
    problems.into_iter().next().map_or(Ok(config), Err)
}

/// Every problem with the cluster's patches and labels, each once however many nodes it touches.
pub fn check(cluster: &Cluster) -> Vec<PatchProblem> {
    let Distribution::Talos(talos) = &cluster.distribution else { return Vec::new() };
    // No patch can clash with the zone or the endpoint's value, so any will do.
    let Ok(zone) = "placeholder".parse() else { return Vec::new() };
    let inputs = Inputs {
        contract: talos.contract.unwrap_or(default_contract(talos.version)),
        endpoint: &cluster.kubernetes.endpoint.clone().unwrap_or(Endpoint::of_address(Ipv4Addr::UNSPECIFIED)),
        secrets: &Secrets::placeholders(),
        installer: "placeholder",
        zone: &zone,
        components: Components::all(cluster.kubernetes.version),
    };
    let mut seen = BTreeSet::new();
    let patched = cluster.nodes.values().filter(|node| !node.patches.is_empty());
    patched
        .flat_map(|node| render(cluster, node, &inputs).1)
        .filter(|problem| seen.insert(problem.to_string()))
        .chain(node_restriction::problems(cluster))
        .collect()
}

fn render(cluster: &Cluster, node: &Node, inputs: &Inputs) -> (MachineConfig, Vec<PatchProblem>) {
    let mut ours = base::documents(cluster, node.role, inputs);
    settings::apply(&mut ours, cluster, node, inputs);

    let mut documents = ours.clone();
    let mut problems = Vec::new();
    // A later patch may put right what an earlier one changed. What stays wrong is the first one's fault.
    let mut standing: Vec<PatchProblem> = Vec::new();
    for patch in &node.patches {
        let faults = patch.apply(&mut documents, cluster.distribution.os().line());
        problems.extend(faults.into_iter().map(|fault| patch.blame(fault)));
        standing = managed::contradictions(&ours, &documents)
            .into_iter()
            .map(|fault| match standing.iter().find(|earlier| earlier.key == fault.key) {
                Some(earlier) => earlier.clone(),
                None => patch.blame(fault),
            })
            .collect();
    }
    problems.extend(standing);
    network::keep_to_first_nic(&mut documents, node);
    // Last, because a patch that names another registry carries the manifest's version.
    for component in Component::ALL {
        components::set_version(&mut documents, component, inputs.components.get(component));
    }
    (MachineConfig::of(documents), problems)
}
