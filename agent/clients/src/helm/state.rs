//! A release's newest revision, read from the Secret in which Helm keeps it. That costs two requests and no `helm`.

use std::fmt;
use std::io::{Read, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use secrecy::SecretString;
use serde_json::Value;

use super::{Error, Release, ReleaseName, Result};
use crate::kubernetes::Kubernetes;

pub(super) const DIGEST_LABEL: &str = "quorate-digest";

/// The revision that a run of ours was to make, a dot, and that run's token. Helm copies labels to each later
/// revision, so only the number tells ours from one that a person made.
pub(super) const RUN_LABEL: &str = "quorate-run";

/// A Secret holds 1 MiB, and no honest revision packs 64 times.
const MAX_RECORD_BYTES: u64 = 64 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Deployed,
    Failed,
    /// Being installed, upgraded, rolled back or uninstalled, or left so by a crash: see [`super::Helm::recover`].
    Pending,
    /// By hand, with its history kept.
    Uninstalled,
}

#[derive(Clone)]
pub struct State {
    pub revision: u32,
    pub status: Status,
    pub chart: String,
    pub chart_version: String,
    /// [`Release::digest`], if we made this revision and it was not cut short.
    pub digest: Option<String>,
    /// Its objects as YAML documents, without hooks and without the chart's `crds/`.
    pub manifest: SecretString,
    description: String,
}

impl State {
    /// Helm's words for the revision, which for a failed one are its reason. Only the inputs that made it can
    /// tell which of them are secret, so with any others they are withheld.
    pub fn description(&self, made_from: &Release) -> String {
        if self.digest.as_ref() == Some(&made_from.digest) {
            return made_from.hidden().reason(&self.description);
        }
        let ReleaseName { namespace, name } = &made_from.name;
        format!(
            "revision {} was made from other inputs; see `helm history {name} -n {namespace}`",
            self.revision
        )
    }
}

impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { revision, status, chart, chart_version, .. } = self;
        write!(f, "State({chart} {chart_version}, revision {revision}, {status:?})")
    }
}

/// `None` when there is no such release.
pub async fn state(kubernetes: &Kubernetes, name: &ReleaseName) -> Result<Option<State>> {
    Ok(Stored::read(kubernetes, name).await?.map(|stored| stored.state()))
}

pub(super) struct Stored {
    pub revision: u32,
    pub secret: Value,
    record: Value,
}

impl Stored {
    pub async fn read(kubernetes: &Kubernetes, name: &ReleaseName) -> Result<Option<Self>> {
        let Some(secret) = kubernetes.newest_revision(&name.namespace, &name.name).await? else {
            return Ok(None);
        };
        let record = secret["data"]["release"].as_str().and_then(decode).unwrap_or_default();
        let revision = record["version"].as_u64().and_then(|number| u32::try_from(number).ok());
        match revision.filter(|_| record["info"].is_object()) {
            Some(revision) => Ok(Some(Self { revision, secret, record })),
            None => Err(Error::Damaged {
                release: name.to_string(),
                secret: format!("{}/{}", name.namespace, text(&secret["metadata"]["name"])),
            }),
        }
    }

    pub fn status(&self) -> Status {
        match self.record["info"]["status"].as_str().unwrap_or_default() {
            "deployed" => Status::Deployed,
            "uninstalled" => Status::Uninstalled,
            "pending-install" | "pending-upgrade" | "pending-rollback" | "uninstalling" => Status::Pending,
            _ => Status::Failed,
        }
    }

    pub fn is_first_install(&self) -> bool {
        self.revision == 1 && self.record["info"]["status"] == "pending-install"
    }

    fn label(&self, name: &str) -> Option<&str> {
        self.secret["metadata"]["labels"][name].as_str()
    }

    /// Of the run of ours that made this revision.
    pub fn token(&self) -> Option<&str> {
        self.label(RUN_LABEL)?.strip_prefix(&format!("{}.", self.revision))
    }

    /// An uninstall reuses the newest revision, so the token does not say who began it.
    pub fn is_being_uninstalled(&self) -> bool {
        self.record["info"]["status"] == "uninstalling"
    }

    pub fn last_written(&self) -> Timestamp {
        let created =
            self.secret["metadata"]["creationTimestamp"].as_str().and_then(|time| time.parse().ok());
        let modified =
            self.label("modifiedAt").and_then(|seconds| Timestamp::from_second(seconds.parse().ok()?).ok());
        created.max(modified).unwrap_or_default()
    }

    pub fn state(&self) -> State {
        let chart = &self.record["chart"]["metadata"];
        State {
            revision: self.revision,
            status: self.status(),
            chart: text(&chart["name"]),
            chart_version: text(&chart["version"]),
            digest: self.token().and(self.label(DIGEST_LABEL)).map(String::from),
            manifest: text(&self.record["manifest"]).into(),
            description: text(&self.record["info"]["description"]),
        }
    }

    /// The Secret as Helm would have left it on failing, and without our digest, since the inputs were not at fault.
    pub fn into_interrupted(mut self) -> Option<Value> {
        self.record["info"]["status"] = "failed".into();
        self.record["info"]["description"] = "Interrupted, and marked as failed by quorate".into();
        *self.secret.pointer_mut("/data/release")? = encode(&self.record)?.into();
        let labels = self.secret.pointer_mut("/metadata/labels")?.as_object_mut()?;
        labels.insert("status".into(), "failed".into());
        labels.remove(DIGEST_LABEL);
        Some(self.secret)
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// Gzipped JSON, in base64 once for Helm and once for the Secret.
fn decode(data: &str) -> Option<Value> {
    let packed = BASE64_STANDARD.decode(BASE64_STANDARD.decode(data).ok()?).ok()?;
    let mut json = Vec::new();
    GzDecoder::new(&*packed).take(MAX_RECORD_BYTES).read_to_end(&mut json).ok()?;
    serde_json::from_slice(&json).ok()
}

fn encode(record: &Value) -> Option<String> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::best());
    packer.write_all(record.to_string().as_bytes()).ok()?;
    Some(BASE64_STANDARD.encode(BASE64_STANDARD.encode(packer.finish().ok()?)))
}
