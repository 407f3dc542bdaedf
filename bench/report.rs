//! What is printed.

use std::fmt::Display;
use std::time::Duration;

#[derive(Clone, Copy)]
pub enum Reach {
    AtMost(f64),
    AtLeast(f64),
}

pub fn hardware() {
    let field = |file: &str, name: &str| {
        let text = std::fs::read_to_string(file).unwrap();
        text.lines().find_map(|line| Some(line.strip_prefix(name)?.split_once(':')?.1.trim().to_owned()))
    };
    println!(
        "{} cores of {}, {} of memory",
        std::thread::available_parallelism().unwrap(),
        field("/proc/cpuinfo", "model name").as_deref().unwrap_or("an unnamed processor"),
        field("/proc/meminfo", "MemTotal").unwrap()
    );
}

pub fn figure(what: &str, value: impl Display) {
    println!("  {what:<66} {value}");
}

pub fn time(what: &str, time: Duration) {
    figure(what, format_args!("{time:.1?}"));
}

pub fn judged(what: &str, value: f64, unit: &str, reach: Reach) {
    let (is_met, words, limit) = match reach {
        Reach::AtMost(limit) => (value <= limit, "at most", limit),
        Reach::AtLeast(limit) => (value >= limit, "at least", limit),
    };
    let verdict = if is_met { "met" } else { "MISSED" };
    let value = (value * 100.0).round() / 100.0;
    figure(what, format_args!("{value}{unit}  ({words} {limit}: {verdict})"));
}

pub fn ratio(what: &str, one: Duration, other: Duration, reach: Reach) {
    judged(what, one.div_duration_f64(other), " times", reach);
}
