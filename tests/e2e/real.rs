//! Day two on real etcd members and a real Kubernetes control plane, judged by what their clients see.

pub mod api;
mod witnesses;

use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use self::api::Api;
use self::witnesses::Witnesses;
use crate::harness::{Estate, MINIMAL, NODES, Process, assert_says, quorate, run, until};
use crate::rolled::assert_rolled;
use crate::rollouts::RKE2;
use crate::skip;

pub const PROGRAMS: [&str; 5] =
    ["etcd", "etcdutl", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];

const VIP: u8 = 10;
const CONTROL_PLANES: [u8; 3] = [11, 12, 13];

const REPLICAS: usize = 5;
const BUDGET: usize = 4;

const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";

#[test]
fn a_real_lab_names_the_programs_that_it_lacks() {
    let dir = tempfile::tempdir().unwrap();
    let lab = dir.path().join("lab");
    let output = run(quorate().args(["lab", "up", "--real", "--subnet", "auto", "--dir"]).arg(&lab)).exits(1);
    assert_says(&output.stderr, &PROGRAMS);
    assert!(!lab.exists(), "the same directory will do once they are installed");
}

/// One lab serves every step, since it is eight servers.
#[test]
fn a_real_cluster_keeps_its_writes_quorum_and_budget_and_is_recovered() {
    if PROGRAMS.iter().any(|program| skip::tool(program).is_none()) {
        return;
    }
    let mut cluster = Cluster::build(MINIMAL);
    cluster.deploy();

    cluster.roll("v1.12.5", "v1.12.6", &NODES);
    for name in NODES {
        assert_eq!(cluster.node(name)["status"]["nodeInfo"]["osImage"], "Talos (v1.12.6)");
    }

    cluster.roll("  pools:\n", "  defaults: {memory: 6GiB}\n  pools:\n", &NODES);
    for name in NODES {
        assert_eq!(cluster.node(name)["status"]["capacity"]["memory"], "6Gi");
    }

    let before = cluster.member_ids();
    let replace = "role: controlplane, overrides: {ctrl-02: {generation: 1}},";
    cluster.roll("role: controlplane,", replace, &["ctrl-02"]);
    let after = cluster.member_ids();
    let kept: Vec<_> = before.iter().zip(&after).map(|(before, after)| before == after).collect();
    assert_eq!((kept, after.len()), (vec![true, false, true], 3), "only ctrl-02 is a new member");

    cluster.lose_and_recover();

    let servers = cluster.estate.lab_process().children();
    assert_eq!(servers.len(), 8, "three members, three API servers and two controllers");
    cluster.estate.lab_process().signal(rustix::process::Signal::KILL);
    until("the servers to die with the lab", || servers.iter().all(|pid| has_ended(*pid)).then_some(()));
}

#[test]
fn a_real_rke2_cluster_is_upgraded_grown_shrunk_rebuilt_and_recovered() {
    if PROGRAMS.iter().any(|program| skip::tool(program).is_none()) {
        return;
    }
    let mut cluster = Cluster::build(&RKE2.at(RKE2.from, ""));
    cluster.deploy();
    let start = cluster.estate.now();
    cluster.commit(RKE2.from, RKE2.to);
    for name in NODES {
        assert_eq!(cluster.node(name)["status"]["nodeInfo"]["kubeletVersion"], RKE2.to);
    }
    assert_rolled(&cluster.estate, start, &NODES, RKE2.to);

    cluster.commit("role: worker, count: 2,", "role: worker, count: 3,");
    assert_eq!(cluster.node("work-03")["status"]["nodeInfo"]["kubeletVersion"], RKE2.to);
    cluster.commit("role: worker, count: 3,", "role: worker, count: 2,");
    cluster.commit("  pools:\n", "  prune: true\n  pools:\n");
    assert_eq!(items(&cluster.api.read("/api/v1/nodes")).count(), NODES.len());

    let before = cluster.member_ids();
    cluster.commit("role: controlplane,", "role: controlplane, overrides: {ctrl-01: {generation: 1}},");
    let kept: Vec<_> =
        before.iter().zip(cluster.member_ids()).map(|(before, after)| *before == after).collect();
    assert_eq!(kept, [false, true, true], "the founder joins the others");
    assert_eq!(cluster.estate.since(0, "bootstrap").len(), 1);

    cluster.lose_and_recover();
}

/// An orphan stays a zombie until init gets round to it.
fn has_ended(pid: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/status")).map_or(true, |status| status.contains("(zombie)"))
}

struct Cluster {
    daemon: Process,
    estate: Estate,
    manifest: String,
    api: Api,
}

impl Cluster {
    fn build(manifest: &str) -> Self {
        let estate = Estate::real();
        let daemon = estate.daemon();
        until_applied(&estate, &estate.push(manifest));
        let api = Api::new(&estate.quorate(&["kubeconfig", "prod"]).exits(0).stdout, &estate.address(VIP));
        Self { daemon, estate, manifest: manifest.into(), api }
    }

    /// A replica for each node, control planes too, so that drains have work to do.
    fn deploy(&self) {
        let selector = json!({"matchLabels": {"app": "web"}});
        let spread = json!({
            "maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": selector,
        });
        let pod = json!({
            "containers": [{"name": "web", "image": "registry.example.com/web:1"}],
            "tolerations": [{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}],
            "topologySpreadConstraints": [spread],
        });
        let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": pod});
        self.api.create(
            DEPLOYMENTS,
            "web",
            json!({"spec": {"replicas": REPLICAS, "selector": selector, "template": template}}),
        );
        let budgets = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
        self.api.create(budgets, "web", json!({"spec": {"minAvailable": BUDGET, "selector": selector}}));
        self.until_deployed();
    }

