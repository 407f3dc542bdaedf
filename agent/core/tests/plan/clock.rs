//! Times that were stored, also under a clock that has since been put back.

use jiff::SignedDuration;
use quorate_core::ids::SnapshotId;
use quorate_core::observed::Fact;

use crate::turn::drained;
use crate::world::World;

const YEAR: SignedDuration = SignedDuration::from_hours(365 * 24);
const RETIME: &str = "ctrl-02: bring the turn's times back from the future";

#[test]
fn a_lost_call_gets_one_whole_settling_time_and_no_more() {
    let mut world = drained("1.12.5", "1.12.6");
    assert_eq!(world.act(), "ctrl-02: upgrade and reboot");
    world.now -= YEAR;
    assert_eq!(world.act(), RETIME);
    let settling = world.desired.cluster.rollout.node_timeout / 10;
    world.now += settling / 2;
    assert!(world.next().contains("waits for the node to come back"), "{}", world.next());
    world.now += settling / 2;
    assert_eq!(world.next(), "ctrl-02: upgrade and reboot");
}

#[test]
fn a_drain_gets_one_whole_timeout_and_no_more() {
    let mut world = drained("1.12.5", "1.12.6");
    world.now -= YEAR;
    assert_eq!(world.act(), RETIME);
    let deadline = world.now + world.desired.cluster.rollout.drain_timeout;
    assert_eq!(world.mark("ctrl-02").operation.as_ref().unwrap().drain.as_ref().unwrap().deadline, deadline);
}

#[test]
fn the_pause_after_a_setback_is_over() {
    let mut world = drained("1.12.5", "1.12.6");
    let well = std::mem::replace(&mut world.node("ctrl-03").guest, Fact::Unknown("timed out".into()));
    assert_eq!([world.act(), world.act()], ["ctrl-02: give up the node's turn", "ctrl-02: uncordon"]);
    world.node("ctrl-03").guest = well;
    assert!(world.next().contains("is held"), "{}", world.next());
    world.now -= YEAR;
    assert_eq!(world.next(), "ctrl-02: begin the node's turn");
}

#[test]
fn a_rollout_takes_one_more_snapshot_and_goes_on() {
    let mut world = World::running("1.12.5", "1.34.3").commit("1.12.6", "1.34.3", "");
    assert_eq!([world.act(), world.act()], ["ctrl-02: begin the node's turn", "ctrl-02: pull the installer"]);
    let before = SnapshotId::at(world.now);
    world.now -= YEAR;
    assert!(world.next().contains("take an etcd snapshot"), "{}", world.next());
    world.observed.snapshots = Fact::Present([before, SnapshotId::at(world.now)].into());
    assert_eq!(world.next(), "ctrl-02: cordon");
}

#[test]
fn a_cluster_that_was_taken_over_counts_its_first_snapshot_from_then() {
    let mut world = World::running("1.12.5", "1.34.3");
    (world.record.bootstrap, world.record.founded) = (None, world.now);
    world.observed.snapshots = Fact::Present([].into());
    assert_eq!(world.plan().chore, None);
    world.record.founded -= SignedDuration::from_hours(25);
    assert_eq!(world.plan().chore.unwrap().to_string(), "take an etcd snapshot");
}
