//! Asking for the job or the stretch of time that a list is to show.

use anyhow::Result;
use jiff::Span;
use jiff::tz::TimeZone;
use toml::Table;

use super::{Field, FormDialog};
use crate::console::Effects;
use crate::console::dialogs::{Item, Picker};
use crate::model::{Moment, not_valid};

type Times = (Option<Moment>, Option<Moment>);

/// A bare date as the end includes that day.
fn times_of(values: &Table) -> Result<Times> {
    let text = |key: &str| values.get(key).and_then(toml::Value::as_str);
    let read = |key: &str| text(key).map(Moment::parse_past).transpose().map_err(not_valid(key));
    let (from, mut to) = (read("from")?, read("to")?);
    if let Some(day) = to
        && text("to").is_some_and(|text| text.contains('-') && !text.contains(':'))
    {
        to = Some(day.in_zone(&TimeZone::system()).checked_add(Span::new().days(1))?.timestamp().into());
    }
    Ok((from, to))
}

pub fn choose_job(title: &str, effects: &mut Effects, chosen: impl FnOnce(Option<String>, &mut Effects) + 'static) {
    let any = Item { label: "(any job)".to_owned(), detail: String::new(), value: None };
    effects.open(Picker::new(title, vec![any], chosen).or_typed(Some).loading(async |store| {
        let jobs = store.job_summaries().await?.into_iter();
        Ok(jobs.map(|job| Item { value: Some(job.name.clone()), label: job.name, detail: job.summary }).collect())
    }));
}

pub fn choose_times(
    title: &str,
    effects: &mut Effects,
    chosen: impl FnOnce(Times, &mut Effects) + Copy + Send + 'static,
) {
    let fields = vec![
        Field::new(
            "from",
            "The first day or time, such as 2026-03-01 02:30, or how long ago, such as 12h; empty for any",
        ),
        Field::new("to", "The last day, or a time; empty for now"),
    ];
    effects.open(FormDialog::new(title, fields, move |values, submission| {
        submission.carry_out(async move |_| {
            let times = times_of(&values)?;
            Ok(move |effects: &mut Effects| chosen(times, effects))
        });
    }));
}
