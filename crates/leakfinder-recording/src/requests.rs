//! A server's requests, by route and by how they ended.

use serde::Serialize;

use crate::{Memory, StepId};

/// How a request ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// It ran to its end.
    #[default]
    Completed,
    /// It panicked, or its service answered with an error.
    Failed,
    /// It was dropped before its end.
    Cancelled,
}

/// The requests of one route and outcome, over the later part of the run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct Requests {
    /// The route, where it is known.
    pub route: Option<String>,
    /// How they ended.
    pub outcome: Outcome,
    /// How many they were.
    pub count: u64,
    /// By how much the live bytes that such requests have left rose meanwhile, by step of birth.
    pub kept: Vec<(StepId, Memory, i64)>,
}
