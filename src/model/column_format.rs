//! How a column that is no date type holds a date.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum ColumnFormat {
    #[value(alias = "unix", alias = "unix-seconds")]
    Seconds,
    #[value(alias = "unix-milliseconds")]
    Milliseconds,
    Yyyymmdd,
    Text,
}
