//! Deletes matching families from an archive's tables, for an erasure or because they are past their age.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;

use super::tables::{self, begin_alone, connect, entry_on, minimum_ages_on, parents_of, read_filter, refuse_if_in_use};
use crate::archive::checksum::{Checksum, Summer};
use crate::archive::journal::unique_text;
use crate::archive::plan::legal_hold;
use crate::archive::plan::{add_age, records, shape_of};
use crate::archive::{End, Family, gates, gather, keeping_alive, ledger};
use crate::db::engine::Blindness;
use crate::db::{
    Budget, Db, Filter, HEIR_COLUMN, Index, Key, Layout, Link, Lock, Reference, Row, SHARD_COLUMN, Table, TableName,
    TriggerEvent,
};
use crate::model::{Address, Age, ColumnFormat, LedgerAction, LedgerEntry, MinimumAges, count, refuse};
use crate::store::Store;
use crate::work::Work;

const BATCH_ROWS: usize = 500;
/// An erasure is of one subject, and its plan is made in memory.
const MOST_ERASED_ROWS: usize = 200_000;

pub enum Doomed<'a> {
    Matching(&'a str),
    OlderThan(&'a str, Option<ColumnFormat>, Age),
}

pub struct TableErasure<'a> {
    pub store: &'a Store,
    pub dest: &'a Address,
    pub doomed: Doomed<'a>,
    pub minimum_ages: &'a MinimumAges,
    pub work: Option<&'a Work>,
}

/// `entries` are an erasure's, the root's first.
pub(super) fn note_left_alone(entries: &mut Vec<LedgerEntry>, child: &TableName) {
    let (archive_table, id) = (Some(child.to_string()), unique_text());
    let remark = Some(format!(
        "{child} also has rows that were archived alone, with another parent or under another name; erase those from it by name"
    ));
    match entries.iter().position(|own| own.archive_table == archive_table) {
        Some(ordinal) => entries[ordinal].remark = remark,
        None => entries.extend(entries.first().cloned().map(|root| LedgerEntry {
            id,
            archive_table,
            remark,
            rows: 0,
            ..root
        })),
    }
}

/// Notes for each child whether it has rows that the family's links do not lead to, which left by a rule of their own.
async fn filed_alone(
    db: &mut Db,
    family: &[(Table, Option<Link>)],
    known: &mut BTreeMap<TableName, bool>,
) -> Result<()> {
    let neighbours = records::Neighbours::around(db, &family[0].0.name).await?;
    let mut children = Vec::from_iter(family[1..].iter().map(|(table, _)| table.name_without_period()));
    let mut others = neighbours.below(&family[0].0.name_without_period());
    others.extend(children.iter().flat_map(|child| neighbours.of_same_source(child)));
    let strangers =
        neighbours.sources_outside(&Vec::from_iter(family.iter().map(|(own, _)| own.name_without_period())));
    let has_other_parent =
        |shape: &records::Shape| shape.parents.iter().any(|parent| strangers.contains(&parent.table));
    for other in others {
        let shape = shape_of(db, &other).await?;
        children
            .extend(shape.is_none_or(|shape| shape.parents.is_empty() || has_other_parent(&shape)).then_some(other));
    }
    for (table, _) in family {
        for referrer in shape_of(db, &table.name).await?.unwrap_or_default().referrers {
            children.extend(neighbours.of_referrer(&table.name_without_period(), &referrer));
        }
    }
    for child in children {
        if known.contains_key(&child) || child == family[0].0.name_without_period() {
            continue;
        }
        let is_linked = family.iter().any(|(table, _)| table.name == child);
        let mut is_alone = !is_linked && shape_of(db, &child).await?.is_some();
        for (_, month) in db.period_tables(&child).await? {
            is_alone |=
                shape_of(db, &month.name).await?.is_some_and(|own| own.dated_by.is_some() || has_other_parent(&own));
        }
        known.insert(child, is_alone);
    }
    Ok(())
}

