//! What a node does by itself as time passes: booting, and the sequences that end a boot.

use futures::channel::mpsc::UnboundedSender;
use quorate_talos_wire::common::ErrorCode;
use quorate_talos_wire::lifecycle::InstallItem;
use quorate_talos_wire::resources::Stage;
use uuid::Uuid;

use super::disk::{Disk, Wipe};
use super::images::Install;
use super::node::{EtcdService, Node, Os, Progress, State};
use crate::etcd::MemberId;
use crate::etcd::mirror::Mirror;
use crate::guests::clock::{Clock, Deadline};
use crate::guests::random_uuid;
use crate::guests::world::Cluster;
use crate::journal::Journal;

/// Stands for the five minutes after which the node's own drain gives up on budgets.
const BEATS_OF_DRAIN: u32 = 30;

/// Real pods move in their own time, whatever the boot delay.
const REAL_DRAIN: std::time::Duration = std::time::Duration::from_secs(5 * 60);

pub struct Surroundings<'a> {
    pub clock: &'a mut Clock,
    pub journal: &'a Journal,
    pub cluster: Option<&'a mut Cluster>,
}

pub enum Goal {
    Reboot,
    Shutdown { drain: bool },
    Upgrade { image: Install, drain: bool, wipe: bool },
    Reset { graceful: bool, reboot: bool, wipe: Wipe },
}

impl Goal {
    fn name(&self) -> &'static str {
        match self {
            Self::Reboot => "reboot",
            Self::Shutdown { .. } => "shutdown",
            Self::Upgrade { .. } => "upgrade",
            Self::Reset { .. } => "reset",
        }
    }
}

pub struct Sequence {
    pub goal: Goal,
    actor: Uuid,
    step: Step,
}

#[derive(Clone, Copy)]
enum Step {
    Cordon { give_up: Deadline },
    Drain { give_up: Deadline },
    LeaveEtcd { asked: bool },
    Stop { until: Deadline },
}

impl Sequence {
    fn after_drain(&self, clock: &mut Clock) -> Step {
        match self.goal {
            Goal::Reset { .. } => Step::LeaveEtcd { asked: false },
            _ => Step::Stop { until: clock.after_beats(1) },
        }
    }

    pub(super) fn stage(&self) -> Stage {
        match self.goal {
            Goal::Reboot => Stage::Rebooting,
            Goal::Shutdown { .. } => Stage::ShuttingDown,
            Goal::Upgrade { .. } => Stage::Upgrading,
            Goal::Reset { .. } => Stage::Resetting,
        }
    }
}

/// A `LifecycleService` install. It runs to its end whether or not anybody still listens.
pub struct Installer {
    pub image: Install,
    pub done: Deadline,
    pub progress: UnboundedSender<InstallItem>,
}

impl Os {
    /// Returns the actor ID. While another sequence runs the request is dropped, and only an event tells.
    pub fn begin(&mut self, goal: Goal, clock: &mut Clock) -> Uuid {
        let actor = random_uuid();
        if self.sequence.is_some() {
            self.events.sequence_failed(goal.name(), actor, ErrorCode::Locked, "locked");
            return actor;
        }
        self.events.sequence_started(goal.name(), actor);
        let step = match goal {
            Goal::Shutdown { drain: true }
            | Goal::Upgrade { drain: true, .. }
            | Goal::Reset { graceful: true, .. } => {
                Step::Cordon { give_up: clock.after_beats(BEATS_OF_DRAIN) }
            }
            _ => Step::Stop { until: clock.after_beats(1) },
        };
        self.sequence = Some(Sequence { goal, actor, step });
        actor
    }

    pub(super) fn install_staged(&mut self, image: Install, clock: &mut Clock) {
        self.begin(Goal::Upgrade { image, drain: false, wipe: false }, clock);
    }

    /// Whether a sequence has got as far as stopping services.
    pub fn is_stopping(&self) -> bool {
        matches!(self.sequence, Some(Sequence { step: Step::Stop { .. }, .. }))
    }

    pub fn is_draining(&self) -> bool {
        matches!(self.sequence, Some(Sequence { step: Step::Cordon { .. } | Step::Drain { .. }, .. }))
    }

    fn run_timers(&mut self, disk: &mut Disk, clock: &Clock) {
        if matches!(self.progress, Progress::StartingRuntime(up) if clock.passed(up)) {
            self.progress = Progress::StartingServices;
        }
        if let Some((_, previous)) = self.revert.take_if(|(at, _)| clock.passed(*at)) {
            self.set_config(previous);
        }
        if let Some(Installer { image, progress, .. }) = self.installer.take_if(|run| clock.passed(run.done))
        {
            let (line, code) = match self.install(disk, image) {
                Ok(()) => ("installation complete".into(), 0),
                Err(reason) => (format!("Error: {reason}"), 1),
            };
            for item in [InstallItem::Message(line), InstallItem::ExitCode(code)] {
                // The caller may have gone away.
                let _ = progress.unbounded_send(item);
            }
        }
    }

    fn install(&self, disk: &mut Disk, image: Install) -> Result<(), String> {
        if let Some(config) = &self.config {
            image.preflight(self.image.version, config)?;
        }
        disk.install(image);
        Ok(())
    }

