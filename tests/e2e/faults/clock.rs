//! The daemon's clock jumps, and the estate's does not. libfaketime moves it, and leaves the monotonic one alone.

use std::path::{Path, PathBuf};
use std::{env, fs};

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{Broken, Kept, PROXMOX, until_it_says};
use crate::harness::{Estate, Process, until};
use crate::manifest::NOBODY;
use crate::real::PROGRAMS;
use crate::rolled::assert_rolled;
use crate::service::one_node;
use crate::skip;

const LIBRARY: &str = "libfaketimeMT.so.1";

/// Where `tests/tools` puts it, or where Debian does.
fn library() -> Result<PathBuf, String> {
    let debian = PathBuf::from(format!("/usr/lib/{}-linux-gnu/faketime", env::consts::ARCH));
    let path = env::var_os("PATH").unwrap_or_default();
    let mut files = env::split_paths(&path).chain([debian]).map(|folder| folder.join(LIBRARY));
    files.find(|file| file.is_file()).ok_or(format!("{LIBRARY} is in no folder of PATH"))
}

fn set_clock(estate: &Estate, offset: &str) {
    fs::write(estate.scratch("clock.new"), offset).unwrap();
    fs::rename(estate.scratch("clock.new"), estate.scratch("clock")).unwrap();
}

fn daemon_at(estate: &Estate, library: &Path, offset: &str) -> Process {
    set_clock(estate, offset);
    let mut command = estate.command(&["run"]);
    command.env("LD_PRELOAD", library).env("FAKETIME_TIMESTAMP_FILE", estate.scratch("clock"));
    command
        .envs(["FAKETIME_DONT_FAKE_MONOTONIC", "FAKETIME_NO_CACHE", "NO_FAKE_STAT"].map(|name| (name, "1")));
    Process::spawn(&mut command, &estate.scratch("daemon.log"))
}

#[test]
fn a_wrong_clock_is_named_opens_no_window_and_cuts_no_wait_short() {
    let Some(library) = skip::or_skip(library()) else { return };
    let estate = Estate::built(&one_node("v1.12.5"));
    let (kept, begun) = (Kept::of(&estate), estate.now());
    let set_clock = |offset| set_clock(&estate, offset);
    // As after a boot with a flat battery.
    let mut daemon = daemon_at(&estate, &library, "-3d");
    // Proxmox's certificate is out of date, and the words have no time of day in them.
    until_it_says(&estate, &["it is not valid yet; check that the clocks agree"]);
    set_clock("+0");
    let upgrade = |rollout: &str| estate.push(&format!("{}  rollout: {{{rollout}}}\n", one_node("v1.12.6")));

    // Half an hour is within the life of every certificate, so only the comparison with Proxmox can tell.
    let opening = (Timestamp::now() + SignedDuration::from_mins(25)).to_zoned(TimeZone::UTC);
    upgrade(&format!("windows: [{{cron: '{} {} * * *', duration: 1h}}]", opening.minute(), opening.hour()));
    estate.until_held("Window");
    set_clock("+30m");
    let status = until_it_says(&estate, &["minutes ahead of Proxmox's", "follow NTP"]);
    assert_eq!(status["phase"], "Unknown");
    set_clock("-8h");
    until_it_says(&estate, &["minutes behind Proxmox's", "follow NTP"]);
    set_clock("+40y");
    // Only a new connection looks at a certificate.
    let cut = Broken::by(&estate, "cut", &PROXMOX);
    until_it_says(&estate, &["no Proxmox endpoint answers"]);
    drop(cut);
    until_it_says(&estate, &["it has expired, or this machine's clock is ahead"]);
    set_clock("+0");
    estate.until_held("Window");
    assert_eq!(estate.since(begun, "write"), NOBODY);

    // A jump that Proxmox's clock tolerates, and that passes the deadline of a node which is still booting.
    estate.fault("bad-boot", "ctrl-01");
    let commit = upgrade("nodeTimeout: 270s");
    until("the reboot", || estate.since(begun, "down").pop());
    daemon.until_it_logs("waiting for the node to come back");
    set_clock("+285");
    daemon.until_it_logs("the clock has jumped forward");
    estate.heal("bad-boot", "ctrl-01");
    estate.until_applied(&commit);
    assert_rolled(&estate, begun, &["ctrl-01"], "v1.12.6");
    assert!(!daemon.log().contains("was not verified"));
    kept.assert_in(&estate);
    assert_eq!(daemon.terminate(), Some(0));
}

#[test]
fn harvester_tells_the_time_too_and_a_cut_line_to_it_is_named() {
    let has_programs = PROGRAMS.iter().all(|program| skip::tool(program).is_some());
    let Some(library) = skip::or_skip(library()).filter(|_| has_programs) else { return };
    let estate = Estate::real_with(&["--harvester"]);
    estate.push_spec(&json!({
        "site": "edge",
        "distribution": "none",
        "image": {"name": "noble.img"},
        "network": {"subnet": "127.77.1.0/24", "gateway": "127.77.1.1", "bridge": "default/host"},
        "nodes": {"one": {"role": "worker", "address": "127.77.1.41"}},
    }));
    let daemon = daemon_at(&estate, &library, "+30m");
    until_it_says(&estate, &["minutes ahead of Harvester's", "follow NTP"]);
    set_clock(&estate, "-30m");
    until_it_says(&estate, &["minutes behind Harvester's"]);
    let cut = Broken::by(&estate, "cut", &[(1, 6443)]);
    until_it_says(&estate, &["Harvester does not answer", "the site's kubeconfigFile"]);
    set_clock(&estate, "+0");
    drop(cut);
    until_it_says(&estate, &["no image noble.img"]);
    assert_eq!(daemon.terminate(), Some(0));
}
