//! Reads the part of CBOR that journals use, and refuses the rest.
//!
//! Two verifiers must read one record alike. General decoders are lenient, each in its own way: they let a key repeat,
//! take an array for a map, or take whatever follows a choice's name for its contents.

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, Visitor};

const MAX_DEPTH: usize = 32;
/// The most items in one array or map. An item of one byte can take sixteen in memory.
pub(crate) const MAX_ITEMS: usize = 1 << 16;

const UNSIGNED: u8 = 0;
const NEGATIVE: u8 = 1;
const BYTES: u8 = 2;
const TEXT: u8 = 3;
const ARRAY: u8 = 4;
const MAP: u8 = 5;
const FALSE: u8 = 0xf4;
const TRUE: u8 = 0xf5;
const NULL: u8 = 0xf6;

/// The value that these bytes hold, or None unless they are exactly one value of that type.
pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Option<T> {
    let mut reader = Reader { bytes, depth: 0, keys: Vec::new() };
    T::deserialize(&mut reader).ok().filter(|_| reader.bytes.is_empty())
}

#[derive(Debug, thiserror::Error)]
#[error("it is not the CBOR that was expected")]
struct Refused;

impl de::Error for Refused {
    fn custom<T>(_: T) -> Self {
        Self
    }
}

type Result<T> = std::result::Result<T, Refused>;

struct Reader<'a> {
    bytes: &'a [u8],
    depth: usize,
    /// The keys of the maps that are open, outermost first, but for those that a type names.
    keys: Vec<&'a str>,
}

impl<'a> Reader<'a> {
    fn take(&mut self, length: u64) -> Result<&'a [u8]> {
        self.bytes.split_off(..usize::try_from(length).map_err(|_| Refused)?).ok_or(Refused)
    }

    fn peek(&self) -> Result<u8> {
        self.bytes.first().copied().ok_or(Refused)
    }

    /// The number at the head of an item, which must be of this major type.
    fn argument(&mut self, major: u8) -> Result<u64> {
        let initial = self.take(1)?[0];
        match initial & 31 {
            _ if initial >> 5 != major => Err(Refused),
            small @ 0..24 => Ok(small.into()),
            width @ 24..28 => {
                Ok(self.take(1 << (width - 24))?.iter().fold(0, |number, digit| number << 8 | u64::from(*digit)))
            }
            _ => Err(Refused),
        }
    }

    /// The contents of a text, which may not be UTF-8.
    fn raw_text(&mut self) -> Result<&'a [u8]> {
        let length = self.argument(TEXT)?;
        self.take(length)
    }

    fn text(&mut self) -> Result<&'a str> {
        str::from_utf8(self.raw_text()?).map_err(|_| Refused)
    }

    /// Reads an array or a map, of which `read` must leave nothing. `names` are the keys that it is likely to have.
    fn within<T>(&mut self, major: u8, names: Names, read: impl FnOnce(&mut Items<'_, 'a>) -> Result<T>) -> Result<T> {
        let left = self.argument(major)?;
        if self.depth == MAX_DEPTH || left > MAX_ITEMS as u64 {
            return Err(Refused);
        }
        self.depth += 1;
        let first_key = self.keys.len();
        let mut items = Items { left, names: &names[..names.len().min(u64::BITS as usize)], seen: 0, reader: self };
        let value = read(&mut items)?;
        let is_whole = items.left == 0;
        let keys = &mut self.keys[first_key..];
        // Most keys differ in length, which is quicker to compare.
        keys.sort_unstable_by(|left, right| left.len().cmp(&right.len()).then_with(|| left.cmp(right)));
        let has_repeat = keys.windows(2).any(|pair| pair[0] == pair[1]);
        self.keys.truncate(first_key);
        self.depth -= 1;
        if is_whole && !has_repeat { Ok(value) } else { Err(Refused) }
    }
}

type Names = &'static [&'static str];

