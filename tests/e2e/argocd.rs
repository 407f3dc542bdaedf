//! A cluster's registration with Argo CD, between two real API servers. Argo CD itself is not run.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use reqwest::{Certificate, Client};
use serde_json::{Value, json};

use crate::addons::support::{
    all_that_was_said, api, decoded, delete, edit, estate, until_it_has, until_ready,
};
use crate::harness::{ONE_NODE, assert_says, until};
use crate::real::api::Api;

const SECRETS: &str = "/api/v1/namespaces/argocd/secrets";
const SECRET: &str = "/api/v1/namespaces/argocd/secrets/cluster-prod";
const ACCOUNT: &str = "/api/v1/namespaces/kube-system/serviceaccounts/quorate-argocd.hub.argocd";
const BINDING: &str = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/quorate-argocd.hub.argocd";

fn hub(more: &str) -> String {
    let renamed = ONE_NODE.replace("prod", "hub").replace("ctrl-01", "hub-01");
    format!("{}  {more}\n", renamed.replace("801", "802").replace("1.11", "1.12"))
}

fn prod(labels: &str, more: &str) -> String {
    format!("{ONE_NODE}  argocd: {{cluster: hub, labels: {{{labels}}}}}\n  {more}\n")
}

fn config(secret: &Value) -> Value {
    serde_json::from_str(&decoded(secret, "config")).unwrap()
}

fn token(secret: &Value) -> String {
    config(secret)["bearerToken"].as_str().unwrap().to_owned()
}

/// The status with which `server` answers an administrator's request, made with the Secret's token.
fn answer(api: &Api, secret: &Value, server: &str, ca: &str) -> Option<u16> {
    let ca = Certificate::from_pem(&BASE64_STANDARD.decode(ca).unwrap()).unwrap();
    let client = Client::builder().no_proxy().tls_certs_only([ca]).build().unwrap();
    let request = client.get(format!("{server}/api/v1/secrets")).bearer_auth(token(secret));
    Some(api.runtime.block_on(async { request.send().await }).ok()?.status().as_u16())
}

/// With nothing but what the Secret holds, as Argo CD does.
fn signs_in(api: &Api, secret: &Value) -> Option<u16> {
    let ca = config(secret)["tlsClientConfig"]["caData"].as_str()?.to_owned();
    answer(api, secret, &decoded(secret, "server"), &ca)
}

