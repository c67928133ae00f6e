//! Small candle models and seeded data.
