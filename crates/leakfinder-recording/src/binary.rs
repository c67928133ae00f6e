//! What it takes to turn addresses into lines after the run.

use serde::Serialize;

/// The binary that some addresses are of.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct Build {
    /// Tells it from any other: its build id, or else its size.
    pub binary: String,
    /// Tells the user's frames from those of libraries.
    pub user_code: UserCode,
}

impl Build {
    /// What [`binary`](Self::binary) is for a file with this build id and size.
    pub fn identify(build_id: Option<&[u8]>, size: u64) -> String {
        let hex = |id: &[u8]| id.iter().map(|byte| format!("{byte:02x}")).collect();
        build_id.map_or_else(|| format!("{size}-bytes"), hex)
    }
}

/// Where the loop and its checkpoints are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct UserCode {
    /// Their files as the compiler named them: relative to the user's workspace.
    pub files: Vec<String>,
    /// Their crates, by which the user's frames are known without line tables.
    pub crates: Vec<String>,
}
