//! A wait for something outside the run, told to the console, the log and, when it lasts, the alerts.

use std::time::{Duration, Instant};

use super::ledger::Ledger;
use crate::model::moment::Moment;
use crate::model::text::{duration, one_line};

/// A throttle that comes and goes for hours must not flood the log.
const QUIET_BETWEEN_WAITS: Duration = Duration::from_secs(10);
const REMIND_EVERY: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy)]
pub enum Waiter {
    DestReplica,
    Throttle,
}

#[derive(Debug, Clone, Default)]
pub struct Hold {
    pub reason: Option<String>,
    pub stalled_since: Option<Moment>,
    since: Option<(Instant, Moment)>,
    logged_at: Option<Instant>,
    logged_reason: String,
}

impl Hold {
    fn is_logged(&self) -> bool {
        self.since.zip(self.logged_at).is_some_and(|((since, _), logged)| logged >= since)
    }

    /// Whether `reason` is worth a line. Figures alone do not make it another reason.
    fn is_news(&self, reason: &str) -> bool {
        let words = |text: &str| text.split(' ').filter(|word| !word.starts_with(char::is_numeric)).collect::<String>();
        let quiet = if self.is_logged() { REMIND_EVERY } else { QUIET_BETWEEN_WAITS };
        self.logged_at.is_none_or(|at| at.elapsed() >= quiet) || words(reason) != words(&self.logged_reason)
    }
}

impl Ledger {
    pub fn hold(&self, waiter: Waiter, reason: &str) {
        let (reason, stall_alert) = (one_line(reason), self.limits().stall_alert_in_force());
        // A wait with a reason does not use up the time allowed for reconnecting.
        self.state().last_progress = Instant::now();
        let mut counters = self.context.meter.counters();
        let hold = &mut counters.holds[waiter as usize];
        let (since, began) = *hold.since.get_or_insert_with(|| (Instant::now(), Moment::now()));
        let is_news = hold.is_news(&reason);
        if is_news {
            (hold.logged_at, hold.logged_reason) = (Some(Instant::now()), reason.clone());
        }
        let stalled = stall_alert.is_some_and(|span| since.elapsed() >= span.0).then_some(began);
        let has_just_stalled = std::mem::replace(&mut hold.stalled_since, stalled).is_none() && stalled.is_some();
        hold.reason = Some(reason.clone());
        drop(counters);
        if has_just_stalled {
            self.context.warn(format!("stalled for {}: {reason}", duration(since.elapsed())));
        } else if is_news {
            self.context.info(format!("waiting: {reason}"));
        }
    }

    /// Returns how long the wait was, if the log has told of it.
    pub fn forget_hold(&self, waiter: Waiter) -> Option<Duration> {
        let hold = &mut self.context.meter.counters().holds[waiter as usize];
        let is_logged = hold.is_logged();
        (hold.reason, hold.stalled_since) = (None, None);
        hold.since.take().filter(|_| is_logged).map(|(since, _)| since.elapsed())
    }

    pub fn end_hold(&self, waiter: Waiter) {
        if let Some(waited) = self.forget_hold(waiter) {
            self.context.info(format!("going on after {}", duration(waited)));
        }
    }

    pub fn is_held(&self, waiter: Waiter) -> bool {
        self.context.meter.counters().holds[waiter as usize].reason.is_some()
    }
}
