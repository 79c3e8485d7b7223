//! Connections, channels, settings and single remembered values.

use anyhow::Result;

use super::{Store, bodies, from_json, to_json};
use crate::model::{Channel, Connection, Settings};

impl Store {
    pub async fn connections(&self) -> Result<Vec<Connection>> {
        bodies(&sqlx::query("SELECT body FROM connections ORDER BY name").fetch_all(&self.pool).await?)
    }

    pub async fn connection(&self, name: &str) -> Result<Option<Connection>> {
        let row =
            sqlx::query("SELECT body FROM connections WHERE name = ?").bind(name).fetch_optional(&self.pool).await?;
        row.map(|row| from_json(&row, "body")).transpose()
    }

    pub async fn save_connection(&self, connection: &Connection) -> Result<()> {
        let save =
            sqlx::query("REPLACE INTO connections VALUES (?, ?)").bind(&connection.name).bind(to_json(connection)?);
        save.execute(&self.writers).await?;
        Ok(())
    }

    pub async fn remove_connection(&self, name: &str) -> Result<()> {
        sqlx::query("DELETE FROM connections WHERE name = ?").bind(name).execute(&self.writers).await?;
        Ok(())
    }

    pub async fn channels(&self) -> Result<Vec<Channel>> {
        bodies(&sqlx::query("SELECT body FROM channels ORDER BY name").fetch_all(&self.pool).await?)
    }

    pub async fn save_channel(&self, channel: &Channel) -> Result<()> {
        let replace = sqlx::query("REPLACE INTO channels VALUES (?, ?)").bind(&channel.name).bind(to_json(channel)?);
        replace.execute(&self.writers).await?;
        sqlx::query("DELETE FROM channel_pace WHERE channel = ?").bind(&channel.name).execute(&self.writers).await?;
        Ok(())
    }

    pub async fn remove_channel(&self, name: &str) -> Result<()> {
        let mut transaction = self.write().await?;
        sqlx::query("DELETE FROM channels WHERE name = ?").bind(name).execute(&mut *transaction).await?;
        let update = sqlx::query(
            "UPDATE outbox SET state = 'dropped', error = 'the channel was removed' WHERE channel = ? AND state = 'pending'",
        );
        update.bind(name).execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn recall(&self, key: &str) -> Result<Option<String>> {
        Ok(sqlx::query_scalar("SELECT value FROM meta WHERE key = ?").bind(key).fetch_optional(&self.pool).await?)
    }

    pub async fn remember(&self, key: &str, value: &str) -> Result<()> {
        sqlx::query("REPLACE INTO meta VALUES (?, ?)").bind(key).bind(value).execute(&self.writers).await?;
        Ok(())
    }

    pub async fn settings(&self) -> Result<Settings> {
        Ok(serde_json::from_str(self.recall("settings").await?.as_deref().unwrap_or("{}"))?)
    }

    pub async fn save_settings(&self, settings: &Settings) -> Result<()> {
        self.remember("settings", &to_json(settings)?).await
    }
}
