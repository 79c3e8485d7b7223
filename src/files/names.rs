//! The names of an archive's folders and bundles.

use std::cmp::Reverse;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use crate::db::TableName;
use crate::model::fingerprint;

/// Holds all but the data. Spark and Hive pass over a name that starts with an underscore.
pub(super) const RECORDS: &str = "_stowdeck";
pub(super) const MONTH_FOLDER: &str = "stowdeck_month=";
/// No table's folder starts with an underscore.
pub const LEDGER: &str = "_stowdeck/_ledger";
pub const LEGAL_HOLDS: &str = "_stowdeck/_legal_holds";
/// Besides what a path cannot hold: what readers take for a pattern or a partition.
const ESCAPED: &AsciiSet =
    &CONTROLS.add(b'/').add(b'\\').add(b'%').add(b'.').add(b'=').add(b'*').add(b'?').add(b'[').add(b']').add(b':');

/// As in `2026-01_run12_0a1b2c3d4e5f-7`. It says enough to pass over most manifests without reading them.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BundleName(String);

impl BundleName {
    pub fn new(month: Option<&str>, run: i64, unique: &str) -> Self {
        Self(format!("{}_run{run}_{unique}", month.unwrap_or("none")))
    }

    /// The bundle that a file describes or belongs to.
    pub fn of_file(name: &str) -> Self {
        let file = name.rsplit('/').next().unwrap_or_default();
        Self(file.rsplit_once('.').map_or(file, |(stem, _)| stem).to_owned())
    }

    pub fn month(&self) -> &str {
        self.0.split('_').next().unwrap_or_default()
    }

    pub fn is_of_run(&self, run: i64) -> bool {
        self.0.contains(&format!("_run{run}_"))
    }

    /// Its name has the start of the epoch that it was staged in.
    pub fn is_of_epoch(&self, epoch: &str) -> bool {
        let unique = self.0.splitn(3, '_').nth(2).and_then(|rest| rest.split_once('-'));
        unique.is_some_and(|(unique, _)| epoch.starts_with(unique))
    }

    /// Marks a bundle whose rows stayed in the source. Format 1 says so only in the manifest.
    pub fn of_copy(self) -> Self {
        Self(format!("{self}_copy"))
    }

    pub fn is_of_copy(&self) -> bool {
        self.lineage().ends_with("_copy")
    }

    /// What every rewrite of a bundle has in common.
    pub fn lineage(&self) -> &str {
        self.0.split_once("_r_").map_or(&self.0, |(first, _)| first)
    }

    /// Sorts the latest run's bundles first, since theirs is the last version of a key that several hold.
    pub fn latest_first(lineage: &str) -> (Reverse<Option<u64>>, &str) {
        let run = lineage.split('_').nth(1).and_then(|part| part.strip_prefix("run")?.parse().ok());
        (Reverse(run), lineage)
    }

    /// A successor's name, which none before it has had, however often one run rewrites the lineage.
    pub fn rewritten(&self, unique: &str) -> Self {
        let first = format!("{}_r_{unique}", self.lineage());
        let Some(rest) = self.0.strip_prefix(&first) else { return Self(first) };
        Self(format!("{first}-{}", rest.trim_start_matches('-').parse().unwrap_or(1_u64) + 1))
    }
}

impl std::fmt::Display for BundleName {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

/// Whether readers would take a file for one that stowdeck published.
pub fn looks_published(name: &str) -> bool {
    name.ends_with(".parquet") && name.rsplit('/').nth(1).is_some_and(|folder| folder.starts_with(MONTH_FOLDER))
}

pub(super) fn path_part(text: &str) -> String {
    let escaped = |character: char| match character.is_ascii() {
        true => utf8_percent_encode(character.encode_utf8(&mut [0; 4]), ESCAPED).to_string(),
        false => character.to_string(),
    };
    let text: String = text.chars().map(escaped).collect();
    text.strip_prefix('_').map_or_else(|| text.clone(), |rest| format!("%5F{rest}"))
}

pub fn table_folder(name: &TableName) -> String {
    format!("{}/{}", path_part(&name.database), path_part(&name.table))
}

pub fn legal_hold_of(name: &TableName) -> String {
    format!("{LEGAL_HOLDS}/{}.json", table_folder(name))
}

/// Says whose the files of `root` are.
pub fn source_record(shard: Option<&String>, root: &TableName) -> String {
    let shard = shard.map(|name| format!("-{}", fingerprint(name))).unwrap_or_default();
    format!("{}/source{shard}.json", records_of(Some(root)))
}

/// The folder of one root table's `manifest` and `staged` folders, or else of every table's.
pub fn records_of(name: Option<&TableName>) -> String {
    name.map_or(RECORDS.to_owned(), |name| format!("{RECORDS}/{}", table_folder(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rewrite_by_one_run_has_a_new_name_in_the_same_lineage() {
        let names = std::iter::successors(Some(BundleName::new(None, 1, "aa")), |name| Some(name.rewritten("bb")));
        let names = Vec::from_iter(names.take(4));
        assert!(names.iter().all(|name| name.lineage() == "none_run1_aa"));
        let endings = Vec::from_iter(names.iter().map(|name| &name.0["none_run1_aa".len()..]));
        assert_eq!(endings, ["", "_r_bb", "_r_bb-2", "_r_bb-3"]);
    }
}
