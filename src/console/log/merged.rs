//! The merged log of many runs, written to a file with no name so that the viewer reads it as any other.

use std::fs::File;
use std::io::{BufWriter, Seek, Write};
use std::ops::ControlFlow;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use anyhow::Result;

use crate::console::widgets::phrases;
use crate::model::Moment;
use crate::ops::logs::{LogQuery, MergedLine, MergedLog};
use crate::store::Store;

/// Past this the file starts again, so that the latest lines are those that are kept.
const LARGEST_BYTES: u64 = 32 << 20;

pub struct Merged {
    pub query: LogQuery,
    file: File,
    /// Taken while it is being read.
    log: Mutex<Option<MergedLog>>,
    /// The offset of each stretch of one run's lines, and that run.
    stretches: Mutex<Vec<(u64, i64)>>,
}

impl Merged {
    pub fn new(query: LogQuery) -> Result<Arc<Self>> {
        let log = Mutex::new(Some(MergedLog::new(query.clone())));
        Ok(Arc::new(Self { query, file: tempfile::tempfile()?, log, stretches: Mutex::default() }))
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.file.as_raw_fd()).into()
    }

    pub fn run_at(&self, offset: u64) -> Option<i64> {
        let stretches = self.stretches.lock().unwrap_or_else(PoisonError::into_inner);
        stretches.iter().rfind(|(start, _)| *start <= offset).map(|(_, run)| *run)
    }

    /// Adds the lines that have come, unless the viewer has dropped it meanwhile.
    pub async fn catch_up(wanted: Weak<Self>, store: &Store) -> Result<()> {
        let Some(this) = wanted.upgrade() else { return Ok(()) };
        let Some(mut log) = this.log.lock().unwrap_or_else(PoisonError::into_inner).take() else { return Ok(()) };
        let mut out = BufWriter::new(&this.file);
        let (mut size, now) = (out.stream_position()?, Moment::now());
        let add = |line: MergedLine| {
            let mut stretches = this.stretches.lock().unwrap_or_else(PoisonError::into_inner);
            let mut text = format!("{} {}\n", phrases::when(line.at, now), line.after_time());
            if size > LARGEST_BYTES {
                out.rewind()?;
                this.file.set_len(0)?;
                text.insert_str(0, "WARN  earlier lines are left out; choose a job or a shorter time\n");
                (size, *stretches) = (0, Vec::new());
            }
            if stretches.last().is_none_or(|(_, run)| *run != line.run) {
                stretches.push((size, line.run));
            }
            out.write_all(text.as_bytes())?;
            size += text.len() as u64;
            Ok(if wanted.strong_count() > 1 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        };
        let read = log.read(store, add).await;
        out.flush()?;
        *this.log.lock().unwrap_or_else(PoisonError::into_inner) = Some(log);
        read
    }
}
