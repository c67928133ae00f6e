//! The `#[steps]` attribute of leakfinder. Use it as `leakfinder::steps`.
//!
//! Only the bodies of watched loops are rebuilt, and the user's tokens keep their spans, so
//! compile errors and panics point where they did.

mod body;
mod moves;
mod name;
mod rewrite;
mod statement;
#[cfg(test)]
mod tests;

use proc_macro::TokenStream;

/// Puts a cuttable checkpoint after every statement of each watched loop in a function.
///
/// A watched loop is a `for` whose iterator expression calls `.watch(…)`, with or without
/// adapters. Each step is named by its statement's text and line, and `leakfinder bisect` can
/// narrow a leak down to one of them.
///
/// ```
/// use leakfinder::LeakFinder;
///
/// #[leakfinder::steps]
/// fn train(finder: &LeakFinder, history: &mut Vec<Vec<f32>>) {
///     for (index, rows) in finder.watch([32, 32, 16]).enumerate() {
///         let batch = vec![index as f32; rows];
///         history.push(batch);
///     }
/// }
/// # train(&LeakFinder::new(), &mut Vec::new());
/// ```
///
/// A nested block, loop or closure is part of its statement. Your own checkpoints stay.
///
/// # Where there is no cut
///
/// A cut is a `continue`, which does not compile while a variable from outside the loop is moved
/// out and not yet assigned again. The checkpoints in between still name their steps, but offer
/// no cut; nor do those of a watched loop inside another.
///
/// The macro sees no types. Where a cut causes a borrow error all the same, or would skip
/// something that must not be skipped, mark the statement before it `#[no_cut]`. If that
/// statement mentions a variable that is assigned next, there is no cut up to the assignment.
///
/// ```
/// #[leakfinder::steps]
/// fn train(finder: &leakfinder::LeakFinder) {
///     let mut label = "idle";
///     for index in finder.watch(0..3) {
///         let name = format!("{label} {index}");
///         #[no_cut] // `label` would outlive `name`
///         label = &name;
///         #[no_cut]
///         assert!(label.starts_with("idle"));
///         label = "idle";
///     }
/// }
/// # train(&leakfinder::LeakFinder::new());
/// ```
///
/// # Errors
///
/// A function without a watched loop does not compile:
///
/// ```compile_fail
/// #[leakfinder::steps]
/// fn train() {
///     for _ in 0..3 {}
/// }
/// ```
#[proc_macro_attribute]
pub fn steps(arguments: TokenStream, item: TokenStream) -> TokenStream {
    rewrite::function(arguments.into(), item.into()).into()
}

/// Before edition 2024, the temporaries of a tail expression outlive the block's variables.
///
/// ```edition2021
/// struct Noisy<'a>(&'a std::cell::RefCell<String>, char);
/// impl Noisy<'_> {
///     fn touch(&self) {}
/// }
/// impl Drop for Noisy<'_> {
///     fn drop(&mut self) {
///         self.0.borrow_mut().push(self.1);
///     }
/// }
///
/// #[leakfinder::steps]
/// fn main() {
///     let (finder, dropped) = (leakfinder::LeakFinder::new(), Default::default());
///     for _item in finder.watch([Noisy(&dropped, 'i')]) {
///         let _variable = Noisy(&dropped, 'v');
///         Noisy(&dropped, 't').touch()
///     }
///     assert_eq!(*dropped.borrow(), "vti");
/// }
/// ```
///
/// A tail expression must still be of the unit type.
///
/// ```compile_fail,E0308
/// #[leakfinder::steps]
/// fn train(finder: &leakfinder::LeakFinder) {
///     for index in finder.watch(0..3_u8) {
///         index.count_ones()
///     }
/// }
/// ```
#[cfg(doctest)]
struct TailExpressions;
