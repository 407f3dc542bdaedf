//! The quorum, halt and crash tests of a rollout, the same code for each distribution that has one.

use crate::crashes::{crash_at, write};
use crate::harness::{Estate, MINIMAL, NODES, assert_says};
use crate::manifest::NOBODY;
use crate::rolled::{assert_quiet, assert_rolled, touched, version_of};

/// A cluster of five nodes, an upgrade of it, and the words for what differs.
pub struct Track {
    manifest: &'static str,
    pub from: &'static str,
    pub to: &'static str,
    product: &'static str,
    port: u16,
    /// The lab's names for the write that installs a release, and for the one that moves etcd's leadership.
    install: &'static str,
    hand_over: &'static str,
}

const TALOS: Track = Track {
    manifest: MINIMAL,
    from: "v1.12.5",
    to: "v1.12.6",
    product: "Talos",
    port: 50000,
    install: "Upgrade",
    hand_over: "EtcdForfeitLeadership",
};

pub const RKE2: Track = Track {
    manifest: include_str!("scenarios/rke2.yaml"),
    from: "v1.33.6+rke2r1",
    to: "v1.34.3+rke2r1",
    product: "Kubernetes",
    port: 2222,
    install: "INSTALL_RKE2_VERSION",
    hand_over: "MoveLeader",
};

impl Track {
    pub fn at(&self, version: &str, rollout: &str) -> String {
        format!("{}  rollout: {{{rollout}}}\n", self.manifest.replace(self.from, version))
    }
}

macro_rules! on_each_track {
    ($($test:ident),*) => {
        mod talos { $(#[test] fn $test() { super::$test(&super::TALOS) })* }
        mod rke2 { $(#[test] fn $test() { super::$test(&super::RKE2) })* }
    };
}

on_each_track!(
    a_control_plane_that_is_down_holds_the_upgrade_until_it_is_healed,
    a_blocked_drain_names_the_pod_and_the_budget_and_uncordons,
    a_rollback_halts_until_attempt_rises,
    a_hung_boot_halts_and_lifts_when_the_node_gets_there_by_itself,
    a_rollout_resumes_after_crashes_with_no_second_reboot
);

fn a_control_plane_that_is_down_holds_the_upgrade_until_it_is_healed(track: &Track) {
    let estate = Estate::built(track.manifest);
    estate.fault("crash", "ctrl-03");
    let start = estate.now();
    let commit = estate.push(&track.at(track.to, ""));
    let _daemon = estate.daemon();
    let silent = format!("{}:{}", estate.address(13), track.port);
    let expected = format!("etcd has 2 of 3 healthy members; ctrl-03 does not answer on {silent}");
    assert_eq!(estate.until_held("Quorum"), expected);
    let status = estate.status();
    assert!(status["phase"] == "Held" && status["appliedRevision"] != commit, "{status:#}");
    assert_says(&estate.quorate(&["plan"]).exits(2).stdout, &["! waiting:", &expected]);
    assert_says(&estate.status_file("README.md").unwrap(), &["## Needs attention", "2 of 3 healthy"]);
    assert_eq!(estate.since(start, "write"), NOBODY);

    estate.heal("crash", "ctrl-03");
    estate.until_applied(&commit);
    let healed = estate.events().iter().skip(start).position(|event| event.kind == "up").unwrap();
    assert_rolled(&estate, start + healed + 1, &NODES, track.to);
}

fn a_blocked_drain_names_the_pod_and_the_budget_and_uncordons(track: &Track) {
    let estate = Estate::built(track.manifest);
    estate.fault("stuck-pod", "work-01");
    let start = estate.now();
    estate.push(&track.at(track.to, "drainTimeout: 3s"));
    let output = estate.once().exits(2).stdout;
    assert_says(&output, &["prod: Held", "the pod demo/stuck-work-01", "PodDisruptionBudget stuck-work-01"]);
    assert_eq!(estate.writes_since(start, "cordon")[3..], ["work-01"]);
    assert_eq!(estate.node("work-01")["cordoned"], false);
    assert_eq!(estate.since(start, "down").len(), 3);

    estate.heal("stuck-pod", "work-01");
    estate.push(&track.at(track.to, ""));
    estate.once().exits(0);
    assert_rolled(&estate, start, &NODES, track.to);
}

pub fn a_rollback_halts_until_attempt_rises(track: &Track) {
    let Track { from, to, product, .. } = *track;
    let estate = Estate::built(&track.at(from, ""));
    estate.fault("rollback", "ctrl-02");
    let start = estate.now();
    estate.push(&track.at(to, ""));
    let output = estate.once().exits(2).stdout;
    assert_says(
        &output,
        &["prod: Halted", &format!("ctrl-02 came back on {product} {from}"), "rollout.attempt"],
    );
    assert_eq!(touched(&estate, start), ["ctrl-02"]);

    estate.lose_state_dir();
    estate.once().exits(2);
    assert_eq!(touched(&estate, start), ["ctrl-02"], "a restart does not lift a halt");
    assert_eq!(estate.since(start, "down"), ["ctrl-02"]);

    estate.heal("rollback", "ctrl-02");
    estate.push(&track.at(to, "attempt: 1"));
    estate.once().exits(0);
    assert!(NODES.iter().all(|name| version_of(&estate.node(name)) == to));
}

#[test]
fn a_rollback_halts_on_the_lifecycle_service() {
    let manifest = MINIMAL.replace("v1.12.5", "v1.13.4").leak();
    a_rollback_halts_until_attempt_rises(&Track { manifest, from: "v1.13.4", to: "v1.13.5", ..TALOS });
}

fn a_hung_boot_halts_and_lifts_when_the_node_gets_there_by_itself(track: &Track) {
    let estate = Estate::built(track.manifest);
    estate.fault("bad-boot", "ctrl-02");
    let start = estate.now();
    estate.push(&track.at(track.to, "nodeTimeout: 5s"));
    let daemon = estate.daemon();
    assert_says(&estate.until_held("Halted"), &["ctrl-02 was not verified within 5s", "does not answer"]);
    assert_eq!(estate.status()["phase"], "Halted");
    assert_eq!(touched(&estate, start), ["ctrl-02"]);
    assert_eq!(daemon.terminate(), Some(0));

    estate.heal("bad-boot", "ctrl-02");
    let commit = estate.push(&track.at(track.to, ""));
    let _daemon = estate.daemon();
    estate.until_applied(&commit);
    assert_eq!(estate.since(start, "down").len(), 5);
}

fn a_rollout_resumes_after_crashes_with_no_second_reboot(track: &Track) {
    // Short, so that the settling time after a crash is too.
    const ROLLOUT: &str = "nodeTimeout: 60s";
    let estate = Estate::built(&track.at(track.from, ROLLOUT));
    let start = estate.now();
    let commit = estate.push(&track.at(track.to, ROLLOUT));
    crash_at(&estate, write("cordon"));
    crash_at(&estate, write(track.install));
    estate.crash_when(|| estate.since(start, "down").contains(&"ctrl-03".into()));
    estate.crash_when(|| estate.events()[start..].iter().any(write(track.hand_over)));
    estate.crash_when(|| {
        estate.events()[start..].iter().any(|event| write("evict")(event) && event.target == "work-01")
    });
    estate.once().exits(0);
    assert_rolled(&estate, start, &NODES, track.to);
    // Talos keeps two images, so a second install would overwrite the one to fall back on. RKE2's can be repeated.
    assert!(track.product != "Talos" || estate.writes_since(start, track.install).len() == 5);
    assert_eq!(estate.status()["appliedRevision"], commit);
    assert_quiet(&estate);
}
