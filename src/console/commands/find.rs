//! Asking where a row is.

use toml::Table;

use crate::console::form::{Field, FormDialog, Kind, decode};
use crate::console::{Effects, Page};
use crate::ops::find::{self, Search};

pub fn ask(effects: &mut Effects) {
    let mut fields = Field::of_args::<Search>(&Table::new());
    fields.iter_mut().for_each(|field| field.fold_unless(&["table", "values"]));
    // No source is chosen yet whose catalog could list it.
    fields[0].kind = Kind::Text;
    effects.open(FormDialog::new("Find a row", fields, |values, submission| {
        submission.carry_out(async move |store| {
            let search: Search = decode(values)?;
            let findings = find::find(store, &search).await?;
            let title = format!("{} {}", search.table, search.values.join(" "));
            Ok(|effects: &mut Effects| effects.go_to(Page::Found(title, findings)))
        });
    }));
}
