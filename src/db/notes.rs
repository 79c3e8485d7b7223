//! What an archive knows of itself. The notes are rows of the marker table, under names that start with a slash, so an
//! account that could write an archive needs no further grant for them.

use foldhash::HashMap;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Db, DbError, DbResult, Failure, Key, Lock, MARKER_COLUMNS, Marker, Slot, TableName};
use crate::model::{Period, Syntax, fingerprint};

/// This many characters of four bytes fit one of the table's columns.
const COLUMN_CHARACTERS: usize = 16_000;
/// A longer key is hashed. A shorter one is spelled out, so that a batch's notes lie together.
const LONGEST_SPELLED_KEY: usize = 100;

#[derive(Debug, Clone, Copy)]
pub enum Topic {
    /// Whose archive it is.
    Source,
    /// The source's columns and children.
    Shape,
    /// Changes whenever stowdeck takes rows out.
    Removal,
    /// Stands under a source's name, once `keep_source` has copied it to any table here.
    Copied,
    /// What its rows must add up to. A run's second writer has one of its own, so that neither waits for the other.
    Checksum,
    SecondChecksum,
    LegalHold,
    /// Where rows of a child have gone without their parents.
    MovedOn,
    /// When a run found the table dropped or emptied, until that is accepted.
    Loss,
}

impl Topic {
    fn name(self) -> &'static str {
        match self {
            Self::Source => "source",
            Self::Shape => "shape",
            Self::Removal => "removal",
            Self::Copied => "copied",
            Self::Checksum => "checksum",
            Self::SecondChecksum => "second checksum",
            Self::LegalHold => "legal hold",
            Self::MovedOn => "moved on",
            Self::Loss => "loss",
        }
    }
}

/// What is known of a copy that did not simply replace its row. Most copies have no note.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CopyNote {
    /// stowdeck did not delete its row, so bringing it back would undo what the application has done since.
    Spare,
    /// stowdeck wrote it, and the source may or may not have given the row up.
    InDoubt,
}

impl CopyNote {
    fn name(self) -> &'static str {
        match self {
            Self::Spare => "spare",
            Self::InDoubt => "in_doubt",
        }
    }
}

impl Slot {
    pub fn on(&self, topic: Topic) -> Self {
        Self { table: self.table.clone(), name: format!("/{}/{}", topic.name(), self.name) }
    }

    /// The name that the notes on every table beside `archive` stand under.
    pub fn of_all(archive: &TableName, topic: Topic) -> Self {
        Self { table: Marker::table_beside(archive), name: format!("/{}", topic.name()) }
    }

    /// One entry of the ledger beside `archive`, or with `None` the name that they all stand under.
    pub fn in_ledger(archive: &TableName, id: Option<&str>) -> Self {
        Self {
            table: Marker::table_beside(archive),
            name: id.map_or("/ledger".to_owned(), |id| format!("/ledger/{id}")),
        }
    }

    fn copies(&self) -> String {
        format!("/copy/{}", fingerprint(&self.name))
    }
}

fn copy_name(copies: &str, key: &Key) -> String {
    let spelled = hex::encode(key.bytes());
    match key.bytes().len() {
        ..=LONGEST_SPELLED_KEY => format!("{copies}/{spelled}"),
        _ => format!("{copies}/x{}", fingerprint(&spelled)),
    }
}

impl Db {
    /// The databases, or PostgreSQL's schemas, in which the catalog shows this account a marker table.
    pub async fn databases_with_notes(&mut self, near: &TableName) -> DbResult<Vec<String>> {
        let dialect = self.engine.dialect();
        let name = dialect.text(&Marker::table_beside(near).table);
        let sql = match dialect.syntax() {
            Syntax::MySql { .. } => format!("SELECT table_schema FROM information_schema.tables WHERE table_name = {name}"),
            Syntax::Postgres => format!(
                "SELECT nspname::text FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
                 WHERE relname = {name} AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')"
            ),
            Syntax::Sqlite => return Ok(vec![near.database.clone()]),
        };
        Ok(self.texts(sql).await?.concat())
    }

