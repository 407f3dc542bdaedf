//! Rancher in the upstream cluster. A round reads its objects into the world, and writes back how things stand.

mod clusters;
mod machines;
mod setup;

use std::convert::Infallible;
use std::time::Duration;

use futures::stream::{self, Stream, StreamExt};
use http::StatusCode;
use serde_json::{Value, json};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::setup::Release;
use super::{Server, Site, web};
use crate::guests::listener::Listener;
use crate::guests::shared::Shared;
use crate::guests::world::{ClusterId, World};
use crate::kubernetes::mirror::{is_deleting, text};
use crate::real::{CallError, Client};

const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/cattle-system/deployments";
const MANAGEMENT: &str = "management.cattle.io/v3";
const PROVISIONING: &str = "provisioning.cattle.io/v1";
const RKE: &str = "rke.cattle.io/v1";

/// Between two rounds, so that a burst of changes makes only one.
const PAUSE: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// Secrets are not watched, so it takes this long to miss one.
const RESYNC: Duration = Duration::from_secs(5);
const EVENTS_AT_ONCE: usize = 1000;

/// Plays Rancher whenever this cluster has its Deployment. Dropping the future stops it.
pub(crate) async fn attend(shared: &Shared, upstream: ClusterId, client: &Client) -> Infallible {
    let site = shared.until_some(|world| world.rancher.site.clone()).await;
    loop {
        if let Err(error) = Box::pin(live(shared, upstream, client, &site)).await {
            tracing::debug!("Rancher cannot run: {error:#}");
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

/// Returns when the Deployment changes or goes.
async fn live(shared: &Shared, upstream: ClusterId, client: &Client, site: &Site) -> anyhow::Result<()> {
    let mut deployments = client.watch(DEPLOYMENTS, "").await?;
    let release = loop {
        match Release::find(client).await? {
            Some(release) => break release,
            None if deployments.next().await.is_none() => return Ok(()),
            None => {}
        }
    };
    drop(deployments);
    // There is one address, so a second Rancher waits for the first to go.
    shared.until(|world| world.rancher.server.is_none()).await;
    let _running = Running::start(shared, site)?;
    release.install(client, site).await?;
    let round = Round { shared, client, release: &release, upstream };
    loop {
        let mut changes = round.watch().await?;
        let mut is_watching = true;
        while is_watching {
            if Release::find(client).await?.as_ref() != Some(&release) {
                return Ok(());
            }
            let seen = shared.read(|world| world.rancher.news);
            let patience = match round.run().await {
                Ok(()) => RESYNC,
                Err(error @ CallError::Refused { .. }) => {
                    note_refusal(&error);
                    RETRY_PAUSE
                }
                Err(error) => return Err(error.into()),
            };
            tokio::time::sleep(PAUSE).await;
            tokio::select! {
                events = changes.next() => is_watching = events.is_some_and(|events| !events.contains(&false)),
                () = shared.until(|world| world.rancher.news != seen) => {}
                () = tokio::time::sleep(patience) => {}
            }
        }
    }
}

fn note_refusal(error: &CallError) {
    if error.is(StatusCode::BAD_REQUEST) || error.is(StatusCode::UNPROCESSABLE_ENTITY) {
        tracing::warn!("a write of Rancher's was refused: {error}");
    } else {
        tracing::debug!("a call of Rancher's has failed: {error}");
    }
}

/// Rancher's port. Without it Rancher does nothing.
struct Running {
    shared: Shared,
    _listener: Listener,
    _cut: DropGuard,
}

impl Running {
    fn start(shared: &Shared, site: &Site) -> anyhow::Result<Self> {
        let (cut, world) = (CancellationToken::new(), shared.clone());
        let handler = move |peer, request| web::handle(world.clone(), peer, request);
        let listener = Listener::https(shared, site.address, site.tls.clone(), cut.clone(), handler)?;
        Ok(Self { shared: shared.clone(), _listener: listener, _cut: cut.drop_guard() })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.shared.update(|world| world.rancher.server = None);
    }
}

struct Round<'a> {
    shared: &'a Shared,
    client: &'a Client,
    release: &'a Release,
    upstream: ClusterId,
}

/// What a round has read.
struct Objects {
    clusters: Vec<Value>,
    machines: Vec<Value>,
    bootstraps: Vec<Value>,
}

impl Round<'_> {
    /// `true` for each change, and `false` when a watch ends.
    async fn watch(&self) -> Result<impl Stream<Item = Vec<bool>> + Unpin + use<>, CallError> {
        let mut watches = Vec::new();
        for collection in self.release.collections().iter().map(String::as_str).chain([DEPLOYMENTS]) {
            watches.push(
                self.client.watch(collection, "").await?.map(|_| true).chain(stream::iter([false])).boxed(),
            );
        }
        Ok(stream::select_all(watches).ready_chunks(EVENTS_AT_ONCE))
    }

    async fn run(&self) -> Result<(), CallError> {
        let [settings, clusters, machines, bootstraps] = self.release.collections();
        let server = self.server(&self.list(&settings).await?);
        let mut objects = Objects {
            clusters: self.list(&clusters).await?,
            machines: self.list(&machines).await?,
            bootstraps: self.list(&bootstraps).await?,
        };
        // Without it a Cluster is an imported one, which the lab does not play.
        objects.clusters.retain(|cluster| cluster["spec"]["rkeConfig"].is_object());
        self.shared.update(|world: &mut World| {
            world.rancher.server = Some(server.clone());
            world.take_in(&objects);
        });
        let mut outcome = Ok(());
        for cluster in &objects.clusters {
            // One cluster's trouble must not hold up the next.
            outcome = outcome.and(self.tend_cluster(cluster, &objects, &server).await);
        }
        outcome
    }

    fn server(&self, settings: &[Value]) -> Server {
        let get = |name: &str| {
            let setting = settings.iter().find(|setting| name_of(setting) == name).unwrap_or(&Value::Null);
            let mut values = ["/value", "/default"].into_iter().map(|field| text(setting, field));
            values.find(|value| !value.is_empty()).unwrap_or_default().to_owned()
        };
        let strict = get("agent-tls-mode") == "strict";
        Server { upstream: self.upstream, url: get("server-url"), cacerts: get("cacerts"), strict }
    }

    async fn list(&self, collection: &str) -> Result<Vec<Value>, CallError> {
        Ok(serde_json::from_value(self.client.get(collection).await?["items"].take()).unwrap_or_default())
    }

    /// Takes Rancher's finalizers off, and leaves any other.
    async fn release(&self, object: &Value, own: &[&str]) -> Result<(), CallError> {
        let others: Vec<_> = finalizers(object).filter(|it| !own.contains(it)).collect();
        if others.len() == finalizers(object).count() {
            return Ok(());
        }
        let metadata =
            json!({"finalizers": others, "resourceVersion": object["metadata"]["resourceVersion"]});
        self.client.merge(&path(object), &json!({"metadata": metadata})).await.map(drop)
    }

    /// A condition keeps its times for as long as it says the same.
    async fn post_status(&self, object: &Value, mut status: Value) -> Result<(), CallError> {
        let now = json!(format!("{:.0}", jiff::Timestamp::now()));
        for condition in status["conditions"].as_array_mut().into_iter().flatten() {
            let mut before = object["status"]["conditions"].as_array().into_iter().flatten();
            let same =
                before.find(|old| old["type"] == condition["type"] && old["status"] == condition["status"]);
            condition["lastTransitionTime"] = same.map_or(&now, |old| &old["lastTransitionTime"]).clone();
        }
        if holds(&object["status"], &status) {
            return Ok(());
        }
        let patch = json!({"metadata": {"uid": object["metadata"]["uid"]}, "status": status});
        self.client.merge(&format!("{}/status", path(object)), &patch).await.map(drop)
    }
}

fn name_of(object: &Value) -> &str {
    text(object, "/metadata/name")
}

fn finalizers(object: &Value) -> impl Iterator<Item = &str> {
    object["metadata"]["finalizers"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// Of any object of the kinds that Rancher writes, whose plurals are all regular.
fn path(object: &Value) -> String {
    let (version, kind) = (text(object, "/apiVersion"), text(object, "/kind").to_lowercase());
    let root = if version.contains('/') { "apis" } else { "api" };
    let scope = object["metadata"]["namespace"].as_str().map(|name| format!("/namespaces/{name}"));
    let plural = kind.strip_suffix('y').map_or_else(|| format!("{kind}s"), |stem| format!("{stem}ies"));
    format!("/{root}/{version}{}/{plural}/{}", scope.unwrap_or_default(), name_of(object))
}

/// Whether `live` has every field of `wanted`.
fn holds(live: &Value, wanted: &Value) -> bool {
    match wanted.as_object() {
        Some(fields) => fields.iter().all(|(key, value)| holds(&live[key], value)),
        None => live == wanted,
    }
}

async fn find(client: &Client, path: &str) -> Result<Option<Value>, CallError> {
    match client.get(path).await {
        Err(error) if error.is(StatusCode::NOT_FOUND) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Writes an object, unless it is so already.
async fn ensure(client: &Client, object: &Value) -> Result<(), CallError> {
    if !find(client, &path(object)).await?.is_some_and(|live| holds(&live, object)) {
        client.apply(&path(object), "rancher", object).await?;
    }
    Ok(())
}

fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

fn owner(object: &Value) -> Value {
    json!([{
        "apiVersion": object["apiVersion"], "kind": object["kind"],
        "name": name_of(object), "uid": object["metadata"]["uid"],
    }])
}

/// True unless there is a `trouble`: a status, a reason and a message.
fn condition(kind: &str, trouble: Option<(&str, &str, &str)>) -> Value {
    match trouble {
        Some((status, reason, message)) => {
            json!({"type": kind, "status": status, "reason": reason, "message": message})
        }
        None => json!({"type": kind, "status": "True"}),
    }
}
