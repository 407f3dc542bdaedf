//! The parts of a plan.

use std::fmt;

use serde::Serialize;

use super::hold::some_of;
use super::{Action, AddonChange, Hold, Verb};
use crate::addon::AddonName;
use crate::ids::{ClusterName, HostName, NodeName, SnapshotId, Vmid};
use crate::observed::Os;
use crate::outside::{Edit, Party};
use crate::version::Version;

#[derive(Debug, Clone)]
pub struct Step {
    pub subject: Subject,
    /// Empty when nothing is known to differ, but the subject cannot be read.
    pub changes: Vec<Change>,
    /// How often the node will boot, at most, if all goes well.
    pub restarts: usize,
    pub next: Next,
}

impl Step {
    pub(super) fn of_cluster(changes: impl IntoIterator<Item = Change>, next: Next) -> Self {
        Self { subject: Subject::Cluster, changes: changes.into_iter().collect(), restarts: 0, next }
    }

    pub fn impact(&self) -> Impact {
        let least = if self.restarts > 0 { Impact::Restart } else { Impact::None };
        self.changes.iter().map(Change::impact).fold(least, Impact::max)
    }
}

/// A plan has at most one step for each subject, so this also names a step.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Cluster,
    Node(NodeName),
    Addon(AddonName),
    Outside(Party),
    /// The plan's chore.
    Upkeep,
}

impl Subject {
    pub fn node(&self) -> Option<&NodeName> {
        match self {
            Self::Cluster | Self::Addon(_) | Self::Outside(_) | Self::Upkeep => None,
            Self::Node(name) => Some(name),
        }
    }

    pub fn party(&self) -> Option<Party> {
        if let Self::Outside(party) = self { Some(*party) } else { None }
    }

    pub fn addon(&self) -> Option<&AddonName> {
        if let Self::Addon(name) = self { Some(name) } else { None }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Impact {
    None,
    Restart,
    Destroy,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Next {
    Do(Box<Action>),
    Wait(Until),
    Held(Hold),
    After(Subject),
}

/// What is under way and needs only time, worded to follow "waiting for".
#[derive(Debug, Clone, PartialEq)]
pub struct Until(pub String);

impl Next {
    pub(super) fn wait(what: impl Into<String>) -> Self {
        Self::Wait(Until(what.into()))
    }

    pub(super) fn after(node: &NodeName) -> Self {
        Self::After(Subject::Node(node.clone()))
    }

    pub fn is_moving(&self) -> bool {
        matches!(self, Self::Do(_) | Self::Wait(_))
    }
}

impl From<Action> for Next {
    fn from(action: Action) -> Self {
        Self::Do(Box::new(action))
    }
}

impl From<Hold> for Next {
    fn from(hold: Hold) -> Self {
        Self::Held(hold)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Change {
    Found,
    /// Founding one that runs already.
    TakeOver,
    /// To the manager in this cluster.
    Declare(ClusterName),
    /// How the manager is to roll nodes.
    Strategy,
    HandOver,
    Bootstrap,
    Recover(SnapshotId),
    /// kube-proxy, CoreDNS and whatever else Talos itself installs.
    Manifests,
    DestroyCluster,

    /// `host` is `None` until one is chosen.
    Create {
        vmid: Vmid,
        host: Option<HostName>,
        version: Version,
    },
    Adopt,
    Start,
    Stop,
    Migrate {
        from: HostName,
        to: HostName,
    },
    /// `leader` is whether the node leads etcd, and so goes last.
    Upgrade {
        from: Os,
        to: Os,
        leader: bool,
    },
    Kubernetes {
        from: Version,
        to: Version,
    },
    /// A VM setting, with both values.
    Setting(String),
    /// Keys of the machine config. Never their values, which may be secrets.
    Config(Vec<String>),
    Taints,
    Labels,
    Renew,
    /// And why.
    Replace(String),
    Remove,
    /// What is left of it in etcd and Kubernetes goes.
    Purge,
    /// A turn in flight has nothing left to change.
    Verify,
    Uncordon,
    Mark,

    Addon(AddonChange),
    Outside(Edit),
}

impl Change {
    fn impact(&self) -> Impact {
        match self {
            Self::Recover(_) | Self::DestroyCluster | Self::Replace(_) | Self::Remove | Self::Purge => {
                Impact::Destroy
            }
            Self::Addon(change) if change.destroys() => Impact::Destroy,
            Self::Outside(edit) if edit.verb == Verb::Delete => Impact::Destroy,
            Self::Stop | Self::HandOver => Impact::Restart,
            _ => Impact::None,
        }
    }

    pub fn creates(&self) -> bool {
        matches!(self, Self::Found | Self::Declare(_) | Self::Bootstrap | Self::Create { .. })
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Found => f.write_str("generate secrets, and push them encrypted"),
            Self::TakeOver => f.write_str("push its secrets encrypted, and start its record"),
            Self::Declare(upstream) => write!(f, "declare it to Rancher in {upstream}"),
            Self::Strategy => f.write_str("tell Rancher how to roll nodes"),
            Self::HandOver => f.write_str("have Rancher roll every node"),
            Self::Bootstrap => f.write_str("bootstrap etcd"),
            Self::Recover(snapshot) => {
                write!(f, "wipe every control plane, and restore etcd from {snapshot}")
            }
            Self::Manifests => f.write_str("update Talos's own manifests, such as kube-proxy and CoreDNS"),
            Self::DestroyCluster => f.write_str("destroy the cluster"),
            Self::Create { vmid, host, version } => {
                write!(f, "create VM {vmid}")?;
                host.iter().try_for_each(|host| write!(f, " on {host}"))?;
                version.some().iter().try_for_each(|version| write!(f, " with Talos {version}"))
            }
            Self::Adopt => f.write_str("adopt the VM"),
            Self::Start => f.write_str("start"),
            Self::Stop => f.write_str("drain and stop"),
            Self::Migrate { from, to } => write!(f, "migrate {from} -> {to}"),
            Self::Upgrade { from, to, leader } => {
                f.write_str(if to.version < from.version { "downgrade" } else { "upgrade" })?;
                if from.version != to.version {
                    write!(f, " {} -> {}", from.version, to.version)?;
                }
                if from.schematic != to.schematic {
                    write!(f, " schematic {} -> {}", from.schematic.short(), to.schematic.short())?;
                }
                f.write_str(if *leader { " (etcd leader, last)" } else { "" })
            }
            Self::Kubernetes { from, to } => write!(f, "Kubernetes {from} -> {to}"),
            Self::Setting(text) => f.write_str(text),
            Self::Config(keys) => write!(f, "machine config {}", some_of(keys)),
            Self::Taints => f.write_str("taints"),
            Self::Labels => f.write_str("labels"),
            Self::Renew => f.write_str("renew its certificates, which run out soon"),
            Self::Replace(why) => write!(f, "rebuild on a new boot disk ({why})"),
            Self::Remove => f.write_str("remove the node and destroy its VM"),
            Self::Purge => f.write_str("take it out of etcd and Kubernetes"),
            Self::Verify => f.write_str("end its turn"),
            Self::Uncordon => f.write_str("lift our cordon"),
            Self::Mark => f.write_str("update the mark"),
            Self::Addon(change) => change.fmt(f),
            Self::Outside(edit) => f.write_str(&edit.text),
        }
    }
}
