//! Each kind of add-on through its life: planned, changed, broken and pruned, beside a second cluster.

use std::fs;
use std::process::Command;

use quorate_clients::secrets::SealingKey;
use rustix::process::Signal;
use secrecy::ExposeSecret;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::support::*;
use crate::harness::{Estate, Process, assert_says, run, until};
use crate::real::api::Api;

const APPS: &str = "/api/v1/namespaces/apps";
const WEB: &str = "/apis/apps/v1/namespaces/apps/deployments/web";
const FILE_PASSWORD: &str = "opensesamehunter2";
const FIRST_PASSWORD: &str = "correcthorsehunter2";
const SECOND_PASSWORD: &str = "tr0ub4dorhunter2";

const SETTINGS: &str = "\
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {cluster: '${cluster.name}', colour: red}
";

/// With an object of its kind before it, so that only our ordering makes it work.
const GADGETS: &str = "\
apiVersion: example.com/v1
kind: Gadget
metadata: {name: first}
spec: {mode: 0644, enabled: yes}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gadgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Gadget, plural: gadgets}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
";

/// The real autoscaler needs no metrics to raise it to its minimum.
const SCALED: &str = "\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 1
  selector: {matchLabels: {app: web}}
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: web}]}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web}
spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}, minReplicas: 2, maxReplicas: 3}
";

const KUSTOMIZATION: &str = "\
namePrefix: built-
resources: [map.yaml]
secretGenerator: [{name: word, files: [word.txt], options: {disableNameSuffixHash: true}}]
";

const CHART: &str = "\
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}}
data: {password: {{ .Values.password | default \"none\" }}, word: {{ .Files.Get \"word.txt\" }}}
{{- if .Values.claim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
{{- end }}
{{- if .Values.port }}
---
apiVersion: v1
kind: Service
metadata: {name: {{ .Release.Name }}}
spec: {ports: [{port: {{ .Values.port }}}]}
{{- end }}
{{- if .Values.hook }}
---
apiVersion: batch/v1
kind: Job
metadata: {name: hook, annotations: {helm.sh/hook: 'pre-install,pre-upgrade'}}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: hook, image: {{ .Values.hook }}}]}}}
{{- end }}
";

fn config_map(name: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\ndata: {{from: git}}\n")
}

fn config_path(name: &str) -> String {
    format!("{APPS}/configmaps/{name}")
}

struct Fleet {
    agent: Option<Process>,
    estate: Estate,
    web: Web,
    sealing: SealingKey,
    /// Of prod, each in flow style without its braces and its namespace.
    addons: Vec<String>,
    /// More keys of prod's and of edge's spec.
    prod: &'static str,
    edge: &'static str,
}

#[test]
fn add_ons_are_planned_changed_held_and_pruned_and_never_keep_a_node_or_another_cluster_waiting() {
    let Some(estate) = estate(&["helm", "kustomize", "sops"]) else { return };
    let mut fleet = Fleet::new(estate);
    let (prod, edge) = fleet.arrives();
    fleet.plans_without_showing_secrets(&prod, &edge);
    fleet.holds_what_is_broken(&prod);
    fleet.repairs_while_a_hook_hangs(&prod, &edge);
    fleet.prunes(&prod);

    let said = all_that_was_said(&fleet.estate);
    let token = fs::read_to_string(fleet.estate.file("csi-token")).unwrap();
    let key = fleet.sealing.key.expose_secret().lines().nth(1).unwrap();
    for secret in
        [key, FILE_PASSWORD, FIRST_PASSWORD, SECOND_PASSWORD, token.trim().split_once('=').unwrap().1]
    {
        assert!(!said.contains(secret), "{secret}");
    }
}

