//! `spec.rke2`.

use std::collections::BTreeMap;

use serde_json::json;

use super::fragment::Fragment;
use crate::cloud::Private;
use crate::desired::{Flavour, Role};
use crate::ids::{ClusterName, Malformed, SiteName};
use crate::manifest::field::{Field, Section};
use crate::manifest::files::Files;
use crate::manifest::problem::{Complaint, Read};
use crate::manifest::yaml::Pair;
use crate::manifest::{go_yaml, scalars, sealed};
use crate::render::overlay;
use crate::render::rke2::MANAGED_KEYS;
use crate::secrets::Secret;
use crate::tree::Secrecy;

/// It is all that stands between the network and an administrator's rights.
const SHORTEST_TOKEN: usize = 16;

pub(super) fn section<'a>(field: &Field<'a>) -> Section<'a> {
    field.section(&["config", "serverConfig", "agentConfig", "chartValues", "token", "kubeVipImage"])
}

/// More keys of config.yaml.
pub(super) struct Settings {
    pub all: Vec<Fragment>,
    pub server: Vec<Fragment>,
    pub agent: Vec<Fragment>,
}

impl Settings {
    pub fn read(rke2: &Section<'_>, files: &Files<'_>, flavour: Flavour) -> Self {
        let is_rancher = flavour == Flavour::Rancher;
        let objection = |pair: &Pair| {
            let key = &pair.key;
            if let Some(complaint) = super::rancher::objection(pair).filter(|_| is_rancher) {
                return Some(complaint);
            }
            let (_, remedy) =
                MANAGED_KEYS.iter().find(|(managed, _)| *managed == key.trim_end_matches('+'))?;
            Some(Complaint::new(format!("`{key}` is not a manifest's to set"), *remedy))
        };
        let read = |key| Fragment::read(&rke2.key(key), files, !is_rancher, objection);
        Self { all: read("config"), server: read("serverConfig"), agent: read("agentConfig") }
    }

    pub fn of(&self, role: Role) -> impl Iterator<Item = &Fragment> {
        self.all.iter().chain(if role == Role::ControlPlane { &self.server } else { &self.agent })
    }

    pub fn weight(&self) -> usize {
        self.of(Role::ControlPlane).chain(&self.agent).map(|fragment| fragment.weight).sum()
    }
}

pub(super) fn chart_values(
    rke2: &Section<'_>,
    files: &Files<'_>,
    whose: Read<(&ClusterName, &SiteName)>,
) -> BTreeMap<String, Private> {
    let chart = |(name, field): (&str, Field<'_>)| -> Read<_> {
        if !scalars::is_dns_name(name) {
            return Err(field.complain(Malformed::new(
                "chart",
                name,
                "name one that RKE2 brings, as in rke2-cilium",
            )));
        }
        let mut values = json!({});
        for item in field.items() {
            let Some(value) = item.value? else { continue };
            for more in
                files.expand(&item, &files.documents(&item, value)?, whose?, go_yaml::to_json_as_kubectl)?
            {
                if !more.is_object() {
                    return Err(item.refuse("a chart's values are a map", "write `key: value` lines"));
                }
                overlay(&mut values, &more, false);
            }
        }
        Ok((name.to_owned(), Private(values)))
    };
    rke2.key("chartValues").entries().unwrap_or_default().into_iter().flat_map(chart).collect()
}

/// From an encrypted file that holds `token: ...`, or the token alone.
pub(super) fn token(rke2: &Section<'_>, files: &Files<'_>) -> Read<Option<Secret>> {
    let field = rke2.key("token");
    let Some(name) = field.get(scalars::text)? else { return Ok(None) };
    let in_clear = || {
        field.refuse(
            "a token in clear would make every reader of the repository an administrator",
            "name a file that sops has encrypted, with `token: ...` in it",
        )
    };
    // What names no file may be the token itself, which the usual complaints would repeat.
    if !files.exists(&name) {
        return Err(field.refuse(
            "this names no file of the repository",
            "name one that sops has encrypted, from the manifest's folder; a token that was pushed in clear must be replaced",
        ));
    }
    let file = files.file(&field, &name)?;
    // SOPS's rules may have passed over this key.
    let committed = file.as_committed(field.report)?;
    if committed.first().and_then(|it| it.get("token")?.text()).is_some_and(|it| !sealed::is_encrypted(it)) {
        return Err(in_clear());
    }
    let documents = file.documents(field.report)?;
    let first = documents.values.first();
    let token = first.and_then(|it| it.get("token").unwrap_or(it).text()).map(str::trim).unwrap_or_default();
    // The long form also pins a CA, which a new cluster will not have.
    let token =
        token.strip_prefix("K10").and_then(|rest| rest.split_once("::server:")).map_or(token, |(_, it)| it);
    match documents.secrecy {
        Secrecy::Sealed => Ok(None),
        Secrecy::Plain => Err(in_clear()),
        _ if is_of_another_kind(token) => Err(field.refuse(
            format!("{name} holds a token for joining, which a first server cannot start with"),
            "make one with `openssl rand -hex 32`",
        )),
        _ if token.len() >= SHORTEST_TOKEN && token.bytes().all(|b| b.is_ascii_graphic() && b != b':') => {
            Ok(Some(Secret::new(token)))
        }
        _ => Err(field.refuse(
            format!("{name} holds no `token` of {SHORTEST_TOKEN} characters or more, with no space or `:`"),
            "make one with `openssl rand -hex 32`",
        )),
    }
}

/// RKE2 takes these for a long token, or for one of kubeadm's, and never for a password.
fn is_of_another_kind(token: &str) -> bool {
    let is_word = |word: &str, length| {
        word.len() == length && word.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit())
    };
    token.starts_with("K10")
        || token.split_once('.').is_some_and(|(id, rest)| is_word(id, 6) && is_word(rest, 16))
}
