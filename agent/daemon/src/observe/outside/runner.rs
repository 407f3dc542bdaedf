//! Runs looks and errands beside one cluster's passes, so that neither Route 53 nor another cluster can keep a
//! node waiting. Losing it only means looking again.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use quorate_core::addon::Trouble;
use quorate_core::ids::Revision;
use quorate_core::outside::{Errand, Question, Reading, Seen, Try};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::backoff::backoff;
use crate::observe::addons::Job;
use crate::observe::pacing::{
    CURRENT_FOR, FIRST_PAUSE, FIRST_REST, LONGEST_PAUSE, LONGEST_REST, TRIES_WORTH_TELLING, is_blip,
};

/// An errand that has not been needed for this long after its pause starts afresh.
const REMEMBERED_FOR: Duration = Duration::from_mins(10);

#[derive(Default)]
pub struct Runner {
    /// Whether an answer waits for its look, as for a person who has asked for a plan.
    pub(super) waits: bool,
    state: Mutex<State>,
    news: Notify,
}

#[derive(Default)]
struct State {
    revision: Option<Revision>,
    slots: BTreeMap<Question, Slot>,
    /// By the errand's words.
    tries: BTreeMap<String, Tried>,
}

#[derive(Default)]
struct Slot {
    last: Option<Result<Seen, Trouble>>,
    /// When that look ended, unless a write or a commit has come since.
    at: Option<Instant>,
    again_at: Option<Instant>,
    /// How many looks in a row have found the same, under this commit.
    alike: u32,
    /// How many in a row have failed for a passing cause, since the last that did not.
    blips: u32,
    look: Option<AbortOnDropHandle<()>>,
    is_being_written: bool,
    /// Whether no look has ended since the last write began.
    is_spoilt: bool,
}

struct Tried {
    times: u32,
    again_at: Instant,
    failure: Option<Trouble>,
    work: Option<AbortOnDropHandle<()>>,
}

impl Slot {
    fn is_current(&self) -> bool {
        self.at.is_some_and(|at| at.elapsed() < CURRENT_FOR)
    }

    /// Says whether a pass should hear of it.
    fn note(&mut self, found: Result<Seen, Trouble>, interval: Duration) -> bool {
        // A look that was called off may still get as far as its end.
        let Some(own) = self.look.take_if(|look| look.abort_handle().id() == tokio::task::id()) else {
            return false;
        };
        own.detach();
        // Half, so that the pass that comes after a whole interval always finds a look due.
        let again_at =
            |times| Some(Instant::now() + backoff(FIRST_REST, times, LONGEST_REST.min(interval / 2)));
        if is_blip(&mut self.blips, &found, self.last.as_ref()) {
            (self.at, self.again_at) = (None, again_at(self.blips));
            return false;
        }
        let is_same = self.last.as_ref() == Some(&found);
        let is_news = !is_same || self.at.is_none();
        self.alike = if is_same { self.alike.saturating_add(1) } else { 1 };
        (self.last, self.at, self.is_spoilt) = (Some(found), Some(Instant::now()), false);
        self.again_at = again_at(self.alike);
        is_news
    }
}

impl Runner {
    pub fn patient() -> Self {
        Self { waits: true, ..Self::default() }
    }

    /// Returns when there is something that the last pass did not know.
    pub async fn news(&self) {
        self.news.notified().await;
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A commit may be the cure for whatever kept failing, or follow a cure by hand.
    pub(super) fn attend(&self, revision: Option<&Revision>) {
        let mut state = self.state();
        if std::mem::replace(&mut state.revision, revision.cloned()).as_ref() != revision {
            state.tries.retain(|_, tried| tried.work.is_some());
            for slot in state.slots.values_mut() {
                (slot.at, slot.again_at, slot.alike, slot.look) = (None, None, 0, None);
            }
        }
    }

    /// What is known now. If a look is due, `look` makes it, and is told whether it is this commit's first.
    pub(super) fn reading(
        self: &Arc<Self>,
        question: &Question,
        interval: Duration,
        look: impl FnOnce(bool) -> Job<Seen>,
    ) -> Reading {
        let mut state = self.state();
        let has_tries = !state.tries.is_empty();
        let slot = state.slots.entry(question.clone()).or_default();
        if !slot.is_being_written
            && slot.look.is_none()
            && slot.again_at.is_none_or(|at| Instant::now() >= at)
        {
            // An errand that is held until this look confirms it must hear of its end.
            slot.at = slot.at.filter(|_| slot.is_current() || !has_tries);
            let (runner, question, look) = (Arc::downgrade(self), question.clone(), look(slot.alike == 0));
            let task = async move {
                let found = look.await;
                let Some(runner) = runner.upgrade() else { return };
                if runner.state().slots.get_mut(&question).is_some_and(|slot| slot.note(found, interval)) {
                    runner.news.notify_one();
                }
            };
            slot.look = Some(AbortOnDropHandle::new(tokio::spawn(task.in_current_span())));
        }
        Reading { seen: slot.last.clone(), is_current: slot.is_current(), is_busy: slot.is_spoilt }
    }

    pub(super) fn tries(&self) -> BTreeMap<String, Try> {
        let (mut state, now) = (self.state(), Instant::now());
        state.tries.retain(|_, tried| tried.work.is_some() || now < tried.again_at + REMEMBERED_FOR);
        let told = |tried: &Tried| Try {
            failure: tried.failure.clone().filter(|it| !it.passing || tried.times >= TRIES_WORTH_TELLING),
            is_resting: now < tried.again_at,
        };
        state.tries.iter().map(|(words, tried)| (words.clone(), told(tried))).collect()
    }

    /// Starts `job`, unless the errand is under way already.
    pub fn start(self: &Arc<Self>, errand: &Errand, job: Job<()>) {
        let (words, touched, state) = (errand.to_string(), errand.touches(), &mut *self.state());
        let untried = Tried { times: 0, again_at: Instant::now(), failure: None, work: None };
        let tried = state.tries.entry(words.clone()).or_insert(untried);
        if tried.work.is_some() {
            return;
        }
        for question in &touched {
            let slot = state.slots.entry(question.clone()).or_default();
            (slot.at, slot.again_at, slot.look, slot.is_being_written, slot.is_spoilt) =
                (None, None, None, true, true);
        }
        let runner = Arc::downgrade(self);
        let task = async move {
            let failure = job.await.err();
            failure.iter().for_each(|trouble| tracing::warn!("{}", trouble.cause));
            runner.upgrade().into_iter().for_each(|runner| runner.end(&words, &touched, failure.clone()));
        };
        tried.work = Some(AbortOnDropHandle::new(tokio::spawn(task.in_current_span())));
    }

    fn end(&self, words: &str, touched: &[Question], failure: Option<Trouble>) {
        let mut state = self.state();
        for (_, slot) in state.slots.iter_mut().filter(|(question, _)| touched.contains(question)) {
            slot.is_being_written = false;
        }
        if let Some(tried) = state.tries.get_mut(words) {
            tried.work.take().into_iter().for_each(|own| drop(own.detach()));
            // A success counts too, so that a fight with another writer slows down.
            tried.times =
                if tried.failure.is_some() == failure.is_some() { tried.times.saturating_add(1) } else { 1 };
            tried.again_at = Instant::now() + backoff(FIRST_PAUSE, tried.times, LONGEST_PAUSE);
            tried.failure = failure;
        }
        self.news.notify_one();
    }
}
