//! The Parquet type of a column, and its values to and from that type.
//!
//! Nothing here needs to be exact. The writer turns each value back, and keeps the original wherever that differs.

use std::borrow::Cow;
use std::fmt::{Display, LowerExp};
use std::io::Write;

use jiff::SignedDuration;
use jiff::civil::{self, Date, DateTime, Time};
use serde::{Deserialize, Serialize};

use super::charset::Charset;
use crate::db::{Attribute, Column, Dialect, Kind, Label, renamings};

const EPOCH: DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);
const DAY_MICROSECONDS: i64 = 86_400_000_000;
/// Readers take a wider decimal for a float, or refuse it.
const MOST_DIGITS: u8 = 38;
pub const MOST_DIGITS_IN_64_BITS: u8 = 18;

/// Whose spelling of values the rows have.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Spelling {
    Mysql,
    Postgres,
    Sqlite,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    Boolean,
    Int64,
    Uint64,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Float,
    Double,
    Date,
    Timestamp,
    TimestampUtc,
    /// Only in files of format 1.
    Time,
    String,
    Binary,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Value<'a> {
    Boolean(bool),
    Float(f32),
    Int32(i32),
    Int64(i64),
    Double(f64),
    Bytes(Cow<'a, [u8]>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredColumn {
    pub name: String,
    pub declared: String,
    pub parquet: Shape,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub charset: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collation: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub generated: bool,
    /// Stays the same through a rename, where the server numbers its columns for good.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub number: Option<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attributes: Vec<Attribute>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<Label>,
}

/// The numbers in a type's brackets, as in `decimal(12,4)`.
fn sizes(declared: &str) -> Vec<u8> {
    let inner = declared.split(['(', ')']).nth(1).unwrap_or_default();
    inner.split(',').map(|size| size.trim().parse().ok()).collect::<Option<_>>().unwrap_or_default()
}

impl Shape {
    fn of(column: &Column) -> Self {
        let declared = column.declared.to_lowercase();
        let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
        match column.kind {
            Kind::Integer if column.room[0] > 2f64.powi(63) => Self::Uint64,
            Kind::Integer => Self::Int64,
            Kind::Decimal => match sizes(&declared)[..] {
                [precision @ 1..=MOST_DIGITS, scale] if scale <= precision => Self::Decimal { precision, scale },
                _ => Self::String,
            },
            Kind::Text if declared == "boolean" => Self::Boolean,
            Kind::Float if declared == "real" => Self::Float,
            Kind::Float => Self::Double,
            Kind::Date if declared == "date" => Self::Date,
            Kind::Date => Self::Timestamp,
            Kind::Timestamp => Self::TimestampUtc,
            // Spark before 4.1 refuses a file that has a TIME.
            Kind::Time => Self::String,
            Kind::Binary => Self::Binary,
            Kind::Dynamic if has(&["int", "bool"]) => Self::Int64,
            Kind::Dynamic if has(&["blob"]) => Self::Binary,
            Kind::Dynamic if has(&["real", "floa", "doub", "dec", "num"]) => Self::Double,
            _ if Charset::named(column.charset.as_deref()).is_none() => Self::Binary,
            _ => Self::String,
        }
    }
}

impl StoredColumn {
    pub fn of(column: &Column) -> Self {
        Self {
            name: column.name.clone(),
            declared: column.declared.clone(),
            parquet: Shape::of(column),
            charset: column.charset.clone(),
            collation: column.collation.clone(),
            generated: column.generated,
            number: column.number,
            attributes: column.attributes.clone(),
            labels: column.labels.clone(),
        }
    }

    /// Why its values would mean something else in `now`, the same column as it is today. `between` are its labels in later files.
    pub fn misreading(&self, dialect: &dyn Dialect, between: &[&Label], now: &Column) -> Option<String> {
        let name = &self.name;
        if let Some(attribute) = now.lost_attribute(&self.attributes) {
            return Some(format!("the type of {name} has lost its attribute {attribute}, so its values would shift"));
        }
        if let Some(renaming) = renamings(&self.labels, between, &now.labels).iter().find(|one| one.is_reused) {
            return Some(format!("in {name}, {renaming}, and its old name would be taken for something else"));
        }
        let was_choice = self.declared.starts_with("enum(") || self.declared.starts_with("set(");
        let harm = match (self.parquet, now.kind) {
            (Shape::Int64 | Shape::Uint64, Kind::Choice) => "a number could be taken for a label",
            (_, Kind::Integer) if was_choice => "a label could be taken for its number",
            (Shape::Date | Shape::Timestamp, Kind::Timestamp) | (Shape::TimestampUtc, Kind::Date) => {
                "its times would shift"
            }
            _ if dialect.converts_otherwise(&self.declared, now) => {
                "its values would differ from those of the rows that stayed"
            }
            _ => return None,
        };
        Some(format!("{name} is {} in the archive and {} in the source, so {harm}", self.declared, now.declared))
    }

