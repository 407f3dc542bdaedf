//! A state directory that is damaged, deleted or full.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use super::{Kept, TRIO, hold_back, let_go, start, trio, until_draining, until_it_says};
use crate::harness::{Estate, assert_says, run, until};
use crate::manifest::NOBODY;
use crate::rolled::assert_rolled;
use crate::service::one_node;
use crate::skip;

const GARBAGE: &[u8] = b"\xff\0garbage";

/// By a rename, since a mapped file that shrinks ends the process that is reading it.
fn garble(estate: &Estate, path: &Path) {
    if let Ok(inside) = fs::read_dir(path) {
        return inside.flatten().for_each(|entry| garble(estate, &entry.path()));
    }
    fs::write(estate.scratch("garbage"), GARBAGE).unwrap();
    fs::rename(estate.scratch("garbage"), path).unwrap();
}

#[test]
fn a_rollout_outlasts_a_state_directory_that_is_damaged_and_then_deleted() {
    let estate = Estate::built(&trio("v1.12.5", ""));
    estate.configure(|config| config["git"]["interval"] = json!("1s"));
    let (kept, begun, state) = (Kept::of(&estate), estate.now(), estate.file("state"));
    garble(&estate, &state);
    hold_back(&estate, "ctrl-02");
    let commit = estate.push(&trio("v1.12.6", ""));
    let (mut daemon, systemd) = start(&estate, estate.command(&["run"]));
    until_draining(&estate, "ctrl-02");

    // No fetch reads these, so only a pass can notice.
    let own_head = state.join("git/refs/quorate/local-quorate%2Fstatus");
    let until_rebuilt_after_damage_to = |file: &Path| {
        assert!(file.exists());
        garble(&estate, file);
        until("a rebuild", || (fs::read(file).ok().as_deref() != Some(GARBAGE)).then_some(()));
        // The marker is cleared first and written last.
        until("its end", || fs::read(state.join("git/quorate-mirror")).ok().filter(|url| !url.is_empty()));
        until("a fetch", || own_head.exists().then_some(()));
    };
    daemon.until_it_logs("ctrl-02: evict");
    estate.until_status("the turn", |status| status["message"] == "upgrading ctrl-02 to Talos v1.12.6");
    let blob = estate.origin(&["rev-parse", "quorate/status:clusters/prod/record.yaml"]).exits(0).stdout;
    let loose = state.join(format!("git/objects/{}/{}", &blob[..2], blob[2..].trim()));
    until_rebuilt_after_damage_to(&loose);
    until_rebuilt_after_damage_to(&own_head);
    assert_says(&daemon.log(), &["rebuilding the damaged git mirror"]);

    // With git away as well there is nothing to go by, and so nothing is done.
    fs::rename(estate.file("repo.git"), estate.scratch("away")).unwrap();
    systemd.hears("cannot fetch: cannot open the git repository");
    fs::rename(&state, estate.scratch("deleted")).unwrap();
    assert_says(&systemd.hears("prod: the git mirror in `stateDir` is damaged"), &["The next fetch"]);
    let_go(&estate, "ctrl-02");
    daemon.until_it_logs("is taken again");
    assert_says(&estate.once().exits(1).stderr, &["another quorate is running"]);
    assert_eq!(estate.since(begun, "down"), NOBODY);
    fs::rename(estate.scratch("away"), estate.file("repo.git")).unwrap();

    estate.until_applied(&commit);
    systemd.hears("STATUS=prod: Ready");
    assert_rolled(&estate, begun, &TRIO, "v1.12.6");
    kept.assert_in(&estate);
    assert_eq!(daemon.terminate(), Some(0));
}

/// `command`, with a small file system on `dir` that no other process has, and that goes when it does. Its process ID
/// is written to `pid_file`.
fn with_own_disk(command: &Command, dir: &Path, pid_file: &Path) -> Command {
    let script = r#"mount -t tmpfs -o size=16m tmpfs "$1" && echo $$ > "$2" && shift 2 && PATH= exec "$@""#;
    let mut private = Command::new("unshare");
    private.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    private.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    private.args(["--map-root-user", "--mount", "sh", "-c", script, "sh"]).args([dir, pid_file]);
    private.arg(command.get_program()).args(command.get_args());
    private
}

fn fill(file: &Path) {
    let mut file = File::options().create(true).append(true).open(file).unwrap();
    let full = std::iter::repeat_with(|| file.write_all(&[0; 4096])).find_map(Result::err).unwrap();
    assert_eq!(full.kind(), ErrorKind::StorageFull);
}

#[test]
fn a_full_disk_is_named_holds_the_turn_that_needs_a_snapshot_and_loses_no_status() {
    let Some(_) = skip::tool("unshare") else { return };
    let estate = Estate::up();
    let (state, pid_file) = (estate.file("state"), estate.scratch("pid"));
    fs::create_dir_all(&state).unwrap();
    let probe = run(&mut with_own_disk(Command::new("/bin/sh").args(["-c", ":"]), &state, &pid_file));
    let refusal = format!("a private mount namespace is not allowed here: {}", probe.stderr);
    let Some(()) = skip::or_skip((probe.code == Some(0)).then_some(()).ok_or(refusal)) else { return };

    estate.configure(|config| config["git"]["interval"] = json!("1s"));
    let (daemon, systemd) = start(&estate, with_own_disk(&estate.command(&["run"]), &state, &pid_file));
    estate.until_applied(&estate.push(&one_node("v1.12.5")));
    let pid = fs::read_to_string(pid_file).unwrap();
    let filler = PathBuf::from(format!("/proc/{}/root{}/filler", pid.trim(), state.display()));
    let (kept, begun) = (Kept::of(&estate), estate.now());

    fill(&filler);
    estate.fault("backup", "ctrl-01");
    let commit = estate.push(&one_node("v1.12.6"));
    assert_says(&systemd.hears("cannot fetch: the disk is full"), &["Make room", "`stateDir`"]);
    fs::remove_file(&filler).unwrap();
    until_it_says(&estate, &["is locked (backup)"]);

    fill(&filler);
    estate.heal("backup", "ctrl-01");
    let line = systemd.hears("could not take an etcd snapshot");
    assert_says(&line, &["cannot push the status: the disk is full", "No space left", "`snapshots.dir`"]);
    assert_eq!(estate.since(begun, "down"), NOBODY);
    fs::remove_file(&filler).unwrap();

    estate.until_applied(&commit);
    systemd.hears("STATUS=prod: Ready");
    assert_rolled(&estate, begun, &["ctrl-01"], "v1.12.6");
    let snapshots = fs::read_dir(filler.with_file_name("snapshots/prod")).unwrap();
    assert_eq!(snapshots.count(), 1, "no part of one is left");
    kept.assert_in(&estate);
    assert_eq!(daemon.terminate(), Some(0));
}
