//! One push gives a cluster with its CNI, its keys and its storage, and a rebuilt one gets the same back.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use super::support::*;
use crate::harness::{Estate, assert_says, run, until};
use crate::real::api::Api;
use crate::skip;

const MANIFEST: &str = "clusters/talos/cluster.yaml";
const LOAD_BALANCER: &str = "clusters/talos/cilium/load-balancer.yaml";
const CONFIG: &str = "/api/v1/namespaces/kube-system/configmaps/cilium-config";
const POOL: &str = "/apis/cilium.io/v2alpha1/ciliumloadbalancerippools/lan";
const POLICY: &str = "/apis/cilium.io/v2alpha1/ciliuml2announcementpolicies/lan";
const CONTROLLER: &str = "/apis/apps/v1/namespaces/csi-proxmox/deployments/controller";
const VOLUME: &str = "/api/v1/persistentvolumes/pv-test";
const DISKS: &str = "/nodes/abel/storage/local-zfs/content";

#[test]
fn the_homelab_arrives_ready_stays_so_and_is_rebuilt_with_its_key_and_its_data() {
    let Some(estate) = estate(&["helm"]) else { return };
    let charts = chart_repository(&estate);
    let manifest = write_repository(&estate, &charts);
    let commit = estate.push_all();
    let planned = quorate(&estate, &["plan"]).exits(2).stdout;
    assert_says(&planned, &["install the chart cilium 1.16.1", "install a volume of 4 GiB on abel"]);

    // The chart host hangs, and every node is built all the same.
    let agent = daemon(&estate);
    until("Helm to ask for the chart", || (charts.requests() > 0).then_some(()));
    let api = api(&estate, "talos", 100);
    let nodes = until("four nodes", || Some(items(&api, "/api/v1/nodes")).filter(|nodes| nodes.len() == 4));
    assert!(!nodes.iter().any(is_ready), "no node is Ready without a CNI");
    api.assert_lacks(POOL);
    charts.open();
    let status = until_ready(&estate, "talos", &commit);
    let names =
        ["sealedSecretsKey", "proxmoxCsiConfig", "cilium", "load-balancer", "proxmox-csi", "volumes.pv-test"];
    assert_eq!(status["addons"], names.map(|name| (name, "Ready")).into_iter().collect::<Value>());
    assert!(items(&api, "/api/v1/nodes").iter().all(is_ready));
    assert_eq!(api.read(CONFIG)["data"], json!({"cluster-name": "talos", "kube-proxy-replacement": "true"}));
    let key = sealing_key(&estate, &api);
    let token = has_its_storage(&estate, &api);

    a_crd_judges_its_objects(&estate, &api);
    drift_is_put_back(&api);
    attach_a_disk_as_the_plugin_does(&estate);
    until("the status to settle", || (quorate(&estate, &["plan"]).code == Some(0)).then_some(()));
    until_ready(&estate, "talos", &estate.push_all());
    agent.terminate();
    let (start, log, requests) = (estate.now(), estate.status_log(), charts.requests());
    for _ in 0..10 {
        quorate(&estate, &["run", "--once", "--timeout", "4m"]).exits(0);
    }
    assert_eq!(estate.events()[start..], []);
    assert_eq!((estate.status_log(), charts.requests()), (log, requests));
    assert_eq!((revisions(&api, "cilium"), revisions(&api, "proxmox-csi")), (1, 1));
    assert_eq!(api.read(CONTROLLER)["spec"]["replicas"], 2, "the chart does not set it, so it is not ours");
    assert_eq!(api.read(POOL)["metadata"]["labels"], json!({"theirs": "kept"}));

    let _agent = daemon(&estate);
    let uuid = |estate: &Estate| estate.by_hand("GET", "/nodes/abel/qemu/810/config", &[])["smbios1"].clone();
    let before = uuid(&estate);
    estate.write(MANIFEST, &manifest.replace("work-00: {", "work-00: {generation: 1, "));
    until_ready(&estate, "talos", &estate.push_all());
    assert_ne!(uuid(&estate), before);
    let attached = estate.by_hand("GET", "/nodes/abel/qemu/810/config", &[])["scsi1"].clone();
    assert_says(attached.as_str().unwrap(), &["local-zfs:vm-9999-pv-test"]);

    let start = estate.now();
    estate.write(MANIFEST, &manifest.replace("spec:\n", "spec:\n  state: absent\n"));
    until_ready(&estate, "talos", &estate.push_all());
    assert_eq!(estate.status_file("clusters/talos/secrets.age"), None);
    let alone: Vec<&str> =
        manifest.lines().filter(|line| !line.contains("vmid:") || line.contains("800")).collect();
    estate.write(MANIFEST, &alone.join("\n"));
    until_ready(&estate, "talos", &estate.push_all());
    let api = super::support::api(&estate, "talos", 100);
    assert_eq!(sealing_key(&estate, &api), key);
    has_its_storage(&estate, &api);
    let touched: Vec<_> =
        estate.events().into_iter().skip(start).filter(|it| it.detail.contains(DISKS)).collect();
    assert_eq!(touched, [], "the disk is neither deleted nor made again");

    let said = all_that_was_said(&estate);
    assert!(!said.contains(&token) && !said.contains(key.lines().nth(1).unwrap()));
}

