//! `spec.kubernetes`, and whether its addresses fit with the nodes'.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::Ipv4Net;
use url::{Host, Url};

use super::clashes::{Claim, Resource};
use super::field::{Field, Section};
use super::identity::Identity;
use super::network::{Lan, usable};
use super::problem::{Complaint, Read};
use super::scalars::{self, choice, flag, is_dns_name};
use super::versions;
use crate::desired::{Address, Cni, Endpoint, Flavour, Kubernetes, Role, SiteKind};
use crate::ids::Malformed;
use crate::version::Version;

/// Of pods, and of services.
fn default_subnets(flavour: Flavour) -> (Ipv4Net, Ipv4Net) {
    let ten = |second, prefix| Ipv4Net::new_assert(Ipv4Addr::new(10, second, 0, 0), prefix);
    if flavour == Flavour::Talos { (ten(244, 16), ten(96, 12)) } else { (ten(42, 16), ten(43, 16)) }
}

/// For `distribution: none`.
pub(super) fn absent() -> Kubernetes {
    let (pods, services) = default_subnets(Flavour::None);
    Kubernetes {
        version: Version::NONE,
        via: Vec::new(),
        vip: None,
        endpoint: None,
        endpoint_is_default: true,
        cert_sans: Vec::new(),
        pod_subnet: pods.into(),
        service_subnet: services.into(),
        cni: Cni::None,
        kube_proxy: false,
        schedule_on_control_planes: true,
    }
}

pub(super) fn section<'a>(field: &Field<'a>) -> Section<'a> {
    let keys = [
        "version",
        "via",
        "vip",
        "vipPorts",
        "endpoint",
        "certSANs",
        "podSubnet",
        "serviceSubnet",
        "cni",
        "kubeProxy",
        "scheduleOnControlPlanes",
    ];
    field.section(&keys)
}

/// `nodes` are in the order of their names. `first` is the fixed address of the first control plane that is
/// present.
pub(super) fn read(
    section: &Section<'_>,
    (flavour, version): (Flavour, Read<Version>),
    nodes: &[Identity],
    first: Read<Option<Ipv4Addr>>,
    has_workers: bool,
    lan: &Lan<'_>,
    claims: &mut Vec<Claim>,
) -> Read<Kubernetes> {
    let vip = vip(&section.key("vip"), nodes, lan);
    claims.extend(vip.map(|vip| Claim {
        resource: Resource::Address(vip),
        owner: "the VIP".into(),
        place: section.key("vip").place,
    }));
    let endpoint = section.key("endpoint").optional(endpoint).or(vip.map(Endpoint::of_address));
    let (pod_subnet, service_subnet) = subnets(section, nodes, lan, default_subnets(flavour));
    let cni = section.key("cni").or(Cni::Default, |text: &str| cni(text, flavour));
    let kube_proxy = section.key("kubeProxy").or(true, flag);
    if flavour != Flavour::Talos && !kube_proxy && matches!(cni, Cni::Default | Cni::Canal) {
        section.key("kubeProxy").refuse(
            "with Canal, RKE2's default CNI, nothing else would make Services work",
            "add `cni: cilium`, or remove this",
        );
    }
    let schedule_on_control_planes = section.key("scheduleOnControlPlanes").or(!has_workers, flag);
    let is_managed = flavour == Flavour::Rancher;
    if is_managed && !has_workers && !schedule_on_control_planes {
        section
            .key("scheduleOnControlPlanes")
            .refuse("Rancher builds nothing until some node takes workloads", "add a worker, or remove this");
    }
    if is_managed && cni == Cni::None {
        section.key("cni").refuse(
            "Rancher reaches a cluster through a pod, so no CNI could be installed later",
            "use `cilium`, `calico` or `canal`",
        );
    }
    Ok(Kubernetes {
        vip,
        via: versions::via(&section.key("via"), "Kubernetes", version, None),
        cert_sans: section.key("certSANs").list(certificate_name),
        pod_subnet: pod_subnet.into(),
        service_subnet: service_subnet.into(),
        cni,
        kube_proxy,
        schedule_on_control_planes,
        endpoint_is_default: endpoint.is_none(),
        endpoint: endpoint.or(first?.map(Endpoint::of_address)).filter(|_| !is_managed),
        version: version?,
    })
}

/// The VIP moves by ARP, so it must be on the link of every control plane, unless the site serves it.
fn vip(field: &Field<'_>, nodes: &[Identity], lan: &Lan<'_>) -> Option<Ipv4Addr> {
    let vip = field.optional(scalars::ipv4)?;
    let control_planes =
        nodes.iter().filter(|node| node.serves_as(Role::ControlPlane) && lan.site_kind == SiteKind::Proxmox);
    let mut subnets = control_planes.filter_map(|node| match node.address.ok()? {
        Address::Fixed(net) => Some(net),
        Address::Dhcp => lan.subnet.ok()?,
    });
    if let Err(why) = subnets.try_for_each(|subnet| usable(&format!("the VIP {vip}"), vip, subnet)) {
        field.complain(why);
    } else if lan.network.gateway == Some(vip) {
        field.refuse(format!("the VIP {vip} is the gateway's address"), "use a free address");
    }
    Some(vip)
}

