//! Changing a home's settings.

use anyhow::Result;

use crate::store::Store;

/// Sets all of them or none.
pub async fn set(store: &Store, changes: &[(String, String)]) -> Result<()> {
    let before = store.settings().await?;
    let mut settings = before.clone();
    changes.iter().try_for_each(|(key, value)| settings.set(key, value))?;
    store.save_settings(&settings).await?;
    for ((key, old, _), (_, new, _)) in
        before.entries().into_iter().zip(settings.entries()).filter(|(old, new)| old != new)
    {
        store.audit("set", key, &format!("{old} to {new}")).await?;
    }
    Ok(())
}
