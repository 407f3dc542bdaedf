//! One read for all who asked before it began.
//!
//! It is no cache. Nobody is given what was read before they asked, so sharing never ages a fact.

use tokio::sync::Mutex;

use crate::clock::Moment;

pub struct Shared<T>(Mutex<Option<(Moment, T)>>);

impl<T> Default for Shared<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Shared<T> {
    pub async fn since(&self, asked: Moment, read: impl Future<Output = T>) -> T {
        let mut last = self.0.lock().await;
        match &*last {
            Some((began, value)) if began.steady() >= asked.steady() && began.is_by_present_clock() => {
                value.clone()
            }
            _ => {
                let began = Moment::now();
                last.insert((began, read.await)).1.clone()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::poll;
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn a_read_serves_only_those_who_asked_before_it_began() {
        let (shared, early) = (Shared::default(), Moment::now());
        let (end, ended) = oneshot::channel();
        let mut first = std::pin::pin!(shared.since(early, async { ended.await.unwrap() }));
        assert!(poll!(&mut first).is_pending());
        let begun = Moment::now();
        let late = std::iter::repeat_with(Moment::now).find(|now| now.steady() > begun.steady()).unwrap();
        end.send("first").unwrap();
        assert_eq!(first.await, "first");
        assert_eq!(shared.since(early, async { "unasked" }).await, "first");
        assert_eq!(shared.since(late, async { "second" }).await, "second");
    }
}
