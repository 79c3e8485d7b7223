//! Passwords written inside commands. An import moves each to the home's secrets and leaves
//! `{{secret:NAME}}` in its place, which is put back, letter for letter, when the command runs.

use std::sync::LazyLock;

use anyhow::{Context, Result};
use regex_lite::{Captures, Regex};

use crate::model::Secret;
use crate::store::Home;

/// One shell word, or the rest of one.
const WORD: &str = r#"(?:'[^']*'|"[^"]*"|\\.|[^\s;|&<>'"])+"#;
/// Any more of the same command.
const MORE: &str = r#"(?:'[^']*'|"[^"]*"|[^;|&])*?"#;
/// The ends of the names of variables and options that hold a secret.
const SECRET_NAMES: [&str; 10] =
    ["password", "passwd", "passphrase", "pass", "_pwd", "dbpwd", "_pw", "secret", "token", "_key"];
/// Programs whose `-p` is never a password, and whose paths often hold the word mysql.
const FILE_TOOLS: [&str; 7] = ["find", "mkdir", "cp", "scp", "tar", "rsync", "install"];

/// In each, the first group leads up to the secret and the second is the secret.
static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let names = SECRET_NAMES.join("|");
    [
        format!(r"((?:mysql|maria|mydumper|myloader|innobackup|xtrabackup|mongo|sshpass){MORE}\s-p)({WORD})"),
        format!(r"((?:pt-[a-z-]+|sshpass|mydumper|myloader|mongo\w*)(?:\s{MORE})?\s-p\s+)({WORD})"),
        format!(r"(redis-cli{MORE}\s-a\s+)({WORD})"),
        format!(r"(\s--[\w-]*password\s+)({WORD})"),
        format!(r"(?i)((?:^|[\s;|(])[\w-]*(?:{names})=)({WORD})"),
        format!(r#"(?i)([?&](?:[\w-]*(?:{names})|key)=)([^\s&;|'"]+)"#),
        format!(r#"(curl{MORE}\s(?:-[a-zA-Z]*u|--user)\s*['"]?[^\s:'"]+:)([^\s'"]+)"#),
        r"(?i)(identified\s+(?:with\s+\w+\s+)?by\s+')([^']+)".to_owned(),
        r#"((?:sqlplus|rman|expdp|impdp)(?:\s+-\w+|\s+target)*\s+['"]?\w+/)([^\s@'"]+)"#.to_owned(),
        r#"(?i)(authorization:\s*\w+\s+)([^\s'"]+)"#.to_owned(),
        r#"([\s,='"]p=)('[^'\s]*'|"[^"\s]*"|(?:\\,|[^\s,'"])+)"#.to_owned(),
        r"(://[^\s:/@]*:)([^\s/]+)@".to_owned(),
    ]
    .iter()
    .filter_map(|pattern| Regex::new(pattern).ok())
    .collect()
});

const OPEN: &str = "{{secret:";
const CLOSE: &str = "}}";

pub fn secret_key(name: &str) -> String {
    format!("inline {name}")
}

/// Whether a variable with this name holds a secret.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_lowercase();
    SECRET_NAMES.iter().any(|ending| name.ends_with(ending))
}

/// Adds `value` to `found`, and returns what stands for it. It is numbered, and named later by [`name_after`].
pub fn stand_in(value: &str, found: &mut Vec<Secret>) -> String {
    found.push(Secret(value.to_owned()));
    format!("{OPEN}#{}{CLOSE}", found.len())
}

pub fn name_after(owner: &str, text: &str) -> String {
    text.replace(&format!("{OPEN}#"), &format!("{OPEN}{owner}-"))
}

/// The text with an empty `{}` for each `{{secret:NAME}}`, or nothing if that is all of it.
pub fn without_stand_ins(text: &str) -> String {
    let mut pieces = text.split(OPEN);
    let first = pieces.next().unwrap_or_default();
    let rest = pieces.map(|piece| piece.split_once(CLOSE).map_or(piece, |(_, rest)| rest));
    let parts: Vec<&str> = std::iter::once(first).chain(rest).collect();
    if parts.concat().is_empty() { String::new() } else { parts.join("{}") }
}

/// Whether the command that `before` leads into only handles files.
fn is_file_tool(before: &str) -> bool {
    let command = before.rsplit([';', '|', '&']).next().unwrap_or_default();
    let program = command.split_whitespace().next().and_then(|word| word.rsplit('/').next());
    before.ends_with("-p") && program.is_some_and(|name| FILE_TOOLS.contains(&name)) && !command.contains("-exec")
}

