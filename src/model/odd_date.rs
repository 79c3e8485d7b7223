//! Dates that MySQL stores and no calendar has, such as `0000-00-00`, `2020-00-15` and `2020-02-31`.

use jiff::civil::Date;

/// The year, month and day of a text that starts with such a date.
pub fn odd_date(text: &[u8]) -> Option<(i16, i8, i8)> {
    let [_, _, _, _, b'-', _, _, b'-', _, _, ..] = text else { return None };
    let date = str::from_utf8(&text[..10]).ok().filter(|date| date.is_ascii())?;
    let (year, month, day) = (date[..4].parse().ok()?, date[5..7].parse().ok()?, date[8..].parse().ok()?);
    // MySQL's year 0 is no leap year.
    (Date::new(year, month, day).is_err() || (year, month, day) == (0, 2, 29)).then_some((year, month, day))
}
