//! Nodes that come, go and are rebuilt. None leaves anything behind.

use serde_json::json;

use crate::harness::{assert_says, until};
use crate::manifest::{NOBODY, built, control_plane, remove, spec, worker};
use crate::rolled::assert_quiet;

const CONTROL_PLANES: [&str; 3] = ["ctrl-01", "ctrl-02", "ctrl-03"];
const FOUR: [&str; 4] = ["ctrl-01", "ctrl-02", "ctrl-03", "work-01"];

#[test]
fn a_cluster_grows_from_one_control_plane_to_three_and_back() {
    let estate = built(&spec(1, 1));
    let mut grown = spec(3, 2);
    estate.apply(&grown).exits(0);
    estate.assert_consists_of(&["ctrl-01", "ctrl-02", "ctrl-03", "work-01", "work-02"]);
    assert_eq!(estate.since(0, "down"), NOBODY);

    let start = estate.now();
    for name in ["ctrl-01", "ctrl-02", "work-01"] {
        grown["nodes"][name]["state"] = json!("absent");
    }
    estate.apply(&grown).exits(0);
    estate.assert_consists_of(&["ctrl-03", "work-02"]);
    assert_eq!(estate.writes_since(start, "cordon"), ["ctrl-02", "ctrl-01", "work-01"], "the leader last");
    assert_eq!(estate.since(0, "bootstrap"), ["ctrl-01"]);
    assert_quiet(&estate);
}

#[test]
fn a_higher_generation_rebuilds_a_node_and_keeps_its_data_disk() {
    let mut spec = spec(3, 1);
    spec["nodes"]["work-01"]["disks"] = json!({"data": {"size": "10GiB"}});
    let estate = built(&spec);
    let (start, uuids) = (estate.now(), FOUR.map(|name| estate.vm_uuid(name)));
    let data_disk = || {
        let config = estate.vm("work-01")["config"].take();
        config.as_object().unwrap().values().find(|value| value.to_string().contains("serial=data")).cloned()
    };
    let disk = data_disk().unwrap();
    spec["nodes"]["ctrl-01"]["generation"] = json!(1);
    spec["nodes"]["work-01"]["generation"] = json!(1);
    estate.apply(&spec).exits(0);
    estate.assert_consists_of(&FOUR);
    let renewed = FOUR.iter().zip(uuids).map(|(name, old)| estate.vm_uuid(name) != old);
    assert_eq!(renewed.collect::<Vec<_>>(), [true, false, false, true]);
    assert_eq!(estate.since(start, "down"), ["ctrl-01", "work-01"]);
    assert_eq!(data_disk(), Some(disk));
    assert_quiet(&estate);

    let start = estate.now();
    remove(&mut spec["nodes"]["ctrl-01"], "generation");
    estate.apply(&spec).exits(0);
    spec["nodes"]["ctrl-01"]["generation"] = json!(1);
    estate.apply(&spec).exits(0);
    assert_eq!(estate.events()[start..], [], "a counter acts only when it passes its highest");

    spec["nodes"]["work-01"]["state"] = json!("absent");
    estate.assert_refuses(&spec, &["would destroy its data disks (data)", "retain: false"]);
    spec["nodes"]["work-01"]["disks"]["data"]["retain"] = json!(false);
    estate.apply(&spec).exits(0);
    estate.assert_consists_of(&CONTROL_PLANES);
}

#[test]
fn strategy_replace_rebuilds_each_node_from_the_new_image() {
    let mut spec = spec(2, 1);
    spec["rollout"]["strategy"] = json!("replace");
    let estate = built(&spec);
    let start = estate.now();
    spec["talos"]["version"] = json!("v1.12.6");
    estate.apply(&spec).exits(0);
    let nodes = ["ctrl-01", "ctrl-02", "work-01"];
    estate.assert_consists_of(&nodes);
    assert!(nodes.iter().all(|name| estate.node(name)["talos"] == "v1.12.6"));
    assert_eq!(estate.since(start, "down"), ["ctrl-02", "ctrl-01", "work-01"]);
    assert_eq!(estate.writes_since(start, "Upgrade"), NOBODY);
    assert_eq!(estate.since(start, "snapshot").len(), 1);
    assert_quiet(&estate);
}

