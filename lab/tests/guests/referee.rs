//! Each promise broken on purpose. Those about installs, versions and etcd's members are with their subjects.

use quorate_lab::guests::{Actor, NodeFault};
use quorate_talos_wire::PORT;

use crate::rig::{CLUSTER, Rig, assert_has, rig};
use crate::upgrade::upgrade;

pub fn stop(rig: &Rig, node: &str) {
    rig.guests.power_off(rig.vm(node).vmid, Actor::Agent);
}

pub fn set_spec(rig: &Rig, spec: &str) {
    rig.commit(
        "main",
        "clusters/any/cluster.yaml",
        &format!("kind: Cluster\nmetadata: {{name: {CLUSTER}}}\nspec: {spec}"),
    );
}

pub fn count(rig: &Rig, promise: &str) -> usize {
    rig.violations().lines().filter(|line| line.starts_with(promise)).count()
}

#[tokio::test]
async fn a_second_control_plane_down_breaks_two_promises() {
    let rig = rig!("v1.12.6");
    rig.cluster(&["cp1", "cp2", "cp3"]).await;
    rig.drain("cp2").await;
    rig.guests.acpi_shutdown(rig.vm("cp2").vmid, Actor::Agent);
    assert_eq!(rig.violations(), "");

    stop(&rig, "cp3");
    assert_has(rig.violations(), "Quorum cp3: a power-off cost demo the quorum");
    assert_has(rig.violations(), "OneAtATime cp3: a power-off came while cp2 had not come back");
    rig.until("the damage", |state| !state.clusters[0].etcd.quorum).await;
}

#[tokio::test]
async fn a_crash_is_nobodys_doing_but_still_counts_against_the_quorum() {
    let rig = rig!("v1.12.6");
    rig.cluster(&["cp1", "cp2", "cp3"]).await;
    rig.drain("cp3").await;
    rig.guests.afflict(NodeFault::Crash, "cp2").unwrap();
    stop(&rig, "cp2");
    assert_eq!(rig.violations(), "", "a repair needs no drain");

    stop(&rig, "cp3");
    assert_eq!((count(&rig, "Quorum"), count(&rig, "OneAtATime")), (1, 0));
}

#[tokio::test]
async fn allow_downtime_excuses_a_lost_quorum() {
    let rig = rig!("v1.12.6");
    rig.cluster(&["cp1", "cp2"]).await;
    set_spec(&rig, "{rollout: {allowDowntime: true}}");
    rig.drain("cp2").await;
    stop(&rig, "cp2");
    assert!(!rig.guests.state().clusters[0].etcd.quorum);
    assert_eq!(rig.violations(), "");
}

#[tokio::test]
async fn workers_go_down_up_to_max_unavailable_and_never_beside_a_control_plane() {
    let rig = rig!("v1.12.6");
    rig.cluster(&["cp1", "w1", "w2", "w3"]).await;
    set_spec(&rig, "{rollout: {maxUnavailable: 2}}");
    stop(&rig, "w1");
    stop(&rig, "w2");
    assert_eq!(count(&rig, "OneAtATime"), 0);
    stop(&rig, "w3");
    assert_has(rig.violations(), "OneAtATime w3: a power-off came while w1 and w2 had not come back");

    for node in ["w1", "w2"] {
        rig.until_closed(rig.address(node), PORT).await;
        rig.power_on(node);
        rig.until_back(node, 2).await;
    }
    stop(&rig, "cp1");
    assert_has(rig.violations(), "OneAtATime cp1: a power-off came while w3 had not come back");
}

#[tokio::test]
async fn a_node_that_is_meant_to_be_off_is_not_down_but_the_quorum_still_binds() {
    let rig = rig!("v1.12.6");
    rig.cluster(&["cp1", "cp2", "cp3", "w1", "w2", "w3"]).await;
    set_spec(&rig, "{prune: true, nodes: {cp1: {}, cp2: {}, cp3: {state: stopped}, w2: {}, w3: {}}}");
    for node in ["cp3", "w1", "w2"] {
        stop(&rig, node);
    }
    rig.commit("quorate/status", "drained.yaml", "hosts: [abel]");
    stop(&rig, "w3");
    assert_eq!(count(&rig, "Quorum"), 0);
    stop(&rig, "cp2");
    assert_eq!((count(&rig, "Quorum"), count(&rig, "OneAtATime")), (1, 0));
}

