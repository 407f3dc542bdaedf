//! The Talos Image Factory.

use std::time::Duration;

use quorate_core::ids::SchematicId;
use quorate_core::render::talos::{Schematic, disk_image_path};
use quorate_core::version::Version;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Certificate, Client, RequestBuilder, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::{Position, Url};

use crate::tls::root_cause;
use crate::web;

const CONNECT_LIMIT: Duration = Duration::from_secs(10);

/// The first request for a version's extensions waits while the factory fetches them from a registry.
const REQUEST_LIMIT: Duration = Duration::from_secs(60);

/// The longest real answer, the list of extensions, is under a hundredth of this.
const MAX_ANSWER_BYTES: usize = 8 * 1024 * 1024;

/// Enough for the factory's one-line reasons, and not for a proxy's error page.
const MAX_REASON_CHARS: usize = 300;

/// Old names, and the ones that the factory tries when a version lacks them. All are under `siderolabs/`.
const RENAMED: &[(&str, &str)] = &[
    ("amdgpu-firmware", "amdgpu"),
    ("gasket", "gasket-driver"),
    ("i915-ucode", "i915"),
    ("nonfree-kmod-nvidia", "nonfree-kmod-nvidia-lts"),
    ("nvidia-container-toolkit", "nvidia-container-toolkit-lts"),
    ("nvidia-fabricmanager", "nvidia-fabric-manager-lts"),
    ("nvidia-open-gpu-kernel-modules", "nvidia-open-gpu-kernel-modules-lts"),
    ("talos-vmtoolsd", "vmtoolsd-guest-agent"),
    ("usb-modem", "usb-modem-drivers"),
    ("v4l-uvc", "v4l-uvc-drivers"),
    ("xe-guest-utilities", "xen-guest-agent"),
];

/// Cheap to clone.
#[derive(Debug, Clone)]
pub struct Factory {
    url: Url,
    http: Client,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the Image Factory cannot be used: {0}")]
    Settings(String),
    #[error(
        "the Image Factory at {host} did not answer when asked to {action}: {cause}. Check `imageFactory`, and the network between here and there"
    )]
    Unreachable { host: String, action: String, cause: String },
    #[error("the Image Factory at {host} would not {action} ({status}): {reason}")]
    Refused { host: String, action: String, status: StatusCode, reason: String },
    #[error(
        "{host} gave an answer that is not an Image Factory's when asked to {action}; check `imageFactory`"
    )]
    Malformed { host: String, action: String },
}

impl Error {
    /// Whether trying again later can help. Every call here is safe to repeat.
    pub fn is_passing(&self) -> bool {
        match self {
            Self::Unreachable { .. } => true,
            Self::Refused { status, .. } => {
                status.is_server_error()
                    || [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(status)
            }
            Self::Settings(_) | Self::Malformed { .. } => false,
        }
    }
}

impl Factory {
    /// `extra_ca` is PEM, and is trusted besides the system's CAs.
    pub fn new(url: &Url, extra_ca: Option<&[u8]>) -> Result<Self, Error> {
        // Nodes pull installers from the root of the host, and this URL ends up in logs and on Proxmox.
        let is_bare = url.as_str() == format!("{}/", url.origin().ascii_serialization());
        if !is_bare || !["http", "https"].contains(&url.scheme()) {
            let rule = "its URL must be like https://factory.talos.dev, with no user, path or query";
            return Err(Error::Settings(rule.to_owned()));
        }
        let authorities = match extra_ca.map(Certificate::from_pem_bundle) {
            None => Vec::new(),
            Some(Ok(authorities)) if !authorities.is_empty() => authorities,
            Some(_) => return Err(Error::Settings("its CA file holds no PEM certificate".to_owned())),
        };

        let builder = web::client(url).connect_timeout(CONNECT_LIMIT).timeout(REQUEST_LIMIT);
        // A factory on this machine works on one that has no CAs installed.
        let builder = match web::is_local(url) {
            true => builder.tls_certs_only(authorities),
            false => builder.tls_certs_merge(authorities),
        };
        let http = builder.build().map_err(|error| Error::Settings(root_cause(&error)))?;
        Ok(Self { url: url.clone(), http })
    }

