//! Takes the passwords out of a draft's fields.

use std::sync::LazyLock;

use regex_lite::Regex;
use toml::{Table, Value};

use crate::import::inline_secrets;
use crate::model::{Address, Job, is_url};

const PLACES: [&str; 6] = ["source", "dest", "connection", "replica", "dest_replica", "watch_replica"];
/// Stands for a whole field. If it is saved unnoticed, neither a shell step nor a server will run it.
const LEFT_OUT: &str = "{{secret:type this again}}";

/// What an import need not find: SQL's ways to give a password, and URLs that are mistyped or half typed.
static SIGNS: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let signs = [
        r"\bidentified\s+(by|with|via)\b",
        r#"(password|passwd|pwd)\s*(\(|=|for\b[^=;]*=)?\s*(e?'|"[^$]|\$\$)"#,
        r#"(password|passwd|pwd)['"]?\s*[=:]\s*['"]?[^\s{$`'"]"#,
        r"\w:[^\s/{$][^\s{]*@",
        r"://[^\s/:@]*:\d*[a-z]",
    ];
    Regex::new(&format!("(?i){}", signs.join("|"))).ok()
});

fn may_hold_password(key: &str, text: &str) -> bool {
    let without_stand_ins = inline_secrets::without_stand_ins(text);
    // A program's input, or a variable such as DB_PASS, can be a password with nothing around it.
    if key == "input" || inline_secrets::is_secret_name(key) {
        return !without_stand_ins.trim().is_empty();
    }
    // The closing quote may be yet to come.
    let open_quotes = ["'", "\""].into_iter().filter(|quote| text.matches(quote).count() % 2 == 1);
    let is_found = open_quotes.chain([""]).any(|quote| {
        let mut found = Vec::new();
        inline_secrets::extract(&format!("{text}{quote}"), &mut found);
        !found.is_empty()
    });
    is_found || SIGNS.as_ref().is_none_or(|signs| signs.is_match(&without_stand_ins))
}

/// A URL without its password, or a connection's name. Anything else may be a mistyped URL or a DSN.
fn public_ordinal(ordinal: &Value) -> Option<Value> {
    match ordinal.as_str()? {
        url if is_url(url) => Address::parse(url).ok().map(|address| address.to_string().into()),
        name => (!name.contains([':', '@', '='])).then(|| name.into()),
    }
}

fn each_text(key: &str, value: &mut Value, visit: &mut dyn FnMut(&str, &mut String)) {
    match value {
        _ if PLACES.contains(&key) => {}
        Value::String(text) => visit(key, text),
        Value::Array(items) => items.iter_mut().for_each(|item| each_text(key, item, visit)),
        Value::Table(table) => table.iter_mut().for_each(|(key, value)| each_text(key, value, visit)),
        _ => {}
    }
}

/// The texts of a saved job that a draft does not copy. It refers to them by number.
#[derive(Default)]
pub struct SavedTexts(Vec<String>);

impl SavedTexts {
    /// Also gives the job without them.
    pub fn take_from(job: &Job) -> anyhow::Result<(Self, Job)> {
        let mut texts = Vec::new();
        let mut job = Value::try_from(job)?;
        each_text("", &mut job, &mut |key, text| {
            if may_hold_password(key, text) {
                texts.push(std::mem::replace(text, LEFT_OUT.to_owned()));
            }
        });
        Ok((Self(texts), job.try_into()?))
    }

    fn reference(number: usize) -> String {
        format!("{{{{secret:type this again, {number}}}}}")
    }

    pub fn redact(&self, table: &mut Table) {
        for (key, value) in table {
            match value {
                // A comma in a password splits its URL, so nothing after an unclear item is kept.
                Value::Array(ordinals) if PLACES.contains(&key.as_str()) => {
                    *ordinals = ordinals.iter().map_while(public_ordinal).collect();
                }
                ordinal if PLACES.contains(&key.as_str()) => *ordinal = public_ordinal(ordinal).unwrap_or("".into()),
                _ => each_text(key, value, &mut |key, text| {
                    if may_hold_password(key, text) {
                        let number = self.0.iter().position(|saved| saved == text);
                        *text = number.map_or(LEFT_OUT.to_owned(), Self::reference);
                    }
                }),
            }
        }
    }

    pub fn restore(&self, table: &mut Table) {
        for (key, value) in table {
            each_text(key, value, &mut |_, text| {
                if let Some(number) = (0..self.0.len()).find(|number| Self::reference(*number) == *text) {
                    text.clone_from(&self.0[number]);
                }
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redacted(key: &str, value: impl Into<Value>) -> String {
        let mut table = Table::from_iter([(key.to_owned(), value.into())]);
        SavedTexts::default().redact(&mut table);
        table[key].as_str().map_or(table[key].to_string(), str::to_owned)
    }

    #[test]
    fn passwords_go_and_ordinary_fields_stay() {
        for (key, text) in [
            ("source", "mysql:/dba:hunter2@db"),
            ("dest", "h=db,p=hunter2"),
            ("schedule", "0 1 * * * mysqldump -phunter2"),
            ("command", "mysql -p'hunter2 and"),
            ("command", "psql postgres://dba:hunter2"),
            ("command", "psql 'host=db password = hunter2'"),
            ("env", "DB_PASS='hunter2"),
            ("input", "hunter2"),
            ("sql", "ALTER USER a IDENTIFIED BY\n\"hunter2\""),
            ("sql", "ALTER ROLE a PASSWORD 'hunter2'"),
            ("sql", "SET PASSWORD FOR 'a'@'%' = 'hunter2'"),
            ("sql", "CHANGE MASTER TO master_password='hunter2'"),
        ] {
            assert!(!redacted(key, text).contains("hunter2"), "{text}");
        }
        assert_eq!(redacted("watch_replica", vec!["one", "mysql://a:hun", "ter", "2@db"]), r#"["one"]"#);
        for (key, text) in [
            ("table", "password_resets"),
            ("sql", "DELETE FROM password_resets WHERE at < '2024-01-01 10:00'"),
            ("command", "mysql --password={{secret:a-1}} -e 'DO 1'; mysql --password=\"$P\"; curl http://h:80/x"),
        ] {
            assert_eq!(redacted(key, text), text);
        }
    }
}
