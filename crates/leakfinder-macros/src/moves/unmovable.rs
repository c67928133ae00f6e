//! The variables whose declarations show that nothing can be moved out of them.

use std::collections::HashMap;

use syn::visit::{self, Visit};
use syn::{Expr, Ident, ItemFn, Local, Pat, PatIdent, PatType, Receiver, Type};

const PRIMITIVES: &str = "bool char f32 f64 i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize";

/// Primitives and references, by name. Scopes are ignored: every binding of a name must agree.
#[derive(Default)]
pub(crate) struct Unmovable(HashMap<String, bool>);

impl Unmovable {
    pub(crate) fn in_function(function: &ItemFn) -> Self {
        let mut names = Self::default();
        names.visit_item_fn(function);
        names
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.0.get(name) == Some(&true)
    }

    fn declare(&mut self, name: String, is_unmovable: bool) {
        *self.0.entry(name).or_insert(true) &= is_unmovable;
    }
}

impl Visit<'_> for Unmovable {
    fn visit_receiver(&mut self, receiver: &Receiver) {
        self.declare("self".to_owned(), receiver.reference.is_some());
    }

    fn visit_local(&mut self, local: &Local) {
        match (&local.pat, &local.init) {
            (Pat::Ident(name), Some(init)) if is_primitive_value(&init.expr) => {
                self.declare(name.ident.to_string(), true);
            }
            _ => visit::visit_local(self, local),
        }
    }

    fn visit_pat_type(&mut self, typed: &PatType) {
        let Pat::Ident(name) = &*typed.pat else { return visit::visit_pat_type(self, typed) };
        let is_unmovable = match &*typed.ty {
            // A `&mut` can be moved, but only a `mut` binding can be assigned again afterwards.
            Type::Reference(to) => to.mutability.is_none() || name.mutability.is_none(),
            Type::Path(ty) => ty.path.get_ident().is_some_and(is_primitive),
            _ => false,
        };
        self.declare(name.ident.to_string(), is_unmovable);
    }

    fn visit_pat_ident(&mut self, name: &PatIdent) {
        self.declare(name.ident.to_string(), false);
        visit::visit_pat_ident(self, name);
    }
}

fn is_primitive(name: &Ident) -> bool {
    PRIMITIVES.split(' ').any(|primitive| name == primitive)
}

/// `0.1`, `-1` or `f32::INFINITY`.
fn is_primitive_value(value: &Expr) -> bool {
    match value {
        Expr::Lit(_) => true,
        Expr::Unary(negated) => is_primitive_value(&negated.expr),
        Expr::Path(constant) => {
            constant.path.segments.iter().rev().nth(1).is_some_and(|ty| is_primitive(&ty.ident))
        }
        _ => false,
    }
}
