//! Image Factory schematics and their IDs.

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::go_yaml;
use super::vocabulary::nearest;
use crate::ids::SchematicId;

/// The extension that tells Proxmox a node's address.
pub(crate) const GUEST_AGENT: &str = "siderolabs/qemu-guest-agent";

#[derive(Debug, Clone, PartialEq)]
pub enum Schematic {
    /// One that the factory already has.
    Registered(SchematicId),
    Defined(Definition),
}

/// With its ID, which each plan asks for many times.
#[derive(Debug, Clone, PartialEq)]
pub struct Definition {
    additions: Additions,
    id: SchematicId,
}

/// What a schematic adds to the stock image. Lists keep their order, since it is part of the ID.
#[derive(Debug, Clone, Default, PartialEq)]
struct Additions {
    kernel_args: Vec<String>,
    meta: Vec<(u8, String)>,
    extensions: Vec<String>,
    bootloader: Option<&'static str>,
    enroll_keys: Option<&'static str>,
    well_known_certificates: bool,
    sector_size: u32,
}

impl Default for Schematic {
    fn default() -> Self {
        Self::of(Additions { extensions: vec![GUEST_AGENT.to_owned()], ..Additions::default() })
    }
}

impl Schematic {
    fn of(additions: Additions) -> Self {
        let id = SchematicId::of_digest(Sha256::digest(additions.canonical()).into());
        Self::Defined(Definition { additions, id })
    }

    /// Reads an ID, or a schematic as the factory takes it. An error ends with its remedy.
    pub fn from_value(value: &Value) -> Result<Self, String> {
        match value {
            Value::String(id) => id.parse().map(Self::Registered).map_err(|error| error.to_string()),
            definition => Additions::read(definition).map(Self::of),
        }
    }

    /// Appends those of `names` that it lacks.
    pub fn with_extensions(&self, names: &[String]) -> Result<Self, String> {
        let mut additions = match self {
            _ if names.is_empty() => return Ok(self.clone()),
            Self::Defined(definition) => definition.additions.clone(),
            Self::Registered(id) => {
                return Err(format!(
                    "extensions cannot be added to schematic {}, which is given only by its ID: \
                     write the schematic out, in a file or inline",
                    id.short()
                ));
            }
        };
        for name in names {
            check_extension(name)?;
            if !additions.extensions.contains(name) {
                additions.extensions.push(name.clone());
            }
        }
        Ok(Self::of(additions))
    }

    /// The ID that a factory without accounts gives it.
    pub fn id(&self) -> SchematicId {
        match self {
            Self::Registered(id) | Self::Defined(Definition { id, .. }) => id.clone(),
        }
    }

    /// The text that the ID is the hash of, unless only the ID is known.
    pub fn canonical(&self) -> Option<String> {
        match self {
            Self::Registered(_) => None,
            Self::Defined(definition) => Some(definition.additions.canonical()),
        }
    }

    /// Empty when only the ID is known.
    pub fn extensions(&self) -> &[String] {
        match self {
            Self::Registered(_) => &[],
            Self::Defined(definition) => &definition.additions.extensions,
        }
    }
}

impl Additions {
    fn read(value: &Value) -> Result<Self, String> {
        let root = Field { path: String::new(), value };
        root.refuse("overlay", "overlays are for single-board computers, not VMs; remove it")?;
        root.refuse("owner", "the factory sets it; remove it")?;
        let [customization] = root.fields(["customization"])?;
        customization.refuse(
            "embeddedMachineConfiguration",
            "quorate gives each node its config; move these settings to `talos.patches`",
        )?;
        let [kernel_args, meta, system_extensions, bootloader, secure_boot, disk_image] = customization
            .fields([
                "extraKernelArgs",
                "meta",
                "systemExtensions",
                "bootloader",
                "secureboot",
                "diskImage",
            ])?;
        let [extensions] = system_extensions.fields(["officialExtensions"])?;
        let [enroll_keys, well_known] = secure_boot.fields(["enrollKeys", "includeWellKnownCertificates"])?;
        let [sector_size] = disk_image.fields(["sectorSize"])?;

        let extensions = extensions.each(Field::text)?;
        extensions.iter().try_for_each(|name| check_extension(name))?;
        Ok(Self {
            kernel_args: kernel_args.each(Field::text)?,
            meta: meta.each(|item| {
                let [key, value] = item.fields(["key", "value"])?;
                Ok((key.number("a number from 0 to 255")?, value.text()?))
            })?,
            extensions,
            bootloader: bootloader
                .choice(&["none", "dual-boot", "sd-boot", "grub"])?
                .filter(|&b| b != "none"),
            enroll_keys: enroll_keys.choice(&["off", "manual", "if-safe", "force"])?,
            well_known_certificates: well_known.choice(&["true", "false"])? == Some("true"),
            sector_size: sector_size.number("a number of bytes, such as 4096")?,
        })
    }

