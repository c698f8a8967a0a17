//! Makes JSON of what erasures have left of a request, so that a view loses only what was erased.

use std::collections::HashSet;
use std::ops::Range;

/// What views show in the place of erased bytes. In mended JSON, it also begins the name of a key that was erased.
pub(super) const ERASED: &str = "[erased]";

/// Only the items of a message list have one of these keys, so they tell how deep a fragment lies.
const ITEM_KEYS: [&[u8]; 2] = [b"role", b"call_id"];

/// Bytes of a body with no erasure among them. An erasure lies between each fragment and the next.
#[derive(Clone, Default)]
pub(super) struct Fragment {
    pub bytes: Vec<u8>,
    /// The offset in the body at which it ends.
    pub end: u64,
}

/// JSON that was put together from fragments.
#[derive(Default)]
pub(super) struct Mended {
    pub json: Vec<u8>,
    /// The ranges of `json` that are as recorded, each with the offset in the body at which it ends.
    intact: Vec<(Range<usize>, u64)>,
}

impl Mended {
    /// The offset in the body of a byte of the JSON, and whether the `length` bytes from there are as recorded.
    pub fn locate(&self, position: usize, length: usize) -> Option<(u64, bool)> {
        let (range, end) = self.intact.get(self.intact.partition_point(|(range, _)| range.end <= position))?;
        let offset = end.checked_sub((range.end - position) as u64).filter(|_| range.start <= position)?;
        Some((offset, position + length <= range.end))
    }
}

#[derive(Default)]
struct Container<'a> {
    /// It is `None` if the fragment does not show which.
    is_object: Option<bool>,
    keys: HashSet<&'a [u8]>,
}

/// The first thing in a fragment.
#[derive(Clone, Copy, Default, PartialEq)]
enum First {
    Key,
    Value,
    /// A comma or a closing bracket.
    #[default]
    Punctuation,
}

/// How a fragment fits into the JSON around it.
#[derive(Default)]
struct Shape<'a> {
    /// The bytes to keep. A token that is cut is left out, unless it is a string.
    kept: Range<usize>,
    first: First,
    begins_in_string: bool,
    ends_in_string: bool,
    /// The containers that were open at its start, the innermost first. All but the last close within it.
    entered: Vec<Container<'a>>,
    /// The containers that it opens and does not close.
    open: Vec<Container<'a>>,
    /// The least depth, counted from that of its start, at which it has a key of a message.
    item_depth: Option<isize>,
}

