//! The block structure of a map, as SVG.
//!
//! The first dimension of the keys runs down, and the others across. A block is a rectangle whose
//! height shows its samples and whose width its properties; an absent block leaves its cell empty.

use std::fmt::Write;

use super::{dimensions, escaped};
use crate::error::Result;
use crate::labels::{Groups, Order, Rows, Table, describe_entry};
use crate::model::{TensorBlock, TensorMap};

/// The side of a cell, in pixels.
const CELL: usize = 22;
/// The most cells down, and across.
const MOST: [usize; 2] = [12, 24];
/// About the width of a character.
const LETTER: usize = 6;

/// Some dimensions of the keys, as one direction of the grid.
struct Direction {
    names: String,
    /// The cell of each block.
    cells: Vec<u32>,
    /// The values of each cell that is drawn.
    titles: Vec<String>,
    count: usize,
}

impl Direction {
    fn new(keys: &Table, columns: &[usize], most: usize) -> Result<Direction> {
        let data = keys.rows().project(columns)?;
        let rows = Rows::new(&data, columns.len(), keys.len());
        let Groups { ids, firsts } = Groups::new(rows, Order::Sorted)?;
        let title = |&first: &u32| {
            let values = rows.row(first as usize).iter().take(4).map(i32::to_string);
            values.collect::<Vec<_>>().join(", ")
        };
        let names = escaped(&keys.names().take(columns)?.iter().collect::<Vec<_>>().join(", "));
        let titles = firsts.iter().take(most).map(title).collect();
        Ok(Direction { names, cells: ids, titles, count: firsts.len() })
    }

    /// The room that the titles need.
    fn margin(&self) -> usize {
        4 + LETTER * self.titles.iter().map(String::len).max().unwrap_or(0)
    }

    fn caption(&self, word: &str) -> String {
        match (self.titles.len(), self.count) {
            _ if self.names.is_empty() => String::new(),
            (drawn, count) if drawn < count => {
                format!("{word}: {} ({drawn} of {count}). ", self.names)
            }
            _ => format!("{word}: {}. ", self.names),
        }
    }
}

/// The picture with its caption; nothing if there are no blocks, or their keys are unknown.
pub fn picture(map: &TensorMap) -> Result<String> {
    let Some(keys) = map.keys().known()?.filter(|keys| !keys.is_empty()) else {
        return Ok(String::new());
    };
    let columns: Vec<usize> = (0..keys.names().len()).collect();
    let (first, others) = columns.split_at(usize::from(columns.len() > 1));
    let (down, across) =
        (Direction::new(keys, first, MOST[0])?, Direction::new(keys, others, MOST[1])?);
    let (left, top) = (down.margin(), across.margin());
    let (width, height) = (CELL * across.titles.len(), CELL * down.titles.len());

    let mut text = format!(
        "<figure style='margin:0.4em 0;max-width:{}px'><svg role='img' aria-label='block structure' \
         width='{}' height='{}' font-size='10' fill='currentColor' dominant-baseline='middle'>\
         <rect x='{left}' y='{top}' width='{width}' height='{height}' opacity='0.07'/>",
        (left + width).max(260),
        left + width,
        top + height
    );
    for (index, title) in down.titles.iter().enumerate() {
        let (x, y) = (left - 4, top + index * CELL + CELL / 2);
        write!(text, "<text x='{x}' y='{y}' text-anchor='end'>{title}</text>")?;
    }
    for (index, title) in across.titles.iter().enumerate() {
        let (x, y) = (left + index * CELL + CELL / 2, top - 4);
        write!(text, "<text transform='translate({x} {y}) rotate(-90)'>{title}</text>")?;
    }

    let lens = |block: &TensorBlock| [block.properties().len(), block.samples().len()];
    let longest =
        map.blocks().iter().map(lens).fold([1, 1], |a, b| [a[0].max(b[0]), a[1].max(b[1])]);
    for (index, block) in map.blocks().iter().enumerate() {
        let (row, column) = (down.cells[index] as usize, across.cells[index] as usize);
        if row < MOST[0] && column < MOST[1] {
            let [w, h] = [0, 1].map(|side| 2 + (CELL - 4) * lens(block)[side] / longest[side]);
            let (x, y) = (left + column * CELL + (CELL - w) / 2, top + row * CELL + (CELL - h) / 2);
            let key = escaped(&describe_entry(keys.names(), keys.rows().row(index)));
            let title = format!("<title>{key}: {}</title>", dimensions(&block.shape()));
            write!(
                text,
                "<rect x='{x}' y='{y}' width='{w}' height='{h}' fill='#3b82c4'>{title}</rect>"
            )?;
        }
    }
    let caption = down.caption("Down") + &across.caption("Across");
    Ok(text
        + &format!(
            "</svg><figcaption style='font-size:smaller'>{caption}A block's height shows its samples, \
         and its width its properties.</figcaption></figure>"
        ))
}
