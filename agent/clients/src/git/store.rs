//! The mirror's directory: who may write to it, and mending it.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use git2::{ErrorClass, ErrorCode, ObjectType, Oid, Repository, RepositoryInitOptions};
use quorate_core::tree::MAX_FILE_BYTES;

use super::{Error, Result, refs};

/// Shows that the directory is ours to empty, names the URL that it mirrors, and is what writers lock.
const MARKER: &str = "quorate-mirror";

/// Outlasts another process's fetch from a stalled server, at the default time limit.
const LOCK_WAIT: Duration = Duration::from_secs(120);
const LOCK_POLL: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub(super) struct Store {
    dir: PathBuf,
    url: String,
    /// Queues this process's writers, so that only another process is polled for.
    writers: Mutex<()>,
    /// Something has failed in a way that damage would explain.
    is_doubted: AtomicBool,
    /// The branches that this process has seen status on. Were one to vanish, its clusters would look new.
    with_status: Mutex<BTreeSet<String>>,
}

/// The right to write. The kernel takes it back from a process that is killed.
pub(super) struct Lock<'a> {
    _file: File,
    _turn: MutexGuard<'a, ()>,
}

impl Store {
    fn new(dir: &Path, url: &str) -> Self {
        Self {
            dir: dir.into(),
            url: url.to_owned(),
            writers: Mutex::default(),
            is_doubted: AtomicBool::default(),
            with_status: Mutex::default(),
        }
    }

    pub fn open(dir: &Path, url: &str) -> Result<Self> {
        let store = Self::new(dir, url);
        store.mend(&store.lock()?)?;
        Ok(store)
    }

    pub fn existing(dir: &Path, url: &str) -> Option<Self> {
        let is_ours = fs::read(dir.join(MARKER)).ok()? == url.as_bytes();
        is_ours.then(|| Self::new(dir, url))
    }

    pub fn doubt(&self) {
        self.is_doubted.store(true, Ordering::Relaxed);
    }

    pub fn take_doubt(&self) -> bool {
        self.is_doubted.swap(false, Ordering::Relaxed)
    }

    pub fn with_status(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.with_status.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn repo(&self) -> Result<Repository> {
        Ok(Repository::open_bare(&self.dir)?)
    }

    /// Reads objects from that repository too, and so never copies them.
    pub fn borrow_from(&self, lender: &Repository) -> Result<()> {
        let link = |objects: PathBuf| {
            fs::write(self.dir.join("objects/info/alternates"), objects.as_os_str().as_bytes())
        };
        lender
            .commondir()
            .join("objects")
            .canonicalize()
            .and_then(link)
            .map_err(|error| self.unusable(&error))
    }

    pub fn lock(&self) -> Result<Lock<'_>> {
        let turn = self.writers.lock().unwrap_or_else(PoisonError::into_inner);
        let file = self.claim().map_err(|error| self.unusable(&error))?;
        let started = Instant::now();
        while let Err(error) = file.try_lock() {
            match error {
                TryLockError::Error(error) => return Err(self.unusable(&error)),
                TryLockError::WouldBlock if started.elapsed() > LOCK_WAIT => {
                    return Err(Error::Busy(self.dir.clone()));
                }
                TryLockError::WouldBlock => std::thread::sleep(LOCK_POLL),
            }
        }
        self.remove_stale_locks().map_err(|error| self.unusable(&error))?;
        Ok(Lock { _file: file, _turn: turn })
    }

    /// Starts afresh unless this is a sound mirror of our URL. Says whether it did.
    pub fn mend(&self, _: &Lock<'_>) -> Result<bool> {
        let mirrored = fs::read(self.dir.join(MARKER)).map_err(|error| self.unusable(&error))?;
        if mirrored == self.url.as_bytes() {
            match self.verify() {
                Ok(()) => return Ok(false),
                // Running out of file handles, say, is no reason to throw history away.
                Err(error) if error.class() == ErrorClass::Os && error.code() != ErrorCode::NotFound => {
                    return Err(error.into());
                }
                Err(error) => tracing::warn!("rebuilding the damaged git mirror: {}", error.message()),
            }
        } else if !mirrored.is_empty() {
            tracing::info!("rebuilding the git mirror, which was made for another URL");
        }
        self.empty().map_err(|error| self.unusable(&error))?;
        self.initialise()?;
        fs::write(self.dir.join(MARKER), &self.url).map_err(|error| self.unusable(&error))?;
        Ok(true)
    }

