//! Getting one call to Proxmox: the token, limits, and failover among endpoints.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use quorate_core::ids::HostName;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::multipart::{Form, Part};
use reqwest::{Client, Method};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tokio::sync::Semaphore;
use url::Url;

use super::json::Parsed;
use super::{ClusterStatus, Error, Result, Settings, Trust, values};
use crate::tls::root_cause;

/// A host has three workers and a slow call blocks one, so this leaves one for people.
const IN_FLIGHT_PER_HOST: usize = 2;

/// TCP and TLS. It allows for one lost SYN, and is what a dead endpoint costs.
const CONNECT_LIMIT: Duration = Duration::from_secs(3);

/// Above the 30 s after which Proxmox's own proxy gives up and says why.
const CALL_LIMIT: Duration = Duration::from_secs(35);

/// Proxmox closes an idle connection at 5 s, and a write sent just then would have an unknown outcome.
const IDLE_LIMIT: Duration = Duration::from_secs(3);

/// How long a host that could not be reached is taken to be down: about one pass over its VMs.
const DOWN_MEMORY: Duration = Duration::from_secs(5);

/// Far above the list of guests of the largest cluster.
const REPLY_BYTES: usize = 64 << 20;

pub(super) struct Call {
    method: Method,
    host: Option<HostName>,
    path: String,
    parameters: Settings,
    /// Its name and its bytes.
    file: Option<(String, Vec<u8>)>,
}

impl Call {
    /// A read that any host can answer.
    pub fn cluster(path: &str) -> Self {
        Self {
            method: Method::GET,
            host: None,
            path: format!("/{path}"),
            parameters: Settings::new(),
            file: None,
        }
    }

    pub fn host(method: Method, host: &HostName, path: &str) -> Self {
        Self { method, host: Some(host.clone()), ..Self::cluster(&format!("nodes/{host}/{path}")) }
    }

    pub fn using(self, method: Method) -> Self {
        Self { method, ..self }
    }

    pub fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.parameters.insert(key.to_owned(), value.to_string());
        self
    }

    pub fn with_all(mut self, settings: &Settings) -> Self {
        self.parameters.extend(settings.clone());
        self
    }

    pub fn with_file(self, name: &str, bytes: Vec<u8>) -> Self {
        Self { file: Some((name.to_owned(), bytes)), ..self }
    }

    pub fn target(&self) -> Option<&HostName> {
        self.host.as_ref()
    }

    pub fn is_write(&self) -> bool {
        self.method != Method::GET
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.path)
    }
}

struct Reply {
    status: u16,
    reason: String,
    body: String,
}

/// An endpoint's failure to answer.
struct Silence {
    /// False only when the request cannot have left this machine.
    maybe_sent: bool,
    why: String,
}

/// The host that does a call's work. An endpoint stands for its host until we learn which that is.
/// Passing a call on blocks no worker, so a call that hangs on a dead host takes no other host's slot.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Worker {
    Host(HostName),
    Endpoint(usize),
}

#[derive(Default)]
struct State {
    current: usize,
    endpoint_hosts: BTreeMap<usize, HostName>,
    silent_since: BTreeMap<usize, Instant>,
    down_hosts: BTreeMap<HostName, (Instant, Error)>,
    slots: BTreeMap<Worker, Arc<Semaphore>>,
}

pub(super) struct Transport {
    client: Client,
    endpoints: Vec<String>,
    secret: SecretString,
    state: Mutex<State>,
}

impl Transport {
    pub fn new(endpoints: &[impl AsRef<str>], token: &SecretString, trust: &Trust) -> Result<Self> {
        if endpoints.is_empty() {
            return Err(Error::Config(
                "`endpoints` is empty. List one such as https://192.0.2.2:8006".into(),
            ));
        }
        let endpoints = endpoints.iter().zip(1..).map(|(text, place)| endpoint(text.as_ref(), place));
        let endpoints = endpoints.collect::<Result<_>>()?;
        let (header, secret) = authorisation(token)?;
        let client = Client::builder()
            .default_headers(HeaderMap::from_iter([(AUTHORIZATION, header)]))
            .user_agent(concat!("quorate/", env!("CARGO_PKG_VERSION")))
            .http1_only()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(CONNECT_LIMIT)
            .timeout(CALL_LIMIT)
            .pool_idle_timeout(IDLE_LIMIT);
        let client = trust.apply(client)?.build().map_err(|error| Error::Config(root_cause(&error)))?;
        Ok(Self { client, endpoints, secret, state: Mutex::default() })
    }

    pub async fn send<T>(&self, call: Call, parse: impl FnOnce(&Value) -> Parsed<T>) -> Result<T> {
        let (_, reply) = self.exchange(&call).await?;
        read(&call, &reply, parse)
    }

