//! The task that writes the status branch, so that no cluster waits for a slow git server unless it must.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use quorate_clients::git::{self, Changes, CommitTree, Mirror};
use quorate_clients::secrets::Keyring;
use quorate_core::ids::ClusterName;
use quorate_core::observed::Fact;
use quorate_core::record::Record;
use quorate_core::status::{AgentStatus, ClusterStatus};
use tokio::sync::{OnceCell, oneshot};

use super::fetch::look_into;
use super::ledger::{Intent, Ledger, Report};
use crate::agent::Agent;
use crate::backoff::backoff;
use crate::source::Source;
use crate::store::{Branch, Files, Interest, Stored};
use crate::vitals::Vitals;

const FIRST_RETRY: Duration = Duration::from_millis(500);

enum Request {
    Agent { source: Arc<Source>, errors: Vec<String> },
    MoveIn(oneshot::Sender<Result<()>>),
    Report(Arc<Report>),
    Forget(ClusterName),
    Intend(Box<Intent>, oneshot::Sender<Result<()>>),
    Proposals(String, Changes, oneshot::Sender<Result<()>>),
    Flush(oneshot::Sender<Result<()>>),
}

/// Each cluster's newest report, until it is committed.
#[derive(Clone, Default)]
struct Queued(Arc<Mutex<BTreeMap<ClusterName, Arc<Report>>>>);

impl Queued {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<ClusterName, Arc<Report>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Clone)]
pub struct Publisher {
    agent: Arc<Agent>,
    mirror: Mirror,
    queued: Queued,
    requests: mpsc::Sender<Request>,
    /// Set once nothing of ours is left on a branch that the status was on before.
    moved_in: Arc<OnceCell<()>>,
}

impl Publisher {
    pub fn spawn(agent: Arc<Agent>, mirror: Mirror) -> Self {
        let (requests, inbox) = mpsc::channel();
        let publisher = Self {
            agent: agent.clone(),
            mirror: mirror.clone(),
            queued: Queued::default(),
            requests,
            moved_in: Arc::default(),
        };
        let queued = publisher.queued.clone();
        std::thread::spawn(move || {
            let ledger = Ledger {
                config: &agent.config,
                mirror: &mirror,
                source: Arc::default(),
                errors: Vec::new(),
                overviews: Default::default(),
            };
            let vitals = &agent.vitals;
            Writer {
                ledger,
                queued,
                vitals,
                keyring: &agent.keyring,
                unwritten: BTreeMap::new(),
                sealed: BTreeSet::new(),
                has_fetched: false,
                failures: 0,
                push_at: Instant::now(),
            }
            .serve(&inbox);
        });
        publisher
    }

    /// The cluster's files, as they will be once everything queued is committed.
    pub async fn read(&self, name: &ClusterName, interest: Interest) -> Result<Stored> {
        self.moved_in.get_or_try_init(|| self.call(Request::MoveIn)).await?;
        // In this order, a report that is committed meanwhile is seen in one place or both.
        let queued = self.queued.lock().get(name).cloned();
        let (this, name) = (self.clone(), name.clone());
        let read = move || {
            let branch = Branch(this.mirror.local_tree(&this.agent.config.git.status_branch)?);
            let stored = branch.follower(&name, &interest);
            branch.0.iter().try_for_each(CommitTree::was_readable).map(|()| stored)
        };
        let mut stored = tokio::task::spawn_blocking(read).await??;
        if let Some(report) = queued {
            stored.status = Some(report.status.clone());
            stored.files.extend(
                report.files.iter().map(|(name, bytes)| (name.clone(), Fact::Present(bytes.clone()))),
            );
            stored.record = report.record.clone().map_or(stored.record, Fact::Present);
        }
        Ok(stored)
    }

    pub fn agent(&self, source: Arc<Source>, errors: Vec<String>) {
        self.ask(Request::Agent { source, errors });
    }

    /// Queues a commit, if the status, the record or a file means something else than what is `stored`.
    pub fn cluster(&self, stored: &Stored, record: Option<Record>, status: ClusterStatus, files: Files) {
        if !stored.is_reported_by(&self.agent.config.name, &status) {
            return;
        }
        let before = stored.record.present().cloned();
        let has_files = files.iter().all(|(name, bytes)| stored.file(name).present() == Some(bytes));
        if record == before
            && has_files
            && stored.status.as_ref().is_some_and(|previous| !status.is_news(previous))
        {
            return;
        }
        let report = Arc::new(Report { before, record, status, files });
        self.queued.lock().insert(report.status.name.clone(), report.clone());
        self.ask(Request::Report(report));
    }

    pub fn forget(&self, name: &ClusterName, stored: &Stored) {
        let takes_it =
            |other: &AgentStatus| other.agent != self.agent.config.name && other.clusters.contains(name);
        if stored.status.is_some() && !stored.agents.iter().any(takes_it) {
            self.ask(Request::Forget(name.clone()));
        }
    }

    /// Returns once the intent is on the remote. After an error it is either there or nowhere.
    pub async fn intend(&self, intent: Intent) -> Result<()> {
        self.call(|reply| Request::Intend(intent.into(), reply)).await
    }

    /// Returns once the pages are committed. They are pushed with the status.
    pub async fn proposals(&self, message: String, pages: Changes) -> Result<()> {
        self.call(|reply| Request::Proposals(message, pages, reply)).await
    }

