//! Makes a home a host of a shared store, with all that its own store has.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result};
use serde::Serialize;

use super::home::{MEMBERSHIP, numbered_in};
use super::pins::save_pin;
use super::run_files::UNSENT;
use super::sql::postgres::Connections;
use super::sql::{Pool, Value};
use super::{
    Connect, Home, NewPin, PlacedHold, Row, Store, Target, audit, if_present, make_folder, recall_on, remember_on, sql,
    to_json,
};
use crate::model::{Job, refuse};

const ROWS_AT_ONCE: u32 = 500;
/// Each with what its rows are called.
const NAMED_TABLES: [(&str, &str); 5] = [
    ("jobs", "job"),
    ("connections", "connection"),
    ("shard_groups", "group"),
    ("channels", "channel"),
    ("minimum_ages", "minimum age"),
];
const FORMER_RUNS: &str = "runs.joining";
const LATER_END_WINS: &str = " ON CONFLICT (table_id, key) DO UPDATE
    SET label = excluded.label, run = excluded.run, until = excluded.until WHERE excluded.until > exemptions.until";

/// What a home would bring.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Belongings {
    pub counts: BTreeMap<&'static str, u64>,
    /// As "the job x".
    pub clashes: Vec<String>,
    /// What its runs' numbers grow by.
    pub run_offset: i64,
}

pub struct Newcomer {
    pub name: String,
    /// `None` keeps those that a host has.
    pub tags: Option<Vec<String>>,
    pub slots: Option<u32>,
    /// The home's jobs as they are to be saved.
    pub jobs: Vec<Job>,
    pub pins: Vec<NewPin>,
    /// Remembered values, by their keys.
    pub notes: Vec<(String, String)>,
}

struct Copying<'a> {
    from: &'a dyn Target,
    to: &'a dyn Target,
}

impl Copying<'_> {
    /// `key` leads the columns. A column named `serial` only keeps the rows in order, and the store numbers them anew.
    async fn table(
        &self,
        table: &str,
        key: &[&str],
        columns: &str,
        change: impl Fn(&mut Row) -> Result<()> + Sync,
    ) -> Result<()> {
        let (order, mut last) = (key.join(", "), Vec::<Value>::new());
        loop {
            let after = if last.is_empty() {
                String::new()
            } else {
                format!("WHERE ({order}) > ({})", vec!["?"; key.len()].join(", "))
            };
            let select = sql(format!("SELECT {columns} FROM {table} {after} ORDER BY {order} LIMIT {ROWS_AT_ONCE}"));
            let mut rows = last.into_iter().fold(select, sql::Statement::bind).rows(self.from).await?;
            let Some(end) = rows.last() else { return Ok(()) };
            last = key.iter().map(|name| end.cell(name).clone()).collect();
            let skipped = usize::from(end.names[0] == "serial");
            let insert = sql(format!("INSERT INTO {table} ({})", end.names[skipped..].join(", ")));
            rows.iter_mut().try_for_each(&change)?;
            let values = Vec::from_iter(rows.into_iter().map(|mut row| row.cells.split_off(skipped)));
            let on_conflict = if table == "exemptions" { LATER_END_WINS } else { " ON CONFLICT DO NOTHING" };
            insert.of_rows(values).and(on_conflict).run(self.to).await?;
        }
    }
}

async fn run_offset(on: &dyn Target) -> Result<i64> {
    let given = sql("SELECT CASE WHEN is_called THEN last_value ELSE 0 END FROM runs_id_seq");
    Ok(given.value(on).await?.unwrap_or(0))
}

async fn clashes(own: &dyn Target, shared: &dyn Target) -> Result<Vec<String>> {
    let mut clashes = Vec::new();
    for (table, what) in NAMED_TABLES {
        let rows = sql(format!("SELECT name, body FROM {table}")).rows(own).await?;
        let own: BTreeMap<&str, &str> = rows.iter().map(|row| (row.text("name"), row.text("body"))).collect();
        let names = Vec::from_iter(own.keys().map(|name| (*name).to_owned()));
        let same = sql(format!("SELECT name, body FROM {table} WHERE name IN ? ORDER BY name")).bind(&names[..]);
        for row in same.rows(shared).await? {
            // Two equal jobs may each do their work on their own host.
            if table == "jobs" || own[row.text("name")] != row.text("body") {
                clashes.push(format!("the {what} {}", row.text("name")));
            }
        }
    }
    Ok(clashes)
}

impl Store {
    /// The id of the store in a database, or `None` if that is empty. With `creates`, an empty one gets the schema.
    pub async fn find_shared(connect: &Connect, creates: bool) -> Result<Option<String>> {
        let transaction = Connections::new(connect.clone(), 1).begin().await?;
        // Two hosts may join at once.
        transaction.script("SELECT pg_advisory_xact_lock(hashtext('stowdeck store'))").await?;
        let tables = sql("SELECT CAST(tablename AS text) FROM pg_tables WHERE schemaname = 'public' ORDER BY 1");
        let tables: Vec<String> = tables.column(&*transaction).await?;
        match tables.first() {
            None if !creates => return Ok(None),
            None => {
                transaction.script("SET LOCAL search_path = public").await?;
                transaction.script(include_str!("migrations/shared-1.sql")).await?;
            }
            Some(_) if ["run_pieces", "pins"].iter().all(|own| tables.iter().any(|table| table == own)) => {}
            Some(other) => {
                refuse!("that database has other tables, such as {other}; create an empty one for the store")
            }
        }
        let id = recall_on(&*transaction, "id").await?;
        transaction.commit().await.map(|()| id)
    }

