//! What a test needs from outside the repository, and what happens without it.
//!
//! Each function returns `None` once it has reported the skip, and the test then returns. `tests/run` collects
//! the reports. Call them on the test's own thread, whose name is the test's.

// Each test target that includes this file uses a different part of it.
#![allow(dead_code)]

use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, thread};

/// Tests compare our output with this release's. `tests/tools` installs the same one.
const TALOSCTL_VERSION: &str = "v1.12.6";

/// What the test needs, or why it cannot have it. In CI that fails the test.
pub fn or_skip<T>(needed: Result<T, String>) -> Option<T> {
    let skip = |why: &String| {
        assert!(env::var("CI").as_deref() != Ok("true"), "no test may be skipped in CI: {why}");
        report(why);
    };
    needed.inspect_err(skip).ok()
}

/// The absolute path of a program on `PATH`.
pub fn tool(name: &str) -> Option<PathBuf> {
    let found = on_path(name).ok_or_else(|| format!("{name} is not on PATH"));
    or_skip(if name == "talosctl" { found.and_then(pinned_talosctl) } else { found })
}

/// The folder of recordings and wire facts. It is not ours to keep in the repository, so even CI may lack it.
pub fn reference() -> Option<PathBuf> {
    let folder = reference_folder();
    if !folder.is_dir() {
        report(&format!("there is no reference folder at {}; set QUORATE_REFERENCE", folder.display()));
        return None;
    }
    Some(folder)
}

/// For a check that every test makes on the side, and that a test of its own reports as skipped.
pub fn reference_if_there() -> Option<PathBuf> {
    Some(reference_folder()).filter(|folder| folder.is_dir())
}

fn reference_folder() -> PathBuf {
    env::var_os("QUORATE_REFERENCE")
        .map_or_else(|| workspace().with_file_name("shared").join("reference"), PathBuf::from)
}

fn workspace() -> &'static Path {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    package.ancestors().find(|folder| folder.join("Cargo.lock").is_file()).unwrap_or(package)
}

fn on_path(name: &str) -> Option<PathBuf> {
    let is_program = |file: &PathBuf| {
        file.metadata().is_ok_and(|about| about.is_file() && about.permissions().mode() & 0o111 != 0)
    };
    let file = env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(name)).find(is_program)?;
    std::path::absolute(file).ok()
}

fn pinned_talosctl(program: PathBuf) -> Result<PathBuf, String> {
    static IS_PINNED: OnceLock<bool> = OnceLock::new();
    let is_pinned = IS_PINNED.get_or_init(|| {
        Command::new(&program).args(["version", "--client", "--short"]).output().is_ok_and(|output| {
            String::from_utf8_lossy(&output.stdout).split_whitespace().any(|word| word == TALOSCTL_VERSION)
        })
    });
    if *is_pinned { Ok(program) } else { Err(format!("{} is not {TALOSCTL_VERSION}", program.display())) }
}

pub fn report(why: &str) {
    let why = why.lines().collect::<Vec<_>>().join(" ");
    let line = format!("SKIPPED: {}: {why}\n", thread::current().name().unwrap_or("a test"));
    // The harness swallows `eprintln!` from a test that passes. One write, so that lines do not interleave.
    let _ = io::stderr().write_all(line.as_bytes());
}
