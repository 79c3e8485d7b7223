//! Values as text that no setting changes. Bytes travel raw, and an instant as its time in UTC.

use bytes::Bytes;

use super::types;
use crate::db::json::same_json;
use crate::db::{Column, Field, Kind, Layout, Row};

pub const OWN_ZONE: &str = "UTC";
pub const OWN_MONEY: &str = "C";
const COPY_PIECE_BYTES: usize = 64 << 10;

/// Reads the same whatever `standard_conforming_strings` is.
pub fn quoted(text: &str) -> String {
    let escapes = if text.contains('\\') { "E" } else { "" };
    format!("{escapes}'{}'", text.replace('\0', "").replace('\\', "\\\\").replace('\'', "''"))
}

pub fn decode(field: &Field, cell: &[u8], row: &mut Row) {
    match field.column.kind {
        Kind::Binary => {
            let bytes = cell.strip_prefix(b"\\x").and_then(|digits| hex::decode(digits).ok());
            row.push(Some(bytes.as_deref().unwrap_or(cell)));
        }
        // Where the type fixes the scale, the zeros that pad to it are not part of the value.
        Kind::Decimal if field.column.declared.contains('(') => row.push(Some(without_padding_zeros(cell))),
        _ => row.push(Some(cell)),
    }
}

fn without_padding_zeros(number: &[u8]) -> &[u8] {
    if !number.contains(&b'.') {
        return number;
    }
    let digits = &number[..number.iter().rposition(|digit| *digit != b'0').map_or(0, |last| last + 1)];
    digits.strip_suffix(b".").unwrap_or(digits)
}

/// Whether `read` is only how the column prints `written`, a value of a narrower type.
pub fn is_reprint(column: &Column, written: &[u8], read: &[u8]) -> bool {
    fn numbers(array: &[u8]) -> impl Iterator<Item = &[u8]> {
        array.split(|byte| b"{},".contains(byte)).map(without_padding_zeros)
    }
    let added = read.strip_prefix(written);
    match (types::base_type(column).as_str(), column.declared.ends_with("[]")) {
        ("character", false) => added.is_some_and(|added| added.iter().all(|byte| *byte == b' ')),
        ("timestamp without time zone", false) => added == Some(b" 00:00:00"),
        ("jsonb", false) => same_json(written, read),
        ("numeric", _) => numbers(written).eq(numbers(read)),
        _ => false,
    }
}

/// Passes on, in parts, the text that the field's type parses.
fn spell(field: &Field, value: &[u8], mut write: impl FnMut(&[u8])) {
    match field.column.kind {
        Kind::Binary => {
            write(b"\\x");
            write(hex::encode(value).as_bytes());
        }
        Kind::Timestamp if !value.ends_with(b"infinity") => {
            let (time, era) = value.split_at(value.strip_suffix(b" BC").unwrap_or(value).len());
            [time, b"+00", era].into_iter().for_each(write);
        }
        _ => write(value),
    }
}

pub fn literal(field: &Field, value: &[u8]) -> String {
    let mut text = Vec::with_capacity(value.len());
    spell(field, value, |part| text.extend(part));
    let text = String::from_utf8_lossy(&text);
    match field.column.kind {
        Kind::Integer if text.parse::<i64>().is_ok() => text.into_owned(),
        // Left untyped, it would be taken for an anonymous record or a bare OID.
        _ if !types::is_portable(&field.column) => format!("{}::{}", quoted(&text), field.column.declared),
        _ => quoted(&text),
    }
}

fn write_escaped(out: &mut Vec<u8>, mut text: &[u8]) {
    while let Some(at) = text.iter().position(|byte| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r')) {
        let letter = match text[at] {
            b'\t' => b't',
            b'\n' => b'n',
            b'\r' => b'r',
            backslash => backslash,
        };
        out.extend(&text[..at]);
        out.extend([b'\\', letter]);
        text = &text[at + 1..];
    }
    out.extend(text);
}

/// The rows in COPY's text format, a piece at a time, so that the server parses one while the next is made.
pub fn copy_data<'a>(layout: &'a Layout, rows: &'a [&Row]) -> impl Iterator<Item = Bytes> + Send + 'a {
    let mut rows = rows.iter();
    std::iter::from_fn(move || {
        let mut out = Vec::with_capacity(COPY_PIECE_BYTES + 4096);
        while out.len() < COPY_PIECE_BYTES
            && let Some(row) = rows.next()
        {
            if let Some(shard) = &layout.table.shard {
                write_escaped(&mut out, shard.as_bytes());
                out.push(b'\t');
            }
            for (field, cell) in layout.fields.iter().zip(row.cells()).filter(|(field, _)| field.is_written()) {
                match cell {
                    Some(value) => spell(field, value, |part| write_escaped(&mut out, part)),
                    None => out.extend(b"\\N"),
                }
                out.push(b'\t');
            }
            out.pop();
            out.push(b'\n');
        }
        (!out.is_empty()).then(|| out.into())
    })
}
