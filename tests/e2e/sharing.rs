//! A status that shares its branch: with the manifests, or with another agent's.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Estate, Process, assert_says, run, until};
use crate::skip;
use crate::sshd::Sshd;
use crate::waiting::{in_clone, single, wait};

fn on_main(estate: &Estate, path: &str) -> String {
    estate.origin(&["show", &format!("main:status/{path}")]).exits(0).stdout
}

fn commits(estate: &Estate, branch: &str) -> usize {
    estate.origin(&["rev-list", branch]).exits(0).stdout.lines().count()
}

#[test]
fn the_status_moves_to_the_source_branch_survives_a_force_push_and_moves_back() {
    let Some(sshd) = skip::or_skip(Sshd::start()) else { return };
    let manifest = single("prod", "", 10, "");
    let estate = Estate::up();
    let first = estate.push(&manifest);
    estate.once().exits(0);
    let secrets = estate.status_file("clusters/prod/secrets.age").unwrap();
    let start = estate.now();

    estate.configure(|config| config["git"]["statusBranch"] = json!("main"));
    estate.once().exits(0);
    assert_eq!(on_main(&estate, "clusters/prod/secrets.age"), secrets);
    let count = commits(&estate, "main");
    estate.once().exits(0);
    assert_eq!(commits(&estate, "main"), count, "our commits are no news to us");

    estate.git(&["pull", "--quiet", "origin", "main"]);
    assert_says(&wait(&estate, "4m").exits(0).stdout, &[&format!("Commit {} is applied", &first[..7])]);
    let regretted = estate.push(&format!("{manifest}# A regret\n"));
    estate.once().exits(0);
    assert_says(&wait(&estate, "4m").exits(0).stdout, &[&regretted[..7]]);

    estate.git(&["reset", "--quiet", "--hard", &first]);
    estate.git(&["push", "--quiet", "--force", "origin", "main"]);
    for _ in 0..2 {
        estate.once().exits(0);
        assert_says(
            &on_main(&estate, "clusters/prod/record.yaml"),
            &["forced: true", "bootstrapped: true", &first],
        );
    }
    assert_eq!(on_main(&estate, "clusters/prod/secrets.age"), secrets);
    assert!(!estate.origin(&["rev-list", "main"]).stdout.contains(&regretted));
    let mut local = Value::Null;
    estate.configure(|config| {
        local = config["git"].clone();
        config["git"]["url"] = json!(sshd.url(&estate.file("repo.git")));
        config["git"]["sshKeyFile"] = json!(sshd.key_file());
        config["git"]["knownHostsFile"] = json!(sshd.known_hosts_file());
    });
    assert_says(&estate.quorate(&["status"]).exits(0).stdout, &["prod: Ready"]);
    estate.configure(|config| config["git"] = local);
    let key = estate.file("age.key");
    run(&mut in_clone(&estate, &["kubeconfig", "prod", "--identity", key.to_str().unwrap()])).exits(0);

    estate.configure(|config| config["git"]["statusBranch"] = json!("quorate/status"));
    estate.once().exits(0);
    assert_says(&estate.status_file("clusters/prod/record.yaml").unwrap(), &["forced: true"]);

    // With nothing to say where the status was, the agent holds.
    estate.lose_state_dir();
    estate.configure(|config| config["git"]["statusBranch"] = json!("elsewhere"));
    assert_says(&estate.once().exits(2).stdout, &["record.yaml is missing", "git.statusBranch"]);
    assert_eq!(estate.origin(&["log", "elsewhere", "--", "*.age"]).exits(0).stdout, "");
    assert_eq!(estate.now(), start);
}

#[test]
fn two_agents_share_a_branch_and_hold_what_they_disagree_on() {
    let estate = Estate::up();
    estate.configure(|config| config["clusters"] = json!({"at": "home"}));
    let mut config: Value = serde_yaml::from_slice(&fs::read(estate.file("agent.yaml")).unwrap()).unwrap();
    (config["name"], config["stateDir"], config["clusters"]) =
        (json!("edge"), json!("edge"), json!({"is": "edge"}));
    fs::write(estate.file("edge.yaml"), config.to_string()).unwrap();
    let edge = |arguments: &[&str]| {
        let mut command = estate.command(arguments);
        command.env("QUORATE_CONFIG", estate.file("edge.yaml"));
        command
    };
    estate.write("clusters/shop.yaml", &single("shop", "is: edge", 20, "allowDowntime: true"));
    let commit = estate.push(&single("prod", "at: home", 10, ""));
    let daemons = [estate.daemon(), Process::spawn(&mut edge(&["run"]), &estate.scratch("edge.log"))];

    let agents = || {
        estate.quorate(&["status", "--output", "json"]).exits(0).json()["agents"].as_array().unwrap().len()
    };
    until("both agents", || (agents() == 2).then_some(()));
    let output = wait(&estate, "4m").exits(0).stdout;
    assert_says(&output, &["Agent edge", "Agent homelab", "prod: applied", "shop: applied", "(agent edge)"]);
    assert_eq!(estate.quorate(&["status", "--output", "json"]).exits(0).json()["revision"], commit);
    let all = ["| `edge` |", "| `homelab` |", "## prod: Ready", "## shop: Ready", "abel (homelab, edge)"];
    until("a README with everything", || {
        estate.status_file("README.md").filter(|it| all.iter().all(|part| it.contains(part)))
    });

    let start = estate.now();
    let upgrade = |labels| single("prod", labels, 10, "allowDowntime: true").replace("v1.12.5", "v1.12.6");
    estate.push(&upgrade("at: home, is: edge"));
    assert_says(
        &wait(&estate, "4m").exits(2).stdout,
        &["the agents edge and homelab both take this cluster"],
    );
    estate.write("clusters/new.yaml", &single("new", "at: home, is: edge", 30, ""));
    estate.push(&upgrade("is: edge"));
    assert_says(
        &wait(&estate, "4m").exits(2).stdout,
        &["prod: Held: its labels no longer match", "new: Held"],
    );
    assert_says(&estate.quorate(&["plan"]).exits(2).stdout, &["its labels no longer match"]);
    assert_eq!(estate.now(), start);

    daemons.into_iter().for_each(|daemon| assert_eq!(daemon.terminate(), Some(0)));
    let round = || {
        estate.once().exits(2);
        run(&mut edge(&["run", "--once"])).exits(2);
        commits(&estate, "quorate/status")
    };
    assert_eq!(round(), round(), "neither answers the other:\n{}", estate.status_log().join("\n"));

    fs::remove_file(estate.clone_dir().join("clusters/new.yaml")).unwrap();
    estate.push(&single("prod", "at: home", 10, "allowDowntime: true"));
    assert_says(&run(&mut edge(&["host", "drain", "abel"])).exits(0).stderr, &["prod, of the agent homelab"]);
    estate.once().exits(0);
    assert_eq!(estate.since(start, "down"), ["shop-01"]);
}
