//! Translates a pt-archiver command line into an archive step.
//!
//! Every option is used, needless here, noted or refused. None that would change which rows move is dropped silently.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use super::dsn::Dsn;
use super::environment::Environment;
use super::percona_config;
use crate::model::{
    Address, ArchiveStep, FileFormat, FileOptions, Invalid, Limits, MOST_BATCH_ROWS, MoveOptions, Span, invalid,
    suggestion,
};
use Fate::{Needless, Noted, Refused, Used};

pub const DEFAULT_SENTINEL: &str = "/tmp/pt-archiver-sentinel";

#[derive(Clone, Copy)]
enum Fate {
    Used,
    Needless,
    Noted(&'static str),
    Refused(&'static str),
}

const LOSES_ROWS: Fate =
    Refused("a clash in the dest would lose one of the two rows; stowdeck keeps both and reports the key");
const NO_REBUILD: Fate = Noted("the table is not analyzed or rebuilt; add a sql step for that");

const MOVES_NOTHING: Fate = Refused("pt-archiver would move nothing");

/// A name that ends in `=` takes a value.
#[rustfmt::skip]
const OPTIONS: &[(&str, Fate)] = &[
    ("source=", Used), ("dest=", Used), ("where=", Used), ("limit=", Used), ("purge", Used), ("no-delete", Used), ("sleep=", Used),
    ("run-time=", Used), ("progress=", Used), ("statistics", Used), ("dry-run", Used), ("sentinel=", Used), ("stop", Used), ("quiet", Used),
    ("why-quit", Used), ("ask-pass", Used), ("host=", Used), ("port=", Used), ("user=", Used), ("password=", Used), ("socket=", Used),
    ("database=", Used), ("set-vars=", Used), ("columns=", Used), ("primary-key-only", Used),
    ("bulk-delete", Needless), ("bulk-delete-limit", Needless), ("bulk-insert", Needless), ("commit-each", Needless), ("txn-size=", Needless),
    ("charset=", Used), ("check-charset", Needless), ("check-columns", Needless), ("version-check", Needless), ("ascend-first", Needless),
    ("no-ascend", Needless), ("for-update", Needless), ("share-lock", Needless), ("retries=", Needless), ("quick-delete", Needless),
    ("delayed-insert", Needless), ("low-priority-delete", Needless), ("low-priority-insert", Needless), ("high-priority-select", Needless),
    ("buffer", Needless), ("header", Used), ("local", Needless), ("pid=", Needless), ("check-interval=", Needless), ("channel=", Needless),
    ("slave-user=", Needless), ("slave-password=", Needless), ("output-format=", Used), ("safe-auto-increment", Needless),
    ("replica-user=", Needless), ("replica-password=", Needless),
    ("analyze=", NO_REBUILD), ("optimize=", NO_REBUILD),
    ("sleep-coef=", Noted("batches size themselves to a lock time instead")),
    ("check-slave-lag=", Used), ("check-replica-lag=", Used), ("max-lag=", Used),
    ("ignore", LOSES_ROWS), ("replace", LOSES_ROWS), ("file=", Used),
    ("max-flow-ctl=", Refused("stowdeck does not measure flow control; in a job, set max_load to wsrep_local_recv_queue=N")),
    ("plugin=", Refused("a plugin can change which rows move, and stowdeck cannot run Perl")),
    ("help", MOVES_NOTHING), ("version", MOVES_NOTHING),
    ("config=", Refused("it must be the first option, as in pt-archiver")),
    ("skip-foreign-key-checks", Noted(
        "no row is orphaned here; where other tables point at this one, add --with-children or --child so that their rows move too",
    )),
];
/// No prefix stands for these, so that each means what it does to pt-archiver.
const OWN_OPTIONS: [(&str, Fate); 5] = [
    ("save=", Used),
    ("child=", Used),
    ("with-children", Used),
    ("allow-triggers", Used),
    ("home=", Refused("give it before the word pt-archiver")),
];
/// Those that pt-archiver takes with `no` or `no-` before them.
const NEGATABLE: [&str; 5] =
    ["bulk-delete-limit", "check-charset", "check-columns", "safe-auto-increment", "version-check"];
const SHORT_OPTIONS: [(char, &str); 9] = [
    ('A', "charset"),
    ('c', "columns"),
    ('D', "database"),
    ('h', "host"),
    ('p', "password"),
    ('P', "port"),
    ('q', "quiet"),
    ('S', "socket"),
    ('u', "user"),
];

#[derive(Debug, Default)]
pub struct Translation {
    pub step: ArchiveStep,
    pub notes: Vec<String>,
    /// Names the options that change nothing here.
    pub needless: Option<String>,
    pub save: Option<String>,
    pub progress: Option<u64>,
    pub dry_run: bool,
    pub statistics: bool,
    pub why_quit: bool,
    pub quiet: bool,
    pub ask_pass: bool,
    /// Create the sentinel file, and do nothing else.
    pub stop: bool,
}

/// The option that `typed` names, and whether it is switched on. A unique prefix is enough, as in pt-archiver.
fn find(typed: &str) -> Result<(&'static str, Fate, bool), Invalid> {
    let exact = |name: &str| OPTIONS.iter().chain(&OWN_OPTIONS).find(|(known, _)| known.trim_end_matches('=') == name);
    let negated = typed.strip_prefix("no").map(|rest| rest.trim_start_matches('-'));
    if let Some((name, fate)) = exact(typed).or_else(|| exact(&format!("no-{}", negated?))) {
        return Ok((name, *fate, true));
    }
    if let Some((name, fate)) = negated.and_then(exact).filter(|(name, _)| !name.ends_with('=') && *name != "version") {
        return Ok((name, *fate, false));
    }
    let is_negated = |name: &str| NEGATABLE.contains(&name) && negated.is_some_and(|rest| name.starts_with(rest));
    let meant = OPTIONS.iter().filter(|(name, _)| name.starts_with(typed) || is_negated(name));
    match meant.collect::<Vec<_>>()[..] {
        [(name, fate)] => Ok((name, *fate, name.starts_with(typed))),
        ref several @ [_, _, ..] if !typed.is_empty() => {
            let names = Vec::from_iter(several.iter().map(|(name, _)| name.trim_end_matches('=')));
            invalid!("--{typed} could be any of {}", names.join(", "))
        }
        _ => invalid!(
            "pt-archiver has no option --{typed}{}",
            suggestion(typed, OPTIONS.iter().map(|(name, _)| name.trim_end_matches('=')))
        ),
    }
}

/// Seconds, or a number with s, m, h or d. Here `m` is minutes, as in pt-archiver. `taker` is what it was given to.
pub(super) fn time(taker: &str, text: &str) -> Result<Span, Invalid> {
    let (number, unit) = [('s', 1.0), ('m', 60.0), ('h', 3600.0), ('d', 86_400.0)]
        .iter()
        .find_map(|(suffix, unit)| Some((text.strip_suffix(*suffix)?, *unit)))
        .unwrap_or((text, 1.0));
    let seconds = number.parse::<f64>().ok().and_then(|number| Duration::try_from_secs_f64(number * unit).ok());
    match seconds.filter(|span| span.as_secs() < 1 << 31) {
        Some(span) => Ok(Span(Duration::from_millis(span.as_millis() as u64))),
        None => invalid!("{taker} takes a time, such as 90s or 30m"),
    }
}

#[derive(Default)]
struct Given(BTreeMap<&'static str, Vec<String>>);

impl Given {
    /// The options of pt-archiver's configuration files, and over them those of the command line.
    fn read(arguments: &[String], environment: &Environment, notes: &mut Vec<String>) -> Result<Self, Invalid> {
        let (files, arguments) = percona_config::files(arguments, environment)?;
        let mut given = Self::default();
        for file in files {
            let before = given.used();
            given
                .add(&percona_config::arguments(&file)?, notes)
                .map_err(|error| Invalid::new(format!("{}: {error}", file.display())))?;
            let names: Vec<String> = given.used().difference(&before).map(|name| format!("--{name}")).collect();
            notes.extend((!names.is_empty()).then(|| format!("{} gives {}", file.display(), names.join(", "))));
        }
        given.add(arguments, notes)?;
        Ok(given)
    }

    fn used(&self) -> BTreeSet<&'static str> {
        self.0.keys().copied().filter(|name| matches!(find(name), Ok((_, Used, _)))).collect()
    }

    fn add(&mut self, arguments: &[String], notes: &mut Vec<String>) -> Result<(), Invalid> {
        let given = &mut self.0;
        let mut rest = arguments.iter();
        while let Some(argument) = rest.next() {
            let short = argument.strip_prefix('-').and_then(|tail| {
                SHORT_OPTIONS.iter().find_map(|(letter, name)| Some((*name, tail.strip_prefix(*letter)?)))
            });
            let (typed, attached) = match (argument.strip_prefix("--"), short) {
                (Some(long), _) => long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value))),
                (None, Some((name, tail))) => (name, Some(tail).filter(|tail| !tail.is_empty())),
                // It is not quoted, since it may be a password.
                (None, None) => invalid!(
                    "argument {} is not an option; is a quote missing around --where?",
                    arguments.len() - rest.len()
                ),
            };
            let (spec, fate, on) = find(typed)?;
            let name = spec.trim_end_matches('=');
            let value = match (spec.ends_with('='), attached) {
                (true, _) => attached
                    .or_else(|| rest.next().map(String::as_str))
                    .ok_or_else(|| Invalid::new(format!("--{name} needs a value")))?,
                (false, None) => "",
                (false, Some(_)) => invalid!("--{name} takes no value"),
            };
            match fate {
                Refused(reason) if on => invalid!("--{name} is refused: {reason}"),
                Noted(note) => notes.push(format!("--{name}: {note}")),
                _ if on => given.entry(name).or_default().push(value.to_owned()),
                _ => drop(given.insert(name, Vec::new())),
            }
        }
        Ok(())
    }

    fn value(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.last().map(String::as_str)
    }

    fn has(&self, name: &str) -> bool {
        self.value(name).is_some()
    }

    fn number(&self, name: &str) -> Result<Option<u64>, Invalid> {
        self.value(name)
            .map(|text| text.parse().map_err(|_| Invalid::new(format!("--{name} takes a whole number"))))
            .transpose()
    }

    fn time(&self, name: &str) -> Result<Option<Span>, Invalid> {
        self.value(name).map(|text| time(&format!("--{name}"), text)).transpose()
    }

    fn needless(&self) -> Option<String> {
        let names = self.0.keys().filter(|name| matches!(find(name), Ok((_, Needless, _))));
        let list = names.map(|name| format!("--{name}")).reduce(|a, b| format!("{a}, {b}"))?;
        Some(format!("these change nothing here, on or off: {list}"))
    }

    fn dsn(&self, option: &str, base: &Dsn, notes: &mut Vec<String>) -> Result<Option<Dsn>, Invalid> {
        let Some(own) = self.value(option).map(|text| Dsn::parse(option, text)).transpose()? else { return Ok(None) };
        if own.get('m').is_some() {
            invalid!("m= in --{option} is refused: a plugin can change which rows move");
        }
        if own.get('b').is_some_and(|value| !matches!(value, "0" | "")) {
            invalid!("b= in --{option} is refused: without the binlog, replicas would keep or lack the rows");
        }
        notes.extend(
            own.get('i')
                .map(|_| format!("i= in --{option}: stowdeck picks the index itself, and the plan shows which")),
        );
        Ok(Some(own.over(base)))
    }

    /// `--file` as a folder's URL, and the pattern of the names inside that folder.
    fn file(&self, environment: &Environment) -> Result<Option<(String, FileOptions)>, Invalid> {
        let Some(pattern) = self.value("file") else { return Ok(None) };
        let path = environment.path(pattern);
        let parent = if !pattern.ends_with('/') && !["", "-"].contains(&pattern) { path.parent() } else { None };
        let Some(parent) = parent.filter(|parent| parent.as_os_str() != "/dev") else {
            invalid!("--file needs an ordinary file, from which rows can be read back; to keep no copy, use --purge");
        };
        let folder: PathBuf = parent.iter().take_while(|part| !part.to_string_lossy().contains('%')).collect();
        let format = match self.value("output-format") {
            None | Some("dump") => FileFormat::Tsv,
            Some("csv") => FileFormat::Csv,
            Some(_) => invalid!("--output-format is dump or csv"),
        };
        let file_name = path.strip_prefix(&folder).ok().map(|name| name.display().to_string());
        let options = FileOptions { format: Some(format), file_name, header: self.has("header"), file_rows: None };
        Ok(Some((Address::Folder(folder).to_string(), options)))
    }
}

