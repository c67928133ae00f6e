//! Live memory by stack, as a gzipped [pprof](https://github.com/google/pprof) profile.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use leakfinder_recording::{LiveStack, Location, Profile};
use prost::Message;
use rustc_hash::FxHashMap;

use crate::text::printable;

/// Writes the sum of `profiles`, with the sample types of Go's heap profiles. Each sample has the
/// label `memory`.
///
/// # Errors
///
/// If `output` cannot be written.
pub fn pprof<'a>(
    profiles: impl IntoIterator<Item = &'a Profile>,
    output: impl Write,
) -> io::Result<()> {
    let mut builder = Builder::default();
    // The format reserves the first string for the empty one.
    builder.string("");
    for (name, unit) in [("inuse_objects", "count"), ("inuse_space", "bytes")] {
        let value_type =
            proto::ValueType { name: builder.string(name), unit: builder.string(unit) };
        builder.message.sample_types.push(value_type);
    }
    for stack in profiles.into_iter().flat_map(|profile| &profile.stacks) {
        builder.add_sample(stack);
    }
    let mut gzip = GzEncoder::new(output, Compression::default());
    gzip.write_all(&builder.message.encode_to_vec())?;
    gzip.finish().map(drop)
}

/// A profile, and the numbers that its strings, functions and locations have been given.
#[derive(Default)]
struct Builder {
    message: proto::Profile,
    strings: FxHashMap<String, i64>,
    /// By name and file.
    functions: FxHashMap<(i64, i64), u64>,
    /// By function and line.
    locations: FxHashMap<(u64, u32), u64>,
}

impl Builder {
    /// A sample's locations are innermost first.
    fn add_sample(&mut self, stack: &LiveStack) {
        let mut locations = Vec::new();
        if let Some(op) = &stack.op {
            locations.push(self.location(&format!("candle_core::{op}"), None));
        }
        for call in stack.inside.iter().rev() {
            let at = call.source_location();
            let function = call.function.as_ref().unwrap_or(&call.package);
            locations.push(self.location(function, at.as_ref()));
        }
        for frame in &stack.path {
            let function = frame.function.as_deref().unwrap_or("(unknown)");
            locations.push(self.location(function, frame.at.as_ref()));
        }
        if locations.is_empty() {
            locations.push(self.location("(no line)", None));
        }
        let label = proto::Label {
            key: self.string("memory"),
            text: self.string(&stack.memory.to_string()),
        };
        let values = [stack.blocks, stack.bytes].map(|value| value as i64).into();
        self.message.samples.push(proto::Sample { locations, values, labels: vec![label] });
    }

    fn string(&mut self, text: &str) -> i64 {
        let table = &mut self.message.strings;
        *self.strings.entry(text.to_owned()).or_insert_with(|| {
            table.push(printable(text).into_owned());
            table.len() as i64 - 1
        })
    }

    /// Functions and locations are numbered from 1.
    fn location(&mut self, function: &str, at: Option<&Location>) -> u64 {
        let (name, file) = (self.string(function), self.string(at.map_or("", |at| &at.file)));
        let proto::Profile { functions, locations, .. } = &mut self.message;
        let function = *self.functions.entry((name, file)).or_insert_with(|| {
            let id = functions.len() as u64 + 1;
            functions.push(proto::Function { id, name, file });
            id
        });
        let line = at.map_or(0, |at| at.line);
        *self.locations.entry((function, line)).or_insert_with(|| {
            let id = locations.len() as u64 + 1;
            let lines = vec![proto::Line { function, line: line.into() }];
            locations.push(proto::Location { id, lines });
            id
        })
    }
}

/// The fields of `profile.proto` that are used. Names, units and files are indices into `strings`.
mod proto {
    use prost::Message;

    #[derive(Message)]
    pub(super) struct Profile {
        #[prost(message, repeated, tag = "1")]
        pub(super) sample_types: Vec<ValueType>,
        #[prost(message, repeated, tag = "2")]
        pub(super) samples: Vec<Sample>,
        #[prost(message, repeated, tag = "4")]
        pub(super) locations: Vec<Location>,
        #[prost(message, repeated, tag = "5")]
        pub(super) functions: Vec<Function>,
        #[prost(string, repeated, tag = "6")]
        pub(super) strings: Vec<String>,
    }

    #[derive(Message)]
    pub(super) struct ValueType {
        #[prost(int64, tag = "1")]
        pub(super) name: i64,
        #[prost(int64, tag = "2")]
        pub(super) unit: i64,
    }

    #[derive(Message)]
    pub(super) struct Sample {
        #[prost(uint64, repeated, tag = "1")]
        pub(super) locations: Vec<u64>,
        #[prost(int64, repeated, tag = "2")]
        pub(super) values: Vec<i64>,
        #[prost(message, repeated, tag = "3")]
        pub(super) labels: Vec<Label>,
    }

    #[derive(Message)]
    pub(super) struct Label {
        #[prost(int64, tag = "1")]
        pub(super) key: i64,
        #[prost(int64, tag = "2")]
        pub(super) text: i64,
    }

    #[derive(Message)]
    pub(super) struct Location {
        #[prost(uint64, tag = "1")]
        pub(super) id: u64,
        #[prost(message, repeated, tag = "4")]
        pub(super) lines: Vec<Line>,
    }

    #[derive(Message)]
    pub(super) struct Line {
        #[prost(uint64, tag = "1")]
        pub(super) function: u64,
        #[prost(int64, tag = "2")]
        pub(super) line: i64,
    }

    #[derive(Message)]
    pub(super) struct Function {
        #[prost(uint64, tag = "1")]
        pub(super) id: u64,
        #[prost(int64, tag = "2")]
        pub(super) name: i64,
        #[prost(int64, tag = "4")]
        pub(super) file: i64,
    }
}
