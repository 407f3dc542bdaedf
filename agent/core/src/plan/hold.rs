//! Reasons for waiting. Each carries its numbers and says what would end it.

use std::fmt;
use std::num::NonZeroU32;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::AddonHold;
use crate::addon::Trouble;
use crate::ids::{AgentName, ClusterName, HostName, IncidentId, NodeName, SnapshotId, Vmid};
use crate::observed::Api;
use crate::outside::Party;
use crate::record::Hop;

#[derive(Debug, Clone, PartialEq)]
pub enum Hold {
    Quorum {
        healthy: usize,
        members: usize,
        problem: String,
    },
    TwoMembers,
    LastMember,
    /// There is no quorum, and the newest snapshot that could bring it back.
    Incident {
        id: IncidentId,
        cause: String,
        snapshot: Option<SnapshotId>,
        /// Only its manager can restore it.
        is_managed: bool,
    },
    Recovery {
        problem: String,
    },
    Workers {
        unavailable: Vec<NodeName>,
        allowed: NonZeroU32,
    },
    Busy {
        node: NodeName,
        doing: &'static str,
    },
    NoReadyNode,
    SiteQuorum {
        problem: String,
    },
    Locked {
        problem: String,
    },
    NotOurs {
        vmid: Vmid,
        host: HostName,
        why: String,
        adoptable: bool,
        /// The node had joined, so its vmid can no longer be changed.
        joined: bool,
    },
    Stopped {
        vmid: Vmid,
        starts: Timestamp,
    },
    HostShuttingDown {
        host: HostName,
    },
    HostDrained {
        host: HostName,
    },
    HostOffline {
        host: HostName,
    },
    Unreachable {
        api: Api,
        cause: String,
    },
    /// The guest answers, and cannot be used.
    Guest {
        problem: String,
    },
    /// Something answers at the node's address, and it is not the node's VM.
    WrongMachine {
        api: Api,
    },
    Unknown {
        what: String,
        cause: String,
    },
    /// A new node has taken longer than `nodeTimeout`.
    Stalled {
        waiting_for: String,
        limit: Duration,
    },
    Paused {
        key: &'static str,
    },
    NotSelected,
    /// A manager rolls every node or none, and this one is not to be touched.
    Indivisible {
        node: NodeName,
    },
    /// Another cluster, or the manager in it, must get somewhere first.
    Upstream {
        problem: String,
        passing: bool,
    },
    /// A rollout that was handed over has taken too long.
    Overdue {
        unmet: String,
    },
    Observing,
    Frozen,
    Contested {
        agents: [AgentName; 2],
    },
    Window {
        opens: Option<Timestamp>,
    },
    Soak {
        cluster: ClusterName,
        versions: Hop,
        soak: Duration,
        ends: Option<Timestamp>,
    },
    Check {
        index: usize,
        failure: String,
    },
    /// The gate needs this check's result, which the planner then asks for.
    Unchecked {
        index: usize,
    },
    Drain {
        pods: Vec<String>,
        limit: Duration,
    },
    UnmanagedPods {
        pods: Vec<String>,
    },
    /// A turn was given up, and will be tried again.
    Setback {
        reason: Reason,
        message: String,
        at: Timestamp,
    },
    Halted {
        cause: String,
    },
    Secrets {
        problem: String,
    },
    Immutable {
        field: String,
        was: String,
        now: String,
        way_out: &'static str,
    },
    /// Something is asked to be destroyed that will not be.
    Protected {
        problem: String,
    },
    ForcePushed,
    Version {
        problem: String,
    },
    Image {
        problem: String,
    },
    /// The site lacks something that a VM needs.
    Site {
        problem: String,
    },
    Addon(Box<AddonHold>),
    Outside {
        party: Party,
        trouble: Trouble,
    },
    /// An action was tried and failed.
    Failed {
        action: String,
        cause: String,
        passing: bool,
    },
}

/// A hold's kind, as status and JSON name it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    Quorum,
    Incident,
    Recovery,
    Workers,
    Busy,
    NotReady,
    SiteQuorum,
    Locked,
    NotOurs,
    Stopped,
    HostDrained,
    Unreachable,
    Unknown,
    Stalled,
    Paused,
    Observing,
    Invalid,
    Window,
    Soak,
    Upstream,
    Check,
    Drain,
    Halted,
    Secrets,
    Immutable,
    Protected,
    Version,
    Image,
    Site,
    Addon,
    Dns,
    Argocd,
    Failed,
}

impl Hold {
    pub(crate) fn unknown(what: impl Into<String>, cause: &str) -> Self {
        Self::Unknown { what: what.into(), cause: cause.to_owned() }
    }

    pub(crate) fn upstream(problem: impl Into<String>) -> Self {
        Self::Upstream { problem: problem.into(), passing: true }
    }

