//! Talos clusters of one size in one lab, and a daemon that says how far it has got with them.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{Estate, Process};

pub const HOSTS: [&str; 3] = ["abel", "euclid", "cantor"];
pub const CONTROL_PLANES: usize = 3;
pub const HOOK_SECRET: &str = "benchmark";
const LATENCY: &str = "5ms";
const QUICK_BOOT: &str = "300ms";

pub struct Fleet {
    pub estate: Estate,
    pub clusters: usize,
    /// Of each cluster.
    pub size: usize,
}

pub struct Node {
    pub vmid: usize,
    pub host: &'static str,
    pub address: Ipv4Addr,
    pub is_control_plane: bool,
}

pub fn name(cluster: usize) -> String {
    format!("c{cluster:02}")
}

impl Fleet {
    /// The manifests are written, and not pushed.
    pub fn planned(clusters: usize, size: usize, boot: &str) -> Self {
        let estate = Estate::with(&["--latency", LATENCY, "--boot", boot, "--memory", "4096GiB"]);
        let fleet = Self { estate, clusters, size };
        (0..clusters).for_each(|cluster| fleet.write(cluster, |_| {}));
        std::fs::write(fleet.estate.file("hook-secret"), HOOK_SECRET).unwrap();
        fleet.estate.configure(|config| {
            (config["listen"], config["webhookSecretFile"]) = (json!(fleet.listen()), json!("hook-secret"));
            config["driftInterval"] = json!("1m");
        });
        fleet
    }

    pub fn built(clusters: usize, size: usize) -> Self {
        let fleet = Self::planned(clusters, size, QUICK_BOOT);
        fleet.estate.push_all();
        fleet.converge();
        fleet
    }

    pub fn converge(&self) {
        self.estate.quorate(&["run", "--once", "--timeout", "1h"]).exits(0);
    }

    /// Each cluster has a subnet of its own, whose third number is the lab's, so that two labs never meet.
    fn address(&self, cluster: usize, last: usize) -> Ipv4Addr {
        let labs: Ipv4Addr = self.estate.address(0).parse().unwrap();
        Ipv4Addr::new(127, (100 + cluster).try_into().unwrap(), labs.octets()[2], last.try_into().unwrap())
    }

    pub fn nodes(&self, cluster: usize) -> impl Iterator<Item = Node> {
        (0..self.size).map(move |index| Node {
            vmid: 1000 + cluster * self.size + index,
            host: HOSTS[(cluster + index) % HOSTS.len()],
            address: self.address(cluster, 11 + index),
            is_control_plane: index < CONTROL_PLANES,
        })
    }

    pub fn all_nodes(&self) -> impl Iterator<Item = Node> {
        (0..self.clusters).flat_map(|cluster| self.nodes(cluster))
    }

    pub fn write(&self, cluster: usize, edit: impl FnOnce(&mut Value)) {
        let (name, at) = (name(cluster), |last| self.address(cluster, last));
        let mut spec = json!({
            "distribution": "talos",
            "talos": {"version": "v1.12.5"},
            "kubernetes": {"version": "v1.34.3", "vip": at(10)},
            "network": {"subnet": format!("{}/24", at(0)), "gateway": at(1)},
            "snapshots": {"cron": "off"},
        });
        for (index, Node { vmid, host, address, is_control_plane }) in self.nodes(cluster).enumerate() {
            let role = if is_control_plane { "controlplane" } else { "worker" };
            spec["nodes"][format!("{name}-{index}")] =
                json!({"role": role, "vmid": vmid, "address": address, "host": host});
        }
        edit(&mut spec);
        let manifest =
            json!({"apiVersion": "quorate/v1", "kind": "Cluster", "metadata": {"name": name}, "spec": spec});
        self.estate.write(&format!("clusters/{name}.yaml"), &serde_yaml::to_string(&manifest).unwrap());
    }

    /// With the service's environment. Returns once it has looked at each cluster.
    pub fn daemon(&self, drift_interval: &str) -> Process {
        self.estate.configure(|config| config["driftInterval"] = json!(drift_interval));
        let unit = include_str!("../systemd/quorate.service").lines();
        let environment = unit.filter_map(|line| line.strip_prefix("Environment=")?.split_once('='));
        let daemon = Process::spawn(
            self.estate.command(&["run"]).envs(environment),
            &self.estate.scratch("daemon.log"),
        );
        self.until_passes(1);
        daemon
    }

    /// Waits until each cluster has had so many, and gives the sum of all.
    pub fn until_passes(&self, each: usize) -> usize {
        crate::harness::until("the daemon's passes", || {
            // Seldom, since the daemon's work for it is measured too.
            std::thread::sleep(Duration::from_millis(250));
            let page = self.ask("GET /metrics", "")?;
            let counts = page.lines().filter(|line| line.starts_with("quorate_cluster_passes_total"));
            let counts =
                counts.filter_map(|line| line.split_once("result=\"success\"} ")?.1.parse::<usize>().ok());
            let counts = Vec::from_iter(counts.filter(|count| *count >= each));
            (counts.len() == self.clusters).then(|| counts.iter().sum())
        })
    }

    /// The daemon's whole reply, once it listens.
    pub fn ask(&self, request: &str, headers: &str) -> Option<String> {
        let (mut stream, mut reply) = (TcpStream::connect(self.listen()).ok()?, String::new());
        let request = format!("{request} HTTP/1.1\r\nHost: quorate\r\nConnection: close\r\n{headers}\r\n");
        stream.write_all(request.as_bytes()).and_then(|()| stream.read_to_string(&mut reply)).ok()?;
        Some(reply)
    }

    fn listen(&self) -> String {
        format!("{}:9464", self.estate.address(1))
    }
}
