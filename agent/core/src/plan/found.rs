//! What a cluster needs before any node of it is made or changed: its secrets and its record, pushed.

use super::{
    Action, Change, Flow, Hold, Next, Planner, Step, adopt, decided, distribution, rancher, sealed, site,
    takeover,
};
use crate::desired::NodeState;
use crate::observed::{Fact, Machine};
use crate::record::Record;

pub(super) const NEW_CLUSTER: &str = "build a new cluster beside this one";

/// The step that all new work waits for, if there is one.
pub(super) fn step(planner: &Planner, record: &Fact<Record>) -> Option<Step> {
    if planner.desired.frozen {
        return Some(Step::of_cluster([], planner.why_frozen().into()));
    }
    if let Err(hold) = is_readable(planner, record) {
        return Some(Step::of_cluster([], hold.into()));
    }
    let problem = record
        .present()
        .ok_or_else(|| lost(planner, "record.yaml"))
        .and_then(|record| is_in_order(planner, record));
    match problem.err()? {
        _ if nothing_is_built(planner)
            && planner.record.is_none_or(|record| record.owner == planner.desired.owner) =>
        {
            let is_taken_over = stranger(planner).is_ok_and(|vm| vm.is_some());
            let change = if is_taken_over { Change::TakeOver } else { Change::Found };
            let secrets = planner.observed.secrets.is_absent().then_some(change);
            let declare = planner.cluster.distribution.upstream().cloned().map(Change::Declare);
            Some(Step::of_cluster(secrets.into_iter().chain(declare), decided(found(planner))))
        }
        hold => Some(Step::of_cluster([], hold.into())),
    }
}

fn is_readable(planner: &Planner, record: &Fact<Record>) -> Result<(), Hold> {
    record_is_readable(record)?;
    if let Fact::Unknown(cause) = &planner.observed.secrets {
        return Err(Hold::Secrets { problem: format!("the cluster's secrets cannot be read: {cause}") });
    }
    sealed::brought_secrets_fit(planner)?;
    planner.site_is_quorate()
}

pub(super) fn record_is_readable(record: &Fact<Record>) -> Result<(), Hold> {
    match record {
        Fact::Unknown(cause) => {
            Err(Hold::Secrets { problem: format!("the cluster's record cannot be read: {cause}") })
        }
        Fact::Present(_) | Fact::Absent => Ok(()),
    }
}

/// Whether no VM is known to depend on the secrets and the record. [`found`] demands proof of it.
fn nothing_is_built(planner: &Planner) -> bool {
    planner.record.is_none_or(|record| record.nodes.is_empty() && !record.bootstrapped)
        && planner.roster.iter().all(|node| planner.mark(node).is_none())
}

fn is_in_order(planner: &Planner, record: &Record) -> Result<(), Hold> {
    is_this_agents(planner, record)?;
    unchanged(
        "distribution",
        &record.distribution,
        Some(&planner.cluster.distribution.flavour()),
        NEW_CLUSTER,
    )?;
    let [pinned, asked] = [record.upstream.as_ref(), planner.cluster.distribution.upstream()]
        .map(|upstream| upstream.map_or("none", |name| name.as_str()));
    unchanged("rancher.upstream", &pinned, Some(&asked), NEW_CLUSTER)?;
    let Some(secrets) = planner.observed.secrets.present() else { return Err(lost(planner, "secrets.age")) };
    let (ca, cluster) = (secrets.fingerprint(), planner.cluster);
    if let Some(mark) = planner.roster.iter().filter_map(|node| planner.mark(node)).find(|mark| mark.ca != ca)
    {
        let problem = format!(
            "VM {} was built with other secrets than clusters/{}/secrets.age holds; restore that file from the \
             status branch's history",
            mark.vmid, cluster.name
        );
        return Err(Hold::Secrets { problem });
    }
    // A first attempt that built nothing must not leave its contract to the version that replaces it.
    let contract = if nothing_is_built(planner) {
        distribution::contract(cluster)
    } else {
        cluster.distribution.talos().and_then(|talos| talos.contract)
    };
    record
        .contract
        .iter()
        .try_for_each(|pinned| unchanged("talos.contract", pinned, contract.as_ref(), NEW_CLUSTER))?;
    match record
        .endpoint
        .as_ref()
        .filter(|_| is_endpoint_pinned(planner, record) && !cluster.kubernetes.endpoint_is_default)
    {
        Some(pinned) => {
            unchanged("kubernetes.endpoint", pinned, cluster.kubernetes.endpoint.as_ref(), NEW_CLUSTER)
        }
        None => Ok(()),
    }
}

