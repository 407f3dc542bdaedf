//! Talos machine configs, schematics and images.
//!
//! A node's config is built in three layers: what `talosctl gen config` writes for the contract (`base`),
//! what the manifest says about the node (`settings`), and the user's patches (`patch`).

mod base;
mod components;
mod config;
mod delete;
mod differences;
mod digest;
mod document;
mod effect;
mod go_yaml;
mod image;
pub(crate) mod inverse;
mod json6902;
mod managed;
mod merge;
mod network;
mod node_restriction;
mod patch;
mod redact;
mod schematic;
mod secrets;
mod settings;
mod shape;
mod vocabulary;

#[cfg(test)]
mod tests;

pub use components::{Component, Components};
pub use config::{Inputs, MachineConfig, UnreadableConfig, check, default_contract, machine_config};
pub(crate) use delete::NOT_THERE;
pub use effect::{is_create_only, is_immutable, needs_reboot, time_to_show};
pub use image::{METAL, PLATFORM, disk_image_path, installer_image, plain_installer_image};
pub use patch::{Patch, PatchProblem};
pub use redact::without_values;
pub(crate) use schematic::GUEST_AGENT;
pub use schematic::{Definition, Schematic};
pub use secrets::Secrets;

use super::yaml;
pub use crate::secrets::{Authority, InvalidSecrets, Pem, Secret};