/// The tables that were made for the family's children, and that a rename or a move has cut off from it.
async fn renamed_children(db: &mut Db, family: &[(Table, Option<Link>)]) -> Result<Vec<TableName>> {
    let source_of = |table: &Table| TableName::parse(table.made_for()?, None).map(|source| source.table);
    let is_in_family = |name: &TableName| family.iter().any(|(table, _)| table.name == *name);
    let (mut sources, mut lost) = (Vec::new(), Vec::new());
    for (table, _) in family.iter().filter(|(table, _)| !table.is_for_period()) {
        let mut shape = shape_of(db, &table.name).await?;
        if let Some(former) = table.first_name().filter(|_| shape.is_none()) {
            shape = shape_of(db, &former).await?;
        }
        for child in shape.into_iter().flat_map(|shape| shape.children).filter(|child| !is_in_family(&child.archive)) {
            sources.extend(TableName::parse(&child.table, Some("")).map(|name| name.table));
            lost.push(child.archive);
        }
    }
    let (root, mut found) = (&family[0].0.name, Vec::new());
    if !sources.is_empty() {
        for name in db.engine.table_names(None).await? {
            let is_lost = match name.database == root.database {
                true => db
                    .engine
                    .describe(&name)
                    .await?
                    .as_ref()
                    .and_then(source_of)
                    .is_some_and(|own| sources.contains(&own)),
                false => match lost.iter().find(|old| old.table == name.table) {
                    Some(old) => db.engine.describe(&name).await?.is_some_and(|table| table.was_created_as(old)),
                    None => false,
                },
            };
            found.extend((is_lost && !is_in_family(&name)).then_some(name));
        }
    }
    Ok(found)
}

fn check_links(family: &[(Table, Option<Link>)]) -> Result<()> {
    for (child, link) in family.iter().filter_map(|(table, link)| Some((table, link.as_ref()?))) {
        for (table, columns) in [(child, &link.columns), (&family[link.parent].0, &link.parent_columns)] {
            if let Some(name) = columns.iter().find(|name| table.column(name).is_none()) {
                refuse!(
                    "{} has lost {name}, which links children to their parents; if it was renamed, let its job run once",
                    table.name
                );
            }
        }
    }
    Ok(())
}

fn layout_of(table: &Table, link: Option<Link>) -> Result<Layout> {
    if let Some(key) = table.key().map(Index::columns) {
        return Ok(Layout::new(table, &table.columns, &key, link).keys_only());
    }
    let Some(index) = link.as_ref().map(|link| link.columns.clone()).or(table.indexes.first().map(Index::columns))
    else {
        refuse!("{} has no index by which to find a row again; add one", table.name)
    };
    Ok(Layout::new(table, &table.columns, &index, link).without_key())
}

/// For each layout. A row that several links lead to is under the first.
fn keys_once<'f>(layouts: &[Layout], families: &'f [Family]) -> Vec<Vec<&'f Key>> {
    let (mut keys, mut seen) = (vec![Vec::new(); layouts.len()], HashSet::new());
    for part in families.iter().flat_map(|family| &family.parts) {
        if layouts[part.table].is_keyless() || seen.insert((layouts[part.table].name(), &part.key)) {
            keys[part.table].push(&part.key);
        }
    }
    keys
}

fn names_one_row(parent: &Table, link: &Link) -> bool {
    let key = parent.key().map(Index::columns);
    key.is_some_and(|key| key.iter().all(|name| name == SHARD_COLUMN || link.parent_columns.contains(name)))
}

