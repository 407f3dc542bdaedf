//! Add-ons and volumes, and which of their mistakes freeze a cluster.

use quorate_core::addon::{Chart, Part, Source};
use serde_json::json;

use crate::support::*;

const MAP: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n";

#[test]
fn keys_go_first_then_the_cni_then_volumes_then_the_rest() {
    let lines = "addons: [{name: apps, manifests: ../a.yaml}, {name: cni, bootstrap: yes, manifests: ../a.yaml}]\n\
                 volumes: {data: {host: abel, size: 4}}\nproxmoxCsiConfig: {}\nsealedSecretsKey: {}";
    let cluster =
        Files::of(add(&under("spec", lines), "defaults", "storage: tank")).file("a.yaml", MAP).cluster();
    let names: Vec<_> = cluster.addons.iter().map(|addon| addon.name.as_str()).collect();
    assert_eq!(names, ["sealedSecretsKey", "proxmoxCsiConfig", "cni", "volumes.data", "apps"]);
    let Source::Volume(volume) = &cluster.addons[3].source else { panic!() };
    assert_eq!((volume.storage.as_str(), volume.size.mib()), ("tank", 4096));
}

#[test]
fn objects_are_read_as_kubectl_reads_them() {
    let text = "kind: List\nitems:\n- apiVersion: v1\n  kind: Secret\n  metadata: {name: a, creationTimestamp: null}\n  \
                immutable: on\n  mode: 0644\n  stringData: {who: '${cluster.name} ${HOME}'}\n  status: {}\n";
    let cluster =
        Files::of(under("spec", "addons: {name: a, manifests: ../a.yaml}")).file("a.yaml", text).cluster();
    let Source::Manifests(parts) = &cluster.addons[0].source else { panic!() };
    let [Part::Objects(objects)] = &parts[..] else { panic!() };
    let expected = json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "immutable": true, "mode": 420,
        "data": {"who": "cHJvZCAke0hPTUV9"},
    });
    assert_eq!(*objects[0].expose_body(), expected);
    assert!(objects[0].concealed && !format!("{cluster:?}").contains("cHJvZC"));
}

#[test]
fn a_registry_may_be_given_as_a_repo() {
    let addon =
        "addons: {name: a, helm: {repo: 'oci://example.com/charts/', chart: app, version: v1.2.3-rc.1}}";
    let cluster = Files::of(under("spec", addon)).cluster();
    let Chart::Oci { url, .. } = &cluster.addons[0].helm().unwrap().chart else { panic!() };
    assert_eq!(url.as_str(), "oci://example.com/charts/app");
}

#[test]
fn a_mistake_in_its_files_is_reported_and_leaves_the_cluster_valid() {
    let twice = format!("{MAP}---\n{MAP}");
    for (source, text, problem) in [
        ("manifests: ../b.yaml", "", "b.yaml does not exist"),
        ("manifests: ../a.yaml", "a: [", "this is not valid YAML"),
        (
            "manifests: ../a.yaml",
            "\nkind: Pod\n",
            "a.yaml:2: this is not a Kubernetes object: it has no apiVersion",
        ),
        ("manifests: ../a.yaml", "just text", "this is not a Kubernetes object"),
        ("manifests: ../a.yaml", &twice, "a.yaml:5: ConfigMap a is also at a.yaml:1"),
        ("manifests: ../a.yaml", &format!("{MAP}data: {{a: '${{node.name}}'}}"), "a.yaml:4: data.a: "),
        ("helm: {chart: '..'}", "", "no Chart.yaml"),
        (
            "helm: {chart: 'oci://a.example/b', version: 1.0.0, values: ../a.yaml}",
            "[1]",
            "a.yaml:1: these values",
        ),
        ("kustomize: '..'", "", "kustomization"),
    ] {
        let files =
            Files::of(under("spec", &format!("addons: [{{name: a, {source}}}]"))).file("a.yaml", text);
        assert_has(&files.problem(), problem);
        assert_eq!(files.load().clusters.len(), 1, "{source}");
    }
}

#[test]
fn a_mistake_in_its_keys_makes_the_cluster_invalid() {
    let chart = "repo: 'https://a.example', chart: a";
    let copy = "copySecret: {cluster: other, namespace: a, name: a}";
    for (lines, problem) in [
        ("addons: [{name: a}]", "installs nothing"),
        (&format!("addons: [{{name: a, kustomize: b, {copy}}}]"), "already has `kustomize`"),
        (&format!("addons: [{{name: a, {copy}}}, {{name: a, {copy}}}]"), "another add-on is named a"),
        (&format!("addons: [{{name: A, {copy}}}]"), "not a valid add-on name"),
        (&format!("addons: [{{name: a, {}}}]", copy.replace("other", "prod")), "onto itself"),
        (&format!("addons: [{{name: a, helm: {{{chart}}}}}]"), "version: this key is required"),
        (&format!("addons: [{{name: a, helm: {{{chart}, version: ^1.2}}}}]"), "not a valid chart version"),
        (
            "addons: [{name: a, helm: {repo: 'https://a.example', chart: --help, version: 1.0.0}}]",
            "chart name",
        ),
        (
            "addons: [{name: a, helm: {chart: 'oci://me:pw@a.example/b', version: 1.0.0}}]",
            "a user or a password",
        ),
        ("addons: [{name: a, manifests: 'https://a.example/b.yaml'}]", "needs its checksum"),
        ("addons: [{name: a, manifests: {url: 'https://a.example/b.yaml', sha256: 12}}]", "SHA-256"),
        ("proxmoxCsiConfig: {url: 'https://a.example'}", "unknown key"),
        ("volumes: {a: {size: 4G}}", "host: this key is required"),
    ] {
        let files = Files::of(under("spec", lines));
        assert_has(&files.problem(), problem);
        assert_eq!(files.load().clusters.len(), 0, "{lines}");
    }
}

#[test]
fn two_clusters_may_not_share_a_disk_unless_one_is_absent() {
    let volume = "volumes: {data: {host: abel, size: 4G}}";
    let both = |more: &str| {
        Files::of(under("spec", volume))
            .file("clusters/test.yaml", add(&other(), "spec", &format!("{volume}\n{more}")))
    };
    let problems = both("").problems();
    assert!(
        problems.len() == 2 && problems.iter().all(|it| it.contains("also has a volume data")),
        "{problems:#?}"
    );
    assert_eq!(both("state: absent").problems(), [""; 0]);
}

#[test]
fn a_sealing_key_in_clear_is_refused() {
    let files = Files::of(under("spec", "sealedSecretsKey: {cert: ../pair.pem, key: ../pair.pem}"));
    assert_has(&files.file("pair.pem", "hunter2").problem(), "this private key is not encrypted");
}
