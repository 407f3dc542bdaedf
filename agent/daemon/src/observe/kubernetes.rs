//! A cluster's Nodes and pods.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use jiff::Timestamp;
use quorate_clients::kubernetes::{self, Kubernetes};
use quorate_clients::rancher::Rancher;
use quorate_clients::secrets::kubernetes_admin;
use quorate_core::check::Check;
use quorate_core::desired::Endpoint;
use quorate_core::ids::NodeName;
use quorate_core::observed::{ComponentPod, Cordon, Etcd, Fact, Guest, KubernetesNode, Node, Pod, PodKind};
use quorate_core::render::talos::Component;
use quorate_core::secrets::ClusterSecrets;

use super::{CREDENTIAL_LIFE, others};

const SILENT: &str = "the Kubernetes API does not answer";

/// Marks a cordon as ours.
pub const CORDON_ANNOTATION: &str = "quorate/cordoned";

/// Dials the control planes themselves: the endpoint may be a VIP on the very node that is rebooting. A cluster
/// whose CA is not ours is reached through its `rancher`.
pub async fn nodes(
    seen: &BTreeMap<NodeName, Node>,
    secrets: Option<&ClusterSecrets>,
    rancher: Option<&Rancher>,
) -> (Fact<BTreeMap<NodeName, KubernetesNode>>, Option<Kubernetes>) {
    let url = |node: &Node| match &node.guest {
        Fact::Present(Guest::Configured(system))
            if matches!(system.etcd, Fact::Present(Etcd::Healthy(_))) =>
        {
            Some(Endpoint::of_address(system.address).to_string())
        }
        _ => None,
    };
    let urls: Vec<String> = seen.values().filter_map(url).collect();
    let Some(secrets) = secrets.filter(|_| !urls.is_empty()) else { return (Fact::Absent, None) };
    let connect = async {
        match rancher {
            Some(rancher) => others::through(rancher).await,
            None if secrets.kubernetes().is_none() => {
                bail!("it is reached through Rancher, which does not answer")
            }
            None => Ok(Kubernetes::at(&urls, kubernetes_admin(secrets, Timestamp::now(), CREDENTIAL_LIFE)?)?),
        }
    };
    match async { list(connect.await?).await }.await {
        Ok((nodes, api)) => (Fact::Present(nodes), Some(api)),
        Err(error) => (Fact::Unknown(format!("{error:#}")), None),
    }
}

async fn list(api: Kubernetes) -> Result<(BTreeMap<NodeName, KubernetesNode>, Kubernetes)> {
    // Which error is told must not depend on which came first, or an outage would make a new status of every pass.
    let (nodes, pods) = tokio::join!(api.nodes(), api.control_plane_pods());
    let (nodes, pods) = (nodes?, pods?);
    let node = |node: kubernetes::Node| {
        let cordon = match (node.unschedulable, node.annotations.contains_key(CORDON_ANNOTATION)) {
            (false, false) => Cordon::None,
            (false, true) => Cordon::Lifted,
            (true, true) => Cordon::Ours,
            (true, false) => Cordon::Theirs,
        };
        let own = pods.iter().filter(|pod| pod.node == node.name);
        let components = own.filter_map(|pod| {
            let component =
                Component::ALL.into_iter().find(|component| component.to_string() == pod.component)?;
            Some((component, ComponentPod { version: pod.version(), ready: pod.ready, uid: pod.uid.clone() }))
        });
        let (components, version) = (components.collect(), node.kubelet_version.unwrap_or_default());
        let seen = KubernetesNode {
            ready: node.ready,
            cordon,
            boot: node.boot_id,
            version,
            taints: node.taints,
            labels: node.labels,
            components,
        };
        Some((node.name.parse().ok()?, seen))
    };
    Ok((nodes.into_iter().filter_map(node).collect(), api))
}

pub async fn check(api: Option<&Kubernetes>, check: &Check) -> Fact<Option<String>> {
    let Some(api) = api else { return Fact::Unknown(SILENT.to_owned()) };
    let objects =
        api.objects(&check.api_version, &check.kind, check.namespace.as_deref(), check.name.as_deref()).await;
    objects.map(|objects| check.failure(&objects)).into()
}

pub async fn pods(api: Option<&Kubernetes>, node: &NodeName) -> Fact<Vec<Pod>> {
    let Some(api) = api else { return Fact::Unknown(SILENT.to_owned()) };
    let pod = |pod: kubernetes::Pod| Pod {
        kind: match (pod.daemon_set || pod.mirror || pod.finished, pod.has_controller) {
            (true, _) => PodKind::Stays,
            (false, true) => PodKind::Managed,
            (false, false) => PodKind::Unmanaged,
        },
        namespace: pod.namespace,
        name: pod.name,
        uid: pod.uid,
        terminating: pod.terminating,
        budgets: pod.budgets.into_iter().map(|budget| budget.name).collect(),
    };
    api.pods_on(node).await.map(|pods| pods.into_iter().map(pod).collect()).into()
}
