//! `find`.

use anyhow::Result;
use clap::Args;
use toml::{Table, Value};

use super::Exit;
use super::output::{self, Format, note, say};
use crate::model::{RestoreStep, Step, counted};
use crate::ops::find::{self, Found, Search};
use crate::store::Store;

#[derive(Args)]
pub struct Find {
    #[command(flatten)]
    search: Search,
    #[command(flatten)]
    format: Format,
}

fn command_line(restore: &RestoreStep) -> Result<String> {
    let mut step = Step::Restore(Box::new(restore.clone()));
    step.strip_passwords()?;
    let mut words = vec!["stowdeck".to_owned(), "restore".to_owned()];
    for (key, value) in Table::try_from(step)?.into_iter().filter(|(key, _)| key != "kind") {
        for value in value.as_array().cloned().unwrap_or(vec![value]) {
            words.push(format!("--{}", key.replace('_', "-")));
            words.extend(Value::as_str(&value).map(str::to_owned));
        }
    }
    Ok(shell_words::join(words))
}

fn print(Found { shard, row, restore }: &Found) -> Result<()> {
    let shard = shard.as_ref().map(|shard| format!(", shard {shard}")).unwrap_or_default();
    say(format!("{} is in the {}: {} on {}{shard}", row.key, row.side, row.table, row.server))?;
    let values: Vec<(&str, String)> = row.values.iter().map(|(name, value)| (name.as_str(), value.clone())).collect();
    output::fields(&values).lines().try_for_each(|line| say(format!("  {line}")))?;
    restore.iter().try_for_each(|restore| say(format!("  {}", command_line(restore)?)))?;
    say("")
}

impl Find {
    pub async fn run(self, store: &Store) -> Exit {
        let findings = find::find(store, &self.search).await?;
        if self.format.json {
            output::json(&findings)?;
        } else {
            findings.rows.iter().try_for_each(print)?;
        }
        findings.gaps.iter().for_each(|gap| note(format!("warning: {gap}")));
        let rows = counted(findings.rows.len() as u64, "row");
        note(format!("{rows} in the {} searched", counted(findings.searched, "table")));
        Ok(match (findings.searched, findings.gaps.len()) {
            (0, _) => 1,
            (_, 0) => 0,
            _ => 3,
        })
    }
}
