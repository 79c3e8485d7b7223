//! Turns a crontab's lines into jobs that mean what cron made of them.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex_lite::Regex;

use super::environment::Environment;
use super::user_column::{self, FirstWord};
use super::{inline_secrets, pt_archiver, wrappers};
use crate::model::{Crontab, Invalid, Job, Schedule, Secret, ShellStep, Step, clipped, fingerprint, invalid};

pub const LARGEST_BYTES: u64 = 4 << 20;
const SCRIPT_ENDINGS: [&str; 6] = [".sh", ".py", ".pl", ".php", ".rb", ".jar"];
const SERVER_VARIABLES: [&str; 6] =
    ["MYSQL_HOST", "MYSQL_TCP_PORT", "MYSQL_UNIX_PORT", "MYSQL_HOME", "MARIADB_HOME", "MYSQL_GROUP_SUFFIX"];

static ASSIGNMENT: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"^([A-Za-z_]\w*)\s*=\s*(.*)$").ok());
static REDIRECTS: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(\s+[12&]?>>?\s*(&[12]|[\w./~-]+))+\s*$").ok());

pub struct Imported {
    pub line: usize,
    /// Its URLs may still hold passwords.
    pub job: Job,
    /// By the name that stands for each in the job.
    pub secrets: Vec<(String, Secret)>,
    pub warnings: Vec<String>,
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

/// The schedule at the start of a line, and the rest.
fn split_schedule(line: &str) -> (&str, &str) {
    let rest = (0..if line.starts_with('@') { 1 } else { 5 }).fold(line, |rest, _| first_word(rest).1);
    (&line[..line.len() - rest.len()], rest)
}

/// The first unescaped `%` ends the command. What follows is its input, with `%` for a newline.
fn split_input(text: &str) -> (String, Option<String>) {
    let mut parts = vec![String::new()];
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        let last = parts.len() - 1;
        match character {
            '%' => parts.push(String::new()),
            '\\' => match characters.next() {
                Some('%') => parts[last].push('%'),
                next => parts[last].extend(std::iter::once('\\').chain(next)),
            },
            _ => parts[last].push(character),
        }
    }
    let command = parts.remove(0);
    let input = (!parts.is_empty())
        .then(|| parts.join("\n"))
        .map(|input| if input.ends_with('\n') { input } else { input + "\n" });
    (command, input)
}

/// Whether the shell would pass the words on as they are, with nothing to expand and no second command.
fn is_plain(command: &str) -> bool {
    let mut quote = None;
    let mut characters = command.chars();
    while let Some(character) = characters.next() {
        match (quote, character) {
            (Some(open), _) if open == character => quote = None,
            (Some('\''), _) => {}
            (_, '\\') => drop(characters.next()),
            (None, '\'' | '"') => quote = Some(character),
            (_, '$' | '`') | (None, ';' | '|' | '&' | '<' | '>' | '(' | ')' | '*' | '?' | '~') => return false,
            _ => {}
        }
    }
    quote.is_none()
}

/// Cron passes a comment at the end of a line to the shell, which drops it.
fn without_comment(command: &str) -> &str {
    let mut heads = command.match_indices('#').map(|(ordinal, _)| &command[..ordinal]);
    let ends_a_word = |head: &&str| head.strip_suffix([' ', '\t']).is_some_and(|rest| !rest.ends_with('\\'));
    heads.find(|head| ends_a_word(head) && shell_words::split(head).is_ok()).map_or(command, str::trim_end)
}

