//! Each clause of the gate, alone, keeps it shut.

use quorate_core::observed::{Cordon, Etcd, Fact, Member, Power, Stage};
use quorate_core::plan::Next;

use crate::world::{World, member, name};

type Case = (fn(&mut World), &'static str);

#[track_caller]
fn each_holds(world: &World, open: &str, cases: &[Case]) {
    assert_eq!(world.clone().next(), open);
    for (disturb, message) in cases {
        let mut world = world.clone();
        disturb(&mut world);
        let plan = world.plan();
        let holds: Vec<String> = plan.holds().map(|(_, hold)| hold.to_string()).collect();
        assert!(holds.iter().any(|hold| hold.contains(message)), "expected {message:?} in {holds:#?}");
        assert!(
            !plan.steps.iter().any(|step| matches!(step.next, Next::Do(_))),
            "{message}: {}",
            world.next()
        );
    }
}

fn everywhere(world: &mut World, id: u64, name: &str, learner: bool) {
    for node in ["ctrl-01", "ctrl-02", "ctrl-03"] {
        world.etcd(node).members.insert(member(id), Member { name: name.to_owned(), learner });
    }
}

#[test]
fn a_control_plane_goes_only_when_nothing_at_all_is_amiss() {
    let world = World::running("1.12.5", "1.34.3").commit("1.12.6", "1.34.3", "");
    let cases: &[Case] = &[
        (
            |w| w.node("ctrl-03").guest = Fact::Unknown("timed out".into()),
            "2 of 3 healthy members; ctrl-03 does not answer",
        ),
        (
            |w| w.system("ctrl-03").etcd = Fact::Unknown("timed out".into()),
            "ctrl-03 gives no answer about its etcd",
        ),
        (|w| w.system("ctrl-03").uuid = uuid::Uuid::nil(), "2 of 3 healthy"),
        (|w| w.system("ctrl-03").stage = Stage::Leaving, "ctrl-03 is going down"),
        (|w| w.etcd("ctrl-03").leader = None, "ctrl-03 sees no leader"),
        (|w| w.etcd("ctrl-03").leader = Some(member(802)), "name different leaders"),
        (|w| w.etcd("ctrl-03").alarms.push("NOSPACE".into()), "the alarm NOSPACE"),
        (|w| drop(w.etcd("ctrl-03").members.remove(&member(802))), "list different members"),
        (|w| everywhere(w, 803, "ctrl-03", true), "ctrl-03 is still a learner"),
        (|w| everywhere(w, 9, "", false), "was added and never started"),
        (|w| everywhere(w, 9, "stranger", false), "a member stranger"),
        (|w| everywhere(w, 9, "ctrl-03", false), "it lists ctrl-03 2 times"),
        (|w| w.machine("ctrl-02").lock = Some("backup".into()), "VM 802 is locked (backup)"),
        (|w| w.machine("work-01").uuid = None, "work-01 is without a sound mark"),
        (
            |w| w.node("work-02").machine = Fact::Unknown("595".into()),
            "whether work-02 is in the middle of an operation",
        ),
        (|w| w.observed.kubernetes = Fact::Unknown("timed out".into()), "the state of Kubernetes"),
        (|w| w.observed.site = Fact::Unknown("timed out".into()), "the state of the site"),
    ];
    each_holds(&world, "ctrl-02: begin the node's turn", cases);
}

#[test]
fn a_worker_goes_only_with_a_quorum_and_room_to_spare() {
    let world = World::running("1.12.5", "1.34.3").commit("1.12.6", "1.34.3", "rollout: {only: [work-01]}");
    let cases: &[Case] = &[
        (|w| w.registered("work-02").ready = false, "not Ready or are cordoned (work-02)"),
        (|w| w.registered("work-02").cordon = Cordon::Theirs, "not Ready or are cordoned (work-02)"),
        (
            |w| ["ctrl-02", "ctrl-03"].into_iter().for_each(|node| w.etcd(node).leader = None),
            "no leader has a majority",
        ),
        (
            // Strangers vote too, so two of our three are no majority.
            |w| {
                everywhere(w, 9, "stranger", false);
                w.node("ctrl-03").guest = Fact::Unknown("timed out".into());
            },
            "ctrl-03 does not answer",
        ),
    ];
    let mut world = world;
    let is_begun = |world: &mut World| world.clone().act() == "work-01: begin the node's turn";
    assert!(is_begun(&mut world));
    each_holds(&world, "ctrl-02 is held: rollout.only does not name this node", cases);

    world.node("ctrl-03").guest = Fact::Unknown("timed out".into());
    assert!(is_begun(&mut world), "two of three are a quorum");
}

#[test]
fn a_hold_says_whether_a_missing_member_is_stopped_or_gone() {
    let mut world =
        World::running("1.12.5", "1.34.3").commit("1.12.6", "1.34.3", "rollout: {only: [work-01]}");
    for node in ["ctrl-02", "ctrl-03"] {
        world.node(node).guest = Fact::Absent;
        world.desired.cluster.nodes.get_mut(&name(node)).unwrap().paused = true;
    }
    world.machine("ctrl-02").power = Power::Off { since: world.now };
    world.node("ctrl-03").machine = Fact::Absent;
    let holds = Vec::from_iter(world.plan().holds().map(|(_, hold)| hold.to_string())).join("\n");
    assert!(holds.contains("ctrl-02 is stopped; ctrl-03 has no VM"), "{holds}");
}

#[test]
fn with_no_healthy_member_none_counts_as_dropped() {
    let mut world = World::running("1.12.5", "1.34.3");
    for node in ["ctrl-01", "ctrl-02", "ctrl-03"] {
        world.system(node).etcd = Fact::Present(Etcd::NotRunning("failed".into()));
    }
    world.desired.cluster.nodes.get_mut(&name("ctrl-03")).unwrap().generation += 1;
    let holds = Vec::from_iter(world.plan().holds().map(|(_, hold)| hold.to_string()));
    assert!(holds.len() == 2 && holds.iter().all(|hold| hold.contains("0 of 3 healthy")), "{holds:#?}");
}

#[test]
fn a_window_is_asked_for_only_when_a_turn_begins() {
    let window = "rollout: {windows: [{cron: '0 13 * * *', duration: 1h}]}";
    let mut world = World::running("1.12.5", "1.34.3").commit("1.12.6", "1.34.3", window);
    assert_eq!(world.next(), "ctrl-02 is held: no window is open; the next opens at 2026-12-24T13:00:00Z");
    world.now = "2026-12-24T13:59:00Z".parse().unwrap();
    assert_eq!(world.act(), "ctrl-02: begin the node's turn");
    world.now = "2026-12-24T14:01:00Z".parse().unwrap();
    assert_eq!(world.act(), "ctrl-02: pull the installer");
}

#[test]
fn an_agent_that_is_cut_off_declares_no_incident() {
    let mut world = World::running("1.12.5", "1.34.3");
    let control_planes = ["ctrl-01", "ctrl-02", "ctrl-03"];
    control_planes.into_iter().for_each(|node| world.node(node).guest = Fact::Unknown("timed out".into()));
    assert!(world.clone().next().contains("quorum is lost (incident "));
    control_planes.into_iter().for_each(|node| world.node(node).machine = Fact::Unknown("timed out".into()));
    assert_eq!(world.plan().record.unwrap().incident, None);
}

#[test]
fn the_agents_own_vm_may_be_rebooted_and_is_never_stopped() {
    let mut world = World::running("1.12.5", "1.34.3");
    world.desired.own_uuid = world.machine("work-02").uuid;
    let mut upgrading = world.clone().commit("1.12.6", "1.34.3", "rollout: {only: [work-02]}");
    assert_eq!(upgrading.act(), "work-02: begin the node's turn");
    world.desired.cluster.nodes.retain(|name, _| name.as_str() != "work-02");
    world.desired.cluster.prune = true;
    assert!(world.next().contains("work-02 is held: this agent runs in VM 812"));
}

#[test]
fn members_that_vote_before_their_marks_say_so_are_no_incident() {
    let mut world = World::running("1.12.5", "1.34.3");
    ["ctrl-02", "ctrl-03"].into_iter().for_each(|node| world.mark(node).joined = false);
    assert_eq!(world.plan().record.unwrap().incident, None);
}
