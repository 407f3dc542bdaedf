//! Promises 2, 3 and 4: whatever begins a turn, or disrupts a node, has met every condition of the gate.

use jiff::SignedDuration;
use quorate_core::desired::TaintEffect;
use quorate_core::mark::{Mark, Progress};
use quorate_core::plan::{Action, ApplyMode, Call, Change, Step};
use quorate_core::version::Version;

use super::{Judge, Verdict, demand};
use crate::schedule::{Flag, Kind, Trouble};
use crate::slot::Slot;
use crate::world::World;

/// What the plan tells its reader that a turn is for.
#[derive(Clone, Copy)]
pub(super) struct Aim {
    pub parks: bool,
    pub retires: bool,
    /// It does nothing but move a version, from and to these.
    pub moves: Option<(Version, Version)>,
    /// One of its changes takes a version back.
    pub goes_back: bool,
}

impl Aim {
    pub fn of(step: &Step) -> Self {
        let versions = |change: &Change| match change {
            Change::Upgrade { from, to, .. } => Some((from.version, to.version)),
            Change::Kubernetes { from, to } => Some((*from, *to)),
            _ => None,
        };
        let is_rebuilt = step.changes.iter().any(|change| matches!(change, Change::Replace(_)));
        Self {
            parks: step.changes.contains(&Change::Stop),
            retires: is_rebuilt || step.changes.contains(&Change::Remove),
            moves: if let [only] = &step.changes[..] { versions(only) } else { None },
            goes_back: is_rebuilt || step.changes.iter().filter_map(versions).any(|(from, to)| to < from),
        }
    }
}

/// Whether some control plane has yet to leave `to`.
pub(super) fn is_still_at(world: &World, slot: Slot, to: Version) -> bool {
    let os = world.vms.get(&slot).and_then(|vm| Some(vm.disk.os.as_ref()?.version));
    slot.is_control_plane()
        && (os == Some(to) || world.service(slot).is_some_and(|it| it.versions[0] == Some(to)))
}

