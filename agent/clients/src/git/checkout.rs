//! A person's clone. It is fetched by their own `git`, which knows their keys, agents and helpers.

use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use git2::{Oid, Repository};
use quorate_core::ids::Revision;

use super::refs::{self, Branch};
use super::{CommitTree, Error, Result, folder, local};

/// Where our fetches go. Moving the remote-tracking branches would defeat `git push --force-with-lease`.
const FETCHED: &str = "refs/quorate/remote";

/// Enough of git's complaint to hold its reason.
const COMPLAINT_BYTES: u64 = 2048;
const EXIT_POLL: Duration = Duration::from_millis(10);

pub struct Checkout {
    git_dir: PathBuf,
    /// `None` in a repository that has none, such as the bare one on a server.
    remote: Option<String>,
    upstream: Option<String>,
    has_fetched: bool,
}

/// A status, and how it is kept.
pub struct FoundStatus {
    pub tree: CommitTree,
    pub is_in_folder: bool,
}

impl Checkout {
    /// The clone or bare repository that `path` is in.
    pub fn open(path: &Path) -> Result<Self> {
        let repo = local::discover(path)?;
        let head = repo.find_reference("HEAD")?;
        let current = head.symbolic_target_bytes().and_then(|name| branch_in(name, "refs/heads/"));
        let config = repo.config()?;
        let setting = |key: &str| config.get_string(&format!("branch.{}.{key}", current.as_ref()?)).ok();
        let remotes = local::remotes(&repo)?;
        let tracked = setting("remote").filter(|name| remotes.contains(name));
        let merged = setting("merge").and_then(|name| branch_in(name.as_bytes(), "refs/heads/"));
        Ok(Self {
            git_dir: repo.path().to_owned(),
            remote: tracked.or_else(|| remotes.first().cloned()),
            upstream: merged.or(current),
            has_fetched: false,
        })
    }

    /// The remote's name for the branch that is checked out.
    pub fn upstream(&self) -> Option<&str> {
        self.upstream.as_deref()
    }

    /// The remote's own default branch, if the clone knows it.
    pub fn default_branch(&self) -> Option<String> {
        let (repo, prefix) = (self.repo().ok()?, format!("refs/remotes/{}/", self.remote.as_ref()?));
        branch_in(repo.find_reference(&format!("{prefix}HEAD")).ok()?.symbolic_target_bytes()?, &prefix)
    }

    /// Changes no branch and no file of the person's.
    pub fn fetch(&mut self, branches: &[String], limit: Duration) -> Result<()> {
        let Some(remote) = &self.remote else { return Ok(()) };
        let mut git = Command::new("git");
        git.arg("--git-dir").arg(&self.git_dir).args([
            "fetch",
            "--quiet",
            "--prune",
            "--no-tags",
            "--refmap=",
        ]);
        git.args(["--no-write-fetch-head", "--no-recurse-submodules", "--no-auto-gc", "--", remote]);
        for branch in branches {
            // As a pattern, a branch that is missing is no error.
            git.arg(format!("+{}*:{FETCHED}/{branch}*", Branch::new(branch)?.on_remote()));
        }
        run(git, limit).map_err(|why| Error::Fetch { remote: remote.clone(), why })?;
        self.has_fetched = true;
        Ok(())
    }

    /// The remote's branch as we fetched it, or else as far as the clone knows it.
    pub fn tip(&self, branch: &str) -> Result<Option<Revision>> {
        self.tip_in(&self.repo()?, branch)?.map(refs::revision).transpose()
    }

    /// Our folder, if the branch has ever had one, or else the whole branch.
    pub fn status(&self, branch: &str) -> Result<Option<FoundStatus>> {
        let repo = self.repo()?;
        let Some(tip) = self.tip_in(&repo, branch)? else { return Ok(None) };
        let trusted = folder::trusted(&repo, tip)?;
        let tree = CommitTree::of_status(repo, trusted.unwrap_or(tip))?;
        Ok(Some(FoundStatus { tree, is_in_folder: trusted.is_some() }))
    }

    /// The commit that is checked out, less those on top that only bring status. `is_in_folder` says that it is kept so.
    pub fn head(&self, is_in_folder: bool) -> Result<Option<Revision>> {
        let repo = self.repo()?;
        let Some(head) = refs::read(&repo, "HEAD")? else { return Ok(None) };
        refs::revision(folder::source(&repo, head, is_in_folder)?).map(Some)
    }

    /// Whether `ancestor` is `descendant` or in its history. A commit that the clone lacks is neither.
    pub fn is_ancestor(&self, ancestor: &Revision, descendant: &Revision) -> Result<bool> {
        let repo = self.repo()?;
        match (refs::resolve(&repo, ancestor), refs::resolve(&repo, descendant)) {
            (Err(Error::UnknownRevision(_)), _) | (_, Err(Error::UnknownRevision(_))) => Ok(false),
            (ancestor, descendant) => refs::contains(&repo, descendant?, ancestor?),
        }
    }

    /// The commit that is checked out and those before it, newest first.
    pub fn history(&self, most: usize) -> Result<Vec<Revision>> {
        let repo = self.repo()?;
        let mut walk = repo.revwalk()?;
        refs::read(&repo, "HEAD")?.into_iter().try_for_each(|head| walk.push(head))?;
        walk.take(most).map(|id| refs::revision(id?)).collect()
    }

    fn tip_in(&self, repo: &Repository, branch: &str) -> Result<Option<Oid>> {
        let branch = Branch::new(branch)?;
        let fetched = refs::read(repo, &format!("{FETCHED}/{branch}"))?;
        if self.has_fetched {
            return Ok(fetched);
        }
        match (local::newest(repo, &branch)?, fetched) {
            (Some(known), Some(fetched)) if refs::contains(repo, fetched, known)? => Ok(Some(fetched)),
            (known, fetched) => Ok(known.or(fetched)),
        }
    }

    /// Opened for each call, so that it sees the packs that git has added.
    fn repo(&self) -> Result<Repository> {
        local::open(&self.git_dir)
    }
}

fn branch_in(reference: &[u8], prefix: &str) -> Option<String> {
    Some(std::str::from_utf8(reference).ok()?.strip_prefix(prefix)?.to_owned())
}

/// The error is what git said. That goes through a file, which an `ssh` that outlives git cannot hold open on us.
fn run(mut git: Command, limit: Duration) -> Result<(), String> {
    let unable = |error: std::io::Error| format!("cannot run git: {error}");
    let mut said = tempfile::tempfile().map_err(unable)?;
    git.stdin(Stdio::null()).stdout(Stdio::null()).stderr(said.try_clone().map_err(unable)?);
    let (mut child, started) = (git.spawn().map_err(unable)?, Instant::now());
    let status = loop {
        match child.try_wait().map_err(unable)? {
            Some(status) => break status,
            None if started.elapsed() < limit => std::thread::sleep(EXIT_POLL),
            None => {
                // Unlike SIGKILL, this lets git take its lock files away.
                let _ = rustix::process::kill_process(
                    rustix::process::Pid::from_child(&child),
                    rustix::process::Signal::TERM,
                );
                std::thread::spawn(move || child.wait());
                return Err("it did not end in time".to_owned());
            }
        }
    };
    if status.success() {
        return Ok(());
    }
    let mut bytes = Vec::new();
    said.rewind().and_then(|()| said.take(COMPLAINT_BYTES).read_to_end(&mut bytes)).map_err(unable)?;
    Err(quorate_core::text::one_line(&String::from_utf8_lossy(&bytes), bytes.len()))
}
