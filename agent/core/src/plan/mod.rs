//! The planner: from what is wanted and what is there, to every change still needed and the next write for each.
//!
//! No workflow lives in memory. The daemon does what a plan says, observes again and plans again, so a restart
//! or a new commit in the middle of a rollout is not a special case.
//!
//! `found` says whether the cluster may be worked on, and `versions` which hop it is heading for. `diff` compares
//! each node with that, `need` finds what it calls for, and `order` lets nodes take their `turn`. `learn` adds
//! to the record what was seen.

mod action;
mod addons;
mod adopt;
mod ask;
mod bootstrap;
mod create;
mod describe;
mod destroy;
mod diff;
mod dispatch;
mod distribution;
mod enrol;
mod found;
mod future;
mod hold;
mod labels;
mod learn;
mod memo;
mod need;
mod order;
mod outside;
mod rancher;
mod recover;
mod remove;
mod report;
mod sealed;
mod seed;
mod setback;
pub(crate) mod site;
mod step;
mod takeover;
mod talos;
mod turn;
mod upkeep;
mod verify;
mod versions;
mod vm;

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::time::Duration;

use jiff::Timestamp;
use uuid::Uuid;

pub use self::action::{Action, Download, Vm};
pub(crate) use self::addons::ailing;
pub use self::addons::{AddonAction, AddonChange, AddonHold, Cause, ObjectChange, Removal, Verb, Work};
pub use self::dispatch::{ApplyMode, Call, Dispatch, Outcome};
pub(crate) use self::hold::some_of;
pub use self::hold::{Hold, Reason};
pub use self::memo::Memo;
pub use self::rancher::RancherAction;
pub(crate) use self::report::counted;
pub use self::report::{HoldReport, Report, StepReport};
pub use self::step::{Change, Impact, Next, Step, Subject, Until};
use self::versions::Goal;
use crate::desired::Cluster;
use crate::ids::{AgentName, ClusterName, HostName, NodeName, Revision, StorageName};
use crate::mark::Mark;
use crate::observed::{Fact, Observed, Question};
use crate::record::{Hop, Record};
use crate::render::digest;
use crate::roster::{self, Node};
use crate::view::View;

/// One cluster of one commit, and the settings of the agent that is to build it.
#[derive(Debug, Clone)]
pub struct Desired {
    pub cluster: Cluster,
    /// `None` for a working tree.
    pub revision: Option<Revision>,
    /// The newest commit has no valid manifest for the cluster, and this is the last one that was.
    pub frozen: bool,
    /// Another agent whose selector takes the cluster too. That also freezes it.
    pub rival: Option<AgentName>,
    /// The commit that the record names is not in this one's history.
    pub rewritten: bool,
    /// The hosts on which no node is to run.
    pub drained: BTreeSet<HostName>,
    /// The clusters whose upstream this one is, and whether each is being destroyed.
    pub dependents: BTreeMap<ClusterName, bool>,
    pub owner: AgentName,
    /// The SMBIOS UUID of the machine that the agent runs on, if it may read that.
    pub own_uuid: Option<Uuid>,
    pub image_storage: StorageName,
    /// Whether the site's config gives a root shell on its hosts.
    pub host_shell: bool,
    /// The registry that nodes pull installers from.
    pub factory_host: String,
}

#[derive(Debug, Clone)]
pub struct Plan {
    /// In the order in which they will happen. Empty when the cluster is converged.
    pub steps: Vec<Step>,
    /// The versions that the cluster has yet to pass through, ending with the manifest's.
    pub path: Vec<Hop>,
    /// Housekeeping that is due. It changes no node, and a cluster is converged without it.
    pub chore: Option<Box<Action>>,
    pub warnings: Vec<String>,
    /// The record with what this observation adds to it. Storing it can wait; an intent is an [`Action`].
    pub record: Option<Record>,
    /// The plan is complete only when there are none: answer them, and plan again.
    pub questions: Vec<Question>,
}

impl Plan {
    pub fn holds(&self) -> impl Iterator<Item = (&Subject, &Hold)> {
        self.steps.iter().filter_map(|step| match &step.next {
            Next::Held(hold) => Some((&step.subject, hold)),
            _ => None,
        })
    }

    /// Whether anything is being done, or is expected to finish by itself.
    pub fn is_moving(&self) -> bool {
        self.steps.iter().any(|step| step.next.is_moving())
    }
}

pub fn plan(desired: &Desired, observed: &Observed, record: &Fact<Record>, now: Timestamp) -> Plan {
    plan_from(&Memo::default(), desired, observed, record, now)
}

/// The same as [`plan`], for a caller that plans one cluster again and again.
pub fn replan(
    memo: &mut Memo,
    desired: &Desired,
    observed: &Observed,
    record: &Fact<Record>,
    now: Timestamp,
) -> Plan {
    memo.keep_to(&desired.cluster, observed.secrets.present());
    plan_from(memo, desired, observed, record, now)
}

