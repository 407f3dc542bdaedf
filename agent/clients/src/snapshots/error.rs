//! What can go wrong, keeping a snapshot that is lost apart from a store that cannot be asked.

use std::io;
use std::path::PathBuf;

use quorate_core::ids::{ClusterName, SnapshotId};

use crate::secrets::KeyringError;
use crate::talos::{self, Code, Failure};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the snapshot store: {0}")]
    Config(String),
    #[error("{cluster} has no snapshot {id}. `quorate snapshot list {cluster}` shows those that it has")]
    Missing { cluster: ClusterName, id: SnapshotId },
    #[error(
        "the snapshot {id} of {cluster} is damaged: {why}. Choose another from `quorate snapshot list {cluster}`"
    )]
    Damaged { cluster: ClusterName, id: SnapshotId, why: String },
    #[error("cannot decrypt the snapshot {id} of {cluster}: {error}")]
    WrongKey { cluster: ClusterName, id: SnapshotId, error: KeyringError },
    /// It says nothing about what the store holds, and a write may have taken effect.
    #[error("the snapshot store is unavailable ({0}). Check `snapshots`, and that the store is up")]
    Unavailable(String),
    #[error("S3 would not {action} ({answer}). {remedy}")]
    Refused { action: String, answer: String, remedy: &'static str },
    #[error("cannot {action} {}: {error}. Check `snapshots.dir`, its owner and its free space", root.display())]
    Folder { action: &'static str, root: PathBuf, error: io::Error },
    #[error(
        "cannot hold the encrypted snapshot in a temporary file: {0}. Make room in /var/tmp, or set TMPDIR to \
         a folder that has some"
    )]
    Spool(io::Error),
    #[error("cannot take a snapshot: {0}")]
    Talos(talos::Error),
    #[error("cannot take a snapshot: {0}")]
    Etcd(crate::etcd::Error),
}

impl Error {
    /// Whether the same call may succeed later with nobody's help.
    pub fn is_passing(&self) -> bool {
        match self {
            Self::Unavailable(_) | Self::Etcd(_) => true,
            Self::Talos(error) => !matches!(
                error.failure,
                Failure::Untrusted(_)
                    | Failure::Refused { code: Code::PermissionDenied | Code::Unimplemented, .. }
            ),
            _ => false,
        }
    }
}
