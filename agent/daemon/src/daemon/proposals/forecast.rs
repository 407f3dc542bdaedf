//! What a proposal would do to each cluster.
//!
//! Only the applied manifest is observed, so no address or vmid that the branch names is ever called. The
//! proposal meets a stand-in for that observation, and gets answers to few of its questions.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use quorate_core::desired::Cluster;
use quorate_core::ids::ClusterName;
use quorate_core::observed::{Answers, Fact, Question};
use quorate_core::plan::{self, Desired, Report};
use quorate_core::proposal::{self, Finding, Outcome, Stamp, StandIn};
use tokio::time::{Instant, timeout_at};

use super::trial::Comparison;
use crate::agent::Agent;
use crate::clock::Moment;
use crate::daemon::Publisher;
use crate::observe::{self, Links, Memory};
use crate::store::Interest;
use crate::store::Stored;
use crate::survey;

/// For all of one branch's clusters. A few silent nodes take under a minute.
const TIME_LIMIT: Duration = Duration::from_mins(3);
/// With the next, bounds the calls that one branch can cause.
const MAX_CLUSTERS: usize = 20;
const MAX_QUESTIONS: usize = 32;

/// The outcome, and whether it is final.
pub async fn of(
    agent: &Arc<Agent>,
    publisher: &Publisher,
    stamp: &Stamp,
    Comparison { applied, proposed, resealed }: &Comparison,
) -> (Outcome, bool) {
    let deadline = Instant::now() + TIME_LIMIT;
    let (mut findings, mut is_final) = (Vec::new(), true);
    let changed = proposed
        .clusters
        .values()
        .filter(|it| applied.clusters.get(&it.name) != Some(it) || !it.sealed.is_disjoint(resealed));
    for (index, cluster) in changed.enumerate() {
        if index >= MAX_CLUSTERS {
            findings.push(unplanned(&cluster.name, format!("only {MAX_CLUSTERS} clusters are planned")));
            continue;
        }
        let planning = finding(agent, publisher, applied.clusters.get(&cluster.name), cluster);
        let planned = timeout_at(deadline, planning).await.context("it took too long").flatten();
        let is_behind = stamp.behind.contains(&cluster.name);
        // A cluster that is on its way has silent nodes, and is planned again when it arrives.
        is_final &= planned.as_ref().is_ok_and(|finding| !finding.is_partial || is_behind);
        let mut finding = planned
            .unwrap_or_else(|error| unplanned(&cluster.name, format!("it cannot be planned: {error:#}")));
        finding.notes.extend(is_behind.then(|| {
            format!(
                "it has yet to reach {}, so the plan may include what is left of that",
                stamp.base.short()
            )
        }));
        let known = applied.clusters.get(&cluster.name).map(|it| it.sealed.clone()).unwrap_or_default();
        for file in &(&known ^ &cluster.sealed) | &(&cluster.sealed & resealed) {
            finding.is_partial = true;
            finding
                .notes
                .push(format!("the branch changes the encrypted file {file}, which is not read here"));
        }
        findings.push(finding);
    }
    let is_gone = |name: &&ClusterName| {
        !proposed.clusters.contains_key(*name)
            && proposed.invalid.iter().all(|invalid| invalid.name.as_ref().is_some_and(|it| it != *name))
    };
    findings.extend(applied.clusters.keys().filter(is_gone).map(|name| Finding {
        cluster: name.clone(),
        report: Some(Report::orphaned(name.clone())),
        notes: Vec::new(),
        is_partial: false,
    }));
    let problems = proposed.problems().map(ToString::to_string).collect();
    (Outcome::Planned { problems, findings }, is_final)
}

fn unplanned(cluster: &ClusterName, why: String) -> Finding {
    Finding { cluster: cluster.clone(), report: None, notes: vec![why], is_partial: false }
}

async fn finding(
    agent: &Arc<Agent>,
    publisher: &Publisher,
    applied: Option<&Cluster>,
    proposed: &Cluster,
) -> Result<Finding> {
    let name = &proposed.name;
    let follows = Vec::from_iter(proposed.distribution.upstream().cloned());
    let stored = publisher.read(name, Interest { follows, in_dependents: proposed.absent }).await?;
    let record = stored.record.present();
    let applied = match applied {
        Some(applied) if record.is_none_or(|record| record.owner == agent.config.name) => applied.clone(),
        None if stored.record.is_absent() => {
            Cluster { nodes: [].into(), external: [].into(), ..proposed.clone() }
        }
        _ => return Ok(unplanned(name, "this agent has no valid manifest of it to compare with".to_owned())),
    };
    if let Fact::Unknown(cause) = &stored.record {
        bail!("its record cannot be read: {cause}");
    }
    let (current, secrets) =
        (survey::unversioned(agent, applied, &stored)?, stored.open_secrets(&agent.keyring));
    let (live, _) =
        observe::cluster(agent, &current, &stored, record, &secrets, &mut Memory::default(), Moment::now())
            .await?;
    if let Fact::Unknown(cause) = &live.site {
        bail!("{cause}");
    }

    // The planner refuses a cluster with sealed files, lest it act on half of it. This plan is only read.
    let in_clear = Cluster { sealed: [].into(), ..proposed.clone() };
    let desired = Arc::new(survey::unversioned(agent, in_clear, &stored)?);
    let mut stand_in = StandIn::new(live, record, &current.cluster, proposed);
    stand_in.observed.answers.addons.stand_in = Some(current.cluster.addons.clone());
    let has_outside = record.is_some() && !current.cluster.absent;
    stand_in.observed.answers.outside.stand_in =
        Some(if has_outside { current.cluster.outside.clone() } else { Default::default() });
    let mut asked = Vec::new();
    let plan = loop {
        let wanted = desired.clone();
        // A manifest of a thousand nodes must not occupy a thread that the clusters' tasks run on.
        let planning = tokio::task::spawn_blocking(move || {
            (plan::plan(&wanted, &stand_in.observed, &stand_in.record, Timestamp::now()), stand_in)
        });
        let plan;
        (plan, stand_in) = planning.await?;
        let new = plan.questions.iter().filter(|question| !asked.contains(*question));
        let new: Vec<Question> = new.take(MAX_QUESTIONS - asked.len()).cloned().collect();
        if new.is_empty() {
            break plan;
        }
        for question in &new {
            answer(agent, &desired, &stored, question, &mut stand_in.observed.answers).await?;
        }
        asked.extend(new);
    };
    let silent =
        stand_in.silent.iter().map(|node| format!("{node} does not answer, so its changes may be missing"));
    Ok(Finding {
        cluster: name.clone(),
        report: Some(proposal::report(plan, name)),
        notes: silent.collect(),
        is_partial: !stand_in.silent.is_empty(),
    })
}

/// Only what reads the site's inventory or the factory's catalogue. A step whose question goes unanswered still
/// lists its changes.
async fn answer(
    agent: &Agent,
    desired: &Desired,
    stored: &Stored,
    question: &Question,
    answers: &mut Answers,
) -> Result<()> {
    match question {
        Question::Versions | Question::Host(_) | Question::Privileges(_) => {
            observe::answer(
                agent,
                desired,
                stored,
                &Links::default(),
                std::slice::from_ref(question),
                answers,
            )
            .await?;
        }
        // The usual answer registers the schematic with the factory, which is a write.
        Question::Image(schematic, version) => {
            let fault = observe::image_fault(agent, schematic, *version).await;
            let id = fault.map(|fault| fault.map_or_else(|| Ok(schematic.id()), Err));
            answers.images.insert((schematic.id(), *version), id.into());
        }
        _ => {}
    }
    Ok(())
}
