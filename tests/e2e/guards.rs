//! Side doors: ways in which a commit might get round the gate or the rules for versions.

use std::net::TcpStream;

use serde_json::json;

use crate::harness::{Estate, MINIMAL, assert_says, minimal, until};
use crate::manifest::{NOBODY, built, spec};

fn with_override(manifest: &str, node: &str, keys: &str) -> String {
    let hosts = if node.starts_with("ctrl") { "[abel, euclid, cantor]" } else { "[abel, euclid]" };
    manifest.replace(
        &format!("hosts: {hosts}}}"),
        &format!("hosts: {hosts}, overrides: {{{node}: {{{keys}}}}}}}"),
    )
}

#[test]
fn a_rebuild_does_not_get_round_what_would_be_refused_in_place() {
    let old =
        |version, rollout| minimal(version, rollout).replace("  talos:\n", "  talos:\n    contract: v1.11\n");
    let estate = Estate::built(&old("v1.12.6", ""));
    let rebuilt = |manifest: &str| with_override(manifest, "ctrl-02", "generation: 1");
    let subnet =
        old("v1.12.6", "").replace("  kubernetes:\n", "  kubernetes:\n    podSubnet: 10.200.0.0/16\n");
    let cases = [
        (old("v1.11.3", "strategy: replace"), "going back from Talos v1.12 to v1.11 is refused"),
        (
            rebuilt(&old("v1.12.6", "").replace("v1.34.3", "v1.33.4")),
            "going back from Kubernetes v1.34 to v1.33",
        ),
        (rebuilt(&subnet), "cluster.network.podSubnets"),
    ];
    for (manifest, message) in cases {
        estate.push(&manifest);
        assert_says(&estate.once().exits(2).stdout, &[message]);
    }
    estate.by_hand("PUT", "/nodes/euclid/qemu/802/config", &[("protection", "1")]);
    estate.push(&rebuilt(&old("v1.12.6", "")));
    assert_says(&estate.once().exits(2).stdout, &["VM 802 has Proxmox's protection on"]);
    assert_eq!(estate.since(0, "down"), NOBODY);

    // While that rebuild is held, the node is still kept running.
    let start = estate.now();
    estate.push(&rebuilt(&old("v1.12.6", "startAfter: 1s")));
    estate.by_hand("POST", "/nodes/euclid/qemu/802/status/stop", &[]);
    let _daemon = estate.daemon();
    assert_eq!(until("the node to come back", || estate.since(start, "up").pop()), "ctrl-02");
}

#[test]
fn a_taint_that_throws_pods_off_takes_a_turn_and_a_drain() {
    let estate = Estate::built(MINIMAL);
    let start = estate.now();
    let tainted =
        |rollout| with_override(&minimal("v1.12.5", rollout), "work-01", "taints: ['gpu=yes:NoExecute']");
    let limited = "  defaults: {proxmox: {cpulimit: 0.01}, tags: [slow]}\n";
    estate.push(&(tainted("paused: true") + limited));
    assert_says(&estate.once().exits(2).stdout, &["rollout.paused is true"]);
    assert_eq!(estate.node("work-01")["taints"], serde_json::json!([]));
    assert!(
        estate.vm("ctrl-01")["config"].get("cpulimit").is_none()
            && estate.vm("ctrl-01")["config"]["tags"] == "quorate"
    );

    estate.push(&tainted("nodeTimeout: 100s"));
    estate.once().exits(0);
    assert_says(&estate.node("work-01")["taints"].to_string(), &["gpu=yes:NoExecute"]);
    assert_eq!(estate.writes_since(start, "cordon"), ["work-01"]);
    assert_eq!(estate.since(start, "down"), NOBODY);
}

#[test]
fn a_cluster_is_recovered_with_one_control_plane_lost_with_its_host() {
    let estate = Estate::built(MINIMAL);
    let labelled = with_override(&minimal("v1.12.5", "nodeTimeout: 100s"), "ctrl-02", "labels: {rack: b}");
    estate.push(&labelled);
    estate.once().exits(0);
    let snapshot =
        estate.quorate(&["snapshot", "list", "prod", "--output", "json"]).exits(0).json()[0]["id"].clone();

    estate.fault("host-down", "cantor");
    estate.by_hand("POST", "/nodes/euclid/qemu/802/status/stop", &[]);
    estate.by_hand("DELETE", "/nodes/euclid/qemu/802", &[]);
    let _daemon = estate.daemon();
    let incident =
        estate.until_status("an incident", |status| status["incident"].is_string())["incident"].clone();
    let lost = labelled.replace("overrides: {", "overrides: {ctrl-03: {state: lost}, ");
    estate.until_applied(
        &estate.push(&format!("{lost}  recover: {{incident: {incident}, snapshot: {snapshot}}}\n")),
    );
    let etcd = &estate.status()["etcd"];
    assert!(etcd["members"] == 2 && etcd["healthy"] == 2, "{etcd}");
    assert_eq!(estate.writes_since(0, "Bootstrap recover").len(), 1);
}

#[test]
fn an_address_that_only_the_record_gives_is_sent_no_config() {
    let mut spec = spec(1, 1);
    spec["nodes"]["work-01"]["address"] = json!("dhcp");
    let estate = built(&spec);
    let (record, elsewhere) = (estate.record(), estate.address(99));
    let disk =
        format!("local-lvm:0,import-from=local:import/{}", record["images"]["abel"][0].as_str().unwrap());
    let lookalike = [
        ("vmid", "900"),
        ("smbios1", &estate.vm_uuid("work-01")),
        ("cpu", "host"),
        ("memory", "2048"),
        ("scsihw", "virtio-scsi-single"),
        ("scsi0", &disk),
        ("boot", "order=scsi0"),
        ("net0", "virtio,bridge=vmbr0"),
        ("ide2", "local-lvm:cloudinit"),
        ("ipconfig0", &format!("ip={elsewhere}/24")),
    ];
    estate.by_hand("POST", "/nodes/abel/qemu", &lookalike);
    estate.by_hand("POST", "/nodes/abel/qemu/900/status/start", &[]);
    until("it to wait for a config", || TcpStream::connect((elsewhere.as_str(), 50000)).ok());

    estate.edit_record(|record| record["nodes"]["work-01"]["address"] = json!(elsewhere));
    let start = estate.now();
    estate.once().exits(0);
    assert_eq!(estate.since(start, "write"), NOBODY);
    assert_eq!(estate.record()["nodes"], record["nodes"]);
}
