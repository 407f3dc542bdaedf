//! What happened (`events.jsonl`), what the referee objects to (`violations.jsonl`), and what Proxmox was asked
//! (`requests.jsonl`).

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use crate::lock;
use crate::turnstile::Turnstile;

pub const EVENTS_FILE: &str = "events.jsonl";
pub const VIOLATIONS_FILE: &str = "violations.jsonl";
pub const REQUESTS_FILE: &str = "requests.jsonl";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EventKind {
    /// A client asked for a change, whether or not it got one.
    Write,
    Down,
    Up,
    Bootstrap,
    Snapshot,
    Create,
    Destroy,
}

/// The agent's promises, in the order in which its documentation numbers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Promise {
    Quorum,
    OneAtATime,
    OneGate,
    BudgetsHold,
    OnlyOurs,
    CrashAnywhere,
    SecretsFirst,
    LeastHarm,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// Milliseconds since the lab started.
    pub ms: u64,
    pub kind: EventKind,
    pub target: String,
    pub detail: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Violation {
    /// Milliseconds since the lab started.
    pub ms: u64,
    pub promise: Promise,
    pub target: String,
    pub detail: String,
}

/// A call to Proxmox, as it came, by the agent or by a program on a host.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Request {
    pub method: String,
    pub path: String,
    pub params: BTreeMap<String, String>,
}

/// A cloneable handle on the logs. Each line is in its file by the time the call returns.
#[derive(Clone)]
pub struct Journal(Arc<Logs>);

struct Logs {
    started: Instant,
    events: Mutex<Log<Vec<Event>>>,
    violations: Mutex<Log<Vec<Violation>>>,
    requests: Mutex<Log<BTreeSet<Request>>>,
    turnstile: Turnstile,
}

impl Journal {
    /// Starts the logs afresh in `dir`.
    pub fn create(dir: &Path) -> anyhow::Result<Self> {
        Ok(Self(Arc::new(Logs {
            started: Instant::now(),
            events: Mutex::new(Log::create(&dir.join(EVENTS_FILE))?),
            violations: Mutex::new(Log::create(&dir.join(VIOLATIONS_FILE))?),
            requests: Mutex::new(Log::create(&dir.join(REQUESTS_FILE))?),
            turnstile: Turnstile::in_dir(dir),
        })))
    }

    pub fn event(&self, kind: EventKind, target: impl Into<String>, detail: impl Into<String>) {
        // The clock is read under the lock, so that the file is in order of time.
        let mut log = lock(&self.0.events);
        log.append(Event { ms: self.ms(), kind, target: target.into(), detail: detail.into() });
    }

    pub fn violation(&self, promise: Promise, target: impl Into<String>, detail: impl Into<String>) {
        let mut log = lock(&self.0.violations);
        log.append(Violation { ms: self.ms(), promise, target: target.into(), detail: detail.into() });
    }

    /// Only the first of its like is kept, since the agent repeats its reads on every pass.
    pub(crate) fn request(&self, method: &str, path: &str, params: &BTreeMap<String, String>) {
        let request = Request { method: method.into(), path: path.into(), params: params.clone() };
        let mut log = lock(&self.0.requests);
        if !log.entries.contains(&request) {
            log.append(request);
        }
    }

    pub fn events(&self) -> Vec<Event> {
        lock(&self.0.events).entries.clone()
    }

    pub fn violations(&self) -> Vec<Violation> {
        lock(&self.0.violations).entries.clone()
    }

    pub(crate) fn turnstile(&self) -> Turnstile {
        self.0.turnstile.clone()
    }

    fn ms(&self) -> u64 {
        u64::try_from(self.0.started.elapsed().as_millis()).unwrap_or(u64::MAX)
    }
}

struct Log<Entries> {
    file: File,
    entries: Entries,
}

impl<T: Serialize, Entries: Default + Extend<T> + IntoIterator<Item = T>> Log<Entries> {
    fn create(path: &Path) -> anyhow::Result<Self> {
        let file = File::create(path).with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Self { file, entries: Entries::default() })
    }

    fn append(&mut self, entry: T) {
        if let Err(error) = self.write_line(&entry) {
            tracing::error!(%error, "cannot write to the lab's journal");
        }
        self.entries.extend([entry]);
    }

    /// One write for the whole line, so that a reader never sees half of it.
    fn write_line(&mut self, entry: &T) -> std::io::Result<()> {
        let mut line = serde_json::to_vec(entry)?;
        line.push(b'\n');
        self.file.write_all(&line)
    }
}
