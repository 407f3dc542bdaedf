//! What runs in a VM: its disk, its present boot, and the services that come up one after another.

use std::net::Ipv4Addr;

use jiff::Timestamp;
use quorate_core::desired::Taint;
use quorate_core::ids::{BootId, MemberId};
use quorate_core::observed::{Os, Stage};
use quorate_core::render::NodeConfig;
use quorate_core::render::talos::Component;
use quorate_core::version::Version;
use secrecy::ExposeSecret;

use super::World;
use crate::schedule::{Flaw, Harm, Kind, Trouble};
use crate::slot::Slot;
use crate::spec::{Settings, flaw_of};

pub type Versions = [Option<Version>; Component::ALL.len()];

#[derive(Clone, Default)]
pub struct Disk {
    /// `None` for a cloud image.
    pub os: Option<Os>,
    /// For the next boot.
    pub installed: Option<Os>,
    pub config: Option<Config>,
    pub staged: Option<Config>,
    /// Whose etcd data it holds.
    pub member: Option<MemberId>,
    /// Whether RKE2 starts with the machine, and the server that it joins through.
    pub is_enabled: bool,
    pub server: Option<Ipv4Addr>,
    /// A person has changed its config.
    pub was_edited: bool,
    /// What its kubelet registers with.
    pub taints: Vec<Taint>,
}

#[derive(Clone)]
pub struct Config {
    pub whole: NodeConfig,
    pub settings: Settings,
    pub versions: Versions,
}

#[derive(Clone)]
pub struct Boot {
    pub id: BootId,
    answers_at: Timestamp,
    /// It is the first of a new OS.
    pub is_on_trial: bool,
    pub service: Option<Service>,
    /// When it will be down, and whether it then boots again.
    pub leaving: Option<(Timestamp, bool)>,
    /// A config that is in force until then.
    pub trial: Option<(Config, Timestamp)>,
    /// The image that was installed on this boot, and when that ends.
    pub install: Option<(Os, Timestamp)>,
    /// Its mark, which alone knows of an install, has been damaged.
    pub is_forgotten: bool,
}

/// Kubernetes and all that belongs to it.
#[derive(Clone)]
pub struct Service {
    up_at: [Timestamp; Part::ALL.len()],
    pub started_with: Settings,
    /// What it has taken in of the config that is in force, and when it next looks.
    pub settings: Settings,
    pub versions: Versions,
    looks_at: Option<Timestamp>,
}

/// Any one of them may come up long after the rest, so that no other can vouch for it.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Stage,
    Conditions,
    Etcd,
    Kubelet,
    ApiServerPod,
    PodsReady,
    FallbackDropped,
}

impl Part {
    const ALL: [Self; 7] = [
        Self::Stage,
        Self::Conditions,
        Self::Etcd,
        Self::Kubelet,
        Self::ApiServerPod,
        Self::PodsReady,
        Self::FallbackDropped,
    ];
}

/// Whether this release of a Kubernetes component fails on that node.
pub fn is_broken(version: Option<Version>, slot: Slot) -> bool {
    version.and_then(flaw_of).is_some_and(|flaw| flaw != Flaw::BreaksWorkers || !slot.is_control_plane())
}

impl Config {
    pub fn new(whole: &NodeConfig) -> Self {
        let text = match whole {
            NodeConfig::Talos(config) => config.to_yaml().expose_secret().to_owned(),
            NodeConfig::Rke2(config) => {
                let files = [Some(config.settings_yaml()), config.objects_yaml()].into_iter().flatten();
                files.map(|file| file.expose_secret().to_owned()).collect()
            }
            NodeConfig::Rancher(_) | NodeConfig::Plain => String::new(),
        };
        Self::with(whole.clone(), Settings::found_in(&text))
    }

    pub fn with(whole: NodeConfig, settings: Settings) -> Self {
        Self { versions: Component::ALL.map(|component| whole.version_of(component)), whole, settings }
    }
}

/// What it is doing.
impl World {
    pub fn boot(&self, slot: Slot) -> Option<&Boot> {
        self.vms.get(&slot)?.boot.as_ref()
    }

