//! Writes a watched loop's body, with its checkpoints.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::token::Brace;

use crate::name;
use crate::statement::Statement;

/// `cuts` says for each statement whether its checkpoint offers a cut.
pub(crate) fn with_checkpoints(
    statements: &[Statement],
    cuts: &[bool],
    braces: Brace,
) -> TokenStream {
    let mut output = TokenStream::new();
    for (index, (statement, &cut)) in statements.iter().zip(cuts).enumerate() {
        output.extend(statement.tokens.clone());
        if !statement.is_step() {
            continue;
        }
        if index + 1 == statements.len() && statement.must_stay_last() {
            // Wrap the body in a block, so that the statement stays last. The user's own braces are
            // reused, since their span decides which edition's drop order applies.
            let body = std::mem::take(&mut output);
            braces.surround(&mut output, |output| output.extend(body));
        }
        output.extend(checkpoint(statement, cut));
    }
    output
}

fn checkpoint(statement: &Statement, cut: bool) -> TokenStream {
    let first_token = statement.bare.clone().into_iter().next();
    let at = first_token.map_or_else(Span::call_site, |token| token.span());
    let name = name::of_step(statement.bare.clone(), at);
    let cut = cut.then(|| quote!(, cut: continue));
    // `line!()` gives the statement's line only if the call has the user's span. All else has the
    // macro's, which lints pass over.
    let call = quote_spanned!(at=> ::leakfinder::checkpoint!(#name #cut));
    let cfgs = &statement.cfgs;
    // Both lints are allowed: the statement may never return, which only its type would show, and
    // the last cut has nothing left to skip.
    quote!(#(#cfgs)* #[allow(unreachable_code, clippy::needless_continue)] { #call; })
}
