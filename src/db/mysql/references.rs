//! The foreign keys that point at a table, including those from tables that the account cannot see.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

use super::Flavor;
use super::session::{MySql, Record};
use crate::db::{DbResult, Failure, ForeignKey, Reference, TableName};

/// Stands for an accented, Greek or Cyrillic letter, whose code is in a table that only the server has.
const UNKNOWN_LETTER: char = char::REPLACEMENT_CHARACTER;

/// Reads a name that is spelled as a file name: MySQL's manual, "Mapping of Identifiers to File Names".
fn from_file_name(spelled: &str) -> String {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| Regex::new("@([0-9a-f]{4})|@..").expect("a valid pattern"));
    let character = |escape: &Captures| {
        let code = escape.get(1).and_then(|digits| u32::from_str_radix(digits.as_str(), 16).ok());
        code.and_then(char::from_u32).unwrap_or(UNKNOWN_LETTER).to_string()
    };
    ESCAPE.replace_all(spelled, character).into_owned()
}

/// The foreign keys in the CREATE TABLE of `name`. The catalog hides their rules from some accounts.
pub(super) fn declared_in(definition: &str, name: &TableName) -> Vec<ForeignKey> {
    const NAME: &str = "`(?:[^`]|``)*`";
    static ONE_NAME: LazyLock<Regex> = LazyLock::new(|| Regex::new(NAME).expect("a valid pattern"));
    static KEY: LazyLock<Regex> = LazyLock::new(|| {
        let list = format!(r"\(((?:{NAME}(?:, ?)?)+)\)");
        Regex::new(&format!(r"(?m)^  CONSTRAINT {NAME} FOREIGN KEY {list} REFERENCES ((?:{NAME}\.?)+) {list}(.*)"))
            .expect("a valid pattern")
    });
    let names = |list: &str| -> Vec<String> {
        ONE_NAME.find_iter(list).map(|found| list[found.start() + 1..found.end() - 1].replace("``", "`")).collect()
    };
    let key = |found: Captures| ForeignKey {
        columns: names(&found[1]),
        parent: TableName::parse(&found[2], Some(&name.database)).unwrap_or_default(),
        parent_columns: names(&found[3]),
        outlives_parent: found[4].contains("ON DELETE SET"),
        follows_deletes: ["ON DELETE CASCADE", "ON DELETE SET"].iter().any(|rule| found[4].contains(rule)),
    };
    KEY.captures_iter(definition).map(key).collect()
}

/// One foreign key in InnoDB's own list.
struct Link {
    child: TableName,
    parent: TableName,
}

impl Link {
    fn read(row: &Record, spell: fn(&str) -> String) -> Self {
        let name = |database: &str, table: &str| TableName {
            database: spell(row.text(database)),
            table: spell(row.text(table)),
        };
        Self { child: name("db", "name"), parent: name("parent_db", "parent") }
    }

    /// It may point at `name`, and one of its two ends cannot be named for certain.
    fn casts_doubt_on(&self, name: &TableName) -> bool {
        let outline = |name: &TableName| name.to_string().to_ascii_lowercase().replace(|c: char| !c.is_ascii(), "?");
        [&self.child, &self.parent].iter().any(|end| end.to_string().contains(UNKNOWN_LETTER))
            && outline(&self.parent) == outline(name)
    }
}

impl MySql {
    pub(super) async fn foreign_keys_to(&mut self, name: &TableName) -> DbResult<Vec<Reference>> {
        // The standard catalog opens every table on the server, so it is asked only when there is something to find.
        let referrers = self.innodb_referrers(name).await?;
        if referrers.as_ref().is_some_and(Vec::is_empty) {
            return Ok(Vec::new());
        }
        let sql = format!(
            "SELECT table_schema, table_name, constraint_name, column_name, referenced_table_schema, referenced_table_name, referenced_column_name
             FROM information_schema.key_column_usage WHERE {} ORDER BY ordinal_position",
            self.catalog_row("referenced_table_schema", "referenced_table_name", name)
        );
        let mut found: BTreeMap<[String; 3], Reference> = BTreeMap::new();
        for row in self.records(sql).await? {
            if self.is_named(name, row.text("referenced_table_schema"), row.text("referenced_table_name")) {
                let id = ["table_schema", "table_name", "constraint_name"].map(|column| row.text(column).to_owned());
                let from = TableName { database: id[0].clone(), table: id[1].clone() };
                let reference =
                    found.entry(id).or_insert(Reference { from, columns: Vec::new(), parent_columns: Vec::new() });
                reference.columns.push(row.text("column_name").to_owned());
                reference.parent_columns.push(row.text("referenced_column_name").to_owned());
            }
        }
        let mut references: Vec<Reference> = found.into_values().collect();
        for from in referrers.into_iter().flatten() {
            if !references.iter().any(|known| self.is_named(&known.from, &from.database, &from.table)) {
                references.push(Reference { from, columns: Vec::new(), parent_columns: Vec::new() });
            }
        }
        Ok(references)
    }

