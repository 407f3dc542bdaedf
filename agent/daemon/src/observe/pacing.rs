//! How often the desk and the runner, which work beside a cluster's passes, look and try again.

use std::time::Duration;

use quorate_core::addon::Trouble;

/// What was seen longer ago than this is looked at again before anything is done about it.
pub const CURRENT_FOR: Duration = Duration::from_secs(60);
/// Between looks at something that is not settled. It grows for as long as they find the same.
pub const FIRST_REST: Duration = Duration::from_millis(250);
pub const LONGEST_REST: Duration = Duration::from_secs(30);
/// Between tries of the same work.
pub const FIRST_PAUSE: Duration = Duration::from_millis(500);
pub const LONGEST_PAUSE: Duration = Duration::from_mins(5);
/// Fewer passing failures in a row are only logged, and fewer repeats of the same work are no fight.
pub const TRIES_WORTH_TELLING: u32 = 4;

/// Counts the passing failures since a good look, and says whether this is one that is not yet worth telling.
pub fn is_blip<T>(blips: &mut u32, found: &Result<T, Trouble>, last: Option<&Result<T, Trouble>>) -> bool {
    let is_passing = matches!((found, last), (Err(Trouble { passing: true, .. }), Some(Ok(_))));
    *blips = if is_passing { blips.saturating_add(1) } else { 0 };
    is_passing && *blips < TRIES_WORTH_TELLING
}
