//! The gate of a cluster that Rancher rolls. It opens once for a whole rollout, and never beside a turn of ours.

use jiff::SignedDuration;
use quorate_core::cloud::Private;
use quorate_core::manager::Declared;
use quorate_core::mark::Progress;
use quorate_core::plan::{Change, RancherAction, Step};
use quorate_core::render::talos::Component;
use quorate_core::version::Version;

use super::gate::Aim;
use super::{Judge, Verdict, demand};
use crate::schedule::{Flag, Kind, Trouble};
use crate::slot::Slot;
use crate::world::Rancher;

/// A node's `drainTimeout` and its `nodeTimeout`.
const TIME_FOR_A_NODE: SignedDuration = SignedDuration::from_mins(30);

impl Judge<'_> {
    fn declared(&self) -> Option<&Declared> {
        self.world.rancher.declared.as_ref()
    }

    fn release_on(&self, slot: Slot) -> Option<Version> {
        self.world.config(slot).filter(|_| self.answers(slot))?.versions[Component::Kubelet as usize]
    }

    pub(super) fn in_service(&self) -> impl Iterator<Item = Slot> {
        self.nodes().filter(|slot| self.has_joined(*slot) && !self.is_parked(*slot))
    }

    /// A rollout was handed over, and has had less than its time.
    fn is_being_rolled(&self) -> bool {
        let Some((declared, handed)) = self.declared().and_then(|it| Some((it, it.notes.handed?))) else {
            return false;
        };
        let moved = self
            .nodes()
            .filter(|slot| self.has_joined(*slot) && self.release_on(*slot) == declared.version())
            .count();
        self.world.now <= handed + TIME_FOR_A_NODE * (moved as i32 + 1)
    }

    /// Whether Rancher may be about to restart a node, so that this one must wait.
    pub(super) fn must_wait_for_manager(&self, slot: Slot) -> bool {
        let Some(declared) = self.declared() else { return false };
        let has_begun = |slot| self.operation(slot).is_some_and(|it| it.is_committed() || it.repair);
        // Then it is Rancher that waits for us.
        let is_kept_out =
            |slot| has_begun(slot) || self.mark(slot).is_some_and(|mark| mark.parked || !mark.joined);
        let is_behind =
            |slot| self.release_on(slot).is_some_and(|release| Some(release) != declared.version());
        let is_at_work = declared.notes.handed.is_some()
            || self.world.rancher_is_unsettled()
                && (!self.nodes().any(is_kept_out) || self.nodes().any(is_behind));
        let is_dropped = slot.is_control_plane() && !self.world.is_listed(slot);
        let is_stuck_here = !self.is_being_rolled() && (!self.is_ready(slot) || is_dropped);
        is_at_work && !is_stuck_here && !has_begun(slot)
    }

    pub(super) fn manager_is_at_rest(&self, slot: Slot) -> Verdict {
        if self.world.kind == Kind::Rancher {
            demand!(
                !self.world.has(Trouble::BlindToManager),
                "{slot} is disrupted while Rancher cannot be asked"
            );
            demand!(!self.must_wait_for_manager(slot), "{slot} is disrupted while Rancher is at work");
        }
        Ok(())
    }

    pub(super) fn would_leave_two_to_be_rolled(&self, slot: Slot) -> bool {
        let rest = self.control_planes().filter(|other| *other != slot && self.has_joined(*other)).count();
        let is_in_flight = self.declared().is_some_and(|declared| declared.notes.handed.is_some());
        is_in_flight && slot.is_control_plane() && rest == 2 && !self.spec.has(Flag::AllowDowntime)
    }

    pub(super) fn is_silent_worker(&self, slot: Slot) -> bool {
        self.world.kind == Kind::Rancher
            && !slot.is_control_plane()
            && self.has_joined(slot)
            && !self.answers(slot)
    }

    pub(super) fn manager_can_let_go(&self, slot: Slot, aim: Aim) -> Verdict {
        let is_stuck =
            aim.retires && slot.is_control_plane() && self.nodes().any(|other| self.is_silent_worker(other));
        demand!(!is_stuck, "{slot} is to leave while a worker cannot be pointed at another control plane");
        Ok(())
    }

    pub(super) fn may_tell_manager(&self, slot: Option<Slot>, action: &RancherAction) -> Verdict {
        match (action, self.declared(), slot) {
            (RancherAction::Declare { object: Private(object), .. }, Some(declared), _)
                if !self.has_no_etcd() =>
            {
                let (old, new) = (&declared.spec.0, &object["spec"]);
                let (from, to) = (Rancher::plan_of(old), Rancher::plan_of(new));
                if from == to && old["rkeConfig"]["chartValues"] == new["rkeConfig"]["chartValues"] {
                    return Ok(());
                }
                let is_wanted =
                    |slot| !self.has_joined(slot) || !self.is_paused(slot) && self.is_selected(slot);
                demand!(
                    !self.spec.has(Flag::Paused) && self.nodes().all(is_wanted),
                    "a rollout that is not wanted is handed over"
                );
                let restarts = from != to && (from.0 != to.0 || declared.was_ready);
                if !restarts && self.in_service().any(|slot| !self.is_ready(slot)) {
                    return self.may_mend();
                }
                let is_undone =
                    to.0 < from.0 && self.in_service().any(|slot| self.release_on(slot) == Some(to.0));
                let is_in_flight = declared.notes.handed.is_some();
                let corrects_settings = is_in_flight && !self.is_being_rolled() && from.0 == to.0;
                if !is_undone && !corrects_settings {
                    demand!(self.window_is_open(), "a rollout is handed over outside every window");
                    demand!(
                        from.0 == to.0 || self.has_soaked(),
                        "versions that have not soaked are handed over"
                    );
                }
                if is_in_flight { self.may_amend() } else { self.may_hand_over() }
            }
            (RancherAction::Unregister { .. }, _, Some(slot)) => {
                demand!(self.site_is_quorate(), "{slot} is unregistered while the site has no quorum");
                demand!(
                    self.has_no_etcd() || self.has_quorum() || !slot.is_control_plane(),
                    "{slot} is unregistered while etcd has no quorum"
                );
                demand!(
                    !self.would_leave_two_to_be_rolled(slot)
                        || !self.world.is_listed(slot)
                            && self.operation(slot).is_some()
                            && !self.is_off(slot),
                    "{slot} is unregistered in the middle of a rollout"
                );
                demand!(self.is_departing(slot), "{slot} is unregistered, and is not leaving");
                Ok(())
            }
            (RancherAction::EndHandOver { .. }, ..) => {
                let is_done = |slot| {
                    super::is_well(self.world, slot)
                        && self.release_on(slot) == self.declared().unwrap().version()
                };
                demand!(
                    self.in_service().all(is_done) && !self.world.rancher_is_rolling(),
                    "a rollout is ended before its end"
                );
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Its turn is getting on, and may be all that ails the cluster.
    pub(super) fn is_busy_with_turn(&self, slot: Slot) -> bool {
        let is_getting_on = self.operation(slot).is_some_and(|it| match &it.progress {
            Progress::Sent(sent) => self.world.now <= sent.deadline,
            _ => !it.is_committed() && !it.repair,
        });
        is_getting_on && !self.is_lost(slot)
    }

    pub(super) fn keeps_version(&self) -> bool {
        self.declared().is_some_and(|declared| declared.version() == Some(self.spec.kubernetes))
    }

    /// Whether all that is asked of Rancher is a chart's values, for a cluster that ails.
    pub(super) fn is_mending(&self, step: &Step) -> bool {
        let is_chart = |change: &Change| matches!(change, Change::Config(keys) if keys.iter().all(|key| key.starts_with("the values of")));
        self.keeps_version()
            && step.changes.iter().any(is_chart)
            && self.in_service().any(|slot| !self.is_ready(slot))
    }

    fn may_mend(&self) -> Verdict {
        demand!(self.site_is_quorate() && self.has_quorum(), "a cluster without a quorum is handed a change");
        demand!(
            !self.nodes().any(|slot| self.is_busy_with_turn(slot)),
            "a change is handed over in the middle of a turn"
        );
        Ok(())
    }

    /// A control plane that Rancher would not count when it starts again at its first.
    pub(super) fn is_out_beside_the_first(&self, slot: Slot) -> bool {
        let is_out = self.has_joined(slot) && !(self.is_healthy_member(slot) && self.is_serving(slot));
        slot.is_control_plane() && is_out && self.world.rancher.first() != Some(slot) && !self.may_be_down()
    }

    pub(super) fn may_be_down(&self) -> bool {
        self.members().count() == 1 || self.spec.has(Flag::AllowDowntime)
    }

    fn may_amend(&self) -> Verdict {
        demand!(
            !self.nodes().any(|slot| self.is_out_beside_the_first(slot)),
            "a correction takes a second control plane down"
        );
        demand!(
            self.may_be_down() || self.site_is_quorate() && self.has_quorum(),
            "a correction is handed over without a quorum"
        );
        Ok(())
    }

    fn may_hand_over(&self) -> Verdict {
        demand!(self.site_is_quorate() && self.world.api_is_visible(), "a rollout is handed over blind");
        if let Some(flaw) = self.flaw_in_etcd(None) {
            return Err(format!("a rollout is handed over while {flaw}"));
        }
        demand!(
            self.members().count() != 2 || self.spec.has(Flag::AllowDowntime),
            "two members are handed over without allowDowntime"
        );
        for slot in self.nodes().filter(|slot| self.has_joined(*slot) || self.mark(*slot).is_some()) {
            let is_settled = self.mark(slot).is_some_and(|mark| mark.joined && mark.operation.is_none());
            let is_fit = is_settled
                && !self.is_lost(slot)
                && !self.is_wanted_off(slot)
                && self.answers(slot)
                && self.is_serving(slot);
            demand!(is_fit, "a rollout is handed over while {slot} is not fit for its turn");
        }
        demand!(self.checks_pass(), "a rollout is handed over though a check does not pass");
        Ok(())
    }
}