fn plan_from(
    memo: &Memo,
    desired: &Desired,
    observed: &Observed,
    record: &Fact<Record>,
    now: Timestamp,
) -> Plan {
    let cluster = &desired.cluster;
    if let Some(plan) = sealed::plan(cluster, record.present()) {
        return plan;
    }
    let roster = roster::of(cluster, record.present());
    let planner = Planner::new(
        View { desired, cluster, roster: &roster, observed, record: record.present(), now },
        memo,
    );
    let (mut steps, needs) =
        if cluster.absent { (destroy::steps(&planner, record), Vec::new()) } else { build(&planner, record) };
    // A typing mistake in the manifest must not end the snapshots.
    let may_write = !cluster.observe && !cluster.absent;
    let chore = upkeep::chore(&planner, &needs).filter(|_| may_write).map(Box::new);
    let (mut record, path) = (learn::record(&planner, &needs), planner.goal().path.clone());
    addons::plan(&planner, &mut steps, record.as_mut());
    outside::plan(&planner, &mut steps, record.as_mut());
    Plan {
        steps,
        path,
        chore,
        record,
        warnings: planner.warnings.into_inner(),
        questions: planner.questions.into_inner(),
    }
}

fn build<'a>(planner: &Planner<'a>, record: &Fact<Record>) -> (Vec<Step>, Vec<need::Need<'a>>) {
    let founding = found::step(planner, record);
    let mut needs: Vec<_> = planner.roster.iter().filter_map(|node| need::of(planner, node)).collect();
    order::sort(planner, &mut needs);
    let nodes = order::steps(planner, &needs, founding.is_some() || planner.cluster.observe);
    let (first, last) = match founding {
        Some(founding) => (Some(founding), None),
        None if planner.is_managed() => (recover::step(planner).or_else(|| rancher::step(planner)), None),
        None => match recover::step(planner).or_else(|| bootstrap::step(planner)) {
            Some(step) => (Some(step), None),
            None => (None, upkeep::manifests(planner, &needs).or_else(|| site::step(planner))),
        },
    };
    let mut steps: Vec<Step> = first.into_iter().chain(nodes).chain(last).collect();
    order::turns_first(&mut steps);
    takeover::foresee(planner, &mut steps);
    if planner.cluster.observe {
        only_observe(planner, &mut steps);
    }
    (steps, needs)
}

/// Nothing starts. A turn that was in flight when the mode changed still finishes.
fn only_observe(planner: &Planner, steps: &mut [Step]) {
    let is_in_flight = |subject: &Subject| match subject.node() {
        Some(name) => {
            planner.roster.iter().any(|node| node.name == *name && planner.operation(node).is_some())
        }
        None => planner.hand_over_deadline().is_some(),
    };
    for step in steps.iter_mut().filter(|step| !is_in_flight(&step.subject)) {
        if matches!(step.next, Next::Do(_) | Next::After(_)) {
            step.next = Hold::Observing.into();
        }
    }
}

/// What every rule of the planner reads, and the two lists that rules add to.
struct Planner<'a> {
    view: View<'a>,
    memo: &'a Memo,
    goal: OnceCell<Goal>,
    placements: OnceCell<Flow<BTreeMap<NodeName, HostName>>>,
    questions: RefCell<Vec<Question>>,
    warnings: RefCell<Vec<String>>,
}

impl<'a> Deref for Planner<'a> {
    type Target = View<'a>;

    fn deref(&self) -> &View<'a> {
        &self.view
    }
}

/// A rule's result. `Err` is no failure: it is what must happen before the rule can go on.
type Flow<T> = Result<T, Next>;

/// What comes next, whether the rule ran to its end or stopped early.
fn decided(flow: Flow<Next>) -> Next {
    flow.unwrap_or_else(|earlier| earlier)
}

impl<'a> Planner<'a> {
    fn new(view: View<'a>, memo: &'a Memo) -> Self {
        Self {
            view,
            memo,
            goal: OnceCell::new(),
            placements: OnceCell::new(),
            questions: RefCell::default(),
            warnings: view.cluster.warnings.clone().into(),
        }
    }

    fn goal(&self) -> &Goal {
        self.goal.get_or_init(|| versions::goal(self))
    }

    fn why_frozen(&self) -> Hold {
        let Some(rival) = self.desired.rival.clone() else { return Hold::Frozen };
        let mut agents = [self.desired.owner.clone(), rival];
        agents.sort();
        Hold::Contested { agents }
    }

    fn warn(&self, warning: String) {
        let mut warnings = self.warnings.borrow_mut();
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    fn write_mark(&self, node: &Node, mark: Mark, purpose: &'static str) -> Next {
        match self.writable(node) {
            Ok(ours) => Action::WriteMark { vm: ours.machine.into(), mark: mark.into(), purpose }.into(),
            Err(hold) => hold.into(),
        }
    }

    /// When a call sent at `sent` has had time to show its effect, if it is going to have one.
    fn settled_at(&self, sent: Timestamp) -> Timestamp {
        later(sent, self.cluster.rollout.node_timeout / 10)
    }
}

fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.saturating_add(by).unwrap_or(Timestamp::MAX)
}
