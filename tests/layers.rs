//! Imports point one way, and each library stays in its layer.

use std::fs;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

/// From the top down.
const LAYERS: [&str; 11] =
    ["cli", "console", "ops", "scheduler", "runner", "archive", "db", "alert", "import", "store", "model"];
const LIBRARIES: [(&str, &[&str]); 3] =
    [("ratatui", &["console"]), ("crossterm", &["console"]), ("sqlx", &["db", "store"])];

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

fn sources() -> impl Iterator<Item = (&'static str, PathBuf, String)> {
    LAYERS.into_iter().flat_map(|layer| {
        let files = files_under(&Path::new("src").join(layer)).into_iter();
        files.map(move |path| (layer, path.clone(), fs::read_to_string(path).unwrap()))
    })
}

#[test]
fn every_folder_is_a_layer() {
    for entry in fs::read_dir("src").unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        assert!(name == "main.rs" || LAYERS.contains(&name.as_str()), "{name}");
    }
}

#[test]
fn imports_point_down() {
    let mut upward = Vec::new();
    for (layer, path, text) in sources() {
        let above: Vec<&str> = LAYERS.into_iter().take_while(|other| *other != layer).chain(["main"]).collect();
        let import = Regex::new(&format!(r"crate::(\{{([^}}]*,\s*)?)?({})\b", above.join("|"))).unwrap();
        upward.extend(import.find_iter(&text).map(|found| format!("{}: {}", path.display(), found.as_str())));
    }
    assert_eq!(upward, [""; 0]);
}

#[test]
fn libraries_stay_in_their_layers() {
    let mut strays = Vec::new();
    for (layer, path, text) in sources() {
        let used =
            LIBRARIES.iter().filter(|(name, owners)| !owners.contains(&layer) && text.contains(&format!("{name}::")));
        strays.extend(used.map(|(name, _)| format!("{}: {name}", path.display())));
    }
    assert_eq!(strays, [""; 0]);
}
