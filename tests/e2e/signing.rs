//! With `allowedSignersFile`, only a head that a listed key has signed is applied.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::harness::{Estate, MINIMAL, assert_says, git, run, until};
use crate::skip;

/// One control plane, with this tag.
fn tagged(tag: &str) -> String {
    let (head, _) = MINIMAL.split_once("  pools:").unwrap();
    format!(
        "{head}  nodes:\n    solo: {{role: controlplane, vmid: 801, address: 127.77.1.11, tags: [{tag}]}}\n"
    )
}

/// Gives its fingerprint.
fn make_key(estate: &Estate, name: &str) -> String {
    let keygen =
        |arguments: &[&str]| run(Command::new("ssh-keygen").args(arguments).arg(estate.scratch(name)));
    keygen(&["-q", "-t", "ed25519", "-N", "", "-f"]).exits(0);
    keygen(&["-l", "-f"]).stdout.split(' ').nth(1).unwrap().to_owned()
}

fn allow(estate: &Estate, name: &str, options: &str) {
    let public = fs::read_to_string(estate.scratch(&format!("{name}.pub"))).unwrap();
    fs::write(estate.scratch("signers.new"), format!("{name}@example.com {options} {public}")).unwrap();
    fs::rename(estate.scratch("signers.new"), estate.scratch("signers")).unwrap();
}

fn push_signed(estate: &Estate, key: &str, tag: &str, more: &[&str]) -> String {
    estate.write("clusters/prod.yaml", &tagged(tag));
    estate.git(&["add", "--all"]);
    let sign = format!("--gpg-sign={}", estate.scratch(key).display());
    estate.git(&[&["-c", "gpg.format=ssh", "commit", "--allow-empty", &sign, "-m", tag], more].concat());
    estate.git(&["push", "--force", "origin", "main"]);
    estate.git(&["rev-parse", "HEAD"])
}

fn rewind(estate: &Estate, commit: &str) {
    estate.git(&["reset", "--hard", commit]);
    estate.git(&["push", "--force", "origin", "main"]);
}

fn put_in_record(estate: &Estate, commit: &str) {
    estate.edit_record(|record| record["revision"] = json!(commit));
}

/// Two signed commits, of which the cluster matches the second.
fn signed_estate() -> Option<(Estate, [String; 2], String)> {
    skip::tool("ssh-keygen")?;
    let estate = Estate::up();
    let fingerprint = make_key(&estate, "alice");
    allow(&estate, "alice", "");
    estate.configure(|config| {
        config["git"]["allowedSignersFile"] = json!(estate.scratch("signers"));
        config["git"]["interval"] = json!("1s");
    });
    estate.push(&tagged("unsigned"));
    assert_says(&estate.once().exits(2).stdout, &["it is not signed", "nothing is changed"]);
    assert_eq!(estate.events(), []);
    let commits = ["old", "good"].map(|tag| push_signed(&estate, "alice", tag, &[]));
    estate.once().exits(0);
    Some((estate, commits, fingerprint))
}

#[track_caller]
fn assert_refused(estate: &Estate, parts: &[&str]) {
    let start = estate.now();
    assert_says(&estate.once().exits(2).stdout, parts);
    assert_says(&estate.quorate(&["status"]).stdout, parts);
    assert_says(&estate.quorate(&["status", "--output", "json"]).json()["errors"].to_string(), parts);
    assert_eq!(estate.events()[start..], []);
}