fn is_ready(node: &Value) -> bool {
    let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
}

fn fixture() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/e2e/addons/homelab")
}

fn chart_repository(estate: &Estate) -> Web {
    let (chart, served) = (estate.scratch("cilium"), estate.scratch("served"));
    run(Command::new("cp").arg("-r").arg(fixture().join("charts/cilium")).arg(&chart)).exits(0);
    if let Some(reference) = skip::reference() {
        fs::remove_file(chart.join("crds/own.yaml")).unwrap();
        for name in
            ["cilium.io_ciliuml2announcementpolicies.yaml", "cilium.io_ciliumloadbalancerippools.yaml"]
        {
            fs::copy(reference.join("crds").join(name), chart.join("crds").join(name)).unwrap();
        }
    }
    let helm = || {
        let mut helm = Command::new("helm");
        helm.env("HOME", estate.scratch("home"));
        helm
    };
    run(helm().arg("package").arg(&chart).arg("--destination").arg(&served)).exits(0);
    run(helm().args(["repo", "index"]).arg(&served)).exits(0);
    Web::serving(&served)
}

/// Gives the manifest, which differs from the scenario only in where its two charts are.
fn write_repository(estate: &Estate, charts: &Web) -> String {
    let read = |path: &str| fs::read_to_string(fixture().join(path)).unwrap();
    let csi = ["charts/csi/Chart.yaml", "charts/csi/templates/controller.yaml"];
    for path in ["schematic.yaml", "cilium/values.yaml", "cilium/load-balancer.yaml"].into_iter().chain(csi) {
        estate.write(&format!("clusters/talos/{path}"), &read(path));
    }
    let registry = "oci://ghcr.io/sergelogvinov/charts/proxmox-csi-plugin\n        version: 0.2.12";
    let manifest =
        read("cluster.yaml").replace("https://helm.cilium.io", &charts.url).replace(registry, "charts/csi");
    assert!(!manifest.contains("https://") && !manifest.contains("oci://"));
    estate.write(MANIFEST, &manifest);
    manifest
}

/// The private key, once it is checked against what the status branch has.
fn sealing_key(estate: &Estate, api: &Api) -> String {
    let selector = "labelSelector=sealedsecrets.bitnami.com/sealed-secrets-key%3Dactive";
    let [secret] = &items(api, &format!("/api/v1/namespaces/sealed-secrets/secrets?{selector}"))[..] else {
        panic!("there is not one key")
    };
    assert_eq!(secret["type"], "kubernetes.io/tls");
    assert_eq!(Some(decoded(secret, "tls.crt")), estate.status_file("clusters/talos/sealed-secrets.crt"));
    assert_says(
        &estate.status_file("clusters/talos/sealed-secrets.age").unwrap(),
        &["BEGIN AGE ENCRYPTED FILE"],
    );
    decoded(secret, "tls.key")
}

