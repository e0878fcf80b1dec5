//! The report as text.

use jobtile_formats::render::grid;

use super::Report;
use super::tables::Table;
use crate::diagnose::Kind;
use crate::progress::sparkline;
use crate::words::row;

const MAX_ROWS: usize = 8;
const MAX_HANG_ROWS: usize = 16;

fn table_text(table: &Table) -> String {
    format!("{}:\n{}", table.title, grid(&table.rows))
}

impl Report<'_> {
    /// The table of where the ranks are, if the run does not go on.
    pub fn hang_text(&self) -> Option<String> {
        Some(table_text(&self.hang_table(MAX_HANG_ROWS)?))
    }

    /// The report as text for a terminal.
    pub fn text(&self) -> String {
        let mut blocks = vec![self.headline() + "\n"];
        for diagnosis in &self.diagnoses()[1..] {
            blocks.push(format!("{}\n", diagnosis.text));
        }
        blocks.extend(self.hang_text());
        if self.diagnoses()[0].kind != Kind::Balanced {
            let lines: String = self.advice().map(|line| format!("- {line}\n")).collect();
            blocks.push(format!("What to change:\n{lines}"));
        }
        let mut facts: Vec<Vec<String>> = self
            .facts()
            .iter()
            .map(|(name, fact)| row([name, fact]))
            .collect();
        if self.max_skew() > Some(1) {
            facts.push(row([
                &"Over time",
                &sparkline(&self.skew, self.trace.end as u64),
            ]));
        }
        blocks.push(grid(&facts));
        blocks.extend(self.tables(MAX_ROWS).iter().map(table_text));
        blocks.join("\n")
    }
}
