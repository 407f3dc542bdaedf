//! A host's front door: it authenticates a request and hands it to the host that the path names.

use std::sync::Arc;

use http::Method;
use http::header::{AUTHORIZATION, USER_AGENT};
use http::request::Parts;

use super::access::Token;
use super::call::Call;
use super::error::{Error, Result};
use super::faults::Mishap;
use super::routes::Route;
use super::schema::Values;
use super::{Cluster, referee, wire};
use crate::journal::EventKind;

use crate::server::{HangUp, Request, Response};
use crate::turnstile::Passage;

const BASE: &str = "/api2/json";
/// Proxmox makes a wrong credential wait 3 s. The lab makes it wait this many task delays.
const REFUSAL_DELAY: u32 = 10;

pub(super) async fn handle(
    pve: Arc<Cluster>,
    door: String,
    request: Request,
) -> std::result::Result<Response, HangUp> {
    let (head, body) = request.into_parts();
    let path = head.uri.path().strip_prefix(BASE).filter(|path| path.starts_with('/'));
    let params = wire::parameters(&head, body).await;
    let is_the_agents =
        head.headers.get(USER_AGENT).is_some_and(|client| client.as_bytes().starts_with(b"quorate/"));
    let agents_path = path.filter(|_| is_the_agents);
    // A request that was cut short is not what the agent meant to send.
    if let (Some(path), Ok((params, _))) = (agents_path, &params) {
        pve.journal.request(head.method.as_str(), path, params);
    }
    let is_write = [Method::POST, Method::PUT, Method::DELETE].contains(&head.method);
    let _in_flight = agents_path.map(|path| pve.traffic.begin(&door, path, is_write));
    let mut passage = Passage::default();
    if is_write {
        let values = params.as_ref().ok().map(|(values, _)| values);
        let pairs = || values.into_iter().flatten().map(|(key, value)| format!(" {key}={value}"));
        let what = || format!("{} {}{}", head.method, head.uri.path(), String::from_iter(pairs()));
        passage = pve.journal.turnstile().enter("Proxmox", what).await.ok_or(HangUp)?;
        record_write(
            &pve,
            &head.method,
            path.unwrap_or(head.uri.path()),
            params.as_ref().ok().map(|(params, _)| params),
        );
    }
    if !pve.delays.call.is_zero() {
        tokio::time::sleep(pve.delays.call).await;
    }

    let Some(path) = path else {
        return Ok(wire::plain_failure(&Error::failed(format!("no such file '{}'", head.uri.path()))));
    };
    let token = match authenticate(&pve, &head) {
        Ok(token) => token,
        Err(error) => {
            tokio::time::sleep(pve.delays.task * REFUSAL_DELAY).await;
            return Ok(wire::bare_failure(&error));
        }
    };
    let (params, upload) = match params {
        Ok((params, file)) => (params, file.map(|file| (door.clone(), file))),
        Err(error) => return Ok(wire::plain_failure(&error)),
    };
    let version = pve.version;
    let (route, call) = match resolve(
        Call { pve: pve.clone(), host: door.clone(), token, params, upload },
        &head.method,
        path,
    ) {
        Ok(resolved) => resolved,
        Err(error) => return Ok(wire::failure(&error, version)),
    };
    if is_write {
        referee::judge_write(&call, &head.method, path);
    }

    match call.pve.draw_mishap([&door, &call.host], is_write) {
        None => passage.leave(forward(route, call).await).await.ok_or(HangUp),
        Some(Mishap::Refused(error)) => Ok(wire::bare_failure(&error)),
        Some(Mishap::ReplyLost(instead)) => {
            forward(route, call).await;
            instead.map(|error| wire::bare_failure(&error)).ok_or(HangUp)
        }
    }
}

pub(super) fn record_write(pve: &Cluster, method: &Method, path: &str, params: Option<&Values>) {
    let name = match path.split('/').collect::<Vec<_>>()[..] {
        ["", "nodes", _, "qemu"] => params.and_then(|params| params.get("name")).cloned(),
        ["", "nodes", _, "qemu", vmid, ..] => pve
            .estate()
            .vms
            .values()
            .find(|vm| vm.id.to_string() == vmid)
            .and_then(|vm| vm.name().map(String::from)),
        _ => None,
    };
    pve.journal.event(EventKind::Write, name.as_deref().unwrap_or(path), format!("{method} {path}"));
}

fn authenticate(pve: &Cluster, head: &Parts) -> Result<Arc<Token>> {
    let header = head.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    let credential = header.and_then(|value| value.strip_prefix("PVEAPIToken")?.strip_prefix(['=', ' ']));
    let credential = credential.ok_or_else(|| Error::new(401, "No ticket"))?;
    let token = pve.directory().authenticate(credential).map(Arc::new);
    token.ok_or_else(|| Error::new(401, "Authentication failed!"))
}

/// Finds the route, and points the call at the host that must serve it.
pub(super) fn resolve(mut call: Call, method: &Method, path: &str) -> Result<(&'static Route, Call)> {
    let (route, captured) = Route::find(method.as_str(), path)?;
    if let Some(node) = captured.get("node").filter(|node| *node != "localhost") {
        if call.estate().host(node).is_none() {
            return Err(Error::failed(format!(
                "hostname lookup '{node}' failed - failed to get address info for: {node}: \
                 Name or service not known"
            )));
        }
        call.host.clone_from(node);
    }
    for (name, value) in captured {
        if call.params.get(&name).is_some_and(|given| *given != value) {
            return Err(Error::parameter(
                &name,
                "duplicate parameter (already defined in URI) with conflicting values!",
            ));
        }
        call.params.insert(name, value);
    }
    Ok((route, call))
}

async fn forward(route: &'static Route, call: Call) -> Response {
    let (power, version) = (call.estate().power(&call.host), call.pve.version);
    if power.is_cancelled() {
        return wire::bare_failure(&Error::new(595, "No route to host"));
    }
    // On a task of its own, because a client that hangs up does not stop the work.
    match tokio::spawn(power.run_until_cancelled_owned(route.run(call))).await {
        Ok(Some(Ok(body))) => wire::success(&body),
        Ok(Some(Err(error))) => wire::failure(&error, version),
        Ok(None) => wire::bare_failure(&Error::new(596, "Connection timed out")),
        Err(panic) => wire::failure(&Error::failed(format!("the lab failed: {panic}")), version),
    }
}
