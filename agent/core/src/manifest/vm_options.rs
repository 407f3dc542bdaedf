//! A node's `proxmox` key: VM options that are passed through.
//!
//! Only listed options pass. They share a request with verbs such as `delete`, and a slip that Proxmox refused
//! would show only once the node had been drained for it.

use std::collections::BTreeMap;

use super::field::Field;
use super::problem::{Complaint, excerpt};
use super::scalars::{choice, flag, number};
use super::suggest;
use crate::ids::Malformed;
use crate::render::proxmox::{MAY_BE_LEFT, UNMANAGED};

/// Not an option of the VM, but written among them as Proxmox's form for a new VM has it.
pub(super) const POOL: &str = "pool";

// In these lists a final `#` stands for a slot's number.
const FLAGS: &str = "acpi allow-ksm autostart kvm localtime numa onboot protection reboot tablet tdf";
const OTHERS: &str = "agent audio0 balloon bios cpu cpulimit cpuunits hotplug keyboard machine migrate_downtime \
                      migrate_speed numa# ostype pool rng0 scsihw searchdomain serial# shares sockets startdate \
                      startup usb# vcpus vga virtiofs# vmstatestorage watchdog";

const MANAGED: &str = "quorate manages this option";

/// Options, why not, and what to do instead.
const REFUSED: &[(&str, &str, &str)] = &[
    ("name", MANAGED, "remove it: a VM is named after its node"),
    ("vmid", MANAGED, "use the node's `vmid`"),
    ("node target", MANAGED, "use the node's `host`"),
    ("cores", MANAGED, "use the node's `cores`"),
    ("memory", MANAGED, "use the node's `memory`"),
    ("storage", MANAGED, "use the node's `storage`"),
    ("scsi# virtio# sata# ide# unused# cdrom tpmstate#", MANAGED, "use the node's `disk` and `disks`"),
    ("efidisk#", MANAGED, "remove it: `bios: ovmf` and `talos.secureBoot` each bring an EFI disk"),
    ("net#", MANAGED, "use `network`, and the node's `mac` and `nics`"),
    ("ipconfig#", MANAGED, "use the node's `address` and `nics`"),
    ("nameserver", MANAGED, "use `network.nameservers`"),
    ("hostpci#", MANAGED, "use the node's `pci`"),
    ("tags", MANAGED, "use the node's `tags`"),
    ("description", MANAGED, "remove it: the notes hold quorate's mark, and you can add to them in Proxmox"),
    ("smbios1", MANAGED, "remove it: its UUID is how quorate knows the VM"),
    ("boot bootdisk", MANAGED, "remove it: a node boots from its `disk`"),
    ("cicustom citype", MANAGED, "remove it; a cloud image takes `guest.cloudInit`"),
    ("cipassword", "this would put a secret in git", "remove it"),
    (
        "ciuser sshkeys ciupgrade",
        "Talos has no logins, and a cloud image gets its own from quorate",
        "remove it; a cloud image takes `guest.user`, `guest.sshKeys` and `guest.cloudInit`",
    ),
    ("smp", "Proxmox accepts this option and does not keep it", "use `sockets`, or the node's `cores`"),
    ("freeze", "the VM would never boot by itself", "remove it"),
    (
        "affinity amd-sev arch args hookscript hugepages intel-tdx ivshmem keephugepages lock parallel# \
         spice_enhancements vmgenid",
        "Proxmox lets no API token set this option",
        "remove it, and set it as root with `qm set`; quorate leaves it alone",
    ),
    (
        "archive background_delay bwlimit delete digest force ha-managed import-working-storage live-restore revert \
         skiplock start template unique",
        "this is an order to Proxmox, not a setting that a VM keeps",
        "remove it",
    ),
];

fn is_listed(list: &str, key: &str) -> bool {
    list.split_whitespace().any(|entry| match entry.strip_suffix('#') {
        Some(stem) => {
            key.strip_prefix(stem).is_some_and(|slot| slot.parse::<u8>().is_ok_and(|n| n.to_string() == slot))
        }
        None => entry == key,
    })
}

pub(super) fn read(field: &Field<'_>) -> BTreeMap<String, String> {
    let option = |(key, entry): (&str, Field<'_>)| {
        entry.report.has_room(&entry.place).ok().filter(|()| entry.is_given())?;
        if MAY_BE_LEFT.contains(&key)
            && entry.optional(super::scalars::text).is_some_and(|text| text.trim() == UNMANAGED)
        {
            return Some((key.to_owned(), UNMANAGED.to_owned()));
        }
        admit(key).map_err(|complaint| entry.complain(complaint)).ok()?;
        Some((key.to_owned(), entry.optional(|text: &str| value(key, text.trim()))?))
    };
    field.entries().unwrap_or_default().into_iter().filter_map(option).collect()
}

