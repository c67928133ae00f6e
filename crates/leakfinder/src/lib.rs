//! Finds the line that makes a training loop run out of memory.
