//! What an archive table's rows must add up to. It is a note beside the table, and changes in the same transaction as
//! the rows, so no crash can part the two.

mod sketch;

use serde::{Deserialize, Serialize};

use crate::db::{Column, Db, DbResult, Dialect, Field, Key, Kind, Layout, Lock, Row, Table, Topic};

pub use sketch::{Sketch, hash};

const BETWEEN_KEY_VALUES: u8 = 0x1f;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SummedColumn {
    pub name: String,
    /// By this it is found again once it has been renamed.
    ordinal: usize,
    declared: String,
    charset: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Checksum {
    /// Empty until `verify` has taken a baseline. Columns that are added later wait for the next one.
    pub columns: Vec<SummedColumn>,
    /// Places in `columns`.
    pub key: Vec<usize>,
    pub sum: Sketch,
    pub shard: Option<String>,
    /// Without columns, this changes with each run, so that a baseline is not taken across one.
    pub written_by: String,
}

impl Checksum {
    /// Of no rows yet. `names` that the table lacks are left out.
    pub fn over(table: &Table, names: &[String], key: &[String]) -> Self {
        let is_among = |names: &[String], column: &Column| names.iter().any(|name| table.column(name) == Some(column));
        let summed =
            table.columns.iter().enumerate().filter(|(_, column)| is_among(names, column) || is_among(key, column));
        let summed = summed.map(|(ordinal, Column { name, declared, charset, .. })| SummedColumn {
            name: name.clone(),
            ordinal,
            declared: declared.clone(),
            charset: charset.clone(),
        });
        let columns = Vec::from_iter(summed);
        let key =
            key.iter().filter_map(|name| columns.iter().position(|own| own.name.to_lowercase() == name.to_lowercase()));
        Self { key: key.collect(), columns, shard: table.shard.clone(), ..Self::default() }
    }

    pub fn is_kept(&self) -> bool {
        !self.columns.is_empty()
    }

    /// Its columns as the table has them now.
    pub fn fields(&self, table: &Table) -> Vec<Field> {
        let is_unclaimed = |column: &&Column| self.columns.iter().all(|own| table.column(&own.name) != Some(column));
        let field = |own: &SummedColumn| {
            let renamed =
                || table.columns.get(own.ordinal).filter(is_unclaimed).filter(|column| column.declared == own.declared);
            table
                .column(&own.name)
                .or_else(renamed)
                .map_or_else(|| Field { absent: true, ..Field::default() }, Field::of)
        };
        self.columns.iter().map(field).collect()
    }

    /// Those whose values may read otherwise than when they were summed.
    pub fn retyped(&self, table: &Table) -> Vec<&str> {
        let pairs = self.columns.iter().zip(self.fields(table)).filter(|(_, now)| !now.absent);
        let changed =
            pairs.filter(|(then, now)| (&then.declared, &then.charset) != (&now.column.declared, &now.column.charset));
        changed.map(|(then, _)| then.name.as_str()).collect()
    }

    /// `places` says where each of its columns is in the rows, if it is not NULL throughout.
    pub fn add<'r>(
        &mut self,
        dialect: &dyn Dialect,
        places: &[Option<usize>],
        rows: impl IntoIterator<Item = &'r Row>,
        times: i64,
    ) {
        let (mut cells, mut key, mut values) = (Vec::new(), Vec::new(), Vec::new());
        let is_in_order = places.iter().copied().eq((0..places.len()).map(Some));
        for row in rows {
            cells.clear();
            cells.extend(row.cells());
            let cell = |ordinal: usize| places[ordinal].and_then(|place| cells[place]);
            key.clear();
            for ordinal in &self.key {
                key.extend_from_slice(dialect.content(cell(*ordinal).unwrap_or_default()));
                key.push(BETWEEN_KEY_VALUES);
            }
            key.pop();
            // The sum spells values as a row does.
            if is_in_order && cells.len() == places.len() {
                self.sum.add_row(&key, row.bytes(), times);
                continue;
            }
            values.clear();
            for value in (0..places.len()).map(cell) {
                values.extend_from_slice(&value.map_or(u32::MAX, |value| value.len() as u32).to_le_bytes());
                values.extend_from_slice(value.unwrap_or_default());
            }
            self.sum.add_row(&key, &values, times);
        }
    }

    /// A key that [`Sketch::take_apart`] gave, which has at most its first 40 bytes.
    pub fn show_key(&self, key: &[u8]) -> String {
        let text = |value: &[u8]| match str::from_utf8(value) {
            Ok(text) if !text.contains(char::is_control) => text.to_owned(),
            _ => format!("0x{}", hex::encode(value)),
        };
        let values = key.splitn(self.key.len(), |byte| *byte == BETWEEN_KEY_VALUES);
        let pairs = self
            .key
            .iter()
            .zip(values)
            .map(|(ordinal, value)| format!("{}={}", self.columns[*ordinal].name, text(value)));
        Vec::from_iter(pairs).join(", ")
    }

    /// With what a second writer has added.
    pub async fn read(db: &mut Db, table: &Table) -> DbResult<Option<Self>> {
        let Some(mut checksum) = db.note::<Self>(&table.slot().on(Topic::Checksum)).await? else { return Ok(None) };
        let second: Option<Sketch> = db.note(&table.slot().on(Topic::SecondChecksum)).await?;
        second.iter().for_each(|second| checksum.sum.add(second, 1));
        Ok(Some(checksum))
    }

    /// Inside a transaction, beside which nothing writes to the table.
    pub async fn replace(&self, db: &mut Db, table: &Table) -> DbResult<()> {
        db.remove_marker(&table.slot().on(Topic::SecondChecksum), None).await?;
        db.put_note(&table.slot().on(Topic::Checksum), self).await
    }

    /// The same, ahead of writes that will not keep it up to date. The next `verify` takes a baseline.
    pub async fn give_up(db: &mut Db, table: &Table, written_by: String) -> DbResult<()> {
        Self { written_by, shard: table.shard.clone(), ..Self::default() }.replace(db, table).await
    }

    /// Adds the rows that the table has under `keys`. With no key, each key stands for one of some identical rows.
    async fn add_stored(&mut self, db: &mut Db, layout: &Layout, keys: &[&Key], times: i64) -> DbResult<()> {
        let mut layout = layout.keys_only();
        let places = Vec::from_iter((layout.fields.len()..).take(self.columns.len()).map(Some));
        layout.fields.extend(self.fields(&layout.table));
        let rows = match layout.is_keyless() {
            true => db.rows_meant(&layout, keys).await?,
            false => db.fetch(&layout, keys, Lock::None, None).await?.into_iter().map(|(_, row)| row).collect(),
        };
        self.add(&*db.engine.dialect(), &places, &rows, times);
        Ok(())
    }

    /// Where its columns are in rows that were written by `layout`, if those say all that the table now has.
    fn places_in(&self, layout: &Layout) -> Option<Vec<Option<usize>>> {
        let place = |own: Field| match layout
            .fields
            .iter()
            .position(|field| !field.absent && field.column.name == own.column.name)
        {
            Some(place) => {
                let field = &layout.fields[place];
                (field.is_written() && field.travels_in.is_none() && field.column.kind != Kind::Json)
                    .then_some(Some(place))
            }
            None => {
                (own.absent || own.column.nullable && !own.column.has_default && !own.column.generated).then_some(None)
            }
        };
        self.fields(&layout.table).into_iter().map(place).collect()
    }
}