fn admit(key: &str) -> Result<(), Complaint> {
    if let Some((_, why, remedy)) = REFUSED.iter().find(|(list, ..)| is_listed(list, key)) {
        return Err(Complaint::new(*why, *remedy));
    }
    if is_listed(FLAGS, key) || is_listed(OTHERS, key) {
        return Ok(());
    }
    let known = FLAGS.split_whitespace().chain(OTHERS.split_whitespace()).filter(|name| !name.ends_with('#'));
    let remedy = match suggest::nearest(key, known) {
        Some(near) => format!("write `{near}`, if that is what you meant"),
        None => "spell it as `qm config` shows it, or set it in Proxmox; quorate leaves it alone".to_owned(),
    };
    Err(Complaint::new("this is not a VM option that quorate knows", remedy))
}

fn value(key: &str, text: &str) -> Result<String, Complaint> {
    let digit = |on: bool| u8::from(on).to_string();
    let value = match key {
        POOL => return Ok(pool(text)?),
        "bios" => choice(text, "firmware", &[("seabios", "seabios"), ("ovmf", "ovmf")])?.to_owned(),
        "sockets" => number(1..=64_u8)(text)?.to_string(),
        // Proxmox drops leading zeros and caps `cpuunits`, so any other spelling would never read back.
        "cpuunits" => number(1..=10_000_u16)(text)?.to_string(),
        "shares" => number(0..=50_000_u16)(text)?.to_string(),
        "vcpus" => number(1..=u16::MAX)(text)?.to_string(),
        "migrate_speed" => number(0..=u32::MAX)(text)?.to_string(),
        "cpulimit" | "migrate_downtime" => decimal(text)?,
        "balloon" if matches!(flag(text), Ok(false)) => digit(false),
        "balloon" => number(0..=u32::MAX)(text)?.to_string(),
        "agent" | "hotplug" => flag(text).map_or_else(|_| text.to_owned(), digit),
        _ if is_listed(FLAGS, key) => digit(flag(text)?),
        _ => text.to_owned(),
    };
    if value.is_empty() || value.contains(char::is_control) {
        return Err(Complaint::new(
            "an option's value is one line of text",
            "give one, or remove the option",
        ));
    }
    harm(key, &value).map_or(Ok(value), Err)
}

/// Proxmox's API takes `.5` and `1e0`, and then fails to store them.
fn decimal(text: &str) -> Result<String, Malformed> {
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let rule = "write it in plain digits, such as 2 or 0.5";
    text.splitn(2, '.')
        .all(is_digits)
        .then(|| text.to_owned())
        .ok_or_else(|| Malformed::new("number", text, rule))
}

/// Why the node could not be run with this value.
fn harm(key: &str, value: &str) -> Option<Complaint> {
    let (message, remedy) = match key {
        "agent" if !property(value, "enabled").is_some_and(|text| matches!(flag(text), Ok(true))) => (
            "with the guest agent off, a Talos that has its extension never finishes booting".to_owned(),
            "remove the option, or start it with `enabled=1`",
        ),
        "acpi" if value == "0" => ("without ACPI the VM cannot be shut down cleanly".to_owned(), "remove it"),
        "reboot" if value == "0" => ("the VM would stay off after each upgrade".to_owned(), "remove it"),
        "cpu" if property(value, "cputype").is_none_or(|kind| ["kvm64", "qemu64"].contains(&kind)) => (
            format!("Talos does not boot on the CPU `{}`", excerpt(value)),
            "start it with `host`, or with `x86-64-v2-AES` or newer",
        ),
        _ if is_listed("serial#", key) && value != "socket" => {
            ("Proxmox lets no API token pass a serial device through".to_owned(), "write `socket`")
        }
        _ if is_listed("usb#", key)
            && !value.contains("mapping=")
            && property(value, "host") != Some("spice") =>
        {
            (
                "Proxmox lets no API token pass a USB device through by its address".to_owned(),
                "write `mapping=NAME`, with a name from Datacenter > Resource Mappings",
            )
        }
        _ => return None,
    };
    Some(Complaint::new(message, remedy))
}

/// The part of a property string that may be written without its `name`.
fn property<'v>(value: &'v str, name: &str) -> Option<&'v str> {
    value.split(',').find_map(|part| match part.split_once('=') {
        None => Some(part),
        Some((key, value)) => (key == name).then_some(value),
    })
}

/// Pools nest, as in `k8s/prod`.
fn pool(text: &str) -> Result<String, Malformed> {
    let is_name = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let rule = "use its name under Datacenter > Permissions > Pools";
    text.split('/').all(is_name).then(|| text.to_owned()).ok_or_else(|| Malformed::new("pool", text, rule))
}
