//! What can be made to go wrong.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    /// The node stops answering
    Crash,
    /// The node's next boot hangs
    BadBoot,
    /// The node's next upgrade falls back to the old version
    Rollback,
    /// A disruption budget blocks the node's drain
    StuckPod,
    /// A pod with no controller lands on the node
    BarePod,
    /// The node's etcd member raises a NOSPACE alarm
    EtcdAlarm,
    /// The node's etcd member is never promoted; the node need not exist yet
    StuckLearner,
    /// The node's next changed static pod or kubelet never becomes Ready
    BadComponent,
    /// The node's etcd data is corrupt for good
    LoseEtcd,
    /// The RKE2 installer fails on the node
    BadInstall,
    /// The node's SSH server shows another host key
    NewHostKey,
    /// The node's RKE2 certificates have 30 days left
    OldCerts,
    /// A backup locks the node's VM
    Backup,
    /// The host and its VMs lose power
    HostDown,
    /// The host shuts its VMs down, as before a reboot, while its API still answers
    HostShutdown,
    /// The host loses the Proxmox cluster's quorum
    NoQuorum,
    /// The host answers some calls with a 5xx, and loses the reply to some writes
    Flaky,
    /// The Harvester site's API stops answering, while its VMs run on
    SiteDown,
    /// Connections to the ADDRESS:PORT are taken, and nothing is answered
    Stall,
    /// Connections to the ADDRESS:PORT are cut
    Cut,
    /// Proxmox keeps the file lock of the node's VM for a while after its next start
    LateLock,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Crash => "crash",
            Self::BadBoot => "bad-boot",
            Self::Rollback => "rollback",
            Self::StuckPod => "stuck-pod",
            Self::BarePod => "bare-pod",
            Self::EtcdAlarm => "etcd-alarm",
            Self::StuckLearner => "stuck-learner",
            Self::BadComponent => "bad-component",
            Self::LoseEtcd => "lose-etcd",
            Self::BadInstall => "bad-install",
            Self::NewHostKey => "new-host-key",
            Self::OldCerts => "old-certs",
            Self::Backup => "backup",
            Self::LateLock => "late-lock",
            Self::HostDown => "host-down",
            Self::HostShutdown => "host-shutdown",
            Self::NoQuorum => "no-quorum",
            Self::Flaky => "flaky",
            Self::SiteDown => "site-down",
            Self::Stall => "stall",
            Self::Cut => "cut",
        })
    }
}
