//! Desired, Observed and the record, joined by node. It is where a VM is judged to be ours, and a node to be down.

mod managed;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use jiff::Timestamp;

use crate::desired::{Cluster, NodeState, Role};
use crate::ids::NodeName;
use crate::mark::{Mark, Marking, Operation, Progress};
use crate::observed::{Api, Etcd, Fact, Guest, KubernetesNode, Machine, Observed, Power, Stage, System};
use crate::plan::{Desired, Hold, site};
use crate::record::{Built, Record};
use crate::roster::Node;

#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub desired: &'a Desired,
    pub cluster: &'a Cluster,
    pub roster: &'a [Node<'a>],
    pub observed: &'a Observed,
    pub record: Option<&'a Record>,
    pub now: Timestamp,
}

/// A VM that carries this node's mark.
#[derive(Clone, Copy)]
pub(crate) struct Ours<'a> {
    pub machine: &'a Machine,
    pub mark: &'a Mark,
}

static NOT_ASKED_MACHINE: Fact<Machine> = Fact::Unknown(String::new());
static NOT_ASKED_GUEST: Fact<Guest> = Fact::Unknown(String::new());

/// What was seen.
impl<'a> View<'a> {
    /// By name.
    pub fn nodes(&self, role: Role) -> impl Iterator<Item = &'a Node<'a>> + use<'a> {
        self.roster.iter().filter(move |node| node.role == role)
    }

    pub fn machine(&self, node: &Node) -> &'a Fact<Machine> {
        self.observed.nodes.get(&node.name).map_or(&NOT_ASKED_MACHINE, |seen| &seen.machine)
    }

    pub fn guest(&self, node: &Node) -> &'a Fact<Guest> {
        self.observed.nodes.get(&node.name).map_or(&NOT_ASKED_GUEST, |seen| &seen.guest)
    }

    pub fn api(&self, node: &Node) -> Api {
        self.observed.nodes.get(&node.name).map_or(Api(None), |seen| seen.api)
    }

    pub fn address(&self, node: &Node) -> Option<Ipv4Addr> {
        match self.api(node).0.map(|api| api.ip()) {
            Some(IpAddr::V4(address)) => Some(address),
            _ => node.address,
        }
    }

    pub fn built(&self, node: &Node) -> Option<&'a Built> {
        self.record?.nodes.get(&node.name).filter(|_| node.vmid.is_some())
    }

    /// The node's OS, unless what answers at its address is another machine.
    pub fn system(&self, node: &Node) -> Option<&'a System> {
        let Fact::Present(Guest::Configured(system)) = self.guest(node) else { return None };
        let expected = self.mark(node).map(|mark| mark.uuid).or_else(|| Some(self.built(node)?.uuid));
        (expected == Some(system.uuid) || node.vmid.is_none()).then_some(system)
    }

    pub fn site_is_quorate(&self) -> Result<(), Hold> {
        match &self.observed.site {
            Fact::Present(site) if site.quorate => Ok(()),
            Fact::Unknown(cause) => {
                Err(Hold::unknown(format!("the state of the site {}", self.cluster.site), cause))
            }
            Fact::Present(_) | Fact::Absent => Err(site::no_quorum(self.cluster)),
        }
    }

    pub fn kubernetes(&self) -> Result<&'a BTreeMap<NodeName, KubernetesNode>, Hold> {
        static NO_NODES: BTreeMap<NodeName, KubernetesNode> = BTreeMap::new();
        match &self.observed.kubernetes {
            _ if !self.has_kubernetes() => Ok(&NO_NODES),
            Fact::Present(nodes) => Ok(nodes),
            Fact::Absent => {
                Err(Hold::unknown("the state of Kubernetes", "no control plane has a healthy etcd"))
            }
            Fact::Unknown(cause) => Err(Hold::unknown("the state of Kubernetes", cause)),
        }
    }

    pub fn kubernetes_node(&self, node: &Node) -> Option<&'a KubernetesNode> {
        self.observed.kubernetes.present()?.get(&node.name)
    }

    /// Plain VMs may well run one, but it is not ours to ask.
    pub fn has_kubernetes(&self) -> bool {
        !self.cluster.kubernetes.version.is_none()
    }

    pub fn is_ready(&self, node: &Node) -> bool {
        if self.has_kubernetes() {
            self.kubernetes_node(node).is_some_and(|seen| seen.ready)
        } else {
            self.system(node).is_some_and(|system| system.stage == Stage::Running)
        }
    }

    /// Ready, and taking work.
    pub fn is_serving(&self, node: &Node) -> bool {
        self.is_ready(node) && self.kubernetes_node(node).is_none_or(|seen| !seen.cordon.keeps_pods_off())
    }

    /// It is up, and will join nothing until we send it something.
    pub fn is_waiting_for_us(&self, node: &Node) -> bool {
        matches!(self.guest(node), Fact::Present(Guest::Unconfigured { .. }))
            || self.system(node).is_some_and(|system| system.stage == Stage::Idle)
    }
}

