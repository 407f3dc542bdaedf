//! Asking the live systems, and putting their answers in the planner's terms.
//!
//! It writes only a schematic, to the Image Factory. The desk and the runner also run what `execute` hands them.

pub mod addons;
mod answers;
mod clock;
mod cloud;
pub mod harvester;
mod kubernetes;
mod listing;
mod node;
mod others;
pub mod outside;
mod pacing;
pub mod proxmox;
mod shared;
mod site;
mod talos;

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::StreamExt;
use jiff::Timestamp;
use quorate_clients::guest::Guest;
use quorate_clients::kubernetes::Kubernetes;
use quorate_clients::rancher::Rancher;
use quorate_clients::talos::Credentials;
use quorate_core::ids::{ClusterName, SnapshotId, Vmid};
use quorate_core::observed::{Fact, Machine, Observed, Power};
use quorate_core::plan::Desired;
use quorate_core::record::Record;
use quorate_core::roster;
use quorate_core::secrets::ClusterSecrets;

use self::addons::Desk;
pub use self::answers::{answer, image_fault};
pub use self::kubernetes::CORDON_ANNOTATION;
pub use self::listing::SharedReads;
use self::node::{Key, Looker};
pub use self::others::{as_admin, kubernetes_of};
use self::outside::Runner;
use crate::agent::Agent;
use crate::clock::Moment;
use crate::store::Stored;

/// Credentials are minted for each pass, and must outlast its slowest action.
const CREDENTIAL_LIFE: Duration = Duration::from_hours(6);

/// Enough that a few silent nodes cost one time-out between them, and few enough to spare file descriptors.
const GUESTS_AT_ONCE: usize = 64;

/// A bucket is billed by the call, and only we add to it.
const SNAPSHOT_LIST_LIFE: Duration = Duration::from_mins(10);

/// The ways into a cluster, for answering questions about it and for acting on it.
#[derive(Default)]
pub struct Links {
    pub talos: Option<Credentials>,
    /// The connection on which each cloud-image guest was observed.
    pub guests: BTreeMap<Ipv4Addr, Guest>,
    pub secrets: Option<ClusterSecrets>,
    pub kubernetes: Option<Kubernetes>,
    pub rancher: Option<Rancher>,
    pub addons: Arc<Desk>,
    pub outside: Arc<Runner>,
}

/// What one pass keeps for the next. Losing it makes the agent wait longer or ask again, and nothing else.
#[derive(Default)]
pub struct Memory {
    stopped_since: BTreeMap<Vmid, Moment>,
    snapshots: Option<(Instant, BTreeSet<SnapshotId>)>,
    pub addons: Arc<Desk>,
    pub outside: Arc<Runner>,
}

impl Memory {
    /// For a plan that a person reads, which waits for every add-on and shows what Helm would change.
    pub fn patient() -> Self {
        Self { addons: Desk::patient().into(), outside: Runner::patient().into(), ..Self::default() }
    }

    /// After any action, since a turn must not count on a snapshot that somebody has deleted.
    pub fn forget_snapshots(&mut self) {
        self.snapshots = None;
    }

    fn note_power(&mut self, machine: &mut Machine) {
        match &mut machine.power {
            Power::Off { since } => {
                let first = self.stopped_since.entry(machine.vmid).or_insert_with(Moment::now);
                *first = first.restated();
                *since = first.time();
            }
            Power::On => drop(self.stopped_since.remove(&machine.vmid)),
        }
    }

    async fn snapshots(&mut self, agent: &Agent, cluster: &ClusterName) -> Fact<BTreeSet<SnapshotId>> {
        if let Some((_, ids)) = self.snapshots.as_ref().filter(|(at, _)| at.elapsed() < SNAPSHOT_LIST_LIFE) {
            return Fact::Present(ids.clone());
        }
        let listed = agent.snapshots.list(cluster).await;
        let ids = listed.map(|entries| entries.into_iter().map(|entry| entry.id).collect::<BTreeSet<_>>());
        self.snapshots = ids.as_ref().ok().map(|ids| (Instant::now(), ids.clone()));
        ids.into()
    }
}

/// Nothing that the gate reads in it is from before `asked`.
pub async fn cluster(
    agent: &Agent,
    desired: &Desired,
    stored: &Stored,
    record: Option<&Record>,
    secrets: &Fact<ClusterSecrets>,
    memory: &mut Memory,
    asked: Moment,
) -> Result<(Observed, Links)> {
    let (roster, api) = (roster::of(&desired.cluster, record), agent.site(&desired.cluster.site)?);
    // First, so that a slow bucket does not age what the gate reads.
    let snapshots = memory.snapshots(agent, &desired.cluster.name).await;
    let (site, mut machines) = api.observe(desired, &roster, asked).await;
    for machine in &mut machines {
        if let Fact::Present(machine) = machine {
            memory.note_power(machine);
        }
    }

    // A cluster that is yet to be taken over answers to the secrets that its manifest brings.
    let brought =
        (secrets.is_absent() && desired.cluster.adopt).then(|| desired.cluster.brought_secrets()).flatten();
    let known = secrets.present().or(brought.as_ref());
    let mint = |secrets| Credentials::mint(secrets, Timestamp::now(), CREDENTIAL_LIFE);
    let credentials = known.and_then(ClusterSecrets::talos).map(mint).transpose()?;
    let cloud = secrets.present().and_then(ClusterSecrets::cloud);
    let key = credentials.as_ref().map(Key::Talos).or(cloud.map(Key::Cloud)).unwrap_or(Key::Missing);
    let looker = Looker { site: api, cluster: &desired.cluster, record, key };
    let looks = roster.iter().zip(machines).map(|(node, machine)| looker.node(node, machine));
    let (seen, guests): (Vec<_>, Vec<_>) =
        futures::stream::iter(Vec::from_iter(looks)).buffered(GUESTS_AT_ONCE).unzip().await;
    let guests = guests.into_iter().flatten().map(|guest| (guest.address(), guest)).collect();
    let nodes = roster.iter().map(|node| node.name.clone()).zip(seen).collect();

    let (manager, rancher) =
        match record.map_or(desired.cluster.distribution.upstream(), |it| it.upstream.as_ref()) {
            Some(upstream) => others::manager(agent, &desired.cluster.name, upstream, stored).await,
            None => (Fact::Absent, None),
        };
    let (kubernetes, link) = kubernetes::nodes(&nodes, known, rancher.as_ref()).await;
    let links = Links {
        talos: credentials,
        guests,
        secrets: secrets.present().cloned(),
        kubernetes: link,
        rancher,
        addons: memory.addons.clone(),
        outside: memory.outside.clone(),
    };
    let (secrets, soaks, answers) = (secrets.clone(), BTreeMap::new(), Default::default());
    Ok((Observed { site, nodes, kubernetes, manager, secrets, snapshots, soaks, answers }, links))
}
