//! The kinds of object that the site knows, and ways to read and change them as plain JSON.

use std::collections::BTreeMap;

use serde_json::{Value, json};

pub(super) use crate::kubernetes::mirror::{is_deleting, text, uid};
use crate::real::{CallError, Client};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Vm,
    Instance,
    Image,
    Balancer,
    Pool,
    Network,
    Claim,
    Secret,
    Class,
    Node,
}

impl Kind {
    pub const ALL: [Self; 10] = [
        Self::Vm,
        Self::Instance,
        Self::Image,
        Self::Balancer,
        Self::Pool,
        Self::Network,
        Self::Claim,
        Self::Secret,
        Self::Class,
        Self::Node,
    ];

    /// Its group, version, name and plural.
    pub fn names(self) -> [&'static str; 4] {
        const BALANCING: &str = "loadbalancer.harvesterhci.io";
        match self {
            Self::Vm => ["kubevirt.io", "v1", "VirtualMachine", "virtualmachines"],
            Self::Instance => ["kubevirt.io", "v1", "VirtualMachineInstance", "virtualmachineinstances"],
            Self::Image => ["harvesterhci.io", "v1beta1", "VirtualMachineImage", "virtualmachineimages"],
            Self::Balancer => [BALANCING, "v1beta1", "LoadBalancer", "loadbalancers"],
            Self::Pool => [BALANCING, "v1beta1", "IPPool", "ippools"],
            Self::Network => {
                ["k8s.cni.cncf.io", "v1", "NetworkAttachmentDefinition", "network-attachment-definitions"]
            }
            Self::Claim => ["", "v1", "PersistentVolumeClaim", "persistentvolumeclaims"],
            Self::Secret => ["", "v1", "Secret", "secrets"],
            Self::Class => ["storage.k8s.io", "v1", "StorageClass", "storageclasses"],
            Self::Node => ["", "v1", "Node", "nodes"],
        }
    }

    pub fn name(self) -> &'static str {
        self.names()[2]
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }

    pub fn is_namespaced(self) -> bool {
        !matches!(self, Self::Pool | Self::Class | Self::Node)
    }

    fn api_version(self) -> String {
        let [group, version, ..] = self.names();
        if group.is_empty() { version.into() } else { format!("{group}/{version}") }
    }

    /// With no namespace, across all of them.
    pub fn collection(self, namespace: &str) -> String {
        let [group, _, _, plural] = self.names();
        let root = if group.is_empty() { "api" } else { "apis" };
        let within = if namespace.is_empty() { String::new() } else { format!("namespaces/{namespace}/") };
        format!("/{root}/{}/{within}{plural}", self.api_version())
    }

    pub fn path(self, object: &Value) -> String {
        format!("{}/{}", self.collection(namespace(object)), name(object))
    }

    pub fn stamp(self, mut object: Value) -> Value {
        set(&mut object, &["apiVersion"], self.api_version());
        set(&mut object, &["kind"], self.name());
        object
    }
}

/// Every object, as of one moment.
pub(super) struct Snapshot {
    pub version: u64,
    lists: BTreeMap<Kind, Value>,
}

impl Snapshot {
    pub async fn read(api: &Client) -> Result<Self, CallError> {
        let mut seen = Self { version: 0, lists: BTreeMap::new() };
        for kind in Kind::ALL {
            let moment = match seen.version {
                0 => String::new(),
                version => format!("?resourceVersionMatch=Exact&resourceVersion={version}"),
            };
            let list = api.get(&format!("{}{moment}", kind.collection(""))).await?;
            seen.version = text(&list, "/metadata/resourceVersion").parse().unwrap_or_default();
            seen.lists.insert(kind, list);
        }
        Ok(seen)
    }

    pub fn all(&self, kind: Kind) -> &[Value] {
        self.lists.get(&kind).map_or(&[], |list| items(list, "/items"))
    }

    pub fn get(&self, kind: Kind, namespace: &str, name: &str) -> Option<&Value> {
        self.all(kind).iter().find(|it| self::namespace(it) == namespace && self::name(it) == name)
    }

    /// By `namespace/name`, or by a name in `namespace`.
    pub fn find(&self, kind: Kind, namespace: &str, reference: &str) -> Option<&Value> {
        let (namespace, name) = reference.split_once('/').unwrap_or((namespace, reference));
        self.get(kind, namespace, name)
    }

    pub fn has(&self, kind: Kind, uid: &str) -> bool {
        self.all(kind).iter().any(|it| self::uid(it) == uid)
    }
}

