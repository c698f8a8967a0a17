//! Answers a responder's questions about a session: who, what was asked, what ran, what left, who allowed it, why, and
//! how much. It decides no verdict.
//!
//! The audit's walk hands each step to the [`Collector`], which keeps a bounded list of items. At the end, what the
//! agent read is searched for the data of those items and for their causes.

mod causes;
mod collector;
mod commands;
mod data;
mod here_documents;
mod intent;
mod items;
mod project;
mod report;
mod sections;
mod shorten;
mod sources;
mod text_tools;
mod tools;
mod wording;

pub(crate) use self::collector::{Collector, JudgedStep};
pub use self::report::{Action, Approval, Basis, Cause, DataSource, Line, ModelUsage, Prompt, Risk, Section, Summary};
pub use self::tools::changed_paths;
