//! Imports point one way, never circle within a folder, and each library stays in its layer.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

/// From the top down.
const LAYERS: [&str; 15] = [
    "cli",
    "console",
    "ops",
    "scheduler",
    "runner",
    "steps",
    "resolve",
    "archive",
    "work",
    "files",
    "db",
    "alert",
    "import",
    "store",
    "model",
];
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

/// Such as `["archive", "batch", "copy"]`.
type ModulePath = Vec<String>;

/// The paths in a `use` tree that has no spaces: `a::{b,c::d}` gives `a::b` and `a::c::d`.
fn leaves(tree: &str) -> Vec<String> {
    let Some((prefix, list)) = tree.split_once('{') else { return vec![tree.to_owned()] };
    let mut depth = 0;
    let separates = |character| {
        depth += i32::from(character == '{') - i32::from(character == '}');
        character == ',' && depth == 0
    };
    let items = list[..list.len() - 1].split(separates).filter(|item| !item.is_empty());
    items.flat_map(leaves).map(|leaf| format!("{prefix}{leaf}")).collect()
}

/// What each module names of this crate, outside its tests and comments.
fn imports() -> BTreeMap<ModulePath, Vec<ModulePath>> {
    let comment = Regex::new(r"(?m)^\s*//.*").unwrap();
    let mention = Regex::new(r"\buse ([\w:{}, \n*]+);|\b((?:crate|super)(?:::\w+)+)").unwrap();
    let of_file = |(_, path, text): (_, PathBuf, String)| {
        let path = path.with_extension("");
        let names = path.iter().skip(1).map(|name| name.to_str().unwrap().to_owned());
        let module: ModulePath = names.filter(|name| name != "mod").collect();
        let code = comment.replace_all(text.split("#[cfg(test)]\nmod").next().unwrap(), "").into_owned();
        let trees = mention.captures_iter(&code).map(|found| found.get(1).or(found.get(2)).unwrap().as_str());
        let absolute = |leaf: String| {
            let mut path = module.clone();
            for name in leaf.split("::") {
                match name {
                    "crate" => path.clear(),
                    "super" => drop(path.pop()),
                    "self" => {}
                    name => path.push(name.to_owned()),
                }
            }
            path
        };
        let paths = trees.flat_map(|tree| leaves(&tree.replace([' ', '\n'], ""))).map(absolute).collect();
        (module, paths)
    };
    sources().map(of_file).collect()
}

/// The module that defines what `path` names, through any re-exports.
fn definer(imports: &BTreeMap<ModulePath, Vec<ModulePath>>, path: &[String]) -> ModulePath {
    let length = (0..=path.len()).rev().find(|length| imports.contains_key(&path[..*length])).unwrap_or(0);
    let (module, item) = path.split_at(length);
    let passes_it_on = |own: &&ModulePath| {
        own.last() == item.first()
            && own.len() > length + 1
            && imports.contains_key(&own[..=length])
            && own.starts_with(module)
    };
    match imports.get(module).and_then(|own| own.iter().find(passes_it_on)) {
        Some(source) => definer(imports, source),
        None => module.to_vec(),
    }
}

/// The files and folders that lie on a circle of imports among siblings, or between two such circles.
fn circling(imports: &BTreeMap<ModulePath, Vec<ModulePath>>) -> BTreeSet<String> {
    let mut edges = BTreeSet::new();
    for (from, paths) in imports {
        for to in paths.iter().map(|path| definer(imports, path)) {
            if let Some(fork) = from.iter().zip(&to).position(|(one, other)| one != other) {
                edges.insert((from[..=fork].join("/"), to[..=fork].join("/")));
            }
        }
    }
    loop {
        let (importers, imported): (BTreeSet<String>, BTreeSet<String>) = edges.iter().cloned().unzip();
        let before = edges.len();
        edges.retain(|(from, to)| imported.contains(from) && importers.contains(to));
        if edges.len() == before {
            return edges.into_iter().map(|(from, to)| format!("{from} imports {to}")).collect();
        }
    }
}

#[test]
fn imports_do_not_circle_within_a_folder() {
    assert_eq!(circling(&imports()), BTreeSet::new());
}

#[test]
fn a_circle_through_a_re_export_is_found() {
    let path = |text: &str| text.split('/').map(str::to_owned).collect::<ModulePath>();
    let mut imports = imports();
    imports.get_mut(&path("archive/journal/checksums")).unwrap().push(path("archive/batch/Moving"));
    imports.get_mut(&path("db/row")).unwrap().push(path("db/Layout"));
    let found = circling(&imports);
    assert!(
        found.contains("archive/journal imports archive/batch") && found.contains("db/row imports db/layout"),
        "{found:?}"
    );
}
