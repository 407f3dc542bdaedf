//! A hold tells the truth, and never keeps back what the manual lets through. A gate that is shut for good would
//! keep every other promise.

use quorate_core::mark::Progress;
use quorate_core::plan::{Change, Hold, Step, Until};

use super::gate::{Aim, is_still_at};
use super::{Judge, Verdict, demand};
use crate::schedule::{Flag, Kind, Trouble};
use crate::slot::Slot;

impl Judge<'_> {
    pub(super) fn hold(&self, slot: Option<Slot>, step: &Step, hold: &Hold) -> Verdict {
        let aim = Aim::of(step);
        let is = |test: &dyn Fn(Slot) -> bool| slot.is_some_and(test);
        let is_repair =
            is(&|slot| self.is_out(slot) || self.operation(slot).is_some_and(|it| it.is_committed()));
        let is_asked_for_now = step.changes == [Change::Stop] && is(&|slot| self.is_on_drained_host(slot));
        let is_undone = aim.moves.is_some_and(|(from, to)| {
            let is_untouched = |other| {
                self.spec.nodes.contains_key(&other)
                    && !self.is_wanted_out(other)
                    && self.has_joined(other)
                    && self.mark(other).is_some()
                    && self.answers(other)
            };
            to < from
                && to.minor == from.minor
                && self.nodes().any(|other| is_untouched(other) && is_still_at(self.world, other, to))
        });
        let is_hibernating = aim.parks && self.is_hibernating() && is(&|slot| self.answers(slot));
        let is_true = match hold {
            Hold::Window { .. } => !self.window_is_open() && !is_repair && !is_asked_for_now && !is_undone,
            Hold::Soak { .. } => !self.has_soaked() && !is_repair && !is_asked_for_now && !is_undone,
            Hold::Check { .. } => !self.checks_pass() && !is_repair,
            Hold::Paused { key: "rollout.paused" } => self.spec.has(Flag::Paused),
            Hold::NotSelected => is(&|slot| !self.is_selected(slot)),
            Hold::Indivisible { node } => {
                let other = Slot::named(node);
                self.has_joined(other) && (self.is_paused(other) || !self.is_selected(other))
            }
            Hold::SiteQuorum { .. } => !self.site_is_quorate(),
            Hold::TwoMembers => {
                let takes_its_vote = aim.retires && !is(&|slot| self.operation(slot).is_some())
                    || is(&|slot| !slot.is_control_plane() || self.is_down(slot));
                self.may_count(2) && !self.spec.has(Flag::AllowDowntime) && !takes_its_vote
            }
            Hold::LastMember => {
                aim.retires
                    && self.may_count(1)
                    && is(&|slot| slot.is_control_plane() && self.has_joined(slot))
            }
            Hold::Quorum { .. } => {
                !is_hibernating
                    && !is(&|slot| !aim.retires && self.answers(slot) && self.has_cost_the_quorum(slot))
                    && self.quorum_may_hold(slot)
            }
            Hold::Workers { .. } => is(&|slot| {
                !slot.is_control_plane()
                    && !self.is_out(slot)
                    && self.unavailable_workers(slot) >= self.spec.max_unavailable()
            }),
            Hold::Busy { node, .. } if self.is_mending(step) && slot.is_none() => {
                self.is_busy_with_turn(Slot::named(node))
            }
            Hold::Busy { node, doing } => self.is_busy(slot, aim, Slot::named(node), doing),
            Hold::Unknown { what, .. } if what.ends_with("in the middle of an operation") => {
                !is(&|slot| self.is_down(slot))
            }
            Hold::Protected { problem } if problem.starts_with("this agent runs in") => slot == self.own,
            Hold::Upstream { problem, .. } if problem.contains("still at work") => {
                !is_hibernating && is(&|slot| !self.is_out(slot) && self.must_wait_for_manager(slot))
            }
            Hold::Upstream { problem, .. } if problem.starts_with("without this node") => is(&|slot| {
                (aim.retires || self.is_departing(slot)) && self.would_leave_two_to_be_rolled(slot)
            }),
            _ => true,
        };
        demand!(
            is_true,
            "{} is held without cause: {hold}",
            slot.map_or("the cluster".into(), |slot| slot.to_string())
        );
        Ok(())
    }

    /// A node that was down when it was started is not kept waiting for others that are down too.
    pub(super) fn wait(&self, slot: Option<Slot>, Until(what): &Until) -> Verdict {
        let was_down = |slot| matches!(self.operation(slot).map(|it| &it.progress), Some(Progress::Sent(sent)) if sent.boot.is_none());
        demand!(
            !(slot.is_some_and(was_down) && what.contains("healthy members")),
            "a repair waits for {what}"
        );
        Ok(())
    }

    /// A rollout that is not corrected says why in a warning.
    pub(super) fn warnings(&self) -> Verdict {
        let held = self
            .pass
            .plan
            .warnings
            .iter()
            .filter_map(|it| it.strip_prefix("the rollout in flight is not corrected: "));
        let is_for_quorum = held.clone().any(|hold| hold.starts_with("etcd has"));
        demand!(
            !is_for_quorum
                || !self.may_be_down()
                || self.in_service().any(|slot| !self.is_ready(slot))
                    && (self.keeps_version() || self.world.rancher.was_upgraded_by_hand),
            "a correction waits for a quorum that may be lost"
        );
        for (name, _) in held.filter_map(|hold| hold.split_once(" is out,")) {
            demand!(
                self.is_out_beside_the_first(Slot::named(&name.parse().unwrap())),
                "a correction is held for {name} without cause"
            );
        }
        Ok(())
    }

    /// A member that is on its way out counts for as long as anybody may list it.
    fn may_count(&self, members: usize) -> bool {
        (self.members().count()..=self.control_planes().filter(|slot| self.has_joined(*slot)).count())
            .contains(&members)
    }

    fn quorum_may_hold(&self, slot: Option<Slot>) -> bool {
        let misleads = [Trouble::StaleLeader, Trouble::StaleMembers].iter().any(|it| self.world.has(*it));
        let joined = || self.control_planes().filter(|other| self.has_joined(*other));
        let has_majority = self.has_quorum()
            && joined().filter(|other| self.is_healthy_member(*other)).count() > joined().count() / 2;
        match slot {
            _ if misleads || self.world.kind == Kind::Plain => misleads,
            Some(_) if self.has_no_etcd() && !self.is_recovering() => false,
            // The gate lets the sole control plane be repaired.
            Some(slot)
                if self.is_down(slot)
                    && self.is_sole_control_plane(slot)
                    && self.mark(slot).is_some()
                    && !self.is_departing(slot) =>
            {
                !self.is_off(slot) && self.operation(slot).is_none()
            }
            Some(slot) if !slot.is_control_plane() || self.is_off(slot) => !has_majority,
            _ => {
                !has_majority
                    || self.flaw_in_etcd(None).is_some()
                    || joined().any(|other| self.is_departing(other))
            }
        }
    }

    fn is_busy(&self, slot: Option<Slot>, aim: Aim, other: Slot, doing: &str) -> bool {
        let may_overlap = slot.is_some_and(|slot| self.may_overlap(slot, aim.retires, other));
        match doing.split([',', ';']).next().unwrap() {
            "in the middle of its turn" => self.is_in_turn(other) && Some(other) != slot && !may_overlap,
            "without a sound mark" => self.mark(other).is_none() && self.has_joined(other),
            "still joining etcd" => {
                self.is_joining(other)
                    && slot.is_some_and(|slot| slot.is_control_plane() && !self.is_out(slot))
            }
            "still joining" => self.mark(other).is_some_and(|mark| !mark.joined),
            "gone from the manifest" => !self.spec.nodes.contains_key(&other) && !self.has_joined(other),
            "lost" => self.is_lost(other),
            "meant to be off" => self.is_wanted_off(other),
            "silent" => {
                !self.is_wanted_off(other)
                    && self.operation(other).is_none()
                    && (!self.answers(other) || !self.is_serving(other))
            }
            "off or silent" => {
                self.is_silent_worker(other) && aim.retires && slot.is_some_and(Slot::is_control_plane)
            }
            "a control plane that does not answer" => !self.is_ready(other),
            "not yet released by a pushed intent and by etcd" | "waiting for its successor" => true,
            _ => panic!("the referee does not know what it is to be {doing}"),
        }
    }
}
