//! The load balancer that serves the VIP, and the pool that holds its address.

use super::{inventory, owner, removal, write};
use crate::cloud::Private;
use crate::desired::Balancer;
use crate::observed::Fact;
use crate::plan::hold::{some_of, span};
use crate::plan::remove::may_destroy;
use crate::plan::{Change, Flow, Hold, Next, Planner, Step, found, later};
use crate::quorum::Census;
use crate::render::harvester::{Kind, Object, Request, balancer};

pub fn step(planner: &Planner) -> Option<Step> {
    let (outcome, line) = match &planner.cluster.balancer {
        Some(wanted) => {
            let (address, ports) = (wanted.address.addr(), some_of(&Vec::from_iter(&wanted.ports)));
            (serve(planner, wanted), format!("a load balancer at {address} for the ports {ports}"))
        }
        // What cannot be read is no change, where none is wanted.
        None => {
            let outcome =
                remove(planner).err().filter(|next| !matches!(next, Next::Held(Hold::Unknown { .. })));
            (outcome.map_or(Ok(()), Err), "remove the load balancer".to_owned())
        }
    };
    let next = outcome.err()?;
    let is_unread = matches!(next, Next::Held(Hold::Unknown { .. }));
    Some(Step::of_cluster((!is_unread).then_some(Change::Setting(line)), next))
}

fn read(kind: Kind, fact: &Fact<Object>) -> Result<Option<&Object>, Hold> {
    match fact {
        Fact::Unknown(cause) => Err(Hold::unknown(format!("the state of the VIP's {kind}"), cause)),
        known => Ok(known.present()),
    }
}

fn serve(planner: &Planner, wanted: &Balancer) -> Flow<()> {
    let (owner, inventory, vip) = (owner(planner), inventory(planner)?, wanted.address.addr());
    let (live, pool) = (read(Kind::Balancer, &inventory.balancer)?, read(Kind::Pool, &inventory.pool)?);
    for (kind, object) in [(Kind::Balancer, live), (Kind::Pool, pool)] {
        if let Some(other) = object.filter(|object| !owner.owns(object)) {
            let problem = format!(
                "the {kind} {} is not ours, and is left alone; delete it, since the VIP needs that name",
                other.name()
            );
            return Err(Hold::Site { problem }.into());
        }
    }
    let create = |kind: Kind, object| {
        Err(write(format!("create the {kind} for {vip}"), Request::Create { kind, object: Private(object) })
            .into())
    };
    let Some(pool) = pool else {
        return create(Kind::Pool, balancer::pool(owner, &inventory.namespace, wanted));
    };
    if pool.deleted().is_some() || !balancer::is_pool_of(pool, vip) {
        may_change(planner)?;
        return remove(planner);
    }
    let Some(live) = live else {
        return create(Kind::Balancer, balancer::creation(owner, pool.name(), wanted));
    };
    let address = balancer::address(live);
    if live.deleted().is_some()
        || !balancer::draws_from(live, pool.name())
        || address.is_some_and(|it| it != vip)
    {
        may_go(planner, live)?;
        return Err(removal(planner, Kind::Balancer, live));
    }
    if let Some(patch) = balancer::drift(owner, live, wanted) {
        may_change(planner)?;
        let what = format!("change the {} {}", Kind::Balancer, live.name());
        return Err(write(what, Request::patch(Kind::Balancer, live, patch)).into());
    }
    // It is not Ready until a control plane is, and their health is judged elsewhere.
    let limit = planner.cluster.rollout.node_timeout;
    let overdue = live.created().filter(|created| planner.now > later(*created, limit));
    if let (false, cause) = live.condition("Ready")
        && address.is_some()
        && overdue.is_some()
        && Census::take(planner).healthy() > 0
    {
        let cause = if cause.is_empty() { "no cause is given" } else { cause };
        planner.warn(format!(
            "the load balancer {} is not Ready ({cause}), though a control plane is healthy; check that Harvester's hosts reach the nodes' port 6443",
            live.name()
        ));
    }
    match overdue {
        _ if address.is_some() => Ok(()),
        None => Err(Next::wait(format!("the load balancer to take {vip}"))),
        Some(_) => {
            let problem = format!(
                "the load balancer {} has not taken {vip} in {} ({}); read its events in Harvester",
                live.name(),
                span(limit),
                live.condition("Ready").1
            );
            Err(Hold::Site { problem }.into())
        }
    }
}

fn may_change(planner: &Planner) -> Result<(), Hold> {
    if planner.cluster.rollout.paused { Err(Hold::Paused { key: "rollout.paused" }) } else { Ok(()) }
}

/// Not while it is the cluster's endpoint, unless the next one gets its address.
fn may_go(planner: &Planner, live: &Object) -> Result<(), Hold> {
    let wanted = planner.cluster.balancer.as_ref().map(|wanted| wanted.address.addr());
    let lost = balancer::address(live).filter(|address| Some(*address) != wanted && live.deleted().is_none());
    let record =
        planner.record.filter(|record| !planner.cluster.absent && found::is_endpoint_pinned(planner, record));
    match record.and_then(|record| record.endpoint.as_ref()).zip(lost) {
        Some((endpoint, address)) if endpoint.host == address.to_string() => Err(Hold::Protected {
            problem: format!(
                "the cluster is reached at {endpoint}, which is this load balancer; put `vip: {address}` back"
            ),
        }),
        // The endpoint may be a name for that address.
        _ if lost.is_some() => may_destroy(planner),
        _ => may_change(planner),
    }
}

/// Goes on once neither is left.
pub(super) fn remove(planner: &Planner) -> Flow<()> {
    let (owner, inventory) = (owner(planner), inventory(planner)?);
    if let Some(live) = read(Kind::Balancer, &inventory.balancer)?.filter(|live| owner.owns(live)) {
        may_go(planner, live)?;
        return Err(removal(planner, Kind::Balancer, live));
    }
    let Some(pool) = read(Kind::Pool, &inventory.pool)?.filter(|pool| owner.owns(pool)) else {
        return Ok(());
    };
    if balancer::is_drawn_from(pool) {
        return Err(Next::wait(format!("Harvester to give the VIP back to the IPPool {}", pool.name())));
    }
    Err(removal(planner, Kind::Pool, pool))
}
