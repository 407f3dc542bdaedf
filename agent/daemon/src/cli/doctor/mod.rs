//! `doctor`. It changes nothing, and a check that fails stops only those that cannot do without it.

mod addons;
mod dns;
mod harvester;
mod machine;
mod privileges;
mod report;
mod repository;
mod site;

use anyhow::Result;
use futures::future::join_all;
use quorate_core::config::{Config, Site};

use self::report::{Finding, Verdict};
use super::{Exit, Global};
use crate::agent;

#[derive(clap::Args)]
pub struct Args {}

pub async fn doctor(global: &Global, _: &Args) -> Result<Exit> {
    let findings = match agent::read_config(&global.config) {
        Ok(config) => {
            let valid =
                Finding::ok("config", format!("{}, for the agent {}", global.config.display(), config.name));
            [valid].into_iter().chain(examine(&config).await?).collect()
        }
        Err(error) => {
            vec![Finding::failure("config", error, "correct it, or run `quorate setup`")]
        }
    };
    report::print(global.output, &findings)?;
    Ok(if report::count(&findings, Verdict::Failure) == 0 { Exit::Success } else { Exit::Error })
}

async fn examine(config: &Config) -> Result<Vec<Finding>> {
    let mut findings = machine::key_files(config);
    let (keyring, keys) = machine::age_key(config);
    findings.extend(keys);
    findings.extend(repository::signers(config));

    let copy = config.clone();
    let git =
        tokio::task::spawn_blocking(move || repository::check(&copy, keyring.as_ref(), agent::own_uuid()));
    let (snapshots, git) = tokio::join!(machine::snapshots(config), git);
    let (git, on_cloud_images) = git?;
    let sites = config.sites.iter().map(|(name, site)| {
        let has_seeds = on_cloud_images.contains(name);
        async move {
            let findings = match site {
                Site::Proxmox(site) => site::check(site, has_seeds).await,
                Site::Harvester(site) => harvester::check(site).await,
            };
            findings.into_iter().map(move |finding| finding.at(name))
        }
    });
    findings.push(snapshots);
    findings.extend(git);
    findings.extend(join_all(sites).await.into_iter().flatten());
    Ok(findings)
}
