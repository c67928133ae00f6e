//! Lists what each statement does to the variables from outside its loop, in order of evaluation.

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Arm, BinOp, Block, Expr, Item, Local, Macro, Pat, PatIdent, Token, UnOp};

use super::borrowing::{is_borrowing_macro, is_borrowing_method};
use crate::statement::{Statement, last_name};

/// A variable, then any fields.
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
    pub(super) way: Way,
}

impl Access {
    /// Whether all of `place` surely holds a value afterwards.
    pub(super) fn restores(&self, place: &Place) -> bool {
        self.way == Way::Assign(Sureness::Always) && self.place.contains(place)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Way {
    Borrow,
    /// By value, or in a way that the syntax does not show.
    Move,
    Assign(Sureness),
}

/// Whether code runs whenever its statement does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Sureness {
    Always,
    /// It or one of its alternatives does.
    Branch,
    /// Maybe nothing does, so the compiler does not count on it to undo a move.
    Optional,
}

pub(super) struct Collector {
    /// The names in scope that the loop itself binds.
    locals: Vec<String>,
    sureness: Sureness,
    /// Whether even what looks like a borrow may move, as in a `move` closure.
    moves_all: bool,
    found: Vec<Access>,
}

impl Collector {
    pub(super) fn new(loop_pattern: &Pat) -> Self {
        let (locals, found) = (Vec::new(), Vec::new());
        let mut collector = Self { locals, sureness: Sureness::Always, moves_all: false, found };
        collector.visit_pat(loop_pattern);
        collector
    }

    /// Call it for each statement in turn, since each sees the bindings of those before.
    pub(super) fn accesses(&mut self, statement: &Statement) -> Vec<Access> {
        let is_certain = statement.cfgs.is_empty();
        self.sureness = if is_certain { Sureness::Always } else { Sureness::Branch };
        self.moves_all = statement.no_cut;
        self.visit_stmt(statement.syntax);
        std::mem::take(&mut self.found)
    }

    fn record(&mut self, place: Place, way: Way) {
        if !self.locals.iter().any(|local| local == place.root()) {
            let way = if way == Way::Borrow && self.moves_all { Way::Move } else { way };
            self.found.push(Access { place, way });
        }
    }

    fn scope(&mut self, sureness: Sureness, visit: impl FnOnce(&mut Self)) {
        let outside = (self.locals.len(), self.sureness, self.moves_all);
        self.sureness = self.sureness.max(sureness);
        visit(self);
        self.locals.truncate(outside.0);
        (self.sureness, self.moves_all) = (outside.1, outside.2);
    }

    fn borrow(&mut self, expression: &Expr) {
        match Place::of(expression) {
            Some(place) => self.record(place, Way::Borrow),
            None => self.visit_expr(expression),
        }
    }

    fn assign(&mut self, target: &Expr) {
        match target {
            Expr::Tuple(parts) => parts.elems.iter().for_each(|part| self.assign(part)),
            Expr::Array(parts) => parts.elems.iter().for_each(|part| self.assign(part)),
            Expr::Call(parts) => parts.args.iter().for_each(|part| self.assign(part)),
            Expr::Struct(parts) => parts.fields.iter().for_each(|part| self.assign(&part.expr)),
            _ => match Place::of(target) {
                Some(place) => self.record(place, Way::Assign(self.sureness)),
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
        let sureness =
            if last.else_branch.is_some() { Sureness::Branch } else { Sureness::Optional };
        self.scope(Sureness::Always, |this| {
            this.visit_expr(&branch.cond);
            this.scope(sureness, |this| this.visit_block(&branch.then_branch));
        });
        if let Some((_, other)) = &branch.else_branch {
            self.scope(sureness, |this| this.visit_expr(other));
        }
    }

    /// Any name among tokens of unknown syntax may be a variable that is moved or assigned.
    fn opaque(&mut self, tokens: TokenStream) {
        for token in tokens {
            match token {
                TokenTree::Group(group) => self.opaque(group.stream()),
                TokenTree::Ident(name) => {
                    self.record(Place(vec![name.to_string()]), Way::Assign(Sureness::Branch));
                    self.record(Place(vec![name.to_string()]), Way::Move);
                }
                _ => {}
            }
        }
    }
}

impl Visit<'_> for Collector {
    fn visit_expr(&mut self, expression: &Expr) {
        if let Some(place) = Place::of(expression) {
            return self.record(place, Way::Move);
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
            Expr::Binary(binary) if binary.op.to_token_stream().to_string().ends_with('=') => {
                self.borrow(&binary.left);
                self.visit_expr(&binary.right);
            }
            Expr::MethodCall(call) if is_borrowing_method(&call.method.to_string()) => {
                self.borrow(&call.receiver);
                call.args.iter().for_each(|argument| self.visit_expr(argument));
            }
            Expr::Let(binding) => {
                self.visit_expr(&binding.expr);
                self.visit_pat(&binding.pat);
            }
            Expr::If(branch) => self.branches(branch),
            Expr::ForLoop(inner) => {
                self.visit_expr(&inner.expr);
                self.scope(Sureness::Optional, |this| {
                    this.visit_pat(&inner.pat);
                    this.visit_block(&inner.body);
                });
            }
            Expr::While(_) | Expr::Loop(_) => {
                self.scope(Sureness::Branch, |this| visit::visit_expr(this, expression));
            }
            Expr::Closure(syn::ExprClosure { capture, .. })
            | Expr::Async(syn::ExprAsync { capture, .. }) => {
                self.scope(Sureness::Optional, |this| {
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
                self.scope(Sureness::Optional, |this| this.visit_expr(otherwise));
            }
        }
        self.visit_pat(&local.pat);
    }

    fn visit_block(&mut self, block: &Block) {
        self.scope(Sureness::Always, |this| visit::visit_block(this, block));
    }

    fn visit_arm(&mut self, arm: &Arm) {
        self.scope(Sureness::Branch, |this| visit::visit_arm(this, arm));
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
            arguments.iter().for_each(|argument| self.visit_expr(argument));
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
