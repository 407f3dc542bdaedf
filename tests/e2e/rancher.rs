//! A fleet under the lab's Rancher, from one push to `state: absent`. The upstream cluster has a real control plane.

mod fleet;

use std::fs;

use serde_json::{Value, json};

use self::fleet::Fleet;
use crate::addons::support::{all_that_was_said, decoded, until_ready};
use crate::harness::{Estate, assert_says, until};
use crate::manifest::NOBODY;
use crate::moto::Moto;
use crate::real::PROGRAMS;
use crate::rolled::version_of;
use crate::skip;

const ALL: [&str; 3] = ["local", "phoenix", "andromeda"];
const DOWNSTREAM: [&str; 2] = ["phoenix", "andromeda"];
const REGISTERED: &str =
    "--namespace=argocd secrets --selector=argocd.argoproj.io/secret-type=cluster,env=downstream";
const MACHINES: &str = "--namespace=fleet-default machines.cluster.x-k8s.io";
const OLD: &str = "v1.34.3+rke2r1";
const NEW: &str = "v1.35.7+rke2r1";

#[test]
fn a_fleet_is_built_by_one_push_upgraded_in_order_and_taken_down() {
    let has_programs =
        PROGRAMS.iter().chain(&["helm", "kubectl"]).all(|program| skip::tool(program).is_some());
    let Some(moto_server) = skip::tool("moto_server").filter(|_| has_programs) else { return };
    let (estate, moto) = (Estate::real_with(&[]), Moto::start(&moto_server));
    let zone = moto.create_zone("example.com");
    estate.configure(|config| (config["route53"], config["driftInterval"]) = (moto.config(), json!("3s")));
    let mut fleet = Fleet::new(estate);
    // The last release with the token in the registration command. A later one registers a rebuilt node.
    fleet.run_rancher("2.13.7");
    let commit = fleet.push();
    assert_says(
        &fleet.quorate(&["plan"]).exits(2).stdout,
        &["declare it to Rancher in local", "waiting: the cluster local must first be built and run Rancher"],
    );

    let daemon = fleet.daemon();
    until_ready(&fleet.estate, "local", &commit);
    // As cert-manager would.
    fleet.get("local", "--namespace=cattle-system certificate/wildcard");
    let issue = "create secret generic tls-rancher-ingress --namespace=cattle-system --type=kubernetes.io/tls \
                 --from-literal=tls.crt=wildcard --from-literal=tls.key=key";
    fleet.kubectl("local", issue).exits(0);
    until_all_ready(&fleet, &commit);
    assert_eq!(fleet.estate.since(0, "create").len(), 14);
    let records = moto.records(&zone, "A");
    let records = Vec::from_iter(
        records.iter().map(|(name, address)| (name.replace(".example.com", ""), address.clone())),
    );
    let wanted = [("andromeda", 101), ("argocd", 41), ("phoenix", 111), ("rancher", 41)];
    assert_eq!(records, wanted.map(|(name, last)| (name.to_owned(), fleet.estate.address(last))));
    let tokens = each_downstream_has_the_certificate_and_a_credential_of_its_own(&fleet);

    an_upgrade_reaches_andromeda_only_after_the_soak(&mut fleet);
    nodes_leave_through_their_machines(&mut fleet);
    vms_are_kept_running_without_the_upstream(&mut fleet);
    let said =
        all_that_was_said(&fleet.estate) + &fs::read_to_string(fleet.estate.file("events.jsonl")).unwrap();
    assert!(tokens.iter().all(|token| !said.contains(token)));

    let start = fleet.estate.now();
    ALL.iter().for_each(|cluster| fleet.spec(cluster)["state"] = json!("absent"));
    until_all_ready(&fleet, &fleet.push());
    let destroyed = fleet.estate.since(start, "destroy");
    assert_eq!(destroyed.iter().position(|name| name.starts_with("local-")), Some(destroyed.len() - 2));
    fleet.estate.assert_consists_of(&[]);
    assert!(moto.records(&zone, "A").is_empty() && moto.records(&zone, "TXT").is_empty());
    assert_eq!(daemon.terminate(), Some(0));
}

#[track_caller]
fn until_all_ready(fleet: &Fleet, commit: &str) {
    for cluster in ALL {
        until_ready(&fleet.estate, cluster, commit);
    }
}

fn versions(fleet: &Fleet, cluster: &str) -> Vec<String> {
    let nodes = fleet.estate.truth()["guests"]["nodes"].take();
    let own =
        nodes.as_array().unwrap().iter().filter(|node| node["name"].as_str().unwrap().starts_with(cluster));
    own.map(|node| version_of(node).to_owned()).collect()
}