/// `crontab` is the whole file.
fn archive_step(
    command: &str,
    crontab: &str,
    environment: &Environment,
    warnings: &mut Vec<String>,
) -> Result<Step, Invalid> {
    let variables = &environment.variables;
    let command = without_comment(command);
    let bare = REDIRECTS.as_ref().map_or(command.into(), |pattern| pattern.replace(command, ""));
    let call = wrappers::unwrap(&bare, |text| shell_words::split(text).ok().filter(|_| is_plain(text)))?;
    let live_lines = || crontab.lines().filter(|line| !line.trim_start().starts_with('#'));
    if let Some(file) = &call.lock_file
        && live_lines()
            .filter(|line| line.split_whitespace().any(|word| word.trim_matches(['"', '\'']) == file))
            .count()
            > 1
    {
        invalid!("another line takes the lock {file} too, which keeps the two apart");
    }
    // An archive step has no variables of its own to carry these.
    if let Some(name) = variables.keys().find(|name| SERVER_VARIABLES.contains(&name.as_str())) {
        invalid!("{name} may change which server it reaches");
    }
    let password = variables.get("MYSQL_PWD").map(|password| format!("--password={password}"));
    let mut arguments = call.arguments;
    // The line's own password comes later, and wins. Only --config must stay first.
    let after_config = match arguments.first().map(String::as_str) {
        Some("--config") => arguments.len().min(2),
        first => usize::from(first.is_some_and(|first| first.starts_with("--config="))),
    };
    arguments.splice(after_config..after_config, password);
    let mut translation = pt_archiver::translate(&arguments, environment)?;
    // To `timeout`, 0 is no limit.
    let time_limit = call.time_limit.map(|text| pt_archiver::time("timeout", &text)).transpose()?;
    let max_time = &mut translation.step.options.limits.max_time;
    *max_time = max_time.iter().copied().chain(time_limit.filter(|span| !span.0.is_zero())).min();
    if translation.dry_run || translation.stop || translation.ask_pass {
        invalid!("--dry-run, --stop and --ask-pass have no place in an archive step");
    }
    let step = Step::Archive(Box::new(translation.step));
    step.validate().and_then(|()| step.validate_filter())?;
    warnings.extend(translation.notes.into_iter().chain(translation.needless));
    warnings.extend(call.wrappers.into_iter().filter_map(|wrapper| match wrapper {
        "flock" => {
            Some("flock is dropped: a job never overlaps itself, but other programs no longer wait for it".to_owned())
        }
        "timeout" => Some("timeout becomes max_time, which ends the run between batches".to_owned()),
        "nice" | "ionice" => Some(format!("{wrapper} is dropped, since it is the servers that do the work")),
        _ => None,
    }));
    warnings.extend(
        (bare != command).then(|| "its output goes to the run's log, not to the file it was redirected to".to_owned()),
    );
    if !step.clone().strip_passwords()?.is_empty() {
        warnings.push("it has a password, which moves to a 0600 file in the home".to_owned());
    }
    Ok(step)
}

/// What a job is named after: its script if it has one, since most lines begin with `sh`, `cd` or `flock`.
fn topic(step: &Step) -> String {
    let title = step.title();
    let mut topic = first_word(&title).1;
    if let Step::Shell(step) = step {
        let words = step.command.split(|c: char| c.is_whitespace() || ";&|'\"()".contains(c));
        let mut names = words.filter(|word| !word.contains(['=', '{'])).filter_map(|word| word.rsplit('/').next());
        topic = names.find(|name| SCRIPT_ENDINGS.iter().any(|ending| name.ends_with(ending))).unwrap_or(topic);
    }
    topic.chars().filter(|c| c.is_alphanumeric() || "._-".contains(*c)).take(40).collect()
}

