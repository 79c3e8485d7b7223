//! Lists a server's tables at once, and measures them one by one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::civil::DateTime;
use serde::Serialize;

use super::columns::{AgeColumn, age_columns};
use super::family::Families;
use crate::db::{Cutoff, Db, DbError, Failure, Filter, Links, Options, Privilege, Table, TableName, TriggerEvent};
use crate::model::{Address, Age, MinimumAges, Unit, some_of};
use crate::ops::catalog::{self, CatalogEntry, name_on};
use crate::resolve;
use crate::store::Store;

pub const USUAL_AGE: Age = Age { count: 90, unit: Unit::Day };
/// A smaller table that gains no rows is likelier a list of countries than a log.
const FEWEST_ROWS_OF_A_DEAD_LOG: u64 = 1000;
const SCHEMA_RECORDS: [&str; 5] = ["migration", "schema_history", "schema_version", "databasechangelog", "db_version"];
const LONGEST_REST: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Measure {
    /// The one that is proposed.
    pub column: Option<String>,
    /// All that may hold times, the best first.
    pub columns: Vec<AgeColumn>,
    pub old_rows: Option<u64>,
    pub old_bytes: Option<u64>,
    pub growth_bytes_per_month: Option<u64>,
    /// Where they are ranges of a time.
    pub partitions: Option<usize>,
    pub partitioned_by: Option<String>,
    /// A child that may have live rows under this table's old ones, as orders do under customers.
    pub in_use_by: Option<String>,
    /// It looks like a list that the application reads whatever its age.
    pub is_reference: bool,
    pub obstacles: Vec<String>,
}

