//! What each release stored and rendered, as its folder in `tests/compat` keeps it. Today's code must read all of it,
//! and render the same. When one of these tests fails, the code is wrong: a release's folder never changes.

#[allow(dead_code)]
#[path = "../../agent/daemon/src/store/drained.rs"]
mod drained;

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use quorate_clients::secrets::Keyring;
use quorate_clients::snapshots::Store;
use quorate_clients::sops::Decrypting;
use quorate_clients::worktree::WorkTree;
use quorate_core::addon::{AddonName, Inventory};
use quorate_core::config;
use quorate_core::ids::Vmid;
use quorate_core::manifest::{self, Repository};
use quorate_core::mark::{Mark, Marking};
use quorate_core::record::Record;
use quorate_core::render::{cloud, harvester, proxmox};
use quorate_core::secrets::ClusterSecrets;
use quorate_core::status::{self, AgentStatus, ClusterStatus};
use secrecy::ExposeSecret;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::harness::{git, quorate, run};
use crate::pve_schema;

struct Release(PathBuf);

fn releases() -> Vec<Release> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/compat").canonicalize().unwrap();
    let folders = fs::read_dir(root).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir());
    let releases: Vec<Release> = folders.map(Release).collect();
    assert!(!releases.is_empty());
    releases
}

fn read(file: &Path) -> String {
    fs::read_to_string(file).unwrap()
}

fn stem(file: &Path) -> &str {
    file.file_stem().unwrap().to_str().unwrap()
}

fn yaml(text: &str) -> Value {
    serde_yaml::from_str(text).unwrap()
}

impl Release {
    /// The files under a folder whose paths end so. There must be some.
    fn files(&self, folder: &str, ending: &str) -> Vec<PathBuf> {
        fn under(path: PathBuf) -> Vec<PathBuf> {
            let Ok(entries) = fs::read_dir(&path) else { return vec![path] };
            entries.flat_map(|entry| under(entry.unwrap().path())).collect()
        }
        let mut files = under(self.0.join(folder));
        files.retain(|file| file.is_file() && file.to_str().unwrap().ends_with(ending));
        assert!(!files.is_empty(), "{} has no {folder}/*{ending}", self.0.display());
        files
    }

    fn keyring(&self) -> Keyring {
        Keyring::load(&self.0.join("age.key"), &[]).unwrap()
    }

    fn repository(&self) -> Repository {
        let file = self.0.join("configs/agent.yaml");
        let sites = config::parse(&file, read(&file).as_bytes()).unwrap().site_names();
        let tree = WorkTree::new(self.0.join("repository"));
        manifest::load(&Decrypting { tree, keyring: Some(&self.keyring()) }, "", &sites)
    }

    /// `None` for a cluster that was never built.
    fn plain_secrets(&self, cluster: &str) -> Option<String> {
        let sealed = fs::read(self.0.join(format!("status/clusters/{cluster}/secrets.age"))).ok()?;
        Some(String::from_utf8(self.keyring().decrypt(&sealed).unwrap().expose_secret().to_vec()).unwrap())
    }
}

/// A later release may add keys, but not lose or change one.
#[track_caller]
fn assert_keeps(old: &Value, new: &Value, at: &str) {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            for (key, value) in old {
                let kept = new.get(key).unwrap_or_else(|| panic!("{at}: {key} is lost"));
                assert_keeps(value, kept, &format!("{at}: {key}"));
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            old.iter().zip(new).for_each(|(old, new)| assert_keeps(old, new, at));
        }
        _ => assert_eq!(old, new, "{at}"),
    }
}

fn sound(marking: Marking) -> Mark {
    let Marking::Sound(mark) = marking else { panic!("{marking:?}") };
    *mark
}

/// The notes before a description's mark, and the mark.
fn parts(description: &str) -> Value {
    let (notes, block) = description.split_once("<!-- quorate ").unwrap();
    Value::from([
        notes.into(),
        serde_json::from_str::<Value>(block.trim_end().trim_end_matches("-->")).unwrap(),
    ])
}

#[test]
fn this_release_has_a_folder_and_no_folder_has_changed() {
    let releases = releases();
    let version = env!("CARGO_PKG_VERSION");
    assert!(releases.iter().any(|it| it.0.ends_with(version)), "make {version}'s with tests/compat/capture");
    for release in releases {
        let seal = release.0.join("SHA256SUMS");
        let sealed = read(&seal);
        let sealed = sealed.lines().map(|line| line.split_once("  ").unwrap());
        let sealed = BTreeMap::from_iter(sealed.map(|(sum, name)| (release.0.join(name), sum.to_owned())));
        for file in release.files("", "").iter().filter(|file| **file != seal) {
            let sum = hex::encode(Sha256::digest(fs::read(file).unwrap()));
            assert_eq!(sealed.get(file), Some(&sum), "{} is not as it was released", file.display());
        }
        assert_eq!(sealed.keys().find(|file| !file.exists()), None);
    }
}

