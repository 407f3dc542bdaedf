//! Holds our definitions to Talos's own descriptors. The client and the lab share them, so neither would notice a
//! wrong number.
//!
//! Ours are read from the source, and reached from the methods and resources as Talos's are, so none can be forgotten.

#![allow(clippy::unwrap_used, clippy::panic)]

#[path = "../../../tests/support/skip.rs"]
mod skip;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use prost::Message;
use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{DescriptorProto, EnumDescriptorProto, FileDescriptorSet, MethodDescriptorProto};
use quorate_talos_wire::events::{MACHINE_STATUS_TYPE_URL, SEQUENCE_TYPE_URL};
use quorate_talos_wire::resources::*;
use serde_json::Value;

/// The specs of ours that `talos-wire.json` does not tie to their resources.
const MANIFEST_SPEC: &str = "talos.resource.definitions.k8s.ManifestSpec";
const SECURITY_SPEC: &str = "talos.resource.definitions.runtime.SecurityStateSpec";

#[derive(Default)]
struct Theirs {
    /// By full name, with its leading dot.
    messages: BTreeMap<String, DescriptorProto>,
    enums: BTreeMap<String, EnumDescriptorProto>,
    /// By path.
    methods: BTreeMap<String, MethodDescriptorProto>,
    /// No descriptor says where a resource is found.
    resources: Vec<Value>,
}

impl Theirs {
    fn load() -> Option<Self> {
        let folder = skip::reference()?;
        let read = |name| fs::read(folder.join(name)).unwrap();
        let facts: Value = serde_json::from_slice(&read("talos-wire.json")).unwrap();
        let mut theirs =
            Self { resources: facts["resources"].as_array().unwrap().clone(), ..Self::default() };
        for file in FileDescriptorSet::decode(&read("talos-api.binpb")[..]).unwrap().file {
            theirs.add(&format!(".{}", file.package()), &file.message_type, &file.enum_type);
            for service in &file.service {
                for method in &service.method {
                    let path = format!("/{}.{}/{}", file.package(), service.name(), method.name());
                    theirs.methods.insert(path, method.clone());
                }
            }
        }
        Some(theirs)
    }

    fn add(&mut self, scope: &str, messages: &[DescriptorProto], enums: &[EnumDescriptorProto]) {
        self.enums.extend(enums.iter().map(|it| (format!("{scope}.{}", it.name()), it.clone())));
        for message in messages {
            let name = format!("{scope}.{}", message.name());
            self.add(&name, &message.nested_type, &message.enum_type);
            self.messages.insert(name, message.clone());
        }
    }

    fn resource(&self, name: &str) -> Option<&Value> {
        self.resources.iter().find(|resource| resource["type"] == name)
    }
}

/// A field, a oneof's case or an enum's value.
#[derive(Clone)]
struct Member {
    /// What is inside `#[prost(..)]`.
    attribute: String,
    name: String,
    /// Its type without `Option` or `Vec`, or its number.
    value: String,
}

/// A module's name and a type's.
type Name = (String, String);

#[derive(Default)]
struct Ours {
    types: BTreeMap<Name, Vec<Member>>,
    /// The module, and the statement.
    methods: Vec<(String, String)>,
    /// The spec, the namespace and the type.
    resources: Vec<[String; 3]>,
}

fn between<'a>(text: &'a str, open: &str, close: &str) -> &'a str {
    let rest = text.split_once(open).unwrap_or_else(|| panic!("no {open} in {text}")).1;
    rest.rsplit_once(close).map_or(rest, |(inside, _)| inside)
}

fn sources() -> BTreeMap<String, String> {
    let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).unwrap();
    let files = files.map(|file| file.unwrap().path());
    files
        .map(|file| (file.file_stem().unwrap().to_str().unwrap().into(), fs::read_to_string(file).unwrap()))
        .collect()
}

