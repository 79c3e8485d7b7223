//! The durable record of the batches that are under way: one file for each production table.
//!
//! It is JSON, a record a line. An entry is opened with the keys that it owns before they are written,
//! opened again with fewer if the dest refuses some, confirmed once the dest has committed the rest (and in a restore its
//! replicas have them), marked with the keys being deleted before that commits, and closed once it is settled.

pub mod bookmark;
mod checksums;
mod owner;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::Write as _;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use crate::db::{Boot, Key, PackedKeys, Server, Slot, TableName};
use crate::model::{LedgerEntry, Period, fingerprint, is_default};
use crate::store::{Home, if_present, is_locked, open_to_append, replace_file};

pub use checksums::{Checksums, add_to_digest, checksum};
pub use owner::{home_name, pin, pins_of, unfinished_writer, unique_text};

const FORMAT: u32 = 1;
const COMPACT_AT_BYTES: usize = 8 << 20;

/// Keys for each table of a family.
pub type KeysByTable = Vec<Vec<Key>>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TablePair {
    pub production: TableName,
    pub archive: TableName,
    pub key: Vec<String>,
    /// Where the table has no key: the columns that its rows' digests cover.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digested: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<String>,
}

impl TablePair {
    pub fn slot(&self) -> Slot {
        Slot::of(&self.archive, self.shard.as_deref())
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Header {
    /// Also in the marker beside the archive. Entries count only while the two agree.
    pub epoch: String,
    pub archive_identity: String,
    pub archive_endpoint: String,
    pub tables: Vec<TablePair>,
    /// The archive has notes of its own. In format 1 this header is all that says whose it is.
    #[serde(default)]
    pub keeps_notes: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub run: i64,
    pub step: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub period: Option<Period>,
    pub restore: bool,
    /// For each table, the keys that the receiving side lacked.
    pub owned: Vec<PackedKeys>,
    /// The rows to be written, for as long as another writer may have taken an owned key first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unconfirmed: Option<Checksums>,
    #[serde(default)]
    pub write: Write,
    /// A restore has yet to send its first commit, so any row that production has is another writer's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_unsent: bool,
    /// For each table, the spare copies that the batch relies on. They are spares again unless their rows leave.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spares: Vec<PackedKeys>,
    /// For each delete transaction and each table, the keys that may have left.
    pub marks: Vec<Vec<PackedKeys>>,
    /// For each table with no key, the rows that the receiving side already had under owned keys.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<PackedKeys>,
    /// Where the root table has no key, one for each mark.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removals: Vec<Removal>,
    /// The partition that the rows were read from, if it is set aside. A mark then says that they have left.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub aside: Option<TableName>,
    /// Where the deletes went to a server that does not flush at each commit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lazy_boot: Option<Boot>,
    /// The ledger's entries, with this batch's rows. Recovery saves these again, so that no row counts twice.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub counted: Vec<LedgerEntry>,
}

/// How much of a partition that is set aside has its copy. It outlives the entries, until that table is dropped.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Passed {
    pub aside: TableName,
    pub key: Vec<String>,
    /// The month or year that is being copied, and the position reached in it, in hexadecimal.
    pub period: Option<Period>,
    pub position: String,
    pub rows: u64,
    /// The first key of a few batches, in hexadecimal, and the runs that copied any.
    pub samples: Vec<(Option<Period>, String)>,
    pub runs: BTreeSet<i64>,
    /// `rows`, by the epoch in which they passed.
    #[serde(default)]
    pub rows_by_epoch: BTreeMap<String, u64>,
    /// The sum of those rows' checksums, unless some passed under format 1.
    #[serde(default)]
    pub digest: Option<u64>,
}

/// A delete from a table with no key.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Removal {
    pub rows: PackedKeys,
    /// The rows that are identical to those, and stay.
    pub remaining: PackedKeys,
    pub is_committed: bool,
}

impl Entry {
    /// The keys of one table that may have been deleted.
    pub fn marked(&self, table: usize) -> Result<HashSet<Key>> {
        let marks: Vec<PackedKeys> = self.marks.iter().filter_map(|mark| mark.get(table)).cloned().collect();
        Ok(unpack(&marks)?.into_iter().flatten().collect())
    }
}