#[test]
fn configs_and_manifests_are_still_valid() {
    for release in releases() {
        for file in release.files("configs", ".yaml") {
            config::parse(&file, read(&file).as_bytes()).unwrap();
        }
        let repository = release.repository();
        assert_eq!(Vec::from_iter(repository.problems().map(ToString::to_string)), [""; 0]);
        for file in release.files("status/clusters", "record.yaml") {
            assert!(repository.clusters.contains_key(&stem(file.parent().unwrap()).parse().unwrap()));
        }
    }
}

#[test]
fn marks_are_read_and_written_back_whole() {
    for release in releases() {
        for file in release.files("stored/marks", ".txt") {
            let (marking, notes) = Marking::read(&read(&file), true);
            assert_keeps(&parts(&read(&file)), &parts(&sound(marking).describe(&notes)), stem(&file));
        }
        for file in release.files("stored/harvester", ".json") {
            let object = harvester::Object(serde_json::from_str(&read(&file)).unwrap());
            let (vmid, old) = (
                Vmid::named(&object.name().parse().unwrap()),
                parts(object.annotation("quorate/mark").unwrap()),
            );
            let vm = harvester::Vm { object, instance: None };
            let machine = vm.machine(vmid, "edge".parse().unwrap(), Timestamp::UNIX_EPOCH);
            let mark = sound(machine.marking);
            assert_eq!((mark.vmid, Some(mark.uuid)), (machine.vmid, machine.uuid));
            assert_keeps(&old, &parts(&mark.describe("")), stem(&file));
        }
    }
}

fn assert_rewritten<T: Serialize + DeserializeOwned>(files: &[PathBuf]) {
    for file in files {
        let value: T = status::from_yaml(read(file).as_bytes()).unwrap();
        assert_keeps(&yaml(&read(file)), &yaml(&status::to_yaml(&value).unwrap()), stem(file));
    }
}

#[test]
fn records_statuses_and_inventories_are_read_and_written_back_whole() {
    for release in releases() {
        for file in
            [release.files("stored/records", ".yaml"), release.files("status", "record.yaml")].concat()
        {
            let record = Record::from_yaml(read(&file).as_bytes()).unwrap();
            assert_keeps(&yaml(&read(&file)), &yaml(&record.to_yaml().unwrap()), stem(&file));
        }
        assert_rewritten::<ClusterStatus>(&release.files("stored/statuses", ".yaml"));
        assert_rewritten::<AgentStatus>(&release.files("stored/agents", ".yaml"));
        assert_rewritten::<drained::Drained>(&release.files("stored/drained", ".yaml"));

        let opened = |secret: &Value| {
            let mut secret = secret.clone();
            let bytes = BASE64_STANDARD.decode(secret["data"]["inventory.json"].as_str().unwrap()).unwrap();
            secret["data"]["inventory.json"] = serde_json::from_slice(&bytes).unwrap();
            secret
        };
        for file in release.files("stored/inventories", ".json") {
            let secret: Value = serde_json::from_str(&read(&file)).unwrap();
            let addon =
                AddonName::from_label(secret["metadata"]["labels"][Inventory::LABEL].as_str().unwrap());
            let again = Inventory::from_secret(&addon, &secret).unwrap().to_secret(&addon);
            assert_keeps(&opened(&secret), &opened(again.expose_body()), stem(&file));
        }
    }
}

#[test]
fn the_status_branch_gives_the_same_json() {
    for release in releases() {
        let dir = tempfile::tempdir().unwrap();
        let git = |arguments: &[&str]| run(git(dir.path()).args(arguments)).exits(0);
        git(&["init", "--bare", "--initial-branch=quorate/status", "origin"]);
        let branch = ["--git-dir=origin", &format!("--work-tree={}", release.0.join("status").display())];
        git(&[&branch[..], &["add", "--all"]].concat());
        git(&[&branch[..], &["commit", "--message=Status"]].concat());
        git(&["clone", "origin", "clone"]);
        let now =
            run(quorate().current_dir(&dir).args(["status", "clone", "--output", "json"])).exits(0).json();
        assert_keeps(
            &serde_json::from_str(&read(&release.0.join("status.json"))).unwrap(),
            &now,
            "status.json",
        );
    }
}

