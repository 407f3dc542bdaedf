//! One Proxmox VM or host, in the planner's terms.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use quorate_clients::proxmox::{Error, Proxmox, Result};
use quorate_core::ids::{HostName, StorageName, Vmid};
use quorate_core::mark::{Marking, TAG};
use quorate_core::observed::{Host, Machine, Power, Storage, Template};
use quorate_core::render::proxmox as settings;
use quorate_core::size::Size;

/// One unknown fact closes the gate, so a read that meets a hiccup is worth repeating within the pass.
const READ_PAUSES: [Duration; 3] =
    [Duration::from_millis(50), Duration::from_millis(150), Duration::from_millis(400)];

pub async fn patiently<T, F: Future<Output = Result<T>>>(read: impl Fn() -> F) -> Result<T> {
    for pause in READ_PAUSES {
        match read().await {
            Err(Error::Passing { .. } | Error::Refused { status: 500.., .. }) => {
                tokio::time::sleep(pause).await
            }
            result => return result,
        }
    }
    read().await
}

/// A VM's config. Its power and its pool are not in there, and are given as on and none.
pub async fn read_vm(proxmox: &Proxmox, host: &HostName, vmid: Vmid) -> Result<Machine> {
    let config = patiently(|| proxmox.vm(host, vmid)).await?;
    let values = config
        .settings
        .iter()
        .filter_map(|(key, setting)| Some((key.clone(), setting.eventual()?.to_owned())));
    let in_force =
        config.settings.iter().filter_map(|(key, setting)| Some((key.clone(), setting.in_force.clone()?)));
    Ok(machine(host, vmid, config.digest, values.collect(), in_force.collect()))
}

pub(super) fn machine(
    host: &HostName,
    vmid: Vmid,
    digest: String,
    values: BTreeMap<String, String>,
    in_force: BTreeMap<String, String>,
) -> Machine {
    let description = values.get("description").map(String::as_str).unwrap_or_default();
    let (marking, notes) = Marking::read(description, settings::tags(&values).contains(TAG));
    Machine {
        host: host.clone(),
        vmid,
        uuid: settings::uuid(&values),
        power: Power::On,
        lock: values.get("lock").cloned(),
        marking,
        restore: None,
        notes,
        digest,
        settings: values,
        in_force,
        pool: None,
    }
}

pub async fn host(proxmox: &Proxmox, name: &HostName, image_storage: &StorageName) -> Result<Host> {
    let version = patiently(|| proxmox.version(name)).await?;
    let active = patiently(|| proxmox.storages(name)).await?.into_iter().filter(|storage| storage.active);
    let storages: BTreeMap<_, _> = active
        .map(|storage| {
            (storage.name, Storage { content: storage.content, free: storage.free, shared: storage.shared })
        })
        .collect();
    let mut images = BTreeSet::new();
    for content in ["import", "iso"] {
        if storages.get(image_storage).is_some_and(|storage| storage.content.contains(content)) {
            images.extend(files(proxmox, name, image_storage, content).await?);
        }
    }
    let mappings = patiently(|| proxmox.pci_mappings()).await.map(|mappings| {
        mappings.into_iter().filter(|(_, hosts)| hosts.contains(name)).map(|(mapping, _)| mapping).collect()
    });
    let running = patiently(|| proxmox.host_vms(name)).await?.into_iter().filter(|vm| vm.running);
    Ok(Host {
        memory: patiently(|| proxmox.memory(name)).await?.total,
        promised: Size::from_bytes(running.fold(0, |sum, vm| vm.memory.bytes().saturating_add(sum))),
        imports: (version.major, version.minor) >= (8, 4),
        bridges: patiently(|| proxmox.bridges(name)).await?,
        images,
        mappings: mappings.into(),
        storages,
    })
}

pub async fn templates(proxmox: &Proxmox, name: &str) -> Result<Vec<Template>> {
    let mut templates = Vec::new();
    for (host, vmid) in patiently(|| proxmox.templates(name)).await? {
        templates.push(Template { settings: read_vm(proxmox, &host, vmid).await?.settings, host, vmid });
    }
    Ok(templates)
}

/// The names of the files of one content type.
pub async fn files(
    proxmox: &Proxmox,
    host: &HostName,
    storage: &StorageName,
    content: &str,
) -> Result<BTreeSet<String>> {
    let volumes = patiently(|| proxmox.files(host, storage, content)).await?;
    Ok(volumes.iter().filter_map(|volume| Some(volume.rsplit_once('/')?.1.to_owned())).collect())
}

/// Proxmox runs this task when a host shuts down, and for a person's "Bulk Shutdown".
pub async fn is_stopping_guests(proxmox: &Proxmox, host: &HostName) -> Result<bool> {
    Ok(patiently(|| proxmox.active_tasks(host)).await?.iter().any(|task| task.kind() == "stopall"))
}
