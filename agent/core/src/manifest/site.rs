//! The keys that depend on the kind of site.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use super::Sites;
use super::field::{Field, Section};
use super::members::{Members, distinct_layers};
use super::network::{Lan, usable};
use super::problem::{Complaint, Read};
use super::scalars::{is_dns_name, number, proxmox_name};
use super::yaml::Value;
use crate::desired::{Balancer, Endpoint, Flavour, SiteKind};
use crate::ids::{Malformed, Namespace, SiteName};
use crate::render::rke2::JOIN_PORT;

/// More than any cluster's ingress needs.
const MAX_VIP_PORTS: usize = 64;

const PLACED: (&str, &str) = ("Harvester places and moves its VMs itself", "remove it");
const TAGGED: (&str, &str) = (
    "on Harvester this belongs to the VM network",
    "remove it, and name a VM network that has it in `bridge`",
);
const TUNED: (&str, &str) =
    ("quorate sets this only on a Proxmox disk, and this site is Harvester", "remove it");
const CSI: (&str, &str) = (
    "this is for the Proxmox CSI plugin, and this site is Harvester",
    "remove it, and install Harvester's CSI driver as an add-on",
);

/// Keys that mean nothing on Harvester, each with the cause and the remedy.
type Refusals = &'static [(&'static str, (&'static str, &'static str))];

const OF_SPEC: Refusals = &[("proxmoxCsiConfig", CSI), ("volumes", CSI)];
const OF_NIC: Refusals = &[("vlan", TAGGED), ("mtu", TAGGED)];
const OF_DISK: Refusals = &[("cache", TUNED), ("ssd", TUNED), ("discard", TUNED), ("iothread", TUNED)];
const OF_IMAGE: Refusals =
    &[("template", ("this names a Proxmox template, and this site is Harvester", "use `name` or `url`"))];
const OF_RKE2: Refusals = &[(
    "kubeVipImage",
    ("on Harvester a load balancer serves the VIP, and kube-vip does not run", "remove it"),
)];
const OF_NODE: Refusals = &[
    ("vmid", ("Harvester knows a VM by its name, which is the node's", "remove it")),
    ("host", PLACED),
    ("hosts", PLACED),
    (
        "storage",
        (
            "on Harvester a boot disk has the storage class of its image",
            "remove it; a data disk takes a storage class in its own `storage`",
        ),
    ),
    ("pci", ("quorate passes devices through only on Proxmox, and this site is Harvester", "remove it")),
    (
        "tags",
        ("quorate sets tags only on Proxmox, and this site is Harvester", "remove it, and tag the VM there"),
    ),
    ("proxmox", ("these are options of a Proxmox VM, and this site is Harvester", "remove it")),
];

/// With no config to ask, the network tells: only Harvester's have a namespace.
pub(super) fn kind(spec: &Section<'_>, site: &Read<SiteName>, sites: &Sites) -> SiteKind {
    let configured = match (sites, site) {
        (Sites::Configured(known), Ok(site)) => known.get(site).copied(),
        _ => None,
    };
    let has_namespace = is_vm_network(&spec.key("network").unchecked_section().key("bridge"));
    configured.unwrap_or(if has_namespace { SiteKind::Harvester } else { SiteKind::Proxmox })
}

fn is_vm_network(field: &Field<'_>) -> bool {
    field.value.ok().flatten().and_then(Value::text).is_some_and(|text| text.contains('/'))
}

/// Of either kind of site. [`refuse_foreign_keys`] tells whether it is the right one.
pub(super) fn bridge(text: &str) -> Result<String, Malformed> {
    match text.split_once('/') {
        None => proxmox_name("bridge")(text),
        Some((namespace, name)) if namespace.parse::<Namespace>().is_ok() && is_dns_name(name) => {
            Ok(text.to_owned())
        }
        Some(_) => {
            Err(Malformed::new("VM network", text, "use its namespace and its name, as in default/vlan10"))
        }
    }
}

