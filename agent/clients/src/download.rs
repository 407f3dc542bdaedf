//! A file from the web that a manifest names.

use std::time::Duration;

use quorate_core::tree::MAX_FILE_BYTES;
use sha2::{Digest, Sha256, Sha512};
use url::Url;

const CONNECT_LIMIT: Duration = Duration::from_secs(10);

/// The largest file at the pace of a poor line.
const LIMIT: Duration = Duration::from_secs(120);

/// A disk image at the same pace.
const IMAGE_LIMIT: Duration = Duration::from_hours(1);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot download {url}: {cause}")]
    Unreachable { url: Url, cause: String },
    #[error("cannot download {url}: the server answers {status}; check the URL")]
    Refused { url: Url, status: reqwest::StatusCode },
    #[error("{0} is larger than {mib} MiB; use its chart, or commit it in parts", mib = MAX_FILE_BYTES >> 20)]
    TooLarge(Url),
    #[error(
        "{url} has the SHA-256 {found}, not the manifest's; if you trust the new content, commit that checksum"
    )]
    Changed { url: Url, found: String },
}

impl Error {
    pub fn is_passing(&self) -> bool {
        match self {
            Self::Unreachable { .. } => true,
            Self::Refused { status, .. } => status.is_server_error() || status.as_u16() == 429,
            Self::TooLarge(_) | Self::Changed { .. } => false,
        }
    }
}

fn unreachable(url: &Url, error: reqwest::Error) -> Error {
    Error::Unreachable { url: url.clone(), cause: crate::tls::root_cause(&error.without_url()) }
}

async fn open(url: &Url, limit: Duration) -> Result<reqwest::Response, Error> {
    let builder = crate::web::client(url).connect_timeout(CONNECT_LIMIT).read_timeout(LIMIT).timeout(limit);
    let reply = async { builder.build()?.get(url.clone()).send().await };
    let reply = reply.await.map_err(|error| unreachable(url, error))?;
    if !reply.status().is_success() {
        return Err(Error::Refused { url: url.clone(), status: reply.status() });
    }
    Ok(reply)
}

/// The SHA-512 of a file of any size that has this SHA-256, both in hex. The file is not kept.
pub async fn sha512(url: &Url, sha256: &str) -> Result<String, Error> {
    let (mut reply, mut short, mut long) = (open(url, IMAGE_LIMIT).await?, Sha256::new(), Sha512::new());
    while let Some(chunk) = reply.chunk().await.map_err(|error| unreachable(url, error))? {
        short.update(&chunk);
        long.update(&chunk);
    }
    match hex::encode(short.finalize()) {
        found if found == sha256 => Ok(hex::encode(long.finalize())),
        found => Err(Error::Changed { url: url.clone(), found }),
    }
}

pub async fn get(url: &Url) -> Result<Vec<u8>, Error> {
    let mut reply = open(url, LIMIT).await?;
    let mut bytes = Vec::new();
    while let Some(chunk) = reply.chunk().await.map_err(|error| unreachable(url, error))? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(Error::TooLarge(url.clone()));
        }
    }
    Ok(bytes)
}

pub async fn pinned(url: &Url, sha256: &[u8; 32]) -> Result<Vec<u8>, Error> {
    let bytes = get(url).await?;
    let found = Sha256::digest(&bytes);
    if found[..] == sha256[..] {
        Ok(bytes)
    } else {
        Err(Error::Changed { url: url.clone(), found: hex::encode(found) })
    }
}
