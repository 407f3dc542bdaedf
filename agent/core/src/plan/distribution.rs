//! What a node should be, in terms that every distribution shares. The other rules of the planner ask here, and
//! so need not know which one a cluster has.

use super::{Flow, Hold, Next, Planner, Subject, talos};
use crate::desired::{self, Cluster, Distribution};
use crate::ids::HostName;
use crate::observed::Os;
use crate::render::cloud::Secrets;
use crate::render::talos::{Components, default_contract};
use crate::render::{Inputs, NodeConfig, Unrenderable};
use crate::secrets::ClusterSecrets;
use crate::version::{Minor, Version};

/// The contract that a cluster founded now would get.
pub(super) fn contract(cluster: &Cluster) -> Option<Minor> {
    cluster
        .distribution
        .talos()
        .map(|talos| talos.contract.unwrap_or_else(|| default_contract(talos.version)))
}

/// The node's image at a version, without a word from outside.
pub(super) fn nominal(planner: &Planner, node: &desired::Node, version: Version) -> Os {
    let distribution = &planner.cluster.distribution;
    let schematic = distribution.image().map_or_else(|| node.schematic.id(), |image| image.id());
    Os { version, schematic, secure_boot: distribution.secure_boot() }
}

/// The node's image at a version, once whoever builds it has said that they can.
pub(super) fn image(planner: &Planner, node: &desired::Node, version: Version) -> Flow<Os> {
    let os = nominal(planner, node, version);
    match planner.cluster.distribution.image() {
        Some(_) => Ok(os),
        None => Ok(Os { schematic: planner.ask_image(&node.schematic, version)?, ..os }),
    }
}

pub(super) fn cloud_secrets<'a>(planner: &Planner<'a>) -> Flow<&'a Secrets> {
    planner.observed.secrets.present().and_then(ClusterSecrets::cloud).ok_or(Next::After(Subject::Cluster))
}

pub(super) fn config(
    planner: &Planner,
    node: &desired::Node,
    os: &Os,
    zone: &HostName,
    components: Components,
) -> Flow<NodeConfig> {
    let (record, secrets) =
        planner.record.zip(planner.observed.secrets.present()).ok_or(Next::After(Subject::Cluster))?;
    let inputs = Inputs {
        secrets,
        contract: record.contract,
        endpoint: record.endpoint.as_ref(),
        installer: &talos::installer(planner, os),
        zone,
        lease: planner.roster.iter().find(|it| it.name == node.name).and_then(|it| planner.address(it)),
        components,
    };
    planner.memo.render(planner.cluster, node, &inputs).map_err(|why| match why {
        Unrenderable::Secrets => Next::After(Subject::Cluster),
        Unrenderable::Endpoint => Next::wait("DHCP to give the first control plane its address"),
        Unrenderable::Address => Next::wait("DHCP to give the node its address"),
        Unrenderable::Patch(..) => Hold::Version { problem: why.to_string() }.into(),
    })
}

/// For a key of the config that is fixed when the cluster is founded.
pub(super) fn immutable(key: &str) -> Hold {
    let (was, now) = ("what the cluster has".to_owned(), "what is asked".to_owned());
    Hold::Immutable { field: key.to_owned(), was, now, way_out: super::found::NEW_CLUSTER }
}

/// Whether the config for a new boot disk can be made, and would be one for the cluster that is running.
pub(super) fn would_fit_in(planner: &Planner, node: &desired::Node, os: &Os, zone: &HostName) -> Flow<()> {
    let members = planner.roster.iter().filter(|other| other.vmid.is_some() && planner.has_joined(other));
    // A control plane's config says more about the cluster than a worker's.
    let witness = members.filter_map(|other| Some((other.role, other.spec?, planner.system(other)?)));
    let Some((_, spec, member)) = witness.min_by_key(|(role, ..)| *role) else { return Ok(()) };
    let components = planner.goal().components_for_newcomer();
    if node.address.fixed().is_some() || member.config.talos().is_some() {
        config(planner, node, os, zone, components)?;
    }
    let keys = member.config.differences(&config(planner, spec, os, zone, components)?);
    let is_of_the_cluster = |key: &str| member.config.talos().is_none() || key.starts_with("cluster.network");
    keys.iter()
        .find(|key| is_of_the_cluster(key) && member.config.is_immutable(key))
        .map_or(Ok(()), |key| Err(immutable(key).into()))
}

/// Whether a control plane that is taken out of etcd while it runs would join again by itself.
pub(super) fn rejoins_unasked(cluster: &Cluster) -> bool {
    matches!(cluster.distribution, Distribution::Rke2(_))
}

/// Whether the node keeps its Node's labels as its config has them.
pub(super) fn keeps_own_labels(cluster: &Cluster) -> bool {
    !matches!(cluster.distribution, Distribution::Rke2(_) | Distribution::Rancher(_))
}

/// Likewise its taints. No worker may change its own once it has registered.
pub(super) fn keeps_own_taints(cluster: &Cluster, node: &desired::Node) -> bool {
    node.role == desired::Role::ControlPlane && keeps_own_labels(cluster)
}

/// Whether a new version of Kubernetes takes a restart of each node.
pub(super) fn restarts_to_upgrade(cluster: &Cluster) -> bool {
    matches!(cluster.distribution, Distribution::Rke2(_))
}
