//! Observing and planning until the plan has no more questions. The CLI and the daemon share it.

use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use quorate_clients::git::Mirror;
use quorate_core::addon;
use quorate_core::desired::Cluster;
use quorate_core::ids::Revision;
use quorate_core::observed::{Fact, Observed};
use quorate_core::plan::{self, Desired, Plan};
use quorate_core::record::Record;
use quorate_core::roster;

use crate::agent::Agent;
use crate::clock::Moment;
use crate::observe::{self, Links, Memory};
use crate::store::{Interest, Stored};

/// Each round answers every open question, and answers lead to new ones only a few deep.
const MAX_ROUNDS: usize = 32;

/// A plan is made for the moment at which it was asked for, and a permit runs from then.
const MOST_DELAY: Duration = Duration::from_secs(5);

pub struct Survey {
    pub observed: Observed,
    pub plan: Plan,
    /// The ways into the cluster that the observation found.
    pub links: Links,
    /// When the observation began.
    pub at: Moment,
}

/// What this cluster needs to know of the others.
pub fn interest(cluster: &Cluster) -> Interest {
    let after = cluster.rollout.after.iter().map(|after| &after.cluster);
    let after = after.chain(cluster.outside.argocd.iter().map(|it| &it.home.cluster));
    let follows = after.chain(addon::sources(&cluster.addons)).chain(cluster.distribution.upstream());
    Interest { follows: follows.cloned().collect(), in_dependents: cluster.absent }
}

/// A manifest, with what the agent's config and the repository's history add to it.
pub fn desired(
    agent: &Agent,
    mirror: &Mirror,
    cluster: Cluster,
    revision: Option<Revision>,
    frozen: bool,
    stored: &Stored,
) -> Result<Desired> {
    let rival = stored.rival(&agent.config.name, &cluster).cloned();
    let frozen = frozen || rival.is_some();
    let earlier = stored.record.present().and_then(|record| record.revision.as_ref());
    let descends = earlier
        .zip(revision.as_ref())
        .filter(|_| !frozen)
        .map(|(earlier, head)| mirror.is_ancestor(earlier, head));
    let rewritten = descends.transpose()? == Some(false);
    Ok(Desired { revision, frozen, rewritten, rival, ..unversioned(agent, cluster, stored)? })
}

/// A manifest that has no place in the history.
pub fn unversioned(agent: &Agent, cluster: Cluster, stored: &Stored) -> Result<Desired> {
    let proxmox = agent.site(&cluster.site)?.proxmox().ok();
    let drained = stored.drained.clone().map_err(|cause| anyhow!(cause))?.of(&agent.config.name);
    Ok(Desired {
        image_storage: proxmox.map_or_else(|| "none".parse(), |site| Ok(site.image_storage.clone()))?,
        host_shell: proxmox.is_some_and(|site| site.shell.is_some()),
        factory_host: agent.factory.host().to_owned(),
        owner: agent.config.name.clone(),
        own_uuid: agent.own_uuid,
        rewritten: false,
        // Another kind of site may have the name of a Proxmox host.
        drained: if proxmox.is_some() { drained } else { Default::default() },
        rival: None,
        dependents: stored.dependents.clone(),
        cluster,
        revision: None,
        frozen: false,
    })
}

/// Those that pass the same moment as `asked` share their site's reads.
pub async fn survey(
    agent: &Agent,
    desired: &Desired,
    stored: &Stored,
    memory: &mut Memory,
    asked: Moment,
) -> Result<Survey> {
    // If the clock was set meanwhile, the time that was planned by is not the one that the site has vouched for.
    let began = if asked.steady().elapsed() < MOST_DELAY { asked } else { Moment::now() };
    let first = look_and_plan(agent, desired, stored, memory, began).await?;
    if began.is_by_present_clock() {
        return Ok(first);
    }
    let began = Moment::now();
    let second = look_and_plan(agent, desired, stored, memory, began).await?;
    ensure!(
        began.is_by_present_clock(),
        "this machine's clock keeps jumping; have one service set it, by NTP"
    );
    Ok(second)
}

async fn look_and_plan(
    agent: &Agent,
    desired: &Desired,
    stored: &Stored,
    memory: &mut Memory,
    mut at: Moment,
) -> Result<Survey> {
    let places = |record: &Fact<Record>| {
        let nodes = roster::of(&desired.cluster, record.present());
        nodes
            .into_iter()
            .map(|node| (node.name, node.vmid, node.address.filter(|_| !node.dhcp)))
            .collect::<Vec<_>>()
    };
    let secrets = stored.open_secrets(&agent.keyring);
    let mut record = stored.record.clone();
    let (mut observed, mut links) =
        observe::cluster(agent, desired, stored, record.present(), &secrets, memory, at).await?;
    let mut memo = plan::Memo::default();
    for _ in 0..MAX_ROUNDS {
        observed.soaks.clone_from(&stored.soaks);
        let plan = plan::replan(&mut memo, desired, &observed, &record, at.time());
        if !plan.questions.is_empty() {
            observe::answer(agent, desired, stored, &links, &plan.questions, &mut observed.answers).await?;
        } else if let Some(learned) =
            plan.record.as_ref().filter(|learned| Some(*learned) != record.present())
        {
            let before = places(&std::mem::replace(&mut record, Fact::Present(learned.clone())));
            if places(&record) != before {
                at = Moment::now();
                (observed, links) =
                    observe::cluster(agent, desired, stored, record.present(), &secrets, memory, at).await?;
            }
        } else {
            return Ok(Survey { observed, plan, links, at });
        }
    }
    bail!(
        "the plan for {} did not settle in {MAX_ROUNDS} rounds, which is a bug in quorate",
        desired.cluster.name
    )
}
