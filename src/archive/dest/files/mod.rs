//! Archives in files. The move reads, paces and deletes as it does for a table; what differs is the copy.
//!
//! A batch is staged outside the readers' path and read back before its delete. Settled batches are then published
//! together, without the rows that stayed. `docs/files.md` gives the layout and the protocol.

mod children;
mod draft;
pub mod erasing;
mod erasure_lease;
mod open_bundle;
mod ownership;
mod plan;
mod publish;
mod recovery;
mod restore;
mod rewrite;
mod stager;
mod staging;
mod standing;
mod superseding;
mod text_names;
mod wanted;

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;

use super::{Attempt, Dest, TableLocks, refuse_if_being_filled};
use crate::archive::batch::{Moving, Stages};
use crate::archive::plan::{Fixed, Inspection, SourceNote, inspect_tables};
use crate::archive::{End, Request};
use crate::db::Db;
use crate::files::source_record;
use crate::model::Direction;
use crate::store::Home;
use stager::Stager;

pub use draft::{Draft, ROW_GROUP_BYTES, digest_family, in_turn};
pub use erasure_lease::ErasureLease;
pub use ownership::forget_source_if_empty;
pub use plan::origin;
pub use publish::Publication;
pub use rewrite::ordinal_mark;
pub use staging::{CLAIM, Claim, Notes, Record, Staging, claim_in, claimed_by, staged_under, storage, unclaimed};
pub use standing::{adopt_layouts, family_of, standings};
pub use wanted::{Wanted, layouts_for, member_for};

#[derive(Default)]
pub struct FilesDest {
    /// What the archive is to record of its source, if that is news to it.
    source: Option<SourceNote>,
}

#[async_trait]
impl Dest for FilesDest {
    fn db(&mut self) -> Option<&mut Db> {
        None
    }

    async fn inspect(
        &mut self,
        home: &Home,
        production: &mut Db,
        request: &Request,
        fixed: Option<&Fixed>,
    ) -> Result<Inspection> {
        let mut inspection = match request.is_restore() {
            true => plan::inspect_restore(home, production, request, fixed.is_some()).await?,
            false => inspect_tables(home, production, None, request, fixed).await?,
        };
        if !request.is_restore() {
            plan::add_to_plan(request, production, &mut inspection).await?;
        }
        if storage(request)?.obstacle().is_none() {
            self.source = ownership::check_source(home, production, request, &mut inspection).await?;
        }
        Ok(inspection)
    }

    async fn adopt(&mut self, request: &Request, inspection: &Inspection) -> Result<bool> {
        if let Some(source) = &self.source {
            let name = source_record(request.files.shard.as_ref(), &inspection.members[0].archive_name);
            storage(request)?.put_record(&name, source).await?;
        }
        Ok(true)
    }

    async fn open(mut self: Box<Self>, attempt: Attempt, mut production: End) -> Result<Stages> {
        let Attempt { moving, inspection, .. } = &attempt;
        let request = &moving.request;
        let staging = recovery::claim(moving, &mut production, inspection).await?;
        moving.state().has_staged = true;
        self.adopt(request, inspection).await?;
        attempt.note_key()?;
        if request.direction == Direction::Archive {
            refuse_if_being_filled(moving, &mut production.db, &inspection.members).await?;
        }
        production.layouts = attempt.production_layouts();
        match request.is_restore() {
            true => restore::stages(&attempt, production, staging).await,
            false => attempt.emptying(production, Arc::new(Stager::new(staging)), None).await,
        }
    }

    async fn tidy(self: Box<Self>, moving: &Moving, locks: &TableLocks, mut production: End) -> Result<()> {
        let root = moving.journal(|journal| journal.header.tables.first().cloned());
        if moving.state().has_staged
            && let Some(root) = root
        {
            locks.lock_on_server(&mut production.db).await?;
            recovery::recover(moving, &mut production, &root).await?;
        }
        Ok(())
    }
}
