//! What the daemon costs while it only watches.

use std::time::Duration;

use crate::fleet::Fleet;
use crate::meter;
use crate::report::{self, Reach};

const PASSES: usize = 1000;
/// The allocator has found its level by then.
const FIRST_PASSES: usize = 100;
/// What counts as flat.
const MOST_GROWTH: f64 = 1.05;

pub fn of_a_homelab() {
    let fleet = Fleet::built(2, 7);
    let daemon = fleet.daemon("100ms");
    let [early, late] = [FIRST_PASSES, FIRST_PASSES + PASSES].map(|passes| {
        // In stages, since each wait has a limit.
        (0..=passes).step_by(FIRST_PASSES).for_each(|passes| _ = fleet.until_passes(passes));
        meter::memory(daemon.id(), "VmRSS")
    });
    report::judged(
        "resident at 14 nodes, at its peak",
        meter::memory(daemon.id(), "VmHWM"),
        " MiB",
        Reach::AtMost(30.0),
    );
    report::figure(
        "of which the program's own files",
        format_args!("{:.1} MiB", meter::memory(daemon.id(), "RssFile")),
    );
    report::judged(
        "after 1,000 more passes, beside the first 100",
        late / early,
        " times",
        Reach::AtMost(MOST_GROWTH),
    );
}

pub fn at_scale(hundred: &Fleet) {
    let (small, _) = watch(hundred, "500ms", 40);
    let (large, peak) = watch(&Fleet::built(100, 10), "3s", 10);
    report::ratio("1,000 nodes beside 100", large, small, Reach::AtMost(11.0));
    report::judged("resident at 1,000 nodes, at its peak", peak, " MiB", Reach::AtMost(120.0));
}

/// The processor time of one pass over every cluster, and the most memory in MiB.
fn watch(fleet: &Fleet, drift_interval: &str, rounds: usize) -> (Duration, f64) {
    let daemon = fleet.daemon(drift_interval);
    let read = |passes| {
        let passes = fleet.until_passes(passes);
        (passes, [daemon.id(), fleet.estate.lab_process().id()].map(meter::processor_time))
    };
    let ((first, before), (last, after)) = (read(2), read(2 + rounds));
    let [own, labs] =
        [0, 1].map(|it| (after[it] - before[it]) * fleet.clusters as u32 / (last - first) as u32);
    report::time(&format!("processor time of a pass over {} nodes", fleet.clusters * fleet.size), own);
    report::time("the lab's, apart", labs);
    (own, meter::memory(daemon.id(), "VmHWM"))
}
