//! How a VM differs in meaning from its node, and the writes that would put it right.

use std::collections::BTreeSet;

use super::disks::{self, BOOT_DISK, DATA_SLOTS, Drive};
use super::setting::Setting;
use super::table::{Wanted, is_harmless};
use super::{Origin, Settings, has_cloud_init, tags, with_our_tag};
use crate::desired::Disk;
use crate::ids::StorageName;
use crate::mark::{AppliedDisk, AppliedVm};
use crate::observed::Machine;
use crate::size::Size;

#[derive(Debug, Clone)]
pub struct Drift {
    /// What can be written to a running VM without disturbing it.
    pub harmless: Edit,
    /// What is written while the VM is off, so that nothing is ever left pending. It has lines and no keys
    /// when somebody else has left the right value pending.
    pub offline: Edit,
    pub growth: Vec<Growth>,
    /// The pool that the VM must move to, if it must.
    pub pool: Option<Option<String>>,
    /// What cannot be changed in place: the field, what it is, and what is asked.
    pub impossible: Vec<(String, String, String)>,
    pub remarks: Vec<String>,
    /// What the mark should now say.
    pub applied: AppliedVm,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Edit {
    /// As an update takes them, `delete` and `revert` included.
    pub settings: Settings,
    /// The storages on which it makes disks.
    pub allocates: BTreeSet<StorageName>,
    /// The volume that it imports, if only root on the host can do that.
    pub by_shell: Option<Origin>,
    pub lines: Vec<String>,
}

impl Edit {
    pub fn of(key: &str, value: String, line: &str) -> Self {
        Self { settings: [(key.to_owned(), value)].into(), lines: vec![line.to_owned()], ..Self::default() }
    }

    pub fn boot_disk(disk: &Disk, origin: &Origin) -> Self {
        Self {
            allocates: [disk.storage.clone()].into(),
            by_shell: origin.needs_shell().then(|| origin.clone()),
            ..Self::of(BOOT_DISK, origin.boot_disk(disk), "a new boot disk")
        }
    }