    pub fn reason(&self) -> Reason {
        match self {
            Self::Quorum { .. } | Self::TwoMembers | Self::LastMember => Reason::Quorum,
            Self::Incident { .. } => Reason::Incident,
            Self::Recovery { .. } => Reason::Recovery,
            Self::Workers { .. } => Reason::Workers,
            Self::Busy { .. } => Reason::Busy,
            Self::NoReadyNode => Reason::NotReady,
            Self::SiteQuorum { .. } => Reason::SiteQuorum,
            Self::Locked { .. } => Reason::Locked,
            Self::NotOurs { .. } | Self::Contested { .. } => Reason::NotOurs,
            Self::Stopped { .. } | Self::HostShuttingDown { .. } => Reason::Stopped,
            Self::HostDrained { .. } => Reason::HostDrained,
            Self::Unreachable { .. }
            | Self::WrongMachine { .. }
            | Self::Guest { .. }
            | Self::HostOffline { .. } => Reason::Unreachable,
            Self::Unknown { .. } => Reason::Unknown,
            Self::Stalled { .. } => Reason::Stalled,
            Self::Paused { .. } | Self::NotSelected | Self::Indivisible { .. } => Reason::Paused,
            Self::Upstream { .. } => Reason::Upstream,
            Self::Observing => Reason::Observing,
            Self::Frozen => Reason::Invalid,
            Self::Window { .. } => Reason::Window,
            Self::Soak { .. } => Reason::Soak,
            Self::Check { .. } | Self::Unchecked { .. } => Reason::Check,
            Self::Drain { .. } | Self::UnmanagedPods { .. } => Reason::Drain,
            Self::Setback { reason, .. } => *reason,
            Self::Halted { .. } | Self::Overdue { .. } => Reason::Halted,
            Self::Secrets { .. } => Reason::Secrets,
            Self::Immutable { .. } => Reason::Immutable,
            Self::Protected { .. } | Self::ForcePushed => Reason::Protected,
            Self::Version { .. } => Reason::Version,
            Self::Image { .. } => Reason::Image,
            Self::Site { .. } => Reason::Site,
            Self::Addon(_) => Reason::Addon,
            Self::Outside { party: Party::Dns, .. } => Reason::Dns,
            Self::Outside { party: Party::Argocd, .. } => Reason::Argocd,
            Self::Failed { .. } => Reason::Failed,
        }
    }

    /// Whether it may well end within minutes, with nobody's help.
    pub fn is_passing(&self) -> bool {
        use Reason::{
            Busy, Check, Failed, Incident, Locked, NotReady, Quorum, SiteQuorum, Stopped, Unknown,
            Unreachable, Workers,
        };
        match self {
            Self::TwoMembers | Self::LastMember => false,
            Self::Failed { passing, .. } | Self::Upstream { passing, .. } => *passing,
            Self::Addon(hold) => hold.is_passing(),
            Self::Outside { trouble, .. } => trouble.passing,
            _ => [
                Quorum,
                Incident,
                Workers,
                Busy,
                NotReady,
                SiteQuorum,
                Locked,
                Stopped,
                Unreachable,
                Unknown,
                Check,
                Failed,
            ]
            .contains(&self.reason()),
        }
    }
}

/// A duration as a manifest would give it.
pub(crate) fn span(duration: Duration) -> String {
    format!("{:#}", SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX))
}

