//! Times the contenders in turn on equal tables, and checks every result.

use std::time::{Duration, Instant};

use mysql::prelude::Queryable;

use crate::contenders::{Tool, archive_line, earlier_binary, median, rounds};
use crate::delay;
use crate::measuring::Cost;
use crate::support::{Database, Home, PrivateServer, Server};
use crate::workload::{DUE, MAIN, Workload, checksum, discard};

const LOOP_ROWS: u64 = 5000;

#[derive(Clone, Copy)]
pub struct Race<'a> {
    pub servers: &'a [PrivateServer; 2],
    pub workload: Workload,
    pub purge: bool,
    pub round_trip: Option<Duration>,
}

impl Race<'_> {
    fn reached(&self, database: &Database) -> Database {
        let port = self.round_trip.map_or(database.server.port, |delay| delay::link_to(database.server.port, delay));
        Database { server: Server { port, ..database.server }, ..database.clone() }
    }

    pub fn heat(&self, tool: Tool, mut meanwhile: impl FnMut(&Home)) -> (Cost, Home) {
        let (home, source) = (Home::default(), self.workload.fill(&self.servers[0]));
        let dest = self.servers[1].server.database(&self.workload.create_table("t"));
        let expected = [format!("t WHERE {DUE}"), format!("t WHERE NOT {DUE}")].map(|rows| checksum(&source, &rows));
        assert!(expected[0].starts_with(&format!("{}|", self.workload.due)));
        // A first run into a table lasts 3 s at least, which is all that a short race would show.
        if tool == Tool::Stowdeck && !self.purge && self.workload.due < MAIN.due {
            home.run(&format!("{} --max-rows 1", archive_line(&source, Some(&dest)))).exits(4);
        }
        let run = tool.start(&home, &self.reached(&source), (!self.purge).then(|| self.reached(&dest)).as_ref());
        let (outcome, cost) = Cost::of(run, || meanwhile(&home));
        outcome.exits(0);
        assert_eq!(checksum(&source, "t"), expected[1]);
        assert!(self.purge || checksum(&dest, "t") == expected[0], "{tool:?} damaged rows");
        discard(&[&source, &dest]);
        (cost, home)
    }

    /// The limit: no client, no second server and no check.
    fn loop_inside_one_server(&self) -> f64 {
        let source = self.workload.fill(&self.servers[0]);
        source.execute(&self.workload.create_table("a"));
        let (expected, mut connection) = (checksum(&source, &format!("t WHERE {DUE}")), source.connect());
        let started = Instant::now();
        for first in (0..self.workload.due).step_by(LOOP_ROWS as usize) {
            let rows = format!("FROM t WHERE id > {first} AND id <= {} AND {DUE}", first + LOOP_ROWS);
            for sql in [
                "BEGIN".to_owned(),
                format!("INSERT INTO a SELECT * {rows}"),
                format!("DELETE {rows}"),
                "COMMIT".to_owned(),
            ] {
                connection.query_drop(sql).unwrap();
            }
        }
        let took = started.elapsed();
        assert_eq!(checksum(&source, "a"), expected);
        discard(&[&source]);
        took.as_secs_f64()
    }

    pub fn run(&self, title: &str, with_loop: bool) {
        let (mut ours, mut theirs, mut limits) = (Vec::new(), Vec::new(), Vec::new());
        println!("{title}: {} of {} rows", self.workload.due, self.workload.rows);
        for _ in 0..rounds() {
            let (cost, home) = self.heat(Tool::Stowdeck, |_| {});
            let bulk = self.heat(Tool::PtBulk, |_| {}).0;
            limits.extend(with_loop.then(|| self.loop_inside_one_server()));
            println!(
                "  stowdeck {:.1?}, pt-archiver {:.1?}; locks: {}",
                cost.took,
                bulk.took,
                home.lock_times(home.runs().len() as u32)
            );
            ours.push(cost);
            theirs.push(bulk);
        }
        let [seconds, cpu, memory] =
            [|cost: &Cost| cost.took.as_secs_f64(), |cost: &Cost| cost.cpu_seconds, |cost: &Cost| cost.mebibytes]
                .map(|measure: fn(&Cost) -> f64| [&ours, &theirs].map(|costs| median(costs.iter().map(measure))));
        println!(
            "  medians: stowdeck {:.2} s ({:.1} s CPU, {:.0} MiB), pt-archiver bulk {:.2} s ({:.1} s CPU): {:.2} times as fast",
            seconds[0],
            cpu[0],
            memory[0],
            seconds[1],
            cpu[1],
            seconds[1] / seconds[0]
        );
        if with_loop {
            let limit = median(limits);
            println!("  the loop inside one server {limit:.2} s: stowdeck takes {:.2} times that", seconds[0] / limit);
        }
    }

    /// The two take turns at going first.
    pub fn against_earlier(&self) {
        if earlier_binary().is_none() {
            return println!("earlier: STOWDECK_BENCH_EARLIER names no binary to compare with");
        }
        let (tools, mut seconds) = ([Tool::Stowdeck, Tool::Earlier], [Vec::new(), Vec::new()]);
        for round in 0..rounds() {
            for place in [round % 2, 1 - round % 2] {
                seconds[place].push(self.heat(tools[place], |_| {}).0.took.as_secs_f64());
            }
            println!("  this binary {:.2} s, the earlier one {:.2} s", seconds[0][round], seconds[1][round]);
        }
        let [now, earlier] = seconds.map(median);
        println!("medians: {now:.2} s against {earlier:.2} s: {:.3} times the time", now / earlier);
    }

    pub fn row_by_row(&self) {
        let seconds = median((0..rounds()).map(|_| self.heat(Tool::PtRowByRow, |_| {}).0.took.as_secs_f64()));
        println!(
            "pt-archiver row by row: {} rows in {seconds:.1} s, {:.0} a second",
            self.workload.due,
            self.workload.due as f64 / seconds
        );
    }

    /// The median error of the remaining time, from 10% done onward, as a share of the time that really remained.
    fn estimate_error(&self) -> f64 {
        let (mut looked, mut estimates, mut ended) = (Instant::now(), Vec::new(), Instant::now());
        self.heat(Tool::Stowdeck, |home| {
            ended = Instant::now();
            if looked.elapsed() > Duration::from_millis(300) {
                let run = home.runs().pop().unwrap_or_default();
                looked = Instant::now();
                let left = run["progress"]["seconds_left"].as_f64().filter(|_| run["percent"].as_f64() >= Some(10.0));
                estimates.extend(left.map(|seconds| (looked, seconds)));
            }
        });
        let remained = |at: Instant| ended.saturating_duration_since(at).as_secs_f64();
        median(estimates.iter().map(|(at, seconds)| (seconds - remained(*at)).abs() / remained(*at).max(0.001)))
    }

    pub fn scale(&self) {
        let tenfold = Self { workload: Workload::with_due(self.workload.due * 10), ..*self };
        let heats: Vec<[Cost; 2]> =
            (0..rounds()).map(|_| [self, &tenfold].map(|race| race.heat(Tool::Stowdeck, |_| {}).0)).collect();
        let seconds = [0, 1].map(|size| median(heats.iter().map(|costs| costs[size].took.as_secs_f64())));
        let memory = [0, 1].map(|size| median(heats.iter().map(|costs| costs[size].mebibytes)));
        println!(
            "{} rows in {:.2} s and {:.0} MiB; ten times as many in {:.2} s and {:.0} MiB: {:.1} times the time",
            self.workload.due,
            seconds[0],
            memory[0],
            seconds[1],
            memory[1],
            seconds[1] / seconds[0]
        );
        println!("median error of the remaining time: {:.1}%", tenfold.estimate_error() * 100.0);
    }
}
