//! How long to wait before another try.

use std::time::Duration;

/// Doubles with each try, up to `max`, less a random part so that agents fall out of step.
pub fn backoff(first: Duration, tries: u32, max: Duration) -> Duration {
    let pause = first.saturating_mul(2u32.saturating_pow(tries.saturating_sub(1))).min(max);
    pause.mul_f64(1.0 - fastrand::f64() / 4.0)
}
