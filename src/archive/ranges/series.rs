//! Continues a table's partitions by their own interval and naming.

use jiff::civil::{DateTime, Time};
use jiff::{SignedDuration, ToSpan};

use crate::db::{Partition, Partitioning, Scale, TableName};
use crate::model::{counted, duration};

const MOST_NEW: usize = 1000;
const WARNING_TIME: SignedDuration = SignedDuration::from_hours(7 * 24);
/// How names spell a time, the longest first. `%q` is the quarter.
const SPELLINGS: [&str; 17] = [
    "%Y_%m_%d_%H%M",
    "%Y_%m_%d%H%M",
    "%Y%m%d_%H%M%S",
    "%Y%m%d%H%M",
    "%Y_%m_%d_%H",
    "%Y%m%d%H",
    "%Ym%md%d",
    "%Y_%m_%d",
    "%Y%m%d",
    "%Ym%m",
    "%Y_%m",
    "%Y%m",
    "%Y_q%q",
    "%Yq%q",
    "%Gw%V",
    "%y%m",
    "%Y",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Interval {
    Months(i64),
    Seconds(i64),
}

impl std::fmt::Display for Interval {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&match *self {
            Self::Months(months) if months % 12 == 0 => counted(months as u64 / 12, "year"),
            Self::Months(months) => counted(months as u64, "month"),
            Self::Seconds(seconds) if seconds % 86_400 == 0 => counted(seconds as u64 / 86_400, "day"),
            Self::Seconds(seconds) => duration(std::time::Duration::from_secs(seconds as u64)),
        })
    }
}

/// Without its time of day, if that is midnight.
pub fn shown(time: DateTime) -> String {
    time.strftime(if time.time() == Time::midnight() { "%Y-%m-%d" } else { "%Y-%m-%d %H:%M" }).to_string()
}

/// Whether it is a time, and not a bound that only catches NULLs.
fn is_plausible(bound: &DateTime) -> bool {
    bound.year() > 1971
}

impl Interval {
    /// That between the last two bounds.
    pub fn of(partitioning: &Partitioning) -> Option<Self> {
        match Vec::from_iter(partitioning.bounds().into_iter().filter(is_plausible))[..] {
            [.., from, to] => {
                let months = i64::from(to.year() - from.year()) * 12 + i64::from(to.month() - from.month());
                let is_by_month = months > 0 && from.checked_add(months.months()).is_ok_and(|end| end == to);
                Some(if is_by_month {
                    Self::Months(months)
                } else {
                    Self::Seconds(to.duration_since(from).as_secs().max(1))
                })
            }
            [_] if partitioning.scale == Scale::Year => Some(Self::Months(12)),
            _ => None,
        }
    }

    fn step(self, time: DateTime, times: i64) -> Option<DateTime> {
        match self {
            Self::Months(months) => time.checked_add(jiff::Span::new().try_months(months * times).ok()?).ok(),
            Self::Seconds(seconds) => time.checked_add(SignedDuration::from_secs(seconds * times)).ok(),
        }
    }
}

/// The times that a name may stand for: its start, its last day and its end.
fn named_times(from: DateTime, to: DateTime) -> [DateTime; 3] {
    [from, to.saturating_sub(1.day()), to]
}

/// The name for a new range, like those of the last ones. `nth` counts the new ones from 1.
fn name(partitioning: &Partitioning, interval: Interval, (from, to): (DateTime, DateTime), nth: usize) -> String {
    let dated = partitioning.partitions.iter().filter_map(|one| Some((one, one.to.filter(is_plausible)?)));
    let models =
        Vec::from_iter(dated.rev().take(2).map(|(one, to)| (&one.name, interval.step(to, -1).unwrap_or(to), to)));
    let (last, last_from, last_to) =
        models.first().map_or(("p", from, to), |(name, from, to)| (name.as_str(), *from, *to));
    let spelled = |spelling: &str, which: usize, (from, to): (DateTime, DateTime)| {
        let old = named_times(last_from, last_to)[which].strftime(spelling).to_string();
        let start = last.rfind(&old)?;
        Some(format!(
            "{}{}{}",
            &last[..start],
            named_times(from, to)[which].strftime(spelling),
            &last[start + old.len()..]
        ))
    };
    let is_free = |name: &String| partitioning.partitions.iter().all(|one| !one.name.eq_ignore_ascii_case(name));
    for needed in (1..=models.len()).rev() {
        for (spelling, which) in SPELLINGS.into_iter().flat_map(|spelling| [0, 1, 2].map(|which| (spelling, which))) {
            let explains = |(name, from, to): &(&String, DateTime, DateTime)| {
                spelled(spelling, which, (*from, *to)).as_ref() == Some(*name)
            };
            let next = spelled(spelling, which, (to, interval.step(to, 1).unwrap_or(to)));
            if models[..needed].iter().all(explains)
                && let Some(name) =
                    spelled(spelling, which, (from, to)).filter(|name| is_free(name) && Some(name) != next.as_ref())
            {
                return name;
            }
        }
    }
    let stem = last.trim_end_matches(|c: char| c.is_ascii_digit());
    let digits = &last[stem.len()..];
    let counter = digits.parse::<usize>().ok().filter(|_| from >= last_to);
    let counted = counter.map(|number| format!("{stem}{:0width$}", number + nth, width = digits.len())).filter(is_free);
    let spelling = if from.time() == Time::midnight() { "%Y%m%d" } else { "%Y%m%d%H%M" };
    let dated = format!("{}_{}", stem.trim_end_matches('_'), from.strftime(spelling));
    let numbered = (2..).map(|number| format!("{dated}_{number}"));
    counted.into_iter().chain([dated.clone()]).chain(numbered).find(is_free).unwrap_or_default()
}

