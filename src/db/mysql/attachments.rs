//! The triggers on a table and the foreign keys to it, also where the account may not see them.
//!
//! The server opens every table that a statement's triggers use before it runs it, even for EXPLAIN. MariaDB also opens
//! those that a foreign key would change. Any account can count the tables that it opens, so a count above one gives
//! away what the catalog hides. MySQL 8 lists every foreign key to any account, and on 5.7 that takes PROCESS.

use std::collections::BTreeSet;

use super::Flavor;
use super::references::declared_in;
use super::session::{MySql, Sight};
use crate::db::engine::Blindness;
use crate::db::{DbResult, Dialect, Failure, ForeignKey, TableName, TriggerEvent};

const OPENED: &str = "SHOW SESSION STATUS WHERE variable_name IN ('Table_open_cache_hits', 'Table_open_cache_misses')";
/// A table's first use also opens the server's own tables of statistics.
const COUNTS: usize = 3;

impl MySql {
    /// How many other tables the event opens. None where the account may not cause it.
    async fn tables_reached(&mut self, name: &TableName, event: TriggerEvent) -> DbResult<u64> {
        let table = self.dialect.table(name);
        let statement = match event {
            TriggerEvent::Insert => format!("EXPLAIN INSERT INTO {table} () VALUES ()"),
            // No move updates a row that it has not just inserted.
            TriggerEvent::Update => return Ok(0),
            TriggerEvent::Delete => format!("EXPLAIN DELETE FROM {table} WHERE 1 = 0"),
        };
        let opened = self.further_tables_opened(&statement).await?;
        // A server that logs to a table opens that for each statement.
        if opened > 0 && self.variables.text("log_output").contains("TABLE") {
            let reading = format!("EXPLAIN SELECT 1 FROM {table} WHERE 1 = 0");
            return Ok(opened.saturating_sub(self.further_tables_opened(&reading).await?));
        }
        Ok(opened)
    }

    async fn further_tables_opened(&mut self, statement: &str) -> DbResult<u64> {
        let mut fewest = u64::MAX;
        for _ in 0..COUNTS {
            let rows = match self.records(format!("{OPENED}; {statement}; {OPENED}")).await {
                Err(error) if error.failure == Failure::Denied => return Ok(0),
                rows => rows?,
            };
            let counts: Vec<u64> =
                rows.iter().filter(|row| row.get("variable_name").is_some()).map(|row| row.number("value")).collect();
            let (before, after) = counts.split_at(counts.len() / 2);
            fewest = fewest.min(after.iter().sum::<u64>().saturating_sub(before.iter().sum::<u64>() + 1));
            if fewest == 0 {
                break;
            }
        }
        Ok(fewest)
    }

    async fn holds_privilege(&mut self, privilege: &str, on: Option<&TableName>) -> DbResult<bool> {
        let held = |view: &str, scope: String| {
            let grantee = self.dialect.text(&self.grantee());
            format!(
                "SELECT 1 FROM information_schema.{view} WHERE grantee = {grantee} AND privilege_type = '{privilege}' AND {scope}"
            )
        };
        // The catalog does not list what has been revoked in part, and such a server has no wildcards in its grants.
        let is_as_listed = on.is_none() || self.variables.text("partial_revokes") != "ON";
        let mut ways = Vec::from_iter(is_as_listed.then(|| held("user_privileges", "1 = 1".to_owned())));
        if let Some(name) = on {
            // Of several grants whose patterns match a database, the server applies only one.
            ways.extend(is_as_listed.then(|| {
                format!(
                    "SELECT 1 FROM information_schema.schema_privileges WHERE grantee = {} AND {} LIKE table_schema
                     HAVING SUM(privilege_type = '{privilege}') = COUNT(DISTINCT BINARY table_schema)",
                    self.dialect.text(&self.grantee()),
                    self.dialect.text(&name.database)
                )
            }));
            ways.push(held("table_privileges", self.catalog_row("table_schema", "table_name", name)));
        }
        Ok(!self.records(ways.join("; ")).await?.is_empty())
    }

    /// Only SHOW GRANTS has what comes by a role, and what is revoked in part.
    pub(super) async fn is_granted_triggers(&mut self, name: &TableName) -> DbResult<bool> {
        let (database, table) = (format!("{}.* ", self.dialect.quote(&name.database)), self.dialect.table(name) + " ");
        let mut verbs = BTreeSet::new();
        for row in self.records("SHOW GRANTS".to_owned()).await? {
            let Some((verb, rest)) = row.only_value().split_once(' ') else { continue };
            let Some((privileges, on)) = rest.split_once(" ON ") else { continue };
            if privileges.split(", ").any(|own| ["TRIGGER", "ALL PRIVILEGES"].contains(&own))
                && (on.starts_with("*.* ") || on.replace('\\', "").starts_with(&database) || on.starts_with(&table))
            {
                verbs.insert(verb.to_owned());
            }
        }
        Ok(verbs.contains("GRANT") && !verbs.contains("REVOKE"))
    }

    pub(super) async fn sight(&mut self, name: &TableName) -> DbResult<Sight> {
        if let Some(sight) = self.sights.get(name) {
            return Ok(*sight);
        }
        // From 10.5.9 MariaDB names a table's triggers to any account that may change its rows.
        let names_triggers = self.dialect.flavor == Flavor::MariaDb && self.dialect.version >= [10, 5, 9];
        let sight = Sight {
            triggers: names_triggers || self.holds_privilege("TRIGGER", Some(name)).await?,
            references: self.innodb_referrers(name).await?.is_some(),
        };
        self.sights.insert(name.clone(), sight);
        Ok(sight)
    }