    /// With its port, if it has one: the registry in an installer's name.
    pub fn host(&self) -> &str {
        &self.url[Position::BeforeHost..Position::AfterPort]
    }

    pub fn disk_image_url(&self, schematic: &SchematicId, version: Version, secure_boot: bool) -> Url {
        self.at(&disk_image_path(schematic, version, secure_boot))
    }

    /// Makes the schematic known, as it must be before its images are asked for. Use the ID returned: a
    /// factory with accounts gives another than [`Schematic::id`].
    pub async fn register(&self, schematic: &Schematic) -> Result<SchematicId, Error> {
        #[derive(Deserialize)]
        struct Created {
            id: SchematicId,
        }

        let Some(text) = schematic.canonical() else { return Ok(schematic.id()) };
        let request =
            self.http.post(self.at("schematics")).header(CONTENT_TYPE, "application/yaml").body(text);
        let created: Created =
            self.ask(request, format!("register schematic {}", schematic.id().short())).await?;
        Ok(created.id)
    }

    /// The final releases that it can build, oldest first.
    pub async fn versions(&self) -> Result<Vec<Version>, Error> {
        let tags: Vec<String> =
            self.ask(self.http.get(self.at("versions")), "list its versions".into()).await?;
        let mut versions: Vec<Version> = tags.iter().filter_map(|tag| tag.parse().ok()).collect();
        versions.sort();
        Ok(versions)
    }

    /// The names of the official extensions that exist for a version.
    pub async fn extensions(&self, version: Version) -> Result<Vec<String>, Error> {
        #[derive(Deserialize)]
        struct Extension {
            name: String,
        }

        let request = self.http.get(self.at(&format!("version/{version}/extensions/official")));
        // Go writes an empty list as null.
        let listed: Option<Vec<Extension>> =
            self.ask(request, format!("list the extensions of {version}")).await?;
        Ok(listed.into_iter().flatten().map(|extension| extension.name).collect())
    }

    fn at(&self, path: &str) -> Url {
        let mut url = self.url.clone();
        url.set_path(path);
        url
    }

    async fn ask<T: DeserializeOwned>(&self, request: RequestBuilder, action: String) -> Result<T, Error> {
        let host = self.host().to_owned();
        match fetch(request).await {
            Err(error) => Err(Error::Unreachable { host, action, cause: root_cause(&error) }),
            Ok((status, body)) if status.is_success() => {
                serde_json::from_slice(&body).map_err(|_| Error::Malformed { host, action })
            }
            Ok((status, body)) => {
                let reason = quorate_core::text::one_line(&String::from_utf8_lossy(&body), MAX_REASON_CHARS);
                Err(Error::Refused { host, action, status, reason })
            }
        }
    }
}

/// Those of a schematic's extensions that a version lacks, given what [`Factory::extensions`] lists for it.
/// Registering does not check this; the image would fail to build only when a node asked for it.
pub fn missing_extensions(schematic: &Schematic, available: &[String]) -> Vec<String> {
    let is_listed = |name: &str| available.iter().any(|listed| listed == name);
    let is_renamed = |name: &str| {
        let renamed = RENAMED.iter().find(|(old, _)| name.strip_prefix("siderolabs/") == Some(old));
        renamed.is_some_and(|(_, new)| is_listed(&format!("siderolabs/{new}")))
    };
    schematic.extensions().iter().filter(|name| !is_listed(name) && !is_renamed(name)).cloned().collect()
}

/// Stops reading an answer that is too long, which then fails to parse.
async fn fetch(request: RequestBuilder) -> reqwest::Result<(StatusCode, Vec<u8>)> {
    let mut response = request.send().await?;
    let mut body = Vec::new();
    while body.len() < MAX_ANSWER_BYTES
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    Ok((response.status(), body))
}
