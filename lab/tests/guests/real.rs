//! Real etcd and Kubernetes behind the guests. etcdctl and kubectl must see what Talos and the lab report.

use quorate_lab::guests::{Actor, ClusterState, NodeFault};
use quorate_lab::journal::EventKind;
use quorate_talos_wire::PORT;
use serde_json::Value;

use crate::rig::{Rig, assert_has};

/// One cluster serves every step, since it is eight servers.
#[tokio::test]
async fn real_members_and_api_servers_follow_their_nodes() {
    let Some(rig) = Rig::real("v1.12.6").await else { return };
    rig.cluster(&["cp1", "cp2", "cp3", "w1"]).await;
    for node in ["cp1", "cp2", "cp3"] {
        until_ok(&rig, async || rig.kubectl_at(rig.address(node), "get --raw /readyz").await).await;
    }
    until_says(&rig, "get --namespace kube-system deployment coredns", "2/2").await;
    until_says(&rig, "get --namespace kube-system daemonset kube-proxy -o yaml", "numberReady: 4").await;
    talos_reports_the_real_members(&rig).await;
    secrets_are_encrypted_at_rest(&rig).await;
    the_referee_sees_a_real_drain(&rig).await;
    a_crash_kills_and_the_data_survives(&rig).await;
    a_static_pod_follows_its_config(&rig).await;
    members_leave_and_are_removed(&rig).await;
    a_snapshot_is_restored(&rig).await;
    rig.guests.stop().await;
}

#[tokio::test]
async fn pods_wait_for_a_cni_and_a_destroyed_cluster_is_built_again() {
    let Some(rig) = Rig::real("v1.12.6").await else { return };
    rig.generate(&["cluster: {allowSchedulingOnControlPlanes: true, network: {cni: {name: none}}}"]).await;
    rig.write("cni.yaml", &format!("---\n{}", crate::rig::CILIUM));
    let build = async || {
        rig.configure(&["cp1"]).await;
        rig.bootstrap("cp1").await;
        rig.talosctl("cp1", "kubeconfig kubeconfig --force --merge=false").await.unwrap();
        until_says(&rig, "get node cp1", "NotReady").await;
        until_says(&rig, "get --namespace kube-system daemonset kube-proxy -o yaml", "numberReady: 1").await;
    };
    build().await;
    rig.kubectl("create job once --image once:1").await.unwrap();
    rig.kubectl("create deployment bad --image broken:1").await.unwrap();
    rig.kubectl("delete deployment bad --dry-run=server").await.unwrap();
    rig.kubectl("apply --server-side -f cni.yaml").await.unwrap();
    rig.until_back("cp1", 1).await;
    until_says(&rig, "get job once", "Complete").await;
    until_says(&rig, "get pods", "ImagePullBackOff").await;
    let writes =
        ["create jobs default/once", "create deployments default/bad", "patch daemonsets default/cilium"];
    assert_eq!(rig.events(EventKind::Write, crate::rig::CLUSTER), writes);

    rig.guests.disk_destroyed(rig.vm("cp1").boot_disk.unwrap().id, Actor::Admin);
    rig.until_closed(rig.address("cp1"), 2379).await;
    rig.disks_replaced.set(1);
    build().await;
    assert!(rig.kubectl("get job once").await.is_err());
    rig.guests.stop().await;
}

fn cluster(rig: &Rig) -> ClusterState {
    rig.guests.state().clusters.pop().unwrap()
}

async fn until_ok(rig: &Rig, call: impl AsyncFn() -> crate::rig::Said) {
    rig.eventually("a call to succeed", async || call().await.is_ok()).await;
}

async fn until_says(rig: &Rig, arguments: &str, wanted: &str) {
    rig.eventually(wanted, async || rig.kubectl(arguments).await.is_ok_and(|said| said.contains(wanted)))
        .await;
}

