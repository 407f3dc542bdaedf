//! The agent's configuration, turned into the clients that it describes.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail, ensure};
use quorate_clients::factory::Factory;
use quorate_clients::file;
use quorate_clients::git::{self, Auth};
use quorate_clients::harvester::Harvester;
use quorate_clients::notifications::Channel;
use quorate_clients::proxmox::{self, Importer, Proxmox};
use quorate_clients::route53::Route53;
use quorate_clients::secrets::Keyring;
use quorate_clients::snapshots::Store;
use quorate_core::config::{self, Config, Trust};
use quorate_core::ids::{HostName, SchematicId, SiteName, StorageName};
use quorate_core::version::Version;
use secrecy::SecretString;
use uuid::Uuid;

use crate::credentials;
use crate::observe::SharedReads;
use crate::vitals::Vitals;

/// Only root may read it.
const OWN_UUID_FILE: &str = "/sys/class/dmi/id/product_uuid";

pub struct Agent {
    pub config: Config,
    pub keyring: Keyring,
    pub factory: Factory,
    pub snapshots: Store,
    pub route53: Option<Arc<Route53>>,
    pub own_uuid: Option<Uuid>,
    /// The images that the factory has said it can build. A release is never withdrawn, so they stay true.
    pub buildable: Mutex<BTreeMap<(SchematicId, Version), SchematicId>>,
    /// One for each entry of `notify`.
    pub channels: Vec<Channel>,
    pub webhook_secret: Option<SecretString>,
    pub vitals: Arc<Vitals>,
    pub started: Instant,
    sites: BTreeMap<SiteName, Site>,
}

pub enum Site {
    Proxmox(Box<ProxmoxSite>),
    Harvester(Harvester),
}

impl Site {
    /// For what only Proxmox has, which the reading of manifests has already refused elsewhere.
    pub fn proxmox(&self) -> Result<&ProxmoxSite> {
        match self {
            Self::Proxmox(site) => Ok(site),
            Self::Harvester(_) => bail!("this is only for a Proxmox site, and this site is Harvester"),
        }
    }

    pub fn harvester(&self) -> Result<&Harvester> {
        match self {
            Self::Harvester(site) => Ok(site),
            Self::Proxmox(_) => bail!("this is only for a Harvester site, and this site is Proxmox"),
        }
    }
}

pub struct ProxmoxSite {
    pub proxmox: Proxmox,
    pub image_storage: StorageName,
    pub shell: Option<Importer>,
    pub reads: SharedReads,
}

pub fn read_config(path: &Path) -> Result<Config> {
    let bytes = file::bytes(path).map_err(|error| {
        anyhow!(
            "cannot read the agent's config {}: {error}; name another with --config or QUORATE_CONFIG, or have `quorate setup` write one",
            path.display()
        )
    })?;
    let mut config = config::parse(path, &bytes).map_err(|problems| {
        let lines: Vec<String> = problems.iter().map(|problem| format!("\n  {problem}")).collect();
        anyhow!("the agent's config is not valid:{}", lines.concat())
    })?;
    credentials::locate_all(&mut config)?;
    Ok(config)
}

pub fn keyring(config: &Config) -> Result<Keyring> {
    Ok(Keyring::load(&config.secrets.identity_file, &config.secrets.recipients)?)
}

/// Of the machine that this runs on.
pub fn own_uuid() -> Option<Uuid> {
    fs::read_to_string(credentials::locate(OWN_UUID_FILE.as_ref()))
        .ok()
        .and_then(|text| text.trim().parse().ok())
}

pub fn remote(git: &config::Git) -> git::Remote {
    let auth = match (&git.ssh_key_file, &git.token_file) {
        (Some(key), _) => Auth::Ssh { key_file: key.clone(), known_hosts_file: git.known_hosts_file.clone() },
        (None, Some(token)) => Auth::Token { token_file: token.clone(), username: git.username.clone() },
        (None, None) => Auth::None,
    };
    let shared_branch = (git.status_branch == git.branch).then(|| git.branch.clone());
    git::Remote {
        url: git.url.to_string(),
        auth,
        ca_file: git.ca_file.clone(),
        timeout: git.timeout,
        shared_branch,
    }
}

