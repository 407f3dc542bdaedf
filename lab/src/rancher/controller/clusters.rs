//! A provisioning Cluster: its ID, its tokens, its status and its end.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::setup::CREATOR;
use super::{
    MANAGEMENT, Objects, Round, condition, ensure, finalizers, is_deleting, name_of, namespace, owner, path,
};
use crate::guests::pki::Authority;
use crate::guests::random_uuid;
use crate::guests::world::World;
use crate::kubernetes::mirror::text;
use crate::rancher::{Downstream, Report, Server, Tokens, digest, installer};
use crate::real::CallError;

const FINALIZERS: [&str; 2] =
    ["wrangler.cattle.io/provisioning-cluster-remove", "wrangler.cattle.io/rke-cluster-remove"];
const TOKEN_SECRET: &str = "crt-token-default-token";
/// Stands for Rancher's ClusterIP. Nothing listens there, and a client that dials it stays on this machine.
const INTERNAL_URL: &str = "https://127.43.0.10";
static INTERNAL_CA: LazyLock<String> =
    LazyLock::new(|| Authority::generate("dynamiclistener-ca").map(|[ca, _]| ca).unwrap_or_default());

/// The planner is another controller, so `observedGeneration` moves this long before the conditions do.
const BEATS_TO_THE_PLANNER: u32 = 6;

fn id_of(cluster: &Value) -> String {
    format!("c-m-{:.8}", digest(text(cluster, "/metadata/uid")))
}

impl Downstream {
    fn new(cluster: &Value) -> Self {
        let token = || format!("{:.54}", digest(&random_uuid().to_string()));
        let api = format!("u-{:.10}:{}", token(), token());
        Self {
            id: id_of(cluster),
            name: name_of(cluster).into(),
            namespace: text(cluster, "/metadata/namespace").into(),
            spec: Value::Null,
            next_spec: None,
            tokens: Tokens { registration: token(), api, server: token(), agent: token() },
            deleting: false,
            machines: BTreeMap::new(),
            init: None,
            home: None,
            has_cilium: false,
            report: Report::default(),
        }
    }
}

impl World {
    pub(super) fn take_in(&mut self, objects: &Objects) {
        let mut known = std::mem::take(&mut self.rancher.clusters);
        for object in &objects.clusters {
            let mut cluster = known.remove(&id_of(object)).unwrap_or_else(|| Downstream::new(object));
            if *cluster.next_spec.as_ref().map_or(&cluster.spec, |(next, _)| next) != object["spec"] {
                cluster.next_spec =
                    Some((object["spec"].clone(), self.clock.after_beats(BEATS_TO_THE_PLANNER)));
            }
            if is_deleting(object) && !std::mem::replace(&mut cluster.deleting, true) {
                self.judge_cluster_deletion(&cluster.name);
            }
            self.take_in_machines(&mut cluster, objects);
            self.rancher.clusters.insert(cluster.id.clone(), cluster);
        }
    }
}

