//! Setting tables' minimum ages, and checking jobs against them before they run.

use anyhow::{Result, bail};

use crate::db::TableName;
use crate::model::{ArchiveStep, Direction, Invalid, MinimumAge, MinimumAges, Step, invalid, invalid_key, suggestion};
use crate::resolve;
use crate::store::Store;

/// What a minimum age means for the jobs that exist.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Coverage {
    pub jobs: Vec<String>,
    /// Those of them whose runs will now be refused.
    pub refused: Vec<String>,
}

/// The rules on any table that the step deletes from.
async fn rules_on(store: &Store, ages: &MinimumAges, step: &Step) -> Result<Vec<MinimumAge>> {
    let mut rules = Vec::new();
    if ages.rules.is_empty() || !step.direction().is_some_and(Direction::deletes_from_production) {
        return Ok(rules);
    }
    for step in resolve::steps_by_shard(store, step.clone()).await {
        let Step::Archive(step) = step else { continue };
        let address = store.bare_address(&step.source).await?;
        let Some(name) = TableName::parse(&step.table, address.as_ref().and_then(|address| address.database())) else {
            continue;
        };
        for rule in ages.on(&name.database, &name.table) {
            if !rules.contains(rule) {
                rules.push(rule.clone());
            }
        }
    }
    Ok(rules)
}

fn crosses(step: &Step, rule: &MinimumAge) -> bool {
    matches!(step.as_archive(), Some(ArchiveStep { column: Some(column), older_than: Some(age), .. }) if rule.is_crossed_by(column, *age))
}

/// Refuses early what every run of the step would be refused for.
pub async fn check(store: &Store, step: &Step) -> Result<()> {
    if let Some(ArchiveStep { older_than: Some(age), .. }) = step.as_archive()
        && let Some(rule) =
            rules_on(store, &*resolve::minimum_ages(store).await?, step).await?.iter().find(|rule| crosses(step, rule))
    {
        invalid_key!("older_than", "is not valid: {age} is below {rule}");
    }
    Ok(())
}

pub async fn list(store: &Store) -> Result<Vec<MinimumAge>> {
    store.minimum_ages().await
}

/// One that exists is changed only with `replace`, so that a slip cannot lower it.
pub async fn set(store: &Store, rule: MinimumAge, replace: bool) -> Result<Coverage> {
    rule.validate()?;
    let old = list(store).await?.into_iter().find(|old| old.table == rule.table);
    if let Some(old) = old.as_ref().filter(|old| **old != rule && !replace) {
        bail!(Invalid::taken("table", format!("has one already: {old}")));
    }
    let was = old.map(|old| format!(", was {} by {}", old.age, old.column)).unwrap_or_default();
    store.set_minimum_age(&rule.table, Some(&rule), &format!("{} by {}{was}", rule.age, rule.column)).await?;
    let ages = resolve::minimum_ages(store).await?;
    let mut coverage = Coverage::default();
    for stored in store.jobs().await? {
        for step in &stored.job.steps {
            if rules_on(store, &ages, step).await?.contains(&rule) {
                coverage.jobs.push(stored.job.name.clone());
                coverage.refused.extend(crosses(step, &rule).then(|| stored.job.name.clone()));
            }
        }
    }
    coverage.jobs.dedup();
    coverage.refused.dedup();
    Ok(coverage)
}

pub async fn remove(store: &Store, table: &str) -> Result<()> {
    let rules = list(store).await?;
    let Some(old) = rules.iter().find(|rule| rule.table == table) else {
        invalid!("{table:?} has no minimum age{}", suggestion(table, rules.iter().map(|rule| rule.table.as_str())));
    };
    store.set_minimum_age(table, None, &format!("was {} by {}", old.age, old.column)).await
}
