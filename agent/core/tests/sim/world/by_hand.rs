//! What people do to a cluster behind the agent's back.

use quorate_core::mark::Marking;
use quorate_core::observed::{Cordon, Os};
use quorate_core::render::talos::MachineConfig;
use quorate_core::render::{NodeConfig, rke2};
use secrecy::ExposeSecret;

use super::World;
use super::guest::{Config, Disk};
use super::site::Vm;
use crate::schedule::{Deed, Kind, Release};
use crate::slot::{Slot, host_after};

const EXTRA_DOCUMENT: &str =
    "\n---\napiVersion: v1alpha1\nkind: KmsgLogConfig\nname: by-hand\nurl: tcp://192.0.2.5:1\n";

impl World {
    /// What cannot be done just now is left.
    pub fn by_hand(&mut self, deed: Deed, slot: Slot) {
        if self.vms.get(&slot).is_some_and(|vm| self.is_online(&vm.host)) {
            self.do_by_hand(deed, slot);
            self.settle();
        }
    }

    pub fn start_by_hand(&mut self, slot: Slot) {
        if self.boot(slot).is_none() {
            self.power_on(slot);
        }
    }

    pub fn expel_by_hand(&mut self, slot: Slot) {
        self.etcd.members.retain(|_, member| member.slot != slot);
        self.by_hand(Deed::PowerOff, slot);
    }

    fn do_by_hand(&mut self, deed: Deed, slot: Slot) {
        let is_up = self.is_alive(slot) && self.config(slot).is_some() && !self.is_leaving(slot);
        let cordon = self.registered.get(&slot).map(|node| node.cordon).filter(|_| self.has_quorum());
        match (deed, cordon) {
            (Deed::PowerOff, _) => self.power_off(slot),
            (Deed::Reboot, _) if is_up => self.go_down(slot, true),
            (Deed::Delete, _) => drop(self.vms.remove(&slot)),
            (Deed::Reset, _) if is_up && self.kind.is_talos() => {
                let disk = &mut self.vm(slot).disk;
                *disk = Disk { os: disk.os.take(), ..Disk::default() };
                self.start_kernel(slot);
            }
            (Deed::Migrate, _) => {
                let to = host_after(&self.vms[&slot].host);
                if self.is_online(to) {
                    self.vm(slot).host = to.clone();
                }
            }
            (Deed::SetMemory, _) => {
                let vm = self.vm(slot);
                vm.set("memory", Some("3072".into()));
                vm.in_force.clone_from(&vm.settings);
            }
            (Deed::EditConfig, _) if is_up => self.edit_config(slot),
            (Deed::Upgrade, _) if is_up => self.upgrade(slot),
            (Deed::Cordon, Some(Cordon::None)) => {
                self.registered.get_mut(&slot).unwrap().cordon = Cordon::Theirs
            }
            (Deed::Uncordon, Some(Cordon::Ours)) => {
                self.registered.get_mut(&slot).unwrap().cordon = Cordon::Lifted
            }
            (Deed::RunBarePod, Some(Cordon::None)) => self.run_pod(slot, true),
            (Deed::DamageMark, _) if self.vms[&slot].mark().is_some() => {
                if self.boot(slot).is_some() {
                    self.boot_mut(slot).is_forgotten = true;
                }
                let vm = self.vm(slot);
                (vm.marking, vm.digest) = (Marking::Damaged("its block was edited".into()), vm.digest + 1);
            }
            (Deed::Squat, _) => {
                if let Some(free) = Slot::of_role(slot.role()).find(|other| !self.vms.contains_key(other)) {
                    self.vms.insert(free, Vm::blank(free.first_host().clone()));
                }
            }
            _ => {}
        }
    }

    fn edit_config(&mut self, slot: Slot) {
        let config = self.vm(slot).disk.config.as_mut().unwrap();
        let edited = match &config.whole {
            NodeConfig::Talos(it) if !it.to_yaml().expose_secret().contains("by-hand") => {
                let text = format!("{}{EXTRA_DOCUMENT}", it.to_yaml().expose_secret());
                NodeConfig::Talos(MachineConfig::parse(text.as_bytes()).unwrap())
            }
            NodeConfig::Rke2(it) if !it.settings_yaml().expose_secret().contains("debug") => {
                let settings = format!("{}debug: true\n", it.settings_yaml().expose_secret());
                let objects =
                    it.objects_yaml().map(|text| text.expose_secret().to_owned()).unwrap_or_default();
                NodeConfig::Rke2(rke2::Config::parse(
                    it.role,
                    it.version,
                    settings.as_bytes(),
                    objects.as_bytes(),
                ))
            }
            _ => return,
        };
        *config = Config::with(edited, config.settings);
        self.vm(slot).disk.was_edited = true;
    }

    fn upgrade(&mut self, slot: Slot) {
        if let Some(os) =
            self.vms[&slot].disk.os.clone().filter(|_| self.boot(slot).unwrap().install.is_none())
        {
            self.vm(slot).disk.installed = Some(Os { version: Release::NextPatch.from(os.version), ..os });
            self.go_down(slot, true);
        } else if let Some(declared) = self.rancher.declared.as_mut().filter(|_| self.kind == Kind::Rancher) {
            declared.spec.0["kubernetesVersion"] =
                Release::NextPatch.from(declared.version().unwrap()).to_string().into();
            self.rancher.was_upgraded_by_hand = true;
            self.spec_changed();
        }
    }
}