/// What is known of the write of an entry's owned rows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Write {
    #[default]
    InParts,
    /// One transaction, so one row that has arrived makes it likely that all did.
    AtOnce,
    Confirmed,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Record {
    Format(u32),
    Header(Header),
    Open(u64, Entry),
    Send(u64),
    Confirm(u64),
    Mark(u64, Vec<PackedKeys>),
    Remove(u64, Removal),
    Committed(u64),
    Lazy(u64, Boot),
    /// With the entry that it marks, and its keys.
    Pass(Option<(u64, PackedKeys)>, Passed),
    Count(u64, Vec<LedgerEntry>),
    Close(u64),
}

#[derive(Default)]
pub struct Journal {
    /// That of its production table, which is also the table's among the exemptions.
    pub name: String,
    path: PathBuf,
    /// Absent when the file must be written anew, as after a write that failed halfway.
    file: Option<File>,
    appended: usize,
    next_id: u64,
    pub header: Header,
    pub entries: BTreeMap<u64, Entry>,
    pub passed: Option<Passed>,
}

pub fn pack(keys: &[Vec<&Key>]) -> Vec<PackedKeys> {
    keys.iter().map(|keys| PackedKeys::pack(keys.iter().copied())).collect()
}

pub fn unpack(packed: &[PackedKeys]) -> Result<KeysByTable> {
    let remedy = "the journal has damaged keys; pass --takeover to discard it";
    packed.iter().map(|keys| keys.unpack().context(remedy)).collect()
}

impl Journal {
    /// Names a production table however its server was reached.
    pub fn name(server: &Server, table: &TableName) -> String {
        fingerprint(&format!("{}\n{table}", server.identity))
    }

    /// That name, and then those under the server's former identities.
    pub fn names(server: &Server, table: &TableName) -> impl Iterator<Item = String> {
        server.identities().map(move |identity| fingerprint(&format!("{identity}\n{table}")))
    }

    /// The table's journal, under whichever of its names it has one.
    pub fn find(home: &Home, server: &Server, table: &TableName) -> Result<Self> {
        let kept = Self::names(server, table).find(|name| Self::empty(home, name).path.exists());
        Self::load(home, &kept.unwrap_or_else(|| Self::name(server, table)))
    }

    /// Gives the journal its present name, if it has a former one and is about `dest`. Another server may have had that
    /// identity too.
    pub fn bring_forward(home: &Home, server: &Server, table: &TableName, dest: &str) -> Result<()> {
        let own = Self::empty(home, &Self::name(server, table));
        if !own.path.exists()
            && let Ok(former) = Self::find(home, server, table)
            && former.header.archive_endpoint == dest
            && !is_locked(&Self::lock_path(home, &former.name))
        {
            fs::rename(&former.path, &own.path).context("cannot rename a journal")?;
        }
        Ok(())
    }

    pub fn lock_path(home: &Home, name: &str) -> PathBuf {
        home.root.join(format!("journals/{}.lock", fingerprint(name)))
    }

    pub fn empty(home: &Home, name: &str) -> Self {
        let path = home.root.join(format!("journals/{}.journal", fingerprint(name)));
        Self { name: name.to_owned(), path, ..Self::default() }
    }

    /// Whether a mover holds it, or one left entries in it.
    pub fn is_in_use(home: &Home, name: &str) -> bool {
        is_locked(&Self::lock_path(home, name))
            || !Self::load(home, name).is_ok_and(|journal| journal.entries.is_empty())
    }

    /// The headers of all the home's journals that can be read.
    pub fn headers(home: &Home) -> Vec<Header> {
        Self::all(home).flatten().map(|journal| journal.header).collect()
    }

    fn all(home: &Home) -> impl Iterator<Item = Result<Self>> {
        let paths = fs::read_dir(home.root.join("journals")).into_iter().flatten().flatten().map(|entry| entry.path());
        let journals = paths.filter(|path| path.extension().is_some_and(|ending| ending == "journal"));
        journals.map(|path| Self::read(Self { path, ..Self::empty(home, "") }))
    }

    pub fn load(home: &Home, name: &str) -> Result<Self> {
        Self::read(Self::empty(home, name))
    }

