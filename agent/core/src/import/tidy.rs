//! A manifest as a person would write it.

use serde_json::{Map, Value};

/// What several nodes may take from `defaults`. Those that are maps merge key by key.
const SHARED: [&str; 8] = ["cores", "memory", "storage", "disk", "pci", "tags", "labels", "proxmox"];

const WIDTH: usize = 120;
const COMMENTS: [(&str, &str); 2] = [
    ("  mode: observe", "change this to `apply` once `quorate plan` shows only what you want"),
    ("  adopt: true", "remove this once every VM has its mark"),
];

/// The first, among equals.
pub(super) fn commonest<T: PartialEq>(values: impl Iterator<Item = T>) -> Option<T> {
    let mut values = Vec::from_iter(values);
    let count = |index: &usize| values.iter().filter(|other| **other == values[*index]).count();
    let index = (0..values.len()).rev().max_by_key(count)?;
    Some(values.swap_remove(index))
}

pub(super) fn share_defaults(spec: &mut Value) {
    let Some(nodes) = spec["nodes"].as_object_mut() else { return };
    let mut vms = Vec::from_iter(nodes.values_mut().filter(|node| node["external"] != true));
    let defaults = SHARED
        .iter()
        .map(|key| ((*key).to_owned(), share(vms.iter_mut().map(|node| &mut node[key]).collect())));
    let mut defaults = Value::Object(defaults.collect());
    for node in vms.into_iter().chain([&mut defaults]) {
        if let Some(Value::Object(disk)) = pruned(&node["disk"])
            && disk.keys().eq(["size"])
        {
            node["disk"] = disk["size"].clone();
        }
    }
    spec["defaults"] = defaults;
}

/// Takes out what several have in common, if all of the others say something in its place.
fn share(mut values: Vec<&mut Value>) -> Value {
    if values.iter().any(|value| pruned(value).is_none()) {
        return Value::Null;
    }
    if let Some(keys) =
        values.first().and_then(|first| first.as_object()).map(|map| Vec::from_iter(map.keys().cloned()))
    {
        let shared = keys
            .into_iter()
            .map(|key| (key.clone(), share(values.iter_mut().map(|map| &mut map[&key]).collect())));
        return Value::Object(shared.collect());
    }
    let usual = commonest(values.iter().map(|value| (**value).clone())).unwrap_or_default();
    values.retain(|value| **value == usual);
    if values.len() < 2 {
        return Value::Null;
    }
    values.into_iter().for_each(|value| *value = Value::Null);
    usual
}

/// Without the keys that say nothing.
fn pruned(value: &Value) -> Option<Value> {
    match value {
        Value::Null => None,
        Value::Array(items) => {
            Some(Value::from_iter(items.iter().filter_map(pruned))).filter(|_| !items.is_empty())
        }
        Value::Object(fields) => {
            let kept: Map<_, _> =
                fields.iter().filter_map(|(key, field)| Some((key.clone(), pruned(field)?))).collect();
            (!kept.is_empty()).then_some(kept.into())
        }
        scalar => Some(scalar.clone()),
    }
}

pub(super) fn yaml(manifest: &Value) -> String {
    let mut lines = Vec::new();
    block(&pruned(manifest).unwrap_or_default(), 0, &mut lines);
    let line = |line: String| match COMMENTS.iter().find(|(key, _)| *key == line) {
        Some((_, comment)) => format!("{line}  # {comment}\n"),
        None => line + "\n",
    };
    lines.into_iter().map(line).collect()
}

/// The sections of `spec` are blocks, and what is in them takes one line if it fits.
fn block(value: &Value, depth: usize, lines: &mut Vec<String>) {
    let indent = "  ".repeat(depth);
    for item in value.as_array().into_iter().flatten() {
        lines.push(format!("{indent}- {}", flow(item)));
    }
    for (key, field) in value.as_object().into_iter().flatten() {
        let (head, short) = (format!("{indent}{}:", word(key)), flow(field));
        let is_long = head.len() + short.len() >= WIDTH;
        if field.is_object() && (depth < 2 || is_long) || field.is_array() && is_long {
            lines.push(head);
            block(field, depth + 1, lines);
        } else {
            lines.push(format!("{head} {short}"));
        }
    }
}

fn flow(value: &Value) -> String {
    match value {
        Value::String(text) => word(text),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(flow)).join(", ")),
        Value::Object(fields) => {
            let pairs = fields.iter().map(|(key, field)| format!("{}: {}", word(key), flow(field)));
            format!("{{{}}}", Vec::from_iter(pairs).join(", "))
        }
        other => other.to_string(),
    }
}

/// A manifest's reader takes any word as text, but for `null`.
fn word(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
        && !text.eq_ignore_ascii_case("null");
    if is_plain { text.to_owned() } else { Value::from(text).to_string() }
}
