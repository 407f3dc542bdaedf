//! One node's turn: gate, mark, pull, snapshot, drain, gate again, hand over, disrupt, verify, uncordon, clear.
//!
//! A turn has one drain and up to three legs: a config that needs no reboot (`config`), a new OS, and a power
//! cycle (`restart`). Or else the node leaves, to be rebuilt or destroyed (`leave`). What is left to do is
//! worked out afresh from each observation; the mark holds only what cannot be observed.

mod config;
mod drain;
mod exit;
mod leave;
mod restart;

use std::time::Duration;

pub(super) use self::exit::withdraw;
pub(super) use self::leave::recover;
pub(super) use self::restart::will_not_start;
use super::diff::{self, Diff};
use super::{
    Action, Call, Dispatch, Flow, Hold, Next, Planner, distribution, future, later, setback, upkeep, vm,
};
use crate::desired::Role;
use crate::gate::{self, Permit};
use crate::mark::{Install, Mark, Operation, Progress, Sent, SentCall};
use crate::observed::{Fact, Guest, Os, System};
use crate::quorum::Census;
use crate::render::talos::Component;
use crate::roster::Node;
use crate::version::Version;
use crate::view::Ours;

/// Talos drops a call that meets its sequence lock, so one repeat is ordinary. More means that something is wrong.
const MAX_SENDS: u32 = 3;

pub(super) fn begin(planner: &Planner, node: &Node, diff: &Diff, beginning: &[&Node]) -> Flow<Next> {
    let mark = planner.ours(node)?.mark;
    let operation = operation(planner, node, mark, diff)?;
    planner.ask_gate(node, diff::purpose(planner, node, diff), beginning)?;
    if let Some(setback) = setback::current(mark, &operation.target, operation.attempt)
        && planner.now < setback.retry
        && !future::is_in(setback.at, planner.now)
    {
        return Err(Hold::Setback {
            reason: setback.reason,
            message: setback.message.clone(),
            at: setback.at,
        }
        .into());
    }
    // Its first leg needs no drain, and may be what brings the API back.
    let may_mend_the_api = planner.kubernetes().is_err()
        && diff.config.as_ref().is_some_and(|config| config.component.is_some() && !config.needs_reboot());
    let is_drained = diff.needs_restart() || diff.fate.is_some() || diff.evicts;
    if is_drained && !may_mend_the_api && drain::applies(planner, node) {
        let has_to_return = !diff.park && diff.fate.is_none();
        if has_to_return && !planner.kubernetes()?.values().any(|seen| seen.ready) {
            return Err(Hold::NoReadyNode.into());
        }
        drain::is_allowed(planner, planner.ask_pods(&node.name)?)?;
    }
    Ok(planner.write_mark(node, mark.with_operation(operation), "begin the node's turn"))
}

fn operation(planner: &Planner, node: &Node, mark: &Mark, diff: &Diff) -> Flow<Operation> {
    Ok(Operation {
        revision: planner.desired.revision.clone(),
        target: diff::target(planner, node),
        os: os_afterwards(planner, node, mark, diff)?,
        kubernetes: Some(planner.goal().hop.kubernetes)
            .filter(|_| distribution::restarts_to_upgrade(planner.cluster)),
        attempt: planner.cluster.rollout.attempt,
        repair: false,
        recovers: false,
        install: Install::No,
        last_chance: false,
        config_deferred: false,
        drain: None,
        progress: Progress::Begun,
    })
}

fn os_afterwards(planner: &Planner, node: &Node, mark: &Mark, diff: &Diff) -> Flow<Os> {
    match node.spec.zip(diff.os.as_ref()) {
        Some((spec, os)) => {
            Ok(Os { secure_boot: os.secure_boot, ..distribution::image(planner, spec, os.version)? })
        }
        None => Ok(diff::running(planner, node, mark)),
    }
}

