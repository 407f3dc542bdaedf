//! What keeps a node from going down, and that the rollout goes on once it is mended.

use crate::harness::{Estate, MINIMAL, NODES, assert_says, minimal};
use crate::manifest::NOBODY;
use crate::rolled::assert_rolled;

#[test]
fn a_pod_with_no_controller_holds_its_node_unless_allowed() {
    let estate = Estate::built(MINIMAL);
    estate.fault("bare-pod", "work-02");
    let start = estate.now();
    estate.push(&minimal("v1.12.6", "only: [work-02]"));
    assert_says(&estate.once().exits(2).stdout, &["no controller would start", "evictUnmanagedPods"]);
    assert_eq!(estate.since(start, "write"), NOBODY);

    estate.push(&minimal("v1.12.6", "only: [work-02], evictUnmanagedPods: true"));
    assert_says(&estate.once().exits(2).stdout, &["rollout.only does not name this node"]);
    assert_rolled(&estate, start, &["work-02"], "v1.12.6");
}

#[test]
fn a_backup_a_dead_host_and_a_site_without_quorum_each_hold() {
    let estate = Estate::built(MINIMAL);
    estate.fault("backup", "ctrl-02");
    let start = estate.now();
    let commit = estate.push(&minimal("v1.12.6", ""));
    let _daemon = estate.daemon();
    assert_says(&estate.until_held("Locked"), &["VM 802 is locked (backup)"]);

    estate.fault("no-quorum", "all");
    estate.heal("backup", "ctrl-02");
    assert_says(&estate.until_held("SiteQuorum"), &["no quorum"]);

    estate.fault("host-down", "abel");
    estate.heal("no-quorum", "euclid");
    estate.heal("no-quorum", "cantor");
    assert_says(&estate.until_held("Quorum"), &["2 of 3 healthy", "ctrl-01"]);
    assert_eq!(estate.since(start, "write"), NOBODY);

    estate.heal("no-quorum", "abel");
    estate.heal("host-down", "abel");
    estate.until_applied(&commit);
    assert_eq!(estate.since(start, "create"), NOBODY);
    assert!(NODES.iter().all(|name| estate.node(name)["installs"] == 1));
}

#[test]
fn two_control_planes_need_allow_downtime() {
    let two = |version, rollout| minimal(version, rollout).replace("count: 3", "count: 2");
    let estate = Estate::built(&two("v1.12.5", ""));
    let start = estate.now();
    estate.push(&two("v1.12.6", ""));
    assert_says(&estate.once().exits(2).stdout, &["etcd has 2 members", "allowDowntime"]);
    assert_eq!(estate.now(), start);

    estate.push(&two("v1.12.6", "allowDowntime: true"));
    estate.once().exits(0);
    assert_rolled(&estate, start, &["ctrl-01", "ctrl-02", "work-01", "work-02"], "v1.12.6");
}

#[test]
fn a_single_node_is_snapshotted_and_not_drained() {
    let single = |version| {
        let lines = MINIMAL.lines().filter(|line| !line.contains("role: worker"));
        lines.collect::<Vec<_>>().join("\n").replace("count: 3", "count: 1").replace("v1.12.5", version)
    };
    let estate = Estate::built(&single("v1.12.5"));
    let start = estate.now();
    estate.push(&single("v1.12.6"));
    assert_says(&estate.quorate(&["plan"]).exits(2).stdout, &["the Kubernetes API will be down"]);
    estate.once().exits(0);
    assert_rolled(&estate, start, &["ctrl-01"], "v1.12.6");
    assert_eq!(estate.since(start, "snapshot"), ["ctrl-01"]);
    assert_eq!(estate.writes_since(start, "cordon"), NOBODY);
}

#[test]
fn a_version_that_cannot_work_touches_nothing() {
    let estate = Estate::built(&minimal("v1.11.3", ""));
    let start = estate.now();
    let cases = [
        (minimal("v1.11.99", ""), "the Image Factory has no Talos v1.11.99"),
        (minimal("v1.12.6", "paused: true"), "rollout.paused is true"),
        (minimal("v1.11.3", "").replace("127.77.1.10", "127.77.1.9"), "kubernetes.endpoint cannot change"),
        (minimal("v1.11.3", "").replace("vmid: 811", "vmid: 911"), "vmid cannot change from 811 to 911"),
    ];
    for (manifest, message) in cases {
        estate.push(&manifest);
        assert_says(&estate.once().exits(2).stdout, &["prod: Held", message]);
    }
    assert_eq!(estate.events()[start..], []);
}
