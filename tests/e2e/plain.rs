//! Cloud images with nothing in them that we manage, and how images reach a host.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Estate, MINIMAL, assert_says, run};
use crate::manifest::NOBODY;
use crate::rolled::assert_quiet;
use crate::skip;

pub const PLAIN: &str = include_str!("scenarios/plain-vms.yaml");
const TEMPLATE: &str = "{template: rocky10-cloudinit}";
const NOBLE: &str = "https://images.example.com/noble-server-cloudimg-amd64.img";

pub fn with_keys(estate: Estate) -> Option<Estate> {
    let keygen = skip::tool("ssh-keygen")?;
    for name in ["team", "admin"] {
        run(Command::new(&keygen).args(["-q", "-N", "", "-t", "ed25519", "-f"]).arg(estate.scratch(name)))
            .exits(0);
        let public = fs::read_to_string(estate.scratch(&format!("{name}.pub"))).unwrap();
        estate.write(&format!("keys/{name}.pub"), &public);
    }
    Some(estate)
}

fn isos(estate: &Estate) -> Vec<String> {
    let hosts = estate.truth()["hosts"].take();
    let volumes =
        hosts.as_array().unwrap().iter().flat_map(|host| host["volumes"].as_object().unwrap().keys());
    volumes.filter(|volume| volume.contains(":iso/")).cloned().collect()
}

/// What the real ssh, trusting only the published host keys, finds the VM to be called.
fn hostname(estate: &Estate, key: &str, user: &str, last: u8) -> Option<String> {
    fs::write(estate.scratch("known_hosts"), estate.status_file("clusters/prod/known_hosts").unwrap())
        .unwrap();
    let mut ssh = Command::new(skip::tool("ssh")?);
    ssh.env_clear().arg("-oIdentitiesOnly=yes");
    ssh.args(["-F", "none", "-p", "2222", "-o", "BatchMode=yes", "-o", "StrictHostKeyChecking=yes", "-o"]);
    ssh.arg(format!("UserKnownHostsFile={}", estate.scratch("known_hosts").display()))
        .arg("-i")
        .arg(estate.scratch(key));
    Some(
        run(ssh.arg(format!("{user}@{}", estate.address(last))).arg("hostname"))
            .exits(0)
            .stdout
            .trim()
            .to_owned(),
    )
}

