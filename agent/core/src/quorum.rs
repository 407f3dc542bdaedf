//! The state of a cluster's etcd, from asking every member directly.

use std::collections::BTreeMap;

use crate::desired::Role;
use crate::ids::{MemberId, NodeName};
use crate::observed::{Etcd, EtcdView, Fact, Guest, Stage};
use crate::plan::Hold;
use crate::roster::Node;
use crate::view::View;

/// Each expected member's own view, or what is wrong with that member.
pub(crate) struct Census<'a> {
    expected: BTreeMap<&'a NodeName, Result<&'a EtcdView, Fault>>,
    /// Where we know of no etcd, the control planes that are not Ready. They may run one all the same.
    without_etcd: Option<Vec<&'a NodeName>>,
}

#[derive(Clone)]
struct Fault {
    text: String,
    /// The node itself says that its etcd is out. Silence proves nothing: we may be the ones cut off.
    admitted: bool,
}

impl<'a> Census<'a> {
    pub fn take(view: &View<'a>) -> Self {
        let joined: Vec<_> = view.nodes(Role::ControlPlane).filter(|node| view.has_joined(node)).collect();
        if !view.has_kubernetes() {
            let is_missed =
                |node: &&Node| !view.is_ready(node) && !view.is_parked(node) && !view.is_departing(node);
            let missed = joined.into_iter().filter(is_missed).map(|node| &node.name);
            return Self { expected: BTreeMap::new(), without_etcd: Some(missed.collect()) };
        }
        let staying = joined.iter().filter(|node| !view.is_departing(node));
        let witnesses: Vec<&EtcdView> = staying.filter_map(|node| ask(view, node).ok()).collect();
        // A node on its way out counts for as long as anybody may list it.
        let has_left = |node: &Node| {
            view.is_departing(node)
                && !witnesses.is_empty()
                && witnesses.iter().all(|seen| listing(seen, &node.name).is_none())
        };
        let expected = joined.iter().filter(|node| !has_left(node));
        Self { expected: expected.map(|node| (&node.name, ask(view, node))).collect(), without_etcd: None }
    }

    /// The ID under which the other members list this node.
    pub fn listed(&self, node: &NodeName) -> Option<MemberId> {
        self.views().filter(|(name, _)| *name != node).find_map(|(_, seen)| listing(seen, node))
    }

    /// The node says that its etcd is out, and no healthy member lists it.
    pub fn has_dropped(&self, node: &NodeName) -> bool {
        matches!(self.expected.get(node), Some(Err(fault)) if fault.admitted)
            && self.healthy() > 0
            && self.listed(node).is_none()
    }

    /// The census of the others, if etcd has dropped this node.
    pub fn without_dropped(&self, node: &NodeName) -> Option<Self> {
        let mut expected = self.expected.clone();
        expected.remove(node);
        self.has_dropped(node).then_some(Self { expected, without_etcd: None })
    }

    pub fn members(&self) -> usize {
        self.expected.len()
    }

    pub fn healthy(&self) -> usize {
        self.views().count()
    }

    pub fn is_healthy(&self, node: &NodeName) -> bool {
        matches!(self.expected.get(node), Some(Ok(_)))
            || self.without_etcd.as_ref().is_some_and(|missed| !missed.contains(&node))
    }

