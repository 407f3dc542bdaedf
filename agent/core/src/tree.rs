//! The files of a repository, as the manifest loader sees them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use sha2::{Digest, Sha256};

/// The most that one file may hold. Far above any real manifest, and small enough to refuse at once.
pub const MAX_FILE_BYTES: u64 = 8 << 20;

/// What stands at a path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Entry {
    File(Vec<u8>),
    /// A file of this many bytes, over [`MAX_FILE_BYTES`], which was not read.
    TooLarge(u64),
    /// The names in a folder.
    Folder(Vec<String>),
    /// A symbolic link's target, which was not followed.
    Link(String),
    Missing,
    /// Something is there but cannot be read, and why: a submodule, a device, an I/O error.
    Unreadable(String),
}

/// A commit, or a working tree on disk.
pub trait Tree {
    /// Looks up a `/`-separated path from the root, which is `""`. The caller resolves `.`, `..` and links
    /// itself, a component at a time, so that one rule keeps every path inside the tree.
    fn entry(&self, path: &str) -> Entry;

    /// What a file that SOPS wrote holds in clear. `None` when no key is at hand, which leaves it sealed.
    fn decrypt(&self, _encrypted: &[u8], _format: SopsFormat) -> Option<Result<Vec<u8>, Undecryptable>> {
        None
    }
}

/// Files by their paths, and the folders that those imply.
#[derive(Default)]
pub struct InMemory(pub BTreeMap<String, Vec<u8>>);

impl InMemory {
    pub fn of_one(path: &str, content: impl Into<Vec<u8>>) -> Self {
        Self([(path.to_owned(), content.into())].into())
    }
}

impl Tree for InMemory {
    fn entry(&self, path: &str) -> Entry {
        if let Some(bytes) = self.0.get(path) {
            return Entry::File(bytes.clone());
        }
        let prefix = if path.is_empty() { String::new() } else { format!("{path}/") };
        let names = self.0.keys().filter_map(|file| file.strip_prefix(&prefix)?.split('/').next());
        match BTreeSet::from_iter(names.map(str::to_owned)) {
            names if names.is_empty() => Entry::Missing,
            names => Entry::Folder(Vec::from_iter(names)),
        }
    }
}

/// How SOPS stored a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SopsFormat {
    Yaml,
    Json,
    /// Any bytes, as one value inside JSON.
    Binary,
    Dotenv,
    Ini,
}

/// Why a key does not open a file. It never quotes a value.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}; {remedy}")]
pub struct Undecryptable {
    /// From 1.
    pub line: usize,
    pub message: String,
    pub remedy: String,
}

/// What may be done with a file's content. That of several files together is the greatest of theirs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Secrecy {
    #[default]
    Plain,
    /// It may be applied, and never shown.
    Decrypted,
    /// Still encrypted, for want of a key. It may be shown, and never applied.
    Sealed,
}

/// A file's bytes. `Debug` hides them.
#[derive(Clone, PartialEq, Eq)]
pub struct Content {
    pub bytes: Arc<[u8]>,
    pub secrecy: Secrecy,
}

impl fmt::Debug for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Content({:?})", self.secrecy)
    }
}

/// Files to hand to a program, by `/`-separated paths that have no `.`, `..` or link in them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct FileSet(pub BTreeMap<String, Content>);

impl FileSet {
    pub fn secrecy(&self) -> Secrecy {
        self.0.values().map(|content| content.secrecy).max().unwrap_or_default()
    }

    /// Of every path and its bytes. Of decrypted files it is itself secret, as a guess can be tested against it.
    pub fn digest(&self) -> [u8; 32] {
        let mut hash = Sha256::new();
        for part in self.0.iter().flat_map(|(path, content)| [path.as_bytes(), &content.bytes]) {
            hash.update((part.len() as u64).to_be_bytes());
            hash.update(part);
        }
        hash.finalize().into()
    }
}