/// The node's OS, or why it cannot be had.
pub(super) fn reach<'a>(planner: &Planner<'a>, node: &Node) -> Result<&'a System, Hold> {
    let api = planner.api(node);
    planner.system(node).ok_or_else(|| match planner.guest(node) {
        Fact::Present(Guest::Unconfigured { .. }) if planner.is_reset(node) => {
            Hold::Unreachable { api, cause: "it has been reset".to_owned() }
        }
        Fact::Present(Guest::Faulty(problem)) => Hold::Guest { problem: problem.clone() },
        Fact::Present(_) => Hold::WrongMachine { api },
        Fact::Absent => Hold::Unreachable { api, cause: "its VM is stopped".to_owned() },
        Fact::Unknown(cause) => Hold::Unreachable { api, cause: cause.clone() },
    })
}

pub(super) fn advance(
    planner: &Planner,
    node: &Node,
    ours: Ours,
    operation: &Operation,
    diff: &Diff,
) -> Flow<Next> {
    let turn = Turn { planner, node, ours, operation, diff };
    if let Some(retimed) = future::retimed(operation, &planner.cluster.rollout, planner.now) {
        return Ok(turn.note(retimed, "bring the turn's times back from the future"));
    }
    match &operation.progress {
        Progress::Leaving { rebuild } => turn.leave(rebuild.as_ref()),
        // Whatever went before no longer matters to a node that is about to be wiped.
        _ if planner.is_recovering() && diff.fate.is_some() => Ok(recover(planner, node, diff)),
        Progress::Begun => turn.prepare(None),
        Progress::Pulled { image } => turn.prepare(Some(image)),
        Progress::Sent(sent) => turn.follow(sent),
        Progress::Rejoining => turn.rejoin(),
    }
}

#[derive(Clone, Copy)]
struct Turn<'a> {
    planner: &'a Planner<'a>,
    node: &'a Node<'a>,
    ours: Ours<'a>,
    operation: &'a Operation,
    diff: &'a Diff,
}

