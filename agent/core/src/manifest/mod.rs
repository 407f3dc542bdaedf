//! From a commit's files to [`crate::desired`].
//!
//! `discover` finds the manifests and `yaml` reads them. `cluster` walks each document with a `field`, which
//! reports a mistake where it stands and carries on. `members` expands pools, `resolve` folds each node's
//! layers into one, and `clashes` and `after` compare the clusters last.

mod addons;
mod after;
mod brought;
mod checks;
mod clashes;
mod cloud;
mod cluster;
mod discover;
mod disks;
pub(crate) mod field;
mod files;
mod gather;
mod go_yaml;
mod identity;
mod kubernetes;
mod kustomization;
pub(crate) mod labels;
mod layer;
pub mod limits;
mod members;
mod metered;
mod network;
mod nics;
mod outside;
mod paths;
pub(crate) mod problem;
mod resolve;
mod rollout;
pub(crate) mod scalars;
mod sealed;
mod site;
mod snapshots;
pub(crate) mod suggest;
mod talos_yaml;
mod variables;
mod versions;
mod vm_options;
mod volumes;
mod warnings;
pub(crate) mod yaml;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::desired::{Cluster, SiteKind};
use crate::ids::{ClusterName, SiteName};
use crate::tree::Tree;
pub use addons::objects_in;
use cluster::Draft;
use discover::Source;
use limits::{Budget, MAX_DOCUMENTS, MAX_MANIFEST_BYTES};
use metered::Metered;
pub use problem::Problem;
use problem::{Complaint, Place, Report};
pub use scalars::parse_duration;

/// The sites that a manifest may name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Sites {
    /// There is no config to ask: any name is taken, and a missing one is `default`.
    Offline,
    /// The agent's. A manifest may leave its site out when there is only one.
    Configured(BTreeMap<SiteName, SiteKind>),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Repository {
    pub clusters: BTreeMap<ClusterName, Cluster>,
    /// No name here is also in `clusters`, but two here may have the same name.
    pub invalid: Vec<Invalid>,
}

impl Repository {
    /// With those in an add-on's own files, which hold that add-on and leave its cluster valid.
    pub fn problems(&self) -> impl Iterator<Item = &Problem> {
        let addons = self.clusters.values().flat_map(|cluster| &cluster.addons);
        self.invalid
            .iter()
            .flat_map(|invalid| &invalid.problems)
            .chain(addons.flat_map(|addon| addon.problems()))
    }
}

/// A manifest that cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Invalid {
    /// `None` when not even this could be read, so that it may be any cluster that seems to be gone.
    pub name: Option<ClusterName>,
    pub labels: BTreeMap<String, String>,
    /// The manifest's path in the repository, or that of a folder that was not read to its end.
    pub source: String,
    /// By file and line. There is at least one.
    pub problems: Vec<Problem>,
}