    /// Whether there is a marker table beside `name` that this account may read.
    pub async fn has_notes_beside(&mut self, name: &TableName) -> DbResult<bool> {
        // There a statement that fails would end the transaction.
        if self.engine.dialect().syntax() == Syntax::Postgres {
            return Ok(self.databases_with_notes(name).await?.contains(&name.database));
        }
        let table = self.engine.dialect().table(&Marker::table_beside(name));
        match self.execute(format!("SELECT 1 FROM {table} WHERE 1 = 0")).await {
            Err(error) if matches!(error.failure, Failure::Lost | Failure::Busy) => Err(error),
            read => Ok(read.is_ok()),
        }
    }

    pub async fn note<T: DeserializeOwned>(&mut self, slot: &Slot) -> DbResult<Option<T>> {
        let Some(Marker { home_id, home, run, journal, epoch, token }) = self.marker(slot, Lock::None).await? else {
            return Ok(None);
        };
        serde_json::from_str(&[home_id, home, run, journal, epoch, token].concat()).map_err(|_| {
            let cause = format!("the row {} of {} is damaged, or from a newer stowdeck", slot.name, slot.table);
            DbError::new(Failure::Other, cause)
        })
    }

    /// The notes whose names go on from the slot's with a slash, as those of its shards do.
    pub async fn notes_under<T: DeserializeOwned>(&mut self, slot: &Slot) -> DbResult<Vec<T>> {
        Ok(self.named_notes_under(slot).await?.into_iter().map(|(_, note)| note).collect())
    }

    /// Each with what its name has after that slash.
    pub async fn named_notes_under<T: DeserializeOwned>(&mut self, slot: &Slot) -> DbResult<Vec<(String, T)>> {
        let sql =
            format!("SELECT archive_table, {} FROM {}", MARKER_COLUMNS.join(", "), self.rows_under(slot, &slot.name));
        let damaged =
            |_| DbError::new(Failure::Other, format!("a row under {} in {} is damaged", slot.name, slot.table));
        let named = |row: &Vec<String>| {
            let rest = row[0].get(slot.name.len() + 1..).unwrap_or_default().to_owned();
            Ok((rest, serde_json::from_str(&row[1..].concat()).map_err(damaged)?))
        };
        self.texts(sql).await?.iter().map(named).collect()
    }

    /// The note in `slot`, and those of its shards.
    pub async fn notes_of_all_shards<T: DeserializeOwned>(&mut self, slot: &Slot) -> DbResult<Vec<T>> {
        let mut notes = self.notes_under(slot).await?;
        notes.extend(self.note(slot).await?);
        Ok(notes)
    }

    /// The periods of `base` whose names have a note on their shape.
    pub async fn noted_periods(&mut self, base: &TableName) -> DbResult<Vec<Period>> {
        if !self.has_notes_beside(base).await? {
            return Ok(Vec::new());
        }
        let (dialect, slot) = (self.engine.dialect(), Slot::of(base, None).on(Topic::Shape));
        // ':' is the character after '9'.
        let [low, high] = ["_0", "_:"].map(|end| dialect.text(&format!("{}{end}", slot.name)));
        let from = dialect.table(&slot.table);
        let sql = format!(
            "SELECT archive_table FROM {from} WHERE archive_table > {low} AND archive_table < {high} ORDER BY 1"
        );
        let period = |name: &String| {
            let suffix = name.strip_prefix(&slot.name)?.split('/').next()?;
            let table = format!("{}{suffix}", base.table);
            Period::of_table(&table).filter(|(own, _)| *own == base.table).map(|(_, period)| period)
        };
        let mut periods = Vec::from_iter(self.texts(sql).await?.concat().iter().filter_map(period));
        periods.dedup();
        Ok(periods)
    }

    /// The note in `slot`, or else that of one of its shards.
    pub async fn note_of_any_shard<T: DeserializeOwned>(&mut self, slot: &Slot) -> DbResult<Option<T>> {
        let sql = format!("SELECT archive_table FROM {} LIMIT 1", self.rows_under(slot, &slot.name));
        let name = self.texts(sql).await?.concat().pop().unwrap_or_else(|| slot.name.clone());
        self.note(&Slot { name, table: slot.table.clone() }).await
    }

    /// Inside a transaction.
    pub async fn put_note(&mut self, slot: &Slot, note: &(impl Serialize + Sync)) -> DbResult<()> {
        let json = serde_json::to_string(note).map_err(|error| DbError::new(Failure::Other, error.to_string()))?;
        let mut characters = json.chars();
        let [home_id, home, run, journal, epoch] =
            [(); 5].map(|()| characters.by_ref().take(COLUMN_CHARACTERS).collect());
        self.remove_marker(slot, None).await?;
        self.add_marker(slot, &Marker { home_id, home, run, journal, epoch, token: characters.collect() }).await
    }

