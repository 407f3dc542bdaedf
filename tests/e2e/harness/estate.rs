//! A running lab, a clone of its repository, and the things that a user does with them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Output, Process, quorate, run, until};
use crate::audit;

const STATUS_BRANCH: &str = "quorate/status";

/// The subnet that the manifests in these tests are written for. Each lab has its own in its place.
const WRITTEN_SUBNET: &str = "127.77.1.";

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Event {
    pub kind: String,
    pub target: String,
    pub detail: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Calls {
    pub reads: usize,
    pub writes: usize,
    /// On any one host.
    pub most_at_once: usize,
}

pub struct Estate {
    lab: Process,
    dir: TempDir,
    subnet: String,
    /// How many of the referee's findings the test has judged for itself.
    findings_taken: usize,
}

impl Estate {
    pub fn up() -> Self {
        Self::with(&[])
    }

    pub fn with(flags: &[&str]) -> Self {
        Self::start(quorate(), flags)
    }

    /// With real etcd and Kubernetes. Only the lab gets to see PATH.
    pub fn real() -> Self {
        Self::real_from(quorate(), &[])
    }

    /// Also with Rancher's and Harvester's own CRDs, if the reference folder is there.
    pub fn real_with(flags: &[&str]) -> Self {
        let mut command = quorate();
        command.envs(crate::skip::reference().map(|path| ("QUORATE_REFERENCE", path)));
        Self::real_from(command, flags)
    }

    fn real_from(mut command: Command, flags: &[&str]) -> Self {
        command.env("PATH", std::env::var_os("PATH").unwrap());
        Self::start(command, &[&["--real"], flags].concat())
    }

    fn start(mut command: Command, flags: &[&str]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        command.args(["lab", "up", "--subnet", "auto", "--dir"]).arg(dir.path().join("lab")).args(flags);
        let mut lab = Process::spawn(&mut command, &dir.path().join("lab.log"));
        lab.until_it_logs("ready\n");
        let facts: Value =
            serde_json::from_slice(&fs::read(dir.path().join("lab/lab.json")).unwrap()).unwrap();
        let estate =
            Self { lab, subnet: format!("{}.", facts["subnet"].as_str().unwrap()), dir, findings_taken: 0 };
        fs::create_dir(estate.clone_dir()).unwrap();
        fs::create_dir(estate.scratch("tmp")).unwrap();
        estate.git(&["init", "--quiet", "--initial-branch=main"]);
        estate.git(&["remote", "add", "origin", estate.file("repo.git").to_str().unwrap()]);
        estate.configure(|config| config["driftInterval"] = json!("1s"));
        estate
    }

    /// A lab in which this manifest has been built.
    pub fn built(manifest: &str) -> Self {
        let estate = Self::up();
        estate.push(manifest);
        estate.once().exits(0);
        estate
    }

    /// A file of the lab's.
    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join("lab").join(name)
    }

    pub fn scratch(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn clone_dir(&self) -> PathBuf {
        self.scratch("clone")
    }

    pub fn address(&self, last: u8) -> String {
        format!("{}{last}", self.subnet)
    }

    pub fn configure(&self, edit: impl FnOnce(&mut Value)) {
        let mut config = serde_yaml::from_slice(&fs::read(self.file("agent.yaml")).unwrap()).unwrap();
        edit(&mut config);
        fs::write(self.file("agent.yaml"), serde_yaml::to_string(&config).unwrap()).unwrap();
    }

    pub fn lose_state_dir(&self) {
        fs::remove_dir_all(self.file("state")).unwrap();
    }
}

/// Git, as a user has it.
impl Estate {
    fn git_in(&self, dir: &Path, arguments: &[&str]) -> Output {
        run(super::git(dir).args(arguments))
    }

    #[track_caller]
    pub fn git(&self, arguments: &[&str]) -> String {
        self.git_in(&self.clone_dir(), arguments).exits(0).stdout.trim().to_owned()
    }

    /// Runs git in the bare repository.
    pub fn origin(&self, arguments: &[&str]) -> Output {
        self.git_in(&self.file("repo.git"), arguments)
    }

    pub fn write(&self, path: &str, text: &str) {
        let path = self.clone_dir().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text.replace(WRITTEN_SUBNET, &self.subnet)).unwrap();
    }

    /// Commits and pushes the clone as it is, and gives the commit.
    pub fn push_all(&self) -> String {
        self.git(&["add", "--all"]);
        self.git(&["commit", "--quiet", "--allow-empty", "--message", "Change"]);
        self.git(&["push", "--quiet", "origin", "main"]);
        self.git(&["rev-parse", "HEAD"])
    }

    pub fn push(&self, manifest: &str) -> String {
        self.write("clusters/prod.yaml", manifest);
        self.push_all()
    }

    pub fn status_file(&self, path: &str) -> Option<String> {
        let output = self.origin(&["show", &format!("{STATUS_BRANCH}:{path}")]);
        (output.code == Some(0)).then_some(output.stdout)
    }

    /// The subjects of the status branch, oldest first.
    pub fn status_log(&self) -> Vec<String> {
        self.origin(&["log", "--reverse", "--format=%s", STATUS_BRANCH])
            .stdout
            .lines()
            .map(String::from)
            .collect()
    }

    /// As pushed. Null when there is none.
    pub fn status_of(&self, cluster: &str) -> Value {
        let text = self.status_file(&format!("clusters/{cluster}/status.yaml"));
        text.map_or(Value::Null, |text| serde_yaml::from_str(&text).unwrap())
    }

    pub fn status(&self) -> Value {
        self.status_of("prod")
    }

    #[track_caller]
    pub fn until_status(&self, what: &str, accept: impl Fn(&Value) -> bool) -> Value {
        until(what, || Some(self.status()).filter(&accept))
    }

    #[track_caller]
    pub fn until_applied(&self, commit: &str) {
        self.until_cluster_applied("prod", commit);
    }

    #[track_caller]
    pub fn until_cluster_applied(&self, cluster: &str, commit: &str) {
        let is_applied = |status: &Value| status["phase"] == "Ready" && status["appliedRevision"] == commit;
        until(cluster, || Some(self.status_of(cluster)).filter(is_applied));
    }

    /// The message of the first hold with this reason.
    #[track_caller]
    pub fn until_held(&self, reason: &str) -> String {
        until(reason, || {
            let status = self.status();
            let hold = status["holds"].as_array()?.iter().find(|hold| hold["reason"] == reason)?;
            Some(hold["message"].as_str()?.to_owned())
        })
    }
}

