//! What a kubelet says of a pod. No container runs.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::node::{now, owner};
use crate::kubernetes::mirror::{is_deleting, text};
use crate::kubernetes::{Kubelet, StaticPod};

pub const SYSTEM_PODS: &str = "/api/v1/namespaces/kube-system/pods";
const MIRROR: &str = "kubernetes.io/config.mirror";

pub fn path(pod: &Value) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", text(pod, "/metadata/namespace"), text(pod, "/metadata/name"))
}

pub fn is_mirror(pod: &Value) -> bool {
    pod["metadata"]["annotations"][MIRROR].is_string()
}

pub fn is_finished(pod: &Value) -> bool {
    matches!(text(pod, "/status/phase"), "Succeeded" | "Failed")
}

/// A Job's pod does its work and ends, and so does a pod that is a Helm hook.
pub fn runs_once(pod: &Value) -> bool {
    let is_hook = pod["metadata"]["annotations"]["helm.sh/hook"].is_string();
    text(pod, "/metadata/ownerReferences/0/kind") == "Job"
        || (is_hook && pod["spec"]["restartPolicy"] != "Always")
}

fn containers<'a>(pod: &'a Value, list: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    pod["spec"][list].as_array().into_iter().flatten()
}

pub fn has_broken_image(pod: &Value) -> bool {
    let mut all = containers(pod, "initContainers").chain(containers(pod, "containers"));
    all.any(|container| text(container, "/image").contains("broken"))
}

pub fn waits_for(pod: &Value, reason: &str) -> bool {
    text(pod, "/status/containerStatuses/0/state/waiting/reason") == reason
}

pub fn waiting(pod: &Value, reason: &str) -> Value {
    let state = |container: &Value| match reason {
        "ImagePullBackOff" => {
            let message = format!("Back-off pulling image {}", container["image"]);
            json!({"waiting": {"reason": reason, "message": message}})
        }
        _ => json!({"waiting": {"reason": reason}}),
    };
    idle(pod, "Pending", state)
}

/// The status of a pod none of whose containers runs.
fn idle(pod: &Value, phase: &str, state: impl Fn(&Value) -> Value) -> Value {
    let describe = |container: &Value| {
        json!({
            "name": container["name"], "image": container["image"], "imageID": "", "ready": false,
            "started": false, "restartCount": 0, "state": state(container),
        })
    };
    let statuses: Value = containers(pod, "containers").map(describe).collect();
    json!({"phase": phase, "containerStatuses": statuses, "conditions": conditions(false)})
}

/// Talos's own drain leaves alone what has no controller, as well as what every drain does.
pub fn talos_evicts(pod: &Value) -> bool {
    let owner = text(pod, "/metadata/ownerReferences/0/kind");
    !["", "DaemonSet", "Node"].contains(&owner) && !is_deleting(pod) && !is_finished(pod)
}

/// Whether its containers were started in this boot of its node.
pub fn was_started_by(pod: &Value, kubelet: &Kubelet) -> bool {
    text(pod, "/status/containerStatuses/0/containerID") == container_id(kubelet)
}

fn container_id(kubelet: &Kubelet) -> String {
    format!("containerd://{}", kubelet.boot_id.simple())
}

pub fn mirror(node: &Value, kubelet: &Kubelet, pod: &StaticPod) -> Value {
    let mut metadata =
        pod.metadata(&hex::encode(Sha256::digest(format!("{} {:?}", pod.image, pod.config_version))));
    metadata["name"] = json!(format!("{}-{}", pod.name, kubelet.name));
    metadata["ownerReferences"] = owner(node);
    let spec = json!({
        "nodeName": kubelet.name,
        "hostNetwork": true,
        "tolerations": [{"operator": "Exists"}],
        "containers": [{"name": pod.name, "image": pod.image}],
    });
    json!({"metadata": metadata, "spec": spec})
}

pub fn is_same_mirror(pod: &Value, wanted: &Value) -> bool {
    pod["metadata"]["annotations"][MIRROR] == wanted["metadata"]["annotations"][MIRROR]
        && pod["metadata"]["ownerReferences"][0]["uid"] == wanted["metadata"]["ownerReferences"][0]["uid"]
}

pub fn running(pod: &Value, kubelet: &Kubelet, ready: bool) -> Value {
    let describe = |container: &Value| {
        json!({
            "name": container["name"], "image": container["image"], "imageID": "", "containerID": container_id(kubelet),
            "ready": ready, "started": true, "restartCount": 0, "state": {"running": {"startedAt": now()}},
        })
    };
    let containers: Value = containers(pod, "containers").map(describe).collect();
    json!({"phase": "Running", "startTime": now(), "containerStatuses": containers, "conditions": conditions(ready)})
}

pub fn succeeded(pod: &Value) -> Value {
    idle(
        pod,
        "Succeeded",
        |_| json!({"terminated": {"exitCode": 0, "reason": "Completed", "finishedAt": now()}}),
    )
}

pub fn not_ready() -> Value {
    json!({"conditions": conditions(false)})
}

fn conditions(ready: bool) -> Value {
    let status = if ready { "True" } else { "False" };
    let condition = |kind| json!({"type": kind, "status": status, "lastTransitionTime": now()});
    json!([condition("ContainersReady"), condition("Ready")])
}
