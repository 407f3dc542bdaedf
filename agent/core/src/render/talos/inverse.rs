//! Patching in reverse: the edits that turn a config of ours into one that a node runs.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::document::{self, HEADER, HOSTNAME_KIND, Place};
use super::shape::{is_replaced_whole, is_unset};
use super::{MachineConfig, Patch, differences, managed, vocabulary};
use crate::version::Minor;

/// By which a patch's item finds its like in a keyed list.
const ITEM_KEYS: [&str; 4] = ["name", "interface", "deviceSelector", "vlanId"];

/// Parts of keys' names, in lower case, under which people keep secrets.
const TELLTALES: [&str; 12] = [
    "auth",
    "content",
    "credential",
    "encryption",
    "env",
    "header",
    "identity",
    "pass",
    "pods",
    "secret",
    "token",
    "wireguard",
];

/// One key, or one whole document.
#[derive(Clone, PartialEq)]
pub(crate) struct Edit {
    /// The keys that say which document. None for the main one.
    header: Map<String, Value>,
    keys: Vec<String>,
    /// What is there must go first, since a patch can only add to a list.
    removes: bool,
    value: Option<Value>,
}

/// Those that a patch may make. What is left of the difference is for quorate to decide.
pub(crate) fn edits(ours: &MachineConfig, live: &MachineConfig, talos: Minor) -> Vec<Edit> {
    let mut search = Search { ours: ours.documents(), live: live.documents(), talos, found: Vec::new() };
    for theirs in search.live {
        let whole =
            Edit { header: header(theirs), keys: Vec::new(), removes: false, value: Some(theirs.clone()) };
        match search.ours.iter().find(|ours| document::is_same(ours, theirs)) {
            Some(ours) => search.descend(&whole, &Place::root_of(theirs), ours, theirs),
            None => search.offer(&Place::root_of(theirs), [whole]),
        }
    }
    for ours in
        search.ours.iter().filter(|ours| !search.live.iter().any(|theirs| document::is_same(ours, theirs)))
    {
        search.found.push(Edit { header: header(ours), keys: Vec::new(), removes: true, value: None });
    }
    // The hostname may move from one document to another, which takes two edits.
    let (mut hostname, mut rest): (Vec<_>, Vec<_>) =
        search.found.iter().cloned().partition(Edit::names_the_host);
    rest.retain(|edit| search.is_allowed(std::slice::from_ref(edit)));
    if search.is_allowed(&hostname) {
        rest.append(&mut hostname);
    }
    rest
}

fn header(document: &Value) -> Map<String, Value> {
    HEADER.iter().filter_map(|key| Some(((*key).to_owned(), document.get(key)?.clone()))).collect()
}

struct Search<'a> {
    ours: &'a [Value],
    live: &'a [Value],
    talos: Minor,
    found: Vec<Edit>,
}

impl Search<'_> {
    fn descend(&mut self, at: &Edit, place: &Place, ours: &Value, theirs: &Value) {
        if ours == theirs || !differs_at(place, self.ours, self.live) {
            return;
        }
        let maps = Vec::from_iter([theirs, ours].into_iter().filter_map(Value::as_object));
        let are_maps = [ours, theirs].iter().all(|it| it.is_object() || it.is_null());
        if are_maps && maps.iter().any(|map| !map.is_empty()) && !is_replaced_whole(place) {
            let mut seen = BTreeSet::new();
            for key in maps.into_iter().flat_map(Map::keys).filter(|key| seen.insert(*key)) {
                let at = Edit {
                    keys: [&at.keys[..], std::slice::from_ref(key)].concat(),
                    value: None,
                    ..at.clone()
                };
                self.descend(&at, &place.key(key), &ours[key], &theirs[key]);
            }
            return;
        }
        let edit = |removes, value| Edit { removes, value, ..at.clone() };
        let is_empty = is_unset(theirs) || theirs.as_array().is_some_and(Vec::is_empty);
        let removal = is_empty.then(|| edit(true, None));
        let settings = [(false, surplus(ours, theirs)), (false, theirs.clone()), (true, theirs.clone())];
        self.offer(
            place,
            removal.into_iter().chain(settings.map(|(removes, value)| edit(removes, Some(value)))),
        );
    }

    /// Keeps the first that does what it is meant to.
    fn offer(&mut self, place: &Place, candidates: impl IntoIterator<Item = Edit>) {
        let works = |edit: &Edit| {
            self.patched(std::slice::from_ref(edit))
                .is_some_and(|patched| !differs_at(place, &patched, self.live))
        };
        let chosen = candidates.into_iter().find(works);
        self.found.extend(chosen);
    }

    fn is_allowed(&self, edits: &[Edit]) -> bool {
        self.patched(edits).is_some_and(|patched| managed::contradictions(self.ours, &patched).is_empty())
    }

    fn patched(&self, edits: &[Edit]) -> Option<Vec<Value>> {
        let mut config = self.ours.to_vec();
        for documents in [removals(edits), settings(edits)] {
            let faults = Patch { file: String::new(), line: 1, documents }.apply(&mut config, self.talos);
            faults.is_empty().then_some(())?;
        }
        Some(config)
    }
}