    fn claim(&self) -> io::Result<File> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)?;
        let marker = self.dir.join(MARKER);
        // A deletion that raced with our writes may have taken the marker, and left something else.
        let is_ours = || self.dir.join(refs::FOLDER).is_dir() || !self.with_status().is_empty();
        if fs::read_dir(&self.dir)?.next().is_some() && !marker.try_exists()? && !is_ours() {
            return Err(io::Error::other("it holds files that quorate did not put there. Move them away"));
        }
        File::options().append(true).create(true).open(marker)
    }

    /// While we hold the lock, a ref's lock file can only be a killed process's.
    fn remove_stale_locks(&self) -> io::Result<()> {
        let folders = [self.dir.clone(), self.dir.join(refs::FOLDER)];
        let entries = folders.iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
        entries.filter(|path| path.extension().is_some_and(|end| end == "lock")).try_for_each(fs::remove_file)
    }

    /// Reads everything that a call could: each ref's history, the files at its head, and what a push would send.
    pub fn verify(&self) -> Result<(), git2::Error> {
        let repo = Repository::open_bare(&self.dir)?;
        let (mut history, mut unpushed, mut read) = (repo.revwalk()?, repo.revwalk()?, BTreeSet::new());
        for (name, head) in refs::by_name(&repo)? {
            history.push(head)?;
            if refs::is_own_head(&name) { unpushed.push(head) } else { unpushed.hide(head) }?;
            read_files(&repo, head, &mut read)?;
        }
        history.try_for_each(|commit| commit.map(drop))?;
        unpushed.try_for_each(|commit| read_files(&repo, commit?, &mut read))
    }

    fn empty(&self) -> io::Result<()> {
        // Cleared first and written last, so a rebuild that is cut short is done again.
        fs::write(self.dir.join(MARKER), "")?;
        for entry in fs::read_dir(&self.dir)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                fs::remove_dir_all(entry.path())?;
            } else if entry.file_name() != MARKER {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    fn initialise(&self) -> Result<(), git2::Error> {
        let repo = Repository::init_opts(
            &self.dir,
            RepositoryInitOptions::new().bare(true).external_template(false),
        )?;
        let mut config = repo.config()?;
        config.set_bool("core.fsyncObjectFiles", true)?;
        // The longest rewrite wins, so this keeps the user's own git config from sending us elsewhere.
        config.set_str(&format!("url.{}.insteadOf", self.url), &self.url)?;
        config.set_str(&format!("url.{}.pushInsteadOf", self.url), &self.url)
    }

    pub fn unusable(&self, error: &io::Error) -> Error {
        Error::Directory { path: self.dir.clone(), why: error.to_string() }
    }
}

/// Leaves out the objects in `read`, and adds the rest to it.
fn read_files(repo: &Repository, commit: Oid, read: &mut BTreeSet<Oid>) -> Result<(), git2::Error> {
    let (objects, mut trees) = (repo.odb()?, vec![repo.find_commit(commit)?.tree_id()]);
    while let Some(tree) = trees.pop() {
        for entry in repo.find_tree(tree)?.iter().filter(|entry| read.insert(entry.id())) {
            match entry.kind() {
                Some(ObjectType::Tree) => trees.push(entry.id()),
                Some(ObjectType::Blob) if objects.read_header(entry.id())?.0 as u64 <= MAX_FILE_BYTES => {
                    objects.read(entry.id())?;
                }
                _ => {}
            }
        }
    }
    Ok(())
}
