//! One key of a VM's config, compared by meaning. Proxmox reorders and respells what it is sent.

use std::collections::BTreeMap;

use super::{BOOT_DISK, SEED_DRIVE};
use crate::size::Size;

/// A key, with the parts of its value that we manage. Other parts are a person's.
pub(super) struct Setting {
    pub key: String,
    /// The part that may be written without its name.
    bare: &'static str,
    parts: Vec<Part>,
    /// Whether the value is ours in full, so that any other part is drift.
    whole: bool,
}

struct Part {
    name: String,
    wanted: String,
    /// What Proxmox does when the part is left out.
    default: &'static str,
}

impl Setting {
    pub fn new(key: impl Into<String>, bare: &'static str) -> Self {
        Self { key: key.into(), bare, parts: Vec::new(), whole: false }
    }

    /// A key whose bare part is all that we manage.
    pub fn plain(key: &str, bare: &'static str, wanted: impl ToString, default: &'static str) -> Self {
        Self::new(key, bare).part(bare, wanted, default)
    }

    /// An option that a manifest passes through. `ours` is the setting that it overrides, if any.
    pub fn passed(key: &str, value: &str, ours: Option<&Self>, default: &'static str) -> Self {
        let bare = ours.map_or("", |ours| ours.bare);
        let default = ours.and_then(|ours| ours.parts.first()).map_or(default, |part| part.default);
        let parts = properties(value, bare).into_iter();
        let start = Self { whole: true, ..Self::new(key, bare) };
        parts.fold(start, |setting, (name, wanted)| {
            setting.part(name, wanted, if name == bare { default } else { "" })
        })
    }

    pub fn part(mut self, name: &str, wanted: impl ToString, default: &'static str) -> Self {
        self.parts.push(Part { name: name.to_owned(), wanted: wanted.to_string(), default });
        self
    }

    pub fn optional(self, name: &str, wanted: Option<impl ToString>) -> Self {
        self.part(name, wanted.map(|value| value.to_string()).unwrap_or_default(), "")
    }

    pub fn flag(self, name: &str, wanted: bool, default: bool) -> Self {
        self.part(name, u8::from(wanted), if default { "1" } else { "0" })
    }

    pub fn value(&self) -> String {
        self.merged("")
    }

    /// The live value with our parts put right. A value always replaces the whole, and a NIC that is sent
    /// its MAC in another case is plugged anew, so what is right already stays as it is spelt.
    pub fn merged(&self, live: &str) -> String {
        let mut parts = properties(if self.whole { "" } else { live }, self.bare);
        for Part { name, wanted, default } in &self.parts {
            match parts.get(name.as_str()) {
                Some(found) if same(name, found, wanted) => {}
                _ if wanted == default && name != self.bare => drop(parts.remove(name.as_str())),
                _ => drop(parts.insert(name, wanted)),
            }
        }
        let bare = parts.remove(self.bare).map(str::to_owned);
        bare.into_iter()
            .chain(parts.iter().map(|(name, value)| format!("{name}={value}")))
            .collect::<Vec<_>>()
            .join(",")
    }

    /// Each way in which the live value means something else, in words.
    pub fn differences(&self, live: Option<&String>) -> Vec<String> {
        let (key, text) = (self.key.as_str(), live.map_or("", String::as_str));
        // Most keys are one plain value, spelt as we sent it.
        if matches!(&self.parts[..], [only] if only.name == self.bare && only.wanted == text && !text.is_empty() && !text.contains('='))
        {
            return Vec::new();
        }
        let live = properties(text, self.bare);
        let found = |part: &Part| live.get(part.name.as_str()).copied().unwrap_or(part.default);
        let differing: Vec<&Part> =
            self.parts.iter().filter(|part| !same(&part.name, found(part), &part.wanted)).collect();
        let has_more =
            self.whole && live.keys().any(|name| !self.parts.iter().any(|part| part.name == *name));
        let shown = |value: &str| if value.is_empty() { "none".to_owned() } else { value.to_owned() };
        if has_more || !differing.is_empty() && (self.whole || text.is_empty() && self.parts.len() > 1) {
            return vec![format!("{key} {} -> {}", shown(text), self.value())];
        }
        let describe = |part: &Part| match (key, found(part).parse(), part.wanted.parse()) {
            ("memory", Ok(from), Ok(to)) => {
                format!("memory {} -> {}", Size::from_mib(from), Size::from_mib(to))
            }
            _ if self.parts.len() == 1 => format!("{key} {} -> {}", shown(found(part)), shown(&part.wanted)),
            _ => format!("{key} {} {} -> {}", part.name, shown(found(part)), shown(&part.wanted)),
        };
        differing.into_iter().map(describe).collect()
    }
}

