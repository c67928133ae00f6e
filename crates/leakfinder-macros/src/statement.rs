//! One statement of a watched loop, and what its syntax says about it.

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::parse::{ParseStream, Parser};
use syn::{Attribute, Expr, Macro, Path, Stmt};

pub(crate) struct Statement<'a> {
    pub(crate) syntax: &'a Stmt,
    /// What to emit: without `#[no_cut]`, and with checkpoints in any watched loop inside.
    pub(crate) tokens: TokenStream,
    /// The tokens as written, less the leading attributes.
    pub(crate) bare: TokenStream,
    /// The `#[cfg]` attributes, which its checkpoint must share.
    pub(crate) cfgs: Vec<Attribute>,
    /// Whether `#[no_cut]` is on it or inside it.
    pub(crate) no_cut: bool,
}

/// Where control goes after a statement.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Flow {
    /// To the next statement, as far as the syntax shows.
    Onward,
    NextIteration,
    OutOfLoop,
}

impl<'a> Statement<'a> {
    pub(crate) fn new(syntax: &'a Stmt, tokens: TokenStream, no_cut: bool) -> Self {
        let split = |input: ParseStream| Ok((Attribute::parse_outer(input)?, input.parse()?));
        let (mut cfgs, bare) = split.parse2(syntax.to_token_stream()).unwrap_or_default();
        cfgs.retain(|attribute| attribute.path().is_ident("cfg"));
        Self { syntax, tokens, bare, cfgs, no_cut }
    }

    /// Whether the statement gets a checkpoint. Items, lone semicolons, the user's own checkpoints
    /// and jumps get none.
    pub(crate) fn is_step(&self) -> bool {
        let is_empty = match self.syntax {
            Stmt::Item(_) => true,
            Stmt::Expr(Expr::Verbatim(tokens), _) => tokens.is_empty(),
            _ => self.macro_name().is_some_and(|name| name == "checkpoint"),
        };
        !is_empty && self.flow() == Flow::Onward
    }

    pub(crate) fn flow(&self) -> Flow {
        const EXITS: [&str; 5] = ["bail", "panic", "todo", "unimplemented", "unreachable"];
        match self.syntax {
            Stmt::Expr(Expr::Continue(jump), _) if jump.label.is_none() => Flow::NextIteration,
            Stmt::Expr(Expr::Continue(_) | Expr::Break(_) | Expr::Return(_), _) => Flow::OutOfLoop,
            Stmt::Expr(Expr::Call(call), _) if is_process_exit(&call.func) => Flow::OutOfLoop,
            _ if self.macro_name().is_some_and(|name| EXITS.contains(&&*name)) => Flow::OutOfLoop,
            _ => Flow::Onward,
        }
    }

    /// Whether the statement, as the last of its block, would change meaning if another followed.
    ///
    /// A tail expression takes its type from the block, and before edition 2024 its temporaries
    /// outlive the block's variables. Loops and plain `if`s have no such temporaries.
    pub(crate) fn must_stay_last(&self) -> bool {
        match self.syntax {
            Stmt::Expr(expression, None) => !drops_its_temporaries(expression),
            Stmt::Macro(call) => call.semi_token.is_none(),
            _ => false,
        }
    }

    fn macro_name(&self) -> Option<String> {
        let call: &Macro = match self.syntax {
            Stmt::Macro(statement) => &statement.mac,
            Stmt::Expr(Expr::Macro(expression), _) => &expression.mac,
            _ => return None,
        };
        last_name(&call.path)
    }
}

pub(crate) fn last_name(path: &Path) -> Option<String> {
    path.segments.last().map(|segment| segment.ident.to_string())
}

fn is_process_exit(function: &Expr) -> bool {
    matches!(function, Expr::Path(function)
        if function.path.segments.iter().any(|segment| segment.ident == "process")
            && last_name(&function.path).is_some_and(|name| name == "exit" || name == "abort"))
}

fn drops_its_temporaries(expression: &Expr) -> bool {
    match expression {
        Expr::ForLoop(_) | Expr::While(_) | Expr::Loop(_) => true,
        Expr::If(branch) => !matches!(*branch.cond, Expr::Let(_)),
        _ => false,
    }
}
