//! Time, processor time and memory, as the kernel counts them.

use std::fs;
use std::time::{Duration, Instant};

/// Linux's `USER_HZ` is 100 on every architecture that Proxmox runs on.
const TICK: Duration = Duration::from_millis(10);
/// In `/proc/<pid>/stat`, counted from the field after the command's name.
const OWN_TICKS: usize = 11;
const CHILDRENS_TICKS: usize = 13;

pub fn timed(work: impl FnOnce()) -> Duration {
    let began = Instant::now();
    work();
    began.elapsed()
}

pub fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

/// The median of each. They take turns, so that a noisy neighbour slows all alike.
pub fn in_turns<const N: usize>(
    runs: usize,
    mut contenders: [&mut dyn FnMut() -> Duration; N],
) -> [Duration; N] {
    let rounds = Vec::from_iter((0..runs).map(|_| contenders.each_mut().map(|run| run())));
    std::array::from_fn(|index| median(rounds.iter().map(|round| round[index]).collect()))
}

/// In user space and in the kernel.
pub fn processor_time(pid: u32) -> Duration {
    ticks(pid, OWN_TICKS)
}

/// Of this process's children that have ended.
pub fn childrens_processor_time() -> Duration {
    ticks(std::process::id(), CHILDRENS_TICKS)
}

fn ticks(pid: u32, first: usize) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
    TICK * fields.skip(first).take(2).map(|ticks| ticks.parse::<u32>().unwrap()).sum::<u32>()
}

/// In MiB. `field` is one of `/proc/<pid>/status`, such as `VmRSS`.
pub fn memory(pid: u32, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let kib = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')?.strip_suffix("kB"));
    kib.unwrap().trim().parse::<f64>().unwrap() / 1024.0
}
