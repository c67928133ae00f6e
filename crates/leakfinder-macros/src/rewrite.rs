//! Finds the watched loops among a function's tokens, and passes all else through untouched.

use proc_macro2::{Group, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::parse::discouraged::Speculative;
use syn::parse::{Parse, ParseStream, Parser};
use syn::visit::{self, Visit};
use syn::{AttrStyle, Error, Expr, ExprCall, ExprForLoop, ExprMethodCall, ItemFn, Result};

use crate::body;
use crate::moves::Unmovable;
use crate::statement::Statement;

/// Expands `#[steps]`. The item is emitted even after an error, so that calls to it cause no
/// further errors.
pub(crate) fn function(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let Ok(function) = syn::parse2::<ItemFn>(item.clone()) else {
        let message = "`#[steps]` goes on a function or method that has a body";
        let error = Error::new(proc_macro2::Span::call_site(), message).into_compile_error();
        return quote!(#error #item);
    };
    let mut rewriter = Rewriter::new(&function);
    let output = rewriter.rewrite(item);
    let mut errors = rewriter.errors;
    if !arguments.is_empty() {
        errors.push(Error::new_spanned(arguments, "`#[steps]` takes no arguments"));
    }
    if rewriter.loops == 0 {
        let name = &function.sig.ident;
        let message = format!(
            "`#[steps]` found no watched loop in `{name}`: it needs one written as \
             `for … in finder.watch(…) {{ … }}`, with `watch` called right there"
        );
        errors.push(Error::new_spanned(name, message));
    }
    let errors = errors.into_iter().map(Error::into_compile_error);
    quote!(#(#errors)* #output)
}

struct Rewriter {
    unmovable: Unmovable,
    /// How many groups of tokens, and how many watched loops, enclose the current token.
    group_depth: usize,
    loop_depth: usize,
    /// How many watched loops, and how many `#[no_cut]`, have been met so far.
    loops: usize,
    no_cuts: usize,
    errors: Vec<Error>,
}

impl Rewriter {
    fn new(function: &ItemFn) -> Self {
        let unmovable = Unmovable::in_function(function);
        Self { unmovable, group_depth: 0, loop_depth: 0, loops: 0, no_cuts: 0, errors: Vec::new() }
    }

    fn rewrite(&mut self, tokens: TokenStream) -> TokenStream {
        let parser = |input: ParseStream| self.rewrite_stream(input);
        parser.parse2(tokens).unwrap_or_else(Error::into_compile_error)
    }

    fn rewrite_stream(&mut self, input: ParseStream) -> Result<TokenStream> {
        let mut output = TokenStream::new();
        while !input.is_empty() {
            if let Some(watched) =
                take(input, "for", |found: &ExprForLoop| calls_watch(&found.expr))
            {
                output.extend(self.rewrite_watched_loop(&watched));
            } else if self.group_depth > 0
                && let Some(nested) = take(input, "fn", |_: &ItemFn| true)
            {
                // A nested function is left alone, since it may have a `#[steps]` of its own.
                nested.to_tokens(&mut output);
            } else if let Some(attribute) = take_no_cut(input) {
                self.no_cuts += 1;
                if self.loop_depth == 0 {
                    let message = "`#[no_cut]` goes on a statement inside a watched loop";
                    self.errors.push(Error::new_spanned(attribute, message));
                }
            } else {
                match input.parse()? {
                    TokenTree::Group(group) => self.rewrite_group(group).to_tokens(&mut output),
                    token => token.to_tokens(&mut output),
                }
            }
        }
        Ok(output)
    }

    fn rewrite_group(&mut self, group: Group) -> Group {
        let before = (self.loops, self.no_cuts);
        self.group_depth += 1;
        let stream = self.rewrite(group.stream());
        self.group_depth -= 1;
        if (self.loops, self.no_cuts) == before {
            return group;
        }
        let mut rebuilt = Group::new(group.delimiter(), stream);
        rebuilt.set_span(group.span());
        rebuilt
    }

    fn rewrite_watched_loop(&mut self, watched: &ExprForLoop) -> TokenStream {
        self.loops += 1;
        self.loop_depth += 1;
        let statements: Vec<_> = (watched.body.stmts.iter())
            .map(|syntax| {
                let before = self.no_cuts;
                let tokens = self.rewrite(syntax.to_token_stream());
                Statement::new(syntax, tokens, self.no_cuts > before)
            })
            .collect();
        self.loop_depth -= 1;

        // Cutting an inner loop short would not end the iteration.
        let cuts = if self.loop_depth == 0 {
            crate::moves::cuts(&watched.pat, &statements, &self.unmovable)
        } else {
            vec![false; statements.len()]
        };
        let ExprForLoop { attrs, for_token, pat, in_token, expr, body, .. } = watched;
        let mut output = quote!(#for_token #pat #in_token #expr);
        body.brace_token.surround(&mut output, |output| {
            let inner = attrs.iter().filter(|attr| matches!(attr.style, AttrStyle::Inner(_)));
            output.extend(quote!(#(#inner)*));
            output.extend(body::with_checkpoints(&statements, &cuts, body.brace_token));
        });
        output
    }
}

/// Consumes a `T` that begins with `keyword`, if there is one and it is `wanted`.
fn take<T: Parse>(input: ParseStream, keyword: &str, wanted: impl Fn(&T) -> bool) -> Option<T> {
    if !matches!(input.cursor().token_tree()?.0, TokenTree::Ident(ident) if ident == keyword) {
        return None;
    }
    let ahead = input.fork();
    let found = ahead.parse().ok().filter(wanted)?;
    input.advance_to(&ahead);
    Some(found)
}

fn take_no_cut(input: ParseStream) -> Option<Group> {
    let ahead = input.fork();
    ahead.parse::<syn::Token![#]>().ok()?;
    let group = ahead.parse::<Group>().ok().filter(|group| group.to_string() == "[no_cut]")?;
    input.advance_to(&ahead);
    Some(group)
}

/// Whether `x.watch(y)` or `X::watch(x, y)` occurs anywhere in a loop's iterator expression.
fn calls_watch(iterator: &Expr) -> bool {
    struct Search(bool);

    impl Visit<'_> for Search {
        fn visit_expr_method_call(&mut self, call: &ExprMethodCall) {
            self.0 |= call.method == "watch" && call.args.len() == 1;
            visit::visit_expr_method_call(self, call);
        }

        fn visit_expr_call(&mut self, call: &ExprCall) {
            self.0 |= call.args.len() == 2
                && matches!(&*call.func, Expr::Path(function)
                    if function.path.segments.iter().skip(1).any(|part| part.ident == "watch"));
            visit::visit_expr_call(self, call);
        }
    }

    let mut search = Search(false);
    search.visit_expr(iterator);
    search.0
}
