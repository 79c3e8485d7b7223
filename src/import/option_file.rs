//! The client's part of a MySQL option file, such as `~/.my.cnf`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::read_commented_text;
use crate::model::Invalid;

pub const LARGEST_BYTES: u64 = 1 << 20;
const DEEPEST_INCLUDE: usize = 4;
const GROUPS: [&str; 4] = ["client", "client-server", "client-mariadb", "stowdeck"];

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
    let (mut plain, mut characters) = (String::new(), inner.chars());
    while let Some(character) = characters.next() {
        match (character == '\\').then(|| characters.next()).flatten() {
            None => plain.push(character),
            Some(code) => match "nrtbs\\'\"".find(code) {
                Some(place) => plain.push(char::from(b"\n\r\t\x08 \\'\""[place])),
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

fn parse(text: &str, depth: usize) -> HashMap<String, String> {
    let (mut options, mut wanted) = (HashMap::new(), false);
    for line in text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';'])) {
        if line.starts_with('!') {
            // The server's own files are often closed to the account, and hold nothing for a client.
            let files = included(line).into_iter().filter(|_| depth < DEEPEST_INCLUDE);
            let texts = files.filter_map(|file| read_commented_text(&file, LARGEST_BYTES).ok());
            options.extend(texts.flat_map(|text| parse(&text, depth + 1)));
        } else if let Some((group, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            wanted = GROUPS.contains(&group.trim().to_lowercase().as_str());
        } else if let Some((key, text)) = line.split_once('=').filter(|_| wanted) {
            options.insert(key.trim().to_lowercase().replace('_', "-"), value(text));
        }
    }
    options
}

pub fn read(path: &Path) -> Result<HashMap<String, String>, Invalid> {
    Ok(parse(&read_commented_text(path, LARGEST_BYTES)?, 0))
}

/// The files that the client reads when none is named, the later over the earlier.
pub fn defaults() -> HashMap<String, String> {
    let own = std::env::home_dir().map(|home| home.join(".my.cnf"));
    let paths = ["/etc/my.cnf", "/etc/mysql/my.cnf"].map(PathBuf::from).into_iter().chain(own);
    paths.filter_map(|path| read(&path).ok()).flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn reads_the_client_group_as_the_mysql_client_does() {
        let options = parse(
            "!includedir /x\n[Client]\nno-beep\nUser\t= dba # me\npassword = \"a#b\\\"c\\q\"  # why\n[mysqld]\nuser=mysql\n",
            0,
        );
        assert_eq!((options["user"].as_str(), options["password"].as_str(), options.len()), ("dba", "a#b\"c\\q", 2));
    }
}
