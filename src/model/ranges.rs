//! Text that stands for a numbered series, such as `orders_{00..63}` or `db-{east,west}`.

use super::errors::{Invalid, invalid};

pub const LONGEST_SERIES: usize = 10_000;

#[derive(Debug, Clone, PartialEq)]
enum Piece {
    Text(String),
    /// Each value serves an equal block of the series, or with `in_turn` every n-th member.
    Range {
        values: Vec<String>,
        in_turn: bool,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub struct Series(Vec<Piece>);

fn numbers(first: &str, last: &str) -> Result<Vec<String>, Invalid> {
    let plain = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse::<u64>().ok()).flatten();
    let Some((from, to)) = plain(first).zip(plain(last)).filter(|(from, to)| from <= to) else {
        invalid!("{{{first}..{last}}} is not a range; write two rising numbers, such as {{00..63}}");
    };
    if to - from >= LONGEST_SERIES as u64 {
        invalid!("{{{first}..{last}}} has more than {LONGEST_SERIES} values");
    }
    let width = first.len();
    Ok((from..=to).map(|number| format!("{number:0width$}")).collect())
}

impl Series {
    /// `{word}` stays as it is for each of `placeholders`.
    pub fn parse(text: &str, placeholders: &[&str]) -> Result<Self, Invalid> {
        let mut pieces = Vec::new();
        let mut rest = text;
        while let Some((before, opened)) = rest.split_once('{') {
            let Some((inner, after)) = opened.split_once('}') else { invalid!("a {{ is never closed") };
            pieces.push(Piece::Text(before.to_owned()));
            let (list, in_turn) = inner.strip_prefix('%').map_or((inner, false), |list| (list, true));
            pieces.push(match list.split_once("..") {
                _ if placeholders.contains(&inner) => Piece::Text(format!("{{{inner}}}")),
                Some((first, last)) => Piece::Range { values: numbers(first.trim(), last.trim())?, in_turn },
                None if list.contains(',') => {
                    Piece::Range { values: list.split(',').map(|value| value.trim().to_owned()).collect(), in_turn }
                }
                // The text stays out of the message, since braces in a URL may be part of a password.
                None => {
                    let others: String = placeholders.iter().map(|word| format!(", {{{word}}}")).collect();
                    invalid!("braces take a range such as {{00..63}}{others} or a list such as {{a,b}}")
                }
            });
            rest = after;
        }
        pieces.push(Piece::Text(rest.to_owned()));
        Ok(Self(pieces))
    }

    fn sizes(&self) -> impl Iterator<Item = usize> {
        self.0
            .iter()
            .filter_map(|piece| if let Piece::Range { values, .. } = piece { Some(values.len()) } else { None })
    }

    /// The size of its longest range.
    pub fn size(&self) -> usize {
        self.sizes().max().unwrap_or(1)
    }

    /// The text for each of `count` members.
    pub fn spread(&self, count: usize) -> Result<Vec<String>, Invalid> {
        if let Some(size) = self.sizes().find(|size| !count.is_multiple_of(*size)) {
            invalid!("a range of {size} values cannot be spread evenly over {count}");
        }
        let member = |ordinal: usize| {
            let text = self.0.iter().map(|piece| match piece {
                Piece::Text(text) => text.as_str(),
                Piece::Range { values, in_turn: true } => &values[ordinal % values.len()],
                Piece::Range { values, in_turn: false } => &values[ordinal * values.len() / count],
            });
            text.collect()
        };
        Ok((0..count).map(member).collect())
    }
}

/// Every member of a series that stands alone.
pub fn expand(text: &str) -> Result<Vec<String>, Invalid> {
    let series = Series::parse(text, &[])?;
    series.spread(series.size())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shorter_ranges_serve_blocks_or_take_turns() {
        assert_eq!(expand("db{0..1}.t_{08..11}").unwrap(), ["db0.t_08", "db0.t_09", "db1.t_10", "db1.t_11"]);
        let series = Series::parse("{east, west}-{table}_{%9..10}", &["table"]).unwrap();
        assert_eq!(
            series.spread(4).unwrap(),
            ["east-{table}_9", "east-{table}_10", "west-{table}_9", "west-{table}_10"]
        );
        assert_eq!(expand("plain").unwrap(), ["plain"]);
    }

    #[test]
    fn a_bad_range_is_refused_with_the_cause() {
        for (text, cause) in [
            ("a{0..3", "never closed"),
            ("{3..0}", "rising"),
            ("{a..z}", "rising"),
            ("{0..99999999}", "more than"),
            ("{tabel}", "braces take"),
            ("{0..2}{0..3}", "3 values cannot be spread evenly over 4"),
        ] {
            let error = expand(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
