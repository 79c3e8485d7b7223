//! `stats` and `status`.

use super::Exit;
use super::output::{self, Format, or_dash, say};
use crate::model::{Moment, Tally, count};
use crate::ops::{self, runs, scheduling};
use crate::scheduler::metrics;
use crate::store::Store;

fn row(label: &str, tally: &Tally) -> [String; 5] {
    let results: Vec<String> =
        tally.by_status.iter().map(|(status, runs)| format!("{} {status}", count(*runs))).collect();
    [label.to_owned(), count(tally.runs), tally.rate_text(), count(tally.rows_moved), results.join(", ")]
}

pub async fn stats(store: &Store, format: Format) -> Exit {
    runs::catch_up(store).await?;
    let stats = ops::stats::stats(store, Moment::now()).await?;
    if format.json {
        return output::json(&stats).map(|()| 0);
    }
    let busy = |tallies: &[Tally], label: std::ops::Range<usize>| -> Vec<[String; 5]> {
        let with_runs = tallies.iter().filter(|tally| tally.runs > 0);
        with_runs.map(|tally| row(&tally.start.local()[label.clone()], tally)).collect()
    };
    let sections = [
        ("PERIOD", vec![row("today", &stats.today), row("7 days", &stats.week)]),
        ("DAY", busy(&stats.days, 0..10)),
        ("HOUR", busy(&stats.hours, 5..16)),
        ("MINUTE", busy(&stats.minutes[stats.minutes.len() - 15..], 11..16)),
    ];
    for (title, rows) in sections.into_iter().filter(|(_, rows)| !rows.is_empty()) {
        output::table([title, "RUNS", "SUCCESS", "ROWS", "RESULTS"], rows)?;
        say("")?;
    }
    Ok(0)
}

pub async fn metrics(store: &Store) -> Exit {
    runs::catch_up(store).await?;
    say(metrics::text(store, scheduling::health(store).await?.scheduling).await?.trim_end()).map(|()| 0)
}

pub async fn status(store: &Store, format: Format) -> Exit {
    let health = scheduling::health(store).await?;
    let mut lines = vec![
        ("scheduler", health.describe(Moment::now())),
        ("next time", or_dash(health.next_fire.map(Moment::local))),
        ("runs", format!("{} running, {} queued", health.running, health.queued)),
        ("alerts", format!("{} stuck", health.stuck_alerts)),
    ];
    lines.extend(store.host().map(|host| ("this host", host.to_owned())));
    lines.extend(health.silent_hosts.iter().map(|host| ("silent", format!("the host {host}"))));
    lines.extend(health.holds.iter().map(|hold| ("hold", hold.describe(Moment::now()))));
    let concerns = crate::ops::attention::concerns(store, &health).await?;
    lines.extend(
        concerns.iter().map(|own| ("attention", crate::model::one_line(&format!("{}: {}", own.subject, own.detail)))),
    );
    if format.json {
        let mut value = serde_json::to_value(&health)?;
        value["attention"] = serde_json::to_value(concerns)?;
        output::json(&value)?
    } else {
        say(output::fields(&lines))?
    }
    Ok((!health.scheduling).into())
}
