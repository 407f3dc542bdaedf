//! Releases that a crash left pending, which Helm itself will never touch again.

use std::fs::{File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use http::Method;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::state::Stored;
use super::{Error, Helm, ReleaseName, Result, Status};
use crate::kubernetes::Kubernetes;
use crate::program;

/// Nothing tells whether somebody else's helm is alive. By default one waits five minutes for each hook.
const ABANDONED_AFTER: SignedDuration = SignedDuration::from_mins(30);

/// The right to change one release. Our child inherits it, so it is free only once that child is dead, even if
/// we died first. Its file holds the token of the last run.
pub(super) struct Lock(pub File);

impl Lock {
    pub fn take(helm: &Helm, target: &Kubernetes, name: &ReleaseName) -> Result<Self> {
        let cluster = hex::encode(&Sha256::digest(target.access().cluster())[..8]);
        let path = helm.folder("locks")?.join(format!("{cluster}.{}.{}", name.namespace, name.name));
        let failed = |cause: io::Error| program::Error::io(format!("lock {}", path.display()))(cause);
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(&path)
            .map_err(failed)?;
        match file.try_lock() {
            Ok(()) => Ok(Self(file)),
            Err(TryLockError::WouldBlock) => Err(Error::Running { release: name.to_string() }),
            Err(TryLockError::Error(cause)) => Err(failed(cause).into()),
        }
    }

    pub fn new_token(&self) -> Result<String> {
        let token = format!("{:016x}", getrandom::u64().map_err(program::Error::io("get random bytes"))?);
        let written = self.0.write_all_at(token.as_bytes(), 0).and_then(|()| self.0.sync_data());
        written.map_err(program::Error::io("write to Helm's folder"))?;
        Ok(token)
    }

    /// `Err` unless the helm that began a pending revision is gone.
    pub fn outlives(&self, stored: &Stored, name: &ReleaseName, now: Timestamp) -> Result<()> {
        let mut token = String::new();
        let was_ours = (&self.0).read_to_string(&mut token).is_ok()
            && stored.token() == Some(&token)
            && !stored.is_being_uninstalled();
        let until = stored.last_written().saturating_add(ABANDONED_AFTER).unwrap_or(Timestamp::MAX);
        if was_ours || now >= until {
            Ok(())
        } else {
            Err(Error::Busy { release: name.to_string(), namespace: name.namespace.clone(), until })
        }
    }
}

impl Helm {
    /// Makes a pending release one that can be upgraded, and leaves any other as it is. No object is touched.
    ///
    /// It does so at once if the helm was ours and is dead, and otherwise gives [`Error::Running`] or
    /// [`Error::Busy`] until the revision is half an hour old.
    pub async fn recover(&self, target: &Kubernetes, name: &ReleaseName, now: Timestamp) -> Result<()> {
        self.settle(&Lock::take(self, target, name)?, target, name, now).await.map(drop)
    }

    /// Gives the newest revision's number afterwards, or 0.
    pub(super) async fn settle(
        &self,
        lock: &Lock,
        target: &Kubernetes,
        name: &ReleaseName,
        now: Timestamp,
    ) -> Result<u32> {
        let Some(stored) = Stored::read(target, name).await? else { return Ok(0) };
        let revision = stored.revision;
        if stored.status() != Status::Pending {
            return Ok(revision);
        }
        lock.outlives(&stored, name, now)?;
        let which = (&*name.namespace, &*name.name, revision);
        if stored.is_first_install() {
            // Only the record goes. The next install takes over the objects, and runs the hooks that an upgrade
            // would pass over.
            let options =
                json!({"preconditions": {"resourceVersion": stored.secret["metadata"]["resourceVersion"]}});
            target.write_revision(which, &Method::DELETE, &options).await?;
            return Ok(0);
        }
        let secret = format!("{}/sh.helm.release.v1.{name}.v{revision}", name.namespace);
        let failed =
            stored.into_interrupted().ok_or_else(|| Error::Damaged { release: name.to_string(), secret })?;
        target.write_revision(which, &Method::PUT, &failed).await?;
        Ok(revision)
    }
}
