//! What the lab's git repository asks for, as far as the referees care. It reads loosely: validating is the
//! agent's job.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use git2::{Commit, Sort, Tree, TreeWalkMode, TreeWalkResult};
use serde::Deserialize;
use serde_yaml::Value;

const MANIFESTS: &str = "refs/heads/main";
const STATUS: &str = "refs/heads/quorate/status";
/// The most nodes that a valid repository holds, and so the most that a pool is counted out to.
const MAX_NODES: u32 = 5000;

/// Every call reads the branches afresh.
#[derive(Clone)]
pub struct Repository(PathBuf);

/// One cluster's manifest. The default asks for nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Manifest {
    /// In lower case, as are the names of nodes and disks.
    pub name: String,
    /// `spec.state: absent`
    pub destroying: bool,
    /// `distribution: none`
    pub plain: bool,
    /// `distribution: rancher`
    pub rancher: bool,
    pub prune: bool,
    pub adopt: bool,
    /// It has a `recover`.
    pub recovering: bool,
    pub rollout: Rollout,
    /// With the pools counted out.
    pub nodes: BTreeMap<String, Node>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rollout {
    pub allow_downtime: bool,
    pub max_unavailable: usize,
    /// `strategy: replace`
    pub replaces: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub vmid: Option<u32>,
    pub state: Presence,
    pub generation: u32,
    pub external: bool,
    pub control_plane: bool,
    /// Whether each data disk is to be retained, by name.
    pub disks: BTreeMap<String, bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Presence {
    #[default]
    Present,
    Stopped,
    Absent,
    Lost,
}

impl Repository {
    pub fn at(path: PathBuf) -> Self {
        Self(path)
    }

    /// The default, when no manifest names the cluster.
    pub fn manifest(&self, cluster: &str) -> Manifest {
        let named = |manifest: &Manifest| manifest.name.eq_ignore_ascii_case(cluster);
        self.manifests().into_iter().find(named).unwrap_or_default()
    }

    pub fn manifests(&self) -> Vec<Manifest> {
        self.at_tip(MANIFESTS, |git, tip| Some(manifests(git, tip))).unwrap_or_default()
    }

    /// The first answer that `look` finds in the manifests of `main`'s commits, newest first.
    pub fn latest<T>(&self, look: impl Fn(&Manifest) -> Option<T>) -> Option<T> {
        self.at_tip(MANIFESTS, |git, tip| {
            let mut history = git.revwalk().ok()?;
            history.set_sorting(Sort::TOPOLOGICAL).ok()?;
            history.push(tip.id()).ok()?;
            let mut commits = history.filter_map(|id| git.find_commit(id.ok()?).ok());
            commits.find_map(|commit| manifests(git, &commit).iter().find_map(&look))
        })
    }

    /// The list `hosts` of `drained.yaml` on the status branch, in lower case.
    pub fn drained_hosts(&self) -> BTreeSet<String> {
        let hosts = self.in_status(|git, status| {
            let entry = status.get_path(Path::new("drained.yaml")).ok()?;
            let document = documents(git.find_blob(entry.id()).ok()?.content()).into_iter().next()?;
            Some(document["hosts"].as_sequence()?.iter().map(word).collect())
        });
        hosts.unwrap_or_default()
    }

    /// Never true without a `main`, when the lab is being driven by hand. With no name, any cluster's will do.
    pub fn lacks_secrets(&self, cluster: Option<&str>) -> bool {
        let is_wanted = |path: &str| {
            path.strip_suffix("/secrets.age")
                .is_some_and(|owner| cluster.is_none_or(|cluster| cluster == owner))
        };
        self.at_tip(MANIFESTS, |_, _| Some(())).is_some()
            && self
                .in_status(|git, status| files(git, status, is_wanted).filter(|found| !found.is_empty()))
                .is_none()
    }

    /// The first answer from the status branch, or from the folder that takes its place on `main`.
    fn in_status<T>(&self, read: impl Fn(&git2::Repository, &Tree) -> Option<T>) -> Option<T> {
        self.at_tip(STATUS, |git, tip| read(git, &tip.tree().ok()?)).or_else(|| {
            self.at_tip(MANIFESTS, |git, tip| {
                read(git, &git.find_tree(tip.tree().ok()?.get_name("status")?.id()).ok()?)
            })
        })
    }

    fn at_tip<T>(
        &self,
        branch: &str,
        read: impl FnOnce(&git2::Repository, &Commit) -> Option<T>,
    ) -> Option<T> {
        let git = git2::Repository::open_bare(&self.0).ok()?;
        let tip = git.find_reference(branch).ok()?.peel_to_commit().ok()?;
        read(&git, &tip)
    }
}

/// The contents of the wanted files under `clusters/`.
fn files(git: &git2::Repository, root: &Tree, is_wanted: impl Fn(&str) -> bool) -> Option<Vec<Vec<u8>>> {
    let clusters = git.find_tree(root.get_path(Path::new("clusters")).ok()?.id()).ok()?;
    let mut files = Vec::new();
    let walked = clusters.walk(TreeWalkMode::PreOrder, |folder, entry| {
        if is_wanted(&format!("{folder}{}", entry.name().unwrap_or_default())) {
            files.extend(git.find_blob(entry.id()).map(|blob| blob.content().to_vec()));
        }
        TreeWalkResult::Ok
    });
    walked.ok().map(|()| files)
}

fn manifests(git: &git2::Repository, commit: &Commit) -> Vec<Manifest> {
    let is_yaml = |path: &str| path.ends_with(".yaml") || path.ends_with(".yml");
    let found = commit.tree().ok().and_then(|root| files(git, &root, is_yaml));
    let documents = found.iter().flatten().flat_map(|bytes| documents(bytes));
    let clusters = documents.filter(|document| word(&document["kind"]) == "cluster");
    clusters.map(|document| Manifest::read(&document)).collect()
}

impl Manifest {
    /// `Present` for a node that is not listed.
    pub fn state_of(&self, node: &str) -> Presence {
        self.node(node).map(|node| node.state).unwrap_or_default()
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.get(&name.to_lowercase())
    }

    /// Whether it asks for a node of this cluster to go for good.
    pub fn removes(&self, node: &str) -> bool {
        self.destroying || self.node(node).map_or(self.prune, |node| node.state == Presence::Absent)
    }

    /// Whether it can be asking for a node to get a new boot disk.
    pub fn rebuilds(&self, node: &str) -> bool {
        self.node(node).is_some_and(|node| node.generation > 0 || self.rollout.replaces || self.recovering)
    }

    fn read(document: &Value) -> Self {
        let (spec, rollout) = (&document["spec"], &document["spec"]["rollout"]);
        let defaults = &spec["defaults"];
        let mut nodes: BTreeMap<_, _> =
            entries(&spec["nodes"]).map(|(name, node)| (word(name), Node::read(&[node, defaults]))).collect();
        for (prefix, pool) in entries(&spec["pools"]) {
            let overrides: BTreeMap<_, _> =
                entries(&pool["overrides"]).map(|(name, node)| (word(name), node)).collect();
            for index in 0..number(&pool["count"]).unwrap_or(1).min(MAX_NODES) {
                let name = format!("{}-{:02}", word(prefix), index + 1);
                let own = overrides.get(&name).copied().unwrap_or(&Value::Null);
                let counted = number(&pool["vmid"]).and_then(|first| first.checked_add(index));
                let vmid = number(&own["vmid"]).or(counted);
                nodes.insert(name, Node { vmid, ..Node::read(&[own, pool, defaults]) });
            }
            for (name, own) in overrides {
                let beyond_count =
                    || Node { vmid: number(&own["vmid"]), ..Node::read(&[own, pool, defaults]) };
                nodes.entry(name).or_insert_with(beyond_count);
            }
        }
        Self {
            name: word(&document["metadata"]["name"]),
            destroying: word(&spec["state"]) == "absent",
            plain: word(&spec["distribution"]) == "none",
            rancher: word(&spec["distribution"]) == "rancher",
            prune: is_true(&spec["prune"]),
            adopt: is_true(&spec["adopt"]),
            recovering: entries(&spec["recover"]).next().is_some(),
            rollout: Rollout::read(rollout),
            nodes,
        }
    }
}

impl Rollout {
    fn read(rollout: &Value) -> Self {
        Self {
            allow_downtime: is_true(&rollout["allowDowntime"]),
            max_unavailable: word(&rollout["maxUnavailable"]).parse().unwrap_or(1).max(1),
            replaces: word(&rollout["strategy"]) == "replace",
        }
    }
}

impl Default for Rollout {
    fn default() -> Self {
        Self::read(&Value::Null)
    }
}

impl Node {
    /// The first of `layers` that has a key decides it.
    fn read(layers: &[&Value]) -> Self {
        let get = |key: &str| {
            layers.iter().map(|layer| &layer[key]).find(|value| !value.is_null()).unwrap_or(&Value::Null)
        };
        let mut disks = BTreeMap::new();
        for (name, disk) in layers.iter().rev().flat_map(|layer| entries(&layer["disks"])) {
            let retain = disks.entry(word(name)).or_insert(true);
            if !disk["retain"].is_null() {
                *retain = !matches!(&*word(&disk["retain"]), "false" | "no" | "off");
            }
        }
        Self {
            vmid: number(get("vmid")),
            state: match &*word(get("state")) {
                "stopped" => Presence::Stopped,
                "absent" => Presence::Absent,
                "lost" => Presence::Lost,
                _ => Presence::Present,
            },
            generation: number(get("generation")).unwrap_or(0),
            external: is_true(get("external")),
            control_plane: word(get("role")).replace(['-', '_', ' '], "") == "controlplane",
            disks,
        }
    }
}

/// As far as the first error, after which the parser would go on yielding for ever.
fn documents(bytes: &[u8]) -> Vec<Value> {
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match bytes {
        [0xFF, 0xFE, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => wide(rest, u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    let parse = |document| {
        let mut value = Value::deserialize(document).ok()?;
        value.apply_merge().ok().map(|()| value)
    };
    serde_yaml::Deserializer::from_str(text.trim_start_matches('\u{feff}')).map_while(parse).collect()
}

fn entries(value: &Value) -> impl Iterator<Item = (&Value, &Value)> {
    value.as_mapping().into_iter().flatten()
}

/// A scalar in lower case, however it was quoted.
fn word(value: &Value) -> String {
    match value {
        Value::String(text) => text.to_lowercase(),
        Value::Bool(flag) => flag.to_string(),
        Value::Number(number) => number.to_string(),
        _ => String::new(),
    }
}

fn number(value: &Value) -> Option<u32> {
    word(value).parse().ok()
}

fn is_true(value: &Value) -> bool {
    matches!(&*word(value), "true" | "yes" | "on")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manifest_is_read_however_people_spell_it() {
        let text = "\u{feff}shared: &loose {allowDowntime: Yes}\nspec:\n  \
            rollout: {<<: *loose, maxUnavailable: '2'}\n  defaults: {disks: {data: {retain: no}}}\n  \
            nodes: {a: {state: Stopped, disks: {data: {size: 1}, logs: 1}}}\n  \
            pools: {w: {count: 2, vmid: 810, overrides: {w-02: {state: absent}}}}\n---\n{broken";
        let wide: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), &wide] {
            let [document] = &documents(bytes)[..] else { panic!("one document is readable") };
            let manifest = Manifest::read(document);
            assert_eq!((manifest.rollout.allow_downtime, manifest.rollout.max_unavailable), (true, 2));
            assert_eq!(manifest.state_of("a"), Presence::Stopped);
            assert_eq!(manifest.nodes["a"].disks, [("data".into(), false), ("logs".into(), true)].into());
            assert_eq!(manifest.nodes["w-02"].vmid, Some(811));
            assert_eq!(["w-01", "w-02", "w-03"].map(|node| manifest.removes(node)), [false, true, false]);
        }
    }
}
