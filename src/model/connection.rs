//! A named server.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::is_default;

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
}
