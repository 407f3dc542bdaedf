//! Building and upgrading, where nearly all of the time should be the nodes' own.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use serde_json::{Value, json};

use crate::fleet::{CONTROL_PLANES, Fleet};
use crate::meter::{in_turns, timed};
use crate::report::{self, Reach};

const NODES: usize = 6;
const BOOT: &str = "5s";
/// A sixth of a boot is what the lab takes to stop a pod, and to make a pod or a Node Ready.
const BEAT: Duration = Duration::from_millis(5000 / 6);
const RUNS: usize = 3;

pub fn upgrade() {
    let fleet = Fleet::planned(1, NODES, BOOT);
    let estate = &fleet.estate;
    estate.push_all();
    fleet.converge();
    let (_daemon, start) = (fleet.daemon("1m"), estate.now());
    estate.take_calls();
    fleet.write(0, |spec| spec["talos"]["version"] = json!("v1.12.6"));
    let took = timed(|| {
        let commit = estate.push_all();
        // The journal first, since asking git all the while would take a core from those that are timed.
        crate::harness::until("the last node", || {
            (estate.writes_since(start, "uncordon").len() == NODES).then_some(())
        });
        estate.until_cluster_applied("c00", &commit);
    });
    let floor = own_delays(&fs::read_to_string(estate.file("events.jsonl")).unwrap(), start);
    report::time("an upgrade of 6 nodes, from the push until the status says Ready", took);
    report::time("the lab's own delays", floor);
    report::ratio("the first beside the second", took, floor, Reach::AtMost(1.1));
    report::figure(
        "Proxmox reads meanwhile",
        format_args!("{:.0} a second", estate.take_calls().reads as f64 / took.as_secs_f64()),
    );
}

/// For each node: its pods' stops, which their budget takes one by one, its way from the call until it is up, and its
/// Node's becoming Ready. For a control plane, then its API server's.
fn own_delays(journal: &str, start: usize) -> Duration {
    let events =
        Vec::from_iter(journal.lines().skip(start).map(|line| serde_json::from_str::<Value>(line).unwrap()));
    let such = |kind, detail| {
        events
            .iter()
            .filter(move |it| it["kind"] == kind && it["detail"].as_str().unwrap().starts_with(detail))
    };
    let times = |kind, detail| Vec::from_iter(such(kind, detail).map(|it| it["ms"].as_u64().unwrap()));
    let (calls, ups) = (times("write", "Upgrade"), times("up", ""));
    assert_eq!((calls.len(), ups.len()), (NODES, NODES));
    let evicted = BTreeSet::from_iter(such("write", "evict").map(|it| it["detail"].as_str()));
    Duration::from_millis(ups.iter().sum::<u64>() - calls.iter().sum::<u64>())
        + BEAT * (evicted.len() + NODES + CONTROL_PLANES) as u32
}

pub fn build() {
    let build = |clusters| {
        let fleet = Fleet::planned(clusters, NODES, BOOT);
        fleet.estate.push_all();
        timed(|| fleet.converge())
    };
    let [one, five] = in_turns(RUNS, [&mut || build(1), &mut || build(5)]);
    report::time("building a cluster of 6 nodes", one);
    report::time("building 5 at once, on the same hosts and storage", five);
    report::ratio("the second beside the first", five, one, Reach::AtMost(1.3));
}