/// The agent.
impl Estate {
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = quorate();
        command.env("QUORATE_CONFIG", self.file("agent.yaml")).current_dir(self.clone_dir()).args(arguments);
        command.envs(audit::is_on().then(|| ("TMPDIR", self.scratch("tmp"))));
        command
    }

    pub fn quorate(&self, arguments: &[&str]) -> Output {
        run(&mut self.command(arguments))
    }

    pub fn once(&self) -> Output {
        self.quorate(&["run", "--once", "--timeout", "4m"])
    }

    pub fn daemon(&self) -> Process {
        Process::spawn(&mut self.command(&["run"]), &self.scratch("daemon.log"))
    }
}

/// The lab's side.
impl Estate {
    fn lab(&self, verb: &str, arguments: &[&str]) -> Output {
        run(quorate().args(["lab", verb, "--dir"]).arg(self.file("")).args(arguments)).exits(0)
    }

    pub fn lab_process(&self) -> &Process {
        &self.lab
    }

    /// What the agent has asked of Proxmox since the last time.
    pub fn take_calls(&self) -> Calls {
        let hosts: BTreeMap<String, Calls> = serde_json::from_value(self.lab("calls", &[]).json()).unwrap();
        hosts.into_values().fold(Calls::default(), |all, host| Calls {
            reads: all.reads + host.reads,
            writes: all.writes + host.writes,
            most_at_once: all.most_at_once.max(host.most_at_once),
        })
    }

    pub fn fault(&self, fault: &str, target: &str) {
        self.lab("fault", &[fault, target]);
    }

    pub fn heal(&self, fault: &str, target: &str) {
        self.lab("heal", &[fault, target]);
    }

    /// Runs a command as root in a cloud-image guest.
    pub fn on_guest(&self, name: &str, words: &[&str]) {
        self.lab("exec", &[&[name, "--"], words].concat());
    }

    /// How things really stand.
    pub fn truth(&self) -> Value {
        self.lab("state", &[]).json()
    }

    pub fn node(&self, name: &str) -> Value {
        named(&self.truth()["guests"]["nodes"], name)
    }

