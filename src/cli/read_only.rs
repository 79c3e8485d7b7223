//! `--read-only`: the commands that only look. Whatever is not listed here is refused.

use std::ffi::OsString;

use anyhow::Result;
use clap::ArgMatches;

use crate::import::environment::Environment;
use crate::import::pt_archiver::translate;
use crate::model::refuse;

const FLAG: &str = "--read-only";

/// The command's words, such as `job apply`, and its own arguments.
fn innermost(mut given: &ArgMatches) -> (String, &ArgMatches) {
    let mut words = Vec::new();
    while let Some((word, inner)) = given.subcommand() {
        words.push(word);
        given = inner;
    }
    (words.join(" "), given)
}

fn pt_archiver_words(given: &ArgMatches) -> Vec<String> {
    given.get_many::<String>("arguments").into_iter().flatten().cloned().collect()
}

/// `pt-archiver` takes all that follows it for its own, so the flag is put in front. `None` where it need not be.
pub fn with_flag_in_front(given: &ArgMatches) -> Option<Vec<OsString>> {
    let (command, own) = innermost(given);
    (command == "pt-archiver" && pt_archiver_words(own).iter().any(|word| word == FLAG)).then(|| {
        let mut line: Vec<OsString> = std::env::args_os().filter(|word| word != FLAG).collect();
        line.insert(1, FLAG.into());
        line
    })
}

fn pt_archiver_only_looks(words: &[String]) -> Result<bool> {
    if words.iter().any(|word| word == "--help" || word == "--version") {
        return Ok(true);
    }
    let translation = translate(words, &Environment::own())?;
    Ok(translation.dry_run && !translation.stop)
}

pub fn refuse_changes(given: &ArgMatches) -> Result<()> {
    let (command, own) = innermost(given);
    let (only_looks, remedy) = match command.as_str() {
        // The console has its own table of actions.
        "" | "demo" => (true, ""),
        "verify" => (!own.get_flag("new_baseline"), ", or --new-baseline"),
        "archives" | "report" | "ledger" | "export" | "metrics" | "alert channels" | "alert list" | "audit"
        | "citus shards" | "citus status" | "completions" | "conflict show" | "conn list" | "conn tables"
        | "conn test" | "exempt list" | "find" | "group list" | "group show" | "group test" | "hold list" | "hosts"
        | "upgrade status" | "inventory export" | "job export" | "job list" | "job plan" | "job show" | "left"
        | "logs" | "man" | "min-age list" | "next" | "partitions list" | "runs" | "shards" | "show" | "stats"
        | "status" | "survey" => (true, ""),
        "archive" | "restore" | "expire" | "erase" | "job apply" | "job edit" | "import crontab" | "inventory sync"
        | "join" | "citus rebalance" | "citus move" | "citus drain" | "partitions create" => {
            (own.get_flag("dry_run"), ", or add --dry-run")
        }
        "pt-archiver" => (pt_archiver_only_looks(&pt_archiver_words(own))?, ", or add --dry-run"),
        "doctor" => (!own.get_flag("send"), ", or --send"),
        "hosts roles" => (!own.get_flag("apply"), ", or --apply"),
        "settings" => (!own.contains_id("key"), ""),
        _ => (false, ""),
    };
    if !only_looks {
        refuse!("`{command}` would change something, and {FLAG} forbids that. Leave out {FLAG}{remedy}");
    }
    Ok(())
}