    fn until_deployed(&self) {
        until("every replica to be ready", || {
            (self.api.get(&format!("{DEPLOYMENTS}/web"))?["status"]["readyReplicas"] == REPLICAS)
                .then_some(())
        });
    }

    fn commit(&mut self, from: &str, to: &str) {
        assert_says(&self.manifest, &[from]);
        self.manifest = self.manifest.replace(from, to);
        until_applied(&self.estate, &self.estate.push(&self.manifest));
    }

    /// Makes one edit before witnesses, and expects it to take down each of `nodes` once.
    fn roll(&mut self, from: &str, to: &str, nodes: &[&str]) {
        let start = self.estate.now();
        let witnesses = Witnesses::gather(&self.api, CONTROL_PLANES.map(|last| self.estate.address(last)));
        self.commit(from, to);
        self.until_deployed();
        let seen = witnesses.dismiss();

        let stored = self.api.read(CONFIG_MAPS);
        let is_stored = |name: &&String| items(&stored).any(|item| item["metadata"]["name"] == **name);
        let lost: Vec<_> = seen.acknowledged.iter().filter(|name| !is_stored(name)).collect();
        assert!(lost.is_empty(), "{to}: acknowledged writes are lost: {lost:?}");
        assert!(seen.lapses_of_quorum.is_empty(), "{to}: etcd lacked a quorum: {:?}", seen.lapses_of_quorum);
        assert!(seen.fewest_ready >= BUDGET, "{to}: only {} pods were ready", seen.fewest_ready);

        let evicted = !self.estate.writes_since(start, "evict default/web").is_empty();
        assert!(evicted || nodes != NODES, "{to}: every node was drained, and no pod was evicted");
        assert!(!evicted || seen.fewest_ready < REPLICAS, "{to}: the witness missed the evictions");
        for mut names in [self.estate.writes_since(start, "cordon"), self.estate.since(start, "down")] {
            names.sort();
            assert_eq!(names, nodes, "{to}");
        }
        eprintln!("{}: {seen}", to.trim());
    }

    fn lose_and_recover(&mut self) {
        let precious = format!("{CONFIG_MAPS}/precious");
        self.api.create(CONFIG_MAPS, "precious", json!({"data": {"worth": "keeping"}}));
        let uid = self.api.read(&precious)["metadata"]["uid"].clone();
        let earlier = self.snapshots();
        self.commit("overrides: {", "overrides: {ctrl-03: {cores: 3}, ");
        let snapshot = self.snapshots().into_iter().find(|id| !earlier.contains(id)).unwrap();
        self.api.delete(&precious);

        // Otherwise it would rightly start or rebuild the first while the others are still being destroyed.
        self.daemon.signal(Signal::STOP);
        for name in &NODES[..3] {
            let vm = self.estate.vm(name);
            let path = format!("/nodes/{}/qemu/{}", vm["host"].as_str().unwrap(), vm["vmid"]);
            self.estate.by_hand("POST", &format!("{path}/status/stop"), &[]);
            self.estate.by_hand("DELETE", &path, &[]);
        }
        let start = self.estate.now();
        self.daemon.signal(Signal::CONT);
        let status = self.estate.until_status("an incident", |status| status["incident"].is_string());
        assert_eq!(
            self.estate.since(start, "bootstrap"),
            [""; 0],
            "no empty cluster takes the lost one's place"
        );

        let recover = json!({"incident": status["incident"], "snapshot": snapshot});
        self.commit("  pools:\n", &format!("  recover: {recover}\n  pools:\n"));
        let restored = self.api.read(&precious);
        assert_eq!((&restored["metadata"]["uid"], &restored["data"]["worth"]), (&uid, &json!("keeping")));
        assert_eq!(self.estate.since(start, "bootstrap").len(), 1);
        assert_eq!(self.member_ids().len(), 3);
        self.until_deployed();
    }

    fn snapshots(&self) -> Vec<String> {
        let list = self.estate.quorate(&["snapshot", "list", "prod", "--output", "json"]).exits(0).json();
        list.as_array().unwrap().iter().map(|snapshot| snapshot["id"].as_str().unwrap().into()).collect()
    }

    fn node(&self, name: &str) -> Value {
        self.api.read(&format!("/api/v1/nodes/{name}"))
    }

    /// As etcd itself lists them, in order of name.
    fn member_ids(&self) -> Vec<Value> {
        let mut members =
            until("etcd's members", || self.api.members(&self.estate.address(CONTROL_PLANES[0])));
        members.sort_by_key(|member| member["name"].to_string());
        members.iter().map(|member| member["ID"].clone()).collect()
    }
}

/// A whole rollout may take longer than one wait allows, so each step that the lab records starts a new one.
fn until_applied(estate: &Estate, commit: &str) {
    let progress = || ["down", "up", "create"].map(|kind| estate.since(0, kind).len());
    loop {
        let before = progress();
        let applied = until("the rollout to move on", || {
            // Reading the status runs git, and the servers need the processor more.
            std::thread::sleep(Duration::from_millis(250));
            let status = estate.status();
            let mut holds = status["holds"].as_array().into_iter().flatten();
            assert!(!holds.any(|hold| hold["reason"] == "Unsupported"), "the agent will never do this");
            let applied = status["phase"] == "Ready" && status["appliedRevision"] == commit;
            (applied || progress() != before).then_some(applied)
        });
        if applied {
            return;
        }
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list["items"].as_array().into_iter().flatten()
}