#[test]
fn a_control_plane_joins_before_the_one_that_it_replaces_leaves() {
    let mut spec = spec(3, 0);
    let estate = built(&spec);
    let start = estate.now();
    remove(&mut spec["nodes"], "ctrl-01");
    spec["nodes"]["ctrl-04"] = control_plane(4);
    spec["prune"] = json!(true);
    estate.apply(&spec).exits(0);
    estate.assert_consists_of(&["ctrl-02", "ctrl-03", "ctrl-04"]);
    let moves = estate.events().into_iter().skip(start).filter(|it| it.kind == "up" || it.kind == "down");
    assert_eq!(moves.map(|it| it.target).collect::<Vec<_>>(), ["ctrl-04", "ctrl-01"]);
    assert_quiet(&estate);
}

#[test]
fn a_stopped_node_stays_off_and_a_second_control_plane_does_not_follow_it() {
    let mut spec = spec(3, 2);
    spec["rollout"]["startAfter"] = json!("1s");
    let estate = built(&spec);
    let start = estate.now();
    spec["nodes"]["ctrl-03"]["state"] = json!("stopped");
    spec["nodes"]["work-02"]["state"] = json!("stopped");
    estate.apply(&spec).exits(0);
    assert_eq!(estate.writes_since(start, "cordon"), ["work-02", "ctrl-03"]);
    for vm in ["ctrl-03", "work-02"].map(|name| estate.vm(name)) {
        assert!(vm["running"] == false && vm["config"]["onboot"] != "1", "{vm:#}");
    }
    assert_quiet(&estate);

    let _daemon = estate.daemon();
    spec["nodes"]["ctrl-02"]["state"] = json!("stopped");
    estate.until_hold(&estate.push_spec(&spec), "2 of 3 healthy");
    for name in ["ctrl-02", "ctrl-03", "work-02"] {
        remove(&mut spec["nodes"][name], "state");
    }
    estate.until_applied(&estate.push_spec(&spec));
    estate.assert_consists_of(&["ctrl-01", "ctrl-02", "ctrl-03", "work-01", "work-02"]);
    assert_eq!(estate.since(start, "down"), ["work-02", "ctrl-03"]);
}

#[test]
fn nodes_on_a_dead_host_are_given_up_and_rebuilt_when_it_returns() {
    let mut spec = spec(3, 2);
    let estate = built(&spec);
    spec["nodes"]["work-02"]["state"] = json!("lost");
    estate.assert_refuses(&spec, &["it answers, so it is not lost"]);

    estate.fault("host-down", "euclid");
    let start = estate.now();
    spec["nodes"]["ctrl-02"]["state"] = json!("lost");
    estate.apply(&spec).exits(0);
    let cluster = estate.truth()["guests"]["clusters"][0].take();
    assert_eq!(cluster["nodes"], json!(["ctrl-01", "ctrl-03", "work-01"]));
    assert_eq!(cluster["etcd"]["members"].as_array().unwrap().len(), 2);
    assert_eq!(estate.since(start, "destroy"), NOBODY);
    assert_quiet(&estate);

    estate.heal("host-down", "euclid");
    remove(&mut spec["nodes"]["ctrl-02"], "state");
    spec["nodes"]["ctrl-02"]["generation"] = json!(1);
    spec["nodes"]["work-02"]["state"] = json!("absent");
    estate.apply(&spec).exits(0);
    estate.assert_consists_of(&FOUR);
    assert_quiet(&estate);
}

#[test]
fn the_last_member_and_the_endpoints_node_are_kept() {
    let mut spec = spec(1, 1);
    remove(&mut spec["kubernetes"], "vip");
    let estate = built(&spec);
    let mut rebuilt = spec.clone();
    rebuilt["nodes"]["ctrl-01"]["generation"] = json!(1);
    estate.assert_refuses(&rebuilt, &["the last etcd member is never removed or replaced"]);

    spec["nodes"]["ctrl-02"] = control_plane(2);
    estate.apply(&spec).exits(0);
    spec["nodes"]["ctrl-01"]["state"] = json!("absent");
    estate.assert_refuses(&spec, &["every node finds the cluster at", &estate.address(11)]);
    estate.assert_consists_of(&["ctrl-01", "ctrl-02", "work-01"]);
}

#[test]
fn a_vm_deleted_by_hand_is_purged_and_rebuilt() {
    let estate = built(&spec(3, 1));
    estate.delete_by_hand("ctrl-01");
    estate.delete_by_hand("work-01");
    let start = estate.now();
    estate.once().exits(0);
    estate.assert_consists_of(&FOUR);
    assert_eq!(estate.since(start, "create").len(), 2);
    assert_eq!(estate.writes_since(start, "EtcdRemoveMember").len(), 1);
    assert_eq!(estate.since(start, "bootstrap"), NOBODY);
    assert_quiet(&estate);
}

