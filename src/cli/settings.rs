//! `settings`.

use clap::Args;

use super::Exit;
use super::output::{self, Format};
use crate::ops;
use crate::store::Store;

#[derive(Args)]
pub struct Settings {
    /// The setting to change
    #[arg(requires = "value")]
    key: Option<String>,
    /// Its new value
    value: Option<String>,
    #[command(flatten)]
    format: Format,
}

impl Settings {
    pub async fn run(self, store: &Store) -> Exit {
        if let Some(change) = self.key.zip(self.value) {
            return ops::settings::set(store, &[change]).await.map(|()| 0);
        }
        let settings = store.settings().await?;
        let rows = settings.entries().map(|(key, value, meaning)| [key.to_owned(), value, meaning.to_owned()]);
        if self.format.json { output::json(&settings) } else { output::table(["SETTING", "VALUE", "MEANING"], rows) }
            .map(|()| 0)
    }
}
