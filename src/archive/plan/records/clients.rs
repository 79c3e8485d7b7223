//! The settings under which the source's clients read a filter.

use anyhow::Result;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::db::Db;
use crate::model::{Age, Moment, Syntax, Unit};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Clients {
    /// Not MySQL's word for the host's own zone, which means another on another host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// On MySQL, for a server that does not know that zone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offsets: Option<[i64; 2]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sql_mode: Option<String>,
    /// On PostgreSQL, whether they take the day or the month first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub date_order: Option<String>,
}

/// The seconds by which the server's clocks are ahead of UTC, in January and in July.
pub async fn seasonal_offsets(db: &mut Db) -> Result<[i64; 2]> {
    let this_month = Moment::now().in_zone(&TimeZone::UTC).month();
    let mut offsets = [0; 2];
    for (offset, month) in offsets.iter_mut().zip([1, 7]) {
        let count = (this_month - month).rem_euclid(12).unsigned_abs().into();
        *offset = db.engine.cutoff(Age { count, unit: Unit::Month }).await?.utc_offset().unwrap_or(0);
    }
    Ok(offsets)
}

/// As in `-08:00`.
pub fn offset_text(seconds: i64) -> String {
    let minutes = seconds.abs() / 60;
    format!("{}{:02}:{:02}", if seconds < 0 { '-' } else { '+' }, minutes / 60, minutes % 60)
}

impl Clients {
    pub async fn of(production: &mut Db) -> Result<Self> {
        let server = production.server().clone();
        let zone = Some(server.client_zone).filter(|zone| !["", "SYSTEM"].contains(&zone.as_str()));
        Ok(match production.engine.dialect().syntax() {
            Syntax::MySql { .. } => {
                let offsets = Some(seasonal_offsets(production).await?);
                Self { zone, offsets, sql_mode: Some(server.client_mode), date_order: None }
            }
            Syntax::Postgres => Self { zone, date_order: Some(server.client_mode), ..Self::default() },
            Syntax::Sqlite => Self::default(),
        })
    }
}
