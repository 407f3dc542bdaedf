//! A node's resources.

use quorate_talos_wire::cosi::{Annotation, GetRequest, ListRequest, Metadata, Resource, Response, Spec};
use quorate_talos_wire::resources::{
    EtcdMember, ExtensionMetadata, ExtensionStatus, MachineConfig, MachineStatus, Manifest, MetaKey,
    PlatformMetadata, ResourceDefinition, ResourceSpec, SecurityState, Sensitivity, SingleManifest,
    SystemInformation,
};
use serde_json::{Value, json};
use tonic::Status;

use super::Target;
use super::call::{Items, items};
use crate::talos::node::{Node, Os};
use crate::talos::{config, manifests, stage_name};

/// From this minor the machine config's `yaml_spec` is one string, not the documents themselves.
const CONFIG_IS_A_STRING_SINCE: u32 = 12;

struct Kind {
    namespace: &'static str,
    name: &'static str,
    /// As talosctl shows it; the aliases follow from it.
    singular: &'static str,
    short: &'static [&'static str],
    entries: fn(&Node, &Os) -> Vec<Entry>,
}

struct Entry {
    id: String,
    spec: Spec,
}

const fn kind<S: ResourceSpec>(
    singular: &'static str,
    short: &'static [&'static str],
    entries: fn(&Node, &Os) -> Vec<Entry>,
) -> Kind {
    Kind { namespace: S::NAMESPACE, name: S::TYPE, singular, short, entries }
}

const KINDS: [Kind; 10] = [
    kind::<MachineConfig>("MachineConfig", &["mc", "mcs"], configs),
    kind::<MachineStatus>("MachineStatus", &[], machine_status),
    kind::<ExtensionStatus>("ExtensionStatus", &["extensions"], extensions),
    kind::<MetaKey>("MetaKey", &["meta"], meta_keys),
    kind::<PlatformMetadata>("PlatformMetadata", &[], platform),
    kind::<SecurityState>("SecurityState", &[], security),
    kind::<EtcdMember>("EtcdMember", &[], etcd_member),
    kind::<Manifest>("Manifest", &[], bootstrap_manifests),
    kind::<SystemInformation>("SystemInformation", &[], system),
    kind::<ResourceDefinition>("ResourceDefinition", &["rd", "rds"], definitions),
];

impl Kind {
    fn is_sensitive(&self) -> bool {
        self.name == MachineConfig::TYPE
    }
}

