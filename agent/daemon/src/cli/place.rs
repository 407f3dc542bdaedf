//! Where a command finds the status: in the repository that the agent's config names, or in a person's clone.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow};
use quorate_clients::git::{Checkout, CommitTree};
use quorate_core::config::{Config, DEFAULT_STATUS_BRANCH};
use quorate_core::ids::Revision;
use quorate_core::status::AgentStatus;

use super::remote::Remote;
use super::{DEFAULT_CONFIG, Global, output};
use crate::agent;
use crate::store::Branch;

/// Time for a person to type a passphrase or touch a key.
pub const FETCH_LIMIT: Duration = Duration::from_mins(2);

/// A clone that shares none of this many commits with the configured repository is a clone of something else.
const KINSHIP_COMMITS: usize = 1000;

/// What an agent follows unless its config says otherwise.
const USUAL_BRANCH: &str = "main";

pub enum Place {
    Configured { config: Box<Config>, remote: Remote },
    Clone { checkout: Checkout, branches: Vec<String> },
}

/// The status, and the branch whose commits it is about.
pub struct Reading {
    pub status: Branch<CommitTree>,
    pub source: String,
    is_in_folder: bool,
}

/// Whether the command was given a config, or this user may read the usual one.
pub fn has_config(global: &Global) -> bool {
    global.config != Path::new(DEFAULT_CONFIG) || File::open(&global.config).is_ok()
}

impl Place {
    pub fn configured(global: &Global) -> Result<Self> {
        let config = agent::read_config(&global.config)?;
        let remote = Remote::fetch(&config, &[&config.git.branch, &config.git.status_branch])?;
        Ok(Self::Configured { config: config.into(), remote })
    }

    /// Not fetched yet. Without `branch`, the status is looked for on its usual branch and on the clone's own.
    pub fn in_clone(path: &Path, branch: Option<&str>) -> Result<Self> {
        let checkout = Checkout::open(path)
            .map_err(|error| anyhow!("{error}. Name a clone of the repository, or an agent's --config"))?;
        let branches = match branch {
            Some(branch) => vec![branch.to_owned()],
            None => {
                let own = [
                    checkout.default_branch().or(Some(USUAL_BRANCH.into())),
                    checkout.upstream().map(Into::into),
                ];
                let mut branches: Vec<String> =
                    [DEFAULT_STATUS_BRANCH.into()].into_iter().chain(own.into_iter().flatten()).collect();
                branches.dedup();
                branches
            }
        };
        Ok(Self::Clone { checkout, branches })
    }

    /// Fetches a clone if it can. With git unreachable, what the clone has is still worth reading.
    pub fn freshened(mut self) -> Self {
        if matches!(self, Self::Clone { .. })
            && let Err(error) = self.fetch(FETCH_LIMIT)
        {
            output::warning(format_args!("{error:#}. Using what was last fetched, which may be out of date"));
        }
        self
    }

    /// The config has its own time limit.
    fn fetch(&mut self, limit: Duration) -> Result<()> {
        match self {
            Self::Configured { config, remote } => {
                drop(remote.mirror.fetch(&[&config.git.branch, &config.git.status_branch])?)
            }
            Self::Clone { checkout, branches } => checkout.fetch(branches, limit)?,
        }
        Ok(())
    }

    /// Fetches and reads the status, and sees to it that the branch that it is about is fetched too.
    pub fn read_afresh(&mut self, limit: Duration) -> Result<Reading> {
        self.fetch(limit)?;
        let reading = self.read()?;
        match self {
            Self::Clone { branches, .. } if !branches.contains(&reading.source) => {
                branches.push(reading.source.clone());
                self.fetch(limit)?;
            }
            _ => {}
        }
        Ok(reading)
    }

    pub fn read(&self) -> Result<Reading> {
        let (checkout, branches) = match self {
            Self::Configured { config, remote } => {
                let (source, is_in_folder) =
                    (config.git.branch.clone(), config.git.branch == config.git.status_branch);
                return Ok(Reading { status: remote.status(config)?, source, is_in_folder });
            }
            Self::Clone { checkout, branches } => (checkout, branches),
        };
        let usual = || {
            checkout
                .upstream()
                .map(str::to_owned)
                .or_else(|| checkout.default_branch())
                .unwrap_or(USUAL_BRANCH.into())
        };
        let is_about_us = |agent: &AgentStatus| agent.branch.as_deref() == checkout.upstream();
        let mut found = Vec::new();
        for branch in branches {
            let Some(it) = checkout.status(branch)? else { continue };
            let (is_in_folder, status) = (it.is_in_folder, Branch(Some(it.tree)));
            // A status that has moved leaves an older one behind.
            let Some(agent) = status.agents().into_iter().max_by_key(|it| (is_about_us(it), it.last_seen))
            else {
                continue;
            };
            let rank = (is_about_us(&agent), agent.last_seen);
            found.push((rank, Reading { status, source: agent.branch.unwrap_or_else(usual), is_in_folder }));
        }
        let best = found.into_iter().max_by_key(|(rank, _)| *rank).map(|(_, reading)| reading);
        Ok(best.unwrap_or_else(|| Reading { status: Branch(None), source: usual(), is_in_folder: false }))
    }

    pub fn tip(&self, branch: &str) -> Result<Option<Revision>> {
        Ok(match self {
            Self::Configured { remote, .. } => remote.mirror.head(branch)?,
            Self::Clone { checkout, .. } => checkout.tip(branch)?,
        })
    }

    /// The commit that the person is waiting for: the one checked out, or with no clone at hand the branch's head.
    pub fn awaited(&self, reading: &Reading) -> Result<Option<Revision>> {
        let remote = match self {
            Self::Clone { checkout, .. } => return Ok(checkout.head(reading.is_in_folder)?),
            Self::Configured { remote, .. } => remote,
        };
        let is_related = |checkout: &Checkout| {
            checkout
                .history(KINSHIP_COMMITS)
                .is_ok_and(|commits| commits.iter().any(|it| remote.mirror.tree(it).is_ok()))
        };
        match Checkout::open(Path::new(".")).ok().filter(is_related) {
            Some(checkout) => Ok(checkout.head(reading.is_in_folder)?),
            None => self.tip(&reading.source),
        }
    }

    /// Whether `ancestor` is `descendant` or in its history, as far as what is fetched can show.
    pub fn is_ancestor(&self, ancestor: &Revision, descendant: &Revision) -> bool {
        match self {
            Self::Configured { remote, .. } => remote.mirror.is_ancestor(ancestor, descendant),
            Self::Clone { checkout, .. } => checkout.is_ancestor(ancestor, descendant),
        }
        .unwrap_or(false)
    }
}