#[test]
fn the_agent_keeps_to_the_last_verified_commit() {
    let Some((estate, [old, good], _)) = signed_estate() else { return };
    let kept = format!("keeps to {}", &good[..7]);

    let unsigned = estate.push(&tagged("unsigned"));
    assert_refused(&estate, &[&unsigned[..7], "it is not signed", &kept]);
    let stranger = make_key(&estate, "mallory");
    push_signed(&estate, "mallory", "stranger", &[]);
    estate.lose_state_dir();
    assert_refused(&estate, &[&stranger, "not in git.allowedSignersFile", &kept]);
    let plan = estate.quorate(&["plan"]).exits(1);
    assert_says(&plan.stdout, &["prod: no changes"]);
    assert_says(&plan.stderr, &[&stranger, &kept]);
    let status = estate.status();
    assert!(status["phase"] == "Ready" && status["appliedRevision"] == good, "{status:#}");

    // Keeping to it is more than standing still.
    let host = estate.vm("solo")["host"].as_str().unwrap().to_owned();
    estate.by_hand("PUT", &format!("/nodes/{host}/qemu/801/config"), &[("tags", "quorate")]);
    assert_says(&estate.quorate(&["plan"]).stdout, &["add the tag good"]);
    estate.once().exits(2);
    assert_says(&estate.quorate(&["plan"]).stdout, &["prod: no changes"]);

    // A record that names the head, or an older signed commit, gets neither applied.
    let head = estate.git(&["rev-parse", "HEAD"]);
    for named in [&head, &old] {
        put_in_record(&estate, named);
        estate.lose_state_dir();
        assert_refused(&estate, &[&stranger, "nothing is changed"]);
    }
    let mended = push_signed(&estate, "alice", "mended", &[]);
    estate.once().exits(0);
    assert_eq!(estate.status()["appliedRevision"], mended);
}

#[test]
fn an_old_commit_pushed_again_is_refused_and_so_is_a_key_that_is_gone() {
    let Some((estate, [old, good], alice)) = signed_estate() else { return };
    rewind(&estate, &old);
    put_in_record(&estate, &old);
    assert_refused(&estate, &["does not build on", &format!("keeps to {}", &good[..7])]);
    estate.lose_state_dir();
    assert_refused(&estate, &["does not build on", &format!("Quorate-Replaces: {good}")]);
    push_signed(&estate, "alice", "rewritten", &["-m", &format!("Quorate-Replaces: {good}")]);
    let rewritten = push_signed(&estate, "alice", "rewritten", &[]);
    let _daemon = estate.daemon();
    estate.until_applied(&rewritten);

    let start = estate.now();
    let until_error = |part: &str| {
        until(part, || {
            estate.quorate(&["status", "--output", "json"]).json()["errors"]
                .to_string()
                .contains(part)
                .then_some(())
        });
    };
    // Its date says that the key was still valid.
    allow(&estate, "alice", "valid-before=\"20200601Z\"");
    let mut backdate = git(&estate.clone_dir());
    backdate.env("GIT_COMMITTER_DATE", "2020-01-01T00:00:00Z");
    estate.write("clusters/prod.yaml", &tagged("backdated"));
    let sign = format!("--gpg-sign={}", estate.scratch("alice").display());
    run(backdate.args(["-c", "gpg.format=ssh", "commit", "--all", &sign, "-m", "Backdated"])).exits(0);
    estate.git(&["push", "origin", "main"]);
    let backdated = estate.git(&["rev-parse", "--short=7", "HEAD"]);
    until_error(&format!("{backdated} is not applied: it is signed by {alice}, which expired"));

    fs::write(estate.scratch("signers"), "").unwrap();
    until_error("it has no key");
    fs::remove_file(estate.scratch("signers")).unwrap();
    until_error("No such file");
    make_key(&estate, "bob");
    allow(&estate, "bob", "");
    until_error(&format!("{alice}, which is not in"));
    estate.until_status("the cluster to say so", |status| status["phase"] == "Invalid");
    assert_eq!(estate.events()[start..], []);
    estate.until_applied(&push_signed(&estate, "bob", "bob", &[]));
}

#[test]
fn a_record_cannot_bring_a_manifest_of_its_own_even_with_no_signers() {
    let estate = Estate::built(&tagged("good"));
    estate.git(&["fetch", "origin"]);
    estate.git(&["switch", "--detach", "origin/quorate/status"]);
    estate.write("clusters/prod.yaml", &tagged("planted"));
    estate.git(&["add", "--all"]);
    estate.git(&["commit", "-m", "Plant"]);
    estate.git(&["push", "origin", "HEAD:quorate/status"]);
    put_in_record(&estate, &estate.git(&["rev-parse", "HEAD"]));

    estate.push("spec: [");
    estate.once().exits(2);
    let status = estate.status();
    assert!(status["phase"] == "Invalid" && !status.to_string().contains("planted"), "{status:#}");
}
