//! How a VM of ours, and the node in it, differ from the manifest at the current hop.

use std::collections::BTreeSet;
use std::time::Duration;

use super::site::{self, Drift};
use super::versions::{self, must_move};
use super::{Flow, Next, Planner, digest, distribution, labels, later, seed, talos, verify};
use crate::desired::{self, Placement, Role, Taint, TaintEffect};
use crate::gate::Purpose;
use crate::ids::HostName;
use crate::mark::{Applied, Mark};
use crate::observed::{Os, Stage, System};
use crate::record::Deed;
use crate::render::NodeConfig;
use crate::render::talos::{Component, Components};
use crate::roster::Node;
use crate::view::Ours;

/// RKE2 renews a certificate as it starts, if under 90 days are left (120 since 2025). This leaves two months for a
/// window to open.
const RENEW_WITHIN: Duration = Duration::from_hours(60 * 24);

/// Only `fate` can be set for a node that is gone from the manifest.
#[derive(Default)]
pub(super) struct Diff {
    pub fate: Option<Fate>,
    /// It is to be switched off.
    pub park: bool,
    pub migrate: Option<HostName>,
    pub vm: Option<Drift>,
    /// By our own ID for the schematic. The factory has yet to be asked.
    pub os: Option<Os>,
    pub config: Option<ConfigDiff>,
    /// Why the config that the node should have cannot be made.
    pub unrenderable: Option<Next>,
    /// To add, and to remove.
    pub taints: (Vec<Taint>, Vec<Taint>),
    /// The node is to get a taint that throws pods off it, whatever their budgets say.
    pub evicts: bool,
    pub labels: labels::Changes,
    /// Its certificates run out soon.
    pub renew: bool,
}

#[derive(PartialEq)]
pub(super) enum Fate {
    /// And why.
    Replace(String),
    Remove,
}

pub(super) struct ConfigDiff {
    pub wanted: NodeConfig,
    /// The Kubernetes component that it moves to the hop's version.
    pub component: Option<Component>,
    /// The other keys that it changes.
    pub keys: Vec<String>,
}

impl ConfigDiff {
    pub fn needs_reboot(&self) -> bool {
        self.keys.iter().any(|key| self.wanted.needs_restart(key))
            || self.component.is_some() && self.wanted.restarts_to_upgrade()
    }
}

impl Diff {
    /// Whether it takes the site to stop and start the VM.
    pub fn needs_power_cycle(&self) -> bool {
        self.park || self.migrate.is_some() || self.vm.as_ref().is_some_and(Drift::needs_power_cycle)
    }

    pub fn needs_restart(&self) -> bool {
        self.needs_power_cycle()
            || self.renew
            || self.os.is_some()
            || self.config.as_ref().is_some_and(ConfigDiff::needs_reboot)
    }

    pub fn needs_turn(&self) -> bool {
        self.fate.is_some()
            || self.needs_restart()
            || self.config.is_some()
            || self.taints != Default::default()
    }

    pub fn deed(&self) -> Option<Deed> {
        Some(match self.fate {
            Some(Fate::Remove) => Deed::Remove,
            Some(Fate::Replace(_)) => Deed::Replace,
            None if self.park => Deed::Stop,
            None if self.os.is_some() => Deed::Os,
            None if self.needs_turn() => Deed::Change,
            None => return None,
        })
    }
}

