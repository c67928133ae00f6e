//! What the expansion holds. How it behaves is tested in the `leakfinder` crate.

use proc_macro2::TokenStream;

use crate::rewrite;

fn expand(item: &str) -> String {
    rewrite::function(TokenStream::new(), item.parse().unwrap()).to_string()
}

/// A letter for each added checkpoint: `c` if it offers a cut, else `-`.
fn checkpoints(item: &str) -> String {
    let expansion = expand(item);
    let code: String = expansion.split('"').step_by(2).collect();
    assert!(!code.contains("compile_error") && !code.contains("no_cut"), "{expansion}");
    syn::parse_str::<syn::ItemFn>(&expansion).unwrap();
    (expansion.split(":: leakfinder :: checkpoint !").skip(1))
        .map(|rest| rest.split_once(") ; }").unwrap().0)
        .map(|call| if call.ends_with("cut : continue") { 'c' } else { '-' })
        .collect()
}

#[track_caller]
fn assert_bodies(cases: &[(&str, &str)]) {
    for (body, expected) in cases {
        let item = format!(
            "fn train(&mut self, stats: &mut Stats, mut total: Tensor) {{
                let mut rate = 0.1;
                for x in finder.watch(data) {{ {body} }}
            }}"
        );
        assert_eq!(checkpoints(&item), *expected, "{body}");
    }
}

#[test]
fn watched_loops_are_found_wherever_they_are() {
    for body in [
        "for x in finder.watch(data).enumerate().take(3) { a(); }",
        "for x in (0..).zip(self.finder.watch(data)) { a(); }",
        "for x in LeakFinder::watch(&finder, data) { a(); }",
        "for epoch in 0..3 { b(); 'batches: for x in finder.watch(data) { a(); } }",
        "spawn(move || { for x in finder.watch(data) { #![allow(unused)] a(); } });",
        "timed! { for x in finder.watch(data) { a(); } }",
        "fn nested() { for x in finder.watch(data) { b(); } } for x in finder.watch(data) { a(); }",
    ] {
        assert_eq!(checkpoints(&format!("async fn train<T>() {{ {body} }}")), "c", "{body}");
    }
}

#[test]
fn only_statements_that_run_and_return_are_steps() {
    assert_bodies(&[
        ("", ""),
        ("let a; a = 1; if a > 0 { b(); c(); } d!(a); e()", "ccccc"),
        ("use a::b; fn c() {} macro_rules! d { () => {} } e();;", "c"),
        ("a(); checkpoint!(\"a\"); b(); other::checkpoint!(\"b\")", "cc"),
        ("let a = 1; continue;", "c"),
        ("for y in finder.watch(x) { a(); b(); } c();", "--cc"),
    ]);
}

#[test]
fn there_is_no_cut_between_a_move_and_its_reassignment() {
    assert_bodies(&[
        ("a(); let next = (total + x)?; b(); total = next; c();", "c--cc"),
        ("let next = state.advance(x); state = next;", "-c"),
        ("let next = step(run.total); b(); run.total = next;", "--c"),
        ("let next = step(run.total); run = Run::new(next);", "-c"),
        ("let Run { a, b } = run; run.a = b; run.b = a; c();", "--cc"),
        ("let next = *boxed; *boxed = next;", "-c"),
        ("let next = step(a, b); (a, b) = next;", "-c"),
        ("let next = f(total); if x { total = next } else { total = g() } b();", "-cc"),
        ("let next = f(total); match next { Ok(t) => total = t, _ => die() } b();", "-cc"),
        ("if x { drop(total) } else { b(&total) } c(); total = g();", "--c"),
        ("let all = vec![total]; total = g(all);", "-c"),
        ("let all = odd![=> total]; odd!(total <- all =>);", "-c"),
        ("let job = move || total.len(); total = job();", "-c"),
        ("let Some(t) = last else { break }; last = Some(t);", "-c"),
        ("let a = f(p); let b = f(q); p = a; q = b;", "---c"),
        ("let next = f(total); { let total = 1; g(total); } total = next;", "--c"),
        ("if x { continue } save(model); b(); break;", "c--"),
    ]);
}

#[test]
fn what_cannot_be_a_move_keeps_its_cuts() {
    assert_bodies(&[
        ("total = (total + x)?; a();", "cc"),
        ("let next = (&total + x)?; a(); total = next;", "ccc"),
        ("let next = state.matmul(&x)?; println!(\"{}\", state); state = next;", "ccc"),
        ("a(count); b(); count = count + 1;", "ccc"),
        ("a(count); b(); count += 1;", "ccc"),
        ("a(best); if x { best = g() }", "cc"),
        ("a(rate); rate = g();", "cc"),
        ("self.state.advance(stats.last); self.state = g(); stats.last = g();", "ccc"),
        ("let mut own = g(); a(own); own = g(); b(x); x = g();", "ccccc"),
        ("a(run.left); run.right = g();", "cc"),
    ]);
}

#[test]
fn no_cut_lasts_until_the_reassignment_if_there_is_one() {
    assert_bodies(&[
        ("a(); #[no_cut] b(); c();", "c-c"),
        ("if x { #[no_cut] b(); } c();", "-c"),
        ("#[no_cut] let next = total.add(x); b(); total = next; c();", "--cc"),
    ]);
}

#[test]
fn misuse_is_explained_and_the_item_kept() {
    let watched = "fn train() { for x in finder.watch(data) {} }";
    let with_arguments = rewrite::function(quote::quote!(all), watched.parse().unwrap());
    for (expansion, message) in [
        (expand("fn train() { for x in data {} }"), "found no watched loop in `train`"),
        (expand("struct train;"), "goes on a function or method"),
        (expand(&watched.replace("for", "#[no_cut] a(); for")), "inside a watched loop"),
        (with_arguments.to_string(), "takes no arguments"),
    ] {
        assert_eq!(expansion.matches("compile_error").count(), 1, "{expansion}");
        assert!(expansion.contains(message) && expansion.contains(" train "), "{expansion}");
    }
}
