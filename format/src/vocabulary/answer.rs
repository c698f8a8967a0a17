//! Answers to calls. Their numbers are stored as a plain list, and only this module knows what each position means.

use serde::{Deserialize, Serialize};

use super::code::Code;
use super::default::is_default;

/// How a call ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    /// It succeeded.
    #[default]
    Ok,
    /// It failed.
    Error,
    /// The host refused it, and it had no effect.
    Denied,
    /// It began and was cut short.
    Incomplete,
}

impl Status {
    /// The word for a step's outcome. A step with none is `unknown`: it may or may not have happened.
    pub fn name(status: Option<Self>) -> &'static str {
        status.map_or("unknown", Into::into)
    }

    /// Its name, as it is stored and shown.
    pub fn into_str(&self) -> &'static str {
        self.into()
    }
}

/// The answer to a call. `B` is how a body is held: as bytes, or as a [`Body`](super::Body) of a journal.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(bound(serialize = "B: Serialize + Default + PartialEq", deserialize = "B: Deserialize<'de> + Default"))]
pub struct Answer<B = Vec<u8>> {
    /// How the call ended.
    pub status: Status,
    /// The kind of failure.
    #[serde(default, skip_serializing_if = "is_default")]
    pub code: Option<Code>,
    /// Written by the constructors, and read by the accessor for the call's operation.
    #[serde(default, skip_serializing_if = "is_default")]
    pub numbers: Numbers,
    /// The result. A tool's own error is its result too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub data: B,
    /// Text beside the result, such as headers or who approved.
    #[serde(default, skip_serializing_if = "is_default")]
    pub detail: B,
    /// The host's explanation of a failure or refusal.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: B,
    /// Present exactly when a component was executed for this step.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fuel: Option<u64>,
}

/// The numbers of an answer as they are stored. They can be compared and shown; [`Answer`] says what they mean.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Numbers(Vec<u64>);

impl Numbers {
    /// Whether the answer has no number at all.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn first(&self) -> Option<u64> {
        self.0.first().copied()
    }

    /// Anyone can write a journal, so no position is sure to be there.
    fn or_zero(&self, position: usize) -> u64 {
        self.0.get(position).copied().unwrap_or_default()
    }
}

impl std::fmt::Display for Numbers {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{:?}", self.0)
    }
}

/// The type of a file, stored as its position in this list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::FromRepr)]
#[serde(from = "u64", into = "u64")]
#[repr(u64)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum FileType {
    #[default]
    Unknown,
    BlockDevice,
    CharacterDevice,
    Directory,
    Fifo,
    SymbolicLink,
    RegularFile,
    Socket,
}

impl From<u64> for FileType {
    fn from(number: u64) -> Self {
        Self::from_repr(number).unwrap_or_default()
    }
}

impl From<FileType> for u64 {
    fn from(file_type: FileType) -> Self {
        file_type as u64
    }
}

/// A time of a file, since the Unix epoch. Zero stands for a time that the system does not keep.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FileTime {
    /// Whole seconds.
    pub seconds: u64,
    /// Nanoseconds past those.
    pub nanoseconds: u32,
}

/// What the system says of a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FileStat {
    /// Its type.
    pub file_type: FileType,
    /// How many names it has.
    pub links: u64,
    /// Its length in bytes.
    pub size: u64,
    /// When it was last read.
    pub accessed: FileTime,
    /// When its content last changed.
    pub modified: FileTime,
    /// When its content or status last changed.
    pub changed: FileTime,
}

/// A hash that tells one file from another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FileHash {
    /// The half that the answer to opening a file also has.
    pub lower: u64,
    /// The other half.
    pub upper: u64,
}

impl Answer {
    fn of_numbers(numbers: impl IntoIterator<Item = u64>) -> Self {
        Self { numbers: Numbers(numbers.into_iter().collect()), ..Self::default() }
    }

    /// A success with this result.
    pub fn ok(data: impl Into<Vec<u8>>) -> Self {
        Self { data: data.into(), ..Self::default() }
    }

    /// A failure with the host's explanation.
    pub fn failure(status: Status, code: Code, message: impl Into<String>) -> Self {
        Self { status, code: Some(code), message: message.into().into_bytes(), ..Self::default() }
    }

    /// A call that was tried and failed.
    pub fn error(code: Code, message: impl Into<String>) -> Self {
        Self::failure(Status::Error, code, message)
    }

    /// A call that the host refused.
    pub fn denied(code: Code, message: impl Into<String>) -> Self {
        Self::failure(Status::Denied, code, message)
    }

    /// A call that began and was cut short.
    pub fn incomplete(code: Code, message: impl Into<String>) -> Self {
        Self::failure(Status::Incomplete, code, message)
    }

    /// A response with this status.
    pub fn http(status: u16) -> Self {
        Self::default().with_http_status(Some(status))
    }

    /// Sets the status of the response, if one came.
    pub fn with_http_status(self, status: Option<u16>) -> Self {
        Self { numbers: Numbers(status.into_iter().map(u64::from).collect()), ..self }
    }

    /// Sets the status that a component or process exited with.
    pub fn with_exit_status(self, status: u8) -> Self {
        Self { numbers: Numbers(vec![status.into()]), ..self }
    }

    /// Bytes that were read from a file or a response, and whether they are the last.
    pub fn bytes(data: impl Into<Vec<u8>>, is_end: bool) -> Self {
        Self { data: data.into(), ..Self::of_numbers(is_end.then_some(1)) }
    }

    /// A store's value or the user's message.
    pub fn present(data: impl Into<Vec<u8>>) -> Self {
        Self { data: data.into(), ..Self::of_numbers([1]) }
    }

    /// The store has no such key, or the user has finished.
    pub fn absent() -> Self {
        Self::of_numbers([0])
    }

