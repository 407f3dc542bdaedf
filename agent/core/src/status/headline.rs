//! The subject of a status commit, so that `git log` is the audit trail.

use super::{ClusterStatus, Phase};
use crate::ids::NodeName;
use crate::record::{Deed, Hop, Record};

impl Deed {
    pub(super) fn doing(self, node: &NodeName, hop: Hop) -> String {
        match self {
            Self::Remove => format!("removing {node}"),
            Self::Stop => format!("stopping {node}"),
            Self::Replace => format!("rebuilding {node}"),
            Self::Os => format!("upgrading {node} to Talos {}", hop.os),
            Self::Kubernetes => format!("upgrading to Kubernetes {}", hop.kubernetes),
            Self::Change => format!("changing {node}"),
        }
    }

    fn done(self, hop: Hop) -> String {
        match self {
            Self::Remove => "removed".to_owned(),
            Self::Stop => "stopped".to_owned(),
            Self::Replace => {
                hop.os.some().map_or("rebuilt".to_owned(), |os| format!("rebuilt with Talos {os}"))
            }
            Self::Os => format!("upgraded to Talos {}", hop.os),
            Self::Kubernetes => format!("upgraded to Kubernetes {}", hop.kubernetes),
            Self::Change => "changed".to_owned(),
        }
    }
}

/// What happened, for the commit that replaces the record `before` by `after`.
pub fn headline(status: &ClusterStatus, before: Option<&Record>, after: Option<&Record>) -> String {
    let ready = status
        .applied_revision
        .as_ref()
        .filter(|_| status.phase == Phase::Ready)
        .map(|it| format!("ready at {}", it.short()));
    let change = before
        .zip(after)
        .and_then(|(before, after)| turns(before, after).or_else(|| growth(status, before, after)));
    let text = match (change, ready) {
        (Some(change), Some(ready)) => format!("{change}; {ready}"),
        (Some(text), None) | (None, Some(text)) => text,
        (None, None) if status.phase == Phase::Progressing => status.message.clone(),
        (None, None) => format!("{}: {}", status.phase.to_string().to_lowercase(), status.message),
    };
    format!("{}: {text}", status.name)
}

/// The nodes whose turn has just ended well. Only such a turn renews a mark's time.
fn turns(before: &Record, after: &Record) -> Option<String> {
    let rollout = before.rollout.as_ref()?;
    let has_ended =
        |node: &NodeName| match after.rollout.as_ref().filter(|later| later.started == rollout.started) {
            Some(later) => later.done.contains(node),
            None => {
                after.nodes.get(node).map(|built| built.updated)
                    != before.nodes.get(node).map(|built| built.updated)
            }
        };
    let ended: Vec<_> =
        rollout.nodes.iter().filter(|(node, _)| !rollout.done.contains(*node) && has_ended(node)).collect();
    let texts: Vec<String> =
        ended.iter().map(|(node, deed)| format!("{node} {}", deed.done(rollout.hop))).collect();
    (!ended.is_empty()).then(|| {
        format!("{} ({} of {})", texts.join(", "), rollout.done.len() + ended.len(), rollout.nodes.len())
    })
}

fn growth(status: &ClusterStatus, before: &Record, after: &Record) -> Option<String> {
    let has_joined = |record: &Record, node| record.nodes.get(node).is_some_and(|built| built.joined);
    let names = |nodes: Vec<&NodeName>| nodes.iter().map(|node| node.as_str()).collect::<Vec<_>>().join(", ");
    let joined: Vec<_> =
        after.nodes.keys().filter(|node| has_joined(after, *node) && !has_joined(before, *node)).collect();
    let left: Vec<_> =
        before.nodes.keys().filter(|node| has_joined(before, *node) && !has_joined(after, *node)).collect();
    let images = |record: &Record, host| record.images.get(host).map_or(0, |files| files.len());
    let tidied = before.images.keys().find(|host| images(after, *host) < images(before, *host));
    if before.incident.is_some() && after.incident.is_none() {
        Some("etcd has a quorum again".to_owned())
    } else if !joined.is_empty() {
        Some(format!("{} joined", names(joined)))
    } else if !left.is_empty() {
        Some(format!("{} left the cluster", names(left)))
    } else if after.nodes.len() > before.nodes.len() {
        Some(format!("{} of {} VMs created", after.nodes.len(), status.nodes.len()))
    } else if let Some(host) = tidied {
        Some(format!("an unused image is deleted on {host}"))
    } else {
        (after.bootstrapped && !before.bootstrapped).then(|| "etcd is bootstrapped".to_owned())
    }
}
