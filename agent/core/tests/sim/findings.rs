//! The least schedules that have shown a defect. Each is played with the luck that it needs, or with several kinds.

use crate::schedule::Edit::*;
use crate::schedule::Event::{self, *};
use crate::schedule::Kind::{self, *};
use crate::schedule::Moment::*;
use crate::schedule::Release::*;
use crate::schedule::Who::*;
use crate::schedule::{Deed, Flag, Flaw, Harm, Mishap, Schedule, Shape, Trouble};
use crate::seeds;

const LUCKS: u64 = 2;

#[track_caller]
fn with_luck(
    luck: u64,
    is_built: bool,
    (kind, control_planes, workers): (Kind, usize, usize),
    events: &[(u8, Event)],
) {
    let schedule =
        Schedule { luck, shape: Shape { kind, control_planes, workers }, is_built, events: events.to_vec() };
    if let Err(failure) = seeds::run(&schedule, false) {
        drop(seeds::run(&schedule, true));
        panic!("{failure}");
    }
}

#[track_caller]
fn play(is_built: bool, shape: (Kind, usize, usize), events: &[(u8, Event)]) {
    for luck in 0..LUCKS {
        with_luck(luck, is_built, shape, events);
    }
}

#[track_caller]
fn running(shape: (Kind, usize, usize), events: &[Event]) {
    play(true, shape, &events.iter().map(|event| (0, event.clone())).collect::<Vec<_>>());
}

#[test]
fn a_revert_mends_a_node_that_never_ends_its_boot() {
    running((Talos12, 3, 0), &[Commit(Harmful(Harm::BreaksBoot))]);
}

#[test]
fn a_revert_mends_one_of_two_members_though_the_quorum_went_with_it() {
    running(
        (Rke2, 2, 0),
        &[Commit(Toggle(Flag::AllowDowntime)), Commit(Harmful(Harm::BreaksBoot)), Await(Halted), Revert],
    );
}

#[test]
fn a_revert_mends_a_node_that_was_switched_off_while_broken() {
    running((Talos12, 3, 0), &[Commit(Harmful(Harm::BreaksBoot)), Await(Halted), Commit(Stop(InTurn))]);
}

#[test]
fn a_correction_mends_every_component_that_a_retry_has_broken() {
    running((Talos12, 1, 0), &[Commit(Kubernetes(Bad(Flaw::NeverReady))), Await(Halted), Commit(Attempt)]);
}

#[test]
fn a_revert_mends_a_worker_before_the_control_planes_have_gone_back() {
    running((Talos12, 1, 1), &[Commit(Kubernetes(Bad(Flaw::BreaksWorkers))), Await(Halted), Revert]);
}

#[test]
fn workers_whose_rebuilds_have_halted_together_can_be_rebuilt_again() {
    let wishes = [Flag::TwoUnavailable, Flag::Replace].map(|flag| Commit(Toggle(flag)));
    running((Talos12, 1, 2), &[&wishes[..], &[Commit(Os(Bad(Flaw::Hangs)))]].concat());
}

#[test]
fn no_member_leaves_a_rollout_while_rancher_cannot_be_asked() {
    let handed = [Commit(BootSetting), Await(HandedOver), Fault(Trouble::BlindToManager, InTurn, 3600)];
    let loss = [ByHand(Deed::PowerOff, ControlPlane(2)), Commit(Remove(ControlPlane(2)))];
    running((Rancher, 3, 0), &[&handed[..], &loss].concat());
}

#[test]
fn a_retry_does_not_take_the_wrong_platform_to_the_next_node() {
    running((Talos12, 3, 0), &[Commit(Os(Bad(Flaw::WrongPlatform))), Await(Halted), Commit(Attempt)]);
}

#[test]
fn a_node_that_a_rebuild_has_broken_goes_first_in_the_next() {
    running((Talos12, 3, 0), &[Commit(Toggle(Flag::Replace)), Commit(Os(Bad(Flaw::NeverReady)))]);
}

#[test]
fn the_last_control_plane_follows_the_others_off_though_the_quorum_is_gone() {
    let hosts = [0, 1, 2].map(|number| DrainHost(ControlPlane(number)));
    running((Talos12, 3, 0), &[&[Commit(Toggle(Flag::AllowDowntime))], &hosts[..]].concat());
}

#[test]
fn workers_that_have_halted_together_can_be_rebuilt() {
    let wishes = [Commit(Toggle(Flag::TwoUnavailable)), Commit(Rebuild(ControlPlane(0)))];
    running((Talos12, 1, 2), &[&wishes[..], &[Commit(Os(Bad(Flaw::Hangs)))]].concat());
}

