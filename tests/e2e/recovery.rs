//! Snapshots, the loss of a quorum, and the way back.

use std::fs;
use std::path::PathBuf;

use quorate_core::mark::Marking;
use serde_json::{Value, json};

use crate::harness::{Estate, assert_says, until};
use crate::manifest::{NOBODY, built, spec};
use crate::rolled::assert_quiet;
use crate::s3::{BUCKET, S3};
use crate::skip;

const NODES: [&str; 4] = ["ctrl-01", "ctrl-02", "ctrl-03", "work-01"];
const OLD: [&str; 2] = ["20200101T030000Z", "20200102T030000Z"];

/// Oldest first.
fn snapshots(estate: &Estate) -> Vec<String> {
    let listed = estate.quorate(&["snapshot", "list", "prod", "-o", "json"]).exits(0).json();
    listed.as_array().unwrap().iter().map(|it| it["id"].as_str().unwrap().to_owned()).collect()
}

/// Snapshots from long ago, which make the next one due at once. Their content is damaged.
fn plant_old_snapshots(folder: PathBuf) {
    fs::create_dir_all(&folder).unwrap();
    OLD.iter().for_each(|id| fs::write(folder.join(format!("{id}.db.age")), "not a snapshot").unwrap());
}

/// A cluster whose schedule has taken one snapshot and will not be due again, and that snapshot's ID.
fn with_snapshot(estate: &Estate, spec: &mut Value) -> String {
    spec["snapshots"] = json!({"cron": "0 0 29 2 *", "keep": 2});
    let daemon = estate.daemon();
    estate.until_applied(&estate.push_spec(spec));
    let kept = until("the oldest to be pruned", || Some(snapshots(estate)).filter(|ids| ids[0] != OLD[0]));
    assert_eq!(daemon.terminate(), Some(0));
    assert_eq!((kept.len(), kept[0].as_str()), (2, OLD[1]));
    kept[1].clone()
}

fn protected() -> (Estate, Value, String) {
    let (estate, mut spec) = (Estate::up(), spec(3, 1));
    estate.configure(|config| config["snapshots"] = json!({"dir": estate.scratch("kept")}));
    plant_old_snapshots(estate.scratch("kept/prod"));
    let snapshot = with_snapshot(&estate, &mut spec);
    (estate, spec, snapshot)
}

fn until_incident(estate: &Estate) -> String {
    let status = estate.until_status("an incident", |status| status["holds"][0]["reason"] == "Incident");
    status["incident"].as_str().unwrap().to_owned()
}

#[track_caller]
fn assert_recovered(estate: &Estate, start: usize) {
    estate.assert_consists_of(&NODES);
    assert_eq!(estate.since(start, "bootstrap").len(), 1);
    assert_eq!(estate.writes_since(start, "Bootstrap"), estate.writes_since(start, "Bootstrap recover"));
    assert_eq!(estate.status()["incident"], Value::Null);
    assert_quiet(estate);
}

#[test]
fn a_scheduled_snapshot_goes_encrypted_to_a_bucket_and_the_oldest_is_pruned() {
    let Some(rclone) = skip::tool("rclone") else { return };
    let (estate, s3) = (Estate::up(), S3::start(&rclone));
    estate.configure(|config| {
        config["snapshots"]["s3"] =
            json!({"endpoint": s3.endpoint, "bucket": BUCKET, "credentialsFile": s3.credentials_file()});
    });
    plant_old_snapshots(s3.objects().join("prod"));
    let id = with_snapshot(&estate, &mut spec(1, 0));
    let stored = fs::read(s3.objects().join(format!("prod/{id}.db.age"))).unwrap();
    assert!(stored.starts_with(b"age-encryption.org/v1"));
    let output = estate.command(&["snapshot", "get", "prod", &id]).output().unwrap();
    assert!(output.status.success() && !output.stdout.is_empty());
    assert_quiet(&estate);
}

