//! `doctor`.

use clap::Args;

use super::Exit;
use super::output::Format;
use crate::ops::doctor::{self, Finding};
use crate::store::Store;

#[derive(Args)]
pub struct Doctor {
    /// Also send a test alert through each channel
    #[arg(long)]
    send: bool,
    #[command(flatten)]
    format: Format,
}

impl Doctor {
    pub async fn run(self, store: &Store) -> Exit {
        let findings = doctor::examine(store, self.send).await?;
        let code = u8::from(findings.iter().any(|finding| !finding.ok));
        let row = |Finding { subject, ok, detail }| [if ok { "ok" } else { "FAILED" }.to_owned(), subject, detail];
        self.format.list(findings, ["STATE", "WHAT", "DETAIL"], row)?;
        Ok(code)
    }
}
