//! Rows as the lines that pt-archiver's `--file` writes and MySQL's LOAD DATA reads.

use std::borrow::Cow;

use anyhow::{Result, ensure};

use super::{Origin, Shape, Spelling, StoredColumn, StoredTable};
use crate::db::Row;
use crate::model::{FileFormat, backticked};

#[derive(Debug, Clone, Copy)]
pub struct TextForm {
    separator: u8,
    quoted: bool,
}

fn base_type(column: &StoredColumn) -> &str {
    column.declared.split(['(', ' ']).next().unwrap_or_default()
}

fn padded(text: &str, decimals: usize) -> String {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if decimals == 0 { text.to_owned() } else { format!("{whole}.{fraction:0<decimals$}") }
}

/// A value as the server itself would print it, except that a float has all its digits.
fn printed<'a>(column: &StoredColumn, cell: &'a [u8]) -> Cow<'a, [u8]> {
    let reprinted = |text: &str| match (base_type(column), column.parquet) {
        ("decimal" | "time", _) => Some(padded(text, column.decimals()).into_bytes()),
        (_, Shape::Timestamp | Shape::TimestampUtc) => {
            let midnight = if text.contains(' ') { "" } else { " 00:00:00" };
            Some(padded(&format!("{text}{midnight}"), column.decimals()).into_bytes())
        }
        (_, Shape::Double) => {
            let is_plain = |number: &f64| *number == 0.0 || (1e-5..1e15).contains(&number.abs());
            text.parse().ok().filter(is_plain).map(|number: f64| number.to_string().into_bytes())
        }
        // The text "0" would load as 2000.
        ("year", _) => Some(format!("{text:0>4}").into_bytes()),
        ("bit", _) => {
            Some(text.parse::<u64>().ok()?.to_be_bytes()[8 - column.decimals().div_ceil(8).clamp(1, 8)..].to_vec())
        }
        _ => None,
    };
    str::from_utf8(cell).ok().and_then(reprinted).map_or(cell.into(), Cow::Owned)
}

impl TextForm {
    /// `None` for Parquet.
    pub fn of(format: FileFormat) -> Option<Self> {
        match format {
            FileFormat::Parquet => None,
            FileFormat::Tsv => Some(Self { separator: b'\t', quoted: false }),
            FileFormat::Csv => Some(Self { separator: b',', quoted: true }),
        }
    }

    pub fn suits(origin: &Origin) -> bool {
        origin.spelling == Spelling::Mysql
    }

    pub fn has_instants(table: &StoredTable) -> bool {
        table.columns.iter().any(|column| column.parquet == Shape::TimestampUtc)
    }

    fn write_line<'a>(self, cells: impl Iterator<Item = Option<Cow<'a, [u8]>>>, out: &mut Vec<u8>) {
        for (ordinal, cell) in cells.enumerate() {
            out.extend((ordinal > 0).then_some(self.separator));
            let Some(value) = cell else {
                out.extend(b"\\N");
                continue;
            };
            let is_number = !value.is_empty() && value.iter().all(|byte| byte.is_ascii_digit() || b"-.".contains(byte));
            let quote = (self.quoted && !is_number).then_some(b'"');
            out.extend(quote);
            for byte in value.iter().copied() {
                match byte {
                    0 => out.extend(b"\\0"),
                    b'\\' | b'\n' | b'\t' => out.extend([b'\\', byte]),
                    b'"' if self.quoted => out.extend([b'\\', byte]),
                    _ => out.push(byte),
                }
            }
            out.extend(quote);
        }
        out.push(b'\n');
    }

    pub fn header(self, table: &StoredTable) -> Vec<u8> {
        let mut line = Vec::new();
        self.write_line(table.columns.iter().map(|column| Some(column.name.as_bytes().into())), &mut line);
        line
    }

    pub fn write(self, table: &StoredTable, row: &Row, out: &mut Vec<u8>) {
        self.write_line(table.columns.iter().zip(row.cells()).map(|(column, cell)| Some(printed(column, cell?))), out);
    }

    /// Each row's line, with its newline.
    pub fn lines(content: &[u8]) -> impl Iterator<Item = &[u8]> {
        let mut is_escaped = false;
        content.split_inclusive(move |byte| {
            let ends_line = *byte == b'\n' && !is_escaped;
            is_escaped = *byte == b'\\' && !is_escaped;
            ends_line
        })
    }

    /// The values of one line, as they are written there.
    pub fn values(self, line: &[u8]) -> impl Iterator<Item = &[u8]> {
        let (mut is_escaped, mut in_quotes) = (false, false);
        line.split(move |byte| {
            in_quotes ^= self.quoted && *byte == b'"' && !is_escaped;
            let ends_value = *byte == self.separator && !is_escaped && !in_quotes;
            is_escaped = *byte == b'\\' && !is_escaped;
            ends_value
        })
    }

    /// Counts whole lines, of which each must have `columns` values.
    pub fn count_rows(self, content: &[u8], columns: usize) -> Result<u64> {
        let mut values = 1;
        let mut bytes = content.iter();
        let (mut rows, mut in_quotes) = (0, false);
        while let Some(byte) = bytes.next() {
            match byte {
                b'\\' => drop(bytes.next()),
                b'"' if self.quoted => in_quotes = !in_quotes,
                b'\n' => {
                    rows += 1;
                    ensure!(std::mem::replace(&mut values, 1) == columns, "row {rows} does not have {columns} values");
                }
                _ => values += usize::from(*byte == self.separator && !in_quotes),
            }
        }
        Ok(rows)
    }

    /// Text is in each column's own character set, so the file is loaded as bytes. The types that would take bytes
    /// for their inner form pass through a variable.
    pub fn load_statement(self, table: &StoredTable, path: &str, has_header: bool) -> String {
        let (mut targets, mut assignments) = (Vec::new(), Vec::new());
        for (ordinal, column) in table.columns.iter().enumerate() {
            let charset = match base_type(column) {
                "json" | "uuid" | "inet4" | "inet6" => Some("utf8mb4"),
                _ => None,
            };
            let is_direct = charset.is_none() && !column.generated;
            targets.push(if is_direct { backticked(&column.name) } else { format!("@v{ordinal}") });
            let assign = |charset| format!("{} = CONVERT(@v{ordinal} USING {charset})", backticked(&column.name));
            assignments.extend(if column.generated { None } else { charset.map(assign) });
        }
        format!(
            "SET time_zone = '+00:00', sql_mode = 'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES'; \
             LOAD DATA LOCAL INFILE '{}' INTO TABLE {}.{} CHARACTER SET binary{}{} ({}){}{}",
            path.replace('\\', "\\\\").replace('\'', "''"),
            backticked(&table.source.database),
            backticked(&table.source.table),
            if self.quoted { " FIELDS TERMINATED BY ',' OPTIONALLY ENCLOSED BY '\"'" } else { "" },
            if has_header { " IGNORE 1 LINES" } else { "" },
            targets.join(", "),
            if assignments.is_empty() { "" } else { " SET " },
            assignments.join(", "),
        )
    }
}
