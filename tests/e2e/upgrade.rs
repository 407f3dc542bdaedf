//! The main job: a push builds a cluster, and a second push upgrades it node by node.

use crate::harness::{Estate, MINIMAL, NODES, assert_says, minimal};
use crate::rolled::{assert_quiet, assert_rolled};

#[test]
fn the_minimal_cluster_is_built_and_then_upgraded() {
    let estate = Estate::up();
    let first = estate.push(MINIMAL);
    estate.once().exits(0);
    assert_eq!(estate.since(0, "create").len(), 5);
    assert_eq!(estate.since(0, "bootstrap"), ["ctrl-01"]);
    assert_eq!(estate.since(0, "down"), [""; 0], "nothing reboots during creation");
    let status = estate.status();
    assert!(status["phase"] == "Ready" && status["appliedRevision"] == first, "{status:#}");
    assert_quiet(&estate);

    let (start, leader) = (estate.now(), estate.leader());
    let second = estate.push(&minimal("v1.12.6", ""));
    let plan = estate.quorate(&["plan"]).exits(2).stdout;
    assert_says(&plan, &["prod: Talos v1.12.5 -> v1.12.6, 5 restarts", "(etcd leader, last)"]);
    assert_eq!(estate.now(), start, "planning writes nothing");

    estate.once().exits(0);
    assert_rolled(&estate, start, &NODES, "v1.12.6");
    let order = estate.since(start, "down");
    assert_eq!(order[2], leader);
    assert_eq!(estate.writes_since(start, "EtcdForfeitLeadership"), [leader]);
    assert_eq!(estate.writes_since(start, "cordon"), order);
    assert_eq!(estate.since(start, "snapshot").len(), 1, "one snapshot a rollout");

    let status = estate.status();
    assert!(status["phase"] == "Ready" && status["appliedRevision"] == second, "{status:#}");
    assert!(status["attemptedRevision"] == second && status["etcd"]["healthy"] == 3, "{status:#}");
    assert!(NODES.iter().all(|name| status["nodes"][name]["os"] == "v1.12.6"), "{status:#}");
    let told: Vec<_> =
        estate.status_log().into_iter().filter(|subject| subject.contains(" upgraded ")).collect();
    let expected =
        order.iter().zip(1..).map(|(node, n)| format!("prod: {node} upgraded to Talos v1.12.6 ({n} of 5)"));
    assert_eq!(
        told.join("\n"),
        format!("{}; ready at {}", expected.collect::<Vec<_>>().join("\n"), &second[..7])
    );
    assert_says(
        &estate.status_file("README.md").unwrap(),
        &["## prod: Ready", &second[..7], "| work-02 | worker |"],
    );
    assert_quiet(&estate);
}

#[test]
fn the_homelab_goes_from_1_7_4_to_1_7_5_on_proxmox_8() {
    let estate = Estate::with(&["--pve", "8.4"]);
    let manifest = include_str!("scenarios/homelab.yaml");
    estate.write("clusters/talos/schematic.yaml", include_str!("scenarios/homelab-schematic.yaml"));
    estate.write("clusters/talos/cluster.yaml", manifest);
    estate.push_all();
    estate.once().exits(0);
    let config = &estate.vm("work-00")["config"];
    assert_says(config["hostpci0"].as_str().unwrap(), &["mapping=iGPU"]);
    assert_says(config["scsi0"].as_str().unwrap(), &["local-zfs:", "cache=writethrough", "size=20G"]);
    assert_says(config["net0"].as_str().unwrap(), &["BC:24:11:2E:08:00"]);
    assert_eq!(config["cores"], "8");

    let start = estate.now();
    estate.write("clusters/talos/cluster.yaml", &manifest.replace("v1.7.4", "v1.7.5"));
    let commit = estate.push_all();
    estate.once().exits(0);
    assert_rolled(&estate, start, &["ctrl-00", "ctrl-01", "ctrl-02", "work-00"], "v1.7.5");
    assert_eq!(
        estate.node("ctrl-00")["schematic"],
        "dcac6b92c17d1d8947a0cee5e0e6b6904089aa878c70d66196bb1138dbd05d1a"
    );
    assert_eq!(estate.status_of("talos")["appliedRevision"], commit);
    assert_quiet(&estate);
}

#[test]
fn talos_1_13_is_upgraded_through_the_lifecycle_service() {
    let estate = Estate::built(&minimal("v1.13.4", ""));
    let start = estate.now();
    let commit = estate.push(&minimal("v1.13.5", ""));
    estate.once().exits(0);
    assert_rolled(&estate, start, &NODES, "v1.13.5");
    let order = estate.since(start, "down");
    assert_eq!(estate.writes_since(start, "LifecycleUpgrade"), order);
    assert_eq!(estate.writes_since(start, "Reboot"), order);
    assert_eq!(estate.writes_since(start, "Upgrade"), [""; 0]);
    assert_eq!(estate.status()["appliedRevision"], commit);
    assert_quiet(&estate);
}

#[test]
fn one_nodes_new_extension_restarts_only_that_node() {
    let estate = Estate::built(MINIMAL);
    let (start, before) = (estate.now(), estate.node("work-02")["schematic"].clone());
    let overrides = "hosts: [abel, euclid], overrides: {work-02: {extensions: [siderolabs/intel-ucode]}}}";
    estate.push(&MINIMAL.replace("hosts: [abel, euclid]}", overrides));
    estate.once().exits(0);
    assert_rolled(&estate, start, &["work-02"], "v1.12.5");
    assert_ne!(estate.node("work-02")["schematic"], before);
    assert_quiet(&estate);
}

#[test]
fn a_new_minor_keeps_the_contract_and_cannot_be_taken_back() {
    let estate = Estate::built(&minimal("v1.11.3", ""));
    let start = estate.now();
    estate.push(&minimal("v1.12.6", ""));
    estate.once().exits(0);
    assert_rolled(&estate, start, &NODES, "v1.12.6");
    assert_says(&estate.status_file("clusters/prod/record.yaml").unwrap(), &["contract: v1.11"]);

    let start = estate.now();
    estate.push(&minimal("v1.11.3", ""));
    assert_says(&estate.once().exits(2).stdout, &["going back from Talos v1.12 to v1.11 is refused"]);
    assert_eq!(estate.now(), start);
}

#[test]
fn an_upgrade_gets_through_a_flaky_proxmox() {
    let estate = Estate::up();
    estate.fault("flaky", "all");
    let _daemon = estate.daemon();
    estate.until_applied(&estate.push(&minimal("v1.12.5", "nodeTimeout: 100s")));
    assert_eq!(estate.since(0, "create").len(), 5);
    let start = estate.now();
    estate.until_applied(&estate.push(&minimal("v1.12.6", "nodeTimeout: 100s")));
    assert_rolled(&estate, start, &NODES, "v1.12.6");
}
