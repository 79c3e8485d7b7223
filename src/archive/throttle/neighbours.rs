//! Reaches a server that another names, with that one's account.

use std::net::IpAddr;
use std::time::Duration;

use crate::db::{Db, DbResult, Options};
use crate::model::{Address, ServerAddress};

/// Some of the addresses are guesses, and a firewall answers those with silence.
pub const ANSWER_DEADLINE: Duration = Duration::from_secs(2);

pub type HostAndPort = (String, u16);

pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

/// The same account on a server that `address`'s own knows by this host and port.
pub fn neighbour(address: &Address, (host, port): &HostAndPort) -> Option<Address> {
    let beside = |server: &ServerAddress| {
        let host = if is_loopback(host) { &server.host } else { host };
        let mut neighbour =
            ServerAddress { name: None, host: host.clone(), port: *port, other_hosts: Vec::new(), ..server.clone() };
        neighbour.options.retain(|key, _| !["socket", "hostaddr", "target_session_attrs"].contains(&key.as_str()));
        neighbour
    };
    match address {
        Address::MySql(server) => Some(Address::MySql(beside(server))),
        Address::Postgres(server) => Some(Address::Postgres(beside(server))),
        _ => None,
    }
}

pub async fn try_connecting(address: &Address) -> DbResult<Db> {
    Db::connect(address, &Options { label: "replicas".to_owned(), deadline: ANSWER_DEADLINE, ..Options::default() })
        .await
}
