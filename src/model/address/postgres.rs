//! The two forms in which psql is told where to connect: a URL, and `keyword=value` pairs.
//!
//! The driver's own parser knows neither services nor the TLS files, and the `url` crate takes only one host.

use std::collections::BTreeMap;
use std::path::Path;

use super::{
    OtherHost, SSL_MODES, Secret, ServerAddress, VIA, checked_option, decoded, has_stray_at_sign, service, variable,
};
use crate::model::{Invalid, invalid, suggestion};

type Keywords = BTreeMap<String, String>;

const USUAL_PORT: u16 = 5432;
const ADVICE: &str = "write postgres://user:password@host:5432/database, with # / ? in a password as %23 %2F %3F";
/// Those that become parts of the address.
const PARTS: [&str; 5] = ["host", "port", "dbname", "user", "password"];
pub const FILES: [&str; 7] = ["socket", "passfile", "sslrootcert", "sslcert", "sslkey", "sslcrl", "sslcrldir"];
pub const SETTINGS: [&str; 17] = [
    VIA,
    "schema",
    "service",
    "hostaddr",
    "options",
    "target_session_attrs",
    "channel_binding",
    "require_auth",
    "requirepeer",
    "gssencmode",
    "sslmode",
    "requiressl",
    "sslcertmode",
    "sslsni",
    "ssl_min_protocol_version",
    "ssl_max_protocol_version",
    "connect_timeout",
];
/// A run has its own name, encoding and ways of noticing a dead link, and tries hosts in their order.
const UNUSED: [&str; 13] = [
    "application_name",
    "fallback_application_name",
    "client_encoding",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_count",
    "tcp_user_timeout",
    "load_balance_hosts",
    "sslcompression",
    "sslnegotiation",
    "krbsrvname",
    "gsslib",
];

fn known() -> impl Iterator<Item = &'static str> {
    PARTS.into_iter().chain(FILES).chain(SETTINGS).chain(UNUSED)
}

pub fn is_keywords(text: &str) -> bool {
    text.split_once('=').is_some_and(|(first, _)| known().any(|keyword| keyword == first.trim()))
}

fn from_keywords(text: &str) -> Result<Keywords, Invalid> {
    let (mut given, mut rest) = (Keywords::new(), text.trim_start());
    while !rest.is_empty() {
        let Some((keyword, after)) = rest.split_once('=') else {
            invalid!(
                "the connection string has a word that is not keyword=value; put a value with spaces in single quotes"
            );
        };
        let is_quoted = after.trim_start().starts_with('\'');
        let (mut characters, mut value) = (after.trim_start()[usize::from(is_quoted)..].chars(), String::new());
        loop {
            match characters.next() {
                None if is_quoted => invalid!("the connection string has a quote that is not closed"),
                Some('\\') => value.extend(characters.next()),
                Some('\'') if is_quoted => break,
                Some(character) if is_quoted || !character.is_whitespace() => value.push(character),
                _ => break,
            }
        }
        given.insert(keyword.trim_end().to_owned(), value);
        rest = characters.as_str().trim_start();
    }
    Ok(given)
}

fn from_url(text: &str) -> Result<Keywords, Invalid> {
    let not_valid = || Invalid::new(format!("the URL is not valid; {ADVICE}"));
    let rest = text.split_once("://").ok_or_else(not_valid)?.1;
    let (authority, tail) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let (path, query) = tail.split_once('?').unwrap_or((tail, ""));
    // Then a password has run on into what follows, and errors must not quote that.
    if rest.contains('#') || path.contains('@') || authority.contains(':') && has_stray_at_sign(query) {
        return Err(not_valid());
    }
    let (account, places) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = account.split_once(':').map_or((account, None), |(user, password)| (user, Some(password)));
    let (hosts, ports): (Vec<&str>, Vec<&str>) = places
        .split(',')
        .map(|place| place.rsplit_once(':').filter(|_| !place.ends_with(']')).unwrap_or((place, "")))
        .map(|(host, port)| (host.trim_matches(['[', ']']), port))
        .unzip();
    let lists = [("host", hosts), ("port", ports)].map(|(keyword, list)| (keyword, list.join(",")));
    let parts = [("user", user.to_owned()), ("dbname", path.trim_matches('/').to_owned())].into_iter().chain(lists);
    let mut given: Keywords = parts.map(|(keyword, value)| (keyword.to_owned(), decoded(&value))).collect();
    given.extend(password.map(|password| ("password".to_owned(), decoded(password))));
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        match pair.split_once('=').ok_or_else(not_valid)? {
            // As JDBC spells it.
            ("ssl", "true") => given.insert("sslmode".to_owned(), "require".to_owned()),
            (keyword, value) => given.insert(decoded(keyword), decoded(value)),
        };
    }
    Ok(given)
}

fn check_keywords(given: &Keywords) -> Result<(), Invalid> {
    let Some(unknown) = given.keys().find(|keyword| !known().any(|own| own == *keyword)) else { return Ok(()) };
    let hint = suggestion(unknown, known());
    match unknown.as_str() {
        "sslpassword" => invalid!("sslpassword is not supported; use a key file that has no passphrase"),
        _ if hint.is_empty() && given.contains_key("password") => {
            invalid!("the connection has an option that psql does not know, or a password that needs quoting")
        }
        _ => invalid!("the connection option {unknown:?} is not one that stowdeck knows{hint}"),
    }
}

