//! The turn of a node that leaves its cluster, to be destroyed or to come back on a new boot disk.

use super::{Turn, operation};
use crate::desired::{NodeState, Role};
use crate::gate;
use crate::mark::{Mark, Operation, Progress, Rebuild};
use crate::observed::{Stage, System};
use crate::plan::diff::{Diff, Fate};
use crate::plan::recover::may_wipe;
use crate::plan::{
    Action, Flow, Hold, Next, Planner, Subject, create, decided, distribution, rancher, remove, site, verify,
    vm,
};
use crate::quorum::Census;
use crate::record::Record;
use crate::roster::Node;

/// In a recovery there is no quorum to guard and no API to drain through, so control planes leave at once.
pub(in crate::plan) fn recover(planner: &Planner, node: &Node, diff: &Diff) -> Next {
    let start = || {
        let ours = planner.ours(node)?;
        // One that the recovery has made anew may have to be made once more, and the restore waits for it.
        let is_awaited = node.role == Role::ControlPlane && !planner.has_joined(node);
        if !planner.is_doomed(node) && !is_awaited || diff.fate.is_none() {
            return Err(Next::After(Subject::Cluster));
        }
        may_wipe(planner)?;
        if !planner.is_doomed(node) {
            remove::may_destroy(planner)?;
        }
        doom(planner, node, ours.mark, diff)?;
        let operation = &Operation { recovers: true, ..operation(planner, node, ours.mark, diff)? };
        Ok(Turn { planner, node, ours, operation, diff }.mark_as_leaving())
    };
    decided(start())
}

/// Goes on once the intent is pushed.
fn doom(planner: &Planner, node: &Node, mark: &Mark, diff: &Diff) -> Flow<()> {
    let Some(record) = planner.record.filter(|_| !planner.is_doomed(node)) else { return Ok(()) };
    let record =
        Record { doomed: record.doomed.iter().copied().chain([mark.uuid]).collect(), ..record.clone() };
    let fate = if diff.fate == Some(Fate::Remove) { "removed" } else { "rebuilt" };
    Err(Action::Intend { record, what: format!("{} will be {fate}", node.name) }.into())
}

