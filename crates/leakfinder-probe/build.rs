//! Names the systems on which stacks can be walked, and those on which calls into C can be hooked.

fn main() {
    let is = |key, values: &[&str]| std::env::var(key).is_ok_and(|value| values.contains(&&*value));
    let is_static =
        std::env::var("CARGO_CFG_TARGET_FEATURE").is_ok_and(|all| all.contains("crt-static"));
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(has_hooks)");
    println!("cargo::rustc-check-cfg=cfg(has_stacks)");
    let has_stacks = is("CARGO_CFG_TARGET_OS", &["linux"])
        && is("CARGO_CFG_TARGET_ARCH", &["x86_64", "aarch64"])
        && is("CARGO_CFG_TARGET_POINTER_WIDTH", &["64"]);
    if has_stacks {
        println!("cargo::rustc-cfg=has_stacks");
    }
    if has_stacks && is("CARGO_CFG_TARGET_ENV", &["gnu"]) && !is_static {
        println!("cargo::rustc-cfg=has_hooks");
    }
}
