//! A node's differences from the manifest, as a plan lists them.

use std::collections::BTreeSet;

use super::diff::{self, Diff, Fate};
use super::{Change, Planner, distribution, talos, versions};
use crate::quorum::Census;
use crate::render::talos::Component;
use crate::roster::Node;
use crate::view::Ours;

/// Everything that will happen to the node on the whole way to the manifest, and how often it will boot.
pub(super) fn changes(planner: &Planner, node: &Node, ours: Ours, diff: &Diff) -> (Vec<Change>, usize) {
    let Ours { machine, mark } = ours;
    let mut changes = Vec::new();
    changes.extend(diff.fate.as_ref().map(|fate| match fate {
        Fate::Replace(why) => Change::Replace(why.clone()),
        Fate::Remove => Change::Remove,
    }));
    changes.extend(diff.park.then_some(Change::Stop));
    let Some(spec) = node.spec.filter(|_| diff.fate != Some(Fate::Remove)) else { return (changes, 0) };
    let is_wanted_on = !planner.is_wanted_off(node);
    changes.extend(
        (is_wanted_on && diff.fate.is_none() && (planner.is_off(node) || mark.parked))
            .then_some(Change::Start),
    );

    let (from, end) = (diff::running(planner, node, mark), versions::destination(planner));
    let is_behind = versions::os_of(planner, node).is_some_and(|version| version != end.os);
    let mut boots = 0;
    if is_wanted_on && (diff.os.is_some() || is_behind) {
        let census = Census::take(planner);
        let leader = census.members() > 1 && census.leader() == Some(&node.name);
        let stops: BTreeSet<_> = planner
            .goal()
            .path
            .iter()
            .map(|hop| hop.os)
            .filter(|os| os.line() > from.version.line())
            .collect();
        boots = stops.len().max(1);
        changes.push(Change::Upgrade {
            from: from.clone(),
            to: distribution::nominal(planner, spec, end.os),
            leader,
        });
    }
    let mut components = Component::ALL
        .into_iter()
        .rev()
        .filter_map(|component| versions::kubernetes_of(planner, node, component));
    let stale = components.find(|version| *version != end.kubernetes).filter(|_| is_wanted_on);
    changes.extend(stale.map(|from| Change::Kubernetes { from, to: end.kubernetes }));
    if let Some(from) = stale.filter(|_| distribution::restarts_to_upgrade(planner.cluster)) {
        boots = planner.goal().path.iter().filter(|hop| hop.kubernetes.line() > from.line()).count().max(1);
    }
    changes
        .extend(diff.migrate.iter().map(|to| Change::Migrate { from: machine.host.clone(), to: to.clone() }));
    changes.extend(diff.vm.iter().flat_map(|vm| vm.lines()).map(Change::Setting));
    // On the way the patches wait, and are announced all the same.
    let keys = planner.system(node).filter(|_| is_wanted_on && diff.fate.is_none()).and_then(|system| {
        let zone = diff.migrate.as_ref().unwrap_or(&machine.host);
        let wanted =
            distribution::config(planner, spec, &from, zone, diff::components(planner, system)).ok()?;
        Some(diff::differences(planner, node, system, &wanted, stale.is_some()))
    });
    let needs_restart =
        |key: &String| planner.system(node).is_some_and(|system| system.config.needs_restart(key));
    let reboots = diff.renew || keys.iter().flatten().any(needs_restart);
    changes.extend(keys.filter(|keys| !keys.is_empty()).map(Change::Config));
    changes.extend((diff.taints != Default::default()).then_some(Change::Taints));
    changes.extend((!diff.labels.is_empty()).then_some(Change::Labels));
    changes.extend(diff.renew.then_some(Change::Renew));

    let cycles = diff.needs_power_cycle() && is_wanted_on && !planner.is_off(node);
    // An older Talos reboots by itself when it upgrades, which leaves the VM's process, and so its hardware, as it was.
    let shares_a_boot = boots > 0 && from.version.some().is_none_or(talos::installs_without_reboot);
    let extra = cycles && !shares_a_boot || reboots && boots == 0;
    (changes, if diff.fate.is_some() { boots.max(1) } else { boots + usize::from(extra) })
}
