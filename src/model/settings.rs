//! The limits of one home.

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::{Invalid, Span, invalid, invalid_key, not_valid, suggestion};

const SMALLEST_BYTES: u64 = 1000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub max_runs: u32,
    pub max_moves_per_server: u32,
    pub keep_runs: Span,
    pub keep_bytes: u64,
    pub max_output: u64,
    pub queue_alert_wait: Span,
    pub queue_alert_length: u32,
    pub surprise_factor: u32,
    pub surprise_rows: u32,
    pub metrics_file: String,
    pub theme: String,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_runs: 64,
            max_moves_per_server: 2,
            keep_runs: Span::seconds(90 * 86_400),
            keep_bytes: 5 << 30,
            max_output: 100 << 20,
            queue_alert_wait: Span::seconds(1800),
            queue_alert_length: 100,
            surprise_factor: 5,
            surprise_rows: 1000,
            metrics_file: String::new(),
            theme: "default".to_owned(),
        }
    }
}

impl Settings {
    /// Each setting's key, value and meaning.
    pub fn entries(&self) -> [(&'static str, String, &'static str); 11] {
        [
            ("max_runs", self.max_runs.to_string(), "Most runs at once"),
            (
                "max_moves_per_server",
                self.max_moves_per_server.to_string(),
                "Most archives and restores at once on one source server",
            ),
            ("keep_runs", self.keep_runs.to_string(), "How long runs, their output and their keys are kept"),
            ("keep_bytes", ByteSize(self.keep_bytes).to_string(), "Most disk for all runs' files; the oldest go first"),
            ("max_output", ByteSize(self.max_output).to_string(), "Most output kept of one run"),
            ("queue_alert_wait", self.queue_alert_wait.to_string(), "Alert when a run has been queued this long"),
            ("queue_alert_length", self.queue_alert_length.to_string(), "Alert when this many runs are queued"),
            (
                "surprise_factor",
                self.surprise_factor.to_string(),
                "A scheduled run needs approval at this multiple of its usual rows; 0 for never",
            ),
            (
                "surprise_rows",
                self.surprise_rows.to_string(),
                "Approval is needed only at this many rows more than usual",
            ),
            (
                "metrics_file",
                self.metrics_file.clone(),
                "File that the scheduler keeps current for node_exporter; empty for none",
            ),
            ("theme", self.theme.clone(), "The console's theme"),
        ]
    }

    pub fn set(&mut self, key: &str, value: &str) -> Result<(), Invalid> {
        let value = value.trim();
        let number = || {
            let number = value.parse().ok().filter(|number: &u32| *number > 0);
            number.ok_or_else(|| Invalid::at(key, "takes a number above 0".to_owned()))
        };
        // A forgotten unit must not make retention remove everything.
        let size = || {
            let bytes = value.parse().ok().map(|size: ByteSize| size.0).filter(|bytes| *bytes >= SMALLEST_BYTES);
            bytes.ok_or_else(|| Invalid::at(key, "takes a size of at least 1kB, such as 500MiB".to_owned()))
        };
        let span = || match value.parse::<Span>() {
            Ok(span) if span.0.is_zero() => invalid_key!(key, "must be above 0"),
            other => other.map_err(not_valid(key)),
        };
        match key {
            "max_runs" => self.max_runs = number()?,
            "max_moves_per_server" => self.max_moves_per_server = number()?,
            "keep_runs" => self.keep_runs = span()?,
            "keep_bytes" => self.keep_bytes = size()?,
            "max_output" => self.max_output = size()?,
            "queue_alert_wait" => self.queue_alert_wait = span()?,
            "queue_alert_length" => self.queue_alert_length = number()?,
            "surprise_factor" => self.surprise_factor = if value == "0" { 0 } else { number()? },
            "surprise_rows" => self.surprise_rows = number()?,
            "metrics_file" if value.is_empty() || value.starts_with('/') && value.ends_with(".prom") => {
                value.clone_into(&mut self.metrics_file)
            }
            "metrics_file" => invalid_key!(key, "takes a full path that ends in .prom"),
            "theme" => value.clone_into(&mut self.theme),
            _ => invalid!("there is no setting {key:?}{}", suggestion(key, self.entries().map(|(key, ..)| key))),
        }
        Ok(())
    }
}
