//! `selftest`.

use clap::Args;

use super::Exit;
use super::output::{self, Format, say};
use crate::ops::selftest::{self, Selftest};
use crate::store::Store;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    ends: Selftest,
    #[command(flatten)]
    format: Format,
}

impl Arguments {
    pub async fn run(self, store: &Store) -> Exit {
        let report = selftest::run(store, &self.ends).await?;
        if self.format.json {
            output::json(&report)?;
        } else {
            report.checks.iter().try_for_each(|check| say(format!("ok      {check}")))?;
            report.errors.iter().try_for_each(|error| say(format!("FAILED  {error}")))?;
        }
        Ok(u8::from(!report.passed))
    }
}
