//! Faults of the network, the disk and the clock. In each test one daemon lives through them all.

mod clock;
mod disk;
mod network;

use std::process::Command;

use serde_json::Value;

use crate::harness::{Estate, Process, assert_says, minimal, until};
use crate::service::Manager;

const PROXMOX: [(u8, u16); 3] = [(2, 8006), (3, 8006), (4, 8006)];
const TRIO: [&str; 3] = ["ctrl-01", "ctrl-02", "ctrl-03"];

/// Three control planes, of which ctrl-02 takes the first turn.
fn trio(version: &str, rollout: &str) -> String {
    let manifest = minimal(version, rollout);
    manifest.lines().filter(|line| !line.contains("role: worker")).map(|line| format!("{line}\n")).collect()
}

/// The daemon, and what `systemctl status` would show of it.
fn start(estate: &Estate, mut command: Command) -> (Process, Manager) {
    let systemd = Manager::of(&mut command, estate);
    (Process::spawn(&mut command, &estate.scratch("daemon.log")), systemd)
}

/// Waits for the pushed status to give the first part as its message or as a hold's. The rest must come with it.
#[track_caller]
fn until_it_says(estate: &Estate, parts: &[&str]) -> Value {
    until(parts[0], || {
        let status = estate.status();
        let holds = status["holds"].as_array()?.iter().map(|hold| &hold["message"]);
        let mut messages = holds.chain([&status["message"]]).filter_map(Value::as_str);
        assert_says(messages.find(|message| message.contains(parts[0]))?, parts);
        Some(status.clone())
    })
}

/// Has the node's next turn stay in its drain until [`let_go`].
fn hold_back(estate: &Estate, node: &str) {
    estate.fault("stuck-pod", node);
}

#[track_caller]
fn until_draining(estate: &Estate, node: &str) {
    until("the drain", || (estate.node(node)["cordoned"] == true).then_some(()));
}

fn let_go(estate: &Estate, node: &str) {
    estate.heal("stuck-pod", node);
}

/// Gives each of these ports of the lab a fault, until it is dropped.
struct Broken<'a>(&'a Estate, &'a str, Vec<String>);

impl<'a> Broken<'a> {
    fn by(estate: &'a Estate, fault: &'a str, ports: &[(u8, u16)]) -> Self {
        let ports =
            Vec::from_iter(ports.iter().map(|(host, port)| format!("{}:{port}", estate.address(*host))));
        ports.iter().for_each(|port| estate.fault(fault, port));
        Self(estate, fault, ports)
    }
}

impl Drop for Broken<'_> {
    fn drop(&mut self) {
        self.2.iter().for_each(|port| self.0.heal(self.1, port));
    }
}

/// The status branch has only grown since `head`, and has these secrets still.
struct Kept {
    head: String,
    secrets: String,
}

impl Kept {
    fn of(estate: &Estate) -> Self {
        let head = estate.origin(&["rev-parse", "quorate/status"]).exits(0).stdout.trim().to_owned();
        Self { head, secrets: estate.status_file("clusters/prod/secrets.age").unwrap() }
    }

    #[track_caller]
    fn assert_in(&self, estate: &Estate) {
        estate.origin(&["merge-base", "--is-ancestor", &self.head, "quorate/status"]).exits(0);
        assert_eq!(Self::of(estate).secrets, self.secrets);
        let log = estate.status_log().join("\n");
        for false_alarm in ["prod: halted", "prod: invalid", "secrets.age", "record.yaml"] {
            assert!(!log.contains(false_alarm), "{log}");
        }
    }
}
