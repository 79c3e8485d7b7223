//! Where a database is: a URL, with its password held apart.

mod bucket;
mod postgres;
pub mod service;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::Url;

use super::{Invalid, invalid, invalid_key, suggestion};

/// The option that names the SSH host through which a server is reached.
pub const VIA: &str = "via";
const URL_KEYS: [&str; 7] = ["socket", "option-file", "ssl-mode", "ssl-ca", "ssl-cert", "ssl-key", VIA];
pub const SSL_MODES: [&str; 5] = ["disable", "prefer", "require", "verify-ca", "verify-full"];
/// In place of a file in `sslrootcert`, the public authorities.
pub const SYSTEM_ROOTS: &str = "system";
/// The option that says where TLS settings came from that the URL did not give.
pub const TLS_ORIGIN: &str = "tls-origin";
/// From the weakest up.
pub const TLS_MODES: [&str; 5] = ["disabled", "preferred", "required", "verify_ca", "verify_identity"];
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.').remove(b'/');
const RESERVED_IN_PATH: &AsciiSet = &CONTROLS.add(b'%').add(b'?');

/// A password or token. It has no `Display`, and `Debug` hides it.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("***")
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ServerAddress {
    /// The connection that it came from.
    pub name: Option<String>,
    pub user: String,
    pub password: Option<Secret>,
    pub host: String,
    pub port: u16,
    /// On PostgreSQL, those that are tried in turn when the first will not do.
    pub other_hosts: Vec<OtherHost>,
    /// The hosts and ports are a service's, so its URL leaves them out.
    pub is_placed_by_service: bool,
    pub database: Option<String>,
    /// The URL's, and once it is resolved also those of the user's own client.
    pub options: BTreeMap<String, String>,
}

/// A host that starts with a slash is a socket's folder.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct OtherHost {
    pub host: String,
    pub port: u16,
    pub password: Option<Secret>,
}

impl fmt::Display for OtherHost {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, .. } = self;
        if host.contains(':') { write!(out, "[{host}]:{port}") } else { write!(out, "{host}:{port}") }
    }
}

/// `Display` gives the URL without its password.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Address {
    MySql(ServerAddress),
    Postgres(ServerAddress),
    /// With the connection that it came from.
    Sqlite(PathBuf, Option<String>),
    Folder(PathBuf),
    S3(ServerAddress),
}

pub fn is_url(text: &str) -> bool {
    text.contains("://") || text.starts_with("sqlite:") || postgres::is_keywords(text)
}

pub(super) fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// The URL's options, each of which must be one of `keys`.
pub(super) fn known_options(url: &Url, keys: &[&str]) -> Result<BTreeMap<String, String>, Invalid> {
    let options: BTreeMap<String, String> = url.query_pairs().into_owned().collect();
    if let Some(key) = options.keys().find(|key| !keys.contains(&key.as_str())) {
        invalid!("the URL option {key:?} is not one of {}{}", keys.join(", "), suggestion(key, keys.iter().copied()));
    }
    Ok(options)
}

/// It goes on ssh's command line, and from there into the user's ProxyCommand.
fn is_ssh_host(text: &str) -> bool {
    let is_plain = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
            && part.chars().all(|own| own.is_ascii_alphanumeric() || "._-".contains(own))
    };
    let (place, port) = text.rsplit_once(':').unwrap_or((text, "22"));
    place.split('@').all(is_plain) && port.parse::<u16>().is_ok()
}

/// A path is made absolute, since runs start in another folder.
pub fn checked_option(key: &str, value: &str) -> Result<String, Invalid> {
    let mode = value.to_lowercase().replace('-', "_");
    match std::path::absolute(value) {
        _ if key == "ssl-mode" && TLS_MODES.contains(&mode.as_str()) => Ok(mode),
        _ if key == "ssl-mode" => invalid!("ssl-mode is one of {}", TLS_MODES.join(", ")),
        _ if key == VIA && is_ssh_host(value) => Ok(value.to_owned()),
        _ if key == VIA => invalid_key!(VIA, "takes an SSH host: HOST, USER@HOST or USER@HOST:PORT"),
        _ if key == "sslrootcert" && value == SYSTEM_ROOTS => Ok(value.to_owned()),
        Ok(path) => Ok(path.display().to_string()),
        Err(_) => invalid_key!(key, "needs a file"),
    }
}

