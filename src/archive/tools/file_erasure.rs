//! Erases matching families from an archive's files.

use std::collections::BTreeSet;

use anyhow::Result;

use super::bundles::{Bundles, Judge, Matches};
use super::file_ages::{ChildNames, protection};
use super::file_records::Records;
use super::table_erasure::note_left_alone;
use super::tables::refuse_if_set_aside;
use super::verify::entry_for;
use crate::archive::dest::{ErasureLease, claimed_by, erasing, forget_source_if_empty, staged_under};
use crate::archive::plan::legal_hold::HeldFiles;
use crate::archive::plan::records::Neighbours;
use crate::archive::{gates, ledger};
use crate::db::{Options, TableName};
use crate::files::{BundleName, Manifest, Origin, Storage, records_of};
use crate::model::{Address, LedgerAction, LedgerEntry, MinimumAges, refuse};
use crate::store::Store;

pub struct FileErasure<'a> {
    pub store: &'a Store,
    pub dest: &'a Address,
    pub source: &'a Address,
    pub table: &'a str,
    pub filter: &'a str,
    pub minimum_ages: &'a MinimumAges,
    pub is_dry_run: bool,
}

async fn refuse_if_staged(storage: &Storage, root: &TableName) -> Result<()> {
    if storage.list(&staged_under(root)).await?.iter().any(|name| claimed_by(name).is_some()) {
        refuse!(
            "a run is using the files of {root}, or was interrupted there. Wait for it, or run it again to recover"
        );
    }
    Ok(())
}

