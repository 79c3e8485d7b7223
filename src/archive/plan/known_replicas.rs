//! The replicas that a move has met. It forgets none when it plans again, as after a reconnect or for another month.

use crate::archive::throttle::Found;
use crate::model::Address;

#[derive(Debug, Clone)]
pub struct Standby {
    pub address: Address,
    /// A filter can leave out the table of markers, as one for names that start with an underscore does.
    pub gets_stamps: bool,
}

#[derive(Debug, Clone, Default)]
pub struct KnownReplicas {
    pub of_source: Found,
    pub of_dest: Found,
    /// The receiving side's replicas that must have each batch, besides those named for that and those it reports on.
    pub standbys: Vec<Standby>,
}
