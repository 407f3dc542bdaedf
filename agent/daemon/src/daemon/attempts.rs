//! Keeping an action that the plan asks for again and again from being hammered.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use quorate_core::plan::{Action, Hold, Next, Plan, Subject};

use crate::backoff::backoff;
use crate::execute::is_passing;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// Between evictions that a budget refuses, as kubectl has it.
const MAX_PAUSE_AFTER_SUCCESS: Duration = Duration::from_secs(5);
const MAX_PAUSE_AFTER_FAILURE: Duration = Duration::from_mins(5);
/// Fewer in a row are logged, and are not worth a commit or the end of `run --once`.
const FAILURES_WORTH_TELLING: u32 = 4;

#[derive(Default)]
pub struct Attempts(BTreeMap<Subject, Attempt>);

struct Attempt {
    action: String,
    tries: u32,
    again_at: Instant,
    failure: Option<Hold>,
}

impl Attempts {
    /// The plan's actions that may run now. Those that keep failing become holds in the plan, and stay so while
    /// they are tried again, so that the status does not flap.
    pub fn due(&mut self, plan: &mut Plan) -> Vec<(Subject, Box<Action>)> {
        let (mut due, mut earlier) = (Vec::new(), std::mem::take(&mut self.0));
        let mut chore = plan.chore.clone().map(Next::Do);
        let steps = plan.steps.iter_mut().map(|step| (&step.subject, &mut step.next));
        for (subject, next) in steps.chain(chore.iter_mut().map(|next| (&Subject::Upkeep, next))) {
            let Next::Do(action) = &next else { continue };
            let attempt = earlier.remove(subject).filter(|attempt| attempt.action == action.to_string());
            if attempt.as_ref().is_none_or(|attempt| Instant::now() >= attempt.again_at) {
                due.push((subject.clone(), action.clone()));
            }
            let Some(attempt) = attempt else { continue };
            if let Some(hold) = attempt.failure.as_ref().filter(|_| attempt.tries >= FAILURES_WORTH_TELLING) {
                *next = hold.clone().into();
            }
            self.0.insert(subject.clone(), attempt);
        }
        if let Some(Next::Held(failure)) = chore {
            plan.warnings.push(failure.to_string());
        }
        due
    }

    pub fn note(&mut self, subject: Subject, action: &Action, result: &anyhow::Result<()>) {
        let in_a_row = self.0.get(&subject).filter(|last| last.failure.is_some() == result.is_err());
        let tries = in_a_row.map_or(1, |last| last.tries.saturating_add(1));
        let failure = result.as_ref().err().map(|error| Hold::Failed {
            action: action.to_string(),
            cause: format!("{error:#}"),
            passing: is_passing(error),
        });
        let max = if failure.is_some() { MAX_PAUSE_AFTER_FAILURE } else { MAX_PAUSE_AFTER_SUCCESS };
        let again_at = Instant::now() + backoff(FIRST_PAUSE, tries, max);
        self.0.insert(subject, Attempt { action: action.to_string(), tries, again_at, failure });
    }

    /// How long until the first of them may run again.
    pub fn soonest(&self) -> Option<Duration> {
        self.0.values().map(|attempt| attempt.again_at.saturating_duration_since(Instant::now())).min()
    }
}
