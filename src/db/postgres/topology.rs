//! The servers that a server gives its changes to, takes them from, and descends from.

use super::catalog::about;
use super::session::Postgres;
use super::values::quoted;
use super::wire::Record;
use crate::db::{Ancestry, DbResult, Follower, Progress, PublishedTable, Role, TableName, Upstream};

/// Standbys, and subscriptions to this database. Backups and change capture replay nothing, and say so only now and then.
/// A subscription spells its command unlike any driver. Without `pg_read_all_stats` only the names and the slots show.
const FOLLOWERS: &str = "SELECT application_name AS name, host(client_addr) AS host, slot_type,
        CASE WHEN NOT temporary THEN slot_name END AS slot,
        flush_lsn - '0/0' AS received, replay_lsn - '0/0' AS applied,
        coalesce(flush_lsn, confirmed_flush_lsn, restart_lsn) - '0/0' AS stored,
        CASE WHEN replay_lsn < sent_lsn THEN extract(epoch FROM replay_lag) END AS seconds
    FROM pg_stat_replication LEFT JOIN pg_replication_slots ON active_pid = pid
    WHERE application_name NOT IN ('pg_basebackup', 'pg_receivewal', 'barman_receive_wal', 'barman_streaming_backup')
        AND (state IS NULL OR replay_lsn IS NOT NULL)
        AND (slot_type IS DISTINCT FROM 'logical' OR database = current_database() AND (slot_name = application_name
            OR plugin = 'pgoutput' AND CASE WHEN state IS NULL THEN application_name !~* '^$|debezium|jdbc|pg_recvlogical'
                ELSE (SELECT query FROM pg_stat_get_activity(pid)) LIKE '%(proto_version ''%' END))";
/// A standby whose slot has lost its log can still be promoted.
const VACANT_SLOTS: &str = "SELECT slot_name AS name, slot_name AS slot, slot_type FROM pg_replication_slots
    WHERE NOT active AND (restart_lsn IS NOT NULL OR wal_status = 'lost')
        AND (slot_type = 'physical' OR (plugin = 'pgoutput' AND database = current_database()))";
const TIMELINES_BACK: u64 = 100;

impl Postgres {
    fn follower(&self, row: &Record) -> Follower {
        let progress = Progress { received: row.number("received"), applied: row.number("applied") };
        let host = row.get("host");
        Follower {
            name: host.map_or(row.text("name").to_owned(), |host| format!("{} at {host}", row.text("name"))),
            // Nothing reports a standby's port, which is usually its primary's.
            addresses: Vec::from_iter(host.map(|host| (host.to_owned(), self.facts.number("port") as u16))),
            progress: row.get("applied").map(|_| (progress, row.number("seconds"))),
            stored: row.get("stored").map(|_| row.number("stored")),
            slot: row.get("slot").map(str::to_owned),
            registration: None,
            role: if row.text("slot_type") == "logical" { Role::Subscriber } else { Role::Standby },
        }
    }

    pub(super) async fn list_followers(&mut self) -> DbResult<Vec<Follower>> {
        Ok(self.records(FOLLOWERS).await?.iter().map(|row| self.follower(row)).collect())
    }

    pub(super) async fn list_vacant_slots(&mut self) -> DbResult<Vec<Follower>> {
        Ok(self.records(VACANT_SLOTS).await?.iter().map(|row| self.follower(row)).collect())
    }

    /// A table that also has a subscriber of its own may be one half of a pair that replicates both ways, or the middle
    /// of a chain, and nothing here tells which.
    pub(super) async fn list_upstreams(&mut self, name: &TableName) -> DbResult<Vec<Upstream>> {
        let sql = format!(
            "{}, kin AS (SELECT oid FROM tree UNION SELECT pg_partition_ancestors(oid)::oid FROM root)
             SELECT DISTINCT subname FROM kin JOIN pg_subscription_rel ON srrelid = kin.oid
                JOIN pg_subscription s ON s.oid = srsubid WHERE subenabled",
            about(name)
        );
        let upstream = |row: &Record| Upstream {
            name: format!("the publisher of its subscription {}", row.text("subname")),
            ..Upstream::default()
        };
        Ok(self.records(&sql).await?.iter().map(upstream).collect())
    }

