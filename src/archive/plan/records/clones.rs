//! Tells a server from a copy of its data that was started as it is, and so has its identity.

use crate::archive::throttle::try_connecting;
use crate::db::Server;
use crate::model::{Address, ServerAddress, VIA};

/// The account of `address` at each host of `endpoint`.
fn addresses_at(address: &Address, endpoint: &str) -> Vec<Address> {
    let (places, via) =
        endpoint.split_once(&format!(" {VIA} ")).map_or((endpoint, None), |(own, via)| (own, Some(via)));
    let moved = |server: &ServerAddress, place: &str| {
        let (host, port) = place.rsplit_once(':')?;
        let (host, port) = (host.trim_matches(['[', ']']).to_owned(), port.parse().ok()?);
        let mut moved = ServerAddress { name: None, host, port, other_hosts: Vec::new(), ..server.clone() };
        moved.options.retain(|key, _| !["socket", "hostaddr", VIA].contains(&key.as_str()));
        moved.options.extend(via.map(|via| (VIA.to_owned(), via.to_owned())));
        Some(moved)
    };
    let at = |place: &str| match address {
        Address::MySql(server) => moved(server, place).map(Address::MySql),
        Address::Postgres(server) => moved(server, place).map(Address::Postgres),
        _ => None,
    };
    places.split(',').filter_map(at).collect()
}

/// Whether another server with the identity of `own`, which is at `address`, runs at `endpoint`. `None` where the account
/// does not get in there.
pub async fn has_double_at(own: &Server, address: &Address, endpoint: &str) -> Option<bool> {
    // The nodes of a cluster share their data.
    if own.started.is_empty() || own.cluster.is_some() {
        return Some(false);
    }
    let mut found = None;
    for address in addresses_at(address, endpoint) {
        if let Ok(db) = try_connecting(&address).await {
            found = found.max(Some(db.server().identity == own.identity && db.server().started != own.started));
        }
    }
    found
}
