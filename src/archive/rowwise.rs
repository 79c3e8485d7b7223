//! A move by rows: into one table or folder, or once for each month or year.

use anyhow::Result;

use super::batch::Spent;
use super::{Plan, Request, months, mover};
use crate::store::Home;
use crate::work::{Stop, Work};

pub async fn execute(work: &Work, request: &Request, spent: &mut Spent) -> Result<Option<Stop>> {
    match request.options.dest_per {
        Some(per) => months::execute(work, request, per, spent).await,
        None => mover::execute(work.clone(), request.clone(), spent).await,
    }
}

pub async fn dry_run(home: &Home, request: &Request) -> Result<Plan> {
    match request.options.dest_per {
        Some(per) => months::dry_run(home, request, per).await,
        None => mover::dry_run(home, request).await,
    }
}
