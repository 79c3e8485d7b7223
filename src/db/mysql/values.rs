//! Values between the server's text and a form that no zone, mode or column width changes.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use super::types::{PRINTED_TYPES, base_type, labels};
use crate::db::{Field, Kind, Row, UNCONVERTIBLE, UNPRINTABLE};

/// Strict, yet open to id 0 and to every odd date that an old table may hold.
pub const OWN_SQL_MODE: &str = "STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES,NO_ENGINE_SUBSTITUTION";
pub const ZERO_DATE: &str = "0000-00-00";

/// A bare literal has no type of its own, and would take that of whatever the filter compares it with.
pub fn typed(field: &Field, cell: Option<&[u8]>) -> String {
    let column = &field.column;
    let mut literal = String::new();
    match cell {
        Some(value) => write_literal(&mut literal, field, value),
        None => literal.push_str("NULL"),
    }
    let digits = column.room[1];
    let cast = match (column.kind, base_type(column)) {
        (Kind::Integer, "bit") => "UNSIGNED".to_owned(),
        (Kind::Integer, _) if column.declared.contains("unsigned") => "UNSIGNED".to_owned(),
        (Kind::Integer, _) => "SIGNED".to_owned(),
        (Kind::Decimal, _) => column.declared.split(' ').next().unwrap_or_default().to_owned(),
        (Kind::Date, "date") => "DATE".to_owned(),
        (Kind::Date, _) => format!("DATETIME({digits})"),
        (Kind::Timestamp, _) => {
            // The session's zone is the client's.
            literal = cell.and_then(unix_of).map_or(literal, |unix| format!("FROM_UNIXTIME({unix})"));
            format!("DATETIME({digits})")
        }
        (Kind::Time, _) => format!("TIME({digits})"),
        (Kind::Binary, "binary") => column.declared.clone(),
        (Kind::Json, _) => "JSON".to_owned(),
        (Kind::Text, printed) if PRINTED_TYPES.contains(&printed) => printed.to_owned(),
        (Kind::Float | Kind::Binary | Kind::Dynamic, _) => return literal,
        (Kind::Text | Kind::Choice, _) => {
            let spelled = |name: &Option<String>| name.as_deref().unwrap_or("binary").replace("utf8mb3", "utf8");
            let charset = spelled(&column.charset);
            return format!("CONVERT({literal} USING {charset}) COLLATE `{}`", spelled(&column.collation));
        }
    };
    format!("CAST({literal} AS {cast})")
}

pub fn read(column: &str, field: &Field) -> String {
    match (field.column.kind, &field.travels_in, &field.column.charset) {
        // FLOAT prints only six digits. Widening it to DOUBLE is exact.
        (Kind::Float, ..) => format!("{column} * 1e0"),
        // This reads the stored instant, where the local time would be ambiguous for an hour each autumn.
        (Kind::Timestamp, ..) => format!("IF({column} IS NULL, NULL, IFNULL(UNIX_TIMESTAMP({column}), 0))"),
        (Kind::Integer | Kind::Decimal, ..)
            if field.column.declared.contains("zerofill")
                || matches!(base_type(&field.column), "bit" | "year" | "enum" | "set") =>
        {
            format!("CAST({column} + 0 AS {})", if field.column.kind == Kind::Decimal { "CHAR" } else { "UNSIGNED" })
        }
        (_, Some(wanted), Some(own)) => {
            let converted = format!("CONVERT({column} USING {})", spelled(wanted));
            let back = format!("CONVERT({converted} USING {})", spelled(own));
            // On MariaDB a CAST of more than max_allowed_packet gives NULL.
            let [stored, converted, back] =
                [column, &converted, &back].map(|text| format!("CONVERT({text} USING binary)"));
            format!("IF({column} IS NULL OR {back} = {stored}, {converted}, X'{}')", hex::encode(UNCONVERTIBLE))
        }
        // The value that a lenient mode stores for a wrong one reads as '', and would come back as that label.
        (Kind::Choice, ..) if base_type(&field.column) == "enum" && labels(&field.column).contains(&"") => {
            format!("IF({column} + 0 = 0, X'{}', CAST({column} AS BINARY))", hex::encode(UNCONVERTIBLE))
        }
        // The text of a SET does not show its empty member.
        (Kind::Choice, ..) if let Some(bit) = labels(&field.column).iter().position(|label| label.is_empty()) => {
            format!("IF({column} & {} <> 0, X'{}', CAST({column} AS BINARY))", 1_u64 << bit, hex::encode(UNCONVERTIBLE))
        }
        _ => column.to_owned(),
    }
}

/// Every server knows the three-byte set by its older name too.
fn spelled(charset: &str) -> &str {
    if charset == "utf8mb3" { "utf8" } else { charset }
}

