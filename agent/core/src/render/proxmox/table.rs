//! The settings of a node's VM, but for its disks.

use super::BOOT_DISK;
use super::setting::Setting;
use crate::desired::{Address, Cluster, Node};
use crate::ids::Mac;
use crate::mark::AppliedVm;

/// The keys that Proxmox changes on a running VM without the guest noticing.
const HARMLESS: [&str; 7] = ["name", "tags", "onboot", "protection", "startup", "nameserver", "searchdomain"];

/// Options that are off unless set, so that asking for `0` is no change.
const OFF_BY_DEFAULT: [&str; 5] = ["numa", "protection", "cpulimit", "freeze", "localtime"];

/// As the value of an option: neither set it nor compare it.
pub const UNMANAGED: &str = "unmanaged";
/// The options that take it: those that we set, and that have no value which stands for "not set".
pub const MAY_BE_LEFT: [&str; 5] = ["agent", "balloon", "boot", "ipconfig0", "serial0"];

/// A node's VM as it should be.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub cluster: &'a Cluster,
    pub node: &'a Node,
    /// Of the image on its disk, which a manifest cannot change in place.
    pub secure_boot: bool,
    /// It is to stay off, even through a reboot of its host.
    pub off: bool,
}

pub fn is_unmanaged(node: &Node, key: &str) -> bool {
    node.proxmox.get(key).is_some_and(|value| value == UNMANAGED)
}

pub(super) fn is_harmless(key: &str) -> bool {
    HARMLESS.contains(&key) || key.starts_with("ipconfig")
}

impl Wanted<'_> {
    pub(super) fn table(&self) -> Vec<Setting> {
        self.table_and_applied().0
    }

    pub(super) fn table_and_applied(&self) -> (Vec<Setting>, AppliedVm) {
        let (node, mut settings) = (self.node, self.fixed());
        let mut extras = self.extras(&settings);
        for list in [&mut settings, &mut extras] {
            list.retain(|setting| !is_unmanaged(node, &setting.key));
        }
        let keys = extras.iter().map(|setting| setting.key.clone()).collect();
        for extra in extras {
            settings.retain(|setting| setting.key != extra.key);
            settings.push(extra);
        }
        (
            settings,
            AppliedVm { keys, tags: node.tags.clone(), pool: node.pool.clone(), ..AppliedVm::of_disks(node) },
        )
    }

    /// What every VM has.
    fn fixed(&self) -> Vec<Setting> {
        let (node, network) = (self.node, &self.cluster.network);
        let mut settings = vec![
            Setting::plain("name", "", &node.name, ""),
            Setting::plain("cores", "", node.cores, "1"),
            Setting::plain("sockets", "", 1, "1"),
            Setting::plain("memory", "current", node.memory.mib(), "512"),
            Setting::plain("balloon", "", 0, ""),
            // Talos needs x86-64-v2, and boot-loops on the API's default.
            Setting::plain("cpu", "cputype", "host", "kvm64"),
            Setting::plain("machine", "type", "q35", "pc"),
            Setting::plain("bios", "", if self.secure_boot { "ovmf" } else { "seabios" }, "seabios"),
            Setting::plain("ostype", "", "l26", "other"),
            Setting::plain("scsihw", "", "virtio-scsi-single", "lsi"),
            // With the guest agent's extension and no device for it, Talos never finishes booting.
            Setting::plain("agent", "enabled", 1, "0"),
            Setting::plain("onboot", "", u8::from(!self.off), "0"),
            Setting::plain("serial0", "", "socket", ""),
            Setting::new("boot", "legacy").part("order", BOOT_DISK, ""),
            nic(0, node.mac, &network.bridge, network.vlan, network.mtu),
        ];
        // A cloud image gets its network from our own seed.
        if node.guest.is_none() {
            let gateway = network.gateway.filter(|_| node.address.fixed().is_some());
            settings.push(ip_config(0, &node.address).optional("gw", gateway));
        }
        settings
    }

    /// What only some have.
    fn extras(&self, fixed: &[Setting]) -> Vec<Setting> {
        let (node, nameservers) = (self.node, &self.cluster.network.nameservers);
        let mut settings = Vec::new();
        if !nameservers.is_empty() && node.guest.is_none() {
            let servers: Vec<String> = nameservers.iter().map(ToString::to_string).collect();
            settings.push(Setting::plain("nameserver", "", servers.join(" "), ""));
        }
        settings.extend(
            node.nics.iter().zip(1..).map(|(it, slot)| nic(slot, it.mac, &it.bridge, it.vlan, it.mtu)),
        );
        settings.extend(node.pci.iter().enumerate().map(|(slot, device)| {
            Setting::new(format!("hostpci{slot}"), "host")
                .part("mapping", &device.mapping, "")
                .flag("pcie", device.pcie, false)
                .flag("rombar", device.rombar, true)
                .optional("mdev", device.mdev.as_ref())
        }));
        let passed = node.proxmox.iter().filter(|(key, _)| !(self.off && *key == "onboot"));
        settings.extend(passed.map(|(key, value)| {
            let default = if OFF_BY_DEFAULT.contains(&key.as_str()) { "0" } else { "" };
            Setting::passed(key, value, fixed.iter().find(|ours| ours.key == *key), default)
        }));
        settings
    }

    /// UEFI needs somewhere to keep its variables. It has no keys, so that Talos can enrol its own.
    pub(super) fn efi_disk(&self) -> Option<(String, String)> {
        let is_uefi = self.node.proxmox.get("bios").map_or(self.secure_boot, |bios| bios == "ovmf");
        is_uefi.then(|| {
            ("efidisk0".to_owned(), format!("{}:1,efitype=4m,pre-enrolled-keys=0", self.node.disk.storage))
        })
    }

    /// What the mark says of a VM that is all as wanted.
    pub fn applied(&self) -> AppliedVm {
        self.table_and_applied().1
    }

    /// All of it as text, for telling whether a commit has changed any of it.
    pub fn outline(&self) -> String {
        let settings = self.table().into_iter().map(|setting| format!("{}={}", setting.key, setting.value()));
        let data = self.node.disks.iter().map(|(name, data)| (name.as_str(), &data.disk));
        let disks =
            data.chain([("", &self.node.disk)]).map(|(name, disk)| super::disks::allocation(name, disk));
        settings.chain(disks).collect::<Vec<_>>().join(" ")
    }
}

fn nic(slot: usize, mac: Mac, bridge: &str, vlan: Option<u16>, mtu: Option<u16>) -> Setting {
    Setting::plain(&format!("net{slot}"), "model", "virtio", "")
        .part("macaddr", mac, "")
        .part("bridge", bridge, "")
        .optional("tag", vlan)
        .optional("mtu", mtu)
}

fn ip_config(slot: usize, address: &Address) -> Setting {
    let ip = match address {
        Address::Fixed(address) => address.to_string(),
        Address::Dhcp => "dhcp".to_owned(),
    };
    Setting::new(format!("ipconfig{slot}"), "").part("ip", ip, "")
}
