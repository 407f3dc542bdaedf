//! One cluster's loop: observe, plan, publish, act, and again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::join_all;
use jiff::Timestamp;
use quorate_clients::git::Mirror;
use quorate_core::desired::Cluster;
use quorate_core::ids::ClusterName;
use quorate_core::notice::{self, Event};
use quorate_core::plan::{Action, Desired, Next, Plan, Report, Subject};
use quorate_core::record::Record;
use quorate_core::render::ansible;
use quorate_core::status::{self, ClusterStatus, Phase};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

use super::actions::Actions;
use super::attempts::Attempts;
use super::fetch::{Fetched, look_into};
use super::lag::Lag;
use super::notifier::Notifier;
use super::pace::{Pace, next_beat};
use super::standing::{Patience, Standing, Update};
use super::timing::Timing;
use super::twin::Twin;
use super::{JOURNAL_FIELDS, Publisher};
use crate::agent::Agent;
use crate::backoff::backoff;
use crate::clock::Moment;
use crate::execute::Executor;
use crate::observe::Memory;
use crate::source::{Listing, Source};
use crate::store::{Files, Interest, Stored};
use crate::survey::{self, Survey, survey};
use crate::vitals::ClusterReadings;

/// A commit's news for one cluster need not queue behind the looks at all those that it leaves as they were.
const GIVING_WAY: Duration = Duration::from_millis(250);
/// After a pass that has failed, perhaps with a node in mid-turn.
const FIRST_RETRY: Duration = Duration::from_millis(500);
/// Many times what it takes for every endpoint, node and check to time out in turn.
const SURVEY_LIMIT: Duration = Duration::from_mins(30);
/// A migration may take an hour, after a wait for the storage. The credentials of a pass last no longer than this.
const ACTION_LIMIT: Duration = Duration::from_hours(6);

pub struct Task {
    name: ClusterName,
    agent: Arc<Agent>,
    mirror: Mirror,
    publisher: Publisher,
    actions: Actions,
    notifier: Notifier,
    /// The last pass's news, which the next finds again if the status could not be committed.
    last_news: Vec<Event>,
    memory: Memory,
    attempts: Attempts,
    patience: Patience,
    lag: Lag,
    timing: Timing,
    twin: Twin,
    /// The last valid manifest, while the newest commit has none.
    frozen: Option<Cluster>,
    /// What the last plan was doing or waiting for.
    last_lines: Vec<String>,
    pace: Pace,
}

impl Task {
    pub fn new(
        name: ClusterName,
        agent: Arc<Agent>,
        mirror: Mirror,
        publisher: Publisher,
        actions: Actions,
        notifier: Notifier,
    ) -> Self {
        Self {
            name,
            agent,
            mirror,
            publisher,
            actions,
            notifier,
            last_news: Vec::new(),
            memory: Memory::default(),
            attempts: Attempts::default(),
            patience: Patience::new(),
            lag: Lag::default(),
            timing: Timing::default(),
            twin: Twin::default(),
            frozen: None,
            last_lines: Vec::new(),
            pace: Pace::default(),
        }
    }

    /// `asked` is when its first pass was called for.
    pub async fn run(
        mut self,
        mut asked: Instant,
        mut fetched: watch::Receiver<Fetched>,
        updates: mpsc::UnboundedSender<Update>,
        stop: CancellationToken,
    ) {
        let (mut revision, mut failures) = (None, 0u32);
        let (started, drift_interval) = (self.agent.started, self.agent.config.drift_interval);
        while !stop.is_cancelled() {
            let source = fetched.borrow_and_update().source.clone().unwrap_or_default();
            if std::mem::replace(&mut revision, source.revision.clone()) != revision {
                // A commit may be the cure for whatever kept failing.
                (self.attempts, self.patience, self.pace) =
                    (Attempts::default(), Patience::new(), Pace::default());
            }
            let commit = revision.as_ref().map(tracing::field::display);
            let span =
                tracing::info_span!(target: JOURNAL_FIELDS, "pass", cluster = %self.name, revision = commit);
            let passed = self.pass(&source, Moment::at(asked)).instrument(span.clone()).await;
            span.in_scope(|| self.note_outcome(passed.as_ref().err()));
            failures = if passed.is_ok() { 0 } else { failures.saturating_add(1) };
            let retry = backoff(FIRST_RETRY, failures, drift_interval);
            let (standing, pause) = passed.unwrap_or((Standing::Stuck, retry));
            let _ = updates.send(Update {
                cluster: self.name.clone(),
                revision: revision.clone(),
                standing,
                began: asked,
            });
            let due = if pause < drift_interval {
                Instant::now() + pause
            } else {
                next_beat(started, drift_interval)
            };
            asked = tokio::select! {
                () = tokio::time::sleep_until(due.into()) => due,
                Ok(()) = fetched.changed() => {
                    let manifest = |source: &Source| source.repository.clusters.get(&self.name).cloned();
                    let is_as_it_was = fetched.borrow().source.as_deref().and_then(manifest) == manifest(&source);
                    let gives_way = is_as_it_was && standing == Standing::Converged;
                    let due = if gives_way { next_beat(started, GIVING_WAY) + GIVING_WAY } else { Instant::now() };
                    tokio::time::sleep_until(due.into()).await;
                    due
                }
                () = self.pace.knock() => Instant::now(),
                () = self.memory.addons.news() => Instant::now(),
                () = self.memory.outside.news() => Instant::now(),
                () = stop.cancelled() => return,
            };
        }
    }

