//! Nodes, and the cordon that we can tell from anyone else's.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use kube::api::{Api, DeleteParams, ListParams, Patch, PatchParams, Preconditions};
use quorate_core::desired::{Taint, TaintEffect};
use quorate_core::ids::{BootId, NodeName};
use serde_json::{Value, json};

use super::{Error, Kubernetes, READ_LIMIT, Result, WRITE_LIMIT};

/// A kubelet's status report changes the node's version too, but only every few seconds.
const PATCH_ATTEMPTS: usize = 5;

const EFFECTS: [TaintEffect; 3] =
    [TaintEffect::NoSchedule, TaintEffect::PreferNoSchedule, TaintEffect::NoExecute];

#[derive(Debug, Clone, PartialEq)]
pub struct Node {
    /// Not a [`NodeName`]: nodes that are not ours may have names that we would refuse.
    pub name: String,
    /// False also when the condition is unknown.
    pub ready: bool,
    pub unschedulable: bool,
    pub annotations: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
    /// Its first internal one.
    pub address: Option<Ipv4Addr>,
    pub boot_id: Option<BootId>,
    pub kubelet_version: Option<String>,
    /// Everyone's, but for any with an effect that is newer than this release.
    pub taints: Vec<Taint>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cordon {
    /// The node is cordoned and carries our annotation, now or from before.
    Ours,
    /// Someone else had cordoned it, and it was left as it was.
    Theirs,
    NoSuchNode,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Uncordon {
    Lifted,
    /// The node does not carry our annotation, and was left as it was, cordoned or not.
    NotOurs,
    NoSuchNode,
}

impl Kubernetes {
    pub async fn nodes(&self) -> Result<Vec<Node>> {
        let list = |client| async { Api::<core::Node>::all(client).list(&ListParams::default()).await };
        Ok(self.call("list nodes", READ_LIMIT, list).await?.items.into_iter().map(Node::from).collect())
    }

    /// Cordons and annotates in one write, so no crash leaves a cordon that we would not know as ours.
    pub async fn cordon(&self, node: &NodeName, key: &str, value: &str) -> Result<Cordon> {
        let decide = |node: &core::Node| match (is_unschedulable(node), node.annotations().get(key)) {
            (true, None) => (Cordon::Theirs, None),
            (true, Some(old)) if old == value => (Cordon::Ours, None),
            _ => (Cordon::Ours, Some(patch(true, key, Some(value)))),
        };
        Ok(self.update(&format!("cordon {node}"), node, decide).await?.unwrap_or(Cordon::NoSuchNode))
    }

    pub async fn uncordon(&self, node: &NodeName, key: &str) -> Result<Uncordon> {
        let decide = |node: &core::Node| match node.annotations().get(key) {
            Some(_) => (Uncordon::Lifted, Some(patch(false, key, None))),
            None => (Uncordon::NotOurs, None),
        };
        Ok(self.update(&format!("uncordon {node}"), node, decide).await?.unwrap_or(Uncordon::NoSuchNode))
    }

    /// A taint is known by its key and effect, so one in `add` replaces one with another value. The rest stay
    /// as they are. Nothing is written if that changes nothing, or if there is no such node.
    pub async fn set_taints(&self, node: &NodeName, add: &[Taint], remove: &[Taint]) -> Result<()> {
        let decide = |node: &core::Node| {
            let old = node.spec.as_ref().and_then(|spec| spec.taints.as_deref()).unwrap_or_default();
            let new = retainted(old, add, remove);
            ((), (new != old).then(|| json!({"spec": {"taints": new}})))
        };
        self.update(&format!("change the taints of {node}"), node, decide).await.map(drop)
    }

    /// `None` removes a label. Others are left as they are.
    pub async fn set_labels(&self, node: &NodeName, labels: &BTreeMap<String, Option<String>>) -> Result<()> {
        let decide = |_: &core::Node| ((), Some(json!({"metadata": {"labels": labels}})));
        self.update(&format!("change the labels of {node}"), node, decide).await.map(drop)
    }

    /// Succeeds also if there is no such node. A kubelet that still runs may register it again.
    pub async fn delete_node(&self, name: &NodeName) -> Result<()> {
        let action = format!("delete the node {name}");
        let get = |client| async { Api::<core::Node>::all(client).get_opt(name.as_str()).await };
        let Some(node) = self.call(&action, READ_LIMIT, get).await? else { return Ok(()) };
        // A request that arrives late must not take a successor of the same name.
        let this_one =
            DeleteParams::default().preconditions(Preconditions { uid: node.uid(), resource_version: None });
        let delete = |client| async { Api::<core::Node>::all(client).delete(name.as_str(), &this_one).await };
        match self.call(&action, WRITE_LIMIT, delete).await {
            Err(Error::Refused { code: 404 | 409, .. }) => Ok(()),
            result => result.map(drop),
        }
    }

    /// Reads the node, and sends what `decide` asks for only if the node has not changed meanwhile.
    /// `None` when there is no such node.
    async fn update<T>(
        &self,
        action: &str,
        name: &NodeName,
        decide: impl Fn(&core::Node) -> (T, Option<Value>),
    ) -> Result<Option<T>> {
        for _ in 0..PATCH_ATTEMPTS {
            let get = |client| async { Api::<core::Node>::all(client).get_opt(name.as_str()).await };
            let Some(node) = self.call(action, READ_LIMIT, get).await? else { return Ok(None) };
            let version = node.metadata.resource_version.clone();
            let (outcome, patch) = decide(&node);
            let Some(mut patch) = patch else { return Ok(Some(outcome)) };
            patch["metadata"]["resourceVersion"] = json!(version);
            let patch = Patch::Merge(patch);
            let send = |client| async {
                Api::<core::Node>::all(client).patch(name.as_str(), &PatchParams::default(), &patch).await
            };
            match self.call(action, WRITE_LIMIT, send).await {
                Err(Error::Refused { code: 404 | 409, .. }) => {}
                result => return result.map(|_| Some(outcome)),
            }
        }
        Err(Error::Contended { action: action.to_owned() })
    }
}

fn patch(unschedulable: bool, key: &str, value: Option<&str>) -> Value {
    json!({"metadata": {"annotations": {key: value}}, "spec": {"unschedulable": unschedulable}})
}

fn is_unschedulable(node: &core::Node) -> bool {
    node.spec.as_ref().and_then(|spec| spec.unschedulable).unwrap_or(false)
}

fn effect_name(effect: TaintEffect) -> &'static str {
    match effect {
        TaintEffect::NoSchedule => "NoSchedule",
        TaintEffect::PreferNoSchedule => "PreferNoSchedule",
        TaintEffect::NoExecute => "NoExecute",
    }
}

fn read_taint(taint: &core::Taint) -> Option<Taint> {
    let effect = EFFECTS.into_iter().find(|effect| effect_name(*effect) == taint.effect)?;
    Some(Taint { key: taint.key.clone(), value: taint.value.clone().unwrap_or_default(), effect })
}

fn retainted(old: &[core::Taint], add: &[Taint], remove: &[Taint]) -> Vec<core::Taint> {
    let is =
        |taint: &core::Taint, ours: &Taint| taint.key == ours.key && taint.effect == effect_name(ours.effect);
    let is_in = |taint: &core::Taint, list: &[Taint]| list.iter().any(|ours| is(taint, ours));
    let mut taints = old.to_vec();
    taints.retain(|taint| is_in(taint, add) || !is_in(taint, remove));
    for ours in add {
        let value = Some(ours.value.clone()).filter(|value| !value.is_empty());
        match taints.iter_mut().find(|taint| is(taint, ours)) {
            Some(taint) if taint.value.as_deref().unwrap_or_default() == ours.value => {}
            Some(taint) => taint.value = value,
            None => taints.push(core::Taint {
                key: ours.key.clone(),
                effect: effect_name(ours.effect).to_owned(),
                value,
                time_added: None,
            }),
        }
    }
    taints
}

impl From<core::Node> for Node {
    fn from(node: core::Node) -> Self {
        let unschedulable = is_unschedulable(&node);
        let taints = node.spec.and_then(|spec| spec.taints).unwrap_or_default();
        let status = node.status.unwrap_or_default();
        let system = status.node_info.unwrap_or_default();
        Self {
            labels: node.metadata.labels.unwrap_or_default(),
            name: node.metadata.name.unwrap_or_default(),
            ready: status.conditions.iter().flatten().any(|is| is.type_ == "Ready" && is.status == "True"),
            unschedulable,
            taints: taints.iter().filter_map(read_taint).collect(),
            annotations: node.metadata.annotations.unwrap_or_default(),
            address: status
                .addresses
                .iter()
                .flatten()
                .filter(|it| it.type_ == "InternalIP")
                .find_map(|it| it.address.parse().ok()),
            boot_id: system.boot_id.parse().ok(),
            kubelet_version: Some(system.kubelet_version).filter(|version| !version.is_empty()),
        }
    }
}