/// Where a string ends, and whether a quote ends it. One that is cut ends after its last whole character or escape.
fn string_end(bytes: &[u8], start: usize) -> Option<(usize, bool)> {
    let mut at = start;
    while let Some(skipped) = memchr::memchr2(b'"', b'\\', &bytes[at..]) {
        at += skipped;
        at += match &bytes[at..] {
            [b'"', ..] => return Some((at, true)),
            [_, b'u', digits @ ..] if digits.iter().take(4).all(u8::is_ascii_hexdigit) && digits.len() >= 4 => 6,
            [_, b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
            [_] | [_, b'u', ..] if bytes.len() < at + 6 => return Some((at, false)),
            _ => return None,
        };
    }
    Some((at + str::from_utf8(&bytes[at..]).map_or_else(|error| error.valid_up_to(), str::len), false))
}

impl<'a> Shape<'a> {
    /// Reads a fragment whose start may lie anywhere, even between a backslash and the letter that it escapes.
    fn guess(bytes: &'a [u8], is_last: bool) -> Option<Self> {
        let whole_letter = bytes.iter().take_while(|byte| **byte & 0xc0 == 0x80).count();
        let whole_escape = usize::from(bytes.starts_with(b"\\"));
        let whole_token = bytes.iter().take_while(|byte| !b"\"{}[],".contains(byte)).count();
        let starts = [(whole_letter, true), (whole_escape, true), (whole_token, false)];
        let mut shapes = starts.into_iter().filter_map(|(start, is_in_string)| Self::read(bytes, start, is_in_string));
        let ends_request = |shape: &Self| {
            shape.kept.end == bytes.trim_ascii_end().len()
                && bytes.trim_ascii_end().ends_with(b"}")
                && !shape.ends_in_string
                && shape.open.is_empty()
        };
        shapes.find(|shape| !is_last || ends_request(shape))
    }

    /// Returns `None` if the bytes are no JSON when they are read from there.
    fn read(bytes: &'a [u8], start: usize, begins_in_string: bool) -> Option<Self> {
        let entered = vec![Container::default()];
        let mut shape = Self { kept: start..start, begins_in_string, entered, ..Self::default() };
        let mut previous = 0;
        let mut at = start;
        while at < bytes.len() {
            let is_cut_string = begins_in_string && at == start;
            let byte = if is_cut_string { b'"' } else { bytes[at] };
            let is_first = at == start;
            at += usize::from(!is_cut_string);
            match byte {
                b'"' => {
                    let (end, is_closed) = string_end(bytes, at)?;
                    if !is_closed {
                        return Some(shape.cut_in_string(end, previous));
                    }
                    let is_key = match bytes[end + 1..].trim_ascii_start().first() {
                        Some(b':') => true,
                        Some(b',' | b'}' | b']') => false,
                        Some(_) => return None,
                        None => !shape.expects_value(previous),
                    };
                    if is_key {
                        shape.add_key(&bytes[at..end]);
                    } else {
                        shape.add_value(end + 1, previous);
                    }
                    if is_first {
                        shape.first = if is_key { First::Key } else { First::Value };
                    }
                    at = end + 1;
                }
                b'{' | b'[' => {
                    shape.first = if is_first { First::Value } else { shape.first };
                    shape.add_value(at, previous);
                    shape.open.push(Container { is_object: Some(byte == b'{'), keys: HashSet::new() });
                }
                b'}' | b']' => shape.close(byte == b'}', at)?,
                b',' => shape.kept.end = at - 1,
                _ if byte.is_ascii_whitespace() => continue,
                _ if byte.is_ascii_digit() || b":+-.Etruefalsn".contains(&byte) => {}
                _ => return None,
            }
            previous = byte;
        }
        Some(shape)
    }

    fn innermost(&mut self) -> &mut Container<'a> {
        self.open.last_mut().or(self.entered.last_mut()).expect("a shape has entered a container")
    }

    /// Whether a string that follows the byte `previous` is a value, and not a key.
    fn expects_value(&mut self, previous: u8) -> bool {
        matches!(previous, 0 | b':') || self.innermost().is_object == Some(false)
    }

    fn add_key(&mut self, key: &'a [u8]) {
        let depth = self.open.len() as isize + 1 - self.entered.len() as isize;
        if ITEM_KEYS.contains(&key) {
            self.item_depth = Some(self.item_depth.map_or(depth, |least| least.min(depth)));
        }
        self.innermost().is_object.get_or_insert(true);
        self.innermost().keys.insert(key);
    }

    fn add_value(&mut self, end: usize, previous: u8) {
        self.kept.end = end;
        if previous == b',' {
            self.innermost().is_object.get_or_insert(false);
        }
    }

    fn close(&mut self, is_object: bool, end: usize) -> Option<()> {
        if *self.innermost().is_object.get_or_insert(is_object) != is_object {
            return None;
        }
        if self.open.pop().is_none() {
            self.entered.push(Container::default());
        }
        self.kept.end = end;
        Some(())
    }

    fn cut_in_string(mut self, end: usize, previous: u8) -> Self {
        if self.expects_value(previous) {
            self.kept.end = end;
            self.ends_in_string = true;
            self.first = if previous == 0 { First::Value } else { self.first };
        }
        self
    }
}

/// Writes fragments one after another, with the brackets that were erased between them.
struct Mender<'a> {
    mended: Mended,
    /// The containers that are open, the outermost first.
    stack: Vec<Container<'a>>,
    is_in_string: bool,
    /// The number of containers around a message's keys.
    item_depth: usize,
}

impl<'a> Mender<'a> {
    fn write(&mut self, text: &str) {
        self.mended.json.extend(text.as_bytes());
    }

    fn keep(&mut self, fragment: &Fragment, shape: Shape<'a>) {
        let json = &mut self.mended.json;
        let end = fragment.end.saturating_sub((fragment.bytes.len() - shape.kept.end) as u64);
        self.mended.intact.push((json.len()..json.len() + shape.kept.len(), end));
        json.extend(&fragment.bytes[shape.kept]);
        self.stack.extend(shape.open);
        self.is_in_string = shape.ends_in_string;
    }

    fn close_to(&mut self, depth: usize) {
        if std::mem::take(&mut self.is_in_string) {
            self.write(&format!("{ERASED}\""));
        }
        for container in self.stack.split_off(depth).iter().rev() {
            self.write(if container.is_object == Some(true) { "}" } else { "]" });
        }
    }