impl Round<'_> {
    pub(super) async fn tend_cluster(
        &self,
        cluster: &Value,
        objects: &Objects,
        server: &Server,
    ) -> Result<(), CallError> {
        let id = id_of(cluster);
        let known =
            |world: &World| world.rancher.clusters.get(&id).map(|it| (it.tokens.clone(), it.report.clone()));
        let Some((tokens, report)) = self.shared.read(known) else { return Ok(()) };
        let kubeconfig = kubeconfig(cluster, &id, &tokens.api);
        if is_deleting(cluster) {
            if self.delete_machines(cluster, &report, objects).await? {
                for object in [namespace(&id), kubeconfig] {
                    self.client.delete(&path(&object), None).await?;
                }
                self.release(cluster, &FINALIZERS).await?;
            }
            return Ok(());
        }
        self.claim(cluster).await?;
        // Rancher makes it for its own use, when it first looks for a Machine's Node.
        if report.was_connected || !report.machines.is_empty() {
            ensure(self.client, &kubeconfig).await?;
        }
        // Before a Machine goes, so that whoever sees it gone also sees what that has set off.
        self.post_status(cluster, self.status(cluster, &id, &report)).await?;
        ensure(self.client, &namespace(&id)).await?;
        self.offer_token(&id, &tokens.registration, server).await?;
        self.tend_machines(cluster, &report, objects).await
    }

    async fn claim(&self, cluster: &Value) -> Result<(), CallError> {
        let missing = FINALIZERS.into_iter().filter(|own| !finalizers(cluster).any(|it| it == *own));
        let all: Vec<_> = finalizers(cluster).chain(missing).collect();
        if all.len() > finalizers(cluster).count() {
            let metadata = &cluster["metadata"];
            let creator = metadata["annotations"][CREATOR].as_str().unwrap_or("system:admin");
            let metadata = json!({
                "finalizers": all, "annotations": {CREATOR: creator}, "resourceVersion": metadata["resourceVersion"],
            });
            self.client.merge(&path(cluster), &json!({"metadata": metadata})).await?;
        }
        Ok(())
    }

    fn status(&self, cluster: &Value, id: &str, report: &Report) -> Value {
        let mut status = json!({
            "clusterName": id,
            "fleetWorkspaceName": cluster["metadata"]["namespace"],
            "observedGeneration": cluster["metadata"]["generation"],
        });
        if report.was_connected {
            let secret = format!("{}-kubeconfig", name_of(cluster));
            json_patch::merge(
                &mut status,
                &json!({"ready": true, "agentDeployed": true, "clientSecretName": secret}),
            );
        }
        if let Some(progress) = &report.progress {
            let waiting = progress.as_ref().err().map(|message| ("Unknown", "Waiting", message.as_str()));
            let cut_off =
                (!report.connected).then_some(("False", "Disconnected", "Cluster agent is not connected"));
            let ready =
                if report.stable && !self.release.ready_follows_planner() { cut_off } else { waiting };
            let all =
                [("Provisioned", waiting), ("Updated", waiting), ("Ready", ready), ("Connected", cut_off)];
            status["conditions"] = all.into_iter().map(|(kind, trouble)| condition(kind, trouble)).collect();
        }
        status
    }

    async fn offer_token(&self, id: &str, token: &str, server: &Server) -> Result<(), CallError> {
        let (mut status, shown) = match self.release.keeps_token_in_secret() {
            true => {
                ensure(self.client, &secret(id, TOKEN_SECRET, &[("token", token)])).await?;
                (json!({"token": "", "tokenSecretName": TOKEN_SECRET}), "{token}")
            }
            false => (json!({"token": token}), token),
        };
        let url = server.url.trim_end_matches('/');
        let checksum = server.ca_checksum().map(|sum| format!(" --ca-checksum {sum}")).unwrap_or_default();
        for (field, option) in [("nodeCommand", ""), ("insecureNodeCommand", " --insecure")] {
            // The gaps are where the cluster's `agentEnvVars` would be.
            let command = format!(
                " curl{option} -fL {url}{} | sudo  sh -s - --server {url} --label 'cattle.io/os=linux' --token {shown}{checksum}",
                installer::PATH
            );
            status[field] = json!(if url.is_empty() { "" } else { &command });
        }
        let object = json!({
            "apiVersion": MANAGEMENT, "kind": "ClusterRegistrationToken",
            "metadata": {"name": "default-token", "namespace": id}, "spec": {"clusterName": id}, "status": status,
        });
        ensure(self.client, &object).await
    }
}

fn secret(namespace: &str, name: &str, data: &[(&str, &str)]) -> Value {
    let data: Value = data.iter().map(|(key, value)| (*key, BASE64_STANDARD.encode(value))).collect();
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": namespace}, "data": data})
}

fn kubeconfig(cluster: &Value, id: &str, token: &str) -> Value {
    let server = json!({
        "certificate-authority-data": BASE64_STANDARD.encode(INTERNAL_CA.trim()),
        "server": format!("{INTERNAL_URL}/k8s/clusters/{id}"),
    });
    let config = json!({
        "apiVersion": "v1",
        "clusters": [{"cluster": server, "name": "cluster"}],
        "contexts": [{"context": {"cluster": "cluster", "user": "user"}, "name": "default"}],
        "current-context": "default",
        "kind": "Config",
        "users": [{"name": "user", "user": {"token": token}}],
    });
    let (name, value) = (name_of(cluster), serde_yaml::to_string(&config).unwrap_or_default());
    let data = [("value", value.as_str()), ("token", token)];
    let mut secret = secret(text(cluster, "/metadata/namespace"), &format!("{name}-kubeconfig"), &data);
    secret["metadata"]["labels"] = json!({super::machines::CLUSTER_NAME: name});
    secret["metadata"]["ownerReferences"] = owner(cluster);
    secret
}
