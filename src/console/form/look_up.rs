//! Filling a field from the list of connections, or from a server's live catalog.

use anyhow::Result;
use crossterm::event::Event;

use super::{Form, Place};
use crate::console::actions::Action;
use crate::console::dialogs::{Item, Picker};
use crate::console::effects::Effects;
use crate::console::theme::Tone;
use crate::console::view::View;
use crate::console::widgets::Note;
use crate::db::Table;
use crate::model::text::{bytes, count, short_count};
use crate::ops::connections;
use crate::store::Store;

async fn connection_items(store: &Store) -> Result<Vec<Item<String>>> {
    Ok(store.connections().await?.into_iter().map(|connection| Item::named(connection.name, connection.url)).collect())
}

async fn table_items(store: &Store, source: &str) -> Result<Vec<Item<String>>> {
    let item = |entry: connections::CatalogEntry| Item {
        label: format!("{}.{}", entry.facts.database, entry.facts.table),
        detail: format!(
            "{:>10}  {:>6} rows  {}",
            bytes(entry.facts.bytes),
            short_count(entry.facts.rows),
            if entry.has_job { "has a job" } else { "" }
        ),
        value: entry.name,
    };
    Ok(connections::tables(store, source).await?.into_iter().map(item).collect())
}

/// Indexed dates first, since they are what an archive wants.
async fn column_items(store: &Store, source: &str, table: &str) -> Result<Vec<Item<String>>> {
    let table = connections::describe(store, source, table).await?;
    let index_of = |column: &crate::db::Column| table.index_starting_with(std::slice::from_ref(&column.name));
    let mut columns: Vec<_> = table.columns.iter().collect();
    columns.sort_by_key(|column| (!column.is_date(), index_of(column).is_none()));
    let item = |column: &crate::db::Column| {
        let index = index_of(column).map_or("no index".to_owned(), |index| format!("index {index}"));
        Item::named(&column.name, format!("{:<14} {index}", column.declared))
    };
    Ok(columns.into_iter().map(item).collect())
}

pub fn table_notes(table: &Table) -> Vec<Note> {
    let mut notes = vec![Note::fact("rows", format!("about {}", count(table.estimated_rows)))];
    notes.extend(table.indexes.iter().map(|index| Note::fact("index", index.to_string())));
    notes.extend(table.key().is_none().then(|| Note::fact("key", "none, so rows cannot be moved").toned(Tone::Bad)));
    notes
}

/// Opens the focused field's list. `form_of` finds the form again once a value is chosen.
pub fn choose<V: View>(
    form: &Form,
    typed: Option<&Event>,
    form_of: for<'a> fn(&'a mut V, &mut Effects) -> &'a mut Form,
    effects: &mut Effects,
) {
    let (Some(field), Place::Field(index, _)) = (form.field(), form.focus) else { return };
    let (key, owner, section) = (field.key.clone(), effects.address::<V>(), &form.sections[index]);
    let (source, table) = (section.text_of("source").to_owned(), section.text_of("table").to_owned());
    let chosen = move |value: String, effects: &mut Effects| {
        effects.tell(owner, move |view, effects| {
            let form = form_of(view, effects);
            form.sections[index].set(&key, &value);
            form.act(Action::Down);
        });
    };
    let picker = Picker::new(format!("Choose the {}", field.label()), Vec::new(), chosen);
    let picker = match field.key.as_str() {
        "table" | "column" if source.is_empty() => return effects.toast(Tone::Warn, "choose the source first"),
        "column" if table.is_empty() => return effects.toast(Tone::Warn, "choose the table first"),
        "table" => picker.loading(async move |store| table_items(store, &source).await),
        "column" => picker.loading(async move |store| column_items(store, &source, &table).await),
        _ => picker.loading(connection_items),
    };
    effects.open(picker.or_typed(std::convert::identity).starting_with(typed));
}
