//! A Harvester site, on a real API server with Harvester's own schemas. Every write of the agent's asks for strict
//! validation, so a field that they lack fails this test.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::addons::support::{api, daemon, quorate, until_ready};
use crate::harness::{Estate, assert_says, run, until};
use crate::manifest::NOBODY;
use crate::real::PROGRAMS;
use crate::rolled::version_of;
use crate::skip;

const SCENARIO: &str = include_str!("scenarios/harvester.yaml");
const SERVERS: [&str; 3] = ["mgmt-cp-01", "mgmt-cp-02", "mgmt-cp-03"];
const VM: &str = "virtualmachines.kubevirt.io";
const IMAGE: &str = "virtualmachineimages.harvesterhci.io";
const BALANCER: &str = "loadbalancers.loadbalancer.harvesterhci.io";
const POOL: &str = "ippools.loadbalancer.harvesterhci.io";

#[test]
fn clusters_are_built_changed_upgraded_and_destroyed_with_nothing_left_behind() {
    if PROGRAMS.iter().chain(&["helm", "kubectl"]).any(|program| skip::tool(program).is_none()) {
        return;
    }
    let estate = Estate::real_with(&["--harvester"]);
    if skip::reference().is_some() {
        assert_eq!(facts(&estate)["harvesterSchemas"], "real");
    }
    let doctor = quorate(&estate, &["doctor"]).stdout;
    assert_says(&doctor, &["the agent may manage VMs in the namespace default", "may serve a cluster's VIP"]);
    assert_says(&quorate(&estate, &["host", "drain", "edge"]).exits(1).stderr, &["maintenance mode"]);

    let theirs = json!({
        "apiVersion": "harvesterhci.io/v1beta1",
        "kind": "VirtualMachineImage",
        "metadata": {"name": "image-x7k2p"},
        "spec": {"displayName": "noble.img", "sourceType": "download", "url": "https://images.example.com/noble-server-cloudimg-amd64.img"},
    });
    fs::write(estate.scratch("image.json"), theirs.to_string()).unwrap();
    kubectl(&estate, &["create", "--filename", estate.scratch("image.json").to_str().unwrap()]);
    kubectl(&estate, &["create", "secret", "generic", "theirs", "--from-literal=userdata=kept"]);
    let before = holdings(&estate);

    plain_vms(&estate);
    assert_eq!(holdings(&estate), before);
    the_scenario(&estate);
    assert_eq!(holdings(&estate), before);
}

fn facts(estate: &Estate) -> Value {
    serde_json::from_slice(&fs::read(estate.file("lab.json")).unwrap()).unwrap()
}

/// As Harvester's administrator.
#[track_caller]
fn kubectl(estate: &Estate, arguments: &[&str]) -> String {
    let mut kubectl = Command::new("kubectl");
    kubectl.env("HOME", estate.scratch("home")).arg("--kubeconfig").arg(estate.file("edge-admin.yaml"));
    run(kubectl.args(["--namespace", "default"]).args(arguments)).exits(0).stdout
}

fn get(estate: &Estate, what: &[&str]) -> Value {
    serde_json::from_str(&kubectl(estate, &[&["get", "--output=json"], what].concat())).unwrap()
}

fn holdings(estate: &Estate) -> String {
    kubectl(estate, &["get", "--output=name", &[VM, IMAGE, BALANCER, POOL, "pvc", "secrets"].join(",")])
}

fn moves(estate: &Estate, start: usize) -> Vec<String> {
    let moves =
        estate.events().into_iter().skip(start).filter(|event| ["down", "up"].contains(&&*event.kind));
    moves.map(|event| format!("{} {}", event.kind, event.target)).collect()
}

/// The claim of each of a VM's disks.
fn claims(vm: &Value) -> Vec<String> {
    let volumes = vm["spec"]["template"]["spec"]["volumes"].as_array().unwrap().iter();
    volumes
        .filter_map(|volume| Some(volume["persistentVolumeClaim"]["claimName"].as_str()?.to_owned()))
        .collect()
}