/// It shows that a password has run on into the options.
fn has_stray_at_sign(query: &str) -> bool {
    query.split('&').any(|pair| pair.contains('@') && !pair.starts_with("via="))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Leads nowhere.
impl Default for Address {
    fn default() -> Self {
        Self::Folder(PathBuf::new())
    }
}

impl Address {
    /// What messages call it: its connection's name, where it has one.
    pub fn name(&self) -> String {
        let name = match self {
            Self::MySql(server) | Self::Postgres(server) => server.name.clone(),
            Self::Sqlite(_, name) => name.clone(),
            Self::Folder(_) | Self::S3(_) => None,
        };
        name.unwrap_or_else(|| self.endpoint())
    }

    /// Errors never quote the URL, which may hold a password.
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let address = Self::parse_by_scheme(text)?;
        if let Self::MySql(server) | Self::Postgres(server) = &address
            && server.via().is_some()
            && (server.options.contains_key("socket") || server.hosts().any(|own| own.host.starts_with('/')))
        {
            invalid_key!(VIA, "needs the server's host and port as the SSH host sees them, and not a socket");
        }
        Ok(address)
    }

    /// The same server, reached through an SSH host or else directly.
    pub fn through(mut self, via: Option<&str>) -> Result<Self, Invalid> {
        match (&mut self, via) {
            (Self::MySql(server) | Self::Postgres(server), None) => drop(server.options.remove(VIA)),
            (Self::MySql(server) | Self::Postgres(server), Some(via)) => {
                server.options.insert(VIA.to_owned(), checked_option(VIA, via)?);
                Self::parse(&self.to_string())?;
            }
            (_, Some(_)) => invalid_key!(VIA, "is for MySQL and PostgreSQL servers"),
            (_, None) => {}
        }
        Ok(self)
    }

    pub fn via(&self) -> Option<&str> {
        let (Self::MySql(server) | Self::Postgres(server)) = self else { return None };
        server.via()
    }

    fn parse_by_scheme(text: &str) -> Result<Self, Invalid> {
        let (scheme, rest) = text.trim().split_once(':').unwrap_or_default();
        match scheme.to_lowercase().as_str() {
            "mysql" | "mariadb" | "tidb" => Self::parse_mysql(text.trim()).map(Self::MySql),
            "postgres" | "postgresql" => postgres::parse(text.trim()).map(Self::Postgres),
            _ if postgres::is_keywords(text) => postgres::parse(text).map(Self::Postgres),
            "sqlite" if rest.contains('?') => invalid!("a sqlite:// URL takes no options"),
            "sqlite" => match std::path::absolute(decoded(rest.strip_prefix("//").unwrap_or(rest))) {
                Ok(path) => Ok(Self::Sqlite(path, None)),
                Err(_) => invalid!("a sqlite:// URL needs a file, as in sqlite:///data/app.db"),
            },
            "file" if rest.contains('?') => invalid!("a file:// URL takes no options"),
            "file" => match std::path::absolute(decoded(rest.strip_prefix("//").unwrap_or(rest))) {
                Ok(path) => Ok(Self::Folder(path.components().collect())),
                Err(_) => invalid!("a file:// URL needs a folder, as in file:///data/archive"),
            },
            "s3" => bucket::parse(text.trim()).map(Self::S3),
            _ => invalid!("a URL starts with mysql://, postgres:// or sqlite://, or for files with file:// or s3://"),
        }
    }

    fn parse_mysql(text: &str) -> Result<ServerAddress, Invalid> {
        let advice = "write mysql://user:password@host:3306/database, with # / ? in a password as %23 %2F %3F";
        let url =
            Url::parse(text).map_err(|error| Invalid::new(format!("the URL is not valid ({error}); {advice}")))?;
        if url.fragment().is_some() || url.path().contains('@') || url.query().is_some_and(has_stray_at_sign) {
            invalid!("the URL is not valid; {advice}");
        }
        let Some(host) = url.host_str().filter(|host| !host.is_empty()) else {
            invalid!("the URL has no host; {advice}");
        };
        let mut options = known_options(&url, &URL_KEYS)?;
        for (key, value) in &mut options {
            *value = checked_option(key, value)?;
        }
        if options.contains_key("ssl-cert") != options.contains_key("ssl-key") {
            invalid!("the URL options ssl-cert and ssl-key go together");
        }
        Ok(ServerAddress {
            user: decoded(url.username()),
            password: url.password().map(|password| Secret(decoded(password))),
            host: host.trim_matches(['[', ']']).to_owned(),
            port: url.port().unwrap_or(3306),
            database: Some(decoded(url.path().trim_matches('/'))).filter(|name| !name.is_empty()),
            options,
            ..ServerAddress::default()
        })
    }

    /// The server as it was spelled. Only the server itself can say who it is.
    pub fn endpoint(&self) -> String {
        // Behind two SSH hosts, one address is two servers.
        self.via().map_or_else(|| self.place(), |via| format!("{} {VIA} {via}", self.place()))
    }

    /// Equal for two addresses at which a table's full name means one table. So it has a bucket's prefix, and
    /// PostgreSQL's database.
    pub fn location(&self) -> String {
        match self {
            Self::S3(ServerAddress { host, database: Some(prefix), .. }) => {
                self.endpoint().replacen(host, &format!("{host}/{prefix}"), 1)
            }
            Self::Postgres(ServerAddress { database: Some(name), .. }) => format!("{}/{name}", self.endpoint()),
            _ => self.endpoint(),
        }
    }

    /// The database that a PostgreSQL connection is bound to.
    pub fn postgres_database(&self) -> Option<&str> {
        if let Self::Postgres(server) = self { server.database.as_deref() } else { None }
    }

    fn place(&self) -> String {
        match self {
            Self::Sqlite(path, _) | Self::Folder(path) => path.display().to_string(),
            Self::S3(bucket) => {
                format!("{} {}", bucket.host, bucket.options.get("endpoint").map_or("", String::as_str))
            }
            Self::MySql(server) => server.options.get("socket").cloned().unwrap_or_else(|| server.hosts_and_ports()),
            Self::Postgres(server) => match server.options.get("socket").or(server.options.get("hostaddr")) {
                Some(host) => OtherHost { host: host.clone(), port: server.port, password: None }.to_string(),
                None => server.hosts_and_ports(),
            },
        }
    }

    /// Names the account that a password belongs to.
    pub fn account(&self) -> String {
        match self {
            Self::Sqlite(..) | Self::Folder(_) => self.endpoint(),
            Self::MySql(server) | Self::Postgres(server) | Self::S3(server) => {
                format!("{}@{}", server.user, self.endpoint())
            }
        }
    }

    pub fn password(&self) -> Option<&Secret> {
        match self {
            Self::MySql(server) | Self::Postgres(server) | Self::S3(server) => server.password.as_ref(),
            Self::Sqlite(..) | Self::Folder(_) => None,
        }
    }

    /// Where a table that is named alone is looked for. On PostgreSQL that is a schema.
    pub fn database(&self) -> Option<&str> {
        self.named_database().or(matches!(self, Self::Postgres(_)).then_some("public"))
    }

    /// The same, if the URL says. Otherwise an archive goes into a namesake of its source's.
    pub fn named_database(&self) -> Option<&str> {
        match self {
            Self::Postgres(server) => server.options.get("schema").map(String::as_str),
            Self::MySql(server) => server.database.as_deref(),
            Self::Sqlite(..) => Some("main"),
            Self::Folder(_) | Self::S3(_) => None,
        }
    }

    /// Whether it is on the machine that reaches it.
    pub fn is_loopback(&self) -> bool {
        let (Self::MySql(server) | Self::Postgres(server)) = self else { return false };
        let is_own = server.host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback());
        server.via().is_none() && (is_own || server.host == "localhost" || server.options.contains_key("socket"))
    }

    pub fn is_files(&self) -> bool {
        matches!(self, Self::Folder(_) | Self::S3(_))
    }
}