    /// A clock's reading.
    pub fn clock(nanoseconds: u64) -> Self {
        Self::of_numbers([nanoseconds])
    }

    /// The positions of the waits that are ready.
    pub fn ready(positions: impl IntoIterator<Item = u64>) -> Self {
        Self::of_numbers(positions)
    }

    /// A store's value after an increment.
    pub fn incremented(value: u64) -> Self {
        Self::of_numbers([value])
    }

    /// Sets the cursor at which a listing of keys goes on, if there are more.
    pub fn with_cursor(self, cursor: Option<u64>) -> Self {
        Self { numbers: Numbers(cursor.into_iter().collect()), ..self }
    }

    /// A file that was opened, with the lower half of its [`FileHash`].
    pub fn opened(file_type: FileType, identity: u64) -> Self {
        Self::of_numbers([file_type.into(), identity])
    }

    /// Adds to [`Answer::opened`] when the file was created, and whether the handle is for a replacement.
    pub fn with_opening(mut self, created: Option<u64>, is_replacement: bool) -> Self {
        self.numbers.0.extend([created.unwrap_or_default(), is_replacement.into()]);
        self
    }

    /// A file of which only the type is known.
    pub fn typed(file_type: FileType) -> Self {
        Self::of_numbers([file_type.into()])
    }

    /// What the system says of a file.
    pub fn stat(stat: FileStat) -> Self {
        let times = [stat.accessed, stat.modified, stat.changed].map(|time| [time.seconds, time.nanoseconds.into()]);
        Self::of_numbers([stat.file_type.into(), stat.links, stat.size].into_iter().chain(times.into_iter().flatten()))
    }

    /// The hash of a file.
    pub fn identified(hash: FileHash) -> Self {
        Self::of_numbers([hash.lower, hash.upper])
    }

    /// What a caller is told: the host's explanation if there is one, or else the result.
    pub fn text(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(if self.message.is_empty() { &self.data } else { &self.message })
    }
}

impl<B> Answer<B> {
    /// Whether the call succeeded.
    pub fn is_ok(&self) -> bool {
        self.status == Status::Ok
    }

    /// Whether the call ended with this code.
    pub fn has_code(&self, code: Code) -> bool {
        self.code == Some(code)
    }

    /// The status of the response, if one came.
    pub fn http_status(&self) -> Option<u64> {
        self.numbers.first()
    }

    /// The status that a component or process exited with.
    pub fn exit_status(&self) -> Option<u64> {
        self.numbers.first()
    }

    /// Whether these bytes are the last of their file or response.
    pub fn is_end(&self) -> bool {
        self.numbers.first() == Some(1)
    }

    /// Whether the store has the key, or the user gave a message.
    pub fn is_present(&self) -> bool {
        self.numbers.first() == Some(1)
    }

    /// A clock's reading in nanoseconds.
    pub fn clock_reading(&self) -> Option<u64> {
        self.numbers.first()
    }

    /// The positions of the waits that are ready.
    pub fn ready_positions(&self) -> &[u64] {
        &self.numbers.0
    }

    /// A store's value after an increment.
    pub fn incremented_value(&self) -> Option<u64> {
        self.numbers.first()
    }

    /// Where a listing of keys goes on, if there are more.
    pub fn cursor(&self) -> Option<u64> {
        self.numbers.first()
    }

    /// The type of a file that was opened or looked at.
    pub fn file_type(&self) -> FileType {
        self.numbers.or_zero(0).into()
    }

    /// The number that tells an opened file from others.
    pub fn opened_identity(&self) -> Option<u64> {
        self.numbers.0.get(1).copied()
    }

    /// When an opened file was created, in nanoseconds since the Unix epoch, if that was recorded.
    pub fn opened_creation(&self) -> Option<u64> {
        Some(self.numbers.or_zero(2)).filter(|created| *created != 0)
    }

    /// Whether an open left the file as it was, so that what is written takes its place only at a sync.
    pub fn opens_replacement(&self) -> bool {
        self.numbers.or_zero(3) == 1
    }

    /// What the system said of a file.
    pub fn file_stat(&self) -> FileStat {
        let number = |position| self.numbers.or_zero(position);
        let time = |position| FileTime { seconds: number(position), nanoseconds: number(position + 1) as u32 };
        FileStat {
            file_type: self.file_type(),
            links: number(1),
            size: number(2),
            accessed: time(3),
            modified: time(5),
            changed: time(7),
        }
    }

    /// The hash of a file.
    pub fn file_hash(&self) -> FileHash {
        FileHash { lower: self.numbers.or_zero(0), upper: self.numbers.or_zero(1) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_are_stored_as_the_format_says() {
        let time = |seconds, nanoseconds| FileTime { seconds, nanoseconds };
        let stat = FileStat {
            file_type: FileType::RegularFile,
            links: 2,
            size: 30,
            accessed: time(4, 5),
            modified: time(6, 7),
            changed: time(8, 9),
        };
        let stored: [(Answer, &[u64]); 7] = [
            (Answer::stat(stat), &[6, 2, 30, 4, 5, 6, 7, 8, 9]),
            (Answer::opened(FileType::Directory, 77), &[3, 77]),
            (Answer::bytes("a", true), &[1]),
            (Answer::bytes("a", false), &[]),
            (Answer::present("a"), &[1]),
            (Answer::absent(), &[0]),
            (Answer::http(404), &[404]),
        ];
        for (answer, numbers) in stored {
            assert_eq!(answer.numbers.0, numbers);
        }
        assert_eq!(Answer::stat(stat).file_stat(), stat);
        assert_eq!(Answer::typed(FileType::Socket).file_stat().size, 0);
    }
}
