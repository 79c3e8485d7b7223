//! A group: shards with the same tables, each with its primary, its replica and its archive.

use std::collections::{BTreeSet, HashSet};

use clap::Args;
use serde::{Deserialize, Serialize};

use super::{
    Child, DeclaredLink, FleetOptions, Invalid, LONGEST_SERIES, MoveOptions, Series, Step, backticked_if_needed,
    check_name, invalid, invalid_key, is_default, is_url, not_valid, ranges, suggestion,
};

/// Stands for the table that a step names.
pub const TABLE: &str = "{table}";
const SHARD: &str = "{shard}";
/// A merged archive has the name in its key.
const LONGEST_SHARD_NAME: usize = 64;

/// Shards that follow one pattern. Every text may hold ranges.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, Args)]
#[serde(default, deny_unknown_fields)]
pub struct ShardRange {
    /// The shards' permanent names, such as {00..63}
    #[arg(long, value_name = "NAMES")]
    pub shards: String,
    /// Connection of each shard's primary, such as db{0..3}
    #[arg(long, value_name = "S")]
    pub source: String,
    /// Each shard's database, such as shop_{00..15}; by default the connection's
    #[arg(long)]
    pub database: Option<String>,
    /// Each shard's table name, such as {table}_{shard}; by default the step's table
    #[arg(long, value_name = "PATTERN")]
    pub table: Option<String>,
    /// Connection of the replica that each shard's rows are read from
    #[arg(long, value_name = "R")]
    pub replica: Option<String>,
    /// Connection that has each shard's archive
    #[arg(long, value_name = "D")]
    pub dest: Option<String>,
    /// Each archive's database; by default the dest connection's, or else the shard's
    #[arg(long, value_name = "DATABASE")]
    pub dest_database: Option<String>,
    /// Each archive's table; by default the shard's, or the step's when merged
    #[arg(long, value_name = "PATTERN")]
    pub dest_table: Option<String>,
    /// Let shards share an archive table, which then has the shard's name in its key
    #[arg(long)]
    #[serde(skip_serializing_if = "is_default")]
    pub merge: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Group {
    pub name: String,
    #[serde(rename = "range", default)]
    pub ranges: Vec<ShardRange>,
}

/// One shard. Its two tables are patterns that hold [`TABLE`].
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Shard {
    pub name: String,
    pub source: String,
    pub database: Option<String>,
    pub table: String,
    pub replica: Option<String>,
    pub dest: Option<String>,
    pub dest_database: Option<String>,
    pub dest_table: String,
    pub merge: bool,
}

impl ShardRange {
    fn expand(&self) -> Result<Vec<Shard>, Invalid> {
        for (key, text) in [("shards", &self.shards), ("source", &self.source)] {
            if text.trim().is_empty() {
                invalid_key!(key, "is missing");
            }
        }
        for (key, ordinal) in
            [("source", Some(&self.source)), ("replica", self.replica.as_ref()), ("dest", self.dest.as_ref())]
        {
            if ordinal.is_some_and(|ordinal| is_url(ordinal)) {
                invalid_key!(key, "takes the names of connections, not a URL; add the connections first");
            }
        }
        for (key, pattern) in [("table", &self.table), ("dest_table", &self.dest_table)] {
            if pattern.as_ref().is_some_and(|pattern| !pattern.contains(TABLE)) {
                invalid!(
                    "{key} must contain {TABLE}, which stands for the table that a step names, as in {TABLE}_{SHARD}"
                );
            }
        }
        if self.dest.is_none() && (self.merge || self.dest_database.is_some() || self.dest_table.is_some()) {
            invalid_key!("dest", "is missing: merge, dest_database and dest_table need one");
        }
        let span = self.shards.split_once("..").or_else(|| self.shards.split_once('-'));
        if let Some((first, last)) =
            span.filter(|(first, last)| [first, last].iter().all(|end| end.parse::<u32>().is_ok()))
        {
            invalid_key!("shards", "would be one shard named {:?}; write a range as {{{first}..{last}}}", self.shards);
        }
        let names = ranges::expand(&self.shards).map_err(not_valid("shards"))?;
        let spread = |key: &'static str, text: Option<&String>| {
            let Some(text) = text else { return Ok(vec![None; names.len()]) };
            let placeholders: &[&str] = if key.ends_with("table") { &["table", "shard"] } else { &["shard"] };
            let texts = Series::parse(text, placeholders)
                .and_then(|series| series.spread(names.len()))
                .map_err(not_valid(key))?;
            Ok::<_, Invalid>(texts.iter().zip(&names).map(|(text, name)| Some(text.replace(SHARD, name))).collect())
        };
        let sources = spread("source", Some(&self.source))?;
        let replicas = spread("replica", self.replica.as_ref())?;
        let (databases, tables) = (spread("database", self.database.as_ref())?, spread("table", self.table.as_ref())?);
        let (dests, dest_tables) =
            (spread("dest", self.dest.as_ref())?, spread("dest_table", self.dest_table.as_ref())?);
        let dest_databases = spread("dest_database", self.dest_database.as_ref())?;
        let shard = |(ordinal, name): (usize, &String)| {
            check_name("shard", name).map_err(not_valid("shards"))?;
            if name.len() > LONGEST_SHARD_NAME || name.contains([',', '{', '}']) {
                invalid_key!(
                    "shards",
                    "is not valid: a name has at most {LONGEST_SHARD_NAME} bytes, and no comma or brace"
                );
            }
            let table = tables[ordinal].clone().unwrap_or_else(|| TABLE.to_owned());
            let usual_dest_table = if self.merge { TABLE.to_owned() } else { table.clone() };
            Ok(Shard {
                name: name.clone(),
                source: sources[ordinal].clone().unwrap_or_default(),
                database: databases[ordinal].clone(),
                table,
                replica: replicas[ordinal].clone(),
                dest: dests[ordinal].clone(),
                dest_database: dest_databases[ordinal].clone(),
                dest_table: dest_tables[ordinal].clone().unwrap_or(usual_dest_table),
                merge: self.merge,
            })
        };
        names.iter().enumerate().map(shard).collect()
    }
}

