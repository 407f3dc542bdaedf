//! The Harvester site, driven with the real kubectl as a person would.

use quorate_lab::journal::EventKind;
use quorate_lab::{Fault, HarvesterSettings, HarvesterState, Programs};
use serde_json::{Value, json};

use crate::skip;
use crate::support::{read, reference};
use crate::yard::{Said, UBUNTU, Yard, assert_has};

const VIP: &str = "n110";
const SERVER: &str = "n111";
const WORKER: &str = "n121";
const CLAIMS: &str = "harvesterhci.io/volumeClaimTemplates";
const SUBRESOURCES: &str = "/k8s/clusters/local/apis/subresources.kubevirt.io/v1";

struct Edge(Yard);

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn image(name: &str, checksum: &str) -> Value {
    let spec = json!({"displayName": name, "sourceType": "download", "url": UBUNTU, "checksum": checksum});
    object("harvesterhci.io/v1beta1", "VirtualMachineImage", name, spec)
}

fn claims(node: &str, class: &str, size: &str) -> String {
    let spec = json!({
        "accessModes": ["ReadWriteMany"], "volumeMode": "Block", "storageClassName": class,
        "resources": {"requests": {"storage": size}},
    });
    json!([{"metadata": {"name": format!("{node}-root")}, "spec": spec}]).to_string()
}

fn machine(node: &str, class: &str) -> Value {
    let (secret, labels) = (json!({"name": node}), json!({"app": "demo", "node": node}));
    let apart =
        json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "demo"}}});
    let template = json!({
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}},
        "domain": {
            "cpu": {"cores": 2},
            "resources": {"limits": {"cpu": "2", "memory": "4Gi"}},
            "devices": {
                "disks": [{"name": "init", "disk": {}}, {"name": "root", "bootOrder": 1, "disk": {}}],
                "interfaces": [{"name": "nic0", "bridge": {}}],
            },
        },
        "networks": [{"name": "nic0", "multus": {"networkName": "default/host"}}],
        "volumes": [
            {"name": "root", "persistentVolumeClaim": {"claimName": format!("{node}-root")}},
            {"name": "init", "cloudInitNoCloud": {"secretRef": secret, "networkDataSecretRef": secret}},
        ],
    });
    let spec = json!({"runStrategy": "RerunOnFailure", "template": {"metadata": {"labels": labels}, "spec": template}});
    let mut vm = object("kubevirt.io/v1", "VirtualMachine", node, spec);
    vm["metadata"]["labels"] = json!({"tag.harvesterhci.io/quorate": "true"});
    vm["metadata"]["annotations"] = json!({CLAIMS: claims(node, class, "10Gi")});
    vm
}

impl Edge {
    async fn run(&self, kubeconfig: &str, line: &str, input: &Value) -> Said {
        let words: Vec<_> = ["--kubeconfig", kubeconfig].into_iter().chain(line.split(' ')).collect();
        self.0.run("kubectl", &words, &if input.is_null() { String::new() } else { input.to_string() }).await
    }

    async fn agent(&self, line: &str) -> Said {
        self.run("edge.yaml", line, &Value::Null).await
    }

    async fn admin(&self, line: &str) -> Said {
        self.run("edge-admin.yaml", line, &Value::Null).await
    }

    async fn create(&self, object: &Value) -> Said {
        self.run("edge.yaml", "create --validate=warn -f -", object).await
    }

    async fn patch(&self, what: &str, patch: Value) -> Said {
        self.agent(&format!("patch {what} --type merge -p {patch}")).await
    }

    async fn power(&self, kubeconfig: &str, verb: &str) -> Said {
        let line =
            format!("replace --raw {SUBRESOURCES}/namespaces/default/virtualmachines/{WORKER}/{verb} -f -");
        self.run(kubeconfig, &line, &json!({})).await
    }

    async fn get(&self, what: &str, path: &str) -> String {
        self.admin(&format!("get {what} -o jsonpath={{{path}}}")).await.unwrap_or_default()
    }

    async fn until(&self, what: &str, path: &str, wanted: &str) {
        let is_so = async || {
            self.admin(&format!("get {what} -o jsonpath={{{path}}}")).await.is_ok_and(|said| said == wanted)
        };
        self.0.eventually(&format!("{what} {path}: {wanted}"), is_so).await;
    }

