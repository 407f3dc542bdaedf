//! `addons`, `sealedSecretsKey` and `proxmoxCsiConfig`.
//!
//! A mistake in the manifest's own keys makes the cluster invalid, like any other. A mistake in a file that an
//! add-on names goes into that add-on's own report, and holds only it.

mod helm;
mod manifests;
mod objects;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use self::objects::objects_in;
use super::field::{Field, Section};
use super::files::Files;
use super::problem::{Read, Report};
use super::scalars::{flag, is_dns_name, text, typed};
use super::{labels, volumes};
use crate::addon::{Addon, AddonName, KeyPair, SecretAddress, Source, dns_label};
use crate::ids::{ClusterName, Malformed, SiteName};
use crate::tree::Secrecy;

/// Each is looked at on its own, so this bounds the calls that one pass can start.
const MAX_ADDONS: usize = 200;

const KINDS: [&str; 4] = ["manifests", "kustomize", "helm", "copySecret"];

/// Reads what one add-on names.
struct Reader<'a> {
    files: &'a Files<'a>,
    whose: Read<(&'a ClusterName, &'a SiteName)>,
    /// Of its files.
    report: Report,
}

impl<'a> Reader<'a> {
    /// The field, with its mistakes going to the add-on's own report.
    fn aside<'f>(&'f self, field: &Field<'f>) -> Field<'f> {
        Field { report: &self.report, ..field.clone() }
    }

    /// `source` is `None` for what is sealed. It may also be `Err` for a mistake in the manifest, but then the
    /// cluster is not used at all.
    fn finish(self, source: Read<Option<Source>>) -> Source {
        self.files.budget.count(&self.report);
        let usable = source.ok().flatten().filter(|_| self.report.is_empty());
        usable.unwrap_or_else(|| Source::Broken(self.report.into_problems()))
    }
}

/// In the order in which they go in: the built-in ones, those with `bootstrap`, the volumes, and the rest.
pub(super) fn read(
    spec: &Section<'_>,
    files: &Files<'_>,
    name: &Read<ClusterName>,
    site: &Read<SiteName>,
) -> Vec<Arc<Addon>> {
    let whose = name.as_ref().and_then(|name| Ok((name, site.as_ref()?))).map_err(|refused| *refused);
    let reader = || Reader { files, whose, report: files.budget.report() };
    let mut listed: Vec<Addon> = Vec::new();
    for item in spec.key("addons").items_up_to(MAX_ADDONS, "add-ons") {
        let Ok(addon) = addon(&item, reader()) else { continue };
        let release = |it: &Addon| Some((it.home().to_owned(), it.helm()?.release.clone()));
        if listed.iter().any(|other| other.name == addon.name) {
            item.refuse(format!("another add-on is named {} too", addon.name), "rename one of them");
        } else if release(&addon).is_some() && listed.iter().any(|other| release(other) == release(&addon)) {
            item.refuse("another add-on has the same release", "give one of them another `releaseName`");
        }
        listed.push(addon);
    }
    let (first, rest): (Vec<_>, Vec<_>) = listed.into_iter().partition(|addon| addon.bootstrap);
    let keys =
        [sealing_key(&spec.key("sealedSecretsKey"), reader()), csi_config(&spec.key("proxmoxCsiConfig"))];
    keys.into_iter().flatten().chain(first).chain(volumes::read(spec)).chain(rest).map(Arc::new).collect()
}

fn namespace(text: &str) -> Result<String, Malformed> {
    dns_label("namespace", text)
}

pub(super) fn object_name(text: &str) -> Result<String, Malformed> {
    let is_valid = is_dns_name(text) && !text.contains(char::is_uppercase);
    let rule = "use lower-case letters, digits, `-` and `.`";
    is_valid.then(|| text.to_owned()).ok_or_else(|| Malformed::new("name", text, rule))
}

