//! `min-age`.

use clap::Subcommand;

use super::Exit;
use super::output::{Format, note};
use crate::model::{MinimumAge, some_of};
use crate::ops::minimum_ages;
use crate::store::Store;

#[derive(Subcommand)]
pub enum Command {
    /// Keep every run from deleting a table's rows before they are this old
    Set {
        #[command(flatten)]
        rule: MinimumAge,
        /// Change the one that the table has
        #[arg(long)]
        replace: bool,
    },
    /// List the minimum ages
    List(Format),
    /// Remove a table's minimum age
    Rm { table: String },
}

impl Command {
    pub async fn run(self, store: &Store) -> Exit {
        match self {
            Self::Set { rule, replace } => {
                let coverage = minimum_ages::set(store, rule.clone(), replace).await?;
                let [jobs, refused] =
                    [&coverage.jobs, &coverage.refused].map(|names| some_of(names.iter().map(String::as_str)));
                let covered = if jobs.is_empty() { "no job yet".to_owned() } else { format!("the job {jobs}") };
                note(format!("set {rule}; it covers {covered}"));
                if !refused.is_empty() {
                    note(format!("warning: runs of {refused} ask for younger rows, and will be refused"));
                }
            }
            Self::List(format) => {
                let row = |rule: MinimumAge| [rule.table, rule.age.to_string(), rule.column];
                format.list(minimum_ages::list(store).await?, ["TABLE", "MINIMUM AGE", "COLUMN"], row)?;
            }
            Self::Rm { table } => minimum_ages::remove(store, &table).await?,
        }
        Ok(0)
    }
}
