//! The model as Kubernetes objects, and as the tables that kubectl prints.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::discovery::{DEFINITIONS, Kind, Resource};
use super::mirror::is_ready;
use super::nodes::{CONTROL_PLANE, Condition, NodeObject};
use super::objects::{DAEMON_SETS, Key, NAMESPACES, Object};
use super::pods::{Budget, Limit, Owner, Phase, Pod, PodName};
use super::workload::SYSTEM;
use super::{Kubelet, Kubernetes, Stamp, StaticPod};
use crate::talos::components::Part;
use crate::talos::versions::tag;

impl Kubernetes {
    /// Without `kind` and `apiVersion`, as the items of a list are.
    pub(super) fn objects(&self, resource: &Resource, only: Option<&str>) -> Vec<Value> {
        let wanted = |name: &str| only.is_none_or(|only| only == name);
        let mut objects: Vec<_> = match resource.kind() {
            Kind::Opaque => Vec::new(),
            Kind::Node => {
                self.nodes.iter().filter(|(name, _)| wanted(name)).map(|(_, object)| node(object)).collect()
            }
            Kind::Pod => self
                .pods
                .iter()
                .filter(|(name, _)| wanted(&name.name))
                .map(|(name, pod)| self.pod(name, pod))
                .collect(),
            Kind::PodDisruptionBudget => self
                .budgets()
                .iter()
                .filter(|budget| wanted(&budget.name.name))
                .map(|budget| self.budget(budget))
                .collect(),
        };
        let stored = self.stored((resource.group(), &resource.name)).filter(|(key, _)| wanted(&key.name));
        objects.extend(stored.map(|(key, object)| self.show(key, object)));
        objects
    }

    /// With the status that its controller would give it. A Deployment has no pods here, and is ready at once.
    pub(super) fn show(&self, key: &Key, object: &Object) -> Value {
        let mut shown = as_stored(key, object);
        let holds = |condition| json!({"type": condition, "status": "True"});
        let status = match key.class() {
            NAMESPACES => json!({"phase": "Active"}),
            DEFINITIONS => json!({
                "acceptedNames": object.body["spec"]["names"],
                "conditions": [holds("NamesAccepted"), holds("Established")],
            }),
            DAEMON_SETS => self.daemon_set_status(key, object),
            ("apps", "Deployment") => {
                let count = object.body["spec"]["replicas"].as_u64().unwrap_or(1);
                json!({
                    "observedGeneration": object.generation, "conditions": [holds("Available")],
                    "replicas": count, "updatedReplicas": count, "readyReplicas": count, "availableReplicas": count,
                })
            }
            _ => return shown,
        };
        shown["status"] = status;
        shown
    }

    pub(super) fn pod(&self, name: &PodName, pod: &Pod) -> Value {
        let mut metadata = metadata(Some(&name.namespace), &name.name, pod.stamp);
        metadata["labels"] = json!({label_key(&name.namespace): pod.app});
        let owner = match pod.owner {
            Owner::DaemonSet => Some(("apps/v1", "DaemonSet", pod.app.as_str())),
            Owner::ReplicaSet => Some(("apps/v1", "ReplicaSet", pod.app.as_str())),
            Owner::StatefulSet => Some(("apps/v1", "StatefulSet", pod.app.as_str())),
            Owner::Job => Some(("batch/v1", "Job", pod.app.as_str())),
            Owner::Node => pod.node.as_deref().map(|node| ("v1", "Node", node)),
            Owner::Nobody => None,
        };
        if let Some((api_version, kind, name)) = owner {
            metadata["ownerReferences"] = json!([{"apiVersion": api_version, "kind": kind, "name": name, "uid": self.origin.uid, "controller": true}]);
        }
        if let Some(mirrored) = &pod.mirror {
            json_patch::merge(&mut metadata, &mirrored.metadata(&pod.stamp.uid.simple().to_string()));
        }
        if let Some((at, _)) = pod.deleted {
            metadata["deletionTimestamp"] = json!(seconds(at));
        }
        let mut spec = json!({"containers": [{"name": pod.app, "image": pod.image}]});
        if let Some(node) = &pod.node {
            spec["nodeName"] = json!(node);
        }
        let phase = match pod.phase {
            Phase::Pending => "Pending",
            Phase::Starting(_) | Phase::Ready | Phase::Lost => "Running",
            Phase::Succeeded => "Succeeded",
        };
        let conditions = json!([{"type": "Ready", "status": if pod.is_ready() { "True" } else { "False" }}]);
        let mut status = json!({"phase": phase, "conditions": conditions});
        if pod.node.is_some() {
            status["containerStatuses"] = json!([container_status(pod)]);
        }
        json!({"metadata": metadata, "spec": spec, "status": status})
    }