impl Fleet {
    fn new(estate: Estate) -> Self {
        let served = estate.scratch("served");
        fs::create_dir(&served).unwrap();
        fs::write(served.join("install.yaml"), config_map("downloaded")).unwrap();
        let (web, sha256) = (Web::serving(&served), hex::encode(Sha256::digest(config_map("downloaded"))));
        web.open();
        for (path, text) in [
            ("base/gadgets.yaml", GADGETS),
            ("base/settings.yaml", SETTINGS),
            ("base/web.yaml", SCALED),
            ("base/spare.yaml", &config_map("spare")),
            ("base/README.md", "Not an object."),
            ("overlay/kustomization.yaml", KUSTOMIZATION),
            ("overlay/map.yaml", &config_map("map")),
            ("chart/Chart.yaml", "apiVersion: v2\nname: sample\nversion: 1.0.0\n"),
            ("chart/templates/all.yaml", CHART),
        ] {
            estate.write(path, text);
        }
        let addons = [
            format!(
                "name: base, namespaceLabels: {{team: a}}, manifests: [../base, {{url: '{}/install.yaml', sha256: {sha256}}}]",
                web.url
            ),
            "name: overlay, kustomize: ../overlay".to_owned(),
            "name: shop, helm: {chart: ../chart, values: [../values.yaml, {claim: true}]}".to_owned(),
            "name: argocd, once: true, helm: {chart: ../chart}".to_owned(),
        ];
        let edge = "addons: [{name: login, copySecret: {cluster: prod, namespace: apps, name: login}}]\n  \
                    sealedSecretsKey: {cert: ../sealing.crt, key: ../sealing.key}\n  \
                    proxmoxCsiConfig: {verify: true}\n  \
                    volumes: {files: {host: abel, size: 1GiB, storage: local}}";
        estate.by_hand("PUT", "/storage/local", &[("content", "images,import,iso")]);
        let both = SealingKey::generate(jiff::Timestamp::now()).unwrap();
        let sealing =
            SealingKey::read(both.expose_secret().as_bytes(), both.expose_secret().as_bytes()).unwrap();
        estate.write("sealing.crt", &sealing.certificate);
        let fleet = Self { agent: None, estate, web, sealing, addons: addons.into(), prod: "", edge };
        fleet.write_encrypted("sealing.key", fleet.sealing.key.expose_secret());
        ["overlay/word.txt", "chart/word.txt"]
            .into_iter()
            .for_each(|path| fleet.write_encrypted(path, FILE_PASSWORD));
        fleet.encrypt(FIRST_PASSWORD);
        fleet
    }

    fn write_encrypted(&self, path: &str, text: &str) {
        let key = fs::read_to_string(self.estate.file("age.key")).unwrap();
        let recipient = key.lines().find_map(|line| line.strip_prefix("# public key: ")).unwrap();
        self.estate.write(path, text);
        let mut sops = Command::new("sops");
        sops.env("SOPS_DISABLE_VERSION_CHECK", "1").current_dir(self.estate.clone_dir());
        run(sops.args(["--encrypt", "--in-place", "--age", recipient, path])).exits(0);
    }

    fn encrypt(&self, password: &str) {
        let login = format!(
            "apiVersion: v1\nkind: Secret\nmetadata: {{name: login}}\nstringData: {{password: {password}}}\n"
        );
        self.write_encrypted("base/login.yaml", &login);
        self.write_encrypted("values.yaml", &format!("password: {password}\n"));
    }

    fn write(&self) {
        let cluster = |name: &str, nodes: &str, more: &str| {
            let text = format!(
                "apiVersion: quorate/v1\nkind: Cluster\nmetadata: {{name: {name}}}\nspec:\n  distribution: talos\n  \
                 talos: {{version: v1.12.6}}\n  kubernetes: {{version: v1.34.3, scheduleOnControlPlanes: true}}\n  \
                 network: {{subnet: 127.77.1.0/24, gateway: 127.77.1.1}}\n  rollout: {{startAfter: 0}}\n  \
                 nodes: {{{nodes}}}\n  {more}\n"
            );
            self.estate.write(&format!("clusters/{name}.yaml"), &text);
        };
        let node = |name, role, last| {
            format!("{name}: {{role: {role}, host: abel, vmid: 8{last}, address: 127.77.1.{last}}}")
        };
        let addons: String =
            self.addons.iter().map(|it| format!("\n    - {{namespace: apps, {it}}}")).collect();
        let nodes = [node("ctrl", "controlplane", 11), node("work", "worker", 21)].join(", ");
        cluster("prod", &nodes, &format!("{}\n  addons:{addons}", self.prod));
        cluster("edge", &node("edge", "controlplane", 31), self.edge);
    }

    fn push(&self) -> String {
        self.write();
        self.estate.push_all()
    }

    fn converge(&self) {
        let commit = self.push();
        ["prod", "edge"].into_iter().for_each(|name| drop(until_ready(&self.estate, name, &commit)));
    }

    fn arrives(&mut self) -> (Api, Api) {
        // This agent has no programs within its reach.
        self.agent = Some(self.estate.daemon());
        self.push();
        until_addon(&self.estate, "prod", "overlay", &["Held: ", "kustomize", "PATH"]);
        self.agent = None;
        self.agent = Some(daemon(&self.estate));
        self.converge();

        let (prod, edge) = (api(&self.estate, "prod", 11), api(&self.estate, "edge", 31));
        assert_eq!(prod.read(APPS)["metadata"]["labels"]["team"], "a");
        assert_eq!(prod.read(&config_path("settings"))["data"]["cluster"], "prod");
        let gadget = prod.read("/apis/example.com/v1/namespaces/apps/gadgets/first");
        assert_eq!(gadget["spec"], json!({"mode": 420, "enabled": true}));
        for name in ["downloaded", "built-map"] {
            assert_eq!(prod.read(&config_path(name))["data"]["from"], "git");
        }
        assert_eq!(self.web.requests(), 2, "once for each agent");
        assert_eq!(prod.read(&config_path("shop"))["data"]["password"], FIRST_PASSWORD);
        assert_eq!(decoded(&edge.read(&format!("{APPS}/secrets/login")), "password"), FIRST_PASSWORD);
        until_addon(&self.estate, "prod", "argocd", &["Installed"]);
        edit(&prod, &config_path("argocd"), &json!({"data": {"password": "its own"}}));
        assert_eq!(prod.read(&config_path("shop"))["data"]["word"], FILE_PASSWORD);
        assert_eq!(decoded(&prod.read(&format!("{APPS}/secrets/built-word")), "word.txt"), FILE_PASSWORD);
        self.has_its_own_key_a_ca_and_a_file_for_a_disk(&edge);
        until_it_has(&prod, WEB, "/spec/replicas", 2);
        (prod, edge)
    }