    /// A promoted standby keeps the system's identifier, and starts a later timeline.
    pub(super) fn read_ancestry(&self) -> Ancestry {
        let system = format!("{}:{}", self.facts.text("system"), self.facts.text("database_id"));
        let timelines = match u64::from_str_radix(self.server.identity.rsplit(':').next().unwrap_or_default(), 16) {
            Ok(own) => own.saturating_sub(TIMELINES_BACK)..own,
            // A standby is on whichever its primary is.
            Err(_) => 0..TIMELINES_BACK,
        };
        let ancestors =
            timelines.filter(|timeline| *timeline > 0).map(|timeline| format!("{system}:{timeline:08X}")).collect();
        Ancestry { id: self.server.identity.clone(), alias: self.server.identity.clone(), ancestors }
    }

    /// The table, or a partition of it, whose deletes are published and that has nothing to name its rows by.
    pub(super) async fn published_without_identity(&mut self, name: &TableName) -> DbResult<Option<String>> {
        let sql = format!(
            "{} SELECT format('%s.%I', c.relnamespace::regnamespace, c.relname) AS name FROM tree JOIN pg_class c USING (oid)
             WHERE relkind = 'r' AND relreplident NOT IN ('f', 'i') AND EXISTS (
                SELECT FROM pg_publication JOIN pg_publication_tables USING (pubname) JOIN pg_namespace n ON nspname = schemaname
                    JOIN pg_class p ON (p.relnamespace, p.relname) = (n.oid, tablename)
                WHERE pubdelete AND (p.oid = c.oid OR p.oid IN (SELECT pg_partition_ancestors(c.oid))))
                AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary) LIMIT 1",
            about(name)
        );
        Ok(self.record(&sql).await?.get("name").map(str::to_owned))
    }

    /// Row filters and column lists are read through JSON, since the view lacks them before PostgreSQL 15.
    pub(super) async fn list_publications(&mut self, name: &TableName) -> DbResult<Vec<PublishedTable>> {
        let sql = format!(
            "{}, above AS (SELECT oid FROM root UNION SELECT pg_partition_ancestors(oid)::oid FROM root)
             SELECT pubname, pubinsert, pubdelete,
                (bool_or(c.oid IN (TABLE above))
                    OR count(*) >= (SELECT count(*) FROM tree JOIN pg_class USING (oid) WHERE relkind = 'r'))
                AND bool_and(to_jsonb(t) ->> 'rowfilter' IS NULL AND NOT EXISTS (
                    SELECT FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
                        AND NOT to_jsonb(t) -> 'attnames' @> to_jsonb(attname))) AS is_whole
             FROM (TABLE tree UNION TABLE above) kin JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
                JOIN pg_publication_tables t ON (schemaname, tablename) = (nspname, relname) JOIN pg_publication USING (pubname)
             GROUP BY 1, 2, 3",
            about(name)
        );
        let publication = |row: &Record| PublishedTable {
            publication: row.text("pubname").to_owned(),
            has_inserts: row.is("pubinsert"),
            has_deletes: row.is("pubdelete"),
            is_whole: row.is("is_whole"),
        };
        Ok(self.records(&sql).await?.iter().map(publication).collect())
    }

    /// A subscriber stops at the first change to a table or a column that it lacks.
    pub(super) async fn subscribed_publication(&mut self, name: &TableName) -> DbResult<Option<String>> {
        let schema = quoted(&name.database);
        let by_schema = match self.facts.number("number") {
            150_000.. => format!(
                "OR p.oid IN (SELECT pnpubid FROM pg_publication_namespace JOIN pg_namespace n ON n.oid = pnnspid WHERE nspname = {schema})"
            ),
            _ => String::new(),
        };
        let sql = format!(
            "{}, kin AS (SELECT oid FROM tree UNION SELECT pg_partition_ancestors(oid)::oid FROM root)
             SELECT pubname FROM pg_publication p
             WHERE (puballtables {by_schema} OR pubname IN (
                    SELECT pubname FROM kin JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
                        JOIN pg_publication_tables ON (schemaname, tablename) = (nspname, relname)))
                AND EXISTS (SELECT FROM pg_replication_slots WHERE plugin = 'pgoutput' AND database = current_database())",
            about(name)
        );
        Ok(self.record(&sql).await?.get("pubname").map(str::to_owned))
    }
}
