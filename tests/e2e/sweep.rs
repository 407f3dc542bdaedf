//! `kill -9` just before or just after a write, and an end that is the same as with no crash.
//!
//! The lab stops each write at its turnstile, so no crash is a race.

mod ending;
mod keeper;
mod pushes;
mod writes;

use std::collections::BTreeSet;
use std::io::Write as _;
use std::sync::OnceLock;

use serde_json::{Value, json};

use self::ending::Ending;
use self::keeper::Keeper;
use self::pushes::Pushes;
use self::writes::{Aim, Crash, GIT, Moment, Tally, Write};
use crate::harness::Estate;
use crate::manifest;
use crate::rolled::assert_quiet;
use crate::rollouts::RKE2;

const SEED_VARIABLE: &str = "QUORATE_CRASH_SEED";
const DEFAULT_SEED: u64 = 1;
const SAMPLED_IN_EACH: usize = 3;

/// A tenth of it is the settling time after a crash.
const NODE_TIMEOUT: &str = "30s";
/// An install whose outcome is unknown is waited out in full.
const NODE_TIMEOUT_OF_INSTALLS: &str = "10s";

/// Each scenario starts where the last one ended.
struct Track {
    name: &'static str,
    scenarios: &'static [Scenario],
    clean: OnceLock<Vec<(Tally, Ending)>>,
}

struct Scenario {
    name: &'static str,
    edit: fn(&mut Value),
    node_timeout: &'static str,
    /// Its install is several writes, and halts at the third crash among them.
    may_halt: bool,
}

const fn scenario(name: &'static str, edit: fn(&mut Value)) -> Scenario {
    Scenario { name, edit, node_timeout: NODE_TIMEOUT, may_halt: false }
}

/// Like the next two, it takes one control plane and the worker.
const RESIZE: Scenario = scenario("resize", |spec| {
    for name in ["ctrl-01", "work-01"] {
        let node = &mut spec["nodes"][name];
        (node["cores"], node["memory"], node["disk"]) = (json!(6), json!("6GiB"), json!("80GiB"));
    }
    spec["nodes"]["work-01"]["disks"] = json!({"data": {"size": "10GiB", "retain": false}});
});
const REPLACE: Scenario = scenario("replace", |spec| {
    ["ctrl-02", "work-01"].iter().for_each(|name| spec["nodes"][name]["generation"] = json!(1));
});
const REMOVE: Scenario = scenario("remove", |spec| {
    ["ctrl-03", "work-01"].iter().for_each(|name| spec["nodes"][name]["state"] = json!("absent"));
});

static ON_TALOS: Track = Track {
    name: "Talos",
    scenarios: &[
        scenario("create", |spec| *spec = manifest::spec(3, 1)),
        RESIZE,
        REPLACE,
        scenario("upgrade", |spec| spec["talos"]["version"] = json!("v1.13.4")),
        Scenario {
            node_timeout: NODE_TIMEOUT_OF_INSTALLS,
            ..scenario("upgrade from 1.13", |spec| spec["talos"]["version"] = json!("v1.13.5"))
        },
        REMOVE,
    ],
    clean: OnceLock::new(),
};

/// Each of its components takes a turn on each control plane, so it has only one.
static OF_KUBERNETES: Track = Track {
    name: "Kubernetes on Talos",
    scenarios: &[
        scenario("create", |spec| *spec = manifest::spec(1, 1)),
        scenario("upgrade", |spec| spec["kubernetes"]["version"] = json!("v1.35.1")),
    ],
    clean: OnceLock::new(),
};

static ON_RKE2: Track = Track {
    name: "RKE2",
    scenarios: &[
        scenario("create", |spec| *spec = crate::rke2::spec(3, 1)),
        RESIZE,
        REPLACE,
        // Before the upgrade, in which most crashes cost a whole `nodeTimeout`.
        scenario("remove", |spec| {
            ["ctrl-02", "ctrl-03"].iter().for_each(|name| spec["nodes"][name]["state"] = json!("absent"));
        }),
        Scenario {
            node_timeout: NODE_TIMEOUT_OF_INSTALLS,
            may_halt: true,
            ..scenario("upgrade", |spec| spec["kubernetes"]["version"] = json!(RKE2.to))
        },
    ],
    clean: OnceLock::new(),
};

/// A lab, with its git server and its turnstile in the test's hands.
struct Stage {
    keeper: Keeper,
    pushes: Pushes,
    estate: Estate,
    spec: Value,
}

impl Stage {
    fn new(flags: &[&str]) -> Self {
        let estate = Estate::with(flags);
        Self { keeper: Keeper::of(&estate), pushes: Pushes::serve(&estate), estate, spec: Value::Null }
    }

