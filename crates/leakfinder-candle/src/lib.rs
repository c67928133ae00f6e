//! Ask a candle tensor what it keeps alive, and store it safely.