#[tokio::test]
async fn secrets_and_snapshots_open_with_the_key() {
    for release in releases() {
        let keyring = release.keyring();
        for file in release.files("status", ".age") {
            assert_eq!(keyring.reseal(read(&file).as_bytes()).unwrap(), None, "it would be encrypted again");
        }
        for file in release.files("status", "/secrets.age") {
            let plain = release.plain_secrets(stem(file.parent().unwrap())).unwrap();
            let again = ClusterSecrets::from_yaml(&plain).unwrap().to_yaml();
            assert!(yaml(&plain) == yaml(again.expose_secret()), "{}", file.display());
        }
        let store = Store::open(&config::Snapshots::Dir(release.0.join("snapshots"))).unwrap();
        for file in release.files("snapshots", ".age") {
            let cluster = stem(file.parent().unwrap()).parse().unwrap();
            let id = store.list(&cluster).await.unwrap()[0].id;
            let mut database = store.open_verified(&cluster, id, &keyring).await.unwrap();
            assert!(database.read_to_end(&mut Vec::new()).unwrap() > 0);
        }
    }
}

/// Each file is `rendered/CLUSTER/NODE/PART`. A cluster that was never built borrows another's secrets.
#[test]
fn configs_are_rendered_byte_for_byte() {
    for release in releases() {
        let dir = tempfile::tempdir().unwrap();
        for file in release.files("rendered", "") {
            let [part, node, cluster] = [0, 1, 2].map(|up| stem(file.ancestors().nth(up).unwrap()));
            let lender = if part == "talos" { "talos" } else { "rke2" };
            let secrets = release.plain_secrets(cluster).or_else(|| release.plain_secrets(lender)).unwrap();
            fs::write(dir.path().join("secrets"), secrets).unwrap();
            let mut render = quorate();
            render.current_dir(&release.0).args([
                "render",
                "repository",
                "--cluster",
                cluster,
                "--node",
                node,
            ]);
            render.args(["--identity", "age.key", "--secrets"]).arg(dir.path().join("secrets"));
            render.args((part != "talos").then(|| format!("--part={part}")));
            let (now, then) = (run(&mut render).exits(0).stdout, read(&file));
            let first = now.lines().zip(then.lines()).find(|(now, then)| now != then);
            assert!(now == then, "{} would change, from {first:?}", file.display());
        }
    }
}

/// Each file holds the parameters with which the release made a VM. Its mark has what else went into them.
#[test]
fn vms_would_be_made_the_same_and_their_marks_still_match() {
    for release in releases() {
        let repository = release.repository();
        for file in release.files("created", ".json") {
            let mut sent: proxmox::Settings = serde_json::from_str(&read(&file)).unwrap();
            let (method, path) = ("POST".into(), "/nodes/abel/qemu".into());
            pve_schema::judge(&pve_schema::Request { method, path, params: sent.clone() });

            let mark = sound(Marking::read(&sent["description"], true).0);
            let cluster = &repository.clusters[&mark.cluster];
            let node = &cluster.nodes[&mark.node];
            let source =
                sent[proxmox::BOOT_DISK].split(',').find_map(|part| part.strip_prefix("import-from="));
            let origin = proxmox::Origin(source.unwrap().into());
            let wanted =
                proxmox::Wanted { cluster, node, secure_boot: mark.applied.os.secure_boot, off: false };
            assert_eq!(sent.remove("vmid"), Some(node.vmid.to_string()));
            assert_eq!(proxmox::creation(&wanted, &mark, &origin), sent);

            // Were one of these to differ, an upgraded agent would hold the node, or change it.
            let secrets =
                ClusterSecrets::from_yaml(release.plain_secrets(cluster.name.as_str()).unwrap()).unwrap();
            assert_eq!((secrets.fingerprint(), wanted.applied()), (mark.ca, mark.applied.vm));
            match node.guest.as_ref().zip(secrets.cloud()) {
                Some((guest, secrets)) => {
                    let outline = cloud::seed_outline(cluster, node, guest, secrets);
                    assert_eq!(outline, mark.applied.seed.unwrap().outline);
                }
                None => {
                    assert_eq!(node.schematic.id(), mark.applied.os.schematic);
                    assert!(origin.0.ends_with(&proxmox::image_files(&mark.applied.os)[0]));
                }
            }
        }
    }
}
