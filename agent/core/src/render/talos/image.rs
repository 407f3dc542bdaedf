//! The names of the Image Factory's images.

use crate::ids::SchematicId;
use crate::version::{Minor, Version};

/// The Talos platform of every node that we build. It is what reads the VM's cloud-init address.
pub const PLATFORM: &str = "nocloud";

/// The platform of a node that was installed from Talos's usual ISO.
pub const METAL: &str = "metal";

/// From here on the installer carries the kernel command line, and the plain one turns a node into `metal`.
const PLATFORM_INSTALLERS: Minor = Minor::new(1, 10);

/// The container image that installs `version`.
pub fn installer_image(
    factory_host: &str,
    schematic: &SchematicId,
    version: Version,
    secure_boot: bool,
) -> String {
    if version.line() >= PLATFORM_INSTALLERS {
        format!("{factory_host}/{PLATFORM}-installer{}/{schematic}:{version}", variant(secure_boot))
    } else {
        plain_installer_image(factory_host, schematic, version, secure_boot)
    }
}

/// The one that leaves a node on [`METAL`].
pub fn plain_installer_image(
    factory_host: &str,
    schematic: &SchematicId,
    version: Version,
    secure_boot: bool,
) -> String {
    format!("{factory_host}/installer{}/{schematic}:{version}", variant(secure_boot))
}

/// A boot disk, relative to the factory's URL. Uncompressed, since Proxmox imports no other kind.
pub fn disk_image_path(schematic: &SchematicId, version: Version, secure_boot: bool) -> String {
    format!("image/{schematic}/{version}/{PLATFORM}-amd64{}.qcow2", variant(secure_boot))
}

fn variant(secure_boot: bool) -> &'static str {
    if secure_boot { "-secureboot" } else { "" }
}
