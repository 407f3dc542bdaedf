//! Encrypted etcd snapshots, in a folder or an S3 bucket: `<cluster>/20261224T030000Z.db.age`.
//!
//! A snapshot holds every secret of its cluster, so it is in clear only in memory, a chunk at a time.

pub(crate) mod credentials;
mod error;
mod folder;
mod s3;

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek};
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use quorate_core::config;
use quorate_core::ids::{ClusterName, SnapshotId};
use quorate_core::size::Size;
use tokio::time::{Instant, timeout};

pub use error::Error;
use folder::Folder;
use s3::Bucket;

use crate::secrets::{Keyring, KeyringError};
use crate::talos::{SnapshotCheck, Talos};

pub type Result<T, E = Error> = std::result::Result<T, E>;

const SUFFIX: &str = ".db.age";

/// For whatever moves no snapshot. A folder needs it too, as it may be on a file server.
const CALL_LIMIT: Duration = Duration::from_secs(15);

/// For fetching a snapshot, and again for checking it: etcd's usual quota of 2 GiB, at about 1 MiB a second.
const READ_LIMIT: Duration = Duration::from_mins(35);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Entry {
    pub id: SnapshotId,
    /// As stored, which is slightly more than the database.
    pub size: Size,
}

/// Whom a snapshot is taken from.
#[derive(Clone, Copy)]
pub enum Member<'a> {
    Talos(&'a Talos),
    Etcd(&'a crate::etcd::Etcd),
}

impl<'a> From<&'a Talos> for Member<'a> {
    fn from(node: &'a Talos) -> Self {
        Self::Talos(node)
    }
}

/// Cheap to clone.
#[derive(Debug, Clone)]
pub struct Store(Place);

#[derive(Debug, Clone)]
enum Place {
    Folder(Folder),
    Bucket(Bucket),
}

impl Store {
    /// Reads the files that the config names. It calls nobody and creates nothing.
    pub fn open(config: &config::Snapshots) -> Result<Self> {
        Ok(Self(match config {
            config::Snapshots::Dir(root) => Place::Folder(Folder::new(root)),
            config::Snapshots::S3(s3) => Place::Bucket(Bucket::new(s3)?),
        }))
    }

    /// Oldest first. Anything that is not named like a snapshot is left out.
    pub async fn list(&self, cluster: &ClusterName) -> Result<Vec<Entry>> {
        let mut entries = match &self.0 {
            Place::Folder(folder) => within(CALL_LIMIT, folder.list(cluster)).await?,
            Place::Bucket(bucket) => within(CALL_LIMIT, bucket.list(cluster)).await?,
        };
        entries.sort_by_key(|entry| entry.id);
        Ok(entries)
    }

    /// The snapshot appears in the store only once it is whole and has matched its checksum. `limit` is for
    /// taking and storing it together.
    pub async fn take(
        &self,
        cluster: &ClusterName,
        member: impl Into<Member<'_>>,
        keyring: &Keyring,
        limit: Duration,
    ) -> Result<SnapshotId> {
        let member = member.into();
        let (id, started) = (SnapshotId::at(Timestamp::now()), Instant::now());
        let left = || limit.saturating_sub(started.elapsed());
        match &self.0 {
            Place::Folder(folder) => {
                let partial = within(limit, folder.begin(cluster)).await?;
                let unwritable = |error| folder.error("write to", error);
                receive(member, keyring, partial.as_file(), left(), unwritable).await?;
                within(left(), folder.publish(partial, cluster, id)).await?;
            }
            Place::Bucket(bucket) => {
                // etcd holds a transaction open while it sends, so it is not made to wait for the upload.
                let spool = spool()?;
                receive(member, keyring, &spool, left(), Error::Spool).await?;
                bucket.upload(spool, cluster, id, left()).await?;
            }
        }
        Ok(id)
    }