impl ServerAddress {
    pub fn via(&self) -> Option<&str> {
        self.options.get(VIA).map(String::as_str)
    }

    /// All its hosts, in their order.
    pub fn hosts(&self) -> impl Iterator<Item = OtherHost> {
        let first = OtherHost { host: self.host.clone(), port: self.port, password: self.password.clone() };
        [first].into_iter().chain(self.other_hosts.iter().cloned())
    }

    fn hosts_and_ports(&self) -> String {
        Vec::from_iter(self.hosts().map(|host| host.to_string())).join(",")
    }

    pub fn url_with_password(&self) -> String {
        self.url("mysql", self.password.as_ref())
    }

    fn url(&self, scheme: &str, password: Option<&Secret>) -> String {
        let encoded = |text: &str| utf8_percent_encode(text, RESERVED).to_string();
        let mut account = encoded(&self.user).replace('/', "%2F");
        if let Some(password) = password {
            account += &format!(":{}", utf8_percent_encode(&password.0, NON_ALPHANUMERIC));
        }
        let hosts = if self.is_placed_by_service { String::new() } else { self.hosts_and_ports().replace('/', "%2F") };
        let mut url = format!("{scheme}://{account}{}{hosts}", if account.is_empty() { "" } else { "@" });
        if let Some(database) = &self.database {
            url += &format!("/{}", encoded(database));
        }
        let fits_url = |key: &str| match key {
            "socket" | "hostaddr" => !self.is_placed_by_service,
            _ => URL_KEYS.iter().chain(&postgres::FILES).chain(&postgres::SETTINGS).any(|own| *own == key),
        };
        for (index, (key, value)) in self.options.iter().filter(|(key, _)| fits_url(key)).enumerate() {
            url += &format!("{}{key}={}", if index == 0 { '?' } else { '&' }, encoded(value));
        }
        url
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MySql(server) => out.write_str(&server.url("mysql", None)),
            Self::Postgres(server) => out.write_str(&server.url("postgres", None)),
            Self::S3(bucket) => out.write_str(&bucket::url(bucket)),
            Self::Folder(path) => {
                write!(out, "file://{}", utf8_percent_encode(&path.to_string_lossy(), RESERVED_IN_PATH))
            }
            Self::Sqlite(path, _) => {
                write!(out, "sqlite://{}", utf8_percent_encode(&path.to_string_lossy(), RESERVED_IN_PATH))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::model::*;

    #[test]
    fn a_password_is_held_apart_and_never_shown() {
        let address = Address::parse("mysql://dba:p%40ss@word@[::1]/shop?ssl-mode=required").unwrap();
        assert_eq!(address.password().unwrap().0, "p@ss@word");
        assert_eq!(address.to_string(), "mysql://dba@[::1]:3306/shop?ssl-mode=required");
        assert!(!format!("{address:?}").contains("p@ss"));
    }

    #[test]
    fn a_password_that_breaks_the_url_stays_out_of_the_error() {
        for url in [
            "mysql://dba:12#hunter@db/x",
            "mysql://dba:12/hunter@db/x",
            "mysql://dba:12?hunter@db/x",
            "mysql://dba:hunter/x",
            "dba:hunter@db",
        ] {
            let error = Address::parse(url).unwrap_err().to_string();
            assert!(!error.contains("hunter"), "{error}");
        }
    }
}