/// Refuses what this kind of site would not honour.
pub(super) fn refuse_foreign_keys(
    spec: &Section<'_>,
    members: &Members<'_>,
    flavour: Flavour,
    kind: SiteKind,
) {
    let layers = distinct_layers(members.by_name.values());
    let layers: Vec<Field<'_>> = layers.map(|layer| layer.field.clone()).collect();
    let under = |key| layers.iter().map(move |layer| layer.unchecked_section().key(key));
    let nics = || under("nics").flat_map(|nics| nics.items()).chain([spec.key("network")]);
    let bridges = nics().map(|nic| nic.unchecked_section().key("bridge")).filter(Field::is_given);
    let inner = |outer, key| spec.key(outer).unchecked_section().key(key);

    if kind == SiteKind::Proxmox {
        for bridge in bridges.filter(is_vm_network) {
            bridge.refuse(
                "this is a VM network of Harvester's, and this site is Proxmox",
                "name a bridge, as in vmbr0",
            );
        }
        if inner("kubernetes", "vipPorts").asks_for_something() {
            let cause =
                "only Harvester's load balancer has a list of ports; on Proxmox the VIP takes them all";
            inner("kubernetes", "vipPorts").refuse(cause, "remove it");
        }
        if inner("image", "name").is_given() {
            inner("image", "name").refuse(
                "this names an image of Harvester's, and this site is Proxmox",
                "use `template` or `url`",
            );
        }
        return;
    }

    if flavour == Flavour::Talos {
        let remedy = "use `rke2`, `rancher` or `none`, or a Proxmox site";
        spec.key("distribution").complain(Complaint::not_supported("Talos on Harvester", remedy));
    }
    const NAME_IT: &str = "name a VM network with its namespace, as in default/vlan10";
    if inner("network", "bridge").is_left_out() {
        inner("network", "bridge").missing(NAME_IT);
    }
    for bridge in bridges.filter(|bridge| !is_vm_network(bridge)) {
        bridge.refuse("on Harvester this is a VM network, and lacks its namespace", NAME_IT);
    }
    let data_disks =
        under("disks").flat_map(|disks| disks.entries().unwrap_or_default()).map(|(_, disk)| disk);
    refuse([spec.field.clone()], OF_SPEC);
    refuse([spec.key("image")], OF_IMAGE);
    refuse([spec.key("rke2")], OF_RKE2);
    refuse(layers.iter().cloned(), OF_NODE);
    refuse(nics(), OF_NIC);
    refuse(under("disk").chain(data_disks).filter(Field::is_map), OF_DISK);
}

fn refuse<'a>(maps: impl IntoIterator<Item = Field<'a>>, refusals: Refusals) {
    for map in maps.into_iter().map(|map| map.unchecked_section()) {
        for (key, (cause, remedy)) in refusals {
            let field = map.key(key);
            // `{}` asks for the CSI plugin's defaults, and `ssd: false` for something too.
            let is_asking = match field.value {
                Ok(Some(value)) => *key == "proxmoxCsiConfig" || !value.is_empty(),
                _ => false,
            };
            if is_asking {
                field.refuse(*cause, *remedy);
            }
        }
    }
}

/// `kubernetes` is that section, and `vip` what it gives.
pub(super) fn balancer(kubernetes: &Section<'_>, vip: Option<Ipv4Addr>, lan: &Lan<'_>) -> Option<Balancer> {
    if lan.site_kind != SiteKind::Harvester {
        return None;
    }
    let field = kubernetes.key("vipPorts");
    let items = field.items_up_to(MAX_VIP_PORTS, "ports");
    let mut ports: BTreeSet<u16> =
        items.iter().filter_map(|item| item.optional(number(1..=u16::MAX))).collect();
    if !ports.is_empty() && kubernetes.key("vip").is_left_out() {
        field.refuse("there is no VIP to have these ports", "add `vip`, or remove this");
    }
    ports.extend([Endpoint::API_PORT, JOIN_PORT]);
    let (vip, gateway) = (vip?, lan.network.gateway);
    let fits = |subnet: &Ipv4Net| usable("", vip, *subnet).is_ok();
    if let Some(subnet) = lan.subnet.ok().flatten().filter(fits).filter(|_| gateway.is_some()) {
        return Some(Balancer { address: Ipv4Net::new(vip, subnet.prefix_len()).ok()?, gateway, ports });
    }
    // The VIP may be on Harvester's management network, of which a manifest says nothing. A pool needs some subnet
    // in which it is a host, and not the first, which is taken for the gateway.
    let mut subnets = (8..=29).rev().filter_map(|length| Ipv4Net::new(vip, length).ok());
    let address = subnets.find(|subnet| fits(subnet) && subnet.hosts().next() != Some(vip));
    if address.is_none() {
        kubernetes.key("vip").refuse(format!("{vip} cannot be a host's address"), "use a free address");
    }
    Some(Balancer { address: address?, gateway: None, ports })
}
