//! Kubernetes: nodes, our cordon, what a drain needs, and objects of any kind. Nothing here deletes a pod.

mod access;
mod applier;
pub mod argocd;
mod control_plane;
mod error;
mod nodes;
mod objects;
mod pods;
pub(crate) mod releases;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use k8s_openapi::api::core::v1 as core;
use kube::api::{Api, ListParams};
use kube::{Client, Config};
use secrecy::SecretString;

pub use access::{Access, Bearer};
pub use applier::{Applier, Refusal};
pub use control_plane::StaticPod;
pub use error::Error;
pub use nodes::{Cordon, Node, Uncordon};
pub(crate) use objects::segment;
pub use pods::{Budget, Eviction, Pod};

use crate::secrets::KubernetesAdmin;
use crate::tls::root_cause;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// TCP and TLS. It allows for one lost SYN, and is what a dead control plane costs.
const CONNECT_LIMIT: Duration = Duration::from_secs(2);

/// An API server that has lost etcd takes a read and never answers it.
const READ_LIMIT: Duration = Duration::from_secs(5);

/// A write may also wait for an admission webhook, by default for up to 10 s.
pub(crate) const WRITE_LIMIT: Duration = Duration::from_secs(15);

/// One cluster's API. Clones share connections and the control plane in use, so keep one between passes.
#[derive(Clone)]
pub struct Kubernetes {
    servers: Arc<[Server]>,
    current: Arc<AtomicUsize>,
    access: Arc<Access>,
}

struct Server {
    url: String,
    client: Client,
}

impl Kubernetes {
    /// Finds a control plane that works. Any later call moves on to the others when that one fails.
    pub async fn connect(
        urls: &[impl AsRef<str>],
        ca_pem: &str,
        cert_pem: &str,
        key_pem: &SecretString,
    ) -> Result<Self> {
        let admin = KubernetesAdmin {
            ca_pem: ca_pem.to_owned(),
            cert_pem: cert_pem.to_owned(),
            key_pem: key_pem.clone(),
        };
        Self::at(urls, admin)?.probed().await
    }

    /// Makes no call, for a caller whose first one is a list.
    pub fn at(urls: &[impl AsRef<str>], admin: KubernetesAdmin) -> Result<Self> {
        if urls.is_empty() {
            return Err(Error::Config("no control plane has an address yet".into()));
        }
        Self::new(urls, Access::Admin(admin))
    }

    /// By way of a proxy, which is then the only server.
    pub async fn through(bearer: Bearer) -> Result<Self> {
        Self::new(&[bearer.server.to_string()], Access::Bearer(bearer))?.probed().await
    }

    fn new(urls: &[impl AsRef<str>], access: Access) -> Result<Self> {
        let servers = urls.iter().map(|url| Server::new(url.as_ref(), &access)).collect::<Result<_>>()?;
        Ok(Self { servers, current: Arc::default(), access: access.into() })
    }

    async fn probed(self) -> Result<Self> {
        // Unlike `/version`, a list has to go through etcd.
        let probe =
            |client| async { Api::<core::Node>::all(client).list(&ListParams::default().limit(1)).await };
        self.call("list nodes", READ_LIMIT, probe).await?;
        Ok(self)
    }

    /// The control plane that the next call goes to first.
    pub fn url(&self) -> &str {
        &self.servers[self.current.load(Ordering::Relaxed)].url
    }

    /// What it connected with, for a program that is to reach the same cluster.
    pub fn access(&self) -> &Access {
        &self.access
    }

    /// `Some` only for a cluster that is reached through a proxy.
    pub fn bearer(&self) -> Option<&Bearer> {
        if let Access::Bearer(bearer) = &*self.access { Some(bearer) } else { None }
    }

    /// Tries each control plane at most once. A request may so arrive twice, which is harmless only
    /// because each of our writes carries a precondition, or says what an object is to be.
    async fn call<T, F>(&self, action: &str, limit: Duration, request: impl Fn(Client) -> F) -> Result<T>
    where
        F: Future<Output = kube::Result<T>>,
    {
        let first = self.current.load(Ordering::Relaxed);
        let mut failures = Vec::new();
        let mut denied = None;
        for index in (first..self.servers.len()).chain(0..first) {
            let server = &self.servers[index];
            let why = match tokio::time::timeout(limit, request(server.client.clone())).await {
                Err(_) => format!("no answer within {limit:?}"),
                Ok(Err(kube::Error::Api(status))) if matches!(status.code, 401 | 403) => {
                    // An API server that is still starting says so too, so the others are asked.
                    denied = Some(Error::Denied { action: action.to_owned(), message: status.message });
                    continue;
                }
                Ok(Err(kube::Error::Api(status))) if status.code >= 500 || status.code == 429 => {
                    status.message
                }
                Ok(Err(kube::Error::Api(status))) => {
                    let (code, message) = (status.code, status.message);
                    return Err(Error::Refused { action: action.to_owned(), code, message });
                }
                Ok(Err(error)) => root_cause(&error),
                Ok(Ok(value)) => {
                    if index != first {
                        self.current.store(index, Ordering::Relaxed);
                    }
                    return Ok(value);
                }
            };
            failures.push(format!("{}: {why}", server.url));
        }
        Err(denied.unwrap_or_else(|| Error::Unavailable { action: action.to_owned(), failures }))
    }
}

impl Server {
    fn new(url: &str, access: &Access) -> Result<Self> {
        let uri = url.parse().ok().filter(|uri: &http::Uri| uri.scheme_str() == Some("https"));
        let mut config =
            Config::new(uri.ok_or_else(|| Error::Config(format!("`{url}` is not an HTTPS URL")))?);
        access.put_into(&mut config)?;
        config.connect_timeout = Some(CONNECT_LIMIT);
        // Otherwise kube sits on a budget's 429 and retries it, and the caller never learns why.
        config.default_retry = false;
        // kube builds its TLS config from the process's provider.
        crate::tls::install_provider();
        // kube's reason is left out, as it can quote a line of the key.
        let client = Client::try_from(config).map_err(|_| {
            Error::Config("the CA, client certificate or key is damaged or mismatched".into())
        })?;
        Ok(Self { url: url.to_owned(), client })
    }
}

impl fmt::Debug for Kubernetes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kubernetes").field("url", &self.url()).finish_non_exhaustive()
    }
}
