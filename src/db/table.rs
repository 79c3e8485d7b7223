//! A table as its server's catalog describes it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::{Period, backticked, fingerprint};

pub const SHARD_COLUMN: &str = "_shard";

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub database: String,
    pub table: String,
}

impl TableName {
    /// Reads `table` or `database.table`. Either part may be in backticks, as a name with a dot must be.
    pub fn parse(text: &str, default_database: Option<&str>) -> Option<Self> {
        let unquoted = |part: &str| match part.strip_prefix('`').and_then(|part| part.strip_suffix('`')) {
            Some(inner) => inner.replace("``", "`"),
            None => part.to_owned(),
        };
        let outside_quotes = |at: &usize| !text.starts_with('`') || text[..*at].matches('`').count().is_multiple_of(2);
        Some(match text.match_indices('.').map(|(at, _)| at).find(outside_quotes) {
            Some(dot) => Self { database: unquoted(&text[..dot]), table: unquoted(&text[dot + 1..]) },
            None => Self { database: default_database?.to_owned(), table: unquoted(text) },
        })
    }

    pub fn beside(&self, table: &str) -> Self {
        Self { database: self.database.clone(), table: table.to_owned() }
    }
}

impl fmt::Display for TableName {
    /// In the form that [`TableName::parse`] reads.
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.database.contains(['.', '`']) || self.table.contains(['.', '`']) {
            return write!(out, "{}.{}", backticked(&self.database), backticked(&self.table));
        }
        write!(out, "{}.{}", self.database, self.table)
    }
}

/// How a column's values are read, written and compared.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Integer,
    Decimal,
    Float,
    /// A date, with or without a time, in no zone.
    Date,
    /// An instant.
    Timestamp,
    Time,
    Text,
    /// Text that sorts by its ordinal in a list: ENUM and SET.
    Choice,
    /// Text that the server parses and prints anew.
    Json,
    Binary,
    /// Each value carries its own type, as in SQLite.
    #[default]
    Dynamic,
}

impl Kind {
    /// Whether values can travel between columns of the two kinds at all.
    pub fn is_akin_to(self, other: Self) -> bool {
        let family = |kind: Self| match kind {
            Self::Decimal => Self::Integer,
            Self::Choice | Self::Json | Self::Binary => Self::Text,
            other => other,
        };
        family(self) == family(other) || self == Self::Dynamic || other == Self::Dynamic
    }
}

/// A part of a composite type, numbered as a column is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Attribute {
    pub number: u64,
    pub name: String,
}

/// A label of a PostgreSQL enum. A rename keeps both ids.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Label {
    /// With the database's own identity, since a dump that is loaded elsewhere can give the same ids to other labels.
    pub enum_id: String,
    pub id: u64,
    pub name: String,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Column {
    pub name: String,
    pub kind: Kind,
    /// As the server spells it, such as `varchar(20)`.
    pub declared: String,
    pub charset: Option<String>,
    pub collation: Option<String>,
    /// The character set of the text that an archive's binary column holds.
    pub bytes_of: Option<String>,
    /// What orders its text, where `collation` says only what is equal.
    pub sort_order: Option<String>,
    pub nullable: bool,
    pub generated: bool,
    pub auto_increment: bool,
    /// Stays the same through a rename, where the server numbers its columns for good. The table's own number is above
    /// the low 16 bits.
    pub number: Option<u64>,
    /// Of its composite type, and of any within that. Its text has them by their order alone.
    pub attributes: Vec<Attribute>,
    /// Of its enum, or of any within its type.
    pub labels: Vec<Label>,
    /// Its type, or one within that, prints less than it stores.
    pub prints_short: bool,
    pub has_default: bool,
    /// The value that the server gave old rows when the column was added, if it is a constant.
    pub backfill: Option<String>,
    /// Measures of what it can hold, such as the largest value, the smallest and the decimals. More is roomier.
    pub room: [f64; 3],
}

