//! Jobs as TOML: reading with errors that point at a line, and writing.

use std::collections::HashSet;
use std::ops::Range;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toml::de::{DeTable, DeValue};
use toml::{Spanned, Table, Value};

use super::{Address, Invalid, Job, Step, as_saved_plainly, invalid_key, is_url, not_valid, suggestion};

pub const LARGEST_FILE_BYTES: u64 = 16 << 20;

/// Decodes key by key first, since serde cannot say which key of a flattened struct was wrong.
fn decode<T: DeserializeOwned>(table: &Table, fixed: &Table, options: &clap::Command) -> Result<T, Invalid> {
    let known = || options.get_arguments().map(|option| option.get_id().as_str());
    let fault = |key: &str, message: String| Invalid { key: Some(key.to_owned()), ..Invalid::new(message) };
    if let Some(key) = table.keys().find(|key| !fixed.contains_key(*key) && !known().any(|name| name == *key)) {
        return Err(fault(key, format!("unknown key {key:?}{}", suggestion(key, known()))));
    }
    table.clone().try_into().map_err(|whole: toml::de::Error| {
        let alone = |(key, value): (&String, &Value)| {
            let mut probe = fixed.clone();
            probe.insert(key.clone(), value.clone());
            probe.try_into::<T>().err().map(|error| fault(key, format!("{key}: {}", error.message())))
        };
        table.iter().find_map(alone).unwrap_or(Invalid::new(whole.message().to_owned()))
    })
}

/// Reads and checks files of many jobs without rebuilding the option lists for each.
pub struct Decoder {
    pub(super) job: clap::Command,
    steps: Vec<clap::Command>,
}

impl Default for Decoder {
    fn default() -> Self {
        Self { job: Job::options(), steps: Step::KINDS.iter().map(|kind| Step::options(kind)).collect() }
    }
}

impl Decoder {
    /// A job without its steps.
    pub fn policies(&self, table: &Table) -> Result<Job, Invalid> {
        let job: Job = decode(table, &Table::new(), &self.job)?;
        job.validate_policies()?;
        Ok(job)
    }

    pub fn step(&self, table: &Table) -> Result<Step, Invalid> {
        let kind = table.get("kind").and_then(Value::as_str).unwrap_or_default();
        let Some(index) = Step::KINDS.iter().position(|known| *known == kind) else {
            let hint = suggestion(kind, Step::KINDS.iter().copied());
            invalid_key!("kind", "must be one of {}{hint}", Step::KINDS.join(", "));
        };
        let fixed = Table::from_iter([("kind".to_owned(), Value::from(kind))]);
        let step: Step = decode(table, &fixed, &self.steps[index])?;
        for key in ["source", "dest", "connection"] {
            if let Some(Err(error)) =
                table.get(key).and_then(Value::as_str).filter(|text| is_url(text)).map(Address::parse)
            {
                return Err(not_valid(key)(error));
            }
        }
        step.validate().and_then(|()| step.validate_filter())?;
        Ok(step)
    }
}

struct Located {
    span: Range<usize>,
    message: String,
}

fn located(span: Range<usize>, message: impl Into<String>) -> Located {
    Located { span, message: message.into() }
}

struct Section<'a> {
    span: Range<usize>,
    table: DeTable<'a>,
}

impl<'a> Section<'a> {
    /// Takes the `[[key]]` sections out of `table`.
    fn take(table: &mut DeTable<'a>, key: &str, header: &str) -> Result<Vec<Self>, Located> {
        let Some(value) = table.remove(key) else { return Ok(Vec::new()) };
        let wrong = |span: Range<usize>| located(span, format!("write each {key} under a [[{header}]] line"));
        let span = value.span();
        let DeValue::Array(items) = value.into_inner() else { return Err(wrong(span)) };
        let section = |item: Spanned<DeValue<'a>>| match (item.span(), item.into_inner()) {
            (span, DeValue::Table(table)) => Ok(Self { span, table }),
            (span, _) => Err(wrong(span)),
        };
        items.into_iter().map(section).collect()
    }

    fn read<T>(&self, read: impl Fn(&Table) -> Result<T, Invalid>) -> Result<T, Located> {
        let values = toml::de::Deserializer::from(Spanned::new(self.span.clone(), self.table.clone()));
        let table = Table::deserialize(values).map_err(|error| located(self.span.clone(), error.message()))?;
        read(&table).map_err(|fault| {
            let key = self.table.keys().find(|key| Some(key.get_ref().as_ref()) == fault.key.as_deref());
            located(key.map_or(self.span.clone(), Spanned::span), fault.message)
        })
    }
}

/// A parsed text takes about fifty times its size, so a file is read in pieces of at least this much.
const PIECE_BYTES: usize = 1 << 16;

/// The next piece's length, and its tables. It ends before a `[[job]]` line that is not inside a string.
fn next_piece(text: &str) -> Result<(usize, DeTable<'_>), Located> {
    let mut least = PIECE_BYTES;
    loop {
        let from = text.ceil_char_boundary(least);
        let piece = &text[..text[from..].find("\n[[job]]").map_or(text.len(), |at| from + at + 1)];
        match DeTable::parse(piece) {
            Ok(parsed) => return Ok((piece.len(), parsed.into_inner())),
            Err(_) if piece.len() < text.len() && (piece.contains("'''") || piece.contains("\"\"\"")) => {
                least = 2 * piece.len()
            }
            Err(error) => return Err(located(error.span().unwrap_or_default(), error.message())),
        }
    }
}

