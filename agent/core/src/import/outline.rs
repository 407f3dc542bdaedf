//! What a manifest's own keys can say of the cluster.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::tidy::commonest;
use super::{File, Folder, Member, Vm};
use crate::desired::Endpoint;
use crate::render::proxmox::{has_cloud_init, inverse};
use crate::render::talos::{Component, METAL, MachineConfig, Schematic};

const SCHEMATIC: &str = "schematic.yaml";
const GUEST_AGENT: &str = "qemu-guest-agent";
/// What `network` says of every node's first NIC.
const LINK: [&str; 3] = ["bridge", "vlan", "mtu"];
/// For a lease that quorate cannot follow, and whose subnet nothing tells.
const USUAL_PREFIX: u8 = 24;

/// `leading` is a control plane's config.
pub(super) fn write(folder: &mut Folder, leading: &MachineConfig, members: &[Member], vms: &[Vm]) {
    let schematic = commonest(vms.iter().map(|vm| schematic(vm.member))).unwrap_or_default();
    let (network, is_secure) = (network(vms), vms.iter().all(|vm| vm.member.secure_boot));
    let mut spec = json!({
        "site": folder.site,
        "distribution": "talos",
        "mode": "observe",
        "adopt": true,
        "talos": {
            // A node that is ahead is left so, and one that was behind would be upgraded.
            "version": vms.iter().map(|vm| vm.member.talos).min(),
            "contract": null,
            "schematic": schematic,
            "secureBoot": is_secure.then_some(true),
            "keepMetal": vms.iter().any(|vm| vm.member.platform == METAL).then_some(true),
            "secrets": null,
        },
        "kubernetes": kubernetes(leading, vms),
        "network": network,
        "defaults": {},
    });
    if let Some(text) = Schematic::from_value(&schematic).ok().and_then(|it| it.canonical()) {
        folder.files.insert(SCHEMATIC.to_owned(), File::Clear(text));
        spec["talos"]["schematic"] = SCHEMATIC.into();
    }
    for member in members {
        let role = if member.config.is_control_plane() { "controlplane" } else { "worker" };
        let node = &mut spec["nodes"][member.name.as_str()];
        let Some(machine) = &member.machine else {
            *node = json!({"role": role, "address": member.address, "external": true});
            continue;
        };
        let address = match address(Vm { member, machine }) {
            Some(net) if network["subnet"] == json!(net.trunc()) => json!(net.addr()),
            Some(net) => json!(net),
            None => json!("dhcp"),
        };
        *node =
            json!({"role": role, "host": machine.host, "vmid": machine.vmid.number(), "address": address});
        inverse::hardware(machine).into_iter().for_each(|(key, value)| node[key] = value);
        // Secure Boot and the network are the whole cluster's, and a turn would take this node's own away.
        let nic = inverse::nic(&machine.in_force, 0);
        let is_apart = LINK.iter().any(|key| nic.get(*key).unwrap_or(&Value::Null) != &network[key]);
        node["paused"] = (is_apart || member.secure_boot && !is_secure).then_some(true).into();
        node["labels"] = labels(&member.config);
        node["schematic"] =
            Some(self::schematic(member)).filter(|own| *own != schematic).map(never_empty).into();
    }
    folder.spec = spec;
}

/// Written out if its extensions are all that is in it, and otherwise only its ID.
fn schematic(member: &Member) -> Value {
    let mut names = Vec::from_iter(member.extensions.iter().map(|name| format!("siderolabs/{name}")));
    let definition =
        |names: &[String]| json!({"customization": {"systemExtensions": {"officialExtensions": names}}});
    let as_listed = definition(&names);
    let Some(id) = &member.schematic else { return as_listed };
    names.sort();
    let is_it = |value: &Value| Schematic::from_value(value).is_ok_and(|schematic| schematic.id() == *id);
    [as_listed, definition(&names)].into_iter().find(is_it).unwrap_or_else(|| json!(id))
}

/// The stock schematic says nothing, and would be tidied away.
fn never_empty(schematic: Value) -> Value {
    let stock = Schematic::from_value(&schematic).ok().filter(|it| it.extensions().is_empty());
    stock.map_or(schematic, |stock| json!(stock.id()))
}