#[tokio::test]
async fn a_turn_may_take_two_boots_and_a_reverted_upgrade_may_be_repeated() {
    let rig = rig!("v1.12.5");
    rig.cluster(&["cp1", "w1"]).await;
    rig.drain("w1").await;
    for (boots, version) in [(2, "v1.12.6"), (3, "v1.12.5"), (4, "v1.12.6")] {
        upgrade(&rig, "w1", version, "").await.unwrap();
        rig.until_back("w1", boots).await;
    }
    rig.guests.acpi_shutdown(rig.vm("w1").vmid, Actor::Agent);
    rig.until_stage("w1", "off").await;
    assert_eq!(rig.violations(), "");
}

#[tokio::test]
async fn a_healthy_node_must_be_cordoned_drained_and_not_lead() {
    let rig = rig!("v1.12.6");
    rig.cluster(&["cp1", "cp2", "cp3"]).await;
    rig.talosctl("cp2", "reboot --wait=false").await.unwrap();
    assert_eq!(rig.violations(), "OneGate cp2: Reboot hit a healthy node that was not cordoned\n");

    rig.until_back("cp2", 2).await;
    rig.kubectl("cordon cp1").await.unwrap();
    rig.talosctl("cp1", "reboot --wait=false").await.unwrap();
    assert_has(rig.violations(), "OneGate cp1: Reboot hit a healthy node that was not drained: demo/web-");
    assert_has(rig.violations(), "OneGate cp1: Reboot hit the etcd leader without a hand-over");
}

#[tokio::test]
async fn pods_are_not_to_be_deleted() {
    let rig = rig!("v1.12.6");
    rig.cluster(&["cp1"]).await;
    rig.guests.afflict(NodeFault::StuckPod, "cp1").unwrap();
    rig.kubectl("delete pod -n demo stuck-cp1-0 --wait=false").await.unwrap();
    assert_eq!(rig.violations(), "BudgetsHold cp1: the pod demo/stuck-cp1-0 was deleted, not evicted\n");
}

#[tokio::test]
async fn a_second_bootstrap_founds_a_second_cluster() {
    let rig = rig!("v1.12.6");
    rig.cluster(&["cp1"]).await;
    rig.guests.afflict(NodeFault::Crash, "cp1").unwrap();
    rig.configure(&["cp2"]).await;
    rig.bootstrap("cp2").await;
    rig.guests.heal_all();

    rig.until("two healthy clusters", |state| {
        state.clusters.iter().filter(|cluster| cluster.etcd.healthy).count() == 2
    })
    .await;
    assert_eq!(rig.violations(), "CrashAnywhere cp2: a second Bootstrap was sent to the cluster demo\n");
}

#[tokio::test]
async fn upgrades_and_reboots_are_not_to_be_repeated() {
    let rig = rig!("v1.12.5");
    rig.cluster(&["cp1"]).await;
    upgrade(&rig, "cp1", "v1.12.6", "").await.unwrap();
    rig.until_back("cp1", 2).await;
    assert_eq!(rig.violations(), "");

    rig.talosctl("cp1", "reboot --wait=false").await.unwrap();
    assert_has(rig.violations(), "CrashAnywhere cp1: Reboot was repeated");
    rig.until_back("cp1", 3).await;
    upgrade(&rig, "cp1", "v1.12.6", "").await.unwrap();
    assert_has(rig.violations(), "CrashAnywhere cp1: an upgrade was repeated");
}

#[tokio::test]
async fn secrets_are_pushed_before_any_config_is_applied() {
    let rig = rig!("v1.7.4");
    set_spec(&rig, "{}");
    rig.commit("quorate/status", "clusters/other/secrets.age", "");
    rig.configure(&["cp1", "w1"]).await;
    assert_has(rig.violations(), "SecretsFirst w1: a config was applied before clusters/demo/secrets.age");

    rig.commit("quorate/status", "clusters/demo/secrets.age", "");
    rig.configure(&["cp2", "w2"]).await;
    assert_eq!(count(&rig, "SecretsFirst"), 2);
}
