//! The command line. Results go to standard output, and logs and progress to standard error.

mod completions;
mod credentials;
mod demo;
mod doctor;
mod host;
mod import;
mod init;
mod inventory;
mod journal;
mod logging;
mod manifests;
mod output;
mod place;
mod plan;
mod remote;
mod render;
mod run;
mod schema;
mod setup;
mod snapshot;
mod status;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use self::output::Format;

const DEFAULT_CONFIG: &str = "/etc/quorate/agent.yaml";
/// A hypervisor's cores are for its guests, and each thread keeps memory of its own.
const MOST_THREADS: usize = 4;
const EXIT_CODES: &str = "Exit codes: 0 success, 1 an error, 2 not there yet, 64 a usage error.";

/// Makes Proxmox VMs, and the Kubernetes clusters on them, match a git repository
#[derive(Parser)]
#[command(name = "quorate", version, after_help = EXIT_CODES)]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
struct Global {
    /// The agent's configuration
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        env = "QUORATE_CONFIG",
        default_value = DEFAULT_CONFIG
    )]
    config: PathBuf,
    /// How to print results
    #[arg(short, long, global = true, value_enum, value_name = "FORMAT", default_value_t = Format::Text)]
    output: Format,
    #[command(flatten)]
    logging: logging::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Watch the daemon build and upgrade a cluster on a simulated estate. Needs nothing else
    Demo(demo::Args),
    /// First run: make the agent's keys and config, and its Proxmox role and token
    Setup(Box<setup::Args>),
    /// Check git, keys, Proxmox, privileges, storage and clock, with the fix for each
    Doctor(doctor::Args),
    /// Write a repository to start from
    Init(init::Args),
    /// Write manifests for a Talos cluster that already runs, and change nothing in it
    Import(import::Args),
    /// Check a repository or one manifest, offline and with no config
    Validate(manifests::ValidateArgs),
    /// Print a node's machine config or cloud-init, offline
    Render(render::Args),
    /// Show what would change, and change nothing. Exits 2 if anything would
    Plan(plan::Args),
    /// Follow the repository and apply it
    Run(run::Args),
    /// Show each cluster as the status branch has it, or follow a push until it is applied
    Status(status::Args),
    /// Print an admin kubeconfig
    Kubeconfig(credentials::Args),
    /// Print an admin talosconfig
    Talosconfig(credentials::Args),
    /// Print an Ansible inventory of a cluster of cloud images
    Inventory(inventory::Args),
    /// Take a Proxmox host's nodes down for maintenance, and bring them back
    #[command(subcommand)]
    Host(host::Command),
    /// List etcd snapshots, or print one
    #[command(subcommand)]
    Snapshot(snapshot::Command),
    /// Run a simulated estate on loopback, to try manifests and faults on
    #[command(subcommand)]
    Lab(quorate_lab::cli::Command),
    /// Print the JSON Schema of a manifest or of the agent's config, for editors
    Schema(schema::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Write the manual pages
    #[command(hide = true)]
    Man(completions::ManArgs),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Exit {
    Success = 0,
    Error = 1,
    NotYet = 2,
    Usage = 64,
}

pub fn main() -> ExitCode {
    let exit = match Cli::try_parse() {
        Ok(cli) => execute(cli).unwrap_or_else(|error| {
            // As in `quorate status | head`.
            if error.downcast_ref::<io::Error>().is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe)
            {
                output::error(format_args!("{error:#}"));
            }
            Exit::Error
        }),
        Err(error) => {
            let _ = error.print();
            if error.use_stderr() { Exit::Usage } else { Exit::Success }
        }
    };
    ExitCode::from(exit as u8)
}

fn execute(Cli { global, command }: Cli) -> Result<Exit> {
    logging::install(&global.logging);
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    if !matches!(command, Command::Lab(_)) {
        runtime.worker_threads(std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS));
    }
    let runtime = runtime.enable_all().build()?;
    let exit = runtime.block_on(async {
        match command {
            Command::Demo(args) => demo::demo(&args).await,
            Command::Setup(args) => setup::setup(&global, &args).await,
            Command::Doctor(args) => doctor::doctor(&global, &args).await,
            Command::Init(args) => init::init(&args),
            Command::Import(args) => import::import(&global, &args).await,
            Command::Schema(args) => schema::schema(&args),
            Command::Completions(args) => completions::completions(&args),
            Command::Man(args) => completions::man(&args),
            Command::Validate(args) => manifests::validate(&global, &args),
            Command::Render(args) => render::render(&args),
            Command::Plan(args) => plan::plan(&global, &args).await,
            Command::Run(args) => run::run(&global, &args).await,
            Command::Status(args) => status::status(&global, &args),
            Command::Kubeconfig(args) => credentials::kubeconfig(&global, &args).await,
            Command::Talosconfig(args) => credentials::talosconfig(&global, &args).await,
            Command::Inventory(args) => inventory::inventory(&global, &args),
            Command::Host(command) => host::host(&global, &command).await,
            Command::Snapshot(command) => snapshot::snapshot(&global, &command).await,
            Command::Lab(command) => quorate_lab::cli::run(command).await.map(|()| Exit::Success),
        }
    });
    // A fetch from a stalled server must not hold up the exit.
    runtime.shutdown_background();
    exit
}
