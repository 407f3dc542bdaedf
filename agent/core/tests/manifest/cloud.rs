//! `image`, `guest`, `rke2` and `ansible`.

use quorate_core::cloud::{Guest, Image, Rke2, Verification};
use quorate_core::desired::{Cluster, Distribution};
use serde_json::json;

use crate::encrypted::{Keyed, encrypted};
use crate::support::*;

pub const RKE2: &str = "\
apiVersion: quorate/v1
kind: Cluster
metadata:
  name: prod
spec:
  distribution: rke2
  image:
    url: https://images.example.com/os.img
  guest:
    user: ops
  kubernetes:
    version: v1.34.3+rke2r1
  rke2:
    kubeVipImage: registry.example.com/kube-vip:v1
  ansible:
    group: apps
  network:
    subnet: 192.0.2.0/24
    gateway: 192.0.2.1
  nodes:
    ctrl:
      role: controlplane
      vmid: 800
      address: 192.0.2.11
    work:
      role: worker
      vmid: 810
      address: 192.0.2.21
";

const PLAIN: &str = include_str!("../../../../tests/e2e/scenarios/plain-vms.yaml");
const URL: &str = "url: https://images.example.com/os.img";
pub const TEAM: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIKUTSDJ+hXIXGOnPUzgC52FtULR1pNZd9TZTrKED/rB5 team@example.com";
const ADMIN: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIFVoi9IMIyRtU8AxpHIq8ZbNzwcRLmRf08awk8Pel2TC admin@example.com";
const PRIVATE: &str =
    "-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2hunter2\n-----END OPENSSH PRIVATE KEY-----\n";

fn with(parent: &str, lines: &str) -> Files {
    Files::of(add(RKE2, parent, lines))
}

fn edited(from: &str, to: &str) -> Files {
    Files::of(replace(RKE2, from, to))
}

fn plain(manifest: &str) -> Files {
    Files::of(manifest).file("keys/team.pub", TEAM).file("keys/admin.pub", ADMIN)
}

pub fn rke2(cluster: &Cluster) -> &Rke2 {
    let Distribution::Rke2(rke2) = &cluster.distribution else { panic!("not RKE2") };
    rke2
}

pub fn guest<'c>(cluster: &'c Cluster, name: &str) -> &'c Guest {
    node(cluster, name).guest.as_ref().unwrap()
}

fn transcript(cases: &[Files]) -> String {
    cases.iter().map(|files| files.problem() + "\n").collect()
}

#[test]
fn plain_vms_with_a_user_of_their_own() {
    let cluster = plain(PLAIN).cluster();
    let Distribution::None(plain) = &cluster.distribution else { panic!("not plain") };
    assert_eq!(plain.image, Image::Template("rocky10-cloudinit".into()));
    assert_eq!(plain.ansible.group, "k3s_cluster");
    assert_eq!(plain.ansible.vars["k3s_cluster_cidr"], "10.42.0.0/16");
    for (name, user, key) in [("control-plane", "admin", ADMIN), ("worker1", "kubernetes", TEAM)] {
        let guest = guest(&cluster, name);
        assert_eq!((&*guest.user, &guest.ssh_keys, guest.ssh_port), (user, &vec![key.to_owned()], 2222));
    }
}

#[test]
fn the_manual_and_the_defaults() {
    let page = include_str!("../../../../docs/cloud-images.md");
    let cluster = Files::of(page.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap()).cluster();
    let Rke2 { image, chart_values, token, ansible, .. } = rke2(&cluster);
    assert!(matches!(image, Image::Url { checksum: Some(Verification::Listed(_)), .. }));
    assert_eq!(chart_values["rke2-cilium"].0["encryption"]["type"], "wireguard");
    assert_eq!((token, &*ansible.group), (&None, "cluster_apps"));

    let bare = edited("  guest:\n    user: ops\n", "").cluster();
    let guest = guest(&bare, "ctrl");
    assert_eq!((&*guest.user, guest.ssh_port, guest.ssh_keys.len()), ("ubuntu", 22, 0));
}

#[test]
fn a_checksum_is_taken_as_publishers_write_it() {
    for written in ["AB".repeat(32), format!("sha256:{}", "ab".repeat(32))] {
        let cluster = with("image", &format!("sha256: {written}")).cluster();
        let Image::Url { checksum: Some(Verification::Given(sum)), .. } = &rke2(&cluster).image else {
            panic!("no checksum")
        };
        assert_eq!((sum.algorithm, &sum.hex), ("sha256", &"ab".repeat(32)));
    }
}