    fn daemon_set_status(&self, key: &Key, set: &Object) -> Value {
        let is_current = |(name, pod): &(&PodName, &Pod)| {
            pod.owner == Owner::DaemonSet
                && (Some(&name.namespace), &pod.app) == (key.namespace.as_ref(), &key.name)
                && Some(pod.image.as_str()) == set.image()
                && pod.deleted.is_none()
        };
        let current: Vec<_> = self.pods.iter().filter(is_current).collect();
        let (nodes, ready) = (self.nodes.len(), current.iter().filter(|(_, pod)| pod.is_ready()).count());
        json!({
            "observedGeneration": set.generation, "numberMisscheduled": 0,
            "desiredNumberScheduled": nodes, "currentNumberScheduled": nodes,
            "updatedNumberScheduled": current.len(), "numberReady": ready, "numberAvailable": ready,
            "numberUnavailable": nodes.saturating_sub(ready),
        })
    }

    fn budget(&self, budget: &Budget) -> Value {
        let PodName { namespace, name } = &budget.name;
        let limit = match budget.limit {
            Limit::OneUnavailable => "maxUnavailable",
            Limit::OneAvailable => "minAvailable",
        };
        json!({
            "metadata": metadata(Some(namespace), name, self.origin),
            "spec": {limit: 1, "selector": {"matchLabels": {label_key(namespace): name}}},
            "status": {
                "expectedPods": budget.expected, "currentHealthy": budget.healthy,
                "desiredHealthy": budget.desired(), "disruptionsAllowed": budget.allowed(),
            },
        })
    }
}

fn container_status(pod: &Pod) -> Value {
    let failing = pod.mirror.as_ref().is_some_and(|mirrored| mirrored.failing);
    let state = match pod.phase {
        _ if failing => json!({"waiting": {"reason": "CrashLoopBackOff"}}),
        Phase::Pending => json!({"waiting": {"reason": "ContainerCreating"}}),
        Phase::Succeeded => json!({"terminated": {"exitCode": 0, "reason": "Completed"}}),
        Phase::Starting(_) | Phase::Ready | Phase::Lost => {
            json!({"running": {"startedAt": seconds(pod.stamp.created)}})
        }
    };
    json!({
        "name": pod.app, "image": pod.image, "imageID": "", "ready": pod.is_ready(),
        "restartCount": u8::from(failing), "started": state["running"].is_object(), "state": state,
    })
}

pub(super) fn as_stored(key: &Key, object: &Object) -> Value {
    let mut kept = metadata(key.namespace.as_deref(), &key.name, object.stamp);
    kept["generation"] = json!(object.generation);
    let mut shown = object.body.clone();
    json_patch::merge(&mut shown, &json!({"metadata": kept}));
    shown
}

pub(super) fn node(node: &NodeObject) -> Value {
    let kubelet = &node.kubelet;
    let mut metadata = metadata(None, &kubelet.name, node.stamp);
    metadata["labels"] = json!(node.labels);
    metadata["annotations"] = json!(node.annotations);
    let mut spec = json!({});
    if node.spec.unschedulable {
        spec["unschedulable"] = json!(true);
    }
    let taints = node.all_taints();
    if !taints.is_empty() {
        spec["taints"] = json!(taints);
    }
    let (status, reason, message) = match node.condition {
        _ if node.is_ready() => ("True", "KubeletReady", "kubelet is posting ready status"),
        Condition::Unknown { .. } => ("Unknown", "NodeStatusUnknown", "Kubelet stopped posting node status."),
        _ => ("False", "KubeletNotReady", "container runtime network not ready: cni plugin not initialized"),
    };
    let since = seconds(node.since);
    let conditions = json!([
        {"type": "MemoryPressure", "status": "False", "lastTransitionTime": since},
        {"type": "Ready", "status": status, "reason": reason, "message": message, "lastTransitionTime": since},
    ]);
    let mut status = kubelet.node_status();
    status["conditions"] = conditions;
    if let Some((list, reason)) = status["conditions"].as_array_mut().zip(node.voter.as_deref()) {
        list.push(super::mirror::voter_condition(reason));
    }
    json!({"metadata": metadata, "spec": spec, "status": status})
}

