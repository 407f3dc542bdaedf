//! The daemon: one task fetches git, one publishes status, and each cluster has its own, so that a stuck
//! cluster delays no other.

mod actions;
mod attempts;
mod claim;
mod cluster;
mod custody;
mod fetch;
mod lag;
mod ledger;
mod notifier;
mod pace;
mod proposals;
mod publish;
mod standing;
mod timing;
mod twin;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use futures::FutureExt;
use quorate_clients::git::Mirror;
use quorate_core::ids::ClusterName;
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

pub use self::actions::Actions;

use self::claim::Claim;
pub use self::claim::is_at_rest_in;
use self::fetch::Fetched;
pub use self::ledger::Intent;
use self::notifier::Notifier;
use self::proposals::Proposals;
pub use self::publish::Publisher;
use self::standing::{Standing, Update};
use crate::agent::{self, Agent};
use crate::store::Branch;

/// Where the git mirror is, under the state directory.
pub const MIRROR_DIR: &str = "git";
/// The target of the spans whose fields only the journal gets. On a terminal they would crowd every line.
pub const JOURNAL_FIELDS: &str = "journal";

/// With [`STOP_FLUSH`], under the 5 s within which SIGTERM is promised to work. What is cut short is safe to cut.
const STOP_GRACE: Duration = Duration::from_secs(2);
const STOP_FLUSH: Duration = Duration::from_secs(2);
/// How long `run --once` waits for its notifications. One that is retried to the last takes a minute or two.
const LAST_DELIVERIES: Duration = Duration::from_mins(2);

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Forever,
    /// Until no cluster can get any further by itself.
    Once,
}

/// How a run ended.
pub struct Ending {
    /// Whether every cluster matches the commit, and every manifest is valid.
    pub converged: bool,
    /// What went wrong with git, if the last fetch or push failed.
    pub git_error: Option<anyhow::Error>,
    pub mirror: Mirror,
}

/// Holds the state directory.
pub struct Daemon {
    successors: watch::Sender<Arc<Agent>>,
    mirror: Mirror,
    claim: Claim,
}

/// The tasks that serve one config.
struct Supervisor {
    agent: Arc<Agent>,
    mirror: Mirror,
    publisher: Publisher,
    fetched: watch::Receiver<Fetched>,
    fetcher: JoinHandle<()>,
    actions: Actions,
    notifier: Notifier,
    deliveries: TaskTracker,
    stop: CancellationToken,
    tasks: JoinSet<()>,
    standings: BTreeMap<ClusterName, Option<Update>>,
    /// When a cluster last came to rest.
    last_arrival: Instant,
}

pub async fn run(agent: Agent, mode: Mode, interrupt: impl Future<Output = ()>) -> Result<Ending> {
    Daemon::open(agent)?.run(mode, interrupt).await
}

impl Daemon {
    /// Calls nobody.
    pub fn open(agent: Agent) -> Result<Self> {
        let claim = Claim::on(&agent.config.state_dir)?;
        Ok(Self { mirror: open_mirror(&agent)?, successors: watch::Sender::new(agent.into()), claim })
    }

    /// An agent that is sent here takes over as soon as no action is under way.
    pub fn successors(&self) -> watch::Sender<Arc<Agent>> {
        self.successors.clone()
    }

    pub async fn run(mut self, mode: Mode, interrupt: impl Future<Output = ()>) -> Result<Ending> {
        let (mut successors, mut interrupt) = (self.successors.subscribe(), std::pin::pin!(interrupt));
        let mut supervisor = Supervisor::start(successors.borrow().clone(), self.mirror, TaskTracker::new());
        loop {
            let actions = supervisor.actions.clone();
            let reload = async {
                let _ = successors.changed().await;
                actions.close_when_idle().await;
            };
            tokio::select! {
                finished = supervisor.supervise(mode) => {
                    let ending = supervisor.end(Duration::MAX).await;
                    return finished.map(|()| ending);
                }
                () = &mut interrupt => break,
                () = reload => {}
                never = self.claim.keep() => match never {},
            }
            tokio::select! {
                next = supervisor.hand_over(&mut successors) => supervisor = next,
                () = &mut interrupt => break,
            }
        }
        Ok(supervisor.end(STOP_FLUSH).await)
    }
}