impl Turn<'_> {
    /// Up to the point of no return.
    pub(super) fn set_out(&self) -> Flow<Next> {
        let Self { planner, node, ours, diff, .. } = *self;
        let is_removal = diff.fate == Some(Fate::Remove);
        let is_still_allowed = match node.spec.filter(|_| !is_removal) {
            Some(spec) => remove::may_be_replaced(planner, node, spec, ours, diff),
            None => remove::is_allowed(planner, node, ours),
        };
        is_still_allowed.map_err(|next| match next {
            Next::Held(hold) => self.give_up(hold),
            Next::After(_) => {
                self.give_up(Hold::Busy { node: node.name.clone(), doing: "waiting for its successor" })
            }
            next => next,
        })?;
        doom(planner, node, ours.mark, diff)?;
        self.snapshot()?;
        self.clear_to_go()?;
        Ok(self.mark_as_leaving())
    }

    fn mark_as_leaving(&self) -> Next {
        let rebuild = self.node.spec.filter(|_| self.diff.fate != Some(Fate::Remove)).map(|spec| Rebuild {
            uuid: create::fresh_uuid(self.planner, spec),
            old_disk: site::boot_volume(self.planner, self.ours.machine).unwrap_or_default(),
        });
        self.note(self.operation.at(Progress::Leaving { rebuild }), "mark the node as leaving")
    }

    pub(super) fn leave(&self, rebuild: Option<&Rebuild>) -> Flow<Next> {
        let Self { planner, node, ours, .. } = *self;
        if self.is_reprieved() {
            let mark = Mark { operation: None, ..ours.mark.clone() };
            return Ok(planner.write_mark(node, mark, "call off the recovery"));
        }
        if planner.is_recovering() && node.role == Role::ControlPlane && !self.operation.recovers {
            may_wipe(planner)?;
        }
        self.shut_down()?;
        if planner.awaits_bootstrap() {
            rancher::forget(planner, node)?;
        } else {
            remove::remains(planner, node)?;
        }
        let permit = gate::scrap(planner, node)?;
        // It cannot stay as it is, so a commit that takes back its removal gets it back on a new disk.
        let is_removed = planner.is_to_be_removed(node) || rebuild.is_none() && node.spec.is_none();
        match (node.spec.filter(|_| !is_removed), rebuild) {
            (Some(_), None) => Ok(self.mark_as_leaving()),
            (Some(spec), Some(rebuild)) => self.rebuild(spec, rebuild, permit),
            (None, _) if is_removed => {
                // The boot disk that a rebuild has put aside would pass for a data disk.
                if let Some(rebuild) = rebuild.filter(|rebuild| self.has_new_disk(rebuild)) {
                    site::after_wipe(planner, ours.machine, rebuild, permit.clone())?;
                }
                remove::disks_may_go(planner, node, ours)?;
                Ok(Action::DestroyVm { vm: ours.machine.into(), permit }.into())
            }
            (None, _) => Err(Hold::Protected {
                problem: "it left the manifest while being rebuilt; add it again".to_owned(),
            }
            .into()),
        }
    }

    /// Only a recovery has several control planes leave at once. If the quorum returns before they are wiped, it
    /// is void, and at the gate each would wait for the others for ever. A sole member would be wiped for nothing.
    fn is_reprieved(&self) -> bool {
        let Self { planner, node, .. } = *self;
        let is_leaving_too = |other: &Node| {
            other.name != node.name
                && !other.is_in(NodeState::Lost)
                && planner.operation(other).is_some_and(Operation::is_leaving)
        };
        let census = Census::take(planner);
        census.has_quorum().is_ok()
            && census.is_healthy(&node.name)
            && (planner.nodes(Role::ControlPlane).any(is_leaving_too)
                || self.operation.recovers && census.members() == 1)
    }

    /// A clean shutdown hands the VIP on at once, so it comes before the member's removal wherever quorum allows.
    fn shut_down(&self) -> Flow<()> {
        let Self { planner, node, ours, .. } = *self;
        if planner.is_off(node) {
            return Ok(());
        }
        let census = Census::take(planner);
        let is_member = node.role == Role::ControlPlane
            && !planner.awaits_bootstrap()
            && census.listed(&node.name).is_some();
        let retirement = || {
            gate::recheck(planner, node, gate::Purpose { retires: true, stops: true, ..Default::default() })
        };
        rancher::unregister(planner, node, || {
            if is_member { retirement() } else { gate::scrap(planner, node) }
        })?;
        let permit = if !is_member {
            gate::scrap(planner, node)?
        } else if census.members() > 2 || !census.is_healthy(&node.name) {
            retirement()?
        } else {
            let is_restless = |system: &&System| {
                system.stage != Stage::Idle && distribution::rejoins_unasked(planner.cluster)
            };
            if let Some(system) = planner.system(node).filter(is_restless) {
                return Err(Action::Standby { address: system.address, permit: gate::purge(planner)? }.into());
            }
            return remove::membership(planner, node)?.map_or(Ok(()), |removal| Err(removal.into()));
        };
        Err(Action::StopVm { vm: ours.machine.into(), grace: vm::grace(planner, node), permit }.into())
    }

    fn has_new_disk(&self, rebuild: &Rebuild) -> bool {
        site::boot_volume(self.planner, self.ours.machine).is_some_and(|volume| volume != rebuild.old_disk)
    }

    fn rebuild(&self, spec: &crate::desired::Node, rebuild: &Rebuild, permit: gate::Permit) -> Flow<Next> {
        let Self { planner, node, ours, operation, .. } = *self;
        if !self.has_new_disk(rebuild) {
            let os = create::image(planner, spec, &ours.machine.host)?;
            if os != operation.os {
                return Ok(self.note(Operation { os, ..operation.clone() }, "note which image the node gets"));
            }
            return Ok(site::wipe(planner, spec, ours.machine, &os, rebuild, permit)?.into());
        }
        site::after_wipe(planner, ours.machine, rebuild, permit)?;
        let (old, mut fresh) = (&ours.mark.applied, create::mark(planner, spec, operation.os.clone())?);
        fresh.applied.vm = crate::mark::AppliedVm { disk: fresh.applied.vm.disk, ..old.vm.clone() };
        (fresh.applied.host, fresh.applied.generation) =
            (old.host.clone(), old.generation.max(spec.generation));
        // With no etcd to come back to, it would wait for a bootstrap that waits for the other nodes' turns.
        let rejoining = (!planner.is_recovering() && !planner.awaits_bootstrap())
            .then(|| Operation { drain: None, ..operation.at(Progress::Rejoining) });
        let mark = Mark { uuid: rebuild.uuid, updated: ours.mark.updated, operation: rejoining, ..fresh };
        Ok(planner.write_mark(node, mark.touched(planner.now), "note the new boot disk"))
    }

    pub(super) fn rejoin(&self) -> Flow<Next> {
        let Self { planner, node, ours, diff, .. } = *self;
        let Some(spec) = node.spec.filter(|_| diff.fate.is_none() && !planner.is_wanted_off(node)) else {
            return self.finish();
        };
        let next = match verify::is_back(planner, node) {
            _ if !ours.mark.joined => decided(create::join(planner, node, spec, ours, diff)),
            Ok(()) => return self.finish(),
            Err(unmet) => {
                create::patiently(planner, ours.mark, format!("the node to come into service; {unmet}"))
            }
        };
        match next {
            Next::Held(stalled @ Hold::Stalled { .. }) if ours.mark.joined => {
                self.halt(format!("{} was rebuilt, and is {stalled}", node.name))
            }
            Next::Held(stalled @ Hold::Stalled { .. }) => {
                Err(Hold::Halted { cause: format!("{} was rebuilt, and is {stalled}", node.name) }.into())
            }
            next => Ok(next),
        }
    }
}
