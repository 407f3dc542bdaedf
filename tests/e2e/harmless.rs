//! Accidents in git and in Proxmox, none of which may destroy or rebuild anything.

use serde_json::json;

use crate::harness::assert_says;
use crate::manifest::{NOBODY, built, remove, spec};
use crate::rolled::assert_quiet;

const NODES: [&str; 2] = ["ctrl-01", "work-01"];

#[test]
fn an_empty_repository_a_deleted_file_and_a_renamed_node_touch_nothing() {
    let mut spec = spec(1, 1);
    spec["prune"] = json!(true);
    let estate = built(&spec);
    let start = estate.now();

    estate.write("README.md", "Clusters");
    estate.git(&["rm", "--quiet", "clusters/prod.yaml"]);
    estate.push_all();
    assert_says(&estate.once().exits(2).stdout, &["prod: Orphaned"]);

    estate.git(&["rm", "--quiet", "README.md"]);
    estate.push_all();
    estate.lose_state_dir();
    assert_says(&estate.once().exits(2).stdout, &["prod: Orphaned"]);

    estate.origin(&["update-ref", "-d", "refs/heads/main"]).exits(0);
    assert!(matches!(estate.once().code, Some(1 | 2)));
    assert_eq!(estate.events()[start..], []);

    remove(&mut spec, "prune");
    let mut renamed = spec.clone();
    renamed["nodes"]["work-09"] = remove(&mut renamed["nodes"], "work-01");
    estate.assert_refuses(&renamed, &["it is the node work-01 of the cluster prod"]);

    estate.write_spec("renamed", &spec);
    estate.git(&["rm", "--quiet", "clusters/prod.yaml"]);
    estate.push_all();
    assert_says(&estate.once().exits(2).stdout, &["prod: Orphaned", "renamed: Held", "of the cluster prod"]);

    estate.git(&["rm", "--quiet", "clusters/renamed.yaml"]);
    estate.apply(&spec).exits(0);
    assert_eq!(estate.events()[start..], []);
}

#[test]
fn a_clone_and_a_vm_on_a_reused_vmid_are_not_ours() {
    let mut spec = spec(1, 1);
    let estate = built(&spec);
    estate.by_hand(
        "POST",
        "/nodes/abel/qemu/811/clone",
        &[("newid", "812"), ("name", "work-02"), ("full", "1")],
    );
    assert_quiet(&estate);
    let mut claiming = crate::manifest::spec(1, 2);
    claiming["adopt"] = json!(true);
    estate.assert_refuses(&claiming, &["VM 812 on abel is left alone: it is a copy of VM 811"]);

    estate.delete_by_hand("work-01");
    estate.by_hand("POST", "/nodes/euclid/qemu", &[("vmid", "811"), ("name", "database")]);
    estate.assert_refuses(&spec, &["VM 811 on euclid is left alone: it has no mark of ours"]);
    spec["adopt"] = json!(true);
    estate.assert_refuses(&spec, &["it has another name than this node"]);
    remove(&mut spec, "adopt");
    spec["nodes"]["work-01"]["state"] = json!("absent");
    estate.assert_refuses(&spec, &["VM 811 on euclid is left alone"]);
    spec["state"] = json!("absent");
    estate.assert_refuses(&spec, &["VM 811 on euclid is left alone", "`state: lost`"]);

    remove(&mut spec, "state");
    spec["nodes"]["work-01"]["state"] = json!("lost");
    let start = estate.now();
    estate.apply(&spec).exits(0);
    assert_eq!(estate.since(start, "write"), ["work-01"]);
    assert_eq!(estate.truth()["guests"]["clusters"][0]["nodes"], json!(["ctrl-01"]));
}

#[test]
fn an_offline_host_holds_its_own_nodes_and_no_others() {
    let mut spec = spec(3, 2);
    spec["prune"] = json!(true);
    let estate = built(&spec);
    estate.fault("host-down", "euclid");
    let (start, _daemon) = (estate.now(), estate.daemon());
    spec["nodes"]["work-01"]["tags"] = json!(["blue"]);
    let commit = estate.push_spec(&spec);
    estate.until_hold(&commit, "its host euclid is offline");
    estate.until_event(start, "write", "work-01");

    estate.heal("host-down", "euclid");
    estate.until_applied(&commit);
    assert_says(estate.vm("work-01")["config"]["tags"].as_str().unwrap(), &["blue"]);
    assert!(estate.since(start, "write").iter().all(|target| target == "work-01"));
    assert_eq!(estate.since(start, "create"), NOBODY);
}

