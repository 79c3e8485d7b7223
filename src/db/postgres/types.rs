//! Column types: what they hold, and what an archive keeps them as. A domain counts as the type beneath it.

use super::wire::Record;
use crate::db::{Column, Kind};

/// Built-in types whose values hold an instant or money, and so print by the session's settings.
const SETTING_BOUND: [&str; 4] = ["timestamp with time zone", "tstzrange", "tstzmultirange", "money"];
/// Types that a wider one takes over, narrowest first.
const LADDERS: [&[&str]; 4] = [
    &["smallint", "integer", "bigint", "numeric"],
    &["real", "double precision"],
    &["date", "timestamp without time zone"],
    &["character", "character varying", "text"],
];

/// `timestamp(3) with time zone[]` as its bare name, its modifiers and its depth of arrays.
fn parts(declared: &str) -> (String, Vec<f64>, usize) {
    let declared =
        declared.strip_prefix("varchar(").map_or(declared.to_owned(), |rest| format!("character varying({rest}"));
    let element = declared.trim_end_matches("[]");
    let depth = (declared.len() - element.len()) / 2;
    let split = element.split_once('(').and_then(|(head, rest)| Some((head, rest.split_once(')')?)));
    match if element.contains('"') { None } else { split } {
        Some((head, (modifiers, tail))) => {
            (format!("{head}{tail}"), modifiers.split(',').filter_map(|number| number.parse().ok()).collect(), depth)
        }
        None => (element.to_owned(), Vec::new(), depth),
    }
}

pub fn base_type(column: &Column) -> String {
    parts(&column.declared).0
}

/// Digits before and after the point, or else the one length or precision.
pub fn room(declared: &str) -> [f64; 3] {
    let (base, modifiers, _) = parts(declared);
    match (base.as_str(), &modifiers[..]) {
        ("smallint", _) => [5.0, 0.0, 0.0],
        ("integer", _) => [10.0, 0.0, 0.0],
        ("bigint", _) => [19.0, 0.0, 0.0],
        ("date", _) => [0.0; 3],
        (_, [precision, scale]) => [precision - scale, *scale, 0.0],
        (_, [size]) => [*size, 0.0, 0.0],
        _ => [f64::INFINITY, f64::INFINITY, 0.0],
    }
}

pub fn column(row: &Record) -> Column {
    let declared = row.text("declared").to_owned();
    let (base, _, depth) = parts(&declared);
    let kind = match base.as_str() {
        _ if row.is("is_enum") && depth < 2 => Kind::Choice,
        _ if depth > 0 => Kind::Text,
        "smallint" | "integer" | "bigint" => Kind::Integer,
        "numeric" => Kind::Decimal,
        "real" | "double precision" => Kind::Float,
        "date" | "timestamp without time zone" => Kind::Date,
        "timestamp with time zone" => Kind::Timestamp,
        "time without time zone" => Kind::Time,
        "json" | "jsonb" => Kind::Json,
        "bytea" => Kind::Binary,
        _ => Kind::Text,
    };
    Column {
        name: row.text("name").to_owned(),
        kind,
        room: room(&declared),
        declared,
        charset: None,
        // Any other collation calls only the very same bytes equal.
        collation: row.get("loose_collation").map(str::to_owned),
        sort_order: row.get("sort_order").map(str::to_owned),
        nullable: !row.is("required"),
        generated: row.is("generated"),
        auto_increment: row.is("counts_up"),
        number: Some(row.number("number")),
        attributes: serde_json::from_str(row.text("attributes")).unwrap_or_default(),
        labels: serde_json::from_str(row.text("labels")).unwrap_or_default(),
        prints_short: row.is("prints_short"),
        has_default: row.is("has_default"),
        backfill: row.get("backfill").map(str::to_owned),
        bytes_of: None,
    }
}

/// Whether the type means the same in any database. A user's has its schema in its name, and the `reg` types and
/// `aclitem` name objects.
pub fn is_portable(column: &Column) -> bool {
    let (base, _, depth) = parts(&column.declared);
    depth < 2 && !base.contains('.') && !base.starts_with("reg") && base != "aclitem"
}

pub fn prints_by_settings(column: &Column) -> bool {
    column.kind == Kind::Text && (!is_portable(column) || SETTING_BOUND.contains(&base_type(column).as_str()))
}

