//! Archived rows for someone else, as one CSV, SQL or Parquet file.

use std::borrow::Cow;
use std::io::Write;
use std::sync::Arc;

use anyhow::Result;

use super::{Codec, Shape, Spelling, StoredColumn, StoredTable, TableWriter};
use crate::db::{Dialect, Kind, Row, Table};
use crate::model::for_spreadsheet;

const ROW_GROUP_BYTES: usize = 8 << 20;
const ROWS_IN_A_STATEMENT: usize = 500;

type Out = Box<dyn Write + Send>;

enum Body {
    Csv(Box<csv::Writer<Out>>),
    Sql(Out, Arc<dyn Dialect>),
    /// With the rows that wait for their row group, and their size.
    Parquet(Out, Box<TableWriter>, Vec<(u64, Row)>, usize),
}

pub struct Exporter {
    /// Every column that any part of the archive has.
    columns: Vec<StoredColumn>,
    spelling: Spelling,
    body: Body,
}

fn is_namesake(a: &StoredColumn, b: &StoredColumn) -> bool {
    a.name.to_lowercase() == b.name.to_lowercase()
}

/// A column whose type or character set differs between the parts becomes text.
fn all_columns(parts: &[StoredTable]) -> Vec<StoredColumn> {
    let mut columns: Vec<StoredColumn> = Vec::new();
    for column in parts.iter().flat_map(|part| &part.columns) {
        match columns.iter_mut().find(|known| is_namesake(known, column)) {
            Some(known) if (known.parquet, &known.charset) != (column.parquet, &column.charset) => {
                (known.parquet, known.charset) = (Shape::String, None)
            }
            Some(_) => {}
            None => columns.push(column.clone()),
        }
    }
    columns
}

fn text_of<'c>(codec: &Codec, cell: &'c [u8]) -> Cow<'c, str> {
    if codec.shape == Shape::Binary {
        format!("0x{}", hex::encode(codec.content(cell))).into()
    } else {
        codec.text(cell)
    }
}

/// MySQL's floats travel with more digits than they have.
fn readable<'t>(column: &StoredColumn, text: Cow<'t, str>) -> Cow<'t, str> {
    match (column.parquet == Shape::Double)
        .then(|| text.parse::<f64>().ok())
        .flatten()
        .filter(|number| number.is_finite())
    {
        Some(number) if column.declared.starts_with("float") && f64::from(number as f32) == number => {
            format!("{:?}", number as f32).into()
        }
        Some(number) => format!("{number:?}").into(),
        None => text,
    }
}

impl Exporter {
    /// `parts` are the sets of columns that the rows come in, the latest first.
    pub fn csv(parts: &[StoredTable], spelling: Spelling, out: Out) -> Result<Self> {
        let (columns, mut writer) = (all_columns(parts), csv::Writer::from_writer(out));
        writer.write_record(columns.iter().map(|column| for_spreadsheet(&column.name).into_owned()))?;
        Ok(Self { columns, spelling, body: Body::Csv(writer.into()) })
    }

    pub fn sql(dialect: Arc<dyn Dialect>, spelling: Spelling, mut out: Out) -> Result<Self> {
        writeln!(out, "{}", dialect.script_settings())?;
        Ok(Self { columns: Vec::new(), spelling, body: Body::Sql(out, dialect) })
    }

    pub fn parquet(parts: &[StoredTable], spelling: Spelling, out: Out) -> Result<Self> {
        let whole = StoredTable { columns: all_columns(parts), ..parts[0].clone() };
        let writer = TableWriter::new(&whole, spelling, false, true)?;
        Ok(Self { columns: whole.columns, spelling, body: Body::Parquet(out, writer.into(), Vec::new(), 0) })
    }

    /// `rows` have the columns of `part`. SQL inserts them into `table`, whose types spell the values.
    pub fn write(&mut self, part: &StoredTable, table: Option<&Table>, rows: &[&Row]) -> Result<()> {
        let source = |column: &StoredColumn| {
            let place = part.columns.iter().position(|own| is_namesake(own, column))?;
            let own = &part.columns[place];
            Some((
                place,
                Codec::new(own, self.spelling),
                (own.parquet, &own.charset) == (column.parquet, &column.charset),
            ))
        };
        let sources = Vec::from_iter(self.columns.iter().map(source));
        rows.iter().try_for_each(|row| part.check_travels(row))?;
        match &mut self.body {
            Body::Csv(writer) => {
                for cells in rows.iter().map(|row| Vec::from_iter(row.cells())) {
                    for source in &sources {
                        let text = source.as_ref().and_then(|(place, codec, _)| {
                            Some(readable(&part.columns[*place], text_of(codec, cells[*place]?)))
                        });
                        writer.write_field(&*for_spreadsheet(&text.unwrap_or_default()))?;
                    }
                    writer.write_record(None::<&[u8]>)?;
                }
            }
            Body::Sql(out, dialect) => {
                let Some(table) = table else { return Ok(()) };
                let mut layout = part.layout(table, &[], None)?;
                // A column that the table has lost since is still wanted.
                for (field, stored) in layout.fields.iter_mut().zip(&part.columns).filter(|(field, _)| field.absent) {
                    field.absent = false;
                    field.column.kind = if stored.parquet == Shape::Binary { Kind::Binary } else { Kind::Text };
                    field.column.charset.clone_from(&stored.charset);
                }
                for rows in rows.chunks(ROWS_IN_A_STATEMENT) {
                    dialect.inserts(&layout, rows)?.iter().try_for_each(|statement| writeln!(out, "{statement};"))?;
                }
            }
            Body::Parquet(out, writer, waiting, bytes) => {
                for cells in rows.iter().map(|row| Vec::from_iter(row.cells())) {
                    let mut row = Row::default();
                    for source in &sources {
                        match source
                            .as_ref()
                            .and_then(|(place, codec, is_alike)| Some((cells[*place]?, codec, *is_alike)))
                        {
                            Some((cell, codec, false)) if self.spelling != Spelling::Sqlite => {
                                row.push(Some(text_of(codec, cell).as_bytes()))
                            }
                            other => row.push(other.map(|(cell, ..)| cell)),
                        }
                    }
                    *bytes += row.bytes().len() + size_of::<(u64, Row)>();
                    waiting.push((0, row));
                }
                if *bytes > ROW_GROUP_BYTES {
                    writer.write(&std::mem::take(waiting))?;
                    *bytes = 0;
                    out.write_all(&writer.take_written())?;
                }
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        match self.body {
            Body::Csv(mut writer) => writer.flush()?,
            Body::Sql(mut out, _) => out.flush()?,
            Body::Parquet(mut out, mut writer, waiting, _) => {
                if !waiting.is_empty() {
                    writer.write(&waiting)?;
                }
                out.write_all(&writer.finish()?)?;
                out.flush()?;
            }
        }
        Ok(())
    }
}
