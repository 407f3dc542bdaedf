//! The ways in which a leg, or a turn, ends.

use super::{Turn, operation};
use crate::mark::{Install, Mark, Operation, Progress};
use crate::observed::Stage;
use crate::plan::{Action, Flow, Hold, Next, Planner, diff, setback, verify, versions, vm};
use crate::roster::Node;

/// Drops a turn that has yet to disturb its node, because another has halted.
pub(in crate::plan) fn withdraw(planner: &Planner, node: &Node) -> Option<Next> {
    let mark = planner.mark(node)?;
    mark.operation.as_ref().filter(|operation| !operation.is_committed() && !operation.repair)?;
    Some(planner.write_mark(node, Mark { operation: None, ..mark.clone() }, "drop the node's turn"))
}

impl Turn<'_> {
    /// After a verified leg: on to the next under the same drain, or to the end.
    pub(super) fn next_leg(&self) -> Flow<Next> {
        if self.diff.needs_restart()
            && self.is_same_hop()
            && !self.target_changed()
            && self.diff.fate.is_none()
        {
            let repair = self.operation.repair && verify::is_well(self.planner, self.node).is_err();
            let again = Operation { repair, config_deferred: false, ..self.again() };
            return Ok(self.note(again, "go on to the next part of the turn"));
        }
        self.finish()
    }

    /// The last node of a hop is the first to see the next, which starts with the control planes again.
    pub(super) fn is_same_hop(&self) -> bool {
        let moves_kubernetes = self.diff.config.as_ref().is_some_and(|config| config.component.is_some());
        let began_for = self.operation.kubernetes.filter(|_| moves_kubernetes);
        self.diff.os.as_ref().is_none_or(|os| os.version == self.operation.os.version)
            && began_for.is_none_or(|version| version == self.planner.goal().hop.kubernetes)
    }

    /// The operation at the start of another leg.
    pub(super) fn again(&self) -> Operation {
        Operation { install: Install::No, ..self.operation.at(Progress::Begun) }
    }

    pub(super) fn finish(&self) -> Flow<Next> {
        self.uncordon()?;
        let mark = self.ours.mark;
        let ended = Mark { operation: None, setback: None, new: mark.new && !mark.joined, ..mark.clone() };
        Ok(self.planner.write_mark(self.node, ended.touched(self.planner.now), "end the node's turn"))
    }

    pub(super) fn halt(&self, cause: String) -> Flow<Next> {
        self.uncordon_if_well()?;
        let halted = Hold::Halted { cause };
        if self.is_retried() { self.start_over(halted) } else { Err(halted.into()) }
    }

    /// Whether a commit since this turn began asks for another try, or for something else.
    pub(super) fn is_retried(&self) -> bool {
        self.planner.cluster.rollout.attempt > self.operation.attempt || self.target_changed()
    }

    pub(super) fn target_changed(&self) -> bool {
        self.planner.observed.secrets.present().is_some()
            && diff::target(self.planner, self.node) != self.operation.target
    }

    /// Drops the turn, so that the node is planned afresh. One that we left unwell keeps its place as the node
    /// that is down, and goes straight into a turn for what the manifest now asks; `otherwise` holds if it cannot.
    pub(super) fn start_over(&self, otherwise: Hold) -> Flow<Next> {
        let Self { planner, node, ours, diff, .. } = *self;
        let is_disturbed = self.operation.repair || self.operation.is_committed();
        if !is_disturbed || verify::is_well(planner, node).is_ok() {
            let mark = Mark { operation: None, setback: None, ..ours.mark.clone() };
            return Ok(planner.write_mark(node, mark, "drop the node's turn"));
        }
        let can_be_changed =
            planner.system(node).is_some_and(|system| system.stage != Stage::Leaving) && diff.needs_turn();
        if !can_be_changed && !planner.is_down(node) || planner.cluster.observe || planner.desired.frozen {
            return Err(otherwise.into());
        }
        if diff.os.is_some() {
            versions::os_may_move(planner, node)?;
        }
        vm::can_come_back(planner, node, diff)?;
        let repair = Operation { repair: true, ..operation(planner, node, ours.mark, diff)? };
        planner.ask_gate(node, diff::purpose(planner, node, diff), &[])?;
        Ok(self.note(repair, "begin the node's repair"))
    }

    pub(super) fn give_up(&self, hold: Hold) -> Next {
        match setback::give_up(self.ours.mark, &hold, self.planner.now) {
            Some(mark) => self.planner.write_mark(self.node, mark, "give up the node's turn"),
            None => hold.into(),
        }
    }

    /// For a fact that could not be read. A drain rides that out until its deadline, and keeps its progress.
    pub(super) fn stumble(&self, hold: Hold) -> Next {
        match &self.operation.drain {
            Some(drain) if self.planner.now <= drain.deadline => hold.into(),
            _ => self.give_up(hold),
        }
    }

    fn uncordon(&self) -> Flow<()> {
        match self.planner.kubernetes_node(self.node) {
            Some(seen) if seen.cordon.is_ours_to_clear() => {
                Err(Action::Uncordon { node: self.node.name.clone() }.into())
            }
            _ => Ok(()),
        }
    }

    pub(super) fn uncordon_if_well(&self) -> Flow<()> {
        if verify::is_well(self.planner, self.node).is_ok() { self.uncordon() } else { Ok(()) }
    }
}
