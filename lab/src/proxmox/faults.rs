//! The faults of hosts, and those that lock a VM.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{bail, ensure};
use tokio_util::sync::CancellationToken;

use super::call::Call;
use super::error::Error;
use super::estate::{Estate, Host};
use super::schema::Values;
use super::tasks::Log;
use super::vm::{Vm, power};
use super::{Cluster, Proxmox};
use crate::guests::{Actor, Vmid};
use crate::lock;

/// The target that stands for every host.
pub(super) const ALL_HOSTS: &str = "all";

// Out of every hundred calls that touch a flaky host.
const REFUSED_PERCENT: u8 = 15;
const REPLY_LOST_PERCENT: u8 = 20;

pub(super) enum Mishap {
    /// Nothing was done.
    Refused(Error),
    /// The write is done, but the client gets this error, or a closed connection.
    ReplyLost(Option<Error>),
}

impl Cluster {
    pub(super) fn draw_mishap(&self, way: [&str; 2], is_write: bool) -> Option<Mishap> {
        if !self.estate().hosts.iter().any(|host| host.flaky && way.contains(&host.name.as_str())) {
            return None;
        }
        let mut dice = lock(&self.dice);
        let (roll, heads) = (dice.u8(..100), dice.bool());
        let timeout = || Error::new(596, "Connection timed out");
        if roll < REFUSED_PERCENT {
            Some(Mishap::Refused(if heads { timeout() } else { Error::new(503, "Service Unavailable") }))
        } else if is_write && roll < REFUSED_PERCENT + REPLY_LOST_PERCENT {
            Some(Mishap::ReplyLost(heads.then(timeout)))
        } else {
            None
        }
    }
}

impl Proxmox {
    pub fn check_node(&self, name: &str) -> anyhow::Result<()> {
        let estate = self.cluster.estate();
        let names: Vec<_> = estate.vms.values().filter_map(Vm::name).collect();
        ensure!(names.contains(&name), "the lab has no node `{name}`; its VMs are {}", names.join(", "));
        Ok(())
    }

    pub fn set_backup(&self, node: &str, running: bool) -> anyhow::Result<()> {
        self.check_node(node)?;
        for vm in self.cluster.estate().vms.values_mut().filter(|vm| vm.name() == Some(node)) {
            match vm.config.get("lock") {
                _ if !running => end_backup(vm),
                None | Some("backup") => drop(vm.config.current.insert("lock".into(), "backup".into())),
                Some(other) => bail!("cannot back up {node}: its VM is locked ({other})"),
            }
        }
        Ok(())
    }

    pub fn set_late_lock(&self, node: &str, is_late: bool) -> anyhow::Result<()> {
        self.check_node(node)?;
        for vm in self.cluster.estate().vms.values().filter(|vm| vm.name() == Some(node)) {
            self.cluster.locks.set_cleanup_late(vm.id, is_late);
        }
        Ok(())
    }

    pub fn set_flaky(&self, target: &str, flaky: bool) -> anyhow::Result<()> {
        hosts(&mut self.cluster.estate(), target)?.for_each(|host| host.flaky = flaky);
        Ok(())
    }

    pub fn set_isolated(&self, target: &str, isolated: bool) -> anyhow::Result<()> {
        let mut estate = self.cluster.estate();
        ensure!(
            !isolated || estate.hosts.len() > 1,
            "a single host is no cluster, and has no quorum to lose"
        );
        hosts(&mut estate, target)?.for_each(|host| host.isolated = isolated);
        autostart(&mut estate);
        Ok(())
    }

    /// Holds the hosts at the moment of an orderly shutdown when their VMs go but their API still answers.
    pub fn begin_shutdown(&self, target: &str) -> anyhow::Result<()> {
        let mut begun = Vec::new();
        for host in
            hosts(&mut self.cluster.estate(), target)?.filter(|host| host.is_up() && host.shutdown.is_none())
        {
            begun.push((host.name.clone(), host.shutdown.insert(CancellationToken::new()).clone()));
        }
        for (host, healed) in begun {
            let token = Arc::new(self.cluster.directory().root(Actor::Estate));
            let call = Call { pve: self.cluster.clone(), host, token, params: Values::new(), upload: None };
            call.task("stopall", "", |_| async move {
                healed.cancelled().await;
                Ok(Log::new())
            });
            let estate = call.estate();
            for vm in estate.vms.values().filter(|vm| vm.host == call.host && vm.running().is_some()) {
                estate.guests.acpi_shutdown(vm.id, Actor::Estate);
            }
        }
        Ok(())
    }

