//! Finds the commit for `--version`.

use std::path::Path;
use std::process::Command;

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// `cargo package` leaves the repository out, and notes the commit in this file.
fn packaged_commit() -> Option<String> {
    let note = std::fs::read_to_string(".cargo_vcs_info.json").ok()?;
    Some(note.split_once("\"sha1\"")?.1.split('"').nth(1)?.to_owned())
}

fn checked_out_commit() -> Option<String> {
    // Without one of its own, git would answer for a repository further up.
    let commit = git(&["rev-parse", "HEAD"]).filter(|_| Path::new(".git").exists())?;
    if let Some(log) = git(&["rev-parse", "--git-path", "logs/HEAD"]).filter(|log| Path::new(log).exists()) {
        println!("cargo::rerun-if-changed={log}");
    }
    Some(commit)
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let commit = packaged_commit().or_else(checked_out_commit);
    let shown = commit.as_deref().and_then(|commit| commit.get(..12)).unwrap_or("unknown commit");
    println!("cargo::rustc-env=STOWDECK_COMMIT={shown}");
}
