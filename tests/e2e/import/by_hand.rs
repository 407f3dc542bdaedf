//! A cluster that is built without quorate: VMs through Proxmox's API, and the rest with the real talosctl.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::harness::{Estate, Output, run, until};
use crate::skip;

pub struct Cluster {
    pub estate: Estate,
    talosctl: PathBuf,
    /// For `talosctl gen config`.
    flags: String,
    talos: &'static str,
}

#[derive(Clone)]
pub struct Node {
    pub name: &'static str,
    pub host: &'static str,
    pub vmid: u8,
    pub schematic: &'static str,
    pub platform: &'static str,
    /// The boot disk's options.
    pub disk: &'static str,
    /// In place of those of [`Node::settings`]. An empty value leaves the key out.
    pub settings: Vec<(&'static str, String)>,
    pub patches: Vec<String>,
}

pub const INTEL: &str = "customization: {systemExtensions: {officialExtensions: \
                         [siderolabs/i915-ucode, siderolabs/intel-ucode, siderolabs/qemu-guest-agent]}}";

impl Node {
    pub fn new(name: &'static str, host: &'static str, vmid: u8) -> Self {
        Self {
            name,
            host,
            vmid,
            schematic: INTEL,
            platform: "nocloud",
            disk: "cache=writethrough,discard=on,iothread=1,ssd=1,aio=io_uring,backup=1,replicate=1",
            settings: Vec::new(),
            patches: Vec::new(),
        }
    }

    pub fn with(mut self, key: &'static str, value: &str) -> Self {
        self.settings.push((key, value.to_owned()));
        self
    }

    pub fn patched(mut self, patch: &str) -> Self {
        self.patches.push(patch.replace("NAME", self.name).replace("HOST", self.host));
        self
    }

    fn role(&self) -> &'static str {
        if self.name.starts_with("ctrl") { "controlplane" } else { "worker" }
    }

    /// As OpenTofu's Proxmox provider makes a Talos VM.
    fn settings(&self, estate: &Estate, image: &str) -> Vec<(&'static str, String)> {
        let (address, gateway) = (estate.address(self.vmid), estate.address(1));
        let mut settings = [
            ("vmid", &*self.vmid.to_string()),
            ("name", self.name),
            ("description", "Talos"),
            ("tags", if self.role() == "worker" { "k8s;worker" } else { "control-plane;k8s" }),
            ("onboot", "1"),
            ("machine", "q35"),
            ("scsihw", "virtio-scsi-single"),
            ("bios", "seabios"),
            ("agent", "enabled=1,fstrim_cloned_disks=0,type=virtio"),
            ("cores", "4"),
            ("sockets", "1"),
            ("cpu", "cputype=host"),
            ("memory", "4096"),
            ("balloon", "0"),
            ("net0", &format!("virtio=BC:24:11:2E:C8:{:02X},bridge=vmbr0,firewall=0", self.vmid)),
            ("scsi0", &format!("local-zfs:0,import-from=local:import/{image},{}", self.disk)),
            ("boot", "order=scsi0"),
            ("ostype", "l26"),
            ("ide2", "local-zfs:cloudinit"),
            ("ipconfig0", &format!("gw={gateway},ip={address}/24")),
        ]
        .map(|(key, value)| (key, value.to_owned()))
        .to_vec();
        settings.retain(|(key, _)| self.settings.iter().all(|(own, _)| own != key));
        settings.extend(self.settings.iter().filter(|(_, value)| !value.is_empty()).cloned());
        settings
    }
}

