//! Passwords written inside commands. An import moves each to the home's secrets and leaves
//! `{{secret:NAME}}` in its place, which is put back, letter for letter, when the command runs.

use std::sync::LazyLock;

use anyhow::{Context, Result};
use regex_lite::{Captures, Regex};

use crate::model::address::Secret;
use crate::store::home::Home;

/// One shell word, or the rest of one.
const WORD: &str = r#"(?:'[^']*'|"[^"]*"|[^\s;|&<>'"])+"#;

static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    [
        format!(r"((?:mysql|maria|mydumper|myloader|innobackup|xtrabackup|mongo)[^;|&]*?\s-p)({WORD})"),
        format!(r"((?:pt-[a-z-]+|sshpass|mydumper)\s(?:[^;|&]*?\s)?(?:-p|--password)\s+)({WORD})"),
        format!(r"(?i)((?:^|[\s;&|(])[\w-]*(?:password|passwd|_pwd|_pass|secret|token)=)({WORD})"),
        r#"([\s,='"]p=)((?:\\,|[^\s,'"])+)"#.to_owned(),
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
    ["password", "passwd", "_pwd", "_pass", "secret", "token"].iter().any(|ending| name.ends_with(ending))
}

/// Adds `value` to `found`, and returns what stands for it. It is numbered, and named later by [`name_after`].
pub fn stand_in(value: &str, found: &mut Vec<Secret>) -> String {
    found.push(Secret(value.to_owned()));
    format!("{OPEN}#{}{CLOSE}", found.len())
}

pub fn name_after(owner: &str, text: &str) -> String {
    text.replace(&format!("{OPEN}#"), &format!("{OPEN}{owner}-"))
}

pub fn extract(command: &str, found: &mut Vec<Secret>) -> String {
    let mut text = command.to_owned();
    for pattern in PATTERNS.iter() {
        let replace = |parts: &Captures<'_>| match parts[2].trim_start_matches('"') {
            // A variable or a command gives the password only when it runs.
            value if value.starts_with(['$', '`']) || value.contains(OPEN) => parts[0].to_owned(),
            _ => format!("{}{}{}", &parts[1], stand_in(&parts[2], found), &parts[0][parts[1].len() + parts[2].len()..]),
        };
        text = pattern.replace_all(&text, replace).into_owned();
    }
    text
}

pub fn restore(home: &Home, text: &str) -> Result<String> {
    let mut pieces = text.split(OPEN);
    let mut whole = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (name, rest) = piece.split_once(CLOSE).context("a {{secret:…}} is not closed")?;
        whole.extend([
            &home
                .secret(&secret_key(name))?
                .with_context(|| {
                    format!("this home has no secret {name:?}; import the line here, or edit the command")
                })?
                .0,
            rest,
        ]);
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
            ("PGPASSWORD=s3 pg_dump", "PGPASSWORD={{secret:#1}} pg_dump", "s3"),
            ("pt-kill h=db,p=s3,u=x", "pt-kill h=db,p={{secret:#1}},u=x", "s3"),
            ("pt-kill --password s3 --kill", "pt-kill --password {{secret:#1}} --kill", "s3"),
            ("curl https://u:s@3@host/x", "curl https://u:{{secret:#1}}@host/x", "s@3"),
        ] {
            let mut found = Vec::new();
            assert_eq!((extract(command, &mut found).as_str(), found), (masked, vec![Secret(secret.into())]));
        }
        let harmless = "mysql -p\"$PASS\" -P3306 && cp -pr a b";
        assert_eq!(extract(harmless, &mut Vec::new()), harmless);
    }
}
