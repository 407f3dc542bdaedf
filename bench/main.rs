//! The benchmark of docs/performance.md: a release build against the lab, beside what it is measured by.
//!
//! It fails only if something does not work. A target that is missed is printed as missed.

#![allow(clippy::unwrap_used, clippy::panic)]

#[allow(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
#[path = "../tests/e2e"]
mod e2e {
    pub mod audit;
    pub mod forge;
    pub mod harness;
}
#[path = "../tests/support/pve_schema.rs"]
mod pve_schema;
#[path = "../agent/clients/tests/common/server.rs"]
mod server;
#[path = "../tests/support/skip.rs"]
mod skip;

mod ansible;
mod bare;
mod fleet;
mod footprint;
mod git;
mod meter;
mod planning;
mod report;
mod rollouts;

use std::cell::LazyCell;
use std::process::ExitCode;

use self::e2e::{audit, harness};
use self::fleet::Fleet;

fn main() -> ExitCode {
    quorate_clients::tls::install_provider();
    let hundred = LazyCell::new(|| Fleet::built(10, 10));
    let parts: [(&str, &dyn Fn()); 8] = [
        ("plan", &|| planning::beside_a_bare_client(&hundred)),
        ("ansible", &|| planning::beside_ansible(&hundred)),
        ("push", &|| planning::from_a_push(&hundred)),
        ("memory", &|| footprint::of_a_homelab()),
        ("scale", &|| footprint::at_scale(&hundred)),
        ("upgrade", &rollouts::upgrade),
        ("build", &rollouts::build),
        ("git", &git::beside_a_small_repository),
    ];
    // cargo passes `--bench`.
    let asked = Vec::from_iter(std::env::args().skip(1).filter(|word| !word.starts_with('-')));
    let names = parts.map(|(name, _)| name);
    if let Some(unknown) = asked.iter().find(|word| !names.contains(&word.as_str())) {
        eprintln!("there is no part `{unknown}`; the parts are: {}", names.join(", "));
        return ExitCode::FAILURE;
    }
    report::hardware();
    for (name, part) in parts.iter().filter(|(name, _)| asked.is_empty() || asked.iter().any(|it| it == name))
    {
        println!("\n{name}");
        part();
    }
    ExitCode::SUCCESS
}
