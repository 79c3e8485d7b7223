//! Plain data and its validation. Nothing here does I/O.

mod address;
mod blocker;
mod channel;
mod child;
mod column_format;
mod connection;
mod crontab;
mod errors;
mod estimate;
mod files;
mod filter;
mod fleet_options;
mod group;
mod hold;
mod host;
mod inventory;
pub mod job;
mod job_edit;
pub mod job_file;
mod ledger;
mod limits;
mod log_line;
mod minimum_age;
pub mod moment;
mod odd_date;
mod period;
mod ranges;
mod run;
mod schedule;
mod settings;
mod shard_result;
mod space;
pub mod span;
mod stats;
pub mod step;
pub mod text;
pub mod volume;
mod wait;
mod window;

pub use address::{
    Address, OtherHost, SSL_MODES, SYSTEM_ROOTS, Secret, ServerAddress, TLS_MODES, TLS_ORIGIN, VIA, checked_option,
    is_url, service,
};
pub use blocker::Blocker;
pub use channel::{Alert, Channel, ChannelKind, ChannelSecrets, Delivery, Event};
pub use child::{Child, DeclaredLink};
pub use column_format::ColumnFormat;
pub use connection::{Care, Connection, PasswordSource};
pub use crontab::Crontab;
pub use errors::{Invalid, Refusal, not_valid};
pub(crate) use errors::{invalid, invalid_key, refuse};
pub use estimate::{Estimate, Remaining};
pub use files::{DateRange, FileFormat, FileOptions};
pub use filter::comparisons::Interval;
pub use filter::{ColumnRange, Condition, Expression, Selected, Syntax};
pub use fleet_options::FleetOptions;
pub use group::{Group, Shard, ShardRange, TABLE};
pub use hold::{Hold, Scope};
pub use host::{Host, HostState, Pin, Release, Rollout, VERSION, Vitals};
pub use inventory::{Inventory, LARGEST_BYTES};
pub use job::{Archiving, Job, Missed, Overlap};
pub use job_edit::JobEdit;
pub use job_file::{Decoder, LARGEST_FILE_BYTES};
pub use ledger::{ArchiveSummary, Baseline, LedgerAction, LedgerEntry};
pub use limits::{Limits, MOST_BATCH_ROWS, MaxLoad, MoveOptions};
pub use log_line::{Level, Needle, plain_text, without_escapes};
pub use minimum_age::{MinimumAge, MinimumAges};
pub use moment::Moment;
pub use odd_date::odd_date;
pub use period::{Per, Period};
pub use ranges::{LONGEST_SERIES, Series};
pub use run::{Progress, Requests, Run, ShardTally, Status, StepResult, Trigger, UnmovedReason, UnmovedRow};
pub use schedule::Schedule;
pub use settings::Settings;
pub use shard_result::{ShardPlan, ShardResult};
pub use space::{Footprint, Footprints, Logged, Reclaimable};
pub use span::{Age, Span, Unit};
pub use stats::{Stats, Tally};
pub(crate) use step::step_kinds;
pub use step::{
    ArchiveStep, CitusAction, CitusStep, Direction, Move, PartitionsStep, RestoreStep, ShellStep, SqlStep, Step,
    StepSpec, VerifyStep,
};
pub use text::{
    as_saved_plainly, backticked, backticked_if_needed, bytes, clipped, count, counted, duration, fingerprint,
    for_spreadsheet, one_line, printable, short_count, some_of, suggestion,
};
pub use volume::{Backlog, REMEMBERED, Volume};
pub use wait::Wait;
pub use window::Window;

/// Stores a type as the text that its `Display` and `FromStr` agree on.
macro_rules! serde_as_text {
    ($name:ty) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                String::deserialize(input)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_text;

/// For `skip_serializing_if`, so that an export holds only what was chosen.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

const LONGEST_NAME: usize = 100;

/// Checks the name of a job, connection, channel or tag.
pub fn check_name(what: &str, name: &str) -> Result<(), Invalid> {
    if name.trim().is_empty() {
        invalid!("a {what} needs a name");
    }
    if name.chars().count() > LONGEST_NAME {
        invalid!("a {what}'s name has at most {LONGEST_NAME} characters");
    }
    if name.trim() != name || name.starts_with('-') || name.contains("://") {
        invalid!("a {what}'s name cannot start with '-', contain '://', or have spaces around it");
    }
    if name.chars().any(char::is_control) {
        invalid!("the {what} name {name:?} contains a control character");
    }
    Ok(())
}