    async fn until_condition(&self, what: &str, kind: &str, wanted: &str) {
        self.until(what, &format!(".status.conditions[?(@.type=='{kind}')].status"), wanted).await;
    }

    async fn until_booted(&self, boots: u32) {
        self.0.until("a boot", || self.0.node(WORKER).boots == boots && self.0.node(WORKER).ready).await;
    }

    /// cloud-init alone makes it a node: the worker knows only the load balancer's address.
    async fn add_node(&self, node: &str, class: &str) {
        let (vip, kind) = (self.0.address(VIP), if node == SERVER { "server" } else { "agent" });
        let own =
            if node == SERVER { format!("tls-san: [{vip}]") } else { format!("server: https://{vip}:9345") };
        let user = json!({
            "packages": ["qemu-guest-agent"],
            "write_files": [{"path": "/etc/rancher/rke2/config.yaml", "content": format!("token: secret\n{own}")}],
            "runcmd": [
                "systemctl start qemu-guest-agent",
                "curl -sfL -o /tmp/install.sh https://get.rke2.io",
                format!("env INSTALL_RKE2_VERSION=v1.34.3+rke2r1 INSTALL_RKE2_TYPE={kind} sh /tmp/install.sh"),
                format!("systemctl enable --now --no-block rke2-{kind}"),
            ],
        });
        let address = format!("{}/24", self.0.address(node));
        let network = json!({"version": 2, "ethernets": {"enp1s0": {"addresses": [address]}}});
        let data = json!({"userdata": format!("#cloud-config\n{user}"), "networkdata": network.to_string()});
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": node}, "stringData": data});
        self.create(&machine(node, class)).await.unwrap();
        self.create(&secret).await.unwrap();
        self.until(&format!("vmi {node}"), ".status.interfaces[0].ipAddress", &self.0.address(node)).await;
    }

    /// The violations since the last call.
    #[track_caller]
    fn expect_violations(&self, seen: &mut usize, wanted: &[&str]) {
        let mut found = self.0.violations().split_off(*seen);
        *seen += found.len();
        found.dedup();
        assert_eq!(found.len(), wanted.len(), "{found:#?}");
        found.iter().zip(wanted).for_each(|(found, wanted)| assert_has(found, wanted));
    }
}

/// One site serves every step, since it is six servers.
#[tokio::test]
async fn a_cluster_is_built_changed_and_destroyed_on_harvester() {
    let found = skip::tool("kubectl").and(skip::or_skip(Programs::on_path().map_err(|it| it.to_string())));
    let Some(programs) = found else { return };
    let crds = reference("crds");
    let yard = Yard::new(|settings| {
        (settings.real, settings.harvester) =
            (Some(programs), Some(HarvesterSettings { crds: crds.clone() }));
    });
    let Some(edge) = yard.await.map(Edge) else { return };
    let nodes = json!({SERVER: {}, WORKER: {}});
    edge.0.commit(json!({"distribution": "rke2", "nodes": nodes}));
    assert_has(read(&edge.0.bench.lab, "agent.yaml"), "kubeconfigFile: edge.yaml");

    let class = images_are_checked(&edge).await;
    nodes_join_through_the_load_balancer(&edge, &class).await;
    the_webhook_refuses(&edge, &class).await;
    let seen = &mut 0;
    edge.expect_violations(seen, &[]);
    a_change_waits_for_a_restart(&edge, &class).await;
    edge.expect_violations(seen, &["the power button hit a healthy node that was not cordoned"]);
    people_and_faults_are_not_the_agent(&edge).await;
    edge.expect_violations(seen, &[]);

    edge.admin(&format!("label vm {WORKER} tag.harvesterhci.io/quorate-")).await.unwrap();
    edge.agent(&format!("label vm {WORKER} tag.harvesterhci.io/quorate=true")).await.unwrap();
    edge.agent(&format!("delete vm {WORKER}")).await.unwrap();
    edge.expect_violations(seen, &["which is not the agent's", "asked to destroy the VM", "not cordoned"]);
    if crds.is_some() {
        edge.patch("lb api", json!({"spec": {"address": "x"}})).await.unwrap();
        edge.expect_violations(seen, &["spec.address"]);
    }

    edge.0.commit(json!({"distribution": "rke2", "nodes": nodes, "state": "absent"}));
    only_what_is_named_goes_with_a_vm(&edge).await;
    edge.expect_violations(seen, &[]);
    edge.0.bench.lab.stop().await;
}