    /// The decrypted snapshot, once all of it has been decrypted and has matched its checksum. The reader
    /// blocks, and no longer depends on S3 or on the snapshot staying in the store.
    pub async fn open_verified(
        &self,
        cluster: &ClusterName,
        id: SnapshotId,
        keyring: &Keyring,
    ) -> Result<impl Read + Send + use<>> {
        let file = match &self.0 {
            Place::Folder(folder) => within(CALL_LIMIT, folder.open(cluster, id)).await?,
            Place::Bucket(bucket) => within(READ_LIMIT, bucket.download(cluster, id)).await?,
        };
        let file = file.ok_or_else(|| Error::Missing { cluster: cluster.clone(), id })?;
        let (cluster, keyring) = (cluster.clone(), keyring.clone());
        within(READ_LIMIT, blocking(move || verified(file, cluster, id, &keyring))).await
    }

    /// Succeeds also if there is no such snapshot.
    pub async fn delete(&self, cluster: &ClusterName, id: SnapshotId) -> Result<()> {
        match &self.0 {
            Place::Folder(folder) => within(CALL_LIMIT, folder.delete(cluster, id)).await,
            Place::Bucket(bucket) => within(CALL_LIMIT, bucket.delete(cluster, id)).await,
        }
    }
}

fn file_name(id: SnapshotId) -> String {
    format!("{id}{SUFFIX}")
}

fn entry(file_name: &str, bytes: u64) -> Option<Entry> {
    Some(Entry { id: file_name.strip_suffix(SUFFIX)?.parse().ok()?, size: Size::from_bytes(bytes) })
}

async fn receive(
    member: Member<'_>,
    keyring: &Keyring,
    file: &File,
    limit: Duration,
    unwritable: impl Fn(io::Error) -> Error,
) -> Result<()> {
    let mut output = keyring.encrypt_into(BufWriter::new(file)).map_err(|error| match error {
        KeyringError::Encrypt(error) => unwritable(error),
        other => Error::Config(other.to_string()),
    })?;
    match member {
        Member::Talos(node) => {
            node.etcd_snapshot(&mut output, limit).await.map(drop).map_err(|error| match error.failure {
                crate::talos::Failure::Storing(error) => unwritable(error),
                _ => Error::Talos(error),
            })?
        }
        Member::Etcd(etcd) => etcd.snapshot(&mut output, limit).await.map_err(|error| match error {
            crate::etcd::Error::Storing(error) => unwritable(error),
            _ => Error::Etcd(error),
        })?,
    }
    output.finish().and_then(|buffered| Ok(buffered.into_inner()?)).map(drop).map_err(unwritable)
}

fn verified(
    mut file: File,
    cluster: ClusterName,
    id: SnapshotId,
    keyring: &Keyring,
) -> Result<impl Read + Send + use<>> {
    let damaged = |why: String| Error::Damaged { cluster: cluster.clone(), id, why };
    let unopened = |error| match error {
        KeyringError::WrongKey { .. } => Error::WrongKey { cluster: cluster.clone(), id, error },
        _ => damaged("it does not start as an age file does".to_owned()),
    };
    // An error of the system's is about the disk, and any other is age's verdict on the bytes.
    let unread = |error: io::Error| match error.raw_os_error() {
        Some(_) => Error::Unavailable(format!("cannot read the snapshot {id} of {cluster}: {error}")),
        None => damaged("it was cut short or altered".to_owned()),
    };

    let mut check = SnapshotCheck::default();
    file.rewind().map_err(unread)?;
    io::copy(&mut keyring.decrypt_from(&file).map_err(unopened)?, &mut check).map_err(unread)?;
    check.finish().map_err(damaged)?;
    file.rewind().map_err(unread)?;
    keyring.decrypt_from(file).map_err(unopened)
}

/// A file with no name, so no crash leaves it behind. /tmp is often held in memory, and /var/tmp is not.
fn spool() -> Result<File> {
    let on_disk = || tempfile::tempfile_in("/var/tmp").or_else(|_| tempfile::tempfile());
    let chosen = std::env::var_os("TMPDIR").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    chosen.map_or_else(on_disk, tempfile::tempfile_in).map_err(Error::Spool)
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Err(Error::Unavailable(format!("it did not finish within {limit:.0?}")));
    timeout(limit, work).await.unwrap_or_else(late)
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::Unavailable(error.to_string()))?
}