impl<'a> Deserializer<'a> for &mut Reader<'a> {
    type Error = Refused;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        match self.peek()? {
            initial @ (FALSE | TRUE) => self.take(1).and_then(|_| visitor.visit_bool(initial == TRUE)),
            NULL => self.take(1).and_then(|_| visitor.visit_unit()),
            initial => match initial >> 5 {
                UNSIGNED => visitor.visit_u64(self.argument(UNSIGNED)?),
                NEGATIVE => {
                    let number = -1 - i128::from(self.argument(NEGATIVE)?);
                    match number.try_into() {
                        Ok(number) => visitor.visit_i64(number),
                        Err(_) => visitor.visit_i128(number),
                    }
                }
                BYTES => self.deserialize_bytes(visitor),
                TEXT => self.deserialize_str(visitor),
                ARRAY => self.deserialize_seq(visitor),
                _ => self.deserialize_map(visitor),
            },
        }
    }

    fn deserialize_bytes<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        let length = self.argument(BYTES)?;
        visitor.visit_borrowed_bytes(self.take(length)?)
    }

    fn deserialize_str<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_borrowed_str(self.text()?)
    }

    fn deserialize_string<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        if self.peek()? == NULL { self.take(1).and_then(|_| visitor.visit_none()) } else { visitor.visit_some(self) }
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        self.within(ARRAY, &[], |items| visitor.visit_seq(items))
    }

    fn deserialize_map<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        self.within(MAP, &[], |items| visitor.visit_map(items))
    }

    fn deserialize_struct<V: Visitor<'a>>(self, _: &'static str, fields: Names, visitor: V) -> Result<V::Value> {
        self.within(MAP, fields, |items| visitor.visit_map(items))
    }

    fn deserialize_enum<V: Visitor<'a>>(self, _: &'static str, variants: Names, visitor: V) -> Result<V::Value> {
        if self.peek()? >> 5 == TEXT {
            visitor.visit_enum(BorrowedStrDeserializer::new(self.text()?))
        } else {
            self.within(MAP, variants, |items| visitor.visit_enum(items))
        }
    }

    fn is_human_readable(&self) -> bool {
        false
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char byte_buf unit unit_struct newtype_struct tuple tuple_struct
        identifier ignored_any
    }
}

struct Items<'r, 'a> {
    reader: &'r mut Reader<'a>,
    left: u64,
    names: Names,
    /// A bit for each of those names that has been read.
    seen: u64,
}

impl<'a> Items<'_, 'a> {
    /// A key that is among the names is known to be UTF-8, and a bit shows whether it repeats.
    fn key(&mut self) -> Result<&'a str> {
        let raw = self.reader.raw_text()?;
        let is_key = |name: &&str| name.len() == raw.len() && name.bytes().zip(raw).all(|(one, other)| one == *other);
        if let Some(index) = self.names.iter().position(is_key) {
            let is_repeat = self.seen & (1 << index) != 0;
            self.seen |= 1 << index;
            return if is_repeat { Err(Refused) } else { Ok(self.names[index]) };
        }
        let key = str::from_utf8(raw).map_err(|_| Refused)?;
        self.reader.keys.push(key);
        Ok(key)
    }
}

impl<'a> de::SeqAccess<'a> for Items<'_, 'a> {
    type Error = Refused;

    fn next_element_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        seed.deserialize(&mut *self.reader).map(Some)
    }
}

impl<'a> de::MapAccess<'a> for Items<'_, 'a> {
    type Error = Refused;

    fn next_key_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        seed.deserialize(BorrowedStrDeserializer::new(self.key()?)).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value> {
        seed.deserialize(&mut *self.reader)
    }
}

/// A choice with contents: a map of one key.
impl<'a> de::EnumAccess<'a> for &mut Items<'_, 'a> {
    type Error = Refused;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'a>>(self, seed: S) -> Result<(S::Value, Self)> {
        Ok((de::MapAccess::next_key_seed(self, seed)?.ok_or(Refused)?, self))
    }
}

impl<'a> de::VariantAccess<'a> for &mut Items<'_, 'a> {
    type Error = Refused;

    fn unit_variant(self) -> Result<()> {
        Err(Refused)
    }

    fn newtype_variant_seed<S: DeserializeSeed<'a>>(self, seed: S) -> Result<S::Value> {
        seed.deserialize(&mut *self.reader)
    }

    fn tuple_variant<V: Visitor<'a>>(self, _: usize, visitor: V) -> Result<V::Value> {
        self.reader.deserialize_seq(visitor)
    }

    fn struct_variant<V: Visitor<'a>>(self, fields: Names, visitor: V) -> Result<V::Value> {
        self.reader.deserialize_struct("", fields, visitor)
    }
}
