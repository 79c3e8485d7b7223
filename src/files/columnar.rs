//! One table's rows as a Parquet file in memory.
//!
//! After the table's own columns comes [`EXACT`], and in a child table's file [`FAMILY`].

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical, ZstdLevel};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::{ByteArray, DataType};
use parquet::file::properties::WriterProperties;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::types::Type;
use serde::{Deserialize, Serialize};

use super::{Codec, MOST_DIGITS_IN_64_BITS, Shape, Spelling, StoredTable, Value};
use crate::db::Row;

/// NULL, or a JSON object with each of the row's values that its column's type cannot hold exactly.
const EXACT: &str = "_stowdeck_exact";
/// The ordinal, from 0, of the family's root row in the root table's file.
const FAMILY: &str = "_stowdeck_family";

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Exact {
    Text(String),
    Bytes { hex: String },
}

impl Exact {
    fn of(cell: &[u8]) -> Self {
        str::from_utf8(cell).map_or_else(|_| Self::Bytes { hex: hex::encode(cell) }, |text| Self::Text(text.to_owned()))
    }

    fn into_cell(self) -> Result<Vec<u8>> {
        match self {
            Self::Text(text) => Ok(text.into_bytes()),
            Self::Bytes { hex } => Ok(hex::decode(hex)?),
        }
    }
}

fn field(name: &str, shape: Shape) -> Result<Arc<Type>> {
    let of = |physical, logical| Type::primitive_type_builder(name, physical).with_logical_type(logical);
    let builder = match shape {
        Shape::Boolean => of(Physical::BOOLEAN, None),
        Shape::Float => of(Physical::FLOAT, None),
        Shape::Int64 => of(Physical::INT64, None),
        Shape::Uint64 => of(Physical::INT64, Some(LogicalType::integer(64, false))),
        Shape::Decimal { precision, scale } => {
            let logical = Some(LogicalType::decimal(scale.into(), precision.into()));
            let builder = match precision {
                ..=MOST_DIGITS_IN_64_BITS => of(Physical::INT64, logical),
                _ => of(Physical::FIXED_LEN_BYTE_ARRAY, logical).with_length(16),
            };
            builder.with_precision(precision.into()).with_scale(scale.into())
        }
        Shape::Double => of(Physical::DOUBLE, None),
        Shape::Date => of(Physical::INT32, Some(LogicalType::Date)),
        Shape::Timestamp => of(Physical::INT64, Some(LogicalType::timestamp(false, TimeUnit::MICROS))),
        Shape::TimestampUtc => of(Physical::INT64, Some(LogicalType::timestamp(true, TimeUnit::MICROS))),
        Shape::Time => of(Physical::INT64, Some(LogicalType::time(false, TimeUnit::MICROS))),
        Shape::String => of(Physical::BYTE_ARRAY, Some(LogicalType::String)),
        Shape::Binary => of(Physical::BYTE_ARRAY, None),
    };
    Ok(Arc::new(builder.with_repetition(Repetition::OPTIONAL).build()?))
}

/// One column of one row group, on its way out.
#[derive(Default)]
struct Outgoing {
    /// 1 for a value and 0 for a NULL.
    levels: Vec<i16>,
    booleans: Vec<bool>,
    floats: Vec<f32>,
    int32: Vec<i32>,
    int64: Vec<i64>,
    doubles: Vec<f64>,
    bytes: Vec<u8>,
    ranges: Vec<std::ops::Range<usize>>,
}

impl Outgoing {
    fn push(&mut self, value: Option<Value<'_>>) {
        self.levels.push(value.is_some().into());
        match value {
            Some(Value::Boolean(is_true)) => self.booleans.push(is_true),
            Some(Value::Float(number)) => self.floats.push(number),
            Some(Value::Int32(number)) => self.int32.push(number),
            Some(Value::Int64(number)) => self.int64.push(number),
            Some(Value::Double(number)) => self.doubles.push(number),
            Some(Value::Bytes(bytes)) => {
                self.ranges.push(self.bytes.len()..self.bytes.len() + bytes.len());
                self.bytes.extend_from_slice(&bytes);
            }
            None => {}
        }
    }

