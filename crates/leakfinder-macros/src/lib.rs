//! The steps attribute of leakfinder.
