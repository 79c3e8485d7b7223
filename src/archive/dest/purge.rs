//! The dest of a purge, which keeps nothing.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;

use super::{Attempt, Dest, TableLocks};
use crate::archive::batch::{Deletion, Moving, Problem, Receiver, Stages, Verified};
use crate::archive::plan::{Fixed, Inspection, inspect_tables};
use crate::archive::{End, Family, Request};
use crate::db::Db;
use crate::model::Direction;
use crate::store::Home;

pub struct NoDest;

#[async_trait]
impl Dest for NoDest {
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
        ensure!(request.direction == Direction::Purge, "the move has no dest");
        request.files.check_unused()?;
        inspect_tables(home, production, None, request, fixed).await
    }

    async fn adopt(&mut self, _: &Request, _: &Inspection) -> Result<bool> {
        bail!("a purge has no archive to adopt")
    }

    async fn open(self: Box<Self>, attempt: Attempt, mut production: End) -> Result<Stages> {
        production.layouts = attempt.production_layouts();
        attempt.emptying(production, Arc::new(*self), None).await
    }

    async fn tidy(self: Box<Self>, _: &Moving, _: &TableLocks, _: End) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl Receiver for NoDest {
    async fn copy(&self, _: &Moving, families: Vec<Family>) -> Result<Verified> {
        Ok(Verified::for_purge(families))
    }

    async fn after_delete(&self, _: &Moving, _: &mut End, _: &Deletion<'_>) -> Result<Vec<Problem>> {
        Ok(Vec::new())
    }
}
