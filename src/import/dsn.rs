//! Percona Toolkit's DSNs: `h=host,P=3306,u=user,p=password,D=database,t=table`.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use super::environment::Environment;
use super::option_file::ClientOptions;
use crate::model::{Invalid, Secret, ServerAddress, backticked_if_needed, invalid};

#[derive(Clone, Default)]
pub struct Dsn(pub BTreeMap<char, String>);

impl Dsn {
    /// Errors never quote a value, which may be part of a password.
    pub fn parse(option: &str, text: &str) -> Result<Self, Invalid> {
        let mut parts = BTreeMap::new();
        for (ordinal, part) in text.replace("\\,", "\0").split(',').filter(|part| !part.is_empty()).enumerate() {
            let (key, value) = match part.replace('\0', ",").split_once('=') {
                Some((
                    key @ ("A" | "D" | "F" | "L" | "P" | "S" | "a" | "b" | "h" | "i" | "m" | "p" | "t" | "u"),
                    value,
                )) => (key.chars().next(), value.to_owned()),
                None if ordinal == 0 => (Some('h'), part.to_owned()),
                _ => invalid!(
                    "part {} of --{option} is not a DSN's key=value; write a comma in a password as \\,",
                    ordinal + 1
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

    /// What the DSN leaves out comes from the client's files, or the line would reach another server than it did.
    fn client_options(&self, environment: &Environment) -> Result<HashMap<String, String>, Invalid> {
        let mut values = match self.get('F') {
            Some(path) => ClientOptions::named(&environment.path(path), environment)?.values,
            None => ClientOptions::usual(environment)?.values,
        };
        for (key, name) in [("port", "MYSQL_TCP_PORT"), ("socket", "MYSQL_UNIX_PORT")] {
            if let Some(value) = environment.variable(name) {
                values.entry(key.to_owned()).or_insert(value.to_owned());
            }
        }
        Ok(values)
    }

    /// The character set that pt-archiver's connection would have, if anything names one.
    pub fn charset(&self, environment: &Environment) -> Result<Option<String>, Invalid> {
        let named = self.get('A').filter(|name| !name.is_empty()).map(str::to_owned);
        Ok(named.or(self.client_options(environment)?.remove("default-character-set")).map(|name| name.to_lowercase()))
    }

    /// The option file that a run must be told of, since by itself it reads the one in its own home.
    fn option_file(&self, environment: &Environment) -> Result<Option<PathBuf>, Invalid> {
        if self.get('F').is_some() || environment.home == std::env::home_dir() {
            return Ok(self.get('F').map(|path| environment.path(path)));
        }
        let in_home = |environment: &Environment| environment.in_home(".my.cnf").filter(|file| file.exists());
        match (in_home(environment), in_home(&Environment::own())) {
            (Some(file), _) => {
                // A file that is named replaces the others.
                let own = ClientOptions::named(&file, environment)?.tls;
                if let Some((key, lost)) =
                    ClientOptions::usual(environment)?.tls.iter().find(|(key, _)| !own.contains_key(*key))
                {
                    invalid!(
                        "it takes {key} from {}, which a run would not read; put that in {}",
                        lost.file.display(),
                        file.display()
                    );
                }
                Ok(Some(file))
            }
            (None, Some(file)) => {
                invalid!(
                    "it has another home than stowdeck, which alone would read {}; name a file with F=",
                    file.display()
                )
            }
            (None, None) => Ok(None),
        }
    }

    pub fn url(&self, environment: &Environment) -> Result<String, Invalid> {
        let mut file = self.client_options(environment)?;
        if self.get('P').is_some() {
            file.remove("socket");
        }
        let value = |key: char, name: &str| self.get(key).or(file.get(name).map(String::as_str));
        let Ok(port) = value('P', "port").unwrap_or("3306").parse() else {
            invalid!("a DSN's port, P, must be a number")
        };
        let host = value('h', "host").unwrap_or("localhost");
        // As in the mysql client, a socket counts only for localhost.
        let socket = if host == "localhost" { value('S', "socket") } else { None };
        let paths =
            [("socket", socket.map(|path| environment.path(path))), ("option-file", self.option_file(environment)?)];
        let options = paths.into_iter().filter_map(|(key, path)| Some((key.to_owned(), path?.display().to_string())));
        let server = ServerAddress {
            user: value('u', "user").unwrap_or_default().to_owned(),
            password: self.get('p').map(|password| Secret(password.to_owned())),
            host: host.to_owned(),
            port,
            options: options.collect(),
            ..ServerAddress::default()
        };
        Ok(server.url_with_password())
    }
}