/// Keeps the checksums of one connection's archive tables up to date, in that connection's transactions.
#[derive(Debug, Clone, Copy, Default)]
pub struct Summer {
    pub is_second_writer: bool,
    /// Every value fits its column, so rows need not be read again to know what was stored.
    pub stores_as_written: bool,
}

impl Summer {
    async fn open(self, db: &mut Db, table: &Table) -> DbResult<Option<Checksum>> {
        let mut checksum = db.note::<Checksum>(&table.slot().on(Topic::Checksum)).await?.filter(Checksum::is_kept);
        if let Some(checksum) = checksum.as_mut().filter(|_| self.is_second_writer) {
            checksum.sum = db.note(&table.slot().on(Topic::SecondChecksum)).await?.unwrap_or_default();
        }
        Ok(checksum)
    }

    async fn save(self, db: &mut Db, table: &Table, checksum: &Checksum) -> DbResult<()> {
        match self.is_second_writer {
            true => db.put_note(&table.slot().on(Topic::SecondChecksum), &checksum.sum).await,
            false => db.put_note(&table.slot().on(Topic::Checksum), checksum).await,
        }
    }

    pub async fn after_insert(self, db: &mut Db, layout: &Layout, rows: &[(&Key, &Row)]) -> DbResult<()> {
        let checksum = if rows.is_empty() { None } else { self.open(db, &layout.table).await? };
        let Some(mut checksum) = checksum else { return Ok(()) };
        match checksum.places_in(layout).filter(|_| self.stores_as_written) {
            Some(places) => checksum.add(&*db.engine.dialect(), &places, rows.iter().map(|(_, row)| *row), 1),
            None => checksum.add_stored(db, layout, &Vec::from_iter(rows.iter().map(|(key, _)| *key)), 1).await?,
        }
        self.save(db, &layout.table, &checksum).await
    }

    /// The rows are locked.
    pub async fn before_delete(self, db: &mut Db, layout: &Layout, keys: &[&Key]) -> DbResult<()> {
        let checksum = if keys.is_empty() { None } else { self.open(db, &layout.table).await? };
        let Some(mut checksum) = checksum else { return Ok(()) };
        checksum.add_stored(db, layout, keys, -1).await?;
        self.save(db, &layout.table, &checksum).await
    }
}
