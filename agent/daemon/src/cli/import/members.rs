//! Finding every node of a running cluster, and its VM. It only reads.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::future::{join_all, try_join_all};
use jiff::Timestamp;
use quorate_clients::kubernetes::{self, Kubernetes};
use quorate_clients::proxmox::{GuestKind, Proxmox};
use quorate_clients::secrets::kubernetes_admin;
use quorate_clients::talos::{self, Code, Credentials, Talos, Talosconfig};
use quorate_core::desired::Endpoint;
use quorate_core::import::Member;
use quorate_core::mark::Marking;
use quorate_core::observed::Machine;
use quorate_core::secrets::ClusterSecrets;
use uuid::Uuid;

use crate::observe::proxmox::{patiently, read_vm};

const CREDENTIAL_LIFE: Duration = Duration::from_hours(1);

/// By name. Kubernetes says who they are, since Talos's own discovery may be switched off.
pub async fn find(talosconfig: &Talosconfig, proxmox: &Proxmox, without: &[String]) -> Result<Vec<Member>> {
    let (address, secrets) = first_control_plane(talosconfig).await?;
    let admin = kubernetes_admin(&secrets, Timestamp::now(), CREDENTIAL_LIFE)?;
    let url = [Endpoint::of_address(address).to_string()];
    let listed = async {
        Kubernetes::connect(&url, &admin.ca_pem, &admin.cert_pem, &admin.key_pem).await?.nodes().await
    };
    let mut nodes = listed.await.context("cannot ask Kubernetes for the cluster's nodes")?;
    if let Some(unknown) = without.iter().find(|name| nodes.iter().all(|node| node.name != **name)) {
        bail!("the cluster has no node {unknown}; correct --without");
    }
    nodes.retain(|node| !without.contains(&node.name));
    nodes.sort_by(|one, other| one.name.cmp(&other.name));

    let machines = machines(proxmox).await?;
    let describe = async |node: &kubernetes::Node| {
        member(node, &talosconfig.credentials, &machines)
            .await
            .with_context(|| format!("cannot import the node {}", node.name))
    };
    join_all(nodes.iter().map(describe)).await.into_iter().collect()
}

async fn first_control_plane(talosconfig: &Talosconfig) -> Result<(Ipv4Addr, ClusterSecrets)> {
    ensure!(
        !talosconfig.hosts.is_empty(),
        "the talosconfig has no endpoints; give a control plane's address with --endpoint"
    );
    let mut failures = String::new();
    for host in &talosconfig.hosts {
        let ask = async {
            let address = resolve(host).await?;
            let config = Talos::connect(address, &talosconfig.credentials).await?.machine_config().await;
            if config.as_ref().is_err_and(|error| error.code() == Some(Code::PermissionDenied)) {
                bail!("it keeps its config from this talosconfig, which needs the role os:admin");
            }
            let config = config?;
            ensure!(config.is_control_plane(), "it is a worker");
            Ok((address, config.secrets()?.into()))
        };
        match ask.await {
            Ok(found) => return Ok(found),
            Err(error) => failures += &format!("\n  {host}: {error:#}"),
        }
    }
    bail!("no control plane gives its config; name one by its own address with --endpoint{failures}")
}

async fn resolve(host: &str) -> Result<Ipv4Addr> {
    let name = host.trim().trim_start_matches("https://").split(':').next().unwrap_or_default();
    let mut found = tokio::net::lookup_host((name, talos::PORT)).await?;
    found
        .find_map(|it| if let IpAddr::V4(address) = it.ip() { Some(address) } else { None })
        .context("it has no IPv4 address")
}

/// Every VM that runs. One on a host that is down cannot be a node that answers.
async fn machines(proxmox: &Proxmox) -> Result<Vec<Machine>> {
    let status = patiently(|| proxmox.cluster_status()).await?;
    ensure!(status.quorate, "the Proxmox cluster has no quorum, so what it says of its VMs may be stale");
    let resources = patiently(|| proxmox.resources()).await?;
    let of_host = async |host| {
        let listed = patiently(|| proxmox.host_vms(host)).await?;
        let runs = |vmid| listed.iter().any(|vm| vm.vmid == vmid && vm.running);
        let running =
            resources.iter().filter(|it| it.host == *host && it.kind != GuestKind::Lxc && runs(it.vmid));
        try_join_all(running.map(async |it| {
            anyhow::Ok(Machine { pool: it.pool.clone(), ..read_vm(proxmox, host, it.vmid).await? })
        }))
        .await
    };
    let online = status.hosts.iter().filter(|(_, online)| **online);
    Ok(try_join_all(online.map(|(host, _)| of_host(host))).await?.concat())
}

async fn member(node: &kubernetes::Node, credentials: &Credentials, machines: &[Machine]) -> Result<Member> {
    let address =
        node.address.context("Kubernetes knows no IPv4 address of it; leave it out with --without")?;
    let ask = async {
        let talos = Talos::connect(address, credentials).await?;
        // Not every machine has a UUID, and every VM does.
        let uuid = match talos.system_uuid().await {
            Err(talos::Error { failure: talos::Failure::Malformed(_), .. }) => None,
            uuid => Some(uuid?),
        };
        let facts = tokio::try_join!(
            talos.version(),
            talos.has_secure_boot(),
            talos.schematic(),
            talos.extensions(),
            talos.machine_config()
        );
        facts.map(|facts| (uuid, facts))
    };
    let (uuid, (version, secure_boot, schematic, extensions, config)) =
        ask.await.context("it does not answer; start it, or leave it out with --without")?;
    Ok(Member {
        name: node.name.parse()?,
        address,
        talos: version
            .release()
            .with_context(|| format!("it runs {}; upgrade it to a final release", version.tag))?,
        platform: version.platform,
        secure_boot,
        schematic,
        extensions,
        config,
        machine: uuid.map(|uuid| machine_of(uuid, machines)).transpose()?.flatten(),
    })
}

fn machine_of(uuid: Uuid, machines: &[Machine]) -> Result<Option<Machine>> {
    match Vec::from_iter(machines.iter().filter(|machine| machine.uuid == Some(uuid)))[..] {
        [] => Ok(None),
        [Machine { vmid, marking: Marking::Sound(mark), .. }] => {
            bail!("the agent {} manages its VM, {vmid}, already, in the cluster {}", mark.owner, mark.cluster)
        }
        [machine] => Ok(Some(machine.clone())),
        [one, other, ..] => {
            bail!(
                "the VMs {} and {} both have its UUID; stop the one that is not this node",
                one.vmid,
                other.vmid
            )
        }
    }
}