impl Column {
    /// The name of one of the attributes that its type had `then`, and no longer has in that place.
    pub fn lost_attribute<'a>(&self, then: &'a [Attribute]) -> Option<&'a str> {
        let is_kept = |(ordinal, old): &(usize, &Attribute)| {
            // A type that was rebuilt has numbered its attributes anew.
            match self.attributes.iter().any(|own| own.number >> 16 == old.number >> 16) {
                true => self.attributes.iter().any(|own| own.number == old.number),
                false => self.attributes.get(*ordinal).is_some_and(|own| own.name == old.name),
            }
        };
        let lost = then.iter().enumerate().find(|old| !self.attributes.is_empty() && !is_kept(old));
        lost.map(|(_, old)| old.name.as_str())
    }

    /// Whether an INSERT that leaves it out would fail.
    pub fn needs_value(&self) -> bool {
        !(self.nullable || self.has_default || self.auto_increment || self.generated)
    }

    /// Whether this column, which archived rows lack, would give its default to those that had NULL in `former`.
    pub fn may_fill_nulls_of(&self, former: &Self) -> bool {
        self.nullable && self.has_default && !self.generated && former.nullable && self.kind.is_akin_to(former.kind)
    }

    /// Equal for two types whose values travel as the same bytes.
    pub fn spelling(&self) -> String {
        let is_unpadded = self.declared.contains("var") || self.declared.ends_with("text");
        match self.kind {
            Kind::Integer | Kind::Dynamic => String::new(),
            Kind::Decimal if self.declared.contains('(') => String::new(),
            _ if is_unpadded || self.charset.is_some() => self.charset.clone().unwrap_or_default(),
            _ if self.is_date() && self.declared != "date" => format!("{:?}", self.kind),
            _ => self.declared.clone(),
        }
    }

    /// Whether two values that differ only in case are the same key.
    pub fn ignores_case(&self) -> bool {
        let collation = self.collation.as_deref().unwrap_or_default().to_lowercase();
        collation.ends_with("_ci") || collation == "nocase" || self.declared.ends_with("citext")
    }

    /// Why MySQL or MariaDB would read `filter` otherwise on a copy of this column's values, with the remedy.
    pub fn quirk_in(&self, filter: &crate::model::Expression) -> Option<String> {
        let name = &self.name;
        // MariaDB's JSON is such text, with a check that no copy has.
        let may_be_json =
            self.kind == Kind::Json || self.declared == "longtext" && self.collation.as_deref() == Some("utf8mb4_bin");
        if self.kind == Kind::Date && !self.nullable && filter.tests_for_null(name) {
            return Some(format!(
                "{name} IS NULL finds zero dates in the source, and not in the archive; write {name} = 0"
            ));
        }
        (may_be_json && filter.nests_in_json(name)).then(|| {
            format!("{name} may be JSON in the source, and is text in the archive; write JSON_EXTRACT({name}, '$')")
        })
    }

    pub fn is_odd_date(&self, value: &[u8]) -> bool {
        self.is_date() && crate::model::odd_date(value).is_some()
    }

    pub fn is_date(&self) -> bool {
        let declared = self.declared.to_lowercase();
        matches!(self.kind, Kind::Date | Kind::Timestamp)
            || (self.kind == Kind::Dynamic && (declared.contains("date") || declared.contains("timestamp")))
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct IndexPart {
    pub column: String,
    /// Only this much of the value is indexed.
    pub prefix: Option<u32>,
    pub descending: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Index {
    /// Empty for SQLite's rowid, which has no name.
    pub name: String,
    pub primary: bool,
    pub unique: bool,
    pub parts: Vec<IndexPart>,
}

impl Index {
    pub fn columns(&self) -> Vec<String> {
        self.parts.iter().map(|part| part.column.clone()).collect()
    }

    /// Whether its first columns are `names`, in any order.
    pub fn starts_with(&self, names: &[String]) -> bool {
        let leading = self.parts.get(..names.len()).unwrap_or_default();
        !leading.is_empty() && leading.iter().all(|part| names.iter().any(|name| same_name(name, &part.column)))
    }
}

impl fmt::Display for Index {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} ({})", if self.primary { "PRIMARY" } else { &self.name }, self.columns().join(", "))
    }
}