    fn read(mut journal: Self) -> Result<Self> {
        let path = journal.path.display().to_string();
        let content = if_present(fs::read(&journal.path)).with_context(|| format!("cannot read the journal {path}"))?;
        let mut torn = false;
        for line in content.unwrap_or_default().split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
            match serde_json::from_slice(line) {
                Ok(Record::Format(format)) if format > FORMAT => {
                    bail!("a newer stowdeck wrote the journal {path}; upgrade stowdeck")
                }
                Ok(_) if torn => {
                    bail!("the journal {path} is damaged; pass --takeover to discard it, which keeps every copy")
                }
                Ok(record) => journal.apply(record),
                Err(_) => torn = true,
            }
        }
        // The unreadable end may have been a mark, so no copy is safe to withdraw.
        if torn {
            // A partition that is set aside still has every row.
            let deleting = journal.entries.values_mut().filter(|entry| entry.aside.is_none());
            deleting.for_each(|entry| entry.marks.push(std::mem::take(&mut entry.owned)));
        }
        Ok(journal)
    }

    fn apply(&mut self, record: Record) {
        match record {
            Record::Format(_) => {}
            Record::Header(header) => self.header = header,
            Record::Open(id, entry) => {
                self.next_id = self.next_id.max(id + 1);
                self.entries.insert(id, entry);
            }
            Record::Send(id) => self.entries.entry(id).or_default().is_unsent = false,
            Record::Confirm(id) => {
                let entry = self.entries.entry(id).or_default();
                entry.unconfirmed = None;
                entry.write = Write::Confirmed;
            }
            Record::Mark(id, keys) => self.entries.entry(id).or_default().marks.push(keys),
            Record::Remove(id, removal) => {
                let entry = self.entries.entry(id).or_default();
                entry.marks.push(vec![removal.rows.clone()]);
                entry.removals.push(removal);
            }
            Record::Committed(id) => {
                self.entries.entry(id).or_default().removals.iter_mut().for_each(|removal| removal.is_committed = true)
            }
            Record::Lazy(id, boot) => self.entries.entry(id).or_default().lazy_boot = Some(boot),
            Record::Pass(mark, passed) => {
                mark.into_iter().for_each(|(id, keys)| self.entries.entry(id).or_default().marks.push(vec![keys]));
                self.passed = Some(passed);
            }
            Record::Count(id, counted) => self.entries.entry(id).or_default().counted = counted,
            Record::Close(id) => drop(self.entries.remove(&id)),
        }
    }

    /// Replaces the file with what is open now, durably.
    pub fn save(&mut self) -> Result<()> {
        let open = self.entries.iter().map(|(id, entry)| Record::Open(*id, entry.clone()));
        let open = open.chain(self.passed.clone().map(|passed| Record::Pass(None, passed)));
        let mut content = String::new();
        for record in [Record::Format(FORMAT), Record::Header(self.header.clone())].into_iter().chain(open) {
            content += &(serde_json::to_string(&record)? + "\n");
        }
        (self.file, self.appended) = (None, 0);
        let reopened = replace_file(&self.path, content.as_bytes()).and_then(|()| open_to_append(&self.path));
        self.file = Some(reopened.with_context(|| format!("cannot write the journal {}", self.path.display()))?);
        Ok(())
    }

    /// Closes every entry, durably.
    pub fn close_all(&mut self) -> Result<()> {
        self.entries.clear();
        self.save()
    }

    /// Gives up any entries and takes a new header, durably.
    pub fn start_anew(&mut self, header: Header) -> Result<()> {
        self.header = header;
        self.close_all()
    }

    fn append(&mut self, record: Record, durably: bool) -> Result<()> {
        let line = serde_json::to_string(&record)? + "\n";
        self.apply(record);
        self.appended += line.len();
        // Compacting waits for a record that is not written under the source's locks.
        if !durably && self.appended >= COMPACT_AT_BYTES {
            self.file = None;
        }
        let Some(mut file) = self.file.take() else {
            return self.save();
        };
        let written = file.write_all(line.as_bytes()).and_then(|()| if durably { file.sync_data() } else { Ok(()) });
        written.with_context(|| format!("cannot write the journal {}", self.path.display()))?;
        self.file = Some(file);
        Ok(())
    }

    pub fn open(&mut self, entry: Entry) -> Result<u64> {
        let id = self.next_id;
        self.append(Record::Open(id, entry), true).map(|()| id)
    }

    /// Comes before the first of several commits.
    pub fn split(&mut self, id: u64) -> Result<()> {
        let entry = self.entries.get(&id).context("the journal has lost an open batch")?;
        if entry.write == Write::InParts {
            return Ok(());
        }
        self.append(Record::Open(id, Entry { write: Write::InParts, ..entry.clone() }), true)
    }

    /// Leaves an entry only these of the keys that it owns.
    pub fn narrow(&mut self, id: u64, owned: Vec<PackedKeys>) -> Result<()> {
        let entry = self.entries.get(&id).context("the journal has lost an open batch")?;
        self.append(Record::Open(id, Entry { owned, ..entry.clone() }), true)
    }

    /// Comes before each commit of the entry's rows.
    pub fn send(&mut self, id: u64) -> Result<()> {
        let is_news = self.entries.get(&id).is_some_and(|entry| entry.is_unsent);
        if is_news { self.append(Record::Send(id), true) } else { Ok(()) }
    }

    /// Needs no fsync: without it recovery only checks more.
    pub fn confirm(&mut self, id: u64) -> Result<()> {
        self.append(Record::Confirm(id), false)
    }

    /// Needs no fsync of its own: the mark's covers it.
    pub fn note_lazy_boot(&mut self, id: u64, boot: Boot) -> Result<()> {
        self.append(Record::Lazy(id, boot), false)
    }

    pub fn mark(&mut self, id: u64, keys: Vec<PackedKeys>) -> Result<()> {
        self.append(Record::Mark(id, keys), true)
    }

    /// Takes the last mark back, for a delete that is known not to have committed.
    pub fn unmark(&mut self, id: u64) -> Result<()> {
        let mut entry = self.entries.get(&id).context("the journal has lost an open batch")?.clone();
        entry.marks.pop();
        entry.removals.pop();
        self.append(Record::Open(id, entry), true)
    }

    /// For a partition that is set aside, this one record stands for a delete and its commit.
    pub fn pass(&mut self, entry: Option<u64>, keys: PackedKeys, passed: Passed) -> Result<()> {
        self.append(Record::Pass(entry.map(|id| (id, keys)), passed), true)
    }

    /// Marks rows of a table with no key.
    pub fn mark_removal(&mut self, id: u64, rows: &[&Key], remaining: &[&Key]) -> Result<()> {
        let [rows, remaining] = [rows, remaining].map(|keys| PackedKeys::pack(keys.iter().copied()));
        self.append(Record::Remove(id, Removal { rows, remaining, is_committed: false }), true)
    }

    /// Needs no fsync: without it recovery goes by the rows.
    pub fn confirm_removal(&mut self, id: u64) -> Result<()> {
        self.append(Record::Committed(id), false)
    }

    /// Needs no fsync: the ledger's entries get none either.
    pub fn count(&mut self, id: u64, counted: Vec<LedgerEntry>) -> Result<()> {
        self.append(Record::Count(id, counted), false)
    }

    /// Needs no fsync of its own: the next entry's covers it, and settling twice is harmless.
    pub fn close(&mut self, id: u64) -> Result<()> {
        self.append(Record::Close(id), false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::db::Row;

    fn journal_with_one_entry() -> (tempfile::TempDir, Home, Journal) {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::open(Some(folder.path().to_owned())).unwrap();
        home.folder("journals").unwrap();
        let mut journal = Journal::empty(&home, "t");
        let key = Row::from_cells([Some(&b"7"[..])]);
        let closed = journal.open(Entry::default()).unwrap();
        journal.open(Entry { owned: pack(&[vec![&key]]), ..Entry::default() }).unwrap();
        journal.close(closed).unwrap();
        (folder, home, journal)
    }

    #[test]
    fn only_open_entries_are_read_back() {
        let (_folder, home, journal) = journal_with_one_entry();
        assert_eq!(journal.entries.len(), 1);
        assert_eq!(Journal::load(&home, "t").unwrap().entries, journal.entries);
    }

    #[test]
    fn a_torn_end_counts_as_a_mark_and_damage_before_it_is_refused() {
        let (_folder, home, journal) = journal_with_one_entry();
        let mut file = open_to_append(&journal.path).unwrap();
        file.write_all(b"{\"mark\":[1,[\"eJ").unwrap();
        let entry = Journal::load(&home, "t").unwrap().entries.remove(&1).unwrap();
        assert_eq!((entry.owned, entry.marks), (vec![], vec![journal.entries[&1].owned.clone()]));
        file.write_all(b"\n{\"close\":1}\n").unwrap();
        assert!(Journal::load(&home, "t").err().unwrap().to_string().contains("damaged"));
    }
}
