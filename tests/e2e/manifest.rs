//! A manifest that a test edits key by key, and what is asked of the estate after each edit.

use serde_json::{Value, json};

use crate::harness::{Estate, Output, assert_says, until};

pub const NOBODY: [&str; 0] = [];
pub const HOSTS: [&str; 3] = ["abel", "euclid", "cantor"];

/// The `spec` of a cluster with a VIP, whose nodes take the hosts in turn. Control planes always run pods, since
/// by default the last worker's going would change their config.
pub fn spec(control_planes: usize, workers: usize) -> Value {
    let mut spec = json!({
        "distribution": "talos",
        "talos": {"version": "v1.12.5"},
        "kubernetes": {"version": "v1.34.3", "vip": "127.77.1.10", "scheduleOnControlPlanes": true},
        "network": {"subnet": "127.77.1.0/24", "gateway": "127.77.1.1"},
        "snapshots": {"cron": "off"},
    });
    (1..=control_planes).for_each(|n| spec["nodes"][format!("ctrl-0{n}")] = control_plane(n));
    (1..=workers).for_each(|n| spec["nodes"][format!("work-0{n}")] = worker(n));
    spec
}

pub fn control_plane(n: usize) -> Value {
    node("controlplane", 800 + n, 10 + n, HOSTS[(n - 1) % 3])
}

pub fn worker(n: usize) -> Value {
    node("worker", 810 + n, 20 + n, HOSTS[(n - 1) % 3])
}

pub fn node(role: &str, vmid: usize, last: usize, host: &str) -> Value {
    json!({"role": role, "vmid": vmid, "address": format!("127.77.1.{last}"), "host": host})
}

pub fn remove(map: &mut Value, key: &str) -> Value {
    map.as_object_mut().unwrap().remove(key).unwrap()
}

pub fn built(spec: &Value) -> Estate {
    let estate = Estate::up();
    estate.apply(spec).exits(0);
    estate
}

impl Estate {
    pub fn write_spec(&self, name: &str, spec: &Value) {
        let manifest =
            json!({"apiVersion": "quorate/v1", "kind": "Cluster", "metadata": {"name": name}, "spec": spec});
        self.write(&format!("clusters/{name}.yaml"), &serde_yaml::to_string(&manifest).unwrap());
    }

    pub fn push_spec(&self, spec: &Value) -> String {
        self.write_spec("prod", spec);
        self.push_all()
    }

    /// Pushes, and runs the agent for as far as it gets.
    pub fn apply(&self, spec: &Value) -> Output {
        self.push_spec(spec);
        self.once()
    }

    /// The manifest is held for good, in these words, and nothing is written.
    #[track_caller]
    pub fn assert_refuses(&self, spec: &Value, words: &[&str]) {
        let start = self.now();
        assert_says(&self.apply(spec).exits(2).stdout, words);
        assert_eq!(self.events()[start..], []);
    }

    /// Waits until the daemon reports a hold with these words on this commit.
    #[track_caller]
    pub fn until_hold(&self, commit: &str, words: &str) {
        self.until_status(words, |status| {
            status["attemptedRevision"] == commit && status["holds"].to_string().contains(words)
        });
    }

    #[track_caller]
    pub fn until_event(&self, start: usize, kind: &str, target: &str) {
        until(&format!("{kind} {target}"), || {
            self.since(start, kind).iter().any(|it| it == target).then_some(())
        });
    }

    /// Starts the daemon, and kills it, with its state, as soon as something has happened.
    pub fn crash_when(&self, has_happened: impl Fn() -> bool) {
        let daemon = self.daemon();
        until("the moment to crash at", || (self.file("state").exists() && has_happened()).then_some(()));
        daemon.kill();
        self.lose_state_dir();
    }

    /// As anybody may who can push the status branch.
    pub fn edit_record(&self, edit: impl FnOnce(&mut Value)) {
        let mut record = self.record();
        edit(&mut record);
        self.git(&["fetch", "origin"]);
        self.git(&["switch", "--detach", "origin/quorate/status"]);
        self.write("clusters/prod/record.yaml", &serde_yaml::to_string(&record).unwrap());
        self.git(&["commit", "--all", "-m", "Edit"]);
        self.git(&["push", "origin", "HEAD:quorate/status"]);
        self.git(&["switch", "main"]);
    }

    pub fn record(&self) -> Value {
        serde_yaml::from_str(&self.status_file("clusters/prod/record.yaml").unwrap()).unwrap()
    }

    /// The VM's path in the Proxmox API.
    pub fn vm_path(&self, name: &str) -> String {
        let vm = self.vm(name);
        format!("/nodes/{}/qemu/{}", vm["host"].as_str().unwrap(), vm["vmid"])
    }

    pub fn delete_by_hand(&self, name: &str) {
        let path = self.vm_path(name);
        self.by_hand("POST", &format!("{path}/status/stop"), &[]);
        self.by_hand("DELETE", &path, &[]);
    }

    pub fn vm_uuid(&self, name: &str) -> String {
        self.vm(name)["config"]["smbios1"].as_str().unwrap().to_owned()
    }

    /// Exactly these nodes serve, and no other has left a VM, an etcd member, a Node, a disk or an image.
    #[track_caller]
    pub fn assert_consists_of(&self, nodes: &[&str]) {
        let truth = self.truth();
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let names = |value: &Value| {
            let name = |item: &Value| item.get("name").unwrap_or(item).as_str().unwrap().to_owned();
            let mut names: Vec<String> = list(value).iter().map(name).collect();
            names.sort();
            names
        };
        let is_template = |vm: &Value| vm["config"]["template"] == "1";
        let machines = list(&truth["vms"]).into_iter().filter(|vm| !is_template(vm));
        assert_eq!(names(&machines.collect()), nodes, "VMs");
        if !nodes.is_empty() {
            let cluster = list(&truth["guests"]["clusters"]).pop().unwrap();
            let members: Vec<&str> = nodes.iter().copied().filter(|name| name.starts_with("ctrl")).collect();
            assert_eq!(names(&cluster["etcd"]["members"]), members, "etcd members");
            assert_eq!(cluster["etcd"]["healthy"], true);
            assert_eq!(names(&cluster["nodes"]), nodes, "Nodes");
        }
        for node in list(&truth["guests"]["nodes"]) {
            assert!(node["ready"] == true && node["cordoned"] == false, "{node:#}");
        }
        for host in list(&truth["hosts"]) {
            let vms: Vec<Value> =
                list(&truth["vms"]).into_iter().filter(|vm| vm["host"] == host["name"]).collect();
            let attached = |volume: &str| {
                let settings = vms.iter().flat_map(|vm| vm["config"].as_object().unwrap());
                settings
                    .filter(|(key, _)| !key.starts_with("unused"))
                    .any(|(_, value)| value.as_str().unwrap().split(',').next() == Some(volume))
            };
            let volumes = host["volumes"].as_object().unwrap().keys();
            let (images, disks): (Vec<_>, Vec<_>) = volumes.partition(|volume| volume.contains(":import/"));
            assert!(disks.iter().all(|disk| attached(disk)), "a disk is left: {host:#}");
            let is_used = !vms.iter().all(is_template);
            assert!(images.len() <= usize::from(is_used), "an image is left: {host:#}");
        }
    }
}
