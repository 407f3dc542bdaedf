//! Answering the plan's questions about Route 53 and Argo CD.

mod runner;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::FutureExt;
use futures::future::BoxFuture;
use quorate_clients::kubernetes::argocd::Access;
use quorate_clients::kubernetes::{self, Bearer, Kubernetes};
use quorate_clients::route53::{self, Route53};
use quorate_core::addon::Trouble;
use quorate_core::observed::Fact;
use quorate_core::outside::argocd::{Home, Lodging};
use quorate_core::outside::{Answers, Question, Seen};
use quorate_core::plan::Desired;

pub use self::runner::Runner;
use super::addons::{Job, Passing};
use super::{Links, kubernetes_of};
use crate::agent::Agent;
use crate::store::Stored;

/// A zone is read again after this many drift intervals. Route 53's rate limit is shared by the whole account.
const INTERVALS_A_LISTING: u32 = 5;

/// Returns at once with what is known, unless the runner is one that waits.
pub async fn answer(
    agent: &Agent,
    desired: &Desired,
    stored: &Stored,
    links: &Links,
    question: &Question,
    answers: &mut Answers,
) {
    let (runner, interval) = (&links.outside, agent.config.drift_interval);
    runner.attend(desired.revision.as_ref());
    loop {
        let reading = runner.reading(question, interval, |is_first| {
            let age = if is_first { Duration::ZERO } else { interval.saturating_mul(INTERVALS_A_LISTING) };
            job(look(agent, stored, links, question.clone(), age))
        });
        if reading.seen.is_some() || !runner.waits {
            answers.readings.insert(question.clone(), reading);
            answers.tries = runner.tries();
            return;
        }
        runner.news().await;
    }
}

pub type Work<T> = BoxFuture<'static, Result<T>>;

fn look(
    agent: &Agent,
    stored: &Stored,
    links: &Links,
    question: Question,
    age: Duration,
) -> Result<Work<Seen>> {
    Ok(match question {
        Question::Zones(name) => {
            let api = route53(agent)?;
            async move { Ok(Seen::Zones(api.zones(&name, age).await?)) }.boxed()
        }
        Question::Records(zone) => {
            let api = route53(agent)?;
            async move { Ok(Seen::Records(api.records(&zone, age).await?)) }.boxed()
        }
        Question::Account(home) => {
            let access = access(links)?;
            async move { Ok(Seen::Account(access.account(&home).await?)) }.boxed()
        }
        Question::Secret(home, _) if is_gone(stored, &home) => {
            async { Ok(Seen::Secret(Lodging::NoCluster)) }.boxed()
        }
        Question::Secret(home, owner) => {
            let (host, access) = (host(agent, stored, &home)?, access(links).ok());
            async move { Ok(Seen::Secret(host.await?.lodging(&home, &owner, access.as_ref()).await?)) }
                .boxed()
        }
    })
}

pub fn route53(agent: &Agent) -> Result<Arc<Route53>> {
    agent
        .route53
        .clone()
        .context("the agent's config has no route53; add `route53: {credentialsFile: ...}` to it")
}

/// How Argo CD is to get into this cluster.
pub fn access(links: &Links) -> Result<Access> {
    let api =
        links.kubernetes.clone().ok_or_else(|| Passing("the Kubernetes API does not answer".to_owned()))?;
    if let Some(Bearer { server, token, ca }) = api.bearer().cloned() {
        return Ok(Access::Given { server: server.into(), token, ca });
    }
    let authorities = links.secrets.as_ref().and_then(|secrets| secrets.kubernetes());
    let (server, _) = authorities.context("the cluster's secrets have no CA for Kubernetes")?;
    Ok(Access::Minted { api, ca: server.certificate.expose_text().to_owned() })
}

/// Whether the status branch shows that the cluster holds nothing: it is yet to be built, or its VMs are gone.
fn is_gone(stored: &Stored, home: &Home) -> bool {
    stored.others.get(&home.cluster).is_some_and(|other| match &other.record {
        Fact::Present(record) => !record.bootstrapped || record.nodes.is_empty(),
        Fact::Absent => true,
        Fact::Unknown(_) => false,
    })
}

/// The way into the cluster where Argo CD runs.
pub fn host(agent: &Agent, stored: &Stored, home: &Home) -> Result<Work<Kubernetes>> {
    let (name, connecting) = (home.cluster.clone(), kubernetes_of(agent, &home.cluster, stored)?);
    let unreachable =
        move || format!("cannot reach the cluster {name} (if it is gone for good, give it `state: absent`)");
    Ok(async move { connecting.await.with_context(unreachable) }.boxed())
}

/// Work, with its failure made fit for the status branch.
pub fn job<T: 'static>(work: Result<Work<T>>) -> Job<T> {
    let trouble = |error: anyhow::Error| {
        // A conflict means that the Secret has changed since the look, and the next look sees that.
        let is_passing = |error: &kubernetes::Error| {
            error.is_passing() || matches!(error, kubernetes::Error::Refused { code: 409, .. })
        };
        let passing = error.downcast_ref().is_some_and(is_passing)
            || error.downcast_ref().is_some_and(route53::Error::is_passing)
            || error.downcast_ref().is_some_and(quorate_clients::rancher::Error::is_passing)
            || error.is::<Passing>();
        Trouble { cause: format!("{error:#}"), passing }
    };
    match work {
        Ok(work) => work.map(move |outcome| outcome.map_err(trouble)).boxed(),
        Err(error) => {
            let trouble = trouble(error);
            async move { Err(trouble) }.boxed()
        }
    }
}
