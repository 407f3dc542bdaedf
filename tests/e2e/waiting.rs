//! `git push && quorate status --wait`, in a clone with no config.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::harness::{Estate, Output, assert_says, quorate, run};
use crate::manifest::spec;
use crate::skip;
use crate::sshd::Sshd;

/// As on a laptop: in the clone, with the person's programs, and nothing of the agent's.
pub fn in_clone(estate: &Estate, arguments: &[&str]) -> Command {
    let mut command = quorate();
    command.env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", estate.scratch("home"));
    command.env("GIT_CONFIG_NOSYSTEM", "1").current_dir(estate.clone_dir()).args(arguments);
    command
}

pub fn wait(estate: &Estate, timeout: &str) -> Output {
    run(&mut in_clone(estate, &["status", "--wait", "--timeout", timeout]))
}

/// A cluster of one node, with `rollout` settings in flow style.
pub fn single(name: &str, labels: &str, last: u8, rollout: &str) -> String {
    let mut spec = spec(0, 0);
    spec["kubernetes"]["vip"] = json!(format!("127.77.1.{last}"));
    spec["nodes"][format!("{name}-01")] =
        crate::manifest::node("controlplane", 800 + usize::from(last), usize::from(last) + 1, "abel");
    spec["rollout"] = serde_yaml::from_str(&format!("{{{rollout}}}")).unwrap();
    format!(
        "apiVersion: quorate/v1\nkind: Cluster\nmetadata: {{name: {name}, labels: {{{labels}}}}}\nspec: {spec}\n"
    )
}

#[test]
fn a_push_is_followed_until_it_is_applied_held_or_refused() {
    let estate = Estate::up();
    let manifest = single("prod", "", 10, "");
    let first = estate.push(&manifest);
    assert_says(&wait(&estate, "1s").exits(2).stdout, &["--timeout has passed", "no agent has picked"]);

    let daemon = estate.daemon();
    let output = wait(&estate, "4m").exits(0);
    assert_says(&output.stdout, &["prod: Ready", &format!("Commit {} is applied", &first[..7])]);
    assert_eq!(estate.status()["appliedRevision"], first);
    assert_eq!(estate.git(&["branch", "--remotes"]), "origin/main", "the person's branches are as they were");

    estate.git(&["commit", "--quiet", "--allow-empty", "--message", "Not pushed"]);
    assert_says(&wait(&estate, "4m").exits(2).stdout, &["not pushed to main"]);
    assert_says(&estate.quorate(&["status", "--wait"]).exits(2).stdout, &["not pushed to main"]);

    estate.push(&single("prod", "", 10, "paused: true").replace("v1.12.5", "v1.12.6"));
    assert_says(&wait(&estate, "4m").exits(2).stdout, &["is not applied", "rollout.paused"]);
    estate.push(&manifest.replace("\"talos\":", "\"tallos\":"));
    assert_says(&wait(&estate, "4m").exits(1).stdout, &["is refused", "tallos"]);
    let last = estate.push(&manifest);
    let status = estate.quorate(&["status", "--wait", "--output", "json"]).exits(0).json();
    assert_eq!(status["wait"], json!({"commit": last, "outcome": "applied", "messages": ["prod: applied"]}));

    // The cluster is Ready at a descendant of the first commit, which a force-push then takes away.
    daemon.kill();
    estate.git(&["reset", "--quiet", "--hard", &first]);
    estate.git(&["push", "--quiet", "--force", "origin", "main"]);
    let output = wait(&estate, "3s").exits(2);
    assert_says(&output.stdout, &["prod: Ready", "the agent homelab has not picked the commit up"]);
}

#[test]
fn a_clone_is_fetched_as_the_persons_git_would() {
    let Some(sshd) = skip::or_skip(Sshd::start()) else { return };
    let estate = Estate::up();
    estate.write("README.md", "No cluster yet");
    let commit = estate.push_all();
    estate.once().exits(0);

    let config = estate.scratch("ssh-config");
    let (key, hosts) = (sshd.key_file(), sshd.known_hosts_file());
    fs::write(&config, format!("IdentityFile {}\nUserKnownHostsFile {}\n", key.display(), hosts.display()))
        .unwrap();
    estate.git(&["config", "core.sshCommand", &format!("ssh -F {}", config.display())]);
    estate.git(&["remote", "set-url", "origin", &sshd.url(&estate.file("repo.git"))]);
    let status = || run(&mut in_clone(&estate, &["status", "--output", "json"])).exits(0);
    assert_eq!(status().json()["revision"], commit);
    assert_says(&sshd.log(), &["Accepted publickey"]);

    fs::rename(estate.file("repo.git"), estate.scratch("away")).unwrap();
    assert_says(&status().stderr, &["`git fetch origin` failed", "may be out of date"]);
    assert_eq!(status().json()["revision"], commit);
    assert_says(&wait(&estate, "4m").exits(1).stderr, &["`git fetch origin` failed"]);
}

#[test]
fn a_head_that_the_agent_refuses_ends_the_wait() {
    let Some(keygen) = skip::tool("ssh-keygen") else { return };
    let estate = Estate::up();
    run(Command::new(keygen).args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(estate.file("signer")))
        .exits(0);
    let public = fs::read_to_string(estate.file("signer.pub")).unwrap();
    fs::write(estate.file("signers"), format!("test@example.com {public}")).unwrap();
    estate.configure(|config| config["git"]["allowedSignersFile"] = json!("signers"));
    let (commit, _daemon) = (estate.push_all(), estate.daemon());
    assert_says(&wait(&estate, "4m").exits(1).stdout, &[&format!("commit {} is not applied", &commit[..7])]);
}
