//! `render`: what a node would be sent, offline.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use quorate_core::config::DEFAULT_FACTORY_HOST;
use quorate_core::desired::{Cluster, Endpoint, Node};
use quorate_core::ids::{ClusterName, NodeName};
use quorate_core::manifest::Repository;
use quorate_core::render::rancher::Declaration;
use quorate_core::render::talos::{Components, default_contract, installer_image};
use quorate_core::render::{Inputs, NodeConfig, Unrenderable, cloud};
use quorate_core::secrets::ClusterSecrets;
use secrecy::ExposeSecret;
use uuid::Uuid;

use super::manifests::{Key, listed, unknown_cluster, warn_of_sealed};
use super::{Exit, output};

#[derive(clap::Args)]
pub struct Args {
    /// A folder that holds clusters/, or one manifest
    #[arg(default_value = ".")]
    path: PathBuf,
    /// The node's cluster, needed only when several clusters have a node of that name
    #[arg(long)]
    cluster: Option<ClusterName>,
    /// The node's name
    #[arg(long)]
    node: NodeName,
    /// A bundle as `talosctl gen secrets` writes it, or a cluster's secrets.age, decrypted. Without it the config holds placeholders
    #[arg(long, value_name = "FILE")]
    secrets: Option<PathBuf>,
    /// Which of a cloud image's files to print [default: user-data]
    #[arg(long, value_enum)]
    part: Option<Part>,
    #[command(flatten)]
    key: Key,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Part {
    /// cloud-init's user-data
    UserData,
    /// cloud-init's meta-data
    MetaData,
    /// cloud-init's network-config
    NetworkConfig,
    /// RKE2's config.yaml
    Rke2Config,
    /// What an RKE2 server applies as it starts
    Rke2Manifests,
    /// What Rancher is told of the node's cluster
    RancherCluster,
}

pub fn render(args: &Args) -> Result<Exit> {
    let repository = args.key.load(&args.path)?;
    let cluster = cluster_of(&repository, args)?;
    warn_of_sealed(cluster, "rendered");
    let (node, secrets) = (&cluster.nodes[&args.node], secrets(cluster, args)?);
    // A VM's UUID, and so its host key, is chosen only when the VM is made.
    let seed = node.guest.as_ref().zip(secrets.cloud());
    let seed = seed.map(|(guest, secrets)| cloud::seed(cluster, node, guest, secrets, Uuid::nil()));
    let text = match (config(cluster, node, &secrets)?, seed, args.part) {
        (NodeConfig::Talos(config), _, None) => config.to_yaml(),
        (_, Some(seed), None | Some(Part::UserData)) => seed.user_data.into(),
        (_, Some(seed), Some(Part::MetaData)) => seed.meta_data.into(),
        (_, Some(seed), Some(Part::NetworkConfig)) => seed.network_config.into(),
        (NodeConfig::Rke2(config), _, Some(Part::Rke2Config)) => config.settings_yaml(),
        (NodeConfig::Rke2(config), _, Some(Part::Rke2Manifests)) => {
            config.objects_yaml().context("only a control plane has manifests")?
        }
        (_, _, Some(Part::RancherCluster)) if let Some(rancher) = cluster.distribution.rancher() => {
            Declaration::new(cluster, rancher).to_yaml()
        }
        (_, _, None) => return Err(Unrenderable::Secrets.into()),
        _ => bail!("a node of the distribution {} has no such --part", cluster.distribution.flavour()),
    };
    output::text(text.expose_secret())?;
    Ok(Exit::Success)
}

fn secrets(cluster: &Cluster, args: &Args) -> Result<ClusterSecrets> {
    if let Some(path) = &args.secrets {
        let bytes =
            quorate_clients::file::bytes(path).with_context(|| format!("cannot read {}", path.display()))?;
        return ClusterSecrets::from_yaml(quorate_core::text::decode(&bytes))
            .with_context(|| format!("cannot use {}", path.display()));
    }
    let brought = cluster.distribution.talos().and_then(|talos| talos.secrets.clone());
    Ok(brought
        .map_or_else(|| ClusterSecrets::placeholders(cluster.distribution.flavour()), ClusterSecrets::Talos))
}

fn config(cluster: &Cluster, node: &Node, secrets: &ClusterSecrets) -> Result<NodeConfig> {
    // DHCP and the choice of a host settle these only when the VM is made.
    let undecided = Endpoint { host: "undecided.invalid".into(), port: Endpoint::API_PORT };
    let zone = node.placement.host().cloned().map_or_else(|| "undecided".parse(), Ok)?;
    let distribution = &cluster.distribution;
    let inputs = Inputs {
        contract: distribution
            .talos()
            .map(|talos| talos.contract.unwrap_or_else(|| default_contract(talos.version))),
        endpoint: cluster.kubernetes.endpoint.as_ref().or(Some(&undecided)),
        secrets,
        installer: &installer_image(
            DEFAULT_FACTORY_HOST,
            &node.schematic.id(),
            distribution.os(),
            distribution.secure_boot(),
        ),
        zone: &zone,
        lease: Some(Ipv4Addr::UNSPECIFIED),
        components: Components::all(cluster.kubernetes.version),
    };
    Ok(NodeConfig::render(cluster, node, &inputs)?)
}

/// The one cluster that has the node.
fn cluster_of<'a>(repository: &'a Repository, args: &Args) -> Result<&'a Cluster> {
    let is_meant = |cluster: &&Cluster| args.cluster.as_ref().is_none_or(|name| *name == cluster.name);
    let meant = repository.clusters.values().filter(is_meant);
    let node = &args.node;
    match meant.clone().filter(|cluster| cluster.nodes.contains_key(node)).collect::<Vec<_>>()[..] {
        [cluster] => Ok(cluster),
        [] if !repository.invalid.is_empty() => {
            repository.problems().for_each(output::error);
            bail!("no valid manifest has a node {node}")
        }
        [] => Err(match &args.cluster {
            Some(name) if meant.clone().next().is_none() => unknown_cluster(name, repository.clusters.keys()),
            _ => anyhow!(
                "there is no node {node}; there are {}",
                listed(meant.flat_map(|cluster| cluster.nodes.keys()))
            ),
        }),
        ref several => {
            bail!(
                "{node} is in {}; choose one with --cluster",
                listed(several.iter().map(|cluster| &cluster.name))
            )
        }
    }
}