pub(super) fn of(planner: &Planner, node: &Node, ours: Ours) -> Diff {
    let Ours { machine, mark } = ours;
    if planner.is_to_be_removed(node) {
        return Diff { fate: Some(Fate::Remove), ..Diff::default() };
    }
    let park = planner.is_wanted_off(node) && !planner.is_off(node);
    let Some(spec) = node.spec else { return Diff { park, ..Diff::default() } };
    let vm = site::drift(planner, node, spec, ours);
    let migrate = match &spec.placement {
        Placement::Host(host) if *host != machine.host && mark.applied.host.as_ref() != Some(host) => {
            Some(host.clone())
        }
        _ => None,
    };
    // Everything else waits until the node is wanted on again.
    if planner.is_wanted_off(node) {
        return Diff { park, migrate, vm, ..Diff::default() };
    }
    let os = os(planner, node, spec, mark);
    if let Some(why) = reason_to_replace(planner, node, spec, mark, os.is_some()) {
        return Diff { fate: Some(Fate::Replace(why)), migrate, vm, ..Diff::default() };
    }
    let zone = migrate.as_ref().unwrap_or(&machine.host);
    let config =
        planner.system(node).map(|system| config(planner, node, spec, system, mark, zone)).transpose();
    let (config, unrenderable) =
        config.map_or_else(|next| (None, Some(next)), |config| (config.flatten(), None));
    let is_new =
        |taint: &Taint| planner.kubernetes_node(node).is_some_and(|seen| !seen.taints.contains(taint));
    let evicts = spec.taints.iter().any(|taint| taint.effect == TaintEffect::NoExecute && is_new(taint));
    Diff {
        fate: None,
        park,
        migrate,
        vm,
        os,
        config,
        unrenderable,
        taints: taints(planner, node, spec, mark),
        evicts,
        labels: labels::changes(planner, node, spec, ours),
        renew: planner
            .system(node)
            .and_then(|system| system.expires)
            .is_some_and(|at| at < later(planner.now, RENEW_WITHIN)),
    }
}

/// An image from no factory counts as having the schematic that we last gave the node.
pub(super) fn running(planner: &Planner, node: &Node, mark: &Mark) -> Os {
    let applied = mark.applied.os.clone();
    let Some(system) = planner.system(node) else { return applied };
    Os {
        version: system.version,
        schematic: system.schematic.clone().unwrap_or(applied.schematic),
        ..applied
    }
}

fn os(planner: &Planner, node: &Node, spec: &desired::Node, mark: &Mark) -> Option<Os> {
    let (hop, end, from) =
        (planner.goal().hop.os, versions::destination(planner).os, running(planner, node, mark));
    if planner.cluster.distribution.image().is_some() {
        // A cloud image is never upgraded in place.
        let to = distribution::nominal(planner, spec, hop);
        return (planner.cluster.rollout.replace && to != from).then_some(to);
    }
    let version = versions::os_of(planner, node)?;
    if from.version != version {
        planner.warn(format!(
            "{} was upgraded by hand to Talos {}, past the manifest's {end}, and is left so; raise talos.version",
            node.name, from.version
        ));
        return None;
    }
    let is_from_factory = planner.system(node).is_none_or(|system| system.schematic.is_some());
    let has_schematic = || hop != end || is_from_factory && talos::has_schematic(planner, spec, &from);
    let to = Os { secure_boot: from.secure_boot, ..distribution::nominal(planner, spec, hop) };
    (must_move(version, hop, end) || !has_schematic()).then_some(to)
}

fn reason_to_replace(
    planner: &Planner,
    node: &Node,
    spec: &desired::Node,
    mark: &Mark,
    new_os: bool,
) -> Option<String> {
    let (applied, replaces) = (&mark.applied, planner.cluster.rollout.replace);
    if node.role == Role::ControlPlane && planner.is_recovering() && planner.is_doomed(node) {
        Some("to recover".to_owned())
    } else if spec.generation > applied.generation {
        Some(format!("generation {} -> {}", applied.generation, spec.generation))
    } else if replaces && new_os {
        Some(planner.goal().hop.os.some().map_or("a new image".to_owned(), |os| format!("Talos {os}")))
    } else if replaces && applied.os.secure_boot != planner.cluster.distribution.secure_boot() {
        Some("Secure Boot".to_owned())
    } else {
        None
    }
}

/// What the node has of each component, or would get if it lacks one.
pub(super) fn components(planner: &Planner, system: &System) -> Components {
    system.config.components(planner.goal().components_for_newcomer())
}

