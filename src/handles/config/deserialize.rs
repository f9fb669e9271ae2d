//! Reads a [`Config`] with serde. Each value is read as a variable would be, so that every error names its field.

use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::Config;

impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Fields)
    }
}

struct Fields;

impl<'de> Visitor<'de> for Fields {
    type Value = Config;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of redlatch's settings")
    }

    /// serde's own message would quote the text, which is likely to be a URL with a password.
    fn visit_str<E: Error>(self, _: &str) -> Result<Config, E> {
        Err(E::custom("expected a map of redlatch's settings, with the URL as its field url"))
    }

    fn visit_map<Map: MapAccess<'de>>(self, mut map: Map) -> Result<Config, Map::Error> {
        let (mut config, mut seen) = (Config::default(), Vec::new());
        while let Some(field) = map.next_key::<String>()? {
            let named = |why: &dyn fmt::Display| Error::custom(format!("{}: {why}", field.escape_debug()));
            let set = match map.next_value().map_err(|error| named(&error))? {
                _ if seen.contains(&field) => Err("it is given twice".into()),
                Value::Text(text) => config.set(&field, Some(&text)),
                Value::Unset => config.set(&field, None),
                Value::List(urls) if field == "redlock" => {
                    config.redlock = urls;
                    Ok(())
                }
                Value::List(_) => config.set(&field, None).and(Err("expected one value, and not a list".into())),
            };
            set.map_err(|why| named(&why))?;
            seen.push(field);
        }
        Ok(config)
    }
}

enum Value {
    Text(String),
    List(Vec<String>),
    Unset,
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

macro_rules! as_text {
    ($($visit:ident: $type:ty),+) => {$(
        fn $visit<E: Error>(self, value: $type) -> Result<Value, E> {
            Ok(Value::Text(value.to_string()))
        }
    )+};
}

impl<'de> Visitor<'de> for AnyValue {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a number, true or false")
    }

    as_text!(visit_str: &str, visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64);

    fn visit_unit<E: Error>(self) -> Result<Value, E> {
        Ok(Value::Unset)
    }

    fn visit_none<E: Error>(self) -> Result<Value, E> {
        Ok(Value::Unset)
    }

    fn visit_seq<List: SeqAccess<'de>>(self, mut list: List) -> Result<Value, List::Error> {
        std::iter::from_fn(|| list.next_element().transpose()).collect::<Result<_, _>>().map(Value::List)
    }
}
