//! A VM in a manifest's terms.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde_json::{Map, Value, json};

use super::disks::{BOOT_DISK, Drive};
use super::setting::{is_on, properties};
use super::table::{MAY_BE_LEFT, UNMANAGED};
use super::{Settings, Wanted, has_cloud_init, tags};
use crate::mark::TAG;
use crate::observed::Machine;
use crate::size::Size;

/// Our defaults that a node's `proxmox` may override, with what Proxmox does when each is not set.
const OVERRIDABLE: [(&str, &str); 12] = [
    ("agent", UNMANAGED),
    ("balloon", UNMANAGED),
    ("bios", "seabios"),
    ("boot", UNMANAGED),
    ("cpu", "kvm64"),
    ("ipconfig0", UNMANAGED),
    ("machine", "pc"),
    ("onboot", "0"),
    ("ostype", "other"),
    ("scsihw", "lsi"),
    ("serial0", UNMANAGED),
    ("sockets", "1"),
];

/// The node's keys for what is in force. A change that is pending would cost a restart.
pub(crate) fn hardware(machine: &Machine) -> Map<String, Value> {
    let live = &machine.in_force;
    let number =
        |key, bare| live.get(key).and_then(|value| properties(value, bare).get(bare)?.parse::<u64>().ok());
    let mut node = json!({
        "mac": nic(live, 0).get("mac"),
        "cores": number("cores", "").unwrap_or(1),
        "memory": spelt(Size::from_mib(number("memory", "current").unwrap_or(512))),
    });
    if let Some((drive, value)) = Drive::at(live, BOOT_DISK).zip(live.get(BOOT_DISK)) {
        let options = properties(value, "file");
        node["storage"] = drive.storage().into();
        node["disk"] = json!({
            "size": drive.size.map(|size| spelt(Size::from_mib(size.bytes() >> 20))),
            "cache": options.get("cache").filter(|cache| **cache != "none"),
            "ssd": (!options.get("ssd").is_some_and(|it| is_on(it))).then_some(false),
            "discard": (options.get("discard") != Some(&"on")).then_some(false),
            "iothread": (!options.get("iothread").is_some_and(|it| is_on(it))).then_some(false),
        });
    }
    node["nics"] =
        (1..).map(|slot| nic(live, slot)).take_while(|nic| !nic.is_empty()).map(Value::Object).collect();
    node["pci"] = (0..).map_while(|slot| device(live.get(&format!("hostpci{slot}"))?)).collect();
    node["tags"] = tags(live).into_iter().filter(|tag| tag != TAG).collect();
    node["proxmox"] = json!({"pool": machine.pool});
    node.as_object().cloned().unwrap_or_default()
}

fn spelt(size: Size) -> String {
    size.to_string().replace(' ', "")
}

/// Empty if there is none in that slot.
pub(crate) fn nic(live: &Settings, slot: usize) -> Map<String, Value> {
    let parts = live.get(&format!("net{slot}")).map(|value| properties(value, "model")).unwrap_or_default();
    let keys = [("bridge", "bridge"), ("tag", "vlan"), ("mtu", "mtu"), ("macaddr", "mac")];
    keys.iter().filter_map(|(theirs, ours)| Some(((*ours).to_owned(), json!(parts.get(theirs)?)))).collect()
}

/// `None` for one that is not given by a mapping.
fn device(value: &str) -> Option<Value> {
    let parts = properties(value, "host");
    let flag = |name, default| parts.get(name).map_or(default, |it| is_on(it));
    let (mapping, mdev) = (parts.get("mapping")?, parts.get("mdev"));
    Some(match (flag("pcie", false), flag("rombar", true), mdev) {
        (true, true, None) => json!(mapping),
        (pcie, rombar, _) => json!({"mapping": mapping, "pcie": pcie, "rombar": rombar, "mdev": mdev}),
    })
}

/// The address and the gateway that cloud-init gives the first NIC.
pub(crate) fn first_address(live: &Settings) -> Option<(Ipv4Net, Option<Ipv4Addr>)> {
    let parts = properties(live.get("ipconfig0").filter(|_| has_cloud_init(live))?, "");
    Some((parts.get("ip")?.parse().ok()?, parts.get("gw").and_then(|it| it.parse().ok())))
}

/// The options that keep a VM as it is, where it differs from our defaults.
pub(crate) fn overrides(wanted: &Wanted, live: &Settings) -> BTreeMap<String, String> {
    let differing = wanted.table().into_iter().filter(|it| !it.differences(live.get(&it.key)).is_empty());
    // With no drive, a node takes a lease just as it would with ours.
    let is_idle =
        |key: &str| key == "ipconfig0" && !has_cloud_init(live) && wanted.node.address.fixed().is_none();
    let keep = |key: String| {
        let (_, unset) = OVERRIDABLE.iter().find(|(name, _)| *name == key && !is_idle(name))?;
        // Of those that may be left, only `balloon` takes other values than ours.
        let value = live.get(&key).filter(|_| key == "balloon" || !MAY_BE_LEFT.contains(&key.as_str()));
        Some((key, value.map_or(*unset, String::as_str).to_owned()))
    };
    differing.filter_map(|setting| keep(setting.key)).collect()
}
