//! The commits of the status branch. Everything here blocks.

use std::cell::RefCell;
use std::sync::Arc;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use quorate_clients::git::{Changes, CommitTree, Draft, Mirror};
use quorate_core::config::Config;
use quorate_core::ids::{ClusterName, Revision};
use quorate_core::record::Record;
use quorate_core::status::{self, AgentStatus, ClusterStatus};

use crate::source::Source;
use crate::store::{Branch, File, Files, Overviews, README, is_guarded, path_of};

/// Subjects are for `git log --oneline`. The whole message is in the body and in the files.
const MAX_SUBJECT_CHARS: usize = 120;

/// Each further round means that yet another agent got in between, and that agent makes its own.
const README_ROUNDS: usize = 3;

/// What must be on the remote before anything acts on it.
pub struct Intent {
    pub cluster: ClusterName,
    pub message: String,
    /// The record that it was decided from.
    pub before: Option<Record>,
    /// `None` removes it, and the secrets with it.
    pub record: Option<Record>,
    /// Encrypted. They never replace others.
    pub secrets: Option<Vec<u8>>,
    /// An `.age` file among them never replaces another.
    pub files: Files,
}

/// What a pass found, which may reach the remote at leisure.
#[derive(Clone)]
pub struct Report {
    pub before: Option<Record>,
    pub record: Option<Record>,
    pub status: ClusterStatus,
    /// Nothing secret: they replace what is there.
    pub files: Files,
}

pub struct Ledger<'a> {
    pub config: &'a Config,
    pub mirror: &'a Mirror,
    /// The head of the source branch, and what is wrong with it or with fetching it.
    pub source: Arc<Source>,
    pub errors: Vec<String>,
    pub overviews: RefCell<Overviews>,
}

