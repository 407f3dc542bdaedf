//! Harvester, through its Kubernetes API. Every write is strictly validated, and names the object that it is for.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use http::header::{CONTENT_TYPE, DATE};
use http::{Method, Request};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use kube::config::Kubeconfig;
use kube::{Client, Config};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use quorate_core::config;
use quorate_core::ids::Namespace;
use quorate_core::render::harvester::{Kind, Object};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use crate::tls::root_cause;

pub type Result<T, E = Error> = std::result::Result<T, E>;

const CONNECT_LIMIT: Duration = Duration::from_secs(5);

/// A write passes several of Harvester's and KubeVirt's webhooks, each of which has 10 s.
const CALL_LIMIT: Duration = Duration::from_secs(30);

/// One unknown fact closes the gate, so a read that meets a hiccup is worth repeating. One that timed out is not.
const READ_PAUSES: [Duration; 3] =
    [Duration::from_millis(50), Duration::from_millis(150), Duration::from_millis(400)];

/// Without this the server drops a field that it does not know, and only warns.
const STRICT: &str = "fieldManager=quorate&fieldValidation=Strict";

const JSON: &str = "application/json";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

/// Each `action` reads like "list each VirtualMachine".
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("cannot use the kubeconfig {}: {problem}", file.display())]
    Config { file: PathBuf, problem: &'static str },
    /// A write may still have taken effect.
    #[error(
        "cannot {action}: Harvester does not answer ({cause}). Check that the server in the site's kubeconfigFile is up"
    )]
    Unavailable { action: String, cause: String },
    #[error("Harvester does not accept the credentials in the site's kubeconfigFile; they may have expired")]
    Unauthorised,
    #[error("Harvester does not let us {action}: {message}")]
    Denied { action: String, message: String },
    /// Nothing was written.
    #[error("cannot {action}: it has changed since it was read")]
    Changed { action: String },
    #[error(
        "cannot {action}: there is no such object or kind; check that the kubeconfigFile is Harvester's, and the namespace"
    )]
    Missing { action: String },
    #[error("Harvester refused to {action} with {code}: {message}")]
    Refused { action: String, code: u16, message: String },
}

impl Error {
    /// Whether the same call may succeed later with nobody's help.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Unavailable { .. } | Self::Changed { .. })
    }

    /// The server and its webhooks quote the values that they object to.
    fn withheld(self) -> Self {
        let message = "the reason is not shown, as it may quote the secret".to_owned();
        match self {
            Self::Refused { action, code, .. } => Self::Refused { action, code, message },
            Self::Denied { action, .. } => Self::Denied { action, message },
            Self::Unavailable { action, .. } => Self::Unavailable { action, cause: message },
            other => other,
        }
    }
}

#[derive(Clone)]
pub struct Harvester {
    client: Client,
    pub namespace: Namespace,
    pub url: String,
    /// The kubeconfig turns the check of the server's certificate off.
    pub is_insecure: bool,
}