#[test]
fn a_broken_control_plane_leaves_before_its_successor_joins() {
    let exchange = [Commit(AddControlPlane), Commit(Remove(InTurn))];
    running((Rke2, 3, 0), &[&[Commit(Harmful(Harm::BreaksBoot)), Await(Halted)], &exchange[..]].concat());
}

#[test]
fn a_removal_is_not_queued_behind_the_nodes_that_wait_for_it() {
    running(
        (Talos12, 3, 0),
        &[
            ByHand(Deed::PowerOff, ControlPlane(0)),
            Commit(Remove(ControlPlane(2))),
            Commit(Kubernetes(NextMinor)),
        ],
    );
}

#[test]
fn a_restart_that_is_under_way_ends_though_the_last_member_is_then_to_be_rebuilt() {
    running((Talos12, 1, 0), &[Commit(MemoryOfAll), Await(CallAnnounced), Commit(Rebuild(ControlPlane(0)))]);
}

#[test]
fn a_node_can_be_removed_in_the_middle_of_its_rebuild() {
    for gap in 4..8 {
        play(
            true,
            (Talos12, 1, 1),
            &[(0, Commit(Rebuild(Worker(0)))), (0, Await(Leaving)), (gap, Commit(Remove(InTurn)))],
        );
    }
}

#[test]
fn a_member_that_is_leaving_is_not_stopped_with_the_agent_in_it() {
    running((Talos12, 3, 0), &[Commit(Rebuild(ControlPlane(0))), Await(Leaving), Event::AgentIn(InTurn)]);
}

#[test]
fn a_cluster_with_a_damaged_mark_is_destroyed_once_that_is_adopted() {
    running((Talos12, 1, 1), &[ByHand(Deed::DamageMark, Worker(0)), Commit(Toggle(Flag::Absent))]);
}

#[test]
fn control_planes_can_be_rebuilt_before_the_bootstrap() {
    play(false, (Talos12, 3, 0), &[(0, Commit(Harmful(Harm::CutsNetwork)))]);
}

#[test]
fn a_bootstrap_that_waits_for_a_drained_host_says_so() {
    play(false, (Talos12, 3, 0), &[(10, DrainHost(ControlPlane(1)))]);
}

#[test]
fn a_control_plane_that_is_lost_before_it_joins_holds_up_no_other() {
    play(false, (Rke2, 3, 0), &[(19, Commit(Lose(ControlPlane(0))))]);
}

#[test]
fn a_member_counts_though_it_is_to_leave_before_its_joining_was_noted() {
    play(false, (Talos12, 2, 0), &[(20, Commit(Lose(ControlPlane(1))))]);
}

fn recovering(then: (u8, Event)) {
    let loss = [0, 1].map(|number| (0, ByHand(Deed::Delete, ControlPlane(number))));
    play(true, (Talos12, 3, 0), &[&loss[..], &[(2, Commit(Recover)), then]].concat());
}

#[test]
fn a_control_plane_that_a_recovery_has_made_can_be_rebuilt() {
    recovering((6, Commit(Rebuild(ControlPlane(0)))));
}

#[test]
fn a_recovery_that_waits_for_a_drained_host_says_so() {
    recovering((0, DrainHost(ControlPlane(2))));
}

#[test]
fn a_recovered_cluster_whose_api_is_broken_can_be_corrected() {
    recovering((0, Commit(Kubernetes(Bad(Flaw::NeverReady)))));
}

#[test]
fn rancher_is_not_left_to_roll_two_members() {
    running(
        (Rancher, 3, 0),
        &[Commit(Kubernetes(Bad(Flaw::NeverReady))), Await(HandedOver), Commit(Rebuild(ControlPlane(0)))],
    );
}

#[test]
fn rancher_is_handed_nothing_in_the_middle_of_a_turn() {
    let ailing = Fault(Trouble::NotReady, Worker(0), 3600);
    running(
        (Rancher, 1, 1),
        &[Commit(Memory(Worker(0))), Await(CallAnnounced), ailing, Commit(Tuning), Await(Halted)],
    );
}

#[test]
fn an_upgrade_in_rancher_that_a_commit_took_up_and_took_back_is_undone() {
    let taken_up = [
        ByHand(Deed::Upgrade, ControlPlane(0)),
        Commit(Toggle(Flag::Window)),
        Commit(BootSetting),
        Commit(Kubernetes(NextPatch)),
    ];
    play(true, (Rancher, 3, 0), &[&taken_up.map(|event| (0, event))[..], &[(3, Revert)]].concat());
}

#[test]
fn no_control_plane_waits_to_join_behind_an_orphan() {
    for gap in [20, 27, 34] {
        play(false, (Rke2, 3, 2), &[(gap, Commit(Drop(ControlPlane(1))))]);
    }
}