/// Gives every token that Rancher has issued.
fn each_downstream_has_the_certificate_and_a_credential_of_its_own(fleet: &Fleet) -> Vec<String> {
    let (registered, mut tokens) = (fleet.get("local", REGISTERED)["items"].take(), Vec::new());
    assert_eq!(registered.as_array().unwrap().len(), 2);
    for (cluster, other) in [("phoenix", "andromeda"), ("andromeda", "phoenix")] {
        assert_eq!(versions(fleet, cluster), [OLD; 6]);
        let copy = fleet.get(cluster, "--namespace=kube-system secret/tls-rancher-ingress");
        assert_eq!(decoded(&copy, "tls.crt"), "wildcard");

        let secret = registered.as_array().unwrap().iter().find(|it| decoded(it, "name") == cluster).unwrap();
        let config: Value = serde_json::from_str(&decoded(secret, "config")).unwrap();
        let (server, token) = (decoded(secret, "server"), config["bearerToken"].as_str().unwrap());
        let nodes = fleet.kubectl(other, &format!("get nodes --server={server} --token={token}")).exits(0);
        assert_says(&nodes.stdout, &[&format!("{cluster}-worker-03")]);
        fleet.kubectl(other, &format!("get nodes --token={token}")).exits(1);
        tokens.push(token.to_owned());
    }
    let commands = fleet.get("local", "--all-namespaces clusterregistrationtokens")["items"].take();
    tokens.extend(
        commands.as_array().unwrap().iter().map(|it| it["status"]["token"].as_str().unwrap().to_owned()),
    );
    assert_eq!(tokens.len(), 4);
    tokens
}

fn an_upgrade_reaches_andromeda_only_after_the_soak(fleet: &mut Fleet) {
    let start = fleet.estate.now();
    DOWNSTREAM.iter().for_each(|cluster| fleet.spec(cluster)["kubernetes"]["version"] = json!(NEW));
    fleet.run_rancher("2.13.8");
    until_ready(&fleet.estate, "phoenix", &fleet.push());
    assert_eq!(versions(fleet, "phoenix"), [NEW; 6]);
    until("the soak to have begun", || {
        let hold = fleet.estate.status_of("andromeda")["holds"][0].take();
        (hold["reason"] == "Soak" && hold["message"].as_str()?.contains("which it will have at"))
            .then_some(())
    });
    let declared = fleet.get("local", "--namespace=fleet-default clusters.provisioning.cattle.io andromeda");
    assert_eq!(declared["spec"]["kubernetesVersion"], OLD);
    assert_eq!(versions(fleet, "andromeda"), [OLD; 6]);

    fleet.spec("andromeda")["rollout"]["after"][0]["soak"] = json!("1s");
    until_all_ready(fleet, &fleet.push());
    assert_eq!(versions(fleet, "andromeda"), [NEW; 6]);
    assert_eq!(fleet.estate.since(start, "snapshot").len(), 2, "one before each hand-over");
    assert_eq!(fleet.estate.writes_since(start, "POST /nodes"), NOBODY, "no VM is touched");
}

fn nodes_leave_through_their_machines(fleet: &mut Fleet) {
    let machine_of = |fleet: &Fleet, node: &str| {
        let list = fleet.get("local", &format!("{MACHINES} --selector=rke.cattle.io/node-name={node}"));
        Vec::from_iter(list["items"].as_array().unwrap().iter().map(|it| it["metadata"]["uid"].clone()))
    };
    let (start, before) = (fleet.estate.now(), machine_of(fleet, "phoenix-master-01"));
    for (cluster, pool, node, change) in [
        ("phoenix", "phoenix-master", "phoenix-master-01", json!({"generation": 1})),
        ("phoenix", "phoenix-worker", "phoenix-worker-03", json!({"state": "absent"})),
        ("andromeda", "andromeda-worker", "andromeda-worker-01", json!({"cores": 3})),
    ] {
        fleet.spec(cluster)["pools"][pool]["overrides"][node] = change;
    }
    until_all_ready(fleet, &fleet.push());
    let after = machine_of(fleet, "phoenix-master-01");
    assert!(after.len() == 1 && after != before && machine_of(fleet, "phoenix-worker-03").is_empty());
    assert_eq!(fleet.estate.since(start, "destroy"), ["phoenix-worker-03"]);
    assert!(fleet.estate.since(start, "down").contains(&"andromeda-worker-01".to_owned()));
    assert_eq!(versions(fleet, "phoenix"), [NEW; 5]);
    assert_eq!(fleet.estate.status_of("phoenix")["etcd"]["healthy"], 3);
}

fn vms_are_kept_running_without_the_upstream(fleet: &mut Fleet) {
    fleet.spec("phoenix")["rollout"]["startAfter"] = json!("1s");
    until_all_ready(fleet, &fleet.push());
    fleet.estate.fault("crash", "local-master-01");
    let status = until("phoenix to miss its Rancher", || {
        Some(fleet.estate.status_of("phoenix")).filter(|status| status["holds"][0]["reason"] == "Upstream")
    });
    assert_says(
        status["holds"][0]["message"].as_str().unwrap(),
        &["Rancher in the cluster local cannot be asked"],
    );
    let start = fleet.estate.now();
    fleet.estate.by_hand("POST", "/nodes/abel/qemu/145/status/stop", &[]);
    until("the VM to be started", || (fleet.estate.vm("phoenix-worker-01")["running"] == true).then_some(()));
    fleet.estate.heal("crash", "local-master-01");
    until_all_ready(fleet, &fleet.push());
    assert_eq!(fleet.estate.since(start, "down"), ["phoenix-worker-01"]);
}
