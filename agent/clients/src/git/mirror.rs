//! The mirror: fetching, and reading what was fetched.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use git2::{Oid, Repository};
use quorate_core::ids::Revision;

use super::refs::{self, Branch, Sent};
use super::remote::Location;
use super::store::Store;
use super::{CommitTree, Error, Remote, Result, folder, local, network, status};

/// A bare copy of some branches of one remote.
///
/// Cheap to clone. Calls that write take turns, across threads and processes; calls that read do not wait.
#[derive(Debug, Clone)]
pub struct Mirror {
    pub(super) store: Arc<Store>,
    pub(super) remote: Arc<Remote>,
    location: Location,
    max_fetch_bytes: usize,
}

impl Mirror {
    /// Works offline. `dir` is the mirror's alone: it is made if missing, emptied if it is damaged or
    /// mirrors another URL, and refused if it holds anything else.
    pub fn open(dir: &Path, remote: Remote) -> Result<Self> {
        let location = remote.locate()?;
        Ok(Self {
            store: Store::open(dir, &remote.url)?.into(),
            remote: remote.into(),
            location,
            max_fetch_bytes: usize::MAX,
        })
    }

    /// One for a single command, in an empty `dir`. It borrows what it can from a repository on this machine, or else
    /// from the `other` mirror, and so fetches only what is new.
    pub fn scratch(dir: &Path, remote: Remote, other: Option<&Self>) -> Result<Self> {
        let mirror = Self::open(dir, remote)?;
        mirror.store.repo()?.config()?.set_bool("core.fsyncObjectFiles", false)?;
        match (&mirror.location, other) {
            (Location::Local(path), _) => {
                local::open(path).ok().map_or(Ok(()), |origin| mirror.store.borrow_from(&origin))?
            }
            (_, Some(other)) if other.store.verify().is_ok() => {
                let lender = other.store.repo()?;
                mirror.store.borrow_from(&lender)?;
                let repo = mirror.store.repo()?;
                for (name, head) in
                    refs::by_name(&lender)?.into_iter().filter(|(name, _)| refs::is_fetched(name))
                {
                    refs::write(&repo, &name, Some(head))?;
                }
            }
            _ => {}
        }
        Ok(mirror)
    }

    /// Another process's mirror, for reading: it is neither made nor mended. `None` unless `dir` mirrors this URL.
    pub fn existing(dir: &Path, remote: Remote) -> Option<Self> {
        let location = remote.locate().ok()?;
        Some(Self {
            store: Store::existing(dir, &remote.url)?.into(),
            remote: remote.into(),
            location,
            max_fetch_bytes: usize::MAX,
        })
    }

    /// The same mirror, breaking off any fetch that brings more than this over the network.
    #[must_use]
    pub fn fetching_at_most(&self, bytes: usize) -> Self {
        Self { max_fetch_bytes: bytes, ..self.clone() }
    }

    /// Every branch of the remote, and its head. Nothing is fetched, and no other call is kept waiting.
    pub fn branches(&self) -> Result<BTreeMap<String, Revision>> {
        let offered = match &self.location {
            Location::Local(path) => {
                let origin = local::open(path)?;
                let named = |it: git2::Reference<'_>| {
                    Some((str::from_utf8(it.name_bytes()).ok()?.to_owned(), it.target()?))
                };
                origin.references()?.flatten().filter_map(named).collect()
            }
            location => network::list(&self.store.repo()?, &self.remote, location)?,
        };
        let branch = |(name, id): (String, Oid)| {
            Some((name.strip_prefix(refs::HEADS)?.to_owned(), refs::revision(id).ok()?))
        };
        Ok(offered.into_iter().filter_map(branch).collect())
    }

    /// Has the next fetch look for damage, which it otherwise does only if it fails itself.
    pub fn doubt(&self) {
        self.store.doubt();
    }

    /// Fetches only these branches. Returns their heads in the same order, `None` where the remote has none.
    pub fn fetch(&self, branches: &[&str]) -> Result<Vec<Option<Revision>>> {
        let branches: Vec<Branch> = branches.iter().map(|name| Branch::new(name)).collect::<Result<_>>()?;
        if branches.is_empty() {
            return Ok(Vec::new());
        }
        let lock = self.store.lock()?;
        if self.store.take_doubt() {
            self.store.mend(&lock)?;
        }
        let attempt = || self.download(&self.store.repo()?, &branches);
        let heads = match attempt() {
            Err(Error::Storage(_)) if self.store.mend(&lock)? => attempt(),
            heads => heads,
        }?;
        let repo = self.store.repo()?;
        branches.iter().zip(heads).map(|(branch, head)| self.revision(&repo, branch, head)).collect()
    }

    /// The remote's head as of the last fetch or push, less the commits that only bring status to a shared
    /// branch. Works offline.
    pub fn head(&self, branch: &str) -> Result<Option<Revision>> {
        let (repo, branch) = (self.store.repo()?, Branch::new(branch)?);
        self.revision(&repo, &branch, refs::read(&repo, &branch.fetched())?)
    }

    fn revision(&self, repo: &Repository, branch: &Branch, head: Option<Oid>) -> Result<Option<Revision>> {
        let Some(head) = head else { return Ok(None) };
        refs::revision(folder::source(repo, head, self.is_shared(branch))?).map(Some)
    }

    pub fn tree(&self, revision: &Revision) -> Result<CommitTree> {
        let repo = self.store.repo()?;
        let commit = refs::resolve(&repo, revision)?;
        CommitTree::new(repo, commit)
    }

    /// Whether `ancestor` is `descendant` or in its history. A commit that the mirror has never had is not.
    pub fn is_ancestor(&self, ancestor: &Revision, descendant: &Revision) -> Result<bool> {
        let repo = self.store.repo()?;
        let descendant = refs::resolve(&repo, descendant)?;
        match refs::resolve(&repo, ancestor) {
            Err(Error::UnknownRevision(_)) => Ok(false),
            ancestor => refs::contains(&repo, descendant, ancestor?),
        }
    }

    pub(super) fn download(&self, repo: &Repository, branches: &[Branch]) -> Result<Vec<Option<Oid>>> {
        let heads = match &self.location {
            Location::Local(path) => local::fetch(repo, path, branches),
            location => network::fetch(repo, &self.remote, location, branches, self.max_fetch_bytes),
        }?;
        for (branch, head) in branches.iter().zip(&heads) {
            refs::write(repo, &branch.fetched(), *head)?;
            status::follow(repo, branch, *head)?;
            if head.is_none() {
                self.store.with_status().remove(&branch.to_string());
            }
        }
        Ok(heads)
    }

    pub(super) fn upload(
        &self,
        repo: &Repository,
        branch: &Branch,
        from: Option<Oid>,
        to: Oid,
    ) -> Result<Sent> {
        match &self.location {
            // A copy that fails does not say which of the two repositories is at fault.
            Location::Local(path) => local::push(repo, path, branch, from, to).inspect(|sent| {
                if matches!(sent, Sent::Refused(_)) {
                    self.doubt();
                }
            }),
            location => network::push(repo, &self.remote, location, branch, from, to),
        }
    }
}
