//! The DDL of an archive table: the source's columns and key, in types that the dest has.
//!
//! Nothing is generated, defaulted or constrained, and every column outside the key allows NULL,
//! so that the table takes any row and outlives a column that the source drops.

use super::Flavor;
use super::catalog::BYTES_MARK;
use super::dialect::MySqlDialect;
use super::types::{self, PRINTED_TYPES, base_type};
use crate::db::{Column, DbError, DbResult, Dialect, Failure, IndexPart, Kind, Table, TableName};

/// Spreads rising keys over TiDB's regions. It cannot be added later.
const TIDB_OPTIONS: &str = " SHARD_ROW_ID_BITS=4 PRE_SPLIT_REGIONS=4";

pub struct Target<'a> {
    pub dialect: &'a MySqlDialect,
    pub collations: Vec<String>,
    /// The server creates no table without a primary key.
    pub requires_key: bool,
}

/// Format 1 did not find MariaDB's newer collations on any dest.
pub fn is_stand_in(own: &Column, column: &Column) -> bool {
    let is_plain = |name: &String| name.ends_with("_bin") || name.ends_with("_general_ci");
    column.collation.as_ref().is_some_and(|name| name.contains("_uca1400_"))
        && own.collation.as_ref().is_some_and(is_plain)
}

impl Target<'_> {
    fn known(&self, collation: &str) -> Option<String> {
        [collation.to_owned(), collation.replacen("utf8mb3", "utf8", 1)]
            .into_iter()
            .find(|name| self.collations.contains(name))
    }

    /// The source's collation where the dest has it. Otherwise a key gets one that tells at least as much apart.
    fn collation(&self, column: &Column, in_key: bool) -> Option<String> {
        let (charset, own) = (column.charset.as_ref()?, column.collation.as_ref()?);
        // TiDB treats latin1 as UTF-8, so other sets are kept there as bytes.
        if self.dialect.flavor == Flavor::TiDb && !charset.starts_with("utf8") && charset != "ascii" {
            return None;
        }
        let stand_ins: &[&str] = match (in_key, types::pads_with_spaces(own)) {
            (true, false) => &["nopad_bin", "0900_bin"],
            (true, true) => &["bin"],
            (false, _) if own.ends_with("_ci") => &["general_ci", "bin"],
            (false, _) => &["bin"],
        };
        self.known(own).or_else(|| stand_ins.iter().find_map(|suffix| self.known(&format!("{charset}_{suffix}"))))
    }

    fn column_type(&self, column: &Column, in_key: bool) -> String {
        let MySqlDialect { flavor, version, .. } = *self.dialect;
        let base = base_type(column);
        let characters = column.room[0];
        let octets = column.room[1];
        match (column.kind, self.collation(column, in_key)) {
            // As text it keeps every digit; a JSON column would parse it again.
            (Kind::Json, _) => "longtext COLLATE utf8mb4_bin".to_owned(),
            _ if PRINTED_TYPES.contains(&base) && (flavor != Flavor::MariaDb || version < [10, 10, 0]) => {
                format!("varchar({characters}) COLLATE ascii_bin")
            }
            // The catalog shows a label's four-byte characters as question marks.
            (Kind::Choice, Some(collation)) if column.declared.contains('?') => {
                format!("varchar({characters}) COLLATE {collation}")
            }
            (_, Some(collation)) => format!("{} COLLATE {collation}", column.declared),
            (Kind::Text | Kind::Choice, None) if column.charset.is_some() && base.ends_with("text") => {
                base.replace("text", "blob")
            }
            (Kind::Text | Kind::Choice, None) if column.charset.is_some() => format!("varbinary({octets})"),
            (Kind::Binary, None) if !base.contains("b") && (flavor == Flavor::TiDb || base == "vector") => {
                "longblob".to_owned()
            }
            _ => column.declared.replace("geomcollection", "geometrycollection"),
        }
    }

    fn column(&self, source: &Table, column: &Column) -> String {
        let in_key = source.key().is_some_and(|key| key.columns().contains(&column.name));
        let null = if in_key { "NOT NULL" } else { "NULL" };
        let as_bytes = column.collation.is_some() && self.collation(column, in_key).is_none();
        let comment =
            column.charset.as_ref().filter(|_| as_bytes).map(|charset| format!(" COMMENT '{BYTES_MARK}{charset}'"));
        format!(
            "{} {} {null}{}",
            self.dialect.quote(&column.name),
            self.column_type(column, in_key),
            comment.unwrap_or_default()
        )
    }

    /// Whether `own` was given a stand-in for a collation that the dest does have.
    fn lacks_collation(&self, own: &Column, column: &Column) -> bool {
        is_stand_in(own, column)
            && column.collation.as_ref().is_some_and(|name| self.known(name).is_some())
            && types::fits(own, column)
    }

    /// TiDB changes a key's column only where it need not rewrite the values.
    fn check_key_change(&self, existing: &Table, own: &Column, column: &Column) -> DbResult<()> {
        let is_unsigned = |column: &Column| column.declared.contains("unsigned");
        let is_in_place = match own.kind {
            Kind::Integer => column.kind == Kind::Integer && is_unsigned(own) == is_unsigned(column),
            _ => base_type(own).starts_with("var") && (own.kind == Kind::Binary || own.charset == column.charset),
        };
        if self.dialect.flavor != Flavor::TiDb
            || is_in_place
            || !existing.key().is_some_and(|key| key.columns().contains(&own.name))
        {
            return Ok(());
        }
        let cause = format!(
            "refused: the key column {} is {} in the source now, and TiDB cannot change it from {} in {}; \
             archive to a new table with dest_table, or drop that primary key, change the column and add the key again",
            own.name, column.declared, own.declared, existing.name
        );
        Err(DbError::new(Failure::Other, cause))
    }

    pub fn create_database(&self, name: &TableName) -> String {
        format!("CREATE DATABASE IF NOT EXISTS {}", self.dialect.quote(&name.database))
    }

    pub fn create_table(&self, source: &Table, lookup: &[String], name: &TableName) -> String {
        let tidb = self.dialect.flavor == Flavor::TiDb;
        let parts = |parts: &[IndexPart]| {
            let part = |part: &IndexPart| {
                self.dialect.quote(&part.column) + &part.prefix.map(|length| format!("({length})")).unwrap_or_default()
            };
            parts.iter().map(part).collect::<Vec<_>>().join(", ")
        };
        let mut lines: Vec<String> = source.columns.iter().map(|column| self.column(source, column)).collect();
        let clustering = if tidb { " NONCLUSTERED" } else { "" };
        lines.extend(source.key().map(|key| format!("PRIMARY KEY ({}){}", parts(&key.parts), clustering)));
        if source.key().is_none() && self.requires_key {
            lines.push("_stowdeck_row bigint unsigned NOT NULL AUTO_INCREMENT INVISIBLE PRIMARY KEY".to_owned());
        }
        if !source.key().is_some_and(|key| key.starts_with(lookup)) {
            let by_parent = source.index_starting_with(lookup);
            lines.extend(by_parent.map(|index| format!("KEY ({})", parts(&index.parts[..lookup.len()]))));
        }
        let columns = lines.join(",\n  ");
        let options = if tidb { TIDB_OPTIONS } else { " ENGINE=InnoDB ROW_FORMAT=DYNAMIC" };
        let mark = self.dialect.text(&format!("{} of {}", source.mark_for_archive(name), source.name));
        // A MariaDB replica applies a plain CREATE as a replacement, of a table that may be an archive of its own.
        format!("CREATE TABLE IF NOT EXISTS {} (\n  {columns}\n){options} COMMENT={mark}", self.dialect.table(name))
    }

    /// Adds what the source has gained and widens what it has widened. It never narrows.
    pub fn follow(&self, source: &Table, existing: &Table) -> DbResult<Vec<String>> {
        let (mut changes, mut afterwards) = (Vec::new(), Vec::new());
        for column in &source.columns {
            let definition = self.column(source, column);
            let takes_default = self.dialect.flavor == Flavor::MariaDb
                || !["text", "blob", "json"].iter().any(|kind| base_type(column).ends_with(kind));
            let takes_expression = self.dialect.flavor == Flavor::MySql && self.dialect.version >= [8, 0, 13];
            let backfill = existing.backfill(source, column).and_then(|value| match takes_default {
                true => Some(value.clone()),
                false => takes_expression.then(|| format!("({value})")),
            });
            match (existing.column(&column.name), backfill) {
                // Rows archived earlier get the value that the source gave its own, so that they can go back.
                // Later rows must not get it, should the source drop the column again.
                (None, Some(value)) => {
                    changes.push(format!("ADD COLUMN {definition} DEFAULT {value}"));
                    afterwards.push(format!("ALTER COLUMN {} SET DEFAULT NULL", self.dialect.quote(&column.name)));
                }
                (None, None) => changes.push(format!("ADD COLUMN {definition}")),
                (Some(own), _) if self.dialect.widens(own, column) || self.lacks_collation(own, column) => {
                    self.check_key_change(existing, own, column)?;
                    let wider = types::widened(own, column).map_or(definition, |wider| self.column(source, &wider));
                    changes.push(format!("MODIFY COLUMN {wider}"));
                }
                (Some(_), _) => {}
            }
        }
        let alter = |changes: &Vec<String>| {
            format!("ALTER TABLE {} {}", self.dialect.table(&existing.name), changes.join(", "))
        };
        Ok([changes, afterwards].iter().filter(|changes| !changes.is_empty()).map(alter).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::db::Lock;
    use crate::db::table::Index;

    fn column(name: &str, kind: Kind, declared: &str, collation: Option<&str>, room: f64) -> Column {
        Column {
            name: name.into(),
            kind,
            declared: declared.into(),
            charset: collation.map(|name| name.split('_').next().unwrap().into()),
            collation: collation.map(Into::into),
            room: [room, room, 0.0],
            ..Column::default()
        }
    }

    #[test]
    fn tidb_gets_only_what_it_accepts() {
        let source = Table {
            name: TableName { database: "shop".into(), table: "t".into() },
            columns: vec![
                column("code", Kind::Text, "varchar(8)", Some("utf8mb4_uca1400_nopad_ai_ci"), 8.0),
                column("name", Kind::Text, "varchar(20)", Some("latin1_swedish_ci"), 20.0),
                column("note", Kind::Text, "text", Some("utf8mb4_uca1400_ai_ci"), 65535.0),
                column("token", Kind::Text, "uuid", None, 36.0),
                column("place", Kind::Binary, "point", None, 0.0),
                column("doc", Kind::Json, "json", None, 0.0),
            ],
            indexes: vec![Index {
                primary: true,
                parts: vec![IndexPart { column: "code".into(), ..IndexPart::default() }],
                ..Index::default()
            }],
            ..Table::default()
        };
        let dialect = MySqlDialect { flavor: Flavor::TiDb, version: [8, 0, 11], ..MySqlDialect::default() };
        let collations = ["utf8mb4_bin", "utf8mb4_general_ci", "utf8mb4_0900_bin", "latin1_bin", "ascii_bin"]
            .map(String::from)
            .to_vec();
        assert_eq!(
            Target { dialect: &dialect, collations, requires_key: false }
                .create_table(&source, &[], &source.name)
                .replace(&source.mark_for_archive(&source.name), "stowdeck archive"),
            "CREATE TABLE IF NOT EXISTS `shop`.`t` (\n  `code` varchar(8) COLLATE utf8mb4_0900_bin NOT NULL,\n  `name` varbinary(20) NULL COMMENT 'stowdeck: bytes of latin1',\n  \
             `note` text COLLATE utf8mb4_general_ci NULL,\n  `token` varchar(36) COLLATE ascii_bin NULL,\n  `place` longblob NULL,\n  \
             `doc` longtext COLLATE utf8mb4_bin NULL,\n  PRIMARY KEY (`code`) NONCLUSTERED\n) SHARD_ROW_ID_BITS=4 PRE_SPLIT_REGIONS=4 \
             COMMENT='stowdeck archive of shop.t'"
        );
        assert_eq!((dialect.begin(), dialect.lock(Lock::SkipBusy)), ("BEGIN PESSIMISTIC", " FOR UPDATE NOWAIT"));
    }
}