fn plain_vms(estate: &Estate) {
    let mut spec = json!({
        "site": "edge",
        "distribution": "none",
        "image": {"name": "noble.img"},
        "guest": {"sshPort": 2222},
        "network": {"subnet": "127.77.1.0/24", "gateway": "127.77.1.1", "bridge": "default/host"},
        "rollout": {"startAfter": "1s"},
        "nodes": {
            "one": {"role": "worker", "address": "127.77.1.41", "disks": {"data": "2GiB"}},
            // Until this is put right it boots, and cannot be reached.
            "two": {"role": "worker", "address": "127.77.1.42", "guest": {"sshPort": 2223}},
        },
    });
    let moved_by = |spec: &Value| {
        let start = estate.now();
        estate.apply(spec).exits(0);
        moves(estate, start)
    };
    let limits =
        |name| get(estate, &[VM, name])["spec"]["template"]["spec"]["domain"]["resources"]["limits"].take();

    let mut mistaken = spec.clone();
    mistaken["image"]["name"] = json!("jammy.img");
    assert_says(&estate.apply(&mistaken).exits(2).stdout, &["no image jammy.img (it has noble.img)"]);

    // Editing the Secret would not make cloud-init start over.
    estate.push_spec(&spec);
    let agent = estate.daemon();
    until("two to boot", || estate.node("two")["boots"].as_u64().filter(|boots| *boots > 0));
    spec["nodes"]["two"]["guest"] = json!({});
    estate.until_applied(&estate.push_spec(&spec));
    assert_eq!(agent.terminate(), Some(0));
    estate.once().exits(0);
    assert_eq!(estate.truth()["harvester"]["secrets"].to_string().matches("-seed").count(), 2);

    // What disturbs nobody restarts nobody.
    let disks = claims(&get(estate, &[VM, "one"]));
    let secret =
        get(estate, &["secrets", "--selector=quorate/cluster=prod"])["items"][0]["metadata"]["name"].take();
    kubectl(estate, &["delete", "secret", secret.as_str().unwrap()]);
    let pending =
        json!({"spec": {"template": {"spec": {"domain": {"resources": {"limits": {"memory": "16Gi"}}}}}}});
    kubectl(estate, &["patch", VM, "one", "--type=merge", "--patch", &pending.to_string()]);
    spec["nodes"]["one"]["disks"]["data"] = json!("3GiB");
    assert_eq!(moved_by(&spec), NOBODY);
    assert_eq!(limits("one")["memory"], "4Gi");
    get(estate, &["secret", secret.as_str().unwrap()]);
    let size = || get(estate, &["pvc", &disks[1]])["spec"]["resources"]["requests"]["storage"].take();
    until("the disk to grow", || (size() == "3Gi").then_some(()));

    // New hardware takes one boot, and one node at a time.
    spec["defaults"] = json!({"cores": 3, "memory": "2GiB"});
    spec["nodes"]["two"]["disks"] = json!({"scratch": {"size": "1GiB", "retain": false}});
    spec["nodes"]["two"]["nics"] = json!([{"bridge": "default/host"}]);
    assert_eq!(moved_by(&spec), ["down one", "up one", "down two", "up two"]);
    assert_eq!(limits("two"), json!({"cpu": "3", "memory": "2Gi"}));
    assert_eq!(claims(&get(estate, &[VM, "two"])).len(), 2);

    // A VM that its guest switched off is started again, and one that the manifest stops is not.
    let start = estate.now();
    estate.on_guest("one", &["systemctl", "poweroff"]);
    estate.until_event(start, "down", "one");
    spec["nodes"]["two"]["state"] = json!("stopped");
    let (commit, agent) = (estate.push_spec(&spec), estate.daemon());
    estate.until_applied(&commit);
    assert_eq!(agent.terminate(), Some(0));
    let mut moved = moves(estate, start);
    moved.sort();
    assert_eq!(moved, ["down one", "down two", "up one"]);

    // A SHA-256 is never skipped, though Harvester knows only SHA-512.
    let mirror = facts(estate)["images"].as_str().unwrap().trim_end_matches('/').to_owned();
    let url = format!("{mirror}/noble-server-cloudimg-amd64.img");
    let apply_trusting_the_mirror = |spec: &Value| {
        estate.push_spec(spec);
        let mut once = estate.command(&["run", "--once", "--timeout", "4m"]);
        run(once.env("SSL_CERT_FILE", estate.file("factory-ca.pem")))
    };
    spec["image"] = json!({"url": url, "sha256": "ab".repeat(32)});
    spec["nodes"]["one"]["generation"] = json!(1);
    assert_says(
        &apply_trusting_the_mirror(&spec).exits(2).stdout,
        &["has the SHA-256", "not the manifest's"],
    );
    spec["image"] = json!({"url": url, "checksumUrl": format!("{mirror}/SHA256SUMS")});
    spec["nodes"]["two"]["state"] = json!("absent");
    apply_trusting_the_mirror(&spec).exits(0);
    let ours = get(estate, &[IMAGE, "--selector=quorate/cluster=prod"]);
    assert_eq!(
        ours["items"][0]["spec"]["checksum"].as_str().unwrap().len(),
        128,
        "and the import checked it"
    );
    let mut rebuilt = claims(&get(estate, &[VM, "one"]));
    assert!(
        rebuilt[0] != disks[0] && rebuilt[1] == disks[1],
        "a new boot disk, and the old data: {rebuilt:?}"
    );
    rebuilt.sort();
    until("the old disks to go", || (estate.truth()["harvester"]["volumes"] == json!(rebuilt)).then_some(()));

    spec["state"] = json!("absent");
    assert_says(&estate.apply(&spec).exits(2).stdout, &["would destroy its data disks (data)"]);
    spec["nodes"]["one"]["disks"]["data"] = json!({"size": "3GiB", "retain": false});
    estate.apply(&spec).exits(0);
}

