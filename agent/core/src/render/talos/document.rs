//! Telling a config's documents apart, and naming the places inside one.

use std::fmt;

use serde_json::Value;

use super::shape::scalar_text;

pub(super) const HOSTNAME_KIND: &str = "HostnameConfig";

/// The keys that say which document this is, and set nothing.
pub(super) const HEADER: [&str; 3] = ["apiVersion", "kind", "name"];

/// `None` for the main document, which holds `machine` and `cluster`.
pub(super) fn kind(document: &Value) -> Option<&str> {
    document["kind"].as_str()
}

pub(super) fn is_same(one: &Value, other: &Value) -> bool {
    HEADER.iter().all(|&key| scalar_text(&one[key]) == scalar_text(&other[key]))
}

/// The first document of that kind, or null.
pub(super) fn find<'a>(documents: &'a [Value], wanted: Option<&str>) -> &'a Value {
    documents.iter().find(|document| kind(document) == wanted).unwrap_or(&Value::Null)
}

/// The value under dotted keys, or null.
pub(super) fn get<'a>(document: &'a Value, keys: &str) -> &'a Value {
    keys.split('.').fold(document, |value, key| &value[key])
}

/// A place in a config, such as `machine.files[0].path` or `UserVolumeConfig/data.provisioning`.
#[derive(Clone)]
pub(super) struct Place {
    shown: String,
    /// The same without the document's name and the positions in lists: what the place's type depends on.
    pattern: String,
}

impl Place {
    pub fn root_of(document: &Value) -> Self {
        let kind = kind(document).unwrap_or_default();
        let shown = match document["name"].as_str() {
            Some(name) if !kind.is_empty() => format!("{kind}/{name}"),
            _ => kind.to_owned(),
        };
        Self { shown, pattern: kind.to_owned() }
    }

    pub fn key(&self, key: &str) -> Self {
        let join = |path: &str| if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") };
        Self { shown: join(&self.shown), pattern: join(&self.pattern) }
    }

    pub fn item(&self, index: usize) -> Self {
        Self { shown: format!("{}[{index}]", self.shown), pattern: format!("{}[]", self.pattern) }
    }

    pub fn pattern(&self) -> &str {
        &self.pattern
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}
