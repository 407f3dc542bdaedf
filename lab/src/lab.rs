//! A whole lab: starting it, breaking it and stopping it.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::bail;
use serde::Serialize;
use tokio::net::TcpListener;

use crate::catalogue::Catalogue;
use crate::fault::Fault;
use crate::files::{self, Access, Manifest};
use crate::guests::{Guests, GuestsState};
use crate::harvester::{Harvester, HarvesterSettings, HarvesterState};
use crate::journal::Journal;
use crate::lines::Lines;
use crate::net::{self, BindError};
use crate::output::Output;
use crate::proxmox::{self, Acl, HostState, Proxmox, VmState, VolumeState};
use crate::server::Server;
use crate::settings::{PveVersion, Settings, Subnet};
use crate::tls::Authority;
use crate::{control, factory, rancher};

/// A running lab. End it with [`Lab::stop`], which also ends its guests and waits for its ports.
pub struct Lab {
    dir: PathBuf,
    subnet: Subnet,
    journal: Journal,
    machines: Arc<Machines>,
    control: Server,
    factory: Server,
}

/// How things really stand, whatever the APIs say.
#[derive(Clone, Debug, Serialize)]
pub struct State {
    pub hosts: Vec<HostState>,
    pub vms: Vec<VmState>,
    pub volumes: Vec<VolumeState>,
    pub guests: GuestsState,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub harvester: Option<HarvesterState>,
}

impl Lab {
    /// Returns once every server listens and the directory holds a working `agent.yaml`.
    pub async fn start(settings: Settings) -> anyhow::Result<Self> {
        proxmox::check_host_names(&settings.hosts)?;
        let ports = Ports::claim(&settings)?;
        let dir = files::prepare(&settings.dir)?;

        let subnet = ports.subnet;
        let journal = Journal::create(&dir)?;
        let catalogue = Catalogue::new(SocketAddrV4::new(subnet.address(1), factory::PORT));
        let guests = Guests::new(&settings, journal.clone(), catalogue.clone());

        let factory_ca = Authority::new("Lab Image Factory CA")?;
        let factory = factory::serve(ports.factory, &factory_ca, catalogue.clone(), settings.delays.call)?;
        let rancher = settings.real.as_ref().map(|_| rancher::Site::new(subnet, &factory_ca)).transpose()?;
        let cluster_ca = Authority::new("Proxmox Virtual Environment")?;
        let proxmox = Proxmox::start(
            &settings,
            ports.hosts,
            &cluster_ca,
            journal.clone(),
            catalogue.clone(),
            guests.clone(),
        )?;

        let harvester = Harvester::start(&settings, subnet, &journal, &catalogue, &guests).await?;
        let ssh = (settings.pve == PveVersion::V8_2).then(|| proxmox.serve_ssh()).transpose()?;
        let access = Access {
            ssh,
            harvester: harvester.as_ref().map(Harvester::kubeconfigs).transpose()?,
            tokens: proxmox.populate(settings.fresh),
            cluster_ca: cluster_ca.pem(),
            factory_ca: factory_ca.pem(),
        };
        let control_port = net::bind(subnet.address(1), 0)?;
        let manifest = Manifest {
            id: crate::guests::random_uuid(),
            subnet: subnet.to_string(),
            endpoints: proxmox.endpoints(),
            image_factory: format!("https://{}", catalogue.address()),
            images: format!("https://{}/images", catalogue.address()),
            rancher: rancher.map(|site| guests.allow_rancher(site)),
            control: control_port.local_addr()?,
            harvester_schemas: settings.harvester.as_ref().map(HarvesterSettings::schemas),
        };
        let lines = Lines { subnet, control: manifest.control };
        let machines = Arc::new(Machines { proxmox, harvester, guests, lines });
        let control = control::serve(control_port, manifest.id, machines.clone());
        files::write(&dir, &manifest, &access)?;
        Ok(Self { dir, subnet, journal, machines, control, factory })
    }

    /// An absolute path.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn subnet(&self) -> Subnet {
        self.subnet
    }

    /// Each host's API, such as `https://127.77.1.2:8006`.
    pub fn endpoints(&self) -> Vec<String> {
        self.machines.proxmox.endpoints()
    }

    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    pub fn state(&self) -> State {
        self.machines.state()
    }

    /// Makes another token for the agent, `quorate@pve!<name>=<secret>`, with just these privileges.
    pub fn issue_token(&self, name: &str, acl: Acl) -> String {
        self.machines.proxmox.issue_token(name, acl)
    }

    /// Runs `pveum`, `pvesm`, `pvesh` or `pveversion`, which is the first word, as root on the first host.
    pub async fn on_host(&self, words: &[&str]) -> anyhow::Result<Output> {
        self.machines.proxmox.run(None, words).await
    }

    /// Runs one of the commands that a cloud-image guest knows, as root. The referee takes it for a person's.
    pub async fn on_guest(&self, node: &str, words: &[&str], stdin: &[u8]) -> anyhow::Result<Output> {
        self.machines.guests.execute(node, words, stdin).await
    }

    /// `target` is a node's name or, for the faults of hosts, a host's name or `all`.
    pub async fn fault(&self, fault: Fault, target: &str) -> anyhow::Result<()> {
        self.machines.set(fault, target, true).await
    }

    pub async fn heal(&self, fault: Fault, target: &str) -> anyhow::Result<()> {
        self.machines.set(fault, target, false).await
    }

    pub async fn heal_all(&self) -> anyhow::Result<()> {
        self.machines.heal_all().await
    }

    pub async fn stop(self) {
        self.control.stop().await;
        self.machines.proxmox.stop().await;
        if let Some(harvester) = &self.machines.harvester {
            harvester.stop().await;
        }
        self.machines.guests.stop().await;
        // Last, because its port is the claim on the subnet.
        self.factory.stop().await;
    }
}

