//! Kubernetes upgrades, and paths of several minors.

use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{Estate, NODES, assert_says, until};
use crate::person::{ONE_WORKER, SMALL, edited, machine_config, on, plan, talos};
use crate::rolled::assert_quiet;

const BOTH: [&str; 2] = ["ctrl-01", "work-01"];
const NEXT_KUBERNETES: &str = "kubernetes: {version: v1.35.1}";

fn cluster(estate: &Estate) -> Value {
    estate.truth()["guests"]["clusters"][0].take()
}

#[track_caller]
fn assert_runs(estate: &Estate, nodes: &[&str], kubernetes: &str) {
    for node in nodes.iter().map(|name| estate.node(name)) {
        let mut versions = node["components"].as_object().unwrap().values();
        assert!(versions.all(|version| version == kubernetes) && node["failing"] == json!([]), "{node:#}");
    }
    assert_eq!(cluster(estate)["kubeProxy"], kubernetes);
}

fn inline_job(image: &str) -> String {
    let job = json!({
        "apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "seed", "namespace": "kube-system"},
        "spec": {"template": {"spec": {"restartPolicy": "Never", "containers": [{"name": "seed", "image": image}]}}},
    });
    let patch = json!({"cluster": {"inlineManifests": [{"name": "seed", "contents": job.to_string()}]}});
    format!("talos: {{controlplanePatches: [{patch}]}}")
}

#[test]
fn kubernetes_is_upgraded_in_taloss_order_and_a_users_job_is_not_applied_again() {
    let job = inline_job("seed:1");
    let estate = Estate::built(&edited(&[ONE_WORKER, &job]));
    let start = estate.now();
    let commit = estate.push(&edited(&[ONE_WORKER, &job, NEXT_KUBERNETES]));
    assert_eq!(plan(&estate)["summary"], "Kubernetes v1.34.3 -> v1.35.1");

    let daemon = estate.daemon();
    let order = ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet"];
    for awaited in order {
        until(awaited, || {
            let truth = estate.truth();
            let nodes = truth["guests"]["nodes"].as_array().unwrap();
            let moved = |part: &str| -> Vec<bool> {
                nodes.iter().filter_map(|node| Some(node["components"].get(part)? == "v1.35.1")).collect()
            };
            for pair in order.windows(2) {
                assert!(!moved(pair[1]).contains(&true) || !moved(pair[0]).contains(&false), "{truth:#}");
            }
            (!moved(awaited).contains(&false)).then_some(())
        });
    }
    estate.until_applied(&commit);
    assert_eq!(daemon.terminate(), Some(0));
    assert_runs(&estate, &NODES[..4], "v1.35.1");
    assert_eq!(estate.writes_since(start, "ApplyConfiguration").last().unwrap(), "work-01");
    assert_eq!(estate.since(start, "down"), [""; 0]);
    assert_eq!(estate.writes_since(start, "cordon"), [""; 0]);
    assert_eq!(estate.since(start, "snapshot").len(), 1);
    assert_quiet(&estate);

    estate.push(&edited(&[ONE_WORKER, &inline_job("seed:2"), NEXT_KUBERNETES]));
    assert_says(&plan(&estate)["warnings"].to_string(), &["objects that exist are not changed"]);
    estate.once().exits(0);
    let applied: Vec<_> = estate.events().into_iter().filter(|it| it.detail.starts_with("apply ")).collect();
    assert!(applied.iter().any(|event| event.detail.contains("coredns")), "{applied:?}");
    assert!(!applied.iter().any(|event| event.detail.contains("seed")), "{applied:?}");
}

