//! What a new site holds: the CRDs, its hosts, a VM network, the default storage class and the webhook.

use std::path::Path;

use anyhow::Context;
use serde_json::{Value, json};

use super::admission::{self, CLUSTER_NETWORK, NETWORK_GROUP};
use super::controller::storage_class;
use super::objects::{Kind, holds, name, namespace, set};
use super::servers::{START_LIMIT, START_PAUSE};
use super::{HOSTS, Site};
use crate::guests::pki::Authority;

const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const WEBHOOKS: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";

/// Each custom kind, with its file among upstream's CRDs and its short name.
const CUSTOM: [(Kind, Option<&str>, &str); 6] = [
    (Kind::Vm, Some("kubevirt.io_virtualmachines.assembled.yaml"), "vm"),
    (Kind::Instance, Some("kubevirt.io_virtualmachineinstances.assembled.yaml"), "vmi"),
    (Kind::Image, Some("harvesterhci.io_virtualmachineimages.yaml"), "vmimage"),
    (Kind::Balancer, Some("loadbalancer.harvesterhci.io_loadbalancers.yaml"), "lb"),
    (Kind::Pool, Some("loadbalancer.harvesterhci.io_ippools.yaml"), "pool"),
    (Kind::Network, None, "net-attach-def"),
];

pub(super) async fn run(site: &Site, crds: Option<&Path>, authority: &Authority) -> anyhow::Result<()> {
    let api = &site.api;
    let mut paths = Vec::new();
    for (kind, file, short) in CUSTOM {
        let definition = match crds.zip(file) {
            Some((folder, file)) => read(&folder.join(file))?,
            None => open_definition(kind, short),
        };
        let made = api.create(DEFINITIONS, &definition).await;
        made.with_context(|| format!("cannot install the CRD of {}", kind.name()))?;
        paths.push((kind, format!("{DEFINITIONS}/{}", name(&definition))));
    }
    let served = async {
        for (kind, path) in &paths {
            while !api.get(path).await.is_ok_and(|it| holds(&it, "Established"))
                || api.get(&kind.collection("")).await.is_err()
            {
                tokio::time::sleep(START_PAUSE).await;
            }
        }
    };
    tokio::time::timeout(START_LIMIT, served).await.context("Harvester's CRDs were never established")?;

    api.create("/api/v1/namespaces", &json!({"metadata": {"name": "harvester-public"}})).await?;
    let mut class = storage_class("harvester-longhorn");
    set(&mut class, &["metadata", "annotations", "storageclass.kubernetes.io/is-default-class"], "true");
    let hosts = HOSTS.map(|host| (Kind::Node, node(host, site.host_memory)));
    for (kind, object) in hosts.into_iter().chain([(Kind::Class, class), (Kind::Network, network())]) {
        api.create(&kind.collection(namespace(&object)), &kind.stamp(object)).await?;
    }
    api.create(WEBHOOKS, &admission::configuration(site, authority)).await?;
    Ok(())
}

fn read(path: &Path) -> anyhow::Result<Value> {
    let read = || anyhow::Ok(serde_yaml::from_slice(&std::fs::read(path)?)?);
    read().with_context(|| format!("cannot read the CRD {}; is QUORATE_REFERENCE right?", path.display()))
}

fn open_definition(kind: Kind, short: &str) -> Value {
    let [group, version, name, plural] = kind.names();
    let scope = if kind.is_namespaced() { "Namespaced" } else { "Cluster" };
    let mut open = crate::kubernetes::mirror::definition(group, name, plural, scope, &[version]);
    open["spec"]["names"]["shortNames"] = json!([short]);
    if kind == Kind::Vm {
        open["spec"]["versions"][0]["subresources"] = json!({"status": {}});
    }
    open
}

fn node(host: &str, memory: u64) -> Value {
    let room = json!({"cpu": "64", "memory": format!("{}Ki", memory >> 10), "pods": "200"});
    let labels = json!({
        "kubernetes.io/hostname": host,
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/os": "linux",
        "kubevirt.io/schedulable": "true",
        "node-role.kubernetes.io/control-plane": "true",
        "node-role.kubernetes.io/etcd": "true",
        "harvesterhci.io/managed": "true",
        format!("{NETWORK_GROUP}/mgmt"): "true",
    });
    json!({
        "metadata": {"name": host, "labels": labels},
        "status": {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

fn network() -> Value {
    let config = json!({"cniVersion": "0.3.1", "name": "host", "type": "bridge", "bridge": "mgmt-br"});
    let labels = json!({CLUSTER_NETWORK: "mgmt", format!("{NETWORK_GROUP}/type"): "UntaggedNetwork"});
    json!({
        "metadata": {"namespace": "default", "name": "host", "labels": labels},
        "spec": {"config": config.to_string()},
    })
}