/// stowdeck sends a filter as utf8mb4 and copies values unchanged. Refuses a line whose character sets do otherwise.
fn check_charsets(source: &Dsn, dest: Option<&Dsn>, filter: &str, environment: &Environment) -> Result<(), Invalid> {
    let is_unicode = |name: &String| name.starts_with("utf8");
    let charset = source.charset(environment)?;
    let reads_alike = match charset.as_deref() {
        None | Some("utf8mb4") => true,
        Some("utf8" | "utf8mb3") => filter.chars().all(|character| character.len_utf8() < 4),
        Some(_) => filter.is_ascii(),
    };
    if let Some(name) = charset.as_ref()
        && !reads_alike
    {
        invalid!(
            "the charset {name}, from A=, --charset or default-character-set, is refused with this --where: its text \
             would match other rows here; write that text as bytes, as in _{name} X'C3A9', or say A=utf8mb4 if the \
             column has the very characters"
        );
    }
    let Some(dest) = dest else { return Ok(()) };
    if dest.charset(environment)?.filter(|name| !is_unicode(name)) != charset.filter(|name| !is_unicode(name)) {
        invalid!(
            "A= is refused where --source and --dest differ in charset: pt-archiver would recode the text on the way, \
             and stowdeck copies it unchanged; give both the same"
        );
    }
    Ok(())
}

