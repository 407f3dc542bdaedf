//! Branch names, the refs that the mirror keeps for each, and questions about ancestry.

use std::fmt;
use std::path::PathBuf;

use git2::{ErrorCode, Oid, Repository, Sort};
use quorate_core::ids::Revision;

use super::{Error, Result};

/// Where the mirror keeps its refs: in one flat folder, so that a branch `a` that gave way to `a/b`
/// leaves nothing in the way.
pub(super) const FOLDER: &str = "refs/quorate";

/// Where a remote keeps its branches.
pub(super) const HEADS: &str = "refs/heads/";

#[derive(Debug, Clone)]
pub(super) struct Branch(String);

impl Branch {
    pub fn new(name: &str) -> Result<Self> {
        let branch = Self(name.to_owned());
        if !name.contains('\0') && git2::Reference::is_valid_name(&branch.on_remote()) {
            Ok(branch)
        } else {
            Err(Error::BranchName(name.escape_debug().to_string()))
        }
    }

    pub fn on_remote(&self) -> String {
        format!("{HEADS}{self}")
    }

    /// The remote's head when we last heard from it.
    pub fn fetched(&self) -> String {
        self.in_mirror("fetched")
    }

    /// Our own head, with any commits that are not pushed yet.
    pub fn local(&self) -> String {
        self.in_mirror("local")
    }

    /// The remote's commit that our own head builds on. It tells our unpushed commits from those that
    /// were pushed and then forced away.
    pub fn base(&self) -> String {
        self.in_mirror("base")
    }

    /// The commit that the agent last went by.
    pub fn accepted(&self) -> String {
        self.in_mirror("accepted")
    }

    /// What that was before the branch was last rewritten.
    pub fn displaced(&self) -> String {
        self.in_mirror("displaced")
    }

    /// The branches of which the mirror has an own head.
    pub fn with_own_head(repo: &Repository) -> Result<Vec<Self>> {
        let prefix = format!("{FOLDER}/local-");
        let mut branches = Vec::new();
        for reference in repo.references_glob(&format!("{prefix}*"))? {
            let name = String::from_utf8_lossy(reference?.name_bytes()).into_owned();
            branches.extend(
                name.strip_prefix(&prefix).map(|it| Self(it.replace("%2F", "/").replace("%25", "%"))),
            );
        }
        Ok(branches)
    }

    fn in_mirror(&self, kind: &str) -> String {
        format!("{FOLDER}/{kind}-{}", self.0.replace('%', "%25").replace('/', "%2F"))
    }
}

impl fmt::Display for Branch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Whether this is some branch's [`Branch::local`].
pub(super) fn is_own_head(name: &str) -> bool {
    name.starts_with(&format!("{FOLDER}/local-"))
}

/// Whether this is some branch's [`Branch::fetched`].
pub(super) fn is_fetched(name: &str) -> bool {
    name.starts_with(&format!("{FOLDER}/fetched-"))
}

/// The mirror with all of its objects, and only the refs that it has been shown.
pub(super) struct Shown {
    pub repo: Repository,
    folder: PathBuf,
}

impl Shown {
    const NAMESPACE: &str = "shown";

    pub fn in_namespace(mirror: &Repository) -> Result<Self> {
        let repo = Repository::open_bare(mirror.path())?;
        repo.set_namespace(Self::NAMESPACE)?;
        Ok(Self { repo, folder: mirror.path().join(format!("refs/namespaces/{}/refs", Self::NAMESPACE)) })
    }

    /// What was last fetched of `branch` or, for a new one, of every other. Only under the mirror's lock.
    pub fn show(&self, mirror: &Repository, branch: &Branch) -> Result<()> {
        let mut fetched = by_name(mirror)?;
        let own = fetched.iter().any(|(name, _)| *name == branch.fetched());
        fetched.retain(|(name, _)| if own { *name == branch.fetched() } else { is_fetched(name) });
        // What is left there may name commits that are gone.
        let _ = std::fs::remove_dir_all(&self.folder);
        for (index, (_, head)) in fetched.into_iter().enumerate() {
            self.repo.reference(&format!("refs/shown-{index}"), head, true, "")?;
        }
        Ok(())
    }
}

/// The remote's answer to a request to move a branch.
#[derive(Debug)]
pub(super) enum Sent {
    Accepted,
    /// The branch was not where we had seen it.
    Raced,
    Refused(String),
}

/// Turns libgit2's "not found" into `None`, and keeps every other failure a failure.
pub(super) fn found<T>(result: Result<T, git2::Error>) -> Result<Option<T>, git2::Error> {
    match result {
        Err(error) if error.code() == ErrorCode::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub(super) fn read(repo: &Repository, name: &str) -> Result<Option<Oid>> {
    Ok(found(repo.refname_to_id(name))?)
}

/// The commit of each of the mirror's refs. libgit2's own listing would pass over a ref that it cannot parse.
pub(super) fn by_name(repo: &Repository) -> Result<Vec<(String, Oid)>, git2::Error> {
    let files = std::fs::read_dir(repo.path().join(FOLDER)).into_iter().flatten().flatten();
    let names = files.map(|file| format!("{FOLDER}/{}", file.file_name().display()));
    names.map(|name| Ok((name.clone(), repo.refname_to_id(&name)?))).collect()
}

/// `None` deletes. Writing what is already there touches nothing.
pub(super) fn write(repo: &Repository, name: &str, target: Option<Oid>) -> Result<()> {
    if read(repo, name)? != target {
        match target {
            Some(id) => drop(repo.reference(name, id, true, "")?),
            None => repo.find_reference(name)?.delete()?,
        }
    }
    Ok(())
}

/// Whether `commit` is `head` or one of its ancestors.
pub(super) fn contains(repo: &Repository, head: Oid, commit: Oid) -> Result<bool> {
    Ok(head == commit || repo.graph_descendant_of(head, commit)?)
}

/// The commits that lead to `head` and to none of `known`, oldest first.
pub(super) fn since(repo: &Repository, head: Oid, known: &[Option<Oid>]) -> Result<Vec<Oid>> {
    let mut walk = repo.revwalk()?;
    walk.set_sorting(Sort::TOPOLOGICAL | Sort::REVERSE)?;
    walk.push(head)?;
    known.iter().flatten().try_for_each(|id| walk.hide(*id))?;
    Ok(walk.collect::<Result<_, _>>()?)
}

pub(super) fn revision(id: Oid) -> Result<Revision> {
    id.to_string().parse().map_err(|_| git2::Error::from_str("a commit ID has an unknown form").into())
}

pub(super) fn resolve(repo: &Repository, revision: &Revision) -> Result<Oid> {
    let unknown = || Error::UnknownRevision(revision.clone());
    let id = Oid::from_str(revision.as_str()).map_err(|_| unknown())?;
    Ok(found(repo.find_commit(id))?.ok_or_else(unknown)?.id())
}