fn read_jobs(text: &str) -> Result<Vec<Job>, Located> {
    let (decoder, mut names, mut jobs, mut start) = (Decoder::default(), HashSet::new(), Vec::new(), 0);
    while start < text.len() {
        let in_file = |fault: Located| located(fault.span.start + start..fault.span.end + start, fault.message);
        let (length, root) = next_piece(&text[start..]).map_err(in_file)?;
        add_jobs(root, &decoder, &mut names, &mut jobs).map_err(in_file)?;
        start += length;
    }
    Ok(jobs)
}

fn add_jobs(
    mut root: DeTable<'_>,
    decoder: &Decoder,
    names: &mut HashSet<String>,
    jobs: &mut Vec<Job>,
) -> Result<(), Located> {
    let sections = Section::take(&mut root, "job", "job")?;
    if let Some(key) = root.keys().next() {
        return Err(located(key.span(), format!("unknown key {:?}; a job starts with a [[job]] line", key.get_ref())));
    }
    for mut section in sections {
        let steps = Section::take(&mut section.table, "step", "job.step")?;
        let mut job = section.read(|table| decoder.policies(table))?;
        job.steps = steps.iter().map(|step| step.read(|table| decoder.step(table))).collect::<Result<_, _>>()?;
        if job.steps.is_empty() {
            return Err(located(section.span, format!("the job {:?} has no step; add a [[job.step]]", job.name)));
        }
        if !names.insert(job.name.clone()) {
            return Err(located(section.span, format!("the job {:?} is defined twice", job.name)));
        }
        job.steps.shrink_to_fit();
        jobs.push(job);
    }
    Ok(())
}

fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}

/// Reads a whole file, or nothing. An error gives the line's number and not its text, which may hold a password.
pub fn parse(file: &str, text: &str) -> Result<Vec<Job>, Invalid> {
    let text = as_saved_plainly(text);
    read_jobs(&text)
        .map_err(|Located { span, message }| Invalid::new(format!("{file}:{}: {message}", line_at(&text, span.start))))
}

/// The first line on which one of `keys` gives `name`, alone or in a list.
pub fn line_naming(text: &str, keys: &[&str], name: &str) -> Option<usize> {
    fn search(value: &Spanned<DeValue<'_>>, wanted: bool, keys: &[&str], name: &str) -> Option<usize> {
        match value.get_ref() {
            DeValue::String(found) => (wanted && found == name).then(|| value.span().start),
            DeValue::Array(items) => items.iter().find_map(|item| search(item, wanted, keys, name)),
            DeValue::Table(table) => {
                table.iter().find_map(|(key, value)| search(value, keys.contains(&key.get_ref().as_ref()), keys, name))
            }
            _ => None,
        }
    }
    let text = as_saved_plainly(text);
    let mut start = 0;
    while start < text.len() {
        let (length, root) = next_piece(&text[start..]).ok()?;
        if let Some(offset) = search(root.get("job")?, false, keys, name) {
            return Some(line_at(&text, start + offset));
        }
        start += length;
    }
    None
}

pub fn render(jobs: &[Job]) -> Result<String, toml::ser::Error> {
    #[derive(Serialize)]
    struct File<'a> {
        job: &'a [Job],
    }
    toml::to_string(&File { job: jobs })
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "[[job]]\nname = \"订单\"\nschedule = \"30 2 * * *\"\n\n[[job.step]]\nkind = \"archive\"\nsource = \"a\"\n\
        table = \"t\"\ncolumn = \"c\"\nolder_than = \"70d\"\ndest = \"b\"\nbatch_rows = 10\nchild = [\"i(o)=t(id)\"]\n\n\
        [[job.step]]\nkind = \"shell\"\ncommand = \"\"\"\na\nb\"\"\"\nenv = { A = \"1\" }\n";

    #[test]
    fn an_export_reads_back_the_same() {
        let jobs = parse("f", FILE).unwrap();
        assert_eq!(parse("f", &render(&jobs).unwrap()).unwrap(), jobs);
    }

    #[test]
    fn a_long_file_is_read_whole_and_its_lines_are_counted_from_its_start() {
        let job = |nth: usize| {
            format!("[[job]]\nname = 'j{nth}'\n[[job.step]]\nkind = 'shell'\ncommand = '''é\n[[job]]\n[[job]]\n'''\n")
        };
        let text = String::from_iter((0..4000).map(job));
        assert_eq!(parse("f", &text).unwrap().len(), 4000);
        assert!(
            parse("f", &format!("{text}{}", job(7)))
                .unwrap_err()
                .message
                .starts_with("f:32001: the job \"j7\" is defined twice")
        );
        assert_eq!(line_naming(&text, &["name"], "j3999"), Some(31_994));
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        assert_eq!(parse("f", &format!("\u{feff}{}", FILE.replace('\n', "\r\n"))).unwrap(), parse("f", FILE).unwrap());
    }

    #[test]
    fn errors_give_the_line_and_a_suggestion() {
        for (from, to, expected) in [
            ("older_than", "older-than", "f:10: unknown key \"older-than\"; did you mean \"older_than\"?"),
            ("70d", "6m", "f:10: older_than: 'm' could mean minutes or months"),
            ("30 2 * * *", "30 2 * *", "f:3: schedule: a schedule has five fields"),
            (
                "\"archive\"",
                "\"archiv\"",
                "f:6: kind must be one of archive, restore, verify, partitions, citus, shell, sql; did you mean \"archive\"?",
            ),
            ("batch_rows = 10", "batch_rows = 0", "f:12: batch_rows must be 1 to"),
            ("dest = \"b\"\n", "", "f:5: dest is missing"),
            ("[[job]]", "[job]", "f:1: write each job under a [[job]] line"),
            ("table = \"t\"", "table = t", "f:8: "),
        ] {
            let error = parse("f", &FILE.replacen(from, to, 1)).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
        assert!(parse("f", &FILE.repeat(2)).unwrap_err().to_string().contains("defined twice"));
    }
}
