//! What a commit asks for: its manifests, validated, with defaults, pools and variables resolved.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use ipnet::{IpNet, Ipv4Net};
use serde::{Deserialize, Serialize};

use crate::addon::Addon;
use crate::check::Check;
use crate::cloud::{Ansible, Guest, Image, Plain, Rancher, Rke2};
use crate::ids::{ClusterName, HostName, IncidentId, Mac, NodeName, SiteName, SnapshotId, StorageName, Vmid};
use crate::render::talos::{Patch, Schematic, Secrets};
use crate::schedule::{Schedule, Window};
use crate::secrets::ClusterSecrets;
use crate::size::Size;
use crate::version::{Minor, Version};

#[derive(Debug, Clone, PartialEq)]
pub struct Cluster {
    pub name: ClusterName,
    pub labels: BTreeMap<String, String>,
    /// The manifest's path in the repository.
    pub source: String,
    pub site: SiteName,
    pub site_kind: SiteKind,
    /// `kubernetes.vip`, where the site serves it and the nodes do not.
    pub balancer: Option<Balancer>,
    pub distribution: Distribution,
    /// Destroy the cluster.
    pub absent: bool,
    /// Report drift, and change nothing.
    pub observe: bool,
    /// Remove the nodes that left the manifest.
    pub prune: bool,
    /// Claim unmarked VMs whose vmid and name match.
    pub adopt: bool,
    /// With `distribution: none` its version is [`Version::NONE`], and the rest is idle.
    pub kubernetes: Kubernetes,
    pub network: Network,
    /// With pools expanded. Unless the cluster is absent, at least one control plane is present.
    pub nodes: BTreeMap<NodeName, Node>,
    /// No name here is also in `nodes`.
    pub external: BTreeMap<NodeName, External>,
    pub rollout: Rollout,
    pub snapshots: Snapshots,
    pub recover: Option<Recover>,
    /// In the order in which they go in.
    pub addons: Vec<Arc<Addon>>,
    /// Its DNS records, and its registration with Argo CD.
    pub outside: crate::outside::Wanted,
    /// The encrypted files that it names and that no key was at hand for. With any, it must not be applied.
    pub sealed: BTreeSet<String>,
    /// What is allowed but unwise.
    pub warnings: Vec<String>,
}

impl Cluster {
    /// Those of `talos.secrets`.
    pub fn brought_secrets(&self) -> Option<ClusterSecrets> {
        self.distribution.talos()?.secrets.clone().map(ClusterSecrets::Talos)
    }

    /// By name, in whatever state.
    pub fn control_planes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values().filter(|node| node.role == Role::ControlPlane)
    }

    /// By name, in whatever state.
    pub fn workers(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values().filter(|node| node.role == Role::Worker)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SiteKind {
    Proxmox,
    Harvester,
}

/// An address at which the site passes connections on to the control planes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Balancer {
    /// With the prefix length of a subnet in which it is a host's address.
    pub address: Ipv4Net,
    pub gateway: Option<Ipv4Addr>,
    pub ports: BTreeSet<u16>,
}

/// A member that is not our VM. The gate counts it, and nothing changes it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct External {
    pub role: Role,
    pub address: Ipv4Addr,
}

/// Of etcd.
#[derive(Debug, Clone, PartialEq)]
pub struct Snapshots {
    pub schedule: Option<Schedule>,
    pub keep: NonZeroU32,
}

/// Leave to restore etcd from a snapshot, after one particular loss of quorum.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Recover {
    pub incident: IncidentId,
    pub snapshot: SnapshotId,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Distribution {
    Talos(Talos),
    Rke2(Rke2),
    Rancher(Box<Rancher>),
    None(Plain),
}

/// Which of them a cluster is, which is fixed when it is founded.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Flavour {
    #[default]
    Talos,
    Rke2,
    Rancher,
    None,
}

impl fmt::Display for Flavour {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl Distribution {
    pub fn flavour(&self) -> Flavour {
        match self {
            Self::Talos(_) => Flavour::Talos,
            Self::Rke2(_) => Flavour::Rke2,
            Self::Rancher(_) => Flavour::Rancher,
            Self::None(_) => Flavour::None,
        }
    }

    pub fn talos(&self) -> Option<&Talos> {
        if let Self::Talos(talos) = self { Some(talos) } else { None }
    }