/// Whose it is.
impl<'a> View<'a> {
    pub fn ours(&self, node: &Node) -> Result<Ours<'a>, Hold> {
        let machine = match self.machine(node) {
            Fact::Present(machine) => machine,
            Fact::Absent => return Err(Hold::unknown(format!("the state of {}", node.name), "it has no VM")),
            Fact::Unknown(cause) => {
                return Err(Hold::unknown(format!("the state of the VM of {}", node.name), cause));
            }
        };
        let not_ours = |why, adoptable| {
            let joined = self.built(node).is_some_and(|built| built.joined);
            Err(Hold::NotOurs { vmid: machine.vmid, host: machine.host.clone(), why, adoptable, joined })
        };
        let mark = match &machine.marking {
            Marking::Sound(mark) => mark,
            // While a site creates a VM, its config may be the lock and nothing else.
            Marking::None if machine.lock.is_some() => return Err(site::locked(self.cluster, machine)),
            Marking::None => return not_ours("it has no mark of ours".to_owned(), true),
            Marking::Damaged(how) => return not_ours(format!("its mark is damaged: {how}"), true),
            Marking::Newer(format) => {
                return not_ours(
                    format!("a newer quorate wrote its mark, in format {format}; upgrade this agent"),
                    false,
                );
            }
        };
        let next_uuid = match mark.operation.as_ref().map(|operation| &operation.progress) {
            Some(Progress::Leaving { rebuild: Some(rebuild) }) => Some(rebuild.uuid),
            _ => None,
        };
        let owner = &self.desired.owner;
        if mark.owner != *owner {
            not_ours(format!("it belongs to the agent {}, and this one is {owner}", mark.owner), false)
        } else if mark.vmid != machine.vmid {
            not_ours(format!("it is a copy of VM {}", mark.vmid), false)
        } else if mark.cluster != self.cluster.name || mark.node != node.name {
            not_ours(format!("it is the node {} of the cluster {}", mark.node, mark.cluster), false)
        } else if machine.uuid.is_none_or(|uuid| uuid != mark.uuid && Some(uuid) != next_uuid) {
            not_ours("its UUID is not the one in its mark".to_owned(), true)
        } else if self.built(node).is_some_and(|built| built.updated > mark.updated) {
            not_ours("its mark is older than our record of it, as after restoring a backup".to_owned(), true)
        } else if machine.restore.is_some() && machine.restore != mark.applied.vm.restore {
            not_ours("it has been restored from a backup or a snapshot".to_owned(), true)
        } else {
            Ok(Ours { machine, mark })
        }
    }

    /// A VM that is ours and that its site would let us change.
    pub fn writable(&self, node: &Node) -> Result<Ours<'a>, Hold> {
        self.site_is_quorate()?;
        let ours = self.ours(node)?;
        if ours.machine.lock.is_some() { Err(site::locked(self.cluster, ours.machine)) } else { Ok(ours) }
    }

    pub fn mark(&self, node: &Node) -> Option<&'a Mark> {
        self.ours(node).ok().map(|ours| ours.mark)
    }

    pub fn operation(&self, node: &Node) -> Option<&'a Operation> {
        self.mark(node)?.operation.as_ref()
    }
}