fn without_trailing_zeros(text: &[u8]) -> &[u8] {
    if !text.contains(&b'.') {
        return text;
    }
    let end = text.iter().rposition(|byte| *byte != b'0').map_or(0, |last| last + 1);
    text[..end].strip_suffix(b".").unwrap_or(&text[..end])
}

fn shortest_date(text: &[u8]) -> &[u8] {
    let text = without_trailing_zeros(text);
    text.strip_suffix(b" 00:00:00").unwrap_or(text)
}

/// Unix time, with its fraction, as the date and time in UTC.
pub fn utc_of(unix: &str) -> Option<String> {
    let (seconds, fraction) = unix.split_once('.').unwrap_or((unix, "0"));
    if unix.bytes().all(|byte| matches!(byte, b'0' | b'.')) {
        return Some(ZERO_DATE.to_owned());
    }
    Some(format!("{}.{fraction}", Timestamp::from_second(seconds.parse().ok()?).ok()?.strftime("%Y-%m-%d %H:%M:%S")))
}

/// The reverse of [`utc_of`]; `None` for the zero date.
pub fn unix_of(utc: &[u8]) -> Option<String> {
    let instant = TimeZone::UTC.to_timestamp(str::from_utf8(utc).ok()?.parse::<DateTime>().ok()?).ok()?;
    Some(format!("{}.{:06}", instant.as_second(), instant.subsec_microsecond()))
}

pub fn decode(field: &Field, cell: &[u8], row: &mut Row) {
    let text = || str::from_utf8(cell).ok();
    match field.column.kind {
        Kind::Decimal | Kind::Time => row.push(Some(without_trailing_zeros(cell))),
        Kind::Date => row.push(Some(shortest_date(cell))),
        Kind::Timestamp => {
            row.push(Some(text().and_then(utc_of).as_ref().map_or(cell, |utc| shortest_date(utc.as_bytes()))))
        }
        // Servers agree on a double's digits, and not on when to use an exponent.
        Kind::Float => row.push(Some(
            text()
                .and_then(|text| text.parse::<f64>().ok())
                .map(|number| format!("{number:e}"))
                .as_ref()
                .map_or(cell, String::as_bytes),
        )),
        // No document is empty. MySQL prints one so, with a mere warning, if it is longer than max_allowed_packet.
        Kind::Json if cell.is_empty() => row.push(Some(UNPRINTABLE)),
        _ => row.push(Some(cell)),
    }
}

fn travelling_charset(field: &Field) -> Option<&str> {
    field.travels_in.as_deref().or(field.column.charset.as_deref()).map(spelled)
}

/// Appends a literal that means the same in every SQL mode. Hexadecimal stands in wherever a backslash would be needed.
pub fn write_literal(out: &mut String, field: &Field, value: &[u8]) {
    match exact_document(field, value) {
        Some(built) => out.push_str(&built),
        None => write_as_it_is(out, field, value),
    }
}

/// An expression for a JSON value that would change if it were sent as text.
pub fn exact_document(field: &Field, value: &[u8]) -> Option<String> {
    let quoted = |text: &str| {
        let mut out = String::new();
        write_as_it_is(&mut out, field, text.as_bytes());
        out
    };
    (field.column.kind == Kind::Json).then(|| super::documents::exactly(value, quoted)).flatten()
}

fn write_as_it_is(out: &mut String, field: &Field, value: &[u8]) {
    let plain = || if memchr::memchr2(b'\\', 0, value).is_none() { str::from_utf8(value).ok() } else { None };
    let is_numeric = || !value.is_empty() && value.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'-' | b'.' | b'e'));
    match (field.column.kind, travelling_charset(field)) {
        (Kind::Integer | Kind::Decimal | Kind::Float, _) if is_numeric() => {
            out.push_str(str::from_utf8(value).unwrap_or_default())
        }
        (Kind::Binary, _) => write_hex(out, "", value),
        (_, charset) => match charset.is_none_or(|charset| charset.starts_with("utf8")).then(plain).flatten() {
            Some(text) => write_quoted(out, text),
            None => write_hex(out, &charset.map(|charset| format!("_{charset} ")).unwrap_or_default(), value),
        },
    }
}

pub fn write_quoted(out: &mut String, text: &str) {
    out.push('\'');
    if text.contains('\'') {
        out.push_str(&text.replace('\'', "''"))
    } else {
        out.push_str(text)
    }
    out.push('\'');
}

pub fn write_hex(out: &mut String, introducer: &str, value: &[u8]) {
    out.extend([introducer, "X'", &hex::encode(value), "'"]);
}

/// Reads a value that was put together, as bytes, in a user variable.
pub fn from_variable(variable: &str, field: &Field) -> String {
    travelling_charset(field).map_or(variable.to_owned(), |charset| format!("CONVERT({variable} USING {charset})"))
}
