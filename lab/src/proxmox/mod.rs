//! A Proxmox VE cluster, as its REST API shows it.
//!
//! A request passes `proxy` (who asks, and of which host), `routes` (is it well formed) and then a handler,
//! which reads or changes the one `Estate`. Error texts are Proxmox's own, because clients must match on them.

mod access;
mod call;
mod dhcp;
mod download;
mod error;
mod estate;
mod faults;
mod formats;
mod host;
mod inventory;
mod locks;
mod pools;
mod proxy;
mod referee;
mod routes;
mod schema;
mod size;
mod state;
mod storage;
mod storage_config;
mod tasks;
mod traffic;
mod upload;
mod vm;
mod wire;

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{anyhow, ensure};
use serde_json::Value;
use tokio::net::TcpListener;

pub use self::access::Acl;
pub(crate) use self::access::Credentials;
use self::access::Directory;
use self::estate::{Estate, Host};
use self::faults::ALL_HOSTS;
pub(crate) use self::host::RootLogin;
use self::locks::Locks;
use self::size::Size;
pub use self::state::{HostState, VmState, VolumeState};
use crate::asked::Repository;
use crate::catalogue::Catalogue;
use crate::guests::{Actor, Guests, random_uuid};
use crate::journal::Journal;
use crate::lock;
use crate::net::{self, BindError};
use crate::output::Output;
use crate::server::Server;
use crate::settings::{Delays, PveVersion, Settings};
use crate::tls::Authority;

const PORT: u16 = 8006;
/// Hosts take the addresses from `.2` to `.9`, which leaves the rest of the subnet to nodes.
const MAX_HOSTS: usize = 8;
/// Fixed, so that a flaky host fails the same calls in every run.
const DICE_SEED: u64 = 8006;

pub(crate) struct Proxmox {
    cluster: Arc<Cluster>,
    /// By host, for those that are up.
    servers: tokio::sync::Mutex<HashMap<String, Server>>,
    ssh_servers: Mutex<Vec<Server>>,
}

/// What every request shares.
struct Cluster {
    version: PveVersion,
    delays: Delays,
    journal: Journal,
    catalogue: Catalogue,
    repository: Repository,
    directory: Mutex<Arc<Directory>>,
    contents: Mutex<storage_config::Contents>,
    locks: Locks,
    traffic: traffic::Traffic,
    dice: Mutex<fastrand::Rng>,
    estate: Mutex<Estate>,
}

pub(crate) fn bind(address: Ipv4Addr) -> Result<TcpListener, BindError> {
    net::bind(address, PORT)
}

/// Takes `16G`, `16Gi`, `16GiB` and the like, and returns bytes.
pub(crate) fn parse_host_memory(text: &str) -> Result<u64, String> {
    let size = Size::parse(text.trim_end_matches('B').trim_end_matches('i'));
    let enough = size.filter(|size| *size >= inventory::HOST_OVERHEAD);
    enough.map(|size| size.0).ok_or_else(|| "give a size of at least 2GiB, such as 16GiB".into())
}

pub(crate) fn check_host_names(names: &[String]) -> anyhow::Result<()> {
    ensure!(
        (1..=MAX_HOSTS).contains(&names.len()),
        "the lab runs 1 to {MAX_HOSTS} hosts, not {}",
        names.len()
    );
    for (index, name) in names.iter().enumerate() {
        ensure!(formats::is_dns_label(name), "`{name}` is not a host name: use letters, digits and hyphens");
        ensure!(name != ALL_HOSTS && name != "localhost", "`{name}` is reserved, and cannot name a host");
        ensure!(!names[..index].contains(name), "the host `{name}` is named twice");
    }
    Ok(())
}