#[test]
fn one_edit_goes_from_1_10_with_1_31_to_1_12_with_1_34() {
    let estate =
        Estate::built(&edited(&[SMALL, "talos: {version: v1.10.5}, kubernetes: {version: v1.31.4}"]));
    let (start, old_dns) = (estate.now(), cluster(&estate)["coreDns"].clone());
    estate.push(&edited(&[SMALL, "talos: {version: v1.12.6, via: [v1.11.2]}"]));
    let path = json!([
        {"os": "v1.11.2", "kubernetes": "v1.31.4"},
        {"os": "v1.12.6", "kubernetes": "v1.31.4"},
        {"os": "v1.12.6", "kubernetes": "v1.32.4"},
        {"os": "v1.12.6", "kubernetes": "v1.33.6"},
        {"os": "v1.12.6", "kubernetes": "v1.34.3"},
    ]);
    let announced = plan(&estate);
    assert_eq!(announced["path"], path);
    assert_says(announced["summary"].as_str().unwrap(), &["4 restarts"]);
    assert_says(&estate.quorate(&["plan"]).stdout, &["1. Talos v1.11.2 with Kubernetes v1.31.4"]);

    // Without `via` the factory's newest 1.11 would be taken, had the path not been pinned.
    let daemon = estate.daemon();
    until("the first upgrade", || estate.since(start, "down").pop());
    until("the pin", || estate.status_file("clusters/prod/record.yaml").filter(|it| it.contains("v1.11.2")));
    daemon.kill();
    estate.lose_state_dir();
    estate.push(&edited(&[SMALL, "talos: {version: v1.12.6}"]));
    estate.quorate(&["run", "--once", "--timeout", "15m"]).exits(0);

    let ups = estate.events().into_iter().skip(start).filter(|event| event.kind == "up");
    assert_eq!(ups.map(|event| event.detail).collect::<Vec<_>>(), [["v1.11.2"; 2], ["v1.12.6"; 2]].concat());
    assert_runs(&estate, &BOTH, "v1.34.3");
    assert_ne!(cluster(&estate)["coreDns"], old_dns);
    for name in &BOTH {
        let config = machine_config(&estate, name);
        assert_eq!(config[0]["machine"]["network"]["hostname"], *name, "in the form of its contract");
        assert!(config.iter().all(|document| document["kind"] != "HostnameConfig"));
    }
    assert_eq!(cluster(&estate)["nodes"], json!(BOTH));
    assert_quiet(&estate);
}

#[test]
fn kubernetes_goes_first_where_the_next_talos_would_not_run_it() {
    let estate =
        Estate::built(&edited(&[SMALL, "talos: {version: v1.10.5}, kubernetes: {version: v1.28.3}"]));
    estate.push(&edited(&[SMALL, "talos: {version: v1.11.3}, kubernetes: {version: v1.29.7}"]));
    let path = plan(&estate)["path"].take();
    assert_eq!(path[0], json!({"os": "v1.10.5", "kubernetes": "v1.29.7"}), "{path:#}");
    estate.once().exits(0);
    assert_runs(&estate, &BOTH, "v1.29.7");
    assert!(BOTH.iter().all(|name| estate.node(name)["talos"] == "v1.11.3"));
    assert_quiet(&estate);
}

#[test]
fn a_component_that_never_becomes_ready_halts_on_one_node_and_a_revert_recovers() {
    let estate = Estate::built(&edited(&[ONE_WORKER]));
    estate.fault("bad-component", "ctrl-02");
    let start = estate.now();
    estate.push(&edited(&[ONE_WORKER, NEXT_KUBERNETES, "rollout: {nodeTimeout: 5s}"]));
    let _daemon = estate.daemon();
    assert_says(&estate.until_held("Halted"), &["ctrl-02 was not well within 5s"]);
    assert_eq!(estate.writes_since(start, "ApplyConfiguration"), ["ctrl-02"]);

    estate.until_applied(&estate.push(&edited(&[ONE_WORKER])));
    assert_runs(&estate, &NODES[..4], "v1.34.3");
    assert_eq!(estate.writes_since(start, "ApplyConfiguration"), ["ctrl-02"; 2]);
    assert_eq!(estate.since(start, "down"), [""; 0]);
}

#[test]
fn a_node_upgraded_by_hand_is_left_until_the_manifest_changes() {
    // The referee cannot tell a person from the agent, and lets only a sole node go down undrained.
    let alone = [SMALL, &on("work-01", "state: absent")];
    let estate = Estate::built(&edited(&alone));
    let image = machine_config(&estate, "ctrl-01")[0]["machine"]["install"]["image"].take();
    let image = image.as_str().unwrap().replace("v1.12.5", "v1.12.7");
    let start = estate.now();
    talos(&estate, "ctrl-01", async |node| node.upgrade(&image, false, false, Duration::from_mins(4)).await)
        .unwrap();
    until("the node", || estate.since(start, "up").pop());

    estate.once().exits(0);
    assert_says(&plan(&estate)["warnings"].to_string(), &["ctrl-01 was upgraded by hand to Talos v1.12.7"]);
    assert_eq!(estate.node("ctrl-01")["talos"], "v1.12.7");
    assert_quiet(&estate);

    estate.push(&edited(&[alone[0], alone[1], "talos: {version: v1.12.6}"]));
    estate.once().exits(0);
    assert_eq!(estate.node("ctrl-01")["talos"], "v1.12.6");
}
