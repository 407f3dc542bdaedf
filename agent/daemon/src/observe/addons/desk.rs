//! Where looks at add-ons and work on them go on, beside one cluster's passes, so that neither a slow chart host
//! nor a Helm hook can keep a node waiting. Losing it only means looking again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use jiff::Timestamp;
use quorate_core::addon::{Addon, AddonName, Reading, Seen, Trouble};
use tokio::sync::{Notify, Semaphore};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::render::Renders;
use crate::backoff::backoff;
use crate::observe::pacing::{
    CURRENT_FOR, FIRST_PAUSE, FIRST_REST, LONGEST_PAUSE, LONGEST_REST, TRIES_WORTH_TELLING, is_blip,
};

/// Each may run a program, and makes several calls at once.
const LOOKS_AT_ONCE: usize = 4;
/// A backstop. Each call in a look has a shorter limit of its own.
const LOOK_LIMIT: Duration = Duration::from_mins(10);

pub type Job<T> = BoxFuture<'static, Result<T, Trouble>>;

pub struct Desk {
    /// Whether an answer waits for its look, as for a person who has asked for a plan.
    pub(super) waits: bool,
    /// When the cluster that all this is about was founded. One with secrets of its own keeps its CAs in a rebuild.
    founded: Mutex<Option<Timestamp>>,
    slots: Mutex<BTreeMap<AddonName, Slot>>,
    /// With the manifest's add-ons at the time.
    installed: Mutex<(Vec<AddonName>, Watch<BTreeSet<AddonName>>)>,
    turns: Arc<Semaphore>,
    news: Notify,
}

/// One thing that is looked at again and again.
struct Watch<T> {
    last: Option<Result<T, Trouble>>,
    /// When that look ended, unless something has been written since.
    at: Option<Instant>,
    rest: Duration,
    /// How many looks in a row have found the same.
    alike: u32,
    /// How many in a row have failed for a passing cause, since the last that did not.
    blips: u32,
    task: Option<AbortOnDropHandle<()>>,
}

struct Slot {
    addon: Arc<Addon>,
    watch: Watch<Arc<Seen>>,
    renders: Arc<Renders>,
    work: Option<AbortOnDropHandle<()>>,
    tried: Option<Tried>,
    /// The last failure, from the end of the look after it, which may have more to say.
    told: Option<Trouble>,
}

struct Tried {
    work: String,
    times: u32,
    again_at: Instant,
    failure: Option<Trouble>,
}

impl<T> Default for Watch<T> {
    fn default() -> Self {
        Self { last: None, at: None, rest: Duration::ZERO, alike: 0, blips: 0, task: None }
    }
}

impl<T: PartialEq> Watch<T> {
    fn is_due(&self) -> bool {
        self.task.is_none() && self.at.is_none_or(|at| at.elapsed() >= self.rest)
    }

    fn is_current(&self) -> bool {
        self.at.is_some_and(|at| at.elapsed() < CURRENT_FOR)
    }

    fn spoil(&mut self) {
        (self.at, self.alike, self.task) = (None, 0, None);
    }

    /// A look that was called off may still get as far as its end.
    fn is_own_task(&self) -> bool {
        self.task.as_ref().is_some_and(|task| task.abort_handle().id() == tokio::task::id())
    }

    /// Says whether a pass should hear of it.
    fn note(
        &mut self,
        found: Result<T, Trouble>,
        is_settled: bool,
        took: Duration,
        interval: Duration,
    ) -> bool {
        // An API server that restarts is no news of an add-on.
        if is_blip(&mut self.blips, &found, self.last.as_ref()) {
            (self.at, self.task) = (None, None);
            return false;
        }
        let is_same = self.last.as_ref() == Some(&found);
        let is_news = !is_same || !is_settled && !self.is_current();
        self.alike = if is_same { self.alike.saturating_add(1) } else { 1 };
        // Half, so that the pass that comes after a whole interval always finds a look due.
        let rest = if is_settled {
            CURRENT_FOR.min(interval / 2)
        } else {
            backoff(FIRST_REST, self.alike, LONGEST_REST.min(interval))
        };
        (self.last, self.at, self.rest) = (Some(found), Some(Instant::now()), rest.max(took));
        self.task.take().into_iter().for_each(|own| drop(own.detach()));
        is_news
    }
}

