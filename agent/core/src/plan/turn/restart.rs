//! The legs of a turn that take the node down: a new OS, a config for the next boot, a power cycle.

use std::time::Duration;

use super::{MAX_SENDS, Turn};
use crate::mark::{Install, Mark, Operation, Progress, Sent, SentCall};
use crate::observed::{Stage, System};
use crate::plan::hold::span;
use crate::plan::{Action, ApplyMode, Call, Flow, Next, Planner, diff, later, site, talos, verify, vm};
use crate::roster::Node;

/// Whether a VM has stayed off for all of `nodeTimeout`. That stops other turns as a halt does, while we keep trying.
pub(in crate::plan) fn will_not_start(planner: &Planner, node: &Node) -> bool {
    let progress = planner.operation(node).map(|operation| &operation.progress);
    planner.is_off(node)
        && matches!(progress, Some(Progress::Sent(Sent { call: SentCall::Start, count: 3.., .. })))
}

impl Turn<'_> {
    /// `staged` is the digest of the config that the node holds for its next boot.
    pub(super) fn restart(
        &self,
        system: &System,
        pulled: Option<&String>,
        staged: Option<&String>,
    ) -> Flow<Next> {
        let Self { planner, operation, diff, .. } = *self;
        let installs =
            !system.runs(&operation.os) && (diff.os.is_some() || pulled.is_some() && staged.is_some());
        let image = match pulled.filter(|_| installs) {
            None if installs && staged.is_none() => {
                let call = Call::Pull {
                    image: talos::upgrader(planner, system, &operation.os),
                    component: None,
                    running: system.version,
                };
                return self.send(system, call, self.ours.mark.clone());
            }
            image => image,
        };
        self.snapshot()?;
        let permit = self.clear_to_go()?;
        // A staged config cannot be taken back, so a commit that withdraws it has the running one staged again.
        let config = diff.config.as_ref().filter(|_| !operation.config_deferred).map(|config| &config.wanted);
        if let Some(config) =
            config.or(staged.map(|_| &system.config)).filter(|config| staged != Some(&config.digest()))
        {
            let call = SentCall::Stage { digest: config.digest(), accepted: false, image: image.cloned() };
            let count = match &operation.progress {
                Progress::Sent(Sent { call: SentCall::Stage { accepted: false, .. }, count, .. }) => {
                    count.saturating_add(1)
                }
                _ => 1,
            };
            let mut announced = self.ours.mark.with_operation(self.sending(call, Some(system), count));
            if diff.config.as_ref().is_some_and(|config| config.component.is_some()) {
                announced.applied.kubernetes = self.newest_kubernetes(system);
            }
            return self.send(
                system,
                Call::Apply { config: config.clone(), mode: ApplyMode::NextBoot, permit },
                announced,
            );
        }
        match image {
            Some(image) => self.upgrade(system, image, 1),
            None => self.boot(system, 1),
        }
    }

    fn upgrade(&self, system: &System, image: &str, count: u32) -> Flow<Next> {
        let (call, sent) = talos::upgrade_call(self.planner, system, image, self.clear_to_go()?);
        let install = if sent == SentCall::Install { Install::Perhaps } else { Install::Yes };
        let mut announced =
            self.ours.mark.with_operation(Operation { install, ..self.sending(sent, Some(system), count) });
        // From now on that image on this node is our doing, and not a person's. So is a newer one that it is
        // leaving, or a downgrade that failed would pass for an upgrade by hand.
        let os = &self.operation.os;
        announced.applied.os = if system.version > os.version {
            diff::running(self.planner, self.node, self.ours.mark)
        } else {
            os.clone()
        };
        self.send(system, call, announced)
    }

    /// A reboot inside the guest leaves the VM's process, and so its hardware, as it was.
    fn boot(&self, system: &System, count: u32) -> Flow<Next> {
        let permit = self.clear_to_go()?;
        if self.diff.needs_power_cycle() {
            return Ok(self.announce(SentCall::Stop, Some(system), "note that the VM is to be shut down"));
        }
        let announced = self.ours.mark.with_operation(self.sending(SentCall::Reboot, Some(system), count));
        self.send(system, Call::Reboot { permit }, announced)
    }

    pub(super) fn while_stopping(&self, sent: &Sent) -> Flow<Next> {
        let Self { planner, node, diff, .. } = *self;
        if !planner.is_off(node) {
            let system = planner.system(node);
            if system.is_some_and(|system| Some(&system.boot) != sent.boot.as_ref()) {
                // Somebody else has started it, or it came back to life, so it is no longer down.
                return Ok(self.note(Operation { drain: None, ..self.again() }, "note that the node is up"));
            }
            let is_going =
                system.is_none_or(|system| system.stage == Stage::Leaving) && !planner.is_down(node);
            if is_going && sent.boot.is_some() {
                return Ok(Next::wait("the VM to shut down"));
            }
            let (permit, vm) = (self.clear_to_go()?, planner.writable(node)?.machine.into());
            return Ok(Action::StopVm { vm, grace: vm::grace(planner, node), permit }.into());
        }
        site::adjust(planner, node, diff)?;
        if planner.is_wanted_off(node) {
            let parked = Mark {
                parked: true,
                ailing_since: None,
                operation: None,
                setback: None,
                ..self.ours.mark.clone()
            };
            return Ok(planner.write_mark(node, parked.touched(planner.now), "end the node's turn"));
        }
        Ok(self.note(self.starting(sent), "note that the VM is to be started"))
    }

    /// A VM that will not start may need the very change that a new commit brings. Its deadline is renewed at half
    /// time, so that it has time to boot once it does.
    pub(super) fn while_starting(&self, sent: &Sent) -> Flow<()> {
        let Self { planner, node, diff, .. } = *self;
        let is_late = later(planner.now, self.limit() / 2) > sent.deadline;
        if planner.is_off(node) && (is_late || planner.is_wanted_off(node)) {
            return Err(self.while_stopping(sent)?);
        }
        if planner.is_off(node) {
            site::adjust(planner, node, diff)?;
        }
        vm::start(planner, node, Duration::ZERO)
    }

    /// The node has all of `nodeTimeout` to boot, however long its disks took to move.
    fn starting(&self, sent: &Sent) -> Operation {
        let count = if sent.call == SentCall::Start { sent.count.saturating_add(1) } else { 1 };
        let mut operation = self.sending(SentCall::Start, None, count);
        if let Progress::Sent(start) = &mut operation.progress {
            start.boot.clone_from(&sent.boot);
        }
        operation
    }

    pub(super) fn follow_restart(&self, sent: &Sent) -> Flow<Next> {
        let Self { planner, node, operation, diff, .. } = *self;
        let Err(unmet) = verify::has_restarted(planner, node, operation, sent) else {
            // Restarting again for what a restart has just failed to change would never end.
            let is_stuck = sent.call == SentCall::Start && diff.needs_power_cycle();
            let was_left_out = operation.config_deferred
                || sent.boot.is_none()
                || matches!(sent.call, SentCall::Stage { .. });
            if !self.target_changed()
                && (is_stuck || !was_left_out && self.is_same_hop() && self.config_needs_reboot())
            {
                return self.halt(format!("{} {}", node.name, self.what_stayed()));
            }
            return self.next_leg();
        };
        match planner.system(node).filter(|system| system.stage != Stage::Leaving) {
            // A node that never ends its boot may be waiting for this very reboot.
            Some(system) if Some(&system.boot) == sent.boot.as_ref() => {
                self.follow_on_same_boot(sent, system)?
            }
            Some(system)
                if system.stage == Stage::Running
                    && operation.install != Install::No
                    && !system.runs(&operation.os) =>
            {
                self.came_back_unchanged(system)?
            }
            _ => {}
        }
        if sent.is_overdue(planner.now) {
            return self.halt(format!(
                "{} was not verified within {}: {unmet}",
                node.name,
                span(self.limit())
            ));
        }
        Ok(Next::wait(format!("the node to come back; {unmet}")))
    }

    fn config_needs_reboot(&self) -> bool {
        self.diff.renew || self.diff.config.as_ref().is_some_and(|config| config.needs_reboot())
    }

    fn what_stayed(&self) -> String {
        let component = self.diff.config.as_ref().and_then(|config| config.component);
        match component.and_then(|it| self.planner.system(self.node)?.config.version_of(it)) {
            Some(old) => {
                format!("came back on Kubernetes {old}, and not {}", self.planner.goal().hop.kubernetes)
            }
            None if self.diff.renew => "has restarted, and has not renewed its certificates".to_owned(),
            None => "has restarted, and still differs from the manifest".to_owned(),
        }
    }

    /// The node runs on as if nothing had been sent, which after the settling time is evidence.
    fn follow_on_same_boot(&self, sent: &Sent, system: &System) -> Flow<()> {
        let settled = self.planner.now >= self.planner.settled_at(sent.at);
        // An installer may outlive the call that started it, or be a second agent's, and a reboot would cut it short.
        let may_be_installing = match sent.call {
            SentCall::Install => self.operation.install != Install::Yes,
            SentCall::Stage { accepted: false, .. } => {
                let upgrades = self.diff.config.as_ref().is_some_and(|config| config.component.is_some());
                system.is_half_upgraded || upgrades && system.config.restarts_to_upgrade()
            }
            _ => false,
        };
        if may_be_installing && self.planner.now < self.planner.settled_at(sent.deadline) {
            return Err(Next::wait("an install whose outcome is unknown to run out of time"));
        }
        Err(match &sent.call {
            // Staging again is harmless.
            SentCall::Stage { digest, accepted, image }
                if *accepted || sent.count < MAX_SENDS || self.is_retried() =>
            {
                let unknown = String::new();
                self.restart(system, image.as_ref(), Some(if *accepted { digest } else { &unknown }))?
            }
            // Nothing tells whether an install ran, and a second would overwrite the image to fall back on.
            SentCall::Install => self.boot(system, 1)?,
            // An image or a config may be waiting for it, so only a reboot can end this turn.
            SentCall::Reboot if settled && (sent.count < MAX_SENDS || self.is_retried()) => {
                self.boot(system, sent.count.saturating_add(1))?
            }
            SentCall::Upgrade { image } if settled && sent.count < MAX_SENDS => {
                self.upgrade(system, image, sent.count + 1)?
            }
            _ => return Ok(()),
        })
    }

    /// Goes on only while the node is yet to be well enough for another try.
    fn came_back_unchanged(&self, system: &System) -> Flow<()> {
        let Self { planner, node, operation, .. } = *self;
        // The reboot has shown that the lost install never happened.
        if operation.install == Install::Perhaps && !operation.last_chance {
            if !operation.repair && verify::is_well(planner, node).is_err() {
                return Ok(());
            }
            return Err(
                self.note(Operation { last_chance: true, ..self.again() }, "note that the install was lost")
            );
        }
        let image = match system.version {
            version if version == operation.os.version => "without the new schematic".to_owned(),
            version => format!("on Talos {version}, and not {}", operation.os.version),
        };
        Err(self.halt(format!(
            "{} came back {image}: the upgrade failed or was rolled back (see `talosctl dmesg`)",
            node.name
        ))?)
    }
}
