//! The date by which a row is filed.

use jiff::Timestamp;

use super::origin::Origin;
use crate::db::Row;
use crate::model::ColumnFormat;

const MIDNIGHT: &str = "0000-00-00 00:00:00";

/// As `2026-01-31 02:30:00`.
pub fn normalized(text: &str, format: Option<ColumnFormat>) -> Option<String> {
    let unix = |per_second: i64| {
        let seconds = text.parse::<f64>().ok().filter(|number| *number > 0.0)? as i64 / per_second;
        Some(Timestamp::from_second(seconds).ok()?.strftime("%Y-%m-%d %H:%M:%S").to_string())
    };
    let mut date = match format {
        _ if text.ends_with("BC") => return None,
        Some(ColumnFormat::Seconds) => unix(1)?,
        Some(ColumnFormat::Milliseconds) => unix(1000)?,
        Some(ColumnFormat::Yyyymmdd) => format!("{}-{}-{}", text.get(..4)?, text.get(4..6)?, text.get(6..8)?),
        Some(ColumnFormat::Text) | None => text.get(..text.len().min(MIDNIGHT.len()))?.replacen('T', " ", 1),
    };
    date.push_str(MIDNIGHT.get(date.len().max(10)..)?);
    let fits = |(byte, form): (u8, u8)| if form == b'0' { byte.is_ascii_digit() } else { byte == form };
    let is_date = date.len() == MIDNIGHT.len() && date.bytes().zip(MIDNIGHT.bytes()).all(fits);
    (is_date && ("01"..="12").contains(&&date[5..7])).then_some(date)
}

impl Origin {
    /// Reads a root row's date as `2026-01-31 02:30:00`, so that dates compare as text. NULL and zero are no date.
    pub fn dating(&self) -> impl Fn(&Row) -> Option<String> + Send + Sync + use<> {
        self.dating_by(0, self.date.as_ref().map(|date| (date.name.as_str(), date.format)))
    }

    /// The same, by any column of any table. Without that column no row has a date.
    pub fn dating_by(
        &self,
        table: usize,
        column: Option<(&str, Option<ColumnFormat>)>,
    ) -> impl Fn(&Row) -> Option<String> + Send + Sync + use<> {
        let column = column.and_then(|(name, format)| {
            let ordinal = self.tables[table].columns.iter().position(|column| column.name == name)?;
            Some((ordinal, self.codec(table, ordinal), format))
        });
        move |row| {
            let (ordinal, codec, format) = column?;
            normalized(&codec.text(row.cell(ordinal)?), format)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_format_gives_the_same_form_and_nonsense_gives_none() {
        for (text, format) in [
            ("2024-02-29", None),
            ("2024-02-29T00:00:00.5Z", Some(ColumnFormat::Text)),
            ("20240229", Some(ColumnFormat::Yyyymmdd)),
            ("1709164800", Some(ColumnFormat::Seconds)),
            ("1709164800999", Some(ColumnFormat::Milliseconds)),
        ] {
            assert_eq!(normalized(text, format).as_deref(), Some("2024-02-29 00:00:00"), "{text}");
        }
        for text in ["", "0000-00-00", "2020-00-15", "../../etc/x", "2024", "2024-02-2é"] {
            assert_eq!(normalized(text, None), None, "{text}");
        }
    }
}