    /// The data goes only once the members have agreed, which real ones take time over.
    fn finish_leaving(&mut self, disk: &mut Disk, cluster: &Cluster) {
        if self.etcd != EtcdService::Leaving || cluster.etcd.mirror.as_ref().is_some_and(Mirror::is_changing)
        {
            return;
        }
        if disk.member.is_some_and(|id| cluster.etcd.member(id).is_some()) {
            self.etcd = EtcdService::Wanted;
        } else {
            disk.delete_etcd_data();
            self.etcd = EtcdService::Stopped;
        }
    }

    /// A graceful reset that cannot leave reboots the node unwiped.
    fn leave_for_reset(&mut self, member: Option<MemberId>, around: &mut Surroundings) {
        let Some(sequence) = self.sequence.as_mut().filter(|_| self.etcd != EtcdService::Leaving) else {
            return;
        };
        let Step::LeaveEtcd { asked } = sequence.step else { return };
        let until = around.clock.after_beats(1);
        if let (Some(member), Some(Cluster { etcd, .. })) = (member, around.cluster.as_deref_mut()) {
            if !asked && etcd.is_running(member) && etcd.try_remove(member).is_ok() {
                (self.etcd, sequence.step) = (EtcdService::Leaving, Step::LeaveEtcd { asked: true });
                return;
            }
            let name = sequence.goal.name();
            self.events.sequence_failed(name, sequence.actor, ErrorCode::Fatal, "failed to leave cluster");
            sequence.goal = Goal::Reboot;
        }
        sequence.step = Step::Stop { until };
    }

    /// Takes the sequence one step on, and returns it once it is over.
    fn run_sequence(&mut self, hostname: &str, around: &mut Surroundings) -> Option<Sequence> {
        let sequence = self.sequence.as_mut()?;
        let clock = &mut *around.clock;
        let cluster = around.cluster.as_deref_mut().filter(|cluster| cluster.etcd.has_quorum());
        let is_real = cluster.as_ref().is_some_and(|cluster| cluster.is_real());
        match (sequence.step, cluster.map(|cluster| &mut cluster.kubernetes)) {
            (Step::Stop { until }, _) => {
                return self.sequence.take_if(|_| clock.passed(until) && !self.processes.etcd);
            }
            (Step::Cordon { give_up }, Some(kubernetes)) => {
                kubernetes.cordon_for_talos(hostname);
                let give_up = if is_real { clock.after(REAL_DRAIN) } else { give_up };
                sequence.step = Step::Drain { give_up };
            }
            (Step::Cordon { give_up }, None) if clock.passed(give_up) => {
                // A reset carries on without its drain.
                if !matches!(sequence.goal, Goal::Reset { .. }) {
                    let name = sequence.goal.name();
                    self.events.sequence_failed(
                        name,
                        sequence.actor,
                        ErrorCode::Fatal,
                        "failed to cordon node",
                    );
                    sequence.goal = Goal::Reboot;
                }
                sequence.step = sequence.after_drain(clock);
            }
            (Step::Cordon { .. }, None) | (Step::LeaveEtcd { .. }, _) => return None,
            (Step::Drain { give_up }, kubernetes) => {
                let empty = kubernetes.is_some_and(|kubernetes| kubernetes.drain_for_talos(hostname, clock));
                if !empty && !clock.passed(give_up) {
                    return None;
                }
                sequence.step = sequence.after_drain(clock);
            }
        }
        // The next step follows at the next settling, so make sure that there is one.
        clock.after_beats(1);
        None
    }
}

impl Node {
    pub fn advance(&mut self, around: &mut Surroundings) {
        let hostname = self.hostname();
        match &mut self.state {
            State::Starting(until) if around.clock.passed(*until) => self.finish_starting(around.clock),
            State::Up(os) => {
                os.run_timers(&mut self.disk, around.clock);
                if let Some(cluster) = &around.cluster {
                    os.finish_leaving(&mut self.disk, cluster);
                }
                os.leave_for_reset(self.disk.member, around);
                let timed_out = !os.has_booted() && os.boot_timeout.is_some_and(|at| around.clock.passed(at));
                if let Some(sequence) = os.run_sequence(&hostname, around) {
                    self.conclude(sequence, around);
                } else if timed_out {
                    self.disk.fall_back();
                    self.reboot("boot timeout", around.clock, around.journal);
                }
            }
            _ => {}
        }
        if let State::Up(os) = &self.state {
            match &os.config {
                Some(config) => self.components.follow(config, os.boot_id, around.clock),
                None => self.components.forget(),
            }
        }
    }

    fn conclude(&mut self, sequence: Sequence, around: &mut Surroundings) {
        let name = sequence.goal.name();
        match sequence.goal {
            Goal::Shutdown { .. } => return self.switch_off(name, around.journal),
            Goal::Reboot => {}
            Goal::Reset { reboot, wipe, .. } => {
                self.disk.wipe(wipe);
                if !reboot {
                    return self.switch_off(name, around.journal);
                }
            }
            Goal::Upgrade { image, wipe, .. } => {
                if wipe {
                    if let (Some(member), Some(cluster)) = (self.disk.member, &mut around.cluster) {
                        cluster.etcd.remove(member);
                    }
                    self.disk.wipe_data();
                }
                if let State::Up(os) = &mut self.state
                    && let Err(reason) = os.install(&mut self.disk, image)
                {
                    os.events.sequence_failed(name, sequence.actor, ErrorCode::Fatal, &reason);
                }
            }
        }
        self.reboot(name, around.clock, around.journal);
    }
}
