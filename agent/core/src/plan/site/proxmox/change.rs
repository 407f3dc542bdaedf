//! Changing a VM that exists.

use super::{image, preflight, seed};
use crate::desired;
use crate::gate::Permit;
use crate::ids::NodeName;
use crate::mark::{Mark, Rebuild};
use crate::observed::{Machine, Os};
use crate::plan::diff::Diff;
use crate::plan::site::{DataDisk, Drift};
use crate::plan::{Action, Flow, Hold, Planner, vm};
use crate::render::proxmox::{self, BOOT_DISK, Edit, Wanted, tags, with_our_tag};
use crate::roster::Node;
use crate::view::Ours;

pub fn drift(planner: &Planner, node: &Node, spec: &desired::Node, ours: Ours) -> Option<Drift> {
    let Ours { machine, mark } = ours;
    let off = planner.is_wanted_off(node) && (mark.parked || planner.is_off(node));
    let wanted = Wanted { off, ..super::wanted(planner, spec, &mark.applied.os) };
    Some(Drift::Proxmox(proxmox::drift(&wanted, machine, &mark.applied.vm).into()))
}

pub fn started_amiss(planner: &Planner, spec: &desired::Node, ours: Ours, diff: &Diff) -> bool {
    let moves = |edit: &Edit| edit.settings.keys().any(|key| key.starts_with("ipconfig"));
    matches!(&diff.vm, Some(Drift::Proxmox(drift)) if moves(&drift.harmless))
        || seed::is_stale(planner, spec, ours)
}

pub fn adjust(planner: &Planner, node: &Node, diff: &Diff) -> Flow<()> {
    let (Some(spec), Some(Drift::Proxmox(drift))) = (node.spec, &diff.vm) else { return Ok(()) };
    let is_off = planner.is_off(node);
    let edit = [Some(&drift.harmless), is_off.then_some(&drift.offline)]
        .into_iter()
        .flatten()
        .find(|edit| !edit.settings.is_empty());
    let destination = diff.migrate.as_ref().filter(|_| is_off);
    if edit.is_none() && drift.growth.is_empty() && drift.pool.is_none() && destination.is_none() {
        return Ok(());
    }
    let machine = vm::adjustable(planner, node)?;
    // Moving comes first, since the new host may be the only one with the bridge or the device.
    if let Some(to) = destination {
        preflight::check_migration(planner, spec, machine, to)?;
        return Err(Action::MigrateVm { vm: machine.into(), to: to.clone() }.into());
    }
    has_devices(planner, node, diff)?;
    if let Some(edit) = edit {
        if needs_host(edit) && diff.migrate.is_some() {
            return Ok(());
        }
        return Err(Action::EditVm { vm: machine.into(), edit: edit.clone() }.into());
    }
    Err(match (drift.growth.first(), &drift.pool) {
        (Some(growth), _) => Action::GrowDisk { vm: machine.into(), growth: growth.clone() },
        (None, to) => {
            Action::SetPool { vmid: machine.vmid, from: machine.pool.clone(), to: to.clone().flatten() }
        }
    }
    .into())
}

fn needs_host(edit: &Edit) -> bool {
    !edit.allocates.is_empty()
        || edit.settings.keys().any(|key| key.starts_with("net") || key.starts_with("hostpci"))
}

/// Whether the host has each storage, bridge and mapping that a VM which stays there is about to be given.
pub fn has_devices(planner: &Planner, node: &Node, diff: &Diff) -> Flow<()> {
    let (Some(spec), Some(Drift::Proxmox(drift)), None) = (node.spec, &diff.vm, &diff.migrate) else {
        return Ok(());
    };
    if needs_host(&drift.harmless) || needs_host(&drift.offline) {
        let host = &planner.ours(node)?.machine.host;
        preflight::fits(planner, spec, host, planner.ask_host(host)?)?;
    }
    Ok(())
}

pub fn can_start(planner: &Planner, spec: &desired::Node, machine: &Machine, diff: &Diff) -> Flow<()> {
    match &diff.migrate {
        Some(to) => preflight::check_migration(planner, spec, machine, to),
        None => preflight::check(planner, spec, &machine.host).map(drop),
    }
}

