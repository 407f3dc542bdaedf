//! Building clusters, and leaving alone what is not ours.

use serde_json::json;

use crate::harness::{Estate, MINIMAL, assert_says, minimal, until};
use crate::rolled::assert_quiet;

#[test]
fn what_the_site_lacks_is_named_before_anything_is_made() {
    let estate = Estate::up();
    let cases = [
        (MINIMAL.replace("cantor", "gauss"), "has no host gauss"),
        (format!("{MINIMAL}  defaults: {{storage: tank}}\n"), "has no active storage tank"),
        (format!("{MINIMAL}  defaults: {{pci: [dGPU]}}\n"), "no PCI mapping dGPU"),
        (
            format!("{MINIMAL}  defaults: {{extensions: [siderolabs/nothing]}}\n"),
            "has no extension siderolabs/nothing",
        ),
        (MINIMAL.replace("  network:\n", "  network:\n    bridge: vmbr9\n"), "has no bridge vmbr9"),
    ];
    for (manifest, message) in cases {
        estate.push(&manifest);
        assert_says(&estate.once().exits(2).stdout, &["prod: Held", message]);
    }
    assert_eq!(estate.events(), []);
    assert_eq!(estate.status_file("clusters/prod/secrets.age"), None);
}

#[test]
fn somebody_elses_vm_on_our_vmid_is_never_touched() {
    let estate = Estate::up();
    estate.by_hand("POST", "/nodes/euclid/qemu", &[("vmid", "802"), ("name", "ctrl-02")]);
    let start = estate.now();
    estate.push(MINIMAL);
    assert_says(&estate.once().exits(2).stdout, &["VM 802 on euclid is left alone: it has no mark of ours"]);
    assert_eq!(estate.now(), start);
}

#[test]
fn a_persons_notes_and_tags_survive_an_upgrade() {
    let estate = Estate::built(MINIMAL);
    let mark = estate.vm("work-01")["config"]["description"].as_str().unwrap().to_owned();
    let notes = format!("Rack 4, ünit 2\n\n{mark}");
    estate.by_hand(
        "PUT",
        "/nodes/abel/qemu/811/config",
        &[("description", &notes), ("tags", "mine;quorate")],
    );
    estate.push(&minimal("v1.12.6", "only: [work-01]"));
    estate.once().exits(2);
    assert_eq!(estate.node("work-01")["talos"], "v1.12.6");
    let config = &estate.vm("work-01")["config"];
    assert!(
        config["description"].as_str().unwrap().starts_with("Rack 4, ünit 2\n\n<!-- quorate "),
        "{config:#}"
    );
    assert_eq!(config["tags"], "mine;quorate");
}

#[test]
fn a_cluster_or_a_node_that_leaves_the_repository_is_left_running() {
    let estate = Estate::built(MINIMAL);
    let start = estate.now();
    estate.push(&MINIMAL.replace("count: 2", "count: 1"));
    assert_says(&estate.once().exits(0).stdout, &["work-02 (VM 812) is gone from the manifest"]);

    estate.git(&["rm", "--quiet", "clusters/prod.yaml"]);
    estate.push_all();
    assert_says(&estate.once().exits(2).stdout, &["prod: Orphaned"]);

    estate.push(MINIMAL);
    estate.once().exits(0);
    assert_eq!(estate.events()[start..], []);
}

#[test]
fn another_agent_leaves_the_cluster_alone() {
    let estate = Estate::built(MINIMAL);
    let (start, status) = (estate.now(), estate.status());
    estate.push(&minimal("v1.12.6", ""));
    estate.configure(|config| config["name"] = json!("other"));
    assert_says(&estate.once().exits(2).stderr, &["the agent's name cannot change from homelab to other"]);
    assert_eq!(estate.now(), start);
    assert_eq!(estate.status(), status);
}

#[test]
fn a_cluster_with_no_cni_is_built_without_waiting_for_ready_nodes() {
    let estate = Estate::built(&MINIMAL.replace("  kubernetes:\n", "  kubernetes:\n    cni: none\n"));
    let status = estate.status();
    assert!(status["phase"] == "Degraded" && status["etcd"]["healthy"] == 3, "{status:#}");
    assert_says(status["message"].as_str().unwrap(), &["CNI"]);
    assert_quiet(&estate);
}

#[test]
fn a_vm_stopped_by_hand_is_started_again() {
    let estate = Estate::built(&minimal("v1.12.5", "startAfter: 2s"));
    let _daemon = estate.daemon();
    let start = estate.now();
    estate.by_hand("POST", "/nodes/abel/qemu/811/status/stop", &[]);
    assert_eq!(until("the node to come back", || estate.since(start, "up").pop()), "work-01");
    estate.until_status("Ready", |status| status["phase"] == "Ready");
}
