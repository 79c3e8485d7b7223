//! Column types: their kind, and what each can hold.

use crate::db::{Column, Kind};

/// Types that MariaDB stores as bytes, and reads and writes as ASCII.
pub const PRINTED_TYPES: [&str; 3] = ["uuid", "inet4", "inet6"];

/// Those above TINYTEXT, with their bytes.
const TEXT_TYPES: [(&str, f64); 3] = [("text", 65_535.0), ("mediumtext", 16_777_215.0), ("longtext", 4_294_967_295.0)];

/// `varchar` for `varchar(20)`.
pub fn base_type(column: &Column) -> &str {
    column.declared.split(['(', ' ']).next().unwrap_or_default()
}

/// Why a table with this column cannot take part in a move.
pub fn unfitness(column: &Column) -> Option<String> {
    // It stores 1901 to 2155, yet 1950 and 2050 read alike, and a range of such values is no range of its index.
    (column.declared == "year(2)").then(|| {
        let name = &column.name;
        format!("has the YEAR(2) column {name}, whose values lose their century when read; change its type to YEAR")
    })
}

/// The quoted labels of an ENUM or a SET.
pub fn labels(column: &Column) -> Vec<&str> {
    let inner = column.declared.split_once("('").and_then(|(_, rest)| rest.strip_suffix("')"));
    inner.map(|inner| inner.split("','").collect()).unwrap_or_default()
}

pub fn fits(from: &Column, to: &Column) -> bool {
    if (&from.declared, &from.charset) == (&to.declared, &to.charset) {
        return true;
    }
    let roomy = from.room.iter().zip(to.room).all(|(needed, has)| *needed <= has);
    let holds_characters = from.charset.is_none()
        || to.charset.is_none()
        || from.charset == to.charset
        || to.charset.as_deref() == Some("utf8mb4");
    match (to.kind, base_type(to)) {
        _ if !from.kind.is_akin_to(to.kind) || !holds_characters => false,
        (Kind::Choice, base) => base == base_type(from) && labels(from).iter().all(|label| labels(to).contains(label)),
        // CHAR drops trailing spaces, BINARY adds zero bytes, and YEAR and these others hold only their own values.
        (_, "char") => {
            (base_type(from) == "char" || PRINTED_TYPES.contains(&base_type(from))) && from.room[0] <= to.room[0]
        }
        (Kind::Json, _) | (_, "binary" | "year" | "uuid" | "inet4" | "inet6") => {
            base_type(from) == base_type(to) && from.room == to.room
        }
        (Kind::Binary, _) => from.room[0].max(from.room[1]) <= to.room[0],
        (Kind::Text, "varchar") => from.kind != Kind::Binary && from.room[0] <= to.room[0],
        (Kind::Text, base) => from.kind != Kind::Binary && (base == "longtext" || bytes_in(from, to) <= to.room[1]),
        _ => roomy,
    }
}

/// The most bytes that a value of `from` takes in the character set of `to`. The server cuts white space that does not
/// fit, even in strict mode.
fn bytes_in(from: &Column, to: &Column) -> f64 {
    let is_utf8 = |charset: &str| charset.starts_with("utf8") || charset == "ascii";
    match from.charset.as_deref().zip(to.charset.as_deref()) {
        Some((from_set, to_set)) if from_set != to_set && !is_utf8(from_set) => from.room[0] * 4.0,
        _ => from.room[0].max(from.room[1]),
    }
}

/// What an archive's column `own` must become to take the values of `column` too. As in CONVERT TO, a TEXT type grows
/// with its character set.
pub fn widened(own: &Column, column: &Column) -> Option<Column> {
    let is_converted = base_type(column).ends_with("text") && own.charset != column.charset && !fits(column, own);
    let larger = TEXT_TYPES.into_iter().filter(|(_, bytes)| is_converted && *bytes > column.room[1]);
    let larger =
        larger.map(|(name, bytes)| Column { declared: name.to_owned(), room: [bytes, bytes, 0.0], ..column.clone() });
    std::iter::once(column.clone()).chain(larger).find(|wider| widens(own, wider))
}

/// An integer that gives up its sign for more room counts too: strict mode refuses that change if a value would suffer.
/// So does a longer BINARY, which pads the archive's values as it did the source's.
fn widens(from: &Column, to: &Column) -> bool {
    let integers = [from, to].iter().all(|column| base_type(column).ends_with("int") && column.kind == Kind::Integer);
    let grows = integers || [from, to].iter().all(|column| base_type(column) == "binary");
    !fits(to, from) && (fits(from, to) || (grows && from.room[0] < to.room[0]))
}

/// These types travel without their padding zeros, as doubles, in UTC or as a number, and become text as they print.
pub fn converts_otherwise(was: &str, now: &Column) -> bool {
    let old = was.split(['(', ' ']).next().unwrap_or_default();
    // These travel as they print, and are packed as bytes.
    if PRINTED_TYPES.contains(&old) && now.kind == Kind::Binary
        || old.ends_with("binary") && PRINTED_TYPES.contains(&base_type(now))
    {
        return true;
    }
    let is_respelled = match old {
        "decimal" => !was.contains(",0)"),
        "time" => was.contains('('),
        base => ["float", "double", "datetime", "timestamp", "bit"].contains(&base),
    };
    matches!(now.kind, Kind::Text | Kind::Binary) && (is_respelled || was.contains("zerofill"))
}

pub fn pads_with_spaces(collation: &str) -> bool {
    !collation.contains("nopad") && !collation.contains("_0900_")
}

pub fn tells_apart(from: &Column, to: &Column) -> bool {
    match (&from.collation, &to.collation) {
        (_, None) => true,
        (None, Some(_)) => from.kind != Kind::Binary,
        (Some(from), Some(to)) => {
            from == to || (to.ends_with("_bin") && (pads_with_spaces(from) || !pads_with_spaces(to)))
        }
    }
}