/// One line's schedule and command as a job, under the variables set above it. `user` is that of a user column.
fn job(
    schedule: Schedule,
    text: &str,
    user: Option<&str>,
    variables: &BTreeMap<String, String>,
    crontab: &str,
) -> Result<Imported, Invalid> {
    let (mut warnings, mut found) = (Vec::new(), Vec::new());
    // cronie's -n has it mail the output only of a command that fails.
    let (text, mailed) = match first_word(text) {
        ("-n", command) => (command, "the output of a failure"),
        _ => (text, "its output"),
    };
    if text.is_empty() {
        invalid!("it has no command");
    }
    if text.starts_with('-') {
        invalid!("its command starts with an option of cron's, and only -n is known");
    }
    if variables.get("RANDOM_DELAY").is_some_and(|minutes| minutes != "0") {
        warnings.push("RANDOM_DELAY is not applied: it starts on time".to_owned());
    }
    let (command, input) = split_input(text);
    if input.is_some() {
        warnings.push(
            "cron ends the command at its first %, and passes the rest as input; if that was not meant, write \\%"
                .to_owned(),
        );
    }
    if command.ends_with('\\') {
        warnings.push("it ends in a backslash, but cron has no continuation lines".to_owned());
    }
    let environment = Environment::under_cron(user, variables);
    let archive = match &environment {
        _ if !command.contains("pt-archiver") => None,
        Some(environment) => input.is_none().then(|| archive_step(&command, crontab, environment, &mut warnings)),
        None => invalid!(
            "its account has no home on this host, where pt-archiver would look for its options and files; \
             name that folder with HOME= above the line"
        ),
    };
    let mut step = match archive {
        Some(Ok(step)) => step,
        refused => {
            let error = refused.and_then(Result::err);
            warnings.extend(error.map(|error| format!("it stays a shell step that runs pt-archiver itself: {error}")));
            let passed = variables.iter().filter(|(name, _)| !["SHELL", "MAILTO", "CRON_TZ"].contains(&name.as_str()));
            let hide = |(name, value): (&String, &String)| match inline_secrets::is_secret_name(name) {
                true if !value.is_empty() => (name.clone(), inline_secrets::stand_in(value, &mut found)),
                _ => (name.clone(), inline_secrets::extract(value, &mut found)),
            };
            let env = passed.map(hide).collect();
            let command = inline_secrets::extract(&command, &mut found);
            Step::Shell(Box::new(ShellStep {
                input: input.map(|input| inline_secrets::extract_after(&command, &input, &mut found)),
                command,
                env,
                shell: variables.get("SHELL").cloned(),
                folder: variables.get("HOME").cloned(),
            }))
        }
    };
    // The name follows from what the line means, passwords aside, so that importing it again finds the same job.
    let mut public = step.clone();
    let zone = variables.get("CRON_TZ").filter(|zone| !zone.is_empty()).cloned();
    public.strip_passwords()?;
    let topic = topic(&step);
    let name =
        format!("cron-{topic}-{}", &fingerprint(&format!("{schedule} {zone:?} {}", serde_json::json!(public)))[..6]);
    if let Step::Shell(step) = &mut step {
        // Another account's line keeps that account's folder and files.
        let home = environment.filter(|cron| cron.is_other_account && step.folder.is_none()).and_then(|cron| cron.home);
        if let Some(home) = home.filter(|home| home.is_dir()).map(|home| home.display().to_string()) {
            step.env.insert("HOME".to_owned(), home.clone());
            step.folder = Some(home);
        }
        let texts = step.env.values_mut().chain([&mut step.command]).chain(&mut step.input);
        texts.for_each(|text| *text = inline_secrets::name_after(&name, text));
    }
    warnings
        .extend((!found.is_empty()).then(|| "it has a password, which moves to a 0600 file in the home".to_owned()));
    let mail = variables.get("MAILTO").filter(|address| !address.is_empty());
    warnings.extend(mail.map(|address| {
        format!(
            "cron mailed {mailed} to {address}; here it is kept with the run, and a mail channel can report failures"
        )
    }));
    let secrets = (1..).zip(found).map(|(number, secret)| (format!("{name}-{number}"), secret)).collect();
    let job = Job {
        name,
        schedule,
        zone,
        enabled: false,
        tags: vec!["cron".to_owned()],
        steps: vec![step],
        ..Job::default()
    };
    job.validate()?;
    Ok(Imported { line: 0, job, secrets, warnings })
}

/// A whole crontab line, as someone pastes it, or `None` if the text is only a schedule or no schedule at all.
pub fn pasted_line(text: &str) -> Option<Result<Imported, Invalid>> {
    let (schedule, command) = split_schedule(text.trim());
    let is_schedule = Crontab::without_random_ranges(schedule, "").is_ok_and(|fixed| fixed.parse::<Schedule>().is_ok());
    let has_user = user_column::first_word(command, &BTreeMap::new()) == FirstWord::User;
    (is_schedule && command.contains(char::is_alphabetic))
        .then(|| read_line(text.trim(), Some(has_user), &BTreeMap::new(), ""))
}

