//! `report` and `ledger`.

use clap::Args;

use super::Exit;
use super::output::{self, Format, or_dash};
use crate::model::{LedgerEntry, Moment, bytes, count, for_spreadsheet, one_line};
use crate::ops::report::{self, Grouping, ReportLine};
use crate::store::Store;

#[derive(Args)]
pub struct Ledger {
    /// Read the ledger that stands beside the archives there, and not the home's
    #[arg(long, value_name = "D")]
    dest: Option<String>,
    /// Only this table, as TABLE or DATABASE.TABLE
    #[arg(long, value_name = "T")]
    table: Option<String>,
    /// Only what was done from this date or time on, or from this long ago, such as 30d
    #[arg(long, value_name = "TIME", value_parser = Moment::parse_past)]
    since: Option<Moment>,
    #[command(flatten)]
    format: Format,
}

impl Ledger {
    async fn entries(&self, store: &Store) -> anyhow::Result<Vec<LedgerEntry>> {
        let mut entries = report::entries(store, self.dest.as_deref(), self.table.as_deref()).await?;
        entries.retain(|entry| self.since.is_none_or(|since| entry.at >= since));
        Ok(entries)
    }

    pub async fn run(self, store: &Store) -> Exit {
        let line = |own: LedgerEntry| {
            let remark = own.remark.or(own.filter).unwrap_or_default();
            [
                own.at.local(),
                own.who,
                own.action.to_string(),
                or_dash(own.run),
                own.table,
                or_dash(own.dest),
                count(own.rows),
                remark,
            ]
        };
        let heading = ["TIME", "WHO", "ACTION", "RUN", "TABLE", "DEST", "ROWS", "FILTER OR REMARK"];
        self.format.list(self.entries(store).await?, heading, line).map(|()| 0)
    }
}

#[derive(Args)]
pub struct Report {
    /// What each line is about. A month is the one in which the work was done
    #[arg(long, default_value = "month")]
    by: Grouping,
    /// Print CSV, with exact numbers
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    ledger: Ledger,
}

impl Report {
    pub async fn run(self, store: &Store) -> Exit {
        let lines = report::report(store, &self.ledger.entries(store).await?, self.by).await?;
        if self.csv {
            let mut writer = csv::Writer::from_writer(Vec::new());
            for line in lines {
                writer.serialize(ReportLine { name: for_spreadsheet(&one_line(&line.name)).into_owned(), ..line })?;
            }
            return output::say(String::from_utf8(writer.into_inner()?)?.trim_end()).map(|()| 0);
        }
        let with_size = |rows: u64, size: u64| {
            if rows == 0 { "0".to_owned() } else { format!("{} ({})", count(rows), bytes(size)) }
        };
        let line = |own: ReportLine| {
            [
                own.name,
                with_size(own.archived_rows, own.archived_bytes),
                with_size(own.purged_rows, own.purged_bytes),
                with_size(own.restored_rows, own.restored_bytes),
                count(own.erased_rows),
                count(own.expired_rows),
                or_dash(own.backlog_rows.map(count)),
                or_dash(own.new_rows_per_day),
            ]
        };
        let name = self.by.to_string().to_uppercase();
        self.ledger
            .format
            .list(lines, [&name, "ARCHIVED", "PURGED", "RESTORED", "ERASED", "EXPIRED", "BACKLOG", "NEW A DAY"], line)
            .map(|()| 0)
    }
}