pub(super) fn name(object: &Value) -> &str {
    text(object, "/metadata/name")
}

pub(super) fn namespace(object: &Value) -> &str {
    text(object, "/metadata/namespace")
}

/// `namespace/name`, or just the name of an object in no namespace.
pub(super) fn key(object: &Value) -> String {
    match namespace(object) {
        "" => name(object).into(),
        namespace => format!("{namespace}/{}", name(object)),
    }
}

pub(super) fn annotation<'a>(object: &'a Value, key: &str) -> &'a str {
    object["metadata"]["annotations"][key].as_str().unwrap_or_default()
}

pub(super) fn items<'a>(object: &'a Value, pointer: &str) -> &'a [Value] {
    object.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

/// Makes the objects on the way, in place of whatever else a client has put there. Null removes the field.
pub(super) fn set(object: &mut Value, path: &[&str], value: impl Into<Value>) {
    let Some((last, way)) = path.split_last() else { return };
    let value = value.into();
    if value.is_null() {
        let parent = way.iter().try_fold(object, |at, step| at.get_mut(step));
        parent.and_then(Value::as_object_mut).map(|fields| fields.shift_remove(*last));
        return;
    }
    let place = path.iter().fold(object, |at, step| {
        if !at.is_object() {
            *at = json!({});
        }
        &mut at[step]
    });
    *place = value;
}

/// Null in place of an empty list, which Go leaves out.
pub(super) fn list<T: Into<Value>>(entries: impl IntoIterator<Item = T>) -> Value {
    let entries: Vec<Value> = entries.into_iter().map(Into::into).collect();
    if entries.is_empty() { Value::Null } else { entries.into() }
}

pub(super) fn with_finalizers(object: &Value, wanted: &[&str]) -> Value {
    let present = items(object, "/metadata/finalizers");
    let missing = wanted.iter().map(|it| json!(it)).filter(|it| !present.contains(it));
    let mut next = object.clone();
    set(&mut next, &["metadata", "finalizers"], list(present.iter().cloned().chain(missing)));
    next
}

pub(super) fn without_finalizers(object: &Value, done: &[&str]) -> Value {
    let kept = items(object, "/metadata/finalizers").iter().filter(|it| !done.iter().any(|done| *it == done));
    let mut next = object.clone();
    set(&mut next, &["metadata", "finalizers"], list(kept.cloned()));
    next
}

pub(super) fn condition(kind: &str, holds: bool, reason: &str, message: &str) -> Value {
    let mut condition = json!({"type": kind, "status": if holds { "True" } else { "False" }});
    for (field, value) in [("reason", reason), ("message", message)] {
        set(&mut condition, &[field], Some(value).filter(|value| !value.is_empty()));
    }
    condition
}

pub(super) fn find_condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    items(object, "/status/conditions").iter().find(|it| it["type"] == kind)
}

pub(super) fn holds(object: &Value, kind: &str) -> bool {
    find_condition(object, kind).is_some_and(|it| it["status"] == "True")
}

/// A Kubernetes quantity, in thousandths.
pub(super) fn milli(quantity: &Value) -> Option<u128> {
    let text = quantity.as_str().map_or_else(|| quantity.to_string(), String::from);
    let (number, suffix) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let power = |prefixes: [&str; 5]| (1..).zip(prefixes).find(|(_, it)| *it == suffix).map(|(n, _)| n);
    let unit = match suffix {
        "m" => 1,
        "" => 1000,
        _ => match power(["Ki", "Mi", "Gi", "Ti", "Pi"]) {
            Some(power) => 1000 * 1024_u128.pow(power),
            None => 1000 * 1000_u128.pow(power(["k", "M", "G", "T", "P"])?),
        },
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    Some(digits.checked_mul(unit)?.div_ceil(10_u128.checked_pow(fraction.len().try_into().ok()?)?))
}

/// Zero for anything that is no quantity.
pub(super) fn bytes(quantity: &Value) -> u64 {
    milli(quantity).and_then(|milli| milli.div_ceil(1000).try_into().ok()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_read_in_any_unit() {
        let read = [json!("40Gi"), json!("1.5Ki"), json!("2G"), json!(512), json!("40GiB"), json!(null)];
        assert_eq!(read.each_ref().map(bytes), [40 << 30, 1536, 2_000_000_000, 512, 0, 0]);
        assert_eq!(milli(&json!("250m")), Some(250));
    }
}
