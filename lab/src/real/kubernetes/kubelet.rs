//! Every kubelet of one cluster. A round compares the objects with the machines, and writes what differs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use serde_json::{Value, json};
use tokio::time::Instant;
use uuid::Uuid;

use super::cache::{Cache, Kind};
use super::client::{CallError, Client};
use super::{node, pod};
use crate::guests::guest::Guest;
use crate::guests::world::{ClusterId, World};
use crate::kubernetes::mirror::{self, is_deleting, is_ready, text, uid};
use crate::kubernetes::{Kubelet, Marks};
use crate::talos::components::Part;

const LEASE_PERIOD: Duration = Duration::from_secs(10);

/// How long a pod takes to start, and to stop. Long enough for a budget to bite, and for a drain to wait.
const POD_DELAY: Duration = Duration::from_millis(500);

/// A cluster's machines that are up, by name. `None` while only the kubelet is down, which its pods outlive.
pub type Machines = BTreeMap<String, Option<Machine>>;

pub struct Machine {
    kubelet: Kubelet,
    has_cni: bool,
    has_registered: bool,
    draining: bool,
}

impl Machine {
    pub fn all(world: &World, cluster: ClusterId) -> Machines {
        let up = world.guests_of(cluster).filter(|node| node.is_serving() && !node.is_stopping());
        up.map(|node| (node.hostname(), Self::of(world, node))).collect()
    }

    fn of(world: &World, node: &dyn Guest) -> Option<Self> {
        let (kubernetes, mut kubelet) = (&world.cluster_of(node)?.kubernetes, node.kubelet()?);
        for pod in kubelet.static_pods.iter_mut().filter(|pod| pod.name == Part::ApiServer.name()) {
            pod.ready &= node.api_server().map(|it| it.instance)
                == node.run().and_then(|run| run.processes.api_server);
        }
        let (has_cni, has_registered) = (kubernetes.has_cni(), kubernetes.has_registered(&kubelet));
        Some(Self { kubelet, has_cni, has_registered, draining: node.is_draining() })
    }

    fn can_ready(&self, pod: &Value) -> bool {
        if pod::is_mirror(pod) {
            let container = &pod["spec"]["containers"][0];
            let mut static_pods = self.kubelet.static_pods.iter();
            return static_pods
                .any(|it| it.ready && container["name"] == it.name && container["image"] == it.image);
        }
        true
    }

    /// Why a pod's containers cannot start.
    fn obstacle(&self, pod: &Value) -> Option<&'static str> {
        if !self.has_cni && pod["spec"]["hostNetwork"] != true {
            return Some("ContainerCreating");
        }
        pod::has_broken_image(pod).then_some("ImagePullBackOff")
    }
}

/// What the kubelets remember from round to round.
#[derive(Default)]
pub struct Kubelets {
    /// By the Node's UID. Talos looks at its Node again only after a boot, or when it wants something else.
    configured: BTreeMap<String, (Uuid, Value)>,
    /// By the Node's UID. A Node that is not here has had no kubelet of ours.
    leases: BTreeMap<String, Instant>,
    /// When each pod, by UID, began to start or to stop.
    starting: BTreeMap<String, Instant>,
    stopping: BTreeMap<String, Instant>,
}

pub struct Round<'a> {
    pub client: &'a Client,
    pub cache: &'a Cache,
    pub memory: &'a mut Kubelets,
}

