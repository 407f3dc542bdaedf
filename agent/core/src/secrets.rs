//! A cluster's secrets, of whichever distribution, and the kinds of value that they are made of.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use secrecy::SecretString;
use serde_json::{Value, json};

use crate::desired::Flavour;
use crate::ids::Fingerprint;
use crate::render::{cloud, talos, yaml};

/// What `secrets.age` holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ClusterSecrets {
    Talos(Box<talos::Secrets>),
    Cloud(Box<cloud::Secrets>),
}

/// A certificate authority.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Authority {
    pub certificate: Pem,
    pub key: Pem,
}

/// Text that `Debug` hides. Unlike a `SecretString` it can be compared.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

/// A certificate or a key. `Debug` hides it.
#[derive(Clone, PartialEq, Eq)]
pub struct Pem {
    text: String,
    der: Vec<u8>,
}

/// Names keys and lines, never what they hold.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum InvalidSecrets {
    #[error("the secrets bundle is not valid YAML at line {line}")]
    Syntax { line: u64 },
    #[error("the secrets bundle lacks `{key}`; it should be a file that `talosctl gen secrets` wrote")]
    Missing { key: String },
    #[error("`{key}` in the secrets bundle is not base64-encoded PEM")]
    NotPem { key: String },
}

impl ClusterSecrets {
    pub fn from_yaml(text: impl AsRef<[u8]>) -> Result<Self, InvalidSecrets> {
        let bundle = Bundle::read(text.as_ref())?;
        if bundle.has(cloud::Secrets::TELLTALE) {
            cloud::Secrets::of(&bundle).map(Self::from)
        } else {
            talos::Secrets::from_yaml(text).map(Self::from)
        }
    }

    /// Stand-ins, for showing and checking a config without the real secrets. No node can run on them.
    pub fn placeholders(flavour: Flavour) -> Self {
        match flavour {
            Flavour::Talos => talos::Secrets::placeholders().into(),
            Flavour::Rke2 | Flavour::Rancher | Flavour::None => cloud::Secrets::placeholders().into(),
        }
    }

    pub fn to_yaml(&self) -> SecretString {
        match self {
            Self::Talos(secrets) => secrets.to_yaml(),
            Self::Cloud(secrets) => secrets.to_yaml(),
        }
    }

    pub fn fingerprint(&self) -> Fingerprint {
        match self {
            Self::Talos(secrets) => secrets.fingerprint(),
            Self::Cloud(secrets) => secrets.fingerprint(),
        }
    }

    pub fn talos(&self) -> Option<&talos::Secrets> {
        if let Self::Talos(secrets) = self { Some(secrets) } else { None }
    }

    pub fn cloud(&self) -> Option<&cloud::Secrets> {
        if let Self::Cloud(secrets) = self { Some(secrets) } else { None }
    }

    /// The CAs that vouch for the Kubernetes API servers, and for their clients.
    pub fn kubernetes(&self) -> Option<(&Authority, &Authority)> {
        match self {
            Self::Talos(secrets) => Some((&secrets.kubernetes, &secrets.kubernetes)),
            Self::Cloud(secrets) => secrets.rke2.as_ref().map(|rke2| (&rke2.server, &rke2.client)),
        }
    }
}

impl From<talos::Secrets> for ClusterSecrets {
    fn from(secrets: talos::Secrets) -> Self {
        Self::Talos(secrets.into())
    }
}

impl From<cloud::Secrets> for ClusterSecrets {
    fn from(secrets: cloud::Secrets) -> Self {
        Self::Cloud(secrets.into())
    }
}

/// A file of secrets, whose keys are named with dots.
pub(crate) struct Bundle(Value);

impl Bundle {
    pub fn read(text: &[u8]) -> Result<Self, InvalidSecrets> {
        let documents = yaml::read(text).map_err(|line| InvalidSecrets::Syntax { line })?;
        Ok(Self(documents.into_iter().next().unwrap_or_default()))
    }

    fn get(&self, key: &str) -> &Value {
        key.split('.').fold(&self.0, |value, part| &value[part])
    }

    pub fn has(&self, key: &str) -> bool {
        !self.get(key).is_null()
    }

    pub fn secret(&self, key: &str) -> Result<Secret, InvalidSecrets> {
        match self.get(key).as_str() {
            None | Some("") => Err(InvalidSecrets::Missing { key: key.to_owned() }),
            Some(text) => Ok(Secret::new(text)),
        }
    }

    pub fn pem(&self, key: &str) -> Result<Pem, InvalidSecrets> {
        Pem::from_base64(self.secret(key)?.expose())
            .ok_or_else(|| InvalidSecrets::NotPem { key: key.to_owned() })
    }

    pub fn authority(&self, name: &str) -> Result<Authority, InvalidSecrets> {
        Ok(Authority {
            certificate: self.pem(&format!("certs.{name}.crt"))?,
            key: self.pem(&format!("certs.{name}.key"))?,
        })
    }
}

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl Pem {
    /// RFC 7468 fixes the length of a line.
    const BYTES_PER_LINE: usize = 48;

    pub fn encode(label: &str, der: &[u8]) -> Self {
        let body: String =
            der.chunks(Self::BYTES_PER_LINE).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
        Self { text: format!("-----BEGIN {label}-----\n{body}-----END {label}-----\n"), der: der.to_vec() }
    }

    pub(crate) fn placeholder() -> Self {
        Self::encode("PLACEHOLDER", b"placeholder")
    }

    pub fn from_base64(encoded: &str) -> Option<Self> {
        Self::parse(String::from_utf8(decode(encoded)?).ok()?)
    }

    pub fn parse(text: String) -> Option<Self> {
        let (_, after_label) = text.split_once("-----BEGIN ")?.1.split_once("-----")?;
        let der = decode(after_label.split_once("-----END ")?.0)?;
        (!der.is_empty()).then_some(Self { text, der })
    }

    pub fn expose_text(&self) -> &str {
        &self.text
    }

    /// What the first block holds.
    pub fn expose_der(&self) -> &[u8] {
        &self.der
    }

    /// As machine configs, talosconfigs and kubeconfigs hold it.
    pub fn expose_base64(&self) -> String {
        BASE64_STANDARD.encode(&self.text)
    }
}

fn decode(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text.split_whitespace().collect::<String>()).ok()
}

impl Authority {
    pub(crate) fn placeholder() -> Self {
        Self { certificate: Pem::placeholder(), key: Pem::placeholder() }
    }

    pub(crate) fn to_value(&self) -> Value {
        json!({"crt": self.certificate.expose_base64(), "key": self.key.expose_base64()})
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[redacted]")
    }
}

impl fmt::Debug for Pem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[redacted]")
    }
}
