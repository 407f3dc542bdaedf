//! `rollout.after`, and whether the order that it gives the clusters can be kept.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::cluster::Draft;
use super::field::Field;
use super::problem::{Complaint, Place, Read};
use super::scalars::{parse_duration, typed};
use super::suggest;
use crate::desired::After;
use crate::ids::ClusterName;

const MAX_ENTRIES: usize = 32;

/// A cluster that another waits for, and where it is named.
pub(super) type Awaited = (ClusterName, Place);

pub(super) fn read(field: &Field<'_>, awaited: &mut Vec<Awaited>) -> Vec<After> {
    let mut entry = |item: &Field<'_>| -> Read<After> {
        let (name, soak) = if item.is_map() {
            let section = item.section(&["cluster", "soak"]);
            (section.key("cluster"), section.key("soak").or(Duration::ZERO, parse_duration))
        } else {
            (item.clone(), Duration::ZERO)
        };
        let cluster: ClusterName = name.require(typed, "name the cluster that goes first")?;
        if awaited.iter().any(|(other, _)| *other == cluster) {
            return Err(name.refuse(format!("{cluster} is listed twice"), "keep one"));
        }
        awaited.push((cluster.clone(), name.place));
        Ok(After { cluster, soak })
    };
    field.items_up_to(MAX_ENTRIES, "clusters").iter().filter_map(|item| entry(item).ok()).collect()
}

type Graph<'d> = BTreeMap<&'d ClusterName, &'d [Awaited]>;

pub(super) fn report(drafts: &[Draft], knows_all: bool) {
    let graph: Graph<'_> =
        drafts.iter().filter_map(|draft| Some((draft.name.as_ref()?, &*draft.awaited))).collect();
    for draft in drafts {
        for (name, place) in draft.awaited.iter().filter(|(name, _)| knows_all && !graph.contains_key(name)) {
            if draft.report.has_room(place).is_err() {
                continue;
            }
            let others = graph.keys().filter(|other| Some(**other) != draft.name.as_ref());
            let remedy = match suggest::nearest(name.as_str(), others.map(|other| other.as_str())) {
                Some(near) => format!("write `{near}`, if that is what you meant"),
                None => "add its manifest, or remove this entry".to_owned(),
            };
            draft
                .report
                .add(place, Complaint::new(format!("the repository has no cluster named {name}"), remedy));
        }
        if let Some(name) = &draft.name
            && let Some(cycle) = cycle(name, &graph)
            && let Some((_, place)) = draft.awaited.iter().find(|(next, _)| cycle.first() == Some(&next))
        {
            let chain: Vec<&str> = cycle.iter().map(|name| name.as_str()).collect();
            let message = format!("{name} would wait for itself: {name} after {}", chain.join(" after "));
            draft.report.add(place, Complaint::new(message, "remove one of these entries"));
        }
    }
}

/// The shortest way from `start` back to it, which is its last step.
fn cycle<'d>(start: &'d ClusterName, graph: &Graph<'d>) -> Option<Vec<&'d ClusterName>> {
    let mut reached_from = BTreeMap::new();
    let mut queue = VecDeque::from([start]);
    while !reached_from.contains_key(start) {
        let name = queue.pop_front()?;
        for (next, _) in graph.get(name).copied().unwrap_or_default() {
            reached_from.entry(next).or_insert_with(|| {
                queue.push_back(next);
                name
            });
        }
    }
    let back = |name: &&'d ClusterName| reached_from.get(*name).copied().filter(|from| *from != start);
    let mut way: Vec<_> = std::iter::successors(Some(start), back).collect();
    way.reverse();
    Some(way)
}