    /// The member that says that it leads.
    pub fn leader(&self) -> Option<&'a NodeName> {
        self.views().find(|(_, seen)| seen.leader == Some(seen.id)).map(|(name, _)| name)
    }

    pub fn healthy_members(&self) -> impl Iterator<Item = &'a NodeName> {
        self.views().map(|(name, _)| name)
    }

    pub fn unhealthy_members(&self) -> impl Iterator<Item = &'a NodeName> {
        self.expected.iter().filter(|(_, answer)| answer.is_err()).map(|(name, _)| *name)
    }

    fn views(&self) -> impl Iterator<Item = (&'a NodeName, &'a EtcdView)> {
        self.expected.iter().filter_map(|(name, answer)| Some((*name, *answer.as_ref().ok()?)))
    }

    fn hold(&self, problem: String) -> Hold {
        Hold::Quorum { healthy: self.healthy(), members: self.members(), problem }
    }

    fn faults(&self, excused: Option<&NodeName>) -> Vec<String> {
        let faults = self.expected.iter().filter_map(|(name, answer)| Some((*name, answer.as_ref().err()?)));
        let counted = faults.filter(|(name, fault)| !(fault.admitted && excused == Some(name)));
        counted.map(|(name, fault)| format!("{name} {}", fault.text)).collect()
    }

    /// Whether most of the voters that etcd itself lists are healthy and follow one leader.
    pub fn has_quorum(&self) -> Result<(), Hold> {
        // One may have been removed by hand. If more seem to be, it is those who answer that are astray.
        let dropped = self.expected.keys().any(|node| self.has_dropped(node));
        let members = self.members() - usize::from(dropped);
        let backed = self.views().any(|(_, seen)| {
            let voters = seen.members.values().filter(|member| !member.learner).count();
            let agreeing = self.views().filter(|(_, other)| other.leader == seen.leader).count();
            seen.leader.is_some() && agreeing > voters.max(members) / 2
        });
        if backed || self.without_etcd.is_some() {
            return Ok(());
        }
        let faults = self.faults(None);
        Err(self.hold(if faults.is_empty() {
            "no leader has a majority".to_owned()
        } else {
            faults.join("; ")
        }))
    }

    /// Whether nothing at all is amiss. The member that is `leaving` may be out already, if it says so.
    pub fn is_sound(&self, leaving: Option<&NodeName>) -> Result<(), Hold> {
        if let Some(missed) = &self.without_etcd {
            let other = missed.iter().find(|name| Some(**name) != leaving);
            return other.map_or(Ok(()), |name| {
                Err(Hold::Busy { node: (*name).clone(), doing: "a control plane that does not answer" })
            });
        }
        let faults = self.faults(leaving);
        if !faults.is_empty() {
            return Err(self.hold(faults.join("; ")));
        }
        if self.expected.is_empty() {
            return Err(self.hold("no control plane has joined".to_owned()));
        }
        self.disagreement().map_or(Ok(()), |problem| Err(self.hold(problem)))
    }

    fn disagreement(&self) -> Option<String> {
        let (first_name, first) = self.views().next()?;
        for (name, seen) in self.views() {
            if let Some(alarm) = seen.alarms.first() {
                return Some(format!("{name} reports the alarm {alarm}; mend its cause, then disarm it"));
            }
            if seen.members != first.members {
                return Some(format!("{first_name} and {name} list different members"));
            }
            if seen.members.get(&seen.id).is_none_or(|own| own.name != name.as_str()) {
                return Some(format!("{name} is not in its own list of members"));
            }
            if seen.leader.is_none() {
                return Some(format!("{name} sees no leader"));
            }
            if seen.leader != first.leader {
                return Some(format!("{first_name} and {name} name different leaders"));
            }
        }
        self.membership_problem(first)
    }

    fn membership_problem(&self, seen: &EtcdView) -> Option<String> {
        for (id, member) in &seen.members {
            let name = &member.name;
            if name.is_empty() {
                return Some(format!("member {id} was added and never started"));
            }
            if member.learner {
                return Some(format!("{name} is still a learner"));
            }
            if !self.expected.keys().any(|expected| expected.as_str() == name) {
                return Some(format!(
                    "it has a member {name}, which is no joined control plane of the manifest; list it there, or stop it and remove the member"
                ));
            }
        }
        let listings =
            |name: &NodeName| seen.members.values().filter(|member| member.name == name.as_str()).count();
        let odd = self.expected.keys().find(|name| listings(name) != 1)?;
        Some(match listings(odd) {
            0 => format!("it no longer lists {odd}; raise that node's generation to rebuild it"),
            times => format!("it lists {odd} {times} times"),
        })
    }
}

fn listing(seen: &EtcdView, node: &NodeName) -> Option<MemberId> {
    seen.members.iter().find(|(_, member)| member.name == node.as_str()).map(|(id, _)| *id)
}

fn ask<'a>(view: &View<'a>, node: &Node) -> Result<&'a EtcdView, Fault> {
    let fault = |text: &str, admitted| Err(Fault { text: text.to_owned(), admitted });
    match (view.system(node), view.guest(node)) {
        (Some(system), _) => match &system.etcd {
            Fact::Present(Etcd::Healthy(_)) if system.stage == Stage::Leaving => {
                fault("is going down", false)
            }
            Fact::Present(Etcd::Healthy(seen)) => Ok(seen),
            Fact::Present(Etcd::Empty) | Fact::Absent => fault("has not started its etcd", true),
            Fact::Present(Etcd::NotRunning(how) | Etcd::Unhealthy(how)) => {
                fault(&format!("has an unhealthy etcd: {how}"), true)
            }
            Fact::Unknown(cause) => fault(&format!("gives no answer about its etcd: {cause}"), false),
        },
        (None, Fact::Absent) if view.machine(node).is_absent() => fault("has no VM", false),
        (None, Fact::Absent) => fault("is stopped", false),
        (None, Fact::Present(Guest::Unconfigured { .. })) => fault("has lost its config", false),
        (None, Fact::Present(Guest::Faulty(why))) => fault(&format!("cannot be asked: {why}"), false),
        (None, _) => fault(&format!("does not answer on {}", view.api(node)), false),
    }
}
