//! What the commands print, and how they exit.

use std::fs;

use serde_json::json;

use crate::harness::{Estate, MINIMAL, assert_says, quorate, run};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/repo-layout");

#[test]
fn usage_errors_exit_64_and_help_exits_0() {
    for arguments in
        [&[][..], &["frobnicate"], &["run", "--timeout", "1m"], &["run", "--once", "--timeout", "soon"]]
    {
        assert_eq!(run(quorate().args(arguments)).exits(64).stdout, "");
    }
    assert_says(&run(quorate().arg("--help")).exits(0).stdout, &["validate", "kubeconfig", "Exit codes"]);
}

#[test]
fn a_missing_config_says_how_to_name_one() {
    let output = run(quorate().args(["plan", "--config", "/nonexistent/agent.yaml"])).exits(1);
    assert_says(&output.stderr, &["/nonexistent/agent.yaml", "--config"]);
}

#[test]
fn the_example_repository_is_valid() {
    assert_says(&run(quorate().args(["validate", EXAMPLE])).exits(0).stdout, &["valid"]);
}

#[test]
fn validate_gives_every_error_with_its_place_and_remedy() {
    let dir = tempfile::tempdir().unwrap();
    let validate =
        |arguments: &[&str]| run(quorate().current_dir(dir.path()).arg("validate").args(arguments)).exits(1);
    assert_says(&validate(&[]).stderr, &["holds no clusters/<name>.yaml"]);

    fs::create_dir(dir.path().join("clusters")).unwrap();
    let manifest = format!(
        "{}  defaults: {{cpu: 4}}\n  dns: {{zone: example.com, records: {{www: a_b}}}}\n",
        MINIMAL.replace("v1.12.5", "1.12")
    );
    fs::write(dir.path().join("clusters/prod.yaml"), manifest).unwrap();
    let places =
        ["prod.yaml:8: spec.talos.version", "prod.yaml:18: spec.defaults.cpu", "prod.yaml:19: spec.dns"];
    assert_says(&validate(&[]).stderr, &[&places[..], &["patch number", "cores", "an IP address"]].concat());
    assert_eq!(validate(&["--output", "json"]).json()["errors"][1]["line"], 18);
}

#[test]
fn render_names_the_nodes_that_there_are() {
    let output = run(quorate().args(["render", EXAMPLE, "--node", "nobody"])).exits(1);
    assert_says(&output.stderr, &["there is no node nobody; there are "]);
}

#[test]
fn plan_and_status_print_json_and_a_working_tree_can_be_planned() {
    let estate = Estate::up();
    estate.write("clusters/prod.yaml", MINIMAL);
    let plan = estate.quorate(&["plan", ".", "--output", "json"]).exits(2).json();
    let cluster = &plan["clusters"][0];
    assert!(cluster["name"] == "prod" && cluster["holds"] == json!([]), "{plan:#}");
    let expected = json!({"node": "ctrl-01", "impact": "none", "restarts": 0, "changes": ["create VM 801 on abel with Talos v1.12.5"]});
    assert_eq!(cluster["steps"][1], expected);
    assert_says(
        &estate.quorate(&["plan", ".", "--cluster", "pord"]).exits(1).stderr,
        &["no cluster pord", "prod"],
    );
    assert_says(&estate.quorate(&["status"]).exits(0).stdout, &["no status yet"]);
    assert_eq!(estate.events(), []);
    assert!(!estate.file("state").exists() && estate.status_log().is_empty());

    let commit = estate.push_all();
    estate.once().exits(0);
    let status = estate.quorate(&["status", "--output", "json"]).exits(0).json();
    assert!(status["revision"] == commit && status["errors"] == json!([]), "{status:#}");
    assert_eq!(status["clusters"], json!([estate.status()]));
    let node = json!({
        "role": "worker", "host": "euclid", "vmid": 812, "address": estate.address(22),
        "ready": true, "os": "v1.12.5", "kubernetes": "v1.34.3",
    });
    assert_eq!(status["clusters"][0]["nodes"]["work-02"], node);

    estate.git(&["fetch", "--quiet", "origin"]);
    assert_says(
        &run(quorate().arg("status").arg(estate.clone_dir())).exits(0).stdout,
        &["prod: Ready", "work-02"],
    );
}

#[test]
fn a_wrong_token_is_an_error_that_names_the_file() {
    let estate = Estate::up();
    estate.push(MINIMAL);
    fs::write(estate.file("pve-token"), "quorate@pve!agent=00000000-0000-0000-0000-000000000000\n").unwrap();
    assert_says(&estate.quorate(&["plan"]).exits(1).stderr, &["does not accept the API token", "tokenFile"]);
}
