//! A node's boot disk and data disks. Their keys merge one by one across the node's layers.

use std::collections::{BTreeMap, BTreeSet};

use super::field::{Field, Section};
use super::layer::Setting;
use super::members::Member;
use super::problem::{Complaint, Read};
use super::scalars::{self, choice, flag, typed};
use crate::desired::{DataDisk, Disk, SiteKind};
use crate::ids::{Malformed, StorageName};
use crate::size::Size;

const DEFAULT_SIZE: Size = Size::from_gib(20);
pub(super) const DEFAULT_STORAGE: &str = "local-lvm";
const DEFAULT_STORAGE_CLASS: &str = "harvester-longhorn";

/// Talos does not install on less.
const MIN_BOOT_DISK: Size = Size::from_gib(6);

/// Proxmox allocates in GiB.
const MIN_DATA_DISK: Size = Size::from_gib(1);

/// A larger figure is in a smaller unit, and was read as GiB.
const MAX_DISK: Size = Size::from_gib(64 << 10);

/// Of a VM's 31 SCSI slots, the rest are left for the volumes of the CSI plugin.
const MAX_DATA_DISKS: usize = 16;

/// What Proxmox allows a drive's serial.
const MAX_NAME_BYTES: usize = 20;

/// What one layer says of one disk.
pub(super) struct DiskKeys<'a> {
    size: Setting<'a, Size>,
    cache: Setting<'a, Option<&'static str>>,
    ssd: Setting<'a, bool>,
    discard: Setting<'a, bool>,
    iothread: Setting<'a, bool>,
}

pub(super) struct DataDiskKeys<'a> {
    disk: DiskKeys<'a>,
    storage: Setting<'a, StorageName>,
    retain: Setting<'a, bool>,
}

impl<'a> DiskKeys<'a> {
    pub fn of_boot_disk(field: Field<'a>) -> Self {
        Self::read(field, &["size", "cache", "ssd", "discard", "iothread"], boot_disk_size).0
    }

    /// `40G` is short for `{size: 40G}`, and so keeps the other keys that the disk inherits.
    fn read(
        field: Field<'a>,
        keys: &[&'static str],
        size: fn(&str) -> Result<Size, Complaint>,
    ) -> (Self, Section<'a>) {
        let (size_field, section) = if field.is_map() {
            let section = field.section(keys);
            (section.key("size"), section)
        } else {
            (field.clone(), Field { value: Ok(None), ..field }.unchecked_section())
        };
        let keys = Self {
            size: Setting::scalar(size_field, size),
            cache: Setting::scalar(section.key("cache"), cache),
            ssd: Setting::scalar(section.key("ssd"), flag),
            discard: Setting::scalar(section.key("discard"), flag),
            iothread: Setting::scalar(section.key("iothread"), flag),
        };
        (keys, section)
    }
}

pub(super) fn read_data_disks<'a>(field: &Field<'a>) -> BTreeMap<String, DataDiskKeys<'a>> {
    let read = |(name, field): (&str, Field<'a>)| {
        let name = serial(name).map_err(|malformed| field.complain(malformed)).ok()?;
        let keys = ["size", "storage", "retain", "cache", "ssd", "discard", "iothread"];
        let (disk, section) = DiskKeys::read(field, &keys, data_disk_size);
        let (storage, retain) =
            (Setting::scalar(section.key("storage"), typed), Setting::scalar(section.key("retain"), flag));
        Some((name, DataDiskKeys { disk, storage, retain }))
    };
    // One more than fits is enough to refuse them.
    field.entries().unwrap_or_default().into_iter().take(MAX_DATA_DISKS + 1).filter_map(read).collect()
}

