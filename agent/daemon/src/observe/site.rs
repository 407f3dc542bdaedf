//! Asking a site, in the way of its kind.

use std::net::Ipv4Addr;

use anyhow::Result;
use quorate_clients::{harvester as harvester_api, proxmox as proxmox_api};
use quorate_core::ids::Mac;
use quorate_core::mark::Marking;
use quorate_core::observed::{self, Fact, Machine};
use quorate_core::plan::{Desired, Vm};
use quorate_core::render::harvester::Kind;
use quorate_core::roster::Node;

use super::{harvester, listing, proxmox};
use crate::agent::Site;
use crate::clock::Moment;

impl Site {
    /// The site, and whatever is in the place of each node's VM, in the order of `nodes`.
    pub(super) async fn observe(
        &self,
        desired: &Desired,
        nodes: &[Node<'_>],
        asked: Moment,
    ) -> (Fact<observed::Site>, Vec<Fact<Machine>>) {
        match self {
            Self::Proxmox(site) => listing::site(site, nodes, asked).await,
            Self::Harvester(api) => harvester::site(api, desired, nodes).await,
        }
    }

    /// The addresses that the guest agent reports for the VM's first NIC, which has this MAC.
    pub(super) async fn leases(&self, vm: &Machine, mac: Mac) -> Vec<Ipv4Addr> {
        match self {
            Self::Proxmox(site) => {
                let leases = site.proxmox.guest_addresses(&vm.host, vm.vmid, mac).await;
                leases.ok().flatten().into_iter().flatten().collect()
            }
            Self::Harvester(api) => {
                harvester::vm(api, vm.vmid).await.ok().flatten().map(|vm| vm.addresses()).unwrap_or_default()
            }
        }
    }

    /// The VM as it now is, and its mark.
    pub async fn read_mark(&self, vm: &Vm) -> Result<(Vm, Marking)> {
        let now = match self {
            Self::Proxmox(site) => proxmox::read_vm(&site.proxmox, &vm.host, vm.vmid).await?,
            Self::Harvester(api) => harvester::existing(api, vm.vmid).await?.machine(
                vm.vmid,
                vm.host.clone(),
                jiff::Timestamp::now(),
            ),
        };
        Ok((Vm::from(&now), now.marking))
    }

    /// Whether it says that our credentials are no good.
    pub async fn refuses_us(&self) -> bool {
        match self {
            Self::Proxmox(site) => {
                matches!(site.proxmox.cluster_status().await, Err(proxmox_api::Error::Unauthorised))
            }
            Self::Harvester(api) => {
                api.may("list", Kind::Vm).await == Err(harvester_api::Error::Unauthorised)
            }
        }
    }
}
