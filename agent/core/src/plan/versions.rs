//! From the versions that a cluster runs to those in its manifest, one minor at a time.
//!
//! Every state on the way is inside the compatibility table. Talos goes first wherever it can.

use super::{Flow, Hold, Next, Planner};
use crate::desired::{NodeState, Role};
use crate::record::Hop;
use crate::render::talos::{Component, Components};
use crate::roster::Node;
use crate::version::{Minor, Version, kubernetes_range};

/// The patch for a Kubernetes minor on the way, unless `kubernetes.via` names one: the newest that a release of
/// Talos has had as its default.
const KUBERNETES_PATCHES: [Version; 11] = [
    Version::new(1, 26, 3),
    Version::new(1, 27, 4),
    Version::new(1, 28, 3),
    Version::new(1, 29, 7),
    Version::new(1, 30, 5),
    Version::new(1, 31, 4),
    Version::new(1, 32, 4),
    Version::new(1, 33, 6),
    Version::new(1, 34, 1),
    Version::new(1, 35, 4),
    Version::new(1, 36, 3),
];

/// What the nodes are heading for just now.
pub(super) struct Goal {
    /// The first hop of the path, or the manifest's versions when there is none.
    pub hop: Hop,
    /// The Kubernetes component whose turn it is. Those after it stay as they are.
    pub stage: Option<Component>,
    /// The oldest Kubernetes that anything runs.
    floor: Version,
    pub path: Vec<Hop>,
    /// Why no version may change.
    pub blocked: Option<Next>,
}

impl Goal {
    /// What a node that joins now gets: nothing newer than the API servers, and nothing that it must redo.
    pub fn components_for_newcomer(&self) -> Components {
        let waiting =
            Component::ALL.into_iter().filter(|component| self.stage.is_some_and(|stage| *component > stage));
        waiting.fold(Components::all(self.hop.kubernetes), |all, component| all.with(component, self.floor))
    }
}

pub(super) fn destination(planner: &Planner) -> Hop {
    Hop { os: planner.cluster.distribution.os(), kubernetes: planner.cluster.kubernetes.version }
}

pub(super) fn goal(planner: &Planner) -> Goal {
    let end = destination(planner);
    let members: Vec<&Node> = planner.roster.iter().filter(|node| takes_part(planner, node)).collect();
    let systems: Vec<Version> = members.iter().filter_map(|node| os_of(planner, node)).collect();
    let components =
        |component| members.iter().filter_map(move |node| kubernetes_of(planner, node, component));
    let kubernetes: Vec<Version> = Component::ALL.into_iter().flat_map(components).collect();
    let oldest = |versions: &[Version], end: Version| versions.iter().copied().fold(end, Version::min);
    let start = Hop { os: oldest(&systems, end.os), kubernetes: oldest(&kubernetes, end.kubernetes) };

    let (path, blocked) =
        match is_forward(planner, end).and_then(|()| path(planner, start, &systems, &kubernetes)) {
            Ok(path) => (path, None),
            Err(next) => (Vec::new(), Some(next)),
        };
    let hop = path.first().copied().unwrap_or(if blocked.is_some() { start } else { end });
    let is_its_turn = |component: &Component| {
        components(*component).any(|version| must_move(version, hop.kubernetes, end.kubernetes))
    };
    let stage = Component::ALL.into_iter().find(is_its_turn).filter(|_| blocked.is_none());
    Goal { hop, stage, floor: start.kubernetes, path, blocked }
}

/// Refuses a step back for the cluster as a whole, so that no new or rebuilt node takes it and makes it look begun.
fn is_forward(planner: &Planner, end: Hop) -> Flow<()> {
    let judge = |what, version_of: &dyn Fn(&Node) -> Option<Version>, to: Version| {
        let control_planes = planner.nodes(Role::ControlPlane).filter(|node| takes_part(planner, node));
        match control_planes.filter_map(version_of).max().filter(|from| from.line() > to.line()) {
            Some(from) => step_is_small(what, from, to, is_undo(planner, version_of, to, from)),
            None => Ok(()),
        }
    };
    judge("Talos", &|node| os_of(planner, node), end.os)?;
    Ok(judge("Kubernetes", &|node| kubernetes_of(planner, node, Component::ApiServer), end.kubernetes)?)
}

/// A node that is off on purpose, or on its way out, holds nobody back.
fn takes_part(planner: &Planner, node: &Node) -> bool {
    node.is_in(NodeState::Present)
        && planner.has_joined(node)
        && !planner.is_parked(node)
        && !planner.is_deleted(node)
}

/// On the way any patch of the hop's minor will do. At the end only the manifest's version does.
pub(super) fn must_move(version: Version, hop: Version, end: Version) -> bool {
    if hop == end { version != end } else { version.line() < hop.line() }
}