/// Where it stands in the cluster.
impl View<'_> {
    /// By the record when the mark cannot be read, so that a member on a dead host is still expected.
    pub fn has_joined(&self, node: &Node) -> bool {
        match (self.built(node), self.mark(node)) {
            _ if node.vmid.is_none() => true,
            (Some(built), _) if built.lost => false,
            (_, Some(mark)) => mark.joined,
            (built, None) => built.is_some_and(|built| built.joined),
        }
    }

    /// Its VM has never had our mark, and the manifest asks to take it over. It may serve, though it is not counted.
    pub fn awaits_takeover(&self, node: &Node) -> bool {
        let is_unmarked =
            self.machine(node).present().is_some_and(|machine| machine.marking == Marking::None);
        is_unmarked
            && self.cluster.adopt
            && self.built(node).is_none()
            && node.is_in(NodeState::Present)
            && self.cluster.brought_secrets().is_some()
    }

    pub fn is_off(&self, node: &Node) -> bool {
        self.machine(node).present().is_some_and(|machine| machine.power != Power::On)
    }

    pub fn is_deleted(&self, node: &Node) -> bool {
        node.vmid.is_some() && self.machine(node).is_absent()
    }

    /// Somebody has wiped it, and it waits for a config again.
    pub fn is_reset(&self, node: &Node) -> bool {
        let waiting = |mark: &Mark| matches!(self.guest(node), Fact::Present(Guest::Unconfigured { uuid, .. }) if *uuid == mark.uuid);
        self.mark(node).is_some_and(|mark| mark.joined && waiting(mark))
    }

    /// Proved off, or found failed both by us and by its peers. NotReady alone is not down, and nor is silence.
    pub fn is_down(&self, node: &Node) -> bool {
        let given_up_by_peers = self
            .observed
            .kubernetes
            .present()
            .is_some_and(|nodes| nodes.get(&node.name).is_none_or(|seen| !seen.ready));
        self.is_off(node)
            || self.is_deleted(node)
            || self.system(node).is_none() && (given_up_by_peers || self.was_left_alone(node))
    }

    /// A sole control plane, or a plain VM, has no peers to ask. It has failed if our own turn has not brought it
    /// back in time.
    fn was_left_alone(&self, node: &Node) -> bool {
        (self.is_sole_control_plane(node) || !self.has_kubernetes())
            && self.operation(node).is_some_and(|operation| operation.has_gone_wrong(self.now))
    }

    pub fn is_sole_control_plane(&self, node: &Node) -> bool {
        let mut joined = self.nodes(Role::ControlPlane).filter(|other| self.has_joined(other));
        joined.next().is_some_and(|first| first.name == node.name) && joined.next().is_none()
    }

    /// Its membership is to end, or has ended.
    pub fn is_departing(&self, node: &Node) -> bool {
        self.is_deleted(node)
            || self.is_reset(node)
            || node.is_in(NodeState::Lost)
            || self.operation(node).is_some_and(Operation::is_leaving)
    }

    /// Whether a commit asks for this node's VM to be destroyed.
    pub fn is_to_be_removed(&self, node: &Node) -> bool {
        node.is_in(NodeState::Absent) || node.is_orphan() && self.cluster.prune
    }

    pub fn is_on_drained_host(&self, node: &Node) -> bool {
        self.machine(node).present().is_some_and(|machine| self.desired.drained.contains(&machine.host))
    }

    pub fn is_wanted_off(&self, node: &Node) -> bool {
        node.is_in(NodeState::Stopped) || self.is_on_drained_host(node)
    }

    /// Off on purpose. That is no trouble, and no reason to hold another worker.
    pub fn is_parked(&self, node: &Node) -> bool {
        self.is_wanted_off(node) && self.is_off(node) && self.operation(node).is_none()
    }

    pub fn is_doomed(&self, node: &Node) -> bool {
        let uuid = self.mark(node).map(|mark| mark.uuid).or_else(|| Some(self.built(node)?.uuid));
        self.record.zip(uuid).is_some_and(|(record, uuid)| record.doomed.contains(&uuid))
    }

    pub fn is_recovering(&self) -> bool {
        self.record.is_some_and(|record| record.recovery.is_some())
    }

    pub fn has_etcd_data(&self, node: &Node) -> bool {
        self.system(node).and_then(|system| system.etcd.present()).is_some_and(Etcd::has_data)
    }

    /// Whether anything at all says that the cluster's etcd was founded.
    pub fn is_bootstrapped(&self) -> bool {
        let shows_it =
            |node| self.mark(node).is_some_and(|mark| mark.bootstrapped) || self.has_etcd_data(node);
        self.has_kubernetes()
            && (self.record.is_some_and(|record| record.bootstrapped) || self.roster.iter().any(shows_it))
    }

    /// Whether etcd has yet to be founded, or to be founded again from a snapshot.
    pub fn awaits_bootstrap(&self) -> bool {
        let is_restored = |node: &Node| {
            let is_of_the_old = self.is_doomed(node) || node.is_in(NodeState::Lost);
            !is_of_the_old && (self.has_etcd_data(node) || self.has_joined(node))
        };
        if self.is_recovering() {
            !self.nodes(Role::ControlPlane).any(is_restored)
        } else {
            self.has_kubernetes() && !self.is_bootstrapped()
        }
    }
}
