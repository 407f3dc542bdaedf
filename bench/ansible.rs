//! Ansible's community.proxmox in check mode. `proxmox_kvm` has none, and is skipped there, so it is `proxmox_vm_info`
//! that reads the VMs. It compares nothing.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::fleet::Fleet;
use crate::harness::run;

/// As many calls as quorate makes at once to three hosts.
const FORKS: &str = "6";

pub struct Playbook(Command);

impl Playbook {
    /// A task for each VM, as in a play that manages them.
    pub fn for_each_vm(fleet: &Fleet) -> Self {
        Self::new(fleet, "vms", json!({"vmid": "{{ vmid }}"}), 1)
    }

    /// One task for all, which is the least that Ansible can do.
    pub fn for_all_at_once(fleet: &Fleet) -> Self {
        Self::new(fleet, "localhost", json!({}), fleet.clusters * fleet.size)
    }

    fn new(fleet: &Fleet, hosts: &str, mut arguments: Value, expected: usize) -> Self {
        let bin = PathBuf::from(std::env::var_os("QUORATE_ANSIBLE").expect("bench/run sets QUORATE_ANSIBLE"));
        let (estate, home) = (&fleet.estate, fleet.estate.scratch(&format!("ansible-{hosts}")));
        let token = fs::read_to_string(estate.file("pve-token")).unwrap();
        let (user, (id, secret)) =
            token.trim().split_once('!').map(|(user, rest)| (user, rest.split_once('=').unwrap())).unwrap();
        let common = [
            ("api_host", &*estate.address(2)),
            ("api_user", user),
            ("api_token_id", id),
            ("api_token_secret", secret),
            ("type", "qemu"),
            ("config", "pending"),
        ]
        .map(|(key, value)| (key.to_owned(), json!(value)));
        arguments.as_object_mut().unwrap().extend(common);
        let task = json!({
            "community.proxmox.proxmox_vm_info": arguments,
            "register": "read",
            "failed_when": format!("read.proxmox_vms | length < {expected}"),
        });
        let mut inventory = json!({"vms": {"hosts": {}}, "all": {"hosts": {"localhost": {}}}});
        inventory["all"]["vars"] =
            json!({"ansible_connection": "local", "ansible_python_interpreter": bin.join("python")});
        for node in fleet.all_nodes() {
            inventory["vms"]["hosts"][format!("vm{}", node.vmid)] = json!({"vmid": node.vmid});
        }
        fs::create_dir_all(&home).unwrap();
        fs::write(home.join("inventory.json"), inventory.to_string()).unwrap();
        fs::write(
            home.join("play.json"),
            json!([{"hosts": hosts, "gather_facts": false, "tasks": [task]}]).to_string(),
        )
        .unwrap();

        let mut command = Command::new(bin.join("ansible-playbook"));
        command.env_clear().current_dir(&home).stdin(Stdio::null()).env("HOME", &home);
        command.envs([("PATH", "/usr/bin:/bin"), ("LC_ALL", "C.UTF-8"), ("ANSIBLE_PIPELINING", "1")]);
        command.args(["--check", "--forks", FORKS, "--inventory", "inventory.json", "play.json"]);
        Self(command)
    }

    pub fn run(&mut self) {
        run(&mut self.0).exits(0);
    }
}
