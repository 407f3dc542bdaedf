//! The overview of one commit after another, reading again only the files that have changed.

use std::collections::BTreeMap;

use quorate_core::ids::ClusterName;
use quorate_core::status::{ClusterStatus, Home, Overview};
use quorate_core::tree::Tree;
use sha2::{Digest, Sha256};

use super::{Branch, File};

#[derive(Default)]
pub struct Overviews {
    statuses: Parsed<ClusterStatus>,
    homes: Parsed<Home>,
}

/// With the digest of the file that each came from.
type Parsed<T> = BTreeMap<ClusterName, ([u8; 32], Option<T>)>;

impl Overviews {
    pub fn of<T: Tree>(&mut self, branch: &Branch<T>) -> Overview {
        refresh(&mut self.statuses, branch, File::Status, Branch::status);
        refresh(&mut self.homes, branch, File::Record, Branch::home);
        Overview {
            agents: branch.agents(),
            clusters: self.statuses.values().filter_map(|(_, status)| status.clone()).collect(),
            homes: self
                .homes
                .iter()
                .filter_map(|(name, (_, home))| Some((name.clone(), home.clone()?)))
                .collect(),
        }
    }
}

fn refresh<T: Tree, V>(
    known: &mut Parsed<V>,
    branch: &Branch<T>,
    file: File,
    read: fn(&Branch<T>, &ClusterName) -> Option<V>,
) {
    let mut earlier = std::mem::take(known);
    for name in branch.names() {
        let Some(digest) = branch.file(&file.path(&name)).present().map(|bytes| Sha256::digest(bytes).into())
        else {
            continue;
        };
        let entry = earlier
            .remove(&name)
            .filter(|(was, _)| *was == digest)
            .unwrap_or_else(|| (digest, read(branch, &name)));
        known.insert(name, entry);
    }
}
