//! The operator's word that an archive is a source's own.

use anyhow::Result;

use crate::archive::{Request, dest, months};
use crate::model::Address;
use crate::store::Home;

/// Returns the archive's name, unless there is none yet.
async fn adopt_once(home: &Home, request: &Request) -> Result<Option<String>> {
    let (mut production, mut dest) = dest::connect(request, |_| request.db_options("adopt")).await?;
    let inspection = dest::inspect(home, &mut production, &mut *dest, request, None, &Default::default()).await?;
    inspection.plan.refuse_if_unsafe()?;
    let server = request.archive.as_ref().map(Address::name).unwrap_or_default();
    Ok(dest.adopt(request, &inspection).await?.then(|| format!("{} on {server}", inspection.members[0].archive_name)))
}

/// Moves no row. Returns the archives that were adopted.
pub async fn adopt(home: &Home, request: &Request) -> Result<Vec<String>> {
    let mut request = Request { adopts: true, ..request.clone() };
    let mut adopted = Vec::new();
    for period in months::existing(&request).await? {
        request.selection.period = period;
        adopted.extend(adopt_once(home, &request).await?);
    }
    dest::mount::remember(home, &request)?;
    Ok(adopted)
}
