//! Enums that are told apart by their `type`, and keep whole a kind that they do not know. Serde's
//! own fallback would also take a known kind that is malformed, and read every value twice.

use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{DeserializeSeed, Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use std::fmt;
use std::marker::PhantomData;

pub trait Open: Sized {
    const KINDS: &[&str];

    fn known<'de, D: Deserializer<'de>>(input: D) -> Result<Self, D::Error>;
    fn unknown(whole: Value) -> Self;
}

/// For an enum with `#[serde(remote = "Self")]` and a variant `Unknown(Value)`.
macro_rules! open_enum {
    ($name:ident: $($kind:literal),*) => {
        impl $crate::interfaces::open_enum::Open for $name {
            const KINDS: &[&str] = &[$($kind),*];

            fn known<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                Self::deserialize(input)
            }

            fn unknown(whole: serde_json::Value) -> Self {
                Self::Unknown(whole)
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                Self::serialize(self, out)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                input.deserialize_map($crate::interfaces::open_enum::ByKind(std::marker::PhantomData))
            }
        }
    };
}

pub(crate) use open_enum;

pub struct ByKind<T>(pub PhantomData<T>);

impl<'de, T: Open> Visitor<'de> for ByKind<T> {
    type Value = T;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object with a `type`")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut rest: A) -> Result<T, A::Error> {
        let known = |kind: &Value| T::KINDS.iter().copied().find(|it| kind == it);
        let first: Option<(String, Value)> = rest.next_entry()?;
        if let Some(("type", kind)) = first.as_ref().map(|(key, value)| (&**key, value))
            && let Some(kind) = known(kind)
        {
            return T::known(MapAccessDeserializer::new(Again { kind: Some(kind), rest }));
        }
        let mut whole: Map<_, _> = first.into_iter().collect();
        whole.extend(Map::deserialize(MapAccessDeserializer::new(rest))?);
        match whole.get("type") {
            Some(kind) if kind.is_string() && known(kind).is_none() => Ok(T::unknown(whole.into())),
            _ => T::known(Value::Object(whole)).map_err(A::Error::custom),
        }
    }
}

/// A map whose `type` has been read already.
struct Again<A> {
    kind: Option<&'static str>,
    rest: A,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Again<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, A::Error> {
        match self.kind {
            Some(_) => seed.deserialize(StrDeserializer::new("type")).map(Some),
            None => self.rest.next_key_seed(seed),
        }
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        match self.kind.take() {
            Some(kind) => seed.deserialize(StrDeserializer::new(kind)),
            None => self.rest.next_value_seed(seed),
        }
    }
}
