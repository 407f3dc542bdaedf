//! What RKE2 does beyond a rollout, which is in `rollouts`.

use serde_json::{Value, json};

use crate::crashes::{crash_at, write};
use crate::harness::{Estate, assert_says, until};
use crate::manifest::{self, NOBODY, control_plane, remove, worker};
use crate::rolled::{assert_quiet, version_of};
use crate::rollouts::RKE2;

pub fn spec(servers: usize, agents: usize) -> Value {
    let mut spec = manifest::spec(servers, agents);
    remove(&mut spec, "talos");
    spec["distribution"] = json!("rke2");
    spec["image"] =
        json!({"url": "https://images.example.com/Rocky-10-GenericCloud-Base.latest.x86_64.qcow2"});
    spec["guest"] = json!({"sshPort": 2222});
    spec["kubernetes"]["version"] = json!(RKE2.from);
    spec["rollout"] = json!({"nodeTimeout": "60s"});
    spec
}

#[test]
fn creation_resumes_after_crashes_and_a_failed_install_with_one_cluster() {
    let (estate, mut spec) = (Estate::up(), spec(3, 1));
    // Until this is put right the worker boots, and cannot be reached.
    spec["nodes"]["work-01"]["guest"] = json!({"sshPort": 2223});
    estate.push_spec(&spec);
    crash_at(&estate, write("upload"));
    crash_at(&estate, write("INSTALL_RKE2"));
    estate.crash_when(|| !estate.since(0, "bootstrap").is_empty());
    let daemon = estate.daemon();
    until("the worker to boot", || estate.node("work-01")["boots"].as_u64().filter(|boots| *boots > 0));
    estate.fault("bad-install", "work-01");
    remove(&mut spec["nodes"]["work-01"], "guest");
    estate.push_spec(&spec);
    assert_says(
        &estate.until_held("Failed"),
        &[&format!("could not install RKE2 {}", RKE2.from), "status 1"],
    );
    daemon.kill();
    estate.heal("bad-install", "work-01");
    estate.once().exits(0);
    estate.assert_consists_of(&["ctrl-01", "ctrl-02", "ctrl-03", "work-01"]);
    assert_eq!(estate.since(0, "bootstrap").len(), 1);
    assert!(estate.since(0, "down").iter().all(|name| name == "work-01"));
    assert_quiet(&estate);
}

#[test]
fn each_change_takes_no_more_than_it_must() {
    let (estate, mut spec) = (Estate::up(), spec(1, 1));
    spec["kubernetes"]["scheduleOnControlPlanes"] = json!(false);
    estate.apply(&spec).exits(0);
    assert_eq!(estate.node("ctrl-01")["taints"], json!(["node-role.kubernetes.io/control-plane:NoSchedule"]));
    let restarted_by = |spec: &Value| {
        let start = estate.now();
        estate.apply(spec).exits(0);
        estate.since(start, "down")
    };

    spec["nodes"]["work-01"]["labels"] = json!({"node-role.kubernetes.io/storage": "true"});
    spec["nodes"]["work-01"]["taints"] = json!(["storage=yes:NoSchedule"]);
    spec["rke2"]["chartValues"] = json!({"rke2-traefik": {"logs": {"access": {"enabled": true}}}});
    assert_eq!(restarted_by(&spec), NOBODY);
    let node = estate.node("work-01");
    assert_eq!(node["labels"]["node-role.kubernetes.io/storage"], "true");
    assert_eq!(node["taints"], json!(["storage=yes:NoSchedule"]));

    remove(&mut spec["nodes"]["work-01"], "labels");
    spec["rke2"]["agentConfig"] = json!({"kubelet-arg": ["max-pods=200"]});
    spec["nodes"]["work-01"]["memory"] = json!("6GiB");
    assert_eq!(restarted_by(&spec), ["work-01"], "one boot serves the config and the memory");
    assert_eq!(estate.node("work-01")["labels"].get("node-role.kubernetes.io/storage"), None);

    estate.fault("old-certs", "work-01");
    assert_says(&estate.quorate(&["plan"]).exits(2).stdout, &["renew its certificates", "restart"]);
    assert_eq!(restarted_by(&spec), ["work-01"]);

    let mut other = spec.clone();
    other["kubernetes"]["cni"] = json!("cilium");
    estate.assert_refuses(&other, &["cni cannot change"]);

    // A failed install leaves the node in service, and is tried again.
    spec["kubernetes"]["version"] = json!("v1.35.1+rke2r1");
    estate.assert_refuses(&spec, &["name a release of v1.34 in kubernetes.via"]);
    spec["kubernetes"]["via"] = json!([RKE2.to]);
    estate.fault("bad-install", "ctrl-01");
    let (start, commit, daemon) = (estate.now(), estate.push_spec(&spec), estate.daemon());
    estate.until_hold(&commit, "The node stays in service");
    assert_eq!(estate.since(start, "down"), NOBODY);
    estate.heal("bad-install", "ctrl-01");
    estate.until_applied(&commit);
    assert_eq!(estate.since(start, "down"), ["ctrl-01", "work-01", "ctrl-01", "work-01"]);
    assert_eq!(version_of(&estate.node("work-01")), "v1.35.1+rke2r1");
    assert_eq!(daemon.terminate(), Some(0));
    assert_quiet(&estate);
}

