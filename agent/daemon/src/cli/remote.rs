//! The repository, for commands that only read it.

use anyhow::{Context, Result};
use quorate_clients::git::{CommitTree, Mirror};
use quorate_core::config::Config;
use tempfile::TempDir;

use super::output;
use crate::agent;
use crate::daemon::MIRROR_DIR;
use crate::store::Branch;

pub struct Remote {
    pub mirror: Mirror,
    _scratch: TempDir,
}

impl Remote {
    /// Fetches into a scratch folder, since the state directory is the daemon's, and perhaps another user's.
    /// With git unreachable, which may be just why somebody wants a kubeconfig, the daemon's copy serves.
    pub fn fetch(config: &Config, branches: &[&str]) -> Result<Self> {
        let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
        let copy = Mirror::existing(&config.state_dir.join(MIRROR_DIR), agent::remote(&config.git));
        let mirror =
            Mirror::scratch(&scratch.path().join(MIRROR_DIR), agent::remote(&config.git), copy.as_ref())?;
        let Err(error) = mirror.fetch(branches) else { return Ok(Self { mirror, _scratch: scratch }) };
        match copy.filter(|copy| copy.head(&config.git.branch).is_ok_and(|head| head.is_some())) {
            Some(mirror) => {
                output::warning(format_args!("{error}. Using the daemon's copy, which may be out of date"));
                Ok(Self { mirror, _scratch: scratch })
            }
            None => Err(error.into()),
        }
    }

    pub fn status(&self, config: &Config) -> Result<Branch<CommitTree>> {
        Ok(Branch(self.mirror.local_tree(&config.git.status_branch)?))
    }
}
