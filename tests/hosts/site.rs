//! Hosts with short leases, and what tests ask of them.

use rustix::process::Signal;
use serde_json::Value;

use crate::proxy::Proxy;
use crate::support::{Home, Running, SharedStore, wait_for, wait_until};

pub const LEASE: u32 = 6;
/// Nothing listens there.
const NOWHERE: u16 = 1;

pub fn store() -> SharedStore {
    SharedStore::on(SharedStore::server(), LEASE)
}

pub fn sleep_for_leases(leases: u32) {
    std::thread::sleep(std::time::Duration::from_secs((leases * LEASE).into()));
}

/// A host's link to its store.
pub struct Link(pub Proxy, u16);

impl Link {
    pub fn to(store: &SharedStore) -> Self {
        Self(Proxy::to(store.server.entrance()), store.server.entrance())
    }

    pub fn host(&self, store: &SharedStore, flags: &str) -> Home {
        store.host_at(&store.url("dba", self.0.port), flags)
    }

    pub fn cut(&self) {
        self.0.lead_to(NOWHERE);
    }

    pub fn mend(&self) {
        self.0.lead_to(self.1);
    }
}

impl Home {
    pub fn host(&self, name: &str) -> Value {
        self.list("hosts").into_iter().find(|host| host["name"] == name).unwrap()
    }

    #[track_caller]
    pub fn as_agent(&self, daemon: Running) -> Running {
        wait_until("the agent", || self.list("hosts").iter().any(|host| host["pid"] == daemon.child.id()));
        daemon
    }

    /// A daemon whose heartbeat has arrived.
    pub fn agent(&self) -> Running {
        self.as_agent(self.start("daemon"))
    }

    pub fn leader(&self) -> String {
        let leader = wait_for("a leader", || self.list("hosts").into_iter().find(|host| host["leader"] == true));
        leader["name"].as_str().unwrap().to_owned()
    }

    /// Adds a channel that takes every alert.
    pub fn listen(&self) {
        self.run("alert add all command true --replace").exits(0);
    }

    pub fn alerted(&self, subject: &str) -> Value {
        let is_it = |alert: &Value| alert["subject"].as_str().unwrap().contains(subject);
        wait_for(subject, || self.list("alert list").into_iter().find(is_it))
    }

    pub fn waits(&self, run: i64, reason: &str) {
        self.once(run, reason, |run| {
            run["status"] == "queued" && run["reason"].as_str().is_some_and(|own| own.contains(reason))
        });
    }

    /// Kills the daemon and the process of a run.
    pub fn dies(&self, daemon: Running, run: i64) {
        let pid = self.show(run)["pid"].clone();
        drop(daemon);
        crate::desk::signal(&pid, Signal::KILL);
    }
}