fn the_scenario(estate: &Estate) {
    let mut manifest: Value = serde_yaml::from_str(SCENARIO).unwrap();
    for addon in manifest["spec"]["addons"].as_array_mut().unwrap() {
        let name = addon["name"].as_str().unwrap().to_owned();
        let chart = format!("charts/{name}");
        estate.write(
            &format!("{chart}/Chart.yaml"),
            &format!("apiVersion: v2\nname: {name}\nversion: 1.0.0\n"),
        );
        let values = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: values}\ndata: {all: '{{ toJson .Values }}'}\n";
        estate.write(&format!("{chart}/templates/values.yaml"), values);
        addon["helm"] = json!({"chart": format!("../{chart}"), "values": addon["helm"]["values"]});
    }
    let apply = |manifest: &Value| {
        estate.write("clusters/mgmt.yaml", &manifest.to_string());
        until_ready(estate, "mgmt", &estate.push_all())
    };
    let ports = || {
        let listeners = get(estate, &[BALANCER, "quorate-mgmt"])["spec"]["listeners"].take();
        Value::from_iter(listeners.as_array().unwrap().iter().map(|listener| listener["port"].clone()))
    };

    let (start, agent) = (estate.now(), daemon(estate));
    let status = apply(&manifest);
    assert_eq!(status["addons"], json!({"cert-manager": "Ready", "rancher": "Ready"}));
    assert_eq!(estate.truth()["harvester"]["vms"], json!(SERVERS));
    assert_eq!((estate.since(start, "bootstrap").len(), ports()), (1, json!([80, 443, 6443, 9345])));
    let through_the_vip = api(estate, "mgmt", 30);
    let values = through_the_vip.read("/api/v1/namespaces/cattle-system/configmaps/values");
    assert_eq!(values["data"]["all"], r#"{"hostname":"rancher.example.com"}"#);
    let daemon_sets = through_the_vip.read("/apis/apps/v1/daemonsets");
    assert!(!daemon_sets.to_string().contains("kube-vip"), "{daemon_sets:#}");

    let (start, version) = (estate.now(), "v1.35.1+rke2r1");
    manifest["spec"]["kubernetes"]["version"] = json!(version);
    manifest["spec"]["kubernetes"]["vipPorts"] = json!([443]);
    apply(&manifest);
    assert_eq!(ports(), json!([443, 6443, 9345]));
    let moved = moves(estate, start);
    let singly = |pair: &[String]| pair[0].replace("down", "up") == pair[1];
    assert!(moved.len() == 6 && moved.chunks(2).all(singly), "{moved:?}");
    for name in SERVERS {
        assert_eq!(version_of(&estate.node(name)), version);
    }
    until("nothing to be left to do", || (quorate(estate, &["plan"]).code == Some(0)).then_some(()));

    manifest["spec"]["state"] = json!("absent");
    apply(&manifest);
    until("the record to go", || estate.status_file("clusters/mgmt/record.yaml").is_none().then_some(()));
    assert_eq!(agent.terminate(), Some(0));
}