/// The partitions that the table needs to take a row at `time`. The error says why it cannot have them.
pub fn until(partitioning: &Partitioning, time: DateTime) -> Result<Vec<Partition>, String> {
    let unknown = || "has too few partitions to tell their interval by; add the next one yourself".to_owned();
    let end = partitioning.bounds().pop().ok_or_else(unknown)?;
    let mut new = Vec::new();
    for (mut from, limit) in partitioning.gaps().into_iter().chain([(end, DateTime::MAX)]) {
        while from <= time && from < limit {
            let interval = Interval::of(partitioning).ok_or_else(unknown)?;
            let to = interval.step(from, 1).filter(|_| new.len() < MOST_NEW);
            let to = to.ok_or_else(|| {
                format!("would need over {MOST_NEW} new partitions of {interval} each; ask for less ahead")
            })?;
            let nth = 1 + new.iter().filter(|one: &&Partition| one.from >= Some(end)).count();
            let name = name(partitioning, interval, (from, to), nth);
            new.push(Partition { name, from: Some(from), to: Some(to.min(limit)), ..Partition::default() });
            from = to;
        }
    }
    Ok(new)
}

/// The partition that a row at `time` lacks, if it does.
pub fn room_for(partitioning: &Partitioning, time: DateTime) -> Option<Partition> {
    let all = &partitioning.partitions;
    if all.iter().any(|one| one.from.is_none_or(|from| from <= time) && one.to.is_none_or(|to| time < to)) {
        return None;
    }
    let interval = Interval::of(partitioning).unwrap_or(Interval::Months(1));
    let anchor = partitioning.bounds().pop().unwrap_or(time.first_of_month().start_of_day());
    let mut steps = match interval {
        Interval::Months(months) => {
            (i64::from(time.year() - anchor.year()) * 12 + i64::from(time.month() - anchor.month())).div_euclid(months)
        }
        Interval::Seconds(seconds) => time.duration_since(anchor).as_secs().div_euclid(seconds),
    };
    steps -= i64::from(interval.step(anchor, steps)? > time);
    let range = (interval.step(anchor, steps)?, interval.step(anchor, steps + 1)?);
    let from = all.iter().filter_map(|one| one.to).filter(|to| *to <= time).fold(range.0, DateTime::max);
    let to = all.iter().filter_map(|one| one.from).filter(|from| *from > time).fold(range.1, DateTime::min);
    Some(Partition {
        name: name(partitioning, interval, range, 1),
        from: Some(from),
        to: Some(to),
        ..Partition::default()
    })
}

/// The warning, if the last range ends within a week, or within two of its own length.
pub fn running_out(table: &TableName, partitioning: &Partitioning) -> Option<String> {
    let end = partitioning.lasts_until()?;
    let two_more = Interval::of(partitioning).and_then(|interval| interval.step(partitioning.now, 2));
    let soon = two_more.into_iter().fold(partitioning.now.saturating_add(WARNING_TIME), DateTime::min);
    let fate = match partitioning.partitions.iter().find(|one| one.to.is_none()) {
        Some(open) => format!("pile up in {}", open.name),
        None => "are refused".to_owned(),
    };
    (end < soon).then(|| {
        format!("the partitions of {table} end at {}, and later rows {fate} until partitions are created", shown(end))
    })
}
