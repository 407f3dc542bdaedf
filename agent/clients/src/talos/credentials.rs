//! How we prove ourselves to a node, and it to us.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use quorate_core::render::talos::Secrets;
use quorate_core::secrets::Pem;
use rustls::ClientConfig;

use crate::secrets::pki::Leaf;
use crate::secrets::{PkiError, talos_leaf};
use crate::tls;

/// An administrator's certificate for one cluster, and trust in that cluster's CA alone. Cheap to clone.
#[derive(Clone)]
pub struct Credentials {
    tls: Arc<ClientConfig>,
}

impl Credentials {
    /// Takes about a millisecond, so prefer a short `ttl` and mint again.
    pub fn mint(secrets: &Secrets, now: Timestamp, ttl: Duration) -> Result<Self, PkiError> {
        Self::of(&secrets.os.certificate, &talos_leaf(secrets, now, ttl)?)
    }

    pub(super) fn of(ca: &Pem, leaf: &Leaf) -> Result<Self, PkiError> {
        tls::mutual(ca, leaf).map(|tls| Self { tls }).map_err(|_| PkiError::Making("a TLS identity"))
    }

    pub(super) fn tls(&self) -> Arc<ClientConfig> {
        Arc::clone(&self.tls)
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Credentials([redacted])")
    }
}