    /// The hosts reboot in no time, which ends any VM that still runs on them.
    pub fn end_shutdown(&self, target: &str) -> anyhow::Result<()> {
        let mut estate = self.cluster.estate();
        let mut names = Vec::new();
        for host in hosts(&mut estate, target)? {
            if let Some(shutdown) = host.shutdown.take() {
                shutdown.cancel();
                (host.booted, host.autostart_due) = (Instant::now(), true);
                names.push(host.name.clone());
            }
        }
        stop_vms(&estate, &names);
        autostart(&mut estate);
        Ok(())
    }

    pub async fn power_off(&self, target: &str) -> anyhow::Result<()> {
        let mut servers = self.servers.lock().await;
        let names = cut_power(&mut self.cluster.estate(), target)?;
        for name in names {
            if let Some(server) = servers.remove(&name) {
                server.stop().await;
            }
        }
        Ok(())
    }

    pub async fn power_on(&self, target: &str) -> anyhow::Result<()> {
        let mut servers = self.servers.lock().await;
        let mut estate = self.cluster.estate();
        for host in hosts(&mut estate, target)?.filter(|host| !host.is_up()) {
            servers.insert(host.name.clone(), self.cluster.serve(host, super::bind(host.address)?));
            (host.power, host.booted, host.autostart_due) = (CancellationToken::new(), Instant::now(), true);
        }
        autostart(&mut estate);
        Ok(())
    }

    pub async fn heal_all(&self) -> anyhow::Result<()> {
        self.cluster.estate().vms.values_mut().for_each(end_backup);
        self.cluster.locks.end_cleanups();
        self.set_flaky(ALL_HOSTS, false)?;
        self.set_isolated(ALL_HOSTS, false)?;
        self.end_shutdown(ALL_HOSTS)?;
        self.power_on(ALL_HOSTS).await
    }
}

fn hosts<'a>(estate: &'a mut Estate, target: &'a str) -> anyhow::Result<impl Iterator<Item = &'a mut Host>> {
    if target != ALL_HOSTS && estate.host(target).is_none() {
        let names: Vec<_> = estate.hosts.iter().map(|host| host.name.as_str()).collect();
        bail!("the lab has no host `{target}`; give one of {}, or `{ALL_HOSTS}`", names.join(", "));
    }
    Ok(estate.hosts.iter_mut().filter(move |host| target == ALL_HOSTS || host.name == target))
}

fn end_backup(vm: &mut Vm) {
    if vm.config.get("lock") == Some("backup") {
        vm.config.current.remove("lock");
    }
}

fn cut_power(estate: &mut Estate, target: &str) -> anyhow::Result<Vec<String>> {
    let mut names = Vec::new();
    for host in hosts(estate, target)? {
        host.power.cancel();
        host.shutdown = None;
        names.push(host.name.clone());
    }
    stop_vms(estate, &names);
    Ok(names)
}

fn stop_vms(estate: &Estate, hosts: &[String]) {
    for vm in estate.vms.values().filter(|vm| hosts.contains(&vm.host) && vm.running().is_some()) {
        estate.guests.power_off(vm.id, Actor::Estate);
    }
}

/// A host that has booted starts its `onboot` VMs as soon as it has quorum.
fn autostart(estate: &mut Estate) {
    for index in 0..estate.hosts.len() {
        let host = estate.hosts[index].name.clone();
        if !estate.is_quorate(&host) || !std::mem::take(&mut estate.hosts[index].autostart_due) {
            continue;
        }
        let due = estate.vms.values().filter(|vm| vm.host == host && vm.config.flag("onboot"));
        for vmid in due.map(|vm| vm.id).collect::<Vec<Vmid>>() {
            if let Err(error) = power::power_on(estate, &host, vmid, Actor::Estate) {
                tracing::warn!(%vmid, %host, %error, "a VM did not start with its host");
            }
        }
    }
}
