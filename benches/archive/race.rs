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
        let (dest, tables) = (self.servers[1].server.database(&self.workload.create_tables()), self.workload.tables());
        let sums = |database: &Database, rows: &str| {
            Vec::from_iter(tables.iter().map(|table| checksum(database, &format!("{table} WHERE {rows}"))))
        };
        let expected = [DUE, &format!("NOT {DUE}")].map(|rows| sums(&source, rows));
        assert!(expected[0][0].starts_with(&format!("{}|", self.workload.due)));
        // A first run into a table lasts 3 s at least, which is all that a short race would show.
        if !tool.is_pt_archiver() && !self.purge && self.workload.due < MAIN.due {
            home.run(&format!("{} --max-rows 1", archive_line(&source, Some(&dest)))).exits(4);
        }
        let logged = || -> u64 {
            source
                .rows("SHOW BINARY LOGS")
                .iter()
                .map(|log| log.split('|').nth(1).unwrap().parse::<u64>().unwrap())
                .sum()
        };
        let (cpu_before, logged_before) = (self.servers.each_ref().map(PrivateServer::cpu_seconds), logged());
        let mut cost = Cost::default();
        for table in tables.iter().filter(|table| tool.is_pt_archiver() || **table == "t") {
            let run = tool.start_on(
                table,
                &home,
                &self.reached(&source),
                (!self.purge).then(|| self.reached(&dest)).as_ref(),
            );
            let (outcome, own) = Cost::of(run, || meanwhile(&home));
            outcome.exits(0);
            cost = Cost { took: cost.took + own.took, cpu_seconds: cost.cpu_seconds + own.cpu_seconds, ..own };
        }
        [cost.source_cpu_seconds, cost.dest_cpu_seconds] =
            [0, 1].map(|side| self.servers[side].cpu_seconds() - cpu_before[side]);
        cost.binlog_bytes = logged() - logged_before;
        assert_eq!(sums(&source, "TRUE"), expected[1]);
        assert!(self.purge || sums(&dest, "TRUE") == expected[0], "{tool:?} damaged rows");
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
        for round in 0..rounds() {
            // The two take turns at going first, since a server's first work is on memory that it has yet to touch.
            let early_bulk = (round % 2 == 1).then(|| self.heat(Tool::PtBulk, |_| {}).0);
            let (cost, home) = self.heat(Tool::Stowdeck, |_| {});
            let bulk = early_bulk.unwrap_or_else(|| self.heat(Tool::PtBulk, |_| {}).0);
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
        let servers = |costs: &[Cost]| {
            let [source, dest] = [|cost: &Cost| cost.source_cpu_seconds, |cost: &Cost| cost.dest_cpu_seconds]
                .map(|measure: fn(&Cost) -> f64| median(costs.iter().map(measure)));
            format!("{source:.1} s + {dest:.1} s")
        };
        println!(
            "  CPU of the source and the dest: {} under stowdeck, {} under pt-archiver",
            servers(&ours),
            servers(&theirs)
        );
        if with_loop {
            let limit = median(limits);
            println!("  the loop inside one server {limit:.2} s: stowdeck takes {:.2} times that", seconds[0] / limit);
        }
    }

    pub fn whole_partitions(&self) {
        let heats = Vec::from_iter(
            (0..rounds()).map(|_| [Tool::WholePartitions, Tool::PtBulk].map(|tool| self.heat(tool, |_| {}).0)),
        );
        let compare = |what: &str, measure: fn(&Cost) -> f64| {
            let [ours, theirs] = [0, 1].map(|place| median(heats.iter().map(|costs| measure(&costs[place]))));
            println!(
                "  {what}: stowdeck {ours:.2}, pt-archiver bulk {theirs:.2}, which is {:.2} times that",
                theirs / ours
            );
        };
        println!("whole partitions on MySQL 8.4: {} of {} rows", self.workload.due, self.workload.rows);
        compare("seconds", |cost| cost.took.as_secs_f64());
        compare("the source's CPU", |cost| cost.source_cpu_seconds);
        compare("the dest's CPU", |cost| cost.dest_cpu_seconds);
        compare("the client's CPU", |cost| cost.cpu_seconds);
        compare("bytes of binlog", |cost| cost.binlog_bytes as f64);
        let smaller = Self {
            workload: Workload { rows: self.workload.rows / 4, due: self.workload.due / 4, ..self.workload },
            ..*self
        };
        let memory = [
            median(heats.iter().map(|costs| costs[0].mebibytes)),
            smaller.heat(Tool::WholePartitions, |_| {}).0.mebibytes,
        ];
        println!("  memory: {:.0} MiB, and {:.0} MiB with a quarter of the rows", memory[0], memory[1]);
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
        // The machine's own speed drifts, so each round is compared with its neighbour.
        let ratio = median(seconds[0].iter().zip(&seconds[1]).map(|(now, earlier)| now / earlier));
        let [now, earlier] = seconds.map(|all| all.iter().sum::<f64>());
        println!("the median round: {ratio:.3} times the time; in all, {now:.1} s against {earlier:.1} s");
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
