//! How fast a move may go: by its own limits, the source's load and its replicas.

mod crowding;
mod discovery;
mod gauges;
mod pace;
mod probe;
mod trail;

pub use crowding::Crowding;
pub use discovery::{ANSWER_DEADLINE, find_replicas, is_loopback, neighbour, try_connecting};
pub use gauges::{Throttle, lag_wait, strain};
pub use pace::{BATCH_BYTES, CAUTIOUS_ROWS_PER_SECOND, LOCK_TIME, Pace};
pub use probe::{PROBE_DEADLINE, Probe};
pub use trail::Trail;
