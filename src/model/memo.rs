//! A place for the bindings to keep what they have made of a block or a map.

use std::any::Any;
use std::sync::OnceLock;

/// One value, set at most once. A clone starts empty, since it is made in order to be changed.
#[derive(Default)]
pub struct Memo(OnceLock<Box<dyn Any + Send + Sync>>);

impl Clone for Memo {
    fn clone(&self) -> Memo {
        Memo::default()
    }
}

impl Memo {
    /// A memo that is set from the start.
    #[inline]
    pub fn new(value: Box<impl Any + Send + Sync>) -> Memo {
        Memo(OnceLock::from(value as Box<_>))
    }

    /// The value, which `make` provides the first time. It must not refer to the memo's owner.
    #[inline]
    pub fn get_or_init<T: Any + Send + Sync>(&self, make: impl FnOnce() -> T) -> &T {
        let value = self.0.get_or_init(|| Box::new(make()));
        value.downcast_ref().expect("a memo holds one type")
    }
}
