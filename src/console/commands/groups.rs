//! Defining, testing and deleting groups.

use toml::Table;

use crate::console::dialogs::{Item, Picker, Question};
use crate::console::form::{Field, FormDialog, Kind, decode};
use crate::console::widgets::Note;
use crate::console::{Effects, Tone};
use crate::model::{Group, ShardRange, counted};
use crate::ops::groups;

/// `ordinal` is the range that the form shows; past the last, it is a new one.
fn edit_range(old: Option<Group>, ordinal: usize, effects: &mut Effects) {
    let range = old.as_ref().and_then(|group| Table::try_from(group.ranges.get(ordinal)?).ok()).unwrap_or_default();
    let mut fields = Field::of_args::<ShardRange>(&range);
    // They take patterns, which no list can offer.
    fields.iter_mut().filter(|field| field.kind == Kind::LookedUp).for_each(|field| field.kind = Kind::Text);
    let mut name = Field::new("name", "Name that steps use for the group");
    if let Some(old) = &old {
        name = name.of_kind(Kind::Fixed).filled(Some(&old.name.as_str().into()));
        fields[0].help += ". Empty removes this range from the group";
    }
    fields.insert(0, name);
    let title = if old.is_some() { "Edit the group" } else { "New group" };
    effects.open(FormDialog::new(title, fields, move |mut values, submission| {
        let old = old.clone();
        submission.carry_out(async move |store| {
            if let Some(old) = &old
                && groups::get(store, &old.name).await? != *old
            {
                anyhow::bail!("someone changed this group meanwhile; press Esc and open it again");
            }
            let name = values.remove("name").and_then(|name| name.as_str().map(str::to_owned)).unwrap_or_default();
            let (range, replace): (ShardRange, bool) = (decode(values)?, old.is_some());
            let mut group = old.unwrap_or(Group { name, ranges: Vec::new() });
            let kept = (!replace || !range.shards.is_empty()).then_some(range);
            group.ranges.splice(ordinal..group.ranges.len().min(ordinal + 1), kept);
            let done = format!("{} saved, with {}", group.name, counted(group.shards()?.len() as u64, "shard"));
            groups::save(store, group, replace).await?;
            Ok(|effects: &mut Effects| effects.toast(Tone::Good, done))
        });
    }));
}

pub fn create(effects: &mut Effects) {
    edit_range(None, 0, effects);
}

pub fn edit(name: String, effects: &mut Effects) {
    effects.fetch(
        async move |store| groups::get(store, &name).await,
        |group, effects| {
            let item = |(ordinal, range): (usize, &ShardRange)| Item {
                label: format!("shards {}", range.shards),
                detail: format!("on {}", range.source),
                value: ordinal,
            };
            let more = Item { label: "add a range".to_owned(), detail: String::new(), value: group.ranges.len() };
            let items = group.ranges.iter().enumerate().map(item).chain([more]).collect();
            effects.open(Picker::new("Edit which range?", items, |ordinal, effects| {
                edit_range(Some(group), ordinal, effects)
            }));
        },
    );
}

pub fn delete(name: String, effects: &mut Effects) {
    let notes = vec![Note::plain("stowdeck forgets its shards. Their connections and their rows are kept.")];
    let question = Question::new(format!("Delete the group {name}?"), notes);
    effects.open(question.on_yes_change("delete", async move |store| {
        groups::remove(store, &name).await.map(|()| format!("{name} deleted"))
    }));
}

pub fn test(name: String, effects: &mut Effects) {
    effects.open(Question::new(format!("The connections of {name}"), Vec::new()).loading(async move |store| {
        let mut tested = groups::test(store, &name).await?;
        tested.sort_by_key(|one| one.ok);
        Ok(tested.into_iter().map(|one| Note::verdict(one.name, one.ok, &one.detail)).collect())
    }));
}
