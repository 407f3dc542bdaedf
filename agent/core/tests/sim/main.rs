//! The real planner against a model world, in virtual time and without sockets. docs/testing.md says how to run it.
//!
//! `strategy` makes up a `schedule` from a seed. `sim` plays it: an `agent` plans and writes, the `world` follows,
//! and the `referee` judges both by the truth. The `operator` ends each run.

#![allow(clippy::unwrap_used, clippy::panic)]

mod agent;
mod events;
mod findings;
mod operator;
mod referee;
mod repo;
mod schedule;
mod seeds;
mod sim;
mod slot;
mod spec;
mod strategy;
mod telling;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::{env, thread};

use crate::operator::Ending;

/// Besides the telling ones. `QUORATE_SEEDS` gives others, as in `0..100000`, or one to replay.
const USUAL_SEEDS: Range<u64> = 0..20;

#[derive(Default)]
struct Tally {
    endings: BTreeMap<Ending, u64>,
    steps: usize,
    failures: BTreeMap<u64, String>,
}

#[test]
fn no_schedule_breaks_a_promise() {
    let asked = env::var("QUORATE_SEEDS").ok();
    let number = |text: &str| text.parse().expect("QUORATE_SEEDS is a seed, or a range such as 0..1000");
    match asked.as_deref().map(|text| text.split_once("..").ok_or(text)) {
        Some(Err(seed)) => replay(number(seed)),
        Some(Ok((first, end))) => sweep(number(first)..number(end)),
        None => sweep(USUAL_SEEDS),
    }
}

/// It stops at the first failure, unless `QUORATE_KEEP_GOING` is set.
fn sweep(seeds: Range<u64>) {
    let keeps_going = env::var_os("QUORATE_KEEP_GOING").is_some();
    let rest = seeds.clone().filter(|seed| !telling::SEEDS.contains(seed));
    let first = telling::SEEDS.iter().copied().filter(|seed| seeds.contains(seed) || seeds == USUAL_SEEDS);
    let (queue, tally) = (Mutex::new(first.chain(rest)), Mutex::new(Tally::default()));
    let work = || {
        for seed in std::iter::from_fn(|| queue.lock().unwrap().next()) {
            let (verdict, mut tally) =
                (seeds::run(&seeds::tree_of(seed).current(), false), tally.lock().unwrap());
            match verdict {
                Ok(run) => {
                    *tally.endings.entry(run.ending).or_default() += 1;
                    tally.steps += run.steps;
                }
                Err(failure) => {
                    println!("seed {seed} fails: {}", seeds::kind_of(&failure));
                    tally.failures.insert(seed, failure);
                }
            }
            if !tally.failures.is_empty() && !keeps_going {
                return;
            }
        }
    };
    thread::scope(|scope| {
        (0..thread::available_parallelism().map_or(1, usize::from)).for_each(|_| drop(scope.spawn(work)))
    });

    let Tally { endings, steps, failures } = tally.into_inner().unwrap();
    println!("seeds {seeds:?}: {steps} steps, {endings:?}, {} failed", failures.len());
    let mut kinds = BTreeMap::<_, Vec<u64>>::new();
    failures.iter().for_each(|(seed, failure)| kinds.entry(seeds::kind_of(failure)).or_default().push(*seed));
    for alike in kinds.values() {
        println!("seed {} and {} like it: {}", alike[0], alike.len() - 1, failures[&alike[0]]);
    }
    if let Some(seed) = failures.keys().next() {
        panic!("seed {seed} broke a promise; replay it with QUORATE_SEEDS={seed}");
    }
}

/// Tells the story of the least schedule that fails as this seed's does.
fn replay(seed: u64) {
    let schedule = seeds::tree_of(seed).current();
    let schedule =
        seeds::run(&schedule, false).map_or_else(|failure| seeds::shrink(seed, &failure), |_| schedule);
    let verdict = seeds::run(&schedule, true);
    println!("{schedule:?}");
    verdict.unwrap_or_else(|failure| panic!("{failure}"));
}