    fn write(self, group: &mut SerializedRowGroupWriter<'_, Vec<u8>>) -> Result<()> {
        let mut column = group.next_column()?.context("the file has fewer columns than the rows")?;
        let levels = Some(&self.levels[..]);
        let all = Bytes::from(self.bytes);
        let arrays = self.ranges.into_iter().map(|range| ByteArray::from(all.slice(range)));
        match column.untyped() {
            ColumnWriter::BoolColumnWriter(writer) => writer.write_batch(&self.booleans, levels, None),
            ColumnWriter::FloatColumnWriter(writer) => writer.write_batch(&self.floats, levels, None),
            ColumnWriter::Int32ColumnWriter(writer) => writer.write_batch(&self.int32, levels, None),
            ColumnWriter::Int64ColumnWriter(writer) => writer.write_batch(&self.int64, levels, None),
            ColumnWriter::DoubleColumnWriter(writer) => writer.write_batch(&self.doubles, levels, None),
            ColumnWriter::ByteArrayColumnWriter(writer) => writer.write_batch(&Vec::from_iter(arrays), levels, None),
            ColumnWriter::FixedLenByteArrayColumnWriter(writer) => {
                writer.write_batch(&Vec::from_iter(arrays.map(Into::into)), levels, None)
            }
            _ => bail!("a column has a type that stowdeck does not write"),
        }?;
        Ok(column.close()?)
    }
}

fn codecs(table: &StoredTable, spelling: Spelling) -> Vec<(String, Codec)> {
    table.columns.iter().map(|column| (column.name.clone(), Codec::new(column, spelling))).collect()
}

pub struct TableWriter {
    file: SerializedFileWriter<Vec<u8>>,
    columns: Vec<(String, Codec)>,
    is_child: bool,
}

impl TableWriter {
    /// A file that is `kept` is worth compressing harder.
    pub fn new(table: &StoredTable, spelling: Spelling, is_child: bool, kept: bool) -> Result<Self> {
        let own = table.columns.iter().map(|column| (column.name.as_str(), column.parquet));
        let fields = own.chain([(EXACT, Shape::String)]).chain(is_child.then_some((FAMILY, Shape::Int64)));
        let fields = fields.map(|(name, shape)| field(name, shape)).collect::<Result<_>>()?;
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::try_new(if kept { 3 } else { 1 })?))
            .set_dictionary_enabled(false)
            .set_created_by(concat!("stowdeck version ", env!("CARGO_PKG_VERSION")).to_owned());
        let schema = Arc::new(Type::group_type_builder("schema").with_fields(fields).build()?);
        let file = SerializedFileWriter::new(Vec::new(), schema, Arc::new(properties.build()))?;
        Ok(Self { file, columns: codecs(table, spelling), is_child })
    }

    /// Writes rows, each with its family's place, as one row group.
    pub fn write(&mut self, rows: &[(u64, Row)]) -> Result<()> {
        let mut group = self.file.next_row_group()?;
        let mut cells: Vec<_> = rows.iter().map(|(_, row)| row.cells()).collect();
        let (mut exact, mut back) = (BTreeMap::<usize, BTreeMap<&str, Exact>>::new(), Vec::new());
        for (name, codec) in &self.columns {
            let mut column = Outgoing::default();
            for (ordinal, cell) in cells.iter_mut().map(|cells| cells.next().flatten()).enumerate() {
                let value = cell.and_then(|cell| codec.encode(cell));
                value.iter().for_each(|value| codec.decode(value, &mut back));
                if let Some(cell) = cell.filter(|cell| value.is_none() || *cell != back) {
                    exact.entry(ordinal).or_default().insert(name, Exact::of(cell));
                }
                column.push(value);
            }
            column.write(&mut group)?;
        }
        let mut column = Outgoing::default();
        for ordinal in 0..rows.len() {
            column.push(exact.get(&ordinal).map(serde_json::to_vec).transpose()?.map(|json| Value::Bytes(json.into())));
        }
        column.write(&mut group)?;
        if self.is_child {
            let mut column = Outgoing::default();
            rows.iter().for_each(|(family, _)| column.push(Some(Value::Int64(family.cast_signed()))));
            column.write(&mut group)?;
        }
        Ok(group.close().map(drop)?)
    }

    /// The start of the file, which `finish` then leaves out.
    pub fn take_written(&mut self) -> Vec<u8> {
        std::mem::take(self.file.inner_mut())
    }

    pub fn finish(self) -> Result<Bytes> {
        Ok(self.file.into_inner()?.into())
    }
}

