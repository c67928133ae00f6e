//! The finder as its users see it, with its allocator installed. Each test gets a process.

#[path = "../support/mod.rs"]
mod support;

mod annotation;
mod bad_use;
mod bisection;
mod blame;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod charged;
mod clock;
mod early;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod foreign;
mod held;
mod live;
mod look_alikes;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod machine;
mod measurement;
mod pauses;
mod peak;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod preloaded;
mod regression_test;
mod requests;
mod stress;
mod verdict;

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();
