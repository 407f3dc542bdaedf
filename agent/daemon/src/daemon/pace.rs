//! When a cluster is next looked at: soon after anything has changed, and seldom while nothing does.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use quorate_core::observed::{Fact, Observed};
use quorate_core::plan::{Next, Plan, Step};
use tokio::net::TcpStream;

/// While nothing changes, each look comes this much later than the last. So an event is noticed within a seventh of
/// the time that it was waited for.
const SLOWDOWN: f64 = 1.15;
/// For a wait that a person or a knock will end.
const QUICK_SLOWDOWN: f64 = 2.0;
const FIRST_LOOK: Duration = Duration::from_millis(40);
const SLOWEST_LOOK_WHILE_MOVING: Duration = Duration::from_secs(5);
const KNOCK_EVERY: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Pace {
    last_pause: Duration,
    /// Of the nodes that are waited for, and do not answer.
    silent: BTreeSet<SocketAddr>,
    /// Those of them that have taken a connection.
    open: BTreeSet<SocketAddr>,
}

impl Pace {
    /// `took` is how long this look did. A large cluster rests as long, and so leaves its site alone half of the time.
    pub fn pause_after(
        &mut self,
        plan: &Plan,
        observed: &Observed,
        has_changed: bool,
        took: Duration,
    ) -> Duration {
        let silence = |step: &Step| {
            let node = observed.nodes.get(step.subject.node()?)?;
            node.api.0.filter(|_| matches!(node.guest, Fact::Unknown(_)))
        };
        let waits =
            Vec::from_iter(plan.steps.iter().filter(|step| matches!(step.next, Next::Wait(_))).map(silence));
        self.silent = waits.iter().flatten().copied().collect();
        self.open.retain(|address| self.silent.contains(address));
        let slowdown =
            if self.silent.len() == waits.len() && self.open.is_empty() { QUICK_SLOWDOWN } else { SLOWDOWN };
        let slowest = if plan.is_moving() { SLOWEST_LOOK_WHILE_MOVING } else { Duration::from_hours(24) };
        let pause = if has_changed { Duration::ZERO } else { self.last_pause.mul_f64(slowdown) };
        self.last_pause = pause.max(FIRST_LOOK).min(slowest);
        self.last_pause.max(took.min(SLOWEST_LOOK_WHILE_MOVING))
    }

    /// Returns when a silent node's port is found open, once for each silence. It asks nothing of the site.
    pub async fn knock(&mut self) {
        let until_open = async |address| loop {
            let (connected, ()) = tokio::join!(
                tokio::time::timeout(KNOCK_EVERY, TcpStream::connect(address)),
                tokio::time::sleep(KNOCK_EVERY)
            );
            if matches!(connected, Ok(Ok(_))) {
                return address;
            }
        };
        let mut openings =
            FuturesUnordered::from_iter(self.silent.difference(&self.open).copied().map(until_open));
        let Some(address) = openings.next().await else { return std::future::pending().await };
        // What listens may take a moment more to answer.
        self.last_pause = Duration::ZERO;
        self.open.insert(address);
    }
}

/// The next multiple of `period` since `start`. Clusters that wake at one instant share their site's reads.
pub fn next_beat(start: Instant, period: Duration) -> Instant {
    let now = Instant::now();
    let into = now.duration_since(start).as_nanos() % period.as_nanos().max(1);
    now + period.min(Duration::from_hours(24 * 365)).saturating_sub(Duration::from_nanos_u128(into))
}

#[cfg(test)]
mod tests {
    use futures::poll;
    use tokio::net::TcpSocket;

    use super::*;

    #[test]
    fn all_who_ask_within_a_period_get_the_same_beat() {
        let (start, hour) = (Instant::now(), Duration::from_hours(1));
        assert_eq!([next_beat(start, hour), next_beat(start, hour)], [start + hour; 2]);
    }

    #[tokio::test]
    async fn a_knock_ends_when_the_port_opens() {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let mut pace = Pace { silent: [socket.local_addr().unwrap()].into(), ..Pace::default() };
        let mut knock = std::pin::pin!(pace.knock());
        assert!(poll!(&mut knock).is_pending());
        let _listener = socket.listen(1).unwrap();
        knock.await;
    }
}
