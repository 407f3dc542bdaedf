//! What is committed to the status branch.
//!
//! It is stored data. Every later release must read what this one writes.

mod addons;
mod assess;
mod diagram;
mod headline;
mod overview;
mod progress;
mod readme;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::Ipv4Addr;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::assess::assess;
pub use self::headline::headline;
pub use self::overview::{Home, Overview};
pub use self::progress::{CANNOT_FETCH, CONFIG_REFUSED, Outcome, Progress, Push};
pub use self::readme::readme;
use crate::desired::Role;
use crate::ids::{AgentName, ClusterName, HostName, IncidentId, NodeName, Revision, Vmid};
use crate::mark::is_default;
use crate::notice::Notified;
use crate::plan::{HoldReport, Reason};
use crate::version::Version;

const API_VERSION: &str = "quorate/v1";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentStatus {
    pub agent: AgentName,
    /// The time of the agent's last commit. It commits at least once a heartbeat.
    pub last_seen: Timestamp,
    /// The head of the branch, as last fetched.
    pub revision: Option<Revision>,
    pub errors: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub refusal: Option<Refusal>,
    /// The branch that it follows.
    #[serde(default, skip_serializing_if = "is_default")]
    pub branch: Option<String>,
    /// The labels of its clusters.
    #[serde(default, skip_serializing_if = "is_default")]
    pub selector: BTreeMap<String, String>,
    /// The clusters in `revision` that its selector takes, which may have no status yet.
    #[serde(default, skip_serializing_if = "is_default")]
    pub clusters: BTreeSet<ClusterName>,
    /// The rest of the clusters in `revision`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub other_clusters: BTreeSet<ClusterName>,
}

/// A head of the branch that the agent will not apply.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    pub revision: Revision,
    /// It is among the agent's errors too.
    pub message: String,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterStatus {
    pub api_version: String,
    pub kind: String,
    pub name: ClusterName,
    pub phase: Phase,
    pub message: String,
    pub attempted_revision: Option<Revision>,
    /// The last commit that the cluster matched in full.
    pub applied_revision: Option<Revision>,
    /// While quorum is lost: what `recover` must name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub incident: Option<IncidentId>,
    pub etcd: Option<EtcdStatus>,
    pub nodes: BTreeMap<NodeName, NodeStatus>,
    pub holds: Vec<HoldReport>,
    /// Whether all that is left waits for a person, a window or a soak, so that nobody need stay and watch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub blocked: bool,
    /// The changes still to be made.
    pub drift: Vec<String>,
    /// Each add-on's state, by name.
    pub addons: BTreeMap<String, String>,
    pub warnings: Vec<String>,
    /// Only with `notify` in the agent's config.
    #[serde(default, skip_serializing_if = "is_default")]
    pub notified: Notified,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    Ready,
    Progressing,
    Held,
    Halted,
    /// It differs from its manifest, which says `mode: observe`.
    Drifted,
    /// Nothing is known to differ from the manifest, but something is unwell.
    Degraded,
    Invalid,
    Orphaned,
    Unknown,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}"))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct EtcdStatus {
    pub members: usize,
    pub healthy: usize,
    pub leader: Option<NodeName>,
}

impl fmt::Display for EtcdStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} healthy", self.healthy, self.members)?;
        self.leader.iter().try_for_each(|leader| write!(f, ", led by {leader}"))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeStatus {
    pub role: Role,
    pub host: Option<HostName>,
    /// `None` for an external node, and on a site that knows its VMs by name.
    pub vmid: Option<Vmid>,
    pub address: Option<Ipv4Addr>,
    pub ready: bool,
    /// `None` while the node does not answer.
    pub os: Option<Version>,
    pub kubernetes: Option<String>,
}

impl ClusterStatus {
    /// For a cluster about which nothing can be observed, since no valid manifest says where it is.
    pub fn unobserved(name: ClusterName, previous: Option<&Self>) -> Self {
        Self {
            api_version: API_VERSION.to_owned(),
            kind: "ClusterStatus".to_owned(),
            name,
            phase: Phase::Unknown,
            message: String::new(),
            attempted_revision: None,
            applied_revision: previous.and_then(|status| status.applied_revision.clone()),
            incident: None,
            etcd: None,
            nodes: BTreeMap::new(),
            holds: Vec::new(),
            blocked: false,
            drift: Vec::new(),
            addons: BTreeMap::new(),
            warnings: Vec::new(),
            notified: Notified::default(),
        }
    }

    /// For a cluster that is still in the repository, with labels that its agent's selector no longer takes.
    pub fn relabelled(self, revision: Option<Revision>) -> Self {
        let message = crate::plan::Report::RELABELLED.to_owned();
        let holds = vec![HoldReport { node: None, reason: Reason::NotOurs, message: message.clone() }];
        Self { phase: Phase::Held, message, holds, blocked: true, attempted_revision: revision, ..self }
    }

    /// Whether this is worth a commit. Nodes come and go during work that the message already tells of.
    pub fn is_news(&self, previous: &Self) -> bool {
        let gist = |status: &Self| match status.phase {
            Phase::Progressing | Phase::Halted => {
                Self { etcd: None, nodes: BTreeMap::new(), drift: Vec::new(), ..status.clone() }
            }
            _ => status.clone(),
        };
        gist(self) != gist(previous)
    }

    /// The nodes as a table: a row of headings, then a row for each, control planes first.
    pub fn table(&self) -> Vec<[String; 8]> {
        let known = |value: Option<String>| value.unwrap_or_else(|| "-".to_owned());
        let mut nodes: Vec<_> = self.nodes.iter().collect();
        nodes.sort_by_key(|(_, node)| node.role);
        let rows = nodes.into_iter().map(|(name, node)| {
            [
                name.to_string(),
                node.role.to_string(),
                known(node.host.as_ref().map(ToString::to_string)),
                known(node.vmid.map(|vmid| vmid.to_string())),
                known(node.address.map(|address| address.to_string())),
                if node.ready { "yes" } else { "no" }.to_owned(),
                known(node.os.map(|version| version.to_string())),
                known(node.kubernetes.clone()),
            ]
        });
        let headings =
            ["Node", "Role", "Host", "VM", "Address", "Ready", "OS", "Kubernetes"].map(str::to_owned);
        std::iter::once(headings).chain(rows).collect()
    }
}

pub fn to_yaml(status: &impl Serialize) -> Result<String, serde_yaml::Error> {
    serde_yaml::to_string(status)
}

pub fn from_yaml<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, serde_yaml::Error> {
    serde_yaml::from_slice(bytes)
}
