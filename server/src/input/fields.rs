//! Filling a type from the names and values of a form or a query.
//!
//! All that browsers and HTTP libraries send is text, and they have customs for the rest: an empty
//! value for "none", a repeated name or `name[]` for a list, and a hidden `false` before a checkbox.

use indexmap::IndexMap;
use serde::de::value::{Error, MapDeserializer, SeqDeserializer};
use serde::de::{self, Deserialize, DeserializeSeed, Error as _, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;
use smallvec::{SmallVec, smallvec};
use std::borrow::Cow;

/// `None` for a value that is not UTF-8. That is an error only if the type wants the value.
pub(super) type Value<'a> = Option<Cow<'a, str>>;
pub(super) type Field<'a> = (Cow<'a, str>, Value<'a>);

/// A form's fields as a `T`, or a 422.
#[track_caller]
pub(super) fn from_form<'a, T: Deserialize<'a>>(fields: Vec<Field<'a>>) -> crate::Result<T> {
    match T::deserialize(Fields(fields)) {
        Ok(value) => Ok(value),
        Err(why) => Err(crate::Error::with_status(422, format!("the form does not fit: {why}"))),
    }
}

/// A query's fields as a `T`, or a 400.
#[track_caller]
pub(super) fn from_query<'a, T: Deserialize<'a>>(fields: Vec<Field<'a>>) -> crate::Result<T> {
    match T::deserialize(Fields(fields)) {
        Ok(value) => Ok(value),
        Err(why) => Err(crate::Error::with_status(400, format!("bad query: {why}"))),
    }
}

struct Fields<'a>(Vec<Field<'a>>);

impl<'a> Fields<'a> {
    /// Gathers the values of each name. `ids[]` and `ids[0]` count as `ids` if that is `expected`.
    fn by_name(self, expected: &'static [&'static str]) -> Groups<'a> {
        let mut groups = IndexMap::<_, Values>::new();
        for (mut name, value) in self.0 {
            if let Some(list) = list_name(&name)
                && let Some(&list) = expected.iter().find(|&&field| field == list)
                && !expected.contains(&&*name)
            {
                name = list.into();
            }
            groups.entry(name).or_default().0.push(value);
        }
        Groups { groups: groups.into_iter(), current: None }
    }
}

fn list_name(name: &str) -> Option<&str> {
    let (list, index) = name.strip_suffix(']')?.rsplit_once('[')?;
    index.bytes().all(|byte| byte.is_ascii_digit()).then_some(list)
}

impl<'a> de::Deserializer<'a> for Fields<'a> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(self.by_name(&[]))
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_map(self.by_name(fields))
    }

    /// Gives the names and values in pairs, as they came.
    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let pairs = self.0.into_iter();
        let pairs = pairs.map(|(name, value)| (Values::one(Some(name)), Values::one(value)));
        visitor.visit_seq(MapDeserializer::new(pairs))
    }

    fn deserialize_unit<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0.first() {
            Some((name, _)) => Err(Error::unknown_field(name, &[])),
            None => visitor.visit_unit(),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        _name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool u8 u16 u32 u64 i8 i16 i32 i64 f32 f64 char str string bytes byte_buf option
        unit_struct tuple tuple_struct map enum identifier ignored_any
    }
}

struct Groups<'a> {
    groups: indexmap::map::IntoIter<Cow<'a, str>, Values<'a>>,
    current: Option<(Cow<'a, str>, Values<'a>)>,
}

impl<'a> de::MapAccess<'a> for Groups<'a> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'a>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Error> {
        self.current = self.groups.next();
        let Some((name, _)) = &self.current else { return Ok(None) };
        seed.deserialize(Values::one(Some(name.clone()))).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'a>>(&mut self, seed: V) -> Result<V::Value, Error> {
        let (name, values) = self.current.take().expect("serde asks for a key before its value");
        seed.deserialize(values).map_err(|why| Error::custom(format_args!("{name}: {why}")))
    }
}

/// The values of one name, of which there is at least one.
#[derive(Default)]
struct Values<'a>(SmallVec<[Value<'a>; 1]>);

impl<'a> Values<'a> {
    fn one(value: Value<'a>) -> Self {
        Self(smallvec![value])
    }

    fn last(mut self) -> Result<Cow<'a, str>, Error> {
        self.0.pop().flatten().ok_or_else(|| Error::custom("not UTF-8"))
    }

    fn only(self) -> Result<Cow<'a, str>, Error> {
        if self.0.len() > 1 {
            return Err(Error::custom("it is repeated, and takes one value"));
        }
        self.last()
    }
}

impl<'a> IntoDeserializer<'a> for Values<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! numbers {
    ($($method:ident => $visit:ident,)*) => {$(
        fn $method<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.$visit(self.only()?.trim().parse().map_err(Error::custom)?)
        }
    )*};
}

macro_rules! as_text {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
            match self.only()? {
                Cow::Borrowed(text) => visitor.visit_borrowed_str(text),
                Cow::Owned(text) => visitor.visit_string(text),
            }
        }
    )*};
}

impl<'a> de::Deserializer<'a> for Values<'a> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0.len() {
            1 => self.deserialize_str(visitor),
            _ => self.deserialize_seq(visitor),
        }
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(SeqDeserializer::new(self.0.into_iter().map(Self::one)))
    }

    /// An input that was left blank has no value, unless the value is itself text.
    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let texts = [
            typeid::of::<Option<String>>(),
            typeid::of::<Option<&str>>(),
            typeid::of::<Option<Cow<str>>>(),
            typeid::of::<Option<Box<str>>>(),
        ];
        let is_blank = self.0.iter().all(|value| value.as_deref() == Some(""));
        if is_blank && !texts.contains(&typeid::of::<V::Value>()) {
            return visitor.visit_none();
        }
        visitor.visit_some(self)
    }

    fn deserialize_bool<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let text = self.last()?;
        let is_among = |words: [&str; 4]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
        if is_among(["true", "on", "yes", "1"]) {
            visitor.visit_bool(true)
        } else if is_among(["false", "off", "no", "0"]) {
            visitor.visit_bool(false)
        } else {
            Err(Error::invalid_value(de::Unexpected::Str(&text), &"true or false"))
        }
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _name: &'static str,
        _variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_enum(self.only()?.into_deserializer())
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        _name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    numbers! {
        deserialize_u8 => visit_u8,
        deserialize_u16 => visit_u16,
        deserialize_u32 => visit_u32,
        deserialize_u64 => visit_u64,
        deserialize_u128 => visit_u128,
        deserialize_i8 => visit_i8,
        deserialize_i16 => visit_i16,
        deserialize_i32 => visit_i32,
        deserialize_i64 => visit_i64,
        deserialize_i128 => visit_i128,
        deserialize_f32 => visit_f32,
        deserialize_f64 => visit_f64,
    }

    as_text! {
        deserialize_char deserialize_str deserialize_string deserialize_bytes deserialize_byte_buf
        deserialize_identifier
    }

    forward_to_deserialize_any! {
        <V: Visitor<'a>>
        unit unit_struct tuple tuple_struct map struct
    }
}
