pub mod audit;
pub mod json_diff;
pub mod process;
