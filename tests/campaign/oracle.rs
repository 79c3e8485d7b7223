//! Judges the two tables against what the application committed. It knows nothing of how rows move.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::support::Database;

const ROW: &str = "birth, id, due, CAST(amount AS DECIMAL(12,4)), MD5(note)";

/// The ids that runs have reported, with their reasons.
#[derive(Default)]
pub struct Reports(HashSet<(String, String)>);

impl Reports {
    pub fn add(&mut self, left: &Value) {
        for row in left.as_array().unwrap() {
            let [key, reason] = ["key", "reason"].map(|field| row[field].as_str().unwrap());
            self.0.insert((key.trim_start_matches("id=").to_owned(), reason.to_owned()));
        }
    }

    /// A takeover withdraws nothing, so any row that it finds on both sides may stay there.
    pub fn add_takeover(&mut self, ids: impl IntoIterator<Item = String>) {
        self.0.extend(ids.into_iter().map(|id| (id, "in_doubt".to_owned())));
    }

    pub fn say(&self, id: &str, reason: &str) -> bool {
        self.0.contains(&(id.to_owned(), reason.to_owned()))
    }

    pub fn mention(&self, id: &str) -> bool {
        self.0.iter().any(|(reported, _)| reported == id)
    }
}

#[derive(Default)]
pub struct Verdict {
    pub rows: usize,
    /// The births of the rows that are on both sides, each of them reported.
    pub in_doubt: HashSet<String>,
}

fn by_birth(database: &Database, from: &str) -> HashMap<String, String> {
    let rows = database.rows(&format!("SELECT {ROW} FROM {from}"));
    rows.iter()
        .map(|row| row.split_once('|').unwrap())
        .map(|(birth, rest)| (birth.to_owned(), rest.to_owned()))
        .collect()
}

/// Panics unless every committed row is in exactly one place with its last value, or in both and reported as in doubt.
pub fn judge(source: &Database, dest: &Database, reports: &Reports) -> Verdict {
    let (sides, born) = ([source, dest].map(|database| by_birth(database, "t")), by_birth(source, "truth"));
    assert!(sides.iter().flat_map(HashMap::keys).all(|birth| born.contains_key(birth)), "a row that no one wrote");
    let mut verdict = Verdict::default();
    let alive = by_birth(source, "truth WHERE alive = 1");
    let versions = |birth: &String| sides.each_ref().map(|side| side.get(birth));
    let lost = alive.iter().filter(|(birth, last)| !versions(birth).contains(&Some(last)));
    let lost: Vec<String> = lost.map(|(birth, last)| format!("{birth}|{last} is {:?}", versions(birth))).collect();
    assert!(lost.is_empty(), "lost or damaged, with what the source and the dest hold: {lost:#?}");
    // Files can hold a key twice, once as a spare.
    let copies_under = |id: &str| sides[1].values().filter(|row| row.split('|').next() == Some(id)).count();
    for (birth, last) in alive {
        let (id, found) = (last.split('|').next().unwrap(), versions(&birth));
        if !found.contains(&None) {
            assert!(reports.say(id, "in_doubt"), "on both sides and not reported as in doubt: {last} is {found:?}");
            verdict.in_doubt.insert(birth);
        }
        let is_hidden = found[0].is_none() && reports.say(id, "spare") && !reports.say(id, "in_doubt");
        assert!(!is_hidden || copies_under(id) > 1, "a row's only copy passes for a spare: {last}");
        verdict.rows += 1;
    }
    verdict
}
