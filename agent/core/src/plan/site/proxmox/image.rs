//! What a node's next boot disk is copied from, and getting that to its host.

use super::preflight;
use crate::cloud::Image;
use crate::desired::Node;
use crate::ids::HostName;
use crate::observed::{Host, Os, Privilege};
use crate::plan::hold::some_of;
use crate::plan::{Action, Download, Flow, Hold, Planner};
use crate::render::proxmox::{Origin, content_of, image_files, template_disk};

/// Whether the image could be had on this host. Nothing is fetched.
pub(super) fn is_possible(planner: &Planner, node: &Node, host: &HostName, os: &Os) -> Flow<()> {
    find(planner, node, host, os).map(drop)
}

/// The image, once it lies on the host.
pub(super) fn origin(planner: &Planner, node: &Node, host: &HostName, os: &Os) -> Flow<Origin> {
    match find(planner, node, host, os)? {
        (origin, None) => Ok(origin),
        (_, Some(download)) => Err(download.into()),
    }
}

/// Where the image is, or will be after this download.
fn find(planner: &Planner, node: &Node, host: &HostName, os: &Os) -> Flow<(Origin, Option<Action>)> {
    let (offer, storage) = (preflight::check_room(planner, node, host)?, &planner.desired.image_storage);
    let image = planner.cluster.distribution.image();
    if image.is_some() {
        preflight::has_storage(host, offer, storage, "iso")?;
    }
    if let Some(Image::Template(name)) = image {
        return Ok((template(planner, node, host, offer, name)?, None));
    }
    let [for_token, for_shell] = image_files(os);
    let file = if offer.imports { for_token } else { for_shell };
    if !offer.imports && !planner.desired.host_shell {
        let or_template = if image.is_some() { ", or name a template in `image.template`" } else { "" };
        let problem = format!(
            "{host} runs a Proxmox older than 8.4, where a token cannot import a disk image; upgrade it, or give the \
             site `ssh` in the agent's config{or_template}"
        );
        return Err(Hold::Site { problem }.into());
    }
    preflight::has_storage(host, offer, storage, content_of(&file))?;
    preflight::may_download(planner, host)?;
    let origin = Origin::file(storage, &file);
    if offer.images.contains(&file) {
        return Ok((origin, None));
    }
    let from = match image {
        Some(Image::Url { url, checksum }) => {
            Download::Url { url: url.clone(), checksum: planner.ask_checksum(checksum.as_ref())? }
        }
        _ => Download::Factory(os.clone()),
    };
    Ok((origin, Some(Action::DownloadImage { host: host.clone(), storage: storage.clone(), file, from })))
}

/// A template's disk is imported, and the template is not cloned: a clone would exist for a while without our mark,
/// and would bring settings that no manifest asks for.
fn template(planner: &Planner, node: &Node, host: &HostName, offer: &Host, name: &str) -> Flow<Origin> {
    let refuse = |problem: String| Err(Hold::Image { problem }.into());
    let all = planner.ask_templates()?;
    let usable = all.iter().filter_map(|template| {
        let (origin, storage) = template_disk(&template.settings)?;
        let is_shared = offer.storages.iter().any(|(name, it)| name.as_str() == storage && it.shared);
        (template.host == *host || is_shared).then_some((template, origin))
    });
    let (template, origin) = match &usable.collect::<Vec<_>>()[..] {
        [only] => only.clone(),
        [] if all.is_empty() => {
            return refuse(format!(
                "the token sees no template named {name}; make one, or correct image.template"
            ));
        }
        [] => {
            let hosts = some_of(&all.iter().map(|template| &template.host).collect::<Vec<_>>());
            return refuse(format!(
                "{host} cannot reach a boot disk of the template {name}, which is on {hosts}; move it to shared \
                 storage, or make one of that name on {host}"
            ));
        }
        several => {
            let vmids = some_of(&several.iter().map(|(template, _)| template.vmid).collect::<Vec<_>>());
            return refuse(format!(
                "{host} can reach several templates named {name} ({vmids}); rename all but one"
            ));
        }
    };
    let is_uefi = |bios: Option<&String>| bios.is_some_and(|bios| bios == "ovmf");
    if is_uefi(template.settings.get("bios")) && !node.proxmox.contains_key("bios") {
        return refuse(format!(
            "the template {name} boots by UEFI; give its nodes `proxmox: {{bios: ovmf}}`"
        ));
    }
    preflight::require(planner, &[Privilege { path: format!("/vms/{}", template.vmid), name: "VM.Clone" }])?;
    Ok(origin)
}