#[test]
fn an_external_node_is_counted_by_the_gate_and_never_changed() {
    let mut spec = spec(3, 0);
    let estate = built(&spec);
    // The lab has no bare metal, so a VM that the manifest no longer claims stands in for it.
    spec["nodes"]["ctrl-03"] = json!({"role": "controlplane", "address": "127.77.1.13", "external": true});
    estate.fault("crash", "ctrl-03");
    let (start, _daemon) = (estate.now(), estate.daemon());
    spec["talos"]["version"] = json!("v1.12.6");
    let commit = estate.push_spec(&spec);
    estate.until_hold(&commit, "2 of 3 healthy members; ctrl-03 does not answer");
    assert_eq!(estate.since(start, "write"), NOBODY);

    estate.heal("crash", "ctrl-03");
    estate.until_applied(&commit);
    assert_eq!(
        CONTROL_PLANES.map(|name| estate.node(name)["talos"].take()),
        ["v1.12.6", "v1.12.6", "v1.12.5"]
    );
    assert!(!estate.since(start, "write").contains(&"ctrl-03".to_owned()));
}

#[test]
fn a_learner_blocks_turns_and_the_next_control_plane() {
    let estate = built(&spec(1, 0));
    estate.fault("stuck-learner", "ctrl-02");
    let (mut spec, start, _daemon) = (spec(3, 0), estate.now(), estate.daemon());
    estate.push_spec(&spec);
    let members = || estate.truth()["guests"]["clusters"][0]["etcd"]["members"].take();
    until("the learner", || members().as_array()?.iter().any(|it| it["learner"] == true).then_some(()));
    spec["talos"]["version"] = json!("v1.12.6");
    let commit = estate.push_spec(&spec);
    estate.until_hold(&commit, "ctrl-02 is still a learner");
    assert_eq!(estate.writes_since(start, "ApplyConfiguration"), ["ctrl-02"]);
    assert_eq!(estate.since(start, "down"), NOBODY);

    estate.heal("stuck-learner", "ctrl-02");
    estate.until_applied(&commit);
    assert!(CONTROL_PLANES.iter().all(|name| estate.node(name)["talos"] == "v1.12.6"));
}

#[test]
fn a_cluster_is_destroyed_and_built_again() {
    let mut spec = spec(3, 0);
    spec["nodes"]["work-01"] = worker(1);
    spec["nodes"]["work-01"]["disks"] = json!({"data": {"size": "10GiB"}});
    let estate = built(&spec);
    let secrets = estate.status_file("clusters/prod/secrets.age").unwrap();
    spec["state"] = json!("absent");
    estate.assert_refuses(&spec, &["would destroy its data disks"]);

    spec["nodes"]["work-01"]["disks"]["data"]["retain"] = json!(false);
    assert_says(&estate.apply(&spec).exits(0).stdout, &["absent, as the manifest asks"]);
    estate.assert_consists_of(&[]);
    assert_quiet(&estate);

    remove(&mut spec, "state");
    estate.apply(&spec).exits(0);
    estate.assert_consists_of(&FOUR);
    assert_ne!(estate.status_file("clusters/prod/secrets.age").unwrap(), secrets);
}

#[test]
fn a_replacement_resumes_after_a_crash_at_each_step() {
    let mut spec = spec(3, 0);
    let estate = built(&spec);
    let (start, before) = (estate.now(), estate.vm("ctrl-01")["config"].take());
    spec["nodes"]["ctrl-01"]["generation"] = json!(1);
    estate.push_spec(&spec);
    let has_written = |detail| !estate.writes_since(start, detail).is_empty();
    let has_changed = |key: &str| estate.vm("ctrl-01")["config"][key] != before[key];
    estate.crash_when(|| has_written("cordon"));
    estate.crash_when(|| !estate.since(start, "down").is_empty());
    estate.crash_when(|| has_written("EtcdRemoveMember"));
    estate.crash_when(|| has_changed("scsi0"));
    estate.crash_when(|| has_changed("smbios1"));
    estate.crash_when(|| has_written("ApplyConfiguration"));
    estate.once().exits(0);
    estate.assert_consists_of(&CONTROL_PLANES);
    assert_eq!(estate.since(start, "down"), ["ctrl-01"]);
    assert_eq!(estate.since(start, "bootstrap"), NOBODY);
    assert_quiet(&estate);
}
