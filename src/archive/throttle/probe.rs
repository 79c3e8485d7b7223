//! A connection for quick questions to a server that may be down. It is opened when it is needed.

use std::time::{Duration, Instant};

use crate::db::{Db, DbResult, Options};
use crate::model::Address;

/// A server that is slower than this to say how it is doing counts as not saying.
pub const PROBE_DEADLINE: Duration = Duration::from_secs(5);
/// Well inside the time after which the server ends a silent session.
const TRUSTED_FOR: Duration = Duration::from_secs(30);

pub struct Probe {
    pub address: Address,
    options: Options,
    open: Option<(Db, Instant)>,
}

impl Probe {
    pub fn new(address: &Address, options: Options) -> Self {
        Self { address: address.clone(), options, open: None }
    }

    pub fn is_open(&self) -> bool {
        self.open.as_ref().is_some_and(|(_, used)| used.elapsed() < TRUSTED_FOR)
    }

    pub async fn db(&mut self) -> DbResult<&mut Db> {
        let is_open = self.is_open();
        let db = match self.open.take() {
            Some((db, _)) if is_open => db,
            _ => Db::connect(&self.address, &self.options).await?,
        };
        Ok(&mut self.open.insert((db, Instant::now())).0)
    }

    /// The connection as it is, with whatever was set on it.
    pub fn current(&mut self) -> Option<&mut Db> {
        let (db, used) = self.open.as_mut()?;
        *used = Instant::now();
        Some(db)
    }

    /// After an error, so that the next question gets a new connection.
    pub fn close(&mut self) {
        self.open = None;
    }
}
