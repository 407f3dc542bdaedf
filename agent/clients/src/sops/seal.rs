//! A new YAML file with every value encrypted.

use std::io;

use jiff::Timestamp;
use quorate_core::render::yaml;
use secrecy::ExposeSecret;
use secrecy::zeroize::Zeroizing;
use serde_json::{Value, json};
use sha2::{Digest, Sha512};

use super::cipher::Cipher;
use crate::secrets::{Keyring, KeyringError};

/// The release of SOPS whose format this is. `sops` warns of a file from a newer one than itself.
const FORMAT: &str = "3.7.3";

/// To each of the keyring's recipients. Each document must be a map.
pub fn encrypt(keyring: &Keyring, documents: &[Value], now: Timestamp) -> Result<String, KeyringError> {
    let no_randomness = || io::Error::other("the system has no random numbers to give");
    let mut key = Zeroizing::new([0; 32]);
    getrandom::fill(&mut *key).map_err(|_| no_randomness())?;
    let mut walk = Walk { cipher: Cipher::new(&*key).ok_or_else(no_randomness)?, hash: Sha512::new() };
    let mut documents = documents.to_vec();
    documents.iter_mut().try_for_each(|document| walk.seal(document, "")).ok_or_else(no_randomness)?;

    let modified = format!("{now:.0}");
    let mac = walk.cipher.encrypt(&hex::encode_upper(walk.hash.finalize()), "str", &modified);
    let wrap = |(recipient, alone): (&str, Keyring)| {
        Ok(json!({"recipient": recipient, "enc": alone.encrypt(&*key)?}))
    };
    let section = json!({
        "age": keyring.by_recipient().map(wrap).collect::<Result<Value, KeyringError>>()?,
        "lastmodified": modified,
        "mac": mac.ok_or_else(no_randomness)?,
        // The default rule would leave a key in clear whose name happened to end in `_unencrypted`.
        "encrypted_regex": ".*",
        "version": FORMAT,
    });
    for document in documents.iter_mut().filter_map(Value::as_object_mut) {
        document.insert("sops".to_owned(), section.clone());
    }
    Ok(yaml::write(&documents).expose_secret().to_owned())
}

struct Walk {
    cipher: Cipher,
    hash: Sha512,
}

impl Walk {
    /// `path` is the keys from the root, each with a colon after it.
    fn seal(&mut self, value: &mut Value, path: &str) -> Option<()> {
        let (clear, kind) = match value {
            Value::Object(fields) => {
                return fields
                    .iter_mut()
                    .try_for_each(|(key, field)| self.seal(field, &format!("{path}{key}:")));
            }
            Value::Array(items) => return items.iter_mut().try_for_each(|item| self.seal(item, path)),
            Value::Null => return Some(()),
            Value::String(text) if text.is_empty() => return Some(()),
            Value::String(text) => (std::mem::take(text), "str"),
            Value::Bool(flag) => (if *flag { "True" } else { "False" }.to_owned(), "bool"),
            Value::Number(number) if number.is_f64() => (number.as_f64()?.to_string(), "float"),
            Value::Number(number) => (number.to_string(), "int"),
        };
        self.hash.update(&clear);
        *value = self.cipher.encrypt(&clear, kind, path)?.into();
        Some(())
    }
}
