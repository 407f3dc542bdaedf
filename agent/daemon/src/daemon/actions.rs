//! The actions under way, so that a reload can find a moment with none, and hold up no cluster while it waits.

use tokio::sync::watch;

/// How many are under way, or `None` once no more may.
#[derive(Clone)]
pub struct Actions(watch::Sender<Option<usize>>);

pub struct Acting(Actions);

impl Default for Actions {
    fn default() -> Self {
        Self(watch::Sender::new(Some(0)))
    }
}

impl Actions {
    /// Never returns once closed, since the task is then about to be replaced.
    pub async fn begin(&self) -> Acting {
        if !self.0.send_if_modified(|count| count.as_mut().map(|count| *count += 1).is_some()) {
            std::future::pending::<()>().await;
        }
        Acting(self.clone())
    }

    pub async fn close_when_idle(&self) {
        let mut counts = self.0.subscribe();
        while !self.0.send_if_modified(|count| count.take_if(|count| *count == 0).is_some()) {
            let _ = counts.changed().await;
        }
    }
}

impl Drop for Acting {
    fn drop(&mut self) {
        self.0.0.send_modify(|count| *count = count.map(|count| count - 1));
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, poll};

    use super::*;

    #[tokio::test]
    async fn closing_waits_for_every_action_and_holds_none_up_until_then() {
        let actions = Actions::default();
        let long = actions.begin().await;
        let mut closing = std::pin::pin!(actions.close_when_idle());
        assert!(poll!(&mut closing).is_pending());
        let other = actions.begin().now_or_never().unwrap();
        drop(long);
        assert!(poll!(&mut closing).is_pending());
        drop(other);
        closing.await;
        assert!(actions.begin().now_or_never().is_none());
    }
}