    /// Asks the endpoint in use, and unless it has quorum, the others. The first with quorum is kept.
    pub async fn seek_quorum(&self) -> Result<ClusterStatus> {
        let call = Call::cluster("cluster/status");
        let (first, reply) = self.exchange(&call).await?;
        let status = read(&call, &reply, values::cluster_status);
        match &status {
            Ok(status) => self.learn(first, status),
            // Every host would say the same, and 401 takes 3 s each.
            Err(Error::Unauthorised | Error::PermissionDenied { .. }) => return status,
            Err(_) => {}
        }
        if status.as_ref().is_ok_and(|status| status.quorate) {
            return status;
        }
        for index in (0..self.endpoints.len()).filter(|index| *index != first) {
            if self.state().silent_since.get(&index).is_some_and(|since| since.elapsed() < DOWN_MEMORY) {
                continue;
            }
            let slots = self.slots(&call, index);
            let _slot = slots.acquire().await;
            if let Ok(reply) = self.attempt(&call, index).await
                && let Ok(other) = read(&call, &reply, values::cluster_status)
                && other.quorate
            {
                self.state().current = index;
                self.learn(index, &other);
                return Ok(other);
            }
        }
        status
    }

    fn learn(&self, endpoint: usize, status: &ClusterStatus) {
        let mut state = self.state();
        if let Some(host) = &status.answered_by {
            state.endpoint_hosts.insert(endpoint, host.clone());
            // The calls that are still in flight there are this host's work too.
            if let Some(slots) = state.slots.remove(&Worker::Endpoint(endpoint)) {
                state.slots.entry(Worker::Host(host.clone())).or_insert(slots);
            }
        }
        state.down_hosts.retain(|host, _| status.hosts.get(host) != Some(&true));
    }

    /// Tries each endpoint at most once, from the one in use. Returns the first reply and who gave it.
    async fn exchange(&self, call: &Call) -> Result<(usize, Reply)> {
        let mut tried = BTreeSet::new();
        let mut failures = Vec::new();
        while let Some(index) = self.next_endpoint(&tried) {
            let slots = self.slots(call, index);
            let _slot = slots.acquire().await;
            // While this call queued, those ahead of it may have found the endpoint or the host dead.
            if self.next_endpoint(&tried) != Some(index) {
                continue;
            }
            self.check_host(call)?;
            match self.attempt(call, index).await {
                Ok(reply) => {
                    self.note_reply(call, index, &reply, !tried.is_empty());
                    return Ok((index, reply));
                }
                Err(Silence { maybe_sent, why }) => {
                    let message = format!("{}: {why}", self.endpoints[index]);
                    tracing::debug!("no answer to {call} from {message}");
                    if maybe_sent && call.is_write() {
                        return Err(Error::OutcomeUnknown { call: call.to_string(), message });
                    }
                    failures.push(message);
                    tried.insert(index);
                }
            }
        }
        let failures = failures.join("; ");
        let untrusted = failures.contains("invalid peer certificate");
        Err(if untrusted { Error::Untrusted(failures) } else { Error::Unreachable(failures) })
    }

    fn next_endpoint(&self, tried: &BTreeSet<usize>) -> Option<usize> {
        let (current, count) = (self.state().current, self.endpoints.len());
        (0..count).map(|step| (current + step) % count).find(|index| !tried.contains(index))
    }

    fn slots(&self, call: &Call, endpoint: usize) -> Arc<Semaphore> {
        let mut state = self.state();
        let host = call.target().or(state.endpoint_hosts.get(&endpoint)).cloned();
        let worker = host.map_or(Worker::Endpoint(endpoint), Worker::Host);
        state.slots.entry(worker).or_insert_with(|| Semaphore::new(IN_FLIGHT_PER_HOST).into()).clone()
    }

    fn check_host(&self, call: &Call) -> Result<()> {
        let state = self.state();
        match call.target().and_then(|host| state.down_hosts.get(host)) {
            Some((since, error)) if since.elapsed() < DOWN_MEMORY => Err(error.clone()),
            _ => Ok(()),
        }
    }

    fn note_reply(&self, call: &Call, endpoint: usize, reply: &Reply, failed_over: bool) {
        let mut state = self.state();
        if failed_over {
            state.current = endpoint;
        }
        if let (595, Some(host)) = (reply.status, call.target()) {
            let error = Error::of_reply(call, reply.status, &reply.reason, &reply.body);
            state.down_hosts.insert(host.clone(), (Instant::now(), error));
        }
    }

    /// One request to one endpoint. Later calls pass over an endpoint that does not answer it.
    async fn attempt(&self, call: &Call, index: usize) -> Result<Reply, Silence> {
        let result = self.request(call, &self.endpoints[index]).await;
        let mut state = self.state();
        if result.is_ok() {
            state.silent_since.remove(&index);
        } else {
            state.silent_since.insert(index, Instant::now());
            if state.current == index {
                state.current = (index + 1) % self.endpoints.len();
            }
        }
        result
    }

