//! When two JSON texts are the same document.
//!
//! MySQL's JSON and PostgreSQL's `jsonb` parse their text on insert and print it anew, so keys may be in any order
//! and a number may be spelled otherwise.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

/// One server writes an exponent out, and another does not.
pub fn equal_decimals(a: &str, b: &str) -> Option<bool> {
    let digits = |number: &str| {
        number.split(['e', 'E']).next().unwrap_or_default().replace(['-', '.'], "").trim_matches('0').to_owned()
    };
    let [ours, theirs] = [a.parse::<f64>().ok()?, b.parse::<f64>().ok()?];
    Some(digits(a) == digits(b) && ours == theirs && (ours.is_normal() || digits(a).is_empty()))
}

pub fn same_json(a: &[u8], b: &[u8]) -> bool {
    matches!((str::from_utf8(a), str::from_utf8(b)), (Ok(a), Ok(b)) if same_document(a, b))
}

fn same_document(a: &str, b: &str) -> bool {
    let (a, b) = (a.trim(), b.trim());
    a == b || compare(a, b).unwrap_or(false)
}

fn compare(a: &str, b: &str) -> Option<bool> {
    let same = |a: &RawValue, b: &RawValue| same_document(a.get(), b.get());
    Some(match a.as_bytes().first()? {
        b'{' => {
            let [a, b] = [a, b].map(serde_json::from_str::<BTreeMap<String, &RawValue>>);
            let (a, b) = (a.ok()?, b.ok()?);
            a.keys().eq(b.keys()) && a.values().zip(b.values()).all(|(a, b)| same(a, b))
        }
        b'[' => {
            let [a, b] = [a, b].map(serde_json::from_str::<Vec<&RawValue>>);
            let (a, b) = (a.ok()?, b.ok()?);
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b))
        }
        b'"' => serde_json::from_str::<String>(a).ok()? == serde_json::from_str::<String>(b).ok()?,
        _ => equal_decimals(a, b)?,
    })
}

#[cfg(test)]
mod tests {
    use super::{equal_decimals, same_document};

    #[test]
    fn a_decimal_keeps_every_digit() {
        for (a, b) in [("1e-05", "0.00001"), ("1.5E2", "150"), ("-0.0", "0")] {
            assert_eq!(equal_decimals(a, b), Some(true), "{a}");
        }
        for (a, b) in [
            ("12345678901234.567", "12345678901234.561"),
            ("1.0000000000000002", "1.0"),
            ("1", "10"),
            ("1", "-1"),
            ("1e400", "1e500"),
        ] {
            assert_eq!(equal_decimals(a, b), Some(false), "{a}");
        }
    }

    #[test]
    fn spelling_may_differ_and_content_may_not() {
        assert!(same_document(
            r#"{"a": 9088544342.690, "b": [1.50, "\u00e9"]}"#,
            r#"{"b":[1.5,"é"],"a":9088544342.69}"#
        ));
        for (a, b) in [
            ("9007199254740993", "9007199254740992"),
            ("0.12345678901234567890123", "0.12345678901234568"),
            ("9088544342.689999", "9088544342.69"),
            ("[1]", "[1, 2]"),
            ("1.5", "1.5001"),
            ("null", "0"),
        ] {
            assert!(!same_document(a, b), "{a} {b}");
        }
    }
}
