//! The printed forms of labels, blocks and maps.

use std::fmt::Write;

use super::{Labels, LabelsEntry, TensorBlock, TensorMap};
use crate::error::Result;
use crate::host::memory;
use crate::labels::{Columns, describe_entry};

impl Labels {
    /// The names and entries as a table; see [`crate::labels::Table::print`].
    pub fn print(&self, max_entries: Option<usize>, indent: usize) -> Result<String> {
        // The text is copied a few times on its way out; a value takes at most 13 characters.
        let line = indent + self.names().iter().map(|name| 2 + name.len().max(11)).sum::<usize>();
        memory::check_room(3 * line * max_entries.unwrap_or(usize::MAX).min(self.len()))?;
        Ok(match self.known()? {
            Some(table) => table.print(max_entries, indent),
            None => format!(" {}: {} entries with no data", self.names(), self.len()),
        })
    }
}

impl LabelsEntry {
    /// The entry as `(a=1, b=2)`, with `?` for values that are unknown.
    pub fn print(&self) -> Result<String> {
        let names = self.labels().names();
        Ok(match self.labels().known()? {
            Some(_) => describe_entry(names, self.row()?),
            None => describe_entry(names, &vec!['?'; names.len()]),
        })
    }
}

/// Text from a file, with whatever could steer a terminal or reorder a line written as an escape.
pub fn printable(text: &str) -> String {
    // These three are the only printable characters that `escape_debug` changes.
    let escape = |part: &str| match part.strip_suffix(['\'', '"', '\\']) {
        Some(start) => start.escape_debug().to_string() + &part[start.len()..],
        None => part.escape_debug().to_string(),
    };
    text.split_inclusive(['\'', '"', '\\']).map(escape).collect()
}

impl TensorBlock {
    fn with_shape(&self) -> String {
        let lens: Vec<String> = self.shape().iter().map(usize::to_string).collect();
        format!("with shape ({})", lens.join(", "))
    }

    /// A summary. `path` names the parameters that led to this block, if it is a gradient.
    pub fn print(&self, path: Option<&str>) -> Result<String> {
        let mut text = String::from("TensorBlock ");
        if let Some(path) = path {
            write!(text, "gradient for '{}', ", printable(path))?;
        }
        write!(text, "{}\n    samples: {}", self.with_shape(), self.samples().names())?;
        if !self.components().is_empty() {
            let names = self.components().iter().flat_map(|labels| labels.names().iter());
            write!(text, "\n    components: [{}]", names.collect::<Vec<_>>().join(", "))?;
        }
        write!(text, "\n    properties: {}", self.properties().names())?;

        let names: Vec<String> = self.parameters().into_iter().map(printable).collect();
        if let Some(width) = names.iter().map(String::len).max() {
            text.push_str("\n\n    gradients:");
            for (name, (_, gradient)) in names.iter().zip(self.gradients()) {
                let padding = " ".repeat(width - name.len());
                write!(text, "\n        {name}{padding} => TensorBlock {}", gradient.with_shape())?;
            }
        }
        Ok(text)
    }
}

impl TensorMap {
    /// A summary with one line for each of the first `max_keys` blocks.
    pub fn print(&self, max_keys: Option<usize>) -> Result<String> {
        const INDENT: &str = "\n      ";
        let (len, names) = (self.blocks().len(), self.keys().names());
        let plural = if len == 1 { "" } else { "s" };
        let mut text =
            format!("TensorMap with {len} block{plural}\n    keys: {names}\n    blocks:");

        let shown = max_keys.map_or(len, |most| most.min(len));
        let keys = self.keys().known()?.map(|keys| keys.rows().slice(0..shown));
        let columns = Columns::new(names.len(), None, keys.iter().flat_map(|keys| keys.iter()));
        for (index, block) in self.blocks()[..shown].iter().enumerate() {
            text.push_str(INDENT);
            match keys {
                Some(keys) => columns.write_row(&mut text, keys.row(index)),
                None => text.push_str(" ? "),
            }
            write!(text, "  => TensorBlock {}", block.with_shape())?;
        }
        if shown < len {
            write!(text, "{INDENT}{} ...", " ".repeat(columns.width()))?;
        }
        Ok(text)
    }
}
