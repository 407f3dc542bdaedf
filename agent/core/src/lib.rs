//! The pure heart of quorate: manifests, rendering, the planner and the gate.
//!
//! Nothing here reads a file, a socket or a clock, so every decision can be replayed from its inputs.

pub mod addon;
pub mod check;
pub mod cloud;
pub mod config;
pub mod desired;
pub mod gate;
pub mod ids;
pub mod import;
pub mod manager;
pub mod manifest;
pub mod mark;
pub mod notice;
pub mod observed;
pub mod outside;
pub mod plan;
pub mod privileges;
pub mod proposal;
mod quorum;
pub mod record;
pub mod render;
pub mod roster;
pub mod schedule;
pub mod schema;
pub mod secrets;
pub mod size;
pub mod status;
pub mod text;
pub mod tree;
pub mod version;
mod view;
