//! A fleet's connections and groups, as TOML that people write or JSON that a metadata service prints.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{
    Address, Care, Connection, Group, Invalid, MaxLoad, PasswordSource, Secret, Series, Span, check_name, invalid,
    invalid_key, ranges, suggestion,
};

pub const LARGEST_BYTES: u64 = 16 << 20;

/// What many connections share.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Credentials {
    user: Option<String>,
    password: Option<String>,
    password_env: Option<String>,
    password_file: Option<PathBuf>,
    password_command: Option<String>,
    option_file: Option<PathBuf>,
    /// URL options, such as `ssl-mode`.
    options: BTreeMap<String, String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Entry {
    name: String,
    url: String,
    credentials: Option<String>,
    password_env: Option<String>,
    password_file: Option<PathBuf>,
    password_command: Option<String>,
    option_file: Option<PathBuf>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    replica: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    ignore_replica: Vec<String>,
    max_lag: Option<Span>,
    max_load: Option<MaxLoad>,
    rows_per_second: Option<u64>,
    throttle_query: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    #[serde(skip_serializing)]
    credentials: BTreeMap<String, Credentials>,
    #[serde(alias = "connections", skip_serializing_if = "Vec::is_empty")]
    connection: Vec<Entry>,
    #[serde(alias = "groups", skip_serializing_if = "Vec::is_empty")]
    group: Vec<Group>,
}

#[derive(Debug, Clone, Default)]
pub struct Inventory {
    /// Each with the password to save for it, if one was given in full.
    pub connections: Vec<(Connection, Option<Secret>)>,
    pub groups: Vec<Group>,
}

impl Credentials {
    fn source(&self) -> Result<Option<PasswordSource>, Invalid> {
        if [&self.password_file, &self.option_file].into_iter().flatten().any(|path| !path.is_absolute()) {
            invalid_key!("password_file", "and option_file need a full path, since runs start in another folder");
        }
        let sources = [
            self.password.as_ref().map(|_| PasswordSource::Saved),
            self.password_env.clone().map(PasswordSource::Env),
            self.password_file.clone().map(PasswordSource::File),
            self.password_command.clone().map(PasswordSource::Command),
            self.option_file.clone().map(PasswordSource::OptionFile),
        ];
        let mut sources = sources.into_iter().flatten();
        match (sources.next(), sources.next()) {
            (source, None) => Ok(source),
            _ => invalid_key!("password", "has more than one source; give one"),
        }
    }
}

impl Entry {
    fn connection(
        &self,
        name: String,
        url: &str,
        shared: &Credentials,
    ) -> Result<(Connection, Option<Secret>), Invalid> {
        check_name("connection", &name)?;
        let mut address = Address::parse(url)?;
        let Self { password_env, password_file, password_command, option_file, .. } = self.clone();
        let password = address.password().map(|password| password.0.clone());
        let own = Credentials {
            password,
            password_env,
            password_file,
            password_command,
            option_file,
            ..Credentials::default()
        };
        if let Address::MySql(server) | Address::Postgres(server) = &mut address {
            if server.user.is_empty() {
                server.user = shared.user.clone().unwrap_or_default();
            }
            server.options = shared.options.clone().into_iter().chain(std::mem::take(&mut server.options)).collect();
        }
        let chosen = if own.source()?.is_some() { &own } else { shared };
        // Read again, so that the shared options are checked too.
        let url = Address::parse(&address.to_string())?.to_string();
        let Self { replica, ignore_replica, max_lag, max_load, rows_per_second, throttle_query, .. } = self.clone();
        let care = Care { replica, ignore_replica, max_lag, max_load, rows_per_second, throttle_query };
        care.validate()?;
        let password_from = chosen.source()?.unwrap_or_default();
        Ok((Connection { name, url, password_from, care }, chosen.password.clone().map(Secret)))
    }

