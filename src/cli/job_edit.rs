//! `job edit`.

use std::any::TypeId;

use anyhow::Result;
use clap::{ArgAction, Args};
use toml::Value;

use super::apply::Manner;
use crate::model::{JobEdit, invalid, not_valid};
use crate::ops::jobs;
use crate::store::Store;

#[derive(Args)]
pub struct Changes {
    /// Give a key of the job, or of its archive steps, this value; a list has commas
    #[arg(long, value_name = "KEY=VALUE", required_unless_present = "unset")]
    set: Vec<String>,
    /// Remove this key, so that its default holds
    #[arg(long, value_name = "KEY")]
    unset: Vec<String>,
    #[command(flatten)]
    manner: Manner,
}

fn value_of(key: &str, text: &str) -> Result<Value> {
    let option = JobEdit::option(key)?;
    let numbers = [TypeId::of::<u32>(), TypeId::of::<u64>(), TypeId::of::<usize>()];
    Ok(match option.get_action() {
        ArgAction::SetTrue => text.parse::<bool>().map_err(not_valid(key))?.into(),
        ArgAction::Append => JobEdit::list(text),
        _ if numbers.iter().any(|number| option.get_value_parser().type_id() == *number) => {
            text.parse::<i64>().map_err(not_valid(key))?.into()
        }
        _ => text.into(),
    })
}

impl Changes {
    pub async fn run(self, store: &Store, names: &[String]) -> Result<()> {
        let mut edit = JobEdit::default();
        for pair in &self.set {
            let Some((key, text)) = pair.split_once('=') else { invalid!("--set takes KEY=VALUE, such as retries=2") };
            edit.0.push((key.to_owned(), Some(value_of(key, text)?)));
        }
        for key in self.unset {
            JobEdit::option(&key)?;
            edit.0.push((key, None));
        }
        let mut stored = Vec::new();
        for name in names {
            stored.push(jobs::get(store, name).await?.job);
        }
        self.manner.apply(store, jobs::edited(store, &stored, &edit).await?, "job edit".to_owned()).await
    }
}
