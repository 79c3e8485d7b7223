//! Tells which of a source's replicas may have writes of their own, as one has that the application has moved to.

use std::time::{Duration, Instant};

use super::{PROBE_DEADLINE, Probe};
use crate::archive::Request;
use crate::db::{Db, DbResult, Lag, Options, TableName};
use crate::model::Address;
use crate::work::Found;

const ANSWER_STANDS: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct OwnWrites {
    /// And whether each may have some.
    replicas: Vec<(Probe, bool)>,
    asked: Option<Instant>,
}

async fn may_have_own_writes(replica: &mut Db, source: &mut Db, tables: &[&TableName]) -> DbResult<bool> {
    let written = replica.engine.written().await?;
    let mut is_suspect = match written.gtids.filter(|gtids| !gtids.is_empty()) {
        Some(gtids) if !source.engine.has_applied(&gtids).await? => true,
        _ if written.is_read_only => false,
        // A filter skips a transaction, and keeps its GTID.
        Some(_) => source.engine.lag().await.is_ok_and(|lag| lag != Lag::NotAReplica),
        None => true,
    };
    for table in tables {
        is_suspect = is_suspect && replica.engine.applies_at_once(table, None).await.unwrap_or(true);
    }
    Ok(is_suspect)
}

impl OwnWrites {
    /// The replica that rows are read from is allowed to differ. PostgreSQL's standbys take no writes.
    pub fn on(request: &Request, found: &Found) -> Self {
        let options = Options { label: "replicas".to_owned(), deadline: PROBE_DEADLINE, ..Options::default() };
        let named = request.replicas.watched.iter().chain(&request.replicas.of_production);
        let all = named.chain(found.reached.iter().map(|replica| &replica.address));
        let writable = all.filter(|address| matches!(address, Address::MySql(_)));
        Self { replicas: writable.map(|address| (Probe::new(address, options.clone()), false)).collect(), asked: None }
    }

    /// Those that would apply a delete from `tables`. One that cannot be asked keeps its last answer.
    pub async fn replicas(&mut self, source: &mut Db, tables: &[&TableName]) -> Vec<&mut Probe> {
        if self.asked.is_none_or(|asked| asked.elapsed() >= ANSWER_STANDS) {
            for (replica, is_suspect) in &mut self.replicas {
                match async { may_have_own_writes(replica.db().await?, source, tables).await }.await {
                    Ok(answer) => *is_suspect = answer,
                    Err(_) => replica.close(),
                }
            }
            self.asked = Some(Instant::now());
        }
        self.replicas.iter_mut().filter(|(_, is_suspect)| *is_suspect).map(|(replica, _)| replica).collect()
    }
}
