//! What no two may share: a cluster's name, and on one site a vmid, an address or a MAC.

use std::collections::BTreeMap;
use std::fmt;
use std::net::Ipv4Addr;

use super::cluster::Draft;
use super::problem::{Complaint, Place};
use crate::ids::{Mac, Vmid};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Resource {
    Vmid(Vmid),
    Address(Ipv4Addr),
    Mac(Mac),
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Vmid(vmid) if vmid.number().is_none() => f.write_str("name for its VM"),
            Self::Vmid(vmid) => write!(f, "vmid {vmid}"),
            Self::Address(address) => write!(f, "address {address}"),
            Self::Mac(mac) => write!(f, "MAC address {mac}"),
        }
    }
}

pub(super) struct Claim {
    pub resource: Resource,
    pub owner: String,
    pub place: Place,
}

/// Both sides of a clash are refused, since nothing here says which was there first. A manifest that is
/// invalid keeps its claims, because its VMs go on running.
pub(super) fn report(drafts: &[Draft]) {
    names(drafts);
    let mut holders = BTreeMap::new();
    for (index, draft) in drafts.iter().enumerate() {
        let Some(site) = &draft.site else { continue };
        for claim in &draft.claims {
            let &mut (first_index, first, held) =
                holders.entry((site, claim.resource)).or_insert((index, draft, claim));
            if first_index == index {
                if !std::ptr::eq(held, claim) {
                    refuse(draft, claim, held, "");
                }
            } else if first.name.is_none() || first.name != draft.name {
                refuse(draft, claim, held, &of_cluster(first));
                refuse(first, held, claim, &of_cluster(draft));
            }
        }
    }
}

fn of_cluster(draft: &Draft) -> String {
    draft.name.as_ref().map_or(" of another cluster".into(), |name| format!(" of the cluster {name}"))
}

fn refuse(draft: &Draft, claim: &Claim, other: &Claim, whose: &str) {
    let Claim { resource, owner, place } = claim;
    let message = format!("{owner} has the same {resource} as {}{whose}, at {}", other.owner, other.place);
    let remedy = "change the newer of the two to one that is free on the site";
    // By key, because nodes that merge one anchor share its lines.
    draft.report.add_about(&place.key, place, Complaint::new(message, remedy));
}

fn names(drafts: &[Draft]) {
    let mut holders = BTreeMap::new();
    for draft in drafts {
        let Some(name) = &draft.name else { continue };
        let first = *holders.entry(name).or_insert(draft);
        if !std::ptr::eq(first, draft) {
            for (this, other) in [(draft, first), (first, draft)] {
                let message = format!("another cluster is named {name} too, at {}", other.name_place);
                this.report.add(
                    &this.name_place,
                    Complaint::new(message, "rename the newer one, or remove the copy"),
                );
            }
        }
    }
}
