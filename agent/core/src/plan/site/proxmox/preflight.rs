//! Whether a site has what a VM needs. Proxmox accepts a missing bridge or mapping and fails only at start.

use std::collections::BTreeMap;

use crate::desired::Node;
use crate::ids::{HostName, StorageName};
use crate::observed::{Fact, Host, Machine, Privilege};
use crate::plan::hold::{listed, some_of};
use crate::plan::{Flow, Hold, Planner};
use crate::size::Size;

const VM_PRIVILEGES: [&str; 11] = [
    "VM.Allocate",
    "VM.Audit",
    "VM.PowerMgmt",
    "VM.Config.CDROM",
    "VM.Config.CPU",
    "VM.Config.Cloudinit",
    "VM.Config.Disk",
    "VM.Config.HWType",
    "VM.Config.Memory",
    "VM.Config.Network",
    "VM.Config.Options",
];

/// What a new node writes before it is Ready. Most storage is thin, so less than a disk's size may do.
const LEAST_FREE: Size = Size::from_gib(6);

fn lacks<T>(problem: String) -> Result<T, Hold> {
    Err(Hold::Site { problem })
}

/// What the host offers, once it is known to be fit for this node's VM.
pub(super) fn check<'a>(planner: &Planner<'a>, node: &Node, host: &HostName) -> Flow<&'a Host> {
    planner.site_is_quorate()?;
    is_usable(planner, node, host)?;
    // First, because Proxmox hides what a token may not use, which would then look as if it were missing.
    token_is_enough(planner, node)?;
    let offer = planner.ask_host(host)?;
    fits(planner, node, host, offer)?;
    Ok(offer)
}

/// As [`check`], for a VM that is about to get a new boot disk.
pub(super) fn check_room<'a>(planner: &Planner<'a>, node: &Node, host: &HostName) -> Flow<&'a Host> {
    let offer = check(planner, node, host)?;
    let mut asked = BTreeMap::<_, u64>::new();
    for disk in node.disks.values().map(|data| &data.disk).chain([&node.disk]) {
        *asked.entry(&disk.storage).or_default() += disk.size.bytes();
    }
    for (storage, bytes) in asked {
        match offer.storages.get(storage).and_then(|storage| storage.free) {
            Some(free) if free < LEAST_FREE => lacks(format!(
                "the storage {storage} on {host} has less than {LEAST_FREE} free; make room, or choose another"
            ))?,
            Some(free) if free.bytes() < bytes => {
                planner.warn(format!(
                    "the disks of {} are larger than what is free on {storage} of {host}",
                    node.name
                ));
            }
            _ => {}
        }
    }
    Ok(offer)
}

/// Proxmox lets a host download for a token that has either.
pub(super) fn may_download(planner: &Planner, host: &HostName) -> Flow<()> {
    if planner.ask_missing(&[Privilege { path: "/".to_owned(), name: "Sys.Modify" }])?.is_empty() {
        return Ok(());
    }
    require(planner, &[Privilege { path: format!("/nodes/{host}"), name: "Sys.AccessNetwork" }])
}

pub(super) fn check_migration(planner: &Planner, node: &Node, machine: &Machine, to: &HostName) -> Flow<()> {
    check(planner, node, to)?;
    require(planner, &[Privilege { path: format!("/vms/{}", machine.vmid), name: "VM.Migrate" }])?;
    match planner.ask_migration_blockers(machine, to)?.as_slice() {
        [] => Ok(()),
        blockers => Ok(lacks(format!(
            "VM {} cannot move to {to}: {}; mend that, or change host back",
            machine.vmid,
            some_of(blockers)
        ))?),
    }
}

pub(super) fn fits(planner: &Planner, node: &Node, host: &HostName, offer: &Host) -> Result<(), Hold> {
    for disk in node.disks.values().map(|data| &data.disk).chain([&node.disk]) {
        has_storage(host, offer, &disk.storage, "images")?;
    }
    let mut bridges = node.nics.iter().map(|nic| &nic.bridge).chain([&planner.cluster.network.bridge]);
    if let Some(bridge) = bridges.find(|bridge| !offer.bridges.contains(*bridge)) {
        let known = listed(&offer.bridges);
        return lacks(format!(
            "{host} has no bridge {bridge} that the token may use (it has {known}); correct it, or grant SDN.Use"
        ));
    }
    for mapping in node.pci.iter().map(|device| &device.mapping) {
        match &offer.mappings {
            Fact::Present(mappings) if mappings.contains(mapping) => {}
            Fact::Unknown(cause) => return Err(Hold::unknown("which PCI mappings exist", cause)),
            _ => {
                return lacks(format!(
                    "no PCI mapping {mapping} has a device on {host}; add it under Datacenter > Resource Mappings"
                ));
            }
        }
    }
    Ok(())
}

fn is_usable(planner: &Planner, node: &Node, host: &HostName) -> Result<(), Hold> {
    let Some(site) = planner.observed.site.present() else { return Ok(()) };
    match site.hosts.get(host) {
        Some(true) if planner.desired.drained.contains(host) => Err(Hold::HostDrained { host: host.clone() }),
        Some(true) => Ok(()),
        Some(false) => Err(Hold::unknown(format!("what the host {host} offers"), "it is offline")),
        None => lacks(format!(
            "the site {} has no host {host} (it has {}); correct the host of {}",
            planner.cluster.site,
            listed(site.hosts.keys()),
            node.name
        )),
    }
}

fn token_is_enough(planner: &Planner, node: &Node) -> Flow<()> {
    let at = |path: String, names: &'static [&'static str]| {
        names.iter().map(move |name| Privilege { path: path.clone(), name })
    };
    let devices =
        node.pci.iter().flat_map(|device| at(format!("/mapping/pci/{}", device.mapping), &["Mapping.Use"]));
    let disks = node.disks.values().map(|data| &data.disk).chain([&node.disk]);
    let pool =
        node.pool.iter().flat_map(|pool| at(format!("/pool/{pool}"), &["Pool.Allocate", "Pool.Audit"]));
    let needed: Vec<Privilege> = at(format!("/vms/{}", node.vmid), &VM_PRIVILEGES)
        .chain(disks.flat_map(|disk| at(format!("/storage/{}", disk.storage), &["Datastore.AllocateSpace"])))
        .chain(at(
            format!("/storage/{}", planner.desired.image_storage),
            &["Datastore.Audit", "Datastore.AllocateTemplate"],
        ))
        .chain(devices)
        .chain(pool)
        .collect();
    require(planner, &needed)
}

pub(super) fn require(planner: &Planner, needed: &[Privilege]) -> Flow<()> {
    let missing = planner.ask_missing(needed)?;
    let missing: Vec<String> =
        missing.iter().map(|privilege| format!("{} on {}", privilege.name, privilege.path)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    Ok(lacks(format!("the Proxmox token lacks {}; add that to its role", missing.join(", ")))?)
}

pub(super) fn has_storage(
    host: &HostName,
    offer: &Host,
    name: &StorageName,
    content: &str,
) -> Result<(), Hold> {
    let Some(storage) = offer.storages.get(name) else {
        return lacks(format!(
            "{host} has no active storage {name} (it has {}); correct the name",
            listed(offer.storages.keys())
        ));
    };
    if storage.content.contains(content) {
        return Ok(());
    }
    let all: Vec<&str> = storage.content.iter().map(String::as_str).chain([content]).collect();
    lacks(format!(
        "the storage {name} does not take `{content}` content; choose another, or run `pvesm set {name} --content {}`",
        all.join(",")
    ))
}
