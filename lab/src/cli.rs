//! `quorate lab`.

use std::io::Write;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use crate::control::{self, Order};
use crate::fault::Fault;
use crate::harvester::HarvesterSettings;
use crate::lab::Lab;
use crate::output::Output;
use crate::real::Programs;
use crate::settings::{Delays, PveVersion, Settings, Subnet};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Run a simulated estate until SIGTERM; prints `ready` once DIR holds an agent.yaml for it
    Up(Up),
    /// Break something in a running lab
    Fault {
        #[command(flatten)]
        lab: Running,
        fault: Fault,
        /// A node's name; for host-down, host-shutdown, no-quorum and flaky, a host's name or `all`; for site-down, `edge`;
        /// for stall and cut, ADDRESS:PORT
        target: String,
    },
    /// Undo one fault in a running lab, or every fault
    Heal {
        #[command(flatten)]
        lab: Running,
        #[arg(requires = "target")]
        fault: Option<Fault>,
        /// The name that the fault was given
        target: Option<String>,
    },
    /// Print how a running lab really stands, as JSON
    State {
        #[command(flatten)]
        lab: Running,
    },
    /// Print how many calls the agent has made to each Proxmox host since this was last asked, as JSON
    Calls {
        #[command(flatten)]
        lab: Running,
    },
    /// Run a command as root in a cloud-image guest of a running lab
    Exec {
        #[command(flatten)]
        lab: Running,
        node: String,
        /// The command and its arguments
        #[arg(last = true, required = true)]
        words: Vec<String>,
    },
    /// Run Proxmox's pveum as root on a host of a running lab
    Pveum(OnHost),
    /// Run Proxmox's pvesm as root on a host of a running lab
    Pvesm(OnHost),
    /// Run Proxmox's pvesh as root on a host of a running lab
    Pvesh(OnHost),
    /// Run Proxmox's pveversion on a host of a running lab
    Pveversion(OnHost),
}

#[derive(Debug, clap::Args)]
pub struct OnHost {
    #[command(flatten)]
    lab: Running,
    /// The host to run it on [default: the first]
    #[arg(long)]
    host: Option<String>,
    /// The program's own arguments
    #[arg(last = true)]
    arguments: Vec<String>,
}

#[derive(Debug, clap::Args)]
pub struct Running {
    /// The directory that `lab up` was given
    #[arg(long)]
    dir: PathBuf,
}

#[derive(Debug, clap::Args)]
pub struct Up {
    /// A new directory, for the agent's configuration, a git repository and the lab's journal
    #[arg(long)]
    dir: PathBuf,
    /// The first three octets of a loopback subnet, or `auto` for a free one
    #[arg(long, default_value = "127.77.1")]
    subnet: SubnetChoice,
    /// The Proxmox hosts' names
    #[arg(long, value_delimiter = ',', default_value = "abel,euclid,cantor")]
    hosts: Vec<String>,
    /// How much memory each host has
    #[arg(long, value_name = "SIZE", default_value = "512GiB", value_parser = crate::proxmox::parse_host_memory)]
    memory: u64,
    /// The Proxmox VE release: 8.2, 8.4 or 9.x
    #[arg(long, value_name = "VERSION", default_value_t)]
    pve: PveVersion,
    /// Start as a new install: no role, user or token for quorate, and no `import` content
    #[arg(long)]
    fresh: bool,
    /// How long a node takes to boot
    #[arg(long, value_name = "DURATION", default_value = "300ms", value_parser = duration)]
    boot: Duration,
    /// How long a Proxmox task takes
    #[arg(long, value_name = "DURATION", default_value = "30ms", value_parser = duration)]
    task: Duration,
    /// A delay added to every API call
    #[arg(long, value_name = "DURATION", default_value = "0ms", value_parser = duration)]
    latency: Duration,
    /// Run real etcd members and a real Kubernetes control plane, from the programs on PATH
    #[arg(long)]
    real: bool,
    /// Add a Harvester site named `edge`, on a real API server of its own; needs --real
    #[arg(long, requires = "real")]
    harvester: bool,
}

#[derive(Clone, Debug)]
struct SubnetChoice(Option<Subnet>);

impl FromStr for SubnetChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        (text != "auto").then(|| text.parse()).transpose().map(Self)
    }
}

fn duration(text: &str) -> Result<Duration, String> {
    let parsed =
        text.parse::<jiff::SignedDuration>().ok().and_then(|duration| Duration::try_from(duration).ok());
    parsed
        .filter(|duration| *duration <= Duration::from_hours(1))
        .ok_or_else(|| "give a duration of up to an hour, such as 300ms or 2s".into())
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Up(options) => up(options).await,
        Command::Fault { lab, fault, target } => {
            control::send(&lab.dir, Order::Fault(fault, target)).await.map(drop)
        }
        Command::Heal { lab, fault, target } => {
            let order =
                fault.zip(target).map_or(Order::HealAll, |(fault, target)| Order::Heal(fault, target));
            control::send(&lab.dir, order).await.map(drop)
        }
        Command::Exec { lab, node, words } => relay(&lab, Order::Exec { node, words }).await,
        Command::Pveum(run) => on_host("pveum", run).await,
        Command::Pvesm(run) => on_host("pvesm", run).await,
        Command::Pvesh(run) => on_host("pvesh", run).await,
        Command::Pveversion(run) => on_host("pveversion", run).await,
        Command::State { lab } => print(&lab, Order::State).await,
        Command::Calls { lab } => print(&lab, Order::Calls).await,
    }
}

async fn print(lab: &Running, order: Order) -> anyhow::Result<()> {
    let answer = control::send(&lab.dir, order).await?;
    Ok(writeln!(std::io::stdout(), "{answer:#}")?)
}

async fn on_host(program: &str, OnHost { lab, host, arguments }: OnHost) -> anyhow::Result<()> {
    let words = std::iter::once(program.into()).chain(arguments).collect();
    relay(&lab, Order::Run { host, words }).await
}

/// A program that fails ends this process, with its own words and exit code.
async fn relay(lab: &Running, order: Order) -> anyhow::Result<()> {
    let output: Output = serde_json::from_value(control::send(&lab.dir, order).await?)?;
    std::io::stdout().write_all(&output.stdout)?;
    std::io::stderr().write_all(output.stderr.as_bytes())?;
    if output.code != 0 {
        std::process::exit(output.code.into());
    }
    Ok(())
}

async fn up(options: Up) -> anyhow::Result<()> {
    // Before `ready`, so that a signal sent straight after it finds its handler.
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let Up { dir, subnet, hosts, memory, pve, fresh, boot, task, latency, real, harvester } = options;
    let harvester = harvester.then(HarvesterSettings::from_environment);
    let real = real.then(Programs::on_path).transpose()?;
    let delays = Delays { boot, task, call: latency };
    let (subnet, host_memory) = (subnet.0, memory);
    let settings = Settings { dir, subnet, hosts, host_memory, pve, fresh, delays, real, harvester };
    let lab = Lab::start(settings).await?;

    tracing::info!(subnet = %lab.subnet(), dir = %lab.dir().display(), "the lab is up");
    writeln!(std::io::stdout(), "ready")?;
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    lab.stop().await;
    Ok(())
}
