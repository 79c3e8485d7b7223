//! Filling a field from the list of connections, or from a server's live catalog.

use anyhow::Result;
use crossterm::event::Event;

use super::{Focus, Form};
use crate::console::dialogs::{Item, Picker};
use crate::console::widgets::Note;
use crate::console::{Action, Effects, Tone, View};
use crate::db::Table;
use crate::model::{Shard, TABLE, bytes, count, counted, short_count};
use crate::ops::survey::{Surveyor, USUAL_AGE};
use crate::ops::{catalog, groups};
use crate::store::Store;

async fn connection_items(store: &Store) -> Result<Vec<Item<String>>> {
    Ok(store.connections().await?.into_iter().map(|connection| Item::named(connection.name, connection.url)).collect())
}

async fn group_items(store: &Store) -> Result<Vec<Item<String>>> {
    let item = |group: groups::GroupSummary| Item::named(group.name, counted(group.shards as u64, "shard"));
    Ok(groups::list(store).await?.into_iter().map(item).collect())
}

/// It stands for the others, whose tables are the same.
async fn first_shard(store: &Store, group: &str) -> Result<Shard> {
    Ok(groups::get(store, group).await?.shards()?.swap_remove(0))
}

/// By the names that a step gives them.
async fn group_table_items(store: &Store, group: &str) -> Result<Vec<Item<String>>> {
    let shard = first_shard(store, group).await?;
    let (prefix, suffix) = shard.table.split_once(TABLE).unwrap_or_default();
    let item = |entry: catalog::CatalogEntry| {
        let named = entry.facts.table.strip_prefix(prefix)?.strip_suffix(suffix)?;
        let is_ours =
            shard.database.as_ref().map_or(entry.name == entry.facts.table, |own| *own == entry.facts.database);
        is_ours.then(|| Item::named(named, format!("{:>10} on shard {}", bytes(entry.facts.bytes), shard.name)))
    };
    Ok(catalog::tables(store, &shard.source).await?.into_iter().filter_map(item).collect())
}

async fn table_items(store: &Store, source: &str) -> Result<Vec<Item<String>>> {
    let item = |entry: catalog::CatalogEntry| Item {
        label: format!("{}.{}", entry.facts.database, entry.facts.table),
        detail: format!(
            "{:>10}  {:>6} rows  {}",
            bytes(entry.facts.bytes),
            short_count(entry.facts.rows),
            if entry.has_job { "has a job" } else { "" }
        ),
        value: entry.name,
    };
    Ok(catalog::tables(store, source).await?.into_iter().map(item).collect())
}

/// Those that may give a row's age come first, the best at the top.
async fn column_items(store: &Store, source: &str, table: &str) -> Result<Vec<Item<String>>> {
    let described = catalog::describe(store, source, table).await?;
    let judged = Surveyor::open(store, source, USUAL_AGE).await?.columns(table).await?;
    let rank = |column: &crate::db::Column| judged.iter().position(|own| own.name == column.name);
    let mut columns: Vec<_> = described.columns.iter().collect();
    columns.sort_by_key(|column| rank(column).unwrap_or(usize::MAX));
    let item = |column: &crate::db::Column| {
        let verdict = rank(column).map(|ordinal| judged[ordinal].describe()).unwrap_or_default();
        Item::named(&column.name, format!("{:<10} {verdict}", column.declared))
    };
    Ok(columns.into_iter().map(item).collect())
}

pub fn table_notes(table: &Table) -> Vec<Note> {
    let mut notes = vec![Note::fact("rows", format!("about {}", count(table.estimated_rows)))];
    notes.extend(table.indexes.iter().map(|index| Note::fact("index", index.to_string())));
    notes.extend(table.key().is_none().then(|| match table.indexes.is_empty() {
        true => Note::fact("key", "none, and no index, so rows cannot be moved").toned(Tone::Bad),
        false => Note::fact("key", "none; identical rows are counted"),
    }));
    notes
}

/// Opens the focused field's list. `form_of` finds the form again once a value is chosen.
pub fn choose<V: View>(
    form: &Form,
    typed: Option<&Event>,
    form_of: for<'a> fn(&'a mut V, &mut Effects) -> &'a mut Form,
    effects: &mut Effects,
) {
    let (Some(field), Focus::Field(index, _)) = (form.field(), form.focus) else { return };
    let key = field.key.clone();
    let owner = effects.address::<V>();
    let section = &form.sections[index];
    let (source, table) = (section.text_of("source").to_owned(), section.text_of("table").to_owned());
    let group = section.text_of("group").to_owned();
    let chosen = move |value: String, effects: &mut Effects| {
        effects.tell(owner, move |view, effects| {
            let form = form_of(view, effects);
            form.sections[index].set(&key, &value);
            if key == "after" {
                form.sections[index].set("schedule", "");
            }
            form.act(Action::Accept);
        });
    };
    let picker = Picker::new(
        format!("Choose the {}", if field.key == "after" { "job to follow".to_owned() } else { field.label() }),
        Vec::new(),
        chosen,
    );
    let picker = match field.key.as_str() {
        "group" => picker.loading(group_items),
        "after" => picker.loading(async |store| {
            Ok(store.job_summaries().await?.into_iter().map(|job| Item::named(job.name, job.schedule)).collect())
        }),
        "table" if !group.is_empty() => picker.loading(async move |store| group_table_items(store, &group).await),
        "column" if !group.is_empty() && !table.is_empty() => picker.loading(async move |store| {
            let shard = first_shard(store, &group).await?;
            column_items(store, &shard.source, &shard.table(&table)).await
        }),
        "table" | "column" if source.is_empty() && group.is_empty() => {
            return effects.toast(Tone::Warn, "choose the source first");
        }
        "column" if table.is_empty() => return effects.toast(Tone::Warn, "choose the table first"),
        "table" => picker.loading(async move |store| table_items(store, &source).await),
        "column" => picker.loading(async move |store| column_items(store, &source, &table).await),
        _ => picker.loading(connection_items),
    };
    effects.open(picker.or_typed(std::convert::identity).starting_with(typed));
}
