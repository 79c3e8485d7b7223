//! Moving rows. No SQL text lives here.
//!
//! The promise: a row leaves the source only inside a transaction that has its lock and has seen
//! that it still equals, value for value, a copy that the dest has committed and returned when read
//! back. `docs/safety.md` gives the protocol and the reason for each rule.
//!
//! A move is planned (`plan`), claims its dest (`dest`), recovers what an interrupted one began (`recovery`), and then
//! takes one `batch` after another, as fast as `throttle` allows. `mover` does that through reconnects.

mod batch;
mod checksum;
mod dest;
mod end;
mod family;
mod gates;
mod journal;
mod known_holds;
pub mod ledger;
mod months;
mod mover;
pub mod partitions;
mod plan;
mod ranges;
mod recovery;
mod request;
mod rowwise;
mod throttle;
pub mod tools;

use anyhow::Result;

use crate::store::{Home, is_locked, until_free};
use crate::work::{LogEvent, Stop, Work};
use batch::Spent;
use tools::report_shortfall;

pub use end::{End, KEEPALIVE, bar_to_withdrawal, is_refusal, keeping_alive, rows_under};
pub use family::{Family, Part, gather, keys_by_table, pointing, read_by_key, read_roots, referenced_roots};
pub use journal::pins_of;
pub use mover::Mover;
pub use plan::Plan;
pub use request::{Aside, Replicas, Request, Selection};
pub use throttle::{Search, find_replicas, share_memories};
pub use tools::{
    Branch, ColumnPair, Comparison, ExpiringTable, ExpiryRule, FileExpiry, MOST_ROWS, Side, Sighting, Tie,
    Verification, adopt, branches, describe_files, drop_expired_tables, expire_files, find_rows, preview_file_expiry,
    preview_table_expiry, verify_files,
};

/// Returns why it stopped, if rows are still due.
pub async fn execute(mut work: Work, request: Request) -> Result<Option<Stop>> {
    let pin_label = request.pin_label();
    let is_given_up = work.store.is_given_up(&pin_label).await?;
    work.takeover |= is_given_up;
    let request = Request { takes_over: work.takeover, hides_keys: work.store.is_shared(), ..request };
    let mut spent = Spent::default();
    let ended = match request.selection.whole_partitions {
        true => Box::pin(partitions::execute(&work, &request, &mut spent)).await,
        false => rowwise::execute(&work, &request, &mut spent).await,
    };
    let home = &work.store.home;
    // A run that was refused leaves its dest as it found it.
    let has_worked = ended.is_ok() || work.meter.counters().moved > 0;
    let dest = request.archive.as_ref().filter(|_| has_worked && !spent.is_untidy);
    // What is not published now waits in the home for the next run.
    let _ = ledger::publish(&work.store, dest, |entry| entry.run == Some(work.run) && entry.shard == work.shard).await;
    let is_abandoned = |run: i64| work.shard.is_none() && (run == work.run || !is_locked(&home.run(run).lock_path()));
    home.asides().iter().filter(|note| is_abandoned(note.run)).for_each(|note| work.warn(note.to_string()));
    if !spent.is_untidy && (!request.selection.whole_partitions || home.asides().is_empty()) {
        // The archive may still have the other host's marker.
        let fell_short = !ended.as_ref().is_ok_and(|stop| stop.is_none() || spent.taken > 0);
        until_free(|| work.store.unpin(work.run, &pin_label, work.shard.as_ref(), is_given_up && fell_short)).await?;
    }
    let stop = ended?;
    if stop.is_none() {
        report_shortfall(&work, &request, spent.taken).await?;
    }
    let reclaimable = work.meter.counters().reclaimable();
    reclaimable.into_iter().for_each(|table| work.tell(LogEvent::Unused(table)));
    Ok(stop)
}

/// A dry run.
pub async fn dry_run(home: &Home, request: &Request) -> Result<Plan> {
    match request.selection.whole_partitions {
        true => partitions::dry_run(home, request).await,
        false => rowwise::dry_run(home, request).await,
    }
}