/// The type that an archive gives the column. Text takes labels that an enum gains later, and needs no extension.
pub fn archived(column: &Column) -> &str {
    match column.kind {
        _ if is_portable(column) => &column.declared,
        Kind::Choice if column.declared.ends_with("[]") => "text[]",
        _ => "text",
    }
}

fn grows(from: &Column, to: &Column) -> bool {
    let ((ours, _, our_depth), (theirs, _, their_depth)) = (parts(&from.declared), parts(&to.declared));
    let climbs = |ladder: &&[&str]| {
        let rung = |name: &str| ladder.iter().position(|rung| *rung == name);
        rung(&ours).zip(rung(&theirs)).is_some_and(|(low, high)| low < high || ours == "text" && high > 0)
    };
    our_depth == their_depth
        && (ours == theirs || LADDERS.iter().any(climbs))
        && room(&from.declared).iter().zip(room(&to.declared)).all(|(ours, theirs)| *ours <= theirs)
}

pub fn fits(from: &Column, to: &Column) -> bool {
    // A longer `character` or `bit` pads a value, and a timestamp adds a time to a date.
    let reprints = matches!(base_type(to).as_str(), "character" | "bit") || base_type(from) == "date";
    [&from.declared, archived(from), "text"].contains(&to.declared.as_str()) || (grows(from, to) && !reprints)
}

pub fn widens(from: &Column, to: &Column) -> bool {
    // Bytes cast to text become their hexadecimal spelling.
    let keeps_its_text = from.kind.is_akin_to(Kind::Text) && from.kind != Kind::Binary;
    !fits(to, from) && (grows(from, to) || (archived(to) == "text" && keeps_its_text))
}

/// A cast drops the padding of `character`, spells out a `boolean` and an `inet`'s mask, and keeps a `real`'s bits.
/// The others travel in UTC, or without their padding zeros.
pub fn converts_otherwise(was: &str, now: &Column) -> bool {
    let ((old, modifiers, depth), (new, ..)) = (parts(was), parts(&now.declared));
    let is_text = ["text", "character varying", "character"].contains(&new.as_str()) || new.ends_with("citext");
    match old.as_str() {
        "real" => new == "double precision" || new == "numeric",
        "double precision" => new == "numeric",
        "character" => is_text && new != "character" || new == "bytea",
        "text" | "character varying" => new == "bytea",
        "boolean" | "inet" => is_text,
        "bit" => now.kind == Kind::Integer,
        "timestamp with time zone" => is_text && depth == 0,
        "numeric" => is_text && depth == 0 && modifiers.get(1).is_some_and(|scale| *scale > 0.0),
        _ => false,
    }
}

pub fn tells_apart(from: &Column, to: &Column) -> bool {
    let exact = matches!(base_type(to).as_str(), "text" | "character varying") || to.kind == Kind::Integer;
    let numbers = from.kind == Kind::Integer && to.kind == Kind::Decimal;
    (to.collation.is_none() || to.collation == from.collation) && (exact || numbers || base_type(from) == base_type(to))
}

/// A foreign key compares in the parent's type and collation, while `=` between two types may pick either.
pub fn joins_as_a_key(parent: &Column, child: &Column) -> bool {
    let is_exact = |column: &Column| matches!(column.kind, Kind::Integer | Kind::Decimal);
    let alike = match (base_type(parent).as_str(), base_type(child).as_str()) {
        ("text" | "character varying", "text" | "character varying") | ("character", "character varying") => true,
        (ours, theirs) => ours == theirs || (is_exact(parent) && is_exact(child)),
    };
    alike && parent.collation == child.collation
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(declared: &str) -> Column {
        Column { declared: declared.into(), room: room(declared), kind: Kind::Text, ..Column::default() }
    }

    #[test]
    fn a_type_fits_only_where_every_value_reads_back_the_same() {
        for (from, to, expected) in [
            ("integer", "bigint", true),
            ("bigint", "numeric(19,0)", true),
            ("bigint", "numeric(18,0)", false),
            ("numeric(10,4)", "numeric(12,2)", false),
            ("numeric(3,0)", "integer", false),
            ("text", "character varying", true),
            ("text", "character varying(9)", false),
            ("character(2)", "character(3)", false),
            ("timestamp with time zone", "timestamp(3) with time zone", false),
            ("integer[]", "bigint[]", true),
            ("integer", "bigint[]", false),
            ("public.citext", "text", true),
        ] {
            assert_eq!(fits(&of(from), &of(to)), expected, "{from} in {to}");
        }
    }
}
