//! `status`.

mod view;
mod wait;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use console::style;
use quorate_clients::git::CommitTree;
use quorate_core::config::parse_duration;
use quorate_core::ids::Revision;
use quorate_core::plan::HoldReport;
use quorate_core::status::{ClusterStatus, Outcome, Overview, Phase};
use serde_json::{Value, json};

use self::wait::Ending;
use super::output::{self, Format};
use super::place::{self, Place};
use super::{Exit, Global};
use crate::store::Branch;

#[derive(clap::Args)]
pub struct Args {
    /// A clone to read, with no config. Without it, the configured repository, or with no config the current folder
    path: Option<PathBuf>,
    /// The clone's status branch, if git.statusBranch has a name of your own
    #[arg(long)]
    branch: Option<String>,
    /// Follow the commit that is checked out until it is applied (exit 0), held (2), or invalid or refused (1)
    #[arg(long)]
    wait: bool,
    /// With --wait, exit 2 after this long. The agent carries on
    #[arg(long, requires = "wait", value_name = "DURATION", default_value = "1h", value_parser = parse_duration)]
    timeout: Duration,
}

pub fn status(global: &Global, args: &Args) -> Result<Exit> {
    let place = if args.path.is_none() && args.branch.is_none() && place::has_config(global) {
        Place::configured(global)?
    } else {
        Place::in_clone(args.path.as_deref().unwrap_or(Path::new(".")), args.branch.as_deref())?
    };
    if args.wait {
        return conclude(global.output, &wait::wait(place, args.timeout)?);
    }
    print(global.output, &place.freshened().read()?.status)?;
    Ok(Exit::Success)
}

fn conclude(format: Format, Ending { commit, progress, reading }: &Ending) -> Result<Exit> {
    let (exit, verdict) = match progress.outcome {
        Outcome::Applied => (Exit::Success, style("is applied").green()),
        Outcome::Held => (Exit::NotYet, style("is not applied").yellow()),
        Outcome::Waiting => (Exit::NotYet, style("is not applied yet, and --timeout has passed").yellow()),
        Outcome::Refused => (Exit::Error, style("is refused").red()),
    };
    if format == Format::Json {
        let mut all = as_json(&reading.status.overview());
        all["wait"] = json!({"commit": commit, "outcome": progress.outcome, "messages": progress.lines});
        output::json(&all)?;
    } else {
        if !reading.status.agents().is_empty() {
            print(format, &reading.status)?;
            output::line("")?;
        }
        output::line(format_args!("Commit {} {verdict}.", commit.short()))?;
        progress.lines.iter().try_for_each(|line| output::line(format_args!("  {}", printable(line))))?;
    }
    Ok(exit)
}

/// Of several agents, `revision` is the one that they all have, and `lastSeen` the oldest.
fn as_json(Overview { agents, clusters, .. }: &Overview) -> Value {
    let revision = agents
        .first()
        .map(|first| &first.revision)
        .filter(|it| agents.iter().all(|other| other.revision == **it));
    let last_seen = agents.iter().map(|agent| agent.last_seen).min();
    let errors: Vec<_> = agents.iter().flat_map(|agent| &agent.errors).collect();
    json!({"revision": revision, "lastSeen": last_seen, "errors": errors, "agents": agents, "clusters": clusters})
}

pub fn print(format: Format, branch: &Branch<CommitTree>) -> Result<()> {
    let overview = branch.overview();
    if format == Format::Json {
        return output::json(&as_json(&overview));
    }
    let Overview { agents, clusters, .. } = &overview;
    if agents.is_empty() {
        return output::line(
            "There is no status yet. `quorate run` writes it; in a clone, --branch must be the agent's git.statusBranch, if it has one.",
        );
    }
    for agent in agents {
        output::line(format_args!(
            "Agent {} at commit {}, last seen {}",
            agent.agent,
            short(&agent.revision),
            agent.last_seen
        ))?;
        for error in
            agent.errors.iter().filter(|error| !clusters.iter().any(|status| status.message.contains(*error)))
        {
            output::line(format_args!("  {} {}", style("error:").red(), printable(error)))?;
        }
    }
    if clusters.is_empty() && agents.iter().all(|agent| agent.errors.is_empty()) {
        output::line(super::manifests::NO_CLUSTERS)?;
    }
    for status in clusters {
        let agent = overview.agent_of(&status.name).filter(|_| agents.len() > 1);
        let by = agent.map(|agent| format!(" (agent {})", agent.agent)).unwrap_or_default();
        output::line(format_args!("\n{}{by}", heading(status)))?;
        describe(status).iter().try_for_each(|line| output::line(format_args!("  {}", printable(line))))?;
    }
    Ok(())
}

/// A status quotes pods and servers, whose words must not work the terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

fn heading(status: &ClusterStatus) -> String {
    let phase = match status.phase {
        Phase::Ready => style(status.phase).green(),
        Phase::Progressing => style(status.phase).cyan(),
        Phase::Halted | Phase::Invalid => style(status.phase).red(),
        _ => style(status.phase).yellow(),
    };
    format!("{}: {}", style(&status.name).bold(), phase.bold())
}

fn describe(status: &ClusterStatus) -> Vec<String> {
    let (holds, mut lines) = (HoldReport::lines(&status.holds), Vec::new());
    if !holds.iter().any(|hold| hold.contains(&status.message)) {
        lines.extend(status.message.lines().map(str::to_owned));
    }
    lines.extend(holds.iter().map(|hold| format!("! {hold}")));
    lines.push(format!(
        "applied {}, attempted {}",
        short(&status.applied_revision),
        short(&status.attempted_revision)
    ));
    lines.extend(status.etcd.iter().map(|etcd| format!("etcd: {etcd}")));
    if !status.nodes.is_empty() {
        lines.extend(output::columns(&status.table()));
    }
    lines.extend(status.addons.iter().map(|(name, state)| format!("add-on {name}: {state}")));
    lines.extend(status.drift.iter().map(|change| format!("~ {change}")));
    lines.extend(status.warnings.iter().map(|warning| format!("? warning: {warning}")));
    lines
}

fn short(revision: &Option<Revision>) -> &str {
    revision.as_ref().map_or("none", Revision::short)
}
