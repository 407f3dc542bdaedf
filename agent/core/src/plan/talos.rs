//! What the planner needs to know of Talos in particular: its images and its upgrade calls.

use super::{Call, Planner};
use crate::desired;
use crate::gate::Permit;
use crate::mark::SentCall;
use crate::observed::{Os, System};
use crate::quorum::Census;
use crate::render::talos::{METAL, PLATFORM, installer_image, plain_installer_image};
use crate::version::{Minor, Version};

/// The first Talos whose upgrade is an install and a separate reboot.
const LIFECYCLE_SERVICE: Minor = Minor::new(1, 13);
/// The last Talos that leaves etcd and wipes its data in an upgrade, unless told to preserve it.
const WIPES_BY_DEFAULT: Minor = Minor::new(1, 7);

/// Whether `os` has the node's schematic. The factory is asked only in doubt, so a converged cluster does not
/// depend on it; its ID wins over ours, and while it is silent ours stands.
pub(super) fn has_schematic(planner: &Planner, node: &desired::Node, os: &Os) -> bool {
    os.schematic == node.schematic.id()
        || planner.ask_image(&node.schematic, os.version).is_ok_and(|id| id == os.schematic)
}

pub(super) fn installer(planner: &Planner, os: &Os) -> String {
    installer_image(&planner.desired.factory_host, &os.schematic, os.version, os.secure_boot)
}

/// What upgrades this node to `os`.
pub(super) fn upgrader(planner: &Planner, system: &System, os: &Os) -> String {
    let image = if stays_on_metal(planner, system) { plain_installer_image } else { installer_image };
    image(&planner.desired.factory_host, &os.schematic, os.version, os.secure_boot)
}

fn stays_on_metal(planner: &Planner, system: &System) -> bool {
    system.platform == METAL && planner.cluster.distribution.talos().is_some_and(|talos| talos.keep_metal)
}

/// Whether an upgrade of this node leaves the reboot to us, so that it can be a power cycle.
pub(super) fn installs_without_reboot(running: Version) -> bool {
    running.line() >= LIFECYCLE_SERVICE
}

/// The first call of an upgrade, and how the mark remembers it.
pub(super) fn upgrade_call(
    planner: &Planner,
    system: &System,
    image: &str,
    permit: Permit,
) -> (Call, SentCall) {
    let image = image.to_owned();
    if installs_without_reboot(system.version) {
        return (Call::Install { image, permit }, SentCall::Install);
    }
    // The node's own check refuses two members, and any member that is out. The gate has allowed both cases.
    let census = Census::take(planner);
    let force = !system.etcd.is_absent() && (census.members() == 2 || census.healthy() < census.members());
    let call = Call::Upgrade {
        image: image.clone(),
        preserve: system.version.line() <= WIPES_BY_DEFAULT,
        force,
        permit,
    };
    (call, SentCall::Upgrade { image })
}

/// What is wrong with a node's platform, if anything. On another it has no cloud-init address.
pub(super) fn platform_fault(planner: &Planner, system: &System) -> Option<String> {
    (system.config.talos().is_some() && system.platform != PLATFORM && !stays_on_metal(planner, system))
        .then(|| format!("it runs on the platform {}, and not {PLATFORM}", system.platform))
}
