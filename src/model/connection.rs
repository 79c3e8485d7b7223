//! A named server.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Invalid, Limits, MaxLoad, Span, invalid_key, is_default, is_url};

/// Where a password is read from each time it is needed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PasswordSource {
    /// `MYSQL_PWD`, then `~/.my.cnf`, as the mysql client does; `PGPASSWORD`, then `~/.pgpass`, as psql does.
    #[default]
    Client,
    /// A 0600 file in the home.
    Saved,
    Env(String),
    File(PathBuf),
    Command(String),
    OptionFile(PathBuf),
}

impl PasswordSource {
    pub fn describe(&self) -> String {
        match self {
            Self::Client => "client defaults".to_owned(),
            Self::Saved => "saved in the home".to_owned(),
            Self::Env(name) => format!("${name}"),
            Self::File(path) | Self::OptionFile(path) => path.display().to_string(),
            Self::Command(_) => "a command".to_owned(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Connection {
    pub name: String,
    /// Never holds a password.
    pub url: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub password_from: PasswordSource,
    #[serde(flatten)]
    pub care: Care,
}

/// What every move on a connection's server inherits, under whichever name it reaches that server.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, clap::Args)]
#[serde(default)]
pub struct Care {
    /// Name of a connection to a replica of this server; every move watches it, or waits until it has the rows
    #[arg(long, value_name = "NAME")]
    #[serde(skip_serializing_if = "is_default")]
    pub replica: Vec<String>,
    /// HOST or HOST:PORT of a discovered replica not to wait for, such as a delayed one
    #[arg(long, value_name = "HOST")]
    #[serde(skip_serializing_if = "is_default")]
    pub ignore_replica: Vec<String>,
    /// Default max_lag for runs that move rows from this server
    #[arg(long, value_name = "SPAN")]
    #[serde(skip_serializing_if = "is_default")]
    pub max_lag: Option<Span>,
    /// Default max_load for runs from this server, such as Threads_running=40
    #[arg(long, value_name = "LIMITS")]
    #[serde(skip_serializing_if = "is_default")]
    pub max_load: Option<MaxLoad>,
    /// Default rows_per_second for runs from this server
    #[arg(long, value_name = "N")]
    #[serde(skip_serializing_if = "is_default")]
    pub rows_per_second: Option<u64>,
    /// Default throttle_query for runs from this server
    #[arg(long, value_name = "SQL")]
    #[serde(skip_serializing_if = "is_default")]
    pub throttle_query: Option<String>,
}

impl Care {
    pub fn limits(&self) -> Limits {
        let Self { max_lag, max_load, rows_per_second, throttle_query, .. } = self.clone();
        Limits { max_lag, max_load, rows_per_second, throttle_query, ..Limits::default() }
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        // A URL is not quoted, since it may hold a password.
        if self.replica.iter().any(|name| is_url(name) || name.contains('@')) {
            invalid_key!("replica", "takes the name of a connection, not a URL");
        }
        self.limits().validate()
    }
}
