//! Labels as text.

use super::{Names, Table};

/// One entry as `(a=1, b=2)`.
pub fn describe_entry(names: &Names, values: &[impl std::fmt::Display]) -> String {
    let pairs = names.iter().zip(values).map(|(name, value)| format!("{name}={value}"));
    format!("({})", pairs.collect::<Vec<_>>().join(", "))
}

/// Columns wide enough for the cells seen so far, in which cells are centred.
pub struct Columns {
    widths: Vec<usize>,
}

impl Columns {
    /// Columns that fit `rows`, and `headers` if given.
    pub fn new<'a>(
        count: usize,
        headers: Option<&Names>,
        rows: impl Iterator<Item = &'a [i32]>,
    ) -> Columns {
        let mut widths = vec![0; count];
        for (width, name) in widths.iter_mut().zip(headers.into_iter().flat_map(Names::iter)) {
            *width = name.len() + 2;
        }
        for row in rows {
            for (width, &value) in widths.iter_mut().zip(row) {
                *width = (*width).max(itoa::Buffer::new().format(value).len() + 2);
            }
        }
        Columns { widths }
    }

    /// The width of a whole row.
    pub fn width(&self) -> usize {
        self.widths.iter().sum()
    }

    /// Appends one row with all its padding.
    pub fn write_row(&self, text: &mut String, row: &[i32]) {
        for (&width, &value) in self.widths.iter().zip(row) {
            centre(text, itoa::Buffer::new().format(value), width);
        }
    }
}

fn pad(text: &mut String, spaces: usize) {
    text.extend(std::iter::repeat_n(' ', spaces));
}

fn centre(text: &mut String, cell: &str, width: usize) {
    let spaces = width.saturating_sub(cell.len());
    pad(text, spaces / 2);
    text.push_str(cell);
    pad(text, spaces - spaces / 2);
}

impl Table {
    /// The names and entries as a table. Past `max_entries` (at least 2) the middle is left out.
    /// Every line but the first is indented.
    pub fn print(&self, max_entries: Option<usize>, indent: usize) -> String {
        let rows = self.rows();
        let shown = max_entries.map_or(rows.len, |most| most.max(2).min(rows.len));
        let head = rows.slice(0..shown - shown / 2);
        let tail = rows.slice(rows.len - shown / 2..rows.len);
        let columns = Columns::new(rows.width, Some(self.names()), head.iter().chain(tail.iter()));

        let mut text = String::new();
        let mut line = |indent: Option<usize>, write: &dyn Fn(&mut String)| {
            if let Some(indent) = indent {
                text.push('\n');
                pad(&mut text, indent);
            }
            let start = text.len();
            write(&mut text);
            text.truncate(start + text[start..].trim_end().len());
        };
        line(None, &|text| {
            let headers = self.names().iter().zip(&columns.widths);
            headers.for_each(|(name, &width)| centre(text, name, width));
        });
        head.iter().for_each(|row| line(Some(indent), &|text| columns.write_row(text, row)));
        if max_entries.is_some_and(|most| most.max(1) < rows.len) {
            // Off centre in a narrow table, which is where metatensor puts it.
            let half = columns.width() / 2;
            let spaces = if half > 3 { half - 2 } else { half + 1 };
            line(Some(indent + spaces), &|text| text.push_str("..."));
        }
        tail.iter().for_each(|row| line(Some(indent), &|text| columns.write_row(text, row)));
        text
    }
}
