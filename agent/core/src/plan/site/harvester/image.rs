//! The image that a boot disk is filled from.

use super::{inventory, owner, removal, write};
use crate::cloud::Image;
use crate::desired::Node;
use crate::plan::hold::listed;
use crate::plan::{Flow, Hold, Next, Planner};
use crate::render::harvester::{Kind, Object, Request};

fn refuse<T>(problem: String) -> Flow<T> {
    Err(Hold::Image { problem }.into())
}

/// Whether the image could be had. Nothing is fetched.
pub(super) fn is_possible(planner: &Planner, node: &Node) -> Flow<()> {
    find(planner, node).map(drop)
}

pub(super) fn imported<'a>(planner: &Planner<'a>, node: &Node) -> Flow<&'a Object> {
    find(planner, node)?
}

/// The image, or within that what brings it nearer.
fn find<'a>(planner: &Planner<'a>, node: &Node) -> Flow<Flow<&'a Object>> {
    let (owner, inventory) = (owner(planner), inventory(planner)?);
    let image = match planner.cluster.distribution.image() {
        Some(Image::Named(name)) => named(planner, name)?,
        Some(image @ Image::Url { url, checksum }) => {
            let name = owner.image_name(&image.id());
            match inventory.images.iter().find(|image| image.name() == name) {
                Some(image) if !owner.owns(image) => {
                    return refuse(format!(
                        "the image {name} lacks our labels, and is not trusted; delete it"
                    ));
                }
                Some(image) if image.deleted().is_some() => {
                    return Ok(Err(removal(planner, Kind::Image, image)));
                }
                Some(image) => image,
                None => {
                    let checksum = planner.ask_checksum(checksum.as_ref())?;
                    let what = format!("import {}", &url[..url::Position::AfterPath]);
                    let request =
                        Request::Import { image: owner.image(&name, url), url: url.clone(), checksum };
                    return Ok(Err(write(what, request).into()));
                }
            }
        }
        Some(Image::Template(_)) | None => {
            return refuse("Harvester boots only cloud images; give `image.url` or `image.name`".to_owned());
        }
    };
    let (name, (is_imported, cause)) = (image.name(), image.condition("Imported"));
    match image.condition("RetryLimitExceeded") {
        (true, message) => refuse(format!(
            "Harvester has given up importing the image {name} ({}); correct `image`, or delete that image to try again",
            if message.is_empty() { cause } else { message }
        )),
        _ if !is_imported || image.storage_class().is_none() => {
            Ok(Err(Next::wait(format!("Harvester to import the image {name}"))))
        }
        _ => match image.virtual_size().filter(|size| *size > node.disk.size) {
            Some(size) => refuse(format!(
                "the image needs a disk of {} MiB; raise the disk of {}",
                size.mib(),
                node.name
            )),
            None => Ok(Ok(image)),
        },
    }
}

/// An image made in Harvester's UI has a generated name, and people know it by its display name.
fn named<'a>(planner: &Planner<'a>, written: &str) -> Flow<&'a Object> {
    let name = written.split_once('/').map_or(written, |(_, name)| name);
    let all =
        || Ok::<_, Next>(planner.ask_supplies()?.images.iter().filter(|image| image.deleted().is_none()));
    let shown = |image: &'a Object| image.0["spec"]["displayName"].as_str().unwrap_or_default();
    match all()?.find(|image| image.name() == name).or(all()?.find(|image| shown(image) == name)) {
        Some(image) => Ok(image),
        None => {
            let known: Vec<&str> = all()?.map(shown).collect();
            let known = listed(known);
            refuse(format!(
                "Harvester has no image {written} (it has {known}); upload it, or correct image.name"
            ))
        }
    }
}
