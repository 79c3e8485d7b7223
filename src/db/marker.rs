//! The row beside an archive table that names the one mover allowed to change it.

use super::{Db, DbResult, Lock, Table, TableName};
use crate::model::fingerprint;

const MARKER_TABLE: &str = "_stowdeck_movers";
pub const MARKER_COLUMNS: [&str; 6] = ["home_id", "home", "run", "journal", "epoch", "token"];

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Marker {
    pub home_id: String,
    /// Host and folder, for people.
    pub home: String,
    pub run: String,
    pub journal: String,
    /// Ties the marker to the journal's present entries, and not to those of a copy or a backup of it.
    pub epoch: String,
    /// New for each connection, so that a write from a dead one cannot land late.
    pub token: String,
}

impl Marker {
    pub fn table_beside(archive: &TableName) -> TableName {
        archive.beside(MARKER_TABLE)
    }
}

/// Which row of which marker table.
#[derive(Debug, Clone)]
pub struct Slot {
    pub(super) table: TableName,
    pub(super) name: String,
}

impl Slot {
    /// The shards of a shared archive have one each.
    pub fn of(archive: &TableName, shard: Option<&str>) -> Self {
        let suffix = shard.map(|shard| format!("/{}", fingerprint(shard))).unwrap_or_default();
        Self { table: Marker::table_beside(archive), name: format!("{}{suffix}", archive.table) }
    }

    /// A second row, rewritten after each batch, by which a replica shows how far it has come.
    pub fn stamp(&self) -> Self {
        Self { table: self.table.clone(), name: format!("/stamp/{}", self.name) }
    }
}

impl Table {
    pub fn slot(&self) -> Slot {
        Slot::of(&self.name, self.shard.as_deref())
    }
}

impl Db {
    fn marker_row(&self, slot: &Slot) -> String {
        let dialect = self.engine.dialect();
        format!("{} WHERE archive_table = {}", dialect.table(&slot.table), dialect.text(&slot.name))
    }

    pub fn marker_table_ddl(&self, archive: &TableName) -> String {
        self.engine.dialect().create_marker_table(&Marker::table_beside(archive))
    }

    async fn markers(&mut self, from: String) -> DbResult<Vec<Marker>> {
        let rows = self.texts(format!("SELECT {} FROM {from}", MARKER_COLUMNS.join(", "))).await?;
        let rows = rows.into_iter().filter_map(|row| <[String; 6]>::try_from(row).ok());
        Ok(rows
            .map(|[home_id, home, run, journal, epoch, token]| Marker { home_id, home, run, journal, epoch, token })
            .collect())
    }

    pub async fn marker(&mut self, slot: &Slot, lock: Lock) -> DbResult<Option<Marker>> {
        Ok(self.markers(self.marker_row(slot) + self.engine.dialect().lock(lock)).await?.pop())
    }

    /// The table's own marker, and those of all its shards.
    pub async fn markers_on(&mut self, archive: &TableName) -> DbResult<Vec<Marker>> {
        // '0' is the character after '/'.
        let [low, high] = ['/', '0'].map(|end| self.engine.dialect().text(&format!("{}{end}", archive.table)));
        let own = self.marker_row(&Slot::of(archive, None));
        self.markers(format!("{own} OR (archive_table > {low} AND archive_table < {high})")).await
    }

    /// A plain INSERT, so that of two homes that both found no marker, one fails.
    pub async fn add_marker(&mut self, slot: &Slot, marker: &Marker) -> DbResult<()> {
        let dialect = self.engine.dialect();
        let values =
            [&slot.name, &marker.home_id, &marker.home, &marker.run, &marker.journal, &marker.epoch, &marker.token]
                .map(|value| dialect.text(value));
        let table = dialect.table(&slot.table);
        let columns = MARKER_COLUMNS.join(", ");
        let sql = format!("INSERT INTO {table} (archive_table, {columns}) VALUES ({})", values.join(", "));
        self.execute(sql).await.map(drop)
    }

    /// With a token, only if the marker still has it.
    pub async fn remove_marker(&mut self, slot: &Slot, token: Option<&str>) -> DbResult<()> {
        let ours = token.map(|token| format!(" AND token = {}", self.engine.dialect().text(token)));
        self.execute(format!("DELETE FROM {}{}", self.marker_row(slot), ours.unwrap_or_default())).await.map(drop)
    }
}
