//! The task that keeps a plan for each unmerged branch on the status branch.
//!
//! It has a mirror of its own, so a branch's commits are never where a cluster could be planned from them, and
//! a slow fetch of one keeps no cluster waiting. It takes one branch at a time, and is given no executor.

mod forecast;
mod pages;
mod trial;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use quorate_clients::git::{Changes, Mirror};
use quorate_core::ids::Revision;
use quorate_core::proposal::{self, Outcome, Stamp};
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use self::pages::Pages;
use self::trial::{Trial, Workshop};
use super::Publisher;
use super::fetch::Fetched;
use crate::agent::Agent;
use crate::backoff::backoff;
use crate::source::Source;
use crate::store::Branch;

/// Twice what Renovate keeps open by default.
const MAX_PROPOSALS: usize = 20;
/// Each branch that matches costs a look at the history, merged or not.
const MAX_BRANCHES: usize = 500;
/// Between tries at a plan that something unreachable has left incomplete.
const MAX_RETRY: Duration = Duration::from_mins(15);

pub struct Proposals {
    agent: Arc<Agent>,
    /// The agent's own, which is only read.
    mirror: Mirror,
    publisher: Publisher,
    workshop: Workshop,
    tried: BTreeMap<String, Tried>,
    /// What was last logged, so that it is logged once.
    complaint: Option<String>,
}

struct Tried {
    stamp: Stamp,
    result: Try,
}

#[derive(Clone, Copy, PartialEq)]
enum Try {
    Planned,
    Merged,
    Incomplete { tries: u32, again_at: Instant },
}

impl Proposals {
    pub fn new(agent: Arc<Agent>, mirror: Mirror, publisher: Publisher) -> Self {
        let workshop = Workshop::new(agent.clone());
        Self { agent, mirror, publisher, workshop, tried: BTreeMap::new(), complaint: None }
    }

    pub async fn run(mut self, mut fetched: watch::Receiver<Fetched>) {
        while let Ok(Ok(())) | Err(_) =
            tokio::time::timeout(self.agent.config.git.interval, fetched.changed()).await
        {
            let now = fetched.borrow_and_update().clone();
            self.refresh(&now).await;
        }
    }

    /// Brings every page up to date. Nothing that goes wrong here is the agent's error.
    pub async fn refresh(&mut self, fetched: &Fetched) {
        let Some(source) = fetched.source.as_ref().filter(|_| fetched.error.is_none()) else { return };
        let complaint = self.round(source).await.unwrap_or_else(|error| Some(format!("{error:#}")));
        if let Some(complaint) = complaint.as_ref().filter(|_| complaint != self.complaint) {
            tracing::warn!("proposals: {complaint}");
        }
        self.complaint = complaint;
    }