impl Harvester {
    /// Reads the kubeconfig, and calls nobody. kube's own reasons are left out, as they can quote the token.
    pub fn new(site: &config::Harvester) -> Result<Self> {
        let refuse = |problem| Error::Config { file: site.kubeconfig_file.clone(), problem };
        let text = crate::file::text(&site.kubeconfig_file)
            .map_err(|_| refuse("it cannot be read; check its path and its mode"))?;
        // kube panics at UTF-16 that was cut short.
        if text.contains('\0') {
            return Err(refuse("it is not a kubeconfig in UTF-8 or UTF-16"));
        }
        let file =
            Kubeconfig::read_from(&site.kubeconfig_file).map_err(|_| refuse("it is not a kubeconfig"))?;
        let mut config = Config::try_from(file)
            .map_err(|_| refuse("it needs a current-context, with a cluster and a user that it defines"))?;
        if config.auth_info.exec.is_some() || config.auth_info.auth_provider.is_some() {
            return Err(refuse(
                "it gets its credentials from a plugin; give it a token or a client certificate",
            ));
        }
        // kube panics at a token that no header can hold.
        let token = config.auth_info.token.as_ref().map_or("", ExposeSecret::expose_secret);
        if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(refuse("its token holds a space or a line break; write it on one line"));
        }
        if config.cluster_url.scheme_str() != Some("https") {
            return Err(refuse("its server is not an https URL"));
        }
        config.connect_timeout = Some(CONNECT_LIMIT);
        (config.proxy_url, config.default_retry) = (None, false);
        let (url, is_insecure) = (config.cluster_url.to_string(), config.accept_invalid_certs);
        // kube builds its TLS config from the process's provider.
        crate::tls::install_provider();
        let client = Client::try_from(config)
            .map_err(|_| refuse("its CA, token, client certificate or key is damaged or mismatched"))?;
        Ok(Self { client, namespace: site.namespace.clone(), url, is_insecure })
    }

    /// In the site's namespace. An empty `selector` takes all.
    pub async fn list(&self, kind: Kind, selector: &str) -> Result<Vec<Object>> {
        self.list_in(self.namespace.as_str(), kind, selector).await
    }

    pub async fn list_in(&self, namespace: &str, kind: Kind, selector: &str) -> Result<Vec<Object>> {
        let path = format!("{}?labelSelector={}", collection(kind, namespace), escaped(selector));
        let action = format!("list each {kind}");
        match self.fetch(&action, &path).await?.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) => Ok(items.into_iter().map(|item| read(kind, item)).collect()),
            // An empty list would be taken for proof that there are none.
            _ => Err(Error::Unavailable { action, cause: "its reply is no list".to_owned() }),
        }
    }

    pub async fn get(&self, kind: Kind, name: &str) -> Result<Option<Object>> {
        match self.fetch(&format!("read the {kind} {name}"), &self.path(kind, name)).await {
            Err(Error::Missing { .. }) => Ok(None),
            result => result.map(|object| Some(read(kind, object))),
        }
    }

    /// Fails if the name is taken.
    pub async fn create(&self, kind: Kind, object: &Value) -> Result<()> {
        let action = format!("create the {kind} {}", object["metadata"]["name"].as_str().unwrap_or_default());
        let path = format!("{}?{STRICT}", collection(kind, self.namespace.as_str()));
        let outcome = self.send(&action, Method::POST, &path, Some((JSON, object))).await;
        outcome.map(drop).map_err(|error| if kind == Kind::Secret { error.withheld() } else { error })
    }

    /// Applies a merge patch if the object is still at `version`, and gives it as it then is.
    pub async fn patch(&self, kind: Kind, name: &str, version: &str, patch: &Value) -> Result<Object> {
        let (mut patch, path) = (patch.clone(), format!("{}?{STRICT}", self.path(kind, name)));
        patch["metadata"]["resourceVersion"] = version.into();
        let body = Some(("application/merge-patch+json", &patch));
        Ok(read(kind, self.send(&format!("change the {kind} {name}"), Method::PATCH, &path, body).await?))
    }

    /// Deletes the object with this `uid`, and no namesake of it. One that is gone already is no failure.
    pub async fn delete(&self, kind: Kind, name: &str, uid: &str) -> Result<()> {
        // A VM stays listed until its instance has let go of its disks.
        let policy = if kind == Kind::Vm { "Foreground" } else { "Background" };
        let options = json!({"preconditions": {"uid": uid}, "propagationPolicy": policy});
        let (action, path) = (format!("delete the {kind} {name}"), self.path(kind, name));
        match self.send(&action, Method::DELETE, &path, Some((JSON, &options))).await {
            Err(Error::Missing { .. }) => Ok(()),
            result => result.map(drop),
        }
    }

    /// Whether the credentials may do this in the site's namespace.
    pub async fn may(&self, verb: &str, kind: Kind) -> Result<bool> {
        let (api_version, _, resource) = kind.names();
        let group = api_version.split_once('/').map_or("", |(group, _)| group);
        let namespace = if kind.is_namespaced() { self.namespace.as_str() } else { "" };
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": {"resourceAttributes": {"verb": verb, "group": group, "resource": resource, "namespace": namespace}},
        });
        let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
        let reply = self.send("ask what we may do", Method::POST, path, Some((JSON, &review))).await?;
        Ok(reply["status"]["allowed"] == true)
    }

    /// The date on a reply, in whole seconds. `None` if it has none.
    pub async fn time(&self) -> Result<Option<Timestamp>> {
        let unavailable = |cause| Error::Unavailable { action: "read the time".to_owned(), cause };
        let exchange = || async {
            let request = Request::get("/version").body(Vec::new().into()).map_err(kube::Error::HttpError)?;
            self.client.send(request).await
        };
        let reply = patiently(|| async {
            let reply = tokio::time::timeout(CALL_LIMIT, exchange()).await;
            let reply = reply.map_err(|_| unavailable(format!("no answer within {CALL_LIMIT:?}")))?;
            reply.map_err(|error| unavailable(root_cause(&error)))
        });
        let date = reply.await?.headers_mut().remove(DATE);
        Ok(date.and_then(|date| DateTimeParser::new().parse_timestamp(date.as_bytes()).ok()))
    }

    fn path(&self, kind: Kind, name: &str) -> String {
        format!("{}/{}", collection(kind, self.namespace.as_str()), escaped(name))
    }

    async fn fetch(&self, action: &str, path: &str) -> Result<Value> {
        patiently(|| self.send(action, Method::GET, path, None)).await
    }

    /// `body` comes with its content type.
    async fn send(
        &self,
        action: &str,
        method: Method,
        path: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Value> {
        let request = Request::builder().method(method).uri(path);
        let request = match body {
            Some((kind, body)) => request.header(CONTENT_TYPE, kind).body(body.to_string().into()),
            None => request.body(Vec::new()),
        };
        // kube's own parsing logs a reply that it cannot read, and this one may be a Secret.
        let exchange = async { self.client.request_text(request.map_err(kube::Error::HttpError)?).await };
        let (reply, action) = (tokio::time::timeout(CALL_LIMIT, exchange).await, action.to_owned());
        let cause = match reply {
            Err(_) => format!("no answer within {CALL_LIMIT:?}"),
            Ok(Ok(text)) => match serde_json::from_str::<Value>(&text) {
                Ok(value) if value.is_object() => return Ok(value),
                _ => "its reply is not JSON".to_owned(),
            },
            Ok(Err(kube::Error::Api(status))) => {
                // A proxy answers with a whole page.
                let (code, message) = (status.code, status.message.chars().take(400).collect::<String>());
                match code {
                    401 => return Err(Error::Unauthorised),
                    403 => return Err(Error::Denied { action, message }),
                    404 => return Err(Error::Missing { action }),
                    409 if status.reason == "Conflict" && !message.contains("webhook") => {
                        return Err(Error::Changed { action });
                    }
                    429 | 500.. => message,
                    _ => return Err(Error::Refused { action, code, message }),
                }
            }
            Ok(Err(error)) => root_cause(&error),
        };
        Err(Error::Unavailable { action, cause })
    }
}

async fn patiently<T, F: Future<Output = Result<T>>>(read: impl Fn() -> F) -> Result<T> {
    let (began, mut pauses) = (Instant::now(), READ_PAUSES.into_iter());
    loop {
        match (read().await, pauses.next()) {
            (Err(Error::Unavailable { .. }), Some(pause)) if began.elapsed() < CONNECT_LIMIT => {
                tokio::time::sleep(pause).await
            }
            (result, _) => return result,
        }
    }
}

fn collection(kind: Kind, namespace: &str) -> String {
    let (api_version, _, plural) = kind.names();
    let root = if api_version.contains('/') { "apis" } else { "api" };
    if kind.is_namespaced() {
        format!("/{root}/{api_version}/namespaces/{}/{plural}", escaped(namespace))
    } else {
        format!("/{root}/{api_version}/{plural}")
    }
}

fn escaped(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// Nothing that we decide depends on what a Secret holds, and a backup has copies of some.
fn read(kind: Kind, mut object: Value) -> Object {
    if let Some(copies) = object.pointer_mut("/status/secretBackups") {
        *copies = Value::Null;
    }
    Object(if kind == Kind::Secret { json!({"metadata": object["metadata"]}) } else { object })
}