#[test]
fn a_new_version_before_the_founding_reaches_every_node_with_no_reboot() {
    let (estate, mut spec) = (Estate::up(), spec(2, 1));
    // The founding waits for this server, which cannot be reached.
    spec["nodes"]["ctrl-02"]["guest"] = json!({"sshPort": 2223});
    estate.push_spec(&spec);
    let daemon = estate.daemon();
    until("two installs", || estate.events().into_iter().filter(|event| write("INSTALL_RKE2")(event)).nth(1));
    remove(&mut spec["nodes"]["ctrl-02"], "guest");
    spec["kubernetes"]["version"] = json!("v1.35.1+rke2r1");
    estate.until_applied(&estate.push_spec(&spec));
    assert_eq!(daemon.terminate(), Some(0));
    for name in ["ctrl-01", "ctrl-02", "work-01"] {
        assert_eq!(version_of(&estate.node(name)), "v1.35.1+rke2r1");
    }
    assert!(estate.since(0, "down").iter().all(|name| name == "ctrl-02"));
}

#[test]
fn a_release_left_for_the_next_start_is_taken_back_and_a_new_ssh_port_cuts_nothing_off() {
    let (estate, mut spec) = (Estate::up(), spec(1, 0));
    estate.apply(&spec).exits(0);
    let start = estate.now();
    estate.on_guest("ctrl-01", &["curl", "-fsSL", "-o", "/root/install.sh", "https://get.rke2.io"]);
    estate.on_guest(
        "ctrl-01",
        &["env", &format!("INSTALL_RKE2_VERSION={}", RKE2.to), "sh", "/root/install.sh"],
    );
    assert_says(&estate.quorate(&["plan"]).exits(2).stdout, &["the installed release"]);

    spec["guest"]["sshPort"] = json!(2223);
    estate.apply(&spec).exits(0);
    assert_eq!(estate.since(start, "down"), ["ctrl-01"]);
    assert_eq!(version_of(&estate.node("ctrl-01")), RKE2.from);
    assert_says(&estate.quorate(&["plan"]).exits(0).stdout, &["ctrl-01 still has sshd on port 2222"]);
    assert_quiet(&estate);
}

#[test]
fn one_server_becomes_three_and_one_again() {
    let (estate, mut spec) = (Estate::up(), spec(1, 0));
    estate.apply(&spec).exits(0);
    (spec["nodes"]["ctrl-02"], spec["nodes"]["ctrl-03"]) = (control_plane(2), control_plane(3));
    spec["nodes"]["work-01"] = worker(1);
    estate.apply(&spec).exits(0);
    estate.assert_consists_of(&["ctrl-01", "ctrl-02", "ctrl-03", "work-01"]);

    for name in ["ctrl-01", "ctrl-02"] {
        spec["nodes"][name]["state"] = json!("absent");
    }
    estate.apply(&spec).exits(0);
    estate.assert_consists_of(&["ctrl-03", "work-01"]);
    assert_eq!(estate.since(0, "bootstrap").len(), 1);
    assert_quiet(&estate);
}
