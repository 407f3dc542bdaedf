//! A Rancher, which installs RKE2 on the nodes that register, and restarts them one by one for each change.

use std::collections::BTreeMap;

use jiff::Timestamp;
use quorate_core::cloud::Private;
use quorate_core::manager::{Declared, Manager, Notes, Registered};
use quorate_core::observed::Fact;
use quorate_core::plan::RancherAction;
use quorate_core::render::NodeConfig;
use quorate_core::version::Version;
use serde_json::Value;

use super::guest::Config;
use super::{Part, World, seconds};
use crate::schedule::{Flaw, Harm, Kind, Trouble};
use crate::slot::Slot;
use crate::spec::{Settings, flaw_of};

/// Seconds from a change until Rancher acts on it.
const DELAY: i64 = 20;

#[derive(Clone, Default)]
pub struct Rancher {
    url: String,
    pub declared: Option<Declared>,
    /// What each node is to run.
    pub wanted: Option<(Version, Settings)>,
    notices_at: Option<Timestamp>,
    /// What the charts have been given.
    pub charts: Settings,
    pub was_upgraded_by_hand: bool,
    pub machines: BTreeMap<Slot, Registered>,
}

impl Rancher {
    /// Its agent in the cluster needs the CNI.
    pub fn has_no_way_in(&self) -> bool {
        self.charts.harm == Some(Harm::CutsNetwork) || self.declared.is_none()
    }

    /// The control plane at which each rollout starts.
    pub fn first(&self) -> Option<Slot> {
        self.machines.keys().next().copied()
    }

    /// The part of a spec that takes a restart.
    pub fn plan_of(spec: &Value) -> (Version, Settings) {
        let config = spec["rkeConfig"]["machineGlobalConfig"]["kubelet-arg"].to_string();
        (spec["kubernetesVersion"].as_str().unwrap().parse().unwrap(), Settings::found_in(&config))
    }
}

