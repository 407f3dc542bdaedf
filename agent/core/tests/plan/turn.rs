//! One node's turn, step by step.

use std::time::Duration;

use quorate_core::observed::{Cordon, Fact, Stage};

use crate::world::{World, member};

/// ctrl-02 has been drained, and the next action takes it down.
pub fn drained(from: &str, to: &str) -> World {
    let mut world = World::running(from, "1.34.3").commit(to, "1.34.3", "");
    for action in ["begin the node's turn", "pull the installer", "cordon", "note which pods must leave"] {
        assert_eq!(world.act(), format!("ctrl-02: {action}"));
    }
    world
}

fn come_back(world: &mut World, version: &str) {
    let boot = format!("{}-again", world.system("ctrl-02").boot).parse().ok();
    (world.system("ctrl-02").boot, world.system("ctrl-02").version) =
        (boot.clone().unwrap(), version.parse().unwrap());
    world.registered("ctrl-02").boot = boot;
}

#[test]
fn the_gate_is_asked_again_after_the_drain() {
    let mut world = drained("1.12.5", "1.12.6");
    world.node("ctrl-03").guest = Fact::Unknown("timed out".into());
    assert_eq!([world.act(), world.act()], ["ctrl-02: give up the node's turn", "ctrl-02: uncordon"]);
    assert!(world.next().contains("2 of 3 healthy"));
}

#[test]
fn a_node_that_has_become_leader_hands_over_first() {
    let mut world = drained("1.12.5", "1.12.6");
    ["ctrl-01", "ctrl-02", "ctrl-03"]
        .into_iter()
        .for_each(|node| world.etcd(node).leader = Some(member(802)));
    assert_eq!(world.next(), "ctrl-02: hand over etcd leadership");
}

#[test]
fn each_condition_alone_keeps_a_node_unverified() {
    let mut world = drained("1.12.5", "1.12.6");
    assert_eq!(world.act(), "ctrl-02: upgrade and reboot");
    come_back(&mut world, "1.12.6");
    type Case = (fn(&mut World), &'static str);
    let cases: [Case; 9] = [
        (|w| w.system("ctrl-02").boot = "first".parse().unwrap(), "it has not rebooted"),
        (|w| w.system("ctrl-02").schematic = None, "came back without the new schematic"),
        (|w| w.system("ctrl-02").platform = "metal".into(), "the platform metal"),
        (|w| w.system("ctrl-02").stage = Stage::Booting, "still booting"),
        (|w| w.system("ctrl-02").unmet.push("services: ext-qemu-guest-agent".into()), "ext-qemu-guest-agent"),
        (|w| w.system("ctrl-02").on_trial = true, "fallback to the old image is still armed"),
        (|w| w.registered("ctrl-02").boot = "first".parse().ok(), "does not show it Ready since its boot"),
        (|w| w.registered("ctrl-02").ready = false, "does not show it Ready"),
        (|w| w.etcd("ctrl-03").leader = None, "ctrl-03 sees no leader"),
    ];
    for (disturb, message) in cases {
        let mut world = world.clone();
        disturb(&mut world);
        world.registered("ctrl-02").cordon = Cordon::None;
        assert!(world.next().contains(message), "{}", world.next());
    }
    assert_eq!([world.act(), world.act()], ["ctrl-02: uncordon", "ctrl-02: end the node's turn"]);
    assert_eq!(world.next(), "ctrl-03: begin the node's turn");
}

#[test]
fn a_call_that_had_no_effect_is_repeated_after_the_settling_time_and_not_for_ever() {
    let mut world = drained("1.12.5", "1.12.6");
    for _ in 0..3 {
        assert_eq!(world.act(), "ctrl-02: upgrade and reboot");
        world.now += Duration::from_secs(119);
        assert!(world.next().contains("waits for the node to come back"));
        world.now += Duration::from_secs(1);
    }
    world.now += Duration::from_mins(20);
    assert_eq!(world.act(), "ctrl-02: uncordon");
    assert!(world.next().contains("was not verified within 20m: it has not rebooted"));
}

#[test]
fn an_install_of_unknown_outcome_is_never_repeated_before_a_reboot() {
    let mut world = drained("1.13.4", "1.13.5");
    for is_last in [false, true] {
        assert_eq!(world.act(), "ctrl-02: install the new OS");
        world.now += Duration::from_mins(21);
        assert!(world.next().contains("to run out of time"), "it may still be running");
        world.now += Duration::from_mins(1);
        assert_eq!(world.act(), "ctrl-02: reboot");
        come_back(&mut world, "1.13.4");
        if !is_last {
            assert_eq!(
                [world.act(), world.act()],
                ["ctrl-02: note that the install was lost", "ctrl-02: pull the installer"]
            );
        }
    }
    assert_eq!(world.act(), "ctrl-02: uncordon");
    assert!(world.next().contains("came back on Talos v1.13.4"));
}

#[test]
fn a_cordon_that_is_not_ours_is_left() {
    let mut world = World::running("1.12.5", "1.34.3");
    world.registered("work-01").cordon = Cordon::Theirs;
    assert!(world.plan().steps.is_empty());
    world.registered("work-01").cordon = Cordon::Ours;
    assert_eq!(world.act(), "work-01: uncordon");
    assert!(world.plan().steps.is_empty());
}

#[test]
fn a_mark_of_a_later_format_is_never_adopted() {
    let mut world = World::running("1.12.5", "1.34.3");
    world.desired.cluster.adopt = true;
    world.machine("ctrl-02").marking = quorate_core::mark::Marking::Newer(2);
    assert!(world.next().contains("in format 2; upgrade this agent"), "{}", world.next());
    assert_eq!(world.plan().holds().count(), 1);
}
