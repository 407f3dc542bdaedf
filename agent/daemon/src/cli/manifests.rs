//! `validate`, and reading a working tree's manifests, which needs nothing but files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use quorate_clients::secrets::Keyring;
use quorate_clients::sops::Decrypting;
use quorate_clients::worktree::WorkTree;
use quorate_core::desired::{Cluster, Distribution};
use quorate_core::ids::ClusterName;
use quorate_core::manifest::{self, Repository, Sites};
use serde_json::json;

use super::output::{self, Format};
use super::{Exit, Global};

#[derive(clap::Args)]
pub struct ValidateArgs {
    /// A folder that holds clusters/, or one manifest
    #[arg(default_value = ".")]
    path: PathBuf,
    #[command(flatten)]
    key: Key,
}

#[derive(clap::Args)]
pub struct Key {
    /// An age key for the files that SOPS encrypted. Without it their values are left out
    #[arg(long, value_name = "FILE")]
    identity: Option<PathBuf>,
}

impl Key {
    pub fn load(&self, path: &Path) -> Result<Repository> {
        let keyring = self.identity.as_deref().map(|file| Keyring::load(file, &[])).transpose()?;
        load(path, &Sites::Offline, keyring.as_ref())
    }
}

pub const NO_CLUSTERS: &str = "There are no clusters for this agent. It reads clusters/<name>.yaml under git.path, and takes \
those that its `clusters` selector matches.";

/// Reads a working tree's manifests. Finding none is an error, since it is most likely the wrong folder.
pub fn load(path: &Path, sites: &Sites, keyring: Option<&Keyring>) -> Result<Repository> {
    let (tree, inside) = WorkTree::around(path).with_context(|| format!("cannot read {}", path.display()))?;
    let tree = Decrypting { tree, keyring };
    let repository = if !path.is_dir() {
        manifest::load_file(&tree, &inside, sites)
    } else if path.join("cluster.yaml").is_file() && !path.join("clusters").is_dir() {
        manifest::load_file(&tree, Path::new(&inside).join("cluster.yaml").to_string_lossy().as_ref(), sites)
    } else {
        manifest::load(&tree, &inside, sites)
    };
    ensure!(
        repository != Repository::default(),
        "{} holds no clusters/<name>.yaml; name the folder above clusters/, or one manifest. `quorate init` writes a first one",
        path.display()
    );
    Ok(repository)
}

pub fn validate(global: &Global, args: &ValidateArgs) -> Result<Exit> {
    let repository = args.key.load(&args.path)?;
    let (clusters, problems) = (repository.clusters.values(), repository.problems().collect::<Vec<_>>());
    if global.output == Format::Json {
        let describe = |cluster: &Cluster| json!({"name": cluster.name, "source": cluster.source, "nodes": cluster.nodes.len(), "warnings": cluster.warnings, "sealed": cluster.sealed});
        output::json(&json!({"clusters": clusters.map(describe).collect::<Vec<_>>(), "errors": problems}))?;
    } else {
        for cluster in clusters {
            let broken = cluster.addons.iter().filter(|addon| !addon.problems().is_empty());
            let broken: Vec<_> = broken.map(|addon| addon.name.title()).collect();
            let verdict =
                if broken.is_empty() { "valid".to_owned() } else { format!("errors in {}", listed(broken)) };
            output::line(format_args!("{}: {verdict} ({})", cluster.name, summary(cluster)))?;
            cluster
                .warnings
                .iter()
                .for_each(|warning| output::warning(format_args!("{}: {warning}", cluster.name)));
            warn_of_sealed(cluster, "checked");
        }
        problems.iter().for_each(output::error);
    }
    Ok(if problems.is_empty() { Exit::Success } else { Exit::Error })
}

pub fn warn_of_sealed(cluster: &Cluster, done: &str) {
    for file in &cluster.sealed {
        output::warning(format_args!(
            "{}: the encrypted values of {file} are not {done} without --identity",
            cluster.name
        ));
    }
}

fn summary(cluster: &Cluster) -> String {
    let (control_planes, workers) = (cluster.control_planes().count(), cluster.workers().count());
    let kubernetes = cluster.kubernetes.version;
    let runs = match &cluster.distribution {
        Distribution::Talos(talos) => format!("Talos {}, Kubernetes {kubernetes}", talos.version),
        Distribution::Rke2(_) => format!("RKE2 {kubernetes}"),
        Distribution::Rancher(rancher) => format!("RKE2 {kubernetes} by Rancher in {}", rancher.upstream),
        Distribution::None(_) => "plain VMs".to_owned(),
    };
    format!("{runs}, control planes: {control_planes}, workers: {workers}")
}

pub fn unknown_cluster<'a>(
    name: &ClusterName,
    known: impl IntoIterator<Item = &'a ClusterName>,
) -> anyhow::Error {
    anyhow!("there is no cluster {name}; the clusters are: {}", listed(known))
}

pub fn listed(names: impl IntoIterator<Item = impl ToString>) -> String {
    let names: Vec<String> = names.into_iter().map(|name| name.to_string()).collect();
    if names.is_empty() { "none".to_owned() } else { names.join(", ") }
}
