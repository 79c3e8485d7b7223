//! Kills and holds, which cannot wait for a locked store. They are then left as files in the home, where everyone who
//! reads requests or holds finds them, until some process admits them to the store.

use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{Ending, Store, Target, audit, busy, if_present, recall_on, remember_on, replace_file, sql, to_json};
use crate::model::{Hold, Moment, Run, Status};

const FOLDER: &str = "orders";
/// Lists the orders of the last admission, whose files may have outlived it.
const ADMITTED_KEY: &str = "admitted orders";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct PlacedHold {
    #[serde(flatten)]
    pub hold: Hold,
    #[serde(default)]
    pub clock_lead_ms: i64,
    #[serde(default)]
    pub ends_by_date: bool,
}

/// Either way, the order is in force.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    Recorded,
    LeftInHome,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Demand {
    Kill { run: i64, title: String },
    Hold(PlacedHold),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    name: String,
    who: String,
    at: Moment,
    pub demand: Demand,
}

impl Order {
    pub fn new(demand: Demand) -> Self {
        Self { name: format!("{:016x}", fastrand::u64(..)), who: Store::operator(), at: Moment::now(), demand }
    }

    /// Holds are admitted in the order of the ids that they were promised.
    fn rank(&self) -> (i64, Moment) {
        (if let Demand::Hold(placed) = &self.demand { placed.hold.id } else { 0 }, self.at)
    }

    fn file_name(&self) -> String {
        format!("{}.json", self.name)
    }
}

/// While it lives, no other process leaves an order.
pub(super) struct Turn {
    folder: PathBuf,
    _lock: File,
}

impl Turn {
    pub fn leave(&self, order: &Order) -> Result<()> {
        replace_file(&self.folder.join(order.file_name()), to_json(order)?.as_bytes())
            .with_context(|| format!("the store is locked, and {} cannot be written", self.folder.display()))
    }
}

impl Store {
    pub(super) fn turn_to_leave_orders(&self) -> Result<Turn> {
        let folder = self.home.folder(FOLDER)?;
        let lock = File::open(&folder)?;
        lock.lock()?;
        Ok(Turn { folder, _lock: lock })
    }

    pub(super) fn waiting_orders(&self) -> Vec<Order> {
        let paths = fs::read_dir(self.home.root.join(FOLDER)).into_iter().flatten().flatten().map(|entry| entry.path());
        let whole = paths.filter(|path| path.extension().is_some_and(|extension| extension == "json"));
        let mut orders: Vec<Order> =
            whole.filter_map(|path| serde_json::from_slice(&fs::read(path).ok()?).ok()).collect();
        orders.sort_by_key(Order::rank);
        orders
    }

    /// Who has left an order to kill the run.
    pub(super) fn waiting_kill(&self, id: i64) -> Option<String> {
        let kills = |order: &Order| matches!(order.demand, Demand::Kill { run, .. } if run == id);
        self.waiting_orders().into_iter().find(kills).map(|order| order.who)
    }

    /// Returns the hold that it placed, if it placed one.
    async fn record_order(&self, on: &dyn Target, order: &Order) -> Result<Option<Hold>> {
        let Order { who, at, demand, .. } = order;
        match demand {
            Demand::Kill { run, title } => {
                sql("UPDATE runs SET killed_by = ? WHERE id = ?").bind(who).bind(*run).run(on).await?;
                let ending = Ending { status: Status::Killed, reason: Some(format!("killed by {who} while queued")) };
                self.finish_on(on, *run, &[Status::Queued], &ending).await?;
                audit::record_as(on, (who, *at), "kill", title, &format!("run {run}")).await?;
                Ok(None)
            }
            Demand::Hold(placed) => {
                let hold = placed.insert(on).await?;
                audit::record_as(on, (who, *at), "hold", &hold.scope.to_string(), &hold.describe(*at)).await?;
                Ok(Some(hold))
            }
        }
    }

    /// Records the orders that wait, each once, and then the `new` ones. Returns the holds among the new.
    async fn admit_orders_with(&self, new: &[Order]) -> Result<Vec<Hold>> {
        let transaction = self.write().await?;
        let waiting = self.waiting_orders();
        if !waiting.is_empty() {
            let admitted = recall_on(&*transaction, ADMITTED_KEY).await?;
            let admitted: Vec<String> = serde_json::from_str(admitted.as_deref().unwrap_or("[]"))?;
            for order in waiting.iter().filter(|order| !admitted.contains(&order.name)) {
                self.record_order(&*transaction, order).await?;
            }
            let names = to_json(&waiting.iter().map(|order| &order.name).collect::<Vec<_>>())?;
            remember_on(&*transaction, ADMITTED_KEY, &names).await?;
        }
        let mut holds = Vec::new();
        for order in new {
            holds.extend(self.record_order(&*transaction, order).await?);
        }
        transaction.commit().await?;
        for order in waiting {
            if_present(fs::remove_file(self.home.root.join(FOLDER).join(order.file_name())))?;
        }
        Ok(holds)
    }

    /// `None` when they must be left in the home. Other hosts would not find them there.
    pub(super) async fn record_unless_locked(&self, orders: &[Order]) -> Result<Option<Vec<Hold>>> {
        let recorded = self.impatient().admit_orders_with(orders).await;
        if self.is_shared() { recorded.map(Some) } else { busy::unless_busy(recorded) }
    }

    pub async fn admit_orders(&self) -> Result<()> {
        if self.is_read_only || self.waiting_orders().is_empty() {
            return Ok(());
        }
        // An order's file is removed once it is admitted, so the commit must outlast a power cut.
        self.impatient().admit_orders_with(&[]).await.map(drop)
    }

    /// A queued run ends here. Any other ends itself.
    pub async fn request_kills(&self, runs: &[Run]) -> Result<Delivery> {
        let order = |run: &Run| Order::new(Demand::Kill { run: run.id, title: run.title.clone() });
        let orders: Vec<Order> = runs.iter().map(order).collect();
        if self.record_unless_locked(&orders).await?.is_some() {
            return Ok(Delivery::Recorded);
        }
        let turn = self.turn_to_leave_orders()?;
        orders.iter().try_for_each(|order| turn.leave(order))?;
        Ok(Delivery::LeftInHome)
    }
}
