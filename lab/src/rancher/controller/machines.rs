//! A registered node's Machine, and the RKEBootstrap of the same name.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Objects, RKE, Round, condition, ensure, is_deleting, name_of, owner, path};
use crate::guests::world::World;
use crate::kubernetes::mirror::text;
use crate::rancher::installer::Enrolment;
use crate::rancher::{Downstream, Report, Standing};
use crate::real::CallError;

pub(super) const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";
const FINALIZER: &str = "machine.cluster.x-k8s.io";
const ETCD_HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/rke-bootstrap-cleanup";
const SKIP_DRAIN: &str = "machine.cluster.x-k8s.io/exclude-node-draining";
const SKIP_HOOK: &str = "rke.cattle.io/etcd-force-remove";

impl Enrolment {
    pub(in crate::rancher) fn machine_labels(&self, cluster: &str) -> BTreeMap<String, String> {
        let flag = |is_set| if is_set { "true" } else { "" };
        let own = [
            (CLUSTER_NAME, cluster),
            ("cluster.x-k8s.io/control-plane", flag(self.server)),
            ("rke.cattle.io/cluster-name", cluster),
            ("rke.cattle.io/control-plane-role", flag(self.server)),
            ("rke.cattle.io/etcd-role", flag(self.server)),
            ("rke.cattle.io/worker-role", flag(self.worker)),
            ("rke.cattle.io/machine-id", &self.id),
            ("rke.cattle.io/node-name", &self.node_name),
        ];
        let own =
            own.into_iter().filter(|(_, value)| !value.is_empty()).map(|(key, it)| (key.into(), it.into()));
        self.labels.clone().into_iter().chain(own).collect()
    }
}

fn named<'a>(objects: &'a [Value], namespace: &str, name: &str) -> Option<&'a Value> {
    objects.iter().find(|it| name_of(it) == name && text(it, "/metadata/namespace") == namespace)
}

impl World {
    pub(super) fn take_in_machines(&mut self, cluster: &mut Downstream, objects: &Objects) {
        cluster.machines.retain(|name, machine| {
            let Some(object) = named(&objects.machines, &cluster.namespace, name) else {
                return machine.uid.is_none() && !cluster.deleting;
            };
            machine.uid = Some(text(object, "/metadata/uid").into());
            machine.skips_drain = object["metadata"]["annotations"][SKIP_DRAIN].is_string();
            machine.skips_etcd_hook = named(&objects.bootstraps, &cluster.namespace, name)
                .is_some_and(|bootstrap| bootstrap["metadata"]["annotations"][SKIP_HOOK] == "true");
            if is_deleting(object) && !std::mem::replace(&mut machine.deleting, true) && !cluster.deleting {
                self.judge_machine_deletion(machine.disk);
            }
            true
        });
        // Or a round would make the object again.
        cluster.report.machines.retain(|name, _| cluster.machines.contains_key(name));
    }
}

impl Round<'_> {
    pub(super) async fn tend_machines(
        &self,
        cluster: &Value,
        report: &Report,
        objects: &Objects,
    ) -> Result<(), CallError> {
        let namespace = text(cluster, "/metadata/namespace");
        let mut outcome = Ok(());
        for (name, standing) in &report.machines {
            let step = match named(&objects.machines, namespace, name) {
                None => ensure(self.client, &self.machine(cluster, name, &standing.enrolment)).await,
                Some(machine) if standing.released => self.release_machine(machine).await,
                Some(machine) if named(&objects.bootstraps, namespace, name).is_none() => {
                    ensure(self.client, &bootstrap(machine)).await
                }
                Some(machine) => self.post_status(machine, status(machine, standing)).await,
            };
            outcome = outcome.and(step);
        }
        outcome
    }

    /// Returns whether none is left.
    pub(super) async fn delete_machines(
        &self,
        cluster: &Value,
        report: &Report,
        objects: &Objects,
    ) -> Result<bool, CallError> {
        let namespace = text(cluster, "/metadata/namespace");
        for machine in report.machines.keys().filter_map(|name| named(&objects.machines, namespace, name)) {
            match is_deleting(machine) {
                true => self.release_machine(machine).await?,
                false => self.client.delete(&path(machine), None).await?,
            }
        }
        Ok(report.machines.is_empty())
    }

    async fn release_machine(&self, machine: &Value) -> Result<(), CallError> {
        self.client.delete(&path(&bootstrap(machine)), None).await?;
        self.release(machine, &[FINALIZER]).await
    }

    fn machine(&self, cluster: &Value, name: &str, enrolment: &Enrolment) -> Value {
        let api = self.release.machine_api();
        let reference = |kind: &str| match api.ends_with("v1beta1") {
            true => {
                json!({"apiVersion": RKE, "kind": kind, "name": name, "namespace": cluster["metadata"]["namespace"]})
            }
            false => json!({"apiGroup": "rke.cattle.io", "kind": kind, "name": name}),
        };
        let hook: Value =
            enrolment.server.then_some((ETCD_HOOK, "rke-bootstrap-controller")).into_iter().collect();
        json!({
            "apiVersion": api,
            "kind": "Machine",
            "metadata": {
                "name": name, "namespace": cluster["metadata"]["namespace"], "finalizers": [FINALIZER],
                "labels": enrolment.machine_labels(name_of(cluster)), "annotations": hook,
            },
            "spec": {
                "clusterName": name_of(cluster),
                "bootstrap": {"configRef": reference("RKEBootstrap")},
                "infrastructureRef": reference("CustomMachine"),
            },
        })
    }
}

fn bootstrap(machine: &Value) -> Value {
    let metadata = &machine["metadata"];
    json!({
        "apiVersion": RKE,
        "kind": "RKEBootstrap",
        "metadata": {
            "name": metadata["name"], "namespace": metadata["namespace"], "labels": metadata["labels"],
            "ownerReferences": owner(machine),
        },
        "spec": {"clusterName": machine["spec"]["clusterName"]},
    })
}

fn status(machine: &Value, standing: &Standing) -> Value {
    let phase = match &standing.node {
        _ if is_deleting(machine) => "Deleting",
        Some(_) => "Running",
        None => "Provisioning",
    };
    let Some(node) = &standing.node else {
        let waiting = Some(("False", "WaitingForNodeRef", "waiting for node ref"));
        return json!({"phase": phase, "conditions": [condition("NodeHealthy", waiting)]});
    };
    let reference = match text(machine, "/apiVersion").ends_with("v1beta1") {
        true => json!({"apiVersion": "v1", "kind": "Node", "name": node.name}),
        false => json!({"name": node.name}),
    };
    json!({
        "phase": phase,
        "nodeRef": reference,
        "nodeInfo": {"kubeletVersion": node.version},
        "addresses": [{"type": "InternalIP", "address": node.address}, {"type": "Hostname", "address": node.name}],
        "conditions": [condition("NodeHealthy", node.trouble.map(|(reason, message)| ("False", reason, message)))],
    })
}