impl TableErasure<'_> {
    fn action(&self) -> LedgerAction {
        if matches!(self.doomed, Doomed::Matching(_)) { LedgerAction::Erase } else { LedgerAction::Expire }
    }

    /// A child's rows are as young as their parents.
    async fn check_parents(&self, db: &mut Db, table: &Table) -> Result<()> {
        let (root, parents) = (&table.name, records::lineage(db, table).await?.parents);
        let (mut above, mut next) = (vec![root.clone()], 0);
        while let Some(child) = above.get(next).filter(|_| !self.minimum_ages.rules.is_empty()) {
            for name in parents_of(db, child).await? {
                let Some(parent) = db.engine.describe(&name).await?.filter(|_| !above.contains(&name)) else {
                    continue;
                };
                if let Some(rule) = minimum_ages_on(db, &parent, self.minimum_ages).await?.first() {
                    refuse!("the rows of {root} were archived with {name}, and may be under {rule}; go by that table");
                }
                above.push(name);
            }
            next += 1;
        }
        // The parent may have been renamed since.
        if let Some(rule) = parents.iter().flat_map(|name| self.minimum_ages.on(&name.database, &name.table)).next() {
            refuse!("the rows of {root} were archived with their parents, and may be under {rule}; go by that table");
        }
        Ok(())
    }

    /// A child that can belong to a young row too must not go with an old one.
    async fn check_sole_parents(db: &mut Db, family: &[(Table, Option<Link>)]) -> Result<()> {
        for (table, link) in family.iter().filter_map(|(table, link)| Some((table, link.as_ref()?))) {
            let links = family.iter().filter(|(other, _)| other.name == table.name).count();
            if !names_one_row(&family[link.parent].0, link) || links > 1 || parents_of(db, &table.name).await?.len() > 1
            {
                refuse!(
                    "a row of {} can have several parents, so it could expire with the oldest; archive into monthly tables",
                    table.name
                );
            }
        }
        Ok(())
    }

    /// A child that hangs by something other than its parent's key, such as a login that was given out again, may be
    /// another parent's.
    async fn check_no_shared_children(db: &mut Db, family: &[(Table, Option<Link>)], doomed: &Filter) -> Result<()> {
        let dialect = db.engine.dialect();
        for (child, link) in family.iter().filter_map(|(table, link)| Some((table, link.as_ref()?))) {
            let parent = &family[link.parent].0;
            if names_one_row(parent, link) {
                continue;
            }
            let columns =
                link.parent_columns.iter().map(String::as_str).chain(parent.column(SHARD_COLUMN).map(|_| SHARD_COLUMN));
            let (list, from) =
                (Vec::from_iter(columns.map(|name| dialect.quote(name))).join(", "), dialect.table(&parent.name));
            let shared = match link.parent {
                0 => format!("({0}) IS NOT TRUE AND ({list}) IN (SELECT {list} FROM {from} WHERE {0})", doomed.sql),
                _ => format!("({list}) IN (SELECT {list} FROM {from} GROUP BY {list} HAVING count(*) > 1)"),
            };
            if db.has_over(&from, &shared, 0).await? {
                refuse!(
                    "rows of {} that stay have the same {} as ones that would go, so {} may hold another subject's rows. Erase both, or the wanted rows of {2} by its own filter",
                    parent.name,
                    link.parent_columns.join(", "),
                    child.name
                );
            }
        }
        Ok(())
    }

    /// A key within the family that is none of its links leads to rows that are not doomed.
    async fn check_cascades(db: &mut Db, family: &[(Table, Option<Link>)]) -> Result<()> {
        for (child, _) in family {
            for key in db.engine.foreign_keys_of(&child.name).await?.into_iter().filter(|key| key.follows_deletes) {
                let reference =
                    Reference { from: child.name.clone(), columns: key.columns, parent_columns: key.parent_columns };
                let is_link = |(table, link): &(Table, Option<Link>)| {
                    let link = link.as_ref().filter(|link| family[link.parent].0.name == key.parent);
                    table.name == child.name && link.is_some_and(|link| link.is(link.parent, &reference))
                };
                if family.iter().any(|(table, _)| table.name == key.parent)
                    && !family.iter().any(is_link)
                    && db.engine.lets_keys_cascade(&key.parent).await?
                {
                    refuse!(
                        "a foreign key on ({}) of {} would delete or change rows that were not asked for; drop that key first",
                        reference.columns.join(", "),
                        child.name
                    );
                }
            }
        }
        Ok(())
    }

    /// On PostgreSQL a delete also reaches the table's partitions and heirs.
    async fn check_parts(&self, db: &mut Db, table: &Table) -> Result<()> {
        if table.partitions.is_empty() {
            return Ok(());
        }
        let mut sources = records::source_notes(db, table).await?;
        sources.retain(|source| db.server().has_been(&source.server.id));
        let is_shared_by_heirs = table.column(HEIR_COLUMN).is_some_and(|column| column.generated);
        for part in table.partitions.iter().filter(|part| !table.attached_archives.contains(part)) {
            let id = db.engine.table_id(part).await?;
            if sources.iter().any(|source| source.table == *part || id.is_some() && source.table_id == id) {
                refuse!(
                    "the source {part} is a part of {}, so its live rows would go too; detach it, and join the two by a view",
                    table.name
                );
            }
            if is_shared_by_heirs && table.own_mark.is_some() && self.action() == LedgerAction::Expire {
                refuse!(
                    "{part} inherits from {} and is no archive, yet its rows would expire too; end that with NO INHERIT",
                    table.name
                );
            }
        }
        Ok(())
    }

    async fn check(&self, db: &mut Db, family: &[&Table]) -> Result<()> {
        tables::refuse_replica(db, self.dest, family[0]).await?;
        if let Some(source) = records::source_of(db, family[0]).await? {
            tables::refuse_if_set_aside(self.store, &source, &records::source_notes(db, family[0]).await?)?;
        }
        for (ordinal, table) in family.iter().enumerate() {
            let name = &table.name;
            legal_hold::check_table(db, table).await?;
            refuse_if_in_use(self.store, db, name).await?;
            self.check_parts(db, table).await?;
            if let Some(trigger) = db.engine.triggers(name, TriggerEvent::Delete).await?.first() {
                refuse!("{name} has the delete trigger {trigger}, which could reach other rows; drop it first");
            }
            if let Some(key) =
                db.engine.references(name).await?.iter().find(|key| family.iter().all(|own| own.name != key.from))
            {
                refuse!("{} has a foreign key to {name}, and was not archived with it; drop that key first", key.from);
            }
            if let Some(cause) = db.engine.hidden_references(name, Blindness::Counted).await? {
                refuse!("{cause}");
            }
            if let Some(rule) = minimum_ages_on(db, table, self.minimum_ages).await?.first().filter(|_| ordinal > 0) {
                refuse!("the rows of {name} go with their parent whatever their age, which could cross {rule}");
            }
        }
        self.check_parents(db, family[0]).await
    }

    /// The doomed rows, and those of them that no minimum age keeps.
    async fn filters(&self, db: &mut Db, family: &[&Table]) -> Result<[Filter; 2]> {
        let mut filter = Filter::default();
        match self.doomed {
            Doomed::Matching(text) => filter = read_filter(db, family[0], family, Some(text)).await?.0,
            Doomed::OlderThan(column, format, age) => {
                let cutoff = records::cutoff_in(db, family[0], age).await?;
                add_age(db, family[0], &mut filter, column, format, &cutoff).await?;
            }
        }
        let mut allowed = filter.clone();
        for rule in minimum_ages_on(db, family[0], self.minimum_ages).await? {
            let floor = records::cutoff_in(db, family[0], rule.age).await?;
            add_age(db, family[0], &mut allowed, &rule.column, rule.column_format, &floor).await?;
        }
        Ok([filter, allowed])
    }

    async fn count(&self, end: &mut End, [filter, allowed]: &[Filter; 2]) -> Result<Vec<u64>> {
        let End { db, layouts, .. } = end;
        let roots = db.first_matching(&layouts[0], filter, MOST_ERASED_ROWS + 1).await?;
        db.heed_filter_warnings(false).await?;
        if roots.len() > MOST_ERASED_ROWS {
            refuse!(
                "over {} rows of {} match, which is more than one subject has; narrow the filter",
                count(MOST_ERASED_ROWS as u64),
                layouts[0].name()
            );
        }
        if filter.sql != allowed.sql && db.first_matching(&layouts[0], allowed, roots.len()).await?.len() < roots.len()
        {
            refuse!("some of those rows of {} are under its minimum age; lower that first", layouts[0].name());
        }
        let families = gather(db, layouts, roots, Lock::None, &mut { Budget::UNLIMITED }).await?;
        Ok(keys_once(layouts, &families).iter().map(|keys| keys.len() as u64).collect())
    }

    /// One transaction's worth. `None` once no row matches.
    async fn delete_some(&self, end: &mut End, filter: &Filter) -> Result<Option<Vec<u64>>> {
        let found = end.db.first_matching(&end.layouts[0], filter, BATCH_ROWS).await?;
        let keys = Vec::from_iter(found.iter().map(|row| end.layouts[0].key_of(row)));
        let keys = Vec::from_iter(&keys);
        let Some(ordinals) = end.db.by_citus_shard(&end.layouts[0], &keys).await?.pop() else { return Ok(None) };
        let keys = Vec::from_iter(ordinals.into_iter().map(|ordinal| keys[ordinal]));
        let tables = Vec::from_iter(end.layouts.iter().map(|layout| layout.table.clone()));
        begin_alone(self.store, &mut end.db, &Vec::from_iter(tables.iter().map(|table| &**table))).await?;
        end.lock_definitions().await?;
        let locked = end.db.fetch(&end.layouts[0], &keys, Lock::All, Some(filter)).await?;
        let roots: Vec<Row> = locked.into_iter().filter_map(|(matches, row)| matches.then_some(row)).collect();
        anyhow::ensure!(
            !roots.is_empty(),
            "the rows of {} that match cannot be found again by their keys",
            tables[0].name
        );
        let families = gather(&mut end.db, &end.layouts, roots, Lock::All, &mut { Budget::UNLIMITED }).await?;
        let keys = keys_once(&end.layouts, &families);
        gates::pass("locked").await;
        end.delete_families(&keys, None).await?;
        for (table, keys) in tables.iter().zip(&keys) {
            legal_hold::check_table(&mut end.db, table).await?;
            end.db.set_copy_notes(&table.slot(), keys, None).await?;
            records::note_removal(&mut end.db, &table.name, table.shard.as_deref()).await?;
            // Apart, the two writers' sums would still have the erased keys.
            if let Some(checksum) = Checksum::read(&mut end.db, table).await? {
                checksum.replace(&mut end.db, table).await?;
            }
        }
        gates::pass("marked").await;
        end.db.commit().await?;
        Ok(Some(keys.iter().map(|keys| keys.len() as u64).collect()))
    }

    async fn may_go_on(&self, db: &mut Db) -> Result<bool> {
        let Some(work) = self.work else { return Ok(true) };
        keeping_alive(db, work.wait_while_paused()).await?;
        Ok(work.stop().is_none() && !work.control.borrow().forbids_deletes())
    }

    /// The rows that are doomed in each table of `roots` and their children. Unless it `deletes` them, it changes nothing.
    pub async fn run(&self, roots: Vec<Table>, deletes: bool) -> Result<Vec<LedgerEntry>> {
        let mut end = End { summer: Some(Summer::default()), ..End::new(connect(self.dest, "erase").await?) };
        let mut entries: Vec<LedgerEntry> = Vec::new();
        let mut add = |blanks: &[LedgerEntry], rows: Vec<u64>| {
            for (blank, rows) in blanks.iter().zip(rows).filter(|(_, rows)| *rows > 0) {
                let entry = LedgerEntry { rows, ..blank.clone() };
                match entries.iter_mut().find(|own| own.archive_table == entry.archive_table) {
                    Some(own) => own.rows += rows,
                    None => entries.push(entry),
                }
            }
            if deletes { self.store.home.save_pending(&entries) } else { Ok(()) }
        };
        let mut children = BTreeMap::new();
        for root in roots {
            let family = tables::family(&mut end.db, root).await?;
            let by_name = BTreeMap::from_iter(family[1..].iter().map(|(table, _)| (&table.name, table)));
            let distinct = Vec::from_iter([&family[0].0].into_iter().chain(by_name.into_values()));
            check_links(&family)?;
            Self::check_cascades(&mut end.db, &family).await?;
            self.check(&mut end.db, &distinct).await?;
            if self.action() == LedgerAction::Expire {
                Self::check_sole_parents(&mut end.db, &family).await?;
            }
            let mut blanks = Vec::new();
            for (table, _) in &family {
                blanks.push(entry_on(self.action(), self.dest, &mut end.db, table).await?);
            }
            if self.action() == LedgerAction::Erase {
                filed_alone(&mut end.db, &family, &mut children).await?;
                children.extend(renamed_children(&mut end.db, &family).await?.into_iter().map(|name| (name, true)));
            }
            let filters = self.filters(&mut end.db, &distinct).await?;
            Self::check_no_shared_children(&mut end.db, &family, &filters[0]).await?;
            if self.action() == LedgerAction::Erase {
                let remedy = "take those out with `archive --purge` first";
                let linked = Vec::from_iter(family.iter().map(|(table, link)| (table, link.as_ref())));
                records::refuse_if_detached(&mut end.db, &linked, Some(&filters[0]), remedy).await?;
            }
            for shard in tables::shards(&mut end.db, &family[0].0).await? {
                let layout = |(table, link): &(Table, Option<Link>)| {
                    layout_of(&tables::of_shard(&end.db, table, shard.as_ref())?, link.clone())
                };
                end.layouts = family.iter().map(layout).collect::<Result<_>>()?;
                if !deletes {
                    let rows = self.count(&mut end, &filters).await?;
                    add(&blanks, rows)?;
                    continue;
                }
                end.db.engine.prepare_to_delete(&mut end.layouts).await?;
                while self.may_go_on(&mut end.db).await?
                    && let Some(rows) = self.delete_some(&mut end, &filters[1]).await?
                {
                    add(&blanks, rows)?;
                    gates::pass("deleted").await;
                }
            }
        }
        for (child, _) in children.iter().filter(|(_, is_alone)| **is_alone) {
            note_left_alone(&mut entries, child);
        }
        if deletes {
            end.db.await_flush().await?;
            ledger::record(self.store, self.dest, &entries).await?;
        }
        Ok(entries)
    }
}