async fn has_match(storage: &Storage, manifest: &Manifest, table: usize, judge: &mut Judge) -> Result<bool> {
    let Some(mut matches) = Matches::open(storage, (manifest, table), Some(judge)).await? else { return Ok(false) };
    while let Some(found) = matches.next(Some(judge), &|_| true).await? {
        if !found.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

impl FileErasure<'_> {
    /// The ordinals of the bundle's matching families, and their rows in each table.
    async fn matching(
        &self,
        storage: &Storage,
        manifest: &Manifest,
        judge: &mut Judge,
        (held, child_names): (&HeldFiles, &ChildNames),
    ) -> Result<(BTreeSet<u64>, Vec<u64>)> {
        let (mut families, mut rows) = (BTreeSet::new(), vec![0; manifest.files.len()]);
        let Some(mut matches) = Matches::open(storage, (manifest, 0), Some(judge)).await? else {
            return Ok((families, rows));
        };
        while let Some(found) = matches.next(Some(judge), &|_| true).await? {
            families.extend(found.iter().map(|own| own.family));
            found.iter().flat_map(|own| &own.rows).for_each(|(table, _)| rows[*table] += 1);
        }
        if families.is_empty() {
            return Ok((families, rows));
        }
        held.check(&manifest.origin)?;
        if manifest.origin.has_shared_children {
            refuse!(
                "in these files a child of two parents lies with only one, so it could be missed; restore the rows and delete them there"
            );
        }
        if let Some(rule) = protection(storage, manifest, child_names, self.minimum_ages).await? {
            refuse!("some of those rows may be under {rule}; lower that first");
        }
        Ok((families, rows))
    }

    /// The rows that match in each table. Unless it `deletes` them, it only finishes an earlier erasure.
    pub async fn run(&self, deletes: bool) -> Result<Vec<LedgerEntry>> {
        let storage = &Storage::at(self.dest, Options::default().deadline)?;
        let (latest, table) = Bundles::of(storage.clone(), self.table).await?.latest().await?;
        let root = &latest.origin.tables[0].archive;
        if table > 0 {
            refuse!("in files, the rows of {} go only with their parents; erase from {root}", self.table);
        }
        refuse_if_staged(storage, root).await?;
        if !deletes && erasing::pending(storage, root).await?.is_empty() {
            return self.go_through(storage, &latest, None, false).await;
        }
        if self.is_dry_run || self.store.is_read_only {
            refuse!(
                "an erasure from {root} is under way, or was interrupted; wait for it, or run it again, and then count"
            );
        }
        let mut lease = ErasureLease::take(&self.store.home, storage, root).await?;
        let erased = async {
            // What an earlier erasure had begun was agreed to then.
            erasing::finish(storage, root).await?;
            self.go_through(storage, &latest, Some(&mut lease), deletes).await
        }
        .await;
        let entries = lease.release_after(erased).await?;
        if deletes {
            forget_source_if_empty(storage, &records_of(Some(root))).await?;
            ledger::record(self.store, self.dest, &entries).await?;
        }
        Ok(entries)
    }

    async fn go_through(
        &self,
        storage: &Storage,
        latest: &Manifest,
        mut lease: Option<&mut ErasureLease>,
        deletes: bool,
    ) -> Result<Vec<LedgerEntry>> {
        let root = &latest.origin.tables[0].archive;
        let mut judge = Judge::open(self.source, storage, &latest.origin.tables[0], Some(self.filter)).await?;
        let (mut entries, mut seen) = (Vec::new(), BTreeSet::new());
        let (mut held, mut with_parent) = (HeldFiles::of(storage).await?, None);
        let mut children = BTreeSet::new();
        // Before its last bundle may go, with the record of its source.
        let mut filed = BTreeSet::new();
        let note_children = |Origin { tables, .. }: &Origin| {
            filed.extend(
                tables[1..].iter().map(|own| [&tables[0].archive, &own.source, &own.archive].map(Clone::clone)),
            );
        };
        let roots =
            Neighbours::in_files(storage, &Records::find(storage, None).await?.manifests, note_children).await?;
        refuse_if_set_aside(
            self.store,
            &latest.origin.tables[0].source,
            &Vec::from_iter(roots.notes_on(root).cloned()),
        )?;
        // A restore may have rewritten a bundle meanwhile, under a new name.
        loop {
            let bundles = Bundles::of(storage.clone(), &root.to_string()).await?;
            let child_names = ChildNames::of(storage, &bundles.manifests, self.minimum_ages).await?;
            let unseen = Vec::from_iter(bundles.manifests.iter().filter(|name| seen.insert((*name).clone())));
            for name in &unseen {
                if let Some(lease) = &mut lease {
                    lease.renew().await?;
                }
                let Some((manifest, table)) = bundles.load(name).await? else { continue };
                if table > 0 {
                    if with_parent.is_none() && has_match(storage, &manifest, table, &mut judge).await? {
                        with_parent = Some(manifest.origin.tables[0].archive.clone());
                    }
                    continue;
                }
                let (families, rows) = self.matching(storage, &manifest, &mut judge, (&held, &child_names)).await?;
                children.extend(manifest.origin.tables[1..].iter().map(|own| own.source.clone()));
                children.extend(manifest.origin.referrers.iter().cloned());
                let is_changed = deletes && !families.is_empty();
                if is_changed {
                    held.refresh(storage).await?;
                    held.check(&manifest.origin)?;
                    let intent = erasing::announce(storage, root, &BundleName::of_file(name), families).await?;
                    if let Err(refusal) = refuse_if_staged(storage, root).await {
                        return storage.remove(&intent).await.and(Err(refusal));
                    }
                }
                for (table, rows) in manifest.origin.tables.iter().zip(rows).filter(|(_, rows)| *rows > 0) {
                    let entry = entry_for(&mut entries, LedgerAction::Erase, self.dest, table);
                    entry.rows += rows;
                    entry.spares += if manifest.has_only_spares(name) { rows } else { 0 };
                }
                if is_changed {
                    self.store.home.save_pending(&entries)?;
                    gates::pass("publishing").await;
                    erasing::finish(storage, root).await?;
                }
            }
            if unseen.is_empty() {
                break;
            }
        }
        let mut alone = roots.below(root);
        alone.extend(children.iter().flat_map(|child| roots.at_or_below(child)).cloned());
        for child in alone.difference(&roots.of_same_source(root)) {
            if !entries.is_empty() {
                note_left_alone(&mut entries, child);
            }
        }
        let own_roots = roots.of_same_source(root);
        for [parent, _, child] in
            filed.iter().filter(|[parent, own, _]| children.contains(own) && !own_roots.contains(parent))
        {
            if !entries.is_empty() && !alone.contains(parent) && roots.below(parent).is_disjoint(&own_roots) {
                note_left_alone(&mut entries, child);
            }
        }
        if let Some(parent) = with_parent {
            let cause =
                format!("matching rows of {root} lie with their parents, and go only with those; erase from {parent}");
            match entries.first_mut() {
                Some(entry) => entry.remark = Some(cause),
                None => refuse!("{cause}"),
            }
        }
        Ok(entries)
    }
}