    /// How many digits its type has after the point.
    pub fn decimals(&self) -> usize {
        sizes(&self.declared).last().map_or(0, |size| usize::from(*size))
    }
}

fn number(digits: &[u8]) -> Option<i64> {
    let add = |sum: i64, digit: &u8| digit.is_ascii_digit().then(|| sum * 10 + i64::from(digit - b'0'));
    digits.iter().try_fold(0, add)
}

/// `HH:MM:SS` with any fraction, as microseconds since midnight.
fn clock(text: &[u8]) -> Option<i64> {
    let [hour, minute, second] = [0, 3, 6].map(|at| number(text.get(at..at + 2)?));
    let fraction = text.get(9..text.len().min(15)).unwrap_or_default();
    let time = Time::new(hour? as i8, minute? as i8, second? as i8, 0).ok()?;
    if text[2] != b':' {
        return None;
    }
    let seconds = time.duration_since(Time::midnight()).as_secs();
    Some(seconds * 1_000_000 + number(fraction)? * 10i64.pow(6 - fraction.len() as u32))
}

/// `YYYY-MM-DD` with any time of day, as microseconds since 1970.
fn calendar(text: &[u8]) -> Option<i64> {
    let [year, month, day] = [0..4, 5..7, 8..10].map(|range| number(text.get(range)?));
    let date = Date::new(year? as i16, month? as i8, day? as i8).ok()?;
    if text.ends_with(b"BC") {
        return None;
    }
    let time = text.get(11..).map_or(Some(0), clock)?;
    Some(date.duration_since(EPOCH.date()).as_secs() * 1_000_000 + time)
}

fn unscaled(text: &str, precision: u8, scale: u8) -> Option<i128> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let number: i128 = format!("{whole}{fraction:0<width$}", width = usize::from(scale)).parse().ok()?;
    (fraction.len() <= usize::from(scale) && number.unsigned_abs() < 10u128.pow(precision.into())).then_some(number)
}

fn write_fraction(out: &mut Vec<u8>, fraction: u128, digits: usize) {
    if fraction > 0 {
        let _ = write!(out, ".{fraction:0digits$}");
        while out.pop_if(|last| *last == b'0').is_some() {}
    }
}

