//! Opens the store that a home uses.

use std::sync::Arc;

use anyhow::{Result, bail};

use super::passwords::with_client_settings;
use crate::db::store_connection;
use crate::model::{Address, PasswordSource, invalid};
use crate::store::{Connect, Home, Purpose, Store};

/// The key of a shared store's password.
pub const STORE_SECRET: &str = "store";

pub fn store_link(home: &Home, mut address: Address, host: &str) -> Result<Connect> {
    if let Address::Postgres(server) = &mut address {
        server.password = server.password.take().or(home.secret(STORE_SECRET)?);
    }
    let endpoint = address.endpoint();
    let Address::Postgres(server) = with_client_settings(address, &PasswordSource::Client)? else {
        invalid!("a shared store is a PostgreSQL database; write postgres://user@host:5432/database");
    };
    if server.options.contains_key("schema") {
        invalid!("a shared store takes a database of its own; leave schema out of the URL");
    }
    let link = Arc::new((server, endpoint, format!("stowdeck {host}")));
    Ok(Arc::new(move || {
        let link = link.clone();
        Box::pin(async move { store_connection(&link.0, &link.1, &link.2).await })
    }))
}

pub async fn open_store(home: Home, purpose: Purpose) -> Result<Store> {
    let Some(membership) = home.membership()? else { return Store::open(home, purpose).await };
    if membership.is_interrupted {
        bail!(
            "this home has not finished joining; run `stowdeck join {} --name {}` again",
            membership.url,
            membership.name
        );
    }
    let link = store_link(&home, Address::parse(&membership.url)?, &membership.name)?;
    Store::open_shared(home, membership, link, purpose).await
}
