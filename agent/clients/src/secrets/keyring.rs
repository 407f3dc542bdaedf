//! The age keys that protect secrets and snapshots at rest.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use age::armor::{ArmoredReader, ArmoredWriter, Format};
use age::{DecryptError, Decryptor, EncryptError, Encryptor, Identity, Recipient};
use secrecy::{ExposeSecret, SecretSlice, SecretString};

use super::stamp::Stamp;

type Identities = Vec<Box<dyn Identity + Send + Sync>>;
/// By their public keys, so each is there once.
type Recipients = BTreeMap<String, Box<dyn Recipient + Send + Sync>>;

/// Decrypts with the agent's keys, and encrypts to those and to the recovery keys. Cheap to clone.
#[derive(Clone)]
pub struct Keyring {
    file: PathBuf,
    public_key: Arc<str>,
    identities: Arc<Identities>,
    recipients: Arc<Recipients>,
}

/// No variant quotes a key, in case a private one was put where a public one belongs.
#[derive(Debug, thiserror::Error)]
pub enum KeyringError {
    #[error("cannot read the age key {}: {error}; check the path, since a new one from `age-keygen -o FILE` opens no secrets that exist", file.display())]
    Unreadable { file: PathBuf, error: io::Error },
    #[error("line {line} of {} is not an age private key, which starts with AGE-SECRET-KEY-", file.display())]
    NotAnIdentity { file: PathBuf, line: usize },
    #[error("{} holds no age key; `age-keygen -o FILE` makes one", file.display())]
    NoIdentity { file: PathBuf },
    #[error("recipient {position} is not an age public key, which starts with age1")]
    NotARecipient { position: usize },
    #[error(
        "post-quantum and classic age keys cannot be mixed; use one kind for the identity and all recipients"
    )]
    MixedKinds,
    #[error("it was not encrypted to the age key in {}; restore the key that it was made with", file.display())]
    WrongKey { file: PathBuf },
    #[error("it is damaged, or is not an age file")]
    Damaged,
    #[error("cannot encrypt: {0}")]
    Encrypt(#[from] io::Error),
}

/// Encrypts what is written to it. The output cannot be read back unless [`Self::finish`] is called.
pub struct EncryptingWriter<W: Write>(age::stream::StreamWriter<W>);

/// A new identity file, like the one that `age-keygen` writes.
#[expect(deprecated, reason = "the `age` that distributions ship cannot read post-quantum keys")]
pub fn generate_identity() -> SecretString {
    let identity = age::x25519::Identity::generate();
    format!("# public key: {}\n{}\n", identity.to_public(), identity.to_string().expose_secret()).into()
}

fn parse_identity(line: &str) -> Option<(Box<dyn Identity + Send + Sync>, String)> {
    if let Ok(identity) = line.parse::<age::x25519::Identity>() {
        let public = identity.to_public().to_string();
        return Some((Box::new(identity), public));
    }
    let identity = line.parse::<age::pq::Identity>().ok()?;
    let public = identity.to_public().to_string();
    Some((Box::new(identity), public))
}

#[expect(deprecated, reason = "classic keys are the ones that people have")]
fn parse_recipient(text: &str) -> Option<Box<dyn Recipient + Send + Sync>> {
    match text.parse::<age::x25519::Recipient>() {
        Ok(recipient) => Some(Box::new(recipient)),
        Err(_) => Some(Box::new(text.parse::<age::pq::Recipient>().ok()?)),
    }
}

impl Keyring {
    pub fn load(identity_file: &Path, extra_recipients: &[String]) -> Result<Self, KeyringError> {
        let file = identity_file.to_owned();
        let text = match crate::file::text(&file) {
            Ok(text) => text,
            Err(error) => return Err(KeyringError::Unreadable { file, error }),
        };

        let (mut identities, mut recipients) = (Identities::new(), Recipients::new());
        let lines = text.lines().zip(1..);
        for (key, line) in lines.filter(|(key, _)| !key.is_empty() && !key.starts_with('#')) {
            let parsed =
                parse_identity(key).and_then(|(it, public)| Some((it, parse_recipient(&public)?, public)));
            let Some((identity, recipient, public)) = parsed else {
                return Err(KeyringError::NotAnIdentity { file, line });
            };
            identities.push(identity);
            recipients.insert(public, recipient);
        }
        let Some(public_key) = recipients.keys().next().map(|key| key.as_str().into()) else {
            return Err(KeyringError::NoIdentity { file });
        };
        for (key, position) in extra_recipients.iter().zip(1..) {
            let recipient = parse_recipient(key.trim()).ok_or(KeyringError::NotARecipient { position })?;
            recipients.insert(key.trim().to_lowercase(), recipient);
        }

        let keyring = Self { file, public_key, identities: identities.into(), recipients: recipients.into() };
        // Keys that do not go together should fail now, and not when a cluster is first created.
        keyring.encryptor()?;
        Ok(keyring)
    }

