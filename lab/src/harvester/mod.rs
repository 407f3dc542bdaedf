//! A Harvester site: a real Kubernetes API server, with Harvester's and KubeVirt's parts played around it.
//!
//! A request passes `front` (as Rancher's proxy on a real site), the API server and `admission`. Then
//! `controller` makes the guests follow the objects. Error texts are upstream's, where clients can see them.

mod admission;
mod controller;
mod front;
mod install;
mod objects;
mod pools;
mod referee;
mod routes;
mod servers;
mod subresources;
mod vm;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use self::front::Front;
use self::objects::{Kind, Snapshot};
pub(crate) use self::routes::Routes;
use self::servers::Servers;
use crate::asked::Repository;
use crate::catalogue::Catalogue;
use crate::fault::Fault;
use crate::guests::listener::Listener;
use crate::guests::{Actor, Guests, Vmid};
use crate::journal::Journal;
use crate::lock;
use crate::real::Client;
use crate::settings::{Delays, Settings, Subnet};

/// The site's name in `agent.yaml`, and as the target of a fault.
pub(crate) const SITE: &str = "edge";
const HOSTS: [&str; 3] = ["edge-1", "edge-2", "edge-3"];
/// Guests are known by a number, which KubeVirt's VMs lack. Theirs begin beyond Proxmox's last.
pub(crate) const FIRST_VMID: Vmid = Vmid(1_000_000_000);
/// Fixed, so that a flaky site fails the same calls in every run.
const DICE_SEED: u64 = 6443;

#[derive(Clone, Debug, Default)]
pub struct HarvesterSettings {
    /// A folder with upstream's CRDs. Without it, any field is accepted.
    pub crds: Option<PathBuf>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Schemas {
    Real,
    Open,
}

impl HarvesterSettings {
    /// With the CRDs of `$QUORATE_REFERENCE`, if it has any.
    pub fn from_environment() -> Self {
        let crds = std::env::var_os("QUORATE_REFERENCE").map(|folder| PathBuf::from(folder).join("crds"));
        Self { crds: crds.filter(|folder| folder.is_dir()) }
    }

    pub(crate) fn schemas(&self) -> Schemas {
        if self.crds.is_some() { Schemas::Real } else { Schemas::Open }
    }
}

/// Names, with the namespace before any that is not in `default`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HarvesterState {
    pub vms: Vec<String>,
    pub images: Vec<String>,
    pub volumes: Vec<String>,
    pub secrets: Vec<String>,
    pub load_balancers: Vec<String>,
    pub ip_pools: Vec<String>,
}

pub(crate) struct Kubeconfigs {
    pub agent: String,
    pub admin: String,
}

pub(crate) struct Harvester {
    site: Arc<Site>,
    front: Arc<Front>,
    /// `None` once the lab has stopped.
    running: Mutex<Option<(Servers, Listener)>>,
}

/// What the front, the webhook and the controller share.
struct Site {
    api: Client,
    guests: Guests,
    journal: Journal,
    catalogue: Catalogue,
    repository: Repository,
    subnet: Subnet,
    delays: Delays,
    host_memory: u64,
    /// Every write passes the front, which rings this. So the controller needs no watches.
    changed: Notify,
    stopping: CancellationToken,
    books: Mutex<Books>,
}

#[derive(Default)]
struct Books {
    /// Who last asked for a VM to stop or go, or for a volume to go.
    asked_by: BTreeMap<(Kind, String), Actor>,
    made_by_agent: BTreeSet<(Kind, String)>,
    /// What each volume was last attached as.
    attachments: BTreeMap<String, referee::Attachment>,
    hosts_down: BTreeSet<String>,
    /// Only while the site is flaky.
    dice: Option<fastrand::Rng>,
    /// With the resource version that it was read at.
    state: (u64, HarvesterState),
}

impl Site {
    fn books(&self) -> MutexGuard<'_, Books> {
        lock(&self.books)
    }

    fn asker(&self, kind: Kind, key: String) -> Actor {
        self.books().asked_by.get(&(kind, key)).copied().unwrap_or(Actor::Estate)
    }

    async fn look(&self) -> anyhow::Result<Snapshot> {
        let seen = Snapshot::read(&self.api).await?;
        let names = |kind| {
            let keys = seen.all(kind).iter().map(objects::key);
            keys.map(|key| key.strip_prefix("default/").map(String::from).unwrap_or(key)).collect()
        };
        let state = HarvesterState {
            vms: names(Kind::Vm),
            images: names(Kind::Image),
            volumes: names(Kind::Claim),
            secrets: names(Kind::Secret),
            load_balancers: names(Kind::Balancer),
            ip_pools: names(Kind::Pool),
        };
        let mut books = self.books();
        if seen.version >= books.state.0 {
            books.state = (seen.version, state);
        }
        drop(books);
        Ok(seen)
    }
}