pub fn get(target: &mut Target, request: GetRequest) -> Result<Items<Response>, Status> {
    let GetRequest { namespace, r#type, id } = request;
    let has_id = |resource: &Resource| resource.metadata.as_ref().is_some_and(|metadata| metadata.id == id);
    let found = resources(target, &namespace, &r#type)?.into_iter().find(has_id);
    let found = found.ok_or_else(|| {
        Status::not_found(format!("resource {type}({namespace}/{id}@undefined) doesn't exist"))
    })?;
    Ok(items([Response { resource: Some(found) }]))
}

pub fn list(target: &mut Target, request: ListRequest) -> Result<Items<Response>, Status> {
    let all = resources(target, &request.namespace, &request.r#type)?;
    Ok(items(all.into_iter().map(|resource| Response { resource: Some(resource) })))
}

fn resources(target: &Target, namespace: &str, name: &str) -> Result<Vec<Resource>, Status> {
    let unsupported =
        |what: &str, name: &str| Status::permission_denied(format!("{what} {name:?} is not supported"));
    let kind =
        KINDS.iter().find(|kind| kind.name == name).ok_or_else(|| unsupported("resource type", name))?;
    if !KINDS.iter().any(|kind| kind.namespace == namespace) {
        return Err(unsupported("namespace", namespace));
    }
    if kind.is_sensitive() && !target.is_admin {
        return Err(Status::permission_denied("not authorized"));
    }
    let os = target.os()?;
    let entries = if kind.namespace == namespace { (kind.entries)(target.node()?, os) } else { Vec::new() };
    // Without it talosctl takes the string for the documents, and quotes it again.
    let is_a_string = name == MachineConfig::TYPE && os.image.version.minor >= CONFIG_IS_A_STRING_SINCE;
    let annotation = is_a_string.then(|| Annotation { key: "talos.dev/yaml-spec".into(), value: "1".into() });
    let wrap = |Entry { id, spec }| Resource {
        metadata: Some(Metadata {
            namespace: namespace.into(),
            r#type: name.into(),
            id,
            version: if kind.is_sensitive() { os.config_version } else { 1 }.to_string(),
            owner: String::new(),
            phase: "running".into(),
            created: Some(os.started.into()),
            updated: Some(os.started.into()),
            annotations: annotation.iter().cloned().collect(),
        }),
        spec: Some(spec),
    };
    Ok(entries.into_iter().map(wrap).collect())
}

fn entry(id: impl Into<String>, spec: &impl ResourceSpec, shown: &Value) -> Entry {
    let yaml_spec = serde_yaml::to_string(shown).unwrap_or_default();
    Entry { id: id.into(), spec: Spec { proto_spec: spec.encode_to_vec(), yaml_spec } }
}

fn configs(node: &Node, os: &Os) -> Vec<Entry> {
    let describe = |id: &str, config: &config::MachineConfig| {
        let text = String::from_utf8_lossy(&config.bytes);
        let mut entry = entry(id, &MachineConfig { yaml_marshalled: config.bytes.clone() }, &json!(text));
        if os.image.version.minor < CONFIG_IS_A_STRING_SINCE {
            entry.spec.yaml_spec = text.into();
        }
        entry
    };
    let saved =
        node.disk.config.as_ref().filter(|_| os.saved_config && os.image.version.shows_persistent_config());
    let both = [(MachineConfig::PERSISTENT_ID, saved), (MachineConfig::ACTIVE_ID, os.config.as_ref())];
    both.into_iter().filter_map(|(id, config)| Some(describe(id, config?))).collect()
}

fn machine_status(_: &Node, os: &Os) -> Vec<Entry> {
    let readiness = os.status.status.clone().unwrap_or_default();
    let unmet =
        readiness.unmet_conditions.iter().map(|unmet| json!({"name": unmet.name, "reason": unmet.reason}));
    let shown = json!({
        "stage": stage_name(os.status.stage()),
        "status": {"ready": readiness.ready, "unmetConditions": unmet.collect::<Value>()},
    });
    vec![entry(MachineStatus::ID, &os.status, &shown)]
}

fn extensions(_: &Node, os: &Os) -> Vec<Entry> {
    let real = os.image.extensions.iter().map(|name| (name.rsplit('/').next().unwrap_or(name), "1.0.0"));
    let schematic = os.image.schematic.iter().map(|id| (ExtensionStatus::SCHEMATIC_NAME, id.0.as_str()));
    let describe = |(position, (name, version)): (usize, (&str, &str))| {
        let metadata = ExtensionMetadata { name: name.into(), version: version.into(), ..Default::default() };
        let spec = ExtensionStatus { image: format!("{position}.sqsh"), metadata: Some(metadata) };
        let shown = json!({"image": spec.image, "metadata": {"name": name, "version": version}});
        entry(position.to_string(), &spec, &shown)
    };
    real.chain(schematic).enumerate().map(describe).collect()
}

fn meta_keys(node: &Node, _: &Os) -> Vec<Entry> {
    let keys = [
        (MetaKey::UPGRADE_FALLBACK_ID, node.disk.fallback_armed.then_some("A")),
        (MetaKey::STAGED_UPGRADE_ID, node.disk.staged.as_ref().map(|(reference, _)| reference.as_str())),
    ];
    let describe = |id, value: &str| entry(id, &MetaKey { value: value.into() }, &json!({"value": value}));
    keys.into_iter().filter_map(|(id, value)| Some(describe(id, value?))).collect()
}

fn platform(node: &Node, os: &Os) -> Vec<Entry> {
    let hostname = node.seeded_hostname().unwrap_or_default();
    let shown = json!({"platform": os.image.platform, "hostname": hostname});
    let spec = PlatformMetadata { platform: os.image.platform.clone(), hostname, instance_id: String::new() };
    vec![entry(PlatformMetadata::ID, &spec, &shown)]
}

fn security(_: &Node, os: &Os) -> Vec<Entry> {
    let secure_boot = os.image.secure_boot;
    vec![entry(SecurityState::ID, &SecurityState { secure_boot }, &json!({"secureBoot": secure_boot}))]
}

fn etcd_member(node: &Node, _: &Os) -> Vec<Entry> {
    let spec = node.running_member().map(|id| EtcdMember { member_id: id.to_string() });
    spec.iter().map(|spec| entry(EtcdMember::ID, spec, &json!({"memberID": spec.member_id}))).collect()
}

fn bootstrap_manifests(_: &Node, os: &Os) -> Vec<Entry> {
    let describe = |manifests::Manifest { id, objects }| {
        let item = |object: &Value| SingleManifest { object: object.as_object().map(proto_struct) };
        entry(id, &Manifest { items: objects.iter().map(item).collect() }, &json!(objects))
    };
    let all = os.config.iter().flat_map(|config| manifests::bootstrap_manifests(config, os.image.version));
    all.map(describe).collect()
}

fn proto_struct(map: &serde_json::Map<String, Value>) -> prost_types::Struct {
    prost_types::Struct { fields: map.iter().map(|(key, value)| (key.clone(), proto_value(value))).collect() }
}

fn proto_value(value: &Value) -> prost_types::Value {
    use prost_types::value::Kind;

    let kind = match value {
        Value::Null => Kind::NullValue(0),
        Value::Bool(flag) => Kind::BoolValue(*flag),
        Value::Number(number) => Kind::NumberValue(number.as_f64().unwrap_or_default()),
        Value::String(text) => Kind::StringValue(text.clone()),
        Value::Array(list) => {
            Kind::ListValue(prost_types::ListValue { values: list.iter().map(proto_value).collect() })
        }
        Value::Object(map) => Kind::StructValue(proto_struct(map)),
    };
    prost_types::Value { kind: Some(kind) }
}

fn system(node: &Node, _: &Os) -> Vec<Entry> {
    let spec = SystemInformation {
        manufacturer: "QEMU".into(),
        product_name: "Standard PC (Q35 + ICH9, 2009)".into(),
        uuid: node.vm.uuid.to_string(),
    };
    let shown =
        json!({"manufacturer": spec.manufacturer, "productName": spec.product_name, "uuid": spec.uuid});
    vec![entry(SystemInformation::ID, &spec, &shown)]
}

fn definitions(_: &Node, _: &Os) -> Vec<Entry> {
    let describe = |kind: &Kind| {
        let id = kind.name.to_lowercase();
        let plural = id.split('.').next().unwrap_or_default();
        let mut aliases = vec![kind.singular.to_lowercase()];
        aliases.extend(kind.short.iter().copied().map(String::from));
        let sensitivity =
            if kind.is_sensitive() { Sensitivity::Sensitive } else { Sensitivity::NonSensitive };
        let spec = ResourceDefinition {
            resource_type: kind.name.into(),
            display_type: kind.singular.into(),
            default_namespace: kind.namespace.into(),
            all_aliases: [&aliases[..], &[plural.into()]].concat(),
            aliases,
            sensitivity: sensitivity.into(),
        };
        let shown = json!({"type": kind.name, "defaultNamespace": kind.namespace, "aliases": spec.aliases});
        entry(id, &spec, &shown)
    };
    KINDS.iter().map(describe).collect()
}
