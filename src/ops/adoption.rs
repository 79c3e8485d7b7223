//! Vouching, once, that an archive is its source's own.

use anyhow::Result;

use crate::archive::{self, Request};
use crate::model::{Direction, Step, invalid};
use crate::resolve;
use crate::store::Store;

/// What the operator is asked to vouch for.
pub const MEANING: &str = "Adopting says that the archive has this source's rows and no other's, that its columns \
    mean what the source's do, and that nothing feeds it from the source. Equal rows in it then count as copies.";

async fn requests(store: &Store, step: &Step) -> Result<Vec<Request>> {
    let Some(shares) = resolve::shares(store, step).await? else {
        return Ok(vec![resolve::request(store, step).await?]);
    };
    let mut requests = Vec::new();
    for share in shares {
        requests.push(share.request(store).await?);
    }
    Ok(requests)
}

/// Returns the archives that were adopted. One that does not exist yet needs no adopting.
pub async fn adopt(store: &Store, steps: &[Step]) -> Result<Vec<String>> {
    let steps: Vec<&Step> =
        steps.iter().filter(|step| step.direction().is_some_and(|direction| direction != Direction::Purge)).collect();
    if steps.is_empty() {
        invalid!("there is no archive to adopt, since no step has a dest");
    }
    let mut adopted = Vec::new();
    for step in steps {
        for request in requests(store, step).await? {
            for name in archive::adopt(&store.home, &request).await? {
                let detail = format!("as the archive of {} on {}", request.table, request.production.name());
                store.audit("adopt", &name, &detail).await?;
                adopted.push(name);
            }
        }
    }
    Ok(adopted)
}

pub fn summary(adopted: &[String]) -> String {
    match adopted {
        [] => "the archive does not exist yet, so there was nothing to adopt".to_owned(),
        _ => format!("adopted {}", crate::model::some_of(adopted.iter().map(String::as_str))),
    }
}