    fn note_outcome(&self, error: Option<&anyhow::Error>) {
        error.inspect(|error| look_into(error, &self.mirror, &self.agent.vitals));
        let (error, mut earlier) = (error.map(|error| format!("{error:#}")), None);
        self.measure(|readings| {
            readings.passes.count(error.is_none());
            earlier = std::mem::replace(&mut readings.error, error.clone());
        });
        if let Some(error) = error.filter(|error| Some(error) != earlier.as_ref()) {
            tracing::error!("{error}");
        }
    }

    async fn pass(&mut self, source: &Source, asked: Moment) -> Result<(Standing, Duration)> {
        let vitals = self.agent.vitals.clone();
        let surveying = vitals.busy(format!("observing {}", self.name), SURVEY_LIMIT);
        let drift_interval = self.agent.config.drift_interval;
        // The last valid manifest may have asked for the cluster's end.
        let unknown = || Interest { follows: Vec::new(), in_dependents: true };
        let interest = source.repository.clusters.get(&self.name).map_or_else(unknown, survey::interest);
        let stored = self.publisher.read(&self.name, interest).await?;
        let listing = source.listing(&self.name, stored.record.present());
        if matches!(listing, Listing::Missing) && stored.record.is_absent() {
            self.publisher.forget(&self.name, &stored);
            self.measure(|readings| *readings = ClusterReadings::default());
            return Ok((Standing::Converged, drift_interval));
        }
        let Some(desired) = self.desired(source, &listing, &stored)? else {
            let status = ClusterStatus::unobserved(self.name.clone(), stored.status.as_ref());
            self.report(
                &stored,
                stored.record.present().cloned(),
                explained(status, source, &listing),
                Files::new(),
            );
            return Ok((Standing::Stuck, drift_interval));
        };

        let mut survey = survey(&self.agent, &desired, &stored, &mut self.memory, asked).await?;
        self.twin.look(&self.agent.config, &survey.observed);
        let is_behind =
            || self.lag.is_behind(&self.agent.config, &self.mirror, source, &stored, &survey.observed);
        if tokio::task::block_in_place(is_behind)? {
            return Ok((Standing::Stuck, drift_interval));
        }
        self.timing.discount_jumps(&desired, &mut survey);
        let due = self.attempts.due(&mut survey.plan);
        let status = status::assess(
            &desired,
            &survey.observed,
            &survey.plan,
            stored.status.as_ref(),
            survey.at.time(),
        );
        if let Some(ids) = survey.observed.snapshots.present() {
            self.measure(|readings| readings.last_snapshot = ids.iter().map(|id| id.time()).max());
        }
        let is_ready = status.phase == Phase::Ready && survey.plan.steps.is_empty();
        self.publish(&stored, &desired, &survey, explained(status, source, &listing));
        let standing = self.patience.judge(&survey.plan, desired.cluster.rollout.node_timeout);
        let has_changed = self.narrate(&survey.plan);
        let pause =
            self.pace.pause_after(&survey.plan, &survey.observed, has_changed, asked.steady().elapsed());
        if !due.is_empty() {
            drop(surveying);
            let _acting = self.actions.begin().await;
            let limit = ACTION_LIMIT.saturating_add(desired.cluster.rollout.node_timeout);
            let _busy = vitals.busy(format!("acting on {}", self.name), limit);
            self.act(&desired, &stored, &survey, due).await;
            return Ok((Standing::Working, Duration::ZERO));
        }
        let pause = if is_ready { drift_interval } else { pause };
        Ok((standing, self.attempts.soonest().map_or(pause, |soonest| soonest.min(pause))))
    }

    /// The manifest to plan by. Without a valid one it is the last that was, so that a turn in flight can finish.
    fn desired(
        &mut self,
        source: &Source,
        listing: &Listing<'_>,
        stored: &Stored,
    ) -> Result<Option<Desired>> {
        let (cluster, frozen) = match (listing, stored.record.present()) {
            (Listing::Valid(cluster), _) => {
                self.frozen = None;
                (Some((*cluster).clone()), false)
            }
            (_, Some(record)) if self.frozen.is_none() => {
                let last_valid = || Source::last_valid(&self.mirror, &self.agent.config, &self.name, record);
                self.frozen = tokio::task::block_in_place(last_valid);
                (self.frozen.clone(), true)
            }
            _ => (self.frozen.clone(), true),
        };
        let revision = if frozen {
            stored.record.present().and_then(|it| it.revision.clone())
        } else {
            source.revision.clone()
        };
        cluster
            .map(|cluster| survey::desired(&self.agent, &self.mirror, cluster, revision, frozen, stored))
            .transpose()
    }