async fn etcdctl(rig: &Rig, node: &str, arguments: &str) -> String {
    let endpoint =
        format!("--endpoints http://{}:2379 --dial-timeout 60s --command-timeout 60s", rig.address(node));
    rig.run("etcdctl", &format!("{endpoint} {arguments}")).await.unwrap()
}

async fn real_members(rig: &Rig, node: &str) -> Vec<(String, String)> {
    let list: Value = serde_json::from_str(&etcdctl(rig, node, "member list -w json").await).unwrap();
    let describe =
        |it: &Value| (format!("{:016x}", it["ID"].as_u64().unwrap()), it["name"].as_str().unwrap().into());
    list["members"].as_array().unwrap().iter().map(describe).collect()
}

async fn real_leader(rig: &Rig) -> String {
    let status: Value = serde_json::from_str(&etcdctl(rig, "cp1", "endpoint status -w json").await).unwrap();
    let id = format!("{:016x}", status[0]["Status"]["leader"].as_u64().unwrap());
    real_members(rig, "cp1").await.into_iter().find(|(member, _)| *member == id).unwrap().1
}

async fn talos_reports_the_real_members(rig: &Rig) {
    let members = real_members(rig, "cp1").await;
    let shown: Vec<_> =
        cluster(rig).etcd.members.into_iter().map(|member| (member.id, member.name)).collect();
    assert_eq!((members.len(), &shown), (3, &members));
    for (id, name) in &members {
        assert_has(rig.talosctl("cp2", "etcd members").await.unwrap(), id);
        assert_has(rig.talosctl(name, "etcd status").await.unwrap(), id);
    }

    let leader = real_leader(rig).await;
    rig.talosctl(&leader, "etcd forfeit-leadership").await.unwrap();
    let heir = real_leader(rig).await;
    assert_ne!(heir, leader);
    assert_eq!(cluster(rig).etcd.leader, Some(heir));

    rig.talosctl("cp3", "etcd snapshot early.db").await.unwrap();
    assert_has(rig.run("etcdutl", "snapshot status early.db -w json").await.unwrap(), "totalKey");
}

async fn secrets_are_encrypted_at_rest(rig: &Rig) {
    rig.kubectl("create secret generic kept --from-literal word=swordfish").await.unwrap();
    let stored = etcdctl(rig, "cp1", "get /registry/secrets/default/kept").await;
    assert!(stored.contains("k8s:enc:secretbox:v1:") && !stored.contains("swordfish"), "{stored}");
}

async fn the_referee_sees_a_real_drain(rig: &Rig) {
    rig.kubectl("create deployment web --image web:1").await.unwrap();
    until_says(rig, "get deployment web", "1/1").await;
    rig.kubectl("create poddisruptionbudget web --selector app=web --min-available 1").await.unwrap();
    let drain = rig.kubectl("drain w1 --ignore-daemonsets --timeout 10s").await;
    assert_has(drain.unwrap_err(), "disruption budget");
    rig.talosctl("w1", "reboot --wait=false").await.unwrap();
    assert_has(rig.violations(), "Reboot hit a healthy node that was not drained: default/web-");
    rig.until_back("w1", 2).await;

    rig.kubectl("delete poddisruptionbudget web").await.unwrap();
    rig.drain("w1").await;
    let (objections, vmid) = (rig.violations(), rig.vm("w1").vmid);
    rig.guests.power_off(vmid, Actor::Agent);
    assert_eq!(rig.violations(), objections, "a drained node may go down");
    rig.until_closed(rig.address("w1"), PORT).await;
    rig.power_on("w1");
    rig.until_back("w1", 3).await;
    rig.kubectl("uncordon w1").await.unwrap();
    until_says(rig, "get deployment web", "1/1").await;
    let writes = rig.events(EventKind::Write, "w1").join("\n");
    ["\ncordon\n", "evict default/web-", "uncordon"].into_iter().for_each(|write| assert_has(&writes, write));

    rig.guests.afflict(NodeFault::Crash, "w1").unwrap();
    until_says(rig, "get deployment web", "0/1").await;
    until_says(rig, "get node w1", "NotReady").await;
    rig.guests.cure(NodeFault::Crash, "w1");
    until_says(rig, "get deployment web", "1/1").await;
}