impl World {
    pub(super) fn register_with_rancher(&mut self, slot: Slot) -> Result<(), &'static str> {
        if self.has(Trouble::BlindToManager) || self.rancher.declared.is_none() {
            return Err("Rancher gives no registration command");
        }
        let (name, uid) = (slot.to_string(), self.next_serial().to_string());
        self.rancher
            .machines
            .insert(slot, Registered { name, uid, takes_workloads: !slot.is_control_plane(), deleted: None });
        Ok(())
    }

    pub(super) fn write_to_rancher(&mut self, action: &RancherAction) -> Result<(), &'static str> {
        if self.has(Trouble::BlindToManager) {
            return Err("Rancher does not answer");
        }
        let (now, gone) = (self.now, "there is no such object");
        match action {
            RancherAction::SetUrl(url) => self.rancher.url.clone_from(url),
            RancherAction::Declare { object: Private(object), .. } => {
                let notes = Notes::from_annotations(|key| object["metadata"]["annotations"][key].as_str());
                let (uid, spec) = (self.next_serial().to_string(), Private(object["spec"].clone()));
                self.rancher.declared = Some(match self.rancher.declared.take() {
                    Some(declared) => Declared { notes, spec, ..declared },
                    None if object["metadata"]["uid"].is_string() => return Err(gone),
                    None => Declared {
                        uid,
                        notes,
                        spec,
                        deleted: None,
                        unsettled: None,
                        was_ready: false,
                        takes_nodes: true,
                    },
                });
                self.spec_changed();
            }
            RancherAction::EndHandOver { .. } => {
                self.rancher.declared.as_mut().ok_or(gone)?.notes.handed = None
            }
            RancherAction::Unregister { node, .. } => {
                self.rancher
                    .machines
                    .values_mut()
                    .find(|it| it.uid == node.uid)
                    .ok_or(gone)?
                    .deleted
                    .get_or_insert(now);
                self.after(DELAY);
            }
            RancherAction::Withdraw { .. } => {
                self.rancher.declared.as_mut().ok_or(gone)?.deleted.get_or_insert(now);
                self.after(DELAY);
            }
        }
        Ok(())
    }

    pub(super) fn spec_changed(&mut self) {
        self.rancher.notices_at = Some(self.after(DELAY));
    }

    pub(super) fn settle_rancher(&mut self) {
        let now = self.now;
        let is_due = |since: Option<Timestamp>| since.is_some_and(|since| since + seconds(DELAY) <= now);
        let Some(declared) = &self.rancher.declared else { return };
        if is_due(declared.deleted) {
            self.rancher = Rancher { url: self.rancher.url.clone(), ..Rancher::default() };
            return;
        }
        if self.rancher.notices_at.take_if(|at| *at <= now).is_some() {
            self.rancher.wanted = Some(Rancher::plan_of(&declared.spec.0));
            self.rancher.charts =
                Settings::found_in(&declared.spec.0["rkeConfig"]["chartValues"].to_string());
        }
        let slots: Vec<Slot> = self.rancher.machines.keys().copied().collect();
        for slot in slots {
            if is_due(self.rancher.machines[&slot].deleted) {
                self.take_out(slot);
            } else if self.awaits_install(slot) {
                self.give_plan(slot);
            }
        }
        // It goes by its own order, and looks no further than the first node that is not done.
        let next = self.installed().find(|slot| self.is_outdated(*slot) || !self.passes_probes(*slot));
        if let Some(slot) = next.filter(|slot| self.is_outdated(*slot) && self.is_alive(*slot)) {
            self.give_plan(slot);
        }
        let was_ready = self.api_is_visible();
        self.rancher.declared.as_mut().unwrap().was_ready |= was_ready;
    }

    fn installed(&self) -> impl Iterator<Item = Slot> {
        let machines = self.rancher.machines.iter().filter(|(_, machine)| machine.deleted.is_none());
        machines.map(|(slot, _)| *slot).filter(|slot| self.vms.get(slot).is_none_or(|vm| vm.disk.is_enabled))
    }

    fn awaits_install(&self, slot: Slot) -> bool {
        let is_first = self.rancher.first() == Some(slot)
            && slot.is_control_plane()
            && self.installed().next().is_none();
        self.is_alive(slot)
            && self.config(slot).is_some()
            && !self.vms[&slot].disk.is_enabled
            && (self.has_quorum() || is_first && !self.rancher.declared.as_ref().unwrap().was_ready)
    }

    fn is_outdated(&self, slot: Slot) -> bool {
        self.config(slot).is_some_and(|it| {
            it.versions.last().unwrap().map(|version| (version, it.settings)) != self.rancher.wanted
        })
    }

    fn passes_probes(&self, slot: Slot) -> bool {
        self.runs(slot, Part::Kubelet) && (!slot.is_control_plane() || self.member_is_healthy(slot))
    }

    fn give_plan(&mut self, slot: Slot) {
        let Some((version, settings)) =
            self.rancher.wanted.filter(|(it, _)| flaw_of(*it) != Some(Flaw::Missing))
        else {
            return;
        };
        let founds = !self.vms[&slot].disk.is_enabled && !self.has_quorum();
        let disk = &mut self.vm(slot).disk;
        let Some(NodeConfig::Rancher(mut node)) = disk.config.take().map(|config| config.whole) else {
            unreachable!()
        };
        node.version = Some(version);
        (disk.config, disk.is_enabled) = (Some(Config::with(NodeConfig::Rancher(node), settings)), true);
        self.start_service(slot, 20);
        if founds {
            self.found_etcd(slot, false);
        }
        self.settle_etcd();
        self.settle_kubernetes();
    }

    fn take_out(&mut self, slot: Slot) {
        if self.is_listed(slot) && !self.has_quorum() && self.rancher.declared.as_ref().unwrap().was_ready {
            return;
        }
        self.etcd.members.retain(|_, member| member.slot != slot);
        self.delete_node(slot);
        self.rancher.machines.remove(&slot);
        self.settle_etcd();
    }

    /// Whether it has yet to bring some node to what is declared.
    pub fn rancher_is_rolling(&self) -> bool {
        self.installed().any(|slot| self.is_outdated(slot))
    }

    pub fn rancher_is_unsettled(&self) -> bool {
        let is_waiting = self.rancher.machines.keys().any(|slot| !self.passes_probes(*slot));
        self.has(Trouble::ManagerIsBusy) || is_waiting || self.rancher_is_rolling()
    }

    pub(super) fn manager(&self) -> Fact<Manager> {
        if self.kind != Kind::Rancher {
            return Fact::Absent;
        }
        if self.has(Trouble::BlindToManager) {
            return Fact::Unknown("it timed out".into());
        }
        let unsettled = self.rancher_is_unsettled().then(|| "updating".to_owned());
        Fact::Present(Manager {
            url: self.rancher.url.clone(),
            shuts_nodes_out: false,
            takes_writes: true,
            declared: self.rancher.declared.clone().map(|declared| Declared { unsettled, ..declared }),
            first: self.rancher.first().map(|slot| slot.name().clone()),
            registered: self
                .rancher
                .machines
                .iter()
                .map(|(slot, it)| (slot.name().clone(), vec![it.clone()]))
                .collect(),
        })
    }
}
