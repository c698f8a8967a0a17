//! The built-in agent and tools, against servers that are as strict and as careless as real ones.

mod agent;
mod provider;
mod rules;
mod tools;
