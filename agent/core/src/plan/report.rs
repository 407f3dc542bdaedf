//! A plan as people and scripts read it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{AddonChange, Change, Impact, Next, ObjectChange, Plan, Reason, Step, Verb};
use crate::addon::AddonName;
use crate::ids::{ClusterName, NodeName};
use crate::outside::Party;
use crate::record::Hop;

/// Of one object, in text. A new version of a CRD can change thousands, and JSON has them all.
const FIELDS_SHOWN: usize = 20;

#[derive(Debug, Clone, Serialize)]
pub struct Report {
    pub name: ClusterName,
    pub summary: String,
    /// The versions on the way, when there is more than one hop.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub path: Vec<Hop>,
    pub steps: Vec<StepReport>,
    pub holds: Vec<HoldReport>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct StepReport {
    /// `None` for a step of the whole cluster, or of an add-on.
    pub node: Option<NodeName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub addon: Option<AddonName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outside: Option<Party>,
    pub impact: Impact,
    /// How often the node will boot, at most, if all goes well.
    pub restarts: usize,
    pub changes: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub objects: Vec<ObjectChange>,
    /// What is under way, or would be done first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
    #[serde(skip)]
    creates: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HoldReport {
    pub node: Option<NodeName>,
    pub reason: Reason,
    pub message: String,
}

impl Plan {
    pub fn report(&self, name: &ClusterName) -> Report {
        let steps = self.steps.iter().filter(|step| !step.changes.is_empty()).map(|step| StepReport {
            node: step.subject.node().cloned(),
            addon: step.subject.addon().cloned(),
            outside: step.subject.party(),
            objects: addon_changes(step).flat_map(AddonChange::objects).cloned().collect(),
            impact: step.impact(),
            restarts: step.restarts,
            changes: step.changes.iter().map(ToString::to_string).collect(),
            next: match &step.next {
                Next::Do(action) => Some(action.to_string()),
                Next::Wait(until) => Some(format!("wait for {}", until.0)),
                Next::Held(_) | Next::After(_) => None,
            },
            creates: step.changes.first().is_some_and(Change::creates)
                || addon_changes(step).next().is_some_and(AddonChange::creates)
                || step
                    .changes
                    .iter()
                    .all(|it| matches!(it, Change::Outside(edit) if edit.verb == Verb::Create)),
        });
        let holds = self.holds().map(|(subject, hold)| HoldReport {
            node: subject.node().cloned(),
            reason: hold.reason(),
            message: hold.to_string(),
        });
        Report {
            name: name.clone(),
            summary: self.summary(),
            path: if self.path.len() > 1 { self.path.clone() } else { Vec::new() },
            steps: steps.collect(),
            holds: holds.collect(),
            warnings: self.warnings.clone(),
        }
    }

    fn summary(&self) -> String {
        let changes = || self.steps.iter().flat_map(|step| &step.changes);
        let mut parts = Vec::new();
        let created = changes().filter(|change| matches!(change, Change::Create { .. })).count();
        parts.extend((created > 0).then(|| format!("{} to create", counted(created, "node"))));
        let adopted = changes().filter(|change| **change == Change::Adopt).count();
        parts.extend((adopted > 0).then(|| format!("{} to adopt", counted(adopted, "node"))));
        parts.extend(changes().find_map(|change| match change {
            Change::Upgrade { from, to, .. } if from.version == to.version => {
                Some("a new schematic".to_owned())
            }
            Change::Upgrade { from, to, .. } => Some(format!("Talos {} -> {}", from.version, to.version)),
            _ => None,
        }));
        parts.extend(changes().find_map(|change| match change {
            Change::Kubernetes { from, to } => Some(format!("Kubernetes {from} -> {to}")),
            _ => None,
        }));
        let rebuilt = changes().filter(|change| matches!(change, Change::Replace(_))).count();
        parts.extend((rebuilt > 0).then(|| format!("{} to rebuild", counted(rebuilt, "node"))));
        let removed = changes().filter(|change| **change == Change::Remove).count();
        parts.extend((removed > 0).then(|| format!("{} to destroy", counted(removed, "node"))));
        let restarts = self.steps.iter().map(|step| step.restarts).sum();
        parts.extend((restarts > 0).then(|| counted(restarts, "restart")));
        let addons = self.steps.iter().filter(|step| addon_changes(step).next().is_some()).count();
        parts.extend((addons > 0).then(|| format!("{} to apply", counted(addons, "add-on"))));
        match changes().count() {
            _ if !parts.is_empty() => parts.join(", "),
            0 if self.steps.is_empty() => "no changes".to_owned(),
            0 => "held".to_owned(),
            count => counted(count, "change"),
        }
    }
}

fn addon_changes(step: &Step) -> impl Iterator<Item = &AddonChange> {
    step.changes
        .iter()
        .filter_map(|change| if let Change::Addon(change) = change { Some(change) } else { None })
}

impl StepReport {
    /// Whom it is about.
    pub fn subject(&self) -> &str {
        let node = self.node.as_ref().map(NodeName::as_str);
        node.or(self.addon.as_ref().map(AddonName::as_str))
            .or(self.outside.map(Party::key))
            .unwrap_or("cluster")
    }
}

impl Report {
    pub const ORPHANED: &str = "the repository no longer has this cluster, so it is left running; add its manifest again to \
                                manage it, with `state: absent` to destroy it";

    /// For a cluster that has been built and has no manifest.
    pub fn orphaned(name: ClusterName) -> Self {
        Self::unplanned(name, "orphaned", Reason::Invalid, Self::ORPHANED)
    }

    pub(crate) const RELABELLED: &str = "its labels no longer match the selector of the agent that built it, and a cluster \
        cannot pass to another agent, so nothing new starts; change the labels back, or that agent's `clusters`";

    pub fn relabelled(name: ClusterName) -> Self {
        Self::unplanned(name, "held", Reason::NotOurs, Self::RELABELLED)
    }

    fn unplanned(name: ClusterName, summary: &str, reason: Reason, message: &str) -> Self {
        let holds = vec![HoldReport { node: None, reason, message: message.to_owned() }];
        Self {
            name,
            summary: summary.to_owned(),
            path: Vec::new(),
            steps: Vec::new(),
            holds,
            warnings: Vec::new(),
        }
    }
}

pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl HoldReport {
    /// One line for each message, naming all the nodes that share it.
    pub fn lines(holds: &[Self]) -> Vec<String> {
        let firsts = holds
            .iter()
            .enumerate()
            .filter(|(at, hold)| !holds[..*at].iter().any(|h| h.message == hold.message));
        let line = |(_, hold): (usize, &Self)| {
            let sharing = holds.iter().filter(|other| other.message == hold.message);
            match sharing.filter_map(|other| other.node.as_ref()).collect::<Vec<_>>().as_slice() {
                [] => hold.message.clone(),
                // The gate's reasons are about other nodes, and must not read as being about these.
                nodes if matches!(hold.reason, Reason::Quorum | Reason::Workers | Reason::Busy) => {
                    format!("{} (this holds {})", hold.message, super::hold::some_of(nodes))
                }
                nodes => format!("{}: {}", super::hold::some_of(nodes), hold.message),
            }
        };
        firsts.map(line).collect()
    }
}

fn write_object(f: &mut fmt::Formatter<'_>, change: &ObjectChange) -> fmt::Result {
    let (sign, note) = match change.action {
        Verb::Create => ('+', ""),
        Verb::Change => ('~', if change.concealed { " (changed; its values are not shown)" } else { "" }),
        Verb::Delete => ('-', ""),
    };
    writeln!(f, "      {sign} {}{note}", change.object)?;
    change.fields.iter().take(FIELDS_SHOWN).try_for_each(|field| writeln!(f, "          {field}"))?;
    match change.fields.len().saturating_sub(FIELDS_SHOWN) {
        0 => Ok(()),
        more => writeln!(f, "          and {more} more"),
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}: {}", self.name, self.summary)?;
        let name = |step: &StepReport| step.subject().to_owned();
        let text = |step: &StepReport| step.changes.join(", ");
        let names = self.steps.iter().map(|step| name(step).len()).max().unwrap_or_default();
        let disruptive = self.steps.iter().filter(|step| step.impact != Impact::None);
        let texts = disruptive.map(|step| text(step).len()).max().unwrap_or_default();
        for (hop, number) in self.path.iter().zip(1..) {
            writeln!(f, "  {number}. {hop}")?;
        }
        for step in &self.steps {
            let (sign, impact) = match step.impact {
                Impact::None => (if step.creates { '+' } else { '~' }, String::new()),
                Impact::Restart if step.restarts > 1 => ('~', counted(step.restarts, "restart")),
                Impact::Restart => ('~', "restart".to_owned()),
                Impact::Destroy => ('-', "destroy".to_owned()),
            };
            let line = format!("  {sign} {:names$}  {:texts$}   {impact}", name(step), text(step));
            writeln!(f, "{}", line.trim_end())?;
            step.objects.iter().try_for_each(|object| write_object(f, object))?;
        }
        for line in HoldReport::lines(&self.holds) {
            writeln!(f, "  ! waiting: {line}")?;
        }
        self.warnings.iter().try_for_each(|warning| writeln!(f, "  ? warning: {warning}"))
    }
}
