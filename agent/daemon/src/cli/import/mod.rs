//! `import`: manifests for a Talos cluster that already runs.

mod members;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use quorate_clients::secrets::Keyring;
use quorate_clients::talos::Talosconfig;
use quorate_clients::{file, sops};
use quorate_core::config::Config;
use quorate_core::ids::{ClusterName, SiteName};
use quorate_core::import::{self, Draft, Effect, File};
use serde_json::json;

use super::output::{self, Format};
use super::{Exit, Global};
use crate::agent::{self, Agent};

#[derive(clap::Args)]
pub struct Args {
    /// The cluster's talosconfig, with the role os:admin
    #[arg(long, value_name = "FILE")]
    talosconfig: PathBuf,
    /// The repository's folder. The files go into clusters/<name>/ there, which must not exist
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The talosconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// A control plane's address [default: the talosconfig's endpoints and nodes]
    #[arg(long, value_name = "ADDRESS")]
    endpoint: Option<String>,
    /// The Proxmox site that has the VMs [default: the only one]
    #[arg(long, value_name = "NAME")]
    site: Option<SiteName>,
    /// The manifest's name [default: the cluster's own]
    #[arg(long)]
    name: Option<ClusterName>,
    /// Your own age public key, so that `sops` opens the secrets for you too. May be repeated
    #[arg(long, value_name = "KEY")]
    recipient: Vec<String>,
    /// Leave out this node, such as a worker that is off. May be repeated
    #[arg(long, value_name = "NODE")]
    without: Vec<String>,
}

pub async fn import(global: &Global, args: &Args) -> Result<Exit> {
    let agent = Agent::new(agent::read_config(&global.config)?)?;
    let (config, path) = (&agent.config, args.talosconfig.display());
    let recipients = [&args.recipient[..], &config.secrets.recipients].concat();
    let keyring = Keyring::load(&config.secrets.identity_file, &recipients)?;
    let site = args.site.as_ref().map_or_else(|| only_site(config), Ok)?;
    let proxmox = &agent.site(site)?.proxmox()?.proxmox;
    let bytes = file::bytes(&args.talosconfig).map_err(|error| anyhow!("cannot read the talosconfig {path}: {error}; name the file that talosctl uses, by default ~/.talos/config"))?;
    let mut talosconfig = Talosconfig::parse(&bytes, args.context.as_deref())
        .map_err(|why| anyhow!("cannot use {path}: {why}"))?;
    if let Some(endpoint) = &args.endpoint {
        talosconfig.hosts = vec![endpoint.clone()];
    }

    let members = members::find(&talosconfig, proxmox, &args.without).await?;
    let draft = import::draft(site, args.name.clone(), &members)?;
    let folder = args.out.join(&config.git.path).join("clusters").join(draft.name.as_str());
    write(&folder, &draft, &keyring)?;
    let files = Vec::from_iter(draft.files.keys().map(|file| folder.join(file)));
    if global.output == Format::Json {
        output::json(&json!({"name": draft.name, "files": files, "leftovers": draft.leftovers}))?;
    } else {
        files.iter().try_for_each(|file| output::line(format_args!("wrote {}", file.display())))?;
        explain(&draft, &args.out)?;
    }
    Ok(Exit::Success)
}

fn only_site(config: &Config) -> Result<&SiteName> {
    match Vec::from_iter(config.proxmox_sites().map(|(name, _)| name))[..] {
        [only] => Ok(only),
        [] => bail!("the agent's config has no Proxmox site, and only VMs on Proxmox can be imported"),
        ref several => {
            let names = Vec::from_iter(several.iter().map(|name| name.as_str()));
            bail!("the agent has several Proxmox sites; give --site one of: {}", names.join(", "))
        }
    }
}

/// The folder appears whole, or not at all.
fn write(folder: &Path, draft: &Draft, keyring: &Keyring) -> Result<()> {
    for taken in [folder.to_owned(), folder.with_extension("yaml"), folder.with_extension("yml")] {
        let remedy = "move it away, or give another --name or --out";
        ensure!(taken.symlink_metadata().is_err(), "{} exists already; {remedy}", taken.display());
    }
    let attempt = || {
        let parent = folder.parent().unwrap_or(folder);
        fs::create_dir_all(parent)?;
        let mut unfinished = tempfile::Builder::new();
        let unfinished = unfinished
            .prefix(".import-")
            .permissions(fs::Permissions::from_mode(0o777))
            .tempdir_in(parent)?;
        for (name, file) in &draft.files {
            let text = match file {
                File::Clear(text) => text.clone(),
                File::Secret(documents) => sops::encrypt(keyring, documents, Timestamp::now())?,
            };
            let path = unfinished.path().join(name);
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::write(path, text)?;
        }
        anyhow::Ok(fs::rename(unfinished.path(), folder)?)
    };
    attempt().with_context(|| format!("cannot write {}", folder.display()))
}

fn explain(draft: &Draft, repository: &Path) -> Result<()> {
    if draft.leftovers.iter().all(|leftover| leftover.effect == Effect::None) {
        output::line(
            "\nThe manifest describes the cluster as it is: adopting it writes only the VMs' marks.",
        )?;
    }
    for (effect, heading) in [
        (Effect::Hold, "Put these right before you adopt it:"),
        (Effect::Restart, "No manifest can keep these as they are, and changing them restarts the node:"),
        (Effect::Change, "No manifest can keep these as they are, and they are changed with no restart:"),
        (Effect::None, "Good to know:"),
    ] {
        let mut leftovers = draft.leftovers.iter().filter(|leftover| leftover.effect == effect).peekable();
        leftovers.peek().map_or(Ok(()), |_| output::line(format_args!("\n{heading}")))?;
        for leftover in leftovers {
            let who = leftover.node.as_ref().map(|node| format!("{node}: ")).unwrap_or_default();
            output::line(format_args!("  {who}{}", leftover.message))?;
        }
    }
    output::line(format_args!(
        "\nNothing in the cluster was changed. Read the files, and run `quorate plan {}`.\n\
         To adopt it, make sure that nothing else manages it, set `mode: apply`, commit and push.",
        repository.display()
    ))
}