impl Agent {
    /// Reads the files that the config names, and calls nobody.
    pub fn new(config: Config) -> Result<Self> {
        config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let sites = config.sites.iter().map(|(name, site)| {
            let site = match site {
                config::Site::Proxmox(site) => connect(site).map(|site| Site::Proxmox(site.into())),
                config::Site::Harvester(site) => {
                    Harvester::new(site).map(Site::Harvester).map_err(Into::into)
                }
            };
            Ok((name.clone(), site.with_context(|| format!("the site {name}"))?))
        });
        let ca = config
            .image_factory_ca_file
            .as_deref()
            .map(|path| read("imageFactoryCaFile", path))
            .transpose()?;
        Ok(Self {
            sites: sites.collect::<Result<_>>()?,
            keyring: keyring(&config)?,
            factory: Factory::new(&config.image_factory, ca.as_deref().map(str::as_bytes))?,
            snapshots: Store::open(&config.snapshots)?,
            route53: config.route53.as_ref().map(Route53::new).transpose()?.map(Arc::new),
            own_uuid: own_uuid(),
            buildable: Mutex::default(),
            channels: config.monitoring.notify.iter().map(channel).collect::<Result<_>>()?,
            webhook_secret: config
                .monitoring
                .webhook_secret_file
                .as_deref()
                .map(webhook_secret)
                .transpose()?,
            vitals: Arc::default(),
            started: Instant::now(),
            config,
        })
    }

    pub fn site(&self, name: &SiteName) -> Result<&Site> {
        self.sites.get(name).with_context(|| format!("the agent's config has no site {name}"))
    }

    /// Refuses a name that no site has, since a wish about it would never be carried out.
    pub async fn check_host(&self, host: &HostName) -> Result<()> {
        let mut known = Vec::new();
        for site in self.sites.values().filter_map(|site| site.proxmox().ok()) {
            known.extend(site.proxmox.cluster_status().await?.hosts.into_keys().map(|name| name.to_string()));
        }
        let harvester = self.sites.values().any(|site| site.harvester().is_ok()).then_some(
            ". Only Proxmox hosts are drained here: put a host of Harvester's in its maintenance mode, which moves \
             the VMs as they run",
        );
        ensure!(
            known.contains(&host.to_string()),
            "there is no host {host}; the hosts are: {}{}",
            if known.is_empty() { "none".to_owned() } else { known.join(", ") },
            harvester.unwrap_or_default()
        );
        Ok(())
    }
}

pub fn connect(site: &config::Proxmox) -> Result<ProxmoxSite> {
    let trust = match &site.trust {
        Trust::SystemRoots => proxmox::Trust::System,
        Trust::CaFile(path) => proxmox::Trust::Ca(read("caFile", path)?),
        Trust::Fingerprints(pins) => {
            proxmox::Trust::Fingerprints(pins.iter().map(ToString::to_string).collect())
        }
        Trust::Insecure => proxmox::Trust::Insecure,
    };
    let token = read_line("tokenFile", &site.token_file)?.into();
    Ok(ProxmoxSite {
        proxmox: Proxmox::new(&site.endpoints, token, trust)?,
        image_storage: site.image_storage.clone(),
        shell: site.ssh.as_ref().map(Importer::new).transpose()?,
        reads: SharedReads::default(),
    })
}

fn channel(entry: &config::Notify) -> Result<Channel> {
    Channel::new(&read_line("urlFile", &entry.url_file)?, entry.format)
        .with_context(|| format!("cannot use the urlFile {}", entry.url_file.display()))
}

fn webhook_secret(path: &Path) -> Result<SecretString> {
    let secret = read_line("webhookSecretFile", path)?;
    ensure!(!secret.is_empty(), "{} is empty; `openssl rand -hex 32` makes a secret for it", path.display());
    Ok(secret.into())
}

fn read_line(key: &str, path: &Path) -> Result<String> {
    Ok(file::line(path).with_context(|| format!("cannot read {}, its {key}", path.display()))?.to_string())
}

fn read(key: &str, path: &Path) -> Result<String> {
    Ok(file::text(path).with_context(|| format!("cannot read {}, its {key}", path.display()))?.to_string())
}
