//! A wait for something outside the run, told to the console, the log and, when it lasts, the alerts.

use std::time::{Duration, Instant};

use super::Work;
use super::log::LogEvent;
use crate::model::{Moment, Span, Wait, duration};

/// A throttle that comes and goes for hours must not flood the log.
const QUIET_BETWEEN_WAITS: Duration = Duration::from_secs(10);
const REMIND_EVERY: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy)]
pub enum Waiter {
    Lock,
    DestReplica,
    OtherPrimary,
    Throttle,
}

#[derive(Debug, Clone, Default)]
pub struct Waiting {
    pub wait: Option<Wait>,
    pub stalled_since: Option<Moment>,
    since: Option<(Instant, Moment)>,
    logged: Option<(Instant, Wait)>,
}

impl Waiting {
    fn is_logged(&self) -> bool {
        self.since.zip(self.logged.as_ref()).is_some_and(|((since, _), (logged_at, _))| *logged_at >= since)
    }

    fn is_news(&self, wait: &Wait) -> bool {
        let quiet = if self.is_logged() { REMIND_EVERY } else { QUIET_BETWEEN_WAITS };
        self.logged.as_ref().is_none_or(|(at, logged)| at.elapsed() >= quiet || !wait.is_like(logged))
    }
}

impl Work {
    /// Called again and again for as long as the wait lasts.
    pub fn keep_waiting(&self, waiter: Waiter, wait: Wait, stall_alert: Option<Span>) {
        let mut counters = self.meter.counters();
        let waiting = &mut counters.waiters[waiter as usize];
        let (since, began) = *waiting.since.get_or_insert_with(|| (Instant::now(), Moment::now()));
        let is_news = waiting.is_news(&wait);
        if is_news {
            waiting.logged = Some((Instant::now(), wait.clone()));
        }
        let stalled = stall_alert.is_some_and(|span| since.elapsed() >= span.0).then_some(began);
        let has_just_stalled = std::mem::replace(&mut waiting.stalled_since, stalled).is_none() && stalled.is_some();
        waiting.wait = Some(wait.clone());
        drop(counters);
        if has_just_stalled {
            self.tell(LogEvent::Stalled(since.elapsed(), wait));
        } else if is_news {
            self.tell(LogEvent::Waiting(wait));
        }
    }

    /// Returns how long the wait was, if the log has told of it.
    pub fn forget_wait(&self, waiter: Waiter) -> Option<Duration> {
        let waiting = &mut self.meter.counters().waiters[waiter as usize];
        let is_logged = waiting.is_logged();
        (waiting.wait, waiting.stalled_since) = (None, None);
        let (since, _) = waiting.since.take()?;
        is_logged.then(|| since.elapsed())
    }

    pub fn end_wait(&self, waiter: Waiter) {
        if let Some(waited) = self.forget_wait(waiter) {
            self.info(format!("going on after {}", duration(waited)));
        }
    }

    pub fn is_waiting(&self, waiter: Waiter) -> bool {
        self.meter.counters().waiters[waiter as usize].wait.is_some()
    }
}
