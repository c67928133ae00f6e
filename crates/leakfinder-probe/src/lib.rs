//! The allocator, ledger, heap scan and counters of leakfinder.