fn subnets(
    section: &Section<'_>,
    nodes: &[Identity],
    lan: &Lan<'_>,
    defaults: (Ipv4Net, Ipv4Net),
) -> (Ipv4Net, Ipv4Net) {
    let overlap = |a: Ipv4Net, b: Ipv4Net| a.contains(&b.network()) || b.contains(&a.network());
    let read = |field: &Field<'_>, what: &str, default| {
        let subnet = field.get(scalars::subnet).ok()?.unwrap_or(default);
        let mut lans = nodes.iter().flat_map(Identity::subnets).chain(lan.subnet.ok().flatten());
        if let Some(lan) = lans.find(|lan| overlap(*lan, subnet)) {
            let message = format!("the {what} subnet {subnet} overlaps the nodes' subnet {}", lan.trunc());
            field.refuse(message, "set this key to a range that your network does not use");
        }
        Some(subnet)
    };
    let (pod_field, service_field) = (section.key("podSubnet"), section.key("serviceSubnet"));
    let pods = read(&pod_field, "pod", defaults.0);
    let services = read(&service_field, "service", defaults.1);
    if let Some((pods, services)) = pods.zip(services).filter(|(pods, services)| overlap(*pods, *services)) {
        let message = format!("the pod subnet {pods} overlaps the service subnet {services}");
        if service_field.is_given() { service_field } else { pod_field }
            .refuse(message, "give each its own range");
    }
    (pods.unwrap_or(defaults.0), services.unwrap_or(defaults.1))
}

fn cni(text: &str, flavour: Flavour) -> Result<Cni, Complaint> {
    if flavour != Flavour::Talos {
        use Cni::{Calico, Canal, Cilium, Default, None};
        let all =
            [("default", Default), ("canal", Canal), ("cilium", Cilium), ("calico", Calico), ("none", None)];
        return choice(text, "CNI", &all);
    }
    if ["cilium", "canal", "calico"].iter().any(|name| text.eq_ignore_ascii_case(name)) {
        return Err(Complaint::new(
            format!("`{text}` is a choice for rke2 and rancher, not for Talos"),
            "write `cni: none`, and install it once the API answers",
        ));
    }
    choice(text, "CNI", &[("default", Cni::Default), ("none", Cni::None)])
}

/// An address or a name means the API's own port. A URL means what it says, so 443 unless it has a port.
fn endpoint(text: &str) -> Result<Endpoint, Complaint> {
    const HTTPS_PORT: u16 = 443;
    let text = text.trim();
    if text.contains('@') {
        return Err(Complaint::new(
            "an endpoint cannot hold a user or a password",
            "remove everything up to the `@`",
        ));
    }
    if let Ok(ip) = text.parse::<IpAddr>() {
        return Ok(Endpoint { host: ip.to_string(), port: Endpoint::API_PORT });
    }
    let rule = "use an address, a name, or a URL with no path such as https://k8s.example.com:6443";
    let malformed = || Complaint::from(Malformed::new("endpoint", text, rule));
    let (rest, default_port) = match text.split_once("://") {
        None => (text, Endpoint::API_PORT),
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (rest, HTTPS_PORT),
        Some(_) => return Err(malformed()),
    };
    // Under a scheme that it does not know, `Url` keeps `:443` and does not turn `10.1` into an address.
    let url = Url::parse(&format!("api://{rest}")).map_err(|_| malformed())?;
    let is_bare = matches!(url.path(), "" | "/") && url.query().is_none() && url.fragment().is_none();
    let host = match url.host().filter(|_| is_bare && url.port() != Some(0)) {
        Some(Host::Domain(name)) if is_dns_name(name) || name.parse::<Ipv4Addr>().is_ok() => {
            name.to_ascii_lowercase()
        }
        Some(Host::Ipv6(ip)) => ip.to_string(),
        _ => return Err(malformed()),
    };
    Ok(Endpoint { host, port: url.port().unwrap_or(default_port) })
}

fn certificate_name(text: &str) -> Result<String, Malformed> {
    let valid = text.parse::<IpAddr>().is_ok() || is_dns_name(text.strip_prefix("*.").unwrap_or(text));
    let rule = "use an address or a DNS name, with no scheme or port";
    valid.then(|| text.to_owned()).ok_or_else(|| Malformed::new("name for a certificate", text, rule))
}