fn config(
    planner: &Planner,
    node: &Node,
    spec: &desired::Node,
    system: &System,
    mark: &Mark,
    zone: &HostName,
) -> Flow<Option<ConfigDiff>> {
    let (goal, end) = (planner.goal(), versions::destination(planner));
    if !mark.joined && system.stage == Stage::Idle && !planner.has_etcd_data(node) && goal.blocked.is_none() {
        // It has run nothing yet, so it gets what a VM made today would.
        let wanted =
            distribution::config(planner, spec, &mark.applied.os, zone, goal.components_for_newcomer())?;
        let differs = |it: &Component| system.config.version_of(*it) != wanted.version_of(*it);
        let (component, keys) =
            (Component::ALL.into_iter().find(differs), system.config.differences(&wanted));
        return Ok((component.is_some() || !keys.is_empty()).then_some(ConfigDiff {
            wanted,
            component,
            keys,
        }));
    }

    // The manifest's patches may be written for the Talos at the end of the path, so they wait for it.
    let base = if goal.hop.os == end.os {
        distribution::config(planner, spec, &mark.applied.os, zone, components(planner, system))?
    } else {
        system.config.clone()
    };

    let is_behind = |component: &Component| {
        versions::kubernetes_of(planner, node, *component)
            .is_some_and(|version| must_move(version, goal.hop.kubernetes, end.kubernetes))
    };
    // A repair cannot tell which component is at fault, and no other node gets a turn until it has ended. So all
    // move at once that need no newer minor, which is the only step that must wait for the API servers.
    let is_repaired = goal.stage.is_some()
        && mark.operation.as_ref().is_some_and(|operation| operation.has_gone_wrong(planner.now))
        && verify::is_well(planner, node).is_err();
    let goes_along = |other: &Component| {
        is_repaired
            && is_behind(other)
            && base.version_of(*other).is_some_and(|it| it.line() >= goal.hop.kubernetes.line())
    };
    let component = goal.stage.filter(is_behind).or_else(|| Component::ALL.into_iter().find(goes_along));
    let component = component.filter(|_| !planner.is_managed());
    let keys = differences(planner, node, system, &base, component.is_some());
    let moved = Component::ALL.into_iter().filter(|other| Some(*other) == component || goes_along(other));
    let wanted = moved.fold(base.clone(), |config, other| config.with_version(other, goal.hop.kubernetes));
    Ok((component.is_some() || !keys.is_empty()).then_some(ConfigDiff { wanted, component, keys }))
}

/// An upgrade installs its release over whatever is there, so that needs no mention.
pub(super) fn differences(
    planner: &Planner,
    node: &Node,
    system: &System,
    wanted: &NodeConfig,
    upgrades: bool,
) -> Vec<String> {
    let installed = (system.is_half_upgraded && !upgrades).then(|| "the installed release".to_owned());
    planner.memo.differences(&node.name, &system.config, wanted).into_iter().chain(installed).collect()
}

fn taint_name(taint: &Taint) -> String {
    format!("{}:{:?}", taint.key, taint.effect)
}

/// Those that the node does not keep itself.
fn taints(planner: &Planner, node: &Node, spec: &desired::Node, mark: &Mark) -> (Vec<Taint>, Vec<Taint>) {
    let Some(seen) =
        planner.kubernetes_node(node).filter(|_| !distribution::keeps_own_taints(planner.cluster, spec))
    else {
        return Default::default();
    };
    let is_dropped = |taint: &&Taint| {
        mark.applied.taints.contains(&taint_name(taint))
            && !spec.taints.iter().any(|kept| taint_name(kept) == taint_name(taint))
    };
    let missing = spec.taints.iter().filter(|taint| !seen.taints.contains(taint));
    (missing.cloned().collect(), seen.taints.iter().filter(is_dropped).cloned().collect())
}

pub(super) fn applied_taints(planner: &Planner, spec: &desired::Node) -> BTreeSet<String> {
    spec.taints
        .iter()
        .filter(|_| !distribution::keeps_own_taints(planner.cluster, spec))
        .map(taint_name)
        .collect()
}

