//! Builds the pipeline's stages, in the parts that every dest shares.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::Result;

use super::mount;
use crate::archive::End;
use crate::archive::batch::aside::{self, AsideSettler};
use crate::archive::batch::{
    Backlog, Doubts, Moving, Reader, Receiver, Settler, Stages, Supply, TableSettler, TableSupply,
};
use crate::archive::plan::{Inspection, prepare_for_filter};
use crate::archive::throttle::{OtherPrimaries, OwnWrites, Throttle};
use crate::db::{Db, DbError, Failure, Layout, Options, tables_of};
use crate::model::{Address, Direction};

/// One try at a move that has passed its checks, with production's tables locked.
pub struct Attempt {
    pub moving: Arc<Moving>,
    pub inspection: Inspection,
    pub reader: Options,
    /// For a second connection to the dest, where the move may have one.
    pub second_writer: Option<Options>,
}

impl Attempt {
    /// Only the ends' own connections can change anything, so no other needs a tag to be ended by.
    fn untagged(&self) -> Options {
        Options { tag: None, ..self.reader.clone() }
    }

    pub fn production_layouts(&self) -> Vec<Layout> {
        let direction = self.moving.request.direction;
        self.inspection.members.iter().map(|member| member.layout(member.holder(), direction)).collect()
    }

    /// Notes which columns the run's moved keys are made from, since the table's key may change before it is undone.
    pub fn note_key(&self) -> Result<()> {
        let Moving { work, request, .. } = &*self.moving;
        if request.direction != Direction::Archive {
            return Ok(());
        }
        let files = work.store.home.run(work.run).of_shard(work.shard.as_ref());
        files.add_key_recipe(request.selection.period, work.step, &self.inspection.table_pairs(request)[0])
    }

    /// Has each copy wait for the replicas of `to`, the side that takes the rows.
    pub fn await_replicas(&self, to: &mut End) {
        to.await_replicas(&self.moving.request, &self.inspection.replicas, &self.reader);
    }

    /// Gives `supply` a connection of its own to the server of `beside`, which is at `address`.
    pub async fn reader(&self, address: &Address, beside: &mut End, supply: Box<dyn Supply>) -> Result<Reader> {
        let Self { moving, inspection, .. } = self;
        let home = &moving.work.store.home;
        let request = &moving.request;
        moving.is_cautious.store(!inspection.replicas.of_production.unmeasured.is_empty(), Ordering::Relaxed);
        inspection.replicas.of_production.remember(&moving.work.store).await?;
        inspection.replicas.of_dest.remember(&moving.work.store).await?;
        mount::remember(home, request)?;
        let mut db = Db::connect(address, &self.reader).await?;
        if matches!(address, Address::Postgres(server) if !server.other_hosts.is_empty())
            && db.server().identity != beside.db.server().identity
        {
            return Err(DbError::new(Failure::Lost, format!("{} has led to two servers", db.server().name)).into());
        }
        db.suit(beside.db.server(), tables_of(&beside.layouts)).await?;
        prepare_for_filter(&mut db, beside.db.server(), &beside.layouts[0].table, request).await?;
        moving.work.meter.counters().has_dest = true;
        moving.work.meter.counters().threads = [&beside.db, &db].into_iter().filter_map(Db::thread).collect();
        let database = &inspection.members[0].production.name.database;
        let throttle = Throttle::new(request, &inspection.replicas.of_production, database, &self.reader);
        Ok(Reader::new(db, supply, throttle, moving.state().taken))
    }

    /// The stages that move rows out of the tables of `from`.
    pub async fn emptying(&self, mut from: End, to: Arc<dyn Receiver>, doubts: Option<Doubts>) -> Result<Stages> {
        let request = &self.moving.request;
        let address = if request.is_restore() { request.archive.as_ref() } else { None }.unwrap_or(&request.production);
        let root = &self.inspection.members[0];
        if root.aside.is_some() {
            let cursor = aside::cursor(&self.moving);
            self.moving.state().cursor = cursor;
        }
        from.db.engine.prepare_to_delete(&mut from.layouts).await?;
        from.legal_holds = self.inspection.legal_holds.clone();
        if matches!(request.direction, Direction::Archive | Direction::Purge) && root.aside.is_none() {
            let tables = Vec::from_iter(from.layouts.iter().map(Layout::name));
            from.other_primaries = OtherPrimaries::of(&mut from.db, address, &tables).await?;
            from.own_writes = OwnWrites::on(request, &self.inspection.replicas.of_production);
        }
        let supply = TableSupply::new(&self.moving, &mut from, &self.inspection, doubts, &self.untagged()).await?;
        let reader = self.reader(address, &mut from, Box::new(supply)).await?;
        let settler: Box<dyn Settler> = match root.aside {
            Some(_) => Box::new(AsideSettler { from, live: root.layout(&root.production, request.direction) }),
            None => Box::new(TableSettler {
                from,
                filter: self.inspection.filter.clone(),
                asked_who_blocks: None,
                backlog: Backlog::default(),
            }),
        };
        Ok(Stages { reader, receivers: vec![to], settler })
    }
}