/// The Talos that a node runs, or ran when it last answered. One that a person has taken past the manifest counts
/// as having the manifest's, until that changes.
pub(super) fn os_of(planner: &Planner, node: &Node) -> Option<Version> {
    let (applied, end) = (planner.mark(node)?.applied.os.version, destination(planner).os);
    let running = planner.system(node).map_or(applied, |system| system.version);
    Some(if running > end && applied == end { end } else { running })
}

/// As [`os_of`]. `None` also where the node's role lacks the component.
pub(super) fn kubernetes_of(planner: &Planner, node: &Node, component: Component) -> Option<Version> {
    let (applied, end) = (planner.mark(node)?.applied.kubernetes, destination(planner).kubernetes);
    let running = match planner.system(node) {
        Some(system) => system.config.version_of(component)?,
        None if node.role == Role::ControlPlane || component == Component::Kubelet => applied,
        None => return None,
    };
    Some(if running > end && applied == end { end } else { running })
}

fn path(planner: &Planner, start: Hop, systems: &[Version], kubernetes: &[Version]) -> Flow<Vec<Hop>> {
    let end = destination(planner);
    if systems.iter().all(|version| *version == end.os)
        && kubernetes.iter().all(|version| *version == end.kubernetes)
    {
        return Ok(Vec::new());
    }
    // A hop that a new commit has interrupted leaves some nodes ahead of the rest, and they must fit too.
    let newest = |versions: &[Version], at: Version| versions.iter().copied().fold(at, Version::max).line();
    let (mut at, mut hops) = (start, Vec::new());
    let fits = |os: &Version| go_together(os.line(), end.kubernetes.line());
    if corrects_kubernetes(planner, start) && systems.iter().all(fits) {
        at.kubernetes = end.kubernetes;
        hops.push(at);
    }
    if at.os.line() == end.os.line() && systems.iter().any(|version| *version != end.os) {
        at.os = end.os;
        hops.push(at);
    }
    while at.os.line() < end.os.line() || at.kubernetes.line() < end.kubernetes.line() {
        let (next_os, next_kubernetes) = (at.os.line().next(), at.kubernetes.line().next());
        let running = [at.kubernetes.line(), newest(kubernetes, at.kubernetes)];
        let ahead = if hops.is_empty() { newest(systems, at.os) } else { at.os.line() };
        if at.os.line() < end.os.line() && running.iter().all(|minor| go_together(next_os, *minor)) {
            at.os = os_patch(planner, next_os, end.os)?;
        } else if at.kubernetes.line() < end.kubernetes.line()
            && [at.os.line(), ahead].iter().all(|os| go_together(*os, next_kubernetes))
        {
            at.kubernetes = kubernetes_patch(planner, next_kubernetes, end.kubernetes)?;
        } else {
            let problem = format!(
                "no path leads from Talos {} with Kubernetes {} to Talos {} with Kubernetes {} inside the compatibility \
                 table; ask for versions in between first",
                at.os, at.kubernetes, end.os, end.kubernetes
            );
            return Err(Hold::Version { problem }.into());
        }
        hops.push(at);
    }
    if at != end || hops.is_empty() {
        hops.push(end);
    }
    Ok(hops)
}

/// Whether a turn has gone wrong on a Kubernetes that the manifest has since replaced by another patch. That goes before
/// Talos, since no turn of that node could end without it.
fn corrects_kubernetes(planner: &Planner, start: Hop) -> bool {
    let end = destination(planner);
    let is_replaced = |version: Version| {
        version.line() == end.kubernetes.line() && version != end.kubernetes && version != start.kubernetes
    };
    let is_broken = |node: &&Node| planner.operation(node).is_some_and(|it| it.has_gone_wrong(planner.now));
    let mut broken = planner.roster.iter().filter(is_broken).filter_map(|node| planner.system(node));
    start.os != end.os
        && start.kubernetes != end.kubernetes
        && end.kubernetes.line() <= start.kubernetes.line().next()
        && broken.any(|system| {
            Component::ALL.into_iter().filter_map(|it| system.config.version_of(it)).any(is_replaced)
        })
}

/// A Talos newer than the table is taken on trust, with the manifest's warning. A cloud image runs any.
fn go_together(os: Minor, kubernetes: Minor) -> bool {
    kubernetes_range(os).is_none_or(|range| range.contains(&kubernetes))
}

fn pinned<'a>(planner: &Planner<'a>) -> impl Iterator<Item = &'a Hop> + use<'a> {
    planner.record.into_iter().flat_map(|record| &record.path)
}

fn os_patch(planner: &Planner, minor: Minor, end: Version) -> Flow<Version> {
    let via = planner.cluster.distribution.talos().into_iter().flat_map(|talos| talos.via.iter().copied());
    let known = [end].into_iter().chain(via).chain(pinned(planner).map(|hop| hop.os));
    if let Some(version) = known.into_iter().find(|version| version.line() == minor) {
        return Ok(version);
    }
    let newest = planner.ask_versions()?.iter().filter(|version| version.line() == minor).max();
    let problem =
        || format!("the Image Factory has no Talos {minor}, which lies on the way; name one in talos.via");
    newest.copied().ok_or_else(|| Hold::Image { problem: problem() }.into())
}

