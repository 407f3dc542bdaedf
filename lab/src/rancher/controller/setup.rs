//! What Rancher makes of its Deployment when it starts: definitions, settings and its webhook.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Context;
use serde_json::{Value, json};

use super::{
    DEPLOYMENTS, MANAGEMENT, PAUSE, PROVISIONING, RKE, ensure, find, holds, is_deleting, namespace, path,
};
use crate::kubernetes::mirror::text;
use crate::rancher::{Site, definition};
use crate::real::{CallError, Client, USER};
use crate::talos::manifests::workload;
use crate::talos::versions::tag;

pub(super) const CREATOR: &str = "field.cattle.io/creatorId";
const CLUSTERS_FILE: &str = "crds/provisioning.cattle.io_clusters.yaml";

/// The container of the chart's Deployment.
#[derive(PartialEq)]
pub(super) struct Release {
    tag: String,
    has_own_ca: bool,
    env: BTreeMap<String, String>,
}

impl Release {
    /// `None` unless the Deployment is there and wants a pod.
    pub async fn find(client: &Client) -> Result<Option<Self>, CallError> {
        let deployment = find(client, &format!("{DEPLOYMENTS}/rancher")).await?;
        Ok(deployment.filter(|it| !is_deleting(it) && it["spec"]["replicas"] != 0).map(|deployment| {
            let container = &deployment["spec"]["template"]["spec"]["containers"][0];
            let list = |key: &str| container[key].as_array().into_iter().flatten();
            Self {
                tag: tag(text(container, "/image")).into(),
                has_own_ca: !list("args").any(|argument| argument == "--no-cacerts"),
                env: list("env").map(|it| (text(it, "/name").into(), text(it, "/value").into())).collect(),
            }
        }))
    }

    /// The minor and the patch of 2.x. A tag that is no version is the newest.
    fn version(&self) -> (u32, u32) {
        let numbers =
            self.tag.trim_start_matches('v').strip_prefix("2.").and_then(|rest| rest.split_once('.'));
        numbers.and_then(|(minor, patch)| minor.parse().ok().zip(patch.parse().ok())).unwrap_or((u32::MAX, 0))
    }

    pub fn keeps_token_in_secret(&self) -> bool {
        matches!(self.version(), (13, 8..) | (14, 4..) | (15.., _))
    }

    /// Whether a Cluster's `Ready` says the same as `Updated` even after it has been finished once.
    pub fn ready_follows_planner(&self) -> bool {
        self.version().0 >= 15
    }

    /// The versions of Cluster API that it has known, its own first.
    fn machine_versions(&self) -> &'static [&'static str] {
        if self.version().0 >= 14 { &["v1beta2", "v1beta1"] } else { &["v1beta1"] }
    }

    pub fn machine_api(&self) -> String {
        format!("cluster.x-k8s.io/{}", self.machine_versions()[0])
    }

    /// Of Settings, Clusters, Machines and RKEBootstraps.
    pub fn collections(&self) -> [String; 4] {
        [
            (MANAGEMENT, "settings"),
            (PROVISIONING, "clusters"),
            (&self.machine_api(), "machines"),
            (RKE, "rkebootstraps"),
        ]
        .map(|(api, plural)| format!("/apis/{api}/{plural}"))
    }

    pub async fn install(&self, client: &Client, site: &Site) -> anyhow::Result<()> {
        let open =
            with_status(definition("provisioning.cattle.io", "Cluster", "clusters", "Namespaced", &["v1"]));
        if find(client, &path(&open)).await?.is_none() {
            let real = tokio::task::spawn_blocking(real_definition).await?;
            let real = real.inspect_err(|error| tracing::error!("{error:#}"))?;
            client.apply(&path(&open), "rancher", real.as_ref().unwrap_or(&open)).await?;
        }
        let (management, tokens) = ("management.cattle.io", "clusterregistrationtokens");
        let mut objects = vec![
            definition(management, "Setting", "settings", "Cluster", &["v3"]),
            definition(management, "ClusterRegistrationToken", tokens, "Namespaced", &["v3"]),
            definition("rke.cattle.io", "RKEBootstrap", "rkebootstraps", "Namespaced", &["v1"]),
            with_status(definition(
                "cluster.x-k8s.io",
                "Machine",
                "machines",
                "Namespaced",
                self.machine_versions(),
            )),
            namespace("fleet-default"),
        ];
        objects.extend(policies());
        for object in &objects {
            client.apply(&path(object), "rancher", object).await?;
        }
        for collection in self.collections() {
            while find(client, &collection).await?.is_none() {
                tokio::time::sleep(PAUSE).await;
            }
        }
        let ca = if self.has_own_ca { site.ca.trim() } else { "" };
        self.write_setting(client, "server-url", "", None).await?;
        self.write_setting(client, "agent-tls-mode", "strict", None).await?;
        self.write_setting(client, "cacerts", "", Some(ca)).await?;
        self.write_setting(client, "server-version", "dev", Some(&self.tag)).await?;

        let name = "rancher-webhook";
        let mut webhook = workload("Deployment", name, name, "default", "rancher/rancher-webhook:lab");
        webhook["metadata"]["namespace"] = json!("cattle-system");
        Ok(ensure(client, &webhook).await?)
    }

    /// The environment wins over Rancher's `own` value, and that over whatever a client has set.
    async fn write_setting(
        &self,
        client: &Client,
        name: &str,
        default: &str,
        own: Option<&str>,
    ) -> Result<(), CallError> {
        let given = self.env.get(&format!("CATTLE_{}", name.to_uppercase().replace('-', "_")));
        let mut setting = json!({
            "apiVersion": MANAGEMENT, "kind": "Setting", "metadata": {"name": name},
            "default": default, "customized": false, "source": if given.is_some() { "env" } else { "" },
        });
        let live = find(client, &path(&setting)).await?;
        let kept = live.as_ref().map_or("", |live| text(live, "/value"));
        setting["value"] = json!(given.map(String::as_str).or(own).unwrap_or(kept));
        match live {
            Some(live) if holds(&live, &setting) => Ok(()),
            Some(_) => client.merge(&path(&setting), &setting).await.map(drop),
            None => client.create(&format!("/apis/{MANAGEMENT}/settings"), &setting).await.map(drop),
        }
    }
}

