//! How much the agent asks of each host.

use std::collections::BTreeMap;
use std::sync::Mutex;

use serde::Serialize;

use crate::lock;

#[derive(Default)]
pub(super) struct Traffic(Mutex<BTreeMap<String, Calls>>);

#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Calls {
    reads: u64,
    writes: u64,
    most_at_once: u32,
    #[serde(skip)]
    in_flight: u32,
}

/// A call that has yet to be answered.
pub(super) struct InFlight<'a> {
    traffic: &'a Traffic,
    host: String,
}

impl Traffic {
    /// A call is the work of the host that its path names, or else of the one whose `door` it came in by.
    pub fn begin(&self, door: &str, path: &str, is_write: bool) -> InFlight<'_> {
        let named = path.strip_prefix("/nodes/").and_then(|rest| rest.split('/').next());
        let host = named.filter(|host| *host != "localhost").unwrap_or(door).to_owned();
        let mut hosts = lock(&self.0);
        let calls = hosts.entry(host.clone()).or_default();
        *if is_write { &mut calls.writes } else { &mut calls.reads } += 1;
        calls.in_flight += 1;
        calls.most_at_once = calls.most_at_once.max(calls.in_flight);
        InFlight { traffic: self, host }
    }

    /// By host. The counts start again.
    pub fn take(&self) -> BTreeMap<String, Calls> {
        let anew = |calls: &Calls| Calls { in_flight: calls.in_flight, ..Calls::default() };
        lock(&self.0)
            .iter_mut()
            .map(|(host, calls)| (host.clone(), std::mem::replace(calls, anew(calls))))
            .collect()
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        lock(&self.traffic.0).entry(self.host.clone()).and_modify(|calls| calls.in_flight -= 1);
    }
}
