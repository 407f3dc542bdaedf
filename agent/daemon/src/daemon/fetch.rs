//! The task that follows the repository.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use quorate_clients::git::{self, Mirror};
use quorate_core::config::Config;
use quorate_core::ids::HostName;
use quorate_core::status::CANNOT_FETCH;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::agent::Agent;
use crate::backoff::backoff;
use crate::source::Source;
use crate::store::Branch;
use crate::trust;
use crate::vitals::Vitals;

const FIRST_RETRY: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Fetched {
    /// The newest commit that we have. `None` until there has been one good fetch, in this run or an earlier.
    pub source: Option<Arc<Source>>,
    /// A change of these wakes the clusters, as a commit does.
    pub drained: BTreeSet<HostName>,
    /// Why the last fetch failed.
    pub error: Option<String>,
}

impl Fetched {
    /// For the agent's status.
    pub fn errors(&self, config: &Config) -> Vec<String> {
        let source = self.source.iter();
        let problems =
            source.clone().flat_map(|source| source.repository.problems()).map(ToString::to_string);
        let refusal = source.clone().filter_map(|source| Some(source.refusal.as_ref()?.to_string()));
        let no_branch =
            source.filter(|source| source.revision.is_none() && source.refusal.is_none()).map(|_| {
                format!("the repository has no branch {}; push one, or correct git.branch", config.git.branch)
            });
        self.error.iter().cloned().chain(refusal).chain(no_branch).chain(problems).collect()
    }
}

/// The receiver sees a change after the first try, and whenever the commit or the error is another.
pub fn spawn(agent: Arc<Agent>, mirror: Mirror) -> (JoinHandle<()>, watch::Receiver<Fetched>) {
    let (sender, receiver) = watch::channel(Fetched::default());
    let task = async move {
        let (config, pushed) = (&agent.config.git, agent.vitals.pushed.clone());
        let _watchers = [&config.branch, &config.status_branch].map(|branch| {
            let wake = pushed.clone();
            git::watch(&config.url.to_string(), branch, move || wake.notify_one())
        });
        let mut failures = 0;
        loop {
            let (vitals, busy) = (&agent.vitals, agent.vitals.busy_with_git("fetching git", config));
            let (agent, mirror, last) = (agent.clone(), mirror.clone(), sender.borrow().clone());
            let Ok(next) = tokio::task::spawn_blocking(move || fetch(&agent.config, &mirror, &last)).await
            else {
                return;
            };
            drop(busy);
            vitals.readings().fetches.count(next.error.is_none());
            vitals.readings().fetch_error.clone_from(&next.error);
            failures = if next.error.is_some() { failures + 1 } else { 0 };
            sender.send_if_modified(|last| std::mem::replace(last, next) != *last);
            let pause =
                if failures == 0 { config.interval } else { backoff(FIRST_RETRY, failures, config.interval) };
            let _ = tokio::time::timeout(pause, pushed.notified()).await;
        }
    };
    (tokio::spawn(task), receiver)
}

/// Has the mirror looked over at once, if damage to it would explain this error.
pub fn look_into(error: &anyhow::Error, mirror: &Mirror, vitals: &Vitals) {
    if hints_at_damage(error) {
        mirror.doubt();
        vitals.pushed.notify_one();
    }
}

fn hints_at_damage(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(git::Error::hints_at_damage)
}

fn fetch(config: &Config, mirror: &Mirror, last: &Fetched) -> Fetched {
    // The status branch comes along, so that no commit is ever planned against a record that we have not seen.
    let fetched = mirror.fetch(&[&config.git.branch, &config.git.status_branch]);
    let source = load(config, mirror, last, fetched.is_ok());
    if source.as_ref().is_err_and(hints_at_damage) {
        mirror.doubt();
    }
    if let Err(error) = fetched.as_ref().map_or(Ok(()), |_| mirror.tidy()) {
        tracing::warn!("cannot pack the git mirror: {error}");
    }
    let error = fetched.err().map(anyhow::Error::from).into_iter();
    let (source, error) = match source {
        Ok(source) => (source, error.last()),
        Err(unreadable) => (last.source.clone(), error.chain([unreadable]).next()),
    };
    let error = error.map(|error| format!("{CANNOT_FETCH}: {error}"));
    match &error {
        Some(error) if last.error.as_ref() != Some(error) => tracing::warn!("{error}"),
        None if last.error.is_some() => tracing::info!("git answers again"),
        _ => {}
    }
    let drained = mirror
        .local_tree(&config.git.status_branch)
        .ok()
        .and_then(|tree| Branch(tree).drained(&config.name).ok());
    Fetched { source, drained: drained.unwrap_or_default(), error }
}

fn load(config: &Config, mirror: &Mirror, last: &Fetched, is_fresh: bool) -> Result<Option<Arc<Source>>> {
    let head = mirror.head(&config.git.branch)?;
    if head.is_none() && !is_fresh {
        return Ok(last.source.clone());
    }
    // Even for the same head, since the keys may have changed.
    let choice = trust::choose(mirror, config, head)?;
    choice.revision.iter().try_for_each(|revision| mirror.accept(&config.git.branch, revision))?;
    if last.source.as_ref().is_some_and(|it| it.revision == choice.revision && it.refusal == choice.refusal) {
        return Ok(last.source.clone());
    }
    let source = Source::chosen(mirror, config, choice)?;
    match (&source.refusal, &source.revision) {
        (Some(refusal), _) => tracing::error!("{refusal}"),
        (None, Some(revision)) => tracing::info!("{} is at {}", config.git.branch, revision.short()),
        (None, None) => tracing::warn!("the repository has no branch {} yet", config.git.branch),
    }
    source.repository.problems().for_each(|problem| tracing::error!("{problem}"));
    Ok(Some(source.into()))
}
