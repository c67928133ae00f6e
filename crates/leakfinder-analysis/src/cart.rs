//! A CART regression tree on the traits of linfa.
