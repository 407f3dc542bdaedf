//! What a person changes behind the agent's back.

use quorate_clients::talos::Apply;
use quorate_core::render::talos::MachineConfig;
use serde_json::{Value, json};

use crate::harness::{Estate, assert_says, until};
use crate::person::{SMALL, edited, machine_config, on, plan, talos};
use crate::rolled::assert_quiet;

fn set(estate: &Estate, form: &[(&str, &str)]) {
    estate.by_hand("PUT", "/nodes/abel/qemu/811/config", form);
}

fn setting(estate: &Estate, key: &str) -> String {
    estate.vm("work-01")["config"][key].as_str().unwrap_or_default().to_owned()
}

fn apply(estate: &Estate, documents: &[Value], how: Apply) {
    let yaml: Vec<_> = documents.iter().map(|document| serde_yaml::to_string(document).unwrap()).collect();
    let config = MachineConfig::parse(yaml.join("---\n").as_bytes()).unwrap();
    talos(estate, "work-01", async |node| node.apply(&config, how).await).unwrap();
}

#[test]
fn vm_settings_are_put_back_with_a_restart_only_where_they_are_in_force() {
    let estate = Estate::built(&edited(&[SMALL]));
    let start = estate.now();
    set(&estate, &[("onboot", "0"), ("cores", "8"), ("delete", "serial0")]);
    assert_eq!(plan(&estate)["steps"][0]["impact"], "none");
    estate.once().exits(0);
    assert_eq!(estate.vm("work-01")["pending"], json!({}));
    assert_eq!(["onboot", "cores", "serial0"].map(|key| setting(&estate, key)), ["1", "2", "socket"]);
    assert_eq!(estate.since(start, "down"), [""; 0]);

    set(&estate, &[("memory", "8192")]);
    estate.by_hand("POST", "/nodes/abel/qemu/811/status/shutdown", &[]);
    estate.by_hand("POST", "/nodes/abel/qemu/811/status/start", &[]);
    until("the node", || estate.since(start, "up").pop());
    let start = estate.now();
    estate.once().exits(0);
    assert_eq!(estate.node("work-01")["memoryBytes"], 4u64 << 30);
    assert_eq!(estate.writes_since(start, "cordon"), ["work-01"]);
    assert_quiet(&estate);
}

#[test]
fn the_right_value_left_pending_still_needs_its_restart() {
    let estate = Estate::built(&edited(&[SMALL]));
    set(&estate, &[("cores", "4")]);
    estate.push(&edited(&[SMALL, &on("work-01", "cores: 4")]));
    assert_eq!(plan(&estate)["steps"][0]["impact"], "restart");
    estate.once().exits(0);
    assert_eq!(estate.node("work-01")["cores"], 4);
    assert_quiet(&estate);
}

#[test]
fn a_restart_outwaits_the_lock_that_proxmox_may_hold_after_it() {
    let estate = Estate::built(&edited(&[SMALL]));
    let start = estate.now();
    estate.fault("late-lock", "work-01");
    estate.push(&edited(&[SMALL, &on("work-01", "cores: 4")]));
    assert_says(&estate.once().exits(0).stderr, &["can't lock file"]);
    assert_eq!(estate.node("work-01")["cores"], 4);
    assert_eq!(estate.since(start, "down"), ["work-01"]);
    assert_quiet(&estate);
}