#[test]
fn a_bad_kubernetes_is_corrected_in_the_middle_of_an_upgrade_of_talos() {
    let bad = Commit(Kubernetes(Bad(Flaw::NeverReady)));
    play(true, (Talos12, 1, 1), &[(0, bad), (7, Commit(Attempt)), (22, Commit(Os(NextPatch)))]);
}

#[test]
fn a_repair_never_stops_the_vm_that_the_agent_runs_in() {
    with_luck(
        17_827_750_497_028_514_513,
        true,
        (Talos12, 3, 0),
        &[
            (0, Commit(Harmful(Harm::CutsNetwork))),
            (12, Commit(Toggle(Flag::Replace))),
            (0, AgentIn(ControlPlane(4))),
        ],
    );
}

#[test]
fn a_lost_install_is_sent_again_only_to_a_node_that_is_back() {
    with_luck(
        12_845_488_956_052_774_644,
        true,
        (Talos13, 3, 0),
        &[
            (1, Commit(Memory(ControlPlane(2)))),
            (0, Commit(Os(NextPatch))),
            (14, Calls(Mishap::LostRequest, 3)),
            (0, Crash),
            (12, Revert),
        ],
    );
}

#[test]
fn a_sole_member_is_not_wiped_for_a_recovery_that_has_become_void() {
    with_luck(
        9_952_762_073_856_819_833,
        true,
        (Talos12, 1, 1),
        &[
            (0, Fault(Trouble::HostDies, ControlPlane(0), 3600)),
            (0, ByHand(Deed::Delete, ControlPlane(1))),
            (4, Commit(Recover)),
            (14, Fault(Trouble::BlindToSite, ControlPlane(0), 30)),
        ],
    );
}

#[test]
fn no_node_begins_to_leave_while_the_api_waits_for_its_correction() {
    with_luck(
        6_442_055_215_779_913_875,
        false,
        (Talos12, 3, 3),
        &[(10, Commit(Kubernetes(Bad(Flaw::NeverReady)))), (19, Commit(MemoryOfAll))],
    );
    with_luck(
        13_965_068_046_920_441_968,
        false,
        (Talos12, 3, 2),
        &[
            (5, ByHand(Deed::PowerOff, ControlPlane(0))),
            (14, Commit(Kubernetes(Bad(Flaw::NeverReady)))),
            (17, Revert),
        ],
    );
}

#[test]
fn a_node_that_etcd_has_dropped_can_be_rebuilt() {
    with_luck(
        909_208_195_804_606_082,
        true,
        (Talos12, 3, 0),
        &[
            (0, Commit(Toggle(Flag::Window))),
            (0, Commit(Os(NextPatch))),
            (6, Commit(Drop(ControlPlane(0)))),
            (6, Commit(Lose(InTurn))),
            (6, Fault(Trouble::NotReady, ControlPlane(0), 30)),
            (10, Fault(Trouble::Frozen, Worker(1), 30)),
            (2, Revert),
        ],
    );
}

#[test]
fn a_repair_reaches_the_new_os_though_its_config_alone_mends_nothing() {
    with_luck(
        4_579_890_871_732_245_373,
        true,
        (Talos12, 3, 0),
        &[(0, Commit(Os(Bad(Flaw::NeverReady)))), (16, Commit(AddWorker))],
    );
}

#[test]
fn the_repair_of_a_node_that_answers_and_has_yet_to_join_comes_to_an_end() {
    with_luck(
        12_524_384_120_590_303_622,
        false,
        (Talos12, 3, 2),
        &[
            (9, Fault(Trouble::ServiceStops, ControlPlane(0), 30)),
            (11, DrainHost(InTurn)),
            (6, Commit(Drop(Worker(1)))),
        ],
    );
}

#[test]
fn one_of_two_that_etcd_has_dropped_does_not_pass_for_a_lost_quorum() {
    with_luck(
        3_324_301_465_234_766_679,
        true,
        (Talos12, 3, 1),
        &[
            (0, ByHand(Deed::PowerOff, Worker(0))),
            (1, Fault(Trouble::BlindToKubernetes, ControlPlane(0), 100000000)),
            (1, Fault(Trouble::HostDies, Worker(0), 30)),
            (0, Commit(Lose(ControlPlane(3)))),
            (0, Commit(Remove(ControlPlane(1)))),
        ],
    );
}

#[test]
fn a_bootstrap_says_which_vm_with_no_mark_it_waits_for() {
    with_luck(
        17_093_578_385_171_507_099,
        false,
        (Talos12, 5, 0),
        &[(8, ByHand(Deed::DamageMark, InTurn)), (0, ForcePush(Remove(InTurn)))],
    );
}

#[test]
fn a_control_plane_may_join_a_sole_one_that_is_broken_and_is_to_be_replaced() {
    with_luck(
        328_482_775_596_593_638,
        true,
        (Talos12, 1, 3),
        &[(0, Commit(Os(Bad(Flaw::WrongPlatform)))), (16, Commit(Toggle(Flag::Replace)))],
    );
}

