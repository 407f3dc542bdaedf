//! Whether a cluster's versions go together.

use std::collections::BTreeMap;

use super::field::{Field, Section};
use super::problem::Read;
use super::scalars::{flag, typed};
use crate::desired::Talos;
use crate::ids::Malformed;
use crate::version::{CONTRACTS, KNOWN_TALOS, Minor, Version, kubernetes_range};

pub(super) fn talos_versions(talos: &Section<'_>) -> Read<Talos> {
    let (field, contract_field) = (talos.key("version"), talos.key("contract"));
    let oldest = KNOWN_TALOS.start();
    let version = field.require(upstream, "add the Talos release to run, as in `version: v1.12.6`");
    let version = version.and_then(|version| match version.line() < *oldest {
        true => Err(field.refuse(
            format!("Talos {version} is older than any that quorate can run"),
            format!("use {oldest} or newer"),
        )),
        false => Ok(version),
    });

    let contract = contract_field.optional(typed::<Minor>);
    let (first, last) = (CONTRACTS.start(), CONTRACTS.end());
    match (contract, version) {
        (Some(contract), Ok(version)) if contract > version.line() => {
            let message = format!("the contract {contract} is newer than Talos {version}");
            contract_field
                .refuse(message, format!("use {} or older, or remove the key", version.line().min(*last)));
        }
        (Some(contract), _) if !CONTRACTS.contains(&contract) => {
            let message = format!("this release of quorate cannot render the contract {contract}");
            contract_field.refuse(message, format!("use one from {first} to {last}, or remove the key"));
        }
        _ => {}
    }
    let via = via(&talos.key("via"), "Talos", version, Some(*oldest));
    let secure_boot = talos.key("secureBoot").or(false, flag);
    let keep_metal = talos.key("keepMetal").or(false, flag);
    Ok(Talos { version: version?, contract, secure_boot, keep_metal, via, secrets: None })
}

/// The releases of `product` to pass through on the way to `target`, ascending.
pub(super) fn via(
    field: &Field<'_>,
    product: &str,
    target: Read<Version>,
    oldest: Option<Minor>,
) -> Vec<Version> {
    let mut by_minor = BTreeMap::new();
    for item in field.items() {
        let Some(version) = item.optional(typed::<Version>) else { continue };
        let line = version.line();
        if let Some(target) = target.ok().filter(|target| target.rke2.is_some() != version.rke2.is_some()) {
            item.refuse(
                format!("{version} is not a release of the kind that {target} is"),
                "write it in the same form",
            );
        } else if let Ok(target) = target
            && (line >= target.line() || line.major != target.major)
        {
            let remedy = format!("list only releases of minors before {}, or remove it", target.line());
            item.refuse(format!("{product} {version} is not on the way to {target}"), remedy);
        } else if oldest.is_some_and(|oldest| line < oldest) {
            item.refuse(format!("{product} {version} is older than any that quorate can run"), "remove it");
        } else if let Some(other) = by_minor.insert(line, version) {
            item.refuse(format!("{other} is already listed for {line}"), "keep one release of each minor");
        }
    }
    by_minor.into_values().collect()
}

pub(super) fn kubernetes_version(kubernetes: &Section<'_>, talos: Option<Version>) -> Read<Version> {
    let field = kubernetes.key("version");
    let version = field.require(upstream, "add the Kubernetes release to run, as in `version: v1.34.3`")?;
    if let Some(talos) = talos
        && let Some(range) = kubernetes_range(talos.line()).filter(|range| !range.contains(&version.line()))
    {
        field.refuse(
            format!("Talos {talos} does not run Kubernetes {version}"),
            format!("use Kubernetes {} to {}, or another Talos", range.start(), range.end()),
        );
    }
    Ok(version)
}

fn upstream(text: &str) -> Result<Version, Malformed> {
    let version: Version = typed(text)?;
    let rule = "leave out `+rke2r`, which is for `distribution: rke2`";
    version.rke2.map_or(Ok(version), |_| Err(Malformed::new("version", text, rule)))
}

pub(super) fn rke2_version(kubernetes: &Section<'_>) -> Read<Version> {
    /// Older ones lack Traefik, and are long past their last fix.
    const OLDEST: Minor = Minor::new(1, 31);
    let field = kubernetes.key("version");
    match field.require(typed::<Version>, "add the RKE2 release to run, as in `version: v1.34.3+rke2r1`")? {
        version @ Version { rke2: None, .. } => Err(field.refuse(
            format!("{version} is a release of Kubernetes, and RKE2 may have several of it"),
            format!("name one, as in {version}+rke2r1"),
        )),
        version if version.line() < OLDEST => Err(field.refuse(
            format!("RKE2 {version} is older than any that quorate can run"),
            format!("use {OLDEST} or newer"),
        )),
        version => Ok(version),
    }
}