/// Names the heir that each row of a PostgreSQL table is in.
pub const HEIR_COLUMN: &str = "_stowdeck_heir";

fn same_name(a: &str, b: &str) -> bool {
    a == b || a.to_lowercase() == b.to_lowercase()
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Table {
    pub name: TableName,
    pub columns: Vec<Column>,
    /// The primary key first. Indexes on expressions, and those that no query may use, are left out.
    pub indexes: Vec<Index>,
    /// Why rows cannot be safely locked or kept in it, as in "is a view".
    pub unfit: Option<String>,
    /// It is unfit, and can still be read and locked as a referrer.
    pub can_refer: bool,
    /// Why rows may leave it, and none may be moved into it.
    pub volatile: Option<String>,
    /// The comment by which stowdeck knows a table that it created.
    pub own_mark: Option<String>,
    pub estimated_rows: u64,
    /// Changes whenever the definition does.
    pub definition: String,
    /// It has expressions, as in a generated column or a CHECK, whose values can depend on the session's settings.
    pub computes: bool,
    /// Set when this is one shard's part of a shared archive.
    pub shard: Option<String>,
    /// Set on a source when the archive that is to be made for it has one month or year.
    pub archived_period: Option<Period>,
    /// The tables that it is a partition or an heir of, the nearest first.
    pub ancestors: Vec<TableName>,
    /// Further names whose minimum ages cover its rows, such as an archive's source. Only a move's plan fills these in.
    pub aliases: Vec<TableName>,
    /// It shares its key with the other partitions, as an heir does not.
    pub is_partition: bool,
    /// Its own partitions or heirs, where those are tables.
    pub partitions: Vec<TableName>,
    /// Those of them that stowdeck made as archives.
    pub attached_archives: Vec<TableName>,
    /// The server reads an index in the order of its own columns only, and would sort all of a range to order its ties.
    pub sorts_whole_ranges: bool,
    /// Set where Citus keeps its rows on workers.
    pub distribution: Option<Distribution>,
    /// Its triggers and the foreign keys to it as preflight saw them, where `definition` leaves those out.
    pub attachments: Option<String>,
}

pub const OWN_MARK: &str = "stowdeck archive";
/// A name alone cannot tell a period's table, which expires, from a plain archive such as `orders_0001`.
pub(super) const PERIOD_MARK: &str = "stowdeck archive by period";

impl Table {
    /// A column of this archive that `source` no longer has, and that may be its new `column` under an old name.
    pub fn former_name_of(&self, source: &Table, column: &Column) -> Option<&str> {
        let is_gone = |own: &&Column| source.column(&own.name).is_none() && own.name != SHARD_COLUMN;
        self.columns.iter().filter(is_gone).find(|own| own.kind == column.kind).map(|own| own.name.as_str())
    }

    /// What this archive's rows get in a column that `source` has gained. A renamed column's NULL must stay one.
    pub fn backfill<'a>(&self, source: &Table, column: &'a Column) -> Option<&'a String> {
        if !column.nullable || self.former_name_of(source, column).is_none() { column.backfill.as_ref() } else { None }
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| same_name(&column.name, name))
    }

    /// The source that stowdeck created this archive for, where the mark names it.
    pub fn made_for(&self) -> Option<&str> {
        Some(self.own_mark.as_deref()?.split_once(" of ")?.1)
    }

    /// The tables that inherit from it, and that a restore writes to by their own names.
    pub fn heirs(&self) -> &[TableName] {
        if self.columns.iter().any(|column| column.generated && column.name == HEIR_COLUMN) {
            &self.partitions
        } else {
            &[]
        }
    }

    /// The name that this archive had by default. If it was renamed since its last run, its notes still stand there.
    pub fn first_name(&self) -> Option<TableName> {
        Some(self.name.beside(&TableName::parse(self.made_for()?, None)?.table))
    }

    pub fn is_for_period(&self) -> bool {
        self.own_mark.as_ref().is_some_and(|mark| mark.starts_with(PERIOD_MARK))
    }

    pub fn name_without_period(&self) -> TableName {
        let base = Period::of_table(&self.name.table).filter(|_| self.is_for_period());
        base.map_or_else(|| self.name.clone(), |(base, _)| self.name.beside(base))
    }

    /// CREATE TABLE … LIKE copies the mark, and so the period that it names. Format 1 named none.
    pub fn is_for_its_period(&self) -> bool {
        let Some(rest) = self.own_mark.as_ref().and_then(|mark| mark.strip_prefix(PERIOD_MARK)) else { return false };
        let named = rest.split_whitespace().next().filter(|word| *word != "of");
        named.is_none_or(|period| self.name.table.ends_with(&format!("_{period}")))
    }

    /// How the comment of an archive that is made for this table starts.
    /// A plain archive's mark has a digest of its name, which outlasts a rename.
    pub fn mark_for_archive(&self, name: &TableName) -> String {
        let plain = || format!("{OWN_MARK} {}", fingerprint(&name.to_string().to_lowercase()));
        self.archived_period.map_or_else(plain, |period| format!("{PERIOD_MARK} {period}"))
    }

    pub fn was_created_as(&self, name: &TableName) -> bool {
        self.own_mark.as_ref().is_some_and(|mark| mark.starts_with(&Self::default().mark_for_archive(name)))
    }

    /// The primary key, or else the first unique key that allows no NULL.
    pub fn key(&self) -> Option<&Index> {
        let never_null = |index: &Index| {
            index.parts.iter().all(|part| self.column(&part.column).is_some_and(|column| !column.nullable))
        };
        self.indexes.iter().find(|index| index.primary || (index.unique && never_null(index)))
    }

    /// The other names by which some or all of its rows can be reached.
    pub fn kin(&self) -> Vec<TableName> {
        [&self.ancestors[..], &self.partitions[..]].concat()
    }

    /// The other names whose minimum ages cover its rows.
    pub fn guarded_as(&self) -> Vec<TableName> {
        [self.kin(), self.aliases.clone()].concat()
    }

    /// Whether the rows of `name` are among its own.
    pub fn covers(&self, name: &TableName) -> bool {
        self.name == *name || self.partitions.contains(name)
    }

    pub fn index_starting_with(&self, names: &[String]) -> Option<&Index> {
        self.indexes.iter().find(|index| index.starts_with(names))
    }
}

/// A foreign key that a table has.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ForeignKey {
    pub columns: Vec<String>,
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    /// A delete of the parent deletes or changes the row.
    pub follows_deletes: bool,
    /// It only changes it.
    pub outlives_parent: bool,
}

/// A foreign key that points at a table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reference {
    pub from: TableName,
    pub columns: Vec<String>,
    pub parent_columns: Vec<String>,
}

/// How Citus spreads a table over its workers.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Distribution {
    /// A table without one has a single shard.
    pub column: Option<String>,
    /// Every worker has that shard.
    pub is_reference: bool,
    /// Shared by the tables whose shards stay together.
    pub colocation: u64,
    pub shard_count: u64,
    /// For an archive that is yet to be created: the one that it is to stay with.
    pub colocate_with: Option<TableName>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_with_dots_and_quotes_read_back() {
        for (database, table) in [("shop", "orders"), ("a.b", "c`d"), ("数据", "x.y")] {
            let name = TableName { database: database.into(), table: table.into() };
            assert_eq!(TableName::parse(&name.to_string(), None), Some(name));
        }
        assert_eq!(TableName::parse("`x.y`", Some("d")).unwrap().table, "x.y");
        assert_eq!(TableName::parse("t", None), None);
    }
}
