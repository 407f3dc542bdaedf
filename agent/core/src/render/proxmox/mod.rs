//! A node as a Proxmox VM. One table of settings drives both its creation and its drift.

mod disks;
mod drift;
mod image;
pub(crate) mod inverse;
mod setting;
mod table;

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

pub use self::disks::{BOOT_DISK, boot_volume, boots_from_another, data_disks, unused_key};
pub use self::drift::{Drift, Edit, Growth, drift};
pub use self::image::{
    Origin, SEED_DRIVE, attached_seed, content_of, has_cloud_init, image_files, seed_drive, template_disk,
};
use self::setting::properties;
pub use self::table::{MAY_BE_LEFT, UNMANAGED, Wanted, is_unmanaged};

use crate::mark::{Mark, TAG};

/// A VM's keys and values, as Proxmox spells them.
pub type Settings = BTreeMap<String, String>;

/// The parameters that create the VM, mark included, so that no VM of ours is ever without one.
pub fn creation(wanted: &Wanted, mark: &Mark, origin: &Origin) -> Settings {
    let node = wanted.node;
    let mut keys: Settings =
        wanted.table().into_iter().map(|setting| (setting.key.clone(), setting.value())).collect();
    keys.extend(
        node.disks
            .iter()
            .enumerate()
            .map(|(slot, (name, data))| (disks::data_key(slot), disks::allocation(name, &data.disk))),
    );
    keys.extend(wanted.efi_disk());
    keys.extend(node.pool.clone().map(|pool| ("pool".to_owned(), pool)));
    if origin.needs_shell() {
        // Its disk comes afterwards, and until then nothing can name it.
        keys.remove("boot");
    } else {
        keys.insert(BOOT_DISK.to_owned(), origin.boot_disk(&node.disk));
    }
    // Talos takes its first address from this drive, before it has a config.
    let drive = format!("{}:cloudinit", node.disk.storage);
    keys.insert(SEED_DRIVE.to_owned(), if node.guest.is_none() { drive } else { seed_drive(None) });
    keys.extend([
        ("smbios1".to_owned(), format!("uuid={}", mark.uuid)),
        ("tags".to_owned(), with_our_tag(node.tags.clone())),
        ("description".to_owned(), mark.describe("")),
    ]);
    keys
}

pub fn tags(live: &Settings) -> BTreeSet<String> {
    let list = live.get("tags").map(String::as_str).unwrap_or_default();
    list.split([';', ',', ' ']).filter(|tag| !tag.is_empty()).map(str::to_lowercase).collect()
}

pub fn with_our_tag(mut tags: BTreeSet<String>) -> String {
    tags.insert(TAG.to_owned());
    Vec::from_iter(tags).join(";")
}

pub fn uuid(live: &Settings) -> Option<Uuid> {
    properties(live.get("smbios1")?, "").get("uuid")?.parse().ok()
}
