//! Changes to hardware and to machine configs: combined, interrupted, harmful, and put right.

use serde_json::json;

use crate::crashes::crash_at;
use crate::harness::{Estate, assert_says, until};
use crate::person::{SMALL, edited, machine_config, on, plan};
use crate::rolled::assert_quiet;

const TWO_WORKERS: &str = "pools: {ctrl: {count: 1}}";
const IMPATIENT: &str = "rollout: {nodeTimeout: 5s}";
const SIX_GIB: u64 = 6 << 30;

fn memory_goes_with_an_upgrade(from: &str, to: &str, boots: usize) {
    let version = |version| format!("talos: {{version: {version}}}");
    let estate = Estate::built(&edited(&[SMALL, &version(from)]));
    let start = estate.now();
    let more = "defaults: {memory: 6GiB, patches: [{machine: {env: {NO_PROXY: example.com}}}]}";
    estate.push(&edited(&[SMALL, &version(to), more]));
    assert_eq!(plan(&estate)["steps"][0]["restarts"], boots);
    estate.once().exits(0);
    assert_eq!(estate.writes_since(start, "cordon"), ["ctrl-01", "work-01"]);
    assert_eq!(estate.since(start, "down"), [vec!["ctrl-01"; boots], vec!["work-01"; boots]].concat());
    for node in ["ctrl-01", "work-01"].map(|name| estate.node(name)) {
        assert!(node["talos"] == to && node["memoryBytes"] == SIX_GIB && node["installs"] == 1, "{node:#}");
    }
    assert_quiet(&estate);
}

#[test]
fn memory_with_an_upgrade_takes_one_drain() {
    memory_goes_with_an_upgrade("v1.12.5", "v1.12.6", 2);
}

#[test]
fn memory_with_an_upgrade_takes_one_boot_on_1_13() {
    memory_goes_with_an_upgrade("v1.13.4", "v1.13.5", 1);
}

#[test]
fn a_patch_that_cuts_the_network_undoes_itself_and_reaches_one_node() {
    let estate = Estate::built(&edited(&[TWO_WORKERS]));
    let (start, before) = (estate.now(), machine_config(&estate, "work-01"));
    let cut =
        "talos: {workerPatches: [{machine: {network: {interfaces: [{interface: eth0, ignore: true}]}}}]}";
    estate.push(&edited(&[TWO_WORKERS, cut]));
    assert_says(&estate.once().exits(2).stdout, &["prod: Halted", "undid itself on work-01"]);
    assert_eq!(machine_config(&estate, "work-01"), before);
    estate.lose_state_dir();
    estate.once().exits(2);

    estate.push(&edited(&[TWO_WORKERS]));
    estate.once().exits(0);
    assert!(estate.writes_since(start, "ApplyConfiguration").iter().all(|node| node == "work-01"));
    assert_eq!(estate.writes_since(start, "ApplyConfiguration mode=NoReboot"), [""; 0]);
    assert_eq!(estate.node("work-01")["boots"], 1);
    assert_quiet(&estate);
}

#[test]
fn a_power_cycle_resumes_after_each_crash() {
    let estate = Estate::built(&edited(&[TWO_WORKERS]));
    let start = estate.now();
    estate.push(&edited(&[TWO_WORKERS, "defaults: {memory: 6GiB}"]));
    for (node, call) in
        [("ctrl-01", "/status/shutdown"), ("work-01", "/status/start"), ("work-02", "/status/shutdown")]
    {
        crash_at(&estate, |_| {
            estate.events()[start..].iter().any(|event| event.target == node && event.detail.ends_with(call))
        });
    }
    estate.once().exits(0);
    assert_eq!(estate.since(start, "down"), ["ctrl-01", "work-01", "work-02"]);
    for node in ["ctrl-01", "work-01", "work-02"].map(|name| estate.node(name)) {
        assert!(
            node["memoryBytes"] == SIX_GIB && node["boots"] == 2 && node["cordoned"] == false,
            "{node:#}"
        );
    }
    // Proxmox's own reboot ends its task with the VM off.
    assert!(!estate.events().iter().any(|event| event.detail.ends_with("/status/reboot")));
    assert_quiet(&estate);
}

#[test]
fn two_workers_go_together_and_a_halt_on_one_starts_no_other() {
    let four = "pools: {ctrl: {count: 1}, work: {count: 4}}, rollout: {maxUnavailable: 2, nodeTimeout: 4m}";
    let estate = Estate::built(&edited(&[four]));
    estate.fault("rollback", "work-01");
    estate.fault("bad-boot", "work-01");
    estate.fault("bad-boot", "work-02");
    let start = estate.now();
    let extension = "pools: {work: {extensions: [siderolabs/intel-ucode]}}";
    estate.push(&edited(&[four, extension]));
    let daemon = estate.daemon();
    until("both to hang", || {
        ["work-01", "work-02"].iter().all(|it| estate.node(it)["stage"] == "hung").then_some(())
    });

    estate.heal("bad-boot", "work-01");
    assert_says(&estate.until_held("Halted"), &["work-01 came back without the new schematic"]);
    estate.heal("bad-boot", "work-02");
    until("work-02 to finish", || {
        estate.writes_since(start, "uncordon").into_iter().find(|it| it == "work-02")
    });
    assert_eq!(daemon.terminate(), Some(0));
    estate.once().exits(2);
    assert_eq!(estate.writes_since(start, "cordon").len(), 2);

    estate.heal("rollback", "work-01");
    estate.push(&edited(&[four, extension, "rollout: {attempt: 1}"]));
    estate.once().exits(0);
    assert_eq!(estate.node("work-04")["schematic"], estate.node("work-01")["schematic"]);
    assert_ne!(estate.node("work-04")["schematic"], estate.node("ctrl-01")["schematic"]);
}