pub(super) fn is_this_agents(planner: &Planner, record: &Record) -> Result<(), Hold> {
    unchanged(
        "the agent's name",
        &record.owner,
        Some(&planner.desired.owner),
        "leave this cluster to that agent",
    )?;
    unchanged("site", &record.site, Some(&planner.cluster.site), NEW_CLUSTER)?;
    // In another namespace every VM would seem to have been deleted.
    record.namespace.iter().try_for_each(|pinned| {
        unchanged("the site's namespace", pinned, site::namespace(planner).as_ref(), NEW_CLUSTER)
    })
}

/// Until a bootstrap is intended no certificate or token names the endpoint, and a mistake can be put right.
pub(super) fn is_endpoint_pinned(planner: &Planner, record: &Record) -> bool {
    record.bootstrap.is_some() || planner.is_bootstrapped()
}

pub(super) fn unchanged<T: PartialEq + ToString>(
    field: &str,
    was: &T,
    now: Option<&T>,
    way_out: &'static str,
) -> Result<(), Hold> {
    match now.filter(|now| *now != was) {
        Some(now) => Err(Hold::Immutable {
            field: field.to_owned(),
            was: was.to_string(),
            now: now.to_string(),
            way_out,
        }),
        None => Ok(()),
    }
}

pub(super) fn lost(planner: &Planner, file: &str) -> Hold {
    let problem = format!(
        "clusters/{}/{file} is missing from the status branch although the cluster has been built, and a new one \
         would not fit its nodes; restore it from that branch's history or from a clone. If git.statusBranch has \
         changed, run once with the old one and change it again, keeping stateDir, and the files move along",
        planner.cluster.name
    );
    Hold::Secrets { problem }
}

/// A VM that the manifest asks us to adopt, if there is one. Any other that is in a node's place holds.
fn stranger<'a>(planner: &Planner<'a>) -> Result<Option<&'a Machine>, Hold> {
    let mut stranger = None;
    let wanted = planner.roster.iter().filter(|node| node.is_in(NodeState::Present));
    for node in wanted.filter(|node| !planner.machine(node).is_absent()) {
        match planner.ours(node) {
            Err(hold) if adopt::is_asked(planner, node, &hold) => stranger = planner.machine(node).present(),
            ours => drop(ours?),
        }
    }
    Ok(stranger)
}

/// Founds the cluster once every node of it could be created, so that a mistake leaves nothing to clean up.
fn found(planner: &Planner) -> Flow<Next> {
    let stranger = stranger(planner)?;
    stranger.map_or(Ok(()), |vm| takeover::may_begin(planner, vm))?;
    let new = planner
        .roster
        .iter()
        .filter(|node| node.is_in(NodeState::Present) && planner.machine(node).is_absent());
    let checks: Vec<_> = new.filter_map(|node| Some(site::can_create(planner, node.spec?))).collect();
    checks.into_iter().collect::<Flow<Vec<_>>>()?;
    // A first attempt's record may name another upstream, and then that one was asked.
    if planner.upstream() == planner.cluster.distribution.upstream() {
        rancher::is_open(planner)?;
    }
    let record = record(planner, stranger.is_some())?;
    Ok(Action::Found { record, generate_secrets: planner.observed.secrets.is_absent() }.into())
}

pub(super) fn record(planner: &Planner, bootstrapped: bool) -> Flow<Record> {
    let cluster = planner.cluster;
    Ok(Record {
        owner: planner.desired.owner.clone(),
        site: cluster.site.clone(),
        namespace: site::namespace(planner),
        founded: planner.now,
        distribution: cluster.distribution.flavour(),
        upstream: cluster.distribution.upstream().cloned(),
        contract: distribution::contract(cluster),
        endpoint: cluster.kubernetes.endpoint.clone(),
        revision: planner.desired.revision.clone(),
        source: cluster.source.clone(),
        placements: site::placements(planner)?,
        images: planner.record.map(|record| record.images.clone()).unwrap_or_default(),
        forced: false,
        bootstrap: None,
        bootstrapped,
        nodes: Default::default(),
        doomed: Default::default(),
        manifests: None,
        path: Vec::new(),
        rollout: None,
        soaks: Vec::new(),
        incident: None,
        recovery: None,
        addons: false,
        outside: planner.record.map(|record| record.outside.clone()).unwrap_or_default(),
    })
}