    pub fn vm(&self, name: &str) -> Value {
        named(&self.truth()["vms"], name)
    }

    pub fn leader(&self) -> String {
        self.truth()["guests"]["clusters"][0]["etcd"]["leader"].as_str().unwrap().to_owned()
    }

    pub fn events(&self) -> Vec<Event> {
        let text = fs::read_to_string(self.file("events.jsonl")).unwrap();
        text.split_inclusive('\n')
            .filter(|line| line.ends_with('\n'))
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// The referee's findings since the last call. They no longer fail the test by themselves.
    pub fn take_violations(&mut self) -> Vec<Value> {
        let text = fs::read_to_string(self.file("violations.jsonl")).unwrap();
        let new = text.lines().skip(self.findings_taken).map(|line| serde_json::from_str(line).unwrap());
        let new: Vec<Value> = new.collect();
        self.findings_taken += new.len();
        new
    }

    /// A point in the journal, to ask what has happened since.
    pub fn now(&self) -> usize {
        self.events().len()
    }

    /// The targets of the events of one kind, in order.
    pub fn since(&self, start: usize, kind: &str) -> Vec<String> {
        self.events()
            .into_iter()
            .skip(start)
            .filter(|event| event.kind == kind)
            .map(|event| event.target)
            .collect()
    }

    /// The targets of the writes whose detail starts so, in order.
    pub fn writes_since(&self, start: usize, detail: &str) -> Vec<String> {
        let writes = self.events().into_iter().skip(start).filter(|event| event.kind == "write");
        writes.filter(|event| event.detail.starts_with(detail)).map(|event| event.target).collect()
    }

    /// Calls Proxmox as a person with every privilege, and waits for the task if it starts one.
    pub fn by_hand(&self, method: &str, path: &str, form: &[(&str, &str)]) -> Value {
        let data = self.admin_call(method, path, form);
        if let Some(task) = data.as_str().filter(|text| text.starts_with("UPID:")) {
            let path = format!("/nodes/{}/tasks/{task}/status", task.split(':').nth(1).unwrap());
            let ended = until("the task", || {
                Some(self.admin_call("GET", &path, &[])).filter(|task| task["status"] == "stopped")
            });
            assert_eq!(ended["exitstatus"], "OK");
        }
        data
    }

    /// One that trusts the CA in this file of the lab's.
    pub fn client(&self, ca: &str) -> reqwest::Client {
        quorate_clients::tls::install_provider();
        let ca = reqwest::Certificate::from_pem(&fs::read(self.file(ca)).unwrap()).unwrap();
        reqwest::Client::builder().no_proxy().tls_certs_only([ca]).build().unwrap()
    }

    fn admin_call(&self, method: &str, path: &str, form: &[(&str, &str)]) -> Value {
        let client = self.client("pve-root-ca.pem");
        let token = fs::read_to_string(self.file("admin-token")).unwrap();
        let request = client
            .request(method.parse().unwrap(), format!("https://{}:8006/api2/json{path}", self.address(2)))
            .header("Authorization", format!("PVEAPIToken={}", token.trim()));
        let request =
            if matches!(method, "GET" | "DELETE") { request.query(form) } else { request.form(form) };
        serde_json::from_str::<Value>(&answer(request)).unwrap()["data"].take()
    }
}

/// The body of a reply that says success.
pub fn answer(request: reqwest::RequestBuilder) -> String {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let reply = request.send().await.unwrap();
        let (url, status, body) = (reply.url().clone(), reply.status(), reply.text().await.unwrap());
        assert!(status.is_success(), "{url}: {status} {body}");
        body
    })
}

fn named(list: &Value, name: &str) -> Value {
    list.as_array().unwrap().iter().find(|item| item["name"] == name).cloned().unwrap_or_default()
}

impl Drop for Estate {
    fn drop(&mut self) {
        let violations = fs::read_to_string(self.file("violations.jsonl")).unwrap();
        if std::thread::panicking() {
            eprintln!("--- status\n{:#}\n--- violations\n{violations}", self.status());
        } else {
            assert_eq!(json!(self.take_violations()), json!([]), "the referee objects");
            crate::pve_schema::judge_file(&self.file("requests.jsonl"));
            if audit::is_on() {
                audit::assert_no_leak(self);
            }
        }
    }
}
