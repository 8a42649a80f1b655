//! The values of a query's result, in a type that callers can use without Polars.

use polars::prelude::AnyValue;
use serde::Serialize;

/// One cell of a query's result.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
#[expect(missing_docs, reason = "plain types")]
pub enum Value {
    Null,
    Flag(bool),
    Integer(i128),
    Float(f64),
    /// Also dates, times and whatever else is none of the others.
    Text(String),
    List(Vec<Value>),
}

impl From<AnyValue<'_>> for Value {
    fn from(value: AnyValue<'_>) -> Self {
        match value {
            AnyValue::Null => Self::Null,
            AnyValue::Boolean(flag) => Self::Flag(flag),
            AnyValue::List(items) | AnyValue::Array(items, _) => {
                Self::List(items.rechunk().iter().map(Self::from).collect())
            }
            AnyValue::Decimal(..) => value.to_string().parse().map_or(Self::Null, Self::Float),
            _ if value.is_integer() => value.extract().map_or(Self::Null, Self::Integer),
            _ if value.is_float() => value.extract().map_or(Self::Null, Self::Float),
            _ => Self::Text(
                value
                    .get_str()
                    .map_or_else(|| value.to_string(), str::to_owned),
            ),
        }
    }
}