async fn images_are_checked(edge: &Edge) -> String {
    edge.create(&image("noble", "")).await.unwrap();
    edge.create(&image("spoilt", "00")).await.unwrap();
    edge.until_condition("vmimage noble", "Imported", "True").await;
    edge.until_condition("vmimage spoilt", "RetryLimitExceeded", "True").await;
    edge.agent("delete vmimage spoilt").await.unwrap();
    edge.get("vmimage noble", ".status.storageClassName").await
}

async fn nodes_join_through_the_load_balancer(edge: &Edge, class: &str) {
    const GROUP: &str = "loadbalancer.harvesterhci.io/v1beta1";
    let (yard, vip) = (&edge.0, edge.0.address(VIP));
    let range =
        json!({"subnet": format!("{}.0/24", yard.bench.lab.subnet()), "rangeStart": vip, "rangeEnd": vip});
    edge.create(&object(GROUP, "IPPool", "api", json!({"ranges": [range]}))).await.unwrap();
    let listeners = [6443, 9345, 443].map(
        |port| json!({"name": format!("p{port}"), "port": port, "backendPort": port, "protocol": "TCP"}),
    );
    let spec = json!({
        "workloadType": "vm", "ipam": "pool", "ipPool": "api", "listeners": listeners,
        "backendServerSelector": {"app": ["demo"]}, "healthCheck": {"port": 6443},
    });
    let leased = json!({"ipam": "dhcp", "listeners": listeners});
    edge.create(&object(GROUP, "LoadBalancer", "leased", leased)).await.unwrap();
    edge.until("lb leased", ".status.address", &format!("{}.249", yard.bench.lab.subnet())).await;
    edge.create(&object(GROUP, "LoadBalancer", "api", spec)).await.unwrap();
    edge.until("lb api", ".status.address", &vip).await;
    edge.until_condition("lb api", "Ready", "False").await;

    edge.add_node(WORKER, class).await;
    edge.add_node(SERVER, class).await;
    edge.until_booted(1).await;
    assert_eq!(edge.get("vmi", ".items[*].status.nodeName").await, "edge-2 edge-1");
    edge.until_condition("lb api", "Ready", "True").await;
    let file = yard.bench.lab.on_guest(SERVER, &["cat", "/etc/rancher/rke2/rke2.yaml"], &[]).await.unwrap();
    yard.write("guest.yaml", &String::from_utf8(file.stdout).unwrap().replace("127.0.0.1", &vip));
    // Twice, since the worker would have every other turn if it were not for the health check.
    for _ in 0..2 {
        assert_has(edge.run("guest.yaml", "get nodes", &Value::Null).await.unwrap(), WORKER);
    }
    let uuid =
        yard.bench.lab.on_guest(SERVER, &["cat", "/sys/class/dmi/id/product_uuid"], &[]).await.unwrap();
    let given = edge.get(&format!("vm {SERVER}"), ".spec.template.spec.domain.firmware.uuid").await;
    assert_eq!(String::from_utf8(uuid.stdout).unwrap().trim(), given);
}

async fn the_webhook_refuses(edge: &Edge, class: &str) {
    let (vm, shrunk) = (format!("vm {WORKER}"), claims(WORKER, class, "9Gi"));
    let mut lost = machine("n122", class);
    lost["spec"]["template"]["spec"]["networks"][0]["multus"]["networkName"] = "default/vlan10".into();
    for (said, wanted) in [
        (edge.patch(&vm, json!({"metadata": {"annotations": {CLAIMS: shrunk}}})).await, "can't be less"),
        (edge.patch(&vm, json!({"spec": {"running": true}})).await, "mutually exclusive"),
        (edge.create(&lost).await, "\"vlan10\" not found"),
        (edge.patch("vmimage noble", json!({"spec": {"url": "x"}})).await, "url cannot be modified"),
        (edge.patch("lb api", json!({"spec": {"ipam": "dhcp"}})).await, "can't change the IPAM"),
        (edge.admin("delete vmimage noble").await, "being used by volume"),
        (edge.admin(&format!("delete pvc {WORKER}-root")).await, "currently attached"),
        (edge.admin("delete ippool api").await, "before releasing"),
    ] {
        assert_has(said.unwrap_err(), wanted);
    }
}