#[test]
fn a_cluster_is_registered_with_a_credential_of_its_own_until_it_leaves() {
    let Some(estate) = estate(&[]) else { return };
    estate.write("clusters/hub.yaml", &hub(""));
    let commit = estate.push(&prod("env: downstream, tier: gold", ""));
    let daemon = estate.daemon();
    let until_it_says = |text: &str| {
        estate.until_status(text, |status| status["holds"].to_string().contains(text));
    };
    until_it_says("the cluster hub has no namespace argocd yet");
    until_ready(&estate, "hub", &commit);
    let (host, own) = (api(&estate, "hub", 12), api(&estate, "prod", 11));
    own.assert_lacks(ACCOUNT);

    // Paused, so that the person is first.
    estate.push(&prod("env: downstream, tier: gold", "rollout: {paused: true}"));
    let paused = estate.git(&["rev-parse", "HEAD"]);
    estate.until_status("the pause", |status| status["attemptedRevision"] == *paused);
    host.create("/api/v1/namespaces", "argocd", json!({}));
    assert_says(
        &estate.quorate(&["plan"]).exits(2).stdout,
        &["+ argocd", "create the Secret argocd/cluster-prod"],
    );
    host.create(SECRETS, "cluster-prod", json!({"stringData": {"config": "theirs"}}));
    let commit = estate.push(&prod("env: downstream, tier: gold", ""));
    estate.until_status("the refusal", |status| {
        status["attemptedRevision"] == *commit
            && status["message"].to_string().contains("was not made by quorate")
    });
    assert_eq!(decoded(&host.read(SECRET), "config"), "theirs");
    delete(&host, SECRET);
    estate.until_applied(&commit);

    let first = host.read(SECRET);
    let labels = json!({"argocd.argoproj.io/secret-type": "cluster", "env": "downstream", "tier": "gold"});
    assert_eq!((&first["metadata"]["labels"], &*decoded(&first, "name")), (&labels, "prod"));
    assert_eq!(until("an answer", || signs_in(&own, &first)), 200);
    let kubeconfig: Value = serde_yaml::from_str(&estate.quorate(&["kubeconfig", "hub"]).stdout).unwrap();
    let there = |key: &str| kubeconfig["clusters"][0]["cluster"][key].as_str().unwrap();
    assert_eq!(
        until("an answer", || answer(&host, &first, there("server"), there("certificate-authority-data"))),
        401
    );
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token(&first).split('.').nth(1).unwrap()).unwrap();
    let claims: Value = serde_json::from_slice(&claims).unwrap();
    assert_eq!(claims["exp"].as_i64().unwrap() - claims["iat"].as_i64().unwrap(), 30 * 24 * 3600);

    // What is ours is put back, and what others add stays.
    let data = json!({"server": BASE64_STANDARD.encode("https://192.0.2.66"), "project": BASE64_STANDARD.encode("web")});
    edit(&host, SECRET, &json!({"metadata": {"labels": {"env": "other", "team": "a"}}, "data": data}));
    until_it_has(&host, SECRET, "/metadata/labels/env", "downstream");
    estate.until_applied(&estate.push(&prod("env: downstream", "")));
    let second = host.read(SECRET);
    let labels = json!({"argocd.argoproj.io/secret-type": "cluster", "env": "downstream", "team": "a"});
    assert_eq!((&second["metadata"]["labels"], &*decoded(&second, "project")), (&labels, "web"));
    assert_eq!(decoded(&second, "server"), decoded(&first, "server"));

    // The loss of Argo CD's cluster is told, and what was asked meanwhile is done when it is back.
    estate.fault("crash", "hub-01");
    let commit = estate.push(&prod("env: downstream, tier: silver", ""));
    until_it_says("no Kubernetes API server works");
    estate.heal("crash", "hub-01");
    estate.until_applied(&commit);
    assert_eq!(host.read(SECRET)["metadata"]["labels"]["tier"], "silver");

    // Deleting the account revokes every token, and brings a new one.
    delete(&own, ACCOUNT);
    until("the old token to be refused", || (signs_in(&own, &second)? == 401).then_some(()));
    let third = until("a token that works", || host.get(SECRET).filter(|it| signs_in(&own, it) == Some(200)));

    estate.until_applied(&estate.push(ONE_NODE));
    host.assert_lacks(SECRET);
    own.assert_lacks(ACCOUNT);
    own.assert_lacks(BINDING);
    until("the last token to be refused", || (signs_in(&own, &third)? == 401).then_some(()));

    // Each is registered with the other, so the second to be destroyed finds its Argo CD gone.
    own.create("/api/v1/namespaces", "argocd", json!({}));
    estate.write("clusters/hub.yaml", &hub("argocd: {cluster: prod}"));
    let commit = estate.push(&prod("", ""));
    estate.until_applied(&commit);
    until_ready(&estate, "hub", &commit);
    let (fourth, fifth) = (host.read(SECRET), own.read(&format!("{SECRETS}/cluster-hub")));
    estate.until_applied(&estate.push(&prod("", "state: absent")));
    host.assert_lacks(SECRET);
    assert_eq!(estate.status_file("clusters/prod/record.yaml"), None);
    estate.write("clusters/hub.yaml", &hub("argocd: {cluster: prod}\n  state: absent"));
    until_ready(&estate, "hub", &estate.push_all());
    assert_eq!(estate.status_file("clusters/hub/record.yaml"), None);

    daemon.terminate();
    let said = all_that_was_said(&estate);
    for secret in [first, second, third, fourth, fifth] {
        assert!(
            !said.contains(&token(&secret)) && !said.contains(secret["data"]["config"].as_str().unwrap())
        );
    }
}
