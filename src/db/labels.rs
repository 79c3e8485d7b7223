//! The labels of PostgreSQL's enums. An archive has them as text, which a rename does not reach.

use super::{Db, DbResult, Label, Table};

pub struct Renaming<'a> {
    pub old: &'a Label,
    pub new: &'a Label,
    /// Another label has the old name now, or the column is no enum any more and would take it as it is.
    pub is_reused: bool,
}

impl std::fmt::Display for Renaming<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "'{}' is now '{}'", self.old.name, self.new.name)
    }
}

/// Those of `then` that have had another name since. In `then` and `between`, a label's latest name comes first.
pub fn renamings<'a>(then: &'a [Label], between: &[&'a Label], now: &'a [Label]) -> Vec<Renaming<'a>> {
    let renaming = |old: &'a Label| {
        let mut seen = now.iter().chain(between.iter().copied()).chain(then);
        let new = seen.find(|own| own.enum_id == old.enum_id && own.id == old.id).filter(|new| new.name != old.name)?;
        let is_rebuilt = now.iter().all(|own| own.enum_id != old.enum_id);
        let is_reused =
            now.is_empty() || now.iter().any(|own| own.name == old.name && (is_rebuilt || own.enum_id == old.enum_id));
        Some(Renaming { old, new, is_reused })
    };
    then.iter().filter_map(renaming).collect()
}

/// Whether an enum has been built anew, so that its ids say nothing, and has not merely gained labels.
pub fn has_untraceable_labels(then: &[Label], now: &[Label]) -> bool {
    let is_former = |(ordinal, old): &(usize, &Label)| {
        then[..*ordinal].iter().any(|own| own.enum_id == old.enum_id && own.id == old.id)
    };
    let rebuilt = Vec::from_iter(
        then.iter().enumerate().filter(|old| !is_former(old) && now.iter().all(|own| own.enum_id != old.1.enum_id)),
    );
    let is_kept_in_order = |labels: &[(usize, &Label)]| {
        let mut rest = now.iter();
        labels.iter().all(|(_, old)| rest.any(|own| own.name == old.name))
    };
    !now.is_empty() && !rebuilt.chunk_by(|a, b| a.1.enum_id == b.1.enum_id).all(is_kept_in_order)
}

impl Db {
    /// Whether the column has the label, alone or within an array, a composite or a range. It may read the whole table.
    pub async fn has_label(&mut self, table: &Table, column: &str, label: &Label) -> DbResult<bool> {
        let dialect = self.engine.dialect();
        let text = format!("{}::text", dialect.quote(column));
        let is_plain = |character: char| character.is_alphanumeric() || "_- ".contains(character);
        let has_it = match label.name.chars().all(is_plain) && !label.name.is_empty() {
            true => {
                let delimiters = dialect.text(r#"[][{}(),"\\]"#);
                format!("{} = ANY (regexp_split_to_array({text}, {delimiters}))", dialect.text(&label.name))
            }
            // Within another value, quotes and backslashes are escaped, once for each level.
            false => {
                let bare = |text: &str| format!("translate({text}, {}, '')", dialect.text(r#""\"#));
                format!("strpos({}, {}) > 0", bare(&text), bare(&dialect.text(&label.name)))
            }
        };
        self.has_over(&dialect.table(&table.name), &(has_it + &table.scope(&*dialect, "")), 0).await
    }
}
