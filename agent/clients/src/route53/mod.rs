//! Amazon Route 53: hosted zones by name, their records, and batches of changes.

mod error;
mod recent;
mod xml;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use quorate_core::config;
use quorate_core::outside::dns::{Batch, HostedZone, RecordSet, ZoneId};
use reqwest::{Client, Method, redirect};
use url::Url;

pub use self::error::Error;
use self::recent::Recent;
use crate::tls::root_cause;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Route 53 is global, and takes signatures for this region.
const REGION: &str = "us-east-1";
const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const CALL_LIMIT: Duration = Duration::from_secs(30);
/// Before each further try of a call that Route 53 was too busy for. It allows an account five calls a second.
const PAUSES: [Duration; 3] = [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(3)];
/// A page has 300 sets, and a zone 10,000 unless its quota has been raised.
const MAX_PAGES: usize = 1000;

/// All but what SigV4 leaves as it is.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

type Query = Vec<(&'static str, String)>;

/// Share one among all clusters, so that a zone is read once for all of them.
pub struct Route53 {
    endpoint: Url,
    credentials: Credentials,
    http: Client,
    zones: Recent<String, Vec<HostedZone>>,
    records: Recent<ZoneId, Arc<[RecordSet]>>,
}

impl Route53 {
    /// Reads the credentials, and calls nobody.
    pub fn new(config: &config::Route53) -> Result<Self> {
        let file = &config.credentials_file;
        let unusable =
            |why| Error::Config(format!("{}, the `credentialsFile` of route53, {why}", file.display()));
        let text = crate::file::text(file).map_err(|error| unusable(format!("cannot be read: {error}")))?;
        let keys = crate::snapshots::credentials::parse(&text).map_err(unusable)?;
        let builder = crate::web::client(&config.endpoint)
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_LIMIT)
            .timeout(CALL_LIMIT);
        Ok(Self {
            endpoint: config.endpoint.clone(),
            credentials: Credentials::new(keys.key_id, keys.secret_key, keys.token, None, "credentialsFile"),
            http: builder.build().map_err(|error| Error::Config(root_cause(&error)))?,
            zones: Recent::default(),
            records: Recent::default(),
        })
    }

    /// The hosted zones of this name, as they were at most `age` ago.
    pub async fn zones(&self, name: &str, age: Duration) -> Result<Vec<HostedZone>> {
        let list = async {
            let (action, mut zones) = (format!("list the hosted zones named {name}"), Vec::new());
            let read = |reply: &str| xml::zones(reply, name, &mut zones);
            self.pages(&action, "hostedzonesbyname", vec![("dnsname", name.to_owned())], read).await?;
            Ok(zones)
        };
        self.zones.get(name.to_owned(), age, list).await
    }

    /// The zone's sets, as they were at most `age` ago and after our last change to it.
    pub async fn records(&self, zone: &ZoneId, age: Duration) -> Result<Arc<[RecordSet]>> {
        let list = async {
            let (action, mut sets) = (format!("list the records of the hosted zone {zone}"), Vec::new());
            let read = |reply: &str| xml::records(reply, &mut sets);
            self.pages(&action, &format!("hostedzone/{zone}/rrset"), Vec::new(), read).await?;
            Ok(sets.into())
        };
        self.records.get(zone.clone(), age, list).await
    }

    /// Returns once Route 53 has taken the batch, which may be a minute before all its servers answer so.
    pub async fn change(&self, zone: &ZoneId, batch: &Batch) -> Result<()> {
        let (action, path) = (format!("change {batch}"), format!("hostedzone/{zone}/rrset/"));
        let body = xml::changes(batch);
        let change = self.call(&action, Method::POST, &path, &[], &body);
        self.records.spoil(zone.clone(), change).await.map(drop)
    }

    /// `read` takes in a page, and gives the query for the next.
    async fn pages(
        &self,
        action: &str,
        path: &str,
        mut query: Query,
        mut read: impl FnMut(&str) -> Result<Option<Query>, String>,
    ) -> Result<()> {
        let garbled = |why| Error::Garbled { action: action.to_owned(), why };
        for _ in 0..MAX_PAGES {
            match read(&self.call(action, Method::GET, path, &query, "").await?).map_err(garbled)? {
                None => return Ok(()),
                Some(next) if next == query => break,
                Some(next) => query = next,
            }
        }
        Err(garbled("the list does not end".to_owned()))
    }

    /// Only a call that was turned away unread is repeated here.
    async fn call(
        &self,
        action: &str,
        method: Method,
        path: &str,
        query: &[(&str, String)],
        body: &str,
    ) -> Result<String> {
        let mut url = self.endpoint.clone();
        url.set_path(&format!("/2013-04-01/{path}"));
        let pairs = query.iter().map(|(key, value)| format!("{key}={}", utf8_percent_encode(value, ESCAPED)));
        url.set_query(Some(&*Vec::from_iter(pairs).join("&")).filter(|query| !query.is_empty()));
        let mut pauses = PAUSES.into_iter();
        loop {
            match (self.send(action, &method, &url, body).await, pauses.next()) {
                (Err(Error::Busy { .. }), Some(pause)) => tokio::time::sleep(pause).await,
                (outcome, _) => return outcome,
            }
        }
    }

    async fn send(&self, action: &str, method: &Method, url: &Url, body: &str) -> Result<String> {
        let unreachable = |error: reqwest::Error| Error::Unreachable {
            action: action.to_owned(),
            cause: format!("{}: {}", self.endpoint, root_cause(&error.without_url())),
        };
        let mut request = self.http.request(method.clone(), url.clone());
        let signature = self.signature(method, url, body);
        for (name, value) in
            signature.map_err(|why| Error::Config(format!("cannot sign for Route 53: {why}")))?
        {
            request = request.header(name, value);
        }
        if !body.is_empty() {
            request = request.header("content-type", "application/xml").body(body.to_owned());
        }
        let reply = request.send().await.map_err(unreachable)?;
        let (status, text) = (reply.status(), reply.text().await.map_err(unreachable)?);
        if status.is_success() {
            return Ok(text);
        }
        // A refusal may quote the request's headers.
        let token = self.credentials.session_token().filter(|token| !token.is_empty());
        let text = token.map(|token| text.replace(token, "***")).unwrap_or(text);
        Err(Error::of(action, status, xml::fault(&text)))
    }

    /// The headers that sign a request.
    fn signature(
        &self,
        method: &Method,
        url: &Url,
        body: &str,
    ) -> Result<Vec<(String, String)>, Box<dyn std::error::Error + Send + Sync>> {
        let identity = self.credentials.clone().into();
        let terms = v4::SigningParams::builder()
            .identity(&identity)
            .region(REGION)
            .name("route53")
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build()?;
        let body = SignableBody::Bytes(body.as_bytes());
        let request = SignableRequest::new(method.as_str(), url.as_str(), std::iter::empty(), body)?;
        let (instructions, _) = sign(request, &terms.into())?.into_parts();
        Ok(instructions.headers().map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
    }
}
