//! Our record on a VM: a tag, and a block at the end of the VM's description.
//!
//! It is stored data. Every later release must read what this one writes.

mod misspelt;
mod operation;

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use self::operation::{
    Drain, Install, Operation, Progress, Rebuild, Sent, SentCall, SentConfig, Setback,
};
use crate::desired::{Disk, Node, Role};
use crate::ids::{AgentName, ClusterName, Fingerprint, HostName, NodeName, Revision, StorageName, Vmid};
use crate::observed::Os;
use crate::version::Version;

pub const TAG: &str = "quorate";
const FORMAT: u32 = 1;

// An HTML comment, which the Proxmox UI hides when it renders the notes as Markdown.
const OPEN: &str = "<!-- quorate ";
const CLOSE: &str = " -->";

/// Proxmox takes 8192 characters of description. This much of an error leaves room for a person's notes.
const MAX_MESSAGE_CHARS: usize = 600;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Mark {
    pub owner: AgentName,
    pub cluster: ClusterName,
    pub node: NodeName,
    pub role: Role,
    /// With `uuid`, tells the VM that we marked from a clone of it.
    pub vmid: Vmid,
    pub uuid: Uuid,
    pub ca: Fingerprint,
    /// When its boot disk was made.
    pub created: Timestamp,
    /// When it last joined or ended a turn. The record has a copy, which gives away a restored backup.
    pub updated: Timestamp,
    pub applied: Applied,
    #[serde(default, skip_serializing_if = "is_default")]
    pub joined: bool,
    /// Its creation has not ended: it has yet to be Ready for the first time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub new: bool,
    /// It is off because it was asked to be, and keeps our cordon until it is back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parked: bool,
    /// When it was first seen to ail after that, with changes waiting that may be the cure.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ailing_since: Option<Timestamp>,
    /// Whether the cluster's etcd was ever seen. Any copy of this forbids another bootstrap.
    #[serde(default, skip_serializing_if = "is_default")]
    pub bootstrapped: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub bootstrap_sent: Option<Timestamp>,
    /// The commit of its last turn. An agent that has yet to fetch it must not undo that turn.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: Option<Revision>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub operation: Option<Operation>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub setback: Option<Setback>,
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// What the manifest last asked for and got. It tells a change in git from a change by hand.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Applied {
    pub os: Os,
    #[serde(default, skip_serializing_if = "Version::is_none")]
    pub kubernetes: Version,
    /// The highest so far.
    #[serde(default, skip_serializing_if = "is_default")]
    pub generation: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub host: Option<HostName>,
    /// As `key:Effect`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub taints: BTreeSet<String>,
    /// The Node's labels, where we set them through its API.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub seed: Option<AppliedSeed>,
    pub vm: AppliedVm,
}

/// What a cloud image was told at its first boot.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AppliedSeed {
    pub user: String,
    pub outline: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AppliedVm {
    pub disk: AppliedDisk,
    #[serde(default, skip_serializing_if = "is_default")]
    pub disks: BTreeMap<String, AppliedDisk>,
    /// The keys that we set beyond those that every VM has, and so delete when the manifest drops them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keys: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tags: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pool: Option<String>,
    /// The VM's last restore when it was adopted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restore: Option<String>,
}

