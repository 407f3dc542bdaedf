//! Starting and stopping. A task ID proves little here: most refusals come only in the task.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::{Run, hardware, pending};
use crate::guests::{Actor, Vmid};
use crate::proxmox::call::Call;
use crate::proxmox::error::{Error, Result, die};
use crate::proxmox::estate::Estate;
use crate::proxmox::tasks::Log;

const DEFAULT_SHUTDOWN_SECONDS: u64 = 60;
const POWER: &[&str] = &["VM.PowerMgmt"];

pub(in crate::proxmox) fn start(call: &Call) -> Result<Value> {
    call.require_on_vm(POWER)?;
    call.estate().check_quorum(&call.host)?;
    Ok(spawn_start(call, call.vmid()?))
}

pub(super) fn spawn_start(call: &Call, vmid: Vmid) -> Value {
    call.task("qmstart", vmid, move |call| async move {
        let _file_lock = call.pve.locks.vm(vmid).await?;
        call.pve.locks.note_start(vmid);
        power_on(&mut call.estate(), &call.host, vmid, call.token.actor).map_err(|error| {
            // On 8 it is QEMU that finds a bridge missing, so only the log has the cause.
            match call.pve.version.is_8() && error.message.starts_with("bridge ") {
                true => Error {
                    log: vec![error.message],
                    ..Error::failed("start failed: QEMU exited with code 1")
                },
                false => error,
            }
        })
    })
}

pub(in crate::proxmox) fn power_on(estate: &mut Estate, host: &str, vmid: Vmid, by: Actor) -> Result<Log> {
    let vm = estate.vm(host, vmid)?;
    if vm.config.flag("template") {
        die!("you can't start a vm if it's a template");
    }
    vm.config.check_unlocked()?;
    if vm.running().is_some() {
        die!("VM {vmid} already running");
    }
    estate.check_quorum(host)?;
    pending::settle(estate, host, vmid, by)?;

    let lease = hardware::dhcp_client(estate.vm(host, vmid)?).and_then(|mac| estate.lease(&mac));
    let vm = estate.vm(host, vmid)?;
    let (booted, warnings) = (hardware::assemble(estate, vm, lease)?, hardware::warnings(vm));
    let power =
        estate.guests.power_on(booted).map_err(|error| Error::failed(format!("start failed: {error:#}")))?;
    let pid = estate.tasks.next_pid();
    estate.vm_mut(host, vmid)?.run = Some(Run { power, since: Instant::now(), pid });
    Ok(warnings)
}

pub(in crate::proxmox) fn stop(call: &Call) -> Result<Value> {
    call.require_on_vm(POWER)?;
    let vmid = call.vmid()?;
    if call.flag("overrule-shutdown") {
        call.estate().tasks.interrupt("qmshutdown", vmid);
    }
    Ok(call.task("qmstop", vmid, move |call| async move {
        let _file_lock = call.pve.locks.vm(vmid).await?;
        let mut estate = call.estate();
        if stoppable(&estate, &call.host, vmid)?.is_some() {
            estate.guests.power_off(vmid, call.token.actor);
            pending::settle(&mut estate, &call.host, vmid, call.token.actor)?;
        }
        Ok(Log::new())
    }))
}

pub(in crate::proxmox) fn shutdown(call: &Call) -> Result<Value> {
    call.require_on_vm(POWER)?;
    let vmid = call.vmid()?;
    Ok(call.task("qmshutdown", vmid, move |call| async move { shut_down(&call, vmid).await }))
}

/// The task ends with the VM off. The host then starts it in a task of root's, unless the shutdown timed out.
pub(in crate::proxmox) fn reboot(call: &Call) -> Result<Value> {
    call.require_on_vm(POWER)?;
    let vmid = call.vmid()?;
    if process(&call.estate(), &call.host, vmid)?.is_none() {
        die!("VM {vmid} not running");
    }
    Ok(call.task("qmreboot", vmid, move |call| async move {
        let log = shut_down(&call, vmid).await?;
        spawn_start(&call.as_root(), vmid);
        Ok(log)
    }))
}

/// Holds the file lock for as long as the guest takes.
async fn shut_down(call: &Call, vmid: Vmid) -> Result<Log> {
    let _file_lock = call.pve.locks.vm(vmid).await?;
    let run = {
        let estate = call.estate();
        let Some(run) = stoppable(&estate, &call.host, vmid)? else { return Ok(Log::new()) };
        estate.guests.acpi_shutdown(vmid, call.token.actor);
        run
    };
    let patience = Duration::from_secs(call.number("timeout").unwrap_or(DEFAULT_SHUTDOWN_SECONDS));
    let obeyed = tokio::time::timeout(patience, run.power.cancelled()).await.is_ok();

    let mut estate = call.estate();
    let mut log = Log::new();
    if !obeyed {
        if !call.flag("forceStop") {
            die!("VM quit/powerdown failed - got timeout");
        }
        log.push("VM still running - terminating now with SIGTERM".into());
        estate.guests.power_off(vmid, call.token.actor);
    }
    pending::settle(&mut estate, &call.host, vmid, call.token.actor)?;
    Ok(log)
}

fn process(estate: &Estate, host: &str, vmid: Vmid) -> Result<Option<Run>> {
    match estate.vm(host, vmid) {
        Ok(vm) => Ok(vm.running().cloned()),
        Err(_) => die!("unable to find configuration file for VM {vmid} on node '{host}'"),
    }
}

/// The process to stop, if there is one. A lock protects only a VM that runs.
fn stoppable(estate: &Estate, host: &str, vmid: Vmid) -> Result<Option<Run>> {
    let run = process(estate, host, vmid)?;
    if run.is_some() {
        estate.vm(host, vmid)?.config.check_unlocked()?;
    }
    Ok(run)
}
