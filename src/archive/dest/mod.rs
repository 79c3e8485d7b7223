//! Where rows go: tables on a server, files, or nowhere.

mod attempt;
mod files;
mod locks;
pub mod mount;
mod production;
mod purge;
mod table;

use anyhow::{Context, Result};
use async_trait::async_trait;

use super::batch::{Moving, Stages};
use super::plan::{Fixed, Inspection, Member, find_both_sides};
use super::{End, Request};
use crate::db::{Db, Options};
use crate::model::refuse;
use crate::store::Home;
use crate::work::KnownReplicas;
use files::FilesDest;
use purge::NoDest;

pub use attempt::Attempt;
pub use files::{ErasureLease, claimed_by, erasing, forget_source_if_empty, in_turn, staged_under, storage, unclaimed};
pub use locks::{TableLocks, refuse_if_being_filled};
pub use production::Production;
pub use table::TableDest;

/// A kind of archive, for one attempt at a move in either direction.
#[async_trait]
pub trait Dest: Send {
    /// The connection to its server, if it has one.
    fn db(&mut self) -> Option<&mut Db>;
    /// Plans the move, and changes nothing.
    async fn inspect(
        &mut self,
        home: &Home,
        production: &mut Db,
        request: &Request,
        fixed: Option<&Fixed>,
    ) -> Result<Inspection>;
    /// Records that the archive is the source's own. False if there is no archive yet.
    async fn adopt(&mut self, request: &Request, inspection: &Inspection) -> Result<bool>;
    /// Recovers what the journal has, keeps other homes out, and gives the pipeline its stages.
    async fn open(self: Box<Self>, attempt: Attempt, production: End) -> Result<Stages>;
    /// After a failure or a cut-off: recovers this run's own batches, and lets other homes in again.
    async fn tidy(self: Box<Self>, moving: &Moving, locks: &TableLocks, production: End) -> Result<()>;
}

/// Connects to production and to the dest. `options` are by the connection's role.
pub async fn connect(request: &Request, options: impl Fn(&str) -> Options) -> Result<(Db, Box<dyn Dest>)> {
    let production = Db::connect(&request.production, &options("production")).await.context("source")?;
    let dest: Box<dyn Dest> = match &request.archive {
        None => Box::new(NoDest),
        Some(address) if address.is_files() => Box::new(FilesDest::default()),
        Some(_) => Box::new(TableDest::connect(request, production.server(), options("archive")).await?),
    };
    Ok((production, dest))
}

/// The dest's plan, with the replicas of both sides. `fixed` is what the run has kept from its first plan.
pub async fn inspect(
    home: &Home,
    production: &mut Db,
    dest: &mut dyn Dest,
    request: &Request,
    fixed: Option<&Fixed>,
    replicas: &KnownReplicas,
) -> Result<Inspection> {
    if let Some(refusal) = mount::refusal(home, request)? {
        refuse!("{refusal}");
    }
    let mut request = request.clone();
    if let Some(fixed) = fixed {
        request.selection.fixed_filter.clone_from(&fixed.filter);
    }
    let mut inspection = dest.inspect(home, production, &request, fixed).await?;
    let filled = |one: &Member| if request.is_restore() { &one.production.name } else { &one.archive_name }.clone();
    let (tables, plan) = (Vec::from_iter(inspection.members.iter().map(filled)), &mut inspection.plan);
    inspection.replicas = find_both_sides(home, production, dest.db(), &request, replicas, &tables, plan).await?;
    Ok(inspection)
}
