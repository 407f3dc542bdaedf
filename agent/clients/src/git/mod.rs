//! Git: a bare mirror that manifests are read from, and that status is committed to and pushed from.
//!
//! Every call blocks, so async code makes it from `spawn_blocking`. Handles are `Send` and `Sync`.

mod access;
mod authority;
mod checkout;
mod edit;
mod error;
mod folder;
mod history;
pub(crate) mod known_hosts;
mod local;
mod merge;
mod mirror;
mod network;
mod refs;
mod remote;
mod replay;
mod signature;
mod status;
mod store;
mod tidy;
mod tree;
mod watch;

pub use checkout::{Checkout, FoundStatus};
pub use error::Error;
pub use known_hosts::{HostKeyProblem, HostKeyRefusal, pins};
pub use local::read_clone;
pub use merge::Merge;
pub use mirror::Mirror;
pub use remote::{Auth, Remote};
pub use signature::{Signer, Signers, Unverified};
pub use status::{Changes, Draft, LocalHead, Pushed};
pub use tree::CommitTree;
pub use watch::{Watcher, watch};

pub type Result<T, E = Error> = std::result::Result<T, E>;
