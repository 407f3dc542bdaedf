//! What a valid manifest resolves to.

use std::time::Duration;

use quorate_core::desired::{Cni, Disk, Pci, Role, Rollout, Taint, TaintEffect};
use quorate_core::ids::Mac;
use quorate_core::render::talos::Schematic;
use quorate_core::size::Size;

use crate::support::*;

const SMALLEST: &str = "
metadata: {name: dev}
spec:
  distribution: talos
  talos: {version: v1.12.6}
  kubernetes: {version: v1.34.3}
  nodes:
    b: {role: controlplane, host: abel, vmid: 800, address: 192.0.2.11/24}
";

#[test]
fn defaults() {
    let cluster = Files::of(SMALLEST).cluster();
    let (node, kubernetes) = (node(&cluster, "b"), &cluster.kubernetes);
    assert_eq!((node.cores.get(), node.memory), (2, Size::from_gib(4)));
    let storage = "local-lvm".parse().unwrap();
    assert_eq!(
        node.disk,
        Disk { size: Size::from_gib(20), storage, cache: None, ssd: true, discard: true, iothread: true }
    );
    assert_eq!((node.mac, &node.schematic), (Mac::derive(&cluster.name, &node.name), &Schematic::default()));
    assert_eq!(node.labels["topology.kubernetes.io/region"], "default");
    assert!(!node.labels.contains_key("topology.kubernetes.io/zone"));
    assert_eq!(
        format!("{} {}", kubernetes.pod_subnet, kubernetes.service_subnet),
        "10.244.0.0/16 10.96.0.0/12"
    );
    assert_eq!((kubernetes.cni, kubernetes.kube_proxy), (Cni::Default, true));
    assert_eq!((cluster.network.bridge.as_str(), &cluster.rollout), ("vmbr0", &Rollout::default()));
    assert_eq!(cluster.warnings, [""; 0]);
}

#[test]
fn control_planes_take_pods_when_there_is_no_worker() {
    let schedules = |manifest: &str| Files::of(manifest).cluster().kubernetes.schedule_on_control_planes;
    assert!(!schedules(CLEAN));
    assert!(schedules(&edit("count: 3", "count: 0")));
    assert!(schedules(&under("kubernetes", "scheduleOnControlPlanes: true")));
}

#[test]
fn a_pool_counts_up_and_an_override_moves_only_its_own_node() {
    let manifest = under("work", "overrides: {work-02: {vmid: 900, address: 192.0.2.90, host: cantor}}");
    let summary = |manifest: &str| -> Vec<String> {
        let cluster = Files::of(manifest).cluster();
        cluster
            .workers()
            .map(|node| {
                format!("{} {} {} {}", node.name, node.vmid, node.address, node.placement.host().unwrap())
            })
            .collect()
    };
    let (first, third) = ("work-01 810 192.0.2.21/24 abel", "work-03 812 192.0.2.23/24 abel");
    assert_eq!(summary(CLEAN), [first, "work-02 811 192.0.2.22/24 euclid", third]);
    assert_eq!(summary(&manifest), [first, "work-02 900 192.0.2.90/24 cantor", third]);
}