impl Ledger<'_> {
    pub fn branch(&self) -> Result<Branch<CommitTree>> {
        Ok(Branch(self.mirror.local_tree(&self.config.git.status_branch)?))
    }

    pub fn report(&self, Report { before, record, status, files }: &Report) -> Result<()> {
        let (name, branch) = (&status.name, self.branch()?);
        let mut changes = Changes::from([(File::Status.path(name), Some(status::to_yaml(status)?.into()))]);
        changes.extend(writes(name, files));
        // If somebody else has written the record since it was read, the next pass learns the same from theirs.
        if let Some(record) =
            record.as_ref().filter(|_| branch.cluster(name).record.present() == before.as_ref())
        {
            changes.insert(File::Record.path(name), Some(record.to_yaml()?.into()));
        }
        self.commit(&status::headline(status, before.as_ref(), record.as_ref()), changes, |statuses| {
            statuses.retain(|other| other.name != *name);
            statuses.insert(statuses.partition_point(|other| other.name < *name), status.clone());
        })
    }

    /// Removes the status of a cluster that left the repository before anything was built.
    pub fn forget(&self, name: &ClusterName) -> Result<()> {
        let changes = Changes::from([(File::Status.path(name), None)]);
        self.commit(&format!("{name}: no longer in the repository"), changes, |statuses| {
            statuses.retain(|other| other.name != *name)
        })
    }

    pub fn proposals(&self, message: &str, pages: Changes) -> Result<()> {
        self.commit(message, pages, |_| {})
    }

    /// Commits the agent's own status if it has changed, or if a heartbeat is due.
    pub fn keep_up(&self) -> Result<()> {
        let branch = self.branch()?;
        let (last, now) = (branch.agent_named(&self.config.name), self.own_status()?);
        let age = |last: &AgentStatus| Timestamp::now().duration_since(last.last_seen).unsigned_abs();
        let message = match (&last, self.errors.first(), &now.revision) {
            (Some(last), ..) if *last == AgentStatus { last_seen: last.last_seen, ..now.clone() } => {
                if age(last) < self.config.git.heartbeat {
                    return Ok(());
                }
                "heartbeat".to_owned()
            }
            (_, Some(error), _) => format!("error: {error}"),
            (_, None, revision) => {
                format!("fetched {}", revision.as_ref().map_or("nothing", Revision::short))
            }
        };
        self.commit(&message, Changes::new(), |_| {})
    }

    pub fn intend(&self, intent: &Intent) -> Result<()> {
        let (name, branch) = (&intent.cluster, self.branch()?);
        let stored = branch.cluster(name);
        let overwrites = intent.secrets.is_some() && !stored.secrets.is_absent()
            || intent.files.keys().any(|file| is_guarded(file) && !stored.file(file).is_absent());
        ensure!(
            stored.record.present() == intent.before.as_ref() && !overwrites,
            "the cluster's files on the status branch changed meanwhile"
        );
        let record = intent.record.as_ref().map(Record::to_yaml).transpose()?;
        let mut changes = Changes::from([(File::Record.path(name), record.map(String::into_bytes))]);
        if intent.secrets.is_some() || intent.record.is_none() {
            changes.insert(File::Secrets.path(name), intent.secrets.clone());
        }
        changes.extend(writes(name, &intent.files));
        self.push_now(&branch, &intent.message, &changes)
    }

    /// A commit that reaches the remote or is not made, unless a guarded file has changed since `read`.
    pub fn push_now(&self, read: &Branch<CommitTree>, message: &str, changes: &Changes) -> Result<()> {
        let read_at = read.0.as_ref().map(CommitTree::revision);
        let draft = Draft { message, author: &self.author(), changes, read_at };
        warn_of(&self.mirror.commit_and_push(&self.config.git.status_branch, &draft, &is_guarded)?.dropped);
        if let Err(error) = self.mend_readme() {
            tracing::error!("cannot commit the status: {error:#}");
        }
        Ok(())
    }

    /// Pushes whatever the remote is not known to have.
    pub fn push(&self) -> Result<()> {
        let branch = &self.config.git.status_branch;
        for _ in 0..README_ROUNDS {
            if self.mirror.local_head(branch)?.is_none_or(|head| head.on_remote) {
                break;
            }
            warn_of(&self.mirror.push(branch, &is_guarded)?.dropped);
            self.mend_readme()?;
        }
        Ok(())
    }

    /// Our commits may have landed on another agent's, of which our README knew nothing. Only a push leads here,
    /// so two releases that word it differently do not answer each other.
    fn mend_readme(&self) -> Result<()> {
        let branch = self.branch()?;
        if branch.agents().len() > 1 {
            let overview = self.overviews.borrow_mut().of(&branch);
            let changes = Changes::from([(README.to_owned(), Some(status::readme(&overview).into()))]);
            let message = "README brought up to date with the other agents";
            self.mirror.commit(&self.config.git.status_branch, message, &self.author(), &changes)?;
        }
        Ok(())
    }

    fn own_status(&self) -> Result<AgentStatus> {
        Ok(AgentStatus {
            agent: self.config.name.clone(),
            last_seen: Timestamp::from_second(Timestamp::now().as_second())?,
            revision: self.source.revision.clone(),
            errors: self.errors.clone(),
            refusal: self.source.refusal.clone(),
            branch: Some(self.config.git.branch.clone()),
            selector: self.config.clusters.0.clone(),
            clusters: self.source.names().cloned().collect(),
            other_clusters: self.source.others.clone(),
        })
    }

    /// `edit` does to the statuses what `changes` does to their files.
    fn commit(
        &self,
        message: &str,
        mut changes: Changes,
        edit: impl FnOnce(&mut Vec<ClusterStatus>),
    ) -> Result<()> {
        let (branch, agent) = (self.branch()?, self.own_status()?);
        changes.insert(branch.agent_path(&agent.agent), Some(status::to_yaml(&agent)?.into()));
        let mut overview = self.overviews.borrow_mut().of(&branch);
        edit(&mut overview.clusters);
        overview.agents.retain(|other| other.agent != agent.agent);
        overview.agents.insert(overview.agents.partition_point(|other| other.agent < agent.agent), agent);
        changes.insert(README.to_owned(), Some(status::readme(&overview).into()));
        self.mirror.commit(
            &self.config.git.status_branch,
            &with_subject(message),
            &self.author(),
            &changes,
        )?;
        Ok(())
    }

    fn author(&self) -> String {
        format!("quorate ({})", self.config.name)
    }
}

fn writes(cluster: &ClusterName, files: &Files) -> Changes {
    files.iter().map(|(name, bytes)| (path_of(cluster, name), Some(bytes.clone()))).collect()
}

fn with_subject(message: &str) -> String {
    let subject: String =
        message.lines().next().unwrap_or_default().chars().take(MAX_SUBJECT_CHARS).collect();
    if subject == message { subject } else { format!("{subject}...\n\n{message}") }
}

fn warn_of(dropped: &[String]) {
    for path in dropped {
        tracing::warn!("somebody else changed {path} on the status branch first, and their version stands");
    }
}