    fn has_its_own_key_a_ca_and_a_file_for_a_disk(&self, edge: &Api) {
        let keys = items(edge, "/api/v1/namespaces/sealed-secrets/secrets");
        assert_eq!(decoded(&keys[0], "tls.key"), self.sealing.key.expose_secret());
        let published = self.estate.status_file("clusters/edge/sealed-secrets.crt");
        assert_eq!(published.as_ref(), Some(&self.sealing.certificate));

        let config = edge.read("/api/v1/namespaces/csi-proxmox/secrets/proxmox-csi-plugin");
        assert_says(&decoded(&config, "config.yaml"), &["insecure: false"]);
        let ca = fs::read_to_string(self.estate.file("pve-root-ca.pem")).unwrap();
        assert_eq!(decoded(&config, "ca.crt").trim(), ca.trim());

        let volume = edge.read("/api/v1/persistentvolumes/files");
        assert_eq!(volume["spec"]["csi"]["volumeHandle"], "homelab/abel/local/9999/vm-9999-files.raw");
    }

    fn plans_without_showing_secrets(&mut self, prod: &Api, edge: &Api) {
        self.estate.write("base/settings.yaml", &SETTINGS.replace("red", "blue"));
        self.estate.write("base/new.yaml", &config_map("new"));
        self.encrypt(SECOND_PASSWORD);
        let text = quorate(&self.estate, &["plan", ".", "--cluster", "prod"]).exits(2).stdout;
        let hidden = "(changed; its values are not shown)";
        assert_says(
            &text,
            &[
                "prod: 2 add-ons to apply",
                "      + ConfigMap apps/new\n",
                "      ~ ConfigMap apps/settings\n          data.colour: \"red\" -> \"blue\"\n",
                &format!("      ~ Secret apps/login {hidden}\n"),
                &format!("      ~ ConfigMap apps/shop {hidden}\n"),
            ],
        );
        let json = quorate(&self.estate, &["plan", ".", "--cluster", "prod", "--output", "json"]).exits(2);
        let objects = json.json()["clusters"][0]["steps"][0]["objects"].take();
        let settings = objects.as_array().unwrap().iter().find(|it| it["name"] == "settings").unwrap();
        assert_eq!(settings["fields"], json!([{"path": "data.colour", "from": "red", "to": "blue"}]));
        assert_eq!(
            objects[0],
            json!({"action": "change", "group": "", "kind": "Secret", "namespace": "apps", "name": "login", "concealed": true, "fields": []})
        );
        assert!(
            [FIRST_PASSWORD, SECOND_PASSWORD]
                .iter()
                .all(|it| !text.contains(it) && !json.stdout.contains(it))
        );
        // A plan writes nothing.
        prod.assert_lacks(&config_path("new"));

        self.converge();
        assert_eq!(prod.read(&config_path("shop"))["data"]["password"], SECOND_PASSWORD);
        let copy = || Some(decoded(&edge.read(&format!("{APPS}/secrets/login")), "password"));
        until("the copy to follow", || copy().filter(|it| it == SECOND_PASSWORD));
        assert_eq!((revisions(prod, "shop"), revisions(prod, "argocd")), (2, 1));
        assert_eq!(prod.read(WEB)["spec"]["replicas"], 2, "they are the autoscaler's");
        assert_eq!(prod.read(&config_path("argocd"))["data"]["password"], "its own");
    }

