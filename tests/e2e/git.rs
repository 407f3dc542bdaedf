//! Following a repository, and getting the status into it.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::harness::{Estate, MINIMAL, NODES, assert_says, minimal, until};
use crate::rolled::assert_rolled;
use crate::skip;
use crate::sshd::Sshd;

fn over_ssh() -> Option<(Estate, Sshd)> {
    let sshd = skip::or_skip(Sshd::start())?;
    let estate = Estate::up();
    estate.configure(|config| {
        config["git"] = json!({
            "url": sshd.url(&estate.file("repo.git")),
            "sshKeyFile": sshd.key_file(),
            "knownHostsFile": sshd.known_hosts_file(),
            "interval": "1s",
        });
    });
    Some((estate, sshd))
}

pub fn refuse_status_pushes(estate: &Estate) -> std::path::PathBuf {
    let hook = estate.file("repo.git/hooks/pre-receive");
    fs::create_dir_all(hook.parent().unwrap()).unwrap();
    fs::write(&hook, "#!/bin/sh\n! grep -q quorate/status\n").unwrap();
    fs::set_permissions(&hook, fs::Permissions::from_mode(0o755)).unwrap();
    hook
}

#[test]
fn the_main_job_works_over_ssh_and_the_status_survives_refused_and_raced_pushes() {
    let Some((estate, sshd)) = over_ssh() else { return };
    let mut daemon = estate.daemon();
    estate.until_applied(&estate.push(MINIMAL));
    assert_says(&sshd.log(), &["Accepted publickey"]);

    let (hook, start) = (refuse_status_pushes(&estate), estate.now());
    let commit = estate.push(&minimal("v1.12.6", ""));
    daemon.until_it_logs("cannot push the status");
    until("the rollout", || (estate.since(start, "up").len() == 5).then_some(()));

    // Somebody else gets a commit in first.
    let tree = estate.origin(&["rev-parse", "quorate/status^{tree}"]).stdout;
    let theirs =
        estate.origin(&["commit-tree", tree.trim(), "-p", "quorate/status", "-m", "A note"]).exits(0).stdout;
    estate.origin(&["update-ref", "refs/heads/quorate/status", theirs.trim()]).exits(0);
    fs::remove_file(hook).unwrap();

    estate.until_applied(&commit);
    assert_rolled(&estate, start, &NODES, "v1.12.6");
    assert_says(&estate.status_log().join("\n"), &["A note", "(1 of 5)", "(5 of 5)"]);
}

#[test]
fn nothing_is_built_until_its_secrets_are_pushed() {
    let Some((estate, _sshd)) = over_ssh() else { return };
    refuse_status_pushes(&estate);
    estate.push(MINIMAL);
    let output = estate.once().exits(1);
    assert_says(&output.stdout, &["could not push the cluster's secrets and record", "refused our push"]);
    assert_eq!(estate.events(), []);
}

#[test]
fn a_changed_host_key_is_refused() {
    let Some((estate, sshd)) = over_ssh() else { return };
    estate.push(MINIMAL);
    sshd.replace_host_keys();
    assert_says(&estate.once().exits(1).stderr, &[&sshd.fingerprint()]);
    assert_eq!(estate.events(), []);
}

#[test]
fn a_push_to_a_local_repository_wakes_the_daemon_without_polling() {
    let estate = Estate::up();
    estate.configure(|config| config["git"]["interval"] = json!("24h"));
    let mut daemon = estate.daemon();
    daemon.until_it_logs("no branch main");
    let commit = estate.push(&MINIMAL.replace("cantor", "gauss"));
    estate.until_status("the push to be seen", |status| status["attemptedRevision"] == commit);
    assert_says(&estate.once().exits(1).stderr, &["another quorate is running"]);
    assert_eq!(daemon.terminate(), Some(0));
}

#[test]
fn a_deleted_status_branch_is_restored_from_the_state_directory() {
    let estate = Estate::built(MINIMAL);
    let (start, secrets) = (estate.now(), estate.status_file("clusters/prod/secrets.age"));
    estate.origin(&["branch", "-D", "quorate/status"]).exits(0);
    estate.once().exits(0);
    assert_eq!(estate.status_file("clusters/prod/secrets.age"), secrets);
    assert_eq!(estate.now(), start);
}

#[test]
fn with_git_unreachable_the_last_commit_holds_and_credentials_can_be_had() {
    let estate = Estate::built(MINIMAL);
    let start = estate.now();
    fs::rename(estate.file("repo.git"), estate.scratch("away")).unwrap();
    let output = estate.once().exits(1);
    assert_says(&output.stdout, &["prod: Ready", "cannot fetch"]);
    assert_says(&estate.quorate(&["kubeconfig", "prod"]).exits(0).stderr, &["Using the daemon's copy"]);
    fs::rename(estate.scratch("away"), estate.file("repo.git")).unwrap();
    estate.once().exits(0);
    assert_eq!(estate.now(), start);
}
