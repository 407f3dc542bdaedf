//! Promises 1, 2, 6 and 9, as each write lands: by what it does to the world, whatever the plan had seen.

use jiff::{SignedDuration, Timestamp};
use quorate_core::mark::Progress;
use quorate_core::plan::{Action, Call, Change, Outcome};
use quorate_core::render::talos::Component;

use super::{Referee, Verdict, demand, is_well};
use crate::agent::Pass;
use crate::schedule::{Flag, Kind};
use crate::slot::Slot;
use crate::spec::{Settings, Spec, flaw_of};
use crate::world::{World, Write};

/// As docs/safety.md has it.
const PERMIT_LIFE: SignedDuration = SignedDuration::from_secs(45);

fn takes_down(write: &Write) -> Option<Slot> {
    match write {
        Write::Call(slot, _, Call::Upgrade { .. } | Call::Reboot { .. }) => Some(*slot),
        Write::Act(Action::StopVm { vm, .. }) => Some(Slot::of_vmid(vm.vmid)),
        _ => None,
    }
}

fn keeps_quorum(world: &World) -> bool {
    world.has_quorum_among(|slot| !world.is_leaving(slot))
}

fn may_be_out_together(spec: &Spec, slot: Slot, others: &[Slot]) -> bool {
    others.is_empty()
        || others.len() < spec.max_unavailable()
            && !others.iter().chain([&slot]).any(|it| it.is_control_plane())
}

impl Referee {
    /// Whether the executor goes ahead with an action. It must, if and only if the observation is recent.
    pub fn honour(&self, action: &Action, pass: &Pass, now: Timestamp) -> Verdict<bool> {
        let Some(permit) = action.permit() else { return Ok(true) };
        let age = now.duration_since(pass.at);
        demand!(
            permit.holds_at(now) == (age <= PERMIT_LIFE),
            "a permit is wrong about holding after {age:#}"
        );
        Ok(permit.holds_at(now))
    }

    pub fn watch(&mut self, world: &mut World, write: &Write, pass: &Pass) -> Verdict<Outcome> {
        let (spec, victim) = (&pass.commit.spec, takes_down(write).filter(|slot| is_well(world, *slot)));
        let recipient = match write {
            Write::Call(slot, _, Call::Apply { .. } | Call::Install { .. } | Call::Upgrade { .. }) => {
                Some(*slot)
            }
            _ => None,
        };
        let recipient = recipient.filter(|slot| is_well(world, *slot));
        let is_pair = world.voters() == 2;
        let had_quorum = keeps_quorum(world) && world.voters() > 1;
        let is_kept = |slot| {
            let operation = world.vms[&slot].mark().and_then(|mark| mark.operation.as_ref());
            matches!(operation.map(|it| &it.progress), Some(Progress::Sent(sent)) if sent.at <= self.disturbed_at)
        };
        let is_needless =
            victim.is_some_and(|slot| has_all_it_needs(world, slot, write, pass) && !is_kept(slot));

        let outcome = world.apply(write);
        // A commit may end the turn of a rebuilt node before it has joined. It is then a new node like any other.
        let is_new = |slot: &Slot| {
            world
                .vms
                .get(slot)
                .and_then(|vm| vm.mark())
                .is_some_and(|mark| !mark.joined && mark.operation.is_none())
        };
        self.downed.retain(|slot| !is_new(slot));
        // No agent can allow for what happens between its look and its write.
        if outcome != Outcome::Accepted || spec.has(Flag::Absent) || pass.disturbances != self.disturbances {
            return Ok(outcome);
        }
        let is_recovery = pass.plan.record.as_ref().is_some_and(|record| record.recovery.is_some());
        let parks = pass.plan.steps.iter().any(|step| step.changes.contains(&Change::Stop));
        let may_lose_it =
            spec.has(Flag::AllowDowntime) && (is_pair || parks || world.kind == Kind::Rancher) || is_recovery;
        demand!(!had_quorum || keeps_quorum(world) || may_lose_it, "etcd lost its quorum by this: {write}");
        if let Some(slot) = victim {
            demand!(!is_needless, "{slot} had all that it needed, and is restarted");
            // A commit that drops a node from the manifest has given it up.
            let is_missed = |it: &Slot| *it != slot && spec.nodes.contains_key(it) && !is_well(world, *it);
            let others: Vec<Slot> = self.downed.iter().copied().filter(is_missed).collect();
            demand!(
                may_be_out_together(spec, slot, &others) || is_recovery,
                "{slot} is taken down while {others:?} has not come back"
            );
            self.downed.insert(slot);
        }
        if let Some(slot) = recipient {
            let is_victim = |other: &Slot| {
                *other != slot
                    && self.changed.get(other) == Some(&pass.commit.number)
                    && is_harmed(world, *other)
            };
            let others: Vec<Slot> = Slot::all().filter(is_victim).collect();
            demand!(
                may_be_out_together(spec, slot, &others),
                "a commit that has broken {others:?} goes on to {slot}"
            );
            self.changed.insert(slot, pass.commit.number);
        }
        Ok(outcome)
    }
}

fn is_harmed(world: &World, slot: Slot) -> bool {
    world.fails_to_start(slot)
        || world.kubelet_fails(slot)
        || world.is_cut_off(slot)
        || world.os_flaw(slot).is_some()
}

/// Whether a restart would change nothing. A turn that an earlier commit began is kept, whatever it is for now.
fn has_all_it_needs(world: &World, slot: Slot, write: &Write, pass: &Pass) -> bool {
    let (spec, vm) = (&pass.commit.spec, &world.vms[&slot]);
    let (Some(node), Some(operation)) =
        (spec.nodes.get(&slot), vm.mark().and_then(|mark| mark.operation.as_ref()))
    else {
        return false;
    };
    let (service, config) = (world.service(slot).unwrap(), world.config(slot).unwrap());
    let is_as_configured =
        |wanted: Settings| Settings { tuning: wanted.tuning, ..service.started_with } == wanted;
    let has_os = vm.disk.os.as_ref().is_none_or(|os| os.version == spec.os && flaw_of(os.version).is_none());
    let has_release =
        world.kind != Kind::Rke2 || service.versions[Component::Kubelet as usize] == Some(spec.kubernetes);
    let has_hardware = vm.in_force["memory"] == (node.memory_gib * 1024).to_string() && vm.host == *node.host;
    let is_restart = matches!(write, Write::Call(..))
        || !operation.is_leaving()
            && vm.settings["onboot"] == "1"
            && !pass.plan.steps.iter().any(|it| it.changes.contains(&Change::Stop));
    let has_nothing_waiting = vm.disk.staged.is_none() && vm.disk.installed.is_none() && !vm.disk.was_edited;
    is_restart
        && operation.revision.as_ref() == Some(&pass.commit.revision)
        && !operation.repair
        && has_os
        && has_release
        && has_hardware
        && has_nothing_waiting
        && (world.kind == Kind::Rancher
            || is_as_configured(spec.settings) && is_as_configured(config.settings))
}
