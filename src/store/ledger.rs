//! The ledger. An entry starts as a file in the home, which a run rewrites after each batch whatever the store is
//! doing, and which is removed once the store and the archive both have it.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use super::{Home, Store, if_present, sql, to_json};
use crate::model::{LedgerAction, LedgerEntry, Moment};

const PENDING: &str = "ledger";

impl Home {
    /// The first entry names the file. It is not worth an fsync for each batch.
    pub fn save_pending(&self, entries: &[LedgerEntry]) -> Result<()> {
        let Some(first) = entries.first() else { return Ok(()) };
        let path = self.folder(PENDING)?.join(&first.id);
        fs::write(path.with_extension("new"), to_json(&entries)?)?;
        Ok(fs::rename(path.with_extension("new"), path.with_extension("json"))?)
    }

    pub fn pending(&self) -> Result<Vec<(PathBuf, Vec<LedgerEntry>)>> {
        let mut found = Vec::new();
        for file in if_present(fs::read_dir(self.root.join(PENDING)))?.into_iter().flatten() {
            let path = file?.path();
            let content = if path.extension() == Some("json".as_ref()) { if_present(fs::read(&path))? } else { None };
            // A power cut may have left one empty.
            found.extend(
                content.and_then(|content| serde_json::from_slice(&content).ok()).map(|entries| (path, entries)),
            );
        }
        Ok(found)
    }
}

impl Store {
    pub async fn add_to_ledger(&self, entries: &[LedgerEntry]) -> Result<()> {
        let transaction = self.write().await?;
        for entry in entries {
            let insert = sql("INSERT INTO ledger VALUES (?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
                SET at = excluded.at, rows_archived = excluded.rows_archived, body = excluded.body, key_range = excluded.key_range");
            let archived = if entry.action == LedgerAction::Archive { entry.rows } else { 0 };
            // Keys are the rows' own values, so they lie apart, where a viewer has no grant.
            let (body, keys) = (to_json(&LedgerEntry { keys: None, ..entry.clone() })?, to_json(&entry.keys)?);
            insert.bind(&entry.id).bind(entry.at).bind(archived).bind(body).bind(keys).run(&*transaction).await?;
        }
        transaction.commit().await
    }

    /// Oldest first, with what this home's runs have moved so far.
    pub async fn ledger(&self) -> Result<Vec<LedgerEntry>> {
        let pending = self.home.pending()?.into_iter().flat_map(|(_, entries)| entries);
        let mut pending: BTreeMap<String, LedgerEntry> = pending.map(|entry| (entry.id.clone(), entry)).collect();
        let keys = if self.is_viewer() { "'null'" } else { "key_range" };
        let mut entries = Vec::new();
        for row in sql(format!("SELECT body, {keys} AS key_range FROM ledger ORDER BY at")).rows(&*self.pool).await? {
            let entry = LedgerEntry { keys: row.json("key_range")?, ..row.json("body")? };
            entries.push(pending.remove(&entry.id).unwrap_or(entry));
        }
        entries.extend(pending.into_values().filter(|entry| entry.rows > 0 || entry.remark.is_some()));
        entries.sort_by_key(|entry| entry.at);
        self.follow_renames(&mut entries).await?;
        Ok(entries)
    }

    /// For each slice of `minutes` since `since`, which is named by its start.
    pub async fn rows_archived(&self, since: Moment, minutes: i64) -> Result<Vec<(Moment, u64)>> {
        let query = "SELECT at / ?1 * ?1 AS start, CAST(sum(rows_archived) AS BIGINT) AS archived FROM ledger WHERE at >= ?2 GROUP BY 1";
        let rows = sql(query).bind(minutes * 60_000).bind(since).rows(&*self.pool).await?;
        rows.iter().map(|row| Ok((row.get("start")?, row.get("archived")?))).collect()
    }
}