#[test]
fn plain_vms_are_built_listed_for_ansible_restarted_singly_and_rebuilt() {
    let (Some(estate), Some(ansible)) = (with_keys(Estate::up()), skip::tool("ansible-inventory")) else {
        return;
    };
    estate.push(PLAIN);
    estate.once().exits(0);
    assert_eq!(estate.status()["message"], "2 nodes Ready, as the manifest asks");
    assert_eq!(isos(&estate), NOBODY, "a seed holds a host key");
    assert_quiet(&estate);

    let inventory = estate.quorate(&["inventory", "prod"]).exits(0).stdout;
    assert_eq!(Some(&inventory), estate.status_file("clusters/prod/inventory.ini").as_ref());
    fs::write(estate.scratch("inventory.ini"), inventory).unwrap();
    let mut list = Command::new(ansible);
    list.env("HOME", estate.scratch(""))
        .env("LC_ALL", "C.UTF-8")
        .env("ANSIBLE_INVENTORY_UNPARSED_FAILED", "1");
    let read = run(list.arg("--list").arg("-i").arg(estate.scratch("inventory.ini"))).exits(0).json();
    assert_eq!(read["k3s_cluster"]["children"], json!(["control_plane", "worker"]));
    assert_eq!(
        [&read["control_plane"]["hosts"], &read["worker"]["hosts"]],
        [&json!(["control-plane"]), &json!(["worker1"])]
    );
    for (node, user, last) in [("control-plane", "admin", 10), ("worker1", "kubernetes", 11)] {
        let vars: &Value = &read["_meta"]["hostvars"][node];
        assert!(vars["ansible_user"] == user && vars["ansible_host"] == estate.address(last), "{vars:#}");
        assert!(vars["ansible_port"] == 2222 && vars["k3s_cluster_cidr"] == "10.42.0.0/16", "{vars:#}");
    }
    let Some(name) = hostname(&estate, "admin", "admin", 10) else { return };
    assert_eq!(name, "control-plane");

    let (start, bigger) = (estate.now(), PLAIN.replace("cores: 2", "cores: 3"));
    estate.push(&bigger);
    estate.once().exits(0);
    let moves =
        estate.events().into_iter().skip(start).filter(|event| ["down", "up"].contains(&&*event.kind));
    let moves: Vec<String> = moves.map(|event| format!("{} {}", event.kind, event.target)).collect();
    assert_eq!(moves, ["down control-plane", "up control-plane", "down worker1", "up worker1"]);

    let renamed = bigger.replace("user: kubernetes", "user: ops");
    estate.push(&renamed);
    assert_says(&estate.once().exits(0).stdout, &["worker1 keeps the user, keys"]);
    let before = estate.status_file("clusters/prod/known_hosts").unwrap();
    estate.push(&renamed.replace("vmid: 202,", "vmid: 202, generation: 1,"));
    estate.once().exits(0);
    let after = estate.status_file("clusters/prod/known_hosts").unwrap();
    assert_eq!(
        before.lines().zip(after.lines()).map(|(old, new)| old == new).collect::<Vec<_>>(),
        [true, false]
    );
    assert_eq!(after.lines().count(), 2);
    assert_eq!(hostname(&estate, "team", "ops", 11).unwrap(), "worker1");

    estate.fault("new-host-key", "worker1");
    let (start, daemon) = (estate.now(), estate.daemon());
    assert_says(&estate.until_held("Unreachable"), &["SSH host key SHA256:", "not the one that is pinned"]);
    assert_eq!((daemon.terminate(), estate.since(start, "write")), (Some(0), Vec::new()));

    estate.push(&format!("{PLAIN}  state: absent\n"));
    estate.once().exits(0);
    estate.assert_consists_of(&[]);
}

#[test]
fn an_image_is_verified_and_fetched_once_a_host() {
    let Some(estate) = with_keys(Estate::up()) else { return };
    estate.push(&PLAIN.replace(TEMPLATE, &format!("{{url: '{NOBLE}', sha256: {}}}", "ab".repeat(32))));
    let daemon = estate.daemon();
    assert_says(&estate.until_held("Failed"), &["could not download", "checksum mismatch"]);
    assert_eq!((daemon.terminate(), estate.since(0, "create")), (Some(0), Vec::new()));

    let facts: Value = serde_json::from_slice(&fs::read(estate.file("lab.json")).unwrap()).unwrap();
    let list = format!("{}/CHECKSUM", facts["images"].as_str().unwrap().trim_end_matches('/'));
    let start = estate.now();
    estate.push(&PLAIN.replace(TEMPLATE, &format!("{{url: '{NOBLE}', checksumUrl: '{list}'}}")));
    run(estate
        .command(&["run", "--once", "--timeout", "4m"])
        .env("SSL_CERT_FILE", estate.file("factory-ca.pem")))
    .exits(0);
    assert_eq!(
        estate.events()[start..].iter().filter(|event| event.detail.contains("download-url")).count(),
        1
    );
    assert_eq!(estate.since(start, "create").len(), 2);
}

#[test]
fn before_proxmox_8_4_an_image_is_imported_over_ssh_or_held() {
    let estate = Estate::with(&["--pve", "8.2"]);
    let mut shell = Value::Null;
    estate.configure(|config| shell = config["sites"]["homelab"]["proxmox"]["ssh"].take());
    let small = MINIMAL.replace("count: 3", "count: 1").replace("count: 2", "count: 1");
    estate.push(&small);
    assert_says(&estate.once().exits(2).stdout, &["older than 8.4", "upgrade it", "give the site `ssh`"]);
    assert_eq!(estate.now(), 0);

    estate.configure(|config| config["sites"]["homelab"]["proxmox"]["ssh"] = shell);
    estate.once().exits(0);
    estate.push(&small.replace("role: worker,", "role: worker, generation: 1,"));
    estate.once().exits(0);
    assert_eq!(estate.status()["message"], "2 nodes Ready, as the manifest asks");
    assert_quiet(&estate);
}
