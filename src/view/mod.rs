//! Showing data to people: in a notebook, and from the `blockmap` command.
//!
//! Names and `info` can come from anyone's file. They are escaped for where they go.

mod differences;
mod html;
mod picture;
mod summary;

pub use differences::differences;
pub use html::html;
pub use summary::{summary_json, summary_text};

/// `count` and the one of two words that suits it.
fn counted(count: usize, [one, many]: [&str; 2]) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// A shape as `2 × 3`.
fn dimensions(shape: &[usize]) -> String {
    shape.iter().map(usize::to_string).collect::<Vec<_>>().join(" × ")
}

/// The start of `text`, made safe for both the content and the attributes of an element.
fn escaped(text: &str) -> String {
    const LONGEST: usize = 120;
    let start: String = text.chars().take(LONGEST).collect();
    let end = if start.len() < text.len() { "…" } else { "" };
    html_escape::encode_quoted_attribute(&(crate::model::printable(&start) + end)).into()
}