/// Gives each of a column's `rows` values to `each`, with its ordinal.
fn visit(column: ColumnReader, rows: usize, each: impl FnMut(usize, Option<Value<'_>>) -> Result<()>) -> Result<()> {
    fn typed<T: DataType>(
        mut reader: ColumnReaderImpl<T>,
        rows: usize,
        wrap: impl Fn(&T::T) -> Value<'_>,
        mut each: impl FnMut(usize, Option<Value<'_>>) -> Result<()>,
    ) -> Result<()> {
        let (mut levels, mut values) = (Vec::new(), Vec::new());
        reader.read_records(rows, Some(&mut levels), None, &mut values)?;
        ensure!(levels.len() == rows, "a column has {} values for {rows} rows", levels.len());
        let mut values = values.iter().map(wrap);
        (0..rows).try_for_each(|ordinal| each(ordinal, if levels[ordinal] > 0 { values.next() } else { None }))
    }
    match column {
        ColumnReader::BoolColumnReader(reader) => typed(reader, rows, |is_true| Value::Boolean(*is_true), each),
        ColumnReader::FloatColumnReader(reader) => typed(reader, rows, |number| Value::Float(*number), each),
        ColumnReader::Int32ColumnReader(reader) => typed(reader, rows, |number| Value::Int32(*number), each),
        ColumnReader::Int64ColumnReader(reader) => typed(reader, rows, |number| Value::Int64(*number), each),
        ColumnReader::DoubleColumnReader(reader) => typed(reader, rows, |number| Value::Double(*number), each),
        ColumnReader::ByteArrayColumnReader(reader) => {
            typed(reader, rows, |bytes| Value::Bytes(bytes.data().into()), each)
        }
        ColumnReader::FixedLenByteArrayColumnReader(reader) => {
            typed(reader, rows, |bytes| Value::Bytes(bytes.data().into()), each)
        }
        _ => bail!("a column has a type that stowdeck does not write"),
    }
}

/// Holds one row group at a time.
pub struct TableReader {
    file: SerializedFileReader<Bytes>,
    columns: Vec<(String, Codec)>,
    is_child: bool,
    next_group: usize,
    rows: std::vec::IntoIter<(u64, Row)>,
}

impl TableReader {
    pub fn new(content: Bytes, table: &StoredTable, spelling: Spelling, is_child: bool) -> Result<Self> {
        let file = SerializedFileReader::new(content)?;
        let found = file.metadata().file_metadata().schema_descr().num_columns();
        ensure!(found == table.columns.len() + 1 + usize::from(is_child), "its columns are not those in the manifest");
        Ok(Self { file, columns: codecs(table, spelling), is_child, next_group: 0, rows: Vec::new().into_iter() })
    }

    fn read_group(&self) -> Result<Vec<(u64, Row)>> {
        let group = self.file.get_row_group(self.next_group)?;
        let count = usize::try_from(group.metadata().num_rows())?;
        let width = group.metadata().total_byte_size() as usize / count.max(1) + 8 * self.columns.len();
        let mut rows: Vec<(u64, Row)> = (0..count).map(|_| (0, Row::with_capacity(width))).collect();
        let (mut exact, mut cell) = (BTreeMap::<usize, BTreeMap<String, Exact>>::new(), Vec::new());
        visit(group.get_column_reader(self.columns.len())?, count, |ordinal, value| {
            if let Some(Value::Bytes(json)) = value {
                exact.insert(ordinal, serde_json::from_slice(&json)?);
            }
            Ok(())
        })?;
        for (column, (name, codec)) in self.columns.iter().enumerate() {
            visit(group.get_column_reader(column)?, count, |ordinal, value| {
                match (exact.get_mut(&ordinal).and_then(|values| values.remove(name)), value) {
                    (Some(exact), _) => rows[ordinal].1.push(Some(&exact.into_cell()?)),
                    (None, Some(value)) => {
                        codec.decode(&value, &mut cell);
                        rows[ordinal].1.push(Some(&cell));
                    }
                    (None, None) => rows[ordinal].1.push(None),
                }
                Ok(())
            })?;
        }
        if self.is_child {
            visit(group.get_column_reader(self.columns.len() + 1)?, count, |ordinal, value| {
                let Some(Value::Int64(family)) = value else { bail!("a child row names no parent") };
                rows[ordinal].0 = family.cast_unsigned();
                Ok(())
            })?;
        }
        Ok(rows)
    }

    /// The next row, unless it is a child of a later family than `family`.
    pub fn next_up_to(&mut self, family: u64) -> Result<Option<Row>> {
        while self.rows.len() == 0 && self.next_group < self.file.num_row_groups() {
            self.rows = self.read_group()?.into_iter();
            self.next_group += 1;
        }
        let is_due = self.rows.as_slice().first().is_some_and(|(own, _)| *own <= family);
        Ok(if is_due { self.rows.next().map(|(_, row)| row) } else { None })
    }
}