/// What a fault can strike.
pub(crate) struct Machines {
    pub proxmox: Proxmox,
    pub harvester: Option<Harvester>,
    pub guests: Guests,
    lines: Lines,
}

impl Machines {
    pub async fn set(&self, fault: Fault, target: &str, broken: bool) -> anyhow::Result<()> {
        if let Some(harvester) = self.harvester.as_ref().filter(|site| site.has(target)) {
            return harvester.set(fault, target, broken);
        }
        match fault {
            Fault::SiteDown => bail!("`{fault}` takes the target `edge`, in a lab with --harvester"),
            Fault::Stall | Fault::Cut => self.lines.set(fault, target, broken),
            Fault::Backup => self.proxmox.set_backup(target, broken),
            Fault::LateLock => self.proxmox.set_late_lock(target, broken),
            Fault::NoQuorum => self.proxmox.set_isolated(target, broken),
            Fault::Flaky => self.proxmox.set_flaky(target, broken),
            Fault::HostShutdown if broken => self.proxmox.begin_shutdown(target),
            Fault::HostShutdown => self.proxmox.end_shutdown(target),
            Fault::HostDown if broken => self.proxmox.power_off(target).await,
            Fault::HostDown => self.proxmox.power_on(target).await,
            Fault::StuckLearner if broken => self.guests.fault(fault, target),
            Fault::StuckLearner => self.guests.heal(fault, target),
            Fault::Crash
            | Fault::BadBoot
            | Fault::Rollback
            | Fault::StuckPod
            | Fault::BarePod
            | Fault::EtcdAlarm
            | Fault::BadComponent
            | Fault::BadInstall
            | Fault::NewHostKey
            | Fault::OldCerts
            | Fault::LoseEtcd => {
                self.proxmox.check_node(target)?;
                if broken { self.guests.fault(fault, target) } else { self.guests.heal(fault, target) }
            }
        }
    }

    pub async fn heal_all(&self) -> anyhow::Result<()> {
        self.lines.heal_all();
        // Guests first, so that a VM which starts with its host does not boot into a fault.
        self.guests.heal_all();
        self.harvester.iter().try_for_each(Harvester::heal_all)?;
        self.proxmox.heal_all().await
    }

    pub fn state(&self) -> State {
        let (hosts, vms, volumes) = self.proxmox.state();
        let harvester = self.harvester.as_ref().map(Harvester::state);
        State { hosts, vms, volumes, guests: self.guests.state(), harvester }
    }
}

/// A subnet belongs to whoever listens on its factory's port. The kernel grants that to one process, and
/// takes it back however the process ends.
struct Ports {
    subnet: Subnet,
    factory: TcpListener,
    hosts: Vec<(Ipv4Addr, TcpListener)>,
}

impl Ports {
    fn claim(settings: &Settings) -> anyhow::Result<Self> {
        if let Some(subnet) = settings.subnet {
            return Ok(Self::bind(subnet, settings.hosts.len())?);
        }
        // In random order, so that a client left over from an earlier run is unlikely to find this one.
        let mut candidates: Vec<_> = (2..=u8::MAX).map(|third| Subnet::new(77, third)).collect();
        fastrand::shuffle(&mut candidates);
        for subnet in candidates {
            match Self::bind(subnet, settings.hosts.len()) {
                Err(BindError::Taken(_)) => {}
                outcome => return Ok(outcome?),
            }
        }
        bail!(
            "no subnet from 127.77.2 to 127.77.255 is free: \
             does something listen on port 8443 or 8006 of every address?"
        )
    }

    fn bind(subnet: Subnet, hosts: usize) -> Result<Self, BindError> {
        let factory = net::bind(subnet.address(1), factory::PORT)?;
        let addresses = (2..=u8::MAX).take(hosts).map(|last| subnet.address(last));
        let hosts =
            addresses.map(|address| Ok((address, proxmox::bind(address)?))).collect::<Result<_, _>>()?;
        Ok(Self { subnet, factory, hosts })
    }
}
