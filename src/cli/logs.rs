//! `logs`.

use std::fs::File;
use std::io::{IsTerminal, Read, Write};
use std::time::Duration;

use clap::Args;

use super::Exit;
use super::output::note;
use crate::model::printable;
use crate::ops::runs;
use crate::store::{Store, if_present};

const POLL: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct Logs {
    run: i64,
    /// Keep printing until the run ends
    #[arg(long, short)]
    follow: bool,
}

/// A pipe gets the exact bytes. A terminal gets text that cannot steer it.
fn print(chunk: &[u8]) -> std::io::Result<()> {
    let mut out = std::io::stdout();
    if !out.is_terminal() {
        return out.write_all(chunk).and_then(|()| out.flush());
    }
    let columns: Vec<Vec<u8>> = chunk.split(|byte| *byte == b'\t').map(strip_ansi_escapes::strip).collect();
    out.write_all(printable(&String::from_utf8_lossy(&columns.join(&b'\t'))).as_bytes()).and_then(|()| out.flush())
}

impl Logs {
    pub async fn run(self, store: &Store) -> Exit {
        let (mut file, mut pending) = (None, Vec::new());
        loop {
            let run = runs::current(store, self.run).await?;
            let last_round = !self.follow || !run.status.is_live();
            let path = runs::output(store, self.run).await?;
            file = if file.is_some() { file } else { if_present(File::open(&path))? };
            while let Some(file) = &mut file {
                let read = Read::take(&mut *file, 1 << 20).read_to_end(&mut pending)?;
                // A character or an escape code is never cut in two, short of a huge line.
                let unbroken = if pending.len() > 1 << 20 { pending.len() } else { 0 };
                let whole = pending.iter().rposition(|byte| *byte == b'\n').map_or(unbroken, |end| end + 1);
                print(pending.drain(..if read == 0 && last_round { pending.len() } else { whole }).as_slice())?;
                if read == 0 {
                    break;
                }
            }
            if last_round {
                if file.is_none() {
                    let cause = match run.started_at {
                        Some(_) if !run.status.is_live() => "retention removed it".to_owned(),
                        _ => run.reason.unwrap_or_else(|| format!("it is {}", run.status)),
                    };
                    note(format!("run {} has no output: {cause}", run.id));
                }
                return Ok(0);
            }
            tokio::time::sleep(POLL).await;
        }
    }
}
