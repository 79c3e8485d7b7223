//! Whose replicas are looked for, and which of them the user has named or waved aside.

use super::neighbours::{HostAndPort, is_loopback};
use crate::db::Follower;
use crate::model::Address;

pub struct Search<'a> {
    pub address: &'a Address,
    /// These are watched already.
    pub named: &'a [&'a Address],
    pub ignored: &'a [String],
    /// It takes the rows, so the standbys of its standbys matter too.
    pub is_receiver: bool,
}

impl<'a> Search<'a> {
    pub fn on(address: &'a Address, ignored: &'a [String]) -> Self {
        Self { address, named: &[], ignored, is_receiver: false }
    }

    /// What `ignore_replica` takes for the replicas that the account can only count.
    pub fn name_of_unnamed(&self) -> String {
        format!("replicas-of:{}", self.address.name())
    }

    pub fn is_same_host(&self, one: &str, other: &str) -> bool {
        let is_own = |host: &str| {
            is_loopback(host)
                || matches!(self.address, Address::MySql(server) | Address::Postgres(server) if server.host == host)
        };
        one == other || is_own(one) && is_own(other)
    }

    pub fn ignores(&self, name: &str) -> bool {
        let mut parts = name.split(" at ").chain([name]);
        parts.any(|part| self.ignored.iter().any(|own| self.is_same_host(own, part)))
    }

    /// What `ignore_replica` takes to give up a replica that is missing, and no other of its name.
    pub fn name_of_gone(name: &str) -> String {
        format!("gone:{name}")
    }

    pub fn gives_up(&self, name: &str) -> bool {
        self.ignored.contains(&Self::name_of_gone(name))
    }

    pub fn ignores_follower(&self, follower: &Follower) -> bool {
        [&follower.name].into_iter().chain(&follower.slot).any(|name| self.ignores(name))
    }

    pub fn ignored_addresses(&self) -> impl Iterator<Item = (&str, u16)> {
        self.ignored.iter().filter_map(|own| {
            let (host, port) = own.rsplit_once(':')?;
            Some((host.trim_matches(['[', ']']), port.parse().ok()?))
        })
    }

    pub fn ignores_address(&self, (host, port): &HostAndPort) -> bool {
        self.ignores(host) || self.ignored_addresses().any(|own| own.1 == *port && self.is_same_host(own.0, host))
    }
}
