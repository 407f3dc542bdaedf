//! Secrets are planted wherever the agent takes one, and looked for in all that it says and leaves.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, mem};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use quorate_clients::secrets::Keyring;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::audit::{self, Audit, PLANTED};
use crate::forge::http_backend;
use crate::harness::{Estate, Output, Process, assert_says, run, until};
use crate::manifest::{self, node, remove};
use crate::moto::Moto;
use crate::person::machine_config;
use crate::rollouts::RKE2;
use crate::s3::{self, S3};
use crate::server::{Ca, Reply, Request, Server};
use crate::service::{address_of, ask};
use crate::skip;

const GIT_TOKEN: &str = "token-of-the-forge";
const HOOK_SECRET: &str = "secret-of-the-webhook";
const FORMATS: [&str; 4] = ["json", "ntfy", "slack", "discord"];

const CHART: &str = "\
apiVersion: v1
kind: ConfigMap
metadata: {name: shop}
data: {password: {{ .Values.password }}, word: {{ .Files.Get \"word.txt\" }}}
{{- if .Values.fails }}{{ fail (printf \"bad %s %s\" .Values.password (b64enc .Values.password)) }}{{ end }}
";

struct Rig {
    estate: Estate,
    sops: PathBuf,
    inbox: Server,
    /// Where decrypted files lie while a program reads them.
    memory: TempDir,
    prod: Value,
    edge: Value,
}

#[test]
fn no_secret_leaks_and_the_search_finds_one_that_does() {
    let tools = ["sops", "helm", "kustomize", "rclone", "moto_server"].map(skip::tool);
    let [Some(sops), Some(helm), Some(kustomize), Some(rclone), Some(moto)] = tools else { return };
    audit::switch(true);
    let (s3, moto) = (S3::start(&rclone), Moto::start(&moto));
    moto.create_zone("example.com");
    let mut rig = Rig::new(sops, &s3, &moto);
    [helm, kustomize].iter().for_each(|program| rig.watch(program));

    rig.lives_through_each_scenario();
    rig.meets_mistakes();
    rig.meets_servers_that_quote_their_requests();

    let estate = &rig.estate;
    let told = rig.inbox.requests();
    assert!(FORMATS.iter().all(|format| told.iter().any(|post| post.path.contains(format))));
    // All but the path and the login, which are the URL's own.
    told.iter().for_each(|post| {
        audit::hear("a notification", [post.header("title").as_bytes(), &post.body].concat())
    });
    let children = fs::read_to_string(estate.scratch("children.log")).unwrap();
    assert_says(&children, &["helm", "--kubeconfig", "kustomize"]);
    assert_eq!(fs::read_dir(estate.scratch("tmp")).unwrap().count(), 0, "temporary files are left");
    assert_eq!(fs::read_dir(rig.memory.path()).unwrap().count(), 0, "decrypted files are left");
    let snapshots = crate::secrets::files_under(&s3.objects());
    assert!(!snapshots.is_empty() && snapshots.iter().all(|file| file.starts_with("age-encryption.org/v1")));
    audit::assert_no_leak(estate);

    audit::switch(false);
    the_search_knows_each_secret(estate);
    the_search_looks_in_each_place(estate);
}

impl Rig {
    fn new(sops: PathBuf, s3: &S3, moto: &Moto) -> Self {
        let (estate, ca) = (Estate::up(), Ca::new());
        let (root, login) =
            (estate.file(""), format!("Basic {}", BASE64_STANDARD.encode(format!("bot:{GIT_TOKEN}"))));
        let forge =
            Server::start(&ca.issue("127.0.0.1"), move |request| match request.header("authorization") {
                given if given == login => http_backend(&root, request),
                _ => quoting(
                    "401 Unauthorized\r\nWWW-Authenticate: Basic realm=\"git\"",
                    "Unauthorized",
                    request,
                ),
            });
        let inbox = Server::plain(|request| match request.path.contains("discord") {
            true => quoting("400 Bad Request", "BadRequest", request),
            false => Reply::new("200 OK", ""),
        });
        let file = |name: &str, text: &str| {
            fs::write(estate.file(name), text).unwrap();
            json!(name)
        };
        let notify = FORMATS.map(|format| {
            let url = inbox.url.replace("//", &format!("//bot:login-for-{format}@"));
            json!({"urlFile": file(format, &format!("{url}/topic-for-{format}?key=key-for-{format}")), "format": format})
        });
        estate.configure(|config| {
            config["git"] = json!({
                "url": format!("{}/repo.git", forge.url),
                "username": "bot",
                "tokenFile": file("git-token", GIT_TOKEN),
                "caFile": file("git-ca.pem", &ca.pem()),
                "proposalBranches": ["proposal"],
            });
            config["snapshots"] = json!({"s3": {
                "endpoint": s3.endpoint, "bucket": s3::BUCKET, "credentialsFile": s3.credentials_file(),
            }});
            (config["route53"], config["notify"]) = (moto.config(), json!(notify));
            (config["listen"], config["notifyHeldAfter"]) = (json!("127.0.0.1:0"), json!("1s"));
            config["webhookSecretFile"] = file("hook-secret", HOOK_SECRET);
        });
        fs::create_dir(estate.scratch("bin")).unwrap();

        let mut edge = crate::rke2::spec(0, 0);
        edge["nodes"] = json!({"edge-01": node("controlplane", 901, 41, "cantor")});
        remove(&mut edge["kubernetes"], "vip");
        let memory = tempfile::tempdir_in("/dev/shm").unwrap();
        let mut rig = Self { estate, sops, inbox, memory, prod: manifest::spec(1, 1), edge };
        rig.prod["rollout"] = json!({"nodeTimeout": "60s"});
        rig.prod["dns"] = json!({"zone": "example.com", "records": {"www": "192.0.2.1"}});
        (rig.prod["sealedSecretsKey"], rig.prod["proxmoxCsiConfig"]) = (json!({}), json!({}));
        rig.prod["addons"] = json!([
            {"name": "login", "manifests": ["../login"]},
            {"name": "overlay", "kustomize": "../overlay"},
        ]);
        rig.plant("first");
        rig
    }

    /// Puts a script in a program's place that notes its arguments and its environment.
    fn watch(&self, program: &Path) {
        let (script, log) = (
            self.estate.scratch("bin").join(program.file_name().unwrap()),
            self.estate.scratch("children.log"),
        );
        let text =
            format!("#!/bin/sh\n{{ echo \"$0 $*\"; export -p; }} >>{log:?}\nexec {program:?} \"$@\"\n");
        fs::write(&script, text).unwrap();
        fs::set_permissions(script, fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// Gives every secret of the repository a new value.
    fn plant(&mut self, word: &str) {
        let secret = |place: &str| format!("{place}{PLANTED}{word}");
        let object = |name: &str, value: &str| {
            format!(
                "apiVersion: v1\nkind: Secret\nmetadata: {{name: {name}}}\nstringData: {{password: '{value}'}}\n"
            )
        };
        let registry = json!({"registry.example.com": {"auth": {"identityToken": secret("registry")}}});
        self.encrypt("patch.yaml", &json!({"machine": {"registries": {"config": registry}}}).to_string());
        self.encrypt("login/sealed.yaml", &object("sealed", &secret("object")));
        self.encrypt("values.yaml", &format!("password: {}\n", secret("value")));
        ["overlay/word.txt", "chart/word.txt"].iter().for_each(|path| self.encrypt(path, &secret("file")));
        for (path, text) in [
            ("login/plain.yaml", object("plain", "${vars.password}").as_str()),
            (
                "overlay/kustomization.yaml",
                "secretGenerator: [{name: word, files: [word.txt], options: {disableNameSuffixHash: true}}]\n",
            ),
            ("chart/Chart.yaml", "apiVersion: v2\nname: shop\nversion: 1.0.0\n"),
            ("chart/templates/all.yaml", CHART),
        ] {
            self.estate.write(path, text);
        }
        self.prod["vars"] = json!({"password": secret("variable")});
        let env = json!({"TOKEN": secret("patch"), "PASSWORD": "${vars.password}"});
        self.prod["talos"]["patches"] = json!(["../patch.yaml", {"machine": {"env": env}}]);
        self.edge["rke2"]["config"] = json!({"etcd-s3-secret-key": secret("setting")});
    }

    fn encrypt(&self, path: &str, text: &str) {
        let keyring = Keyring::load(&self.estate.file("age.key"), &[]).unwrap();
        self.estate.write(path, text);
        let mut sops = Command::new(&self.sops);
        sops.env_clear().env("SOPS_DISABLE_VERSION_CHECK", "1").current_dir(self.estate.clone_dir());
        run(sops.args(["--encrypt", "--in-place", "--age", keyring.public_key(), path])).exits(0);
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.estate.command(arguments);
        command.env("PATH", self.estate.scratch("bin")).env("XDG_RUNTIME_DIR", self.memory.path());
        command
    }

    fn quorate(&self, arguments: &[&str]) -> Output {
        run(&mut self.command(arguments))
    }

    fn push(&self) -> String {
        self.estate.write_spec("edge", &self.edge);
        self.estate.push_spec(&self.prod)
    }

    /// Plans in both forms, and runs. Gives what was printed.
    #[track_caller]
    fn apply(&self, code: i32) -> String {
        self.push();
        let plan = self.quorate(&["plan"]);
        self.quorate(&["plan", "--output", "json"]);
        let run = self.quorate(&["run", "--once", "--timeout", "4m"]).exits(code);
        plan.stdout + &plan.stderr + &run.stdout + &run.stderr
    }

    fn lives_through_each_scenario(&mut self) {
        self.apply(0);

        // An upgrade that halts, with new secrets and a resize; then the rest of it.
        self.plant("second");
        self.prod["talos"]["version"] = json!("v1.12.6");
        self.prod["nodes"]["work-01"]["memory"] = json!("6GiB");
        self.edge["kubernetes"]["version"] = json!(RKE2.to);
        self.estate.fault("rollback", "work-01");
        assert_says(
            &self.apply(2),
            &["machine.env.TOKEN", "Secret default/sealed", "came back on Talos v1.12.5"],
        );
        self.estate.heal("rollback", "work-01");
        self.prod["rollout"]["attempt"] = json!(1);
        self.apply(0);

        self.prod["nodes"]["work-01"]["generation"] = json!(1);
        self.apply(0);
        self.prod["nodes"]["work-01"]["state"] = json!("absent");
        self.apply(0);
        for command in ["status", "doctor", "snapshot list prod", "inventory edge"] {
            let words = Vec::from_iter(command.split(' '));
            assert_ne!(self.quorate(&words).stdout, "");
            self.quorate(&[&words[..], &["--output", "json"]].concat());
        }
    }

    /// Each complaint is about the very line that holds a secret.
    fn meets_mistakes(&mut self) {
        // Helm can render a chart here, but only a real API server takes its release.
        let addons = self.prod["addons"].clone();
        let shop = json!({"name": "shop", "helm": {"chart": "../chart", "values": ["../values.yaml"]}});
        self.prod["addons"].as_array_mut().unwrap().push(shop);
        assert_says(&self.apply(2), &["Helm could not install shop"]);
        self.encrypt("values.yaml", &format!("password: value{PLANTED}third\nfails: true\n"));
        assert_says(&self.apply(2), &["bad ***"]);
        self.prod["addons"] = addons;

        let identity = format!("--identity={}", self.estate.file("age.key").display());
        let good = self.prod["talos"]["patches"].take();
        self.encrypt(
            "bad.yaml",
            &format!("machine: {{certSANs: {{a: {PLANTED}}}, sysctls: {PLANTED}, oops: {PLANTED}}}\n"),
        );
        self.estate.write("broken.yaml", &format!("machine:\n  env: {{TOKEN: \"{PLANTED}}}\n"));
        let inline = json!({"machine": {"env": [PLANTED], "oops": PLANTED}});
        for patch in [json!("../bad.yaml"), json!("../broken.yaml"), inline] {
            self.prod["talos"]["patches"] = json!([patch]);
            self.apply(2);
            self.quorate(&["validate", ".", &identity]).exits(1);
        }
        self.prod["talos"]["patches"] = good;
    }

    /// As a proxy's error page may. Meanwhile the service is asked what it knows, and plans a proposal.
    fn meets_servers_that_quote_their_requests(&mut self) {
        let (ca, estate) = (Ca::new(), &self.estate);
        let aws = Server::plain(|request| quoting("400 Bad Request", "InvalidInput", request));
        // Proxmox gives its reasons in the status line.
        let proxmox = Server::start(&ca.issue("127.0.0.1"), |request| {
            quoting(&format!("400 Bad {}", request.header("authorization")), "Bad", request)
        });
        let keys = format!(
            "aws_access_key_id=id\naws_secret_access_key=key{PLANTED}\naws_session_token=session{PLANTED}\n"
        );
        fs::write(estate.file("aws"), keys).unwrap();
        fs::write(estate.file("proxy-ca.pem"), ca.pem()).unwrap();
        estate.configure(|config| {
            config["route53"] = json!({"endpoint": aws.url, "credentialsFile": "aws"});
            config["snapshots"]["s3"] = json!({"endpoint": aws.url, "bucket": "b", "credentialsFile": "aws"});
        });
        let commit = self.push();
        estate.git(&["switch", "--create", "proposal"]);
        self.plant("proposed");
        let estate = &self.estate;
        estate.write_spec("prod", &self.prod);
        estate.git(&["commit", "--all", "--message", "Propose"]);
        estate.git(&["push", "origin", "proposal"]);

        let told = self.inbox.requests().len();
        let mut daemon = Process::spawn(
            &mut self.command(&["run", "--log-format", "json"]),
            &estate.scratch("daemon.log"),
        );
        let address = address_of(&mut daemon);
        let address = address.split('"').next().unwrap();
        estate.until_hold(&commit, "Route 53 refused");
        until("the proposal's page", || estate.status_file("proposals/proposal.md"));
        let tells_of_dns = |post: &Request| String::from_utf8_lossy(&post.body).contains("Route 53");
        until("the hold to be told", || self.inbox.requests()[told..].iter().any(tells_of_dns).then_some(()));
        let token = format!("X-Gitlab-Token: {HOOK_SECRET}\r\n");
        for (request, header, code) in [
            ("GET /healthz", "", 200),
            ("GET /metrics", "", 200),
            ("POST /hook", &*token, 202),
            ("POST /hook", "X-Hub-Signature-256: sha256=00\r\n", 401),
            ("GET /other", &*token, 404),
        ] {
            let (answered, body) = ask(address, request, header);
            assert_eq!(answered, code, "{request}");
            audit::hear(request, body);
        }
        audit::hear("the daemon's arguments", daemon.arguments());
        assert_eq!(daemon.terminate(), Some(0));
        self.quorate(&["snapshot", "list", "prod"]).exits(1);

        let mut site = Value::Null;
        estate.configure(|config| {
            let quoting =
                json!({"endpoints": proxmox.url, "tokenFile": "pve-token", "caFile": "proxy-ca.pem"});
            site = mem::replace(&mut config["sites"]["homelab"]["proxmox"], quoting);
        });
        assert_says(&self.quorate(&["doctor"]).exits(1).stdout, &["PVEAPIToken"]);
        self.quorate(&["plan"]);
        estate.configure(|config| config["sites"]["homelab"]["proxmox"] = site);
        fs::write(estate.file("git-token"), format!("wrong{PLANTED}")).unwrap();
        assert_says(&self.quorate(&["plan"]).stderr, &["did not let us in"]);
        fs::write(estate.file("git-token"), GIT_TOKEN).unwrap();
    }
}

fn quoting(head: &str, code: &str, request: &Request) -> Reply {
    let secret =
        request.headers.iter().rev().filter(|(name, _)| name.contains("token") || name.contains("auth"));
    let quote = String::from_iter(secret.map(|(name, value)| format!("{name}: {value}; ")));
    let error = format!("<Error><Code>{code}</Code><Message>{quote}{}</Message></Error>", request.path);
    Reply::new(head, format!("<ErrorResponse>{error}</ErrorResponse>"))
}

/// It has the secrets of the config and of both clusters, and finds them as a node really holds them.
fn the_search_knows_each_secret(estate: &Estate) {
    let audit = Audit::of(estate);
    let known = String::from_iter(audit.secrets.iter().map(|secret| format!("{} ", secret.name)));
    let of_config = "git.tokenFile proxmox.tokenFile csiTokenFile identityFile s3.credentialsFile \
                     route53.credentialsFile webhookSecretFile notify.3.urlFile";
    let generated = "sealing guests.seed rke2.token rke2.agentToken certs.etcdPeer.key";
    assert_says(&known, &Vec::from_iter(of_config.split(' ').chain(generated.split(' '))));

    let config = json!(machine_config(estate, "ctrl-01")).to_string();
    let found = BTreeSet::from_iter(audit.search("", config.as_bytes()).into_iter().map(|leak| leak.secret));
    let keys =
        ["etcd", "k8s", "k8saggregator", "k8sserviceaccount", "os"].map(|name| format!("certs.{name}.key"));
    let rest = [
        "cluster.secret",
        PLANTED,
        "secrets.bootstraptoken",
        "secrets.secretboxencryptionsecret",
        "trustdinfo.token",
    ];
    assert_eq!(found, BTreeSet::from_iter(keys.into_iter().chain(rest.map(String::from))));
}

fn the_search_looks_in_each_place(estate: &Estate) {
    let token = fs::read_to_string(estate.file("pve-token")).unwrap();
    let encoded = |before: &str| BASE64_STANDARD.encode(format!("{before}{token}"));
    fs::write(estate.scratch("daemon.log"), &token).unwrap();
    fs::write(estate.scratch("tmp/left"), hex::encode(&token)).unwrap();
    fs::write(estate.file("state/left"), encoded("x")).unwrap();
    estate.by_hand(
        "PUT",
        &format!("{}/config", estate.vm_path("ctrl-01")),
        &[("description", &encoded("xy"))],
    );
    // In the history alone, under the agent's name.
    estate.git(&["fetch", "origin"]);
    estate.git(&["switch", "--detach", "origin/quorate/status"]);
    for text in [encoded(""), String::new()] {
        estate.write("README.md", &text);
        estate.git(&["commit", "--all", "--author", "quorate <quorate@example.com>", "--message", "Leak"]);
    }
    estate.git(&["push", "origin", "HEAD:quorate/status"]);
    audit::switch(true);
    estate.quorate(&["validate", token.trim()]);
    audit::switch(false);

    let leaks = Audit::of(estate).leaks(estate);
    for (place, form) in [
        ("daemon.log", "clear"),
        ("tmp/left", "hex"),
        ("state/left", "base64"),
        ("the VMs' configs", "base64"),
        ("repo.git", "base64"),
        ("the log of `validate", "clear"),
    ] {
        let is_it = |leak: &audit::Leak| leak.place.contains(place) && leak.form == form;
        assert!(
            leaks.iter().any(|leak| is_it(leak) && leak.secret.ends_with("proxmox.tokenFile")),
            "{place}: {leaks:#?}"
        );
    }
}
