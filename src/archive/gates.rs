//! Named stages at which a test can hold a move, to force an interleaving. Release builds have none.

use std::path::PathBuf;
use std::time::Duration;

const LOOK_EVERY: Duration = Duration::from_millis(5);

/// While `$STOWDECK_GATES/<stage>.hold` exists, a move waits there and says so in `<stage>.reached`.
fn is_held(stage: &str) -> bool {
    let folder = if cfg!(debug_assertions) { std::env::var_os("STOWDECK_GATES").map(PathBuf::from) } else { None };
    let held = folder.filter(|folder| folder.join(format!("{stage}.hold")).exists());
    held.inspect(|folder| _ = std::fs::write(folder.join(format!("{stage}.reached")), "")).is_some()
}

pub async fn pass(stage: &str) {
    while is_held(stage) {
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

/// For code that must not be cancelled halfway.
pub fn pass_in_place(stage: &str) {
    while is_held(stage) {
        std::thread::sleep(LOOK_EVERY);
    }
}