impl Invalid {
    /// Whether it may be the manifest that was at `source`, when it gives no name.
    pub fn covers(&self, source: &str) -> bool {
        source.strip_prefix(&self.source).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

/// Reads every manifest in the `clusters` folder of `root`, which is a path in the tree, or `""`.
/// With no such folder the repository is empty.
pub fn load(tree: &dyn Tree, root: &str, sites: &Sites) -> Repository {
    let tree = Metered::new(tree);
    compare(read_sources(&tree, discover::manifests(&tree, root), &discover::folder(root), sites), true)
}

/// Reads one manifest, wherever in the tree it is.
pub fn load_file(tree: &dyn Tree, path: &str, sites: &Sites) -> Repository {
    let tree = Metered::new(tree);
    compare(read_source(&tree, discover::manifest(&tree, path), sites, &mut Budget::default()), false)
}

/// At a limit it stops, and one invalid draft stands for all that is left in `folder`.
fn read_sources(
    tree: &Metered<'_>,
    sources: impl Iterator<Item = Source>,
    folder: &str,
    sites: &Sites,
) -> Vec<Draft> {
    let too_much = |limit: String| {
        let message = format!(
            "with this file the manifests have more than {limit}, so it and those after it are not read"
        );
        Complaint::new(
            message,
            "move what is no manifest to a subfolder, or some clusters to another repository",
        )
    };
    let (mut budget, mut drafts, mut bytes) = (Budget::default(), Vec::new(), 0);
    for source in sources {
        let start = Place::start_of(&source.0);
        bytes += source.1.as_ref().map_or(0, Vec::len);
        let read = tree.meter.check().and_then(|()| {
            if bytes > MAX_MANIFEST_BYTES {
                return Err(too_much(format!("{} MiB", MAX_MANIFEST_BYTES >> 20)));
            }
            Some(read_source(tree, source, sites, &mut budget))
                .filter(|more| drafts.len() + more.len() <= MAX_DOCUMENTS)
                .ok_or_else(|| too_much(format!("{MAX_DOCUMENTS} documents")))
        });
        match read {
            Ok(more) => drafts.extend(more),
            Err(complaint) => {
                let rest = Draft::new(folder);
                rest.report.add(&start, complaint);
                drafts.push(rest);
                break;
            }
        }
    }
    drafts
}

/// `is_whole` says that the repository has no other manifests.
fn compare(mut drafts: Vec<Draft>, is_whole: bool) -> Repository {
    // A schematic or a patch may lie beside the manifest that names it.
    let named: BTreeSet<String> = drafts.iter().flat_map(|draft| draft.files.iter().cloned()).collect();
    drafts.retain(|draft| !(draft.is_foreign && named.contains(&draft.source)));
    clashes::report(&drafts);
    volumes::report(&drafts);
    // A manifest whose name cannot be read may be the one that another means.
    let knows_all = is_whole && drafts.iter().all(|draft| draft.name.is_some() || draft.is_foreign);
    outside::report(&drafts, knows_all);
    after::report(&drafts, knows_all);
    cloud::report_upstreams(&drafts, knows_all);

    let mut repository = Repository::default();
    for Draft { source, name, labels, cluster, report, .. } in drafts {
        match cluster {
            Some(cluster) if report.is_empty() => {
                repository.clusters.insert(cluster.name.clone(), cluster);
            }
            _ => repository.invalid.push(Invalid { name, labels, source, problems: report.into_problems() }),
        }
    }
    repository
}

fn read_source(tree: &Metered<'_>, (path, bytes): Source, sites: &Sites, budget: &mut Budget) -> Vec<Draft> {
    let start = Place::start_of(&path);
    let whole = Draft::new(&path);
    let Ok(bytes) = bytes.map_err(|complaint| whole.report.add(&start, complaint)) else {
        return vec![whole];
    };
    let Ok(text) = yaml::decode(&bytes, &start, &whole.report) else { return undecodable(&bytes, whole) };
    let Ok(chunks) = yaml::split(&text, &start, &whole.report) else { return vec![whole] };

    let mut reader = yaml::Reader::default();
    let mut drafts = Vec::new();
    for chunk in chunks {
        let mut draft = Draft { report: budget.report(), ..Draft::new(&path) };
        match reader.read(chunk, &start, &draft.report) {
            Ok(document) if document.is_null() => continue,
            Ok(document) => {
                draft.read(&document, tree, sites, budget);
                budget.settle(draft.report.is_empty(), draft.cluster.is_some());
                tree.meter.add(document.weight);
            }
            Err(_) => yaml::salvage(chunk, "metadata").iter().for_each(|metadata| draft.salvage(metadata)),
        }
        budget.count(&draft.report);
        drafts.push(draft);
    }
    drafts
}

/// A stray byte, most often Latin-1 in a comment, spoils a file but seldom the names of its clusters.
fn undecodable(bytes: &[u8], whole: Draft) -> Vec<Draft> {
    let (start, unheard) = (Place::start_of(&whole.source), Report::default());
    let lossy = crate::text::decode(bytes).replace(|c: char| c.is_control() && !c.is_whitespace(), "");
    let text = yaml::decode(lossy.as_bytes(), &start, &unheard).unwrap_or_default();
    let named = |chunk| {
        let mut draft = Draft { report: whole.report.clone(), ..Draft::new(&whole.source) };
        draft.salvage(&yaml::salvage(chunk, "metadata")?);
        Some(draft)
    };
    let drafts: Vec<Draft> =
        yaml::split(&text, &start, &unheard).into_iter().flatten().filter_map(named).collect();
    if drafts.is_empty() { vec![whole] } else { drafts }
}