impl Group {
    /// The names of the connections that it uses.
    pub fn connections(&self) -> BTreeSet<String> {
        self.shards().unwrap_or_default().iter().flat_map(Shard::connections).cloned().collect()
    }

    /// Expands and checks the ranges. A message starts with the key at fault.
    pub fn shards(&self) -> Result<Vec<Shard>, Invalid> {
        check_name("group", &self.name).map_err(not_valid("name"))?;
        let mut shards = Vec::new();
        for range in &self.ranges {
            shards.extend(range.expand()?);
            if shards.len() > LONGEST_SERIES {
                invalid_key!("shards", "is not valid: a group has at most {LONGEST_SERIES}");
            }
        }
        // A server may compare the names in a merged archive's key without regard to case.
        let mut names = HashSet::new();
        match shards.iter().find(|shard| !names.insert(shard.name.to_lowercase())) {
            Some(shard) => invalid_key!("shards", "is not valid: two shards are named {:?}", shard.name),
            None if shards.is_empty() => invalid_key!("shards", "is missing: the group {:?} has none", self.name),
            None => Ok(shards),
        }
    }
}

/// As a step names a table.
fn qualified(database: Option<&String>, table: String) -> String {
    database.map(|database| backticked_if_needed(database) + ".").unwrap_or_default() + &backticked_if_needed(&table)
}

impl FleetOptions {
    /// Those of a group's shards that the step works on.
    pub fn choose(&self, mut shards: Vec<Shard>) -> Result<Vec<Shard>, Invalid> {
        let chosen = self.chosen()?;
        let known = shards.iter().map(|shard| shard.name.as_str()).collect::<HashSet<_>>();
        if let Some(name) = chosen.iter().find(|name| !known.contains(name.as_str())) {
            let group = self.group.as_deref().unwrap_or_default();
            invalid!("the group {group} has no shard {name:?}{}", suggestion(name, known));
        }
        let chosen: HashSet<String> = chosen.into_iter().collect();
        shards.retain(|shard| chosen.is_empty() || chosen.contains(&shard.name));
        Ok(shards)
    }
}

