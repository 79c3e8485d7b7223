//! Reporting on archives, and exporting, erasing and holding their rows.

use clap::ValueEnum;
use toml::{Table, Value};

use crate::archive::tools::ExportFormat;
use crate::console::dialogs::Question;
use crate::console::form::{Field, FormDialog, typed_path};
use crate::console::widgets::Note;
use crate::console::{Effects, Tone};
use crate::model::{ArchiveSummary, LedgerAction, LedgerEntry, bytes, count, counted, invalid_key};
use crate::ops::archives::{self, ArchivedRows};
use crate::ops::report::{self, Grouping, ReportLine};

const ENTRIES_SHOWN: usize = 500;

fn text(values: &Table, key: &str) -> Option<String> {
    values.get(key).and_then(Value::as_str).map(str::to_owned)
}

fn rows_of(archive: &ArchiveSummary, values: &Table) -> ArchivedRows {
    ArchivedRows {
        dest: archive.dest.clone(),
        table: archive.archive_table.clone(),
        filter: text(values, "where"),
        source: None,
    }
}

fn in_words(line: &ReportLine) -> String {
    let amounts = [
        (line.archived_rows, format!("archived ({})", bytes(line.archived_bytes))),
        (line.purged_rows, "purged".to_owned()),
        (line.restored_rows, "restored".to_owned()),
        (line.erased_rows, "erased".to_owned()),
        (line.expired_rows, "expired".to_owned()),
        (line.backlog_rows.unwrap_or(0), "still due".to_owned()),
    ];
    let amounts =
        amounts.into_iter().filter(|(rows, _)| *rows > 0).map(|(rows, what)| format!("{} {what}", count(rows)));
    format!(
        "{}: {}",
        if line.name == "-" { "no job" } else { &line.name },
        Vec::from_iter(amounts.chain(line.new_rows_per_day.map(|rows| format!("{rows} new a day")))).join(", ")
    )
}

pub fn report(effects: &mut Effects) {
    effects.open(Question::new("Rows archived, purged and restored", Vec::new()).loading(async |store| {
        let (entries, mut notes) = (store.ledger().await?, Vec::new());
        for by in Grouping::value_variants() {
            notes.push(Note::new(Tone::Accent, format!("By {by}")));
            notes.extend(report::report(store, &entries, *by).await?.iter().map(|line| Note::plain(in_words(line))));
        }
        Ok(notes)
    }));
}

pub fn ledger(archive: ArchiveSummary, effects: &mut Effects) {
    effects.open(Question::new(format!("The ledger of {}", archive.archive_table), Vec::new()).loading(
        async move |store| {
            let is_its = |own: &&LedgerEntry| {
                own.archive_table.as_ref() == Some(&archive.archive_table)
                    && own.dest_at == Some(archive.dest_at.clone())
            };
            let note = |own: &LedgerEntry| {
                let rows = (!matches!(own.action, LedgerAction::PlaceLegalHold | LedgerAction::LiftLegalHold))
                    .then(|| counted(own.rows, "row"));
                let facts = rows
                    .into_iter()
                    .chain(own.period.map(|period| format!("of {period}")))
                    .chain(own.run.map(|run| format!("run {run}")))
                    .chain(Some(own.who.clone()).filter(|who| !who.is_empty()));
                let facts = Vec::from_iter(facts.chain(own.remark.clone().or(own.filter.clone()))).join(", ");
                Note::plain(format!(
                    "{}  {:7}  {facts}",
                    &own.at.local()[..16],
                    own.action.to_string().replace('_', " ")
                ))
            };
            Ok(store.ledger().await?.iter().rev().filter(is_its).take(ENTRIES_SHOWN).map(note).collect())
        },
    ));
}

pub fn export(archive: ArchiveSummary, effects: &mut Effects) {
    let fields = vec![
        Field::new("where", "SQL condition that a row must match; empty for all"),
        Field::new("file", "New file to write, whose name ends in .csv, .sql or .parquet"),
    ];
    effects.open(FormDialog::new(
        format!("Export rows of {}", archive.archive_table),
        fields,
        move |values, submission| {
            let rows = rows_of(&archive, &values);
            submission.carry_out(async move |store| {
                let file = text(&values, "file").unwrap_or_default();
                let Ok(format) = ExportFormat::from_str(file.rsplit('.').next().unwrap_or_default(), true) else {
                    invalid_key!("file", "must end in .csv, .sql or .parquet")
                };
                let path = typed_path(&file)?;
                let exported = rows.export_to(store, format, &path).await?;
                let done = format!("wrote {} to {}", counted(exported.rows, "row"), path.display());
                Ok(move |effects: &mut Effects| match exported.warnings.first() {
                    Some(warning) => effects.toast(Tone::Warn, format!("{done}, but {warning}")),
                    None => effects.toast(Tone::Good, done),
                })
            });
        },
    ));
}

/// These may be the last copies of their rows, so it asks for the table's name, as a purge does.
pub fn erase(archive: ArchiveSummary, effects: &mut Effects) {
    let fields = vec![Field::new("where", "SQL condition that picks the subject's rows, such as customer_id = 77")];
    effects.open(FormDialog::new(
        format!("Erase rows of {}", archive.archive_table),
        fields,
        move |values, submission| {
            let rows = rows_of(&archive, &values);
            submission.carry_out(async move |store| {
                let tables = rows.erase(store, archives::ErasureStage::Ask).await?;
                if tables.is_empty() {
                    invalid_key!("where", "matches no archived row");
                }
                let mut notes =
                    Vec::from_iter(rows.filter.iter().map(|filter| Note::plain(format!("Where {filter}:"))));
                notes.extend(
                    tables.iter().map(|own| Note::plain(format!("{} of {}", counted(own.rows, "row"), own.table))),
                );
                notes.extend(tables.iter().flat_map(|own| &own.warning).map(|warning| Note::new(Tone::Warn, warning)));
                let name = rows.table.rsplit('.').next().map(str::to_owned);
                Ok(move |effects: &mut Effects| {
                    let question =
                        Question::new(format!("Erase these from {} for good?", rows.dest), notes).demanding(name);
                    effects.open(question.on_yes_change("erase", async move |store| {
                        Ok(format!(
                            "erased {}",
                            archives::summary(&rows.erase(store, archives::ErasureStage::Delete).await?)
                        ))
                    }))
                })
            });
        },
    ));
}

pub fn legal_hold(archive: ArchiveSummary, effects: &mut Effects) {
    let ArchiveSummary { dest, archive_table: table, legal_hold, .. } = archive;
    if let Some(reason) = legal_hold {
        let notes = vec![Note::fact("reason", &reason), Note::plain("Its rows can then be erased and expired again.")];
        let question = Question::new(format!("Lift the legal hold on {table}?"), notes);
        return effects.open(
            question
                .on_yes_change("lift", async move |store| archives::set_legal_hold(store, &dest, &table, None).await),
        );
    }
    let fields =
        vec![Field::new("reason", "Shown whenever an erasure or an expiry is refused, such as a case's number")];
    effects.open(FormDialog::new(format!("Place a legal hold on {table}"), fields, move |values, submission| {
        let (dest, table) = (dest.clone(), table.clone());
        submission.carry_out(async move |store| {
            let done =
                archives::set_legal_hold(store, &dest, &table, Some(&text(&values, "reason").unwrap_or_default()))
                    .await?;
            Ok(|effects: &mut Effects| effects.toast(Tone::Good, done))
        });
    }));
}