impl Harvester {
    /// Returns once the site answers, with its webhook in force. `None` unless the settings ask for one.
    pub async fn start(
        settings: &Settings,
        subnet: Subnet,
        journal: &Journal,
        catalogue: &Catalogue,
        guests: &Guests,
    ) -> anyhow::Result<Option<Self>> {
        let Some(options) = &settings.harvester else { return Ok(None) };
        let programs = settings.real.as_ref().context("a Harvester site needs --real")?;
        let folder = std::path::absolute(settings.dir.join(crate::real::FOLDER))?;
        let (servers, api) = Servers::start(programs, &folder, subnet.address(1)).await?;
        let site = Arc::new(Site {
            api,
            guests: guests.clone(),
            journal: journal.clone(),
            catalogue: catalogue.clone(),
            repository: Repository::at(settings.dir.join("repo.git")),
            subnet,
            delays: settings.delays,
            host_memory: settings.host_memory,
            changed: Notify::new(),
            stopping: CancellationToken::new(),
            books: Mutex::default(),
        });
        let webhook = admission::serve(&site, &servers.authority)?;
        install::run(&site, options.crds.as_deref(), &servers.authority).await?;
        let front = Front::new(site.clone(), &servers)?;
        front.await_webhook().await?;
        front.open()?;
        let control = site.stopping.clone().run_until_cancelled_owned(controller::run(site.clone()));
        site.guests.shared().spawn(async move {
            control.await;
        });
        Ok(Some(Self { site, front, running: Mutex::new(Some((servers, webhook))) }))
    }

    pub fn kubeconfigs(&self) -> anyhow::Result<Kubeconfigs> {
        Ok(Kubeconfigs {
            agent: self.front.kubeconfig(Actor::Agent)?,
            admin: self.front.kubeconfig(Actor::Admin)?,
        })
    }

    /// As the controller last saw it, which is a moment behind unless [`Self::refresh`] came first.
    pub fn state(&self) -> HarvesterState {
        self.site.books().state.1.clone()
    }

    pub async fn refresh(&self) -> anyhow::Result<()> {
        self.site.look().await.map(drop)
    }

    /// Whether the name is the site's, or that of one of its hosts or VMs.
    pub fn has(&self, target: &str) -> bool {
        target == SITE
            || HOSTS.contains(&target)
            || self.state().vms.iter().any(|key| key.rsplit('/').next() == Some(target))
    }

    pub fn set(&self, fault: Fault, target: &str, broken: bool) -> anyhow::Result<()> {
        match fault {
            Fault::SiteDown if target == SITE && broken => self.front.close(),
            Fault::SiteDown if target == SITE => self.front.open()?,
            Fault::Flaky if target == SITE => {
                self.site.books().dice = broken.then(|| fastrand::Rng::with_seed(DICE_SEED));
            }
            Fault::HostDown if HOSTS.contains(&target) => {
                let down = &mut self.site.books().hosts_down;
                down.retain(|host| host != target);
                down.extend(broken.then(|| target.into()));
            }
            Fault::SiteDown
            | Fault::Flaky
            | Fault::HostDown
            | Fault::HostShutdown
            | Fault::NoQuorum
            | Fault::Backup
            | Fault::LateLock => bail!(
                "`{fault}` cannot strike {target}: the Harvester site takes site-down and flaky for \
                 `{SITE}`, host-down for one of {}, and a guest's faults for a VM",
                HOSTS.join(", ")
            ),
            _ if broken => self.site.guests.fault(fault, target)?,
            _ => self.site.guests.heal(fault, target)?,
        }
        self.site.changed.notify_one();
        Ok(())
    }

    pub fn heal_all(&self) -> anyhow::Result<()> {
        HOSTS.iter().try_for_each(|host| self.set(Fault::HostDown, host, false))?;
        self.set(Fault::Flaky, SITE, false)?;
        self.set(Fault::SiteDown, SITE, false)
    }

    /// Leaves the guests to be stopped quietly.
    pub async fn stop(&self) {
        self.site.stopping.cancel();
        self.front.close();
        let running = lock(&self.running).take();
        if let Some((servers, _webhook)) = running {
            servers.stop().await;
        }
    }
}