    /// Of one of our identities: what a SOPS file is to be encrypted to.
    pub fn public_key(&self) -> &str {
        &self.public_key
    }

    /// Each recipient's public key, and a keyring that encrypts to it alone.
    pub(crate) fn by_recipient(&self) -> impl Iterator<Item = (&str, Self)> {
        self.recipients.keys().filter_map(|key| {
            let recipients = Recipients::from([(key.clone(), parse_recipient(key)?)]).into();
            Some((key.as_str(), Self { recipients, ..self.clone() }))
        })
    }

    /// As text, which suits git and which `age --decrypt` reads.
    pub fn encrypt(&self, plain: &[u8]) -> Result<String, KeyringError> {
        let mut writer = self.encrypt_into(ArmoredWriter::wrap_output(Vec::new(), Format::AsciiArmor)?)?;
        writer.write_all(plain)?;
        let armored = writer.finish()?.finish()?;
        Ok(String::from_utf8(armored).map_err(io::Error::other)?)
    }

    /// In age's binary form, for what is too large to hold in memory.
    pub fn encrypt_into<W: Write>(&self, output: W) -> Result<EncryptingWriter<W>, KeyringError> {
        Ok(EncryptingWriter(self.encryptor()?.wrap_output(output)?))
    }

    /// Reads either form.
    pub fn decrypt(&self, encrypted: &[u8]) -> Result<SecretSlice<u8>, KeyringError> {
        let mut plain = Vec::with_capacity(encrypted.len());
        self.decrypt_from(encrypted)?.read_to_end(&mut plain).map_err(|_| KeyringError::Damaged)?;
        Ok(plain.into())
    }

    /// Reads either form. Damage past the header shows as an error from the reader.
    pub fn decrypt_from<R: Read>(&self, input: R) -> Result<impl Read + use<R>, KeyringError> {
        let identities = self.identities.iter().map(|identity| identity.as_ref() as &dyn Identity);
        let reader =
            Decryptor::new_buffered(ArmoredReader::new(input)).and_then(|file| file.decrypt(identities));
        reader.map_err(|error| match error {
            DecryptError::NoMatchingKeys => KeyringError::WrongKey { file: self.file.clone() },
            _ => KeyringError::Damaged,
        })
    }

    /// The same plaintext, encrypted to exactly our recipients. `None` if it is so already.
    pub fn reseal(&self, encrypted: &[u8]) -> Result<Option<String>, KeyringError> {
        if self.stamp().is_on(encrypted) {
            return Ok(None);
        }
        self.encrypt(self.decrypt(encrypted)?.expose_secret()).map(Some)
    }

    fn stamp(&self) -> Stamp {
        Stamp::of(self.recipients.keys())
    }

    fn encryptor(&self) -> Result<Encryptor, KeyringError> {
        let stamp = self.stamp();
        let mut recipients = self.recipients.values().map(|recipient| recipient.as_ref() as &dyn Recipient);
        let first = recipients.next().map(|recipient| stamp.beside(recipient));
        let all: Vec<&dyn Recipient> = first
            .iter()
            .map(|first| first as &dyn Recipient)
            .chain(recipients.map(|it| it as &dyn Recipient))
            .collect();
        Encryptor::with_recipients(all.into_iter()).map_err(|error| match error {
            EncryptError::IncompatibleRecipients { .. } => KeyringError::MixedKinds,
            other => io::Error::other(other).into(),
        })
    }
}

impl fmt::Debug for Keyring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyring").field("file", &self.file).finish_non_exhaustive()
    }
}

impl<W: Write> EncryptingWriter<W> {
    pub fn finish(self) -> io::Result<W> {
        self.0.finish()
    }
}

impl<W: Write> Write for EncryptingWriter<W> {
    fn write(&mut self, plain: &[u8]) -> io::Result<usize> {
        self.0.write(plain)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