impl Judge<'_> {
    pub(super) fn action(&mut self, slot: Option<Slot>, step: &Step, action: &Action) -> Verdict {
        self.has_consent(action)?;
        let aim = Aim::of(step);
        let (Some(slot), Action::WriteMark { mark, purpose, .. }) = (slot, action) else {
            return match (action, slot) {
                (Action::Rancher(action), _) => self.may_tell_manager(slot, action),
                (_, Some(slot)) => self.may_do(slot, aim, action),
                _ => Ok(()),
            };
        };
        self.may_end(slot, aim, mark, purpose)?;
        if self.begins(slot, mark) {
            self.may_begin(slot, aim)?;
            self.beginning.push(slot);
        } else if *purpose == "begin the node's repair" {
            self.is_safe(slot, aim)?;
        } else if *purpose == "mark the node as leaving" && !self.is_recovering() && !self.is_departing(slot)
        {
            self.may_take_down(slot, aim)?;
        }
        Ok(())
    }

    fn begins(&self, slot: Slot, mark: &Mark) -> bool {
        self.operation(slot).is_none() && mark.operation.is_some() && !self.is_recovering()
    }

    fn may_begin(&self, slot: Slot, aim: Aim) -> Verdict {
        demand!(!self.is_paused(slot), "{slot} is paused, and begins a turn");
        demand!(
            !self.pass.is_frozen && !self.spec.has(Flag::Observe),
            "{slot} begins a turn though nothing is to start"
        );
        let is_asked_for_now = aim.parks && self.is_on_drained_host(slot);
        if !is_asked_for_now {
            demand!(
                !self.spec.has(Flag::Paused) && self.is_selected(slot),
                "{slot} begins a turn that is not wanted"
            );
        }
        if !self.is_out(slot) {
            let is_undone = aim.moves.map_or(aim.goes_back, |(from, to)| {
                // The plan names the oldest of a node's components.
                let configured = self.world.config(slot).into_iter().flat_map(|it| it.versions).flatten();
                let from = configured.filter(|it| it.minor == to.minor).fold(from, Version::max);
                to < from
                    && (to.minor < from.minor
                        || self
                            .nodes()
                            .any(|other| is_still_at(self.world, other, to) || !self.answers(other)))
            });
            if !is_asked_for_now && !is_undone {
                demand!(self.window_is_open(), "{slot} begins a turn outside every window");
                demand!(
                    aim.moves.is_none() || self.has_soaked(),
                    "{slot} moves to versions that have not soaked"
                );
            }
            demand!(self.checks_pass(), "{slot} begins a turn though a check does not pass");
            self.manager_can_let_go(slot, aim)?;
        }
        self.is_safe(slot, aim)
    }

    /// A restart that is under way retires nothing.
    fn aim_in_flight(&self, slot: Slot, aim: Aim) -> Aim {
        let is_restarting = self.operation(slot).is_some_and(|it| matches!(it.progress, Progress::Sent(_)));
        Aim { retires: aim.retires && !is_restarting, ..aim }
    }

    fn may_do(&self, slot: Slot, aim: Aim, action: &Action) -> Verdict {
        let aim = self.aim_in_flight(slot, aim);
        let is_leaving = self.operation(slot).is_some_and(|it| it.is_leaving());
        match action {
            Action::StopVm { .. } if self.spec.has(Flag::Absent) => Ok(()),
            Action::StopVm { .. } if is_leaving && (!self.world.is_listed(slot) || self.has_no_etcd()) => {
                Ok(())
            }
            Action::StopVm { .. } if is_leaving => self.is_safe(slot, Aim { retires: true, ..aim }),
            Action::StopVm { .. } => self.may_take_down(slot, aim),
            Action::Send(dispatch) => match dispatch.call {
                Call::Bootstrap { .. } | Call::Pull { .. } => Ok(()),
                Call::Apply { mode: ApplyMode::Try(_) | ApplyMode::Now, .. } => {
                    self.is_safe(slot, aim).and(self.has_snapshot(slot)).and(self.may_persist(slot))
                }
                _ => self.may_take_down(slot, aim),
            },
            Action::Cordon { .. } | Action::HandOverLeadership { .. } => self.is_safe(slot, aim),
            Action::SetTaints { add, .. }
                if add.iter().all(|taint| taint.effect != TaintEffect::NoExecute) =>
            {
                self.is_safe(slot, aim)
            }
            Action::SetTaints { .. } => self.is_safe(slot, aim).and(self.is_drained(slot)),
            Action::Uncordon { .. } => self.may_uncordon(slot),
            Action::Evict { .. } => {
                let node = &self.world.registered[&slot];
                demand!(
                    self.is_in_turn(slot) && node.cordon.keeps_pods_off(),
                    "{slot} is drained outside a turn, or uncordoned"
                );
                let is_allowed = self.spec.has(Flag::EvictUnmanaged)
                    || !node.workloads.iter().any(|pod| pod.is_bare && !pod.is_going());
                demand!(is_allowed, "a pod that nothing would start again is evicted from {slot}");
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn may_take_down(&self, slot: Slot, aim: Aim) -> Verdict {
        self.is_safe(slot, aim)?;
        if self.is_out(slot) {
            return Ok(());
        }
        demand!(self.operation(slot).is_some(), "{slot} is taken down with no turn in its mark");
        let leads = self.is_healthy_member(slot) && self.world.etcd.leader == self.world.member(slot);
        let has_heir = self.members().any(|other| other != slot && self.is_healthy_member(other));
        demand!(
            !leads || !has_heir || self.world.has(Trouble::StaleLeader),
            "{slot} is taken down while it leads etcd"
        );
        self.is_drained(slot).and(self.has_snapshot(slot))
    }

    fn is_drained(&self, slot: Slot) -> Verdict {
        let has_company =
            self.nodes().any(|other| other != slot && self.has_joined(other) && !self.is_parked(other));
        let can_be = has_company && self.world.api_is_visible() && self.has_quorum() && !self.is_out(slot);
        let node = self.world.registered.get(&slot).filter(|_| can_be);
        demand!(
            node.is_none_or(|it| it.cordon.keeps_pods_off() && it.workloads.is_empty()),
            "{slot} has not been drained"
        );
        Ok(())
    }

    fn has_snapshot(&self, slot: Slot) -> Verdict {
        let is_first_call = self.operation(slot).is_some_and(|it| !it.is_committed() && !it.repair);
        let is_needed = slot.is_control_plane() && self.is_healthy_member(slot) && is_first_call;
        let is_fresh = self
            .world
            .snapshots
            .last()
            .is_some_and(|id| id.time() + SignedDuration::from_hours(1) >= self.converged_at);
        demand!(is_fresh || !is_needed, "{slot} is changed with no snapshot to go back to");
        Ok(())
    }

    /// The conditions that are checked again before each disruption.
    pub(super) fn is_safe(&self, slot: Slot, aim: Aim) -> Verdict {
        demand!(self.site_is_quorate(), "{slot} is disrupted on a site without quorum");
        demand!(
            self.mark(slot).is_some() && !self.world.suffers(slot, Trouble::Locked),
            "{slot} is locked, or not ours"
        );
        let is_out = self.is_out(slot);
        let is_hibernating = aim.parks && self.is_hibernating();
        if !aim.retires && self.has_cost_the_quorum(slot) {
            // There is none left to lose.
        } else if is_out {
            let is_all_there_is =
                self.is_sole_control_plane(slot) || self.has_no_etcd() && !self.has_joined(slot);
            demand!(
                is_all_there_is || is_hibernating || self.has_quorum(),
                "{slot} is repaired while the rest have no quorum"
            );
        } else if !is_hibernating {
            if slot.is_control_plane() {
                self.etcd_can_spare(slot, aim)?
            } else {
                self.workers_can_spare(slot)?
            }
            self.manager_is_at_rest(slot)?;
        }
        demand!(
            !(aim.retires && self.would_leave_two_to_be_rolled(slot)),
            "{slot} is retired in the middle of a rollout"
        );
        let is_last = self.world.kind != Kind::Plain && self.members().eq([slot]);
        demand!(!(aim.retires && is_last), "{slot} is the last member of etcd, and is retired");
        for other in self.nodes().filter(|other| *other != slot && !self.is_lost(*other)) {
            let may_overlap = self.may_overlap(slot, aim.retires, other);
            // Restarting a node that has yet to join is no turn, and may go with the beginning of one.
            let is_no_turn = !self.has_joined(slot) && self.operation(slot).is_none() && !aim.retires;
            demand!(
                may_overlap || !self.is_in_turn(other) || is_no_turn && self.operation(other).is_none(),
                "{slot} is disrupted while {other} is in its turn"
            );
            let is_unreadable = match self.world.vm_is_visible(other) {
                true => {
                    self.world.vms.contains_key(&other)
                        && self.has_joined(other)
                        && self.mark(other).is_none()
                }
                false => !self.is_down(slot),
            };
            demand!(!is_unreadable, "{slot} is disrupted while the mark of {other} cannot be read");
        }
        Ok(())
    }

    fn etcd_can_spare(&self, slot: Slot, aim: Aim) -> Verdict {
        if let Some(flaw) = self.flaw_in_etcd(Some(slot)) {
            return Err(format!("{slot} is disrupted while {flaw}"));
        }
        if self.world.kind != Kind::Plain {
            let is_heard = self.answers(slot) && !self.world.suffers(slot, Trouble::BlindToEtcd);
            demand!(is_heard, "{slot} is disrupted though nothing is known of its etcd");
            let is_allowed = self.members().count() != 2 || aim.retires || self.spec.has(Flag::AllowDowntime);
            demand!(is_allowed, "{slot} is one of two members, and is disrupted without allowDowntime");
        }
        demand!(
            !self.control_planes().any(|other| self.is_joining(other)),
            "{slot} is disrupted while another is joining"
        );
        Ok(())
    }

    fn workers_can_spare(&self, slot: Slot) -> Verdict {
        demand!(self.has_quorum(), "{slot} is disrupted while etcd has no quorum");
        demand!(
            self.world.kind == Kind::Plain || self.world.api_is_visible(),
            "{slot} is disrupted while Kubernetes is silent"
        );
        let unavailable = self.unavailable_workers(slot);
        demand!(
            unavailable < self.spec.max_unavailable(),
            "{slot} is disrupted while {unavailable} other workers are unavailable"
        );
        Ok(())
    }
}