    fn canonical(&self) -> String {
        let list =
            |items: &[String]| items.iter().map(|item| format!("- {}", go_yaml::spell(item))).collect();
        let entry =
            |key: &str, text: Option<&str>| text.map(|text| format!("{key}: {}", go_yaml::spell(text)));
        let meta = self.meta.iter().flat_map(|(key, value)| {
            [format!("- key: {key}"), format!("  value: {}", go_yaml::spell(value))]
        });
        let secure_boot = [
            entry("enrollKeys", self.enroll_keys),
            self.well_known_certificates.then(|| "includeWellKnownCertificates: true".to_owned()),
        ];
        let sector_size = (self.sector_size != 0).then(|| format!("sectorSize: {}", self.sector_size));

        let body = [
            section("extraKernelArgs", list(&self.kernel_args)),
            section("meta", meta.collect()),
            section("systemExtensions", section("officialExtensions", list(&self.extensions))),
            entry("bootloader", self.bootloader).into_iter().collect(),
            section("secureboot", secure_boot.into_iter().flatten().collect()),
            section("diskImage", sector_size.into_iter().collect()),
        ]
        .concat();
        if body.is_empty() {
            return "customization: {}\n".to_owned();
        }
        section("customization", body).join("\n") + "\n"
    }
}

/// `lines` indented under `key`, or nothing when there are none.
fn section(key: &str, lines: Vec<String>) -> Vec<String> {
    let heading = (!lines.is_empty()).then(|| format!("{key}:"));
    heading.into_iter().chain(lines.iter().map(|line| format!("    {line}"))).collect()
}

fn check_extension(name: &str) -> Result<(), String> {
    let is_word = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_alphanumeric())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    if is_word(name) {
        Err(format!("the extension `{name}` lacks its publisher: write `siderolabs/{name}`"))
    } else if name.split('/').all(is_word) && go_yaml::is_predictable(name) {
        Ok(())
    } else {
        Err(format!("`{name}` is not an extension's name: write it as in `{GUEST_AGENT}`, with no version"))
    }
}

/// A value in a schematic, with the path that an error names it by. An absent one is null.
struct Field<'a> {
    path: String,
    value: &'a Value,
}

impl<'a> Field<'a> {
    fn child(&self, key: &str) -> Self {
        let path = if self.path.is_empty() { key.to_owned() } else { format!("{}.{key}", self.path) };
        Self { path, value: &self.value[key] }
    }

    fn expected(&self, what: &str) -> String {
        match self.path.as_str() {
            "" => format!("a schematic must be {what}"),
            path => format!("`{path}` must be {what}"),
        }
    }

    fn refuse(&self, key: &str, why: &str) -> Result<(), String> {
        match self.child(key) {
            Self { value: Value::Null, .. } => Ok(()),
            Self { path, .. } => Err(format!("`{path}` is not supported: {why}")),
        }
    }

    fn fields<const N: usize>(&self, known: [&str; N]) -> Result<[Self; N], String> {
        if !self.value.is_object() && !self.value.is_null() {
            return Err(self.expected(&format!("a map with `{}`", known.join("`, `"))));
        }
        let present = self.value.as_object().into_iter().flatten();
        let mut unknown = present.map(|(key, _)| key.as_str()).filter(|key| !known.contains(key));
        let Some(key) = unknown.next() else { return Ok(known.map(|key| self.child(key))) };
        let remedy = match nearest(key, known) {
            Some(meant) => format!("did you mean `{meant}`?"),
            None => format!("the keys here are `{}`", known.join("`, `")),
        };
        Err(format!("a schematic has no key `{}`: {remedy}", self.child(key).path))
    }

    /// Reads a list, or one item in place of a list.
    fn each<T>(&self, read: impl Fn(&Self) -> Result<T, String>) -> Result<Vec<T>, String> {
        let item = |(index, value)| read(&Self { path: format!("{}[{index}]", self.path), value });
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Array(items) => items.iter().enumerate().map(item).collect(),
            _ => Ok(vec![read(self)?]),
        }
    }

    fn text(&self) -> Result<String, String> {
        let text = super::shape::scalar_text(self.value).ok_or_else(|| self.expected("text"))?;
        if go_yaml::is_predictable(&text) {
            return Ok(text);
        }
        Err(format!(
            "the schematic's ID cannot be worked out, as `{}` has a line break, a date or a character outside \
             ASCII: register the schematic at the Image Factory, and give its ID instead",
            self.path
        ))
    }

    fn number<T: TryFrom<u64> + Default>(&self, what: &str) -> Result<T, String> {
        let number = match self.value {
            Value::Null => return Ok(T::default()),
            Value::String(text) => match text.strip_prefix("0x") {
                Some(hex) => u64::from_str_radix(hex, 16).ok(),
                None => text.parse().ok(),
            },
            other => other.as_u64(),
        };
        number.and_then(|number| number.try_into().ok()).ok_or_else(|| self.expected(what))
    }

    fn choice(&self, choices: &[&'static str]) -> Result<Option<&'static str>, String> {
        let text = self.text()?;
        match choices.iter().find(|choice| choice.eq_ignore_ascii_case(&text)) {
            None if !text.is_empty() => Err(self.expected(&format!("one of `{}`", choices.join("`, `")))),
            found => Ok(found.copied()),
        }
    }
}