    fn expand(
        &self,
        credentials: &BTreeMap<String, Credentials>,
    ) -> Result<Vec<(Connection, Option<Secret>)>, Invalid> {
        let none = Credentials::default();
        let shared = match &self.credentials {
            None => &none,
            Some(name) => credentials.get(name).ok_or_else(|| {
                let hint = suggestion(name, credentials.keys().map(String::as_str));
                Invalid::new(format!("there are no credentials {name:?}{hint}"))
            })?,
        };
        let names = ranges::expand(&self.name)?;
        // One connection's URL is taken as it is, since its password may hold braces.
        let urls = if names.len() == 1 {
            vec![self.url.clone()]
        } else {
            Series::parse(&self.url, &[])?.spread(names.len())?
        };
        let spread = |pattern: &String| Series::parse(pattern, &[])?.spread(names.len());
        let replicas: Vec<Vec<String>> = self.replica.iter().map(spread).collect::<Result<_, _>>()?;
        let connection = |(ordinal, name): (usize, String)| {
            let replica = replicas.iter().map(|each| each[ordinal].clone()).collect();
            Self { replica, ..self.clone() }.connection(name, &urls[ordinal], shared)
        };
        names.into_iter().enumerate().map(connection).collect()
    }
}

/// A parser quotes a value of the wrong type, which may be a password.
fn without_value(message: &str) -> String {
    match message.strip_prefix("invalid type: ").and_then(|rest| rest.rsplit_once(", expected ")) {
        Some((_, expected)) => format!("a value has the wrong type; expected {expected}"),
        None => message.to_owned(),
    }
}

impl Inventory {
    /// `origin` names the text in errors, which never quote it.
    pub fn parse(origin: &str, text: &str) -> Result<Self, Invalid> {
        let file: File = if text.trim_start().starts_with('{') {
            serde_json::from_str(text)
                .map_err(|error| Invalid::new(format!("{origin}: {}", without_value(&error.to_string()))))?
        } else {
            toml::from_str(text).map_err(|error| {
                let line =
                    text.bytes().take(error.span().map_or(0, |span| span.start)).filter(|byte| *byte == b'\n').count();
                Invalid::new(format!("{origin}:{}: {}", line + 1, without_value(error.message())))
            })?
        };
        let mut inventory = Self { connections: Vec::new(), groups: file.group };
        for (number, entry) in (1..).zip(&file.connection) {
            let named = if check_name("connection", &entry.name).is_ok() {
                entry.name.clone()
            } else {
                format!("number {number}")
            };
            let expanded = entry.expand(&file.credentials);
            inventory
                .connections
                .extend(expanded.map_err(|error| Invalid::new(format!("{origin}: connection {named}: {error}")))?);
        }
        for group in &inventory.groups {
            group.shards().map_err(|error| Invalid::new(format!("{origin}: group {}: {error}", group.name)))?;
        }
        let connections = inventory.connections.iter().map(|(connection, _)| ("connection", &connection.name));
        let mut seen = HashSet::new();
        match connections
            .chain(inventory.groups.iter().map(|group| ("group", &group.name)))
            .find(|name| !seen.insert(*name))
        {
            Some((kind, name)) => invalid!("{origin}: the {kind} {name:?} is defined twice"),
            // A service that is out of order may well print nothing, and must not empty the fleet.
            None if seen.is_empty() => invalid!("{origin} has no connection and no group"),
            None => Ok(inventory),
        }
    }

    /// As TOML, without the saved passwords.
    pub fn render(connections: Vec<Connection>, group: Vec<Group>) -> Result<String, toml::ser::Error> {
        let entry = |connection: Connection| {
            let Care { replica, ignore_replica, max_lag, max_load, rows_per_second, throttle_query } = connection.care;
            let (name, url) = (connection.name, connection.url);
            let mut entry = Entry {
                name,
                url,
                replica,
                ignore_replica,
                max_lag,
                max_load,
                rows_per_second,
                throttle_query,
                ..Entry::default()
            };
            match connection.password_from {
                PasswordSource::Client | PasswordSource::Saved => {}
                PasswordSource::Env(name) => entry.password_env = Some(name),
                PasswordSource::File(path) => entry.password_file = Some(path),
                PasswordSource::Command(command) => entry.password_command = Some(command),
                PasswordSource::OptionFile(path) => entry.option_file = Some(path),
            }
            entry
        };
        toml::to_string(&File { connection: connections.into_iter().map(entry).collect(), group, ..File::default() })
    }
}