pub(super) fn boot_disk(member: &Member<'_>, site_kind: SiteKind) -> Read<Disk> {
    let setting = member.pick(|layer| &layer.storage);
    let usual = match site_kind {
        SiteKind::Proxmox => DEFAULT_STORAGE,
        SiteKind::Harvester => DEFAULT_STORAGE_CLASS,
    };
    let default = || typed(usual).map_err(|malformed| setting.field.complain(malformed));
    let layers: Vec<_> = member.layers().map(|layer| &layer.disk).collect();
    let size = layers.iter().find_map(|keys| keys.size.given()).copied().unwrap_or(DEFAULT_SIZE);
    Ok(merge(&layers, size, setting.given().cloned().map_or_else(default, Ok)?))
}

pub(super) fn data_disks(member: &Member<'_>, storage: &StorageName) -> BTreeMap<String, DataDisk> {
    let given = || member.layers().filter_map(|layer| layer.disks.given());
    let names: BTreeSet<&String> = given().flat_map(BTreeMap::keys).collect();
    if names.len() > MAX_DATA_DISKS {
        let message = "a node has too many data disks, with those that it inherits";
        member.pick(|layer| &layer.disks).field.refuse(message, format!("keep to {MAX_DATA_DISKS}"));
    }
    let resolve = |name: &String| {
        let layers: Vec<_> = given().filter_map(|disks| disks.get(name)).collect();
        let sized = layers.iter().find(|keys| !matches!(keys.disk.size.value, Ok(None))).or(layers.first())?;
        let size = *sized.disk.size.require("give the disk's size, as in 100GiB").ok()?;
        let storage = layers.iter().find_map(|keys| keys.storage.given()).unwrap_or(storage).clone();
        let disk = merge(&layers.iter().map(|keys| &keys.disk).collect::<Vec<_>>(), size, storage);
        let retain = layers.iter().find_map(|keys| keys.retain.given()).copied().unwrap_or(true);
        Some((name.clone(), DataDisk { disk, retain }))
    };
    names.into_iter().filter_map(resolve).collect()
}

/// The most specific of `layers` is first.
fn merge(layers: &[&DiskKeys<'_>], size: Size, storage: StorageName) -> Disk {
    Disk {
        size,
        storage,
        cache: layers.iter().find_map(|keys| keys.cache.given()).copied().flatten().map(String::from),
        ssd: layers.iter().find_map(|keys| keys.ssd.given()).copied().unwrap_or(true),
        discard: layers.iter().find_map(|keys| keys.discard.given()).copied().unwrap_or(true),
        iothread: layers.iter().find_map(|keys| keys.iothread.given()).copied().unwrap_or(true),
    }
}

fn serial(text: &str) -> Result<String, Malformed> {
    let valid = text.len() <= MAX_NAME_BYTES
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    let rule = "it becomes the disk's serial, so use up to 20 letters, digits, `-` and `_`";
    valid.then(|| text.to_owned()).ok_or_else(|| Malformed::new("disk name", text, rule))
}

fn boot_disk_size(text: &str) -> Result<Size, Complaint> {
    size(text, MIN_BOOT_DISK, "a boot disk")
}

fn data_disk_size(text: &str) -> Result<Size, Complaint> {
    size(text, MIN_DATA_DISK, "a data disk")
}

fn size(text: &str, least: Size, what: &str) -> Result<Size, Complaint> {
    match scalars::size(text, Size::from_gib(1))? {
        size if size < least => {
            Err(Complaint::new(format!("{size} is too small for {what}"), format!("give at least {least}")))
        }
        size if size > MAX_DISK => Err(Complaint::new(
            format!("{size} is more than the {MAX_DISK} that {what} may have"),
            "add a unit, as in 20GiB: a bare number is GiB",
        )),
        size => Ok(size),
    }
}

fn cache(text: &str) -> Result<Option<&'static str>, Complaint> {
    let modes = ["none", "writethrough", "writeback", "directsync", "unsafe"].map(|mode| (mode, mode));
    Ok(Some(choice(text, "cache mode", &modes)?).filter(|mode| *mode != "none"))
}