    fn publish(&mut self, stored: &Stored, desired: &Desired, survey: &Survey, status: ClusterStatus) {
        let Survey { plan, observed, .. } = survey;
        // Another agent's cluster is for that agent to report on.
        if plan.record.as_ref().is_none_or(|record| record.owner == self.agent.config.name) {
            let files = ansible::files(&desired.cluster, plan.record.as_ref(), observed.secrets.present());
            let files = files.into_iter().map(|(name, text)| (name.to_owned(), text.into_bytes())).collect();
            self.report(stored, plan.record.clone(), status, files);
        }
    }

    fn report(&mut self, stored: &Stored, record: Option<Record>, mut status: ClusterStatus, files: Files) {
        if !self.agent.channels.is_empty() {
            let rollout = record.as_ref().and_then(|record| record.rollout.as_ref());
            let held_after = self.agent.config.monitoring.notify_held_after;
            let (notices, notified) =
                notice::news(stored.status.as_ref(), &status, rollout, held_after, Timestamp::now());
            notices
                .iter()
                .filter(|it| !self.last_news.contains(&it.event))
                .for_each(|it| self.notifier.send(it));
            (self.last_news, status.notified) = (notices.iter().map(|it| it.event).collect(), notified);
        }
        self.twin.warn(&self.agent.config, stored.status.as_ref(), &mut status);
        self.measure(|readings| readings.status = Some(status.clone()));
        self.publisher.cluster(stored, record, status, files);
    }

    fn measure(&self, note: impl FnOnce(&mut ClusterReadings)) {
        note(self.agent.vitals.readings().clusters.entry(self.name.clone()).or_default());
    }

    /// Logs what the plan has begun to wait for, and says whether anything differs from the last.
    fn narrate(&mut self, plan: &Plan) -> bool {
        let mut lines = Vec::new();
        for step in &plan.steps {
            let who = prefix(&step.subject);
            let line = match &step.next {
                Next::Do(action) => format!("{who}{action}"),
                Next::Wait(until) => format!("{who}waiting for {}", until.0),
                Next::Held(hold) => format!("{who}held: {hold}"),
                Next::After(_) => continue,
            };
            let _span = about(&step.subject).entered();
            match &step.next {
                _ if self.last_lines.contains(&line) => {}
                Next::Held(_) => tracing::warn!("{line}"),
                Next::Wait(_) => tracing::info!("{line}"),
                Next::Do(_) | Next::After(_) => {}
            }
            lines.push(line);
        }
        std::mem::replace(&mut self.last_lines, lines) != self.last_lines
    }

    async fn act(
        &mut self,
        desired: &Desired,
        stored: &Stored,
        survey: &Survey,
        due: Vec<(Subject, Box<Action>)>,
    ) {
        let (record, links) = (survey.plan.record.as_ref(), &survey.links);
        let executor = Executor {
            actions: &self.actions,
            agent: &self.agent,
            desired,
            record,
            links,
            stored,
            publisher: &self.publisher,
            observed_at: survey.at,
        };
        let mut runs = Vec::new();
        for (subject, action) in &due {
            about(subject).in_scope(|| tracing::info!("{}{action}", prefix(subject)));
            runs.push(executor.run(action).instrument(about(subject)));
        }
        let results = join_all(runs).await;
        self.memory.forget_snapshots();
        for ((subject, action), result) in due.into_iter().zip(results) {
            if let Err(error) = &result {
                about(&subject)
                    .in_scope(|| tracing::warn!("{}could not {action}: {error:#}", prefix(&subject)));
            }
            self.measure(|readings| readings.actions.count(result.is_ok()));
            self.twin.note(&result);
            self.attempts.note(subject, &action, &result);
        }
    }
}

fn about(subject: &Subject) -> Span {
    tracing::info_span!(target: JOURNAL_FIELDS, "step", node = subject.node().map(tracing::field::display))
}

fn prefix(subject: &Subject) -> String {
    subject.node().map(|node| format!("{node}: ")).unwrap_or_default()
}

/// The status with what the newest commit says of the cluster, when that is not a valid manifest.
fn explained(status: ClusterStatus, source: &Source, listing: &Listing) -> ClusterStatus {
    let (phase, message) = match listing {
        Listing::Valid(_) => return status,
        Listing::Invalid(problems) => {
            (Phase::Invalid, problems.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))
        }
        Listing::Missing if source.others.contains(&status.name) => {
            return status.relabelled(source.revision.clone());
        }
        Listing::Refused(refusal) => (Phase::Invalid, (*refusal).to_owned()),
        Listing::Missing => (Phase::Orphaned, Report::ORPHANED.to_owned()),
    };
    ClusterStatus { phase, message, attempted_revision: source.revision.clone(), ..status }
}