    /// Says which branches it has passed over.
    async fn round(&mut self, source: &Source) -> Result<Option<String>> {
        let Some(base) = source.revision.clone() else { return Ok(None) };
        let (agent, mirror, applied) = (self.agent.clone(), self.mirror.clone(), base.clone());
        let (mut open, pages, statuses) = spawn_blocking(move || {
            let branch = Branch(mirror.local_tree(&agent.config.git.status_branch)?);
            let pages = Pages::read(&agent.config, &branch);
            let open = unmerged(&agent, &mirror, &applied)?;
            let statuses = if open.is_empty() { Vec::new() } else { branch.statuses() };
            anyhow::Ok((open, pages, statuses))
        })
        .await??;
        let is_behind = |name: &&_| {
            !statuses.iter().any(|it| it.name == **name && it.applied_revision.as_ref() == Some(&base))
        };
        let behind = source.repository.clusters.keys().filter(is_behind).cloned().collect();
        let template = Stamp { agent: self.agent.config.name.clone(), head: base.clone(), base, behind };

        self.tried.retain(|branch, tried| {
            open.iter().any(|(name, head)| {
                name == branch && tried.stamp == Stamp { head: head.clone(), ..template.clone() }
            })
        });
        open.retain(|(branch, _)| self.tried.get(branch).is_none_or(|tried| tried.result != Try::Merged));
        // A branch that has a page keeps it, however many come after.
        open.sort_by_key(|(branch, _)| (!pages::can_name(branch), pages.of(branch).is_none()));
        let room = open.iter().take(MAX_PROPOSALS).filter(|(branch, _)| pages::can_name(branch)).count();
        let passed_over = open.split_off(room);

        let stale = pages.branches().filter(|branch| !open.iter().any(|(name, _)| name == *branch));
        let removals: Changes = stale.map(|branch| (pages.path(branch), None)).collect();
        if !removals.is_empty() {
            self.publisher
                .proposals("proposals: remove the plans of closed branches".to_owned(), removals)
                .await?;
        }
        for (branch, head) in open {
            let (stamp, page) = (Stamp { head, ..template.clone() }, pages.of(&branch));
            let is_due = match self.tried.get(&branch).map(|tried| tried.result) {
                Some(Try::Incomplete { again_at, .. }) => Instant::now() >= again_at,
                // Another stamp is that of a second agent, which will come to the same commits.
                Some(_) => page.is_none(),
                None => true,
            };
            if is_due && !page.is_some_and(|page| stamp.is_on(page)) {
                self.plan(branch, stamp, &pages).await?;
            }
        }
        Ok(passed_over.first().map(|(first, _)| {
            format!(
                "{} and {} more are not planned: there is room for {MAX_PROPOSALS} branches, with names of \
                 letters, digits and `{}`",
                first.escape_debug(),
                passed_over.len() - 1,
                pages::PUNCTUATION
            )
        }))
    }

    async fn plan(&mut self, branch: String, stamp: Stamp, pages: &Pages) -> Result<()> {
        let (outcome, is_final) = match self.workshop.trial(&branch, &stamp).await {
            Ok(Trial::Merged) => (None, true),
            Ok(Trial::Refused(why)) => (Some(Outcome::Unplanned(why)), true),
            Ok(Trial::Loaded(comparison)) => {
                let (outcome, is_final) =
                    forecast::of(&self.agent, &self.publisher, &stamp, &comparison).await;
                (Some(outcome), is_final)
            }
            Err(error) => (Some(Outcome::Unplanned(vec![format!("{error:#}")])), false),
        };
        let page = outcome.map(|outcome| proposal::page(&branch, &stamp, &outcome, is_final));
        let result = match (&page, self.tried.get(&branch).map(|tried| tried.result)) {
            (None, _) => Try::Merged,
            _ if is_final => Try::Planned,
            (_, earlier) => {
                let tries = if let Some(Try::Incomplete { tries, .. }) = earlier { tries + 1 } else { 1 };
                let pause = backoff(self.agent.config.git.interval, tries, MAX_RETRY);
                Try::Incomplete { tries, again_at: Instant::now() + pause }
            }
        };
        // Causes vary from try to try, and only the first is worth a commit.
        let is_repeat = matches!(result, Try::Incomplete { tries: 2.., .. });
        if page.as_deref() != pages.of(&branch) && !is_repeat {
            let deed = if page.is_some() { "planned" } else { "merged" };
            let message = format!("proposal {branch}: {deed} at {}", stamp.head.short());
            let changes = Changes::from([(pages.path(&branch), page.map(String::into_bytes))]);
            self.publisher.proposals(message, changes).await?;
        }
        self.tried.insert(branch, Tried { stamp, result });
        Ok(())
    }
}

/// Blocks.
fn unmerged(agent: &Agent, mirror: &Mirror, base: &Revision) -> Result<Vec<(String, Revision)>> {
    let git = &agent.config.git;
    if git.proposal_branches.is_empty() {
        return Ok(Vec::new());
    }
    let mut open = Vec::new();
    for (name, head) in
        mirror.branches()?.into_iter().filter(|(name, _)| git.is_proposal(name)).take(MAX_BRANCHES)
    {
        if !mirror.is_ancestor(&head, base)? {
            open.push((name, head));
        }
    }
    Ok(open)
}