    /// The part of InnoDB's list that has every link to `name`.
    async fn innodb_links(&mut self, name: &TableName) -> DbResult<Vec<Link>> {
        // The older view spells names as file names, which MariaDB can convert and MySQL 5.7 cannot.
        let is_mariadb = self.dialect.flavor == Flavor::MariaDb;
        let is_older = is_mariadb || self.dialect.version < [8, 0, 0];
        // Each name is `database/table`.
        let part = |column: &str, side: i8| match format!("SUBSTRING_INDEX({column}, '/', {side})") {
            part if is_mariadb => format!("CONVERT(CONVERT(CAST({part} AS BINARY) USING filename) USING utf8)"),
            part => part,
        };
        let database = part("for_name", 1);
        let child = part("for_name", -1);
        let parent_database = part("ref_name", 1);
        let parent = part("ref_name", -1);
        let all = format!(
            "SELECT {database} AS db, {child} AS name, {parent_database} AS parent_db, {parent} AS parent FROM information_schema.{}",
            if is_older { "innodb_sys_foreign" } else { "innodb_foreign" }
        );
        if is_older && !is_mariadb {
            return Ok(self.records(all).await?.iter().map(|row| Link::read(row, from_file_name)).collect());
        }
        let sql = format!("SELECT * FROM ({all}) links WHERE {}", self.catalog_row("parent_db", "parent", name));
        Ok(self.records(sql).await?.iter().map(|row| Link::read(row, str::to_owned)).collect())
    }

    /// The tables with a foreign key to `name` by InnoDB's own list, which also has those on which this account has
    /// no privilege. `None` when the account may not read the list, or the list proves nothing.
    pub(super) async fn innodb_referrers(&mut self, name: &TableName) -> DbResult<Option<Vec<TableName>>> {
        if self.dialect.flavor == Flavor::TiDb {
            return Ok(None);
        }
        let links = match self.innodb_links(name).await {
            Err(error) if matches!(error.failure, Failure::Denied | Failure::Other) => return Ok(None),
            links => links?,
        };
        if links.iter().any(|link| link.casts_doubt_on(name)) {
            return Ok(None);
        }
        let exact = links.into_iter().filter(|link| self.is_named(name, &link.parent.database, &link.parent.table));
        let referrers: Vec<TableName> = exact.map(|link| link.child).collect();
        // A slash in a name makes the split a guess, and then an empty list proves nothing.
        Ok(Some(referrers).filter(|found| !found.is_empty() || !name.to_string().contains('/')))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn file_names_are_read_as_far_as_their_codes_are_known() {
        assert_eq!(from_file_name("orders_00"), "orders_00");
        assert_eq!(from_file_name("t@002d@88680041"), "t-表0041");
        assert_eq!(from_file_name("caf@0p@a@0041"), "caf\u{fffd}\u{fffd}0041");
    }

    #[test]
    fn a_link_with_an_unknown_letter_casts_doubt_only_on_the_tables_that_it_may_mean() {
        let name = |table: &str| TableName { database: "shop".to_owned(), table: from_file_name(table) };
        let doubts =
            |child, parent, table| Link { child: name(child), parent: name(parent) }.casts_doubt_on(&name(table));
        assert!(doubts("items", "caf@0p", "Café") && doubts("caf@0p", "orders", "orders"));
        assert!(!doubts("items", "caf@0p", "cafe") && !doubts("caf@0p", "orders", "users"));
        assert!(!doubts("items", "@8868", "表"));
    }
}
