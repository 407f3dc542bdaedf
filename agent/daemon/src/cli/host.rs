//! `host drain` and `host resume`. The command only pushes the wish; the daemon does the work, through the gate.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use quorate_clients::git::{Changes, CommitTree, Draft};
use quorate_core::config::parse_duration;
use quorate_core::desired::Role;
use quorate_core::ids::HostName;
use quorate_core::mark::{Mark, Marking};
use quorate_core::observed::{Fact, Power};
use quorate_core::plan::{Hold, Next, Reason, Subject};
use quorate_core::status::{self, Overview};
use serde_json::json;

use super::output::{self, Format};
use super::remote::Remote;
use super::{Exit, Global};
use crate::agent::{self, Agent};
use crate::clock::Moment;
use crate::daemon::{self, Mode};
use crate::observe::Memory;
use crate::source::Source;
use crate::store::{DRAINED, is_guarded};
use crate::survey::{self, Survey};

/// Each look reads every cluster, and a person is watching.
const LOOK_EVERY: Duration = Duration::from_secs(1);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Drain and shut down each node on a Proxmox host, as its cluster can spare it, and keep them down
    Drain(Args),
    /// Bring a drained host's nodes back
    Resume(Args),
}

#[derive(clap::Args)]
pub struct Args {
    /// The host's name in Proxmox
    host: HostName,
    /// Exit 2 if the nodes are not there after this long. The wish stands all the same
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = parse_duration)]
    timeout: Duration,
}

pub async fn host(global: &Global, command: &Command) -> Result<Exit> {
    let (Args { host, timeout }, drain) = match command {
        Command::Drain(args) => (args, true),
        Command::Resume(args) => (args, false),
    };
    let agent = Agent::new(agent::read_config(&global.config)?)?;
    let git = &agent.config.git;
    let remote = Remote::fetch(&agent.config, &[&git.branch, &git.status_branch])?;
    if drain {
        agent.check_host(host).await?;
        warn_of_neighbours(&agent, &remote.status(&agent.config)?.overview(), host);
    }
    wish(&agent, &remote, host, drain)?;

    let mut left = Vec::new();
    let watch = async {
        let _ = tokio::time::timeout(*timeout, follow(&agent, &remote, host, drain, &mut left)).await;
    };
    if !daemon::is_at_rest_in(&agent.config.state_dir) {
        watch.await;
    } else {
        tracing::info!("no daemon is running, so this command follows the repository until the host is done");
        daemon::run(Agent::new(agent.config.clone())?, Mode::Forever, watch).await?;
    }
    match (global.output, left.is_empty(), drain) {
        (Format::Json, ..) => output::json(&json!({"host": host, "drained": drain, "waiting": left}))?,
        (_, true, true) => output::line(format_args!(
            "{host} runs no node. When it is ready again: quorate host resume {host}"
        ))?,
        (_, true, false) => output::line(format_args!("The nodes of {host} are back in service."))?,
        (_, false, _) => output::line(format_args!(
            "{host} is not done. The wish stands, and a daemon goes on with it:\n  {}",
            left.join("\n  ")
        ))?,
    }
    Ok(if left.is_empty() { Exit::Success } else { Exit::NotYet })
}

/// Nothing tells whether another agent's host of this name is the same machine.
fn warn_of_neighbours(agent: &Agent, overview: &Overview, host: &HostName) {
    for cluster in
        overview.clusters.iter().filter(|it| it.nodes.values().any(|node| node.host.as_ref() == Some(host)))
    {
        if let Some(home) = overview.homes.get(&cluster.name).filter(|home| home.agent != agent.config.name) {
            output::warning(format_args!(
                "{}, of the agent {}, has nodes on a host named {host}, and they stay up. If it is the same machine, \
                 drain it with that agent's config too",
                cluster.name, home.agent
            ));
        }
    }
}

/// Puts the host on the status branch's list, or takes it off.
fn wish(agent: &Agent, remote: &Remote, host: &HostName, drain: bool) -> Result<()> {
    let branch = remote.status(&agent.config)?;
    let mut hosts: BTreeSet<HostName> = branch.drained(&agent.config.name)?;
    if if drain { !hosts.insert(host.clone()) } else { !hosts.remove(host) } {
        output::warning(format_args!("{host} is {} drained", if drain { "already" } else { "not" }));
        return Ok(());
    }
    let file = branch.drains()?.with(&agent.config.name, hosts).as_ref().map(status::to_yaml).transpose()?;
    let changes = Changes::from([(DRAINED.to_owned(), file.map(String::into_bytes))]);
    let message = format!("{host}: {} asked for", if drain { "drain" } else { "resume" });
    let author = format!("quorate ({})", agent.config.name);
    let draft = Draft {
        message: &message,
        author: &author,
        changes: &changes,
        read_at: branch.0.as_ref().map(CommitTree::revision),
    };
    remote
        .mirror
        .commit_and_push(&agent.config.git.status_branch, &draft, &is_guarded)
        .map(drop)
        .context("cannot push the wish")
}

