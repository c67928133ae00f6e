//! Lists what each statement does to the variables from outside its loop, in order of evaluation.

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Arm, BinOp, Block, Expr, Item, Local, Macro, Pat, PatIdent, Token, UnOp};

use super::borrowing::{is_borrowing_macro, is_borrowing_method};
use crate::statement::{Statement, last_name};

/// A variable's name, then those of any fields: `run.total` is `["run", "total"]`.
pub(super) struct Place(Vec<String>);

impl Place {
    fn of(expression: &Expr) -> Option<Self> {
        match expression {
            Expr::Path(name) => Some(Self(vec![name.path.get_ident()?.to_string()])),
            Expr::Field(field) => {
                let mut place = Self::of(&field.base)?;
                place.0.push(field.member.to_token_stream().to_string());
                Some(place)
            }
            // A box can be moved out of and filled again.
            Expr::Unary(unary) if matches!(unary.op, UnOp::Deref(_)) => Self::of(&unary.expr),
            Expr::Paren(inner) => Self::of(&inner.expr),
            Expr::Group(inner) => Self::of(&inner.expr),
            _ => None,
        }
    }

    pub(super) fn root(&self) -> &str {
        &self.0[0]
    }

    pub(super) fn contains(&self, other: &Self) -> bool {
        other.0.starts_with(&self.0)
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        self.contains(other) || other.contains(self)
    }
}

pub(super) struct Access {
    pub(super) place: Place,
    pub(super) kind: AccessKind,
}

impl Access {
    /// Whether all of `place` surely holds a value afterwards.
    pub(super) fn restores(&self, place: &Place) -> bool {
        self.kind == AccessKind::Assign(Certainty::Always) && self.place.contains(place)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum AccessKind {
    Borrow,
    /// By value, or in a way that the syntax does not show.
    Move,
    Assign(Certainty),
}

/// Whether code runs whenever its statement does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Certainty {
    Always,
    /// Either this code or one of its alternatives runs, as in `if … else` or `match`.
    Branch,
    /// The code may be skipped, so the compiler does not count on it to undo a move.
    Optional,
}

pub(super) struct Collector {
    /// The names in scope that the loop itself binds.
    locals: Vec<String>,
    certainty: Certainty,
    /// Whether even what looks like a borrow may move, as in a `move` closure.
    moves_all: bool,
    found: Vec<Access>,
}

impl Collector {
    pub(super) fn new(loop_pattern: &Pat) -> Self {
        let (locals, found) = (Vec::new(), Vec::new());
        let mut collector = Self { locals, certainty: Certainty::Always, moves_all: false, found };
        collector.visit_pat(loop_pattern);
        collector
    }

    /// The accesses of `statement`. Statements must be given in order, since each sees the bindings
    /// of those before it.
    pub(super) fn accesses(&mut self, statement: &Statement) -> Vec<Access> {
        let is_certain = statement.cfgs.is_empty();
        self.certainty = if is_certain { Certainty::Always } else { Certainty::Branch };
        self.moves_all = statement.no_cut;
        self.visit_stmt(statement.syntax);
        std::mem::take(&mut self.found)
    }

    fn record(&mut self, place: Place, kind: AccessKind) {
        if !self.locals.iter().any(|local| local == place.root()) {
            let kind =
                if kind == AccessKind::Borrow && self.moves_all { AccessKind::Move } else { kind };
            self.found.push(Access { place, kind });
        }
    }

    fn scope(&mut self, certainty: Certainty, visit: impl FnOnce(&mut Self)) {
        let outer_locals = self.locals.len();
        let (outer_certainty, outer_moves_all) = (self.certainty, self.moves_all);
        self.certainty = self.certainty.max(certainty);
        visit(self);
        self.locals.truncate(outer_locals);
        (self.certainty, self.moves_all) = (outer_certainty, outer_moves_all);
    }

    fn borrow(&mut self, expression: &Expr) {
        match Place::of(expression) {
            Some(place) => self.record(place, AccessKind::Borrow),
            None => self.visit_expr(expression),
        }
    }

    fn assign(&mut self, target: &Expr) {
        match target {
            Expr::Tuple(syn::ExprTuple { elems: parts, .. })
            | Expr::Array(syn::ExprArray { elems: parts, .. })
            | Expr::Call(syn::ExprCall { args: parts, .. }) => {
                for part in parts {
                    self.assign(part);
                }
            }
            Expr::Struct(pattern) => {
                for field in &pattern.fields {
                    self.assign(&field.expr);
                }
            }
            _ => match Place::of(target) {
                Some(place) => self.record(place, AccessKind::Assign(self.certainty)),
                None => self.visit_expr(target),
            },
        }
    }

