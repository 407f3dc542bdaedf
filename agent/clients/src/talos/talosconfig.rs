//! talosctl's own config file.

use quorate_core::render::yaml;
use quorate_core::secrets::Pem;
use quorate_core::text::decode;
use serde_json::Value;

use super::Credentials;
use crate::secrets::pki::Leaf;

/// One context of it.
pub struct Talosconfig {
    /// Its endpoints and then its nodes: names or addresses, perhaps with a port.
    pub hosts: Vec<String>,
    pub credentials: Credentials,
}

impl Talosconfig {
    /// With no `context`, the current one. An error ends with its remedy, and quotes no key.
    pub fn parse(bytes: &[u8], context: Option<&str>) -> Result<Self, String> {
        let documents = yaml::read(decode(bytes).as_bytes()).map_err(|line| {
            format!("it is not valid YAML at line {line}; name the file that talosctl uses")
        })?;
        let file = documents.first().unwrap_or(&Value::Null);
        // A kubeconfig has `contexts` too, as a list.
        let contexts = file["contexts"]
            .as_object()
            .filter(|contexts| !contexts.is_empty())
            .ok_or("it is no talosconfig; name the file that talosctl uses, by default ~/.talos/config")?;
        let name = context.or(file["context"].as_str()).unwrap_or_default();
        let context = contexts.get(name).ok_or_else(|| {
            let names = Vec::from_iter(contexts.keys().map(String::as_str));
            format!("it has no context `{name}`; give --context one of: {}", names.join(", "))
        })?;
        let pem = |key: &str| {
            context[key].as_str().and_then(Pem::from_base64).ok_or_else(|| match context["auth"].is_null() {
                true => format!(
                    "the context `{name}` has no `{key}` in base64; make one with `talosctl config new`"
                ),
                false => {
                    format!("the context `{name}` logs in through Omni, whose clusters cannot be imported")
                }
            })
        };
        let credentials = Credentials::of(&pem("ca")?, &Leaf { certificate: pem("crt")?, key: pem("key")? })
            .map_err(|_| format!("the certificates of the context `{name}` are damaged; make it again with `talosctl config new`"))?;
        let hosts = ["endpoints", "nodes"].iter().filter_map(|key| context[key].as_array()).flatten();
        Ok(Self { hosts: hosts.filter_map(Value::as_str).map(str::to_owned).collect(), credentials })
    }
}
