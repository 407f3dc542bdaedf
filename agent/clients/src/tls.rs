//! The one cryptography provider that every TLS connection uses, and trust without a CA.

use std::sync::Arc;

use quorate_core::secrets::Pem;
use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, NamedGroup, OtherError,
    RootCertStore, SignatureScheme, WantsVerifier,
};
use sha2::Digest;

use crate::secrets::pki::Leaf;

/// For `ClientConfig::builder_with_provider`.
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring())
}

/// Makes ring the process's provider, without which building a reqwest client panics. Safe to repeat.
pub fn install_provider() {
    // The only error is that one is installed already.
    let _ = ring().install_default();
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds without cmake")]
fn ring() -> CryptoProvider {
    let mut provider = rustls::crypto::ring::default_provider();
    // A handshake starts with a key of the first group. One of P-384 costs more than all the rest of a look at a node.
    provider.kx_groups.sort_by_key(|group| group.name() != NamedGroup::X25519);
    provider
}

/// The layers above the last only say that a request failed.
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    reason(std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error))
}

/// An error's words, with those about a certificate's dates replaced. rustls's have the time of day in them, which
/// would make a new status of every pass, and do not say that a clock may be at fault.
pub(crate) fn reason(error: impl ToString) -> String {
    let text = error.to_string();
    let dates = [
        ("certificate expired: verification time", "it has expired, or this machine's clock is ahead"),
        ("certificate not valid yet: verification time", "it is not valid yet; check that the clocks agree"),
        (
            "received fatal alert: CertificateExpired",
            "it finds our certificate out of date; check that the clocks agree",
        ),
    ];
    let plain = |(theirs, ours): &(&str, &str)| Some(format!("{}{ours}", text.split_once(theirs)?.0));
    dates.iter().find_map(plain).unwrap_or(text)
}

/// Takes the certificates with these SHA-256 fingerprints, whatever their names and dates. `None` takes any.
pub(crate) fn pinned(pins: Option<Vec<[u8; 32]>>) -> Arc<dyn ServerCertVerifier> {
    Arc::new(Pinned { pins, algorithms: ring().signature_verification_algorithms })
}

/// For gRPC with a server that `ca` vouches for, as the client of `leaf`.
pub(crate) fn mutual(ca: &Pem, leaf: &Leaf) -> Result<Arc<ClientConfig>, rustls::Error> {
    let mut roots = RootCertStore::empty();
    roots.add(ca.expose_der().into())?;
    let certificate = leaf.certificate.expose_der().to_vec().into();
    let key = PrivateKeyDer::try_from(leaf.key.expose_der().to_vec())
        .map_err(|why| rustls::Error::General(why.into()))?;
    builder()?.with_root_certificates(roots).with_client_auth_cert(vec![certificate], key).map(for_grpc)
}

/// For gRPC with whoever answers.
pub(crate) fn unverified() -> Result<Arc<ClientConfig>, rustls::Error> {
    Ok(for_grpc(builder()?.dangerous().with_custom_certificate_verifier(pinned(None)).with_no_client_auth()))
}

fn builder() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, rustls::Error> {
    ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()
}

fn for_grpc(mut config: ClientConfig) -> Arc<ClientConfig> {
    config.alpn_protocols = vec![b"h2".to_vec()];
    // A resumed session shows no certificate, and each connection should prove the server anew.
    config.resumption = Resumption::disabled();
    Arc::new(config)
}

#[derive(thiserror::Error)]
#[error("its fingerprint is {0}")]
struct NotPinned(String);

// rustls words a verifier's error with `Debug`.
impl std::fmt::Debug for NotPinned {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

/// The server must still prove that it holds the certificate's key.
#[derive(Debug)]
struct Pinned {
    pins: Option<Vec<[u8; 32]>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let offered: [u8; 32] = sha2::Sha256::digest(certificate).into();
        if self.pins.as_ref().is_none_or(|pins| pins.contains(&offered)) {
            return Ok(ServerCertVerified::assertion());
        }
        let fingerprint = offered.map(|byte| format!("{byte:02X}")).join(":");
        Err(CertificateError::Other(OtherError(Arc::new(NotPinned(fingerprint)))).into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