#[test]
fn maps_merge_and_lists_replace() {
    let manifest = edit("disk: 40GiB", "disk: {size: 40, cache: writeback}\n    labels: {a: all, b: all}");
    let pool =
        "disk: 50G\nlabels: {b: pool}\ntags: [pool]\noverrides: {work-02: {tags: [], disk: {cache: none}}}";
    let cluster = Files::of(add(&manifest, "work", pool)).cluster();
    let summary = |name| {
        let node = node(&cluster, name);
        format!(
            "{} {:?} {} {} {:?}",
            node.disk.size, node.disk.cache, node.labels["a"], node.labels["b"], node.tags
        )
    };
    assert_eq!(summary("ctrl"), r#"40 GiB Some("writeback") all all {"k8s"}"#);
    assert_eq!(summary("work-01"), r#"50 GiB Some("writeback") all pool {"pool"}"#);
    assert_eq!(summary("work-02"), "50 GiB None all pool {}");
}

#[test]
fn devices_and_taints_in_both_forms() {
    let keys = "pci: [iGPU, {mapping: gpu, pcie: no, mdev: nvidia-1}]\ntaints: [a=b:noschedule, {key: c, effect: NoExecute}]";
    let cluster = Files::of(under("ctrl", keys)).cluster();
    let pci = |mapping: &str, pcie, mdev| Pci { mapping: mapping.into(), pcie, rombar: true, mdev };
    let taint = |key: &str, value: &str, effect| Taint { key: key.into(), value: value.into(), effect };
    let node = node(&cluster, "ctrl");
    assert_eq!(node.role, Role::ControlPlane);
    assert_eq!(node.pci, [pci("iGPU", true, None), pci("gpu", false, Some("nvidia-1".into()))]);
    assert_eq!(
        node.taints,
        [taint("a", "b", TaintEffect::NoSchedule), taint("c", "", TaintEffect::NoExecute)]
    );
}

#[test]
fn the_plain_rollout_keys_are_read() {
    let keys = "only: work-01\nmaxUnavailable: 2\nallowDowntime: yes\nevictUnmanagedPods: yes\ndrainTimeout: 1s\n\
                nodeTimeout: 2s\nstartAfter: 0\nattempt: 3";
    let expected = Rollout {
        paused: true,
        only: ["work-01".parse().unwrap()].into(),
        max_unavailable: 2.try_into().unwrap(),
        allow_downtime: true,
        evict_unmanaged_pods: true,
        drain_timeout: Duration::from_secs(1),
        node_timeout: Duration::from_secs(2),
        start_after: Duration::ZERO,
        attempt: 3,
        ..Rollout::default()
    };
    assert_eq!(Files::of(under("rollout", keys)).cluster().rollout, expected);
}

#[test]
fn the_endpoint_is_the_one_given_or_the_vip_or_the_first_control_plane() {
    let endpoint = |manifest: &str| {
        let kubernetes = Files::of(manifest).cluster().kubernetes;
        (kubernetes.endpoint.as_ref().unwrap().to_string(), kubernetes.endpoint_is_default)
    };
    for (written, url) in [
        ("K8s.example.com", "https://k8s.example.com:6443"),
        ("k8s.example.com:443", "https://k8s.example.com:443"),
        ("https://k8s.example.com/", "https://k8s.example.com:443"),
        ("https://192.0.2.9:7443", "https://192.0.2.9:7443"),
        ("2001:db8::1", "https://[2001:db8::1]:6443"),
    ] {
        assert_eq!(endpoint(&under("kubernetes", &format!("endpoint: {written}"))), (url.into(), false));
    }
    assert_eq!(endpoint(CLEAN), ("https://192.0.2.10:6443".into(), false));
    let two = format!("{SMALLEST}    a: {{role: master, host: euclid, vmid: 801, address: 192.0.2.12/24}}");
    assert_eq!(endpoint(&two), ("https://192.0.2.12:6443".into(), true));
}

#[test]
fn what_is_unwise_is_a_warning() {
    let warnings = |count: &str, hosts: &str| {
        let manifest =
            replace(&edit("role: worker", "role: controlplane"), "count: 3", &format!("count: {count}"));
        Files::of(replace(&manifest, "[abel, euclid]", hosts)).cluster().warnings.join("\n")
    };
    assert_eq!(warnings("2", "[euclid, cantor]"), "");
    assert_has(&warnings("1", "euclid"), "with 2 control planes");
    assert_has(&warnings("3", "[b, c, d]"), "4 control planes survive no more failures than 3");
    assert_has(&warnings("2", "euclid"), "host euclid holds 2 of the 3 control planes");
    assert_has(
        &Files::of(edit("v1.12.6", "v1.15.0")).cluster().warnings[0],
        "Talos v1.15.0 is newer than v1.14",
    );
}