#[test]
fn deleted_control_planes_come_back_only_from_the_right_snapshot() {
    let (estate, mut spec, snapshot) = protected();
    NODES[..3].iter().for_each(|name| estate.delete_by_hand(name));
    let (start, daemon) = (estate.now(), estate.daemon());
    let incident = until_incident(&estate);
    assert_says(&estate.until_held("Incident"), &["quorum is lost", &incident, &snapshot]);

    spec["recover"] = json!({"incident": "abc123", "snapshot": snapshot});
    estate.until_hold(&estate.push_spec(&spec), "quorum is lost");
    assert_says(&estate.status()["warnings"].to_string(), &["names no present incident"]);
    assert_eq!(estate.events()[start..], [], "a lost cluster is not built again empty");

    spec["recover"]["incident"] = json!(incident);
    estate.until_applied(&estate.push_spec(&spec));
    assert_eq!(daemon.terminate(), Some(0));
    assert_recovered(&estate, start);
}

#[test]
fn lost_etcd_data_is_recovered_but_not_from_a_damaged_snapshot() {
    let (estate, mut spec, snapshot) = protected();
    estate.fault("lose-etcd", "ctrl-01");
    estate.fault("lose-etcd", "ctrl-02");
    let (start, daemon) = (estate.now(), estate.daemon());
    let incident = until_incident(&estate);
    for unusable in [OLD[1], OLD[0]] {
        spec["recover"] = json!({"incident": incident, "snapshot": unusable});
        estate.until_hold(&estate.push_spec(&spec), "Nothing was wiped");
    }
    assert_eq!(estate.since(start, "write"), NOBODY);
    assert_eq!(daemon.terminate(), Some(0));

    spec["recover"]["snapshot"] = json!(snapshot);
    let disk = estate.vm("ctrl-03")["config"]["scsi0"].take();
    estate.push_spec(&spec);
    estate.crash_when(|| estate.vm("ctrl-03")["config"]["scsi0"] != disk);
    estate.crash_when(|| !estate.since(start, "bootstrap").is_empty());
    estate.once().exits(0);
    assert_recovered(&estate, start);
}

#[test]
fn recover_waits_for_silent_members_and_is_void_once_quorum_returns() {
    let (estate, mut spec, snapshot) = protected();
    let crash = || ["ctrl-02", "ctrl-03"].map(|name| estate.fault("crash", name));
    crash();
    let (start, _daemon) = (estate.now(), estate.daemon());
    let first = until_incident(&estate);
    spec["recover"] = json!({"incident": first, "snapshot": snapshot});
    let commit = estate.push_spec(&spec);
    estate.until_hold(&commit, "ctrl-02 neither answers nor is proved off");

    estate.heal("crash", "ctrl-02");
    estate.until_status("the incident to end", |status| status["incident"].is_null());
    estate.heal("crash", "ctrl-03");
    estate.until_applied(&commit);
    crash();
    assert_ne!(until_incident(&estate), first, "the old `recover` does not fit a new loss");
    assert_eq!(estate.since(start, "write"), NOBODY);
}

#[test]
fn a_sole_control_plane_that_is_deleted_with_no_snapshot_is_never_bootstrapped_again() {
    let estate = built(&spec(1, 0));
    estate.delete_by_hand("ctrl-01");
    estate.lose_state_dir();
    let (start, _daemon) = (estate.now(), estate.daemon());
    assert_says(&estate.until_held("Incident"), &["there is no snapshot to recover from"]);
    assert_eq!(estate.events()[start..], []);
}

#[test]
fn control_planes_marked_for_a_recovery_are_spared_when_quorum_returns() {
    let estate = built(&spec(3, 0));
    // The marks as an agent leaves them that is killed just before it wipes anything.
    for name in &NODES[..3] {
        let config = estate.vm(name)["config"].take();
        let (Marking::Sound(mark), _) = Marking::read(config["description"].as_str().unwrap(), true) else {
            panic!("{config:#}")
        };
        let old_disk = config["scsi0"].as_str().unwrap().split(',').next();
        let rebuild = json!({"uuid": "0b0e4c1e-8d0c-4c5e-9a51-2f0d3c7a9e11", "oldDisk": old_disk});
        let operation = json!({"target": "", "os": mark.applied.os, "attempt": 0,
            "progress": {"stage": "leaving", "rebuild": rebuild}});
        let notes = mark.with_operation(serde_json::from_value(operation).unwrap()).describe("");
        estate.by_hand("PUT", &format!("{}/config", estate.vm_path(name)), &[("description", &notes)]);
    }
    let start = estate.now();
    estate.once().exits(0);
    assert_eq!(estate.since(start, "down"), NOBODY);
    estate.assert_consists_of(&NODES[..3]);
}
