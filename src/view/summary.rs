//! What labels, a block or a map hold, apart from their values.

use std::fmt::Write;

use serde_json::{Value as Json, json};

use super::counted;
use crate::error::Result;
use crate::io::Data;
use crate::model::{Labels, TensorBlock, printable};

/// The bytes of the values, and of all gradients.
fn size(block: &TensorBlock) -> Result<usize> {
    let mut count = 0usize;
    block.walk(&mut |block| count += block.shape().iter().product::<usize>());
    Ok(count * block.dtype()?.size())
}

fn total_size(data: &Data) -> Result<usize> {
    data.blocks().iter().map(size).sum()
}

fn names(labels: &Labels) -> Vec<&str> {
    labels.names().iter().collect()
}

fn block_json(block: &TensorBlock) -> Result<Json> {
    let gradients =
        block.gradients().iter().map(|(name, one)| Ok((name.to_string(), block_json(one)?)));
    Ok(json!({
        "shape": block.shape()[..],
        "dtype": block.dtype()?.name(),
        "bytes": size(block)?,
        "samples": names(block.samples()),
        "components": block.components().iter().flat_map(names).collect::<Vec<_>>(),
        "properties": names(block.properties()),
        "gradients": gradients.collect::<Result<serde_json::Map<_, _>>>()?,
    }))
}

/// The summary for programs; `docs/looking.md` lists its fields.
pub fn summary_json(data: &Data) -> Result<Json> {
    let (class, mut summary) = match data {
        Data::Labels(labels) => {
            ("Labels", json!({"names": names(labels), "entries": labels.len()}))
        }
        Data::Block(block) => ("TensorBlock", block_json(block)?),
        Data::Map(map) => {
            let mut blocks = map.blocks().iter().map(block_json).collect::<Result<Vec<_>>>()?;
            for (block, key) in blocks.iter_mut().zip(map.keys().table()?.rows().iter()) {
                block["key"] = key.into();
            }
            let info = Json::from_iter(map.info().iter().cloned());
            let (keys, bytes) = (names(map.keys()), total_size(data)?);
            ("TensorMap", json!({"keys": keys, "bytes": bytes, "info": info, "blocks": blocks}))
        }
    };
    summary["type"] = class.into();
    Ok(summary)
}

fn amount(bytes: usize) -> String {
    let power = bytes.checked_ilog(1000).unwrap_or(0).min(4);
    let unit = ["B", "kB", "MB", "GB", "TB"][power as usize];
    format!("{:.*} {unit}", usize::from(power > 0), bytes as f64 / 1000f64.powi(power as i32))
}

/// The block and each of its gradients, under the parameters that lead to it.
fn arrays<'a>(block: &'a TensorBlock, path: &str, all: &mut Vec<(String, &'a TensorBlock)>) {
    all.push((
        if path.is_empty() { "values".into() } else { format!("gradient {}", &path[1..]) },
        block,
    ));
    for (name, gradient) in block.gradients() {
        arrays(gradient, &format!("{path}/{}", printable(name)), all);
    }
}

/// Appends `rows`, with their columns aligned.
fn write_table(text: &mut String, rows: &[Vec<String>]) {
    // A cell that is longer than this moves only the rest of its own row.
    const WIDEST: usize = 60;
    let width = |at: usize| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows[0].len()).map(|at| width(at).min(WIDEST)).collect();
    for row in rows {
        let cells = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}"));
        *text += "\n";
        *text += cells.collect::<Vec<_>>().join("  ").trim_end();
    }
}

/// The summary for a terminal.
pub fn summary_text(data: &Data) -> Result<String> {
    let (mut text, keys) = match data {
        Data::Labels(labels) => {
            let count = counted(labels.len(), ["entry", "entries"]);
            return Ok(format!("Labels of {count}\n{}", labels.print(Some(10), 0)?));
        }
        Data::Block(_) => ("TensorBlock".into(), None),
        Data::Map(map) => {
            let count = counted(map.blocks().len(), ["block", "blocks"]);
            (format!("TensorMap of {count}"), Some(map.keys().table()?))
        }
    };
    let mut headers: Vec<String> =
        keys.iter().flat_map(|keys| keys.names().iter().map(From::from)).collect();
    if let Some(first) = data.blocks().first() {
        writeln!(text, ": {} of {}", amount(total_size(data)?), first.dtype()?.name())?;
        let mut all = Vec::new();
        arrays(first, "", &mut all);
        let axes = |block: &TensorBlock| {
            block.axes().iter().map(|axis| axis.names().to_string()).collect::<Vec<_>>()
        };
        write_table(
            &mut text,
            &all.iter()
                .map(|(name, one)| vec![name.clone(), axes(one).join(" ")])
                .collect::<Vec<_>>(),
        );
        headers.extend(all.into_iter().map(|(name, _)| name).chain(["size".into()]));
    }
    let mut rows = vec![headers];
    for (index, block) in data.blocks().iter().enumerate() {
        let mut row: Vec<_> =
            keys.iter().flat_map(|keys| keys.rows().row(index)).map(i32::to_string).collect();
        block.walk(&mut |one| row.push(format!("{:?}", one.shape())));
        row.push(amount(size(block)?));
        rows.push(row);
    }
    text.push('\n');
    write_table(&mut text, &rows);
    if let Data::Map(map) = data
        && !map.info().is_empty()
    {
        text += "\n\ninfo";
        for (key, value) in map.info() {
            write!(text, "\n  {}: {}", printable(key), printable(value))?;
        }
    }
    Ok(text)
}
