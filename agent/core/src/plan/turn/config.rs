//! The leg of a turn that changes a machine config without a reboot, and so without a drain.
//!
//! A config is tried first, and persisted only once the node is well with it, so a patch that cuts the network
//! undoes itself. A new Kubernetes image alone is applied for good at once, as `talosctl upgrade-k8s` does.

use std::time::Duration;

use super::{MAX_SENDS, Turn};
use crate::mark::{Operation, Progress, Sent, SentCall, SentConfig, clip};
use crate::observed::{Stage, System};
use crate::plan::diff::ConfigDiff;
use crate::plan::hold::span;
use crate::plan::{ApplyMode, Call, Flow, Next, digest, later, verify};
use crate::render::NodeConfig;

/// However short `nodeTimeout` is, a trial must outlast a few observations.
const SHORTEST_TRIAL: Duration = Duration::from_secs(5);

impl Turn<'_> {
    pub(super) fn reconfigure(
        &self,
        system: &System,
        config: &ConfigDiff,
        pulled: Option<&String>,
    ) -> Flow<Next> {
        // A version that does not exist fails here, while the node is still untouched.
        let image = config.component.and_then(|component| config.wanted.talos()?.image_of(component));
        if let Some(image) = image.filter(|image| pulled != Some(image)) {
            return self.send(
                system,
                Call::Pull { image, component: config.component, running: system.version },
                self.ours.mark.clone(),
            );
        }
        self.snapshot()?;
        self.first_apply(system, config, 1)
    }

    fn first_apply(&self, system: &System, config: &ConfigDiff, count: u32) -> Flow<Next> {
        let quiet = config
            .keys
            .iter()
            .map(|key| config.wanted.time_to_show(key, self.limit()))
            .max()
            .unwrap_or_default();
        let sent = SentConfig {
            digest: config.wanted.digest(),
            before_upgrade: self.diff.os.is_some(),
            // A repair must make the node well, but that may take the new OS, which comes next.
            was_well: self.operation.repair && self.diff.os.is_none() || self.seems_well(system),
            pods: self.pods(),
            quiet: later(self.planner.now, quiet),
        };
        let (mode, call) = match config.keys.is_empty() || !config.wanted.can_be_tried() {
            true => (ApplyMode::Now, SentCall::Apply { config: sent, accepted: false }),
            false => (ApplyMode::Try(self.trial()), SentCall::Try { config: sent, harm: None }),
        };
        let mut announced = self.ours.mark.with_operation(self.sending(call, Some(system), count));
        if config.component.is_some() {
            announced.applied.kubernetes = self.newest_kubernetes(system);
        }
        self.send(
            system,
            Call::Apply { config: config.wanted.clone(), mode, permit: self.permit()? },
            announced,
        )
    }

    /// Only a node that is known to be unwell is excused from being well afterwards.
    fn seems_well(&self, system: &System) -> bool {
        if self.planner.kubernetes().is_err() {
            return system.stage == Stage::Running && system.unmet.is_empty();
        }
        verify::is_back(self.planner, self.node).is_ok()
    }

    pub(super) fn follow_trial(&self, sent: &Sent, config: &SentConfig, harm: Option<&String>) -> Flow<Next> {
        let Self { planner, node, .. } = *self;
        let name = &node.name;
        let system = planner.system(node);
        if let Some(system) = system.filter(|system| system.config.digest() != config.digest) {
            // It has the old config: ours has undone itself, or never got there.
            return match (harm, &self.diff.config) {
                (Some(harm), _) => {
                    self.halt(format!("the new machine config undid itself on {name}, since with it {harm}"))
                }
                _ if planner.now < later(sent.at, self.trial()) => {
                    Ok(Next::wait("the config to take effect"))
                }
                (None, Some(wanted)) if sent.count < MAX_SENDS && !self.target_changed() => {
                    self.first_apply(system, wanted, sent.count + 1)
                }
                (None, Some(_)) => self.halt(format!("the new machine config does not stay on {name}")),
                (None, None) => self.finish(),
            };
        }
        match (self.is_settled(config), system) {
            (Ok(()), Some(system)) => self.persist(system, &system.config, config, 1),
            (Err(unmet), _) if sent.is_overdue(planner.now) => {
                self.halt(format!("{name} has not recovered from its new machine config: {unmet}"))
            }
            (Err(unmet), _) if harm.is_none() && planner.now > config.quiet => {
                let call = SentCall::Try { config: config.clone(), harm: Some(clip(&unmet)) };
                Ok(self.note(
                    self.operation.at(Progress::Sent(Sent { call, ..sent.clone() })),
                    "note that the node is unwell",
                ))
            }
            _ => Ok(Next::wait("the node to be well with its new config, or to undo it")),
        }
    }

    /// Applying a config again is harmless, so a lost reply needs no settling time.
    fn persist(&self, system: &System, wanted: &NodeConfig, config: &SentConfig, count: u32) -> Flow<Next> {
        let operation =
            self.sending(SentCall::Apply { config: config.clone(), accepted: false }, Some(system), count);
        let call = Call::Apply { config: wanted.clone(), mode: ApplyMode::Now, permit: self.permit()? };
        self.send(system, call, self.ours.mark.with_operation(operation))
    }

    pub(super) fn follow_config(&self, sent: &Sent, config: &SentConfig, accepted: bool) -> Flow<Next> {
        let Self { planner, node, .. } = *self;
        if let Some(system) = planner.system(node).filter(|_| !accepted) {
            if system.config.digest() == config.digest {
                return self.persist(system, &system.config, config, sent.count.saturating_add(1));
            }
            return Ok(self.note(
                Operation { progress: Progress::Begun, ..self.operation.clone() },
                "note that the config was not applied",
            ));
        }
        match self.is_settled(config) {
            Ok(()) => self.next_leg(),
            Err(unmet) if sent.is_overdue(planner.now) => self.halt(format!(
                "{} was not well within {} of its new config: {unmet}",
                node.name,
                span(self.limit())
            )),
            Err(unmet) => Ok(Next::wait(format!("the new config to take effect; {unmet}"))),
        }
    }

    fn is_settled(&self, config: &SentConfig) -> Result<(), String> {
        let Self { planner, node, .. } = *self;
        if verify::answers(planner, node)?.config.digest() != config.digest {
            return Err("it runs another config".to_owned());
        }
        let (count, identities) = self.pods();
        if config.was_well {
            verify::is_back(planner, node)?;
            if count < config.pods.0 {
                return Err("a pod of its control plane is missing".to_owned());
            }
        }
        // A pod that has been replaced, and is Ready, has the new config for certain.
        if planner.now < config.quiet && identities == config.pods.1 {
            return Err("it is too soon to tell".to_owned());
        }
        Ok(())
    }

    fn pods(&self) -> (usize, String) {
        let pods =
            self.planner.kubernetes_node(self.node).into_iter().flat_map(|seen| seen.components.values());
        let uids: Vec<&str> = pods.map(|pod| pod.uid.as_str()).collect();
        (uids.len(), digest(&uids.join(" ")))
    }

    fn trial(&self) -> Duration {
        (self.limit() / 5).max(SHORTEST_TRIAL)
    }
}