impl Cluster {
    /// `None` without talosctl. The first node is bootstrapped, and `endpoint` is the last number of an address.
    pub fn build(
        talos: &'static str,
        contract: &str,
        kubernetes: &str,
        endpoint: u8,
        nodes: &[Node],
    ) -> Option<Self> {
        let (talosctl, estate) = (skip::tool("talosctl")?, Estate::up());
        let flags = format!(
            "prod https://{}:6443 --with-secrets secrets.yaml --talos-version {contract} --kubernetes-version {kubernetes}",
            estate.address(endpoint)
        );
        let mut cluster = Self { estate, talosctl, flags, talos };
        cluster.talosctl(&format!("gen secrets --talos-version {contract}")).exits(0);
        cluster
            .talosctl(&format!(
                "gen config {} --output-types talosconfig --output talosconfig",
                cluster.flags
            ))
            .exits(0);
        nodes.iter().for_each(|node| cluster.create(node));
        let addresses = Vec::from_iter(nodes.iter().map(|node| cluster.configure(node)));
        cluster.talosctl(&format!("config endpoint {}", addresses[0])).exits(0);
        cluster.until_it_takes(&format!("bootstrap --nodes {}", addresses[0]));
        for node in nodes {
            // A control plane is Ready before it is up, which takes its etcd too.
            let is_up = || {
                cluster.estate.events().iter().any(|event| event.kind == "up" && event.target == node.name)
            };
            until(node.name, || (is_up() && cluster.estate.node(node.name)["ready"] == true).then_some(()));
        }
        // The referee takes whoever calls a node for the agent, which has pushed no secrets and no intent.
        cluster.estate.take_violations();
        Some(cluster)
    }

    pub fn talosctl(&self, arguments: &str) -> Output {
        let (mut command, home) = (Command::new(&self.talosctl), self.estate.scratch(""));
        command
            .env_clear()
            .env("HOME", &home)
            .env("TALOSCONFIG", home.join("talosconfig"))
            .current_dir(&home);
        run(command.args(arguments.split_whitespace()))
    }

    fn until_it_takes(&self, arguments: &str) {
        let mut last = String::new();
        until(arguments, || {
            let output = self.talosctl(arguments);
            if output.stderr != last {
                eprintln!("talosctl {arguments}: {}", output.stderr);
                last = output.stderr;
            }
            (output.code == Some(0)).then_some(())
        });
    }

    fn create(&self, node: &Node) {
        let Self { estate, talos, .. } = self;
        let (Node { host, vmid, platform, .. }, factory) =
            (node, format!("https://{}:8443", estate.address(1)));
        let (id, image) = (register(estate, &factory, node.schematic), format!("talos-{vmid}.qcow2"));
        let url = format!("{factory}/image/{id}/{talos}/{platform}-amd64.qcow2");
        let download = [("content", "import"), ("filename", &image), ("url", &url)];
        estate.by_hand("POST", &format!("/nodes/{host}/storage/local/download-url"), &download);
        let settings = node.settings(estate, &image);
        let form = Vec::from_iter(settings.iter().map(|(key, value)| (*key, value.as_str())));
        estate.by_hand("POST", &format!("/nodes/{host}/qemu"), &form);
        estate.by_hand(
            "PUT",
            &format!("/nodes/{host}/qemu/{vmid}/resize"),
            &[("disk", "scsi0"), ("size", "20G")],
        );
        estate.by_hand("POST", &format!("/nodes/{host}/qemu/{vmid}/status/start"), &[]);
    }

    /// Gives the node's address.
    fn configure(&self, node: &Node) -> String {
        let (estate, name) = (&self.estate, node.name);
        let mut generate =
            format!("gen config {} --output-types {} --output {name}.yaml", self.flags, node.role());
        for (index, patch) in node.patches.iter().enumerate() {
            let file = format!("{name}-{index}.yaml");
            fs::write(
                estate.scratch(&file),
                patch.replace("SUBNET.", estate.address(0).trim_end_matches('0')),
            )
            .unwrap();
            generate += &format!(" --config-patch @{file}");
        }
        self.talosctl(&generate).exits(0);
        let vm_name = node.settings.iter().find(|(key, _)| *key == "name").map_or(name, |(_, own)| own);
        let address = until(name, || Some(estate.node(vm_name)["address"].as_str()?.to_owned()));
        self.until_it_takes(&format!("apply-config --insecure --nodes {address} --file {name}.yaml"));
        address
    }
}

fn register(estate: &Estate, factory: &str, schematic: &'static str) -> String {
    let request = estate.client("factory-ca.pem").post(format!("{factory}/schematics")).body(schematic);
    let reply: Value = serde_json::from_str(&crate::harness::answer(request)).unwrap();
    reply["id"].as_str().unwrap().to_owned()
}
