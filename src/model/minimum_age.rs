//! The age below which no row of a table may be deleted.

use std::collections::BTreeSet;
use std::fmt;

use clap::Args;
use serde::{Deserialize, Serialize};

use super::{Age, ColumnFormat, Invalid, TABLE, invalid, invalid_key};

/// It goes by the table's name alone, so that no other spelling of a server, and no failover, gets around it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, Args)]
pub struct MinimumAge {
    /// TABLE or DATABASE.TABLE, on every server and every shard; * stands for any text
    pub table: String,
    /// Age below which no row may be deleted, such as 60d
    pub age: Age,
    /// Date column that gives a row's age
    #[arg(long, value_name = "C")]
    pub column: String,
    /// How the column stores its date, when it is not a date type
    #[arg(long, value_name = "FORMAT")]
    pub column_format: Option<ColumnFormat>,
}

fn matches(pattern: &str, name: &str) -> bool {
    let mut pieces = pattern.split('*');
    let Some(mut rest) = name.strip_prefix(pieces.next().unwrap_or_default()) else { return false };
    let Some(last) = pieces.next_back() else { return rest.is_empty() };
    pieces.all(|piece| rest.split_once(piece).map(|(_, after)| rest = after).is_some()) && rest.ends_with(last)
}

impl MinimumAge {
    pub fn validate(&self) -> Result<(), Invalid> {
        if self.table.split('.').any(|part| part.trim().is_empty() || part.trim() != part) || self.table.contains('{') {
            invalid_key!("table", "is not valid: write orders, shop.orders or orders_*");
        }
        if self.column.trim().is_empty() {
            invalid_key!("column", "is missing");
        }
        if self.age.count == 0 {
            invalid!("age must be above 0");
        }
        Ok(())
    }

    /// Whether a step that takes rows by `column` and `age` asks for younger rows than this allows.
    pub fn is_crossed_by(&self, column: &str, age: Age) -> bool {
        self.is_on(column) && age.is_surely_below(self.age)
    }

    pub fn is_on(&self, column: &str) -> bool {
        self.column.to_lowercase() == column.to_lowercase()
    }
}

impl fmt::Display for MinimumAge {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "the minimum age of {}, {} by {}", self.table, self.age, self.column)
    }
}

/// A home's minimum ages, with the ways in which its groups spell a table.
#[derive(Debug, Clone, Default)]
pub struct MinimumAges {
    pub rules: Vec<MinimumAge>,
    pub spellings: BTreeSet<String>,
}

impl MinimumAges {
    /// The names by which groups know a shard's table, as `orders` for `orders_07`.
    pub fn group_names<'a>(&'a self, table: &'a str) -> impl Iterator<Item = &'a str> {
        let unspelled = |spelling: &String| {
            let (prefix, suffix) = spelling.split_once(TABLE)?;
            table.strip_prefix(prefix)?.strip_suffix(suffix)
        };
        self.spellings.iter().filter_map(unspelled).filter(move |name| *name != table)
    }

    pub fn on(&self, database: &str, table: &str) -> Vec<&MinimumAge> {
        let (database, table) = (database.to_lowercase(), table.to_lowercase());
        let covers = |rule: &&MinimumAge| {
            let pattern = rule.table.replace(['`', '"'], "").to_lowercase();
            let (databases, tables) = pattern.split_once('.').unwrap_or(("*", &pattern));
            // PostgreSQL's DATABASE.SCHEMA.TABLE, unless the table's own name has that dot.
            let in_schema = tables.split_once('.').filter(|_| !matches(tables, &table));
            let (databases, tables) = in_schema.unwrap_or((databases, tables));
            let on_a_shard = |spelling: &String| matches(&spelling.replace(TABLE, tables).to_lowercase(), &table);
            pattern == table
                || matches(databases, &database) && (matches(tables, &table) || self.spellings.iter().any(on_a_shard))
        };
        self.rules.iter().filter(covers).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_covers_its_table_in_any_case_and_on_any_shard() {
        let covers = |pattern: &str, table: &str| {
            let rule = MinimumAge {
                table: pattern.into(),
                age: "1d".parse().unwrap(),
                column: "c".into(),
                column_format: None,
            };
            !MinimumAges { rules: vec![rule], spellings: ["{table}_07".to_owned()].into() }
                .on("Shop_1", table)
                .is_empty()
        };
        for (pattern, table) in [("orders", "ORDERS"), ("orders", "orders_07"), ("shop_*.o*d*s", "orders"), ("*", "t")]
        {
            assert!(covers(pattern, table), "{pattern} {table}");
        }
        assert!(covers("db.shop_1.orders", "orders") && covers("\"shop_1\".\"orders\"", "orders"));
        for (pattern, table) in [("orders", "orders_08"), ("shop.orders", "orders"), ("or*rs*s", "orders")] {
            assert!(!covers(pattern, table), "{pattern} {table}");
        }
    }
}
