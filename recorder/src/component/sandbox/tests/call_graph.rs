//! Works out from the adapters' source whether an import can make an effect, for any arguments and in any state.
//!
//! Only `Guest` holds the handler, so a method can make an effect only through `self`. Every use of `self` is
//! followed, and one that cannot be followed counts as an effect. An import is therefore never wrongly found pure.
//! Items are found by the indentation that rustfmt gives them, and an import that is not found fails the test.

use std::collections::BTreeSet;

/// What an import can do. Where a method has paths of several classes, it has the last of them in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Class {
    /// It never reaches the handler.
    Pure,
    /// It can make an effect, which the handler decides on.
    Gated,
    /// It traps, or makes an effect that no grant allows.
    Refused,
}

/// An `impl` block of `Guest`, or the definition of a macro.
struct Block {
    header: String,
    /// The name and text of each method that is written out.
    methods: Vec<(String, String)>,
    /// The text outside those methods, which holds the block's uses of macros.
    rest: String,
}

pub struct Adapters {
    blocks: Vec<Block>,
}

/// Splits code into words and single punctuation marks.
fn tokens(code: &str) -> Vec<&str> {
    let is_punctuation = |character: char| !character.is_alphanumeric() && character != '_';
    let pieces = code.split_inclusive(is_punctuation).flat_map(|piece| {
        let (word, mark) = piece.split_at(piece.trim_end_matches(is_punctuation).len());
        [word, mark.trim()]
    });
    pieces.filter(|token| !token.is_empty()).collect()
}

impl Block {
    fn parse<'a>(header: &str, mut lines: impl Iterator<Item = &'a str>) -> Self {
        let mut block = Self { header: header.into(), methods: Vec::new(), rest: String::new() };
        while let Some(line) = lines.next() {
            let Some((_, signature)) = line.split_once(" fn ") else {
                block.rest.extend([line, "\n"]);
                continue;
            };
            let end = format!("{}}}", &line[..line.len() - line.trim_start().len()]);
            let text: Vec<_> = [line].into_iter().chain(lines.by_ref().take_while(|line| *line != end)).collect();
            block.methods.push((tokens(signature)[0].into(), text.join("\n")));
        }
        block
    }
}

impl Adapters {
    pub fn parse(source: &str) -> Self {
        let mut lines = source.lines().filter(|line| !line.trim_start().starts_with("//"));
        let mut blocks = Vec::new();
        while let Some(line) = lines.next() {
            if line.starts_with("macro_rules! ") || line.starts_with("impl ") && line.ends_with(" Guest {") {
                blocks.push(Block::parse(line, lines.by_ref().take_while(|line| *line != "}")));
            }
        }
        Self { blocks }
    }

    /// Classifies an import, given as `interface function`.
    pub fn class_of(&self, import: &str) -> Class {
        let (interface, function) = import.split_once(' ').unwrap();
        let (host_trait, method) = match function.split_once(']') {
            Some((_, member)) => {
                let (resource, method) = member.split_once('.').unwrap_or((member, "new"));
                let capitalised = resource.split('-').map(|word| word[..1].to_uppercase() + &word[1..]);
                (format!("Host{}", capitalised.collect::<String>()), method)
            }
            None => (format!("{}::Host", interface.rsplit('/').next().unwrap().replace('-', "_")), function),
        };
        let method = method.replace('-', "_");
        let headers = [" ", ":"].map(|before| format!("{before}{host_trait} for Guest {{"));
        let blocks = self.blocks.iter().filter(|block| headers.iter().any(|header| block.header.ends_with(header)));
        let found: Vec<_> = blocks.filter_map(|block| Some((block, self.method(block, &method)?))).collect();
        let [(block, code)] = found[..] else { panic!("{import} has {} adapters", found.len()) };
        self.class_of_code(block, code, &mut BTreeSet::new())
    }

    /// Returns the code of a block's method. For a method that a macro generates, that is the macro's template.
    fn method<'a>(&'a self, block: &'a Block, name: &str) -> Option<&'a str> {
        if let Some((_, code)) = block.methods.iter().find(|(own, _)| own == name) {
            return Some(code);
        }
        let mut current_macro = None;
        for pair in tokens(&block.rest).windows(2) {
            if pair[1] == "!" {
                let header = format!("macro_rules! {} {{", pair[0]);
                current_macro = self.blocks.iter().find(|block| block.header == header);
                if let Some(code) = current_macro.and_then(|definition| self.method(definition, name)) {
                    return Some(code);
                }
            } else if pair == [name, "("] {
                // Macro hygiene keeps the arguments from naming `self`, so only the template matters.
                return Some(&current_macro?.rest);
            }
        }
        None
    }

    /// `seen` holds the methods that have been followed already, which ends recursion.
    fn class_of_code<'a>(&'a self, block: &'a Block, code: &'a str, seen: &mut BTreeSet<&'a str>) -> Class {
        if ["Op::Socket", "Op::Dns", "cannot serve or receive connections"].iter().any(|sign| code.contains(sign)) {
            return Class::Refused;
        }
        let tokens = tokens(code);
        // The first `self` is the receiver in the signature.
        let uses = (0..tokens.len()).filter(|position| tokens[*position] == "self").skip(1);
        let classes = uses.map(|position| match tokens[position + 1..] {
            [".", "handler", ..] => Class::Gated,
            [".", name, "(" | ":", ..] => match self.callee(block, name) {
                Some((block, code)) if seen.insert(code) => self.class_of_code(block, code, seen),
                Some(_) => Class::Pure,
                None => Class::Gated,
            },
            [".", ..] => Class::Pure,
            // The whole guest is passed on, to code that might do anything with it.
            _ => Class::Gated,
        });
        classes.max().unwrap_or(Class::Pure)
    }

    /// Resolves `self.name(…)` as Rust does: an inherent method comes before one of the caller's own trait.
    fn callee<'a>(&'a self, caller: &'a Block, name: &str) -> Option<(&'a Block, &'a str)> {
        let inherent = self.blocks.iter().filter(|block| block.header == "impl Guest {");
        inherent.chain([caller]).find_map(|block| Some((block, self.method(block, name)?)))
    }
}