impl Shard {
    /// The shard's own table for the one that a step names.
    pub fn table(&self, named: &str) -> String {
        qualified(self.database.as_ref(), self.table.replace(TABLE, named))
    }

    pub fn dest_table(&self, named: &str) -> String {
        qualified(self.dest_database.as_ref(), self.dest_table.replace(TABLE, named))
    }

    pub fn connections(&self) -> impl Iterator<Item = &String> {
        [Some(&self.source), self.replica.as_ref(), self.dest.as_ref()].into_iter().flatten()
    }

    fn options(&self, options: &MoveOptions) -> MoveOptions {
        let child = |child: &Child| Child {
            table: self.table(&child.table),
            link: child.link.clone().map(|link| DeclaredLink { parent: self.table(&link.parent), ..link }),
        };
        MoveOptions {
            child: options.child.iter().map(child).collect(),
            merge_as: self.merge.then(|| self.name.clone()),
            replica: self.replica.clone(),
            ..options.clone()
        }
    }

    /// A group's step as it is on this shard.
    pub fn step(&self, step: &Step) -> Result<Step, Invalid> {
        let dest = || {
            let missing =
                || Invalid::new(format!("the shard {} has no dest; give the group one, or choose purge", self.name));
            self.dest.clone().ok_or_else(missing).map(Some)
        };
        let mut step = step.clone();
        match &mut step {
            Step::Archive(own) => {
                own.options = self.options(&own.options);
                own.fleet = FleetOptions::default();
                if own.purge {
                    own.options.merge_as = None;
                } else {
                    own.dest = dest()?;
                    own.dest_table = Some(self.dest_table(own.dest_table.as_ref().unwrap_or(&own.table)));
                }
                own.source = self.source.clone();
                own.table = self.table(&own.table);
            }
            Step::Restore(own) => {
                let table = own.table.take().unwrap_or_default();
                own.dest_table = Some(self.dest_table(own.dest_table.as_ref().unwrap_or(&table)));
                own.source = Some(self.source.clone());
                own.table = Some(self.table(&table));
                own.dest = dest()?;
                own.options = self.options(&own.options);
                own.fleet = FleetOptions::default();
            }
            other => invalid!("a {} step cannot work on a group", other.kind()),
        }
        Ok(step)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shards(range: &str) -> Result<Vec<Shard>, Invalid> {
        Group { name: "g".into(), ranges: vec![toml::from_str(range).unwrap()] }.shards()
    }

    #[test]
    fn hosts_databases_and_tables_follow_their_ranges() {
        let all = shards(
            "shards = '{00..63}'\nsource = 'db{1..2}'\ndatabase = 'shop_{0..7}'\ntable = '{table}_{shard}'\ndest = 'old'",
        )
        .unwrap();
        let shard = &all[41];
        assert_eq!((all.len(), shard.source.as_str(), shard.table("orders").as_str()), (64, "db2", "shop_5.orders_41"));
        assert_eq!(shard.dest_table("a.b"), "`a.b_41`");
    }

    #[test]
    fn a_bad_range_names_its_key() {
        for (range, cause) in [
            ("shards = '{0..3}'\nsource = 'db{0..2}'", "source is not valid: a range of 3"),
            ("shards = '{0..3}'\nsource = 'mysql://u:hunter2@h'", "source takes the names of connections"),
            ("shards = '{0..3}'\nsource = 'a'\ntable = 'orders_{0..3}'", "table must contain {table}"),
            ("shards = '{a,A}'\nsource = 'a'", "shards is not valid: two shards"),
            ("shards = '0-2'\nsource = 'a'", "shards would be one shard"),
            ("shards = 'a'\nsource = 'a'\nmerge = true", "dest is missing"),
        ] {
            let error = shards(range).unwrap_err().to_string();
            assert!(error.starts_with(cause), "{error}");
        }
    }
}
