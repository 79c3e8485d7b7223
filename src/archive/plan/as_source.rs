//! Has an archive's server read a filter, or count an age, as the archive's source would.

use anyhow::Result;

use super::records::{Clients, cutoff_in, offset_text, seasonal_offsets, shape_of, shapes_of, shard_shape};
use crate::archive::Request;
use crate::db::{Cutoff, Db, DbError, Failure, Kind, Server, Table};
use crate::model::{Age, Direction, Expression, Syntax, refuse};

pub async fn purges_archive(db: &mut Db, table: &Table, request: &Request) -> Result<bool> {
    if request.direction != Direction::Purge || table.own_mark.is_some() {
        return Ok(request.direction == Direction::Purge);
    }
    match shape_of(db, &table.name).await {
        // The notes are of other tables, to which this account has no rights.
        Err(error) if error.downcast_ref::<DbError>().is_some_and(|cause| cause.failure == Failure::Denied) => {
            Ok(false)
        }
        shape => Ok(shape?.is_some()),
    }
}

/// The cutoff of the request's age in the table that it empties.
pub async fn cutoff_for(db: &mut Db, table: &Table, request: &Request, age: Age) -> Result<Cutoff> {
    match purges_archive(db, table, request).await? {
        true => cutoff_in(db, table, age).await,
        false => Ok(db.engine.cutoff(age).await?),
    }
}

/// What in a filter goes by the session's zone.
struct ZoneUse {
    names_instant: bool,
    names_local_date: bool,
    /// It turns the clock, or a Unix time, into a local time or back.
    converts: bool,
}

impl ZoneUse {
    fn in_filter(expression: &Expression, table: &Table) -> Self {
        let names = |kind: Kind| table.columns.iter().any(|own| own.kind == kind && expression.names(&own.name));
        let converts = expression.reads_local_clock() || expression.calls().any(|call| call == "from_unixtime");
        Self { names_instant: names(Kind::Timestamp), names_local_date: names(Kind::Date), converts }
    }

    /// An instant compares with the clock alike in every zone.
    fn needs_summer_time(&self, expression: &Expression) -> bool {
        match self.names_instant {
            _ if expression.names("time_zone") => false,
            true => self.names_local_date || expression.has_date_literal() || !expression.calls_only_the_clock(),
            false => self.converts && (self.names_local_date || expression.has_date_literal()),
        }
    }
}

/// `None` where the server's own zone will do.
async fn zone_on_mysql(db: &mut Db, clients: &Clients, table: &Table, filter: &Expression) -> Result<Option<String>> {
    let used = ZoneUse::in_filter(filter, table);
    if !used.names_instant && !used.converts && filter.tables_read().is_empty() {
        return Ok(None);
    }
    if let Some(zone) = &clients.zone
        && db.knows_zone(zone).await?
    {
        return Ok(Some(zone.clone()));
    }
    let Some([january, july]) = clients.offsets else { return Ok(clients.zone.clone()) };
    if seasonal_offsets(db).await? == [january, july] {
        return Ok(None);
    }
    let standard = offset_text(january.min(july));
    if january != july && used.needs_summer_time(filter) {
        refuse!(
            "the source of {} has summer time, in a zone that {} does not know, so the filter could be an hour off. Compare \
             a DATETIME with a written time, and a TIMESTAMP as in ts < CONVERT_TZ('2026-01-31 00:00', '{standard}', @@time_zone)",
            table.name,
            db.server().name
        );
    }
    Ok(Some(standard))
}

/// Whoever types a filter may have either server in mind.
fn check_own_mode(server: &Server, mode: &str, table: &Table, filter: &Expression) -> Result<()> {
    let has = |modes: &str, mode: &str| modes.split(',').any(|own| own == mode);
    let is_only_here = |name: &str| has(&server.client_mode, name) && !has(mode, name);
    let quoted = table.columns.iter().find(|column| filter.has_string_in_double_quotes(&column.name));
    let (mode, remedy) = match quoted {
        Some(column) if is_only_here("ANSI_QUOTES") => ("ANSI_QUOTES", format!("write `{0}` or '{0}'", column.name)),
        _ if is_only_here("PIPES_AS_CONCAT") && filter.has_pipes() => {
            ("PIPES_AS_CONCAT", "write concat() or OR".into())
        }
        _ => return Ok(()),
    };
    refuse!(
        "{} has {mode} and the source of {} has not, so the filter has two meanings; {remedy}",
        server.name,
        table.name
    )
}

/// An archive's server, with the zone, the SQL mode and the date order in which its source would read `filter`.
pub async fn as_its_source(db: &mut Db, server: &Server, archive: &Table, filter: &str) -> Result<Server> {
    let (mut reader, mut shapes) = (server.clone(), shapes_of(db, &archive.name).await?);
    if shapes.len() > 1
        && archive.shard.is_some()
        && let Some(own) = shard_shape(db, &archive.name, archive.shard.as_deref()).await?
    {
        shapes = vec![own];
    }
    let Some(clients) = shapes.first().map(|shape| &shape.clients).filter(|_| !server.has_client_overrides) else {
        return Ok(reader);
    };
    let mut syntax = db.engine.dialect().syntax();
    let is_mysql = matches!(syntax, Syntax::MySql { .. });
    if let Some(mode) = if is_mysql { &clients.sql_mode } else { &clients.date_order } {
        reader.client_mode.clone_from(mode);
    }
    if is_mysql {
        syntax = Syntax::in_sql_mode(&reader.client_mode);
    }
    // `fix_filter` reports one that does not parse.
    let Ok(expression) = Expression::parse(filter, syntax) else { return Ok(reader) };
    let used = ZoneUse::in_filter(&expression, archive);
    let zone_of = |clients: &Clients| clients.offsets.ok_or_else(|| clients.zone.clone());
    if used.converts && used.names_local_date && shapes.iter().any(|shape| zone_of(&shape.clients) != zone_of(clients))
    {
        refuse!(
            "the shards of {} are in several zones, so the clock has several readings; write the time",
            archive.name
        );
    }
    let mut zone = clients.zone.clone();
    if is_mysql {
        check_own_mode(server, &reader.client_mode, archive, &expression)?;
        zone = zone_on_mysql(db, clients, archive, &expression).await?;
    }
    Ok(Server { client_zone: zone.unwrap_or(reader.client_zone), ..reader })
}