fn hosts_and_ports(hosts: &str, ports: &str) -> Result<Vec<OtherHost>, Invalid> {
    let (hosts, ports) = (Vec::from_iter(hosts.split(',')), Vec::from_iter(ports.split(',')));
    if ports.len() != 1 && ports.len() != hosts.len() {
        invalid!("there are {} ports for {} hosts; write the port of each in the URL", ports.len(), hosts.len());
    }
    let usual_socket = ["/var/run/postgresql", "/tmp"].into_iter().find(|folder| Path::new(folder).is_dir());
    let place = |(host, port): (&&str, &&str)| {
        let Ok(port) = (if port.is_empty() { Ok(USUAL_PORT) } else { port.trim().parse() }) else {
            invalid!("the port is not a number; {ADVICE}");
        };
        let host = if host.is_empty() { usual_socket.unwrap_or_default() } else { host };
        Ok(OtherHost { host: host.to_owned(), port, password: None })
    };
    hosts.iter().zip(ports.iter().cycle()).map(place).collect()
}

/// The variables that choose a server and a database count here, so that a saved URL keeps leading where it led when it
/// was typed. One that leaves its server to a `service` follows the service file.
pub fn parse(text: &str) -> Result<ServerAddress, Invalid> {
    let mut given = if is_keywords(text) { from_keywords(text) } else { from_url(text) }?;
    check_keywords(&given)?;
    let password = given.remove("password").filter(|password| !password.is_empty()).map(Secret);
    given.retain(|keyword, value| !value.trim_matches(',').is_empty() && !UNUSED.contains(&keyword.as_str()));
    let [host, port, database, user] = ["host", "port", "dbname", "user"].map(|keyword| given.remove(keyword));
    let on_socket = given.contains_key("socket").then(|| "localhost".to_owned());
    let host = host.or(on_socket).or_else(|| given.remove("hostaddr"));
    let is_placed_by_service = host.is_none() && port.is_none() && given.contains_key("service");
    let mut service =
        if host.is_none() || port.is_none() { service::find(given.get("service"))?.settings } else { Keywords::new() };
    if host.is_none() && service.contains_key("host") {
        given.extend(service.remove_entry("hostaddr"));
    }
    let host = host.or_else(|| service.remove("host").or(service.remove("hostaddr")).or_else(|| variable("PGHOST")));
    let port = port.or_else(|| service.remove("port").or_else(|| variable("PGPORT")));
    let mut other_hosts = hosts_and_ports(&host.unwrap_or_default(), &port.unwrap_or_default())?;
    let OtherHost { mut host, port, .. } = other_hosts.remove(0);
    if other_hosts.is_empty() && host.starts_with('/') {
        given.insert("socket".to_owned(), std::mem::replace(&mut host, "localhost".to_owned()));
    }
    if given
        .get("hostaddr")
        .is_some_and(|address| !other_hosts.is_empty() || address.parse::<std::net::IpAddr>().is_err())
    {
        invalid!("hostaddr takes one IP address, for one host; list several servers under host alone");
    }
    if given.get("sslmode").is_some_and(|mode| mode != "allow" && !SSL_MODES.contains(&mode.as_str())) {
        invalid!("the URL's sslmode is not one of {}", SSL_MODES.join(", "));
    }
    for (keyword, value) in given.iter_mut().filter(|(keyword, _)| FILES.contains(&keyword.as_str()) || *keyword == VIA)
    {
        *value = checked_option(keyword, value)?;
    }
    // A service's database comes before the variable's, and is looked up on connecting.
    let has_service = given.contains_key("service") || variable("PGSERVICE").is_some();
    let database = database.or_else(|| variable("PGDATABASE").filter(|_| !has_service));
    let user = user.unwrap_or_default();
    Ok(ServerAddress {
        name: None,
        user,
        password,
        host,
        port,
        other_hosts,
        is_placed_by_service,
        database,
        options: given,
    })
}

#[cfg(test)]
mod tests {
    use crate::model::{Address, is_url};

    #[test]
    fn every_form_of_psqls_has_one_url_that_reads_back() {
        for (typed, saved) in [
            (
                "postgresql://u@h1:1,[::1]:2/db?target_session_attrs=read-write",
                "u@h1:1,[::1]:2/db?target_session_attrs=read-write",
            ),
            (
                "postgresql:///db?host=/run/postgresql&port=5433&user=u@x",
                "u%40x@localhost:5433/db?socket=/run/postgresql",
            ),
            ("postgres://%2Ftmp:1,h:2/db", "%2Ftmp:1,h:2/db"),
            ("host=db1 port = 5432 user=u dbname='my shop' password='a\\' b' keepalives=1", "u@db1:5432/my%20shop"),
            ("host=a,b port=7 dbname=d options='-c x=y'", "a:7,b:7/d?options=-c%20x%3Dy"),
            ("hostaddr=10.0.0.1 host=db port=1 dbname=d", "db:1/d?hostaddr=10.0.0.1"),
        ] {
            let saved = format!("postgres://{saved}");
            assert!(is_url(typed));
            assert_eq!(
                [typed, &saved].map(|text| Address::parse(text).unwrap().to_string()),
                [saved.clone(), saved.clone()]
            );
        }
        for typed in ["host=h port=1 password='a+\\' b'", "postgres://h:1?password=a+'%20b", "postgres://:a+'%20b@h:1"]
        {
            assert_eq!(Address::parse(typed).unwrap().password().unwrap().0, "a+' b");
        }
    }

    #[test]
    fn a_password_that_breaks_the_string_stays_out_of_the_error() {
        for typed in [
            "postgres://dba:12#hunter@db/x",
            "postgres://dba:12/hunter@db/x",
            "postgres://dba:12?hunter=2@db/x",
            "postgres://dba:hunter/x",
            "postgres://db?password=a&hunter=2",
            "host=db password=a hunter",
            "host=db password=a hunter=2",
            "host=db password='hunter",
        ] {
            let error = Address::parse(typed).unwrap_err().to_string();
            assert!(!error.contains("hunter"), "{error}");
        }
    }
}
