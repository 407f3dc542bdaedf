//! Fetching what a plan has asked for.

use std::sync::PoisonError;

use anyhow::Result;
use quorate_clients::download;
use quorate_clients::factory::{self, missing_extensions};
use quorate_core::cloud::{Checksum, Image, Verification};
use quorate_core::ids::SchematicId;
use quorate_core::observed::{Answers, Fact, Question};
use quorate_core::plan::Desired;
use quorate_core::render::talos::Schematic;
use quorate_core::version::Version;
use url::Url;

use super::{Links, addons, harvester, kubernetes, proxmox};
use crate::agent::Agent;
use crate::store::Stored;

pub async fn answer(
    agent: &Agent,
    desired: &Desired,
    stored: &Stored,
    links: &Links,
    questions: &[Question],
    answers: &mut Answers,
) -> Result<()> {
    let site = agent.site(&desired.cluster.site)?;
    let mut permissions = None;
    for question in questions {
        match question {
            Question::Image(schematic, version) => {
                answers.images.insert((schematic.id(), *version), image(agent, schematic, *version).await);
            }
            Question::Addon(question) => {
                addons::answer(agent, desired, stored, links, question, &mut answers.addons).await?
            }
            Question::Outside(question) => {
                super::outside::answer(agent, desired, stored, links, question, &mut answers.outside).await
            }
            Question::Versions => answers.versions = Some(agent.factory.versions().await.into()),
            Question::Checksum | Question::Template => match desired.cluster.distribution.image() {
                Some(Image::Url { url, checksum: Some(Verification::Listed(list)) }) => {
                    answers.checksum = Some(checksum(url, list).await)
                }
                Some(Image::Template(name)) => {
                    answers.templates = Some(proxmox::templates(&site.proxmox()?.proxmox, name).await.into())
                }
                _ => {}
            },
            Question::Migration { vmid, from, to } => {
                let site = site.proxmox()?;
                let blockers = proxmox::patiently(|| site.proxmox.migration_blockers(from, *vmid, to)).await;
                answers.migration_blockers.insert(*vmid, blockers.into());
            }
            Question::Check(index) => {
                if let Some(check) = desired.cluster.rollout.checks.get(*index) {
                    answers.checks.insert(*index, kubernetes::check(links.kubernetes.as_ref(), check).await);
                }
            }
            Question::Snapshot(id) => {
                let fault =
                    match agent.snapshots.open_verified(&desired.cluster.name, *id, &agent.keyring).await {
                        Ok(_) => Fact::Present(None),
                        Err(error) if error.is_passing() => Fact::Unknown(error.to_string()),
                        Err(error) => Fact::Present(Some(error.to_string())),
                    };
                answers.snapshots.insert(*id, fault);
            }
            Question::Host(host) => {
                answers.hosts.insert(
                    host.clone(),
                    proxmox::host(&site.proxmox()?.proxmox, host, &site.proxmox()?.image_storage)
                        .await
                        .into(),
                );
            }
            Question::Supplies => {
                answers.supplies = Some(harvester::supplies(site.harvester()?, &desired.cluster).await.into())
            }
            Question::Privileges(needed) => {
                let site = site.proxmox()?;
                let granted = match permissions.take() {
                    Some(granted) => granted,
                    None => proxmox::patiently(|| site.proxmox.permissions()).await,
                };
                answers.privileges.extend(needed.iter().map(|privilege| {
                    let allowed =
                        granted.as_ref().map(|granted| granted.allows(&privilege.path, privilege.name));
                    (privilege.clone(), allowed.into())
                }));
                permissions = Some(granted);
            }
            Question::ShuttingDown(host) => {
                answers.shutting_down.insert(
                    host.clone(),
                    proxmox::is_stopping_guests(&site.proxmox()?.proxmox, host).await.into(),
                );
            }
            Question::Pods(node) => {
                answers.pods.insert(node.clone(), kubernetes::pods(links.kubernetes.as_ref(), node).await);
            }
        }
    }
    Ok(())
}

async fn checksum(image: &Url, list: &Url) -> Fact<Result<Checksum, String>> {
    match download::get(list).await {
        Ok(bytes) => {
            let found = Checksum::find(&String::from_utf8_lossy(&bytes), image);
            Fact::Present(
                found.map_err(|fault| format!("{list} {fault}; correct image.url or image.checksumUrl")),
            )
        }
        Err(error) if error.is_passing() => Fact::Unknown(error.to_string()),
        Err(error) => Fact::Present(Err(error.to_string())),
    }
}

async fn image(agent: &Agent, schematic: &Schematic, version: Version) -> Fact<Result<SchematicId, String>> {
    let buildable = || agent.buildable.lock().unwrap_or_else(PoisonError::into_inner);
    let known = buildable().get(&(schematic.id(), version)).cloned();
    if let Some(id) = known {
        return Fact::Present(Ok(id));
    }
    match ask_factory(agent, schematic, version).await {
        Ok(Ok(id)) => {
            buildable().insert((schematic.id(), version), id.clone());
            Fact::Present(Ok(id))
        }
        Ok(Err(problem)) => Fact::Present(Err(problem)),
        Err(error) if error.is_passing() => Fact::Unknown(error.to_string()),
        Err(error) => Fact::Present(Err(error.to_string())),
    }
}

/// The factory takes any extension's name, and fails only when a node asks for the image. So we check first.
async fn ask_factory(
    agent: &Agent,
    schematic: &Schematic,
    version: Version,
) -> Result<Result<SchematicId, String>, factory::Error> {
    match image_fault(agent, schematic, version).await? {
        Some(fault) => Ok(Err(fault)),
        None => agent.factory.register(schematic).await.map(Ok),
    }
}

/// Why the factory could not build the image. It only reads.
pub async fn image_fault(
    agent: &Agent,
    schematic: &Schematic,
    version: Version,
) -> Result<Option<String>, factory::Error> {
    let factory = &agent.factory;
    let versions = factory.versions().await?;
    if !versions.contains(&version) {
        let nearest = versions.iter().rfind(|other| other.line() == version.line()).or(versions.last());
        let hint = nearest.map(|nearest| format!(" (the nearest is {nearest})")).unwrap_or_default();
        return Ok(Some(format!("the Image Factory has no Talos {version}{hint}; correct talos.version")));
    }
    let missing = missing_extensions(schematic, &factory.extensions(version).await?);
    if !missing.is_empty() {
        return Ok(Some(format!(
            "Talos {version} has no extension {}; correct the schematic",
            missing.join(", ")
        )));
    }
    Ok(None)
}