    /// The number keeps the erased keys of one object apart.
    fn erased_key(&self) -> String {
        format!("{ERASED} {} ", self.mended.json.len())
    }

    fn write_erased_key(&mut self) {
        if self.stack.last().is_some_and(|container| container.is_object == Some(true)) {
            self.write(&format!("\"{}\":", self.erased_key()));
        }
    }

    /// Whether the container at a depth is an object, where a fragment does not show it.
    fn is_object_at(&self, depth: usize) -> bool {
        let list = self.item_depth - 2;
        let usual = depth < list || (depth - list) % 2 == 1;
        self.stack.get(depth).and_then(|open| open.is_object).unwrap_or(usual)
    }

    /// All the containers that are open where a fragment begins, the outermost first.
    fn containers_around(&self, shape: &mut Shape<'a>, is_last: bool) -> Vec<Container<'a>> {
        let mut containers = std::mem::take(&mut shape.entered);
        if is_last {
            containers.pop();
        } else {
            let by_item = shape.item_depth.and_then(|depth| self.item_depth.checked_add_signed(-depth));
            let mut unseen = by_item.unwrap_or(self.stack.len()).saturating_sub(containers.len());
            let outermost = containers.last().and_then(|outermost| outermost.is_object);
            let is_misfit = outermost.is_some_and(|is_object| is_object != self.is_object_at(unseen));
            unseen += usize::from(is_misfit && (by_item.is_none() || unseen == 0));
            containers.resize_with(containers.len() + unseen, Container::default);
        }
        containers.reverse();
        for (depth, container) in containers.iter_mut().enumerate() {
            container.is_object.get_or_insert(self.is_object_at(depth));
        }
        containers
    }

    fn add(&mut self, fragment: &Fragment, mut shape: Shape<'a>, is_last: bool) {
        let closed = shape.entered.len() - 1;
        let containers = self.containers_around(&mut shape, is_last);
        let depth = containers.len();
        let is_same = |(open, entered): &(&Container, &Container)| {
            open.is_object == entered.is_object && open.keys.is_disjoint(&entered.keys)
        };
        let alike = self.stack.iter().zip(&containers).take_while(is_same).count();
        let is_one_string = self.is_in_string
            && shape.begins_in_string
            && shape.first == First::Value
            && (alike, alike) == (depth, self.stack.len());
        // Unless the erasure lies within one string, what follows it begins a message of its own.
        let shared = if is_one_string { depth } else { alike.max(1).min(self.item_depth - 1).min(self.stack.len()) };
        if !is_one_string {
            self.close_to(shared);
            if !matches!(self.mended.json.last(), None | Some(b'{' | b'[')) {
                self.write(",");
            }
        }
        for (level, container) in containers.into_iter().enumerate() {
            if level < shared {
                self.stack[level].keys.extend(container.keys);
                continue;
            }
            self.write_erased_key();
            self.write(if container.is_object == Some(true) { "{" } else { "[" });
            self.stack.push(container);
        }
        if !is_one_string {
            if shape.first != First::Key {
                self.write_erased_key();
            }
            self.write(if shape.first == First::Punctuation { "null" } else { "" });
            self.write(if shape.begins_in_string { "\"" } else { "" });
        }
        if shape.begins_in_string {
            self.write(&if shape.first == First::Key { self.erased_key() } else { ERASED.into() });
        }
        self.stack.truncate(depth.saturating_sub(closed));
        self.keep(fragment, shape);
    }
}

/// Joins the fragments of a request in which `item_depth` containers lie around a message's keys. A fragment that is no
/// JSON is left out.
pub(super) fn mend(mut fragments: Vec<Fragment>, item_depth: usize) -> Mended {
    if fragments.len() == 1 {
        let Fragment { bytes, end } = fragments.remove(0);
        return Mended { intact: vec![(0..bytes.len(), end)], json: bytes };
    }
    let mut mender = Mender { mended: Mended::default(), stack: Vec::new(), is_in_string: false, item_depth };
    for (position, fragment) in fragments.iter().enumerate() {
        let is_last = position + 1 == fragments.len();
        let shape =
            if position == 0 { Shape::read(&fragment.bytes, 0, false) } else { Shape::guess(&fragment.bytes, is_last) };
        match shape.filter(|shape| !shape.kept.is_empty()) {
            Some(shape) if position == 0 => mender.keep(fragment, shape),
            Some(shape) => mender.add(fragment, shape, is_last),
            None => {}
        }
    }
    mender.close_to(0);
    mender.mended
}