impl Ours {
    /// It relies on rustfmt's layout, and fails on what it cannot read.
    fn read(sources: &BTreeMap<String, String>) -> Self {
        let mut ours = Self::default();
        for (module, text) in sources {
            let code =
                Vec::from_iter(text.lines().map(str::trim).filter(|line| !line.starts_with("//"))).join("\n");
            let mut attributes = 0;
            for item in code.split("#[derive(").skip(1) {
                let (head, body) = item.split_once(" {\n").unwrap();
                let name = head.split("\npub ").nth(1).unwrap().split([' ', '<']).nth(1).unwrap();
                let members = members(body.split("\n}").next().unwrap());
                attributes += members.iter().filter(|member| !member.attribute.is_empty()).count();
                ours.types.insert((module.clone(), name.into()), members);
            }
            assert_eq!(attributes, code.matches("#[prost(").count(), "{module}");
            let statements = code.split(';').filter(|statement| statement.contains("Method::"));
            ours.methods.extend(statements.map(|statement| (module.clone(), statement.replace('\n', " "))));
            for line in code.lines().filter(|line| line.starts_with("found_at!")) {
                let parts = between(line, "(", ")").split(", ").map(|part| part.trim_matches('"').to_owned());
                ours.resources.push(Vec::from_iter(parts).try_into().unwrap());
            }
        }
        ours
    }

    /// As a module would see a type that it has, or imports, or names in full.
    fn find(&self, module: &str, name: &str) -> Name {
        let (module, name) = name.trim_start_matches("crate::").split_once("::").unwrap_or((module, name));
        let mut candidates =
            [module, "common"].into_iter().map(|module| (module.to_owned(), name.to_owned()));
        candidates
            .find(|it| self.types.contains_key(it))
            .unwrap_or_else(|| panic!("no type {name} in {module}"))
    }
}

fn members(body: &str) -> Vec<Member> {
    let (mut members, mut attribute) = (Vec::new(), "");
    for line in body.lines() {
        if line.starts_with("#[prost(") {
            attribute = between(line, "(", ")");
            continue;
        }
        let line = line.trim_start_matches("pub ").trim_start_matches("r#").trim_end_matches([',', ')']);
        let (name, value) = [": ", " = ", "("].iter().find_map(|gap| line.split_once(gap)).unwrap();
        let value = if value.contains('<') { between(value, "<", ">") } else { value };
        members.push(Member {
            attribute: std::mem::take(&mut attribute).into(),
            name: name.into(),
            value: value.into(),
        });
    }
    members
}

/// So that `NO_REBOOT` is `NoReboot`.
fn bare(name: &str) -> String {
    name.replace('_', "").to_lowercase()
}

struct Trial<'a> {
    ours: Ours,
    theirs: &'a Theirs,
    reached: BTreeSet<Name>,
}

macro_rules! ensure {
    ($holds:expr, $($why:tt)+) => {
        if !$holds {
            return Err(format!($($why)+));
        }
    };
}

type Verdict = Result<(), String>;

