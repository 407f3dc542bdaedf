//! The Talos API.
//!
//! Each client is one connection to one node, dialled by its own address and never through another node.
//! It does not reconnect: after [`Failure::Unreachable`] or [`Failure::Lost`], connect again.

mod config;
mod connection;
mod credentials;
mod error;
mod etcd;
mod images;
mod machine;
mod maintenance;
mod manifests;
mod recovery;
mod talosconfig;
mod upgrade;

use std::net::Ipv4Addr;

pub use config::Apply;
use connection::Connection;
pub use credentials::Credentials;
pub use error::{Code, Error, Failure};
pub(crate) use etcd::SnapshotCheck;
pub use etcd::{Alarm, AlarmKind, Bootstrap, EtcdStatus, Member, Service, ServiceState};
pub use machine::{MachineStatus, NodeVersion, Stage, UnmetCondition};
pub use maintenance::Maintenance;
pub use quorate_talos_wire::PORT;
pub use talosconfig::Talosconfig;

/// A configured node, which has proved that it belongs to the cluster. Clones share the connection.
#[derive(Debug, Clone)]
pub struct Talos {
    connection: Connection,
}

impl Talos {
    pub async fn connect(address: Ipv4Addr, credentials: &Credentials) -> Result<Self, Error> {
        Ok(Self { connection: Connection::open(address, credentials.tls()).await? })
    }

    pub fn address(&self) -> Ipv4Addr {
        self.connection.address()
    }
}
