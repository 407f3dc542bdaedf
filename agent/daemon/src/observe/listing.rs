//! A Proxmox site, and what is in the place of each node's VM.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use futures::future::join_all;
use jiff::Timestamp;
use quorate_clients::proxmox::{ClusterStatus, GuestKind, HostVm, Proxmox, Resource, Result};
use quorate_core::ids::{HostName, Vmid};
use quorate_core::observed::{Fact, Machine, Power, Site};
use quorate_core::roster::Node;

use super::proxmox::{machine, patiently, read_vm};
use super::shared::Shared;
use crate::agent::ProxmoxSite;
use crate::clock::Moment;

/// What is the same for every cluster of a site.
#[derive(Default)]
pub struct SharedReads {
    listing: Shared<Result<Arc<SiteListing>, String>>,
    hosts: Mutex<BTreeMap<HostName, Arc<Shared<HostList>>>>,
}

type HostList = Result<Arc<Vec<HostVm>>>;

struct SiteListing {
    status: ClusterStatus,
    located: BTreeMap<Vmid, Resource>,
}

async fn listing(proxmox: &Proxmox) -> anyhow::Result<SiteListing> {
    let status = patiently(|| proxmox.cluster_status()).await?;
    let (clock, resources) =
        tokio::join!(super::clock::check_with_proxmox(proxmox, &status), patiently(|| proxmox.resources()));
    clock?;
    Ok(SiteListing {
        status,
        located: resources?.into_iter().map(|resource| (resource.vmid, resource)).collect(),
    })
}

/// The site, and whatever has each node's vmid, in the order of `nodes`. Nothing in it was read before `asked`.
pub async fn site(
    whole: &ProxmoxSite,
    nodes: &[Node<'_>],
    asked: Moment,
) -> (Fact<Site>, Vec<Fact<Machine>>) {
    let ProxmoxSite { proxmox, reads, .. } = whole;
    let read = async { listing(proxmox).await.map(Arc::new).map_err(|error| error.to_string()) };
    let listing = match reads.listing.since(asked, read).await {
        Ok(listing) => listing,
        Err(cause) => {
            let unknown =
                nodes.iter().map(|node| node.vmid.map_or(Fact::Absent, |_| Fact::Unknown(cause.clone())));
            return (Fact::Unknown(cause.clone()), unknown.collect());
        }
    };
    let SiteListing { status, located } = &*listing;
    let (online, stranded): (Vec<_>, Vec<_>) = nodes
        .iter()
        .filter_map(|node| located.get(&node.vmid?))
        .partition(|it| status.hosts.get(&it.host) == Some(&true));
    let stranded = stranded.into_iter().map(|it| (it.vmid, it.host.clone())).collect();
    let site = Site { quorate: status.quorate, hosts: status.hosts.clone(), stranded, inventory: None };
    let list = async |host: &HostName| {
        let shared = reads
            .hosts
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(host.clone())
            .or_default()
            .clone();
        (
            host.clone(),
            shared.since(asked, async { patiently(|| proxmox.host_vms(host)).await.map(Arc::new) }).await,
        )
    };
    let lists: Vec<_> =
        BTreeSet::from_iter(online.into_iter().map(|it| &it.host)).into_iter().map(list).collect();
    let lists: BTreeMap<HostName, HostList> = join_all(lists).await.into_iter().collect();

    let look = async |vmid: Option<Vmid>| match vmid.map(|vmid| (vmid, located.get(&vmid))) {
        Some((_, Some(resource))) => located_machine(proxmox, resource, lists.get(&resource.host)).await,
        Some((vmid, None)) => unlisted_machine(proxmox, &site, vmid).await,
        None => Fact::Absent,
    };
    let looks: Vec<_> = nodes.iter().map(|node| look(node.vmid)).collect();
    let machines = join_all(looks).await;
    (Fact::Present(site), machines)
}

async fn located_machine(proxmox: &Proxmox, resource: &Resource, list: Option<&HostList>) -> Fact<Machine> {
    let Resource { host, vmid, .. } = resource;
    if resource.kind == GuestKind::Lxc {
        return Fact::Present(machine(host, *vmid, String::new(), BTreeMap::new(), BTreeMap::new()));
    }
    let running = match list {
        None => return Fact::Unknown(format!("its host {host} is offline")),
        Some(Err(error)) => return Fact::Unknown(error.to_string()),
        Some(Ok(vms)) => vms.iter().find(|vm| vm.vmid == *vmid).map(|vm| vm.running),
    };
    let Some(running) = running else { return Fact::Unknown(format!("it has just left {host}")) };
    let power = if running { Power::On } else { Power::Off { since: Timestamp::now() } };
    read_vm(proxmox, host, *vmid)
        .await
        .map(|machine| Machine { power, pool: resource.pool.clone(), ..machine })
        .into()
}

/// Lists leave out what the token may not see, so only a free vmid proves that there is no VM.
async fn unlisted_machine(proxmox: &Proxmox, site: &Site, vmid: Vmid) -> Fact<Machine> {
    match patiently(|| proxmox.vmid_is_free(vmid)).await {
        Ok(true) if site.quorate => Fact::Absent,
        Ok(true) => Fact::Unknown("the Proxmox cluster has no quorum".to_owned()),
        Ok(false) => {
            Fact::Unknown(format!("it exists, but the token cannot see it; grant VM.Audit on /vms/{vmid}"))
        }
        Err(error) => Fact::Unknown(error.to_string()),
    }
}
