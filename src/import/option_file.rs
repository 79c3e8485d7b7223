//! The client's part of a MySQL option file, such as `~/.my.cnf`.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use super::environment::Environment;
use super::{read_bytes, read_commented_text};
use crate::model::{Invalid, as_saved_plainly};

pub const LARGEST_BYTES: u64 = 1 << 20;
const DEEPEST_INCLUDE: usize = 10;
const GROUPS: [&str; 4] = ["client", "client-server", "client-mariadb", "stowdeck"];
/// The interactive client's own groups. Their TLS is the user's policy, while the rest is for typing at a prompt.
const TLS_GROUPS: [&str; 2] = ["mysql", "mariadb-client"];

pub struct TlsSetting {
    pub value: String,
    pub file: PathBuf,
}

#[derive(Default)]
pub struct ClientOptions {
    pub values: HashMap<String, String>,
    /// A switch without a value reads as 1, and one that is turned off as 0.
    pub tls: BTreeMap<String, TlsSetting>,
    group_suffix: String,
}

/// A value without its trailing comment, its quotes and its escapes.
fn value(text: &str) -> String {
    let (mut quote, mut escaped) = (None, false);
    let comment = text.find(|character: char| {
        match quote {
            _ if escaped || !matches!(character, '\'' | '"') => {}
            None => quote = Some(character),
            Some(open) => quote = Some(open).filter(|open| *open != character),
        }
        escaped = quote.is_some() && character == '\\' && !escaped;
        quote.is_none() && character == '#'
    });
    let text = text[..comment.unwrap_or(text.len())].trim();
    let inner = ['\'', '"'].iter().find_map(|quote| text.strip_prefix(*quote)?.strip_suffix(*quote)).unwrap_or(text);
    let mut plain = String::new();
    let mut characters = inner.chars();
    while let Some(character) = characters.next() {
        match (character == '\\').then(|| characters.next()).flatten() {
            None => plain.push(character),
            Some(code) => match "nrtbs\\'\"".find(code) {
                Some(ordinal) => plain.push(char::from(b"\n\r\t\x08 \\'\""[ordinal])),
                None => plain.extend(['\\', code]),
            },
        }
    }
    plain
}

/// The files that an `!include` or `!includedir` line names.
fn included(line: &str) -> Vec<PathBuf> {
    match line.split_once(char::is_whitespace) {
        Some(("!include", file)) => vec![file.trim().into()],
        Some(("!includedir", folder)) => {
            let files = std::fs::read_dir(folder.trim()).into_iter().flatten().flatten().map(|entry| entry.path());
            let mut files: Vec<PathBuf> =
                files.filter(|file| file.extension().is_some_and(|end| end == "cnf")).collect();
            files.sort();
            files
        }
        _ => Vec::new(),
    }
}

/// A key without its `skip-`, `disable-` or `enable-`, and the value that it has then.
fn as_switch(key: &str, value: Option<String>) -> (&str, String) {
    let value = value.unwrap_or("1".to_owned());
    match key.strip_prefix("skip-").or(key.strip_prefix("disable-")) {
        Some(key) => (key, u8::from(value == "0").to_string()),
        None => (key.strip_prefix("enable-").unwrap_or(key), value),
    }
}

impl ClientOptions {
    fn new(environment: &Environment) -> Self {
        let group_suffix = environment.variable("MYSQL_GROUP_SUFFIX").unwrap_or_default().to_lowercase();
        Self { group_suffix, ..Self::default() }
    }

    /// One file, in place of the usual ones.
    pub fn named(path: &Path, environment: &Environment) -> Result<Self, Invalid> {
        let mut options = Self::new(environment);
        options.add_text(&read_commented_text(path, LARGEST_BYTES)?, path, 0)?;
        Ok(options)
    }

    /// The files that the client reads when none is named, the later over the earlier.
    pub fn usual(environment: &Environment) -> Result<Self, Invalid> {
        let installed = environment.variable("MARIADB_HOME").or(environment.variable("MYSQL_HOME"));
        let folders = ["/etc", "/etc/mysql"].into_iter().chain(installed);
        let mut options = Self::new(environment);
        for path in folders.map(|folder| Path::new(folder).join("my.cnf")).chain(environment.in_home(".my.cnf")) {
            options.add_file(&path, 0)?;
        }
        Ok(options)
    }

    /// The client too passes over a file that it cannot open, as the server's own often are, and reads any bytes.
    fn add_file(&mut self, path: &Path, depth: usize) -> Result<(), Invalid> {
        if !path.is_file() || std::fs::File::open(path).is_err() {
            return Ok(());
        }
        self.add_text(&as_saved_plainly(&String::from_utf8_lossy(&read_bytes(path, LARGEST_BYTES)?)), path, depth)
    }

    fn set_tls(&mut self, key: &str, value: String, file: &Path) {
        if value.is_empty() {
            self.tls.remove(key);
            return;
        }
        // Naming a certificate turns TLS on again after an earlier skip-ssl.
        if ["ssl-ca", "ssl-capath", "ssl-cert"].contains(&key) && self.tls.get("ssl").is_some_and(|ssl| !ssl.is_on()) {
            self.tls.remove("ssl");
        }
        self.tls.insert(key.to_owned(), TlsSetting { value, file: file.to_owned() });
    }

    fn add_text(&mut self, text: &str, file: &Path, depth: usize) -> Result<(), Invalid> {
        let (mut gives_all, mut gives_tls) = (false, false);
        for line in text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';'])) {
            if line.starts_with('!') {
                let files = if depth < DEEPEST_INCLUDE { included(line) } else { Default::default() };
                files.into_iter().try_for_each(|file| self.add_file(&file, depth + 1))?;
            } else if let Some((group, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
                let group = group.trim().to_lowercase();
                let names = [group.as_str(), group.strip_suffix(&self.group_suffix).unwrap_or_default()];
                gives_all = names.iter().any(|name| GROUPS.contains(name));
                gives_tls = gives_all || names.iter().any(|name| TLS_GROUPS.contains(name));
            } else if gives_tls {
                let (key, rest) = line.split_at(line.find(['=', '#']).unwrap_or(line.len()));
                let key = key.trim().to_lowercase().replace('_', "-");
                let given = rest.strip_prefix('=').map(value);
                let key = key.trim_start_matches("loose-");
                match as_switch(key, given.clone()) {
                    (key, value) if key.starts_with("ssl") || key.starts_with("tls-") => self.set_tls(key, value, file),
                    _ if gives_all => self.values.extend(given.map(|value| (key.to_owned(), value))),
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

impl TlsSetting {
    pub fn is_on(&self) -> bool {
        !["0", "off", "false"].contains(&self.value.to_lowercase().as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_client_group_as_the_mysql_client_does() {
        let text = "!includedir /x\n[Client]\nno-beep\nUser\t= dba # me\npassword = \"a#b\\\"c\\q\"  # why\n[mysqld]\nuser=mysql\n";
        let mut options = ClientOptions::default();
        options.add_text(text, Path::new("my.cnf"), 0).unwrap();
        let values = options.values;
        assert_eq!((values["user"].as_str(), values["password"].as_str(), values.len()), ("dba", "a#b\"c\\q", 2));
    }
}
