//! Reading C's arguments, writing its results, and reporting errors.
//!
//! The argument types are pointers that only C can make, so their methods can rely on the promises
//! of the header: each is null, or valid for the duration of the call.

use std::cell::RefCell;
use std::ffi::{CStr, CString, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::NonNull;

use crate::dlpack::{Array, Form, Managed};
use crate::error::{Kind, Result, fail, guard};
use crate::io::Data;
use crate::labels::Names;
use crate::model::{Labels, TensorBlock, TensorMap};

pub type Status = i32;

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
    static LAST_TEXT: RefCell<CString> = RefCell::default();
}

/// Runs the body of a function.
pub fn status(body: impl FnOnce() -> Result<()>) -> Status {
    let Err(error) = guard(body) else { return 0 };
    let message = CString::new(format!("{error:#}").replace('\0', "\\0")).unwrap_or_default();
    // This fails only while the thread exits.
    let _ = LAST_ERROR.try_with(|last| last.replace(message));
    match Kind::of(&error) {
        Kind::Value | Kind::NotEqual => 1,
        Kind::Index => 2,
        Kind::Type => 3,
        Kind::Io(_) => 4,
        Kind::Memory => 5,
        Kind::Buffer => 6,
        Kind::Runtime => 7,
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn blockmap_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

pub fn present<T>(pointer: Option<T>) -> Result<T> {
    pointer.ok_or_else(|| Kind::Value.error("expected a pointer, got NULL"))
}

/// A `const char*`.
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    fn bytes(&self) -> Result<&[u8]> {
        present(NonNull::new(self.0.cast_mut()))?;
        // SAFETY: it is not null, and so is a terminated string.
        Ok(unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }

    pub fn get(&self) -> Result<&str> {
        str::from_utf8(self.bytes()?).map_err(|error| Kind::Value.error(error))
    }

    pub fn path(&self) -> Result<&Path> {
        Ok(Path::new(OsStr::from_bytes(self.bytes()?)))
    }
}

/// A pointer to items whose number is another argument.
#[repr(transparent)]
pub struct Items<T>(*const T);

impl<T> Items<T> {
    /// # Safety
    ///
    /// `count` must be the number that C passed for these items.
    pub unsafe fn get(&self, count: usize) -> Result<&[T]> {
        if count == 0 {
            return Ok(&[]);
        }
        present(NonNull::new(self.0.cast_mut()))?;
        // SAFETY: it is not null, and so has `count` items.
        Ok(unsafe { std::slice::from_raw_parts(self.0, count) })
    }
}

pub fn names(texts: &[Text]) -> Result<Names> {
    Names::from_slice(&texts.iter().map(Text::get).collect::<Result<Vec<_>>>()?)
}

/// Where a result goes.
#[repr(transparent)]
pub struct Out<T>(Option<NonNull<T>>);

impl<T> Out<T> {
    /// Calls `make` only if there is a place for its result.
    pub fn set(&self, make: impl FnOnce() -> T) -> Result<()> {
        let place = present(self.0)?;
        // SAFETY: it is not null, and so is a place for a `T`.
        unsafe { place.write(make()) };
        Ok(())
    }
}

pub type NewHandle = Out<*mut Data>;

impl NewHandle {
    pub fn give(&self, data: Data) -> Result<()> {
        self.set(|| Box::into_raw(Box::new(data)))
    }
}

impl Out<*const c_char> {
    pub fn give_text(&self, text: Option<&str>) -> Result<()> {
        let Some(text) = text else { return self.set(std::ptr::null) };
        let text = CString::new(text).map_err(|error| Kind::Value.error(error))?;
        LAST_TEXT.set(text);
        self.set(|| LAST_TEXT.with_borrow(|text| text.as_ptr()))
    }
}

/// A `DLManagedTensorVersioned*` that is ours. It is deleted on every path.
#[repr(transparent)]
pub struct Given(Option<NonNull<c_void>>);

impl Given {
    pub fn import(mut self) -> Result<Array> {
        Array::import(present(self.take())?)
    }

    pub fn is_null(&self) -> bool {
        self.0.is_none()
    }

    fn take(&mut self) -> Option<Managed> {
        // SAFETY: C gave the struct up, and it is taken only once.
        self.0.take().map(|pointer| unsafe { Managed::from_raw(pointer, Form::Versioned) })
    }
}

impl Drop for Given {
    fn drop(&mut self) {
        self.take();
    }
}

/// A `const blockmap_object*`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handle<'a>(Option<&'a Data>);

pub fn mismatch<T>(expected: &str, found: &Data) -> Result<T> {
    fail!(Type, "expected {expected}, got {}", found.content().describe())
}

impl<'a> Handle<'a> {
    pub fn data(self) -> Result<&'a Data> {
        present(self.0)
    }

    pub fn labels(self) -> Result<&'a Labels> {
        match self.data()? {
            Data::Labels(labels) => Ok(labels),
            other => mismatch("Labels", other),
        }
    }

    pub fn block(self) -> Result<&'a TensorBlock> {
        match self.data()? {
            Data::Block(block) => Ok(block),
            other => mismatch("a TensorBlock", other),
        }
    }

    pub fn map(self) -> Result<&'a TensorMap> {
        match self.data()? {
            Data::Map(map) => Ok(map),
            other => mismatch("a TensorMap", other),
        }
    }
}
