//! From ticked tables to saved jobs.

use anyhow::Result;
use toml::Table;

use crate::console::dialogs::{Item, Picker, Question};
use crate::console::form::{Field, FormDialog, decode, groups};
use crate::console::widgets::{Note, local};
use crate::console::{Action, Command, Effects, Page, Tone, plans};
use crate::model::{Address, Age, ArchiveStep, Job, Moment, Step, counted};
use crate::ops::catalog::CatalogEntry;
use crate::ops::survey::{Answers, NIGHT, Surveyor, USUAL_AGE, propose};
use crate::ops::{jobs, overview};
use crate::store::Store;

/// A table, and the age column that was chosen for it in place of the best.
pub type Ticked = (CatalogEntry, Option<String>);

pub fn choose_server(effects: &mut Effects) {
    effects.fetch(
        async |store| Ok((store.connections().await?, store.audit_trail(100).await?)),
        |(mut connections, trail), effects| {
            // The welcome asks for production first.
            connections.sort_by_key(|own| std::cmp::Reverse(trail.iter().rposition(|entry| entry.subject == own.name)));
            connections.retain(|own| Address::parse(&own.url).is_ok_and(|address| !address.is_files()));
            let survey = |name: String, effects: &mut Effects| effects.go_to(Page::Survey(name));
            if let [only] = &connections[..] {
                return survey(only.name.clone(), effects);
            }
            let items = connections.into_iter().map(|own| Item::named(own.name, own.url)).collect();
            effects.open(Picker::new("Which is the production server?", items, survey));
        },
    );
}

/// How the jobs differ from the plainest one, and when they start.
fn particulars(jobs: &[Job]) -> Vec<Note> {
    let start = |job: &Job| job.next_fire(Moment::now()).map(|time| local(time, "%H:%M")).unwrap_or_default();
    let starts = match jobs {
        [first, .., last] => format!("every night, from {} to {}, the largest table first", start(first), start(last)),
        _ => format!("every night at {}", jobs.first().map(start).unwrap_or_default()),
    };
    let steps = Vec::from_iter(jobs.iter().flat_map(|job| &job.steps).filter_map(Step::as_archive));
    let columns = steps.iter().map(|step| (step.table.clone(), step.column.clone().unwrap_or_default()));
    let columns = overview::grouped(columns)
        .into_iter()
        .map(|(column, tables)| format!("{column} in {}", overview::which(&tables, "table")));
    let rule = |step: &&ArchiveStep| {
        let text = match step {
            _ if step.with_children => "the rows that point at an old row go with it",
            _ if step.unreferenced => "only old rows that nothing points at are taken",
            _ if step.whole_partitions => "old partitions are taken whole, with no deletes",
            _ => return None,
        };
        Some((step.table.clone(), text.to_owned()))
    };
    let own = vec![Note::fact("starts", starts), Note::fact("age by", Vec::from_iter(columns).join("; "))];
    [own, plans::exceptions("rule", Tone::Text, "table", steps.iter().filter_map(rule).collect())].concat()
}

/// The tables are measured again, since the age may be another than the survey's.
async fn prepare(store: &Store, source: &str, ticked: Vec<Ticked>, answers: &Answers) -> Result<(Vec<Job>, Vec<Note>)> {
    propose(store, source, &[], answers).await?;
    let mut surveyor = Surveyor::open(store, source, answers.older_than.unwrap_or(USUAL_AGE)).await?;
    surveyor.read_families(store).await?;
    let mut tables = Vec::new();
    for (entry, column) in ticked {
        tables.push(surveyor.survey(entry, column.as_deref()).await?);
    }
    let mut proposal = propose(store, source, &Vec::from_iter(&tables), answers).await?;
    let mut checked = overview::check(store, &proposal.jobs).await;
    let refused = [std::mem::take(&mut checked.refusals), std::mem::take(&mut checked.errors)].concat();
    proposal.jobs.retain(|job| refused.iter().all(|(name, _)| *name != job.name));
    checked.warnings.retain(|(job, _)| refused.iter().all(|(name, _)| name != job));
    let left_out = plans::exceptions("no job", Tone::Warn, "table", [proposal.left_out, refused].concat());
    if proposal.jobs.is_empty() {
        anyhow::bail!("no job can be made. {}", Vec::from_iter(left_out.into_iter().map(|note| note.text)).join(". "));
    }
    let mut notes = plans::summary(&proposal.jobs, checked);
    let after_totals = notes.iter().position(|note| note.tone == Tone::Warn).unwrap_or(notes.len());
    notes.splice(after_totals..after_totals, [particulars(&proposal.jobs), left_out].concat());
    if store.channels().await?.is_empty() {
        notes.push(
            Note::fact("alerts", "no channel yet, so a failure tells nobody; screen 5 adds one").toned(Tone::Warn),
        );
    }
    Ok((proposal.jobs, notes))
}

fn confirm(new: Vec<Job>, notes: Vec<Note>, effects: &mut Effects) {
    let subject = counted(new.len() as u64, "job");
    let question = Question::new(format!("Create {subject}?"), notes).demanding(plans::purged_tables(&new));
    effects.open(question.on_yes("create", move |effects| {
        let save = async move |store: &Store| {
            jobs::save_together(store, new.into_iter().map(|job| (job, None)).collect()).await
        };
        effects.change_then(save, move |saved, effects| match saved {
            Ok(()) => {
                effects.command(Command::Perform(Action::Jobs));
                effects.toast(Tone::Good, format!("{subject} created and scheduled; t runs one now"));
            }
            Err(error) => effects.report(&error),
        });
    }));
}

pub fn make_jobs(source: String, ticked: Vec<Ticked>, age: Age, effects: &mut Effects) {
    effects.fetch(
        async |store| store.connections().await,
        move |mut others, effects| {
            others.retain(|own| own.name != source);
            let mut values = Table::from_iter([
                ("older_than".to_owned(), age.to_string().into()),
                ("night".to_owned(), NIGHT.into()),
            ]);
            if let [only] = &others[..] {
                values.insert("dest".to_owned(), only.name.as_str().into());
            }
            let mut fields = Field::of_args::<Answers>(&values);
            groups::spell_out_purge(&mut fields);
            let title = format!(
                "Jobs for {}",
                overview::which(&Vec::from_iter(ticked.iter().map(|(own, _)| own.name.clone())), "table")
            );
            effects.open(FormDialog::new(title, fields, move |values, submission| {
                let (source, ticked) = (source.clone(), ticked.clone());
                submission.carry_out(async move |store| {
                    let (new, notes) = prepare(store, &source, ticked, &decode(values)?).await?;
                    Ok(|effects: &mut Effects| confirm(new, notes, effects))
                });
            }));
        },
    );
}
