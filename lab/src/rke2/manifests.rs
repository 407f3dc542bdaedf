//! What a server deploys: the files of its manifests directory, and a sketch of the charts that it ships.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use super::config::Config;
use super::{SERVER, Version};
use crate::guests::world::World;
use crate::guests::{DiskId, Role};
use crate::kubernetes::mirror::text;
use crate::linux::Linux;
use crate::linux::files::base_name;
use crate::talos::manifests::{daemon_set, parse, workload};

const HELM: &str = "helm.cattle.io";
/// From this minor the ingress controller is Traefik unless the config names one.
const TRAEFIK_BY_DEFAULT: u32 = 36;

#[derive(Clone)]
pub(super) struct KubeVip {
    address: Ipv4Addr,
    interface: Option<String>,
}

impl KubeVip {
    fn of(object: &Value) -> Option<Self> {
        let pod = &object["spec"]["template"]["spec"];
        let container =
            pod["containers"].as_array()?.iter().find(|it| text(it, "/image").contains("kube-vip"))?;
        let variable =
            |name: &str| container["env"].as_array()?.iter().find(|it| it["name"] == name)?["value"].as_str();
        if object["kind"] != "DaemonSet"
            || pod["hostNetwork"] != true
            || variable("cp_enable") != Some("true")
        {
            return None;
        }
        let address = variable("address")
            .or_else(|| variable("vip_address"))?
            .parse()
            .ok()
            .filter(Ipv4Addr::is_loopback)?;
        Some(Self {
            address,
            interface: variable("vip_interface").filter(|name| !name.is_empty()).map(String::from),
        })
    }
}

impl World {
    /// At each start, and again whenever the files say something else. A file that is gone deletes nothing.
    pub(super) fn deploy_manifests(&mut self, id: DiskId) {
        let Some(guest) = self.linux.get_mut(&id) else { return };
        let cluster = guest.rke2.cluster.and_then(|id| self.clusters.get_mut(&id));
        let Some(cluster) = cluster.filter(|cluster| cluster.etcd.has_quorum()) else { return };
        let server = guest.ready_service().filter(|service| service.role == Role::ControlPlane);
        let (Some(service), Some(books)) = (server, &mut cluster.rke2) else { return };
        let revision = guest.files.revision;
        if service.deployed.as_ref().is_none_or(|(seen, _)| *seen != revision) {
            let own = own_objects(guest);
            let objects = [packaged(&service.config, service.version, &own), own].concat();
            if service.deployed.as_ref().is_none_or(|(_, before)| *before != objects) {
                books.kube_vip = objects.iter().find_map(KubeVip::of).or(books.kube_vip.take());
                books.objects.extend(objects.iter().map(|object| (key(object), object.clone())));
                books.revision += 1;
                if cluster.etcd.mirror.is_none() {
                    cluster.kubernetes.deploy(objects.clone());
                }
                self.clock.after_beats(1);
            }
            if let Some(service) = guest.service_mut() {
                service.deployed = Some((revision, objects));
            }
        }
        if let Some((boot, vip)) = guest.boot_mut().zip(books.kube_vip.as_ref()) {
            let has_interface =
                |name: &String| boot.link.as_ref().is_some_and(|link| link.names.contains(name));
            let address = vip.interface.as_ref().is_none_or(has_interface).then_some(vip.address);
            boot.pods.iter_mut().for_each(|pods| pods.vip = address);
        }
    }
}

/// Namespaces and definitions sort first, since other objects need them.
fn key(object: &Value) -> String {
    let later = !matches!(text(object, "/kind"), "Namespace" | "CustomResourceDefinition");
    let [kind, namespace, name] =
        ["/kind", "/metadata/namespace", "/metadata/name"].map(|at| text(object, at));
    format!("{} {kind} {namespace}/{name}", u8::from(later))
}

/// A file's name becomes that of an object, which can hold no underscore.
fn own_objects(guest: &Linux) -> Vec<Value> {
    let is_read = |path: &&str| {
        [".yaml", ".yml", ".json"].iter().any(|ending| path.ends_with(ending))
            && !base_name(path).starts_with('.')
            && !base_name(path).contains('_')
            && !guest.files.has(&format!("{path}.skip"))
    };
    let files = guest.files.below(&format!("{SERVER}/manifests")).filter(is_read);
    files.filter_map(|path| guest.files.text(path)).flat_map(|contents| parse(&contents)).collect()
}

fn packaged(config: &Config, version: Version, own: &[Value]) -> Vec<Value> {
    let helm =
        |kind, plural| crate::kubernetes::mirror::definition(HELM, kind, plural, "Namespaced", &["v1"]);
    let mut objects = vec![helm("HelmChart", "helmcharts"), helm("HelmChartConfig", "helmchartconfigs")];
    let mut add = |chart: &str, workload: Option<Value>| {
        if !config.list("disable").any(|disabled| disabled == chart) {
            let metadata = json!({"name": chart, "namespace": "kube-system"});
            objects.push(json!({"apiVersion": format!("{HELM}/v1"), "kind": "HelmChart", "metadata": metadata, "spec": {}}));
            objects.extend(workload);
        }
    };
    let daemons = |name: &str| daemon_set(name, "default", &format!("rancher/{name}:lab"));
    let cni = config.list("cni").filter(|name| *name != "multus").last().unwrap_or("canal");
    let name = [
        ("canal", "rke2-canal"),
        ("cilium", "cilium"),
        ("calico", "calico-node"),
        ("flannel", "kube-flannel-ds"),
    ];
    if let Some((_, name)) = name.iter().find(|(known, _)| *known == cni) {
        let reaches_api =
            config.text("disable-kube-proxy") != Some("true") || (cni == "cilium" && replaces_proxy(own));
        add(&format!("rke2-{cni}"), reaches_api.then(|| daemons(name)));
    }
    let dns = workload(
        "Deployment",
        "rke2-coredns-rke2-coredns",
        "kube-dns",
        "default",
        "rancher/hardened-coredns:lab",
    );
    add("rke2-coredns", Some(dns));
    let default = if version.minor >= TRAEFIK_BY_DEFAULT { "traefik" } else { "ingress-nginx" };
    match config.list("ingress-controller").next().unwrap_or(default) {
        "traefik" => add("rke2-traefik", Some(daemons("rke2-traefik"))),
        "ingress-nginx" => add("rke2-ingress-nginx", Some(daemons("rke2-ingress-nginx-controller"))),
        _ => {}
    }
    objects
}

/// Without kube-proxy, Cilium comes up only if it is told where the API server is.
fn replaces_proxy(own: &[Value]) -> bool {
    own.iter().filter(|object| key(object) == "1 HelmChartConfig kube-system/rke2-cilium").any(|object| {
        let values: Value = serde_yaml::from_str(text(object, "/spec/valuesContent")).unwrap_or_default();
        let replaces = &values["kubeProxyReplacement"];
        (*replaces == true || *replaces == "true")
            && values["k8sServiceHost"].is_string()
            && !values["k8sServicePort"].is_null()
    })
}
