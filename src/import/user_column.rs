//! Tells a line of `/etc/cron.d`, which names a user before its command, from one of a user's own crontab.

use std::collections::BTreeMap;

use super::environment::account;

/// Accounts whose names are not also commands.
const TELLTALE_USERS: [&str; 6] = ["root", "www-data", "nobody", "postgres", "oracle", "dba"];
/// Accounts that are also commands, though not ones that take a path first.
const LIKELY_USERS: [&str; 3] = ["mysql", "backup", "redis"];
/// The shell's own words, and programs that are known though this host may lack them.
const COMMANDS: &str = "cd source exec export set umask ulimit eval command test time if for while until case echo \
    bash sh perl php python python2 python3 ruby node java find flock nice ionice timeout sudo rsync tar docker";
const CRONS_PATH: &str = "/usr/bin:/bin:/usr/sbin:/sbin:/usr/local/bin";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FirstWord {
    Command,
    User,
    /// This host has neither a program nor an account of that name, and a command follows.
    Unclear,
}

fn is_command(word: &str, variables: &BTreeMap<String, String>) -> bool {
    let own = std::env::var("PATH").unwrap_or_default();
    let paths = variables.get("PATH").map(String::as_str).into_iter().chain([CRONS_PATH, &own]);
    COMMANDS.split(' ').any(|known| known == word)
        || paths.flat_map(std::env::split_paths).any(|folder| folder.join(word).is_file())
}

pub fn first_word(text: &str, variables: &BTreeMap<String, String>) -> FirstWord {
    let mut words = text.split_whitespace();
    let (first, second) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    let is_name = !first.starts_with(['.', '-']) && first.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
    let is_path = ["/", "./", "~/", "$HOME/", "("].iter().any(|start| second.starts_with(start));
    match first {
        _ if TELLTALE_USERS.contains(&first) || (LIKELY_USERS.contains(&first) && is_path) => FirstWord::User,
        _ if !is_name || second.is_empty() || LIKELY_USERS.contains(&first) || is_command(first, variables) => {
            FirstWord::Command
        }
        _ if account(first).is_some() => FirstWord::User,
        _ if is_path || is_command(second, variables) => FirstWord::Unclear,
        _ => FirstWord::Command,
    }
}