fn kubernetes(leading: &MachineConfig, vms: &[Vm]) -> Value {
    let versions = vms.iter().flat_map(|vm| Component::ALL.map(|it| vm.member.config.version_of(it)));
    let subnet = |key, default: &str| Some(leading.get(key)[0].clone()).filter(|subnet| subnet != default);
    let schedules = ["cluster.allowSchedulingOnControlPlanes", "cluster.allowSchedulingOnMasters"];
    let (endpoint, vip) = (leading.get("cluster.controlPlane.endpoint"), vip(leading));
    let is_implied = vip.is_some_and(|vip| *endpoint == Endpoint::of_address(vip).to_string());
    json!({
        "version": versions.flatten().min(),
        "vip": vip,
        "endpoint": Some(endpoint).filter(|_| !is_implied),
        "podSubnet": subnet("cluster.network.podSubnets", "10.244.0.0/16"),
        "serviceSubnet": subnet("cluster.network.serviceSubnets", "10.96.0.0/12"),
        "cni": (!leading.brings_cni()).then_some("none"),
        "kubeProxy": (leading.get("cluster.proxy.disabled") == true).then_some(false),
        "scheduleOnControlPlanes": schedules.iter().any(|key| leading.get(key) == true),
    })
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn parsed<T: std::str::FromStr>(value: &Value) -> Option<T> {
    value.as_str()?.parse().ok()
}

fn vip(config: &MachineConfig) -> Option<Ipv4Addr> {
    let of_links = items(config.get("machine.network.interfaces")).map(|link| &link["vip"]["ip"]);
    of_links.chain(config.of_kind("Layer2VIPConfig").map(|it| &it["name"])).find_map(parsed)
}

/// Of each link that the config gives an address, in either of Talos's two forms.
fn links(config: &MachineConfig) -> impl Iterator<Item = &Value> {
    items(config.get("machine.network.interfaces")).chain(config.of_kind("LinkConfig"))
}

/// With its gateway. `None` when it is a lease.
fn fixed_address(Vm { member, machine }: Vm) -> Option<(Ipv4Net, Option<Ipv4Addr>)> {
    let in_config = links(&member.config).flat_map(|link| {
        let gateway = items(&link["routes"]).find_map(|route| parsed(&route["gateway"]));
        items(&link["addresses"])
            .filter_map(move |it| Some((parsed(it).or_else(|| parsed(&it["address"]))?, gateway)))
    });
    let mut known = inverse::first_address(&machine.in_force).into_iter().chain(in_config);
    known.find(|(net, _): &(Ipv4Net, _)| net.addr() == member.address)
}

/// Whether its address is a lease, which only the guest agent could report.
pub(super) fn has_a_hidden_lease(vm: Vm) -> bool {
    fixed_address(vm).is_none() && !vm.member.extensions.iter().any(|name| name == GUEST_AGENT)
}

/// `None` for `dhcp`.
fn address(vm: Vm) -> Option<Ipv4Net> {
    let pinned = || Ipv4Net::new(vm.member.address, USUAL_PREFIX).ok().filter(|_| has_a_hidden_lease(vm));
    fixed_address(vm).map(|(net, _)| net).or_else(pinned)
}

fn network(vms: &[Vm]) -> Value {
    let first_nic = |key| {
        commonest(vms.iter().map(|vm| inverse::nic(&vm.machine.in_force, 0).get(key).cloned())).flatten()
    };
    let nameservers = |vm: &Vm| {
        let live = &vm.machine.in_force;
        let of_config = vm.member.config.get("machine.network.nameservers").clone();
        // The key sets both, so it is only for a cluster in which both agree.
        let of_vm =
            || json!(Vec::from_iter(live.get("nameserver").iter().flat_map(|list| list.split_whitespace())));
        Some(of_config).filter(|list| !has_cloud_init(live) || *list == of_vm())
    };
    let mut lists = vms.iter().map(nameservers);
    json!({
        "subnet": commonest(vms.iter().filter_map(|vm| Some(address(*vm)?.trunc()))),
        "gateway": commonest(vms.iter().filter_map(|vm| fixed_address(*vm)?.1)),
        "nameservers": lists.next().filter(|first| lists.all(|other| other == *first)),
        "bridge": first_nic("bridge"),
        "vlan": first_nic("vlan"),
        "mtu": first_nic("mtu"),
    })
}

/// Kubernetes keeps its own domains from workers, and those labels are left to a patch.
fn labels(config: &MachineConfig) -> Value {
    let all = config.get("machine.nodeLabels").as_object().into_iter().flatten();
    let own = all.filter(|(key, _)| !key.contains("kubernetes.io/") && !key.contains("k8s.io/"));
    Value::Object(own.map(|(key, value)| (key.clone(), value.clone())).collect())
}
