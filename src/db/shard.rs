//! An archive table that several shards share. Its key starts with the shard's name, and each shard sees it as a
//! table of its own, without that column.

use super::{Column, Dialect, IndexPart, Kind, SHARD_COLUMN, Table};

fn shard_column() -> Column {
    Column {
        name: SHARD_COLUMN.to_owned(),
        kind: Kind::Text,
        declared: "varchar(100)".to_owned(),
        charset: Some("utf8mb4".to_owned()),
        collation: Some("utf8mb4_bin".to_owned()),
        room: [100.0, 400.0, 0.0],
        ..Column::default()
    }
}

fn is_shard(name: &str) -> bool {
    name.eq_ignore_ascii_case(SHARD_COLUMN)
}

impl Table {
    /// The shape that a shared archive of this table has.
    pub fn with_shard_column(&self) -> Self {
        let mut merged = self.clone();
        merged.columns.insert(0, shard_column());
        for index in &mut merged.indexes {
            index.parts.insert(0, IndexPart { column: SHARD_COLUMN.to_owned(), ..IndexPart::default() });
        }
        merged
    }

    /// The rows of one shard, or why this table cannot keep shards apart.
    pub fn seen_by(mut self, shard: &str, dialect: &dyn Dialect) -> Result<Self, String> {
        let in_key = self.key().is_none_or(|key| key.parts.iter().any(|part| is_shard(&part.column)));
        let (Some(column), true) = (self.column(SHARD_COLUMN), in_key) else {
            return Err(format!("has no column {SHARD_COLUMN} in its key, so it cannot keep shards apart"));
        };
        let wanted = shard_column();
        if !dialect.fits(&wanted, column) || !dialect.tells_apart(&wanted, column) {
            return Err(format!(
                "could take two shards' names for one; make {SHARD_COLUMN} varchar(100) with a binary collation"
            ));
        }
        self.columns.retain(|column| !is_shard(&column.name));
        self.indexes.iter_mut().for_each(|index| index.parts.retain(|part| !is_shard(&part.column)));
        self.indexes.retain(|index| !index.parts.is_empty());
        Ok(Self { shard: Some(shard.to_owned()), ..self })
    }

    /// A condition, starting with AND, that keeps a statement to this shard's rows. Empty for any other table.
    pub fn scope(&self, dialect: &dyn Dialect, alias: &str) -> String {
        let own = |shard: &String| format!(" AND {alias}{} = {}", dialect.quote(SHARD_COLUMN), dialect.text(shard));
        self.shard.as_ref().map(own).unwrap_or_default()
    }

    /// What an INSERT's column list and each of its rows start with.
    pub(super) fn insert_prefixes(&self, dialect: &dyn Dialect) -> [String; 2] {
        let own = |shard: &String| [dialect.quote(SHARD_COLUMN), dialect.text(shard)].map(|text| text + ",");
        self.shard.as_ref().map(own).unwrap_or_default()
    }
}
