//! Rancher, in a real cluster that has its Deployment, and the custom RKE2 clusters that it builds.
//!
//! The controller copies between the upstream API server and the world. All that Rancher does to nodes happens in
//! the world, as it settles. Those nodes run the built-in etcd and Kubernetes.

mod controller;
mod installer;
mod plan;
mod planner;
mod removal;
mod web;

use std::collections::BTreeMap;
use std::net::SocketAddrV4;

use rustls::ServerConfig;
use serde_json::Value;
use sha2::{Digest, Sha256};

pub(crate) use self::controller::attend;
use self::installer::{Enrolment, Request};
pub(crate) use self::installer::{download, install, variables_of};
use self::plan::Plan;
use self::planner::Pass;
use crate::guests::DiskId;
use crate::guests::clock::Deadline;
use crate::guests::world::{ClusterId, World};
use crate::kubernetes::mirror::definition;
use crate::settings::Subnet;
use crate::tls::Authority;

const PORT: u16 = 9443;

/// Where Rancher answers while it runs.
#[derive(Clone)]
pub(crate) struct Site {
    address: SocketAddrV4,
    tls: ServerConfig,
    ca: String,
}

impl Site {
    pub fn new(subnet: Subnet, authority: &Authority) -> anyhow::Result<Self> {
        let address = SocketAddrV4::new(subnet.address(1), PORT);
        let leaf = authority.issue("rancher.lab", vec![address.ip().to_string()])?;
        Ok(Self { address, tls: ServerConfig::clone(leaf.acceptor.config()), ca: authority.pem() })
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }
}

#[derive(Default)]
pub(crate) struct Rancher {
    pub site: Option<Site>,
    /// `None` while it does not run.
    server: Option<Server>,
    /// By their management ID.
    clusters: BTreeMap<String, Downstream>,
    /// The installers that wait for an answer.
    requests: Vec<Request>,
    /// Rises when the controller has something to write.
    news: u64,
}

/// A running Rancher, with its settings.
#[derive(Clone, PartialEq)]
struct Server {
    upstream: ClusterId,
    url: String,
    cacerts: String,
    strict: bool,
}

impl Server {
    /// As it is served: empty, or with one final newline.
    fn ca_file(&self) -> String {
        self.cacerts.trim_end().lines().map(|line| format!("{line}\n")).collect()
    }

    fn ca_checksum(&self) -> Option<String> {
        (!self.cacerts.is_empty()).then(|| digest(&self.ca_file()))
    }
}

struct Downstream {
    id: String,
    name: String,
    namespace: String,
    /// What the planner works to.
    spec: Value,
    /// The Cluster's own, and when the planner hears of it.
    next_spec: Option<(Value, Deadline)>,
    tokens: Tokens,
    deleting: bool,
    machines: BTreeMap<String, Machine>,
    /// The Machine that the other servers join.
    init: Option<String>,
    /// What its first server founded.
    home: Option<ClusterId>,
    has_cilium: bool,
    report: Report,
}

#[derive(Clone)]
struct Tokens {
    registration: String,
    /// For the proxy.
    api: String,
    server: String,
    agent: String,
}

/// What the controller writes to the upstream cluster.
#[derive(Clone, Default, PartialEq)]
struct Report {
    /// What the planner waits for. `None` until it has run.
    progress: Option<Result<(), String>>,
    /// It has been finished once, and has had every role since.
    stable: bool,
    connected: bool,
    was_connected: bool,
    machines: BTreeMap<String, Standing>,
}

struct Machine {
    disk: DiskId,
    standing: Standing,
    /// Of its object, once there is one.
    uid: Option<String>,
    deleting: bool,
    skips_drain: bool,
    skips_etcd_hook: bool,
    /// The last that it was sent.
    plan: Option<Plan>,
    applied: Option<Plan>,
    /// As its agent last reported, so a dead machine stays healthy.
    healthy: bool,
    /// With this plan.
    was_healthy: bool,
    /// Rancher has cordoned it for a plan.
    draining: bool,
    join_url: Option<String>,
}

/// The part of a machine that its object shows.
#[derive(Clone, PartialEq)]
struct Standing {
    enrolment: Enrolment,
    node: Option<NodeSeen>,
    /// Nothing is left to do before its object goes.
    released: bool,
}

#[derive(Clone, PartialEq)]
struct NodeSeen {
    name: String,
    address: String,
    version: String,
    /// Why it is not healthy: a reason and a message.
    trouble: Option<(&'static str, &'static str)>,
}

impl Machine {
    fn new(disk: DiskId, enrolment: Enrolment) -> Self {
        Self {
            disk,
            standing: Standing { enrolment, node: None, released: false },
            uid: None,
            deleting: false,
            skips_drain: false,
            skips_etcd_hook: false,
            plan: None,
            applied: None,
            healthy: false,
            was_healthy: false,
            draining: false,
            join_url: None,
        }
    }

    fn is_server(&self) -> bool {
        self.standing.enrolment.server
    }

    fn stays(&self) -> bool {
        self.uid.is_some() && !self.deleting
    }

    fn node_name(&self) -> Option<String> {
        self.standing.node.as_ref().map(|node| node.name.clone())
    }
}

impl Rancher {
    /// Whether Rancher has this node out of service, however well it looks.
    pub fn holds(&self, disk: DiskId) -> bool {
        let mut machines = self.clusters.values().flat_map(|cluster| cluster.machines.values());
        machines.any(|it| it.disk == disk && (it.draining || it.deleting) && !it.standing.released)
    }
}

impl World {
    /// Whether Rancher has installed RKE2 on this guest.
    pub fn is_ranchers(&self, id: DiskId) -> bool {
        self.linux.get(&id).is_some_and(|guest| guest.rke2.ranchers.is_some())
    }

    fn rancher_server(&self) -> Option<&Server> {
        let has_quorum =
            |it: &&Server| self.clusters.get(&it.upstream).is_some_and(|it| it.etcd.has_quorum());
        self.rancher.server.as_ref().filter(has_quorum)
    }

    pub fn settle_rancher(&mut self) {
        if self.rancher_server().is_none() {
            return;
        }
        self.answer_installers();
        let mut clusters = std::mem::take(&mut self.rancher.clusters);
        for cluster in clusters.values_mut() {
            let before = cluster.report.clone();
            Pass { world: self, cluster }.run();
            self.rancher.news += u64::from(cluster.report != before);
        }
        self.rancher.clusters = clusters;
    }
}

fn digest(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}