    /// What this, a home's own store, would bring to `shared`, or to a new one.
    pub async fn belongings(&self, shared: Option<&Self>) -> Result<Belongings> {
        let mut belongings = Belongings::default();
        for (table, what) in
            NAMED_TABLES.into_iter().chain([("runs", "run"), ("holds", "hold"), ("exemptions", "exempt row")])
        {
            let count: Option<u64> = sql(format!("SELECT count(*) FROM {table}")).value(&*self.pool).await?;
            belongings.counts.extend(count.filter(|count| *count > 0).map(|count| (what, count)));
        }
        if let Some(shared) = shared.filter(|_| !belongings.counts.is_empty()) {
            if !shared.joined()?.rights.administers {
                refuse!("this home has jobs, connections or runs, which only an admin of the store can bring in");
            }
            belongings.clashes = clashes(&*self.pool, &*shared.pool).await?;
            belongings.run_offset =
                if belongings.counts.contains_key("run") { run_offset(&*shared.pool).await? } else { 0 };
        }
        Ok(belongings)
    }

    pub async fn has_this_host(&self) -> Result<bool> {
        Ok(sql("SELECT 1 FROM hosts WHERE home_id = ?").bind(&*self.id).row(&*self.pool).await?.is_some())
    }

    async fn register(&self, on: &dyn Target, new: &Newcomer, usual_slots: u32) -> Result<()> {
        let taken = sql("SELECT 1 FROM hosts WHERE name = ? AND home_id <> ?").bind(&new.name).bind(&*self.id);
        if taken.row(on).await?.is_some() {
            refuse!(
                "another host is named {0}; choose another name, or if that host is gone, remove it first",
                new.name
            );
        }
        let save = sql(
            "INSERT INTO hosts (name, home_id, tags, slots) VALUES (?1, ?2, coalesce(?3, '[]'), coalesce(?4, ?5))
             ON CONFLICT (home_id) DO UPDATE SET tags = coalesce(?3, hosts.tags), slots = coalesce(?4, hosts.slots), login = session_user",
        );
        let tags = new.tags.as_ref().map(to_json).transpose()?;
        save.bind(&new.name).bind(&*self.id).bind(tags).bind(new.slots).bind(usual_slots).run(on).await?;
        audit::record(on, "join", &new.name, "").await
    }

    /// Adds this host, with what `own` has if that is given, in one transaction.
    pub async fn take_in(&self, new: &Newcomer, own: Option<(&Self, &Belongings)>) -> Result<()> {
        let own_slots = if let Some((own, _)) = own { own.settings().await?.max_runs } else { 0 };
        let usual_slots = self.settings().await?.max_runs.max(own_slots);
        let mut lead_ms = self.clock().await?.lead_ms();
        let transaction = self.write().await?;
        let is_first = sql("SELECT 1 FROM audit LIMIT 1").row(&*transaction).await?.is_none();
        self.register(&*transaction, new, usual_slots).await?;
        if let Some((own, belongings)) = own.filter(|(_, belongings)| is_first || !belongings.counts.is_empty()) {
            lead_ms -= own.clock().await?.lead_ms();
            // Its lock keeps out whatever still has the old store open.
            let from = own.write().await?;
            if let Some(clash) = clashes(&*from, &*transaction).await?.first() {
                refuse!("{clash} has been added to the store meanwhile; rename it here, and join again");
            }
            let offset = run_offset(&*transaction).await?;
            if belongings.counts.contains_key("run") && (offset > 0) != (belongings.run_offset > 0) {
                refuse!("the store has had its first run meanwhile; join again");
            }
            let copying = Copying { from: &*from, to: &*transaction };
            self.copy_catalog(&copying, new, offset, is_first).await?;
            self.copy_history(&copying, &new.name, offset).await?;
            copy_guards(&copying, offset, lead_ms).await?;
        }
        for pin in &new.pins {
            save_pin(&*transaction, &new.name, pin).await?;
        }
        transaction.commit().await
    }

    async fn copy_catalog(&self, copying: &Copying<'_>, new: &Newcomer, offset: i64, is_first: bool) -> Result<()> {
        let jobs: BTreeMap<&str, &Job> = new.jobs.iter().map(|job| (job.name.as_str(), job)).collect();
        let as_saved = |row: &mut Row| {
            let job = jobs.get(row.text("name")).context("a job was added to the home meanwhile; join again")?;
            row.set("body", to_json(&(*job).clone().with_runs_renumbered(offset))?);
            Ok(())
        };
        copying.table("jobs", &["name"], "*", as_saved).await?;
        for (table, _) in &NAMED_TABLES[1..] {
            copying.table(table, &["name"], "*", |_| Ok(())).await?;
        }
        let kept =
            sql("SELECT key, value FROM meta WHERE key NOT IN ('id', 'boot', 'scheduler', 'clock', 'steady clock')");
        for row in kept.rows(copying.from).await?.iter().filter(|_| is_first) {
            remember_on(copying.to, row.text("key"), row.text("value")).await?;
        }
        for (key, value) in &new.notes {
            remember_on(copying.to, key, value).await?;
        }
        Ok(())
    }

