//! What the account may do and see, found out without changing anything.

use super::Flavor;
use super::session::MySql;
use crate::db::engine::{Dialect, Privilege};
use crate::db::error::{DbResult, Failure};
use crate::db::table::TableName;

impl MySql {
    fn grantee(&self) -> String {
        let (user, host) = self.account.rsplit_once('@').unwrap_or((&self.account, "%"));
        format!("'{}'@'{host}'", user.replace('\'', "''"))
    }

    pub(super) fn grant(&self, privileges: &str, name: &TableName) -> String {
        format!("GRANT {privileges} ON {} TO {}", self.dialect.table(name), self.grantee())
    }

    /// Preparing a statement checks its privileges, roles included, and runs nothing.
    pub(super) async fn grant_for(&mut self, name: &TableName, needed: &[Privilege]) -> DbResult<Option<String>> {
        let (table, mut missing) = (self.dialect.table(name), Vec::new());
        for privilege in needed {
            let (word, statement) = match privilege {
                Privilege::Select => ("SELECT", format!("SELECT * FROM {table}")),
                Privilege::Insert => ("INSERT", format!("INSERT INTO {table} () VALUES ()")),
                Privilege::Delete => ("DELETE", format!("DELETE FROM {table} WHERE 1 = 0")),
                Privilege::Create => ("CREATE", format!("CREATE TABLE {table} (id INT PRIMARY KEY)")),
            };
            match self.execute(format!("PREPARE stowdeck_probe FROM {}", self.dialect.text(&statement))).await {
                Err(error) if error.failure == Failure::Denied => missing.push(word),
                Err(error) if error.failure == Failure::Lost => return Err(error),
                // The privilege is checked before the table is looked for.
                Err(_) => {}
                Ok(()) => self.execute("DEALLOCATE PREPARE stowdeck_probe".to_owned()).await?,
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

    pub(super) async fn hidden_from_account(&mut self) -> DbResult<Option<String>> {
        let grants = format!(
            "SELECT privilege_type FROM information_schema.user_privileges WHERE grantee = {}",
            self.dialect.text(&self.grantee())
        );
        let sees_all = self.records(grants + " AND privilege_type = 'PROCESS'").await?.len() == 1;
        Ok((!sees_all).then(|| {
            format!(
                "this account cannot see foreign keys from tables that it has no privilege on, nor triggers without the TRIGGER privilege. \
                 Such keys do not cascade, so their rows would be orphaned. To check them: GRANT PROCESS ON *.* TO {}",
                self.grantee()
            )
        }))
    }

    pub(super) async fn follows_another(&mut self) -> DbResult<bool> {
        let status = match self.dialect.flavor {
            Flavor::TiDb => return Ok(false),
            Flavor::MariaDb => "SHOW ALL SLAVES STATUS",
            Flavor::MySql if self.dialect.version >= [8, 0, 22] => "SHOW REPLICA STATUS",
            Flavor::MySql => "SHOW SLAVE STATUS",
        };
        match self.records(status.to_owned()).await {
            Err(error) if error.failure == Failure::Denied => Ok(!self.variables.text("gtid_slave_pos").is_empty()),
            result => Ok(!result?.is_empty()),
        }
    }
}
