//! The Proxmox, Harvester, Kubernetes and Route 53 clients against small scripted servers.

#![allow(clippy::unwrap_used, clippy::panic)]

#[path = "../../../../tests/support/pve_schema.rs"]
mod pve_schema;
#[path = "../common/server.rs"]
mod server;
#[path = "../../../../tests/support/skip.rs"]
mod skip;

mod harvester;
mod judges;
mod kubernetes;
mod proxmox;
mod route53;
mod stalls;
