//! Stalled and cut connections, refused pushes and an expired token, in mid-rollout.

use std::fs;
use std::net::TcpListener;

use serde_json::{Value, json};

use super::{Broken, Kept, PROXMOX, TRIO, hold_back, let_go, start, trio, until_draining, until_it_says};
use crate::git::refuse_status_pushes;
use crate::harness::{Estate, Line, Relay, address_in, assert_says, until};
use crate::manifest::NOBODY;
use crate::rolled::assert_rolled;
use crate::rollouts::RKE2;
use crate::s3::{BUCKET, S3};
use crate::sshd::Sshd;
use crate::{rke2, skip};

const KUBERNETES: [(u8, u16); 3] = [(11, 6443), (12, 6443), (13, 6443)];

/// Puts git and the snapshots behind a relay each.
fn reroute(estate: &Estate, sshd: &Sshd, s3: &S3) -> (Relay, Relay) {
    let url = sshd.url(&estate.file("repo.git"));
    let (git, bucket) = (Relay::to(address_in(&url)), Relay::to(address_in(&s3.endpoint)));
    let ports = [address_in(&url), git.address].map(|address| format!(":{}", address.port()));
    let known_hosts = fs::read_to_string(sshd.known_hosts_file()).unwrap().replace(&ports[0], &ports[1]);
    fs::write(estate.file("known_hosts"), known_hosts).unwrap();
    estate.configure(|config| {
        config["git"] = json!({
            "url": url.replace(&ports[0], &ports[1]),
            "sshKeyFile": sshd.key_file(),
            "knownHostsFile": "known_hosts",
            "interval": "2s",
            "timeout": "3s",
        });
        let endpoint = format!("http://{}", bucket.address);
        config["snapshots"]["s3"] =
            json!({"endpoint": endpoint, "bucket": BUCKET, "credentialsFile": s3.credentials_file()});
    });
    (git, bucket)
}

#[test]
fn a_talos_rollout_outlasts_each_party_in_turn() {
    let (Some(sshd), Some(rclone)) = (skip::or_skip(Sshd::start()), skip::tool("rclone")) else { return };
    let (estate, s3) = (Estate::built(&trio("v1.12.5", "")), S3::start(&rclone));
    let (git, bucket) = reroute(&estate, &sshd, &s3);
    // Notices go to a port that never answers, and hold nothing up.
    let deaf = TcpListener::bind("127.0.0.1:0").unwrap();
    fs::write(estate.file("url"), format!("http://{}/topic", deaf.local_addr().unwrap())).unwrap();
    estate.configure(|config| config["notify"] = json!([{"urlFile": "url", "format": "json"}]));
    let (kept, begun) = (Kept::of(&estate), estate.now());
    let facts: Value = serde_json::from_slice(&fs::read(estate.file("lab.json")).unwrap()).unwrap();
    let factory = address_in(facts["imageFactory"].as_str().unwrap()).to_string();

    estate.fault("cut", &factory);
    bucket.set(Line::Cut);
    hold_back(&estate, "ctrl-02");
    let commit = estate.push(&trio("v1.12.6", ""));
    let (daemon, systemd) = start(&estate, estate.command(&["run"]));
    until_it_says(&estate, &["the Image Factory at", "did not answer", "Check `imageFactory`"]);
    estate.heal("cut", &factory);
    until_it_says(&estate, &["the snapshot store is unavailable", "that the store is up"]);
    assert_eq!(estate.writes_since(begun, "cordon"), NOBODY);
    bucket.set(Line::Sound);
    until_draining(&estate, "ctrl-02");

    // From here only the faults keep ctrl-02 up. Each begins before the last is healed.
    let expire = |when: u8| {
        let token = fs::read_to_string(estate.file("pve-token")).unwrap();
        let id = token.split('=').next().unwrap().replace('!', " ");
        estate.on_host(&format!("pveum user token modify {id} --expire {when}")).exits(0);
    };
    expire(1);
    let status = until_it_says(&estate, &["does not accept the API token", "has not expired"]);
    assert_eq!(status["phase"], "Unknown");
    let_go(&estate, "ctrl-02");
    let cut = Broken::by(&estate, "cut", &PROXMOX);
    until_it_says(&estate, &["no Proxmox endpoint answers", "that the hosts are up"]);
    expire(0);
    let api_servers = Broken::by(&estate, "cut", &KUBERNETES);
    // One endpoint stays silent for good, and the others serve.
    let _first = Broken::by(&estate, "stall", &PROXMOX[..1]);
    drop(cut);
    until_it_says(&estate, &["no Kubernetes API server works", "that the control planes are up"]);
    let peer = Broken::by(&estate, "stall", &[(13, 50000)]);
    until_it_says(&estate, &["no answer on port 50000"]);
    drop(api_servers);
    until_it_says(&estate, &["2 of 3 healthy", "ctrl-03"]);
    assert_eq!(estate.since(begun, "down"), NOBODY);

    // Without git the rollout goes on, and systemd is told what the status branch cannot be.
    git.set(Line::Stalled);
    assert_says(&systemd.hears("did not answer in time"), &["Check the server and the network"]);
    drop(peer);
    until("a turn without git", || estate.since(begun, "up").pop());
    git.set(Line::Cut);
    assert_says(&systemd.hears("cannot talk to"), &["that the server is up"]);
    let hook = refuse_status_pushes(&estate);
    git.set(Line::Sound);
    assert_says(&systemd.hears("refused our push"), &["Let the agent write to that branch"]);
    fs::remove_file(hook).unwrap();

    estate.until_applied(&commit);
    systemd.hears("STATUS=prod: Ready");
    assert_rolled(&estate, begun, &TRIO, "v1.12.6");
    assert_says(
        &estate.status_log().join("\n"),
        &["(1 of 3)", "(2 of 3)", "(3 of 3)", "error: cannot fetch"],
    );
    assert_eq!(fs::read_dir(s3.objects().join("prod")).unwrap().count(), 1);
    kept.assert_in(&estate);
    assert_eq!(daemon.terminate(), Some(0));
}

#[test]
fn an_rke2_rollout_outlasts_a_peer_whose_ssh_and_then_etcd_cannot_be_reached() {
    let (estate, mut spec) = (Estate::up(), rke2::spec(3, 0));
    let daemon = estate.daemon();
    estate.until_applied(&estate.push_spec(&spec));
    let (kept, begun) = (Kept::of(&estate), estate.now());
    hold_back(&estate, "ctrl-02");
    spec["kubernetes"]["version"] = json!(RKE2.to);
    spec["rollout"] = json!({});
    let commit = estate.push_spec(&spec);
    until_draining(&estate, "ctrl-02");

    let ssh = Broken::by(&estate, "cut", &[(13, 2222)]);
    until_it_says(&estate, &[&format!("{}:2222", estate.address(13))]);
    let_go(&estate, "ctrl-02");
    let etcd = Broken::by(&estate, "stall", &[(13, 2379)]);
    drop(ssh);
    until_it_says(&estate, &["cannot connect to etcd: no answer within", "2 of 3 healthy", "ctrl-03"]);
    assert_eq!(estate.since(begun, "down"), NOBODY);
    drop(etcd);

    estate.until_applied(&commit);
    assert_rolled(&estate, begun, &TRIO, RKE2.to);
    kept.assert_in(&estate);
    assert_eq!(daemon.terminate(), Some(0));
}