pub fn is_named(_: &Planner, machine: &Machine, node: &NodeName) -> bool {
    machine.settings.get("name").is_some_and(|name| name == node.as_str())
}

pub fn claim(_: &Planner, machine: &Machine, mark: Mark) -> Action {
    let mut edit = Edit::of("description", mark.describe(&machine.notes), "put our mark on it");
    edit.settings.insert("tags".to_owned(), with_our_tag(tags(&machine.settings)));
    Action::EditVm { vm: machine.into(), edit }
}

pub fn boot_volume(_: &Planner, machine: &Machine) -> Option<String> {
    proxmox::boot_volume(&machine.settings).map(str::to_owned)
}

pub fn data_disks(_: &Planner, machine: &Machine) -> Vec<DataDisk> {
    let drives = proxmox::data_disks(&machine.settings, machine.vmid).into_iter();
    drives.map(|it| DataDisk { slot: it.key.to_owned(), serial: it.serial.map(str::to_owned) }).collect()
}

pub fn is_unprotected(_: &Planner, machine: &Machine) -> Result<(), Hold> {
    if machine.settings.get("protection").is_some_and(|on| on != "0") {
        let problem = format!(
            "VM {0} has Proxmox's protection on; turn it off with `qm set {0} --protection 0`",
            machine.vmid
        );
        return Err(Hold::Protected { problem });
    }
    Ok(())
}

/// Proxmox would refuse to delete the old boot disk, and by then the node would have left its cluster.
pub fn boot_disk_may_go(planner: &Planner, machine: &Machine) -> Result<(), Hold> {
    if machine.settings.contains_key("parent") {
        let problem =
            format!("VM {} has Proxmox snapshots, which keep its boot disk; delete them first", machine.vmid);
        return Err(Hold::Protected { problem });
    }
    if planner.cluster.distribution.talos().is_some() && !proxmox::has_cloud_init(&machine.settings) {
        let problem = format!(
            "VM {0} has no cloud-init drive, so a new boot disk would not learn its address; add one with \
             `qm set {0} --ide2 <storage>:cloudinit`",
            machine.vmid
        );
        return Err(Hold::Protected { problem });
    }
    let spec = planner.cluster.nodes.values().find(|spec| spec.vmid == machine.vmid);
    let leaves = |key| spec.is_some_and(|spec| proxmox::is_unmanaged(spec, key));
    if let Some(other) = proxmox::boots_from_another(&machine.settings).filter(|_| leaves("boot")) {
        let problem = format!(
            "VM {} boots from {other}, so {BOOT_DISK}, which a rebuild deletes, may hold data; attach its system \
             disk as {BOOT_DISK}, and put that first in its boot order",
            machine.vmid
        );
        return Err(Hold::Protected { problem });
    }
    if leaves("ipconfig0") {
        let problem = format!(
            "VM {} has `ipconfig0: unmanaged`, so a new boot disk might not come up at the node's address; check \
             `address` and `network.gateway`, and remove that key",
            machine.vmid
        );
        return Err(Hold::Protected { problem });
    }
    is_unprotected(planner, machine)
}

pub fn wipe(
    planner: &Planner,
    spec: &desired::Node,
    machine: &Machine,
    os: &Os,
    _: &Rebuild,
    permit: Permit,
) -> Flow<Action> {
    let origin = image::origin(planner, spec, &machine.host, os)?;
    Ok(Action::Wipe { vm: machine.into(), edit: Edit::boot_disk(&spec.disk, &origin), permit })
}

/// One key a write, since Proxmox does not change several at once or not at all.
pub fn after_wipe(_: &Planner, machine: &Machine, rebuild: &Rebuild, permit: Permit) -> Flow<()> {
    if let Some(key) = proxmox::unused_key(&machine.settings, &rebuild.old_disk) {
        let edit = Edit::of("delete", key.to_owned(), "delete the old boot disk");
        return Err(Action::Wipe { vm: machine.into(), edit, permit }.into());
    }
    if machine.uuid != Some(rebuild.uuid) {
        let edit = Edit::of("smbios1", format!("uuid={}", rebuild.uuid), "a new UUID");
        return Err(Action::EditVm { vm: machine.into(), edit }.into());
    }
    Ok(())
}