impl Proxmox {
    /// `ports` has an address and its listener for each of the settings' hosts.
    pub fn start(
        settings: &Settings,
        ports: Vec<(Ipv4Addr, TcpListener)>,
        authority: &Authority,
        journal: Journal,
        catalogue: Catalogue,
        guests: Guests,
    ) -> anyhow::Result<Self> {
        let mut hosts = Vec::new();
        for (name, (address, _)) in settings.hosts.iter().zip(&ports) {
            let full_name = format!("{name}.lab");
            let names =
                ["localhost", "127.0.0.1", "::1", &address.to_string(), name, &full_name].map(String::from);
            hosts.push(Host::new(
                name,
                *address,
                Size(settings.host_memory),
                authority.issue(&full_name, names.into())?,
            ));
        }
        let mut estate = Estate::new(hosts, guests);
        if let Some(first) = settings.hosts.first() {
            estate.add_template(first).map_err(|error| anyhow!("cannot make the template: {error}"))?;
        }

        let cluster = Arc::new(Cluster {
            version: settings.pve,
            delays: settings.delays,
            journal,
            catalogue,
            repository: Repository::at(settings.dir.join("repo.git")),
            directory: Mutex::new(Arc::new(Directory::new(settings.pve))),
            contents: Mutex::new(storage_config::initial(settings)),
            locks: Locks::default(),
            traffic: Default::default(),
            dice: Mutex::new(fastrand::Rng::with_seed(DICE_SEED)),
            estate: Mutex::new(estate),
        });
        let serve =
            |(host, (_, listener)): (&Host, (_, _))| (host.name.clone(), cluster.serve(host, listener));
        let servers: HashMap<_, _> = cluster.estate().hosts.iter().zip(ports).map(serve).collect();
        Ok(Self { cluster, servers: servers.into(), ssh_servers: Mutex::default() })
    }

    /// Makes the users and tokens that the lab starts with.
    pub fn populate(&self, fresh: bool) -> Credentials {
        Arc::make_mut(&mut lock(&self.cluster.directory)).populate(self.cluster.version, fresh)
    }

    /// Returns the token as `user@realm!name=secret`.
    pub fn issue_token(&self, name: &str, acl: Acl) -> String {
        Arc::make_mut(&mut lock(&self.cluster.directory)).dictate(name, acl)
    }

    /// Runs one of Proxmox's programs as root on `host`, or on the first host.
    pub async fn run(&self, host: Option<&str>, words: &[&str]) -> anyhow::Result<Output> {
        let host = {
            let estate = self.cluster.estate();
            let found = host.map_or(estate.hosts.first(), |name| estate.host(name));
            let found = found.ok_or_else(|| anyhow!("the lab has no host `{}`", host.unwrap_or_default()))?;
            ensure!(found.is_up(), "the host {} is down", found.name);
            found.name.clone()
        };
        Ok(host::Shell { pve: self.cluster.clone(), host, actor: Actor::Admin }.run(words).await)
    }

    pub fn endpoints(&self) -> Vec<String> {
        self.cluster.estate().hosts.iter().map(|host| format!("https://{}:{PORT}", host.address)).collect()
    }

    pub fn state(&self) -> (Vec<HostState>, Vec<VmState>, Vec<VolumeState>) {
        let estate = self.cluster.estate();
        (state::hosts(&estate), estate.vms.values().map(state::vm).collect(), state::volumes(&estate))
    }

    /// What the agent has asked of each host since the last time.
    pub fn take_calls(&self) -> impl serde::Serialize + use<> {
        self.cluster.traffic.take()
    }

    /// Ends the servers and the tasks, and leaves the guests to be stopped quietly.
    pub async fn stop(&self) {
        let mut servers = self.servers.lock().await;
        self.cluster.estate().hosts.iter().for_each(|host| host.power.cancel());
        let ssh_servers = std::mem::take(&mut *lock(&self.ssh_servers));
        for server in servers.drain().map(|(_, server)| server).chain(ssh_servers) {
            server.stop().await;
        }
    }
}

impl Cluster {
    fn directory(&self) -> Arc<Directory> {
        lock(&self.directory).clone()
    }

    fn estate(&self) -> MutexGuard<'_, Estate> {
        let mut estate = lock(&self.estate);
        estate.report_if_due();
        estate
    }

    fn serve(self: &Arc<Self>, host: &Host, listener: TcpListener) -> Server {
        let (cluster, name) = (self.clone(), host.name.clone());
        let handle = move |request| proxy::handle(cluster.clone(), name.clone(), request);
        Server::https(listener, host.certificate.acceptor.clone(), handle)
    }
}

/// The fields of two JSON objects; the second wins.
fn merged(mut base: Value, more: Value) -> Value {
    if let (Some(base), Value::Object(more)) = (base.as_object_mut(), more) {
        base.extend(more);
    }
    base
}

fn unix_time() -> i64 {
    jiff::Timestamp::now().as_second()
}
