//! Holds, each with the state of the clocks when it was placed.

use anyhow::Result;

use super::{Delivery, Demand, Order, PlacedHold, SteadyClock, Store, Target, audit, sql, to_json};
use crate::model::{Hold, Moment};

impl PlacedHold {
    fn by(self, clock: &SteadyClock) -> Hold {
        Hold { clock_jump_ms: clock.lead_ms() - self.clock_lead_ms, ends_by_date: self.ends_by_date, ..self.hold }
    }

    /// Returns it with its id.
    pub async fn insert(&self, on: &dyn Target) -> Result<Hold> {
        let insert = sql("INSERT INTO holds (until, body) VALUES (?, ?) RETURNING id");
        let id = insert.bind(self.hold.until).bind(to_json(self)?).value(on).await?.unwrap_or_default();
        Ok(Hold { id, ..self.hold.clone() })
    }
}

impl Store {
    async fn recorded_holds(&self) -> Result<Vec<PlacedHold>> {
        let mut holds = Vec::new();
        for row in sql("SELECT id, body FROM holds").rows(&*self.pool).await? {
            let mut placed: PlacedHold = row.json("body")?;
            placed.hold.id = row.get("id")?;
            holds.push(placed);
        }
        Ok(holds)
    }

    fn waiting_holds(&self) -> Vec<PlacedHold> {
        let hold = |order: Order| if let Demand::Hold(placed) = order.demand { Some(placed) } else { None };
        self.waiting_orders().into_iter().filter_map(hold).collect()
    }

    /// Those in force and those that are planned, the earliest first.
    pub async fn holds(&self, now: Moment) -> Result<Vec<Hold>> {
        // In this order, one that is being admitted is seen twice rather than not at all.
        let mut waiting = self.waiting_holds();
        let mut placed = self.recorded_holds().await?;
        waiting.retain(|one| !placed.iter().any(|other| other.hold == Hold { id: other.hold.id, ..one.hold.clone() }));
        placed.append(&mut waiting);
        if placed.is_empty() {
            return Ok(Vec::new());
        }
        let clock = self.clock().await?;
        let mut holds: Vec<Hold> = placed.into_iter().map(|placed| placed.by(&clock)).collect();
        holds.retain(|hold| !hold.is_over(now));
        holds.sort_by_key(|hold| (hold.from, hold.id));
        Ok(holds)
    }

    /// The id that a hold will get when it is admitted after those that wait.
    async fn coming_hold_id(&self) -> Result<i64> {
        let waiting = self.waiting_holds().iter().map(|placed| placed.hold.id).max();
        let given: Option<i64> = sql("SELECT seq FROM sqlite_sequence WHERE name = 'holds'").value(&*self.pool).await?;
        Ok(waiting.max(given).unwrap_or(0) + 1)
    }

    /// Returns it with its id.
    pub async fn add_hold(&self, hold: Hold) -> Result<(Hold, Delivery)> {
        let clock_lead_ms = self.clock().await?.lead_ms();
        let mut placed = PlacedHold { ends_by_date: hold.ends_by_date, hold, clock_lead_ms };
        let recorded = self.record_unless_locked(&[Order::new(Demand::Hold(placed.clone()))]).await?;
        if let Some(hold) = recorded.and_then(|mut holds| holds.pop()) {
            return Ok((hold, Delivery::Recorded));
        }
        let turn = self.turn_to_leave_orders()?;
        placed.hold.id = self.coming_hold_id().await?;
        turn.leave(&Order::new(Demand::Hold(placed.clone())))?;
        Ok((placed.hold, Delivery::LeftInHome))
    }

    pub async fn remove_hold(&self, hold: &Hold) -> Result<()> {
        let transaction = self.write().await?;
        sql("DELETE FROM holds WHERE id = ?").bind(hold.id).run(&*transaction).await?;
        audit::record(&*transaction, "lift hold", &hold.scope.to_string(), &format!("hold {}", hold.id)).await?;
        transaction.commit().await
    }

    pub(super) async fn forget_ended_holds(&self) -> Result<()> {
        let (holds, clock) = (self.recorded_holds().await?, self.clock().await?);
        let now = clock.host_time(clock.now());
        for hold in holds.into_iter().map(|placed| placed.by(&clock)).filter(|hold| hold.is_over(now)) {
            sql("DELETE FROM holds WHERE id = ?").bind(hold.id).run(&*self.writers).await?;
        }
        Ok(())
    }
}
