//! Delivering notices. Each channel has its own queue and task, so that a slow one delays no cluster and no other.

use std::sync::Arc;
use std::time::Duration;

use quorate_clients::notifications::Channel;
use quorate_core::notice::Notice;
use tokio::sync::mpsc;
use tokio_util::task::TaskTracker;

use crate::agent::Agent;
use crate::backoff::backoff;

/// With the pauses doubling from [`FIRST_RETRY`], about a minute: enough for a server to restart.
const MAX_TRIES: u32 = 7;
const FIRST_RETRY: Duration = Duration::from_secs(1);
/// A few for each of many clusters. With more waiting, the channel is dead and the rest is stale.
const MAX_QUEUED: usize = 128;

#[derive(Clone)]
pub struct Notifier(Vec<mpsc::Sender<Notice>>);

impl Notifier {
    /// The tasks end once every clone is dropped and their queues are empty, so a reload loses nothing.
    pub fn spawn(agent: &Arc<Agent>, deliveries: &TaskTracker) -> Self {
        let queues = agent.channels.iter().zip(&agent.config.monitoring.notify).map(|(channel, entry)| {
            let (queue, mut notices) = mpsc::channel(MAX_QUEUED);
            let (agent, channel, file) = (agent.clone(), channel.clone(), entry.url_file.clone());
            deliveries.spawn(async move {
                while let Some(notice) = notices.recv().await {
                    let delivered = deliver(&agent, &channel, &notice).await;
                    agent.vitals.readings().notifications.count(delivered.is_ok());
                    if let Err(error) = delivered {
                        tracing::warn!(
                            "cannot send `{}` to the URL in {}: {error}",
                            notice.title(),
                            file.display()
                        );
                    }
                }
            });
            queue
        });
        Self(queues.collect())
    }

    pub fn send(&self, notice: &Notice) {
        for queue in &self.0 {
            if queue.try_send(notice.clone()).is_err() {
                tracing::warn!("too many notifications are waiting, so `{}` is dropped", notice.title());
            }
        }
    }
}

async fn deliver(agent: &Agent, channel: &Channel, notice: &Notice) -> anyhow::Result<()> {
    let mut tries = 1;
    loop {
        match channel.post(&agent.config.name, notice).await {
            Err(error) if error.is_passing() && tries < MAX_TRIES => {
                tokio::time::sleep(backoff(FIRST_RETRY, tries, Duration::MAX)).await;
                tries += 1;
            }
            result => return Ok(result?),
        }
    }
}
