//! Renaming a job with its history. The ledger is never rewritten, so each rename is kept, to read it by.

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::following::followers;
use super::jobs::{stored_job, unknown_key};
use super::{Store, audit, remember_on, sql, to_json};
use crate::model::{Invalid, Job, LedgerEntry, Moment};

#[derive(Serialize, Deserialize)]
struct Rename {
    at: Moment,
    old: String,
    new: String,
}

impl Store {
    pub async fn rename_job(&self, old: &str, new: &str) -> Result<()> {
        let transaction = self.write().await?;
        let on = &*transaction;
        let find = |name: &str| sql("SELECT * FROM jobs WHERE name = ?").bind(name);
        let Some(row) = find(old).row(on).await? else { bail!("someone deleted the job {old:?} meanwhile") };
        if find(new).row(on).await?.is_some() {
            bail!(Invalid::at("name", format!("{new:?} is taken by another job")));
        }
        if let Some(key) = unknown_key(row.text("body"))?.filter(|_| self.is_shared()) {
            bail!("the job {old:?} has the key {key}, which this version would drop; rename it on a newer host");
        }
        if let Some(slot) = self.slots_on(on).await?.iter().find(|slot| slot.job.as_deref() == Some(old)) {
            bail!("run {} of {old} is still {}; rename the job once that has ended", slot.id, slot.status);
        }
        let copy = sql(
            "INSERT INTO jobs SELECT ?, revision + 1, next_at, enabled, schedule, tags, summary, usual_ms, recent, ? FROM jobs WHERE name = ?",
        );
        copy.bind(new).bind(to_json(&Job { name: new.to_owned(), ..stored_job(&row)?.job })?).bind(old).run(on).await?;
        let mut moves = vec![
            // A deleted job of the new name may have fired at the same times.
            "UPDATE runs SET scheduled_for = NULL WHERE job = ?1 AND scheduled_for IN (SELECT scheduled_for FROM runs WHERE job = ?2)",
            "UPDATE runs SET job = ?1, title = ?1 WHERE job = ?2",
            "UPDATE volumes SET job = ?1 WHERE job = ?2",
        ];
        moves.extend(self.is_shared().then_some("UPDATE pins SET job = ?1 WHERE job = ?2"));
        for statement in moves {
            sql(statement).bind(new).bind(old).run(on).await?;
        }
        sql("DELETE FROM jobs WHERE name = ?").bind(old).run(on).await?;
        for follower in followers(on, old).await? {
            let follower = Job { after: Some(new.to_owned()), ..follower };
            let update = sql("UPDATE jobs SET revision = revision + 1, schedule = ?, body = ? WHERE name = ?");
            update.bind(follower.timing()).bind(to_json(&follower)?).bind(&follower.name).run(on).await?;
        }
        let rename = Rename { at: Moment::now(), old: old.to_owned(), new: new.to_owned() };
        remember_on(on, &format!("renamed {} {old}", rename.at), &to_json(&rename)?).await?;
        audit::record(on, "rename job", old, &format!("to {new}")).await?;
        transaction.commit().await
    }

    /// Gives each entry the name that its job has now. A removed job keeps none that another has been given.
    pub async fn follow_renames(&self, entries: &mut [LedgerEntry]) -> Result<()> {
        let rows = sql("SELECT value FROM meta WHERE key LIKE 'renamed %'").rows(&*self.pool).await?;
        let mut renames: Vec<Rename> = rows.iter().map(|row| row.json("value")).collect::<Result<_>>()?;
        renames.sort_by_key(|rename| rename.at);
        for Rename { at, old, new } in renames {
            for job in entries.iter_mut().filter(|entry| entry.at <= at).filter_map(|entry| entry.job.as_mut()) {
                if *job == new {
                    job.push_str(" (removed)");
                } else if *job == old {
                    job.clone_from(&new);
                }
            }
        }
        Ok(())
    }
}
