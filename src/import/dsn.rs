//! Percona Toolkit's DSNs: `h=host,P=3306,u=user,p=password,D=database,t=table`.

use std::collections::BTreeMap;

use super::option_file;
use crate::model::address::{Secret, ServerAddress};
use crate::model::text::backticked_if_needed;
use crate::model::{Invalid, invalid};

#[derive(Clone, Default)]
pub struct Dsn(pub BTreeMap<char, String>);

impl Dsn {
    /// Errors never quote a value, which may be part of a password.
    pub fn parse(option: &str, text: &str) -> Result<Self, Invalid> {
        let mut parts = BTreeMap::new();
        for (place, part) in text.replace("\\,", "\0").split(',').filter(|part| !part.is_empty()).enumerate() {
            let (key, value) = match part.replace('\0', ",").split_once('=') {
                Some((
                    key @ ("A" | "D" | "F" | "L" | "P" | "S" | "a" | "b" | "h" | "i" | "m" | "p" | "t" | "u"),
                    value,
                )) => (key.chars().next(), value.to_owned()),
                None if place == 0 => (Some('h'), part.to_owned()),
                _ => invalid!(
                    "part {} of --{option} is not a DSN's key=value; write a comma in a password as \\,",
                    place + 1
                ),
            };
            parts.extend(key.map(|key| (key, value)));
        }
        Ok(Self(parts))
    }

    /// This DSN, with `base` wherever it is silent.
    pub fn over(self, base: &Self) -> Self {
        Self(base.0.clone().into_iter().chain(self.0).collect())
    }

    pub fn get(&self, key: char) -> Option<&str> {
        self.0.get(&key).map(String::as_str)
    }

    pub fn table(&self, option: &str) -> Result<String, Invalid> {
        match (self.get('D').or(self.get('a')), self.get('t')) {
            (Some(database), Some(table)) => {
                let quoted = |name: &str| backticked_if_needed(name.trim_matches('`'));
                Ok(format!("{}.{}", quoted(database), quoted(table)))
            }
            _ => invalid!("--{option} needs a database and a table, as D=…,t=…"),
        }
    }

    pub fn url(&self) -> Result<String, Invalid> {
        // What the DSN leaves out comes from the client's files, or the line would reach another server than it did.
        let mut file =
            self.get('F').map_or_else(|| Ok(option_file::defaults()), |path| option_file::read(path.as_ref()))?;
        if self.get('P').is_some() {
            file.remove("socket");
        }
        let value = |key: char, name: &str| self.get(key).or(file.get(name).map(String::as_str));
        let Ok(port) = value('P', "port").unwrap_or("3306").parse() else {
            invalid!("a DSN's port, P, must be a number")
        };
        let host = value('h', "host").unwrap_or("localhost");
        // As in the mysql client, a socket counts only for localhost.
        let socket =
            value('S', "socket").filter(|_| host == "localhost").map(|path| ("socket".to_owned(), path.to_owned()));
        let option_file = self
            .get('F')
            .and_then(|path| std::path::absolute(path).ok())
            .map(|path| ("option-file".to_owned(), path.display().to_string()));
        let server = ServerAddress {
            user: value('u', "user").unwrap_or_default().to_owned(),
            password: self.get('p').map(|password| Secret(password.to_owned())),
            host: host.to_owned(),
            port,
            database: None,
            options: socket.into_iter().chain(option_file).collect(),
        };
        Ok(server.url_with_password())
    }
}