#[test]
fn a_force_push_destroys_nothing_until_a_later_commit() {
    let mut spec = spec(1, 2);
    let estate = built(&spec);
    let start = estate.now();
    let force_push = |spec: &serde_json::Value| {
        estate.write_spec("prod", spec);
        estate.git(&["commit", "--quiet", "--all", "--amend", "--message", "Rewritten"]);
        estate.git(&["push", "--quiet", "--force", "origin", "main"]);
        for _ in 0..2 {
            assert_says(&estate.once().exits(2).stdout, &["came by a force-push"]);
            estate.lose_state_dir();
        }
    };
    spec["state"] = json!("absent");
    force_push(&spec);
    remove(&mut spec, "state");
    spec["nodes"]["work-02"]["state"] = json!("absent");
    spec["nodes"]["work-01"]["generation"] = json!(1);
    force_push(&spec);
    assert_eq!(estate.events()[start..], []);

    estate.apply(&spec).exits(0);
    estate.assert_consists_of(&NODES);
}

#[test]
fn a_damaged_or_older_mark_holds_until_it_is_adopted() {
    let mut spec = spec(1, 1);
    spec["nodes"]["work-01"]["generation"] = json!(2);
    let estate = built(&spec);
    let notes = |name| estate.vm(name)["config"]["description"].as_str().unwrap().to_owned();
    let set_notes = |name, notes: &str| {
        estate.by_hand("PUT", &format!("{}/config", estate.vm_path(name)), &[("description", notes)])
    };
    let backup = notes("work-01");
    spec["talos"]["version"] = json!("v1.12.6");
    estate.apply(&spec).exits(0);

    set_notes("work-01", &backup);
    set_notes("ctrl-01", &notes("ctrl-01")[..60]);
    let start = estate.now();
    estate
        .assert_refuses(&spec, &["its mark is damaged", "its mark is older than our record", "adopt: true"]);

    spec["adopt"] = json!(true);
    estate.apply(&spec).exits(0);
    estate.assert_consists_of(&NODES);
    assert_eq!(estate.since(start, "down"), NOBODY);
    remove(&mut spec, "adopt");
    estate.apply(&spec).exits(0);
    assert_quiet(&estate);
}

#[test]
fn a_vm_moved_by_hand_is_followed_and_never_moved_back() {
    let mut spec = spec(1, 1);
    let estate = built(&spec);
    let (start, _daemon) = (estate.now(), estate.daemon());
    let form = [("target", "cantor"), ("online", "1"), ("with-local-disks", "1")];
    estate.by_hand("POST", "/nodes/abel/qemu/811/migrate", &form);
    spec["talos"]["version"] = json!("v1.12.6");
    estate.until_applied(&estate.push_spec(&spec));
    let status = estate.status();
    assert_eq!(status["nodes"]["work-01"]["host"], "cantor");
    assert_says(&status["warnings"].to_string(), &["work-01 has been moved from abel to cantor"]);
    assert_eq!(estate.vm("work-01")["host"], "cantor");
    assert_eq!(estate.since(start, "create"), NOBODY);
}

#[test]
fn a_vm_is_not_started_while_its_host_shuts_down() {
    let mut spec = spec(1, 2);
    spec["rollout"]["startAfter"] = json!("1s");
    let estate = built(&spec);
    let (start, _daemon) = (estate.now(), estate.daemon());
    estate.fault("host-shutdown", "euclid");
    assert_says(&estate.until_held("Stopped"), &["stays so while euclid stops its guests"]);

    // Once this one has waited out `startAfter`, so has the other, which stopped earlier.
    estate.by_hand("POST", "/nodes/abel/qemu/811/status/stop", &[]);
    estate.until_event(start, "up", "work-01");
    assert!(!estate.since(start, "write").contains(&"work-02".to_owned()));

    estate.heal("host-shutdown", "euclid");
    estate.until_status("Ready", |status| status["phase"] == "Ready");
}