    fn list(&mut self, verb: &str, key: &str) {
        let list = self.settings.entry(verb.to_owned()).or_default();
        *list = if list.is_empty() { key.to_owned() } else { format!("{list},{key}") };
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Growth {
    pub key: String,
    pub storage: StorageName,
    pub size: Size,
    pub line: String,
}

/// What we never set is no difference. `applied` says what we did set.
pub fn drift(wanted: &Wanted, machine: &Machine, applied: &AppliedVm) -> Drift {
    let (table, as_wanted) = wanted.table_and_applied();
    let mut drift = Drift {
        harmless: Edit::default(),
        offline: Edit::default(),
        growth: Vec::new(),
        pool: None,
        impossible: Vec::new(),
        remarks: Vec::new(),
        applied: as_wanted,
    };

    // These reach a guest only through a cloud-init drive, which an adopted VM may lack.
    let is_idle =
        |key: &str| ["ipconfig0", "nameserver"].contains(&key) && !has_cloud_init(&machine.settings);
    table.iter().filter(|setting| !is_idle(&setting.key)).for_each(|setting| drift.compare(setting, machine));
    let is_dropped = |key: &&String| {
        !table.iter().any(|setting| setting.key == **key) && !super::is_unmanaged(wanted.node, key)
    };
    for key in applied.keys.iter().filter(is_dropped) {
        drift.drop_key(key, machine);
    }
    drift.tags(wanted, machine, applied);
    drift.pool(wanted, machine, applied);
    drift.disks(wanted, machine, applied);
    drift
}

impl Drift {
    fn compare(&mut self, setting: &Setting, machine: &Machine) {
        let key = &setting.key;
        let (eventual, in_force) = (machine.settings.get(key), machine.in_force.get(key));
        let to_write = setting.differences(eventual);
        let to_apply = if in_force == eventual { to_write.clone() } else { setting.differences(in_force) };
        if to_apply.is_empty() && !to_write.is_empty() {
            self.harmless.list("revert", key);
            self.harmless.lines.push(format!("drop a pending change of {key}"));
            return;
        }
        let is_new_nic = key.starts_with("net") && eventual.is_none();
        let edit = if is_harmless(key) || is_new_nic { &mut self.harmless } else { &mut self.offline };
        if !to_write.is_empty() {
            edit.settings.insert(key.clone(), setting.merged(eventual.map_or("", String::as_str)));
        }
        edit.lines.extend(to_apply);
    }

    fn drop_key(&mut self, key: &str, machine: &Machine) {
        let edit = if is_harmless(key) { &mut self.harmless } else { &mut self.offline };
        if machine.settings.contains_key(key) {
            edit.list("delete", key);
        } else if !machine.in_force.contains_key(key) {
            return;
        }
        edit.lines.push(format!("remove {key}"));
        self.applied.keys.insert(key.to_owned());
    }

    fn tags(&mut self, wanted: &Wanted, machine: &Machine, applied: &AppliedVm) {
        let (present, asked) = (tags(&machine.settings), &wanted.node.tags);
        let dropped = &(&applied.tags - asked) & &present;
        let added = asked.difference(&present).map(|tag| format!("add the tag {tag}"));
        let lines: Vec<String> =
            added.chain(dropped.iter().map(|tag| format!("remove the tag {tag}"))).collect();
        if !lines.is_empty() {
            self.harmless.settings.insert("tags".to_owned(), with_our_tag(&(&present - &dropped) | asked));
            self.harmless.lines.extend(lines);
        }
        self.applied.tags.extend(dropped);
    }

    fn pool(&mut self, wanted: &Wanted, machine: &Machine, applied: &AppliedVm) {
        let asked = &wanted.node.pool;
        // A pool that a person put the VM in is theirs, unless the manifest names another.
        if *asked != machine.pool && (asked.is_some() || machine.pool == applied.pool) {
            self.pool = Some(asked.clone());
            self.applied.pool = asked.clone().or_else(|| applied.pool.clone());
        }
    }

    fn disks(&mut self, wanted: &Wanted, machine: &Machine, applied: &AppliedVm) {
        let (node, live) = (wanted.node, &machine.settings);
        match Drive::at(live, BOOT_DISK) {
            Some(drive) => {
                self.applied.disk = self.disk("disk", &node.disk, &drive, Some(&applied.disk), machine)
            }
            None => self.impossible.push(("disk".to_owned(), "detached".to_owned(), "attached".to_owned())),
        }
        if let Some((key, value)) = wanted.efi_disk().filter(|(key, _)| !live.contains_key(key)) {
            self.offline.settings.insert(key, value);
            self.offline.allocates.insert(node.disk.storage.clone());
            self.offline.lines.push("add an EFI disk".to_owned());
        }
        let attached = disks::data_disks(live, machine.vmid);
        let mut free = (0..DATA_SLOTS).map(disks::data_key).filter(|key| !live.contains_key(key));
        for (name, data) in &node.disks {
            let field = format!("disks.{name}");
            if let Some(drive) = attached.iter().find(|drive| drive.serial == Some(name)) {
                let disk = self.disk(&field, &data.disk, drive, applied.disks.get(name), machine);
                self.applied.disks.insert(name.clone(), AppliedDisk { expendable: !data.retain, ..disk });
            } else if applied.disks.contains_key(name)
                && attached.iter().any(|drive| drive.key.starts_with("unused"))
            {
                // A new, empty disk under the same serial would look like the loss of its data.
                self.impossible.push((field, "detached".to_owned(), "attached".to_owned()));
            } else if let Some(key) = free.next() {
                self.harmless.settings.insert(key, disks::allocation(name, &data.disk));
                self.harmless.allocates.insert(data.disk.storage.clone());
                self.harmless.lines.push(format!("add the disk {name} of {}", data.disk.size));
                self.applied.disks.remove(name);
            } else {
                self.impossible.push((field, "no free slot".to_owned(), "a new disk".to_owned()));
            }
        }
        for (name, disk) in applied.disks.iter().filter(|(name, _)| !node.disks.contains_key(*name)) {
            if attached.iter().any(|drive| drive.serial == Some(name)) {
                self.remarks.push(format!(
                    "the disk {name} is gone from the manifest and stays attached; remove it in Proxmox"
                ));
                self.applied.disks.insert(name.clone(), disk.clone());
            }
        }
    }

    /// Gives what the mark should say of the disk.
    fn disk(
        &mut self,
        field: &str,
        disk: &Disk,
        drive: &Drive,
        was: Option<&AppliedDisk>,
        machine: &Machine,
    ) -> AppliedDisk {
        let mut applied =
            AppliedDisk { storage: disk.storage.clone(), mib: disk.size.mib(), expendable: false };
        let size = drive.size.unwrap_or(disk.size);
        match was {
            Some(was) if was.storage != disk.storage && drive.storage() != disk.storage.as_str() => {
                self.impossible.push((
                    format!("{field} storage"),
                    drive.storage().to_owned(),
                    disk.storage.to_string(),
                ));
                applied = was.clone();
            }
            // Storage rounds sizes up and people grow disks, so only a lower number in git asks to shrink one.
            Some(was) if disk.size.mib() < was.mib && disk.size < size => {
                self.impossible.push((
                    field.to_owned(),
                    Size::from_mib(was.mib).to_string(),
                    disk.size.to_string(),
                ));
                applied = was.clone();
            }
            _ if size < disk.size => {
                let note = if drive.key == BOOT_DISK { " (used from the next boot)" } else { "" };
                let line = format!("{field} {size} -> {}{note}", disk.size);
                self.growth.push(Growth {
                    key: drive.key.to_owned(),
                    storage: disk.storage.clone(),
                    size: disk.size,
                    line,
                });
                applied.mib = was.map_or(size.mib(), |was| was.mib.min(applied.mib));
            }
            _ => {}
        }
        // A pending change of a drive carries its size, and would bring the old one back.
        if self.growth.iter().any(|growth| growth.key == drive.key)
            && machine.in_force.get(drive.key) != machine.settings.get(drive.key)
        {
            self.harmless.list("revert", drive.key);
        } else {
            self.compare(&disks::options(drive.key, disk), machine);
        }
        applied
    }
}