pub fn translate(arguments: &[String], environment: &Environment) -> Result<Translation, Invalid> {
    let mut notes = Vec::new();
    let given = Given::read(arguments, environment, &mut notes)?;
    // A saved job does not start in this folder.
    let sentinel = Some(given.value("sentinel").unwrap_or(DEFAULT_SENTINEL)).filter(|path| !path.is_empty());
    let sentinel = sentinel.map(|path| environment.path(path).display().to_string());
    let mut options = MoveOptions { sentinel, ..MoveOptions::default() };
    if given.has("stop") {
        return Ok(Translation {
            stop: true,
            step: ArchiveStep { options, ..ArchiveStep::default() },
            ..Translation::default()
        });
    }
    let defaults = SHORT_OPTIONS.iter().filter(|(key, _)| "ADhpPSu".contains(*key));
    let defaults = Dsn(defaults.filter_map(|(key, name)| Some((*key, given.value(name)?.to_owned()))).collect());
    let Some(source) = given.dsn("source", &defaults, &mut notes)? else { invalid!("--source is required") };
    let dest = given.dsn("dest", &source, &mut notes)?;
    let Some(filter) = given.value("where") else { invalid!("--where is required; write 1=1 to mean every row") };
    check_charsets(&source, dest.as_ref(), filter, environment)?;
    if source.get('a').zip(source.get('D')).is_some_and(|(used, own)| used != own)
        && filter.to_lowercase().contains("select")
    {
        invalid!(
            "a= is refused with a subquery, whose tables are looked for in D= here; name their database, and drop a="
        );
    }
    let (folder, files) = given.file(environment)?.unzip();
    if dest.is_some() && folder.is_some() {
        invalid!("--file is refused with --dest: a row gets one verified copy, so choose one of them");
    }
    let dest_url = dest.as_ref().map(|dest| dest.url(environment)).transpose()?.or(folder);
    match (&dest_url, given.has("purge"), given.has("no-delete")) {
        (None, false, _) => invalid!("one of --dest, --file and --purge is required"),
        (None, true, true) => {
            invalid!(
                "--purge with --no-delete would do nothing; drop one, from the line or from a file such as ~/.pt-archiver.conf"
            )
        }
        (Some(_), ..) if given.has("columns") || given.has("primary-key-only") => invalid!(
            "--columns and --primary-key-only are refused with --dest and --file: the other columns' values would be lost"
        ),
        _ => {}
    }
    let is_timeout = |setting: &str| setting.split('=').next().is_some_and(|name| name.trim().ends_with("_timeout"));
    if !given.0.get("set-vars").into_iter().flatten().flat_map(|list| list.split(',')).all(is_timeout) {
        invalid!("--set-vars is refused for anything but timeouts: a session's settings can change which rows match");
    }
    if given.0.get("safe-auto-increment").is_none_or(|uses| !uses.is_empty()) {
        notes.push("unlike pt-archiver, the row with the highest AUTO_INCREMENT id moves too, unless the server would reuse that id".to_owned());
    }
    let sleep = given.time("sleep")?.filter(|span| !span.0.is_zero());
    // pt-archiver's default of one row matters only when it sleeps after each.
    let batch_rows = given.number("limit")?.or(sleep.map(|_| 1)).map(|rows| rows.min(MOST_BATCH_ROWS));
    // As in pt-archiver, a replica's DSN is filled from the plain options, and not from the source's.
    for option in ["check-slave-lag", "check-replica-lag"] {
        for text in given.0.get(option).into_iter().flatten() {
            options.watch_replica.push(Dsn::parse(option, text)?.over(&defaults).url(environment)?);
        }
    }
    // There 0 allows no lag, while here it lifts the limit.
    let max_lag = given.time("max-lag")?.unwrap_or(Span::seconds(1)).max(Span(Duration::from_millis(1)));
    options.limits = Limits {
        max_lag: (!options.watch_replica.is_empty()).then_some(max_lag),
        batch_rows,
        sleep,
        max_time: given.time("run-time")?,
        lock_time: sleep.map(|_| Span::default()),
        ..Limits::default()
    };
    options.child = given.0.get("child").into_iter().flatten().map(|child| child.parse()).collect::<Result<_, _>>()?;
    options.allow_triggers = given.has("allow-triggers");
    let step = ArchiveStep {
        source: source.url(environment)?,
        table: source.table("source")?,
        filter: Some(filter.to_owned()),
        dest_table: dest.as_ref().map(|dest| dest.table("dest")).transpose()?,
        purge: dest_url.is_none(),
        dest: dest_url,
        files: files.unwrap_or_default(),
        with_children: given.has("with-children"),
        keep_source: given.has("no-delete"),
        options,
        ..ArchiveStep::default()
    };
    Ok(Translation {
        step,
        notes,
        needless: given.needless(),
        save: given.value("save").map(str::to_owned),
        progress: given.number("progress")?,
        dry_run: given.has("dry-run"),
        statistics: given.has("statistics"),
        why_quit: given.has("why-quit"),
        quiet: given.has("quiet"),
        ask_pass: given.has("ask-pass"),
        stop: false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translated(line: &str) -> Result<Translation, Invalid> {
        translate(&shell_words::split(line).unwrap(), &Environment::own())
    }

    #[test]
    fn a_typical_line_becomes_a_step() {
        let step = translated(
            r#"-udba --source 'db1,P=3307,p=a\,b,D=shop,t=orders' --dest=h=db2,t=old --where "id < 5" --limit=2000 --nodelete
               --bulk-insert --nocheck-charset --no-safe-auto-increment --txn-size 500 --run-time 30m --stat"#,
        )
        .unwrap()
        .step;
        assert_eq!((step.source.as_str(), step.table.as_str()), ("mysql://dba:a%2Cb@db1:3307", "shop.orders"));
        assert_eq!(
            (step.dest.as_deref(), step.dest_table.as_deref()),
            (Some("mysql://dba:a%2Cb@db2:3307"), Some("shop.old"))
        );
        assert!(step.keep_source && !step.purge);
        assert_eq!(step.options.limits.describe(), "batch_rows = 2000, max_time = 30min");
    }

    /// The list is that of pt-archiver's manual.
    #[test]
    fn every_option_works_says_that_it_is_harmless_or_is_refused_by_name() {
        const OPTIONS: &str = "analyze=d ascend-first ask-pass buffer bulk-delete bulk-delete-limit bulk-insert channel=c charset=ascii \
            check-charset check-columns check-interval=1 check-slave-lag=h=r columns=a commit-each config=c database=e delayed-insert \
            dest=t=b dry-run file=/a/b for-update header help high-priority-select host=h ignore limit=7 local low-priority-delete \
            low-priority-insert max-flow-ctl=1 max-lag=9 no-ascend no-delete optimize=d output-format=csv password=p pid=p plugin=p \
            port=1 primary-key-only progress=5 purge quick-delete quiet replace retries=2 run-time=1 safe-auto-increment sentinel=/s \
            slave-user=u slave-password=p set-vars=a=1 share-lock skip-foreign-key-checks sleep=1 sleep-coef=1 socket=/s source=t=u,D=d \
            statistics stop txn-size=9 user=u version version-check where=2 why-quit";
        for option in OPTIONS.split_whitespace() {
            let name = option.split('=').next().unwrap();
            let is_used = matches!(find(name).unwrap().1, Used);
            match translated(&format!("--source D=d,t=t --dest t=a --where 1 --{option}")) {
                Ok(line) => assert!(
                    is_used || format!("{:?} {:?}", line.notes, line.needless).contains(&format!("--{name}")),
                    "{name}"
                ),
                Err(error) => assert!(error.to_string().contains(&format!("--{name}")), "{name}: {error}"),
            }
        }
    }

    #[test]
    fn negations_and_prefixes_mean_what_they_do_to_pt_archiver() {
        for (typed, meant, is_on) in [
            ("nosafe-auto-increment", "safe-auto-increment", false),
            ("no-check-columns", "check-columns", false),
            ("nosafe", "safe-auto-increment", false),
            ("no-version", "version-check", false),
            ("no-check-char", "check-charset", false),
            ("no-del", "no-delete", true),
            ("sa", "safe-auto-increment", true),
            ("skip", "skip-foreign-key-checks", true),
        ] {
            assert_eq!(find(typed).map(|(name, _, is_on)| (name, is_on)).unwrap(), (meant, is_on), "{typed}");
        }
        for socket in ["--socket /run/my.sock --source ", "-S/run/my.sock --source ", "--source S=/run/my.sock,"] {
            let step = translated(&format!("{socket}u=a,D=d,t=t --purge --where 1")).unwrap().step;
            assert_eq!(step.source, "mysql://a@localhost:3306?socket=/run/my.sock");
        }
    }

    #[test]
    fn what_would_break_the_promise_is_refused() {
        for (extra, cause) in [
            ("--replace", "lose one of the two"),
            ("--ignore", "lose one of the two"),
            ("--columns a,b", "would be lost"),
            ("--set-vars time_zone=UTC", "which rows match"),
            ("--dest t=a,b=1", "binlog"),
            ("--no-check-c", "could be any of check-charset, check-columns"),
            ("--limt 5", "did you mean \"limit\""),
            ("hunter2", "argument 7 is not an option"),
        ] {
            let error = translated(&format!("--source D=d,t=t --dest t=a --where 1 {extra}")).unwrap_err().to_string();
            assert!(error.contains(cause), "{extra}: {error}");
        }
    }
}