    async fn copy_history(&self, copying: &Copying<'_>, host: &str, offset: i64) -> Result<()> {
        let names: Vec<String> =
            sql("SELECT DISTINCT job FROM runs WHERE job IS NOT NULL").column(copying.from).await?;
        let fired =
            sql("SELECT value FROM ? AS own WHERE EXISTS (SELECT FROM runs WHERE job = value)").bind(&names[..]);
        let fired: Vec<String> = fired.column(copying.to).await?;
        let of_this_host = |row: &mut Row| {
            // A deleted job of that name may have fired at the same times.
            if fired.iter().any(|job| job == row.text("job")) {
                row.set("scheduled_for", Value::Null);
            }
            row.set("host", host);
            row.set("home_id", &*self.id);
            shift(row, "id", offset)
        };
        copying.table("runs", &["id"], "*, id AS former_id, NULL AS host, NULL AS home_id", of_this_host).await?;
        let last: Option<i64> = sql("SELECT seq FROM sqlite_sequence WHERE name = 'runs'").value(copying.from).await?;
        if let Some(last) = last {
            sql("SELECT setval('runs_id_seq', ?)").bind(last + offset).rows(copying.to).await?;
        }
        copying.table("run_shards", &["run", "step", "place"], "*", |row| shift(row, "run", offset)).await?;
        copying.table("audit", &["serial"], "id AS serial, at, who, action, subject, detail", |_| Ok(())).await?;
        copying.table("ledger", &["id"], "*", |row| shift_in_body(row, offset)).await?;
        let alerts = "id AS serial, channel, topic, job, body, count, state, attempts, next_try, sent_at, error";
        copying.table("outbox", &["serial"], alerts, |row| shift_in_body(row, offset)).await
    }

    /// Retires the home's own store, and gives its runs' folders their new numbers. It can be repeated after a crash.
    pub async fn settle_in(&self) -> Result<()> {
        let (home, former) = (&self.home, self.home.root.join(FORMER_RUNS));
        home.folder(UNSENT)?;
        if home.store().exists() {
            if !former.exists() {
                if_present(fs::rename(home.root.join("runs"), &former))?;
            }
            for end in ["-wal", "-shm", ""] {
                let [old, new] = ["store.db", "retired-store.db"].map(|name| home.root.join(format!("{name}{end}")));
                if_present(fs::rename(old, new))?;
            }
        }
        let offset =
            sql("SELECT id - former_id FROM runs WHERE home_id = ? AND former_id IS NOT NULL LIMIT 1").bind(&*self.id);
        if let Some(offset) = offset.value::<i64>(&*self.pool).await? {
            for (run, folder) in numbered_in(&former).into_iter().flat_map(|(_, thousand)| numbered_in(&thousand)) {
                let files = home.run(run + offset);
                files.mark_unsent()?;
                files.folder.parent().map_or(Ok(()), make_folder)?;
                fs::rename(folder, &files.folder)?;
            }
        }
        Ok(if_present(fs::remove_dir_all(former)).map(drop)?)
    }
}

impl Home {
    pub fn forget_membership(&self) -> Result<()> {
        Ok(fs::remove_file(self.root.join(MEMBERSHIP))?)
    }
}

fn shift(row: &mut Row, name: &str, by: i64) -> Result<()> {
    row.set(name, row.get::<Option<i64>>(name)?.map(|number| number + by));
    Ok(())
}

fn shift_in_body(row: &mut Row, offset: i64) -> Result<()> {
    let mut body: serde_json::Value = row.json("body")?;
    if let Some(run) = body["run"].as_i64() {
        body["run"] = (run + offset).into();
    }
    row.set("body", body.to_string());
    Ok(())
}

/// `lead_ms` is how much further the shared steady clock is behind than the home's.
async fn copy_guards(copying: &Copying<'_>, offset: i64, lead_ms: i64) -> Result<()> {
    let on_shared_clock = |row: &mut Row| {
        let mut placed: PlacedHold = row.json("body")?;
        placed.clock_lead_ms += lead_ms;
        row.set("body", to_json(&placed)?);
        Ok(())
    };
    copying.table("holds", &["serial"], "id AS serial, until, body", on_shared_clock).await?;
    copying
        .table("exemptions", &["table_id", "key"], "*", |row| {
            shift(row, "run", offset).and(shift(row, "until", -lead_ms))
        })
        .await?;
    let volumes = "id AS serial, job, subject, run, body";
    copying
        .table("volumes", &["serial"], volumes, |row| shift(row, "run", offset).and(shift_in_body(row, offset)))
        .await
}
