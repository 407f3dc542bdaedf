//! Two agents that were started by mistake with one name, on one repository and one estate.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::harness::{Estate, NODES, Process, assert_says, minimal, quorate, run, until};
use crate::rolled::{assert_quiet, assert_rolled};

/// Short, so that the settling time after a kill is too.
const ROLLOUT: &str = "nodeTimeout: 60s";

/// The config of the second agent, which has a state directory of its own.
fn twin_config(estate: &Estate, edit: impl FnOnce(&mut Value)) -> PathBuf {
    let mut config: Value = serde_yaml::from_slice(&fs::read(estate.file("agent.yaml")).unwrap()).unwrap();
    config["stateDir"] = json!(estate.scratch("twin"));
    edit(&mut config);
    fs::write(estate.file("twin.yaml"), serde_yaml::to_string(&config).unwrap()).unwrap();
    estate.file("twin.yaml")
}

#[test]
fn twins_build_and_upgrade_a_cluster_as_one_agent_would() {
    let estate = Estate::up();
    estate.configure(|config| config["driftInterval"] = json!("200ms"));
    let config = twin_config(&estate, |_| {});
    let twin =
        || Process::spawn(quorate().env("QUORATE_CONFIG", &config).arg("run"), &estate.scratch("twin.log"));
    let (mut first, mut second) = (estate.daemon(), twin());
    first.until_it_logs("no branch main");
    second.until_it_logs("no branch main");

    estate.until_applied(&estate.push(&minimal("v1.12.5", ROLLOUT)));
    assert_eq!(estate.since(0, "create").len(), 5);
    assert_eq!(estate.writes_since(0, "Bootstrap").len(), 1);
    assert_eq!(estate.since(0, "down"), [""; 0]);

    let start = estate.now();
    let commit = estate.push(&minimal("v1.12.6", ROLLOUT));
    until("the second node to go down", || (estate.since(start, "down").len() >= 2).then_some(()));
    second.kill();
    until("the third", || (estate.since(start, "down").len() >= 3).then_some(()));
    let second = twin();
    estate.until_applied(&commit);
    assert_rolled(&estate, start, &NODES, "v1.12.6");
    assert_eq!(estate.writes_since(start, "Upgrade").len(), 5);
    let versions =
        estate.origin(&["log", "--format=%h", "quorate/status", "--", "clusters/prod/secrets.age"]);
    assert_eq!(versions.stdout.lines().count(), 1, "one set of secrets");

    estate.until_status("the warning", |status| status["warnings"].to_string().contains("a second agent"));

    // Each may still have a report to push. After that, neither finds anything to correct in the other's.
    assert_eq!([first.terminate(), second.terminate()], [Some(0); 2]);
    let twin_once = || run(quorate().env("QUORATE_CONFIG", &config).args(["run", "--once"])).exits(0);
    estate.once().exits(0);
    twin_once();
    let (end, log) = (estate.now(), estate.status_log());
    assert_quiet(&estate);
    twin_once();
    assert_eq!((estate.now(), estate.status_log()), (end, log));
    assert_rolled(&estate, start, &NODES, "v1.12.6");
}

#[test]
fn a_twin_that_lacks_the_newest_commit_does_not_undo_it() {
    let solo = |memory: &str| {
        let whole = minimal("v1.12.5", ROLLOUT);
        let (head, _) = whole.split_once("  pools:").unwrap();
        format!(
            "{head}  nodes:\n    solo: {{role: controlplane, vmid: 801, address: 127.77.1.11, memory: {memory}}}\n"
        )
    };
    let estate = Estate::built(&solo("4GiB"));
    // It reaches the repository by a link, which can be cut.
    let link = estate.scratch("link.git");
    let connect = || std::os::unix::fs::symlink(estate.file("repo.git"), &link).unwrap();
    let config = twin_config(&estate, |config| config["git"]["url"] = json!(link));
    let twin_once =
        || run(quorate().env("QUORATE_CONFIG", &config).args(["run", "--once", "--timeout", "4m"]));
    connect();
    twin_once().exits(0);
    fs::remove_file(&link).unwrap();

    let commit = estate.push(&solo("6GiB"));
    estate.once().exits(0);
    let start = estate.now();
    assert_says(&twin_once().exits(1).stderr, &[&commit[..7], "second agent named"]);
    connect();
    twin_once().exits(0);
    assert_eq!(estate.events()[start..], []);
}