pub fn extract(command: &str, found: &mut Vec<Secret>) -> String {
    let mut text = command.to_owned();
    for pattern in PATTERNS.iter() {
        let replace = |parts: &Captures<'_>| {
            let (lead, value) = (&parts[1], &parts[2]);
            // A variable or a command gives the password only when it runs.
            let is_indirect = value.trim_start_matches('"').starts_with(['$', '`']) || value.contains(OPEN);
            let is_next_option = lead.ends_with(' ') && value.starts_with('-');
            if is_indirect || is_next_option || is_file_tool(&text[..parts.get(2).map_or(0, |value| value.start())]) {
                return parts[0].to_owned();
            }
            format!("{lead}{}{}", stand_in(value, found), &parts[0][lead.len() + value.len()..])
        };
        text = pattern.replace_all(&text, replace).into_owned();
    }
    text
}

/// As [`extract`], for the input that cron cut off `command` at a `%`, which may have been inside a password.
pub fn extract_after(command: &str, input: &str, found: &mut Vec<Secret>) -> String {
    let cut = command.ends_with(CLOSE).then(|| input.find(' ').unwrap_or(input.trim_end().len()));
    let (rest_of_password, rest) = input.split_at(cut.unwrap_or(0));
    let hidden = if rest_of_password.is_empty() { String::new() } else { stand_in(rest_of_password, found) };
    hidden + &extract(rest, found)
}

/// The secret that `piece` names at its start, and the text after the name.
fn look_up<'a>(home: &Home, piece: &'a str) -> Result<(Secret, &'a str)> {
    let (name, rest) = piece.split_once(CLOSE).context("a {{secret:…}} is not closed")?;
    let missing = || format!("this home has no secret {name:?}; import the line here, or edit the command");
    Ok((home.secret(&secret_key(name))?.with_context(missing)?, rest))
}

pub fn named_in(home: &Home, text: &str) -> Result<Vec<Secret>> {
    text.split(OPEN).skip(1).map(|piece| Ok(look_up(home, piece)?.0)).collect()
}

pub fn restore(home: &Home, text: &str) -> Result<String> {
    let mut pieces = text.split(OPEN);
    let mut whole = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (secret, rest) = look_up(home, piece)?;
        whole.extend([&secret.0, rest]);
    }
    Ok(whole)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_passwords_and_nothing_else() {
        for (command, masked, secret) in [
            (
                "mkdir -pv x; mysqldump -uroot -p'a b' db | gzip",
                "mkdir -pv x; mysqldump -uroot -p{{secret:#1}} db | gzip",
                "'a b'",
            ),
            ("mysql --password=s3 -e 1", "mysql --password={{secret:#1}} -e 1", "s3"),
            ("mysql -e 'a; b' -ps\\;3", "mysql -e 'a; b' -p{{secret:#1}}", "s\\;3"),
            ("DBPASS=s3 dump.sh", "DBPASS={{secret:#1}} dump.sh", "s3"),
            ("dump.sh --password 's 3' -v", "dump.sh --password {{secret:#1}} -v", "'s 3'"),
            ("redis-cli -h x -a s3 save", "redis-cli -h x -a {{secret:#1}} save", "s3"),
            ("curl -su me:s3 x", "curl -su me:{{secret:#1}} x", "s3"),
            ("curl 'x/send?access_token=s3&a=1'", "curl 'x/send?access_token={{secret:#1}}&a=1'", "s3"),
            ("pt-kill h=db,p='s#3',u=x", "pt-kill h=db,p={{secret:#1}},u=x", "'s#3'"),
            ("PGPASSWORD=s3 pg_dump", "PGPASSWORD={{secret:#1}} pg_dump", "s3"),
            ("pt-kill h=db,p=s3,u=x", "pt-kill h=db,p={{secret:#1}},u=x", "s3"),
            ("pt-kill --password s3 --kill", "pt-kill --password {{secret:#1}} --kill", "s3"),
            (
                "mysql -e \"ALTER USER a IDENTIFIED BY 's 3'\"",
                "mysql -e \"ALTER USER a IDENTIFIED BY '{{secret:#1}}'\"",
                "s 3",
            ),
            ("sqlplus -s scott/s3@orcl @/x.sql", "sqlplus -s scott/{{secret:#1}}@orcl @/x.sql", "s3"),
            ("curl https://u:s@3@host/x", "curl https://u:{{secret:#1}}@host/x", "s@3"),
        ] {
            let mut found = Vec::new();
            assert_eq!((extract(command, &mut found).as_str(), found), (masked, vec![Secret(secret.into())]));
        }
        let harmless = "mysql -p\"$PASS\" -P3306 && cp -pr a b; find /backup/mysql -mtime +7 -print; x --password -v";
        assert_eq!(extract(harmless, &mut Vec::new()), harmless);
    }
}
