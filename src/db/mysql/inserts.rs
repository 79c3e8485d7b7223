//! Rows as INSERT statements that fit the server's packets.

use super::types;
use super::values;
use crate::db::{DbError, DbResult, Dialect, Failure, Field, Kind, Layout, Row, stand_in_cause};
use crate::model::bytes;

const STATEMENT_BYTES: usize = 1 << 20;

pub(super) struct Inserts<'a> {
    pub dialect: &'a dyn Dialect,
    pub largest_packet: usize,
    pub mode: &'a str,
    /// The instant that the session's clock is set to.
    pub now: Option<&'a [u8]>,
    /// A server takes a DATETIME in less time as a number, where a person reads it better as text.
    pub has_numeric_times: bool,
    /// The statements are for later, when the server may take longer ones.
    pub is_script: bool,
}

/// A time in whole seconds as YYYYMMDDhhmmss. The server would guess the century of a number before the year 1001.
fn digits_of(time: &[u8]) -> Option<[u8; 14]> {
    let &[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2, b' ', h1, h2, b':', i1, i2, b':', s1, s2] = time else {
        return None;
    };
    let digits = [y1, y2, y3, y4, m1, m2, d1, d2, h1, h2, i1, i2, s1, s2];
    (digits.iter().all(u8::is_ascii_digit) && [y1, y2, y3, y4] > *b"1000").then_some(digits)
}

fn no_value(field: &Field) -> &'static str {
    if field.is_late { "DEFAULT" } else { "NULL" }
}

impl Inserts<'_> {
    /// A script sets its own zone.
    fn write_value(&self, out: &mut String, field: &Field, value: &[u8]) {
        match field.column.kind {
            Kind::Timestamp if self.now == Some(value) => out.push_str("NOW(6)"),
            Kind::Timestamp if !self.is_script => out.push_str(&self.dialect.assigned(field, value)),
            _ => values::write_literal(out, field, value),
        }
    }

    pub fn of(&self, layout: &Layout, rows: &[&Row]) -> DbResult<Vec<String>> {
        let written = || layout.fields.iter().filter(|field| field.is_written());
        let columns = written().map(|field| self.dialect.quote(&field.column.name)).collect::<Vec<_>>().join(", ");
        let [shard_column, shard] = layout.table.insert_prefixes(self.dialect);
        let insert = format!("INSERT INTO {} ({shard_column}{columns}) VALUES ", self.dialect.table(layout.name()));
        // Strict mode refuses the empty value that a lenient one once put in an ENUM. The read-back still checks the row.
        let is_enum = |field: &Field| types::base_type(&field.column) == "enum";
        let in_mode = |mode: &str| format!("SET sql_mode = '{mode}'; {insert}");
        let head = if written().any(is_enum) { in_mode(self.mode) } else { insert.clone() };
        let most = STATEMENT_BYTES.min(self.largest_packet.saturating_sub(head.len() + 1024)).max(1024);
        let takes_number = |field: &Field| self.has_numeric_times && types::base_type(&field.column) == "datetime";
        let takes_numbers = Vec::from_iter(written().map(takes_number));
        let (mut statements, mut open, mut tuple) = (Vec::new(), String::new(), String::new());
        for row in rows {
            let cells = || layout.fields.iter().zip(row.cells()).filter(|(field, _)| field.is_written());
            if let Some(cause) =
                cells().find_map(|(field, cell)| stand_in_cause(cell, &field.column.name, field.column.kind))
            {
                return Err(DbError::new(Failure::Data, cause));
            }
            // A server that cannot take such a row refuses it whole, where it would make NULL of its pieces.
            let is_whole = self.is_script && row.bytes().len() > self.largest_packet;
            if row.bytes().len() * 2 > most && !is_whole {
                statements.extend(self.insert_in_pieces(&head, layout, row, most / 2)?);
                continue;
            }
            tuple.clear();
            tuple.extend(["(", &shard]);
            for (ordinal, (field, cell)) in cells().enumerate() {
                if ordinal > 0 {
                    tuple.push(',');
                }
                match cell {
                    Some(value)
                        if takes_numbers[ordinal]
                            && let Some(digits) = digits_of(value) =>
                    {
                        tuple.push_str(str::from_utf8(&digits).unwrap_or_default())
                    }
                    Some(value) => self.write_value(&mut tuple, field, value),
                    None => tuple.push_str(no_value(field)),
                }
            }
            tuple.push(')');
            if head.len() > insert.len() && cells().any(|(field, cell)| cell == Some(b"") && is_enum(field)) {
                statements.push(in_mode(&self.mode.replace("STRICT_ALL_TABLES,", "")) + &tuple);
                continue;
            }
            // A document that is built from its parts is longer than its text.
            if tuple.len() > most && !is_whole {
                statements.extend(self.insert_in_pieces(&head, layout, row, most / 2)?);
                continue;
            }
            if open.len() + tuple.len() > most && !open.is_empty() {
                statements.push(std::mem::take(&mut open));
            }
            if open.is_empty() {
                open.reserve(most.min(head.len() + (tuple.len() + 8) * rows.len()));
            }
            open.extend([if open.is_empty() { head.as_str() } else { "," }, &tuple]);
        }
        statements.extend((!open.is_empty()).then_some(open));
        Ok(statements)
    }

    /// Sends big values piece by piece, since hexadecimal doubles their size.
    fn insert_in_pieces(&self, head: &str, layout: &Layout, row: &Row, piece: usize) -> DbResult<Vec<String>> {
        if row.bytes().len() > self.largest_packet {
            let size = bytes(row.bytes().len() as u64);
            let limit = bytes(self.largest_packet as u64);
            let cause = format!("the row has {size}, more than the server's max_allowed_packet of {limit}");
            return Err(DbError::new(Failure::Data, cause));
        }
        let (mut statements, mut list) = (Vec::new(), Vec::new());
        let mut room = self.largest_packet / 2;
        for (ordinal, (field, cell)) in
            layout.fields.iter().zip(row.cells()).enumerate().filter(|(_, (field, _))| field.is_written())
        {
            match cell {
                // A variable would make text of it again.
                Some(value)
                    if let Some(built) = values::exact_document(field, value).filter(|built| built.len() <= room) =>
                {
                    room -= built.len();
                    list.push(built);
                }
                Some(value) if value.len() > 1024 => {
                    statements.push(format!("SET @v{ordinal} = X''"));
                    let chunks = value.chunks(piece);
                    statements.extend(
                        chunks.map(|chunk| format!("SET @v{ordinal} = CONCAT(@v{ordinal}, X'{}')", hex::encode(chunk))),
                    );
                    list.push(values::from_variable(&format!("@v{ordinal}"), field));
                }
                Some(value) => {
                    let mut written = String::new();
                    self.write_value(&mut written, field, value);
                    list.push(written);
                }
                None => list.push(no_value(field).to_owned()),
            }
        }
        let [_, shard] = layout.table.insert_prefixes(self.dialect);
        statements.push(format!("{head}({shard}{})", list.join(",")));
        Ok(statements)
    }
}
