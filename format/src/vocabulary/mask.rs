//! Where a credential was taken out of a step's text. A `masks` fact holds one of these on each line.

use std::fmt;

use serde::Serialize;

/// One of the texts of a step, by the name that `log --full --json` gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum StepText {
    /// The call's target.
    Target,
    /// The call's detail, such as its headers.
    RequestDetail,
    /// The call's data.
    Request,
    /// The response's status and headers.
    ResponseHead,
    /// The step's chunks joined, or else the answer's data.
    Response,
    /// The answer's detail.
    ResponseDetail,
    /// The host's explanation of a failure.
    Message,
}

/// One range of text that the journal does not hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Mask {
    /// The text that it was in.
    pub text: StepText,
    /// Where its replacement begins in the stored text, in bytes.
    pub offset: u64,
    /// How many bytes were taken out.
    pub length: u64,
    /// How many bytes stand in their place.
    pub replacement_length: u64,
}

impl Mask {
    /// The value of a fact that lists these masks.
    pub fn encode_all(masks: &[Self]) -> String {
        let line = |mask: &Self| format!("{} {} {} {}\n", mask.text, mask.offset, mask.length, mask.replacement_length);
        masks.iter().map(line).collect()
    }

    /// The masks that a fact lists. A line that is erased or not understood gives None.
    pub fn decode_all(fact: &str) -> impl Iterator<Item = Option<Self>> {
        fact.lines().map(|line| {
            let [text, offset, length, replacement_length] = line.split(' ').collect::<Vec<_>>()[..] else {
                return None;
            };
            Some(Self {
                text: text.parse().ok()?,
                offset: offset.parse().ok()?,
                length: length.parse().ok()?,
                replacement_length: replacement_length.parse().ok()?,
            })
        })
    }
}

impl fmt::Display for Mask {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(
            formatter,
            "{} bytes of the {} at byte {}",
            self.length,
            self.text.to_string().replace('_', " "),
            self.offset
        )
    }
}