    /// Returns once everything queued is on the remote.
    pub async fn flush(&self) -> Result<()> {
        self.call(Request::Flush).await
    }

    async fn call(&self, request: impl FnOnce(oneshot::Sender<Result<()>>) -> Request) -> Result<()> {
        let (reply, answer) = oneshot::channel();
        self.ask(request(reply));
        answer.await.context("the task that writes the status branch has died")?
    }

    fn ask(&self, request: Request) {
        if self.requests.send(request).is_err() {
            tracing::error!("the task that writes the status branch has died");
        }
    }
}

struct Writer<'a> {
    ledger: Ledger<'a>,
    queued: Queued,
    vitals: &'a Vitals,
    keyring: &'a Keyring,
    /// Each cluster's newest report that the disk has not taken, and the record that the oldest started from. They stay
    /// queued, so that passes go on from what they have learned.
    unwritten: BTreeMap<ClusterName, (Option<Record>, Arc<Report>)>,
    /// The encrypted files whose recipients have been seen to.
    sealed: BTreeSet<String>,
    /// Before the first fetch we do not know the branch, and a commit would start a second history.
    has_fetched: bool,
    failures: u32,
    push_at: Instant,
}

impl Writer<'_> {
    fn serve(mut self, inbox: &mpsc::Receiver<Request>) {
        let git = &self.ledger.config.git;
        // Waking this often also restores a branch that a fetch has found deleted.
        let idle = git.interval.min(git.heartbeat);
        loop {
            let pause =
                if self.failures > 0 { self.push_at.saturating_duration_since(Instant::now()) } else { idle };
            match inbox.recv_timeout(pause) {
                Ok(first) => {
                    std::iter::once(first).chain(inbox.try_iter()).for_each(|request| self.handle(request))
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            if Instant::now() >= self.push_at {
                let _ = self.catch_up();
            }
        }
    }

    fn handle(&mut self, request: Request) {
        let _busy = self.vitals.busy_with_git("writing the status", &self.ledger.config.git);
        let committed = match request {
            Request::MoveIn(reply) => return drop(reply.send(self.ledger.move_in())),
            Request::Agent { source, errors } => {
                (self.ledger.source, self.ledger.errors, self.has_fetched) = (source, errors, true);
                Ok(())
            }
            Request::Report(report) => {
                let name = report.status.name.clone();
                let before = self.unwritten.remove(&name).map_or_else(|| report.before.clone(), |it| it.0);
                self.unwritten.insert(name, (before, report));
                // `catch_up` tries again, and says why it cannot.
                return drop(self.write_reports());
            }
            Request::Forget(name) => self.write_reports().and_then(|()| self.ledger.forget(&name)),
            Request::Intend(intent, reply) => {
                return drop(reply.send(self.write_reports().and_then(|()| self.ledger.intend(&intent))));
            }
            Request::Proposals(message, pages, reply) => {
                return drop(reply.send(self.ledger.proposals(&message, pages)));
            }
            Request::Flush(reply) => return drop(reply.send(self.catch_up())),
        };
        if let Err(error) = committed {
            tracing::error!("cannot commit the status: {error:#}");
        }
    }

    fn write_reports(&mut self) -> Result<()> {
        while let Some(entry) = self.unwritten.first_entry() {
            let (before, report) = entry.get();
            match self.ledger.report(&Report { before: before.clone(), ..Report::clone(report) }) {
                Err(error) if is_the_disks(&error) => return Err(error),
                // The next pass finds its news missing, and reports it again.
                Err(error) => tracing::error!("cannot commit the status: {error:#}"),
                Ok(()) => {}
            }
            let (_, report) = entry.remove();
            self.queued.lock().retain(|_, newest| !Arc::ptr_eq(newest, &report));
        }
        Ok(())
    }

    fn bring_up_to_date(&mut self) -> Result<()> {
        self.ledger.move_in()?;
        self.write_reports()?;
        self.ledger.keep_up()?;
        self.ledger.reseal(self.keyring, &mut self.sealed)?;
        self.ledger.push()
    }

    fn catch_up(&mut self) -> Result<()> {
        if !self.has_fetched {
            return Ok(());
        }
        let _busy = self.vitals.busy_with_git("pushing the status", &self.ledger.config.git);
        let result = self.bring_up_to_date();
        self.vitals.readings().pushes.count(result.is_ok());
        self.vitals.readings().push_error =
            result.as_ref().err().map(|error| format!("cannot push the status: {error:#}"));
        match &result {
            Ok(()) if std::mem::take(&mut self.failures) > 0 => tracing::info!("the status is pushed again"),
            Ok(()) => {}
            Err(error) => {
                look_into(error, self.ledger.mirror, self.vitals);
                self.failures = self.failures.saturating_add(1);
                self.push_at =
                    Instant::now() + backoff(FIRST_RETRY, self.failures, self.ledger.config.git.interval);
                tracing::warn!("cannot push the status, which is kept and pushed later: {error:#}");
            }
        }
        result.context("cannot push the status")
    }
}

fn is_the_disks(error: &anyhow::Error) -> bool {
    use git::Error::{Damaged, Directory, DiskFull, Storage};
    matches!(error.downcast_ref(), Some(Damaged(_) | Directory { .. } | DiskFull | Storage(_)))
}
