//! Dates that no calendar has: the zero date, `2020-00-00` and `2020-02-31`. Under the client's SQL mode, in which
//! filters run, MySQL rejects them as literals.

use jiff::civil::Date;

use super::types::base_type;
use crate::db::Column;
use crate::model::odd_date;

/// A comparison with an odd date that every mode takes. The real dates around it serve the index, and its digits decide.
pub fn compare(name: &str, column: &Column, operator: &str, value: &[u8]) -> Option<String> {
    let odd = odd_date(value).filter(|_| column.is_date())?;
    let mut number = String::from_iter(value.iter().map(|byte| char::from(*byte)).filter(|c| !"-: ".contains(*c)));
    if number.bytes().all(|digit| digit == b'0') {
        return Some(format!("{name} {operator} 0"));
    }
    let has_time = base_type(column) != "date";
    if has_time && value.len() == "2020-00-00".len() {
        number.push_str("000000");
    }
    let (before, after) = real_dates_around(odd);
    let low = before.filter(|_| !operator.starts_with('<')).map(|day| match has_time {
        true => format!("{name} >= '{day} 23:59:59'"),
        false => format!("{name} > '{day}'"),
    });
    let high = after.filter(|_| !operator.starts_with('>')).map(|day| format!("{name} < '{day}'"));
    let terms = [low, high, Some(format!("{name} + 0 {operator} {number}"))];
    Some(format!("({})", Vec::from_iter(terms.into_iter().flatten()).join(" AND ")))
}

fn real_dates_around((year, month, day): (i16, i8, i8)) -> (Option<Date>, Option<Date>) {
    let first = Date::new(year, month.max(1), 1).ok();
    match month > 0 && day > 0 {
        true => (
            first.map(Date::last_of_month).filter(|day| day.year() > 0),
            first.and_then(|first| first.last_of_month().tomorrow().ok()),
        ),
        false => (first.and_then(|first| first.yesterday().ok()).filter(|day| day.year() > 0), first),
    }
}
