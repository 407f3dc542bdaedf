//! A cluster's Nodes, pods and DaemonSets as last seen, kept up by watches and shown to the world.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use futures::StreamExt;
use serde_json::Value;
use tokio::sync::Notify;

use super::client::{CallError, Client};
use crate::guests::guest::Guest;
use crate::guests::shared::Shared;
use crate::guests::world::ClusterId;
use crate::journal::EventKind;
use crate::kubernetes::TALOS_CORDONED;
use crate::kubernetes::mirror::{text, uid};
use crate::lock;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Node,
    Pod,
    DaemonSet,
}

impl Kind {
    pub fn collection(self) -> &'static str {
        match self {
            Self::Node => "/api/v1/nodes",
            Self::Pod => "/api/v1/pods",
            Self::DaemonSet => "/apis/apps/v1/daemonsets",
        }
    }
}

pub struct Cache {
    shared: Shared,
    cluster: ClusterId,
    objects: Mutex<Objects>,
    pub changed: Notify,
}

/// By UID.
#[derive(Default)]
struct Objects {
    nodes: BTreeMap<String, Arc<Value>>,
    pods: BTreeMap<String, Arc<Value>>,
    daemon_sets: BTreeMap<String, Arc<Value>>,
    /// Deleted, or stopped by their kubelet. A late reply must not bring one back.
    gone: BTreeSet<String>,
}

impl Objects {
    fn of(&mut self, kind: Kind) -> &mut BTreeMap<String, Arc<Value>> {
        match kind {
            Kind::Node => &mut self.nodes,
            Kind::Pod => &mut self.pods,
            Kind::DaemonSet => &mut self.daemon_sets,
        }
    }
}

fn version(object: &Value) -> u64 {
    text(object, "/metadata/resourceVersion").parse().unwrap_or_default()
}

impl Cache {
    pub fn new(shared: Shared, cluster: ClusterId) -> Self {
        Self { shared, cluster, objects: Mutex::default(), changed: Notify::new() }
    }

    pub fn all(&self, kind: Kind) -> Vec<Arc<Value>> {
        lock(&self.objects).of(kind).values().cloned().collect()
    }

    /// Returns the version to watch from.
    pub async fn list(&self, client: &Client, kind: Kind) -> Result<String, CallError> {
        let list = client.get(kind.collection()).await?;
        let items = list["items"].as_array().map(Vec::as_slice).unwrap_or_default();
        self.edit(|objects| {
            objects.of(kind).retain(|known, _| items.iter().any(|item| uid(item) == known));
            items.iter().for_each(|item| self.store(objects, kind, item.clone()));
        });
        Ok(text(&list, "/metadata/resourceVersion").into())
    }

    /// Returns when the watch ends.
    pub async fn watch(&self, client: &Client, kind: Kind, since: &str) -> Result<(), CallError> {
        let mut events = client.watch(kind.collection(), since).await?;
        while let Some(mut event) = events.next().await {
            let object = event["object"].take();
            match text(&event, "/type") {
                "ADDED" | "MODIFIED" => self.edit(|objects| self.store(objects, kind, object)),
                "DELETED" => self.edit(|objects| {
                    objects.of(kind).remove(uid(&object));
                    objects.gone.insert(uid(&object).into());
                }),
                _ => break,
            }
        }
        Ok(())
    }

    /// Also for the reply to a write, which can come before the watch's news of it, or after newer news.
    pub fn put(&self, kind: Kind, object: Value) {
        self.edit(|objects| {
            if !objects.gone.contains(uid(&object)) {
                self.store(objects, kind, object);
            }
        });
    }

    /// Before the pod is deleted, so that no client can see it gone while the referee still sees it there.
    pub fn stop_pod(&self, pod: &Value) {
        self.edit(|objects| objects.gone.extend([uid(pod).into()]));
    }

    fn store(&self, objects: &mut Objects, kind: Kind, object: Value) {
        let known = objects.of(kind).get(uid(&object));
        if known.is_some_and(|known| version(known) >= version(&object)) {
            return;
        }
        if let Some(known) = known.filter(|_| kind == Kind::Node) {
            self.note_cordon(known, &object);
        }
        objects.of(kind).insert(uid(&object).into(), Arc::new(object));
    }

    fn note_cordon(&self, before: &Value, after: &Value) {
        let by_talos =
            [before, after].iter().any(|node| node["metadata"]["annotations"][TALOS_CORDONED].is_string());
        let detail = match [before, after].map(|node| node["spec"]["unschedulable"] == true) {
            [false, true] if !by_talos => "cordon",
            [true, false] if !by_talos => "uncordon",
            _ => return,
        };
        self.shared
            .read(|world| world.journal.event(EventKind::Write, text(after, "/metadata/name"), detail));
    }

    fn edit(&self, change: impl FnOnce(&mut Objects)) {
        let mut objects = lock(&self.objects);
        change(&mut objects);
        self.shared.update(|world| {
            let kubelets: Vec<_> = world.guests_of(self.cluster).filter_map(Guest::kubelet).collect();
            let pods = objects.pods.iter().filter(|(uid, _)| !objects.gone.contains(*uid));
            if let Some(cluster) = world.clusters.get_mut(&self.cluster) {
                for set in objects.daemon_sets.values() {
                    cluster.kubernetes.note_daemon_set(text(set, "/metadata/name"));
                }
                let nodes = objects.nodes.values().map(Arc::as_ref);
                cluster.kubernetes.reflect(nodes, pods.map(|(_, pod)| pod.as_ref()), &kubelets);
            }
        });
        self.changed.notify_one();
    }
}