/// Leaves ctrl-02 hung in its first boot of the new version.
fn halted_on_the_new_version() -> (Estate, usize) {
    let estate = Estate::built(&edited(&[]));
    estate.fault("bad-boot", "ctrl-02");
    let start = estate.now();
    estate.push(&edited(&["talos: {version: v1.13.4}", IMPATIENT]));
    let daemon = estate.daemon();
    until("the boot to hang", || (estate.node("ctrl-02")["stage"] == "hung").then_some(()));
    estate.until_held("Halted");
    assert_eq!(daemon.terminate(), Some(0));
    (estate, start)
}

#[track_caller]
fn assert_a_revert_takes_it_back(estate: &Estate, start: usize) {
    let daemon = estate.daemon();
    estate.until_applied(&estate.push(&edited(&[])));
    assert_eq!(daemon.terminate(), Some(0));
    let node = estate.node("ctrl-02");
    assert!(node["talos"] == "v1.12.5" && node["ready"] == true && node["cordoned"] == false, "{node:#}");
    assert!(estate.since(start, "down").iter().all(|name| name == "ctrl-02"));
    assert_quiet(estate);
}

#[test]
fn a_revert_takes_back_a_node_that_hangs_on_the_new_version() {
    let (estate, start) = halted_on_the_new_version();
    assert_a_revert_takes_it_back(&estate, start);
}

#[test]
fn a_revert_takes_back_a_node_that_came_up_late_on_the_new_version() {
    let (estate, start) = halted_on_the_new_version();
    estate.push(&edited(&[]));
    estate.heal("bad-boot", "ctrl-02");
    assert_eq!(until("the node", || estate.since(start, "up").pop()), "ctrl-02");
    assert_eq!(estate.node("ctrl-02")["talos"], "v1.13.4");
    assert_a_revert_takes_it_back(&estate, start);
}

#[test]
fn a_corrected_commit_reaches_a_vm_that_failed_to_start() {
    let estate = Estate::built(&edited(&[TWO_WORKERS]));
    let start = estate.now();
    let _daemon = estate.daemon();
    estate.push(&edited(&[TWO_WORKERS, "pools: {work: {cores: 96}}"]));
    assert_says(&estate.until_held("Failed"), &["MAX 64 vcpus"]);
    assert_eq!(estate.since(start, "down"), ["work-01"]);

    estate.until_applied(&estate.push(&edited(&[TWO_WORKERS, "pools: {work: {cores: 6}}"])));
    assert_eq!(estate.since(start, "down"), ["work-01", "work-02"]);
    assert_eq!(["work-01", "work-02"].map(|name| estate.node(name)["cores"].take()), [json!(6), json!(6)]);
}

#[test]
fn a_vm_that_stays_off_past_its_deadline_stops_other_turns_until_a_revert_starts_it() {
    let base = [TWO_WORKERS, "rollout: {maxUnavailable: 2}"];
    let estate = Estate::built(&edited(&base));
    let (start, broken, grown) = (estate.now(), on("work-01", "cores: 96"), on("work-02", "memory: 6GiB"));
    let daemon = estate.daemon();
    estate.push(&edited(&[base[0], base[1], &broken, IMPATIENT]));
    until("its deadline", || {
        let mark = estate.vm("work-01")["config"]["description"].take();
        let (_, count) = mark.as_str()?.split_once("\"count\":")?;
        (!count.starts_with("1,") && !count.starts_with("2,")).then_some(())
    });
    assert_eq!(daemon.terminate(), Some(0));
    estate.push(&edited(&[base[0], base[1], &broken, &grown]));
    let steps = plan(&estate)["steps"].take();
    assert!(steps[1]["node"] == "work-02" && steps[1].get("next").is_none(), "{steps:#}");

    estate.push(&edited(&[base[0], base[1], &grown]));
    estate.once().exits(0);
    assert_eq!(estate.since(start, "down"), ["work-01", "work-02"]);
    assert_eq!(estate.node("work-01")["cores"], 2);
}

#[test]
fn a_disk_that_grows_as_its_options_change_keeps_its_size_and_a_warning_is_no_failure() {
    let estate = Estate::built(&edited(&[SMALL]));
    let start = estate.now();
    let keys = "disk: {size: 30GiB, cache: writeback}, proxmox: {scsihw: virtio-scsi-pci}";
    estate.push(&edited(&[SMALL, &on("work-01", keys)]));
    assert_says(&estate.once().exits(0).stderr, &["warns: WARN: iothread is only valid"]);
    assert_says(estate.vm("work-01")["config"]["scsi0"].as_str().unwrap(), &["size=30G", "cache=writeback"]);
    assert_eq!(
        estate.events()[start..].iter().filter(|event| event.detail.ends_with("/status/start")).count(),
        1
    );
    assert_quiet(&estate);
}
