//! Connections, channels, settings and single remembered values.

use anyhow::Result;

use super::{Store, bodies, recall_on, remember_on, save_body, sql, to_json};
use crate::model::{Address, Channel, Connection, Settings, is_url};

impl Store {
    pub async fn connections(&self) -> Result<Vec<Connection>> {
        bodies(sql("SELECT body FROM connections ORDER BY name").rows(&*self.pool).await?)
    }

    pub async fn connection(&self, name: &str) -> Result<Option<Connection>> {
        Ok(bodies(sql("SELECT body FROM connections WHERE name = ?").bind(name).rows(&*self.pool).await?)?.pop())
    }

    /// Where a connection's name or a URL leads, without looking for its password.
    pub async fn bare_address(&self, target: &str) -> Result<Option<Address>> {
        let url = if is_url(target) {
            Some(target.to_owned())
        } else {
            self.connection(target).await?.map(|named| named.url)
        };
        Ok(url.and_then(|url| Address::parse(&url).ok()))
    }

    pub async fn save_connection(&self, connection: &Connection) -> Result<()> {
        save_body(&*self.writers, "connections", &connection.name, connection).await
    }

    pub async fn remove_connection(&self, name: &str) -> Result<()> {
        sql("DELETE FROM connections WHERE name = ?").bind(name).run(&*self.writers).await
    }

    pub async fn channels(&self) -> Result<Vec<Channel>> {
        bodies(sql("SELECT body FROM channels ORDER BY name").rows(&*self.pool).await?)
    }

    pub async fn save_channel(&self, channel: &Channel) -> Result<()> {
        save_body(&*self.writers, "channels", &channel.name, channel).await
    }

    /// Lets the channel be tried again at once.
    pub async fn forget_pace(&self, channel: &str) -> Result<()> {
        sql("DELETE FROM channel_pace WHERE channel = ?").bind(channel).run(&*self.writers).await
    }

    pub async fn remove_channel(&self, name: &str) -> Result<()> {
        let transaction = self.write().await?;
        sql("DELETE FROM channels WHERE name = ?").bind(name).run(&*transaction).await?;
        let update = "UPDATE outbox SET state = 'dropped', error = 'the channel was removed' WHERE channel = ? AND state = 'pending'";
        sql(update).bind(name).run(&*transaction).await?;
        transaction.commit().await
    }

    pub async fn recall(&self, key: &str) -> Result<Option<String>> {
        recall_on(&*self.pool, key).await
    }

    pub async fn remember(&self, key: &str, value: &str) -> Result<()> {
        remember_on(&*self.writers, key, value).await
    }

    pub async fn settings(&self) -> Result<Settings> {
        Ok(serde_json::from_str(self.recall("settings").await?.as_deref().unwrap_or("{}"))?)
    }

    pub async fn save_settings(&self, settings: &Settings) -> Result<()> {
        self.remember("settings", &to_json(settings)?).await
    }
}
