//! Declaring an operation once, for every language.
//!
//! [`operations!`] wraps ordinary functions. From each signature and doc comment come the schema
//! in `torch.ops`, the Python wrapper and the reference.

use super::{Arguments, Element, IntoValue, Role, Row, Value, list};
use crate::error::Result;
use crate::labels::Names;
use crate::model::{Labels, TensorBlock, TensorMap, Values};

/// How a Rust type is written in the other languages.
#[derive(Clone)]
pub struct Type {
    pub schema: String,
    pub python: String,
}

pub trait Typed {
    fn describe() -> Type;
}

/// Implements [`Typed`] from a type's spelling in a schema and in Python.
macro_rules! typed {
    ($($type:ty => $schema:literal, $python:literal;)*) => {$(
        impl $crate::script::Typed for $type {
            fn describe() -> $crate::script::Type {
                $crate::script::Type { schema: $schema.into(), python: $python.into() }
            }
        }
    )*};
}
pub(crate) use typed;

typed! {
    () => "()", "None";
    bool => "bool", "bool";
    i64 => "int", "int";
    // Scripted code does not pass an int for a `float`.
    f64 => "Scalar", "float";
    &str => "str", "str";
    Names => "Any", "str | list[str]";
    Labels => "Labels", "Labels";
    &Labels => "Labels", "Labels";
    TensorBlock => "TensorBlock", "TensorBlock";
    TensorMap => "TensorMap", "TensorMap";
    Values => "Tensor", "torch.Tensor";
}

impl<T: Typed> Typed for Option<T> {
    fn describe() -> Type {
        let Type { schema, python } = T::describe();
        Type { schema: schema + "?", python: python + " | None" }
    }
}

impl<T: Typed> Typed for Vec<T> {
    fn describe() -> Type {
        let Type { schema, python } = T::describe();
        let schema = if schema == "Any" { schema } else { schema + "[]" };
        let lists: Vec<_> = python.split(" | ").map(|item| format!("list[{item}]")).collect();
        Type { schema, python: lists.join(" | ") }
    }
}

/// Declares an enum that the other languages give as one of some strings.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name {
            $($(#[$about])* $variant,)*
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(match self { $($name::$variant => $text,)* })
            }
        }

        impl<'a> $crate::script::FromValue<'a> for $name {
            fn from_value(value: &'a $crate::script::Value) -> $crate::error::Result<$name> {
                match value.get::<&str>()? {
                    $($text => Ok($name::$variant),)*
                    other => $crate::error::fail!(Value, "expected one of {:?}, got {other:?}", [$($text),*]),
                }
            }
        }

        $crate::script::typed! { $name => "str", "str"; }
    };
}
pub(crate) use choice;

/// What an operation can return.
pub trait Returned {
    fn give(self, call: &Arguments<'_>) -> Result<Value>;
}

macro_rules! returned {
    ($($type:ty => |$this:ident, $call:pat_param| $body:expr;)*) => {$(
        impl Returned for $type {
            fn give(self, $call: &Arguments<'_>) -> Result<Value> {
                let $this = self;
                $body
            }
        }
    )*};
}

returned! {
    () => |this, _| Ok(this.into_value());
    bool => |this, _| Ok(this.into_value());
    Labels => |this, _| Ok(this.into_value());
    TensorBlock => |this, _| Ok(this.into_value());
    TensorMap => |this, _| Ok(this.into_value());
    Vec<TensorBlock> => |this, _| Ok(list(Element::TensorBlock, this));
    Vec<TensorMap> => |this, _| Ok(list(Element::TensorMap, this));
    Values => |this, call| call.present(&this);
}

pub struct Parameter {
    pub name: &'static str,
    pub describe: fn() -> Type,
    /// As Python writes it, or empty if there is none.
    pub default: &'static str,
}

pub struct Operation {
    pub name: &'static str,
    /// The title of its part of the reference.
    pub section: &'static str,
    pub doc: &'static [&'static str],
    pub parameters: &'static [Parameter],
    pub returns: fn() -> Type,
    pub run: for<'a> fn(&mut Arguments<'a>) -> Result<Value>,
}

/// Defines the functions inside, and `OPERATIONS`, which describes them. A parameter can have a
/// default, written as in Python: `descending: bool = False`.
macro_rules! operations {
    (
        section: $section:literal;
        $(
            $(#[doc = $doc:expr])*
            pub fn $name:ident($($parameter:ident: $type:ty $(= $default:expr)?),* $(,)?)
                -> Result<$returns:ty> $body:block
        )*
    ) => {
        $(
            $(#[doc = $doc])*
            #[allow(non_snake_case)]
            pub fn $name($($parameter: $type),*) -> $crate::error::Result<$returns> $body
        )*

        #[allow(non_snake_case)]
        pub(super) const OPERATIONS: &[$crate::script::Operation] = &[$($crate::script::Operation {
            name: stringify!($name),
            section: $section,
            doc: &[$($doc),*],
            parameters: &[$($crate::script::Parameter {
                name: stringify!($parameter),
                describe: <$type as $crate::script::Typed>::describe,
                default: stringify!($($default)?),
            }),*],
            returns: <$returns as $crate::script::Typed>::describe,
            run: |call| {
                $(let $parameter: $type = call.read()?;)*
                let context = concat!("in `", stringify!($name), "`");
                let result = $crate::error::Context::context(self::$name($($parameter),*), context)?;
                $crate::script::Returned::give(result, call)
            },
        }),*];
    };
}
pub(crate) use operations;

impl Operation {
    /// The row that registers this as an operator.
    pub fn row(&self) -> Row {
        let declare = |&Parameter { name, describe, default }: &Parameter| {
            match (describe().schema.as_str(), default) {
                (schema, "") => format!("{schema} {name}"),
                // Torch's parser takes a default only for the optional form of `Any`.
                ("Any", default) => format!("Any? {name}={default}"),
                (schema, default) => format!("{schema} {name}={default}"),
            }
        };
        let parameters: Vec<_> = self.parameters.iter().map(declare).collect();
        let schema =
            format!("{}({}) -> {}", self.name, parameters.join(", "), (self.returns)().schema);
        Row { role: Role::Operator, is_quick: false, schema: schema.leak(), run: self.run }
    }

    /// What the generators need to know.
    pub fn describe(&self) -> serde_json::Value {
        let parameter = |&Parameter { name, describe, default }: &Parameter| {
            let Type { schema, python } = describe();
            serde_json::json!({"name": name, "schema": schema, "python": python, "default": default})
        };
        let lines: Vec<_> =
            self.doc.iter().map(|line| line.strip_prefix(' ').unwrap_or(line)).collect();
        let Type { schema, python } = (self.returns)();
        serde_json::json!({
            "name": self.name,
            "section": self.section,
            "doc": lines.join("\n"),
            "parameters": self.parameters.iter().map(parameter).collect::<Vec<_>>(),
            "returns": {"schema": schema, "python": python},
        })
    }
}