    fn play(&mut self, scenario: &Scenario, aim: &Aim) -> (Tally, Ending) {
        let Self { keeper, pushes, estate, spec } = self;
        let (start, mut tally) = (estate.now(), Tally::default());
        (scenario.edit)(spec);
        spec["rollout"]["nodeTimeout"] = json!(scenario.node_timeout);
        loop {
            let commit = estate.push_spec(spec);
            let is = |phase: &str, key: &str| {
                let status = pushes.last_status();
                status["phase"] == phase && status[key] == commit
            };
            let has_halted = || scenario.may_halt && is("Halted", "attemptedRevision");
            keeper.run_until(estate, aim, &mut tally, || is("Ready", "appliedRevision") || has_halted());
            if !has_halted() {
                break;
            }
            tally.halts += 1;
            assert!(tally.halts * 3 <= tally.crashes.len(), "a halt with fewer than three crashes behind it");
            spec["rollout"]["attempt"] = json!(spec["rollout"]["attempt"].as_u64().unwrap_or(0) + 1);
        }
        // Images are cleared away once the cluster is Ready.
        keeper.run_once(estate, aim, &mut tally);
        let journalled = estate.since(start, "write").len();
        assert!(journalled <= tally.admitted, "{journalled} writes, and {} at the turnstile", tally.admitted);
        let nodes = spec["nodes"].as_object().unwrap().iter().filter(|(_, node)| node["state"] != "absent");
        estate.assert_consists_of(&Vec::from_iter(nodes.map(|(name, _)| name.as_str())));
        // The one exception to the promise: only a reboot shows that a Talos install was lost.
        let mut excused = tally.lost_installs.clone();
        for finding in estate.take_violations() {
            let is_reboot = finding["detail"].as_str().unwrap().starts_with("Reboot was repeated");
            assert!(
                is_reboot && excused.remove(finding["target"].as_str().unwrap()),
                "the referee objects: {finding}"
            );
        }
        (tally, Ending::of(estate))
    }

    fn end(self) {
        drop(self.keeper);
        assert_quiet(&self.estate);
    }
}

impl Track {
    fn clean(&self) -> &[(Tally, Ending)] {
        self.clean.get_or_init(|| {
            let mut stage = Stage::new(&[]);
            let ends = self.scenarios.iter().map(|scenario| stage.play(scenario, &Aim::default())).collect();
            stage.end();
            ends
        })
    }

    /// `aim` is given the writes that the scenario has with no crash.
    fn sweep(&self, title: &str, flags: &[&str], mut aim: impl FnMut(&BTreeSet<Write>) -> Aim) {
        let (clean, mut stage) = (self.clean(), Stage::new(flags));
        let (mut lost_installs, mut faults) = (BTreeSet::new(), Vec::new());
        for (scenario, (usual, expected)) in self.scenarios.iter().zip(clean) {
            let aim = aim(&usual.applied);
            let (tally, ending) = stage.play(scenario, &aim);
            let run = format!("{} {} ({title})", self.name, scenario.name);
            // Which reports of the status share a push is a matter of timing.
            let missed = aim.at.keys().filter(|write| write.party != GIT && !tally.crashes.contains(write));
            let missed = Vec::from_iter(missed);
            missed.iter().for_each(|write| eprintln!("{run} did not come to {write}"));
            // Past the harness, which would swallow it.
            let figures = format!("{} writes with no crash, {} not met", usual.applied.len(), missed.len());
            std::io::stderr().write_all(format!("{run}: {tally}; {figures}\n").as_bytes()).unwrap();
            assert!(!tally.crashes.is_empty(), "{run} had no crash");
            lost_installs.extend(tally.lost_installs.iter().cloned());
            let differences = expected.with_another_boot_of(&lost_installs).differences(&ending);
            faults
                .extend(differences.iter().map(|it| format!("{run}: {it}")).inspect(|it| eprintln!("{it}")));
        }
        assert!(faults.is_empty(), "{}", faults.join("\n"));
        stage.end();
    }

    fn at_every_write(&self, crash: Crash) {
        // So that the next start also meets a Proxmox task that is still running.
        let flags: &[&str] = if crash.moment == Moment::After { &["--task", "1s"] } else { &[] };
        self.sweep(&crash.to_string(), flags, |writes| Aim {
            at: writes.iter().map(|write| (write.clone(), crash)).collect(),
            elsewhere: Some(crash),
        });
    }
}

#[test]
fn a_sample_of_crashes_changes_nothing() {
    let seed = std::env::var(SEED_VARIABLE).map_or(DEFAULT_SEED, |seed| seed.parse().expect(SEED_VARIABLE));
    let mut random = fastrand::Rng::with_seed(seed);
    ON_TALOS.sweep(&format!("{SEED_VARIABLE}={seed}"), &[], |writes| {
        let (pushes, others): (Vec<_>, Vec<_>) = writes.iter().partition(|write| write.party == GIT);
        let mut aim = Aim::default();
        for from in [&others; SAMPLED_IN_EACH].into_iter().chain([&pushes]) {
            let moment = if random.bool() { Moment::Before } else { Moment::After };
            let crash = Crash { moment, loses_state: random.bool() };
            aim.at.insert(from[random.u32(..) as usize % from.len()].clone(), crash);
        }
        aim
    });
}

macro_rules! at_every_write {
    ($($test:ident: $moment:ident, $loses_state:literal;)*) => {
        at_every_write!(talos, ON_TALOS, $($test, $moment, $loses_state;)*);
        at_every_write!(kubernetes, OF_KUBERNETES, $($test, $moment, $loses_state;)*);
        at_every_write!(rke2, ON_RKE2, $($test, $moment, $loses_state;)*);
    };
    ($module:ident, $track:ident, $($test:ident, $moment:ident, $loses_state:literal;)*) => {
        mod $module {
            use super::*;
            $(
                #[test]
                #[ignore = "the full sweep: tests/run --test e2e sweep -- --ignored"]
                fn $test() {
                    $track.at_every_write(Crash { moment: Moment::$moment, loses_state: $loses_state });
                }
            )*
        }
    };
}

at_every_write! {
    before_each_write: Before, false;
    before_each_write_and_the_state_is_lost: Before, true;
    after_each_write: After, false;
    after_each_write_and_the_state_is_lost: After, true;
}
