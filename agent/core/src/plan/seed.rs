//! The files from which a cloud image learns who it is.

use super::{Planner, distribution};
use crate::desired;
use crate::mark::AppliedSeed;
use crate::render::cloud::{self, Seed};
use crate::view::Ours;

/// What the mark should say of a first boot made now.
pub(super) fn applied(planner: &Planner, spec: &desired::Node) -> Option<AppliedSeed> {
    let (guest, secrets) = (spec.guest.as_ref()?, distribution::cloud_secrets(planner).ok()?);
    Some(AppliedSeed {
        user: guest.user.clone(),
        outline: cloud::seed_outline(planner.cluster, spec, guest, secrets),
    })
}

/// Whether the manifest has since changed something that only a first boot heeds.
pub(super) fn is_superseded(planner: &Planner, spec: &desired::Node, was: Option<&AppliedSeed>) -> bool {
    was.zip(applied(planner, spec)).is_some_and(|(was, now)| *was != now)
}

pub(super) fn wanted(planner: &Planner, spec: &desired::Node, ours: Ours) -> Option<Seed> {
    let secrets = distribution::cloud_secrets(planner).ok()?;
    let (guest, vm) = (spec.guest.as_ref()?, ours.mark.uuid);
    Some(planner.memo.seed(&spec.name, vm, || cloud::seed(planner.cluster, spec, guest, secrets, vm)))
}
