//! `--restore`: what the repository says of a lost agent.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use quorate_core::config::Config;

use super::dialogue::Dialogue;
use super::draft::Draft;
use super::repository::{Fetched, fetch};
use super::sealed::Records;
use super::summary::Summary;

/// Fills in the name, the site, the selector and the places in the repository.
pub fn recall(draft: &mut Draft, file: &Path, fetched: &mut Fetched, talk: &mut Dialogue) -> Result<()> {
    let config = draft.config(file)?;
    let mut records = Records::read(&fetched.mirror, &config)?;
    if records.all.is_empty() && draft.status_branch.is_none() {
        draft.status_branch = Some(config.git.branch.clone());
        let beside = draft.config(file)?;
        *fetched = fetch(&beside.git)?;
        records = Records::read(&fetched.mirror, &beside)?;
    }
    ensure!(
        !records.all.is_empty(),
        "the repository has no record of a cluster on {} or under status/ on {}. Name the right branches with \
         --branch and --status-branch, or push the status branch back from a clone",
        config.git.status_branch,
        config.git.branch
    );
    let owners = records.all.values().map(|record| &record.owner);
    let Some(name) = choose(talk, "--name", "Which agent was lost", draft.name.take(), owners)? else {
        return Err(talk.usage().into());
    };
    let its_own: Vec<_> = records.all.values().filter(|record| record.owner.as_str() == name).collect();
    let sites = its_own.iter().map(|record| &record.site);
    draft.site = choose(talk, "--site", "Which site is this Proxmox cluster", draft.site.take(), sites)?;
    draft.selector = records.selector(&name.parse()?);
    draft.name = Some(name);
    if draft.path.is_none() {
        let folder = |source: &str| Some(source.rsplit_once("/clusters/")?.0.to_owned());
        draft.path =
            its_own.iter().find_map(|it| folder(&it.source).filter(|_| !it.source.starts_with("clusters/")));
    }
    Ok(talk.finish()?)
}

fn choose(
    talk: &mut Dialogue,
    flag: &str,
    question: &str,
    given: Option<String>,
    known: impl Iterator<Item = impl Display>,
) -> Result<Option<String>> {
    let mut known: BTreeSet<String> = known.map(|name| name.to_string()).collect();
    let list = Vec::from_iter(known.clone()).join(" or ");
    if known.len() == 1 && given.is_none() {
        return Ok(known.pop_first());
    }
    let read = |text: &str| {
        if known.contains(text) {
            Ok(text.to_owned())
        } else {
            bail!("{flag}: the records know {list}, and no {text}")
        }
    };
    match given {
        Some(given) => read(&given).map(Some),
        None => talk.require(flag, &format!("{question}: {list}?"), read),
    }
}

/// What a restored agent lacks, and only a person can put back.
pub fn advise(config: &Config, records: &Records, was_config_lost: bool, summary: &mut Summary) {
    let sites = records.of(&config.name).map(|(_, record)| &record.site);
    let lacking: BTreeSet<_> = sites.filter(|site| !config.sites.contains_key(*site)).collect();
    if !lacking.is_empty() {
        let text =
            "The agent also had clusters on these sites. Add each under `sites` in the config, with a token:";
        summary.step(text, lacking);
    }
    if was_config_lost {
        let keys = [
            "git.allowedSignersFile, git.gpgKeysFile: until then, unsigned commits are applied",
            "snapshots, route53, imageFactory, git.proposalBranches, notify, listen",
        ];
        summary.step("The repository does not hold the old config. Put back what it had of these:", keys);
    }
    summary.step(
        "The new age key cannot open old snapshots, nor files that SOPS encrypted to the old one. The recovery key \
         opens the snapshots, and is not kept here. If manifests name SOPS files, put the new public key in \
         .sops.yaml, and push the result of:",
        ["sops updatekeys FILE"],
    );
}