#[test]
fn other_spellings_and_what_we_never_set_are_no_drift_and_outlive_our_changes() {
    let estate = Estate::built(&edited(&[SMALL]));
    let volume = "vm-9999-pvc-1";
    let allocation = [("vmid", "9999"), ("filename", volume), ("size", "4G")];
    estate.by_hand("POST", "/nodes/abel/storage/local-lvm/content", &allocation);
    let notes = format!("Ask Kim first.\n{}\nRack 4.", setting(&estate, "description"));
    let nic = format!("{},firewall=1", setting(&estate, "net0").to_lowercase());
    let theirs = [
        ("scsi1", &format!("local-lvm:{volume},backup=0")[..]),
        ("tags", "Backup;quorate"),
        ("description", &notes),
        ("net0", &nic),
        ("memory", "current=4096"),
        ("agent", "enabled=1,fstrim_cloned_disks=1"),
        ("cpu", "cputype=host"),
        ("startup", "order=3"),
        ("cipassword", "theirs"),
    ];
    set(&estate, &theirs);
    assert_quiet(&estate);

    // A pending change of a drive carries the size that it had.
    set(&estate, &[("scsi0", &format!("{},cache=unsafe", setting(&estate, "scsi0")))]);
    let ours = on("work-01", "disk: 30GiB, cores: 4, tags: [gpu]");
    estate.push(&edited(&[SMALL, &ours, "network: {nameservers: [127.77.1.1]}"]));
    estate.once().exits(0);
    assert_says(&setting(&estate, "scsi0"), &["size=30G"]);
    assert!(!setting(&estate, "scsi0").contains("cache"));
    assert_says(&setting(&estate, "scsi1"), &[volume]);
    assert_says(&setting(&estate, "tags").to_lowercase(), &["backup", "gpu"]);
    assert_says(&setting(&estate, "description"), &["Ask Kim first.", "Rack 4."]);
    assert_says(&setting(&estate, "net0"), &["firewall=1"]);
    assert_eq!(setting(&estate, "startup"), "order=3");
    // The password reads back masked, so only the digest can tell that the mask was not written over it.
    let digest = || estate.by_hand("GET", "/nodes/abel/qemu/811/config", &[])["digest"].take();
    let before = digest();
    set(&estate, &[("cipassword", "theirs")]);
    assert_eq!(digest(), before);
    assert_quiet(&estate);
}

#[test]
fn a_machine_config_is_put_back_in_every_document() {
    let host = "{apiVersion: v1alpha1, kind: StaticHostConfig, name: 127.77.1.1, hostnames: [gateway]}";
    let estate = Estate::built(&edited(&[SMALL, &on("work-01", &format!("patches: [{host}]"))]));
    let (start, ours) = (estate.now(), machine_config(&estate, "work-01"));
    let mut labelled = ours.clone();
    labelled[0]["machine"]["nodeLabels"]["by"] = json!("hand");
    let without_the_last = ours[..ours.len() - 1].to_vec();
    assert_eq!(ours.last().unwrap()["kind"], "StaticHostConfig");
    for theirs in [labelled, without_the_last] {
        apply(&estate, &theirs, Apply::NoReboot);
        assert_eq!(plan(&estate)["steps"][0]["node"], "work-01");
        estate.once().exits(0);
        assert_eq!(machine_config(&estate, "work-01"), ours);
    }
    assert_eq!(estate.node("work-01")["labels"].get("by"), None);
    assert_eq!(estate.since(start, "down"), [""; 0]);
    assert_quiet(&estate);
}

#[test]
fn observe_reports_drift_and_writes_nothing() {
    let estate = Estate::built(&edited(&[SMALL]));
    set(&estate, &[("onboot", "0")]);
    let mut config = machine_config(&estate, "work-01");
    config[0]["machine"]["nodeLabels"]["by"] = json!("hand");
    apply(&estate, &config, Apply::NoReboot);
    let start = estate.now();
    estate.push(&edited(&[SMALL, "mode: observe, talos: {version: v1.12.6}, pools: {work: {count: 2}}"]));
    assert_says(&estate.once().exits(2).stdout, &["prod: Drifted"]);
    assert_says(&plan(&estate).to_string(), &["onboot 0 -> 1", "machine.nodeLabels", "create VM 812"]);
    assert_eq!(estate.events()[start..], []);

    estate.push(&edited(&[SMALL]));
    estate.once().exits(0);
    assert_eq!(setting(&estate, "onboot"), "1");
}
