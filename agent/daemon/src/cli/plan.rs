//! `plan`.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use futures::future::try_join_all;
use quorate_core::desired::Cluster;
use quorate_core::ids::ClusterName;
use quorate_core::observed::Fact;
use quorate_core::plan::Report;
use serde_json::json;

use super::output::{self, Format};
use super::remote::Remote;
use super::{Exit, Global, manifests};
use crate::agent::{self, Agent};
use crate::clock::Moment;
use crate::observe::Memory;
use crate::source::{Listing, Source};
use crate::survey;

#[derive(clap::Args)]
pub struct Args {
    /// A working tree or one manifest. Without it, the head of the configured branch
    path: Option<PathBuf>,
    /// Only this cluster
    #[arg(long)]
    cluster: Option<ClusterName>,
}

pub async fn plan(global: &Global, args: &Args) -> Result<Exit> {
    let agent = Agent::new(agent::read_config(&global.config)?)?;
    let config = &agent.config;
    let (remote, source) = source(&agent, args)?;
    let branch = remote.status(config)?;

    let asked = Moment::now();
    let plan = async |cluster: &Cluster| {
        let stored = branch.follower(&cluster.name, &survey::interest(cluster));
        let desired = survey::desired(
            &agent,
            &remote.mirror,
            cluster.clone(),
            source.revision.clone(),
            false,
            &stored,
        )?;
        let survey = survey::survey(&agent, &desired, &stored, &mut Memory::patient(), asked).await?;
        // A plan made blind would list nothing, which reads too much like "nothing to do".
        if let Fact::Unknown(cause) = survey.observed.site {
            bail!("cannot plan {}: {cause}", cluster.name);
        }
        Ok(survey.plan.report(&cluster.name))
    };
    let mut reports = try_join_all(source.repository.clusters.values().map(plan)).await?;
    let is_whole = args.cluster.is_none()
        && args.path.as_ref().is_none_or(|path| path.join(&config.git.path).join("clusters").is_dir());
    let is_orphaned = |name: &ClusterName| {
        let record = branch.cluster(name).record;
        let ours = record.present().filter(|record| is_whole && record.owner == config.name);
        ours.is_some_and(|record| matches!(source.listing(name, Some(record)), Listing::Missing))
    };
    reports.extend(branch.names().into_iter().filter(is_orphaned).map(|name| {
        if source.others.contains(&name) { Report::relabelled(name) } else { Report::orphaned(name) }
    }));
    let problems: Vec<_> = source.repository.problems().collect();
    let is_sound = problems.is_empty() && source.refusal.is_none();
    if global.output == Format::Json {
        let refusal = source.refusal.as_ref().map(|refusal| &refusal.message);
        output::json(&json!({"clusters": reports, "errors": problems, "refusal": refusal}))?;
    } else {
        reports.iter().try_for_each(output::text)?;
        problems.iter().for_each(output::error);
        source.refusal.iter().for_each(output::error);
        if reports.is_empty() && is_sound {
            output::line(manifests::NO_CLUSTERS)?;
        }
    }
    let has_commit = args.path.is_some() || source.revision.is_some();
    let is_converged =
        has_commit && reports.iter().all(|report| report.steps.is_empty() && report.holds.is_empty());
    Ok(match (is_sound, is_converged) {
        (false, _) => Exit::Error,
        (true, false) => Exit::NotYet,
        (true, true) => Exit::Success,
    })
}

fn source(agent: &Agent, args: &Args) -> Result<(Remote, Source)> {
    let (config, git) = (&agent.config, &agent.config.git);
    let (remote, mut source) = match &args.path {
        Some(path) => {
            ensure!(
                path.exists(),
                "there is no file or folder {}; to name a cluster, use --cluster",
                path.display()
            );
            let nested = path.join(&git.path);
            let folder = if nested.join("clusters").is_dir() { &nested } else { path };
            let repository = manifests::load(folder, &config.site_names(), Some(&agent.keyring))?;
            let source = Source::selected(config, repository, None);
            (Remote::fetch(config, &[&git.status_branch])?, source)
        }
        None => {
            let remote = Remote::fetch(config, &[&git.branch, &git.status_branch])?;
            let source = Source::at(&remote.mirror, config, remote.mirror.head(&git.branch)?)?;
            if source.revision.is_none() && source.refusal.is_none() {
                output::warning(format_args!(
                    "{} has no branch {}; push one, or name a working tree",
                    git.url, git.branch
                ));
            }
            (remote, source)
        }
    };
    if let Some(name) = &args.cluster {
        let may_be_broken = source.refusal.is_some()
            || source.repository.invalid.iter().any(|invalid| invalid.name.is_none());
        if !source.names().any(|known| known == name) && !may_be_broken {
            return Err(manifests::unknown_cluster(name, source.names()));
        }
        let is_valid = source.repository.clusters.contains_key(name);
        source.repository.clusters.retain(|known, _| known == name);
        source
            .repository
            .invalid
            .retain(|invalid| !is_valid && invalid.name.as_ref().is_none_or(|known| known == name));
    }
    Ok((remote, source))
}
