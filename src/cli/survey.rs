//! `survey`.

use std::io::Write;

use clap::Args;

use super::Exit;
use super::output::{Format, note, or_dash};
use crate::model::{Step, bytes, count, counted, invalid, job_file, one_line, suggestion};
use crate::ops::survey::{Answers, Surveyed, Surveyor, USUAL_AGE, propose};
use crate::store::Store;

/// Fewer are measured before anyone wonders.
const MANY_TABLES: usize = 200;

#[derive(Args)]
pub struct Survey {
    /// Connection name or URL
    #[arg(value_name = "CONN")]
    source: String,
    /// Only this table; with --toml it gets a job even if it has one, or its old rows are in use
    #[arg(long, value_name = "T")]
    table: Vec<String>,
    /// Every database that the account sees, and not only the URL's
    #[arg(long)]
    all_databases: bool,
    #[command(flatten)]
    answers: Answers,
    /// Print a job for each table that is ready for one, for `job apply`
    #[arg(long, conflicts_with = "json")]
    toml: bool,
    #[command(flatten)]
    format: Format,
}

fn row(table: Surveyed) -> [String; 8] {
    let (remark, measure) = (table.remark(), table.measure.unwrap_or_default());
    [
        table.entry.name,
        bytes(table.entry.facts.bytes),
        count(table.entry.facts.rows),
        or_dash(measure.growth_bytes_per_month.map(bytes)),
        or_dash(measure.column),
        or_dash(measure.old_rows.map(count)),
        or_dash(measure.old_bytes.map(bytes)),
        remark,
    ]
}

impl Survey {
    pub async fn run(self, store: &Store) -> Exit {
        if self.toml {
            // A missing answer is told before the server is asked.
            propose(store, &self.source, &[], &self.answers).await?;
        }
        let age = self.answers.older_than.unwrap_or(USUAL_AGE);
        let mut surveyor = Surveyor::open(store, &self.source, age).await?;
        let mut entries =
            surveyor.tables(store, self.all_databases || self.table.iter().any(|own| own.contains('.'))).await?;
        let is_named = |own: &crate::ops::catalog::CatalogEntry, name: &String| {
            own.name == *name || own.table_name().to_string() == *name
        };
        if let Some(name) = self.table.iter().find(|name| !entries.iter().any(|own| is_named(own, name))) {
            invalid!("there is no table {name}{}", suggestion(name, entries.iter().map(|own| own.name.as_str())));
        }
        entries.retain(|own| self.table.is_empty() || self.table.iter().any(|name| is_named(own, name)));
        if entries.len() > MANY_TABLES {
            note(format!("measuring {}; `conn tables` lists them at once", counted(entries.len() as u64, "table")));
        }
        surveyor.read_families(store).await?;
        let mut tables = Vec::new();
        for entry in entries {
            tables.push(surveyor.survey(entry, None).await?);
        }
        if !self.toml {
            let older = format!("OLDER THAN {age}");
            let heading = ["TABLE", "SIZE", "ROWS", "A MONTH ADDS", "AGE COLUMN", &older, "THEIR SIZE", "REMARK"];
            return self.format.list(tables, heading, row).map(|()| 0);
        }
        let (chosen, others): (Vec<&Surveyed>, Vec<&Surveyed>) =
            tables.iter().partition(|own| own.is_ready() || !self.table.is_empty());
        let proposal = propose(store, &self.source, &chosen, &self.answers).await?;
        let mut text =
            "# Before you apply these, delete the job of any table whose old rows the application still reads.\n"
                .to_owned();
        let is_taken_along = |name: &String| {
            chosen.iter().any(|own| {
                own.children.contains(name) && own.measure.as_ref().is_some_and(|own| own.in_use_by.is_none())
            })
        };
        let others = others
            .into_iter()
            .filter(|own| !is_taken_along(&own.entry.name))
            .map(|own| (own.entry.name.clone(), own.remark()));
        for (table, cause) in proposal.left_out.iter().cloned().chain(others) {
            text += &format!("# No new job for {}: {}\n", one_line(&table), one_line(&cause));
        }
        for step in proposal
            .jobs
            .iter()
            .flat_map(|job| &job.steps)
            .filter_map(Step::as_archive)
            .filter(|step| step.with_children)
        {
            let children =
                chosen.iter().filter(|own| own.entry.name == step.table).flat_map(|own| own.children.clone());
            text += &format!(
                "# The rows of {} take along those of {}\n",
                one_line(&step.table),
                one_line(&Vec::from_iter(children).join(", "))
            );
        }
        if !proposal.jobs.is_empty() {
            text += &format!("\n{}", job_file::render(&proposal.jobs)?);
        }
        std::io::stdout().write_all(text.as_bytes())?;
        Ok(0)
    }
}