impl Default for Desk {
    fn default() -> Self {
        Self {
            waits: false,
            founded: Mutex::default(),
            slots: Mutex::default(),
            installed: Mutex::default(),
            turns: Semaphore::new(LOOKS_AT_ONCE).into(),
            news: Notify::new(),
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Desk {
    pub fn patient() -> Self {
        Self { waits: true, ..Self::default() }
    }

    /// Returns when there is something that the last pass did not know.
    pub async fn news(&self) {
        self.news.notified().await;
    }

    /// Forgets everything if the cluster has been destroyed and built again.
    pub(super) fn attend(&self, founded: Option<Timestamp>) {
        if std::mem::replace(&mut *lock(&self.founded), founded) != founded {
            lock(&self.slots).clear();
            *lock(&self.installed) = Default::default();
        }
    }

    /// What is known of the add-on now. If a look is due, `look` makes it and it is started.
    pub(super) fn reading(
        self: &Arc<Self>,
        addon: &Arc<Addon>,
        interval: Duration,
        look: impl FnOnce(Arc<Renders>) -> Job<Arc<Seen>>,
    ) -> Reading {
        let mut slots = lock(&self.slots);
        let slot = slots.entry(addon.name.clone()).or_insert_with(|| Slot {
            addon: addon.clone(),
            watch: Watch::default(),
            renders: Arc::default(),
            work: None,
            tried: None,
            told: None,
        });
        if slot.addon != *addon {
            (slot.watch, slot.tried, slot.told) = (Watch::default(), None, None);
        }
        slot.addon = addon.clone();
        if slot.work.is_none() && slot.watch.is_due() {
            let name = addon.name.clone();
            slot.watch.task = Some(self.spawn(look(slot.renders.clone()), move |desk, found, took| {
                lock(&desk.slots).get_mut(&name).is_some_and(|slot| slot.note(found, took, interval))
            }));
        }
        Reading {
            seen: slot.watch.last.clone(),
            is_current: slot.watch.is_current(),
            is_busy: slot.work.is_some(),
            failure: slot.told.clone(),
            is_resting: slot.tried.as_ref().is_some_and(|tried| Instant::now() < tried.again_at),
        }
    }

    /// The same for the names of the cluster's inventories. `wanted` are those of the manifest.
    pub(super) fn installed(
        self: &Arc<Self>,
        wanted: Vec<AddonName>,
        interval: Duration,
        look: impl FnOnce() -> Job<BTreeSet<AddonName>>,
    ) -> Option<Result<BTreeSet<AddonName>, Trouble>> {
        let mut installed = lock(&self.installed);
        let (then, watch) = &mut *installed;
        if *then != wanted {
            (*then, *watch) = (wanted, Watch::default());
        }
        if watch.is_due() {
            watch.task = Some(self.spawn(look(), move |desk, found, took| {
                let (watch, is_settled) = (&mut lock(&desk.installed).1, found.is_ok());
                watch.is_own_task() && watch.note(found, is_settled, took, interval)
            }));
        }
        if let Some(Ok(names)) = &watch.last {
            lock(&self.slots)
                .retain(|name, slot| slot.work.is_some() || then.contains(name) || names.contains(name));
        }
        watch.last.clone()
    }

    /// `note` says whether there is news.
    fn spawn<T: Send + 'static>(
        self: &Arc<Self>,
        look: Job<T>,
        note: impl FnOnce(&Self, Result<T, Trouble>, Duration) -> bool + Send + 'static,
    ) -> AbortOnDropHandle<()> {
        let (desk, turns) = (Arc::downgrade(self), self.turns.clone());
        let task = async move {
            let _turn = turns.acquire().await;
            let began = Instant::now();
            let too_long =
                || Trouble { cause: format!("a look at it took more than {LOOK_LIMIT:?}"), passing: true };
            let found = tokio::time::timeout(LOOK_LIMIT, look).await.unwrap_or_else(|_| Err(too_long()));
            if let Some(desk) = desk.upgrade().filter(|desk| note(desk, found, began.elapsed())) {
                desk.news.notify_one();
            }
        };
        AbortOnDropHandle::new(tokio::spawn(task.in_current_span()))
    }

    /// Starts `job`, which `work` describes, unless the add-on is being worked on already.
    pub fn start(self: &Arc<Self>, addon: &Arc<Addon>, work: String, job: Job<()>) {
        let mut slots = lock(&self.slots);
        let Some(slot) = slots.get_mut(&addon.name).filter(|slot| slot.work.is_none()) else { return };
        slot.watch.spoil();
        let (desk, addon) = (Arc::downgrade(self), addon.clone());
        let task = async move {
            let outcome = job.await;
            if let Err(trouble) = &outcome {
                tracing::warn!("{}: {}", addon.name, trouble.cause);
            }
            desk.upgrade().into_iter().for_each(|desk| desk.end(&addon, &work, outcome.clone().err()));
        };
        slot.work = Some(AbortOnDropHandle::new(tokio::spawn(task.in_current_span())));
    }

    fn end(&self, addon: &Arc<Addon>, work: &str, failure: Option<Trouble>) {
        let mut slots = lock(&self.slots);
        // It may have brought the CRD or the namespace that another was lacking.
        let is_waiting = |slot: &&mut Slot| matches!(&slot.watch.last, Some(Ok(seen)) if !seen.is_settled());
        slots.values_mut().filter(is_waiting).for_each(|slot| slot.watch.spoil());
        if let Some(slot) = slots.get_mut(&addon.name) {
            slot.work.take().into_iter().for_each(|own| drop(own.detach()));
            let earlier = slot.tried.take().filter(|tried| tried.work == work);
            let times = earlier.map_or(1, |tried| tried.times.saturating_add(1));
            let again_at = Instant::now() + backoff(FIRST_PAUSE, times, LONGEST_PAUSE);
            let again_at = if times == 1 && failure.is_none() { Instant::now() } else { again_at };
            let tried = Tried { work: work.to_owned(), times, again_at, failure };
            slot.tried = Some(tried).filter(|_| slot.addon == *addon);
        }
        self.news.notify_one();
    }
}

impl Slot {
    fn note(&mut self, found: Result<Arc<Seen>, Trouble>, took: Duration, interval: Duration) -> bool {
        if !self.watch.is_own_task() {
            return false;
        }
        let is_settled = found.as_ref().is_ok_and(|seen| seen.is_settled());
        let is_in_line = found.as_ref().is_ok_and(|seen| seen.is_in_line());
        // Work that ends with the add-on in line was needed, however often it has been done.
        self.tried.take_if(|tried| is_settled || is_in_line && tried.failure.is_none());
        self.told = self.tried.as_ref().and_then(|tried| match &tried.failure {
            Some(failure) if !failure.passing => Some(failure.clone()),
            _ if tried.times < TRIES_WORTH_TELLING => None,
            Some(failure) => Some(failure.clone()),
            None => Some(Trouble {
                cause: format!(
                    "something undoes it each time that we {}; see `quorate plan`, and take the field that a \
                     controller sets out of git",
                    tried.work
                ),
                passing: false,
            }),
        });
        let was_spoilt = self.watch.at.is_none();
        self.watch.note(found, is_settled, took, interval) || was_spoilt && self.watch.at.is_some()
    }
}
