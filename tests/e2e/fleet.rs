//! Clusters side by side, with addresses from DHCP and hosts of our choosing.

use std::collections::BTreeSet;

use serde_json::json;

use crate::harness::{Estate, assert_says};
use crate::manifest::{HOSTS, built, node, remove, spec};
use crate::rolled::assert_quiet;

const FLEET: &str = include_str!("scenarios/talos-fleet.yaml");

#[test]
fn a_converged_pass_reads_each_vm_once_and_the_site_once_for_all_clusters() {
    let estate = Estate::with(&["--latency", "5ms"]);
    for (index, name) in ["a", "b", "c", "d"].into_iter().enumerate() {
        let mut spec = spec(0, 0);
        remove(&mut spec["kubernetes"], "vip");
        for (slot, (role, host)) in ["controlplane", "worker", "worker"].into_iter().zip(HOSTS).enumerate() {
            let number = 3 * index + slot;
            spec["nodes"][format!("{name}{slot}")] = node(role, 800 + number, 11 + number, host);
        }
        estate.write_spec(name, &spec);
    }
    estate.push_all();
    estate.once().exits(0);
    assert!(estate.take_calls().most_at_once <= 2);

    estate.configure(|config| config["driftInterval"] = json!("1h"));
    for command in [&["plan"][..], &["run", "--once"]] {
        estate.quorate(command).exits(0);
        let calls = estate.take_calls();
        // The cluster's status, its time and its guests; each host's list; each VM.
        assert_eq!((calls.reads, calls.writes), (3 + HOSTS.len() + 12, 0), "{command:?}");
        assert!(calls.most_at_once <= 2);
    }
}

#[test]
fn the_fleet_is_built_at_once_and_a_stuck_cluster_delays_no_other() {
    let estate = Estate::up();
    estate.write("clusters/fleet.yaml", FLEET);
    estate.push_all();
    estate.once().exits(0);
    assert_eq!(estate.since(0, "create").len(), 4);
    for cluster in ["cluster1", "cluster2"] {
        let status = estate.status_of(cluster);
        assert_eq!(status["phase"], "Ready");
        for (name, node) in status["nodes"].as_object().unwrap() {
            let truth = estate.node(name);
            assert!(truth["cluster"] == cluster && truth["address"] == node["address"], "{truth:#}");
        }
    }
    assert_quiet(&estate);

    // This boot hangs for as long as the test likes, with the first cluster in the middle of a turn.
    estate.fault("bad-boot", "cluster1-controller01");
    let (start, _daemon) = (estate.now(), estate.daemon());
    estate.write("clusters/fleet.yaml", &FLEET.replacen("v1.11.3", "v1.12.6", 1));
    estate.push_all();
    estate.until_event(start, "down", "cluster1-controller01");
    estate.write("clusters/fleet.yaml", &FLEET.replace("v1.11.3", "v1.12.6"));
    let commit = estate.push_all();
    estate.until_cluster_applied("cluster2", &commit);
    let upgraded = estate.node("cluster2-worker01");
    assert!(upgraded["talos"] == "v1.12.6" && upgraded["platform"] == "nocloud", "{upgraded:#}");
    assert_eq!(estate.node("cluster1-worker01")["talos"], "v1.11.3");

    estate.heal("bad-boot", "cluster1-controller01");
    estate.until_cluster_applied("cluster1", &commit);
    assert_eq!(estate.since(start, "down").len(), 4);
}

#[test]
fn a_cluster_that_cannot_finish_its_creation_delays_no_other() {
    let estate = Estate::up();
    estate.fault("stuck-learner", "cluster1-worker01");
    estate.write(
        "clusters/fleet.yaml",
        &FLEET.replace("role: worker, vmid: 106", "role: controlplane, vmid: 106"),
    );
    let (commit, _daemon) = (estate.push_all(), estate.daemon());
    estate.until_event(0, "bootstrap", "cluster1-controller01");
    estate.until_cluster_applied("cluster2", &commit);
    assert_ne!(estate.status_of("cluster1")["phase"], "Ready");
}

#[test]
fn placement_spreads_control_planes_follows_mappings_and_is_chosen_once() {
    let mut spec = spec(3, 2);
    spec["nodes"].as_object_mut().unwrap().values_mut().for_each(|node| drop(remove(node, "host")));
    spec["nodes"]["ctrl-03"]["pci"] = json!(["dGPU"]);
    spec["nodes"]["work-02"]["pci"] = json!(["iGPU"]);
    let estate = built(&spec);
    let host = |name: &str| estate.vm(name)["host"].as_str().unwrap().to_owned();
    assert_eq!(host("ctrl-03"), "abel", "the only host with that device");
    assert_eq!(BTreeSet::from(["ctrl-01", "ctrl-02", "ctrl-03"].map(host)).len(), 3);
    assert_ne!(host("work-01"), host("work-02"));
    assert_quiet(&estate);

    let before = host("work-01");
    estate.delete_by_hand("work-01");
    estate.once().exits(0);
    assert_eq!(host("work-01"), before);
}

/// Proxmox gives up on a storage's lock when a few tasks queue for it, and imports only what it stores as `import`.
#[test]
fn many_vms_are_made_on_one_storage_from_one_download() {
    let mut spec = spec(1, 7);
    spec["nodes"].as_object_mut().unwrap().values_mut().for_each(|node| node["host"] = json!("abel"));
    let estate = Estate::with(&["--task", "200ms"]);
    let output = estate.apply(&spec).exits(0);
    assert!(!output.stderr.contains("can't lock file"), "{}", output.stderr);
    assert_eq!(estate.since(0, "create").len(), 8);
    assert_eq!(estate.events().iter().filter(|event| event.detail.contains("download-url")).count(), 1);
    assert_says(&estate.truth()["hosts"][0]["volumes"].to_string(), &["local:import/", ".qcow2"]);
}
