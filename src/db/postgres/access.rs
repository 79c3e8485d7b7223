//! What the account may do, and whether a dest is tied to its source.

use super::catalog::about;
use super::session::Postgres;
use super::values::quoted;
use crate::db::{DbError, DbResult, Dialect, Failure, Privilege, Server, TableName};

impl Postgres {
    pub(super) async fn grant_for(&mut self, name: &TableName, needed: &[Privilege]) -> DbResult<Option<String>> {
        let sql = format!(
            "{}SELECT has_database_privilege(current_database(), 'CREATE') AS \"CREATE SCHEMA\",
                has_schema_privilege(n.oid, 'USAGE') AS \"USAGE\", has_schema_privilege(n.oid, 'CREATE') AS \"CREATE\",
                has_table_privilege(c.oid, 'SELECT') AS \"SELECT\", has_table_privilege(c.oid, 'INSERT') AS \"INSERT\",
                has_table_privilege(c.oid, 'DELETE') AS \"DELETE\", has_any_column_privilege(c.oid, 'UPDATE') AS \"UPDATE\",
                pg_has_role(relowner, 'USAGE') AS owns, n.oid IS NOT NULL AS has_schema
             FROM (SELECT) one LEFT JOIN pg_namespace n ON nspname = {} LEFT JOIN pg_class c ON c.oid = (SELECT oid FROM root)",
            about(name),
            quoted(&name.database)
        );
        let held = self.record(&sql).await?;
        // What does not exist yet gives NULL, and will be the account's own.
        let lacks = |word: &&str| held.text(word) == "f";
        let words = |privilege: &Privilege| match privilege {
            Privilege::Select => &["SELECT"][..],
            Privilege::Insert => &["INSERT"],
            // Locking a row takes UPDATE, on any one column.
            Privilege::Delete => &["DELETE", "UPDATE"],
            Privilege::Create | Privilege::Alter => &[],
        };
        let creates = needed.contains(&Privilege::Create);
        let dialect = &self.dialect;
        let table = dialect.table(name);
        let account = dialect.quote(self.facts.text("account"));
        let grant = |words: Vec<&str>, on: String| {
            (!words.is_empty()).then(|| format!("GRANT {} ON {on} TO {account}", words.join(", ")))
        };
        let new_schema = creates && !held.is("has_schema") && lacks(&"CREATE SCHEMA");
        let statements = [
            grant(
                new_schema.then_some("CREATE").into_iter().collect(),
                format!("DATABASE {}", dialect.quote(self.facts.text("database"))),
            ),
            grant(
                ["USAGE"].into_iter().chain(creates.then_some("CREATE")).filter(lacks).collect(),
                format!("SCHEMA {}", dialect.quote(&name.database)),
            ),
            grant(needed.iter().flat_map(words).copied().filter(lacks).collect(), table.clone()),
            (needed.contains(&Privilege::Alter) && lacks(&"owns"))
                .then(|| format!("ALTER TABLE {table} OWNER TO {account}")),
        ];
        Ok(statements.into_iter().flatten().reduce(|a, b| format!("{a}; {b}")))
    }

    /// Whether `to` is in a subscription. Fails where it shares rows with `from` outright, as its partition or parent.
    pub(super) async fn may_receive(&mut self, source: &Server, from: &TableName, to: &TableName) -> DbResult<bool> {
        let sql = format!(
            "{}, kin AS (SELECT oid FROM tree UNION SELECT pg_partition_ancestors(oid)::oid FROM root)
             SELECT EXISTS (SELECT FROM kin JOIN pg_subscription_rel ON srrelid = kin.oid) AS subscribed,
                EXISTS (SELECT FROM kin JOIN pg_class USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
                        WHERE nspname = {} AND relname = {}) AS related",
            about(to),
            quoted(&from.database),
            quoted(&from.table)
        );
        let found = self.record(&sql).await?;
        if found.is("related") && from != to && source.identity == self.server.identity {
            let cause =
                format!("refused: one of {from} and {to} is a partition of the other, so they have the same rows");
            return Err(DbError::new(Failure::Other, cause + "; archive to a table of its own"));
        }
        Ok(found.is("subscribed"))
    }
}