/// Parses a property string, such as `virtio=BC:24:11:2E:C8:00,bridge=vmbr0`.
pub(super) fn properties<'a>(value: &'a str, bare: &'a str) -> BTreeMap<&'a str, &'a str> {
    // These few are plain lists, where commas part nothing.
    if !value.contains('=') {
        return Some(value.trim())
            .filter(|text| !text.is_empty())
            .map(|text| (bare, text))
            .into_iter()
            .collect();
    }
    let mut parts = BTreeMap::new();
    for item in value.split(',').map(str::trim).filter(|item| !item.is_empty()) {
        match item.split_once('=') {
            None => parts.extend([(bare, item)]),
            // A NIC may give its model as the name of its MAC.
            Some((model, mac)) if bare == "model" && mac.split(':').count() == 6 && model != "macaddr" => {
                parts.extend([("model", model), ("macaddr", mac)]);
            }
            Some(pair) => parts.extend([pair]),
        }
    }
    parts
}

pub(super) fn is_on(flag: &str) -> bool {
    same("", flag, "1")
}

/// Whether two spellings of a part mean the same to Proxmox.
fn same(part: &str, live: &str, wanted: &str) -> bool {
    let is_any = |words: [&str; 4]| words.iter().any(|word| live.eq_ignore_ascii_case(word));
    match (part, wanted) {
        _ if live == wanted => true,
        ("macaddr", _) => live.eq_ignore_ascii_case(wanted),
        // Proxmox and people pin the machine's version, as in pc-q35-9.0.
        ("type", "q35") => live.contains("q35"),
        // Each write to the seed's drive adds it to the boot order, where it is tried only if the disk fails.
        ("order", BOOT_DISK) => live == BOOT_DISK || live.split_once(';') == Some((BOOT_DISK, SEED_DRIVE)),
        (_, "1") => is_any(["1", "on", "yes", "true"]),
        (_, "0") => is_any(["0", "off", "no", "false"]),
        _ => live.split_whitespace().eq(wanted.split_whitespace()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nic() -> Setting {
        let nic = Setting::plain("net0", "model", "virtio", "").part("macaddr", "BC:24:11:AA:BB:CC", "");
        nic.part("bridge", "vmbr1", "").optional("tag", None::<u16>)
    }

    #[test]
    fn another_spelling_is_no_difference() {
        let cases = [
            (nic(), "virtio=bc:24:11:aa:bb:cc,bridge=vmbr1,firewall=1"),
            (Setting::plain("memory", "current", 4096, "512"), "current=4096"),
            (Setting::plain("agent", "enabled", 1, "0"), "enabled=true,fstrim_cloned_disks=1"),
            (Setting::plain("machine", "type", "q35", "pc"), "pc-q35-9.0"),
            (Setting::plain("sockets", "", 1, "1"), ""),
            (Setting::passed("hotplug", "disk,network", None, ""), "disk,network"),
        ];
        for (setting, live) in cases {
            assert_eq!(setting.differences(Some(&live.to_owned())), [""; 0], "{live}");
        }
    }

    #[test]
    fn only_the_seeds_drive_may_follow_the_disk_in_the_boot_order() {
        let boot = Setting::new("boot", "legacy").part("order", BOOT_DISK, "");
        let differs = |order: &str| !boot.differences(Some(&format!("order={order}"))).is_empty();
        assert!(!differs("scsi0") && !differs("scsi0;ide2"));
        assert!(["ide2;scsi0", "ide2", "scsi0;net0", "scsi0;ide2;net0"].into_iter().all(differs));
    }

    #[test]
    fn a_change_keeps_a_persons_parts_and_the_macs_case() {
        let live = "virtio=bc:24:11:aa:bb:cc,bridge=vmbr0,firewall=1,tag=7".to_owned();
        assert_eq!(nic().differences(Some(&live)), ["net0 bridge vmbr0 -> vmbr1", "net0 tag 7 -> none"]);
        assert_eq!(nic().merged(&live), "virtio,bridge=vmbr1,firewall=1,macaddr=bc:24:11:aa:bb:cc");
    }
}