    fn holds_what_is_broken(&mut self, prod: &Api) {
        self.estate.write("bad.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n  name: b\n");
        self.addons.push("name: refused, helm: {chart: ../chart, values: {port: 70000}}".to_owned());
        self.addons.push("name: typo, manifests: ../bad.yaml".to_owned());
        self.prod = "proxmoxCsiConfig: {}";
        self.edge = "addons: [{name: token, copySecret: {cluster: prod, namespace: csi-proxmox, name: proxmox-csi-plugin}}]";
        self.push();
        let verdict = self.estate.quorate(&["validate"]).exits(1);
        assert_says(&verdict.stderr, &["bad.yaml:5: "]);
        assert_says(&verdict.stdout, &["edge: valid", "prod: errors in add-on typo"]);
        until_addon(&self.estate, "prod", "typo", &["Held: bad.yaml:5: ", "duplicate"]);
        until_addon(&self.estate, "prod", "refused", &["Held: Helm failed: ", "70000", "rollout.attempt"]);
        until_addon(&self.estate, "edge", "token", &["Held: ", "holds a CSI token"]);
        assert_eq!(revisions(prod, "refused"), 3);
        assert_eq!(self.estate.status()["phase"], "Held");
        assert_says(
            &self.estate.status()["warnings"].to_string(),
            &["without checking Proxmox's certificate"],
        );
    }

    fn repairs_while_a_hook_hangs(&mut self, prod: &Api, edge: &Api) {
        let with = |values| format!("name: refused, helm: {{chart: ../chart, values: {{{values}}}}}");
        self.addons[4] = with("hook: broken");
        self.push();
        prod.read("/apis/batch/v1/namespaces/apps/jobs/hook");
        self.agent.as_ref().unwrap().signal(Signal::HUP);

        let start = self.estate.now();
        self.estate.by_hand("POST", "/nodes/abel/qemu/821/status/stop", &[]);
        self.edge = "addons: [{name: more, namespace: apps, manifests: ../base/new.yaml}]";
        until_ready(&self.estate, "edge", &self.push());
        assert_eq!(edge.read(&config_path("new"))["data"]["from"], "git");
        until("the worker to be started", || {
            self.estate.since(start, "up").contains(&"work".to_owned()).then_some(())
        });
        let pending = "/api/v1/secrets?labelSelector=owner%3Dhelm,status%3Dpending-upgrade";
        assert_eq!(items(prod, pending).len(), 1, "Helm is still waiting for its hook");
        assert!(
            !self.agent.as_ref().unwrap().log().contains("the config is reloaded"),
            "and the reload for Helm"
        );

        // A crash leaves the release pending, which Helm alone would never touch again.
        self.agent = None;
        self.addons.truncate(4);
        self.addons.push(with("port: 80"));
        self.write();
        self.estate.push_all();
        self.agent = Some(daemon(&self.estate));
        self.converge();
        assert_eq!(prod.read(&format!("{APPS}/services/refused"))["spec"]["ports"][0]["port"], 80);
    }

    fn prunes(&mut self, prod: &Api) {
        for file in ["base/spare.yaml", "base/gadgets.yaml"] {
            fs::remove_file(self.estate.clone_dir().join(file)).unwrap();
        }
        fs::rename(self.estate.clone_dir().join("base/new.yaml"), self.estate.clone_dir().join("new.yaml"))
            .unwrap();
        self.addons.truncate(1);
        self.addons.push("name: heir, manifests: ../new.yaml".to_owned());
        self.edge = "";
        self.converge();
        let warnings = self.estate.status()["warnings"].to_string();
        assert_says(&warnings, &["add-on shop is gone from the manifest", "ConfigMap apps/spare"]);
        let heirloom = prod.read(&config_path("new"))["metadata"]["uid"].clone();

        self.prod = "prune: true";
        self.write();
        self.estate.git(&["commit", "--quiet", "--all", "--amend", "--message", "Rewritten"]);
        self.estate.git(&["push", "--quiet", "--force", "origin", "main"]);
        assert_says(&self.estate.until_held("Protected"), &["force-push"]);
        let names = || {
            let maps = items(prod, &format!("{APPS}/configmaps"));
            let names = maps.iter().map(|it| it["metadata"]["name"].as_str().unwrap().to_owned());
            names.filter(|name| name != "kube-root-ca.crt").collect::<Vec<_>>().join(" ")
        };
        assert_eq!(names(), "argocd built-map downloaded new refused settings shop spare");

        self.converge();
        assert_eq!(names(), "argocd downloaded new settings");
        assert_eq!(prod.read(&config_path("new"))["metadata"]["uid"], heirloom, "it only moved");
        assert_eq!(
            (revisions(prod, "shop"), revisions(prod, "refused"), revisions(prod, "argocd")),
            (0, 0, 1)
        );
        assert_eq!(
            items(prod, "/apis/example.com/v1/gadgets").len(),
            0,
            "the CRD stays, and its object goes"
        );
        assert!(
            prod.read(&format!("{APPS}/persistentvolumeclaims/data"))["metadata"]["deletionTimestamp"]
                .is_null()
        );
        prod.assert_lacks("/api/v1/namespaces/csi-proxmox/secrets/proxmox-csi-plugin");
        assert_eq!(items(prod, "/api/v1/secrets?labelSelector=quorate/inventory").len(), 2);
    }
}
