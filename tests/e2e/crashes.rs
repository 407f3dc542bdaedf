//! `kill -9`, with the state directory lost as well.

use crate::harness::{Estate, Event, NODES, assert_says, minimal, until};
use crate::rolled::{assert_quiet, assert_rolled};

/// Short, so that the settling time after a crash is too.
const ROLLOUT: &str = "nodeTimeout: 60s";

/// Starts the daemon, and kills it as soon as the lab has seen such an event.
pub fn crash_at(estate: &Estate, is_it: impl Fn(&Event) -> bool) {
    let (start, daemon) = (estate.now(), estate.daemon());
    until("the event to crash at", || estate.events()[start..].iter().any(&is_it).then_some(()));
    daemon.kill();
    estate.lose_state_dir();
}

pub fn write(detail: &str) -> impl Fn(&Event) -> bool {
    move |event| event.kind == "write" && event.detail.contains(detail)
}

#[test]
fn a_lifecycle_rollout_resumes_with_no_second_install() {
    let estate = Estate::built(&minimal("v1.13.4", ROLLOUT));
    let start = estate.now();
    estate.push(&minimal("v1.13.5", ROLLOUT));
    crash_at(&estate, write("LifecycleUpgrade"));
    crash_at(&estate, write("Reboot"));
    estate.once().exits(0);
    assert_rolled(&estate, start, &NODES, "v1.13.5");
    assert!(NODES.iter().all(|name| estate.node(name)["installs"] == 1));
}

#[test]
fn creation_resumes_with_no_second_vm_or_bootstrap() {
    let estate = Estate::up();
    estate.push(&minimal("v1.12.5", ROLLOUT));
    crash_at(&estate, |event| event.detail.contains("download-url"));
    let secrets = estate.status_file("clusters/prod/secrets.age").unwrap();
    crash_at(&estate, |event| event.kind == "create");
    crash_at(&estate, write("ApplyConfiguration"));
    estate.crash_when(|| !estate.since(0, "bootstrap").is_empty());
    estate.once().exits(0);
    assert_eq!(estate.since(0, "create").len(), 5);
    assert_eq!(estate.writes_since(0, "Bootstrap").len(), 1);
    assert_eq!(estate.status_file("clusters/prod/secrets.age").unwrap(), secrets);
    assert_quiet(&estate);
}

#[test]
fn an_invalid_commit_lets_the_node_in_flight_finish_and_starts_no_other() {
    let estate = Estate::built(&minimal("v1.12.5", ROLLOUT));
    estate.fault("bad-boot", "ctrl-02");
    let start = estate.now();
    estate.push(&minimal("v1.12.6", ""));
    let daemon = estate.daemon();
    estate.until_status("the turn", |status| status["message"] == "upgrading ctrl-02 to Talos v1.12.6");
    until("the reboot", || estate.since(start, "down").pop());
    daemon.kill();
    estate.lose_state_dir();

    let broken = estate.push("spec: [");
    estate.heal("bad-boot", "ctrl-02");
    assert_says(&estate.once().exits(2).stdout, &["prod: Invalid", "clusters/prod.yaml:"]);
    assert_rolled(&estate, start, &["ctrl-02"], "v1.12.6");
    assert_eq!(estate.status()["attemptedRevision"], broken);

    estate.push(&minimal("v1.12.6", ""));
    estate.once().exits(0);
    assert_rolled(&estate, start, &NODES, "v1.12.6");
}