#[test]
fn keys_come_inline_and_from_files() {
    let files = with("guest", &format!("sshKeys: ['{ADMIN}', team.pub]"))
        .file("clusters/team.pub", format!("# ours\r\n\r\n{TEAM}\r\nno-pty {ADMIN}\r\n"));
    assert_eq!(guest(&files.cluster(), "work").ssh_keys, [ADMIN, TEAM, &format!("no-pty {ADMIN}")]);
}

#[test]
fn a_nodes_cloud_config_goes_over_the_clusters() {
    let manifest = add(RKE2, "guest", "cloudInit: ../base.yaml");
    let manifest = add(&manifest, "work", "guest: {cloudInit: {packages: [htop], timezone: UTC}}");
    let base = "#cloud-config\npackages: [jq]\ntimezone: Europe/Oslo\nfqdn: ${node.name}.example.com\nssh_pwauth: no\n";
    let cluster = Files::of(manifest).file("base.yaml", base).cluster();
    assert_eq!(
        guest(&cluster, "work").cloud_init.0,
        json!({"packages": ["jq", "htop"], "timezone": "UTC", "fqdn": "work.example.com", "ssh_pwauth": false})
    );
    assert_eq!(guest(&cluster, "ctrl").cloud_init.0["timezone"], "Europe/Oslo");
}

#[test]
fn a_roles_settings_go_over_everyones() {
    let lines = "config: {kubelet-arg: [a=1], debug: true}\nagentConfig: {kubelet-arg: [b=2]}\nserverConfig: {profile: cis}";
    let cluster = with("rke2", lines).cluster();
    assert_eq!(
        guest(&cluster, "ctrl").rke2.0,
        json!({"kubelet-arg": ["a=1"], "debug": true, "profile": "cis"})
    );
    assert_eq!(guest(&cluster, "work").rke2.0, json!({"kubelet-arg": ["b=2"], "debug": true}));
}

#[test]
fn refusals_of_an_image() {
    let sum = format!("sha256: {}", "ab".repeat(32));
    insta::assert_snapshot!(
        "image",
        transcript(&[
            edited(&format!("  image:\n    {URL}\n"), ""),
            edited(URL, &sum),
            with("image", "template: noble"),
            with("image", &format!("{sum}\nchecksumUrl: https://images.example.com/SUMS")),
            edited(URL, &format!("template: noble\n    {sum}")),
            edited(URL, "template: 9000"),
            with("image", "sha256: 0cc175b9c0f1b6a831c399e269772661"),
            with("image", "checksum: x"),
            edited("https://images", "images"),
            edited("os.img", "os.qcow2.XZ"),
        ]),
        ""
    );
}

#[test]
fn refusals_of_a_guest() {
    insta::assert_snapshot!(
        "guest",
        transcript(&[
            edited("user: ops", "user: root"),
            edited("user: ops", "user: quorate"),
            edited("user: ops", "user: Ops Team"),
            with("guest", "sshPort: 0"),
            with("guest", "sshKeys: [ssh-ed25519 AAAAC3NzaC1 cut]"),
            with("guest", "sshKeys: [team.pub]"),
            with("guest", "sshKeys: [team.pub]").file("clusters/team.pub", "# nobody\n"),
            with("guest", "sshKeys: [team.pub]").file("clusters/team.pub", format!("{TEAM}\nnonsense\n")),
            with("guest", "cloudInit: {hostname: other}"),
            with("guest", "cloudInit: {users: default}"),
            with("guest", "cloudInit: ../init.yaml").file("init.yaml", "timezone: UTC\nruncmd:\n"),
            with("guest", "cloudInit: ../init.yaml").file("init.yaml", "- jq\n"),
            with("guest", "cloudInit: {fqdn: '${node.nmae}'}"),
            with("work", "guest: {password: x}"),
        ]),
        ""
    );
}

#[test]
fn refusals_of_rke2_and_ansible() {
    insta::assert_snapshot!(
        "rke2_and_ansible",
        transcript(&[
            edited("+rke2r1", ""),
            edited("v1.34.3", "v1.30.3"),
            with("rke2", "config: {server: 'https://192.0.2.9:9345'}"),
            with("rke2", "serverConfig: {tls-san+: [a.example.com]}"),
            with("rke2", "agentConfig: {node-taint: [a:NoSchedule]}"),
            with("rke2", "chartValues: {rke2_cilium: {a: 1}}"),
            with("rke2", "chartValues: {rke2-cilium: ../values.yaml}").file("values.yaml", "- a\n"),
            with("rke2", "chartValues: {rke2-cilium: {a: '${node.name}'}}"),
            edited("group: apps", "group: worker"),
            edited("group: apps", "group: my-apps"),
            with("ansible", "vars: {1st: x}"),
        ]),
        ""
    );
}

