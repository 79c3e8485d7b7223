//! Where the primary's log stood lately. A replica that hears nothing thinks that it has caught up, and only the
//! primary's positions show that it has not.

use std::collections::VecDeque;
use std::time::Instant;

/// About an hour of questions.
const MOST_POSITIONS: usize = 16_384;

#[derive(Default)]
pub struct Trail(VecDeque<(u64, Instant)>);

impl Trail {
    /// Notes the primary's position, and says for how many seconds it is known to have been past the replica's.
    pub fn seconds_past(&mut self, primary: u64, replica: u64) -> u64 {
        if self.0.back().is_none_or(|(last, _)| *last != primary) {
            self.0.push_back((primary, Instant::now()));
        }
        if self.0.len() > MOST_POSITIONS {
            self.0.pop_front();
        }
        self.0.iter().find(|(position, _)| *position > replica).map_or(0, |(_, seen)| seen.elapsed().as_secs())
    }
}
