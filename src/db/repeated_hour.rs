//! Exact instants from a server that reads them through local time. The client's zone only picks the rows, and their
//! values are read again in UTC.

use foldhash::HashMap;

use super::{Db, DbResult, Key, Kind, Layout, Lock, Row};

impl Db {
    pub fn blurs_instants_of(&self, layout: &Layout) -> bool {
        self.engine.dialect().blurs_repeated_hour()
            && layout.fields.iter().any(|field| field.column.kind == Kind::Timestamp && !field.absent)
    }

    /// `rows` with exact values, and without those that have gone meanwhile.
    pub(super) async fn read_again_in_utc<T>(
        &mut self,
        layout: &Layout,
        rows: Vec<(T, Row)>,
        lock: Lock,
    ) -> DbResult<Vec<(T, Row)>> {
        if rows.is_empty() || !self.blurs_instants_of(layout) {
            return Ok(rows);
        }
        let keys = Vec::from_iter(rows.iter().map(|(_, row)| layout.key_of(row)));
        let mut exact: HashMap<Key, Row> = HashMap::default();
        self.engine.suspend_client_zone(true).await?;
        let mut keep = |_, row: Row| _ = exact.insert(layout.key_of(&row), row);
        let read = self.read_each(layout, &Vec::from_iter(&keys), lock, None, &mut keep).await;
        read.and(self.engine.suspend_client_zone(false).await)?;
        Ok(rows.into_iter().zip(keys).filter_map(|((tag, _), key)| Some((tag, exact.get(&key)?.clone()))).collect())
    }
}
