//! The git client against real git: local repositories, sshd and `git http-backend`.

#![allow(clippy::unwrap_used, clippy::panic)]

#[path = "../../../../fuzz/src/clients.rs"]
mod fuzzed;
#[path = "../../../../tests/support/mangle.rs"]
mod mangle;
#[path = "../common/server.rs"]
mod server;
#[path = "../../../../tests/support/skip.rs"]
mod skip;
#[path = "../../../../tests/support/sshd.rs"]
mod sshd;

mod damage;
mod escapes;
mod fetching;
mod https;
mod merging;
mod origin;
mod pushing;
mod saved;
mod sharing;
mod signatures;
mod ssh;
mod tidying;
mod watching;