    pub(super) async fn visible_triggers(
        &mut self,
        name: &TableName,
        event: Option<TriggerEvent>,
    ) -> DbResult<Vec<String>> {
        let table = self.catalog_row("event_object_schema", "event_object_table", name);
        let on = event.map(|event| format!(" AND event_manipulation = '{}'", event.name())).unwrap_or_default();
        // Each batch asks, and ORDER BY would make that half as dear again.
        let sql = format!("SELECT trigger_name FROM information_schema.triggers WHERE {table}{on}");
        let mut names = Vec::from_iter(self.records(sql).await?.iter().map(|row| row.text("trigger_name").to_owned()));
        names.sort();
        Ok(names)
    }

    /// A hidden trigger that uses no table can only change or refuse the row itself, which the move notices.
    pub(super) async fn triggers_on(&mut self, name: &TableName, event: TriggerEvent) -> DbResult<Vec<String>> {
        let visible = self.visible_triggers(name, Some(event)).await?;
        // On MySQL only a trigger opens another table, so the count is believed before any grant.
        let is_all = self.dialect.flavor == Flavor::MariaDb && self.sight(name).await?.triggers;
        if !visible.is_empty() || self.dialect.flavor == Flavor::TiDb || is_all {
            return Ok(visible);
        }
        Ok(match self.tables_reached(name, event).await? {
            0 => Vec::new(),
            _ => vec![format!("one that only `{}` would show", self.grant("TRIGGER", name))],
        })
    }

    /// How many tables the foreign keys that the account sees make a delete open. MariaDB's `prepare_fk_prelocking_list`
    /// opens each once, however many keys lead to it, and follows its keys in turn.
    async fn tables_reached_by_known_keys(&mut self, name: &TableName) -> DbResult<u64> {
        let (mut reached, mut waiting) = (BTreeSet::new(), vec![name.clone()]);
        while let Some(parent) = waiting.pop() {
            for reference in self.foreign_keys_to(&parent).await? {
                let keys = match self.show_definition(&reference.from).await {
                    Err(error) if error.failure == Failure::Denied => Vec::new(),
                    definition => declared_in(&definition?, &reference.from),
                };
                let is_to_parent = |key: &&ForeignKey| self.is_named(&parent, &key.parent.database, &key.parent.table);
                if keys.iter().filter(is_to_parent).any(|key| key.follows_deletes)
                    && reached.insert(reference.from.clone())
                {
                    waiting.push(reference.from);
                }
            }
        }
        Ok(reached.len() as u64)
    }

    /// Whether hidden foreign keys that change rows are counted, and the others can be left to refuse a delete.
    pub(super) fn opens_referrers(&self) -> bool {
        self.dialect.flavor == Flavor::MariaDb && self.dialect.version >= [10, 5, 9]
    }

    pub(super) async fn why_references_may_hide(
        &mut self,
        name: &TableName,
        blindness: Blindness,
    ) -> DbResult<Option<String>> {
        if self.dialect.flavor == Flavor::TiDb
            || self.sight(name).await?.references
            || self.holds_privilege("SELECT", None).await?
        {
            return Ok(None);
        }
        let cause = if blindness == Blindness::Refused || blindness == Blindness::Counted && !self.opens_referrers() {
            format!("this account cannot see whether a table elsewhere on the server has a foreign key to {name}")
        } else if self.opens_referrers()
            && self.tables_reached(name, TriggerEvent::Delete).await? != self.tables_reached_by_known_keys(name).await?
        {
            match self.visible_triggers(name, Some(TriggerEvent::Delete)).await?.first() {
                Some(trigger) => format!(
                    "a delete from {name} reaches other tables, and this account cannot tell whether only by the trigger \
                     {trigger}, or also by a hidden foreign key"
                ),
                None => format!(
                    "a delete from {name} reaches other tables, and this account cannot see by which foreign keys"
                ),
            }
        } else {
            return Ok(None);
        };
        // Where InnoDB's list is allowed and proves nothing, only the standard catalog is left.
        let privilege = if self.holds_privilege("PROCESS", None).await? { "SELECT" } else { "PROCESS" };
        let grantee = self.grantee();
        Ok(Some(format!(
            "{cause}, so rows there could be orphaned; on {} run GRANT {privilege} ON *.* TO {grantee}",
            self.server.name
        )))
    }

    pub(super) async fn list_attachments(&mut self, name: &TableName) -> DbResult<String> {
        if self.dialect.flavor == Flavor::TiDb {
            return Ok(String::new());
        }
        let sight = self.sight(name).await?;
        let mut found = self.visible_triggers(name, None).await?;
        if sight.references {
            let mut referrers: Vec<String> =
                self.innodb_referrers(name).await?.iter().flatten().map(TableName::to_string).collect();
            referrers.sort();
            found.extend(referrers);
        }
        if !sight.triggers {
            found.push(self.tables_reached(name, TriggerEvent::Insert).await?.to_string());
        }
        if !sight.triggers || !sight.references {
            found.push(self.tables_reached(name, TriggerEvent::Delete).await?.to_string());
        }
        Ok(found.join("\n"))
    }
}
