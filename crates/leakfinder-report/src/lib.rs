//! Terminal, JSON, HTML and Perfetto output for leakfinder.