fn kubernetes_patch(planner: &Planner, minor: Minor, end: Version) -> Result<Version, Hold> {
    let named = [end].into_iter().chain(planner.cluster.kubernetes.via.iter().copied());
    // Which releases of RKE2 exist is nothing that we could know.
    let ours = KUBERNETES_PATCHES
        .into_iter()
        .chain([Version::new(minor.major, minor.minor, 0)])
        .filter(|_| end.rke2.is_none());
    let mut known = named.chain(pinned(planner).map(|hop| hop.kubernetes)).chain(ours);
    let problem =
        || format!("Kubernetes moves one minor at a time; name a release of {minor} in kubernetes.via");
    known.find(|version| version.line() == minor).ok_or_else(|| Hold::Version { problem: problem() })
}

fn refuse(problem: String) -> Result<(), Hold> {
    Err(Hold::Version { problem })
}

/// Whether a node may get a boot disk with this Talos.
pub(super) fn may_install(planner: &Planner, version: Version) -> Result<(), Hold> {
    match planner.record.and_then(|record| record.contract).filter(|contract| *contract > version.line()) {
        Some(contract) => refuse(format!(
            "Talos {version} cannot read this cluster's machine configs, whose contract is {contract}; ask for {contract} or later"
        )),
        None => Ok(()),
    }
}

/// Whether some control plane has yet to leave `minor`, so that going back to it only undoes the current hop.
pub(super) fn is_undo(
    planner: &Planner,
    version_of: impl Fn(&Node) -> Option<Version>,
    to: Version,
    from: Version,
) -> bool {
    let is_still_there =
        |version: Version| if from.line() == to.line() { version == to } else { version.line() == to.line() };
    from > to
        && from.line() <= to.line().next()
        && planner
            .nodes(Role::ControlPlane)
            .filter(|node| takes_part(planner, node))
            .filter_map(version_of)
            .any(is_still_there)
}

/// Whether `node` may move to the goal's Talos.
pub(super) fn os_may_move(planner: &Planner, node: &Node) -> Result<(), Hold> {
    let to = planner.goal().hop.os;
    let Some(from) = os_of(planner, node) else { return Ok(()) };
    step_is_small("Talos", from, to, is_undo(planner, |other| os_of(planner, other), to, from))?;
    may_install(planner, to)?;
    let mut running =
        Component::ALL.into_iter().filter_map(|component| kubernetes_of(planner, node, component));
    match running.find(|kubernetes| !go_together(to.line(), kubernetes.line())) {
        Some(kubernetes) => {
            refuse(format!("Talos {to} does not run this node's Kubernetes {kubernetes}; {REBUILD}"))
        }
        None => Ok(()),
    }
}

/// Whether `node` may move a component to the goal's Kubernetes.
pub(super) fn kubernetes_may_move(planner: &Planner, node: &Node, component: Component) -> Flow<()> {
    let to = planner.goal().hop.kubernetes;
    let Some(from) = kubernetes_of(planner, node, component) else { return Ok(()) };
    let api_server = |other: &Node| kubernetes_of(planner, other, Component::ApiServer);
    // Nothing may be newer than an API server, and an orphan's or an external node's is not ours to upgrade.
    let is_behind = |other: &&Node| {
        let running = planner.system(other).and_then(|system| system.config.version_of(Component::ApiServer));
        !takes_part(planner, other)
            && planner.has_joined(other)
            && running.is_some_and(|version| version.line() < to.line())
    };
    if let Some(other) = planner
        .nodes(Role::ControlPlane)
        .find(is_behind)
        .filter(|_| component != Component::ApiServer && to > from)
    {
        if planner.is_to_be_removed(other) {
            return Err(Next::after(&other.name));
        }
        refuse(format!(
            "the API server of {} is older than Kubernetes {}; upgrade it by hand, or remove it",
            other.name,
            to.line()
        ))?;
    }
    Ok(step_is_small("Kubernetes", from, to, is_undo(planner, api_server, to, from))?)
}

const REBUILD: &str = "raise the node's generation to rebuild it at the cluster's versions";

fn step_is_small(what: &str, from: Version, to: Version, undoes: bool) -> Result<(), Hold> {
    let (from, to) = (from.line(), to.line());
    // Once every control plane has run a newer minor, its data may be in a form that the older cannot read.
    if from > to && !undoes {
        refuse(format!(
            "going back from {what} {from} to {to} is refused, because every control plane has moved and their data \
             may not follow; ask for a {from} version again"
        ))
    } else if to > from.next() {
        refuse(format!(
            "this node has {what} {from}, more than one minor behind the cluster's {to}; {REBUILD}"
        ))
    } else {
        Ok(())
    }
}
