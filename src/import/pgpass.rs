//! Reads a password from `~/.pgpass`, as psql does.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::model::{Invalid, OtherHost, Secret, ServerAddress, invalid};

const LARGEST_BYTES: u64 = 1 << 20;

/// Host, port, database, user and password. A bare `*` reads as `None`, which matches anything.
fn fields(line: &str) -> Vec<Option<String>> {
    let mut fields = vec![(String::new(), false)];
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        let last = fields.len() - 1;
        match character {
            ':' => fields.push((String::new(), false)),
            '\\' => fields[last] = (format!("{}{}", fields[last].0, characters.next().unwrap_or('\\')), true),
            _ => fields[last].0.push(character),
        }
    }
    let field =
        |(ordinal, (text, escaped)): (usize, (String, bool))| (ordinal > 3 || escaped || text != "*").then_some(text);
    fields.into_iter().enumerate().map(field).collect()
}

fn find(text: &str, server: &ServerAddress, host: &OtherHost) -> Option<Secret> {
    let port = host.port.to_string();
    let database = server.database.as_ref().unwrap_or(&server.user);
    let wanted = [&host.host, &port, database, &server.user];
    // A socket goes by its folder too.
    let folder = |ordinal: usize| server.options.get("socket").filter(|_| ordinal == 0);
    let matches = |fields: &Vec<Option<String>>| {
        let is_met = |ordinal: usize, text: &String| text == wanted[ordinal] || Some(text) == folder(ordinal);
        fields.len() > 4 && (0..4).all(|ordinal| fields[ordinal].as_ref().is_none_or(|text| is_met(ordinal, text)))
    };
    let mut lines = text.lines().filter(|line| !line.starts_with('#')).map(fields);
    lines.find(matches)?.swap_remove(4).map(Secret)
}

/// The first matching line's password. A file that does not exist has none.
pub fn password(path: &Path, server: &ServerAddress, host: &OtherHost) -> Result<Option<Secret>, Invalid> {
    let Ok(file) = path.metadata() else { return Ok(None) };
    if file.permissions().mode() & 0o077 != 0 {
        invalid!("others may read {0}, so it is not used; run chmod 600 {0}", path.display());
    }
    Ok(find(&String::from_utf8_lossy(&super::read_bytes(path, LARGEST_BYTES)?), server, host))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_line_that_matches_wins() {
        let text = "# db:*:*:*:no\nshort:line\ndb:5432:other:dba:no\n\\*:*:*:*:no\n\\:\\:1:*:*:*:six\ndb:*:shop:dba:a\\:b\\\\\r\n*:*:*:*:*";
        for (host, expected) in [("db", "a:b\\"), ("::1", "six"), ("elsewhere", "*")] {
            let (user, database) = ("dba".to_owned(), Some("shop".to_owned()));
            let server = ServerAddress { host: host.into(), port: 5432, user, database, ..ServerAddress::default() };
            assert_eq!(find(text, &server, &server.hosts().next().unwrap()).unwrap().0, expected);
        }
    }
}
