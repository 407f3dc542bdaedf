//! What can go wrong, and telling which from a reply. Proxmox answers nearly every failure with 500,
//! so much of that rests on its wording.

use std::collections::BTreeMap;
use std::time::Duration;

use quorate_core::ids::HostName;
use serde_json::Value;

use super::transport::Call;
use super::{Upid, json};

/// Room for any message of Proxmox's own, and not for a proxy's whole error page.
const MESSAGE_CHARS: usize = 500;

/// Failures that end when another operation does, or when quorum returns.
const PASSING: [&str; 8] = [
    "can't lock file",
    "got lock request timeout",
    "got no worker upid",
    "no quorum",
    "VM is locked (backup)",
    "VM is locked (create)",
    "VM is locked (migrate)",
    "VM is locked (snapshot)",
];

pub(super) const DIGEST_MISMATCH: &str = "file change by other user";

/// Each `call` is a method and a path, with no parameters.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("cannot use Proxmox: {0}")]
    Config(String),
    /// No endpoint answered. If the call was a write, it was not sent.
    #[error("no Proxmox endpoint answers ({0}). Check `endpoints`, and that the hosts are up")]
    Unreachable(String),
    /// No endpoint answered, and at least one for its certificate. Nothing was sent to it.
    #[error(
        "a Proxmox certificate is not trusted ({0}). Set `caFile` to a copy of /etc/pve/pve-root-ca.pem and \
         use an address that the certificate names, or list its SHA-256 in `fingerprints`"
    )]
    Untrusted(String),
    #[error("Proxmox does not accept the API token. Check `tokenFile`, and that the token has not expired")]
    Unauthorised,
    #[error(
        "the Proxmox token may not {call}: {message}. Grant that to its user and, if it has privilege \
         separation, to the token too"
    )]
    PermissionDenied { call: String, message: String },
    /// It may be on another host, so this does not prove that it was deleted.
    #[error("{call}: the VM is not on that host. It has moved or been deleted")]
    VmNotOnHost { call: String },
    #[error("{call}: the VM's config changed after we read it, so nothing was written. Read it again")]
    DigestMismatch { call: String },
    /// The endpoint answered but could not pass the call on.
    #[error("Proxmox cannot reach its host {host} ({message}). Check that the host is up")]
    HostUnreachable { host: HostName, message: String },
    #[error("Proxmox cannot {call} just now: {message}. Try again shortly")]
    Passing { call: String, message: String },
    #[error("{call} may or may not have taken effect: {message}. Look before sending it again")]
    OutcomeUnknown { call: String, message: String },
    #[error("the Proxmox task `{}` on {} failed: {status}{}", upid.title(), upid.host(), log_tail(log))]
    TaskFailed { upid: Upid, status: String, log: Vec<String> },
    /// It may still be running.
    #[error(
        "the Proxmox task `{}` on {} was not seen to end within {limit:?}{}. See its log in Proxmox",
        upid.title(),
        upid.host(),
        last_poll.as_ref().map(|error| format!(" ({error})")).unwrap_or_default()
    )]
    TaskTimedOut { upid: Upid, limit: Duration, last_poll: Option<String> },
    /// `fields` says what is wrong with each parameter, if that is the reason.
    #[error("Proxmox refused {call} with {status}: {message}{}", list(fields))]
    Refused { call: String, status: u16, message: String, fields: BTreeMap<String, String> },
    #[error("cannot read the reply to {call}: {why}. Check that the endpoint is Proxmox VE 8.4 or 9")]
    Malformed { call: String, why: String },
}

impl Error {
    /// Whether looking again and then trying again may succeed with nobody's help.
    pub fn is_passing(&self) -> bool {
        match self {
            Self::Unreachable(_)
            | Self::DigestMismatch { .. }
            | Self::HostUnreachable { .. }
            | Self::Passing { .. }
            | Self::OutcomeUnknown { .. }
            | Self::TaskTimedOut { .. } => true,
            Self::TaskFailed { status, .. } => sounds_passing(status),
            _ => false,
        }
    }

    pub(super) fn says_vmid_is_taken(&self) -> bool {
        matches!(self, Self::Refused { status: 400, fields, .. }
            if fields.get("vmid").is_some_and(|why| why.contains("already exists")))
    }

    /// The last is an agent that answered a ping and then fell silent, as when its guest reboots.
    pub(super) fn says_agent_is_not_ready(&self) -> bool {
        let phrases = ["No QEMU guest agent configured", "not running", "got timeout"];
        matches!(self, Self::Refused { status: 500, message, .. }
            if phrases.iter().any(|phrase| message.contains(phrase)))
    }

    /// Classes a reply whose status is not 200.
    pub(super) fn of_reply(request: &Call, status: u16, reason: &str, body: &str) -> Self {
        let reply: Value = serde_json::from_str(body).unwrap_or_default();
        let texts = [reply["message"].as_str().unwrap_or_default(), reason, body];
        let message = one_line(texts.into_iter().find(|text| !text.trim().is_empty()).unwrap_or("no reason"));
        let says = |phrase: &str| message.contains(phrase);
        let call = request.to_string();
        match (status, request.target()) {
            (401, _) => Self::Unauthorised,
            (403, _) => Self::PermissionDenied { call, message },
            (595, Some(host)) => Self::HostUnreachable { host: host.clone(), message },
            (500, Some(host)) if says("hostname lookup") => {
                Self::HostUnreachable { host: host.clone(), message }
            }
            (596..=599, _) if request.is_write() => Self::OutcomeUnknown { call, message },
            (429 | 595..=599, _) => Self::Passing { call, message },
            (500, _) if says("Configuration file") && says("does not exist") => Self::VmNotOnHost { call },
            (500, _) if says(DIGEST_MISMATCH) => Self::DigestMismatch { call },
            (500, _) if sounds_passing(&message) => Self::Passing { call, message },
            _ => {
                let fields = reply["errors"].as_object().into_iter().flatten();
                let fields =
                    fields.filter_map(|(key, why)| Some((key.clone(), one_line(&json::scalar(why)?))));
                Self::Refused { call, status, message, fields: fields.collect() }
            }
        }
    }
}

fn sounds_passing(message: &str) -> bool {
    PASSING.iter().any(|phrase| message.contains(phrase))
}

pub(super) fn one_line(text: &str) -> String {
    quorate_core::text::one_line(text, MESSAGE_CHARS)
}

fn list(fields: &BTreeMap<String, String>) -> String {
    fields.iter().map(|(key, why)| format!(" ({key}: {why})")).collect()
}

fn log_tail(log: &[String]) -> String {
    if log.is_empty() { String::new() } else { format!(". Its log ends: {}", log.join(" | ")) }
}
