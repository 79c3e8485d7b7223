//! A bundle in the making: its rows in their final form, and the facts for its manifest.

use std::cmp::Ordering;

use anyhow::{Result, ensure};
use bytes::Bytes;
use ring::digest::{Context as Digest, SHA256};
use tokio::task::{block_in_place, yield_now};

use crate::archive::gates;
use crate::db::{Key, Row};
use crate::files::{BundleName, BundleReader, BundleWriter, DataFile, Manifest, Origin, Storage, TextForm, checksum};
use crate::model::{FileFormat, Moment};

/// Rows wait in memory up to this, and then become a row group.
pub const ROW_GROUP_BYTES: usize = 12 << 20;
/// Long work lets the run's other stages and a stop in after this many families.
pub const FAMILIES_PER_TURN: usize = 4096;

enum Body {
    Parquet(BundleWriter),
    Text(TextForm, Vec<Vec<u8>>),
}

#[derive(Default)]
struct Share {
    key_ordinals: Vec<usize>,
    rows: u64,
    keys: Option<[Key; 2]>,
}

pub struct Draft<'a> {
    origin: &'a Origin,
    format: FileFormat,
    body: Body,
    shares: Vec<Share>,
    dates: Option<[String; 2]>,
    has_undated: bool,
    in_doubt: Vec<String>,
    spares: Vec<u64>,
    digest: Digest,
}

/// Whole numbers by their value, and anything else after them by its bytes.
fn key_order(a: &Key, b: &Key) -> Ordering {
    fn rank(cell: Option<&[u8]>) -> Result<i128, Option<&[u8]>> {
        cell.and_then(|cell| str::from_utf8(cell).ok()?.parse().ok()).ok_or(cell)
    }
    a.cells().map(rank).cmp(b.cells().map(rank))
}

fn widen<T: Clone>(range: &mut Option<[T; 2]>, value: T, order: impl Fn(&T, &T) -> Ordering) {
    match range {
        Some([_, high]) if order(&value, high).is_gt() => *high = value,
        Some([low, _]) if order(&value, low).is_lt() => *low = value,
        Some(_) => {}
        None => *range = Some([value.clone(), value]),
    }
}

pub fn digest_family(digest: &mut Digest, rows: &[(usize, Row)]) {
    for (table, row) in rows {
        digest.update(&table.to_le_bytes());
        digest.update(row.bytes());
    }
}

impl<'a> Draft<'a> {
    pub fn new(origin: &'a Origin, format: FileFormat) -> Result<Self> {
        let body = match TextForm::of(format) {
            Some(form) => Body::Text(form, vec![Vec::new(); origin.tables.len()]),
            None => Body::Parquet(BundleWriter::new(origin, true)?),
        };
        let shares = origin.tables.iter().map(|table| Share { key_ordinals: table.key_ordinals(), ..Share::default() });
        let digest = Digest::new(&SHA256);
        Ok(Self {
            origin,
            format,
            body,
            shares: shares.collect(),
            dates: None,
            has_undated: false,
            in_doubt: Vec::new(),
            spares: Vec::new(),
            digest,
        })
    }

    /// `doubt` is the family's key, if it is to be listed as in doubt.
    pub fn push(&mut self, rows: Vec<(usize, Row)>, date: Option<String>, doubt: Option<String>, is_spare: bool) {
        self.spares.extend(is_spare.then_some(self.shares[0].rows));
        for (table, row) in &rows {
            let share = &mut self.shares[*table];
            share.rows += 1;
            let key = Key::from_cells(share.key_ordinals.iter().map(|ordinal| row.cell(*ordinal)));
            widen(&mut share.keys, key, key_order);
        }
        match date {
            Some(date) => widen(&mut self.dates, date, Ord::cmp),
            None => self.has_undated = true,
        }
        self.in_doubt.extend(doubt);
        digest_family(&mut self.digest, &rows);
        match &mut self.body {
            Body::Parquet(writer) => writer.push(rows),
            Body::Text(form, texts) => {
                rows.iter().for_each(|(table, row)| form.write(&self.origin.tables[*table], row, &mut texts[*table]))
            }
        }
    }

    pub fn waiting_bytes(&self) -> usize {
        if let Body::Parquet(writer) = &self.body { writer.waiting_bytes() } else { 0 }
    }

    pub fn flush(&mut self) -> Result<()> {
        if let Body::Parquet(writer) = &mut self.body { writer.flush() } else { Ok(()) }
    }

    /// Each table's content, checked against the rows that were pushed, and a manifest that lacks the files' places.
    pub async fn finish(self, archived_at: Moment) -> Result<(Vec<Bytes>, Manifest)> {
        const UNFAITHFUL: &str = "a file did not give back the rows that were written to it, and was not published";
        let contents = match self.body {
            Body::Parquet(writer) => {
                let contents = block_in_place(|| writer.finish())?;
                let mut reader = BundleReader::new(self.origin, contents.clone())?;
                let mut digest = Digest::new(&SHA256);
                while in_turn(&mut reader, |rows| {
                    digest_family(&mut digest, &rows);
                    Ok(())
                })
                .await?
                {}
                ensure!(digest.finish().as_ref() == self.digest.finish().as_ref(), UNFAITHFUL);
                contents
            }
            Body::Text(form, texts) => {
                for ((text, table), share) in texts.iter().zip(&self.origin.tables).zip(&self.shares) {
                    ensure!(form.count_rows(text, table.columns.len())? == share.rows, UNFAITHFUL);
                }
                texts.into_iter().map(Bytes::from).collect()
            }
        };
        let describe = |(table, share): (usize, Share)| DataFile {
            rows: share.rows,
            keys: share.keys.map(|keys| keys.map(|key| self.origin.show_key(table, &key))),
            ..DataFile::default()
        };
        let mut files: Vec<DataFile> = self.shares.into_iter().enumerate().map(describe).collect();
        (files[0].in_doubt, files[0].spares) = (self.in_doubt, self.spares);
        let dates = if !self.has_undated { self.dates } else { None };
        let origin = self.origin.clone();
        Ok((contents, Manifest { version: Manifest::VERSION, format: self.format, archived_at, dates, files, origin }))
    }

    /// Writes the Parquet files, then the manifest that vouches for them.
    pub async fn publish_parquet(self, storage: &Storage, bundle: &BundleName, archived_at: Moment) -> Result<()> {
        let (contents, mut manifest) = self.finish(archived_at).await?;
        for (table, content) in contents.into_iter().enumerate() {
            let file = &mut manifest.files[table];
            file.path = manifest.origin.parquet_path(table, bundle);
            file.bytes = content.len() as u64;
            file.sha256 = checksum(&content);
            storage.put(&file.path, content).await?;
        }
        gates::pass("unlisted").await;
        storage.put_record(&Manifest::name(&manifest.origin.tables[0].archive, bundle), &manifest).await
    }
}

/// Gives `each` a turn's worth of families. False once there are no more.
pub async fn in_turn(reader: &mut BundleReader, mut each: impl FnMut(Vec<(usize, Row)>) -> Result<()>) -> Result<bool> {
    yield_now().await;
    block_in_place(|| {
        for _ in 0..FAMILIES_PER_TURN {
            let Some(rows) = reader.next_family()? else { return Ok(false) };
            each(rows)?;
        }
        Ok(true)
    })
}
