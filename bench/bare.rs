//! The floor: the reads that a plan needs, and nothing else.
//!
//! It knows beforehand where everything is, has its certificates ready, makes each read as early as the limit of two
//! a host allows, and looks at no answer. It opens its connections anew, as `quorate plan` must.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use quorate_clients::secrets::{Keyring, kubernetes_admin};
use quorate_clients::talos::{Credentials, Talos};
use quorate_core::secrets::ClusterSecrets;
use reqwest::{Certificate, Client, Identity, RequestBuilder};
use secrecy::ExposeSecret;
use tokio::sync::Semaphore;

use crate::fleet::{self, Fleet, HOSTS, Node};

const AT_ONCE_ON_A_HOST: usize = 2;
const KUBERNETES_READS: [&str; 2] =
    ["nodes", "namespaces/kube-system/pods?labelSelector=tier%3Dcontrol-plane"];

pub struct Bare<'a> {
    fleet: &'a Fleet,
    ca: Certificate,
    token: String,
    keys: Vec<Keys>,
}

struct Keys {
    talos: Credentials,
    kubernetes_ca: Certificate,
    kubernetes: Identity,
}

impl<'a> Bare<'a> {
    pub fn new(fleet: &'a Fleet) -> Self {
        let estate = &fleet.estate;
        let keyring = Keyring::load(&estate.file("age.key"), &[]).unwrap();
        let keys = (0..fleet.clusters).map(|cluster| {
            let sealed =
                estate.status_file(&format!("clusters/{}/secrets.age", fleet::name(cluster))).unwrap();
            let secrets =
                ClusterSecrets::from_yaml(keyring.decrypt(sealed.as_bytes()).unwrap().expose_secret())
                    .unwrap();
            let (now, life) = (Timestamp::now(), Duration::from_hours(1));
            let admin = kubernetes_admin(&secrets, now, life).unwrap();
            let identity = format!("{}{}", admin.cert_pem, admin.key_pem.expose_secret());
            Keys {
                talos: Credentials::mint(secrets.talos().unwrap(), now, life).unwrap(),
                kubernetes_ca: Certificate::from_pem(admin.ca_pem.as_bytes()).unwrap(),
                kubernetes: Identity::from_pem(identity.as_bytes()).unwrap(),
            }
        });
        Self {
            fleet,
            ca: Certificate::from_pem(&fs::read(estate.file("pve-root-ca.pem")).unwrap()).unwrap(),
            token: format!("PVEAPIToken={}", fs::read_to_string(estate.file("pve-token")).unwrap().trim()),
            keys: keys.collect(),
        }
    }

    pub async fn read_all(&self) {
        let clusters = self.keys.iter().enumerate().map(async |(cluster, keys)| {
            let nodes = Vec::from_iter(self.fleet.nodes(cluster));
            tokio::join!(join_all(nodes.iter().map(|node| talos(node, keys))), kubernetes(&nodes[0], keys));
        });
        tokio::join!(self.read_proxmox(), join_all(clusters));
    }

    pub async fn read_proxmox(&self) {
        let client = Client::builder().no_proxy().tls_certs_only([self.ca.clone()]).build().unwrap();
        let slots = BTreeMap::from(HOSTS.map(|host| (host, Semaphore::new(AT_ONCE_ON_A_HOST))));
        let (door, address) = (HOSTS[0], self.fleet.estate.address(2));
        let of_the_site = [
            "cluster/status".to_owned(),
            "cluster/resources?type=vm".to_owned(),
            format!("nodes/{door}/time"),
        ];
        let of_hosts = HOSTS.map(|host| (host, format!("nodes/{host}/qemu")));
        let of_vms =
            self.fleet.all_nodes().map(|it| (it.host, format!("nodes/{}/qemu/{}/pending", it.host, it.vmid)));
        let reads = of_the_site.map(|path| (door, path)).into_iter().chain(of_hosts).chain(of_vms);
        join_all(reads.map(async |(host, path)| {
            let _slot = slots[host].acquire().await;
            let url = format!("https://{address}:8006/api2/json/{path}");
            get(client.get(url).header("Authorization", &self.token)).await;
        }))
        .await;
    }
}

async fn get(request: RequestBuilder) {
    request.send().await.unwrap().error_for_status().unwrap().bytes().await.unwrap();
}

async fn talos(node: &Node, keys: &Keys) {
    let talos = Talos::connect(node.address, &keys.talos).await.unwrap();
    let etcd = async {
        if node.is_control_plane {
            tokio::try_join!(
                talos.etcd_service(),
                talos.etcd_status(),
                talos.etcd_members(),
                talos.etcd_alarms()
            )?;
        }
        Ok(())
    };
    tokio::try_join!(
        talos.system_uuid(),
        talos.boot_id(),
        talos.version(),
        talos.schematic(),
        talos.machine_status(),
        talos.fallback_armed(),
        talos.machine_config_text(),
        etcd,
    )
    .unwrap();
}

async fn kubernetes(control_plane: &Node, keys: &Keys) {
    let client = Client::builder().no_proxy().tls_certs_only([keys.kubernetes_ca.clone()]);
    let client = client.identity(keys.kubernetes.clone()).build().unwrap();
    let read = |path| get(client.get(format!("https://{}:6443/api/v1/{path}", control_plane.address)));
    join_all(KUBERNETES_READS.map(read)).await;
}
