//! Taking over clusters that quorate did not build.

mod by_hand;

use std::fs;
use std::process::Command;

use quorate_clients::secrets::{Keyring, generate_identity};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use self::by_hand::{Cluster, Node};
use crate::harness::{Estate, Output, assert_says, run};
use crate::manifest::NOBODY;
use crate::person::plan;
use crate::rolled::{assert_quiet, assert_rolled};
use crate::secrets::files_under;
use crate::skip;

const MANIFEST: &str = "clusters/prod/cluster.yaml";
const NAMED: &str = "machine: {network: {hostname: NAME}}";
const NAMED_IN_A_DOCUMENT: &str = "{apiVersion: v1alpha1, kind: HostnameConfig, auto: 'off', hostname: NAME}";
const TOPOLOGY: &str =
    "machine: {nodeLabels: {topology.kubernetes.io/region: homelab, topology.kubernetes.io/zone: HOST}}";
const OWN_CNI: &str = "
cluster:
  allowSchedulingOnControlPlanes: true
  network: {cni: {name: none}}
  proxy: {disabled: true}
  extraManifests: [https://example.com/gateway-classes.yaml]
  inlineManifests:
    - name: cilium
      contents: |
        apiVersion: apps/v1
        kind: DaemonSet
        metadata: {name: cilium, namespace: kube-system}
";
const GRAPHICS: &str = "mapping=iGPU,pcie=1,rombar=1,x-vga=0";
const PASSWORD: &str = "correct-horse-battery";

fn import(estate: &Estate, flags: &[&str]) -> Output {
    let talosconfig = estate.scratch("talosconfig");
    estate
        .quorate(&[&["import", "--talosconfig", talosconfig.to_str().unwrap(), "--out", "."], flags].concat())
}

fn read(estate: &Estate, path: &str) -> String {
    fs::read_to_string(estate.clone_dir().join(path)).unwrap()
}

fn edit(estate: &Estate, from: &str, to: &str) {
    let manifest = read(estate, MANIFEST);
    assert_says(&manifest, &[from]);
    estate.write(MANIFEST, &manifest.replace(from, to));
    estate.push_all();
}

fn spec(estate: &Estate) -> Value {
    serde_yaml::from_str::<Value>(&read(estate, MANIFEST)).unwrap()["spec"].take()
}

/// Imports it, and sees that nothing is written until the mode changes, and then only the marks. Gives the manifest as it was written.
#[track_caller]
fn assert_is_adopted_as_it_is(estate: &Estate, nodes: &[&str], flags: &[&str]) -> String {
    let (start, before) = (estate.now(), Vec::from_iter(nodes.iter().map(|name| estate.vm(name))));
    assert_says(&import(estate, flags).exits(0).stdout, &["adopting it writes only the VMs' marks"]);
    let written = read(estate, MANIFEST);
    estate.quorate(&["validate"]).exits(0);
    estate.push_all();
    let plan = plan(estate);
    let steps = plan["steps"].as_array().unwrap().iter().filter(|step| !step["node"].is_null());
    let changes = Value::from_iter(steps.map(|step| json!([step["node"], step["changes"]])));
    assert_eq!(
        changes,
        Value::from_iter(nodes.iter().map(|name| json!([name, ["adopt the VM"]]))),
        "{plan:#}"
    );
    estate.once().exits(2);
    assert_eq!(estate.events()[start..], []);
    assert_eq!(estate.status_file("clusters/prod/secrets.age"), None);

    edit(estate, "mode: observe", "mode: apply");
    estate.once().exits(0);
    for event in estate.events()[start..].iter().filter(|event| event.kind != "snapshot") {
        assert!(event.kind == "write" && event.detail.ends_with("/config"), "{event:?}");
    }
    for (name, mut was) in nodes.iter().zip(before) {
        let mut vm = estate.vm(name);
        assert_says(vm["config"]["description"].take().as_str().unwrap(), &["Talos", "<!-- quorate"]);
        assert_eq!(
            vm["config"]["tags"].take().as_str().unwrap().replace(";quorate", ""),
            was["config"]["tags"].take()
        );
        was["config"]["description"].take();
        assert_eq!(vm, was);
    }
    edit(estate, "adopt: true", "adopt: false");
    estate.once().exits(0);
    assert_quiet(estate);
    written
}

#[track_caller]
fn assert_rolls(estate: &Estate, nodes: &[&str], from: &str, to: &str) {
    let start = estate.now();
    edit(estate, from, to);
    estate.once().exits(0);
    assert_rolled(estate, start, nodes, to);
}

/// The estate of a well-known guide to Talos on Proxmox with OpenTofu.
fn made_by_opentofu(hostname: &str) -> [Node; 4] {
    let node = |name, host, vmid| Node::new(name, host, vmid).patched(hostname).patched(TOPOLOGY);
    [
        node("ctrl-00", "abel", 100).patched(OWN_CNI).with("cores", "8"),
        node("ctrl-01", "euclid", 101).patched(OWN_CNI).with("hostpci0", GRAPHICS),
        node("ctrl-02", "cantor", 102).patched(OWN_CNI),
        node("work-00", "abel", 110).with("cores", "8").with("hostpci0", GRAPHICS),
    ]
}

#[test]
fn a_cluster_of_contract_1_7_is_adopted_with_no_restart_and_then_upgraded() {
    let nodes = made_by_opentofu(NAMED);
    let Some(Cluster { estate, .. }) = Cluster::build("v1.7.5", "v1.7", "1.30.3", 100, &nodes) else {
        return;
    };
    let names = nodes.map(|node| node.name);
    let written = assert_is_adopted_as_it_is(&estate, &names, &[]);
    let tidy =
        include_str!("import/opentofu.yaml").replace("127.77.1.", estate.address(0).trim_end_matches('0'));
    assert_eq!(written, tidy);
    assert_rolls(&estate, &names, "v1.7.5", "v1.7.6");
}

#[test]
fn a_cluster_of_contract_1_12_is_adopted_with_no_restart_and_then_upgraded() {
    let nodes = made_by_opentofu(NAMED_IN_A_DOCUMENT);
    let Some(Cluster { estate, .. }) = Cluster::build("v1.12.5", "v1.12", "1.34.3", 100, &nodes) else {
        return;
    };
    let names = nodes.map(|node| node.name);
    assert_is_adopted_as_it_is(&estate, &names, &[]);
    assert_eq!(spec(&estate)["talos"]["contract"], "v1.12");
    assert_rolls(&estate, &names, "v1.12.5", "v1.12.6");
}

#[test]
fn nodes_keep_their_own_patches_schematics_and_platforms() {
    let Some(sops) = skip::tool("sops") else { return };
    let link = |last: u8, more: &str| {
        format!(
            "machine: {{network: {{interfaces: [{{deviceSelector: {{physical: true}}, addresses: [SUBNET.{last}/24], \
             routes: [{{network: 0.0.0.0/0, gateway: SUBNET.1}}]{more}}}]}}}}"
        )
    };
    let control_plane = |name, host, vmid| {
        let exempt = "cluster: {apiServer: {admissionControl: [{name: PodSecurity, configuration: \
                      {exemptions: {namespaces: [storage]}}}]}}";
        Node::new(name, host, vmid).patched(&link(vmid, ", vip: {ip: SUBNET.99}")).patched(exempt)
    };
    let login = format!(
        "machine: {{registries: {{config: {{r.example.com: {{auth: {{username: me, password: {PASSWORD}}}}}}}}}}}"
    );
    let script = "machine: {files: [{path: /var/a, op: create, permissions: 0o644, content: \"a\\nb\"}]}";
    let storage = "customization: {systemExtensions: {officialExtensions: [siderolabs/iscsi-tools, siderolabs/qemu-guest-agent]}}";
    let with_arguments = "customization: {extraKernelArgs: [quiet], systemExtensions: {officialExtensions: [siderolabs/qemu-guest-agent]}}";
    let nodes = [
        control_plane("ctrl-00", "abel", 100).patched(&login),
        control_plane("ctrl-01", "euclid", 101).patched(script).with("memory", "6144"),
        control_plane("ctrl-02", "cantor", 102)
            .patched("{apiVersion: v1alpha1, kind: KmsgLogConfig, name: far, url: 'tcp://192.0.2.5:6050'}"),
        Node { schematic: storage, ..Node::new("work-00", "abel", 110) }
            .patched("machine: {sysctls: {vm.nr_hugepages: '1024'}, nodeLabels: {example.com/disk: fast}}")
            .with("net1", "virtio=BC:24:11:00:00:01,bridge=vmbr1,tag=40")
            .with("scsi1", "local-zfs:8"),
        // Installed from the usual ISO, with the defaults of Proxmox's own form.
        Node { schematic: with_arguments, platform: "metal", ..Node::new("work-01", "euclid", 111) }
            .with("ide2", "")
            .with("ipconfig0", "")
            .with("balloon", "")
            .with("machine", "")
            .with("onboot", "")
            .with("cpu", "x86-64-v2-AES")
            .with("boot", "order=scsi0;net0"),
    ]
    .map(|node| node.patched(NAMED).patched("machine: {time: {servers: [192.0.2.123]}}"));
    let Some(cluster) = Cluster::build("v1.12.5", "v1.9", "1.34.3", 99, &nodes) else { return };
    let (estate, names) = (&cluster.estate, nodes.map(|node| node.name));
    let own_key = estate.scratch("own.key");
    fs::write(&own_key, generate_identity().expose_secret()).unwrap();
    assert_is_adopted_as_it_is(
        estate,
        &names,
        &["--recipient", Keyring::load(&own_key, &[]).unwrap().public_key()],
    );

    let patch = |name: &str| read(estate, &format!("clusters/prod/patches/{name}.yaml"));
    assert_says(&patch("all"), &["192.0.2.123"]);
    assert_says(&patch("controlplane"), &["${node.address}/24", "storage"]);
    assert!(!patch("controlplane").contains("kube-system"), "only what a list has gained");
    assert_says(&patch("nodes/work-00"), &["vm.nr_hugepages"]);
    let opened = |path: &str| {
        let mut command = Command::new(&sops);
        command
            .env_clear()
            .env("SOPS_AGE_KEY_FILE", &own_key)
            .current_dir(estate.clone_dir().join("clusters/prod"));
        serde_yaml::from_str::<Value>(&run(command.args(["decrypt", path])).exits(0).stdout).unwrap()
    };
    let bundle: Value = serde_yaml::from_slice(&fs::read(estate.scratch("secrets.yaml")).unwrap()).unwrap();
    assert_eq!(opened("secrets.sops.yaml")["certs"]["os"], bundle["certs"]["os"]);
    assert_eq!(opened("patches/nodes/ctrl-01.sops.yaml")["machine"]["files"][0]["permissions"], 0o644);
    assert_says(&opened("patches/nodes/ctrl-00.sops.yaml").to_string(), &[PASSWORD]);
    let written = String::from_iter(files_under(&estate.clone_dir().join("clusters")));
    for secret in [
        PASSWORD,
        bundle["trustdinfo"]["token"].as_str().unwrap(),
        bundle["certs"]["os"]["key"].as_str().unwrap(),
    ] {
        assert!(!written.contains(secret));
    }

    let images =
        || names.map(|name| estate.node(name)).map(|node| json!([node["schematic"], node["platform"]]));
    let before = images();
    assert_rolls(estate, &names, "v1.12.5", "v1.12.6");
    assert_eq!(images(), before);
    assert_eq!(before[4][1], "metal");

    let start = estate.now();
    edit(estate, "vmid: 111", "vmid: 111\n      generation: 1");
    assert_says(&estate.once().exits(2).stdout, &["no cloud-init drive", "qm set 111 --ide2"]);
    assert_eq!(estate.events()[start..], []);
}

#[test]
fn a_node_on_the_stock_image_with_a_lease_and_a_plain_disk_keeps_them() {
    let plain =
        Node { schematic: "customization: {}", disk: "backup=1", ..Node::new("work-01", "euclid", 111) };
    let nodes = [
        Node::new("ctrl-00", "abel", 100),
        Node::new("work-00", "abel", 110),
        plain.with("agent", "").with("ipconfig0", "ip=dhcp"),
    ]
    .map(|node| node.patched(NAMED));
    let Some(Cluster { estate, .. }) = Cluster::build("v1.12.5", "v1.11", "1.34.3", 100, &nodes) else {
        return;
    };
    let (names, stock) = (nodes.map(|node| node.name), estate.node("work-01")["schematic"].take());
    assert_is_adopted_as_it_is(&estate, &names, &[]);
    assert_rolls(&estate, &names, "v1.12.5", "v1.12.6");
    assert_eq!(estate.node("work-01")["schematic"], stock);
    assert_eq!(estate.vm("work-01")["config"]["ipconfig0"], "ip=dhcp");

    let (start, mut manifest) = (estate.now(), json!({"spec": spec(&estate)}));
    let mut push = |change: fn(&mut Value)| {
        change(&mut manifest["spec"]["nodes"]["work-01"]);
        let head = "apiVersion: quorate/v1\nkind: Cluster\nmetadata: {name: prod}\n";
        estate.write(MANIFEST, &format!("{head}{}", serde_yaml::to_string(&manifest).unwrap()));
        estate.push_all();
    };
    push(|node| node["generation"] = 1.into());
    assert_says(&estate.once().exits(2).stdout, &["`ipconfig0: unmanaged`", "remove that key"]);
    assert_eq!(estate.events()[start..], []);
    push(|node| drop(node["proxmox"].as_object_mut().unwrap().remove("ipconfig0")));
    estate.once().exits(0);
    assert_eq!(estate.since(start, "down"), ["work-01"]);
}

#[test]
fn no_turn_comes_before_the_last_adoption_or_takes_a_nodes_network_or_data() {
    let nodes = [
        Node::new("ctrl-00", "abel", 100),
        Node::new("work-00", "abel", 110).with("net0", "e1000=BC:24:11:00:00:02,bridge=vmbr0"),
        Node::new("work-01", "euclid", 111)
            .with("virtio0", "local-zfs:0,import-from=local:import/talos-111.qcow2")
            .with("scsi0", "local-zfs:8")
            .with("boot", "order=virtio0"),
        Node::new("work-02", "cantor", 112).with("net0", "virtio=BC:24:11:00:00:03,bridge=vmbr0,tag=40"),
    ]
    .map(|node| node.patched(NAMED));
    let Some(Cluster { estate, .. }) = Cluster::build("v1.12.5", "v1.11", "1.34.3", 100, &nodes) else {
        return;
    };
    assert_says(
        &import(&estate, &[]).exits(0).stdout,
        &[
            "work-01: its boot disk is not scsi0",
            "work-02: its NIC is not as `network` says (net0 tag 40 -> none)",
        ],
    );
    let rename = |name| estate.by_hand("PUT", "/nodes/euclid/qemu/111/config", &[("name", name)]);
    rename("talos-worker");
    let start = estate.now();
    edit(&estate, "mode: observe", "mode: apply");
    estate.once().exits(2);
    assert_says(estate.vm("work-00")["config"]["description"].as_str().unwrap(), &["<!-- quorate"]);
    assert_eq!(estate.since(start, "down"), NOBODY);

    rename("work-01");
    estate.once().exits(2);
    assert_eq!(estate.since(start, "down"), ["work-00"]);
    assert_says(estate.vm("work-02")["config"]["net0"].as_str().unwrap(), &["tag=40"]);
    assert_eq!(estate.vm("work-02")["pending"], json!({}));

    let start = estate.now();
    edit(&estate, "vmid: 111", "vmid: 111\n      generation: 1");
    assert_says(&estate.once().exits(2).stdout, &["boots from virtio0", "may hold data"]);
    assert_eq!(estate.events()[start..], []);
}

#[test]
fn what_no_manifest_can_say_is_listed_and_planned_before_anything_is_written() {
    let nodes = [
        Node::new("ctrl-00", "abel", 100),
        Node::new("work-00", "abel", 110).with("net0", "e1000=BC:24:11:00:00:02,bridge=vmbr0").patched(NAMED),
        Node::new("work-01", "euclid", 111).patched(NAMED),
        Node::new("work-02", "euclid", 112).patched(NAMED),
    ];
    let Some(cluster) = Cluster::build("v1.12.5", "v1.11", "1.34.3", 100, &nodes) else { return };
    let estate = &cluster.estate;
    estate.by_hand("PUT", "/nodes/euclid/qemu/111/config", &[("name", "talos-worker")]);
    // To the site, it is now some other machine.
    estate.by_hand(
        "PUT",
        "/access/acl",
        &[("path", "/vms/112"), ("roles", "NoAccess"), ("users", "quorate@pve")],
    );
    let start = estate.now();
    assert_says(
        &import(estate, &[]).exits(0).stdout,
        &[
            "work-01: its VM is adopted only under the node's name; run `qm set 111 --name work-01`",
            "restarts the node:\n  work-00: VM setting: net0 model e1000 -> virtio",
            "ctrl-00: machine config: no patch can keep machine.network.hostname",
            "work-02: no VM that the token may see",
        ],
    );
    assert_eq!(spec(estate)["nodes"]["work-02"]["external"], true);
    let plan = estate.quorate(&["plan", "."]).exits(2).stdout;
    assert_says(
        &plan,
        &["3 nodes to adopt, 1 restart", "e1000 -> virtio", "machine.network.hostname", "another name"],
    );
    assert_says(&import(estate, &[]).exits(1).stderr, &["exists already"]);

    // Other secrets prove nothing, and none at all must not be made up for a cluster that has its own.
    edit(estate, "mode: observe", "mode: apply");
    edit(estate, "secrets: secrets.sops.yaml", "");
    assert_says(&estate.once().exits(2).stdout, &["adopted only with its secrets"]);
    cluster.talosctl("gen secrets --output-file other.yaml").exits(0);
    let other = serde_yaml::from_slice(&fs::read(estate.scratch("other.yaml")).unwrap()).unwrap();
    let keyring = Keyring::load(&estate.file("age.key"), &[]).unwrap();
    let sealed = quorate_clients::sops::encrypt(&keyring, &[other], jiff::Timestamp::now()).unwrap();
    estate.write("clusters/prod/other.sops.yaml", &sealed);
    edit(estate, "contract: v1.11", "contract: v1.11\n    secrets: other.sops.yaml");
    assert_says(
        &estate.once().exits(2).stdout,
        &["no control plane that runs etcd answers to talos.secrets"],
    );
    assert_eq!(estate.events()[start..], []);
    assert_eq!(estate.status_file("clusters/prod/record.yaml"), None);

    estate.fault("crash", "work-00");
    let elsewhere = ["--name", "again"];
    assert_says(&import(estate, &elsewhere).exits(1).stderr, &["work-00", "does not answer", "--without"]);
    assert!(!estate.clone_dir().join("clusters/again").exists());
    import(estate, &[&elsewhere[..], &["--without", "work-00"]].concat()).exits(0);
}

#[test]
fn a_file_that_is_no_talosconfig_and_a_cluster_that_is_ours_already_are_refused() {
    let estate = Estate::built(crate::harness::ONE_NODE);
    let with = |text: &str, flags: &[&str]| {
        fs::write(estate.scratch("talosconfig"), text).unwrap();
        import(&estate, flags).exits(1).stderr
    };
    let [talosconfig, kubeconfig] =
        ["talosconfig", "kubeconfig"].map(|kind| estate.quorate(&[kind, "prod"]).exits(0).stdout);
    assert_says(&with(&kubeconfig, &[]), &["it is no talosconfig"]);
    assert_says(&with("context: [", &[]), &["not valid YAML"]);
    assert_says(&with("{context: a, contexts: {a: {auth: {siderov1: {}}}}}", &[]), &["Omni"]);
    assert_says(&with(&talosconfig, &["--context", "dev"]), &["no context `dev`", "one of: prod"]);
    assert_says(
        &with(&talosconfig, &["--endpoint", &estate.address(77)]),
        &["no control plane gives its config"],
    );
    let from_windows = format!("\u{feff}{}", talosconfig.replace('\n', "\r\n"));
    assert_says(&with(&from_windows, &[]), &["the agent homelab manages its VM"]);
    assert_eq!(estate.git(&["status", "--porcelain"]), "");
}

#[test]
fn a_cluster_that_is_partly_adopted_is_no_incident_and_no_node_is_taken_for_a_new_one() {
    let nodes = made_by_opentofu(NAMED);
    let Some(Cluster { estate, .. }) = Cluster::build("v1.12.5", "v1.11", "1.34.3", 100, &nodes) else {
        return;
    };
    import(&estate, &[]).exits(0);
    let rename = |ending: &str| {
        for Node { name, host, vmid, .. } in &nodes[1..3] {
            estate.by_hand(
                "PUT",
                &format!("/nodes/{host}/qemu/{vmid}/config"),
                &[("name", &format!("{name}{ending}"))],
            );
        }
    };
    let api_servers = [100, 101, 102].map(|last| format!("{}:6443", estate.address(last)));
    rename("-old");
    api_servers.iter().for_each(|server| estate.fault("cut", server));
    let (start, _daemon) = (estate.now(), estate.daemon());
    edit(&estate, "mode: observe", "mode: apply");
    let status = estate.until_status("the first mark", |status| {
        let is_held = |node: &str| {
            status["holds"].as_array().is_some_and(|holds| holds.iter().any(|it| it["node"] == node))
        };
        status["etcd"]["members"] == 1 && ["ctrl-01", "ctrl-02", "work-00"].into_iter().all(is_held)
    });
    assert!(!status.to_string().contains("incident"), "{status:#}");
    assert_eq!(estate.vm("work-00")["config"]["description"], "Talos");

    rename("");
    api_servers.iter().for_each(|server| estate.heal("cut", server));
    estate.until_status("the adoption", |status| status["phase"] == "Ready");
    assert!(estate.events()[start..].iter().all(|event| event.kind != "down"));
}