fn addon(item: &Field<'_>, reader: Reader<'_>) -> Read<Addon> {
    let keys = [&["name", "namespace", "namespaceLabels", "bootstrap", "once"][..], &KINDS].concat();
    let section = item.section(&keys);
    let name = section.key("name").require(typed::<AddonName>, "name the add-on");
    let mut home = section.key("namespace").optional(namespace);
    let namespace_labels = labels::labels(&section.key("namespaceLabels"));
    if !namespace_labels.is_empty() && section.key("namespace").is_left_out() {
        section.key("namespaceLabels").refuse("there is no namespace to label", "add `namespace`");
    }
    let (bootstrap, once) = (section.key("bootstrap").or(false, flag), section.key("once").or(false, flag));

    let mut given = KINDS.into_iter().filter(|kind| !section.key(kind).is_left_out());
    let choose = "give it one of `manifests`, `kustomize`, `helm` and `copySecret`";
    let kind = given.next().ok_or_else(|| item.refuse("this add-on installs nothing", choose))?;
    if let Some(second) = given.next() {
        return Err(section.key(second).refuse(format!("this add-on already has `{kind}`"), choose));
    }
    let field = section.key(kind);
    let source = match kind {
        "manifests" => manifests::read(&field, &reader),
        "kustomize" => kustomization(&field, &reader),
        "helm" => helm::read(&field, name.as_ref().map_err(|refused| *refused), &reader),
        _ => secret_address(&field).map(|from| {
            let target = home.get_or_insert_with(|| from.namespace.clone());
            if *target == from.namespace && reader.whose.is_ok_and(|(cluster, _)| *cluster == from.cluster) {
                field.refuse("this copies a Secret onto itself", "name another cluster or namespace");
            }
            Some(Source::CopySecret(from))
        }),
    };
    Ok(Addon {
        name: name?,
        namespace: home,
        namespace_labels,
        bootstrap,
        once,
        source: reader.finish(source),
    })
}

fn kustomization(field: &Field<'_>, reader: &Reader<'_>) -> Read<Option<Source>> {
    let name = field.require(text, "name a folder")?;
    let (files, folder) = reader.files.kustomization(&reader.aside(field), &name)?;
    Ok((files.secrecy() != Secrecy::Sealed).then_some(Source::Kustomize(files, folder)))
}

fn secret_address(field: &Field<'_>) -> Read<SecretAddress> {
    let section = field.section(&["cluster", "namespace", "name"]);
    let cluster = section.key("cluster").require(typed, "name the cluster that has the Secret");
    let home = section.key("namespace").require(namespace, "name the Secret's namespace there");
    let name = section.key("name").require(object_name, "name the Secret");
    Ok(SecretAddress { cluster: cluster?, namespace: home?, name: name? })
}

fn sealing_key(field: &Field<'_>, reader: Reader<'_>) -> Option<Addon> {
    let section = field.is_given().then(|| field.section(&["namespace", "cert", "key"]))?;
    let home = section.key("namespace").or("sealed-secrets".to_owned(), namespace);
    let file = |key| {
        let field = section.key(key);
        let name = field.require(text, "give both `cert` and `key`, or neither to have them generated")?;
        Ok(reader.files.file(&reader.aside(&field), &name)?.content.clone())
    };
    let source = if section.key("cert").is_left_out() && section.key("key").is_left_out() {
        Ok(Some(Source::SealedSecretsKey(None)))
    } else {
        let (certificate, key): (Read<_>, Read<_>) = (file("cert"), file("key"));
        certificate.and_then(|certificate| {
            let pair = KeyPair { certificate, key: key? };
            if pair.key.secrecy == Secrecy::Plain {
                return Err(reader.aside(&section.key("key")).refuse(
                    "this private key is not encrypted, so whoever reads git can open every sealed secret",
                    "encrypt it with `sops encrypt`, and replace it if it was ever pushed",
                ));
            }
            let is_open = pair.certificate.secrecy.max(pair.key.secrecy) != Secrecy::Sealed;
            Ok(is_open.then_some(Source::SealedSecretsKey(Some(pair))))
        })
    };
    Some(Addon::new(AddonName::built_in("sealedSecretsKey".into()), Some(home), reader.finish(source)))
}

fn csi_config(field: &Field<'_>) -> Option<Addon> {
    let section = field.is_given().then(|| field.section(&["namespace", "verify"]))?;
    let source = Source::CsiConfig { verify: section.key("verify").or(false, flag) };
    let home = section.key("namespace").or("csi-proxmox".to_owned(), namespace);
    // The plugin's node pods mount the host's devices.
    let level = |mode| (format!("pod-security.kubernetes.io/{mode}"), "privileged".to_owned());
    Some(Addon {
        namespace_labels: BTreeMap::from(["enforce", "audit", "warn"].map(level)),
        ..Addon::new(AddonName::built_in("proxmoxCsiConfig".into()), Some(home), source)
    })
}