/// Gives the CSI token's secret.
fn has_its_storage(estate: &Estate, api: &Api) -> String {
    let secret = api.read("/api/v1/namespaces/csi-proxmox/secrets/proxmox-csi-plugin");
    let config: Value = serde_yaml::from_str(&decoded(&secret, "config.yaml")).unwrap();
    let token = fs::read_to_string(estate.file("csi-token")).unwrap();
    let (id, token) = token.trim().split_once('=').unwrap();
    let url = format!("https://{}:8006/api2/json", estate.address(2));
    let cluster =
        json!({"url": url, "insecure": true, "token_id": id, "token_secret": token, "region": "homelab"});
    assert_eq!(config, json!({"clusters": [cluster]}));
    let labels = &api.read("/api/v1/namespaces/csi-proxmox")["metadata"]["labels"];
    assert_eq!(labels["pod-security.kubernetes.io/enforce"], "privileged");

    let spec = &api.read(VOLUME)["spec"];
    assert_eq!(spec["csi"]["volumeHandle"], "homelab/abel/local-zfs/vm-9999-pv-test");
    assert_eq!(
        (&spec["capacity"]["storage"], &spec["storageClassName"]),
        (&json!("4Gi"), &json!("proxmox-csi"))
    );
    let node = api.read("/api/v1/nodes/ctrl-00");
    let terms =
        spec["nodeAffinity"]["required"]["nodeSelectorTerms"][0]["matchExpressions"].as_array().unwrap();
    let matched =
        terms.iter().filter(|it| node["metadata"]["labels"][it["key"].as_str().unwrap()] == it["values"][0]);
    assert_eq!(matched.count(), 2, "the region and the zone are those of a node on abel");
    let disks = estate.by_hand("GET", DISKS, &[("vmid", "9999")]);
    let disks: Vec<_> =
        disks.as_array().unwrap().iter().map(|disk| json!([disk["volid"], disk["size"]])).collect();
    assert_eq!(disks, [json!(["local-zfs:vm-9999-pv-test", 4u64 << 30])]);
    token.to_owned()
}

fn a_crd_judges_its_objects(estate: &Estate, api: &Api) {
    let good = fs::read_to_string(fixture().join("cilium/load-balancer.yaml")).unwrap();
    estate.write(
        LOAD_BALANCER,
        &good.replace("blocks:", "cidrs:").replace("externalIPs: true", "externalIPs: false"),
    );
    estate.push_all();
    let place = format!("Held: {LOAD_BALANCER}:1: ");
    until_addon(estate, "talos", "load-balancer", &[&place, "CiliumLoadBalancerIPPool lan", ".spec.cidrs"]);
    assert_eq!(api.read(POLICY)["spec"]["externalIPs"], true, "nothing of an invalid add-on is applied");
    estate.write(LOAD_BALANCER, &good);
    until_ready(estate, "talos", &estate.push_all());
}

fn drift_is_put_back(api: &Api) {
    let blocks = api.read(POOL)["spec"]["blocks"].clone();
    let elsewhere = json!([{"start": "192.0.2.1", "stop": "192.0.2.9"}]);
    edit(api, POOL, &json!({"metadata": {"labels": {"theirs": "kept"}}, "spec": {"blocks": elsewhere}}));
    edit(api, CONFIG, &json!({"data": {"cluster-name": "other"}}));
    edit(api, CONTROLLER, &json!({"spec": {"replicas": 2}}));
    edit(api, VOLUME, &json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}}));
    let class = "/apis/storage.k8s.io/v1/storageclasses/proxmox-csi";
    [POLICY, class].into_iter().for_each(|path| delete(api, path));

    until_it_has(api, POOL, "/spec/blocks", blocks);
    until_it_has(api, CONFIG, "/data/cluster-name", "talos");
    until_it_has(api, VOLUME, "/spec/persistentVolumeReclaimPolicy", "Retain");
    until_it_has(api, POLICY, "/spec/externalIPs", true);
    until_it_has(api, class, "/metadata/annotations/meta.helm.sh~1release-name", "proxmox-csi");
    until_it_has(api, CONTROLLER, "/status/availableReplicas", 2);
}

fn attach_a_disk_as_the_plugin_does(estate: &Estate) {
    let drive = "local-zfs:vm-9999-pv-test,backup=0,iothread=1,wwn=0x5056432d49443031";
    estate.by_hand("POST", "/nodes/abel/qemu/810/config", &[("scsi1", drive)]);
}
