//! Telling time that has passed from a clock that has been set.

use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};

/// Less than this may be a thread that had to wait between reading the two clocks.
const LEAST_JUMP: SignedDuration = SignedDuration::from_secs(5);

/// One moment, by the time of day and by the clock that nobody sets.
#[derive(Clone, Copy)]
pub struct Moment {
    time: Timestamp,
    steady: Instant,
}

impl Moment {
    pub fn now() -> Self {
        Self { time: Timestamp::now(), steady: Instant::now() }
    }

    /// An instant that has passed.
    pub fn at(steady: Instant) -> Self {
        let now = Self::now();
        Self { time: now.time.saturating_sub(now.steady.duration_since(steady)).unwrap_or(now.time), steady }
    }

    pub fn steady(self) -> Instant {
        self.steady
    }

    pub fn time(self) -> Timestamp {
        self.time
    }

    /// How far the time of day has been put forward between this moment and a later one. Negative if it was put back.
    pub fn jump_until(self, later: Self) -> SignedDuration {
        let jump = later.time.duration_since(self.after(later.steady.duration_since(self.steady)));
        if jump.abs() < LEAST_JUMP { SignedDuration::ZERO } else { jump }
    }

    /// The same moment, as the clock is set now.
    pub fn restated(self) -> Self {
        Self { time: self.time.saturating_add(self.jump_until(Self::now())).unwrap_or(self.time), ..self }
    }

    /// Whether the clock has not been set since.
    pub fn is_by_present_clock(self) -> bool {
        self.jump_until(Self::now()).is_zero()
    }

    fn after(self, span: Duration) -> Timestamp {
        self.time.saturating_add(span).unwrap_or(Timestamp::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_that_is_set_is_told_from_time_that_passes() {
        let (now, hour) = (Moment::now(), SignedDuration::from_hours(1));
        let later = Moment { time: now.time + hour, steady: now.steady + hour.unsigned_abs() };
        assert_eq!(now.jump_until(later), SignedDuration::ZERO);
        assert_eq!(now.jump_until(Moment { time: now.time + hour * 3, ..later }), hour * 2);
        assert_eq!(now.jump_until(Moment { time: now.time, ..later }), -hour);

        let before_it_was_put_back = Moment { time: now.time + hour, ..now };
        assert!(!before_it_was_put_back.is_by_present_clock());
        assert!(before_it_was_put_back.restated().time.duration_since(now.time).abs() < hour / 2);
    }
}
