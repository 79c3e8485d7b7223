//! Named stages at which a test can hold a move, to force an interleaving. Release builds have none.

use std::path::PathBuf;
use std::time::Duration;

/// While `$STOWDECK_GATES/<stage>.hold` exists, waits there and says so in `<stage>.reached`.
pub async fn pass(stage: &str) {
    if !cfg!(debug_assertions) {
        return;
    }
    let Some(folder) = std::env::var_os("STOWDECK_GATES").map(PathBuf::from) else { return };
    while folder.join(format!("{stage}.hold")).exists() {
        let _ = std::fs::write(folder.join(format!("{stage}.reached")), "");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}