fn write_clock(out: &mut Vec<u8>, microseconds: i64) {
    let seconds = microseconds / 1_000_000;
    let _ = write!(out, "{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    write_fraction(out, (microseconds % 1_000_000) as u128, 6);
}

fn write_calendar(out: &mut Vec<u8>, microseconds: i64, shows_midnight: bool) {
    let Ok(moment) = EPOCH.checked_add(SignedDuration::from_micros(microseconds)) else { return };
    let _ = write!(out, "{:04}-{:02}-{:02}", moment.year(), moment.month(), moment.day());
    if shows_midnight || microseconds % DAY_MICROSECONDS != 0 {
        out.push(b' ');
        write_clock(out, microseconds.rem_euclid(DAY_MICROSECONDS));
    }
}

/// A number with more than `digits` before its point, or four zeros after it, gets an exponent.
fn write_as_postgres(out: &mut Vec<u8>, number: impl Display + LowerExp, digits: u32) {
    let scientific = format!("{number:e}");
    let _ = match scientific.split_once('e').and_then(|(mantissa, power)| Some((mantissa, power.parse::<i32>().ok()?)))
    {
        Some((mantissa, power)) if !(-4..digits as i32).contains(&power) => write!(out, "{mantissa}e{power:+03}"),
        Some(_) => write!(out, "{number}"),
        None => write!(out, "{}", scientific.replace("inf", "Infinity")),
    };
}

/// One column's values, between a row's cells and Parquet.
#[derive(Debug, Clone, Copy)]
pub struct Codec {
    pub shape: Shape,
    spelling: Spelling,
    charset: Charset,
}

impl Codec {
    pub fn new(column: &StoredColumn, spelling: Spelling) -> Self {
        let charset = Charset::named(column.charset.as_deref()).unwrap_or(Charset::Utf8);
        Self { shape: column.parquet, spelling, charset }
    }

    /// A cell without SQLite's type tag.
    pub fn content<'a>(&self, cell: &'a [u8]) -> &'a [u8] {
        match cell {
            [b'r' | b't' | b'b', content @ ..] if self.spelling == Spelling::Sqlite => content,
            _ => cell,
        }
    }

    pub fn text<'a>(&self, cell: &'a [u8]) -> Cow<'a, str> {
        self.charset.to_utf8(self.content(cell))
    }

    /// The nearest value that the type has, if any.
    pub fn encode<'a>(&self, cell: &'a [u8]) -> Option<Value<'a>> {
        let content = self.content(cell);
        let text = || str::from_utf8(content).ok();
        Some(match self.shape {
            Shape::Int64 => Value::Int64(text()?.parse().ok()?),
            Shape::Uint64 => Value::Int64(text()?.parse::<u64>().ok()?.cast_signed()),
            Shape::Decimal { precision, scale } => match unscaled(text()?, precision, scale)? {
                number if precision <= MOST_DIGITS_IN_64_BITS => Value::Int64(number as i64),
                number => Value::Bytes(number.to_be_bytes().to_vec().into()),
            },
            Shape::Boolean => Value::Boolean(content == b"t"),
            Shape::Float => Value::Float(text()?.parse().ok()?),
            Shape::Double => Value::Double(text()?.parse().ok()?),
            Shape::Date => Value::Int32(calendar(content)?.div_euclid(DAY_MICROSECONDS) as i32),
            Shape::Timestamp | Shape::TimestampUtc => Value::Int64(calendar(content)?),
            Shape::Time => Value::Int64(clock(content)?),
            Shape::String => Value::Bytes(match self.text(cell) {
                Cow::Borrowed(text) => text.as_bytes().into(),
                Cow::Owned(text) => text.into_bytes().into(),
            }),
            Shape::Binary => Value::Bytes(content.into()),
        })
    }

    fn write_decimal(out: &mut Vec<u8>, number: i128, scale: u8) {
        let size = number.unsigned_abs();
        let unit = 10u128.pow(scale.min(MOST_DIGITS).into());
        let _ = write!(out, "{}{}", if number < 0 { "-" } else { "" }, size / unit);
        write_fraction(out, size % unit, scale.into());
    }

    /// Replaces `out` with the cell that `value` stands for.
    pub fn decode(&self, value: &Value<'_>, out: &mut Vec<u8>) {
        out.clear();
        let (tagged, is_postgres) = (self.spelling == Spelling::Sqlite, self.spelling == Spelling::Postgres);
        match (self.shape, value) {
            (Shape::Decimal { scale, .. }, Value::Int64(number)) => Self::write_decimal(out, (*number).into(), scale),
            (Shape::Decimal { scale, .. }, Value::Bytes(bytes)) => {
                Self::write_decimal(out, bytes.as_ref().try_into().map_or(0, i128::from_be_bytes), scale)
            }
            (Shape::Uint64, Value::Int64(number)) => drop(write!(out, "{}", number.cast_unsigned())),
            (Shape::Timestamp | Shape::TimestampUtc, Value::Int64(microseconds)) => {
                write_calendar(out, *microseconds, is_postgres)
            }
            (Shape::Time, Value::Int64(microseconds)) => write_clock(out, *microseconds),
            (_, Value::Int64(number)) => drop(write!(out, "{number}")),
            (_, Value::Int32(days)) => write_calendar(out, i64::from(*days).saturating_mul(DAY_MICROSECONDS), false),
            (_, Value::Boolean(is_true)) => out.push(if *is_true { b't' } else { b'f' }),
            (_, Value::Float(number)) => write_as_postgres(out, number, f32::DIGITS),
            (_, Value::Double(number)) if is_postgres => write_as_postgres(out, number, f64::DIGITS),
            (_, Value::Double(number)) if tagged => drop(write!(out, "r{number:?}")),
            (_, Value::Double(number)) => drop(write!(out, "{number:e}")),
            (Shape::String, Value::Bytes(text)) => {
                out.extend(tagged.then_some(b't'));
                self.charset.append(text, out);
            }
            (_, Value::Bytes(bytes)) => {
                out.extend(tagged.then_some(b'b'));
                out.extend_from_slice(bytes);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn turned_back(shape: Shape, cell: &str) -> Option<String> {
        let (codec, mut out) = (Codec { shape, spelling: Spelling::Mysql, charset: Charset::Utf8 }, Vec::new());
        codec.decode(&codec.encode(cell.as_bytes())?, &mut out);
        Some(String::from_utf8(out).unwrap())
    }

    #[test]
    fn ordinary_values_need_no_exact_copy_and_odd_ones_have_no_stand_in() {
        let [narrow, wide] = [12, 38].map(|precision| Shape::Decimal { precision, scale: 4 });
        for (shape, ordinary, odd) in [
            (Shape::Uint64, &["0", "18446744073709551615"][..], &["-1"][..]),
            (narrow, &["0", "-0.05", "10", "99999999.9999"], &["100000000", "0.00001"]),
            (wide, &["-9999999999999999999999999999999999.9999"], &["NaN"]),
            (Shape::Date, &["0000-01-01", "1969-12-31", "9999-12-31"], &["0000-00-00", "2021-02-30"]),
            (Shape::Timestamp, &["1969-12-31 23:59:59.00001", "2020-01-01"], &["2020-00-15 10:00:00"]),
            (Shape::Time, &["00:00:00", "23:59:59.999999"], &["24:00:00", "-01:00:00", "100:00:00"]),
        ] {
            ordinary.iter().for_each(|cell| assert_eq!(turned_back(shape, cell).as_deref(), Some(*cell)));
            odd.iter().for_each(|cell| assert_eq!(turned_back(shape, cell), None, "{cell}"));
        }
    }
}