fn open_mirror(agent: &Agent) -> Result<Mirror> {
    Ok(Mirror::open(&agent.config.state_dir.join(MIRROR_DIR), agent::remote(&agent.config.git))?)
}

impl Supervisor {
    fn start(agent: Arc<Agent>, mirror: Mirror, deliveries: TaskTracker) -> Self {
        let (fetcher, fetched) = fetch::spawn(agent.clone(), mirror.clone());
        Self {
            notifier: Notifier::spawn(&agent, &deliveries),
            deliveries,
            publisher: Publisher::spawn(agent.clone(), mirror.clone()),
            agent,
            mirror,
            fetched,
            fetcher,
            actions: Actions::default(),
            stop: CancellationToken::new(),
            tasks: JoinSet::new(),
            standings: BTreeMap::new(),
            last_arrival: Instant::now(),
        }
    }

    /// A reload is a restart that cuts no action short, so whatever is safe across a restart is safe across it.
    async fn hand_over(&mut self, successors: &mut watch::Receiver<Arc<Agent>>) -> Self {
        self.fetcher.abort();
        self.tasks.shutdown().await;
        // What cannot be pushed is committed all the same, and the successor pushes it.
        let _ = self.publisher.flush().await;
        let (agent, vitals) = (successors.borrow_and_update().clone(), &self.agent.vitals);
        vitals.readings().is_reloading = false;
        let mirror = if agent.config.git == self.agent.config.git {
            Ok(self.mirror.clone())
        } else {
            let agent = agent.clone();
            let opened = tokio::task::spawn_blocking(move || open_mirror(&agent)).await;
            opened.unwrap_or_else(|died| Err(died.into()))
        };
        match mirror {
            Ok(mirror) => {
                vitals.readings().reloads.count(true);
                tracing::info!("the config is reloaded");
                Self::start(agent, mirror, self.deliveries.clone())
            }
            Err(error) => {
                vitals.refuse_reload(&error);
                Self::start(self.agent.clone(), self.mirror.clone(), self.deliveries.clone())
            }
        }
    }

    async fn end(mut self, flush_limit: Duration) -> Ending {
        self.fetcher.abort();
        self.stop.cancel();
        let _ =
            tokio::time::timeout(STOP_GRACE, async { while self.tasks.join_next().await.is_some() {} }).await;
        self.tasks.abort_all();
        let converged = self.has_converged();
        drop(self.notifier);
        self.deliveries.close();
        let (flushed, delivered) = tokio::join!(
            tokio::time::timeout(flush_limit, self.publisher.flush()),
            tokio::time::timeout(flush_limit.min(LAST_DELIVERIES), self.deliveries.wait()),
        );
        if delivered.is_err() {
            tracing::warn!("some notifications are not delivered, and are dropped");
        }

        let fetch_error = self.fetched.borrow().error.clone().map(|error| anyhow!(error));
        let push_error = flushed
            .unwrap_or_else(|_| Err(anyhow!("the status is not pushed yet; the next run pushes it")))
            .err();
        Ending { converged, git_error: fetch_error.or(push_error), mirror: self.mirror }
    }