fn real_definition() -> anyhow::Result<Option<Value>> {
    let file = std::env::var_os("QUORATE_REFERENCE").map(|folder| PathBuf::from(folder).join(CLUSTERS_FILE));
    let Some(file) = file.filter(|file| file.exists()) else { return Ok(None) };
    let read = || anyhow::Ok(serde_yaml::from_slice(&std::fs::read(&file)?)?);
    read().with_context(|| format!("Rancher cannot start: {} is unreadable", file.display()))
}

fn with_status(mut definition: Value) -> Value {
    for version in definition["spec"]["versions"].as_array_mut().into_iter().flatten() {
        version["subresources"] = json!({"status": {}});
    }
    definition
}

/// No pod runs here, so the API server makes the webhook's checks itself.
fn policies() -> Vec<Value> {
    let creator = |object: &str| format!("{object}.metadata.?annotations[?'{CREATOR}']");
    let (new, old) = (creator("object"), creator("oldObject"));
    let clusters = json!([
        {
            "expression": "object.metadata.name.matches('^[a-z0-9][-a-z0-9]{0,61}[a-z0-9]$') \
                && object.metadata.name != 'local' && !object.metadata.name.matches('^c-[a-z0-9]{5}$')",
            "message": "the name must be a DNS label of 2 to 63 characters, and neither local nor c-xxxxx",
        },
        {
            "expression": "oldObject == null || object.?spec.?rkeConfig.hasValue() == oldObject.?spec.?rkeConfig.hasValue()",
            "message": "rkeConfig cannot be added or removed",
        },
        {
            "expression": format!("oldObject == null || !{new}.hasValue() || {new} == {old}"),
            "message": format!("{CREATOR} cannot be changed"),
        },
    ]);
    let settings = json!([{
        "expression": "oldObject == null || oldObject.?source.orValue('') != 'env'",
        "message": "a setting that comes from an environment variable cannot be updated",
    }]);
    let policy = |(group, plural, validations): (&str, &str, Value)| {
        let (api, name) = ("admissionregistration.k8s.io/v1", format!("rancher.cattle.io.{plural}"));
        let rule = json!({
            "apiGroups": [group], "apiVersions": ["*"], "resources": [plural], "operations": ["CREATE", "UPDATE"],
        });
        let is_client =
            json!({"name": "client", "expression": format!("request.userInfo.username != '{USER}'")});
        [
            json!({
                "apiVersion": api, "kind": "ValidatingAdmissionPolicy", "metadata": {"name": name},
                "spec": {
                    "matchConstraints": {"resourceRules": [rule]}, "matchConditions": [is_client],
                    "validations": validations,
                },
            }),
            json!({
                "apiVersion": api, "kind": "ValidatingAdmissionPolicyBinding", "metadata": {"name": name},
                "spec": {"policyName": name, "validationActions": ["Deny"]},
            }),
        ]
    };
    let kinds =
        [("provisioning.cattle.io", "clusters", clusters), ("management.cattle.io", "settings", settings)];
    kinds.into_iter().flat_map(policy).collect()
}