    fn branches(&mut self, branch: &syn::ExprIf) {
        let mut last = branch;
        while let Some((_, other)) = &last.else_branch
            && let Expr::If(next) = &**other
        {
            last = next;
        }
        let certainty =
            if last.else_branch.is_some() { Certainty::Branch } else { Certainty::Optional };
        self.scope(Certainty::Always, |this| {
            this.visit_expr(&branch.cond);
            this.scope(certainty, |this| this.visit_block(&branch.then_branch));
        });
        if let Some((_, other)) = &branch.else_branch {
            self.scope(certainty, |this| this.visit_expr(other));
        }
    }

    /// Any name among tokens of unknown syntax may be a variable that is moved or assigned.
    fn opaque(&mut self, tokens: TokenStream) {
        for token in tokens {
            match token {
                TokenTree::Group(group) => self.opaque(group.stream()),
                TokenTree::Ident(name) => {
                    self.record(
                        Place(vec![name.to_string()]),
                        AccessKind::Assign(Certainty::Branch),
                    );
                    self.record(Place(vec![name.to_string()]), AccessKind::Move);
                }
                _ => {}
            }
        }
    }
}

impl Visit<'_> for Collector {
    fn visit_expr(&mut self, expression: &Expr) {
        if let Some(place) = Place::of(expression) {
            return self.record(place, AccessKind::Move);
        }
        match expression {
            Expr::Assign(assignment) => {
                self.visit_expr(&assignment.right);
                self.assign(&assignment.left);
            }
            Expr::Reference(reference) => self.borrow(&reference.expr),
            Expr::Index(index) => {
                self.borrow(&index.expr);
                self.visit_expr(&index.index);
            }
            Expr::Binary(binary) if compares(&binary.op) => {
                self.borrow(&binary.left);
                self.borrow(&binary.right);
            }
            // A compound assignment, such as `+=`.
            Expr::Binary(binary) if binary.op.to_token_stream().to_string().ends_with('=') => {
                self.borrow(&binary.left);
                self.visit_expr(&binary.right);
            }
            Expr::MethodCall(call) if is_borrowing_method(&call.method.to_string()) => {
                self.borrow(&call.receiver);
                for argument in &call.args {
                    self.visit_expr(argument);
                }
            }
            Expr::Let(binding) => {
                self.visit_expr(&binding.expr);
                self.visit_pat(&binding.pat);
            }
            Expr::If(branch) => self.branches(branch),
            Expr::ForLoop(inner) => {
                self.visit_expr(&inner.expr);
                self.scope(Certainty::Optional, |this| {
                    this.visit_pat(&inner.pat);
                    this.visit_block(&inner.body);
                });
            }
            Expr::While(_) | Expr::Loop(_) => {
                self.scope(Certainty::Branch, |this| visit::visit_expr(this, expression));
            }
            Expr::Closure(syn::ExprClosure { capture, .. })
            | Expr::Async(syn::ExprAsync { capture, .. }) => {
                self.scope(Certainty::Optional, |this| {
                    this.moves_all |= capture.is_some();
                    visit::visit_expr(this, expression);
                });
            }
            _ => visit::visit_expr(self, expression),
        }
    }

    fn visit_local(&mut self, local: &Local) {
        if let Some(init) = &local.init {
            self.visit_expr(&init.expr);
            if let Some((_, otherwise)) = &init.diverge {
                self.scope(Certainty::Optional, |this| this.visit_expr(otherwise));
            }
        }
        self.visit_pat(&local.pat);
    }

    fn visit_block(&mut self, block: &Block) {
        self.scope(Certainty::Always, |this| visit::visit_block(this, block));
    }

    fn visit_arm(&mut self, arm: &Arm) {
        self.scope(Certainty::Branch, |this| visit::visit_arm(this, arm));
    }

    fn visit_pat_ident(&mut self, name: &PatIdent) {
        self.locals.push(name.ident.to_string());
        visit::visit_pat_ident(self, name);
    }

    fn visit_macro(&mut self, call: &Macro) {
        let arguments = call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated);
        if last_name(&call.path).is_some_and(|name| is_borrowing_macro(&name)) {
            for argument in arguments.iter().flatten() {
                match argument {
                    Expr::Assign(named) => self.borrow(&named.right),
                    _ => self.borrow(argument),
                }
            }
        } else if let Ok(arguments) = arguments {
            for argument in &arguments {
                self.visit_expr(argument);
            }
        } else if let Ok(stmts) = call.parse_body_with(Block::parse_within) {
            self.visit_block(&Block { brace_token: Default::default(), stmts });
        } else {
            self.opaque(call.tokens.clone());
        }
    }

    fn visit_item(&mut self, _: &Item) {}
}

fn compares(operator: &BinOp) -> bool {
    use BinOp::{Eq, Ge, Gt, Le, Lt, Ne};
    matches!(operator, Eq(_) | Ne(_) | Lt(_) | Le(_) | Gt(_) | Ge(_))
}
