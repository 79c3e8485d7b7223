//! Bar charts and progress meters.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::canvas::{Canvas, row};
use crate::console::{Theme, Tone};

const EIGHTHS: [&str; 9] = [" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"];

pub fn meter(theme: &Theme, fraction: f64, width: u16, tone: Tone) -> Vec<Span<'static>> {
    let filled = (fraction.clamp(0.0, 1.0) * f64::from(width)) as usize;
    vec![theme.span(tone, "■".repeat(filled)), theme.span(Tone::Border, "·".repeat(usize::from(width) - filled))]
}

#[derive(Debug, Clone, Default)]
pub struct Bar {
    pub value: u64,
    /// Marked with a sign above the bar.
    pub failed: bool,
    /// Written under the bar where there is room.
    pub label: Option<String>,
}

pub struct Bars<'a> {
    pub bars: &'a [Bar],
    pub tone: Tone,
    pub selected: Option<usize>,
}

impl Bars<'_> {
    /// The labels go on the line below `area`, which is a panel's border.
    pub fn draw(&self, canvas: &mut Canvas, area: Rect) {
        if area.is_empty() || self.bars.is_empty() {
            return;
        }
        let step = (area.width / self.bars.len() as u16).clamp(1, 12);
        let width = if step > 1 { step - 1 } else { 1 };
        let left = area.x + area.width.saturating_sub(step * self.bars.len() as u16 - (step - width)) / 2;
        let highest = self.bars.iter().map(|bar| bar.value).max().unwrap_or(0).max(1);
        let room = area.height - u16::from(area.height > 1 && self.bars.iter().any(|bar| bar.failed));
        let mut label_from = area.x;
        for (ordinal, bar) in self.bars.iter().enumerate().take(area.width.into()) {
            let column = Rect { x: left + ordinal as u16 * step, width, ..area };
            let eighths = (bar.value as f64 / highest as f64 * f64::from(room * 8)).ceil() as u16;
            let is_selected = self.selected == Some(ordinal);
            for level in 0..eighths.div_ceil(8) {
                let block = EIGHTHS[usize::from((eighths - level * 8).min(8))].repeat(width.into());
                let tone = if is_selected { Tone::Title } else { self.tone };
                canvas.line(row(column, area.height - 1 - level), canvas.span(tone, block));
            }
            if bar.failed {
                let above = (area.height - 1).saturating_sub(eighths.div_ceil(8));
                canvas.line(row(column, above), Line::from(canvas.span(Tone::Bad, "✗")).centered());
            }
            let axis = Rect { y: area.bottom(), height: 1, ..column };
            if let Some(label) = &bar.label {
                let length = label.len() as u16;
                let ordinal = Rect { x: axis.x + width.saturating_sub(length) / 2, width: length, ..axis };
                if ordinal.x >= label_from && ordinal.right() <= area.right() {
                    canvas.line(ordinal, canvas.span(Tone::Muted, label.clone()));
                    label_from = ordinal.right() + 1;
                }
            }
            if is_selected {
                canvas.select(axis);
            }
        }
    }
}