/// Keeps in `left` what is still to happen, and returns once that is nothing, or nothing that waiting would mend.
async fn follow(agent: &Agent, remote: &Remote, host: &HostName, drain: bool, left: &mut Vec<String>) {
    *left = vec!["the clusters have not been read yet".to_owned()];
    loop {
        let (now, is_stuck) = look(agent, remote, host, drain)
            .await
            .unwrap_or_else(|error| (vec![format!("{error:#}")], false));
        now.iter().filter(|line| !left.contains(line)).for_each(|line| tracing::info!("{line}"));
        *left = now;
        if left.is_empty() || is_stuck {
            return;
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

async fn look(agent: &Agent, remote: &Remote, host: &HostName, drain: bool) -> Result<(Vec<String>, bool)> {
    let (config, mirror) = (&agent.config, &remote.mirror);
    tokio::task::block_in_place(|| mirror.fetch(&[&config.git.branch, &config.git.status_branch]))?;
    let (source, branch) =
        (Source::at(mirror, config, mirror.head(&config.git.branch)?)?, remote.status(config)?);
    let (mut lines, mut is_stuck) = (Vec::new(), true);
    for name in branch.names() {
        let valid = source.repository.clusters.get(&name);
        let stored = branch.follower(&name, &valid.map(survey::interest).unwrap_or_default());
        if let Fact::Unknown(cause) = &stored.record {
            lines.push(format!("the record of {name} cannot be read, so its nodes cannot be told: {cause}"));
        }
        let Some(record) = stored.record.present().filter(|record| record.owner == config.name) else {
            continue;
        };
        let Some(cluster) = valid.cloned().or_else(|| Source::last_valid(mirror, config, &name, record))
        else {
            lines.push(format!("{name} has no valid manifest, so its nodes cannot be told"));
            continue;
        };
        if agent.site(&cluster.site)?.proxmox().is_err() {
            continue;
        }
        let desired =
            survey::desired(agent, mirror, cluster, source.revision.clone(), valid.is_none(), &stored)?;
        let survey = survey::survey(agent, &desired, &stored, &mut Memory::default(), Moment::now()).await?;
        for (line, is_final) in unfinished(&survey, host, drain)? {
            lines.push(format!("{name}: {line}"));
            is_stuck &= is_final;
        }
    }
    Ok((lines, is_stuck))
}

/// A line for each node of ours on the host that is not yet as wished, and whether only a person can change that.
fn unfinished(survey: &Survey, host: &HostName, drain: bool) -> Result<Vec<(String, bool)>> {
    let site = match &survey.observed.site {
        Fact::Present(site) => site,
        Fact::Unknown(cause) => bail!("{cause}"),
        Fact::Absent => bail!("Proxmox does not answer"),
    };
    let next_of = |subject: &Subject| {
        survey.plan.steps.iter().find(|step| step.subject == *subject).map(|step| &step.next)
    };
    // A member that is off on purpose does not come back by waiting.
    let lacks_a_member = survey.observed.nodes.iter().any(|(name, node)| {
        let off = node.machine.present().filter(|machine| machine.power != Power::On);
        let is_parked = |mark: &Mark| mark.parked && mark.role == Role::ControlPlane;
        off.is_some_and(|machine| matches!(&machine.marking, Marking::Sound(mark) if is_parked(mark)))
            && next_of(&Subject::Node(name.clone())).is_none()
    });
    let is_final = |hold: &Hold| !hold.is_passing() || lacks_a_member && hold.reason() == Reason::Quorum;
    let mut lines = Vec::new();
    if !drain && site.hosts.get(host) == Some(&false) {
        lines.push((format!("{host} is offline"), false));
    }
    for (name, node) in &survey.observed.nodes {
        let own = next_of(&Subject::Node(name.clone()));
        let is_done = match &node.machine {
            Fact::Present(machine) if machine.host == *host => match &machine.marking {
                Marking::Sound(mark) if drain => {
                    machine.power != Power::On
                        && mark.operation.is_none()
                        && own.is_none_or(|next| !next.is_moving())
                }
                Marking::Sound(mark) => own.is_none_or(|next| !mark.parked && !next.is_moving()),
                // A member that has lost its mark is not ours to stop, and is running there all the same.
                _ => {
                    !drain
                        || machine.power != Power::On
                        || survey.plan.record.as_ref().is_none_or(|it| !it.nodes.contains_key(name))
                }
            },
            // A VM that cannot be read may be on this host, unless it is known to be on a dead one.
            Fact::Unknown(_) => {
                site.stranded.len()
                    >= survey
                        .observed
                        .nodes
                        .values()
                        .filter(|it| matches!(it.machine, Fact::Unknown(_)))
                        .count()
            }
            _ => true,
        };
        let cause = match own {
            Some(Next::After(other)) => next_of(other),
            own => own,
        };
        lines.extend((!is_done).then(|| match cause {
            Some(Next::Held(hold)) => (format!("{name} is held: {hold}"), is_final(hold)),
            _ => (format!("{name} is on its way {}", if drain { "down" } else { "up" }), false),
        }));
    }
    Ok(lines)
}
