use std::path::Path;

use clap::Parser;
use quorate_lab::cli::{self, Command};
use quorate_lab::{Lab, Settings};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Bench, read, until};

#[derive(Parser)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

async fn run(dir: &Path, words: &str) -> Result<(), String> {
    let words = ["lab"].into_iter().chain(words.split(' ')).chain(["--dir", dir.to_str().unwrap()]);
    let arguments = Arguments::try_parse_from(words).map_err(|error| error.to_string())?;
    cli::run(arguments.command).await.map_err(|error| format!("{error:#}"))
}

#[tokio::test]
async fn the_directory_holds_what_an_agent_needs() {
    let bench = Bench::new().await;
    let config: Value = serde_yaml::from_str(&read(&bench.lab, "agent.yaml")).unwrap();
    let site = &config["sites"]["homelab"]["proxmox"];
    assert_eq!(site["endpoints"][2], format!("https://{}.4:8006", bench.lab.subnet()));
    for file in [&site["tokenFile"], &site["caFile"], &config["imageFactoryCaFile"]] {
        assert!(!read(&bench.lab, file.as_str().unwrap()).is_empty());
    }
    let key = read(&bench.lab, config["secrets"]["identityFile"].as_str().unwrap());
    assert!(key.lines().last().unwrap().parse::<age::x25519::Identity>().is_ok());
    let repository = git2::Repository::open_bare(config["git"]["url"].as_str().unwrap()).unwrap();
    assert_eq!(std::fs::read_to_string(repository.path().join("HEAD")).unwrap(), "ref: refs/heads/main\n");
}

#[tokio::test]
async fn harvester_needs_real() {
    let dir = TempDir::new().unwrap();
    let error = run(dir.path(), "up --subnet auto --harvester").await.unwrap_err();
    assert!(error.contains("required") && error.contains("--real"), "{error}");
}

#[tokio::test]
async fn a_lab_overwrites_nothing() {
    let dir = TempDir::new().unwrap();
    std::fs::write(dir.path().join("age.key"), "precious").unwrap();
    let error = run(dir.path(), "up --subnet auto").await.unwrap_err();
    assert!(error.contains("already holds age.key"), "{error}");
    assert_eq!(std::fs::read_dir(dir.path()).unwrap().count(), 1);
}

#[tokio::test]
async fn a_subnet_belongs_to_one_lab_until_it_stops() {
    // A subnet outside those that `auto` picks from, so that no other test takes it in between.
    let subnet = format!("127.78.{}", std::process::id() % 256).parse().unwrap();
    let first = Bench::with(|settings| settings.subnet = Some(subnet)).await;
    let dir = TempDir::new().unwrap();
    let second = || Lab::start(Settings { subnet: Some(subnet), ..Settings::new(dir.path()) });

    let error = second().await.err().unwrap().to_string();
    assert!(error.starts_with(&format!("something else already listens on {subnet}.1:8443")), "{error}");
    first.lab.stop().await;
    until(async || second().await.ok()).await.stop().await;
    assert!(run(dir.path(), "heal").await.unwrap_err().contains("is `quorate lab up` still running?"));
}

#[tokio::test]
async fn faults_are_set_and_healed_from_outside() {
    let bench = Bench::new().await;
    let dir = bench.lab.dir();
    let up = || bench.lab.state().hosts.iter().map(|host| host.up).collect::<Vec<_>>();
    run(dir, "fault host-down all").await.unwrap();
    run(dir, "heal host-down euclid").await.unwrap();
    assert_eq!(up(), [false, true, false]);
    run(dir, "heal").await.unwrap();
    assert_eq!(up(), [true, true, true]);

    assert!(run(dir, "fault flaky gauss").await.unwrap_err().contains("abel, euclid, cantor"));
    assert!(run(dir, "fault crash ctrl-00").await.unwrap_err().contains("no node `ctrl-00`"));
    assert!(run(dir, "heal flaky").await.unwrap_err().contains("<TARGET>"));
}

#[tokio::test]
async fn up_takes_its_options_and_refuses_bad_ones() {
    let dir = TempDir::new().unwrap();
    for (words, complaint) in [
        ("up --subnet 192.0.2", "not a loopback subnet"),
        ("up --pve 7.4", "8.4 and 9.x"),
        ("up --boot 300", "such as 300ms"),
        ("up --hosts a,a", "named twice"),
    ] {
        let error = run(dir.path(), words).await.unwrap_err();
        assert!(error.contains(complaint), "{error}");
    }
    let healed = until(async || run(dir.path(), "heal flaky pve2").await.ok());
    tokio::select! {
        ended = run(dir.path(), "up --subnet auto --hosts pve1,pve2 --pve 8.4 --boot 1s") => panic!("{ended:?}"),
        () = healed => {}
    }
}