fn read_line(
    line: &str,
    user_column: Option<bool>,
    variables: &BTreeMap<String, String>,
    crontab: &str,
) -> Result<Imported, Invalid> {
    // With a minus in front, cronie keeps the line out of its log.
    let line = line.strip_prefix('-').unwrap_or(line);
    let (written, rest) = split_schedule(line);
    if !line.starts_with(|first: char| first.is_ascii_digit() || "*@~".contains(first)) {
        invalid!("it is neither a schedule with a command nor NAME=value");
    }
    let is_field = |word: &&str| word.chars().all(|c| c.is_ascii_digit() || "*?/,-".contains(c));
    let further = Vec::from_iter(rest.split_whitespace().take(2).take_while(is_field));
    if !further.is_empty()
        && !line.starts_with('@')
        && further[0].contains(|c: char| c.is_ascii_digit() || "*?".contains(c))
    {
        Crontab::parse(&format!("{} {}", written.trim(), further.join(" ")))?;
    }
    // The same line gets the same time at every import, whatever its password.
    let schedule = &Crontab::without_random_ranges(written, &inline_secrets::extract(rest, &mut Vec::new()))?;
    let picked =
        written.contains('~').then(|| format!("cron picked a time in {:?} at random; this one stays", written.trim()));
    // People park a line on 30 February, and cron lets them.
    let parked = Crontab::never_fires(schedule);
    let schedule: Schedule = if parked { Schedule::Manual } else { schedule.parse()? };
    let (user, after_user) = first_word(rest);
    if user_column.is_none() && user_column::first_word(rest, variables) != FirstWord::Command {
        invalid!("{user:?} looks like a user, as in /etc/crontab; say which it is with --user-column yes or no");
    }
    let command = if user_column == Some(true) { after_user } else { rest };
    let mut imported = job(schedule, command, (user_column == Some(true)).then_some(user), variables, crontab)?;
    imported.warnings.extend(picked);
    imported.warnings.extend(parked.then(|| "its date never comes, so it becomes a manual job".to_owned()));
    let warning = format!("cron ran it as {user}; stowdeck runs it as the account that owns the home");
    imported.warnings.extend((user_column == Some(true)).then_some(warning));
    Ok(imported)
}

/// A job that was commented out is none, nor is the column heading, nor a note that may give a password away.
fn is_description(comment: &str) -> bool {
    let lower = comment.to_lowercase();
    let unfit = ["*", "=", "passw", "pwd", "密码"].iter().any(|sign| lower.contains(sign));
    comment.starts_with(char::is_alphabetic) && !comment.starts_with("m h") && !unfit
}