impl Measure {
    pub fn proposed(&self) -> Option<&AgeColumn> {
        self.columns.iter().find(|own| Some(&own.name) == self.column.as_ref())
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Surveyed {
    #[serde(flatten)]
    pub entry: CatalogEntry,
    /// By foreign keys, at any depth.
    pub children: Vec<String>,
    #[serde(flatten)]
    pub measure: Option<Measure>,
}

impl Surveyed {
    /// Why no job can be made for it. Empty where one can, or it is not yet measured.
    pub fn obstacles(&self) -> &[String] {
        self.measure.as_ref().map_or(&[], |measure| &measure.obstacles)
    }

    /// Whether it gets a job without being named.
    pub fn is_ready(&self) -> bool {
        !self.entry.has_job
            && self
                .measure
                .as_ref()
                .is_some_and(|own| own.obstacles.is_empty() && own.in_use_by.is_none() && !own.is_reference)
    }

    pub fn takes_whole_partitions(&self) -> bool {
        self.children.is_empty()
            && self.measure.as_ref().is_some_and(|own| own.column.is_some() && own.partitioned_by == own.column)
    }

    /// What a DBA would want to know first.
    pub fn remark(&self) -> String {
        let children = some_of(self.children.iter().map(String::as_str));
        match &self.measure {
            _ if self.entry.has_job => format!("job {}", self.entry.jobs.join(", ")),
            None => String::new(),
            Some(Measure { obstacles, .. }) if !obstacles.is_empty() => obstacles.join("; "),
            Some(Measure { in_use_by: Some(child), .. }) => format!("old rows may be in use by {child}"),
            Some(Measure { is_reference: true, .. }) => "it looks like reference data".to_owned(),
            Some(Measure { partitions: Some(number), .. }) if self.takes_whole_partitions() => {
                format!("whole partitions, {number} in all")
            }
            Some(_) if !children.is_empty() => format!("with {children}"),
            Some(own) if own.proposed().is_some_and(|column| column.index.is_none()) => {
                "no index: each run reads it all".to_owned()
            }
            Some(_) => String::new(),
        }
    }
}

pub struct Surveyor {
    db: Db,
    address: Address,
    age: Age,
    cutoff: Cutoff,
    now: DateTime,
    minimum_ages: Arc<MinimumAges>,
    families: Families,
}

impl Surveyor {
    async fn connect(address: &Address) -> Result<Db> {
        Ok(Db::connect(address, &Options { label: "survey".to_owned(), ..Options::default() }).await?)
    }

    pub async fn open(store: &Store, target: &str, age: Age) -> Result<Self> {
        let address = resolve::address(store, target).await?;
        let mut db = Self::connect(&address).await?;
        db.engine.read_filters_as_client(&db.server().clone()).await?;
        let now = db.engine.cutoff(Age { count: 0, unit: Unit::Second }).await?.local.parse()?;
        let (cutoff, minimum_ages) = (db.engine.cutoff(age).await?, resolve::minimum_ages(store).await?);
        Ok(Self { db, address, age, cutoff, now, minimum_ages, families: Families::default() })
    }

    /// Those of the URL's database if it names one, unless `all_databases`. The largest first.
    pub async fn tables(&mut self, store: &Store, all_databases: bool) -> Result<Vec<CatalogEntry>> {
        let database = self.address.named_database().filter(|_| !all_databases);
        catalog::tables_on(store, &mut self.db, &self.address, database).await
    }

    /// Comes before any table is measured.
    pub async fn read_families(&mut self, store: &Store) -> Result<()> {
        let mut links = Some(Links::read(&mut self.db).await?);
        let coverage = catalog::coverage(store, &mut self.db, &self.address, &mut links).await?;
        self.families = Families { links: links.unwrap_or_default(), coverage };
        Ok(())
    }

    /// Only the columns, for a form.
    pub async fn columns(&mut self, table: &str) -> Result<Vec<AgeColumn>> {
        let name = TableName::parse(table, self.address.database()).context("write the table as DATABASE.TABLE")?;
        let table = self.db.engine.describe(&name).await?.with_context(|| format!("there is no table {name}"))?;
        let partitioned_by = self.db.partitioning(&table).await?.ok().map(|own| own.column.name);
        age_columns(&mut self.db, &table, partitioned_by.as_deref(), self.now).await
    }

    async fn obstacles(&mut self, table: &Table, column: Option<&AgeColumn>) -> Result<Vec<String>> {
        let mut obstacles = Vec::new();
        obstacles.extend(self.db.server().read_only.then(|| "the server is read-only".to_owned()));
        obstacles.extend(table.indexes.is_empty().then(|| "it has no key or index".to_owned()));
        let has_children = !self.families.links.descendants(&table.name).is_empty();
        obstacles.extend((table.key().is_none() && has_children).then(|| "it has children and no key".to_owned()));
        let grant = self.db.engine.missing_grant(&table.name, &[Privilege::Select, Privilege::Delete]).await?;
        obstacles.extend(grant.map(|grant| format!("it needs {grant}")));
        let triggers = self.db.engine.triggers(&table.name, TriggerEvent::Delete).await?;
        obstacles.extend((!triggers.is_empty()).then(|| format!("a delete fires the trigger {}", triggers.join(", "))));
        let rules = self.minimum_ages.on(&table.name.database, &table.name.table);
        let broken = rules
            .into_iter()
            .find(|rule| column.is_some_and(|own| rule.is_on(&own.name)) && self.age.is_surely_below(rule.age));
        obstacles.extend(broken.map(|rule| format!("its minimum age is {}", rule.age)));
        Ok(obstacles)
    }

    async fn measure(&mut self, entry: &CatalogEntry, chosen: Option<&str>) -> Result<Measure> {
        let table = self.db.engine.describe(&entry.table_name()).await?.context("it is gone")?;
        if let Some(bar) = table.unfit.as_deref().or(table.own_mark.as_ref().map(|_| "is an archive")) {
            return Ok(Measure { obstacles: vec![format!("it {bar}")], ..Measure::default() });
        }
        let partitioning = self.db.partitioning(&table).await?.ok();
        let partitions = partitioning.as_ref().map(|own| own.partitions.len());
        let partitioned_by = partitioning.map(|own| own.column.name);
        let columns = age_columns(&mut self.db, &table, partitioned_by.as_deref(), self.now).await?;
        let best = columns.iter().find(|own| chosen.map_or(own.flaw.is_none(), |name| own.name == name)).cloned();
        let obstacles = self.obstacles(&table, best.as_ref()).await?;
        let mut measure = Measure { columns, partitions, partitioned_by, obstacles, ..Measure::default() };
        let Some((best, column)) = best.and_then(|best| table.column(&best.name).map(|column| (best, column))) else {
            measure.obstacles.push(match measure.columns.first() {
                Some(own) if own.sampled.rows == 0 => "it is empty".to_owned(),
                Some(AgeColumn { name, flaw: Some(flaw), .. }) => format!("no age column: {name} {flaw}"),
                _ => "no age column".to_owned(),
            });
            return Ok(measure);
        };
        let mut due = Filter::default();
        self.db.add_age(&mut due, column, best.column_format, &self.cutoff);
        let rows = entry.facts.rows.max(1) as f64;
        let mut share = best.share_before(self.cutoff.local.parse()?);
        // An index tells few rows from none. For a large range InnoDB only guesses.
        if let Some(index) = table.index_starting_with(std::slice::from_ref(&best.name)).filter(|_| share < 0.05) {
            let entries = self.db.engine.range_size(&table.name, index, &due.sql).await?;
            share = entries.filter(|entries| *entries > 1).map_or(share, |entries| (entries as f64 / rows).min(1.0));
        }
        let cutoff = self.cutoff.local.parse()?;
        let child = self.families.independent_child(&mut self.db, &table.name, &due, [cutoff, self.now]).await?;
        measure.in_use_by = child.map(|name| name_on(&self.address, &name));
        measure.is_reference = entry.facts.rows < FEWEST_ROWS_OF_A_DEAD_LOG && best.last_seen < Some(cutoff)
            || SCHEMA_RECORDS.iter().any(|word| table.name.table.to_lowercase().contains(word));
        let part_of = |whole: u64, share: f64| (whole as f64 * share) as u64;
        Ok(Measure {
            old_rows: Some(part_of(entry.facts.rows, share)),
            old_bytes: Some(part_of(entry.facts.bytes, share)),
            growth_bytes_per_month: best.monthly_share(self.now).map(|share| part_of(entry.facts.bytes, share)),
            column: Some(best.name),
            ..measure
        })
    }

    /// By the `chosen` column, or else the best. It then rests for as long as it worked, so that a server never
    /// spends more than half a core on a survey. Only a server that cannot be reached is an error.
    pub async fn survey(&mut self, entry: CatalogEntry, chosen: Option<&str>) -> Result<Surveyed> {
        let started = Instant::now();
        let measure = match self.measure(&entry, chosen).await {
            Ok(measure) => measure,
            Err(error) => {
                if error.downcast_ref::<DbError>().is_some_and(|error| error.failure == Failure::Lost) {
                    self.db = Self::connect(&self.address).await?;
                }
                Measure { obstacles: vec![format!("it cannot be measured: {error:#}")], ..Measure::default() }
            }
        };
        tokio::time::sleep(started.elapsed().min(LONGEST_REST)).await;
        let children = self
            .families
            .links
            .descendants(&entry.table_name())
            .into_iter()
            .map(|name| name_on(&self.address, name))
            .collect();
        Ok(Surveyed { entry, children, measure: Some(measure) })
    }
}
