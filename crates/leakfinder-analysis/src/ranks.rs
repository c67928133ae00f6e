//! Merges the findings of several processes.
