//! Labels, blocks and maps as HTML. Its size has a bound, whatever theirs is.

use super::picture::picture;
use super::{counted, dimensions, escaped};
use crate::error::Result;
use crate::io::Data;
use crate::model::{Labels, TensorBlock, TensorMap};

/// The most rows, and the most columns of labels, that a table shows.
const SHOWN: usize = 10;

/// The positions to show among `len`, with `None` where some are left out.
fn shown(len: usize) -> Vec<Option<usize>> {
    if len <= SHOWN {
        return (0..len).map(Some).collect();
    }
    (0..SHOWN / 2).map(Some).chain([None]).chain((len - SHOWN / 2..len).map(Some)).collect()
}

/// One cell for each position that is shown among `len`.
fn cells(len: usize, cell: impl Fn(usize) -> String) -> Vec<String> {
    shown(len).into_iter().map(|at| at.map_or_else(|| "…".into(), &cell)).collect()
}

/// A table of `len` rows, whose cells are HTML.
fn table(headers: &[String], len: usize, row: impl Fn(usize) -> Vec<String>) -> String {
    let line = |tag: &str, cells: &[String]| {
        let cell = |cell| format!("<{tag} style='padding:0.15em 0.7em'>{cell}</{tag}>");
        format!("<tr>{}</tr>", cells.iter().map(cell).collect::<String>())
    };
    let rows = shown(len).into_iter();
    let rows = rows.map(|at| line("td", &at.map_or_else(|| vec!["⋮".into(); headers.len()], &row)));
    format!(
        "<table style='border-collapse:collapse;text-align:right;color:inherit;margin:0.4em 0'>\
         <thead style='border-bottom:1px solid'>{}</thead><tbody>{}</tbody></table>",
        line("th", headers),
        rows.collect::<String>()
    )
}

fn names(labels: &Labels) -> Vec<String> {
    let names: Vec<_> = labels.names().iter().collect();
    cells(names.len(), |column| escaped(names[column]))
}

/// A table of the entries of `labels`, and after them the columns `more`.
fn entries(labels: &Labels, more: &[&str], rest: impl Fn(usize) -> Vec<String>) -> Result<String> {
    let (known, mut headers) = (labels.known()?, names(labels));
    headers.extend(more.iter().map(|&header| header.into()));
    Ok(table(&headers, labels.len(), |row| {
        let value =
            |column: usize| known.map_or("?".into(), |t| t.rows().row(row)[column].to_string());
        [cells(labels.names().len(), value), rest(row)].concat()
    }))
}

fn folded(title: &str, content: &str) -> String {
    format!("<details><summary style='cursor:pointer'>{title}</summary>{content}</details>")
}

fn gradients(block: &TensorBlock) -> String {
    let all = block.gradients();
    if all.is_empty() {
        return String::new();
    }
    table(&["gradient", "shape", "samples"].map(String::from), all.len(), |index| {
        let (name, gradient) = &all[index];
        vec![escaped(name), dimensions(&gradient.shape()), names(gradient.samples()).join(", ")]
    })
}

fn role(block: &TensorBlock, axis: usize) -> &'static str {
    match axis {
        0 => "samples",
        _ if axis + 1 == block.axes().len() => "properties",
        _ => "component",
    }
}

fn block(block: &TensorBlock) -> Result<String> {
    let (shape, dtype, device) = (dimensions(&block.shape()), block.dtype()?, block.device());
    let mut text = format!("<b>TensorBlock</b> of shape {shape}, {} on {device}", dtype.name());
    for axis in shown(block.axes().len()).into_iter().flatten() {
        let labels = &block.axes()[axis];
        let count = counted(labels.len(), ["entry", "entries"]);
        let title = format!("<b>{}</b> [{}], {count}", role(block, axis), names(labels).join(", "));
        text += &folded(&title, &entries(labels, &[], |_| Vec::new())?);
    }
    Ok(text + &gradients(block))
}

fn map(map: &TensorMap) -> Result<String> {
    let (blocks, info) = (map.blocks(), map.info());
    let (count, dtype) = (counted(blocks.len(), ["block", "blocks"]), map.dtype()?.name());
    let mut text = format!("<b>TensorMap</b> of {count}, {dtype} on {}", map.device());
    if let Some(first) = blocks.first() {
        let axis =
            |at: usize| format!("{} [{}]", role(first, at), names(&first.axes()[at]).join(", "));
        text += &format!("<br>{}", cells(first.axes().len(), axis).join(" × "));
        let all = first.gradients();
        if !all.is_empty() {
            text += &format!(
                "<br>gradients: {}",
                cells(all.len(), |at| escaped(&all[at].0)).join(", ")
            );
        }
    }
    let list = entries(map.keys(), &["shape"], |index| vec![dimensions(&blocks[index].shape())])?;
    let style = "display:flex;flex-wrap:wrap;gap:0 2em;align-items:flex-start";
    text += &format!("<div style='{style}'><div>{list}</div>{}</div>", picture(map)?);
    if !info.is_empty() {
        let pair = |at: usize| vec![escaped(&info[at].0), escaped(&info[at].1)];
        text += &table(&["info", "value"].map(String::from), info.len(), pair);
    }
    Ok(text)
}

/// One element, with no script and no style sheet. It takes its colour from the page.
pub fn html(data: &Data) -> Result<String> {
    let content = match data {
        Data::Labels(labels) => {
            let (count, device) = (counted(labels.len(), ["entry", "entries"]), labels.device());
            format!("<b>Labels</b> of {count} on {device}{}", entries(labels, &[], |_| Vec::new())?)
        }
        Data::Block(one) => block(one)?,
        Data::Map(one) => map(one)?,
    };
    // Without these classes, a notebook would read the text between two dollar signs as TeX.
    Ok(format!("<div class='tex2jax_ignore mathjax_ignore'>{content}</div>"))
}
