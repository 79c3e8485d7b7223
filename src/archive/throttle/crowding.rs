//! Notices when a source that others are using runs short of CPU. A short sleep there then ends late, as each of their
//! statements starts late. The server times it, so neither the network nor this host counts.

use std::time::{Duration, Instant};

use crate::db::{Db, DbResult};

const SLEEP: Duration = Duration::from_millis(10);
/// Beyond the promptest sleep. PostgreSQL rounds one up to whole milliseconds.
const LATE: Duration = Duration::from_micros(1200);
/// One late sleep is made up for by this many prompt ones. With no core to spare about one in four is late.
const PROMPT_PER_LATE: u32 = 30;
/// The run holds back once the late ones are this far ahead.
const TOO_MANY_LATE: u32 = 3;
/// In a batch, while the run holds back. A big commit keeps the application's own waiting.
const RESTRAINED_ROWS: usize = 500;
/// The question is cheap except on a server with thousands of sessions, so it is soon asked only this often.
const ASKED_EVERY: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(2)];
const LONGEST_REST: Duration = Duration::from_secs(1);

/// How far a run holds back.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Restraint {
    #[default]
    None,
    OneBatchAtATime,
    /// Also rests after each batch for as long as it took.
    Resting,
}

#[derive(Debug, Default)]
pub struct Crowding {
    /// When the server was last asked whether it is in use, how long that stands, and its answer.
    asked: Option<(Instant, Duration, bool)>,
    is_unmeasurable: bool,
    promptest: Option<Duration>,
    /// The prompt sleeps that it would take to make up for the late ones.
    arrears: u32,
    restraint: Restraint,
    restrained_at: Option<Instant>,
    /// When the last batch was read, and when it was seen to have settled.
    batch: Option<(Instant, Option<Instant>)>,
}

impl Crowding {
    async fn is_in_use(&mut self, db: &mut Db) -> DbResult<bool> {
        let [soonest, latest] = ASKED_EVERY;
        if let Some((_, _, answer)) = self.asked.filter(|(at, stands, _)| at.elapsed() < *stands) {
            return Ok(answer);
        }
        let answer = db.engine.is_in_use().await?;
        let stands = self.asked.map_or(soonest, |(_, stands, _)| latest.min(stands * 2));
        self.asked = Some((Instant::now(), stands, answer));
        Ok(answer)
    }

    /// Times one sleep, if the server is in use. Returns whether it did.
    pub async fn sample(&mut self, db: &mut Db, batches_in_flight: usize) -> DbResult<bool> {
        // Tests of other things share their servers and cores with one another.
        let is_skipped = cfg!(debug_assertions) && std::env::var_os("STOWDECK_NEVER_CROWDED").is_some();
        // A batch that is held up puts no load on the server.
        let is_moving = batches_in_flight > 0 && self.batch.is_some_and(|(at, _)| at.elapsed() < 2 * LONGEST_REST);
        // The batches that were already under way say nothing of one at a time.
        let is_draining = self.restraint != Restraint::None && batches_in_flight > 1;
        if is_skipped || self.is_unmeasurable || !is_moving || is_draining || !self.is_in_use(db).await? {
            return Ok(false);
        }
        match db.engine.time_sleep(SLEEP).await? {
            Some(took) => self.note_sleep(took),
            None => self.is_unmeasurable = true,
        }
        Ok(!self.is_unmeasurable)
    }

    fn note_sleep(&mut self, took: Duration) {
        // A clock that was set back, or that stands still, gives less than the sleep.
        let took = took.max(SLEEP);
        let promptest = *self.promptest.insert(self.promptest.map_or(took, |promptest| promptest.min(took)));
        self.arrears =
            if took > promptest + LATE { self.arrears + PROMPT_PER_LATE } else { self.arrears.saturating_sub(1) };
        if self.arrears > TOO_MANY_LATE * PROMPT_PER_LATE {
            let is_free = self.restraint == Restraint::None;
            self.restrain(if is_free { Restraint::OneBatchAtATime } else { Restraint::Resting });
        }
    }

    fn restrain(&mut self, restraint: Restraint) {
        (self.restraint, self.restrained_at, self.arrears) = (restraint, Some(Instant::now()), 0);
    }

    pub fn most_rows(&self) -> usize {
        if self.restraint == Restraint::None { usize::MAX } else { RESTRAINED_ROWS }
    }

    pub fn note_read(&mut self) {
        self.batch = Some((Instant::now(), None));
    }

    /// Whether the next batch must wait. Each step of restraint lasts for `ease_off`.
    pub fn holds_back(&mut self, ease_off: Duration, is_idle: bool) -> bool {
        while self.restraint != Restraint::None && self.restrained_at.is_some_and(|at| at.elapsed() >= ease_off) {
            let is_resting = self.restraint == Restraint::Resting;
            self.restrain(if is_resting { Restraint::OneBatchAtATime } else { Restraint::None });
        }
        match (self.restraint, &mut self.batch) {
            (Restraint::None, _) | (_, None) => false,
            _ if !is_idle => true,
            (Restraint::OneBatchAtATime, _) => false,
            (Restraint::Resting, Some((read_at, settled_at))) => {
                let settled_at = *settled_at.get_or_insert_with(Instant::now);
                settled_at.elapsed() < LONGEST_REST.min(settled_at - *read_at)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn sleeps(crowding: &mut Crowding, count: u32, one_late_in: u32) {
        // Slower than asked for throughout, as under a coarse timer.
        let took = |nth: u32| SLEEP + Duration::from_millis(if nth.is_multiple_of(one_late_in) { 7 } else { 4 });
        (1..=count).for_each(|nth| crowding.note_sleep(took(nth)));
    }

    #[test]
    fn a_run_holds_back_step_by_step_while_many_sleeps_end_late() {
        let mut crowding = Crowding::default();
        crowding.note_read();
        sleeps(&mut crowding, 1000, 31);
        assert!(!crowding.holds_back(HOUR, false));
        assert_eq!(crowding.most_rows(), usize::MAX);
        sleeps(&mut crowding, 12, 3);
        assert!(crowding.holds_back(HOUR, false) && !crowding.holds_back(HOUR, true));
        assert_eq!(crowding.most_rows(), RESTRAINED_ROWS);
        sleeps(&mut crowding, 50, 10);
        crowding.batch = Some((Instant::now() - LONGEST_REST, None));
        assert!(crowding.holds_back(HOUR, true));
        crowding.batch = Some((Instant::now() - 9 * LONGEST_REST, Some(Instant::now() - LONGEST_REST)));
        assert!(!crowding.holds_back(HOUR, true));
        crowding.restrained_at = Some(Instant::now() - 9 * LONGEST_REST);
        assert!(crowding.holds_back(9 * LONGEST_REST, false));
        assert_eq!(crowding.restraint, Restraint::OneBatchAtATime);
        assert!(!crowding.holds_back(Duration::ZERO, false));
    }
}