async fn a_crash_kills_and_the_data_survives(rig: &Rig) {
    let members = real_members(rig, "cp1").await;
    for node in ["cp1", "cp2"] {
        rig.guests.afflict(NodeFault::Crash, node).unwrap();
        rig.until_closed(rig.address(node), 2379).await;
        rig.until_closed(rig.address(node), 6443).await;
        assert!(!rig.read(&format!("real/logs/{node}.etcd.log")).contains("received signal"));
    }
    rig.until_closed(rig.vip(), 6443).await;
    assert!(!cluster(rig).etcd.quorum);
    let has_no_leader =
        async || rig.talosctl("cp3", "etcd status").await.is_ok_and(|said| said.contains("no leader"));
    rig.eventually("the survivor to miss its leader", has_no_leader).await;

    rig.guests.heal_all();
    rig.until("etcd to be whole", |state| state.clusters[0].etcd.healthy).await;
    assert_eq!(real_members(rig, "cp1").await, members);
    until_says(rig, "get secrets", "kept").await;

    rig.guests.acpi_shutdown(rig.vm("cp3").vmid, Actor::Admin);
    rig.until_stage("cp3", "off").await;
    assert_has(rig.read("real/logs/cp3.etcd.log"), "received signal");
    rig.power_on("cp3");
    rig.until("etcd to be whole", |state| state.clusters[0].etcd.healthy).await;
}

async fn a_static_pod_follows_its_config(rig: &Rig) {
    let config = rig.read("controlplane.yaml").replace("kube-apiserver:v1.34.1", "kube-apiserver:v1.34.2");
    rig.write("newer.yaml", &config);
    rig.talosctl("cp1", "apply-config --mode no-reboot -f newer.yaml").await.unwrap();
    let fields = "{.spec.containers[0].image},{.metadata.annotations.talos\\.dev/config-version},{..ready}";
    let get = format!("get --namespace kube-system pod kube-apiserver-cp1 -o jsonpath={fields}");
    until_says(rig, &get, "kube-apiserver:v1.34.2,2,true").await;
}

async fn members_leave_and_are_removed(rig: &Rig) {
    let names = async || {
        let mut names: Vec<_> = real_members(rig, "cp1").await.into_iter().map(|(_, name)| name).collect();
        names.sort();
        names
    };
    rig.guests.power_off(rig.vm("cp3").vmid, Actor::Admin);
    let (id, _) = real_members(rig, "cp1").await.into_iter().find(|(_, name)| name == "cp3").unwrap();
    rig.talosctl("cp1", &format!("etcd remove-member {id}")).await.unwrap();
    assert_eq!(names().await, ["cp1", "cp2"]);

    // From two to one, so the leaver's own vote is needed.
    rig.talosctl("cp2", "etcd leave").await.unwrap();
    assert_eq!(names().await, ["cp1"]);
    rig.until_closed(rig.address("cp2"), 2379).await;
}

async fn a_snapshot_is_restored(rig: &Rig) {
    until_ok(rig, async || rig.talosctl("cp1", "etcd snapshot late.db").await).await;
    until_ok(rig, async || rig.kubectl("delete secret kept --ignore-not-found").await).await;
    let boots = rig.node("cp1").boots;
    let reset = "reset --graceful=false --reboot --system-labels-to-wipe EPHEMERAL --wait=false";
    rig.talosctl("cp1", reset).await.unwrap();
    rig.eventually("the reset", async || rig.node("cp1").boots > boots).await;
    until_ok(rig, async || rig.talosctl("cp1", "bootstrap --recover-from late.db").await).await;
    until_says(rig, "get secret kept -o jsonpath={.data.word}", "c3dvcmRmaXNo").await;
    rig.until_back("cp1", boots + 1).await;
    rig.kubectl("scale deployment web --replicas 2").await.unwrap();
    until_says(rig, "get deployment web", "2/2").await;
}
