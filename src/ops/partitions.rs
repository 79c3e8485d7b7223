//! A table's partitions: looking at them, and planning the coming ones.

use anyhow::Result;

use crate::archive::partitions::{self, Overview};
use crate::db::TableName;
use crate::model::{PartitionsStep, Step};
use crate::resolve;
use crate::store::{AsideNote, Store};

/// Partitions are due by the age of an enabled job that takes all the table's old rows.
pub async fn overview(store: &Store, source: &str, table: &str) -> Result<Overview> {
    let address = resolve::address(store, source).await?;
    let (name, mut ages) = (TableName::parse(table, address.database()), Vec::new());
    let steps = store.jobs().await?.into_iter().filter(|stored| stored.job.enabled).flat_map(|stored| stored.job.steps);
    for step in Vec::from_iter(steps.filter(|step| step.direction().is_some_and(|own| own.deletes_from_production()))) {
        for step in resolve::steps_by_shard(store, step).await.iter().filter_map(Step::as_archive) {
            let own = store.bare_address(&step.source).await?;
            if own.is_some_and(|own| {
                own.endpoint() == address.endpoint() && TableName::parse(&step.table, own.database()) == name
            }) {
                let takes_all = step.filter.is_none() && !step.unreferenced;
                ages.extend(step.column.clone().zip(step.older_than).filter(|_| takes_all));
            }
        }
    }
    let mut overview = partitions::overview(&address, table, &ages).await?;
    let (known, abandoned) = (store.home.asides(), unfinished(store).await?);
    for aside in &overview.set_aside {
        let is_it = |note: &&AsideNote| aside.ends_with(&note.name);
        overview.unfinished.extend(match known.iter().find(is_it) {
            Some(_) => abandoned.iter().find(is_it).map(|note| format!("{note}; run it again")),
            None => Some(format!(
                "another home has set a partition aside as {aside}, where the application cannot see its rows"
            )),
        });
    }
    Ok(overview)
}

/// The statements that the step would run, on all its shards.
pub async fn plan(store: &Store, step: &PartitionsStep) -> Result<Vec<String>> {
    Step::Partitions(Box::new(step.clone())).validate()?;
    let mut ddl = Vec::new();
    for (_, own) in resolve::partition_steps(store, step).await? {
        ddl.extend(partitions::ddl_ahead(&resolve::address(store, &own.source).await?, &own).await?);
    }
    Ok(ddl)
}

/// Those whose runs have ended.
pub async fn unfinished(store: &Store) -> Result<Vec<AsideNote>> {
    let live = store.live_runs().await?;
    let is_at_work =
        |run: i64| live.iter().any(|own| own.id == run) && crate::store::is_locked(&store.home.run(run).lock_path());
    Ok(store.home.asides().into_iter().filter(|note| !is_at_work(note.run)).collect())
}