#[test]
fn a_removal_waits_for_a_window_though_a_version_is_being_taken_back() {
    with_luck(
        8_344_797_354_577_758_433,
        true,
        (Talos12, 3, 1),
        &[
            (0, Commit(Toggle(Flag::Window))),
            (0, Fault(Trouble::Frozen, ControlPlane(1), 100000000)),
            (0, Commit(Os(EarlierPatch))),
            (0, Commit(Remove(ControlPlane(2)))),
            (0, Commit(MemoryOfAll)),
        ],
    );
}

#[test]
fn a_member_at_whose_etcd_rancher_is_stuck_can_be_rebuilt() {
    with_luck(
        10_658_233_424_642_171_429,
        true,
        (Rancher, 3, 2),
        &[
            (0, Commit(Rebuild(ControlPlane(0)))),
            (3, Commit(Toggle(Flag::Window))),
            (15, Commit(Tuning)),
            (5, ByHand(Deed::DamageMark, ControlPlane(0))),
        ],
    );
}

#[test]
fn a_lost_control_plane_that_was_leaving_calls_off_no_other_turn() {
    with_luck(
        11_356_335_288_880_807_169,
        true,
        (Talos12, 3, 0),
        &[
            (0, Commit(Toggle(Flag::Replace))),
            (0, Commit(Os(Bad(Flaw::NeverReady)))),
            (20, ForcePush(Lose(ControlPlane(4)))),
            (2, Commit(Rebuild(ControlPlane(0)))),
        ],
    );
}

#[test]
fn a_recovery_whose_restored_node_is_reset_begins_again() {
    with_luck(
        2_249_387_059_192_008_805,
        true,
        (Talos12, 1, 0),
        &[
            (0, ByHand(Deed::Reset, ControlPlane(0))),
            (0, Fault(Trouble::EtcdFails, ControlPlane(1), 3600)),
            (2, Commit(Recover)),
            (18, ByHand(Deed::Reboot, ControlPlane(0))),
            (11, Fault(Trouble::BlindToVm, ControlPlane(0), 30)),
            (14, ByHand(Deed::Reset, ControlPlane(0))),
        ],
    );
}

#[test]
fn a_node_that_is_rebuilt_once_more_keeps_its_place_while_its_image_is_fetched() {
    with_luck(
        8_514_676_518_179_901_986,
        true,
        (Talos12, 3, 1),
        &[(0, Commit(Rebuild(Worker(0)))), (0, Await(Leaving)), (0, Commit(Os(Bad(Flaw::NeverReady))))],
    );
}

#[test]
fn a_worker_says_that_it_waits_for_a_control_plane_that_is_off() {
    with_luck(
        14_454_526_266_248_148_208,
        true,
        (Rke2, 1, 1),
        &[
            (0, Commit(AddWorker)),
            (2, Commit(Rebuild(Worker(2)))),
            (3, Writes(Mishap::LostRequest, 2)),
            (0, DrainHost(ControlPlane(0))),
        ],
    );
}

#[test]
fn no_control_plane_waits_to_join_behind_one_that_is_to_be_replaced() {
    with_luck(
        9_489_307_773_449_440_995,
        true,
        (Rke2, 3, 0),
        &[
            (0, Commit(Toggle(Flag::Replace))),
            (0, Commit(Toggle(Flag::Prune))),
            (0, Commit(Os(Bad(Flaw::NeverReady)))),
            (0, Commit(Os(EarlierPatch))),
            (6, ByHand(Deed::Reset, ControlPlane(0))),
            (21, Commit(Rebuild(ControlPlane(0)))),
            (7, Commit(Rebuild(InTurn))),
            (29, Commit(Os(NextPatch))),
        ],
    );
}

#[test]
fn a_config_is_verified_though_kubernetes_was_silent_when_it_was_sent() {
    with_luck(
        4_165_927_583_710_854_472,
        true,
        (Talos12, 3, 1),
        &[
            (0, Commit(AddControlPlane)),
            (10, Commit(Kubernetes(Bad(Flaw::NeverReady)))),
            (12, Fault(Trouble::BlindToKubernetes, ControlPlane(0), 30)),
        ],
    );
}

#[test]
fn a_node_that_went_off_broken_is_replaced_though_it_never_comes_back() {
    with_luck(
        6_204_048_857_313_119_043,
        true,
        (Talos12, 3, 0),
        &[
            (0, Commit(Os(Bad(Flaw::NeverReady)))),
            (16, ForcePush(Os(NextPatch))),
            (0, Commit(Toggle(Flag::Replace))),
            (0, DrainHost(ControlPlane(1))),
        ],
    );
}
