//! What a boot disk is copied from, and the drive that a seed is put in.

use super::disks::{self, BOOT_DISK, Drive};
use super::{Settings, properties};
use crate::desired::Disk;
use crate::ids::StorageName;
use crate::observed::Os;

pub const SEED_DRIVE: &str = "ide2";

/// A volume, such as `local:import/quorate-talos-v1.12.6-0123456789abcdef.qcow2`.
#[derive(Debug, Clone, PartialEq)]
pub struct Origin(pub String);

impl Origin {
    pub fn file(storage: &StorageName, file: &str) -> Self {
        Self(format!("{storage}:{}/{file}", content_of(file)))
    }

    /// Only root may import a file that lies among the ISOs, and only by its path.
    pub fn needs_shell(&self) -> bool {
        self.0.split_once(':').is_some_and(|(_, name)| name.starts_with("iso/"))
    }

    /// The value that gives a VM a new boot disk.
    pub fn boot_disk(&self, disk: &Disk) -> String {
        format!("{}:0,import-from={},{}", disk.storage, self.0, disks::options(BOOT_DISK, disk).value())
    }
}

/// The names of an image on the image storage: as `import` content, and as `iso`, which is all that a Proxmox
/// before 8.4 will download.
pub fn image_files(os: &Os) -> [String; 2] {
    let product = os.version.some().map_or("image".to_owned(), |version| format!("talos-{version}"));
    let flavour = if os.secure_boot { "-secureboot" } else { "" };
    ["qcow2", "img"]
        .map(|ending| format!("quorate-{product}-{}{flavour}.{ending}", &os.schematic.as_str()[..16]))
}

/// Proxmox's content type for a file of ours.
pub fn content_of(file: &str) -> &'static str {
    if file.ends_with(".qcow2") { "import" } else { "iso" }
}

pub fn seed_drive(seed: Option<&Origin>) -> String {
    format!("{},media=cdrom", seed.map_or("none", |seed| &seed.0))
}

/// Whether Proxmox makes a cloud-init drive for the VM, in whichever slot.
pub fn has_cloud_init(live: &Settings) -> bool {
    let is_drive = |key: &str| ["ide", "sata", "scsi"].iter().any(|bus| key.starts_with(bus));
    live.iter().any(|(key, value)| is_drive(key) && value.contains("cloudinit"))
}

/// The name of the ISO in the VM's drive.
pub fn attached_seed(live: &Settings) -> Option<&str> {
    Some(properties(live.get(SEED_DRIVE)?, "file").get("file")?.split_once(":iso/")?.1)
}

/// The disk that a template would boot, and the storage that it is on.
pub fn template_disk(template: &Settings) -> Option<(Origin, &str)> {
    let boot = template.get("boot").map(|boot| properties(boot, "legacy"));
    let order = boot.iter().filter_map(|boot| boot.get("order")).flat_map(|order| order.split(';'));
    let keys =
        order.chain(template.get("bootdisk").map(String::as_str)).chain([BOOT_DISK, "virtio0", "sata0"]);
    let drive = keys.filter(|key| !key.starts_with("net")).find_map(|key| Drive::at(template, key))?;
    Some((Origin(drive.volume.to_owned()), drive.storage()))
}
