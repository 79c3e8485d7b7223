//! The row beside an archive table that names the one mover allowed to change it.

use super::Db;
use super::engine::Lock;
use super::error::DbResult;
use super::table::TableName;

const MARKER_TABLE: &str = "_stowdeck_movers";
pub(super) const MARKER_COLUMNS: [&str; 6] = ["home_id", "home", "run", "journal", "epoch", "token"];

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

impl Db {
    fn marker_row(&self, archive: &TableName) -> String {
        let dialect = self.engine.dialect();
        format!(
            "{} WHERE archive_table = {}",
            dialect.table(&Marker::table_beside(archive)),
            dialect.text(&archive.table)
        )
    }

    pub fn marker_table_ddl(&self, archive: &TableName) -> String {
        self.engine.dialect().create_marker_table(&Marker::table_beside(archive))
    }

    pub async fn marker(&mut self, archive: &TableName, lock: Lock) -> DbResult<Option<Marker>> {
        let sql = format!(
            "SELECT {} FROM {}{}",
            MARKER_COLUMNS.join(", "),
            self.marker_row(archive),
            self.engine.dialect().lock(lock)
        );
        let row = self.texts(sql).await?.pop().and_then(|row| <[String; 6]>::try_from(row).ok());
        Ok(row.map(|[home_id, home, run, journal, epoch, token]| Marker { home_id, home, run, journal, epoch, token }))
    }

    /// A plain INSERT, so that of two homes that both found no marker, one fails.
    pub async fn add_marker(&mut self, archive: &TableName, marker: &Marker) -> DbResult<()> {
        let dialect = self.engine.dialect();
        let values =
            [&archive.table, &marker.home_id, &marker.home, &marker.run, &marker.journal, &marker.epoch, &marker.token]
                .map(|value| dialect.text(value));
        let table = dialect.table(&Marker::table_beside(archive));
        self.execute(format!(
            "INSERT INTO {table} (archive_table, {}) VALUES ({})",
            MARKER_COLUMNS.join(", "),
            values.join(", ")
        ))
        .await
        .map(drop)
    }

    pub async fn remove_marker(&mut self, archive: &TableName, token: &str) -> DbResult<()> {
        self.execute(format!(
            "DELETE FROM {} AND token = {}",
            self.marker_row(archive),
            self.engine.dialect().text(token)
        ))
        .await
        .map(drop)
    }
}