async fn a_change_waits_for_a_restart(edge: &Edge, class: &str) {
    let (vm, domain) = (format!("vm {WORKER}"), json!({"resources": {"limits": {"memory": "6Gi"}}}));
    let change = json!({
        "metadata": {"annotations": {CLAIMS: claims(WORKER, class, "20Gi")}},
        "spec": {"template": {"spec": {"domain": domain}}},
    });
    let writes = || edge.0.bench.events(EventKind::Write).into_iter().filter(|(_, it)| it.contains("/apis/"));
    let before = writes().count();
    edge.patch(&format!("{vm} --dry-run=server"), change.clone()).await.unwrap();
    edge.patch(&vm, change).await.unwrap();
    edge.until_condition(&vm, "RestartRequired", "True").await;
    edge.until(&format!("pvc {WORKER}-root"), ".status.capacity.storage", "20Gi").await;
    assert_eq!(writes().skip(before).map(|(target, _)| target).collect::<Vec<_>>(), [WORKER]);
    assert_eq!(edge.0.node(WORKER).memory_bytes, 4 << 30);

    edge.power("edge.yaml", "restart").await.unwrap();
    edge.until_booted(2).await;
    assert_eq!(edge.0.node(WORKER).memory_bytes, 6 << 30);
    edge.until_condition(&vm, "RestartRequired", "").await;
}

async fn people_and_faults_are_not_the_agent(edge: &Edge) {
    let (lab, vm) = (&edge.0.bench.lab, format!("vm {WORKER}"));
    let strategy =
        |strategy: &str| format!("patch {vm} --type merge -p {}", json!({"spec": {"runStrategy": strategy}}));
    // It ignores the power button, and is switched off when its grace is over.
    lab.fault(Fault::Crash, WORKER).await.unwrap();
    edge.admin(&strategy("Halted")).await.unwrap();
    edge.until(&vm, ".status.printableStatus", "Stopped").await;
    assert_has(edge.power("edge.yaml", "restart").await.unwrap_err(), "Conflict");
    edge.agent(&strategy("Always")).await.unwrap();
    edge.until_booted(3).await;
    assert_eq!(edge.get(&vm, ".spec.runStrategy").await, "RerunOnFailure");

    lab.on_guest(WORKER, &["systemctl", "poweroff"], &[]).await.unwrap();
    edge.until("vmi", ".items[*].metadata.name", SERVER).await;
    edge.power("edge.yaml", "start").await.unwrap();
    edge.until_booted(4).await;

    lab.fault(Fault::HostDown, "edge-1").await.unwrap();
    edge.until(&format!("vmi {WORKER}"), ".status.nodeName", "edge-3").await;
    lab.fault(Fault::SiteDown, "edge").await.unwrap();
    assert_has(edge.agent("get vm").await.unwrap_err(), "refused");
    edge.until_booted(5).await;
    lab.heal_all().await.unwrap();
    lab.fault(Fault::Flaky, "edge").await.unwrap();
    edge.0
        .eventually("a refusal", async || edge.agent("get --raw /k8s/clusters/local/version").await.is_err())
        .await;
    lab.heal_all().await.unwrap();
}

async fn only_what_is_named_goes_with_a_vm(edge: &Edge) {
    let lab = &edge.0.bench.lab;
    edge.agent(&format!("annotate vm {SERVER} harvesterhci.io/removedPersistentVolumeClaims={SERVER}-root"))
        .await
        .unwrap();
    edge.agent(&format!("delete vm {SERVER} --cascade=foreground")).await.unwrap();
    edge.agent("delete lb api leased").await.unwrap();
    edge.agent("delete ippool api").await.unwrap();
    let left = HarvesterState {
        images: vec!["noble".into()],
        volumes: vec![format!("{WORKER}-root")],
        secrets: vec![SERVER.into(), WORKER.into()],
        ..HarvesterState::default()
    };
    edge.0.until("the leftovers", || lab.state().harvester.as_ref() == Some(&left)).await;
    assert!(lab.state().guests.node(SERVER).is_none());
    for kind in [EventKind::Create, EventKind::Destroy] {
        assert_eq!(
            edge.0.bench.events(kind).into_iter().map(|it| it.0).collect::<Vec<_>>(),
            [WORKER, SERVER]
        );
    }
}
