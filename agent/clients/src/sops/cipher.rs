//! One `ENC[...]` value.

use aes_gcm::aead::consts::U32;
use aes_gcm::aead::{Aead, Payload};
use aes_gcm::aes::Aes256;
use aes_gcm::{AesGcm, KeyInit, Nonce};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

/// A file's data key. SOPS uses a nonce of 32 bytes, not the usual 12.
pub(super) struct Cipher(AesGcm<Aes256, U32>);

pub(super) struct Encrypted<'t> {
    /// With its tag after it.
    data: Vec<u8>,
    nonce: Nonce<U32>,
    pub kind: &'t str,
}

impl<'t> Encrypted<'t> {
    pub fn parse(text: &'t str) -> Option<Self> {
        let mut fields = text.strip_prefix("ENC[AES256_GCM,")?.strip_suffix(']')?.splitn(4, ',');
        let mut bytes = |name| BASE64_STANDARD.decode(fields.next()?.strip_prefix(name)?).ok();
        let (data, nonce, tag) = (bytes("data:")?, bytes("iv:")?, bytes("tag:")?);
        let kind = fields.next()?.strip_prefix("type:")?;
        Some(Self { data: [data, tag].concat(), nonce: nonce[..].try_into().ok()?, kind })
    }
}

impl Cipher {
    pub fn new(key: &[u8]) -> Option<Self> {
        AesGcm::new_from_slice(key).ok().map(Self)
    }

    /// `kind` is the value's type, and `context` what it is to be bound to.
    pub fn encrypt(&self, clear: &str, kind: &str, context: &str) -> Option<String> {
        let mut nonce = Nonce::<U32>::default();
        getrandom::fill(&mut nonce).ok()?;
        let sealed =
            self.0.encrypt(&nonce, Payload { msg: clear.as_bytes(), aad: context.as_bytes() }).ok()?;
        let (data, tag) = sealed.split_at_checked(clear.len())?;
        let [data, iv, tag] = [data, &nonce[..], tag].map(|bytes| BASE64_STANDARD.encode(bytes));
        Some(format!("ENC[AES256_GCM,data:{data},iv:{iv},tag:{tag},type:{kind}]"))
    }

    /// `context` is what the value was bound to when it was encrypted.
    pub fn decrypt(&self, value: &Encrypted<'_>, context: &str) -> Option<Vec<u8>> {
        self.0.decrypt(&value.nonce, Payload { msg: &value.data, aad: context.as_bytes() }).ok()
    }
}