impl AppliedVm {
    /// With the node's disks, and nothing else.
    pub fn of_disks(node: &Node) -> Self {
        let disk = |disk: &Disk, expendable| AppliedDisk {
            storage: disk.storage.clone(),
            mib: disk.size.mib(),
            expendable,
        };
        let disks = node.disks.iter().map(|(name, data)| (name.clone(), disk(&data.disk, !data.retain)));
        let (keys, tags, pool, restore) = Default::default();
        Self { disk: disk(&node.disk, false), disks: disks.collect(), keys, tags, pool, restore }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AppliedDisk {
    pub storage: StorageName,
    pub mib: u64,
    /// The manifest said `retain: false`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expendable: bool,
}

/// What a VM's tags and description say about who made it.
#[derive(Debug, Clone, PartialEq)]
pub enum Marking {
    None,
    /// And how.
    Damaged(String),
    /// In this later format. It may hold a turn in flight, so it is never adopted.
    Newer(u32),
    Sound(Box<Mark>),
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u32,
    #[serde(flatten)]
    mark: T,
}

impl Marking {
    /// Splits a VM's description into our mark and a person's notes.
    pub fn read(description: &str, tagged: bool) -> (Self, String) {
        let damaged = |how: &str| (Self::Damaged(how.to_owned()), description.to_owned());
        let Some((before, rest)) = description.rsplit_once(OPEN) else {
            return if tagged {
                damaged("its block is gone from the notes")
            } else {
                (Self::None, description.to_owned())
            };
        };
        let Some((json, after)) = rest.split_once(CLOSE) else { return damaged("its block is cut short") };
        match serde_json::from_str::<Stored<serde_json::Map<_, _>>>(json) {
            Ok(Stored { format: FORMAT, .. }) if !tagged => damaged("the tag `quorate` was taken off"),
            Ok(Stored { format: FORMAT, mark }) => match Mark::from_json(&mark.into()) {
                Ok(mark) => {
                    let notes = [before.trim_end(), after.trim()].into_iter().filter(|part| !part.is_empty());
                    (Self::Sound(mark.into()), notes.collect::<Vec<_>>().join("\n\n"))
                }
                Err(error) => damaged(&format!("its block was edited: {error}")),
            },
            Ok(Stored { format, .. }) if format > FORMAT => (Self::Newer(format), description.to_owned()),
            Ok(Stored { format, .. }) => {
                damaged(&format!("its block was edited: there is no format {format}"))
            }
            Err(error) => damaged(&format!("its block was edited: {error}")),
        }
    }
}

impl Mark {
    fn from_json(stored: &serde_json::Value) -> Result<Self, String> {
        let mark = Self::deserialize(stored).map_err(|error| error.to_string())?;
        match misspelt::key(stored, &serde_json::json!(mark)) {
            Some(key) => Err(format!("`{key}` is misspelt")),
            None => Ok(mark),
        }
    }

    /// The VM's description: the person's notes, then this mark.
    pub fn describe(&self, notes: &str) -> String {
        let json = serde_json::json!(Stored { format: FORMAT, mark: self }).to_string();
        // Messages quote outside text, which must not be able to open or close the block.
        let json = json.replace('<', "\\u003c").replace('>', "\\u003e");
        let gap = if notes.is_empty() { "" } else { "\n\n" };
        format!("{notes}{gap}{OPEN}{json}{CLOSE}")
    }

    pub fn with_operation(&self, operation: Operation) -> Self {
        Self { revision: operation.revision.clone(), operation: Some(operation), ..self.clone() }
    }

    /// Stamped as newer than it was, even if the clock has gone back.
    pub fn touched(self, now: Timestamp) -> Self {
        let later = self.updated.saturating_add(SignedDuration::from_nanos(1)).unwrap_or(self.updated);
        Self { updated: now.max(later), ..self }
    }
}

/// Shortens outside text to what a mark has room for.
pub(crate) fn clip(text: &str) -> String {
    text.chars().take(MAX_MESSAGE_CHARS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As format 1 writes it. This text must stay readable for good.
    const STORED: &str = concat!(
        r#"<!-- quorate {"format":1,"owner":"homelab","cluster":"prod","node":"ctrl-01","role":"controlplane","#,
        r#""vmid":801,"uuid":"0b0e4c1e-8d0c-4c5e-9a51-2f0d3c7a9e11","#,
        r#""ca":"aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa","created":"2026-12-01T10:00:00Z","#,
        r#""updated":"2026-12-01T10:05:00Z","applied":{"os":{"version":"v1.12.5","#,
        r#""schematic":"376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba"},"#,
        r#""kubernetes":"v1.34.3","vm":{"disk":{"storage":"local-lvm","mib":20480}}},"joined":true} -->"#
    );

    fn sound(description: &str) -> (Mark, String) {
        match Marking::read(description, true) {
            (Marking::Sound(mark), notes) => (*mark, notes),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn the_stored_form_reads_and_writes_back_unchanged() {
        let (mark, notes) = sound(STORED);
        assert_eq!((mark.node.as_str(), mark.joined, notes.as_str()), ("ctrl-01", true, ""));
        assert_eq!(mark.describe(""), STORED);
    }

    #[test]
    fn notes_on_either_side_of_the_block_are_kept() {
        let (mark, notes) = sound(&format!("Rack 4\n\n{STORED}\nAsk before rebooting"));
        assert_eq!(notes, "Rack 4\n\nAsk before rebooting");
        assert_eq!(sound(&mark.describe(&notes)), (mark, notes));
    }

    #[test]
    fn quoted_text_cannot_end_the_block() {
        let (mut mark, _) = sound(STORED);
        mark.setback = Some(Setback {
            target: "0123456789abcdef".into(),
            attempt: 0,
            reason: crate::plan::Reason::Drain,
            message: "x --> <!-- quorate {} -->".into(),
            count: 1,
            at: mark.created,
            retry: mark.created,
        });
        assert_eq!(sound(&mark.describe("")).0, mark);
    }

    #[test]
    fn half_a_mark_is_damage_and_not_absence() {
        let cases = [
            ("", true, "gone"),
            (STORED, false, "tag"),
            (&STORED[..90], true, "cut short"),
            (&STORED.replace("801", "\"?\""), true, "edited"),
            (&STORED.replace("\"format\":1", "\"format\":0"), true, "no format 0"),
        ];
        for (description, tagged, how) in cases {
            let (marking, notes) = Marking::read(description, tagged);
            assert!(matches!(&marking, Marking::Damaged(text) if text.contains(how)), "{marking:?}");
            assert_eq!(notes, description);
        }
        assert_eq!(Marking::read("Somebody's VM", false).0, Marking::None);
        assert_eq!(Marking::read(&STORED.replace("\"format\":1", "\"format\":2"), true).0, Marking::Newer(2));
    }
}