impl Trial<'_> {
    /// Gives what was judged.
    fn run(sources: &BTreeMap<String, String>, theirs: &Theirs) -> Result<Ours, String> {
        let mut trial = Trial { ours: Ours::read(sources), theirs, reached: BTreeSet::new() };
        for (module, statement) in trial.ours.methods.clone() {
            trial.method(&module, &statement)?;
        }
        for [spec, namespace, name] in trial.ours.resources.clone() {
            let (their_namespace, their_spec) = match theirs.resource(&name) {
                Some(it) => (it["namespace"].as_str().unwrap(), it["spec"].as_str().unwrap()),
                None if name == "Manifests.kubernetes.talos.dev" => ("controlplane", MANIFEST_SPEC),
                None if name == "SecurityStates.talos.dev" => ("runtime", SECURITY_SPEC),
                None => return Err(format!("there is no resource {name}")),
            };
            ensure!(namespace == their_namespace, "{name} is in the namespace {their_namespace}");
            trial.message("resources", &spec, &format!(".{their_spec}"))?;
        }
        for (ours, url) in
            [("resources::MachineStatus", MACHINE_STATUS_TYPE_URL), ("SequenceEvent", SEQUENCE_TYPE_URL)]
        {
            trial.message("events", ours, &url.replace("talos/runtime/", "."))?;
        }
        let unreached = Vec::from_iter(trial.ours.types.keys().filter(|name| !trial.reached.contains(*name)));
        ensure!(unreached.is_empty(), "no method, resource or event uses {unreached:?}");
        Ok(trial.ours)
    }

    fn method(&mut self, module: &str, statement: &str) -> Verdict {
        let path = between(statement, "(\"", "\")");
        let theirs = self.theirs.methods.get(path).ok_or(format!("there is no method {path}"))?;
        let kind = match (theirs.client_streaming(), theirs.server_streaming()) {
            (false, false) => "unary",
            (false, true) => "server_stream",
            (true, false) => "client_stream",
            (true, true) => "bidirectional",
        };
        ensure!(statement.contains(&format!("Method::{kind}(")), "{path} is {kind}");
        let (request, response) = between(statement, "Method<", "> =").split_once(", ").unwrap();
        self.message(module, request, theirs.input_type())?;
        self.message(module, response, theirs.output_type())
    }

    /// Ours may lack fields, which protobuf then skips.
    fn message(&mut self, module: &str, ours: &str, name: &str) -> Verdict {
        ensure!(self.theirs.messages.contains_key(name), "there is no message {name}");
        if let Some(known) = ours.strip_prefix("prost_types::") {
            ensure!(name == format!(".google.protobuf.{known}"), "{name} is no {known}");
            return Ok(());
        }
        if ours == "()" {
            return Ok(());
        }
        let (ours, argument) = ours.trim_end_matches('>').split_once('<').unwrap_or((ours, ""));
        let found = self.ours.find(module, ours);
        self.reached.insert(found.clone());
        for member in self.ours.types[&found].clone() {
            if member.attribute.starts_with("oneof") {
                self.oneof(&found.0, &member, name)?;
            } else if member.value == "M" {
                self.field(module, &Member { value: argument.into(), ..member }, name, None)?;
            } else {
                self.field(&found.0, &member, name, None)?;
            }
        }
        Ok(())
    }

    fn oneof(&mut self, module: &str, ours: &Member, message: &str) -> Verdict {
        let found = self.ours.find(module, &ours.value);
        self.reached.insert(found.clone());
        let cases = self.ours.types[&found].clone();
        let tags =
            Vec::from_iter(cases.iter().map(|case| between(&case.attribute, "tag = \"", "\""))).join(", ");
        ensure!(
            between(&ours.attribute, "tags = \"", "\"") == tags,
            "{message}.{} has the tags {tags}",
            ours.name
        );
        cases.iter().try_for_each(|case| self.field(module, case, message, Some(&ours.name)))
    }

    fn field(&mut self, module: &str, ours: &Member, message: &str, oneof: Option<&str>) -> Verdict {
        let (parent, at) = (&self.theirs.messages[message], format!("{message}.{}", ours.name));
        let theirs = parent.field.iter().find(|field| bare(field.name()) == bare(&ours.name));
        let theirs = theirs.ok_or(format!("there is no field {at}"))?;
        let number = theirs.number();
        ensure!(
            between(&ours.attribute, "tag = \"", "\"") == number.to_string(),
            "{at} has the number {number}"
        );
        let is_repeated = theirs.label() == Label::Repeated;
        ensure!(ours.attribute.contains("repeated") == is_repeated, "{at} is {:?}", theirs.label());
        let is_optional = theirs.proto3_optional() || theirs.r#type() == Type::Message && !is_repeated;
        ensure!(
            oneof.is_some() || ours.attribute.contains("optional") == is_optional,
            "{at} differs in presence"
        );
        let group = theirs.oneof_index.filter(|_| !theirs.proto3_optional());
        ensure!(
            group.map(|index| parent.oneof_decl[index as usize].name()) == oneof,
            "{at} is in another oneof"
        );

        let kind = ours.attribute.split([',', ' ']).next().unwrap().replace("enumeration", "enum");
        ensure!(
            format!("{:?}", theirs.r#type()).to_lowercase() == kind,
            "{at} has the type {:?}",
            theirs.r#type()
        );
        match theirs.r#type() {
            Type::Message => self.message(module, &ours.value, theirs.type_name()),
            Type::Enum => {
                self.enumeration(module, ours.attribute.split('"').nth(1).unwrap(), theirs.type_name())
            }
            _ => Ok(()),
        }
    }

    /// Ours has every value, since an unknown one would be read as the default.
    fn enumeration(&mut self, module: &str, ours: &str, name: &str) -> Verdict {
        let found = self.ours.find(module, ours);
        let ours =
            BTreeSet::from_iter(self.ours.types[&found].iter().map(|it| (it.value.clone(), bare(&it.name))));
        let theirs = self.theirs.enums[name].value.iter();
        let theirs =
            theirs.map(|it| (it.number().to_string(), bare(it.name().trim_start_matches("MACHINE_STAGE_"))));
        let theirs = BTreeSet::from_iter(theirs);
        ensure!(ours == theirs, "{name} has the values {theirs:?}");
        self.reached.insert(found);
        Ok(())
    }
}

