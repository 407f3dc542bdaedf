//! The specs of the COSI resources that we read, each with the address that it is found at.

use prost::{Enumeration, Message};

/// A spec, and where it lives. The server resolves no aliases, so both names are exact.
pub trait ResourceSpec: Message + Default {
    const NAMESPACE: &'static str;
    const TYPE: &'static str;
}

macro_rules! found_at {
    ($spec:ty, $namespace:literal, $type:literal) => {
        impl ResourceSpec for $spec {
            const NAMESPACE: &'static str = $namespace;
            const TYPE: &'static str = $type;
        }
    };
}

found_at!(MachineConfig, "config", "MachineConfigs.config.talos.dev");
found_at!(MachineStatus, "runtime", "MachineStatuses.runtime.talos.dev");
found_at!(ExtensionStatus, "runtime", "ExtensionStatuses.runtime.talos.dev");
found_at!(MetaKey, "runtime", "MetaKeys.runtime.talos.dev");
found_at!(PlatformMetadata, "runtime", "PlatformMetadatas.talos.dev");
found_at!(SecurityState, "runtime", "SecurityStates.talos.dev");
found_at!(EtcdMember, "etcd", "EtcdMembers.etcd.talos.dev");
found_at!(Manifest, "controlplane", "Manifests.kubernetes.talos.dev");
found_at!(SystemInformation, "hardware", "SystemInformations.hardware.talos.dev");
found_at!(ResourceDefinition, "meta", "ResourceDefinitions.meta.cosi.dev");

#[derive(Clone, PartialEq, Message)]
pub struct MachineConfig {
    /// Every document as it was submitted, secrets included.
    #[prost(bytes = "vec", tag = "1")]
    pub yaml_marshalled: Vec<u8>,
}

impl MachineConfig {
    pub const ACTIVE_ID: &'static str = "v1alpha1";
    /// From 1.10, and only once a config has been saved during this boot.
    pub const PERSISTENT_ID: &'static str = "persistent";
}

/// Also the payload of the event [`crate::events::MACHINE_STATUS_TYPE_URL`].
#[derive(Clone, PartialEq, Message)]
pub struct MachineStatus {
    #[prost(enumeration = "Stage", tag = "1")]
    pub stage: i32,
    #[prost(message, optional, tag = "2")]
    pub status: Option<Readiness>,
}

impl MachineStatus {
    pub const ID: &'static str = "machine";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
#[repr(i32)]
pub enum Stage {
    Unknown = 0,
    Booting = 1,
    Installing = 2,
    Maintenance = 3,
    Running = 4,
    Rebooting = 5,
    ShuttingDown = 6,
    Resetting = 7,
    Upgrading = 8,
}

#[derive(Clone, PartialEq, Message)]
pub struct Readiness {
    /// True in every stage but booting and running, so it means nothing without the stage.
    #[prost(bool, tag = "1")]
    pub ready: bool,
    #[prost(message, repeated, tag = "2")]
    pub unmet_conditions: Vec<UnmetCondition>,
}

#[derive(Clone, PartialEq, Message)]
pub struct UnmetCondition {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub reason: String,
}

/// List these: their IDs are only positions.
#[derive(Clone, PartialEq, Message)]
pub struct ExtensionStatus {
    #[prost(string, tag = "1")]
    pub image: String,
    #[prost(message, optional, tag = "2")]
    pub metadata: Option<ExtensionMetadata>,
}

impl ExtensionStatus {
    /// The name of the pseudo-extension whose version is the Image Factory schematic ID.
    pub const SCHEMATIC_NAME: &'static str = "schematic";
}

#[derive(Clone, PartialEq, Message)]
pub struct ExtensionMetadata {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub version: String,
    #[prost(string, tag = "3")]
    pub author: String,
    #[prost(string, tag = "4")]
    pub description: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct MetaKey {
    #[prost(string, tag = "1")]
    pub value: String,
}

impl MetaKey {
    /// Present while a fatal error would still roll the last upgrade back.
    pub const UPGRADE_FALLBACK_ID: &'static str = "0x06";
    pub const STAGED_UPGRADE_ID: &'static str = "0x07";
}

#[derive(Clone, PartialEq, Message)]
pub struct PlatformMetadata {
    #[prost(string, tag = "1")]
    pub platform: String,
    #[prost(string, tag = "2")]
    pub hostname: String,
    #[prost(string, tag = "6")]
    pub instance_id: String,
}

impl PlatformMetadata {
    pub const ID: &'static str = "platformmetadata";
}

#[derive(Clone, PartialEq, Message)]
pub struct SecurityState {
    #[prost(bool, tag = "1")]
    pub secure_boot: bool,
}

impl SecurityState {
    pub const ID: &'static str = "securitystate";
}

#[derive(Clone, PartialEq, Message)]
pub struct EtcdMember {
    /// Sixteen hex digits.
    #[prost(string, tag = "1")]
    pub member_id: String,
}

impl EtcdMember {
    pub const ID: &'static str = "local";
}

/// One bootstrap manifest of a control plane: Talos's own, or one of the user's. Some hold secrets.
#[derive(Clone, PartialEq, Message)]
pub struct Manifest {
    #[prost(message, repeated, tag = "1")]
    pub items: Vec<SingleManifest>,
}

#[derive(Clone, PartialEq, Message)]
pub struct SingleManifest {
    /// A Kubernetes object. Every number in it is a double.
    #[prost(message, optional, tag = "1")]
    pub object: Option<prost_types::Struct>,
}

#[derive(Clone, PartialEq, Message)]
pub struct SystemInformation {
    #[prost(string, tag = "1")]
    pub manufacturer: String,
    #[prost(string, tag = "2")]
    pub product_name: String,
    /// The SMBIOS UUID.
    #[prost(string, tag = "5")]
    pub uuid: String,
}

impl SystemInformation {
    pub const ID: &'static str = "systeminformation";
}

/// Its ID is the lower-cased type that it defines.
#[derive(Clone, PartialEq, Message)]
pub struct ResourceDefinition {
    #[prost(string, tag = "1")]
    pub resource_type: String,
    #[prost(string, tag = "2")]
    pub display_type: String,
    #[prost(string, tag = "3")]
    pub default_namespace: String,
    #[prost(string, repeated, tag = "4")]
    pub aliases: Vec<String>,
    #[prost(string, repeated, tag = "5")]
    pub all_aliases: Vec<String>,
    #[prost(enumeration = "Sensitivity", tag = "7")]
    pub sensitivity: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
#[repr(i32)]
pub enum Sensitivity {
    NonSensitive = 0,
    Sensitive = 1,
}
