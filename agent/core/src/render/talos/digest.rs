//! Short names for what a config means. They are stored, so the same meaning must keep its name in every release.

use serde_json::{Map, Value};

use super::differences::IGNORED;
use super::document::{self, Place};
use super::shape::{Shape, counts_when_empty, has_free_keys, is_unset, scalar_text};

/// What Talos renders kube-proxy, CoreDNS and Flannel from.
const MANIFEST_INPUTS: [&str; 3] = ["cluster.proxy", "cluster.coreDNS", "cluster.network.cni"];

pub(super) fn of_config(documents: &[Value]) -> String {
    let mut texts: Vec<String> = documents.iter().map(|document| meaning_of(document).to_string()).collect();
    texts.sort();
    short(&texts)
}

pub(super) fn of_manifests(documents: &[Value]) -> String {
    let main = meaning_of(document::find(documents, None));
    short(&MANIFEST_INPUTS.map(|keys| document::get(&main, keys).to_string()))
}

fn short(texts: &[String]) -> String {
    crate::render::digest(&texts.join("\n"))
}

fn meaning_of(document: &Value) -> Value {
    meaning(document, Shape::Field, &Place::root_of(document))
}

/// One spelling for all that `differences` takes as equal. Null says nothing.
fn meaning(value: &Value, shape: Shape, place: &Place) -> Value {
    let inside = |value, place: Place| meaning(value, shape.inside(&place), &place);
    match value {
        _ if place.pattern() == IGNORED => Value::Null,
        Value::Object(fields) => {
            let mut kept = Map::new();
            for (key, field) in fields.iter().filter(|(_, field)| !field.is_null()) {
                let inner = place.key(key);
                let presence_counts = has_free_keys(shape, place) || counts_when_empty(&inner);
                let field = inside(field, inner);
                if presence_counts || !field.is_null() {
                    kept.insert(key.clone(), field);
                }
            }
            kept.sort_keys();
            if kept.is_empty() { Value::Null } else { kept.into() }
        }
        Value::Array(items) if items.is_empty() && shape != Shape::FreeForm => Value::Null,
        Value::Array(items) => {
            items.iter().enumerate().map(|(index, item)| inside(item, place.item(index))).collect()
        }
        _ if shape == Shape::FreeForm => value.clone(),
        _ if is_unset(value) => Value::Null,
        _ => scalar_text(value).into(),
    }
}