#[test]
fn keys_of_another_distribution() {
    insta::assert_snapshot!(
        "foreign",
        transcript(&[
            with("spec", "talos: {version: v1.12.6}"),
            with("work", "patches: [{machine: {env: {A: b}}}]"),
            with("nodes", "pi: {external: true, role: worker, address: 192.0.2.90}"),
            Files::of(under("spec", "image: {template: noble}")),
            Files::of(under("spec", "rke2: {config: {debug: true}}")),
            Files::of(under("spec", "ansible: {group: apps}")),
            Files::of(under("ctrl", "guest: {user: ops}")),
            plain(&add(PLAIN, "spec", "kubernetes: {version: v1.34.3}")),
            plain(&add(PLAIN, "spec", "rke2: {config: {debug: true}}")),
            plain(&add(PLAIN, "control-plane", "labels: {a: b}")),
        ]),
        ""
    );
}

fn with_token() -> Files {
    with("rke2", "token: ../token.yaml").file("token.yaml", encrypted("token: @\n"))
}

#[test]
fn a_token_comes_from_an_encrypted_file() {
    let sealed = with_token().cluster();
    assert_eq!(
        (&rke2(&sealed).token, Vec::from_iter(&sealed.sealed)),
        (&None, vec![&"token.yaml".to_owned()])
    );
    for clear in ["token: hunter2hunter2hunter2\n", "token: K10abc::server:hunter2hunter2hunter2\n"] {
        let repository = Keyed(with_token(), Ok(clear)).load();
        let token = rke2(repository.clusters.values().next().unwrap()).token.as_ref().unwrap();
        assert_eq!(token.expose(), "hunter2hunter2hunter2");
        assert!(!format!("{repository:?}").contains("hunter2"));
    }
    let passed_over = encrypted("token: hunter2hunter2hunter2\ndata: @\n");
    assert_has(
        &with("rke2", "token: ../token.yaml").file("token.yaml", passed_over).problem(),
        "a token in clear",
    );
}

#[test]
fn plain_vms_take_no_add_on_that_is_asked_for_with_its_defaults() {
    for key in ["sealedSecretsKey", "proxmoxCsiConfig"] {
        let problem = plain(&add(PLAIN, "spec", &format!("{key}: {{}}"))).problem();
        assert_has(&problem, &format!("`{key}` is for the distribution"));
    }
}

#[test]
fn an_encrypted_cloud_config_is_used_and_never_shown() {
    let files = || with("guest", "cloudInit: ../init.yaml").file("init.yaml", encrypted("runcmd:\n  - @\n"));
    assert_eq!(Vec::from_iter(&files().cluster().sealed), ["init.yaml"]);
    let repository = Keyed(files(), Ok("runcmd:\n  - join hunter2\n")).load();
    let cluster = repository.clusters.values().next().unwrap();
    assert_eq!(guest(cluster, "ctrl").cloud_init.0, json!({"runcmd": ["join hunter2"]}));
    assert!(cluster.sealed.is_empty() && !format!("{repository:?}").contains("hunter2"));
}

#[test]
fn no_refusal_repeats_a_secret() {
    let decrypted = |clear| lines(Keyed(with_token(), Ok(clear)).load().problems()).concat() + "\n";
    let mut said = transcript(&[
        with("rke2", "token: hunter2hunter2hunter2"),
        with("rke2", "token: hunter2/hunter2+hunter2=="),
        with("rke2", "token: /hunter2.hunter2"),
        with("rke2", "token: ../token.yaml").file("token.yaml", "token: hunter2hunter2hunter2\n"),
        with("rke2", "config: {token: hunter2}"),
        with("guest", &format!("sshKeys: [{PRIVATE:?}]")),
        with("guest", "sshKeys: [id]").file("clusters/id", PRIVATE),
        with("guest", &format!("cloudInit: {{ssh_keys: {{rsa_private: {PRIVATE:?}}}}}")),
        edited("https://", "https://me:hunter2@"),
        edited("https://", "ftp://me:hunter2@"),
    ]);
    said.extend(
        [
            "token: hunter2\n",
            "token: hunter2 hunter2 hunter2\n",
            "secret: hunter2hunter2hunter2\n",
            "token: K10abc::node:hunter2hunter2hunter2\n",
            "token: abcdef.hunter2hunter2ab\n",
        ]
        .map(decrypted),
    );
    assert!(!said.contains("hunter2"), "{said}");
    insta::assert_snapshot!("secrets", said);
}
