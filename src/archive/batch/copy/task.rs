//! One family on its way to the other side.

use foldhash::HashMap;
use tinyvec::TinyVec;

use crate::archive::batch::Problem;
use crate::archive::{End, Family, Part};
use crate::db::{HEIR_COLUMN, Key, Layout, Row};
use crate::model::{UnmovedReason, clipped};

pub struct Copy {
    pub family: Family,
    /// For each part, whether this batch wrote its copy.
    pub written: TinyVec<[bool; 8]>,
    /// The ordinals of the parts whose copies were spares until this batch came to rely on them.
    pub(super) spares: Vec<usize>,
    /// For each written part of a table with no key, how many identical rows the other side had before.
    pub(super) earlier: HashMap<usize, usize>,
}

impl Copy {
    pub(super) fn of(family: Family, written: impl IntoIterator<Item = bool>) -> Self {
        Self { family, written: written.into_iter().collect(), spares: Vec::new(), earlier: HashMap::default() }
    }

    pub fn earlier(&self) -> impl Iterator<Item = (&Part, usize)> {
        self.earlier.iter().map(|(ordinal, count)| (&self.family.parts[*ordinal], *count))
    }

    /// Identical rows are no conflict. They count as copies only where they came with this family's root, or from an
    /// earlier try of this batch.
    pub(super) fn count_keyless(
        &mut self,
        family: &Family,
        layouts: &[Layout],
        found: &[HashMap<&Key, Vec<Row>>],
        relies: bool,
    ) {
        let mut nth = 0;
        for (ordinal, part) in family.parts.iter().enumerate().filter(|(_, part)| layouts[part.table].is_keyless()) {
            nth = if ordinal > 0 && family.parts[ordinal - 1] == *part { nth + 1 } else { 0 };
            let there = found[part.table].get(&part.key).map_or(0, Vec::len);
            self.written[ordinal] = !relies || nth >= there;
            self.earlier.extend((there > 0 && self.written[ordinal]).then_some((ordinal, there)));
        }
    }

    pub fn spare_parts(&self) -> impl Iterator<Item = &Part> {
        self.spares.iter().map(|ordinal| &self.family.parts[*ordinal])
    }

    /// Whether it relies on a copy that may stand for a row which has left before.
    pub fn relies_on_earlier_copy(&self) -> bool {
        (0..self.written.len()).any(|ordinal| !self.written[ordinal] && !self.spares.contains(&ordinal))
    }
    pub fn written_parts(&self) -> impl Iterator<Item = &Part> {
        self.family.parts.iter().zip(&self.written).filter_map(|(part, written)| written.then_some(part))
    }
}

pub struct Task {
    pub copy: Copy,
    pub problem: Option<Problem>,
}

pub fn problem_with(to: &End, part: &Part, found: &[Row], reason: UnmovedReason) -> Option<Problem> {
    let layout = &to.layouts[part.table];
    let problem = |detail: String| Problem::new(part.table, &part.key, reason, detail);
    let homeless = layout.fields.iter().zip(part.row.cells()).find(|(field, cell)| field.absent && cell.is_some());
    if let Some((field, cell)) = homeless.filter(|_| reason == UnmovedReason::Altered) {
        let (table, value) = (layout.name(), clipped(&to.db.show(field, cell), 60));
        let detail = match field.column.name.as_str() {
            HEIR_COLUMN => format!("it came from {value}, which no longer inherits from {table}; create that again"),
            _ => format!("{table} has no such column for {value}; add it, or give it up with drop_column"),
        };
        return Some(Problem { column: Some(field.column.name.clone()), ..problem(detail) });
    }
    let Some(first) = found.first() else {
        return Some(problem(format!("{} did not return the row as it was written", layout.name())));
    };
    if found.iter().any(|row| to.db.difference(layout, &part.row, row).is_none()) {
        return None;
    }
    let ordinal = to.db.difference(layout, &part.row, first)?;
    let [ours, theirs] =
        [&part.row, first].map(|row| clipped(&to.db.show(&layout.fields[ordinal], row.cell(ordinal)), 60));
    let verb = if reason == UnmovedReason::Conflict { "already has this key, with" } else { "stored" };
    Some(Problem {
        column: Some(layout.fields[ordinal].column.name.clone()),
        ..problem(format!("{} {verb} {theirs} instead of {ours}", layout.name()))
    })
}
