//! `doctor` names what is wrong, and its fixes work.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use quorate_core::privileges::{AGENT, CSI, Need};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use crate::harness::{Estate, Machine, ONE_NODE, Output, assert_says, run};
use crate::plain::{PLAIN, with_keys};

/// The findings of one check that are not `ok`.
fn troubles(report: &Output, check: &str) -> Vec<Value> {
    let all = report.json()["checks"].as_array().unwrap().clone();
    all.into_iter().filter(|finding| finding["check"] == check && finding["status"] != "ok").collect()
}

fn names_each_privilege_that_is_taken_away(version: &str, major: u32) {
    let estate = Estate::with(&["--fresh", "--pve", version, "--hosts", "abel"]);
    let machine = Machine::host(&estate, "agent");
    machine.setup(&["--name", "homelab"]).exits(0);
    machine.aim_at_lab();
    let whole = estate.access();
    for (account, check) in [(AGENT, "privileges"), (CSI, "CSI token")] {
        for grant in account.grants(major, &"local".parse().unwrap()) {
            for privilege in account.needs(major).filter(|it| grant.privileges.contains(it.name)) {
                let rest =
                    Vec::from_iter(grant.privileges.iter().copied().filter(|name| *name != privilege.name));
                estate
                    .on_host(&format!("pveum role modify {} --privs {}", grant.role, rest.join(",")))
                    .exits(0);
                let report =
                    machine.quorate(&["doctor", "-o", "json"]).exits((privilege.need == Need::Always).into());
                let [finding] = &troubles(&report, check)[..] else { panic!("{}", report.stdout) };
                let message = finding["message"].as_str().unwrap();
                assert_says(message, &[&format!("{} is missing", privilege.name), privilege.purpose]);
                estate.on_host(&format!("set +e; {}", finding["command"].as_str().unwrap())).exits(0);
            }
        }
    }
    assert_eq!(estate.access(), whole);
}

#[test]
fn each_privilege_of_proxmox_8_is_named_when_it_is_taken_away() {
    names_each_privilege_that_is_taken_away("8.4", 8);
}

#[test]
fn each_privilege_of_proxmox_9_is_named_when_it_is_taken_away() {
    names_each_privilege_that_is_taken_away("9.0", 9);
}

#[test]
fn one_failure_hides_no_other_and_nothing_is_changed() {
    let estate = Estate::built(ONE_NODE);
    let doctor = || estate.quorate(&["doctor", "-o", "json"]);
    assert_eq!(doctor().exits(0).json()["ok"], true);

    // As systemd hands it to the service. Where this user may read the machine's own UUID, that one counts.
    let record = estate.record();
    fs::write(estate.scratch("product_uuid"), record["nodes"]["ctrl-01"]["uuid"].as_str().unwrap()).unwrap();
    if fs::File::open("/sys/class/dmi/id/product_uuid").is_err() {
        let inside =
            run(estate.command(&["doctor"]).env("CREDENTIALS_DIRECTORY", estate.scratch(""))).exits(1);
        assert_says(&inside.stdout, &["runs in VM 801, which is ctrl-01 of prod"]);
    } else {
        crate::skip::report("the check of the agent's own VM, since this user may read the machine's UUID");
    }

    let stranger = quorate_clients::secrets::generate_identity();
    fs::write(estate.file("age.key"), stranger.expose_secret()).unwrap();
    fs::set_permissions(estate.file("pve-token"), Permissions::from_mode(0o644)).unwrap();
    fs::write(estate.file("csi-token"), "").unwrap();
    fs::write(estate.file("s3"), "").unwrap();
    estate.configure(|config| {
        let endpoint = format!("http://{}:1", estate.address(2));
        config["snapshots"] = json!({"s3": {"endpoint": endpoint, "bucket": "b", "credentialsFile": "s3"}});
        config["git"]["allowedSignersFile"] = json!("signers");
    });
    estate.on_host("pvesm set local --content iso,backup").exits(0);
    estate.write(
        "clusters/dev.yaml",
        &ONE_NODE.replace("prod", "dev").replace("vmid", "vmdi").replace(".11,", ".12,"),
    );
    estate.write("apps/kustomization.yaml", "resources: []\n");
    estate.push(&format!(
        "{ONE_NODE}  addons:\n    - {{name: apps, kustomize: ../apps}}\n    - {{name: chart, namespace: chart, helm: \
         {{repo: 'https://127.77.1.2:1', chart: chart, version: 1.0.0}}}}\n"
    ));
    estate.fault("host-down", "cantor");
    let (start, log) = (estate.now(), estate.status_log());

    let report = doctor().exits(1);
    for (check, says) in [
        ("key files", "pve-token has mode 644"),
        ("recovery key", "there is none"),
        ("snapshots", "failure"),
        ("signers", "failure"),
        ("manifests", "vmdi"),
        ("add-ons", "helm is needed for prod"),
        ("add-ons", "kustomize is needed for prod"),
        ("secrets", "cannot open clusters/prod/secrets.age"),
        ("endpoint", &estate.address(4)),
        ("CSI token", "failure"),
        ("quorum", "bring back cantor"),
        ("image storage", "pvesm set local --content backup,import,iso"),
    ] {
        let found = troubles(&report, check);
        assert_says(&format!("{check} {}", json!(found)), &[says]);
        assert!(found.iter().all(|finding| finding["fix"].is_string()));
    }
    assert_eq!((estate.now(), estate.status_log()), (start, log));

    estate.configure(|config| config["sites"]["homelab"]["proxmox"]["caFile"] = json!("factory-ca.pem"));
    assert_says(
        &estate.quorate(&["doctor"]).exits(1).stdout,
        &["invalid peer certificate", "fix: set `caFile`"],
    );
    estate.configure(|config| config["nmae"] = json!("x"));
    assert_says(&json!(troubles(&doctor().exits(1), "config")).to_string(), &["nmae"]);
}

#[test]
fn an_old_proxmox_will_do_with_ssh() {
    let estate = Estate::with(&["--pve", "8.2", "--hosts", "abel"]);
    let doctor = || estate.quorate(&["doctor", "-o", "json"]);
    let setup = || run(estate.command(&["setup"]).env("PATH", estate.host_path()));
    doctor().exits(0);
    fs::remove_file(estate.file("pve-token")).unwrap();
    setup().exits(0);
    doctor().exits(0);

    estate.configure(|config| drop(config["sites"]["homelab"]["proxmox"]["ssh"].take()));
    assert_says(&setup().exits(1).stderr, &["upgrade it to 8.4", "`ssh`"]);
    assert_says(&json!(troubles(&doctor().exits(1), "version")).to_string(), &["give the site `ssh`"]);
}

#[test]
fn what_the_repository_asks_for_or_stands_in_the_way_of_is_named() {
    let estate = Estate::with(&["--hosts", "abel"]);
    estate.on_host("pvesm set local --content import").exits(0);
    estate.write("status/notes.md", "A person's own.\n");
    estate.push(ONE_NODE);
    estate.quorate(&["doctor"]).exits(0);

    let Some(estate) = with_keys(estate) else { return };
    estate.push(PLAIN);
    estate.configure(|config| config["git"]["statusBranch"] = json!("main"));
    let report = estate.quorate(&["doctor", "-o", "json"]).exits(1);
    for (check, says) in
        [("image storage", "pvesm set local --content import,iso"), ("status folder", "is not quorate's")]
    {
        assert_says(&json!(troubles(&report, check)).to_string(), &[says]);
    }
}