/// All of a file's jobs, or the first line that cron would refuse too.
pub fn parse(file: &str, text: &str, user_column: Option<bool>) -> Result<Vec<Imported>, Invalid> {
    let (mut variables, mut jobs, mut comment, mut continued) = (BTreeMap::new(), Vec::new(), None, false);
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        if line.contains('\r') {
            invalid!("{file}:{number}: it has a carriage return in mid-line; save the file with one kind of line end");
        }
        if line.is_empty() || line.starts_with('#') {
            comment = Some(line.trim_start_matches(['#', ' ', '\t'])).filter(|text| is_description(text));
            continue;
        }
        if let Some(parts) = ASSIGNMENT.as_ref().and_then(|pattern| pattern.captures(line)) {
            let unquoted = ['"', '\''].iter().find_map(|quote| parts[2].strip_prefix(*quote)?.strip_suffix(*quote));
            variables.insert(parts[1].to_owned(), unquoted.unwrap_or(&parts[2]).to_owned());
            continue;
        }
        let hint = if continued {
            "; the line above ends in a backslash, but cron has no continuation lines, so join them"
        } else {
            ""
        };
        let mut imported = read_line(line, user_column, &variables, text)
            .map_err(|error| Invalid::new(format!("{file}:{number}: {error}{hint}")))?;
        imported.job.description =
            comment.take().map(|text| clipped(&inline_secrets::extract(text, &mut Vec::new()), 200));
        jobs.push(Imported { line: number, ..imported });
        continued = line.ends_with('\\');
    }
    Ok(jobs)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(imported: &Imported) -> &ShellStep {
        let Step::Shell(step) = &imported.job.steps[0] else { panic!("not a shell step") };
        step
    }

    #[test]
    fn keeps_crons_meaning() {
        let text = "A = \"x y\"\nCRON_TZ=Asia/Shanghai\n# Nightly dump\n30\t2 * * 7  date +\\%F # not a comment%one%two\nA=$B\n@daily mysql -ps3cret -e 1";
        let jobs = parse("f", text, None).unwrap();
        assert_eq!(
            (shell(&jobs[0]).command.as_str(), shell(&jobs[0]).input.as_deref()),
            ("date +%F # not a comment", Some("one\ntwo\n"))
        );
        assert_eq!((shell(&jobs[0]).env["A"].as_str(), shell(&jobs[1]).env["A"].as_str()), ("x y", "$B"));
        assert_eq!(
            (jobs[0].job.zone.as_deref(), jobs[0].job.description.as_deref()),
            (Some("Asia/Shanghai"), Some("Nightly dump"))
        );
        assert!(jobs[0].warnings[0].contains("first %"));
        assert_eq!(shell(&jobs[1]).command, format!("mysql -p{{{{secret:{}}}}} -e 1", jobs[1].secrets[0].0));
    }

    #[test]
    fn only_a_plain_pt_archiver_call_becomes_an_archive_step() {
        let kind = |command: &str| parse("f", &format!("0 1 * * * {command}"), None).unwrap()[0].job.steps[0].kind();
        assert_eq!(
            kind("/usr/bin/pt-archiver --source D=d,t=t --purge --where 'a < NOW()' >> /var/log/x.log 2>&1"),
            "archive"
        );
        assert_eq!(kind("pt-archiver --source D=d,t=t --purge --where \"a < $(date)\""), "shell");
        assert_eq!(kind("pt-archiver --source D=d,t=t --purge --where \"a = ' #'\" > x.log # it's (old)"), "archive");
        assert_eq!(kind("pt-archiver --source D=d,t=t --purge --where 1 && echo done"), "shell");
    }

    #[test]
    fn wrappers_before_pt_archiver_keep_their_meaning() {
        let call = "pt-archiver --source D=d,t=t --purge --where 1";
        let step = |text: String| parse("f", &text, None).unwrap().remove(0).job.steps.remove(0);
        for (before, max_time) in [
            ("perl -w /usr/bin/", None),
            ("nice -n 19 ionice -c3 nohup ", None),
            ("/usr/bin/flock -xn -w 5 /tmp/a.lock ", None),
            ("timeout -s KILL --kill-after=5 90m nice -5 ", Some("90min")),
        ] {
            let limits = step(format!("0 1 * * * {before}{call}")).as_archive().unwrap().options.limits.clone();
            assert_eq!(limits.max_time, max_time.map(|span| span.parse().unwrap()), "{before}");
        }
        assert_eq!(step(format!("0 1 * * * flock -n /a.lock -c '{call}'")).kind(), "archive");
        for other in [
            format!("flock /a.lock {call}\n0 2 * * * flock /a.lock backup"),
            format!("flock /a.lock -c '{call}; true'"),
            format!("perl -MPatch /bin/{call}"),
            format!("sudo -u other {call}"),
            format!("{call} --version"),
        ] {
            assert_eq!(step(format!("0 1 * * * {other}")).kind(), "shell", "{other}");
        }
    }

    #[test]
    fn cronies_options_and_random_ranges_keep_their_meaning() {
        let minute = |number: u32| {
            let job = parse("f", &format!("-10~20 3 * * * -n echo {number}"), None).unwrap().remove(0);
            assert_eq!(shell(&job).command, format!("echo {number}"));
            job.job.schedule.to_string().strip_suffix(" 3 * * *").unwrap().parse::<u8>().unwrap()
        };
        let minutes = Vec::from_iter((0..200).map(minute));
        assert_eq!(std::collections::BTreeSet::from_iter(minutes.iter().copied()), (10..=20).collect());
        assert_eq!(minutes[7], minute(7));
        assert!(pasted_line("~ 1,~3 * * mon~fri echo").unwrap().is_ok());
    }

    #[test]
    fn unclear_files_are_refused_at_their_line() {
        for (text, expected) in [
            ("0 1 * * * a \\\n  --more", "f:2: it is neither a schedule with a command nor NAME=value; the line above"),
            ("0 1 * * * root a", "f:1: \"root\" looks like a user"),
            ("0 1 * * * no-such-account /opt/a.sh", "f:1: \"no-such-account\" looks like a user"),
            ("0 1 * * * no-such-account cd /opt && ./a.sh", "f:1: \"no-such-account\" looks like a user"),
            ("0 1 * * * daemon a.sh", "f:1: \"daemon\" looks like a user"),
            ("# a\r0 1 * * * a\n0 2 * * * b", "f:1: it has a carriage return"),
            ("0 0 12 * * ? 2030 a", "f:1: \"0 0 12 * * ? 2030\" has a seconds field first and a year field last"),
            ("20~10 1 * * * a", "f:1: the minute range \"20~10\" runs backwards"),
            ("0 1 * * * -q a", "f:1: its command starts with an option"),
            ("\n61 1 * * * a", "f:2: \"61\" is not a minute"),
        ] {
            let error = parse("f", text, None).err().unwrap().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
