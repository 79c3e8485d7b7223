//! When two JSON texts are the same document.
//!
//! A JSON column parses its text on insert and prints it anew, and MySQL's parser can change a
//! double's last digit each time. So keys may be in any order, and numbers must be equal as written
//! or be two spellings of a double, at most four steps apart.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

const DOUBLE_DIGITS: usize = 17;
const DOUBLE_STEPS: u64 = 4;

pub fn same_document(a: &str, b: &str) -> bool {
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
        _ => {
            let digits = |number: &str| {
                number.split(['e', 'E']).next().unwrap_or_default().replace(['-', '.'], "").trim_matches('0').len()
            };
            let both_integers = [a, b].iter().all(|number| !number.contains(['.', 'e', 'E']));
            let steps = a.parse::<f64>().ok()?.to_bits().abs_diff(b.parse::<f64>().ok()?.to_bits());
            !both_integers && digits(a) <= DOUBLE_DIGITS && digits(b) <= DOUBLE_DIGITS && steps <= DOUBLE_STEPS
        }
    })
}

#[cfg(test)]
mod tests {
    use super::same_document;

    #[test]
    fn spelling_may_differ_and_content_may_not() {
        assert!(same_document(
            r#"{"a": 9088544342.689999, "b": [1.50, "\u00e9"]}"#,
            r#"{"b":[1.5,"é"],"a":9088544342.69}"#
        ));
        for (a, b) in [
            ("9007199254740993", "9007199254740992"),
            ("0.12345678901234567890123", "0.12345678901234568"),
            ("[1]", "[1, 2]"),
            ("1.5", "1.5001"),
            ("null", "0"),
        ] {
            assert!(!same_document(a, b), "{a} {b}");
        }
    }
}
