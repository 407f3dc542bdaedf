//! The file locks that an operation holds while it works, as distinct from the `lock` key of a config.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::error::{Error, Result};
use super::storage::Storage;
use crate::guests::Vmid;
use crate::lock;

const PATIENCE: Duration = Duration::from_secs(10);

/// A real allocation takes seconds, so a task behind this many others runs out of patience. The lab's take
/// milliseconds, and counting the queue keeps the outcome from depending on how busy the machine is.
const STORAGE_QUEUE_LIMIT: usize = 4;

/// From 9.2, the clean-up after a stop waits 30 s for a VM that was started again first, and holds its lock
/// meanwhile. That outlasts three waits, which are counted for the same reason.
const WAITS_LOST_TO_CLEANUP: u8 = 3;

pub(super) type Held = tokio::sync::OwnedMutexGuard<()>;
type File = Arc<tokio::sync::Mutex<()>>;

enum Cleanup {
    AwaitsStart,
    Holds { waits: u8 },
}

#[derive(Default)]
pub(super) struct Locks {
    files: Mutex<HashMap<String, File>>,
    late: Mutex<HashMap<Vmid, Cleanup>>,
}

impl Locks {
    pub async fn vm(&self, vmid: Vmid) -> Result<Held> {
        let path = format!("/var/lock/qemu-server/lock-{vmid}.conf");
        if let Some(Cleanup::Holds { waits: left @ 1.. }) = lock(&self.late).get_mut(&vmid) {
            *left -= 1;
            return Err(timed_out(&path));
        }
        let waiting = tokio::time::timeout(PATIENCE, self.file(path.clone()).lock_owned());
        waiting.await.map_err(|_| timed_out(&path))
    }

    pub fn set_cleanup_late(&self, vmid: Vmid, is_late: bool) {
        match is_late {
            true => lock(&self.late).insert(vmid, Cleanup::AwaitsStart),
            false => lock(&self.late).remove(&vmid),
        };
    }

    pub fn note_start(&self, vmid: Vmid) {
        if let Some(cleanup @ Cleanup::AwaitsStart) = lock(&self.late).get_mut(&vmid) {
            *cleanup = Cleanup::Holds { waits: WAITS_LOST_TO_CLEANUP };
        }
    }

    pub fn end_cleanups(&self) {
        lock(&self.late).clear();
    }

    pub async fn storage(&self, host: &str, storage: &Storage) -> Result<Held> {
        let path = format!("/var/lock/pve-manager/pve-storage-{}", storage.id);
        let file = self.file(format!("{host}:{path}"));
        // The table and this call hold one reference each; the rest are tasks ahead.
        if Arc::strong_count(&file) - 2 >= STORAGE_QUEUE_LIMIT {
            return Err(timed_out(&path));
        }
        Ok(file.lock_owned().await)
    }

    fn file(&self, name: String) -> File {
        lock(&self.files).entry(name).or_default().clone()
    }
}

fn timed_out(path: &str) -> Error {
    Error::failed(format!("can't lock file '{path}' - got timeout"))
}