    async fn request(&self, call: &Call, endpoint: &str) -> Result<Reply, Silence> {
        let silence =
            |error: reqwest::Error| Silence { maybe_sent: !error.is_connect(), why: root_cause(&error) };
        let request = self.client.request(call.method.clone(), format!("{endpoint}/api2/json{}", call.path));
        // Proxmox refuses a body on DELETE.
        let has_body = matches!(call.method, Method::POST | Method::PUT);
        let request = match call.file.clone() {
            // Proxmox stops reading fields at the file, so that comes last.
            Some((name, bytes)) => {
                let form = call
                    .parameters
                    .clone()
                    .into_iter()
                    .fold(Form::new(), |form, (key, value)| form.text(key, value));
                let file = Part::bytes(bytes)
                    .file_name(name)
                    .mime_str("application/octet-stream")
                    .map_err(silence)?;
                request.multipart(form.part("filename", file))
            }
            None if has_body => request.form(&call.parameters),
            None => request.query(&call.parameters),
        };
        let mut response = request.send().await.map_err(silence)?;
        let status = response.status();
        let reason = match response.extensions().get::<hyper::ext::ReasonPhrase>() {
            Some(phrase) => self.text(phrase.as_bytes()),
            None => status.canonical_reason().unwrap_or_default().to_owned(),
        };
        // Proxmox never sends these: it is a proxy in front of this endpoint that has lost it.
        if matches!(status.as_u16(), 502..=504) {
            return Err(Silence { maybe_sent: true, why: format!("{} {reason}", status.as_u16()) });
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(silence)? {
            if body.len() + chunk.len() > REPLY_BYTES {
                return Err(Silence { maybe_sent: true, why: "the reply is too large".into() });
            }
            body.extend_from_slice(&chunk);
        }
        // What a success holds is data, and stays as it is.
        let body =
            if status.is_success() { String::from_utf8_lossy(&body).into_owned() } else { self.text(&body) };
        Ok(Reply { status: status.as_u16(), reason, body })
    }

    /// An error page may quote the request's headers.
    fn text(&self, bytes: &[u8]) -> String {
        String::from_utf8_lossy(bytes).replace(self.secret.expose_secret(), "<hidden>")
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn read<T>(call: &Call, reply: &Reply, parse: impl FnOnce(&Value) -> Parsed<T>) -> Result<T> {
    if reply.status != 200 {
        return Err(Error::of_reply(call, reply.status, &reply.reason, &reply.body));
    }
    let body: Value = serde_json::from_str(&reply.body).unwrap_or_default();
    body.get("data").ok_or_else(|| "it is not JSON with `data`".to_owned()).and_then(parse).map_err(|why| {
        if call.is_write() {
            Error::OutcomeUnknown { call: call.to_string(), message: format!("in its reply, {why}") }
        } else {
            Error::Malformed { call: call.to_string(), why }
        }
    })
}

/// The error gives the endpoint's place in the list, since its text may hold a password.
fn endpoint(text: &str, place: usize) -> Result<String> {
    let is_plain = |url: &Url| {
        let extras = [
            Some(url.username()).filter(|name| !name.is_empty()),
            url.password(),
            url.query(),
            url.fragment(),
        ];
        url.scheme() == "https" && extras.iter().all(Option::is_none)
    };
    let url = Url::parse(text).ok().filter(is_plain).ok_or_else(|| {
        Error::Config(format!(
            "endpoint {place} is not a plain HTTPS URL. Write it as https://192.0.2.2:8006"
        ))
    })?;
    Ok(url.as_str().trim_end_matches('/').trim_end_matches("/api2/json").to_owned())
}

/// The header, and the secret part of the token.
fn authorisation(token: &SecretString) -> Result<(HeaderValue, SecretString)> {
    let malformed = |why: &str| {
        Error::Config(format!("the API token {why}. `tokenFile` must hold one line: user@realm!id=secret"))
    };
    let token = token.expose_secret().trim();
    let token = token.strip_prefix("PVEAPIToken=").unwrap_or(token);
    if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(malformed("holds a space, a line break or a character outside ASCII"));
    }
    let split = |text, at| str::rsplit_once(text, at).filter(|(a, b)| !a.is_empty() && !b.is_empty());
    let (id, secret) = split(token, '=').ok_or_else(|| malformed("lacks its ID or its secret"))?;
    let (user, _) = split(id, '!').ok_or_else(|| malformed("has no `!id` after the user"))?;
    split(user, '@').ok_or_else(|| malformed("has no `@realm` in the user"))?;
    let mut header =
        HeaderValue::try_from(format!("PVEAPIToken={token}")).map_err(|_| malformed("is not text"))?;
    header.set_sensitive(true);
    Ok((header, secret.into()))
}
