//! Turns a connection's name, or a URL, into an address with its password.

use anyhow::{Context, Result};

use super::passwords::{account_secret, with_client_settings, with_password};
use crate::model::{Address, Connection, PasswordSource, invalid, is_url, suggestion};
use crate::store::Store;

pub async fn connection(store: &Store, name: &str) -> Result<Connection> {
    if let Some(connection) = store.connection(name).await? {
        return Ok(connection);
    }
    if name.contains(['@', '=']) {
        // It may be a mistyped URL or a DSN, password and all.
        invalid!("that is neither a connection's name nor a URL; a URL starts with mysql://, postgres:// or sqlite://");
    }
    let known = store.connections().await?;
    let hint = suggestion(name, known.iter().map(|connection| connection.name.as_str()));
    let remedy = if hint.is_empty() { "; add it with `stowdeck conn add`, or give a URL" } else { &hint };
    invalid!("there is no connection {name:?}{remedy}")
}

pub async fn address(store: &Store, target: &str) -> Result<Address> {
    if !is_url(target) {
        return with_password(store, &connection(store, target).await?)
            .await
            .with_context(|| format!("connection {target}"));
    }
    let mut address = Address::parse(target)?;
    let saved = store.home.secret(&account_secret(&address))?;
    if let Address::MySql(server) | Address::Postgres(server) | Address::S3(server) = &mut address
        && server.password.is_none()
    {
        server.password = saved;
    }
    if address.password().is_some() {
        return with_client_settings(address, &PasswordSource::Client);
    }
    // A connection to the same account knows where its password is.
    let same_account = |connection: &Connection| {
        Address::parse(&connection.url).is_ok_and(|other| other.account() == address.account())
    };
    let known = store.connections().await?.into_iter().find(same_account);
    let (name, password_from) = known.map(|known| (known.name, known.password_from)).unwrap_or_default();
    with_password(store, &Connection { name, url: target.to_owned(), password_from, care: Default::default() }).await
}

/// A server as the queue counts it.
pub fn server(address: &Address) -> String {
    if let Address::Sqlite(path, _) | Address::Folder(path) = address
        && let Ok(real) = path.canonicalize()
    {
        return real.display().to_string();
    }
    address.endpoint().replacen("localhost:", "127.0.0.1:", 1)
}
