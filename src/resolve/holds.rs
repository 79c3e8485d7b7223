//! Which work the holds in force cover.

use anyhow::Result;

use super::{connections, requests};
use crate::model::{Hold, Job, Moment, Scope, Step};
use crate::store::Store;

/// Each hold with the servers that it covers: where its connection led then, and where it leads now.
#[derive(Default)]
pub struct Holds(Vec<(Hold, Vec<String>)>);

impl Holds {
    pub async fn in_force(store: &Store) -> Result<Self> {
        let now = Moment::now();
        let mut holds = Vec::new();
        for hold in store.holds(now).await?.into_iter().filter(|hold| hold.is_in_force(now)) {
            let mut servers = Vec::from_iter(hold.server.clone());
            if let Scope::Connection(name) = &hold.scope {
                servers.extend(store.bare_address(name).await?.as_ref().map(connections::server));
            }
            holds.push((hold, servers));
        }
        Ok(Self(holds))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn find(&self, wanted: impl Fn(&Scope) -> bool) -> Option<&Hold> {
        self.0.iter().map(|(hold, _)| hold).find(|hold| wanted(&hold.scope))
    }

    pub fn on_all(&self) -> Option<&Hold> {
        self.find(|scope| *scope == Scope::All)
    }

    pub fn on_servers(&self, used: &[String]) -> Option<&Hold> {
        self.0.iter().find(|(_, servers)| servers.iter().any(|server| used.contains(server))).map(|(hold, _)| hold)
    }

    /// For a delete outside any job: a hold on all work, on one of the servers, or on a group that uses one.
    pub async fn on_work_at(&self, store: &Store, servers: &[String]) -> Result<Option<&Hold>> {
        if let Some(hold) = self.on_all().or(self.on_servers(servers)) {
            return Ok(Some(hold));
        }
        for group in store.groups().await? {
            let Some(hold) = self.find(|scope| matches!(scope, Scope::Group(name) if *name == group.name)) else {
                continue;
            };
            for name in group.connections() {
                if store
                    .bare_address(&name)
                    .await?
                    .is_some_and(|address| servers.contains(&connections::server(&address)))
                {
                    return Ok(Some(hold));
                }
            }
        }
        Ok(None)
    }

    /// A hold on one of a group's servers does not hold the step, only the shards on that server.
    pub async fn on_step(&self, store: &Store, tags: &[String], step: &Step) -> Result<Option<&Hold>> {
        let whole = self.on_all().or(self.find(|scope| matches!(scope, Scope::Tag(tag) if tags.contains(tag))));
        if whole.is_some() || self.is_empty() {
            return Ok(whole);
        }
        // A restore of a run that is gone has no ends, and will fail by itself.
        let step = requests::with_ends(store, step).await.unwrap_or_else(|_| step.clone());
        let mut used = Vec::new();
        for connection in step.connections() {
            used.extend(store.bare_address(&connection).await?.as_ref().map(connections::server));
        }
        let on_group = self.find(|scope| matches!(scope, Scope::Group(name) if step.group() == Some(name)));
        Ok(on_group.or(self.on_servers(&used)))
    }

    pub async fn on_job(&self, store: &Store, job: &Job) -> Result<Option<&Hold>> {
        for step in &job.steps {
            if let Some(hold) = self.on_step(store, &job.tags, step).await? {
                return Ok(Some(hold));
            }
        }
        Ok(None)
    }
}
