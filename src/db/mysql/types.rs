//! Column types: their kind, and what each can hold.

use super::Flavor;
use super::dialect::MySqlDialect;
use super::session::Record;
use crate::db::engine::Dialect;
use crate::db::table::{Column, Kind};

/// Types that MariaDB stores as bytes, and reads and writes as ASCII.
pub const PRINTED_TYPES: [&str; 3] = ["uuid", "inet4", "inet6"];

/// `varchar` for `varchar(20)`.
pub fn base_type(column: &Column) -> &str {
    column.declared.split(['(', ' ']).next().unwrap_or_default()
}

pub fn column(row: &Record, dialect: &MySqlDialect) -> Column {
    let declared = row.text("column_type");
    let number = |name: &str| row.number(name) as f64;
    let integer = |bits: i32| match declared.contains("unsigned") {
        true => (Kind::Integer, [2f64.powi(bits), 0.0, 0.0]),
        false => (Kind::Integer, [2f64.powi(bits - 1), 2f64.powi(bits - 1), 0.0]),
    };
    let sized = |kind: Kind| (kind, [number("character_maximum_length"), number("character_octet_length"), 0.0]);
    let (kind, room) = match row.text("data_type") {
        "tinyint" => integer(8),
        "smallint" => integer(16),
        "mediumint" => integer(24),
        "int" => integer(32),
        "bigint" => integer(64),
        "year" => (Kind::Integer, [2155.0, 0.0, 0.0]),
        "bit" => (Kind::Integer, [2f64.powf(number("numeric_precision")), 0.0, 0.0]),
        "decimal" => {
            let largest = 10f64.powf(number("numeric_precision") - number("numeric_scale"));
            (
                Kind::Decimal,
                [largest, if declared.contains("unsigned") { 0.0 } else { largest }, number("numeric_scale")],
            )
        }
        float @ ("float" | "double") => {
            let decimals = row.get("numeric_scale").map_or(f64::MAX, |_| number("numeric_scale"));
            (Kind::Float, [if float == "float" { 4.0 } else { 8.0 }, decimals, 0.0])
        }
        "date" => (Kind::Date, [0.0; 3]),
        "datetime" => (Kind::Date, [1.0, number("datetime_precision"), 0.0]),
        "timestamp" => (Kind::Timestamp, [1.0, number("datetime_precision"), 0.0]),
        "time" => (Kind::Time, [1.0, number("datetime_precision"), 0.0]),
        "enum" | "set" => sized(Kind::Choice),
        "json" => (Kind::Json, [f64::from(u32::MAX), 0.0, 0.0]),
        "uuid" => (Kind::Text, [36.0, 36.0, 0.0]),
        "inet4" | "inet6" => (Kind::Text, [45.0, 45.0, 0.0]),
        _ if row.get("collation_name").is_some_and(|collation| collation != "binary") => sized(Kind::Text),
        _ if row.get("character_maximum_length").is_some() => sized(Kind::Binary),
        _ => (Kind::Binary, [f64::from(u32::MAX), 0.0, 0.0]),
    };
    let extra = row.text("extra").to_lowercase();
    let nullable = row.text("is_nullable") == "YES";
    let default = row.get("column_default").filter(|default| dialect.flavor != Flavor::MariaDb || *default != "NULL");
    // The same three-byte set is `utf8` on older servers.
    let modern = |name: &str| {
        if name == "utf8" || name.starts_with("utf8_") { name.replacen("utf8", "utf8mb3", 1) } else { name.to_owned() }
    };
    Column {
        name: row.text("column_name").to_owned(),
        kind,
        declared: declared
            .split_once(" /*")
            .filter(|_| kind != Kind::Choice)
            .map_or(declared, |(plain, _)| plain)
            .to_owned(),
        charset: if kind == Kind::Json {
            Some("utf8mb4".to_owned())
        } else {
            row.get("character_set_name").filter(|name| *name != "binary").map(modern)
        },
        collation: row.get("collation_name").filter(|name| *name != "binary").map(modern),
        nullable,
        generated: extra.contains("virtual generated") || extra.contains("stored generated"),
        auto_increment: extra.contains("auto_increment"),
        number: None,
        has_default: default.is_some(),
        backfill: match default {
            Some(default) if dialect.flavor == Flavor::MariaDb => {
                (default.starts_with('\'') || default.parse::<f64>().is_ok()).then(|| default.to_owned())
            }
            Some(default)
                if extra.contains("default_generated") || default.to_lowercase().starts_with("current_timestamp") =>
            {
                None
            }
            Some(default) if matches!(kind, Kind::Integer | Kind::Binary) => {
                Some(default).filter(|default| default.parse::<f64>().is_ok()).map(str::to_owned)
            }
            Some(default) => Some(dialect.text(default)),
            None if nullable => None,
            None if matches!(kind, Kind::Integer | Kind::Decimal | Kind::Float) => Some("0".to_owned()),
            None => matches!(row.text("data_type"), "char" | "varchar").then(|| "''".to_owned()),
        },
        room,
    }
}

/// Why a table with this column cannot take part in a move.
pub fn unfitness(column: &Column) -> Option<String> {
    // It stores 1901 to 2155, yet 1950 and 2050 read alike, and a range of such values is no range of its index.
    (column.declared == "year(2)").then(|| {
        format!(
            "has the YEAR(2) column {}, whose values lose their century when read; change its type to YEAR",
            column.name
        )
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
        (Kind::Text, _) => from.kind != Kind::Binary && from.room[0].max(from.room[1]) <= to.room[1],
        _ => roomy,
    }
}

/// An integer that gives up its sign for more room counts too: strict mode refuses that change if a value would suffer.
pub fn widens(from: &Column, to: &Column) -> bool {
    let integers = [from, to].iter().all(|column| base_type(column).ends_with("int") && column.kind == Kind::Integer);
    !fits(to, from) && (fits(from, to) || (integers && from.room[0] < to.room[0]))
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