    /// `TABLE WHERE …` for the names that go on from `stem` with a slash.
    fn rows_under(&self, slot: &Slot, stem: &str) -> String {
        let dialect = self.engine.dialect();
        // '0' is the character after '/'.
        let [low, high] = ['/', '0'].map(|end| dialect.text(&format!("{stem}{end}")));
        format!("{} WHERE archive_table > {low} AND archive_table < {high}", dialect.table(&slot.table))
    }

    /// A condition for each statement's worth of `keys`.
    fn copy_notes_under(&self, slot: &Slot, keys: &[&Key]) -> Vec<String> {
        let dialect = self.engine.dialect();
        let copies = slot.copies();
        let rows = |keys: &[&Key]| {
            let names: Vec<String> = keys.iter().map(|key| dialect.text(&copy_name(&copies, key))).collect();
            format!("archive_table IN ({})", names.join(","))
        };
        keys.chunks(dialect.terms_per_statement()).map(rows).collect()
    }

    pub async fn has_copy_notes(&mut self, slot: &Slot) -> DbResult<bool> {
        Ok(!self.texts(format!("SELECT 1 FROM {} LIMIT 1", self.rows_under(slot, &slot.copies()))).await?.is_empty())
    }

    pub async fn copy_notes<'k>(&mut self, slot: &Slot, keys: &[&'k Key]) -> DbResult<HashMap<&'k Key, CopyNote>> {
        let mut found = HashMap::default();
        let (copies, table) = (slot.copies(), self.engine.dialect().table(&slot.table));
        for condition in self.copy_notes_under(slot, keys) {
            for row in self.texts(format!("SELECT archive_table, token FROM {table} WHERE {condition}")).await? {
                let note = if row[1] == CopyNote::Spare.name() { CopyNote::Spare } else { CopyNote::InDoubt };
                found.insert(row[0].clone(), note);
            }
        }
        Ok(keys.iter().filter_map(|key| Some((*key, *found.get(&copy_name(&copies, key))?))).collect())
    }

    /// Inside a transaction. With `None`, the copies become ordinary ones.
    pub async fn set_copy_notes(&mut self, slot: &Slot, keys: &[&Key], note: Option<CopyNote>) -> DbResult<()> {
        let dialect = self.engine.dialect();
        for condition in self.copy_notes_under(slot, keys) {
            self.execute(dialect.delete_notes(&slot.table, &condition)).await?;
        }
        let Some(note) = note else { return Ok(()) };
        let copies = slot.copies();
        let table = dialect.table(&slot.table);
        let columns = MARKER_COLUMNS.join(", ");
        let mut names: Vec<String> = keys.iter().map(|key| copy_name(&copies, key)).collect();
        names.sort_unstable();
        names.dedup();
        for names in names.chunks(dialect.terms_per_statement()) {
            let row = |name: &String| format!("({},'','','','','','{}')", dialect.text(name), note.name());
            let rows: Vec<String> = names.iter().map(row).collect();
            self.execute(format!("INSERT INTO {table} (archive_table, {columns}) VALUES {}", rows.join(","))).await?;
        }
        Ok(())
    }

    pub async fn forget_copy_notes(&mut self, slot: &Slot) -> DbResult<()> {
        self.execute(format!("DELETE FROM {}", self.rows_under(slot, &slot.copies()))).await.map(drop)
    }

    /// For a table that has been dropped.
    pub async fn forget_notes_on(&mut self, name: &TableName) -> DbResult<()> {
        if !self.has_notes_beside(name).await? {
            return Ok(());
        }
        let slot = Slot::of(name, None);
        for topic in [Topic::Source, Topic::Removal, Topic::MovedOn] {
            self.remove_marker(&slot.on(topic), None).await?;
        }
        for topic in [Topic::Shape, Topic::Checksum, Topic::SecondChecksum, Topic::Loss] {
            self.forget_notes_of_all_shards(&slot.on(topic)).await?;
        }
        self.forget_copy_notes(&slot).await
    }

    pub async fn forget_notes_of_all_shards(&mut self, slot: &Slot) -> DbResult<()> {
        self.remove_marker(slot, None).await?;
        self.execute(format!("DELETE FROM {}", self.rows_under(slot, &slot.name))).await.map(drop)
    }
}
