//! A VM's drives. One whose volume bears another vmid, as the CSI plugin's do, is never ours.

use super::Settings;
use super::setting::{Setting, properties};
use crate::desired::Disk;
use crate::ids::Vmid;
use crate::size::Size;

pub const BOOT_DISK: &str = "scsi0";

/// Data disks are virtio ones, since the CSI plugin may take any free SCSI slot at any moment.
const DATA_BUS: &str = "virtio";
pub(super) const DATA_SLOTS: usize = 16;

pub(super) fn data_key(slot: usize) -> String {
    format!("{DATA_BUS}{slot}")
}

pub(super) fn options(key: &str, disk: &Disk) -> Setting {
    let options = Setting::new(key, "file")
        .part("cache", disk.cache.as_deref().unwrap_or("none"), "none")
        .part("discard", if disk.discard { "on" } else { "ignore" }, "ignore")
        .flag("iothread", disk.iothread, false);
    // Proxmox refuses `ssd` on a virtio disk.
    if key.starts_with(DATA_BUS) { options } else { options.flag("ssd", disk.ssd, false) }
}

/// The value that makes a new data disk. Proxmox takes its size in GiB, with a fraction if need be.
pub(super) fn allocation(name: &str, disk: &Disk) -> String {
    let gib = disk.size.mib() as f64 / 1024.0;
    format!("{}:{gib},serial={name},{}", disk.storage, options(DATA_BUS, disk).value())
}

/// A drive, as a VM's config has it.
pub struct Drive<'a> {
    pub key: &'a str,
    pub volume: &'a str,
    pub serial: Option<&'a str>,
    pub(super) size: Option<Size>,
}

impl<'a> Drive<'a> {
    pub(super) fn at(live: &'a Settings, key: &str) -> Option<Self> {
        let (key, value) = live.get_key_value(key)?;
        let parts = properties(value, "file");
        let size = parts.get("size").and_then(|text| size(text));
        let volume = parts.get("file").filter(|_| parts.get("media") != Some(&"cdrom"))?;
        Some(Self { key, volume, serial: parts.get("serial").copied(), size })
    }

    pub(super) fn storage(&self) -> &'a str {
        self.volume.split_once(':').map_or("", |(storage, _)| storage)
    }

    fn belongs_to(&self, vmid: Vmid) -> bool {
        self.volume.rsplit([':', '/']).next().is_some_and(|name| name.starts_with(&format!("vm-{vmid}-")))
    }
}

fn size(text: &str) -> Option<Size> {
    let units = [('K', 10), ('M', 20), ('G', 30), ('T', 40)];
    let (number, shift) = units
        .into_iter()
        .find_map(|(unit, shift)| Some((text.strip_suffix(unit)?, shift)))
        .unwrap_or((text, 0));
    Some(Size::from_bytes(number.parse::<u64>().ok()?.checked_mul(1 << shift)?))
}

pub fn boot_volume(live: &Settings) -> Option<&str> {
    Drive::at(live, BOOT_DISK).map(|drive| drive.volume)
}

/// The device that the VM tries before our boot disk, other than a CD or a NIC. Its system may well be there.
pub fn boots_from_another(live: &Settings) -> Option<&str> {
    let order = live.get("boot").and_then(|boot| properties(boot, "legacy").get("order").copied());
    let is_cd = |key: &str| {
        live.get(key).is_some_and(|drive| properties(drive, "file").get("media") == Some(&"cdrom"))
    };
    let mut devices = order.or(live.get("bootdisk").map(String::as_str))?.split(';');
    devices
        .find(|key| live.contains_key(*key) && !key.starts_with("net") && !is_cd(key))
        .filter(|key| *key != BOOT_DISK)
}

/// Every disk but the boot disk that would be destroyed with the VM, whoever added it, attached or not.
pub fn data_disks(live: &Settings, vmid: Vmid) -> Vec<Drive<'_>> {
    let is_drive = |key: &&String| {
        let bus = key.trim_end_matches(|c: char| c.is_ascii_digit());
        ["virtio", "scsi", "sata", "ide", "unused"].contains(&bus) && *key != BOOT_DISK
    };
    live.keys()
        .filter(is_drive)
        .filter_map(|key| Drive::at(live, key))
        .filter(|drive| drive.belongs_to(vmid))
        .collect()
}

/// The key under which a volume lies detached.
pub fn unused_key<'a>(live: &'a Settings, volume: &str) -> Option<&'a str> {
    let detached = live.keys().filter(|key| key.starts_with("unused")).filter_map(|key| Drive::at(live, key));
    detached.into_iter().find(|drive| drive.volume == volume).map(|drive| drive.key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_disk_that_is_tried_first_is_another_boot_device() {
        let devices = [
            ("scsi0", "local:vm-1-disk-0"),
            ("virtio0", "local:vm-1-disk-1"),
            ("ide2", "none,media=cdrom"),
            ("net0", "virtio,bridge=vmbr0"),
        ];
        for (key, value, expected) in [
            ("boot", "order=scsi0;virtio0", None),
            ("boot", "order=net0;ide2;sata3;scsi0", None),
            ("boot", "cdn", None),
            ("boot", "order=ide2;virtio0;scsi0", Some("virtio0")),
            ("bootdisk", "virtio0", Some("virtio0")),
        ] {
            let live =
                devices.into_iter().chain([(key, value)]).map(|(key, value)| (key.into(), value.into()));
            assert_eq!(boots_from_another(&live.collect()), expected, "{value}");
        }
    }
}
