//! Which of a job's fields are asked at once, and the named groups that hold the rest.

use super::field::{Field, Kind};

/// The few that a step needs, and then those that a job does, in the order in which they are asked.
const ASKED: [&str; 15] = [
    "action",
    "connection",
    "source",
    "table",
    "older_than",
    "column",
    "purge",
    "dest",
    "shard",
    "worker",
    "ahead",
    "command",
    "sql",
    "schedule",
    "name",
];
const GROUPS: [(&str, &[&str]); 8] = [
    ("Timing", &["enabled", "after", "window", "zone", "on_overlap", "on_missed", "run_on", "takeover_after"]),
    ("Failures", &["timeout", "retries", "retry_delay", "restart_lost", "continue_on", "alert"]),
    ("Labels", &["description", "tags"]),
    (
        "Which rows",
        &[
            "where",
            "column_format",
            "with_children",
            "unreferenced",
            "child",
            "whole_partitions",
            "keep_source",
            "allow_triggers",
        ],
    ),
    (
        "The archive",
        &[
            "dest_table",
            "keep_archive",
            "dest_per",
            "dest_index",
            "distribute_by",
            "merge_as",
            "format",
            "file_name",
            "header",
            "file_rows",
        ],
    ),
    (
        "Limits",
        &[
            "rows_per_second",
            "max_time",
            "max_rows",
            "batch_rows",
            "lock_time",
            "sleep",
            "ease_off",
            "max_load",
            "throttle_query",
            "stall_alert",
            "statement_timeout",
            "reconnect_for",
            "sentinel",
        ],
    ),
    ("Replicas", &["max_lag", "replica", "watch_replica", "dest_replica", "ignore_replica"]),
    ("Shards", &["group", "shards", "parallel", "per_server"]),
];
const FATES: [&str; 2] = ["Move them to an archive, which keeps them", "Delete them for good, and keep no copy"];

/// Sorts the fields into their groups, and folds those away that have no value and are not `also_asked`.
pub fn arrange(fields: &mut [Field], also_asked: &[&str]) {
    let asked = [&ASKED[..], also_asked].concat();
    let rank = |field: &Field| {
        let lists = [&asked[..]].into_iter().chain(GROUPS.map(|(_, keys)| keys)).enumerate();
        lists
            .into_iter()
            .find_map(|(group, keys)| Some((group, keys.iter().position(|key| *key == field.key)?)))
            .unwrap_or((usize::MAX, 0))
    };
    fields.sort_by_key(rank);
    for field in fields {
        field.fold_unless(&asked);
        // A job is enabled as a rule.
        field.is_folded = if field.key == "enabled" { !field.text.text().is_empty() } else { field.is_folded };
        if let Some((name, _)) = rank(field).0.checked_sub(1).and_then(|ordinal| GROUPS.get(ordinal)) {
            field.group = name;
        }
    }
}

/// Makes `purge` a choice between two sentences.
pub fn spell_out_purge(fields: &mut [Field]) {
    for field in fields.iter_mut().filter(|field| field.key == "purge") {
        field.kind = Kind::Either(FATES);
        field.help = "Space changes it. With an archive, a row is deleted only once its copy is verified. With none, nothing can bring it back.".to_owned();
    }
}
