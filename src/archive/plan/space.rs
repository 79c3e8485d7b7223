//! The bytes that a move will write, and those that it leaves unused.

use anyhow::Result;

use super::{Member, Plan};
use crate::archive::Request;
use crate::db::Db;
use crate::model::{Direction, Footprints};

/// `db` is the side that the rows leave.
pub async fn estimate(db: &mut Db, request: &Request, members: &[Member], plan: &mut Plan) -> Result<()> {
    let mut footprints = Footprints { rows: plan.table_rows, tables: Vec::new() };
    for member in if plan.estimated_rows > 0 { members } else { &[] } {
        let name = if request.is_restore() { &member.archive_name } else { &member.production.name };
        footprints.tables.push(db.engine.footprint(name).await?);
    }
    if request.direction != Direction::Purge {
        plan.dest_bytes = footprints.dest_bytes(plan.estimated_rows);
    }
    if request.selection.whole_partitions {
        return Ok(());
    }
    if request.direction != Direction::Copy {
        plan.log_bytes = footprints.log_bytes(plan.estimated_rows);
    }
    if request.direction.deletes_from_production() {
        plan.footprints = footprints;
    }
    Ok(())
}
