//! What a node says about itself.

use quorate_core::ids::{BootId, SchematicId};
use quorate_core::render::talos::MachineConfig;
use quorate_core::version::Version;
use quorate_talos_wire::common::Data;
use quorate_talos_wire::resources::{
    self, ExtensionMetadata, ExtensionStatus, MetaKey, SecurityState, SystemInformation,
};
use quorate_talos_wire::{cosi, machine};
use uuid::Uuid;

use super::Talos;
use super::connection::{Connection, READ_LIMIT, succeeded};
use super::error::{Code, Error, Failure};

/// A boot ID is a UUID and a newline.
const MAX_BOOT_ID_BYTES: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeVersion {
    /// Such as `v1.12.6`, or `v1.14.0-rc.1` on a node that someone upgraded by hand.
    pub tag: String,
    /// `nocloud`, unless the wrong installer was used.
    pub platform: String,
}

impl NodeVersion {
    /// `None` for anything but a final release.
    pub fn release(&self) -> Option<Version> {
        self.tag.parse().ok()
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MachineStatus {
    pub stage: Stage,
    /// Only ever true while [`Stage::Running`], although Talos also claims it in stages where it checks nothing.
    pub ready: bool,
    pub unmet: Vec<UnmetCondition>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UnmetCondition {
    pub name: String,
    pub reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Also any stage that is newer than this release.
    Unknown,
    Booting,
    Installing,
    Maintenance,
    Running,
    Rebooting,
    ShuttingDown,
    Resetting,
    Upgrading,
}

impl Talos {
    pub async fn version(&self) -> Result<NodeVersion, Error> {
        let answer = self.connection.call(&machine::VERSION, (), READ_LIMIT).await?;
        match (answer.version, answer.platform) {
            (Some(version), Some(platform)) => Ok(NodeVersion { tag: version.tag, platform: platform.name }),
            _ => Err(self
                .connection
                .error(&machine::VERSION, Failure::malformed("it lacks a version or platform"))),
        }
    }

    pub async fn boot_id(&self) -> Result<BootId, Error> {
        let not_an_id = || Failure::malformed("it is not a boot ID");
        let request = machine::ReadRequest { path: machine::BOOT_ID_PATH.into() };
        let mut bytes = Vec::new();
        let collect = |chunk: Data| {
            bytes.extend(succeeded(chunk)?.bytes);
            if bytes.len() > MAX_BOOT_ID_BYTES { Err(not_an_id()) } else { Ok(()) }
        };
        self.connection.stream(&machine::READ, request, READ_LIMIT, collect).await?;
        String::from_utf8_lossy(&bytes)
            .trim()
            .parse()
            .map_err(|_| self.connection.error(&machine::READ, not_an_id()))
    }

    pub async fn machine_status(&self) -> Result<MachineStatus, Error> {
        machine_status(&self.connection).await
    }

    /// `None` when the node's image did not come from an Image Factory.
    pub async fn schematic(&self) -> Result<Option<SchematicId>, Error> {
        let schematic =
            self.extension_list().await?.find(|metadata| metadata.name == ExtensionStatus::SCHEMATIC_NAME);
        let id = schematic.map(|metadata| metadata.version.parse::<SchematicId>()).transpose();
        id.map_err(|error| self.connection.error(&cosi::LIST, Failure::malformed(error)))
    }

    /// Their names, in the node's order.
    pub async fn extensions(&self) -> Result<Vec<String>, Error> {
        // Talos lists what it has added for them too.
        let is_real =
            |name: &String| ![ExtensionStatus::SCHEMATIC_NAME, "modules.dep"].contains(&name.as_str());
        Ok(self.extension_list().await?.map(|metadata| metadata.name).filter(is_real).collect())
    }

    async fn extension_list(&self) -> Result<impl Iterator<Item = ExtensionMetadata>, Error> {
        Ok(self.connection.list::<ExtensionStatus>().await?.into_iter().filter_map(|it| it.metadata))
    }

    pub async fn has_secure_boot(&self) -> Result<bool, Error> {
        Ok(self.connection.get::<SecurityState>(SecurityState::ID).await?.secure_boot)
    }

    /// Whether a fatal error would still roll the last upgrade back.
    pub async fn fallback_armed(&self) -> Result<bool, Error> {
        match self.connection.get::<MetaKey>(MetaKey::UPGRADE_FALLBACK_ID).await {
            Ok(_) => Ok(true),
            Err(error) if error.code() == Some(Code::NotFound) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// The SMBIOS UUID, which is the VM's.
    pub async fn system_uuid(&self) -> Result<Uuid, Error> {
        system_uuid(&self.connection).await
    }

    /// The config that the node is running on.
    pub async fn machine_config(&self) -> Result<MachineConfig, Error> {
        MachineConfig::parse(&self.machine_config_text().await?)
            .map_err(|error| self.connection.error(&cosi::GET, Failure::malformed(error)))
    }

    /// The same, unread. It holds secrets.
    pub async fn machine_config_text(&self) -> Result<Vec<u8>, Error> {
        let config: resources::MachineConfig =
            self.connection.get(resources::MachineConfig::ACTIVE_ID).await?;
        Ok(config.yaml_marshalled)
    }
}

pub(super) async fn machine_status(connection: &Connection) -> Result<MachineStatus, Error> {
    let status: resources::MachineStatus = connection.get(resources::MachineStatus::ID).await?;
    let stage = match status.stage() {
        resources::Stage::Unknown => Stage::Unknown,
        resources::Stage::Booting => Stage::Booting,
        resources::Stage::Installing => Stage::Installing,
        resources::Stage::Maintenance => Stage::Maintenance,
        resources::Stage::Running => Stage::Running,
        resources::Stage::Rebooting => Stage::Rebooting,
        resources::Stage::ShuttingDown => Stage::ShuttingDown,
        resources::Stage::Resetting => Stage::Resetting,
        resources::Stage::Upgrading => Stage::Upgrading,
    };
    let readiness = status.status.unwrap_or_default();
    let unmet = readiness.unmet_conditions.into_iter();
    Ok(MachineStatus {
        stage,
        ready: readiness.ready && stage == Stage::Running,
        unmet: unmet
            .map(|condition| UnmetCondition { name: condition.name, reason: condition.reason })
            .collect(),
    })
}

pub(super) async fn system_uuid(connection: &Connection) -> Result<Uuid, Error> {
    let system: SystemInformation = connection.get(SystemInformation::ID).await?;
    system
        .uuid
        .parse()
        .map_err(|_| connection.error(&cosi::GET, Failure::malformed("the machine has no SMBIOS UUID")))
}
