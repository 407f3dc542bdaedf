//! Under `--real` the model decides nothing. It shows the real Nodes and pods to the referee and to Talos.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::nodes::{Condition, NodeObject, NodeSpec};
use super::pods::{Owner, Phase, Pod, PodName};
use super::{Kubelet, Kubernetes, Revisions, Stamp};

/// Whether a real Node or pod has a true Ready condition.
pub fn is_ready(object: &Value) -> bool {
    ready_condition(object)["status"] == "True"
}

const VOTER: &str = "EtcdIsVoter";

pub fn voter_condition(reason: &str) -> Value {
    let (status, message) = match reason {
        "MemberNotLearner" => ("True", "Node is a voting member of the etcd cluster"),
        "MemberIsLearner" => ("False", "Node has not been promoted to voting member of the etcd cluster"),
        "Unhealthy" => ("False", "Node is unhealthy"),
        _ => ("False", "Node is not a member of the etcd cluster"),
    };
    json!({"type": VOTER, "status": status, "reason": reason, "message": message})
}

pub fn ready_condition(object: &Value) -> &Value {
    condition(object, "Ready")
}

fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

pub fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

fn node_from(object: &Value, kubelet: Kubelet, stamp: Stamp) -> NodeObject {
    let table = |key| BTreeMap::deserialize(&object["metadata"][key]).unwrap_or_default();
    let voter = condition(object, VOTER)["reason"].as_str().map(String::from);
    let condition = if is_ready(object) { Condition::Ready } else { Condition::NoNetwork };
    let mut node = NodeObject::new(kubelet, stamp, condition);
    (node.labels, node.annotations) = (table("labels"), table("annotations"));
    node.voter = voter;
    node.spec = NodeSpec::deserialize(&object["spec"]).unwrap_or_default();
    node
}

/// A real Node as Talos would update it, by the model's rules. `None` when Talos would be refused.
pub fn configured(object: &Value, kubelet: &Kubelet) -> Option<Value> {
    let stamp = Revisions(0).create();
    let mut node = node_from(object, kubelet.clone(), stamp);
    node.rebooted = text(object, "/status/nodeInfo/bootID") != kubelet.boot_id.to_string();
    let (next, mut object) = (node.with_config()?, object.clone());
    object["metadata"]["labels"] = json!(next.labels);
    object["metadata"]["annotations"] = json!(next.annotations);
    // Otherwise left alone: the model does not know when a taint was added.
    if next.spec != node.spec {
        object["spec"]["taints"] = json!(next.spec.taints);
        object["spec"]["unschedulable"] = json!(next.spec.unschedulable);
    }
    Some(object)
}

impl Kubernetes {
    /// A Node that no kubelet of this cluster has ever stood behind is left out.
    pub fn reflect<'a>(
        &mut self,
        nodes: impl Iterator<Item = &'a Value>,
        pods: impl Iterator<Item = &'a Value>,
        kubelets: &[Kubelet],
    ) {
        let mut known = std::mem::take(&mut self.nodes);
        let present = kubelets.iter().filter(|kubelet| known.contains_key(&kubelet.name));
        self.registered.extend(present.map(|kubelet| kubelet.instance));
        for object in nodes {
            let name = text(object, "/metadata/name");
            let running = kubelets.iter().find(|kubelet| kubelet.name == name).cloned();
            let Some(mut kubelet) = running.or_else(|| Some(known.remove(name)?.kubelet)) else { continue };
            kubelet.boot_id = text(object, "/status/nodeInfo/bootID").parse().unwrap_or_default();
            kubelet.version = text(object, "/status/nodeInfo/kubeletVersion").into();
            self.nodes.insert(name.into(), node_from(object, kubelet, self.origin));
        }
        self.pods = pods.map(|object| self.pod_from(object)).collect();
    }

    /// A kubelet registers once, so a deleted Node stays away until it restarts.
    pub fn has_registered(&self, kubelet: &Kubelet) -> bool {
        self.registered.contains(&kubelet.instance)
    }

    pub fn host_of(&self, namespace: &str, pod: &str) -> Option<&str> {
        self.pods.get(&PodName::new(namespace, pod))?.node.as_deref()
    }

    fn pod_from(&self, object: &Value) -> (PodName, Pod) {
        let owner = match text(object, "/metadata/ownerReferences/0/kind") {
            _ if object["metadata"]["annotations"]["kubernetes.io/config.mirror"].is_string() => Owner::Node,
            "" => Owner::Nobody,
            "DaemonSet" => Owner::DaemonSet,
            _ => Owner::ReplicaSet,
        };
        let phase = match text(object, "/status/phase") {
            "Succeeded" | "Failed" => Phase::Succeeded,
            _ if is_ready(object) => Phase::Ready,
            _ => Phase::Pending,
        };
        let pod = Pod {
            stamp: self.origin,
            app: String::new(),
            owner,
            image: text(object, "/spec/containers/0/image").into(),
            node: object["spec"]["nodeName"].as_str().map(String::from),
            phase,
            mirror: None,
            deleted: None,
        };
        (PodName::new(text(object, "/metadata/namespace"), text(object, "/metadata/name")), pod)
    }
}

/// A CRD with an open schema. The first of `versions` is stored, and all are served.
pub fn definition(group: &str, kind: &str, plural: &str, scope: &str, versions: &[&str]) -> Value {
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let version = |name: &&str| {
        json!({
            "name": name, "served": true, "storage": Some(name) == versions.first(),
            "schema": {"openAPIV3Schema": schema},
        })
    };
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group, "scope": scope, "names": {"kind": kind, "plural": plural},
            "versions": versions.iter().map(version).collect::<Value>(),
        },
    })
}

pub fn uid(object: &Value) -> &str {
    text(object, "/metadata/uid")
}

pub fn is_deleting(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}
