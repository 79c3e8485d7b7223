//! Writes a JSON document with its numbers exact.
//!
//! MySQL's JSON parser makes a double of every number but an integer, and not always the nearest. Its SQL parser is
//! exact, so the parts of a document that have such a number are built with JSON_OBJECT and JSON_ARRAY.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::db::json::equal_decimals;

/// With no more digits, and no more places, the JSON parser's one division is exact.
const EXACT_DIGITS: usize = 15;
const EXACT_PLACES: usize = 22;
const DECIMAL_DIGITS: usize = 65;
const DECIMAL_PLACES: usize = 30;
/// The server takes no deeper document.
const DEEPEST: usize = 100;

fn number(text: &str) -> Option<String> {
    let (whole, places) = text.trim_start_matches('-').split_once('.').unwrap_or((text.trim_start_matches('-'), ""));
    let has_exponent = text.contains(['e', 'E']);
    let digits = [whole, places].concat().trim_start_matches('0').len();
    let is_integer = text.parse::<i64>().is_ok() || text.parse::<u64>().is_ok();
    let fits_decimal = !has_exponent && whole.len() + places.len() <= DECIMAL_DIGITS && places.len() <= DECIMAL_PLACES;
    // No double is printed so, and a table with no key finds a row by its text.
    if fits_decimal && places.ends_with('0') && (places.len() > 1 || whole.len() > EXACT_DIGITS) {
        return Some(text.to_owned());
    }
    if is_integer || !has_exponent && digits <= EXACT_DIGITS && places.len() <= EXACT_PLACES {
        return None;
    }
    let double = format!("{:e}", text.parse::<f64>().ok()?);
    if equal_decimals(text, &double)? { Some(double) } else { fits_decimal.then(|| text.to_owned()) }
}

fn built(value: &str, depth: usize, quoted: &impl Fn(&str) -> String) -> Option<String> {
    let (function, members): (_, Vec<(Option<String>, &RawValue)>) = match value.as_bytes().first()? {
        _ if depth > DEEPEST => return None,
        b'{' => {
            let members = serde_json::from_str::<BTreeMap<String, &RawValue>>(value).ok()?;
            ("JSON_OBJECT", members.into_iter().map(|(key, member)| (Some(key), member)).collect())
        }
        b'[' => {
            let members = serde_json::from_str::<Vec<&RawValue>>(value).ok()?;
            ("JSON_ARRAY", members.into_iter().map(|member| (None, member)).collect())
        }
        b'-' | b'0'..=b'9' => return number(value),
        _ => return None,
    };
    let own = Vec::from_iter(members.iter().map(|(_, member)| built(member.get(), depth + 1, quoted)));
    own.iter().any(Option::is_some).then(|| {
        let arguments = members.iter().zip(own).flat_map(|((key, member), own)| {
            let value = own.unwrap_or_else(|| format!("CAST({} AS JSON)", quoted(member.get())));
            key.as_deref().map(quoted).into_iter().chain([value])
        });
        format!("{function}({})", Vec::from_iter(arguments).join(","))
    })
}

/// `None` where the document's text will do, or nothing would do better.
pub fn exactly(document: &[u8], quoted: impl Fn(&str) -> String) -> Option<String> {
    let value = serde_json::from_slice::<&RawValue>(document).ok()?;
    built(value.get(), 0, &quoted).map(|built| format!("CAST({built} AS JSON)"))
}