    pub(super) fn boot_mut(&mut self, slot: Slot) -> &mut Boot {
        self.vm(slot).boot.as_mut().unwrap()
    }

    pub fn service(&self, slot: Slot) -> Option<&Service> {
        self.boot(slot)?.service.as_ref()
    }

    /// The one in force.
    pub fn config(&self, slot: Slot) -> Option<&Config> {
        let vm = self.vms.get(&slot)?;
        vm.boot.as_ref().and_then(|boot| Some(&boot.trial.as_ref()?.0)).or(vm.disk.config.as_ref())
    }

    pub fn os_flaw(&self, slot: Slot) -> Option<Flaw> {
        flaw_of(self.vms.get(&slot)?.disk.os.as_ref()?.version)
    }

    /// Its kernel runs, and its peers can reach it.
    pub fn is_alive(&self, slot: Slot) -> bool {
        self.boot(slot).is_some_and(|boot| self.now >= boot.answers_at)
            && self.os_flaw(slot) != Some(Flaw::Hangs)
            && !self.suffers(slot, Trouble::Frozen)
            && !self.is_cut_off(slot)
    }

    /// By its own config.
    pub fn is_cut_off(&self, slot: Slot) -> bool {
        self.kind.is_talos()
            && self.config(slot).is_some_and(|it| it.settings.harm == Some(Harm::CutsNetwork))
    }

    pub fn is_reachable(&self, slot: Slot) -> bool {
        self.is_alive(slot) && !self.suffers(slot, Trouble::BlindToGuest)
    }

    /// It answers the agent as a node of this cluster.
    pub fn answers(&self, slot: Slot) -> bool {
        self.is_reachable(slot) && self.config(slot).is_some()
    }

    pub fn is_leaving(&self, slot: Slot) -> bool {
        self.boot(slot).is_some_and(|boot| boot.leaving.is_some())
    }

    /// Its services try to start, again and again.
    pub fn fails_to_start(&self, slot: Slot) -> bool {
        self.service(slot).is_some_and(|service| match service.started_with.harm {
            Some(Harm::BreaksBoot) => true,
            _ if self.kind.is_talos() => false,
            Some(Harm::BreaksKubelet | Harm::IsRefused) => true,
            _ => service.versions.into_iter().flatten().any(|version| flaw_of(version).is_some()),
        })
    }

    pub fn kubelet_fails(&self, slot: Slot) -> bool {
        let is_harmed = |service: &Service| {
            service.settings.harm == Some(Harm::BreaksKubelet) && self.kind.is_talos()
                || is_broken(service.versions[Component::Kubelet as usize], slot)
        };
        self.service(slot).is_some_and(is_harmed) || self.os_flaw(slot) == Some(Flaw::NeverReady)
    }

    pub fn runs(&self, slot: Slot, part: Part) -> bool {
        let needs_kubelet = !matches!(part, Part::Stage | Part::Etcd);
        self.service(slot).is_some_and(|service| self.now >= service.up_at[part as usize])
            && self.is_alive(slot)
            && !self.fails_to_start(slot)
            && !(needs_kubelet && self.kubelet_fails(slot))
    }

    pub fn stage(&self, slot: Slot) -> Stage {
        let is_stopped = || !self.vms[&slot].disk.is_enabled || self.suffers(slot, Trouble::ServiceStops);
        match self.kind {
            _ if self.is_leaving(slot) => Stage::Leaving,
            Kind::Rke2 if is_stopped() => Stage::Idle,
            _ if self.runs(slot, Part::Stage) => Stage::Running,
            _ => Stage::Booting,
        }
    }

    /// Whether the node itself names a condition that keeps it from being ready.
    pub fn complains(&self, slot: Slot) -> bool {
        self.fails_to_start(slot) || self.kind.is_talos() && !self.runs(slot, Part::Conditions)
    }

    pub fn may_fall_back(&self, slot: Slot) -> bool {
        self.boot(slot).is_some_and(|boot| boot.is_on_trial) && !self.runs(slot, Part::FallbackDropped)
    }
}

/// How that changes.
impl World {
    pub(super) fn power_on(&mut self, slot: Slot) {
        let vm = self.vm(slot);
        vm.in_force.clone_from(&vm.settings);
        self.start_kernel(slot);
    }