#[test]
fn every_method_message_field_and_value_is_talos_own() {
    let Some(theirs) = Theirs::load() else { return };
    let Ours { types, methods, resources } = Trial::run(&sources(), &theirs).unwrap();
    let members: usize = types.values().map(Vec::len).sum();
    let counts = (methods.len(), resources.len(), types.len(), members);
    println!("methods, resources, types, and their fields and values: {counts:?}");
    assert!(counts >= (24, 9, 70, 200), "{counts:?}");
}

#[test]
fn each_kind_of_slip_is_found() {
    let Some(theirs) = Theirs::load() else { return };
    for (module, right, wrong, why) in [
        ("etcd", "EtcdRemoveMemberByID", "EtcdRemoveMemberById", "no method"),
        ("etcd", "Method::client_stream", "Method::unary", "is client_stream"),
        ("etcd", "uint64, tag = \"10\"", "uint64, tag = \"11\"", "the number 10"),
        ("etcd", "uint64, tag = \"10\"", "int64, tag = \"10\"", "the type Uint64"),
        ("etcd", "string, repeated, tag = \"8\"", "string, tag = \"8\"", "is Repeated"),
        ("etcd", "bool, tag = \"9\"", "bool, optional, tag = \"9\"", "presence"),
        ("etcd", "pub query_local", "pub local", "no field"),
        ("etcd", "Reply<Alarms>", "Reply<Status>", "no field"),
        ("machine", "Staged = 3", "Staged = 5", "the values"),
        ("machine", "    Force = 2,\n", "", "the values"),
        ("machine", "prost_types::Duration", "prost_types::Timestamp", "is no Timestamp"),
        ("machine", "ShutdownRequest, Reply", "(), Reply", "no method, resource or event uses"),
        ("lifecycle", "tags = \"1, 2\"", "tags = \"1\"", "the tags"),
        ("resources", "EtcdMember, \"etcd\"", "EtcdMember, \"runtime\"", "namespace"),
    ] {
        let mut sources = sources();
        sources.insert(module.into(), sources[module].replace(right, wrong));
        let found = Trial::run(&sources, &theirs).err().unwrap_or_default();
        assert!(found.contains(why), "{wrong}: {found}");
    }
}

#[test]
fn resources_have_their_ids() {
    let Some(theirs) = Theirs::load() else { return };
    for (name, id) in [
        (MachineConfig::TYPE, MachineConfig::ACTIVE_ID),
        (MachineConfig::TYPE, MachineConfig::PERSISTENT_ID),
        (MachineStatus::TYPE, MachineStatus::ID),
        (MetaKey::TYPE, MetaKey::UPGRADE_FALLBACK_ID),
        (MetaKey::TYPE, MetaKey::STAGED_UPGRADE_ID),
        (PlatformMetadata::TYPE, PlatformMetadata::ID),
        (EtcdMember::TYPE, EtcdMember::ID),
        (SystemInformation::TYPE, SystemInformation::ID),
    ] {
        assert!(theirs.resource(name).unwrap()["ids"].as_array().unwrap().contains(&id.into()), "{id}");
    }
}
