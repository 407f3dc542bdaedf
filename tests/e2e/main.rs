//! End-to-end tests. Each drives the built binary against a lab of its own, and fails if the referee objects.

#![allow(clippy::unwrap_used, clippy::panic)]

mod harness;
#[path = "../support/moto.rs"]
mod moto;
#[path = "../support/pve_schema.rs"]
mod pve_schema;
#[path = "../support/s3.rs"]
mod s3;
#[path = "../../agent/clients/tests/common/server.rs"]
mod server;
#[path = "../support/skip.rs"]
mod skip;
#[path = "../support/sshd.rs"]
mod sshd;

mod addons;
mod argocd;
mod audit;
mod changes;
mod commands;
mod compat;
mod control;
mod crashes;
mod creation;
mod demo;
mod dns;
mod doctor;
mod drift;
mod faults;
mod fleet;
mod forge;
mod gate;
mod git;
mod guards;
mod halts;
mod harmless;
mod harvester;
mod import;
mod init;
mod judges;
mod keys;
mod laptop;
mod leaks;
mod limits;
mod manifest;
mod notifications;
mod person;
mod plain;
mod proposals;
mod rancher;
mod real;
mod recovery;
mod rke2;
mod rolled;
mod rollouts;
mod scale;
mod secrets;
mod service;
mod setup;
mod sharing;
mod signing;
mod snapshot_commands;
mod sops;
mod sweep;
mod twins;
mod upgrade;
mod versions;
mod waiting;