    pub fn rancher(&self) -> Option<&Rancher> {
        if let Self::Rancher(rancher) = self { Some(rancher) } else { None }
    }

    /// The cluster from which something else installs and rolls this one's Kubernetes.
    pub fn upstream(&self) -> Option<&ClusterName> {
        self.rancher().map(|rancher| &rancher.upstream)
    }

    /// The version of the nodes' OS.
    pub fn os(&self) -> Version {
        self.talos().map_or(Version::NONE, |talos| talos.version)
    }

    pub fn secure_boot(&self) -> bool {
        self.talos().is_some_and(|talos| talos.secure_boot)
    }

    /// `None` for Talos, which has no cloud image.
    pub fn image(&self) -> Option<&Image> {
        match self {
            Self::Talos(_) => None,
            Self::Rke2(Rke2 { image, .. }) | Self::None(Plain { image, .. }) => Some(image),
            Self::Rancher(rancher) => Some(&rancher.image),
        }
    }

    /// `None` for Talos, which has no SSH.
    pub fn ansible(&self) -> Option<&Ansible> {
        match self {
            Self::Talos(_) => None,
            Self::Rke2(Rke2 { ansible, .. }) | Self::None(Plain { ansible, .. }) => Some(ansible),
            Self::Rancher(rancher) => Some(&rancher.ansible),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Talos {
    pub version: Version,
    /// `None` leaves it to the record, which pins it at creation.
    pub contract: Option<Minor>,
    pub secure_boot: bool,
    /// A node that runs on the platform `metal` stays on it. Those that we build never do.
    pub keep_metal: bool,
    /// The releases to use for minors on the way: ascending, one a minor, each of a minor before `version`'s.
    pub via: Vec<Version>,
    /// To found the cluster with, in place of new ones.
    pub secrets: Option<Box<Secrets>>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Kubernetes {
    pub version: Version,
    /// The releases to use for minors on the way: ascending, one a minor, each of a minor before `version`'s.
    pub via: Vec<Version>,
    pub vip: Option<Ipv4Addr>,
    /// `None` when it is the default and that node's address comes from DHCP, or no control plane is present.
    pub endpoint: Option<Endpoint>,
    /// Whether the endpoint is only the first present control plane's address, for want of an `endpoint` or a
    /// `vip`. Such a one yields to the endpoint that the record pinned.
    pub endpoint_is_default: bool,
    pub cert_sans: Vec<String>,
    pub pod_subnet: IpNet,
    pub service_subnet: IpNet,
    pub cni: Cni,
    pub kube_proxy: bool,
    pub schedule_on_control_planes: bool,
}

/// Where the Kubernetes API is reached.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    /// An IP address, without brackets, or a DNS name.
    pub host: String,
    pub port: u16,
}

impl Endpoint {
    /// The port of the API server on each control plane.
    pub const API_PORT: u16 = 6443;

    pub fn of_address(address: Ipv4Addr) -> Self {
        Self { host: address.to_string(), port: Self::API_PORT }
    }
}

impl fmt::Display for Endpoint {
    /// As a URL.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') {
            write!(f, "https://[{host}]:{port}")
        } else {
            write!(f, "https://{host}:{port}")
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cni {
    Default,
    None,
    /// These three are for RKE2, by itself or under Rancher.
    Canal,
    Cilium,
    Calico,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Network {
    pub gateway: Option<Ipv4Addr>,
    pub nameservers: Vec<IpAddr>,
    pub bridge: String,
    pub vlan: Option<u16>,
    pub mtu: Option<u16>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    ControlPlane,
    Worker,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::ControlPlane => "controlplane",
            Self::Worker => "worker",
        })
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Node {
    pub name: NodeName,
    pub role: Role,
    pub vmid: Vmid,
    pub state: NodeState,
    /// Raising it rebuilds the node.
    pub generation: u32,
    pub placement: Placement,
    pub address: Address,
    pub mac: Mac,
    /// Leave this node as it is.
    pub paused: bool,
    pub cores: NonZeroU32,
    pub memory: Size,
    pub disk: Disk,
    /// By name, which is also the disk's serial.
    pub disks: BTreeMap<String, DataDisk>,
    /// Beyond the first, so from the slot `net1`.
    pub nics: Vec<Nic>,
    pub pci: Vec<Pci>,
    /// The Proxmox resource pool.
    pub pool: Option<String>,
    /// VM options in Proxmox's spelling, with booleans as 0 and 1. They override our defaults.
    pub proxmox: BTreeMap<String, String>,
    /// In lower case.
    pub tags: BTreeSet<String>,
    /// With the region label. The zone label depends on where the VM is, and is added in rendering.
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    /// The cluster's schematic or the node's own, with the node's extensions added.
    pub schematic: Schematic,
    /// The cluster's, the role's and the node's, in that order, with variables replaced.
    pub patches: Vec<Patch>,
    /// `None` on Talos. Only there do the schematic and the patches count.
    pub guest: Option<Guest>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NodeState {
    Present,
    Stopped,
    /// Remove it from the cluster, and destroy its VM.
    Absent,
    /// Its host is dead for good: remove it from the cluster without touching its VM.
    Lost,
}

impl NodeState {
    /// Whether the node is meant to belong to the cluster, running or not.
    pub fn is_member(self) -> bool {
        matches!(self, Self::Present | Self::Stopped)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Placement {
    /// Changing it migrates the VM.
    Host(HostName),
    /// From a pool's `hosts`. It places a new member, and never migrates one.
    FirstOn(HostName),
    Any,
}

impl Placement {
    pub fn host(&self) -> Option<&HostName> {
        match self {
            Self::Host(host) | Self::FirstOn(host) => Some(host),
            Self::Any => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Address {
    /// The node's own address, with its subnet's prefix length.
    Fixed(Ipv4Net),
    Dhcp,
}

impl Address {
    pub fn fixed(&self) -> Option<Ipv4Addr> {
        self.net().map(|net| net.addr())
    }

    pub fn net(&self) -> Option<Ipv4Net> {
        match self {
            Self::Fixed(net) => Some(*net),
            Self::Dhcp => None,
        }
    }
}

impl fmt::Display for Address {
    /// As a manifest and Proxmox's `ipconfigN` both write it.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(net) => net.fmt(f),
            Self::Dhcp => f.pad("dhcp"),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Nic {
    pub bridge: String,
    pub vlan: Option<u16>,
    pub mtu: Option<u16>,
    pub mac: Mac,
    /// `None` brings the link up with no address.
    pub address: Option<Address>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct DataDisk {
    pub disk: Disk,
    /// Whether it holds the node's removal.
    pub retain: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Disk {
    pub size: Size,
    pub storage: StorageName,
    /// One of Proxmox's cache modes, in its spelling. `None` is its default, no cache.
    pub cache: Option<String>,
    pub ssd: bool,
    pub discard: bool,
    pub iothread: bool,
}

/// A device, by its Proxmox resource mapping.
#[derive(Debug, Clone, PartialEq)]
pub struct Pci {
    pub mapping: String,
    pub pcie: bool,
    pub rombar: bool,
    pub mdev: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Taint {
    pub key: String,
    /// May be empty.
    pub value: String,
    pub effect: TaintEffect,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Rollout {
    /// Rebuild each VM from a new image, rather than upgrade it in place.
    pub replace: bool,
    pub paused: bool,
    /// When not empty, only these nodes take a turn.
    pub only: BTreeSet<NodeName>,
    /// Of workers.
    pub max_unavailable: NonZeroU32,
    pub allow_downtime: bool,
    pub evict_unmanaged_pods: bool,
    pub drain_timeout: Duration,
    pub node_timeout: Duration,
    pub start_after: Duration,
    /// Raising it lifts a halt.
    pub attempt: u32,
    /// When not empty, a turn starts only while one is open.
    pub windows: Vec<Window>,
    pub after: Vec<After>,
    pub checks: Vec<Check>,
}

/// A cluster that must have run the same versions, healthy, for `soak`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct After {
    pub cluster: ClusterName,
    pub soak: Duration,
}

impl Default for Rollout {
    fn default() -> Self {
        Self {
            replace: false,
            paused: false,
            only: BTreeSet::new(),
            max_unavailable: NonZeroU32::MIN,
            allow_downtime: false,
            evict_unmanaged_pods: false,
            drain_timeout: Duration::from_mins(10),
            node_timeout: Duration::from_mins(20),
            start_after: Duration::from_mins(2),
            attempt: 0,
            windows: Vec::new(),
            after: Vec::new(),
            checks: Vec::new(),
        }
    }
}
