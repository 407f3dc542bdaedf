//! The user's say in when nodes go down: windows, soaking, checks, pausing, and draining a host.

use serde_json::{Value, json};

use crate::harness::{Estate, Output, assert_says};
use crate::manifest::{NOBODY, built, node, remove, spec};
use crate::rolled::{assert_quiet, assert_rolled};

/// One control plane on abel, and a worker on cantor.
fn staging() -> Value {
    let mut staging = spec(0, 0);
    staging["kubernetes"]["vip"] = json!("127.77.1.30");
    staging["nodes"] = json!({"stage-cp": node("controlplane", 901, 31, "abel"), "stage-w": node("worker", 902, 32, "cantor")});
    staging
}

fn host(estate: &Estate, verb: &str, host: &str) -> Output {
    estate.quorate(&["host", verb, host, "--timeout", "4m"])
}

fn stopped(estate: &Estate) -> Vec<String> {
    let vms = estate.truth()["vms"].take();
    let stopped =
        vms.as_array().unwrap().iter().filter(|vm| vm["running"] == false && vm["config"]["template"] != "1");
    stopped.map(|vm| vm["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_closed_window_a_pause_and_a_failing_check_each_hold() {
    let mut spec = spec(1, 1);
    let estate = built(&spec);
    let start = estate.now();
    spec["talos"]["version"] = json!("v1.12.6");
    // Half a year away, whenever this runs.
    let month = (jiff::Timestamp::now().to_zoned(jiff::tz::TimeZone::UTC).month() + 5) % 12 + 1;
    let closed = json!({"cron": format!("0 2 1 {month} *"), "duration": "1h", "timezone": "Europe/Oslo"});
    spec["rollout"] = json!({"windows": [closed]});
    estate.assert_refuses(&spec, &["no window is open; the next opens at", &format!("-{month:02}-01T0")]);
    spec["rollout"] = json!({"paused": true});
    estate.assert_refuses(&spec, &["rollout.paused is true"]);

    let check =
        |name: &str| json!({"apiVersion": "v1", "kind": "Node", "path": "$.metadata.name", "notIn": [name]});
    let open = json!({"cron": "* * * * *", "duration": "1h"});
    spec["rollout"] = json!({"windows": [closed, open], "checks": [check("nobody"), check("work-01")]});
    let (commit, daemon) = (estate.push_spec(&spec), estate.daemon());
    estate.until_hold(&commit, "rollout.checks[1] fails");
    spec["rollout"]["checks"][1] = json!({"apiVersion": "longhorn.io/v1beta2", "kind": "Volume", "path": "$.status.robustness", "notIn": ["degraded"]});
    estate.until_hold(&estate.push_spec(&spec), "Volume");
    assert_eq!(daemon.terminate(), Some(0));
    assert_eq!(estate.events()[start..], []);

    spec["rollout"]["checks"] = json!([check("nobody")]);
    spec["nodes"]["work-01"]["paused"] = json!(true);
    assert_says(&estate.apply(&spec).exits(2).stdout, &["this node's paused is true"]);
    assert_rolled(&estate, start, &["ctrl-01"], "v1.12.6");
    remove(&mut spec["nodes"]["work-01"], "paused");
    estate.apply(&spec).exits(0);
    assert_rolled(&estate, start, &["ctrl-01", "work-01"], "v1.12.6");
}

#[test]
fn a_cluster_follows_another_once_that_has_soaked() {
    let (estate, mut prod, mut staging) = (Estate::up(), spec(1, 0), staging());
    prod["rollout"]["after"] = json!([{"cluster": "staging", "soak": "24h"}]);
    estate.write_spec("staging", &staging);
    estate.apply(&prod).exits(0);

    prod["talos"]["version"] = json!("v1.12.6");
    estate.assert_refuses(&prod, &["staging must first run Talos v1.12.6"]);

    let start = estate.now();
    staging["talos"]["version"] = json!("v1.12.6");
    estate.write_spec("staging", &staging);
    assert_says(&estate.apply(&prod).exits(2).stdout, &["staging: Ready", "for 24h, which it will have at"]);
    assert_eq!(estate.since(start, "down"), ["stage-cp", "stage-w"]);

    let _daemon = estate.daemon();
    prod["rollout"]["after"][0]["soak"] = json!("3s");
    estate.until_applied(&estate.push_spec(&prod));
    assert_eq!(estate.since(start, "down"), ["stage-cp", "stage-w", "ctrl-01"]);
}

#[test]
fn a_host_is_drained_and_resumed_across_clusters() {
    let (estate, mut prod) = (Estate::up(), spec(3, 3));
    prod["rollout"]["startAfter"] = json!("1s");
    estate.write_spec("staging", &staging());
    estate.apply(&prod).exits(0);
    assert_says(&host(&estate, "drain", "gauss").exits(1).stderr, &["gauss"]);

    let drain_and_resume = |meanwhile: &dyn Fn()| {
        let start = estate.now();
        assert_says(&host(&estate, "drain", "cantor").exits(0).stdout, &["cantor runs no node"]);
        assert_eq!(stopped(&estate), ["ctrl-03", "work-03", "stage-w"]);
        assert_eq!(estate.writes_since(start, "cordon").len(), 3);
        estate.fault("host-down", "cantor");
        estate.heal("host-down", "cantor");
        meanwhile();
        assert_eq!(stopped(&estate).len(), 3, "they do not start with their host");

        assert_says(&host(&estate, "resume", "cantor").exits(0).stdout, &["back in service"]);
        for name in ["ctrl-03", "work-03", "stage-w"] {
            let (node, vm) = (estate.node(name), estate.vm(name));
            assert!(node["ready"] == true && node["cordoned"] == false, "{node:#}");
            assert_eq!(vm["config"]["onboot"], "1");
        }
        assert_eq!(estate.since(start, "down").len(), 3);
    };
    drain_and_resume(&|| drop(estate.once().exits(0)));

    let daemon = estate.daemon();
    estate.until_applied(&estate.push_all());
    drain_and_resume(&|| {});
    assert_eq!(daemon.terminate(), Some(0));
    estate.once().exits(0);
    assert_quiet(&estate);
}

#[test]
fn a_drain_that_would_cost_a_quorum_is_held() {
    let mut prod = spec(3, 0);
    prod["nodes"]["ctrl-03"]["host"] = json!("euclid");
    let estate = built(&prod);
    let output = host(&estate, "drain", "euclid").exits(2).stdout;
    assert_says(&output, &["euclid is not done", "ctrl-03 is held: etcd has 2 of 3 healthy members"]);
    assert_eq!(stopped(&estate), ["ctrl-02"]);
    host(&estate, "resume", "euclid").exits(0);
    assert_eq!(stopped(&estate), NOBODY);

    prod["nodes"]["ctrl-03"]["state"] = json!("absent");
    estate.apply(&prod).exits(0);
    let start = estate.now();
    assert_says(&host(&estate, "drain", "abel").exits(2).stdout, &["ctrl-01 is held: etcd has 2 members"]);
    estate.edit_record(|record| record["format"] = json!(2));
    assert_says(&host(&estate, "drain", "abel").exits(2).stdout, &["the record of prod cannot be read"]);
    assert_eq!(estate.since(start, "write"), NOBODY);
}

#[test]
fn a_sole_control_plane_goes_down_after_its_workers_and_is_no_incident() {
    let estate = built(&spec(1, 2));
    host(&estate, "drain", "abel").exits(0);
    assert_eq!(estate.since(0, "down"), ["work-01", "ctrl-01"]);
    host(&estate, "resume", "abel").exits(0);
    estate.assert_consists_of(&["ctrl-01", "work-01", "work-02"]);
    let log = estate.origin(&["log", "--patch", "quorate/status"]).stdout;
    assert!(!log.contains("incident:"), "{log}");
}
