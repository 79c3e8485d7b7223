//! The operator's word that an archive is a source's own.

use anyhow::{Context, Result};

use super::plan::{connect, inspect};
use super::request::Request;
use super::{files, periods, records};
use crate::db::Options;
use crate::store::home::Home;

/// Returns the archive's name, unless there is none yet.
async fn adopt_once(home: &Home, request: &Request) -> Result<Option<String>> {
    let (mut production, mut archive) =
        connect(request, |_| Options { label: "adopt".to_owned(), ..request.db_options() }).await?;
    let inspection = inspect(home, &mut production, archive.as_mut(), request, None).await?;
    inspection.plan.refuse_if_unsafe()?;
    let members = &inspection.members;
    match &mut archive {
        None => files::record_source(request, &inspection).await?,
        Some(_) if members[0].archive.is_none() => return Ok(None),
        Some(archive) => {
            if !archive.has_notes_beside(&members[0].archive_name).await? {
                archive.engine.change_schema(archive.marker_table_ddl(&members[0].archive_name)).await?;
            }
            archive.begin().await?;
            records::write(archive, request, members, &inspection.records).await?;
            archive.commit().await?;
        }
    }
    Ok(Some(format!(
        "{} on {}",
        members[0].archive_name,
        request.archive.as_ref().map(|dest| dest.endpoint()).unwrap_or_default()
    )))
}

/// Moves no row. Returns the archives that were adopted.
pub async fn adopt(home: &Home, request: &Request) -> Result<Vec<String>> {
    request.archive.as_ref().context("a purge has no archive to adopt")?;
    let (mut request, mut adopted) = (Request { adopts: true, ..request.clone() }, Vec::new());
    for period in periods::existing(&request).await? {
        request.selection.period = period;
        adopted.extend(adopt_once(home, &request).await?);
    }
    Ok(adopted)
}
