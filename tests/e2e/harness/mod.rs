//! What the tests share: the binary, a lab around it, and waiting.

mod estate;
mod machine;
mod process;
mod relay;

use std::time::{Duration, Instant};

pub use estate::{Estate, Event, answer};
pub use machine::Machine;
pub use process::{Output, Process, git, quorate, run};
pub use relay::{Line, Relay, address_in};

/// Three control planes, two workers and a VIP, on Talos v1.12.5.
pub const MINIMAL: &str = include_str!("../scenarios/minimal.yaml");
/// The least that is a cluster: ctrl-01 on abel.
pub const ONE_NODE: &str = include_str!("../scenarios/one-node.yaml");
pub const NODES: [&str; 5] = ["ctrl-01", "ctrl-02", "ctrl-03", "work-01", "work-02"];

/// Only there so that a broken test ends. No test is right or wrong by its speed.
const GIVE_UP_AFTER: Duration = Duration::from_secs(240);

#[track_caller]
pub fn until<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let (started, mut pause) = (Instant::now(), Duration::from_millis(2));
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(started.elapsed() < GIVE_UP_AFTER, "gave up waiting for {what}");
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(40));
    }
}

#[track_caller]
pub fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in:\n{text}");
    }
}

/// The minimal cluster on another Talos, with `rollout` settings in flow style.
pub fn minimal(version: &str, rollout: &str) -> String {
    format!("{}  rollout: {{{rollout}}}\n", MINIMAL.replace("v1.12.5", version))
}
