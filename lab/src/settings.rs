//! What a lab is started with.

use std::fmt;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use crate::harvester::HarvesterSettings;
use crate::real::Programs;

#[derive(Clone, Debug)]
pub struct Settings {
    /// Where the lab writes the agent's configuration, the repository and its journal.
    pub dir: PathBuf,
    /// `None` claims a free `127.77.N`.
    pub subnet: Option<Subnet>,
    pub hosts: Vec<String>,
    /// Of each host, in bytes.
    pub host_memory: u64,
    pub pve: PveVersion,
    /// As after an install: no role, user or token for the agent, and no `import` content.
    pub fresh: bool,
    pub delays: Delays,
    /// With these, etcd and Kubernetes are real and not modelled.
    pub real: Option<Programs>,
    /// A second site, which needs `real`.
    pub harvester: Option<HarvesterSettings>,
}

impl Settings {
    /// Three hosts on a free subnet, with the default delays.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self {
            dir: dir.into(),
            subnet: None,
            hosts: ["abel", "euclid", "cantor"].map(String::from).into(),
            host_memory: 512 << 30,
            pve: PveVersion::default(),
            fresh: false,
            delays: Delays::default(),
            real: None,
            harvester: None,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Delays {
    /// From power-on or reboot until a guest answers.
    pub boot: Duration,
    /// How long a Proxmox task works.
    pub task: Duration,
    /// Added to every API call.
    pub call: Duration,
}

impl Default for Delays {
    fn default() -> Self {
        Self { boot: Duration::from_millis(300), task: Duration::from_millis(30), call: Duration::ZERO }
    }
}

/// A /24 inside 127.0.0.0/8, written as its first three octets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subnet(u8, u8);

impl Subnet {
    /// `127.<second>.<third>`
    pub const fn new(second: u8, third: u8) -> Self {
        Self(second, third)
    }

    pub const fn address(self, last: u8) -> Ipv4Addr {
        Ipv4Addr::new(127, self.0, self.1, last)
    }
}

impl fmt::Display for Subnet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "127.{}.{}", self.0, self.1)
    }
}

impl FromStr for Subnet {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match format!("{text}.0").parse::<Ipv4Addr>().map(|address| address.octets()) {
            Ok([127, second, third, _]) => Ok(Self(second, third)),
            _ => Err(format!("`{text}` is not a loopback subnet: give three octets, such as 127.77.1")),
        }
    }
}

/// The Proxmox VE release that the hosts run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PveVersion {
    /// From before the `import` content type.
    V8_2,
    V8_4,
    V9 {
        minor: u8,
    },
}

impl PveVersion {
    pub(crate) fn is_8(self) -> bool {
        matches!(self, Self::V8_2 | Self::V8_4)
    }
}

impl Default for PveVersion {
    fn default() -> Self {
        Self::V9 { minor: 1 }
    }
}

impl fmt::Display for PveVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::V8_2 => f.write_str("8.2"),
            Self::V8_4 => f.write_str("8.4"),
            Self::V9 { minor } => write!(f, "9.{minor}"),
        }
    }
}

impl FromStr for PveVersion {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text, text.strip_prefix("9.").map(str::parse)) {
            ("8.2", _) => Ok(Self::V8_2),
            ("8.4", _) => Ok(Self::V8_4),
            (_, Some(Ok(minor))) => Ok(Self::V9 { minor }),
            _ => Err(format!("the lab plays Proxmox VE 8.2, 8.4 and 9.x, not `{text}`")),
        }
    }
}
