//! A key that both sides hold, side by side, and the choice of which row to keep.

use ratatui::layout::Rect;

use crate::archive::{ColumnPair, Comparison, Side};
use crate::console::dialogs::Question;
use crate::console::widgets::{Browse, Canvas, Column, List, Note, cell, column};
use crate::console::{Action, Effects, Tone, View};
use crate::model::UnmovedRow;
use crate::ops::conflicts::{self, Ends};

const COLUMNS: [Column; 3] =
    [column("COLUMN", 16).growing(1).up_to(32), column("SOURCE", 20).growing(3), column("DEST", 20).growing(3)];
/// The run's own source and dest.
const SAME_ENDS: Ends = [None, None];

fn value(side: &Option<String>) -> &str {
    side.as_deref().unwrap_or("(no row)")
}

pub struct ConflictPage {
    run: i64,
    row: UnmovedRow,
    comparison: Option<Comparison>,
    list: List<ColumnPair>,
}

impl ConflictPage {
    pub fn new(run: i64, row: UnmovedRow) -> Self {
        Self { run, row, comparison: None, list: List::new(|pair| pair.column.clone(), |pair| pair.column.clone()) }
    }

    fn ask_to_keep(&self, keep: Side, effects: &mut Effects) {
        let Some(seen) = self.comparison.clone() else { return };
        let run = self.run;
        let row = self.row.clone();
        let this = effects.address::<Self>();
        let loser = if keep == Side::Source { "dest" } else { "source" };
        let key = &row.key;
        let text =
            format!("This deletes {key} from {} in the {loser}, after saving that row as SQL in the home.", row.table);
        let question = Question::new(format!("Delete the {loser}'s row?"), vec![Note::new(Tone::Warn, text)]);
        effects.open(question.on_yes("delete it", move |effects| {
            let resolve = async move |store: &_| conflicts::resolve(store, run, &row, &SAME_ENDS, keep, &seen).await;
            effects.change_then(resolve, move |saved, effects| {
                effects.tell(this, |this, effects| this.opened(effects));
                match saved {
                    Ok(file) => effects.toast(Tone::Good, format!("resolved; the other row is in {}", file.display())),
                    Err(error) => effects.report(&error),
                }
            });
        }));
    }
}

impl View for ConflictPage {
    fn actions(&self) -> Vec<Action> {
        match self.list.items().first() {
            Some(ColumnPair { source: Some(_), dest: Some(_), .. }) => {
                vec![Action::Open, Action::KeepSource, Action::KeepDest]
            }
            _ => vec![Action::Open],
        }
    }

    fn act(&mut self, action: Action, effects: &mut Effects) {
        match (action, self.list.selected()) {
            (Action::KeepSource, _) => self.ask_to_keep(Side::Source, effects),
            (Action::KeepDest, _) => self.ask_to_keep(Side::Dest, effects),
            (_, Some(pair)) => {
                let sides = vec![Note::fact("source", value(&pair.source)), Note::fact("dest", value(&pair.dest))];
                effects.open(Question::new(&pair.column, sides));
            }
            (_, None) => {}
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect) {
        let theme = canvas.theme;
        let inside = self.list.panel(canvas, area, &format!("{} {}", self.row.table, self.row.key), true);
        self.list.draw(canvas, inside, (true, ""), &COLUMNS, |pair| {
            let (sign, tone) = if pair.differs { ('*', Tone::Warn) } else { (' ', Tone::Text) };
            [&format!("{sign} {}", pair.column), value(&pair.source), value(&pair.dest)]
                .map(|text| cell(theme, tone, text))
        });
    }

    fn opened(&mut self, effects: &mut Effects) {
        let run = self.run;
        let row = self.row.clone();
        let compare = async move |store: &_| conflicts::compare(store, run, &row, &SAME_ENDS).await;
        effects.ask(compare, |this: &mut Self, comparison, effects| match comparison {
            Ok(comparison) => {
                this.list.set(comparison.columns.clone());
                this.comparison = Some(comparison);
            }
            Err(error) => {
                effects.close();
                effects.report(&error);
            }
        });
    }

    fn list(&mut self) -> Option<&mut dyn Browse> {
        Some(&mut self.list)
    }
}