impl Round<'_> {
    /// Whatever fails is tried again in the next round.
    pub async fn run(&mut self, machines: &Machines) {
        let (nodes, pods) = (self.cache.all(Kind::Node), self.cache.all(Kind::Pod));
        let exists = |known: &String, _: &mut Instant| pods.iter().any(|pod| uid(pod) == known);
        self.memory.starting.retain(exists);
        self.memory.stopping.retain(exists);
        // Pods first: a Node must not be Ready in a new boot while its pods still are from the old one.
        for pod in &pods {
            match machines.get(text(pod, "/spec/nodeName")) {
                Some(Some(machine)) => note(self.tend_pod(pod, machine).await),
                None if is_ready(pod) => note(self.post_status(Kind::Pod, pod, pod::not_ready()).await),
                _ => {}
            }
        }
        for node in nodes.iter().filter(|node| !machines.contains_key(text(node, "/metadata/name"))) {
            if let Some(status) = node::silence(node).filter(|_| self.memory.leases.contains_key(uid(node))) {
                note(self.post_status(Kind::Node, node, status).await);
            }
        }
        for machine in machines.values().flatten() {
            let node = nodes.iter().find(|node| text(node, "/metadata/name") == machine.kubelet.name);
            note(self.tend_node(node.map(Arc::as_ref), machine, &pods).await);
        }
    }

    /// Plays RKE2's controllers, by the name of the Node.
    pub async fn mark(&self, marks: BTreeMap<String, Marks>) {
        for node in self.cache.all(Kind::Node) {
            let Some(Marks { labels, annotations, voter }) = marks.get(text(&node, "/metadata/name")) else {
                continue;
            };
            let patch =
                json!({"metadata": {"uid": uid(&node), "labels": labels, "annotations": annotations}});
            note(
                self.client
                    .merge(&node_path(&node), &patch)
                    .await
                    .map(|node| self.cache.put(Kind::Node, node)),
            );
            if let Some(reason) = voter {
                note(
                    self.post_status(
                        Kind::Node,
                        &node,
                        json!({"conditions": [mirror::voter_condition(reason)]}),
                    )
                    .await,
                );
            }
        }
    }

    async fn tend_node(
        &mut self,
        node: Option<&Value>,
        machine: &Machine,
        pods: &[Arc<Value>],
    ) -> Result<(), CallError> {
        let kubelet = &machine.kubelet;
        let Some(node) = node else {
            if !machine.has_registered {
                let node = self.client.create(Kind::Node.collection(), &node::registration(kubelet)).await?;
                self.cache.put(Kind::Node, node);
            }
            return Ok(());
        };
        self.configure(node, machine).await?;
        if self.memory.leases.get(uid(node)).is_none_or(|renewed| renewed.elapsed() > LEASE_PERIOD) {
            self.renew_lease(node, &kubelet.name).await?;
        }
        if let Some(status) = node::status(node, kubelet, machine.has_cni) {
            self.post_status(Kind::Node, node, status).await?;
        }
        for static_pod in &kubelet.static_pods {
            let wanted = pod::mirror(node, kubelet, static_pod);
            let name = &wanted["metadata"]["name"];
            match pods.iter().find(|pod| pod::is_mirror(pod) && pod["metadata"]["name"] == *name) {
                Some(pod) if pod::is_same_mirror(pod, &wanted) => {}
                Some(pod) => self.delete(pod).await?,
                None => self.cache.put(Kind::Pod, self.client.create(pod::SYSTEM_PODS, &wanted).await?),
            }
        }
        Ok(())
    }

    async fn configure(&mut self, node: &Value, machine: &Machine) -> Result<(), CallError> {
        let wishes = (machine.kubelet.boot_id, json!(machine.kubelet.wishes()));
        if self.memory.configured.get(uid(node)) != Some(&wishes)
            && let Some(wanted) = mirror::configured(node, &machine.kubelet)
        {
            self.cache.put(Kind::Node, self.client.replace(&node_path(node), &wanted).await?);
            self.memory.configured.insert(uid(node).into(), wishes);
        }
        if machine.draining && node["spec"]["unschedulable"] != true {
            self.cache.put(Kind::Node, self.client.merge(&node_path(node), &node::cordon()).await?);
        }
        Ok(())
    }

    async fn renew_lease(&mut self, node: &Value, name: &str) -> Result<(), CallError> {
        let lease = node::lease(node);
        match self.client.merge(&format!("{}/{name}", node::LEASES), &lease).await {
            Err(error) if error.is(StatusCode::NOT_FOUND) => self.client.create(node::LEASES, &lease).await,
            outcome => outcome,
        }?;
        self.memory.leases.insert(uid(node).into(), Instant::now());
        Ok(())
    }

    async fn tend_pod(&mut self, pod: &Value, machine: &Machine) -> Result<(), CallError> {
        let has_waited = |since: &mut BTreeMap<String, Instant>| {
            since.entry(uid(pod).into()).or_insert_with(Instant::now).elapsed() >= POD_DELAY
        };
        let kubelet = &machine.kubelet;
        if is_deleting(pod) {
            // With no grace left, only a finalizer keeps it.
            let is_ours_to_end = pod["metadata"]["deletionGracePeriodSeconds"] != 0;
            return if is_ours_to_end && has_waited(&mut self.memory.stopping) {
                self.delete(pod).await
            } else {
                Ok(())
            };
        }
        if machine.draining && pod::talos_evicts(pod) {
            let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod["metadata"]["name"]}});
            return self.client.create(&format!("{}/eviction", pod::path(pod)), &eviction).await.map(drop);
        }
        let status = if pod::is_finished(pod) {
            return Ok(());
        } else if let Some(reason) = machine.obstacle(pod) {
            if pod::waits_for(pod, reason) {
                return Ok(());
            }
            pod::waiting(pod, reason)
        } else if !pod::was_started_by(pod, kubelet) {
            self.memory.starting.insert(uid(pod).into(), Instant::now());
            pod::running(pod, kubelet, false)
        } else if is_ready(pod) == machine.can_ready(pod) || !has_waited(&mut self.memory.starting) {
            return Ok(());
        } else if pod::runs_once(pod) {
            pod::succeeded(pod)
        } else {
            pod::running(pod, kubelet, machine.can_ready(pod))
        };
        self.post_status(Kind::Pod, pod, status).await
    }

    async fn delete(&self, pod: &Value) -> Result<(), CallError> {
        self.cache.stop_pod(pod);
        self.client.delete(&pod::path(pod), Some(&pod["metadata"]["uid"])).await
    }

    async fn post_status(&self, kind: Kind, object: &Value, status: Value) -> Result<(), CallError> {
        let path = if kind == Kind::Node { node_path(object) } else { pod::path(object) };
        self.cache.put(kind, self.client.merge_status(&path, &object["metadata"]["uid"], status).await?);
        Ok(())
    }
}

fn node_path(node: &Value) -> String {
    format!("{}/{}", Kind::Node.collection(), text(node, "/metadata/name"))
}

/// Conflicts, budgets and a control plane that is going down are all in a day's work. An invalid object is not.
fn note(outcome: Result<(), CallError>) {
    match outcome {
        Err(error) if error.is(StatusCode::BAD_REQUEST) || error.is(StatusCode::UNPROCESSABLE_ENTITY) => {
            tracing::warn!("a kubelet's write was refused: {error}");
        }
        Err(error) => tracing::debug!("a kubelet's write has failed: {error}"),
        Ok(()) => {}
    }
}