    async fn supervise(&mut self, mode: Mode) -> Result<()> {
        let (updates, mut inbox) = mpsc::unbounded_channel();
        let mut refusal = self.agent.vitals.refusal.subscribe();
        let (agent, mirror, publisher) = (self.agent.clone(), self.mirror.clone(), self.publisher.clone());
        let proposals = || Proposals::new(agent.clone(), mirror.clone(), publisher.clone());
        if mode == Mode::Forever {
            let planning = self.stop.clone().run_until_cancelled_owned(proposals().run(self.fetched.clone()));
            self.tasks.spawn(planning.map(drop));
        }
        loop {
            tokio::select! {
                changed = self.fetched.changed() => {
                    changed.context("the task that fetches git has died")?;
                    self.take_in(&updates);
                }
                Ok(()) = refusal.changed() => self.take_in(&updates),
                Some(update) = inbox.recv() => {
                    let standing = update.standing;
                    let earlier = self.standings.insert(update.cluster.clone(), Some(update)).flatten();
                    if mode == Mode::Once && standing == Standing::Converged && earlier.is_none_or(|it| it.standing != standing) {
                        // What it has soaked must be on the branch before a follower's look can count.
                        let _ = self.publisher.flush().await;
                        self.last_arrival = Instant::now();
                    }
                }
                // Better to exit, and be restarted, than to leave one cluster unattended.
                Some(ended) = self.tasks.join_next() => ended.context("a cluster's task has died")?,
            }
            if mode == Mode::Once && self.has_settled() {
                let fetched = self.fetched.borrow().clone();
                proposals().refresh(&fetched).await;
                return Ok(());
            }
        }
    }

    /// Reports a fetch, and gives a task to each cluster that has none.
    fn take_in(&mut self, updates: &mpsc::UnboundedSender<Update>) {
        let fetched = self.fetched.borrow_and_update().clone();
        let Some(source) = &fetched.source else { return };
        let mut errors = fetched.errors(&self.agent.config);
        errors.extend(self.agent.vitals.refusal.borrow().clone());
        self.publisher.agent(source.clone(), errors);
        // With a damaged mirror the fetch fails too, and the one that mends it leads here again.
        let branch = Branch(self.mirror.local_tree(&self.agent.config.git.status_branch).unwrap_or_default());
        let config = &self.agent.config;
        let was_ours = |name: &ClusterName| match branch.cluster(name).record.present() {
            Some(record) => record.owner == config.name,
            None => config.clusters.0.is_empty(),
        };
        let asked = Instant::now();
        for name in source.names().cloned().chain(branch.names().into_iter().filter(was_ours)) {
            if self.standings.contains_key(&name) {
                continue;
            }
            self.standings.insert(name.clone(), None);
            let span = tracing::info_span!("cluster", name = %name);
            let task = cluster::Task::new(
                name,
                self.agent.clone(),
                self.mirror.clone(),
                self.publisher.clone(),
                self.actions.clone(),
                self.notifier.clone(),
            );
            self.tasks.spawn(
                task.run(asked, self.fetched.clone(), updates.clone(), self.stop.clone()).instrument(span),
            );
        }
        let mut readings = self.agent.vitals.readings();
        readings.revision.clone_from(&source.revision);
        readings.clusters.retain(|name, _| self.standings.contains_key(name));
    }

    /// Whether every cluster has reported on the newest commit, and as `accept` likes.
    fn all_stand(&self, accept: impl Fn(&Update) -> bool) -> bool {
        let revision = self.fetched.borrow().source.as_ref().and_then(|source| source.revision.clone());
        let reported = |update: &Update| update.revision == revision && accept(update);
        self.standings.values().all(|update| update.as_ref().is_some_and(reported))
    }

    fn has_settled(&self) -> bool {
        // A commit that has not been taken in may bring clusters that have no task yet.
        !self.fetched.has_changed().unwrap_or(false)
            && self.all_stand(|update| match update.standing {
                Standing::Working => false,
                Standing::Following => update.began > self.last_arrival,
                Standing::Converged | Standing::Stuck => true,
            })
    }

    fn has_converged(&self) -> bool {
        let valid = self.fetched.borrow().source.as_ref().is_some_and(|source| {
            source.revision.is_some() && source.refusal.is_none() && source.repository.invalid.is_empty()
        });
        valid && self.all_stand(|update| update.standing == Standing::Converged)
    }
}