    pub(super) fn power_off(&mut self, slot: Slot) {
        self.end_boot(slot);
        let vm = self.vm(slot);
        vm.in_force.clone_from(&vm.settings);
    }

    fn end_boot(&mut self, slot: Slot) {
        self.vm(slot).boot = None;
        self.faults
            .retain(|it| it.slot != slot || ![Trouble::Frozen, Trouble::ServiceStops].contains(&it.trouble));
    }

    pub(super) fn go_down(&mut self, slot: Slot, returns: bool) {
        let at = self.after(10);
        let leaving = &mut self.boot_mut(slot).leaving;
        *leaving = Some(leaving.map_or((at, returns), |(at, earlier)| (at, earlier && returns)));
    }

    pub(super) fn start_kernel(&mut self, slot: Slot) {
        let id = format!("boot-{}", self.next_serial()).parse().unwrap();
        // A quick boot is over before Kubernetes has missed the node.
        let takes = if self.luck.bool() { 15 } else { 60 };
        let answers_at = self.after(takes);
        let starts_by_itself = self.kind.is_talos() || self.kind == Kind::Plain;
        let vm = self.vm(slot);
        let new = vm.disk.installed.take().filter(|os| flaw_of(os.version) != Some(Flaw::RollsBack));
        let is_on_trial = new.is_some();
        vm.disk.os = new.or(vm.disk.os.take());
        vm.disk.config = vm.disk.staged.take().or(vm.disk.config.take());
        vm.boot = Some(Boot {
            id,
            answers_at,
            is_on_trial,
            service: None,
            leaving: None,
            trial: None,
            install: None,
            is_forgotten: false,
        });
        if vm.disk.config.is_some() && (starts_by_itself || vm.disk.is_enabled) {
            self.start_service(slot, takes + 5);
        }
    }

    pub(super) fn start_service(&mut self, slot: Slot, takes: i64) {
        let straggler = self.luck.usize(..Part::ALL.len() + 2);
        let up_at =
            Part::ALL.map(|part| self.after(if part as usize == straggler { takes + 70 } else { takes }));
        let Config { settings, versions, .. } = *self.config(slot).unwrap();
        self.boot_mut(slot).service =
            Some(Service { up_at, started_with: settings, settings, versions, looks_at: None });
    }

    /// Talos takes in a config a little after it has answered. RKE2 does only as it starts.
    pub(super) fn config_changed(&mut self, slot: Slot) {
        if self.kind.is_talos() {
            let at = self.after(10);
            self.boot_mut(slot).service.iter_mut().for_each(|service| service.looks_at = Some(at));
        } else if self.fails_to_start(slot) {
            self.start_service(slot, 20);
        }
    }

    pub(super) fn settle_guests(&mut self) {
        for slot in Slot::all() {
            let now = self.now;
            let Some(vm) = self.vms.get_mut(&slot) else { continue };
            let Some(boot) = &mut vm.boot else { continue };
            if let Some((os, _)) = boot.install.as_ref().filter(|(_, ends)| *ends <= now) {
                vm.disk.installed = Some(os.clone());
            }
            if let Some((_, returns)) = boot.leaving.filter(|(at, _)| *at <= now) {
                if returns {
                    self.end_boot(slot);
                    self.start_kernel(slot);
                } else {
                    self.power_off(slot);
                }
            } else if boot.trial.take_if(|(_, until)| *until <= now).is_some() {
                self.config_changed(slot);
            } else if boot
                .service
                .as_mut()
                .and_then(|service| service.looks_at.take_if(|at| *at <= now))
                .is_some()
            {
                self.take_in_config(slot);
            }
        }
    }

    fn take_in_config(&mut self, slot: Slot) {
        let Config { settings, versions, .. } = *self.config(slot).unwrap();
        let restarts =
            (self.service(slot).unwrap().versions != versions && self.luck.bool()).then(|| self.after(40));
        let service = self.boot_mut(slot).service.as_mut().unwrap();
        (service.settings, service.versions) = (settings, versions);
        let pods = &mut service.up_at[Part::PodsReady as usize];
        *pods = restarts.map_or(*pods, |at| at.max(*pods));
    }
}
