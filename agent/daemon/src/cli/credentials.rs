//! `kubeconfig` and `talosconfig`. Both are minted offline, so they work while the cluster is down. Only a
//! cluster that Rancher runs has a token of Rancher's instead.

mod files;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use quorate_clients::rancher::Rancher;
use quorate_clients::secrets::{self, ClientConfig, Keyring};
use quorate_core::config::parse_duration;
use quorate_core::desired::Role;
use quorate_core::ids::ClusterName;
use quorate_core::observed::Fact;
use secrecy::{ExposeSecret, SecretString};

use super::place::{self, Place};
use super::{Exit, Global, manifests, output};
use crate::store::Stored;
use crate::{agent, observe};

const AGENT_TTL: Duration = Duration::from_hours(24);
/// A laptop is more easily lost, and its owner can mint another at any time.
const LAPTOP_TTL: Duration = Duration::from_hours(1);

#[derive(clap::Args)]
pub struct Args {
    /// The cluster's name
    cluster: ClusterName,
    /// How long the certificate lasts. It cannot be revoked [default: 24h, or 1h with --identity]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    ttl: Option<Duration>,
    /// Add it to the file that kubectl or talosctl reads, and make it the current context
    #[arg(long)]
    merge: bool,
    /// A recipient's private age key, to use with a clone in place of the agent's config
    #[arg(long, value_name = "FILE")]
    identity: Option<PathBuf>,
    /// The clone [default: the current folder]
    #[arg(long, value_name = "PATH", requires = "identity")]
    repo: Option<PathBuf>,
    /// The clone's status branch, if git.statusBranch has a name of your own
    #[arg(long, requires = "identity")]
    branch: Option<String>,
}

pub async fn kubeconfig(global: &Global, args: &Args) -> Result<Exit> {
    credentials(global, args, ClientConfig::Kubernetes).await
}

pub async fn talosconfig(global: &Global, args: &Args) -> Result<Exit> {
    credentials(global, args, ClientConfig::Talos).await
}

async fn credentials(global: &Global, args: &Args, kind: ClientConfig) -> Result<Exit> {
    let (keyring, place, usual_ttl) = match &args.identity {
        Some(identity) => {
            let (keyring, clone) =
                (Keyring::load(identity, &[])?, args.repo.as_deref().unwrap_or(Path::new(".")));
            (keyring, Place::in_clone(clone, args.branch.as_deref())?.freshened(), LAPTOP_TTL)
        }
        None if place::has_config(global) => {
            (agent::keyring(&agent::read_config(&global.config)?)?, Place::configured(global)?, AGENT_TTL)
        }
        None => bail!(
            "cannot read the agent's config {}; name another with --config, or in a clone of the repository give a \
             recipient's age key with --identity",
            global.config.display()
        ),
    };
    let (name, branch, ttl) = (&args.cluster, place.read()?.status, args.ttl.unwrap_or(usual_ttl));
    if !branch.names().contains(name) {
        bail!(
            "{:#}. One that is new appears once the agent has seen it; see `quorate status --wait`",
            manifests::unknown_cluster(name, &branch.names())
        );
    }
    let stored = branch.follower(name, &Default::default());
    if let Some(sealed) = stored.secrets.present().filter(|_| args.identity.is_some())
        && let Err(secrets::KeyringError::WrongKey { file }) = keyring.decrypt(sealed)
    {
        bail!(
            "the secrets of {name} are not encrypted to the age key in {0}; add what `age-keygen -y {0}` prints to \
             secrets.recipients in the agent's config",
            file.display()
        );
    }
    let upstream = stored.record.present().and_then(|record| record.upstream.as_ref());
    let (minted, lasts) = match (kind, upstream) {
        (ClientConfig::Kubernetes, Some(upstream)) => {
            ensure!(args.ttl.is_none(), "Rancher's token for {name} does not expire, so leave out --ttl");
            (
                from_rancher(name, upstream, &stored, &keyring).await?,
                "as long as Rancher keeps its token".to_owned(),
            )
        }
        _ => (mint(kind, name, &stored, &keyring, ttl)?, format!("{:#}", SignedDuration::try_from(ttl)?)),
    };
    if args.merge {
        let (file, context) = files::merge(kind, &minted)?;
        output::line(format_args!(
            "The current context of {} is now {context}, good for {lasts}.",
            file.display()
        ))?;
    } else {
        output::text(minted.expose_secret())?;
    }
    Ok(Exit::Success)
}

async fn from_rancher(
    name: &ClusterName,
    upstream: &ClusterName,
    stored: &Stored,
    keyring: &Keyring,
) -> Result<SecretString> {
    let api = observe::as_admin(keyring, upstream, stored)?.await;
    let api = api.with_context(|| format!("cannot ask Rancher in {upstream} for the token of {name}"))?;
    Ok(Rancher::new(api, name.clone()).proxy().await?.kubeconfig(name)?)
}

fn mint(
    kind: ClientConfig,
    name: &ClusterName,
    stored: &Stored,
    keyring: &Keyring,
    ttl: Duration,
) -> Result<SecretString> {
    let (bundle, record) = match (stored.open_secrets(keyring), &stored.record) {
        (Fact::Present(bundle), Fact::Present(record)) => (bundle, record),
        (Fact::Unknown(cause), _) => bail!("cannot read the secrets of {name}: {cause}"),
        (_, Fact::Unknown(cause)) => bail!("cannot read the record of {name}: {cause}"),
        _ => bail!("{name} has no secrets on the status branch yet; `quorate status` says why"),
    };
    Ok(match kind {
        ClientConfig::Kubernetes => {
            ensure!(
                bundle.kubernetes().is_some(),
                "{name} has `distribution: none`; try `quorate inventory {name}`"
            );
            let no_endpoint =
                "the cluster has no endpoint until DHCP gives its first control plane an address";
            secrets::kubeconfig(
                name,
                &bundle,
                record.endpoint.as_ref().context(no_endpoint)?,
                Timestamp::now(),
                ttl,
            )?
        }
        ClientConfig::Talos => {
            let control_planes =
                record.nodes.values().filter(|node| node.role == Role::ControlPlane && !node.lost);
            let addresses: Vec<_> = control_planes.filter_map(|node| node.address).collect();
            let bundle = bundle.talos().with_context(|| format!("{name} does not run Talos"))?;
            secrets::talosconfig(name, bundle, &addresses, Timestamp::now(), ttl)?
        }
    })
}
