//! What a guest does with the calls that it is sent.

use quorate_core::desired::{Taint, TaintEffect};
use quorate_core::ids::BootId;
use quorate_core::observed::Os;
use quorate_core::plan::{Action, ApplyMode, Call, Outcome};
use quorate_core::render::NodeConfig;
use quorate_core::version::Version;
use secrecy::ExposeSecret;

use super::World;
use super::guest::Config;
use crate::schedule::{Flaw, Harm, Kind};
use crate::slot::Slot;
use crate::spec::flaw_of;

const SILENT: &str = "the node does not answer";

fn tag_of(image: &str) -> Version {
    image.rsplit_once(':').unwrap().1.parse().unwrap()
}

/// The model reads them only from RKE2's words, which are a kubelet's.
fn taints_in(config: &NodeConfig) -> Vec<Taint> {
    let text = match config {
        NodeConfig::Rke2(config) => config.registration().unwrap().0.expose_secret().to_owned(),
        NodeConfig::Rancher(node) => node.flags.join(" "),
        NodeConfig::Talos(_) | NodeConfig::Plain => String::new(),
    };
    let taint = |word: &str| {
        let (pair, effect) = word.trim_matches(['"', '\'']).rsplit_once(':')?;
        let effect = [TaintEffect::NoSchedule, TaintEffect::NoExecute]
            .into_iter()
            .find(|it| format!("{it:?}") == effect)?;
        pair.split_once('=').map(|(key, value)| Taint { key: key.into(), value: value.into(), effect })
    };
    text.split_whitespace().filter_map(taint).collect()
}

impl World {
    pub(super) fn call(&mut self, slot: Slot, boot: &BootId, call: &Call) -> Outcome {
        if !self.answers(slot) || self.boot(slot).unwrap().id != *boot {
            return Outcome::NotSent(SILENT.into());
        }
        match call {
            Call::Pull { image, .. } if flaw_of(tag_of(image)) == Some(Flaw::Missing) => {
                Outcome::Refused("no such image".into())
            }
            Call::Pull { image, .. } => Outcome::Pulled(image.clone()),
            Call::Bootstrap { .. } if self.vms[&slot].disk.member.is_some() => {
                Outcome::Refused("it has data".into())
            }
            Call::Bootstrap { from } => {
                self.enable(slot);
                self.found_etcd(slot, from.is_some());
                Outcome::Accepted
            }
            Call::Apply { config, mode, .. } => self.configure(slot, config, *mode),
            // As Talos does while another sequence has its lock.
            Call::Upgrade { .. } | Call::Reboot { .. } if self.is_leaving(slot) => Outcome::Accepted,
            Call::Upgrade { force: false, .. } if slot.is_control_plane() && !self.etcd_lets_upgrade() => {
                Outcome::Refused("etcd is not fit for an upgrade".into())
            }
            Call::Upgrade { image, preserve, .. } => {
                if !preserve && self.vms[&slot].disk.os.as_ref().is_some_and(|os| os.version.minor <= 7) {
                    self.abused(format!("{slot} was upgraded in a way that wipes its data"));
                }
                self.install(slot, image, 10);
                self.go_down(slot, true);
                Outcome::Accepted
            }
            Call::Install { image, .. } => {
                self.install(slot, image, 30);
                Outcome::Accepted
            }
            Call::Reboot { .. } => {
                if self.boot(slot).unwrap().install.as_ref().is_some_and(|(_, ends)| self.now < *ends) {
                    self.abused(format!("{slot} was rebooted in the middle of an install"));
                }
                self.go_down(slot, true);
                Outcome::Accepted
            }
        }
    }

    fn install(&mut self, slot: Slot, image: &str, takes: i64) {
        if self.boot(slot).is_some_and(|boot| boot.install.is_some() && !boot.is_forgotten) {
            self.abused(format!("a second install overwrote the image that {slot} would fall back on"));
        }
        let os = Os { version: tag_of(image), ..self.vms[&slot].disk.os.clone().unwrap() };
        self.boot_mut(slot).install = Some((os, self.after(takes)));
    }

    fn configure(&mut self, slot: Slot, config: &NodeConfig, mode: ApplyMode) -> Outcome {
        let config = Config::new(config);
        if self.kind.is_talos() && config.settings.harm == Some(Harm::IsRefused) {
            return Outcome::Refused("the config is invalid".into());
        }
        if matches!(&config.whole, NodeConfig::Rke2(it) if flaw_of(it.version) == Some(Flaw::Missing)) {
            return Outcome::Failed("no such release".into());
        }
        match mode {
            ApplyMode::Try(lasts) => {
                self.boot_mut(slot).trial = Some((config, self.after(lasts.as_secs() as i64)));
            }
            ApplyMode::NextBoot if self.kind.is_talos() => self.vm(slot).disk.staged = Some(config),
            ApplyMode::NextBoot | ApplyMode::Now => {
                self.boot_mut(slot).trial = None;
                let disk = &mut self.vm(slot).disk;
                (disk.config, disk.staged) = (Some(config), None);
            }
        }
        self.config_changed(slot);
        Outcome::Accepted
    }

    pub(super) fn enable(&mut self, slot: Slot) {
        self.vm(slot).disk.is_enabled = true;
        if self.service(slot).is_none() {
            self.start_service(slot, 20);
        }
    }

    pub(super) fn write_to_guest(&mut self, action: &Action) -> Result<(), &'static str> {
        let (Action::Configure { address, .. }
        | Action::Reconfigure { address, .. }
        | Action::Join { address, .. }
        | Action::Standby { address, .. }) = action
        else {
            unreachable!()
        };
        let slot = Slot::at(*address);
        let is_first = matches!(action, Action::Configure { uuid, .. } if self.vms.get(&slot).is_some_and(|vm| vm.uuid == Some(*uuid)));
        if !self.is_reachable(slot) || self.config(slot).is_none() != is_first {
            return Err(SILENT);
        }
        match action {
            Action::Configure { config, .. } | Action::Reconfigure { config, .. } => {
                if self.kind == Kind::Rancher {
                    self.register_with_rancher(slot)?;
                }
                if self.configure(slot, config, ApplyMode::Now) != Outcome::Accepted {
                    return Err("the config was not taken");
                }
                self.vm(slot).disk.taints = taints_in(config);
                if is_first && (self.kind.is_talos() || self.kind == Kind::Plain) {
                    self.start_service(slot, 20);
                }
            }
            Action::Join { server, .. } => {
                let disk = &mut self.vm(slot).disk;
                disk.server = server.or(disk.server);
                if disk.server.is_none() && disk.member.is_none() {
                    self.abused(format!(
                        "{slot} was started with no server to join, and founded a second cluster"
                    ));
                }
                self.enable(slot);
            }
            _ => self.vm(slot).disk.is_enabled = false,
        }
        Ok(())
    }
}
