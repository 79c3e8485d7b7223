//! How fast a move may go: by its own limits, the source's load and its replicas.

mod crowding;
mod discovery;
mod gauges;
mod lookout;
mod memory;
mod neighbours;
mod other_primaries;
mod own_writes;
mod pace;
mod probe;
mod registered;
mod reported;
mod search;
mod trail;
mod unentered;
mod visits;

pub use crowding::Crowding;
pub use discovery::{find_replicas, flags_to_ignore};
pub use gauges::{Throttle, lag_wait, strain};
pub use lookout::Lookout;
pub use memory::share_memories;
pub use neighbours::{ANSWER_DEADLINE, is_loopback, neighbour, try_connecting};
pub use other_primaries::OtherPrimaries;
pub use own_writes::OwnWrites;
pub use pace::{BATCH_BYTES, CAUTIOUS_ROWS_PER_SECOND, LOCK_TIME, Pace};
pub use probe::{PROBE_DEADLINE, Probe};
pub use search::Search;
pub use trail::Trail;