impl Turn<'_> {
    /// Up to the first call of a leg. Until then the turn can be dropped at no cost.
    fn prepare(&self, image: Option<&String>) -> Flow<Next> {
        let Self { planner, node, operation, diff, .. } = *self;
        if let Err(hold) = planner.writable(node) {
            // The mark cannot be cleared, perhaps for the hours of a backup, but the node can work meanwhile.
            self.uncordon_if_well()?;
            return Err(hold.into());
        }
        let is_down = planner.is_down(node) || !planner.has_joined(node);

        let is_called_off = self.target_changed()
            || !self.is_same_hop()
            || planner.cluster.observe
            || gate::is_wanted(planner, node, diff::purpose(planner, node, diff)).is_err();
        if is_called_off || !(diff.needs_turn() || is_down && operation.repair) {
            return self.start_over(Hold::Halted { cause: format!("{} is still unwell", node.name) });
        }
        if diff.fate.is_some() {
            return self.set_out();
        }
        if is_down && (diff.needs_power_cycle() || operation.repair) {
            self.permit()?;
            return Ok(self.announce(
                SentCall::Stop,
                planner.system(node),
                "note that the VM is to be shut down",
            ));
        }
        let system = reach(planner, node).map_err(|hold| self.stumble(hold))?;
        if diff.evicts {
            self.snapshot()?;
            drain::complete(self)?;
        }
        if diff.taints != Default::default() {
            let (add, remove) = diff.taints.clone();
            return Ok(
                Action::SetTaints { node: node.name.clone(), add, remove, permit: self.permit()? }.into()
            );
        }
        match diff.config.as_ref().filter(|config| !config.needs_reboot() && !operation.config_deferred) {
            Some(config) => self.reconfigure(system, config, image),
            None => self.restart(system, image, None),
        }
    }

    /// From the first call on. The turn is kept, whatever is committed, until the leg is verified or halts.
    fn follow(&self, sent: &Sent) -> Flow<Next> {
        match &sent.call {
            SentCall::Stop => return self.while_stopping(sent),
            SentCall::Start => self.while_starting(sent)?,
            _ => vm::start(self.planner, self.node, self.planner.cluster.rollout.start_after)?,
        }
        match &sent.call {
            SentCall::Try { config, harm } => self.follow_trial(sent, config, harm.as_ref()),
            SentCall::Apply { config, accepted } => self.follow_config(sent, config, *accepted),
            SentCall::Refused { cause } if self.diff.needs_turn() => {
                self.halt(format!("{}: {cause}", self.node.name))
            }
            SentCall::Refused { .. } => self.finish(),
            _ => self.follow_restart(sent),
        }
    }

    fn snapshot(&self) -> Flow<()> {
        let planner = self.planner;
        if self.node.role == Role::Worker || self.operation.drain.is_some() || !planner.has_joined(self.node)
        {
            return Ok(());
        }
        upkeep::snapshot_before_rollout(planner)
    }

    /// What every call that takes the node down needs first, a repeated one too.
    fn clear_to_go(&self) -> Flow<Permit> {
        drain::complete(self)?;
        let (permit, census) = (self.permit()?, Census::take(self.planner));
        let leader = self.planner.system(self.node).filter(|_| census.leader() == Some(&self.node.name));
        let heir = census
            .healthy_members()
            .filter(|name| **name != self.node.name)
            .find_map(|name| census.listed(name));
        match leader.zip(heir) {
            Some((leader, to)) => {
                Err(Action::HandOverLeadership { address: leader.address, to, permit }.into())
            }
            None => Ok(permit),
        }
    }

    fn permit(&self) -> Flow<Permit> {
        let mut purpose = diff::purpose(self.planner, self.node, self.diff);
        // A restart that is under way ends as one, whatever is to become of the node afterwards.
        purpose.retires &= !matches!(self.operation.progress, Progress::Sent(_));
        // The repair of a node that is down stops its VM, whatever the manifest changes.
        purpose.stops |= match &self.operation.progress {
            Progress::Sent(sent) => sent.call == SentCall::Stop,
            _ => self.operation.repair && self.planner.is_down(self.node),
        };
        gate::recheck(self.planner, self.node, purpose).map_err(|hold| self.give_up(hold))
    }

    /// The operation with a call noted as sent just now.
    fn sending(&self, call: SentCall, system: Option<&System>, count: u32) -> Operation {
        let (now, boot) = (self.planner.now, system.map(|system| system.boot.clone()));
        self.operation.at(Progress::Sent(Sent {
            call,
            boot,
            count,
            at: now,
            deadline: later(now, self.limit()),
        }))
    }

    fn announce(&self, call: SentCall, system: Option<&System>, purpose: &'static str) -> Next {
        self.note(self.sending(call, system, 1), purpose)
    }

    fn send(&self, system: &System, call: Call, announced: Mark) -> Flow<Next> {
        let (vm, boot) = (self.planner.writable(self.node)?.machine.into(), system.boot.clone());
        Ok(Dispatch {
            vm,
            address: system.address,
            boot,
            call,
            limit: self.limit(),
            found: self.ours.mark.clone(),
            announced,
        }
        .into())
    }

    fn note(&self, operation: Operation, purpose: &'static str) -> Next {
        self.planner.write_mark(self.node, self.ours.mark.with_operation(operation), purpose)
    }

    /// What the mark says while components move. On the way down it stays at the old version, or those that have
    /// yet to follow would pass for upgrades by hand.
    fn newest_kubernetes(&self, system: &System) -> Version {
        let running = Component::ALL.into_iter().filter_map(|component| system.config.version_of(component));
        running.fold(self.planner.goal().hop.kubernetes, Version::max)
    }

    fn limit(&self) -> Duration {
        self.planner.cluster.rollout.node_timeout
    }
}
