//! Support code shared by the examples, tests and benchmarks.
