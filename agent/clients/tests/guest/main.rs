//! Cloud-image guests and their etcd, judged by the real programs.
//!
//! The ignored tests are steps in the life of one throw-away machine, which `tests/guest` boots and takes them through.

#![cfg(test)]

#[path = "../../../../tests/support/skip.rs"]
mod skip;

mod boots;
mod commands;
mod etcd;
mod machine;
mod member;
mod rke2;
mod seeds;

use std::fmt::Debug;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use quorate_clients::secrets::generate_for_cloud;
use quorate_core::cloud::Rke2;
use quorate_core::desired::{Cluster, Distribution};
use quorate_core::manifest::{self, Sites};
use quorate_core::render::cloud::Rke2Secrets;
use quorate_core::tree::InMemory;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_mins(3);

/// What does not vary: a test adds more keys of `spec`.
const HEAD: &str = "\
apiVersion: quorate/v1
kind: Cluster
metadata: {name: prod}
spec:
  distribution: rke2
  image: {template: debian}
  kubernetes: {version: v1.34.3+rke2r1}
";

static RKE2_SECRETS: LazyLock<Rke2Secrets> = LazyLock::new(|| {
    generate_for_cloud(Some(spec(&machine::cluster_with(""))), Timestamp::now()).unwrap().rke2.unwrap()
});

fn cluster(spec: &str) -> Cluster {
    let lines: String = spec.lines().map(|line| format!("  {line}\n")).collect();
    let repository = manifest::load_file(
        &InMemory::of_one("prod.yaml", format!("{HEAD}{lines}")),
        "prod.yaml",
        &Sites::Offline,
    );
    assert_eq!(Vec::from_iter(repository.problems().map(ToString::to_string)), [""; 0]);
    repository.clusters.into_values().next().unwrap()
}

fn spec(cluster: &Cluster) -> &Rke2 {
    let Distribution::Rke2(spec) = &cluster.distribution else { panic!("not RKE2") };
    spec
}

async fn until<T, E: Debug>(what: &str, mut attempt: impl AsyncFnMut() -> Result<T, E>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt().await {
            Ok(found) => return found,
            Err(last) => assert!(Instant::now() < deadline, "gave up waiting until {what}: {last:?}"),
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

/// For [`until`].
fn provided<T>(seen: T, is_right: impl Fn(&T) -> bool) -> Result<T, T> {
    if is_right(&seen) { Ok(seen) } else { Err(seen) }
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "`{part}` is not in: {text}");
}

#[track_caller]
fn assert_fails<T, E: ToString>(outcome: Result<T, E>, part: &str) {
    let Err(error) = outcome else { panic!("it did not fail with `{part}`") };
    assert_has(&error.to_string(), part);
}
