//! The rows for notebooks and the `blockmap` command.

use std::path::Path;

use crate::device::Device;
use crate::error::Result;
use crate::io::{Data, Input, Loader};
use crate::script::*;
use crate::view;

/// Whatever `path` holds. With a `progress` function, all of it is verified first.
fn open(path: &Path, with_values: bool, progress: &Value) -> Result<Data> {
    let report = |done: usize, total: usize| {
        call_host(progress, &[done.into_value(), total.into_value()])?;
        Ok(())
    };
    let loader = Loader::any().mapped(true);
    let loader = if with_values { loader } else { loader.device(Device::META) };
    let is_verified = !matches!(progress.view(), View::None);
    (if is_verified { loader.verifying(&report) } else { loader }).load(Input::Path(path))
}

pub const FUNCTIONS: &[Row] = &[
    row!(Python, "view_html(Any data)", |data: Data| view::html(&data)?),
    row!(Python, "view_text(Any data)", |data: Data| view::summary_text(&data)?),
    row!(Python, "view_json(Any data)", |data: Data| view::summary_json(&data)?.to_string()),
    row!(
        Python,
        "view_differences(Any first, Any second, float rtol, float atol)",
        |first: Data, second: Data, rtol: f64, atol: f64| {
            list(Element::Text, view::differences(&first, &second, rtol, atol)?)
        }
    ),
    row!(
        Python,
        "load_any(str path, bool with_values, Any progress)",
        |path: &Path, with_values: bool, progress: &Value| open(path, with_values, progress)?
    ),
];