/// Whether there is a difference at this place, inside it, or around it.
fn differs_at(place: &Place, one: &[Value], other: &[Value]) -> bool {
    let place = place.to_string();
    let holds = |outer: &str, inner: &str| {
        inner
            .strip_prefix(outer)
            .is_some_and(|rest| outer.is_empty() || rest.is_empty() || rest.starts_with(['.', '[']))
    };
    differences::between(one, other).iter().any(|key| holds(&place, key) || holds(key, &place))
}

/// What `theirs` has beyond `ours`.
fn surplus(ours: &Value, theirs: &Value) -> Value {
    match (ours, theirs) {
        (Value::Object(_), Value::Object(fields)) => {
            let kept = fields
                .iter()
                .filter(|(key, field)| ours[key] != **field || ITEM_KEYS.contains(&key.as_str()));
            let kept = kept.map(|(key, field)| {
                (key.clone(), if ours[key] == *field { field.clone() } else { surplus(&ours[key], field) })
            });
            Value::Object(kept.collect())
        }
        (Value::Array(_), Value::Array(items)) => {
            let changed = items.iter().enumerate().filter(|(index, item)| ours[index] != **item);
            changed.map(|(index, item)| surplus(&ours[index], item)).collect()
        }
        _ => theirs.clone(),
    }
}

/// The documents of the patch that goes first.
pub(crate) fn removals<'a>(edits: impl IntoIterator<Item = &'a Edit>) -> Vec<Value> {
    assemble(edits.into_iter().filter(|edit| edit.removes).map(|edit| (edit, json!({"$patch": "delete"}))))
}

/// The documents of the patch that follows it.
pub(crate) fn settings<'a>(edits: impl IntoIterator<Item = &'a Edit>) -> Vec<Value> {
    assemble(edits.into_iter().filter_map(|edit| Some((edit, edit.value.clone()?))))
}

fn assemble<'a>(parts: impl Iterator<Item = (&'a Edit, Value)>) -> Vec<Value> {
    let mut documents: Vec<Value> = Vec::new();
    for (edit, value) in parts {
        let start = Value::Object(edit.header.clone());
        let index = documents.iter().position(|it| document::is_same(it, &start)).unwrap_or_else(|| {
            documents.push(start);
            documents.len() - 1
        });
        match (edit.keys.iter().fold(&mut documents[index], |map, key| &mut map[key]), value) {
            (Value::Object(header), Value::Object(fields)) => header.extend(fields),
            (slot, value) => *slot = value,
        }
    }
    documents
}

impl Edit {
    fn kind(&self) -> Option<&str> {
        self.header.get("kind")?.as_str()
    }

    fn names_the_host(&self) -> bool {
        self.kind() == Some(HOSTNAME_KIND) || self.keys == ["machine", "network", "hostname"]
    }

    /// Whether it replaces a value with what this config has there already.
    pub fn changes_nothing_in(&self, config: &MachineConfig) -> bool {
        let main = config.documents().iter().find(|document| header(document) == self.header);
        let found = main.map(|document| self.keys.iter().fold(document, |map, key| &map[key]));
        self.removes && self.value.is_some() && found == self.value.as_ref()
    }

    pub fn is_of_the_cluster(&self) -> bool {
        self.keys.first().is_some_and(|key| key == "cluster")
    }

    /// Whether it is likely to hold something of one node's, such as a MAC.
    pub fn may_be_personal(&self) -> bool {
        self.value.is_some() && (self.kind().is_some() || self.keys.iter().take(2).eq(["machine", "network"]))
    }

    /// With each text put through `reword`.
    #[must_use]
    pub fn reworded(&self, reword: &impl Fn(&str) -> Option<String>) -> Self {
        fn walk(value: &mut Value, reword: &impl Fn(&str) -> Option<String>) {
            match value {
                Value::String(text) => *text = reword(text).unwrap_or_else(|| text.clone()),
                Value::Array(items) => items.iter_mut().for_each(|item| walk(item, reword)),
                Value::Object(fields) => fields.values_mut().for_each(|field| walk(field, reword)),
                _ => {}
            }
        }
        let mut edit = self.clone();
        edit.value.iter_mut().for_each(|value| walk(value, reword));
        edit
    }

    /// In doubt it is one: a kind that we do not know, any text of several lines, a URL with a login or a query.
    pub fn may_be_secret(&self) -> bool {
        fn is_telling(key: &str) -> bool {
            let key = key.to_lowercase();
            key.ends_with("key") || TELLTALES.iter().any(|word| key.contains(word))
        }
        fn holds_one(value: &Value) -> bool {
            match value {
                Value::String(text) => {
                    let is_assignment = text.split_once('=').is_some_and(|(name, _)| is_telling(name));
                    is_assignment || text.contains('\n') || text.contains("://") && text.contains(['@', '?'])
                }
                Value::Array(items) => items.iter().any(holds_one),
                Value::Object(fields) => {
                    fields.iter().any(|(key, field)| is_telling(key) || holds_one(field))
                }
                _ => false,
            }
        }
        self.value.as_ref().is_some_and(|value| {
            self.kind().is_some_and(|kind| !vocabulary::is_a_kind(kind) || is_telling(kind))
                || self.keys.iter().any(|key| is_telling(key))
                || holds_one(value)
        })
    }
}
