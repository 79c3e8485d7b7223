//! `next`.

use std::ops::Add;

use clap::Args;

use super::Exit;
use super::output::say;
use crate::model::{Moment, Schedule, invalid, moment};

#[derive(Args)]
pub struct Next {
    /// Five crontab fields in quotes, a name such as @daily, or "every 30s"
    #[arg(value_name = "EXPR")]
    schedule: Schedule,
    /// Time zone; by default this host's
    #[arg(long, value_name = "Z")]
    zone: Option<String>,
    /// Start after this time, or this long from now
    #[arg(long, value_name = "TIME")]
    after: Option<String>,
    /// How many times to print
    #[arg(long, value_name = "N", default_value_t = 5)]
    count: usize,
}

impl Next {
    pub fn run(self) -> Exit {
        let zone = moment::zone(self.zone.as_deref())?;
        let after =
            self.after.map_or_else(|| Ok(Moment::now()), |text| Moment::parse_relative(&text, &zone, Moment::add))?;
        if matches!(self.schedule, Schedule::Manual | Schedule::Reboot) {
            invalid!("{} has no times: it runs {}", self.schedule, self.schedule.describe());
        }
        for time in self.schedule.times(after, &zone, "").take(self.count) {
            say(time.timestamp().display_with_offset(zone.to_offset(time.timestamp())).to_string())?;
        }
        Ok(0)
    }
}