impl StaticPod {
    /// The labels and annotations of its mirror pod.
    pub fn metadata(&self, hash: &str) -> Value {
        let Some(config_version) = self.config_version else {
            return json!({
                "labels": {"tier": "control-plane", "component": self.name},
                "annotations": {
                    "kubernetes.io/config.hash": hash,
                    "kubernetes.io/config.mirror": hash,
                    "kubernetes.io/config.source": "file",
                },
            });
        };
        let labels = json!({
            "tier": "control-plane",
            "k8s-app": self.name,
            "component": self.name,
            "app.kubernetes.io/name": self.name,
            "app.kubernetes.io/version": tag(&self.image).trim_start_matches('v'),
            "app.kubernetes.io/component": "control-plane",
            "app.kubernetes.io/managed-by": "Talos",
        });
        let mut annotations = json!({
            "kubernetes.io/config.hash": hash,
            "kubernetes.io/config.mirror": hash,
            "kubernetes.io/config.source": "http",
            "talos.dev/config-version": config_version.to_string(),
            "talos.dev/secrets-version": "1",
        });
        if self.name == Part::ApiServer.name() {
            annotations["talos.dev/config-file-version"] = json!("1");
        }
        json!({"labels": labels, "annotations": annotations})
    }
}

impl Kubelet {
    /// A Node's status, but for its conditions.
    pub fn node_status(&self) -> Value {
        let capacity = json!({"cpu": self.cpus.to_string(), "memory": format!("{}Ki", self.memory_bytes / 1024), "pods": "110"});
        json!({
            "capacity": capacity,
            "allocatable": capacity,
            "addresses": [{"type": "InternalIP", "address": self.address}, {"type": "Hostname", "address": self.name}],
            "nodeInfo": {
                "machineID": self.machine.simple().to_string(),
                "systemUUID": self.machine,
                "bootID": self.boot_id,
                "kernelVersion": self.kernel,
                "osImage": self.os_image,
                "containerRuntimeVersion": "containerd://2.1.5",
                "kubeletVersion": self.version,
                "kubeProxyVersion": "",
                "operatingSystem": "linux",
                "architecture": "amd64",
            },
        })
    }
}

pub(super) fn typed(resource: &Resource, mut object: Value) -> Value {
    object["apiVersion"] = json!(resource.api_version);
    object["kind"] = json!(resource.name);
    object
}

/// `None` for a kind that kubectl is left to print by itself.
pub(super) fn table(kind: Kind, objects: &[Value]) -> Option<Value> {
    let (columns, cells): ([&str; 4], fn(&Value) -> Value) = match kind {
        Kind::Node => (["Name", "Status", "Roles", "Version"], node_cells),
        Kind::Pod => (["Name", "Ready", "Status", "Node"], pod_cells),
        _ => return None,
    };
    let columns = columns.map(
        |name| json!({"name": name, "type": "string", "format": if name == "Name" { "name" } else { "" }}),
    );
    let rows = objects.iter().map(|object| {
        let partial = json!({"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": object["metadata"]});
        json!({"cells": cells(object), "object": partial})
    });
    let rows: Value = rows.collect();
    Some(
        json!({"apiVersion": "meta.k8s.io/v1", "kind": "Table", "metadata": {}, "columnDefinitions": columns, "rows": rows}),
    )
}

fn node_cells(node: &Value) -> Value {
    let ready = if is_ready(node) { "Ready" } else { "NotReady" };
    let cordon = if node["spec"]["unschedulable"] == true { ",SchedulingDisabled" } else { "" };
    let role = node["metadata"]["labels"].get(CONTROL_PLANE).map_or("<none>", |_| "control-plane");
    json!([
        node["metadata"]["name"],
        format!("{ready}{cordon}"),
        role,
        node["status"]["nodeInfo"]["kubeletVersion"]
    ])
}

fn pod_cells(pod: &Value) -> Value {
    let status = match pod["status"]["phase"].as_str() {
        _ if pod["metadata"]["deletionTimestamp"].is_string() => Some("Terminating"),
        Some("Succeeded") => Some("Completed"),
        phase => phase,
    };
    let ready = if is_ready(pod) { "1/1" } else { "0/1" };
    json!([pod["metadata"]["name"], ready, status, pod["spec"]["nodeName"].as_str().unwrap_or("<none>")])
}

fn label_key(namespace: &str) -> &'static str {
    if namespace == SYSTEM { "k8s-app" } else { "app" }
}

fn metadata(namespace: Option<&str>, name: &str, stamp: Stamp) -> Value {
    let mut metadata = json!({
        "name": name,
        "uid": stamp.uid,
        "resourceVersion": stamp.revision.to_string(),
        "creationTimestamp": seconds(stamp.created),
    });
    if let Some(namespace) = namespace {
        metadata["namespace"] = json!(namespace);
    }
    metadata
}

fn seconds(time: Timestamp) -> String {
    format!("{time:.0}")
}
