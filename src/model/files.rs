//! The options that only an archive in files has.

use clap::{Args, ValueEnum};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::errors::{Invalid, invalid_key};
use super::{Age, Moment, is_default};

pub const DEFAULT_FILE_NAME: &str = "%Y-%m-%d-%D.%t";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum FileFormat {
    #[default]
    Parquet,
    #[value(alias = "dump", alias = "pt-archiver")]
    #[serde(alias = "dump", alias = "pt-archiver")]
    Tsv,
    Csv,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, Args)]
#[serde(default)]
pub struct FileOptions {
    /// Format of the files in a file:// or s3:// dest; by default parquet. tsv and csv are pt-archiver's
    #[arg(long, value_name = "FORMAT")]
    pub format: Option<FileFormat>,
    /// Name of a tsv or csv file in the dest, with pt-archiver's % codes; by default %Y-%m-%d-%D.%t
    #[arg(long, value_name = "PATTERN")]
    pub file_name: Option<String>,
    /// Start a new tsv or csv file with the columns' names
    #[arg(long)]
    #[serde(skip_serializing_if = "is_default")]
    pub header: bool,
    /// Publish a file once this many rows have moved; by default 500000
    #[arg(long, value_name = "N")]
    pub file_rows: Option<u64>,
}

/// Picks rows in files by the date that they were filed under.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, Args)]
#[serde(default)]
pub struct DateRange {
    /// From files: only rows of this date or later, such as 2026-01-01
    #[arg(long, value_name = "DATE")]
    pub since: Option<String>,
    /// From files: only rows before this date, such as 2026-02-01
    #[arg(long, value_name = "DATE")]
    pub before: Option<String>,
}

impl FileOptions {
    pub fn format(&self) -> FileFormat {
        self.format.unwrap_or_default()
    }

    pub fn validate(&self, has_children: bool) -> Result<(), Invalid> {
        let name = self.file_name.as_deref().unwrap_or(DEFAULT_FILE_NAME);
        match self.format() {
            FileFormat::Parquet if self.file_name.is_some() => invalid_key!("file_name", "needs the format tsv or csv"),
            FileFormat::Parquet if self.header => invalid_key!("header", "needs the format tsv or csv"),
            _ if self.file_rows == Some(0) => invalid_key!("file_rows", "must be at least 1"),
            _ if name.contains('\0') || name.split('/').any(|part| matches!(part, "" | "." | ".." | "_stowdeck")) => {
                invalid_key!("file_name", "must name a file inside the dest's folder, such as {DEFAULT_FILE_NAME}")
            }
            _ if has_children && !name.contains("%t") => {
                invalid_key!("file_name", "needs %t, so that each table has a file of its own")
            }
            _ => Ok(()),
        }
    }

    /// The name of a text file, by pt-archiver's codes. Any other `%` stays as it is.
    pub fn name_at(&self, time: DateTime, database: &str, table: &str) -> String {
        let mut pieces = self.file_name.as_deref().unwrap_or(DEFAULT_FILE_NAME).split('%');
        let mut name = pieces.next().unwrap_or_default().to_owned();
        let harmless = |text: &str| if text.trim_matches('.').is_empty() { "_".into() } else { text.replace('/', "_") };
        for piece in pieces {
            let value = match piece.chars().next() {
                Some('D') => Some(harmless(database)),
                Some('t') => Some(harmless(table)),
                Some('i') => Some(time.strftime("%M").to_string()),
                Some('s') => Some(time.strftime("%S").to_string()),
                Some(code @ ('Y' | 'm' | 'd' | 'H')) => Some(time.strftime(&format!("%{code}")).to_string()),
                _ => None,
            };
            name += &value.map_or_else(|| format!("%{piece}"), |value| value + &piece[1..]);
        }
        name
    }
}

impl DateRange {
    pub fn is_set(&self) -> bool {
        self.since.is_some() || self.before.is_some()
    }

    /// Both ends as `2026-01-31 02:30:00`.
    pub fn bounds(&self) -> Result<[Option<String>; 2], Invalid> {
        let read = |text: &str| {
            let ago = || text.parse::<Age>().ok()?.before(Moment::now().in_zone(&TimeZone::system()).datetime()).ok();
            text.parse::<DateTime>().ok().or_else(ago)
        };
        let bound = |key: &str, text: &Option<String>| match text.as_deref().map(|text| read(text.trim())) {
            Some(Some(time)) => Ok(Some(time.strftime("%Y-%m-%d %H:%M:%S").to_string())),
            Some(None) => {
                invalid_key!(key, "is not a date; write 2026-01-31, \"2026-01-31 02:30:00\" or an age such as 90d")
            }
            None => Ok(None),
        };
        match [bound("since", &self.since)?, bound("before", &self.before)?] {
            [Some(since), Some(before)] if since >= before => invalid_key!("before", "must be later than since"),
            bounds => Ok(bounds),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_pt_archivers_codes_and_stay_in_the_folder() {
        let options = FileOptions { file_name: Some("%D/%Y%m%d-%H%i%s.%t.100%.%x".into()), ..FileOptions::default() };
        let name = options.name_at(jiff::civil::datetime(2026, 1, 2, 3, 4, 5, 0), "..", "a/b%Y");
        assert_eq!(name, "_/20260102-030405.a_b%Y.100%.%x");
    }
}
