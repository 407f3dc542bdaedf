//! VMs on Harvester, which places and moves them itself. So the whole site counts as one host.

mod balancer;
mod change;
mod image;
mod seed;
mod tidy;

use std::collections::BTreeMap;

pub use self::balancer::step;
pub use self::change::*;
pub use self::seed::{attach_seed, eject_seed, started_amiss};
pub use self::tidy::{clear_away, spent_seed, unused_image};
use crate::cloud::Private;
use crate::desired;
use crate::ids::{HostName, Namespace, NodeName};
use crate::mark::{AppliedVm, Mark};
use crate::observed::{Machine, Os};
use crate::plan::hold::{listed, span};
use crate::plan::{Action, Flow, Hold, Next, Planner, later};
use crate::record::Record;
use crate::render::harvester::vm::Wanted;
use crate::render::harvester::{Inventory, Kind, Object, Owner, Request, Vm, Write};
use crate::roster::Node;
use crate::view::Ours;

pub const NO_QUORUM: &str = "Harvester's API does not answer; check its management nodes";

pub fn locked(machine: &Machine, lock: &str) -> String {
    format!("VM {} is {lock}; if that lasts, read its events in Harvester", machine.vmid)
}

fn owner<'a>(planner: &Planner<'a>) -> Owner<'a> {
    Owner { agent: &planner.desired.owner, cluster: &planner.cluster.name }
}

fn wanted<'a>(planner: &Planner<'a>, node: &'a desired::Node) -> Wanted<'a> {
    Wanted { owner: owner(planner), cluster: planner.cluster, node }
}

fn inventory<'a>(planner: &Planner<'a>) -> Result<&'a Inventory, Hold> {
    planner.site_is_quorate()?;
    let inventory = planner.observed.site.present().and_then(|site| site.inventory.as_deref());
    inventory.ok_or_else(|| Hold::unknown("what Harvester holds", "it was not asked"))
}

fn live<'a>(planner: &Planner<'a>, machine: &Machine) -> Result<&'a Vm, Hold> {
    let vm = inventory(planner)?.vm(machine.vmid);
    vm.ok_or_else(|| Hold::unknown(format!("the state of VM {}", machine.vmid), "it is not listed"))
}

fn write(what: String, request: Request) -> Action {
    Action::Harvester(Write { what, request, permit: None }.into())
}

/// Deletes an object of ours, and then waits for its finalizers, but not for ever.
fn removal(planner: &Planner, kind: Kind, object: &Object) -> Next {
    let (name, limit) = (object.name(), planner.cluster.rollout.node_timeout);
    match object.deleted() {
        None => write(format!("delete the {kind} {name}"), Request::delete(kind, object)).into(),
        Some(since) if planner.now <= later(since, limit) => Next::wait(format!("the {kind} {name} to go")),
        Some(_) => {
            let problem = format!(
                "Harvester has been deleting the {kind} {name} for over {}; read its events and finalizers there",
                span(limit)
            );
            Hold::Site { problem }.into()
        }
    }
}

pub fn host(planner: &Planner, _: &desired::Node) -> Flow<HostName> {
    Ok((&planner.cluster.site).into())
}

pub fn namespace(planner: &Planner) -> Option<Namespace> {
    Some(inventory(planner).ok()?.namespace.clone())
}

pub fn placements(_: &Planner) -> Flow<BTreeMap<NodeName, HostName>> {
    Ok(BTreeMap::new())
}

pub fn applied(planner: &Planner, spec: &desired::Node, _: &Os) -> AppliedVm {
    wanted(planner, spec).applied()
}

pub fn outline(planner: &Planner, spec: &desired::Node, _: &Os) -> String {
    wanted(planner, spec).outline()
}

pub fn can_create(planner: &Planner, spec: &desired::Node) -> Flow<HostName> {
    fits(planner, spec)?;
    image::is_possible(planner, spec)?;
    host(planner, spec)
}

/// Whether the site has the node's networks and storage classes.
fn fits(planner: &Planner, spec: &desired::Node) -> Flow<()> {
    planner.site_is_quorate()?;
    let supplies = planner.ask_supplies()?;
    let lacks = |what: String, known: Vec<&String>, key: &str| {
        let known = listed(known);
        let problem =
            format!("the site {} has no {what} (it has {known}); correct {key}", planner.cluster.site);
        Err(Hold::Site { problem }.into())
    };
    for network in spec.nics.iter().map(|nic| &nic.bridge).chain([&planner.cluster.network.bridge]) {
        let (namespace, name) = network.split_once('/').unwrap_or_default();
        if let Some(known) = supplies.networks.get(namespace).filter(|known| !known.contains(name)) {
            return lacks(format!("VM network {name} in {namespace}"), known.iter().collect(), "`bridge`");
        }
    }
    for class in spec.disks.values().map(|data| data.disk.storage.as_str()) {
        if let Some(known) = supplies.storage_classes.as_ref().filter(|known| !known.contains(class)) {
            return lacks(format!("storage class {class}"), known.iter().collect(), "the disk's `storage`");
        }
    }
    Ok(())
}

pub fn fetch_image(planner: &Planner, spec: &desired::Node, _: &HostName, _: &Os) -> Flow<()> {
    image::imported(planner, spec).map(drop)
}

pub fn creation(planner: &Planner, spec: &desired::Node, host: &HostName, mark: &Mark) -> Flow<Action> {
    let object = Private(wanted(planner, spec).creation(mark, image::imported(planner, spec)?));
    Ok(write(format!("create VM {} on {host}", spec.vmid), Request::Create { kind: Kind::Vm, object }))
}

/// A VM is made with all its disks.
pub fn first_disk(_: &Planner, _: &Node, _: &desired::Node, _: Ours) -> Flow<()> {
    Ok(())
}

/// A host that goes down hands its VMs to another.
pub fn is_shutting_down(_: &Planner, _: &HostName) -> Flow<bool> {
    Ok(false)
}

/// Ours are known by their labels.
pub fn note_images(_: &Planner, _: &mut Record) {}
