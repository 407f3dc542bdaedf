//! A node of a manifest, read by the agent's own loader.

use jiff::Timestamp;
use quorate_core::desired::Cluster;
use quorate_core::ids::{Fingerprint, SchematicId, Vmid};
use quorate_core::manifest::{self, Sites};
use quorate_core::mark::Mark;
use quorate_core::render::proxmox::Wanted;
use quorate_core::tree::InMemory;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::rig::Rig;

const FILE: &str = "cluster.yaml";

pub struct Node {
    pub vmid: Vmid,
    spec: Value,
    name: String,
    cluster: Cluster,
}

impl Node {
    /// A control plane. Its address is from DHCP, so that starting it can take nobody else's.
    pub fn talos(rig: &Rig) -> Self {
        let spec = json!({"distribution": "talos", "talos": {"version": "v1.12.6"}, "kubernetes":
            {"version": "v1.34.3", "endpoint": "conformance.test"}});
        Self::first(rig, spec, json!({"role": "controlplane", "memory": "2GiB"}))
    }

    /// A VM on a cloud image.
    pub fn plain(rig: &Rig) -> Self {
        let spec = json!({"distribution": "none", "image": {"url": "https://images.test/image.qcow2"}});
        Self::first(rig, spec, json!({"role": "worker", "memory": "512MiB"}))
    }

    fn first(rig: &Rig, mut spec: Value, node: Value) -> Self {
        let (target, name) = (&rig.target, &rig.prefix);
        let common = json!({"vmid": target.pair()[0], "host": target.host, "address": "dhcp", "cores": 1,
            "disk": "12GiB", "storage": target.storage});
        merge(&mut spec, json!({"network": {"bridge": target.bridge}, "nodes": {name: common}}));
        merge(&mut spec, json!({"nodes": {name: node}}));
        Self::load(name.clone(), spec)
    }

    /// After a commit that sets these keys of the node.
    pub fn with(&self, keys: Value) -> Self {
        self.with_spec(json!({"nodes": {&self.name: keys}}))
    }

    pub fn with_spec(&self, keys: Value) -> Self {
        let mut spec = self.spec.clone();
        merge(&mut spec, keys);
        Self::load(self.name.clone(), spec)
    }

    fn load(name: String, spec: Value) -> Self {
        let text =
            json!({"apiVersion": "quorate/v1", "kind": "Cluster", "metadata": {"name": name}, "spec": spec});
        let repository =
            manifest::load_file(&InMemory::of_one(FILE, format!("{text:#}")), FILE, &Sites::Offline);
        assert_eq!(repository.problems().map(ToString::to_string).collect::<Vec<_>>(), [""; 0]);
        let cluster = repository.clusters.into_values().next().unwrap();
        Self { vmid: cluster.nodes.values().next().unwrap().vmid, spec, name, cluster }
    }

    pub fn wanted(&self) -> Wanted<'_> {
        let (node, secure_boot) =
            (self.cluster.nodes.values().next().unwrap(), &self.spec["talos"]["secureBoot"]);
        Wanted { cluster: &self.cluster, node, secure_boot: *secure_boot == true, off: false }
    }

    /// Its owner is no agent's name, so none takes the VM for its own.
    pub fn mark(&self, uuid: Uuid) -> Mark {
        let (wanted, now) = (self.wanted(), Timestamp::now());
        let applied = json!({"os": {"schematic": SchematicId::of_digest([0; 32])}, "vm": wanted.applied()});
        serde_json::from_value(json!({
            "owner": self.name, "cluster": self.name, "node": self.name, "role": wanted.node.role, "vmid": self.vmid,
            "uuid": uuid, "ca": Fingerprint::of_digest([0; 32]), "created": now, "updated": now, "applied": applied,
        }))
        .unwrap()
    }
}

fn merge(base: &mut Value, over: Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            over.into_iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
        }
        (base, over) => *base = over,
    }
}