/// The first few of a list, which may be as long as a node has pods.
pub(crate) fn some_of(items: &[impl ToString]) -> String {
    const SHOWN: usize = 5;
    let shown: Vec<String> = items.iter().take(SHOWN).map(ToString::to_string).collect();
    match items.len().saturating_sub(SHOWN) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

pub(super) fn listed(names: impl IntoIterator<Item = impl ToString>) -> String {
    let names: Vec<_> = names.into_iter().collect();
    if names.is_empty() { "none".to_owned() } else { some_of(&names) }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Quorum { healthy, members, problem } => {
                write!(f, "etcd has {healthy} of {members} healthy members; {problem}")
            }
            Self::TwoMembers => f.write_str(
                "etcd has 2 members, so it loses quorum while either restarts; add a third control plane, \
                 or set rollout.allowDowntime: true",
            ),
            Self::LastMember => f.write_str(
                "the last etcd member is never removed or replaced; add another control plane first",
            ),
            Self::Incident { id, cause, snapshot, is_managed } => {
                write!(f, "quorum is lost (incident {id}): {cause}. Bring the members back")?;
                match snapshot {
                    _ if *is_managed => f.write_str(", or have Rancher restore one of its own snapshots"),
                    Some(snapshot) => write!(
                        f,
                        "; or, to wipe every control plane and go back to the newest snapshot, commit \
                         `recover: {{incident: \"{id}\", snapshot: {snapshot}}}`"
                    ),
                    None => f.write_str(": there is no snapshot to recover from"),
                }
            }
            Self::Workers { unavailable, allowed } => write!(
                f,
                "other workers are not Ready or are cordoned ({}), and rollout.maxUnavailable is {allowed}; bring them \
                 back, remove them, or raise it",
                some_of(unavailable)
            ),
            Self::Busy { node, doing } => write!(f, "{node} is {doing}"),
            Self::NoReadyNode => {
                f.write_str("no node is Ready, so a restart could not be verified; is the CNI installed?")
            }
            Self::SiteQuorum { problem } | Self::Locked { problem } => f.write_str(problem),
            Self::NotOurs { vmid, host, why, adoptable, joined } => {
                let claim = if *adoptable { ", or set adopt: true if it really is this node" } else { "" };
                let remedy = if *joined {
                    "give this node `state: lost` if its own VM is gone"
                } else if vmid.number().is_none() {
                    "give this node a name that no VM there has"
                } else {
                    "give this node a vmid that is free"
                };
                write!(f, "VM {vmid} on {host} is left alone: {why}; {remedy}{claim}")
            }
            Self::Stopped { vmid, starts } => {
                write!(f, "VM {vmid} is stopped, and will be started at {starts:.0} (rollout.startAfter)")
            }
            Self::HostShuttingDown { host } => {
                write!(f, "the VM is stopped, and stays so while {host} stops its guests")
            }
            Self::HostDrained { host } => {
                write!(f, "the host {host} is drained; run `quorate host resume {host}`")
            }
            Self::HostOffline { host } => write!(
                f,
                "its host {host} is offline; if that is for good, `state: lost` takes this node out of the cluster"
            ),
            Self::Unreachable { api, cause } => write!(f, "the node does not answer on {api}: {cause}"),
            Self::WrongMachine { api } => {
                write!(f, "another machine answers on {api}; free that address, or give this node another")
            }
            Self::Unknown { what, cause } => write!(f, "cannot tell {what}: {cause}"),
            Self::Stalled { waiting_for, limit } => write!(
                f,
                "still waiting after {} for {waiting_for}; look at the VM's console and correct the manifest, or raise \
                 the node's generation to build it again",
                span(*limit)
            ),
            Self::Paused { key } => write!(f, "{key} is true"),
            Self::NotSelected => f.write_str("rollout.only does not name this node"),
            Self::Indivisible { node } => write!(
                f,
                "Rancher rolls every node or none, and {node} is paused or is not in rollout.only; let it take its turn"
            ),
            Self::Overdue { unmet } => write!(
                f,
                "Rancher has not finished its rollout in time: {unmet}. It keeps trying, and no other change starts. \
                 Read the cluster's provisioning log in Rancher, and mend the cause or commit a correction"
            ),
            Self::Observing => f.write_str("mode is observe, so nothing is changed"),
            Self::Frozen => {
                f.write_str("the newest commit has no valid manifest for this cluster, so nothing new starts")
            }
            Self::Contested { agents: [one, other] } => write!(
                f,
                "the selectors of the agents {one} and {other} both take this cluster, so nothing new starts; change its \
                 labels or a selector, or delete the status file of an agent that is gone"
            ),
            Self::Window { opens: Some(opens) } => {
                write!(f, "no window is open; the next opens at {opens:.0}")
            }
            Self::Window { opens: None } => {
                f.write_str("no window is open, and none will open; correct rollout.windows")
            }
            Self::Soak { cluster, versions, soak, ends } => {
                write!(f, "{cluster} must first run {versions}, healthy, for {}", span(*soak))?;
                ends.iter().try_for_each(|ends| write!(f, ", which it will have at {ends:.0}"))
            }
            Self::Check { index, failure } => write!(f, "rollout.checks[{index}] fails: {failure}"),
            Self::Unchecked { index } => write!(f, "rollout.checks[{index}] has not been run"),
            Self::Drain { pods, limit } => write!(
                f,
                "the drain did not finish in {}: {}; make room for the pod elsewhere, or loosen its budget",
                span(*limit),
                some_of(pods)
            ),
            Self::UnmanagedPods { pods } => write!(
                f,
                "no controller would start {} again after a drain; remove it, or set rollout.evictUnmanagedPods: true",
                some_of(pods)
            ),
            Self::Setback { message, .. } => {
                write!(f, "{message}. The node stays in service, and will be tried again")
            }
            Self::Halted { cause } => write!(
                f,
                "{cause}. No other node's turn will start. Commit a correction, or raise rollout.attempt to try again"
            ),
            Self::Immutable { field, was, now, way_out } => {
                write!(f, "{field} cannot change from {was} to {now} in place; change it back, or {way_out}")
            }
            Self::ForcePushed => f.write_str(
                "this commit came by a force-push, and so destroys nothing; push another on top of it",
            ),
            Self::Recovery { problem }
            | Self::Upstream { problem, .. }
            | Self::Secrets { problem }
            | Self::Protected { problem }
            | Self::Version { problem }
            | Self::Image { problem }
            | Self::Guest { problem }
            | Self::Site { problem } => f.write_str(problem),
            Self::Addon(hold) => hold.fmt(f),
            Self::Outside { party, trouble } => write!(f, "{}: {}", party.key(), trouble.cause),
            Self::Failed { action, cause, .. } => write!(f, "could not {action}: {cause}"),
        }
    }
}
