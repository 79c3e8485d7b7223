//! The roles of a shared store. They are PostgreSQL's own, so no other client gets round them.

use anyhow::Result;

use super::{Store, audit, sql};
use crate::model::refuse;

const ROLES: [&str; 4] = ["viewer", "operator", "admin", "agent"];

impl Store {
    /// The SQL that creates the roles and grants them their rights. They are named after the database, since a server's
    /// databases share their roles.
    pub async fn role_script(&self) -> Result<String> {
        self.joined()?;
        let (mut script, mut grants) = (String::new(), include_str!("migrations/roles.sql").to_owned());
        for role in ROLES {
            let query = "SELECT quote_ident(name) AS name, to_regrole(quote_ident(name)) IS NOT NULL AS is_there
                         FROM (SELECT left(current_database(), 50) || '_' || ? AS name) named";
            for row in sql(query).bind(role).rows(&*self.pool).await? {
                if !row.is("is_there") {
                    script += &format!("CREATE ROLE {};\n", row.text("name"));
                }
                grants = grants.replace(&format!("{{{role}}}"), row.text("name"));
            }
        }
        Ok(script + &grants)
    }

    pub async fn apply_roles(&self) -> Result<()> {
        let script = self.role_script().await?;
        // A GRANT by anyone else would only warn.
        let owns = sql("SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = 'runs'::regclass");
        if owns.value(&*self.pool).await? != Some(true) {
            refuse!("only the store's owner can set up its roles");
        }
        let transaction = self.write().await?;
        transaction.script(&script).await?;
        audit::record(&*transaction, "set up roles", "store", "").await?;
        transaction.commit().await
    }
}
