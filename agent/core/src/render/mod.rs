//! From [`crate::desired`] to what outside systems are sent.

pub mod ansible;
pub mod cloud;
mod config;
pub mod harvester;
pub mod proxmox;
pub mod rancher;
pub mod rke2;
pub mod talos;
pub mod yaml;

use serde_json::Value;
use sha2::{Digest, Sha256};

pub use self::config::{Inputs, NodeConfig, Unrenderable};

/// Sixteen hex digits that stand for `text` in a mark or a file's name.
pub(crate) fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..8])
}

/// Lays `over` on `base`. Maps merge, and a list is added to only where `appends` says so.
pub(crate) fn overlay(base: &mut Value, over: &Value, appends: bool) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            for (key, value) in over {
                overlay(base.entry(key).or_insert(Value::Null), value, appends);
            }
        }
        (Value::Array(base), Value::Array(over)) if appends => base.extend(over.iter().cloned()),
        (base, over) => base.clone_from(over),
    }
}