pub(super) fn applied_host(spec: &desired::Node) -> Option<HostName> {
    match &spec.placement {
        Placement::Host(host) => Some(host.clone()),
        Placement::FirstOn(_) | Placement::Any => None,
    }
}

/// What the mark should say was applied. Something is noted before it is set and forgotten after it is removed,
/// so that a crash never leaves anything of ours unaccounted for.
pub(super) fn applied(
    planner: &Planner,
    node: &Node,
    spec: &desired::Node,
    ours: Ours,
    diff: &Diff,
) -> Applied {
    let mark = ours.mark;
    let (mut applied, hop) = (mark.applied.clone(), planner.goal().hop);
    // What will not be set is not noted, so that a plan shows the hold and not a write of the mark.
    let will_be_set = || diff.fate.is_none() && site::has_devices(planner, node, diff).is_ok();
    if let Some(vm) = diff.vm.as_ref().filter(|_| will_be_set()) {
        applied.vm = vm.applied().clone();
    }
    if diff.migrate.is_none() {
        applied.host = applied_host(spec);
    }
    if !mark.joined && planner.is_off(node) {
        applied.seed = seed::applied(planner, spec).or(applied.seed);
    }
    if let Some(system) = planner.system(node).filter(|_| mark.joined) {
        if system.version == hop.os {
            applied.os = running(planner, node, mark);
        }
        if Component::ALL
            .into_iter()
            .filter_map(|component| system.config.version_of(component))
            .all(|it| it == hop.kubernetes)
        {
            applied.kubernetes = hop.kubernetes;
        }
        let is_tidy = diff.taints.1.is_empty()
            && planner.kubernetes_node(node).is_some()
            && !planner.is_wanted_off(node);
        let asked = applied_taints(planner, spec);
        applied.taints = if is_tidy { asked } else { &applied.taints | &asked };
        applied.labels = labels::applied(planner, node, spec, ours);
    }
    applied
}

/// A digest of all that the manifest asks of the node, and of nothing that was observed.
pub(super) fn target(planner: &Planner, node: &Node) -> String {
    let end = versions::destination(planner);
    let asked = node.spec.map(|spec| {
        let os = distribution::nominal(planner, spec, end.os);
        let zone = "anywhere".parse::<HostName>().ok();
        let config = zone.and_then(|zone| {
            distribution::config(planner, spec, &os, &zone, Components::all(end.kubernetes)).ok()
        });
        let (config, host) = (config.map(|config| config.digest()), applied_host(spec));
        format!(
            "{os:?} {} {config:?} {host:?} {:?} {} {}",
            site::outline(planner, spec, &os),
            spec.state,
            spec.generation,
            planner.cluster.rollout.replace
        )
    });
    digest(&format!("{asked:?} {} {}", planner.is_to_be_removed(node), planner.is_on_drained_host(node)))
}

pub(super) fn purpose(planner: &Planner, node: &Node, diff: &Diff) -> Purpose {
    let hop = planner.goal().hop;
    let component = diff.config.as_ref().and_then(|config| config.component);
    let is_behind = versions::os_of(planner, node).is_some_and(|version| version != hop.os);
    let os_from =
        versions::os_of(planner, node).filter(|_| is_behind && (diff.os.is_some() || diff.fate.is_some()));
    let kubernetes_from = component.and_then(|component| versions::kubernetes_of(planner, node, component));
    let api_server = |other: &Node| versions::kubernetes_of(planner, other, Component::ApiServer);
    let undoes = os_from.is_some_and(|from| {
        versions::is_undo(planner, |other| versions::os_of(planner, other), hop.os, from)
    }) || kubernetes_from
        .is_some_and(|from| versions::is_undo(planner, api_server, hop.kubernetes, from));
    let stays = diff.fate != Some(Fate::Remove);
    let advances = stays && (os_from.is_some() || kubernetes_from.is_some());
    Purpose {
        advances_to: advances.then(|| versions::destination(planner)),
        undoes: stays && undoes,
        parks: diff.park,
        stops: diff.needs_power_cycle() || diff.fate.is_some(),
        retires: diff.fate.is_some(),
    }
}
