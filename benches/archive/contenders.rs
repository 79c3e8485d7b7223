//! Starts each tool on the table `t`.

use std::process::{Command, Stdio};

use crate::support::server::PASSWORD;
use crate::support::{Database, Home, Running};
use crate::workload::DUE;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tool {
    Stowdeck,
    WholePartitions,
    /// The binary in `STOWDECK_BENCH_EARLIER`.
    Earlier,
    PtBulk,
    PtRowByRow,
}

impl Tool {
    /// Without a dest it purges. stowdeck has its default settings.
    pub fn start(self, home: &Home, source: &Database, dest: Option<&Database>) -> Running {
        self.start_on("t", home, source, dest)
    }

    pub fn is_pt_archiver(self) -> bool {
        matches!(self, Self::PtBulk | Self::PtRowByRow)
    }

    /// Only pt-archiver needs to be started on each table of a family.
    pub fn start_on(self, table: &str, home: &Home, source: &Database, dest: Option<&Database>) -> Running {
        if !self.is_pt_archiver() {
            let line =
                archive_line(source, dest) + if self == Self::WholePartitions { " --whole-partitions" } else { "" };
            let Some(earlier) = earlier_binary().filter(|_| self == Self::Earlier) else { return home.start(&line) };
            let mut command = Command::new(earlier);
            command.args(home.command(&line).get_args()).envs(home.variables()).stdin(Stdio::null());
            return Running::start(command);
        }
        let dsn = |database: &Database| {
            format!("h=127.0.0.1,P={},u=dba,p={PASSWORD},D={},t={table},L=1", database.server.port, database.name)
        };
        let mut command = Command::new("pt-archiver");
        command.args(["--source", &dsn(source), "--where", DUE, "--sentinel"]).arg(home.path("sentinel"));
        command.args("--limit 5000 --commit-each --charset utf8 --no-check-charset --no-version-check".split(' '));
        command.args(dest.map_or(vec!["--purge".to_owned()], |dest| vec!["--dest".to_owned(), dsn(dest)]));
        if self == Self::PtBulk {
            command.arg("--bulk-delete").args(dest.map(|_| "--bulk-insert"));
        }
        command.envs(home.variables()).stdin(Stdio::null());
        Running::start(command)
    }
}

pub fn archive_line(source: &Database, dest: Option<&Database>) -> String {
    let to = dest.map_or("--purge".to_owned(), |dest| format!("--dest {}", dest.url()));
    let children = if source.rows("SHOW TABLES LIKE 'items'").is_empty() { "" } else { "--with-children" };
    format!(
        "archive --source {} {to} --table t --column create_time --older-than 70d {children} --yes --json",
        source.url()
    )
}

pub fn earlier_binary() -> Option<std::ffi::OsString> {
    std::env::var_os("STOWDECK_BENCH_EARLIER")
}

pub fn require_pt_archiver() {
    let found = Command::new("pt-archiver").arg("--version").output();
    assert!(found.is_ok(), "this benchmark needs pt-archiver, from Debian's percona-toolkit");
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Whether the command line asks for the part `name`. No names ask for all.
pub fn is_wanted(name: &str) -> bool {
    let names: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    names.is_empty() || names.iter().any(|wanted| wanted == name)
}

pub fn rounds() -> usize {
    std::env::var("STOWDECK_BENCH_ROUNDS").map_or(3, |text| text.parse().unwrap())
}
