//! What the account may do and see, found out without changing anything.

use super::Flavor;
use super::session::{MySql, Record};
use super::topology::leaves_out;
use crate::db::{DbResult, Dialect, Failure, Privilege, Server, TableName};

impl MySql {
    pub(super) fn grantee(&self) -> String {
        let (user, host) = self.account.rsplit_once('@').unwrap_or((&self.account, "%"));
        format!("'{}'@'{host}'", user.replace('\'', "''"))
    }

    pub(super) fn grant(&self, privileges: &str, name: &TableName) -> String {
        format!("GRANT {privileges} ON {} TO {}", self.dialect.table(name), self.grantee())
    }

    /// Preparing a statement checks its privileges, roles included, and runs nothing.
    pub(super) async fn grant_for(&mut self, name: &TableName, needed: &[Privilege]) -> DbResult<Option<String>> {
        let table = self.dialect.table(name);
        let dialect = self.dialect.clone();
        let mut missing = Vec::new();
        let prepared = |sql: String| format!("PREPARE probe FROM {}; DEALLOCATE PREPARE probe", dialect.text(&sql));
        for privilege in needed {
            let (word, probe) = match privilege {
                Privilege::Select => ("SELECT", prepared(format!("SELECT * FROM {table}"))),
                Privilege::Insert => ("INSERT", prepared(format!("INSERT INTO {table} () VALUES ()"))),
                Privilege::Delete => ("DELETE", prepared(format!("DELETE FROM {table} WHERE 1 = 0"))),
                Privilege::Create => ("CREATE", prepared(format!("CREATE TABLE {table} (id INT PRIMARY KEY)"))),
                // This privilege is checked only when the statement runs. It cannot succeed: no name ends in a space.
                Privilege::Alter => ("ALTER", format!("ALTER TABLE {table} ADD INDEX (`no such column `)")),
            };
            match self.execute(probe).await {
                Err(error) if error.failure == Failure::Denied => missing.push(word),
                Err(error) if error.failure == Failure::Lost => return Err(error),
                // The privilege is checked before the table or the column is looked for.
                _ => {}
            }
        }
        Ok(match missing[..] {
            [] => None,
            // A grant on one table does not let the account create its database.
            _ if missing.contains(&"CREATE") => Some(format!(
                "GRANT {} ON {}.* TO {}",
                missing.join(", "),
                self.dialect.quote(&name.database),
                self.grantee()
            )),
            _ => Some(self.grant(&missing.join(", "), name)),
        })
    }

    /// A replica of any server counts, since changes may come through a chain of them.
    pub(super) async fn may_receive(
        &mut self,
        source: &Server,
        from: &TableName,
        to: &TableName,
    ) -> DbResult<Option<bool>> {
        if !from.table.eq_ignore_ascii_case(&to.table) {
            return Ok(Some(false));
        }
        let reaches = |rewrites: &str| {
            from.database.eq_ignore_ascii_case(&to.database)
                || rewrites.split([',', '>', ')']).any(|name| name.trim().eq_ignore_ascii_case(&to.database))
        };
        match self.replica_status().await {
            Err(error) if error.failure == Failure::Denied => {}
            channels => {
                let carries = |channel: &Record| {
                    reaches(channel.text("replicate_rewrite_db")) && !leaves_out(channel, &self.variables, to)
                };
                return Ok(Some(channels?.iter().any(carries)));
            }
        }
        if !reaches(self.variables.text("replicate_rewrite_db")) {
            return Ok(Some(false));
        }
        // Any account may read these.
        let replays = if self.dialect.flavor == Flavor::MariaDb {
            self.record("SHOW GLOBAL STATUS LIKE 'Slaves_running'".to_owned()).await?.number("value") > 0
        } else {
            let answer = self.record("SELECT @@global.gtid_executed AS seen".to_owned()).await?;
            answer.text("seen").contains(&source.identity)
        };
        Ok(replays.then_some(true))
    }
}
