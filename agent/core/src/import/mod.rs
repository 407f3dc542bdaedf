//! From a Talos cluster that runs to the files that describe it as it is.
//!
//! `outline` says what a manifest's keys can, and `patches` the rest. The result is read back as any manifest is, and
//! `leftovers` lists how it still differs from the nodes.

mod leftovers;
mod outline;
mod patches;
mod tidy;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use serde_json::{Value, json};

use self::patches::Fitting;
use crate::desired::{Cluster, SiteKind};
use crate::ids::{ClusterName, NodeName, SchematicId, SiteName};
use crate::manifest::{self, Sites};
use crate::observed::Machine;
use crate::render::talos::{InvalidSecrets, MachineConfig};
use crate::render::{proxmox, yaml};
use crate::tree::InMemory;
use crate::version::Version;

pub const MANIFEST: &str = "cluster.yaml";
const SECRETS: &str = "secrets.sops.yaml";

/// One node, as it and its site describe it.
pub struct Member {
    pub name: NodeName,
    pub address: Ipv4Addr,
    pub talos: Version,
    pub platform: String,
    pub secure_boot: bool,
    /// `None` when its image came from no Image Factory.
    pub schematic: Option<SchematicId>,
    /// As the node names them, with no `siderolabs/`.
    pub extensions: Vec<String>,
    pub config: MachineConfig,
    /// `None` when it is no VM of the site.
    pub machine: Option<Machine>,
}

/// A cluster's folder.
pub struct Draft {
    pub name: ClusterName,
    /// By path.
    pub files: BTreeMap<String, File>,
    pub leftovers: Vec<Leftover>,
}

pub enum File {
    Clear(String),
    /// YAML documents, to be encrypted.
    Secret(Vec<Value>),
}

/// Something that the files do not say, or that a person should know of them.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Leftover {
    pub node: Option<NodeName>,
    pub effect: Effect,
    pub message: String,
}

/// What comes of a leftover under `mode: apply`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    Hold,
    Restart,
    Change,
    None,
}

#[derive(Debug, thiserror::Error)]
pub enum Unimportable {
    #[error(
        "no control plane is a VM of the site {0}; name another with --site, or check that the token may see them"
    )]
    NoControlPlane(SiteName),
    #[error("a control plane's config does not hold all of the cluster's secrets: {0}")]
    Secrets(#[from] InvalidSecrets),
    #[error("the cluster's own name, `{0}`, cannot be a manifest's; give one with --name")]
    Name(String),
    #[error("no manifest can describe this cluster:{}", .0.iter().map(|problem| format!("\n  {problem}")).collect::<String>())]
    Invalid(Vec<String>),
}

/// A member that is a VM.
#[derive(Clone, Copy)]
struct Vm<'a> {
    member: &'a Member,
    machine: &'a Machine,
}

pub fn draft(site: &SiteName, name: Option<ClusterName>, members: &[Member]) -> Result<Draft, Unimportable> {
    let vms = Vec::from_iter(
        members.iter().filter_map(|member| Some(Vm { member, machine: member.machine.as_ref()? })),
    );
    let leading = vms.iter().map(|vm| &vm.member.config).find(|config| config.is_control_plane());
    let leading = leading.ok_or_else(|| Unimportable::NoControlPlane(site.clone()))?;
    let secrets = leading.secrets()?;
    let own_name = leading.get("cluster.clusterName").as_str().unwrap_or_default();
    let name =
        name.map_or_else(|| own_name.parse().map_err(|_| Unimportable::Name(own_name.to_owned())), Ok)?;

    let mut folder = Folder { name, site, spec: Value::Null, files: BTreeMap::new() };
    outline::write(&mut folder, leading, members, &vms);
    let cluster = folder.read()?;
    for (vm, node) in vms.iter().filter_map(|vm| Some((vm, cluster.nodes.get(&vm.member.name)?))) {
        for (key, value) in proxmox::inverse::overrides(&wanted(&cluster, node), &vm.machine.in_force) {
            folder.spec["nodes"][node.name.as_str()]["proxmox"][key] = value.into();
        }
    }
    let fitting = Fitting::best(&cluster, &secrets, &vms);
    fitting.write(&mut folder, &cluster);
    tidy::share_defaults(&mut folder.spec);

    let leftovers = leftovers::of(&folder.read()?, &fitting, members, &vms);
    folder.spec["talos"]["secrets"] = SECRETS.into();
    let manifest = File::Clear(folder.manifest());
    let Folder { name, mut files, .. } = folder;
    files.insert(MANIFEST.to_owned(), manifest);
    files.insert(SECRETS.to_owned(), File::Secret(vec![secrets.to_value()]));
    Ok(Draft { name, files, leftovers })
}

fn wanted<'a>(cluster: &'a Cluster, node: &'a crate::desired::Node) -> proxmox::Wanted<'a> {
    proxmox::Wanted { cluster, node, secure_boot: cluster.distribution.secure_boot(), off: false }
}

/// The files so far, and the `spec` of the manifest that names them.
struct Folder<'a> {
    name: ClusterName,
    site: &'a SiteName,
    spec: Value,
    files: BTreeMap<String, File>,
}

impl Folder<'_> {
    fn manifest(&self) -> String {
        let metadata = json!({"name": self.name});
        tidy::yaml(
            &json!({"apiVersion": "quorate/v1", "kind": "Cluster", "metadata": metadata, "spec": self.spec}),
        )
    }

    fn read(&self) -> Result<Cluster, Unimportable> {
        let text = |file: &File| match file {
            File::Clear(text) => SecretString::from(text.as_str()),
            File::Secret(documents) => yaml::write(documents),
        };
        let files = self.files.iter().map(|(path, file)| (path.clone(), text(file).expose_secret().into()));
        let tree = InMemory(files.chain([(MANIFEST.to_owned(), self.manifest().into_bytes())]).collect());
        let sites = Sites::Configured([(self.site.clone(), SiteKind::Proxmox)].into());
        let mut repository = manifest::load_file(&tree, MANIFEST, &sites);
        let problems = repository.problems().map(|it| format!("{}: {}", it.key, it.message)).collect();
        repository.clusters.remove(&self.name).ok_or(Unimportable::Invalid(problems))
    }
}
