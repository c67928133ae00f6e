//! C++ under a preloaded allocator that has its own `new`, as jemalloc and mimalloc do.
#![allow(unsafe_code, reason = "it loads and calls a library")]

use std::ffi::CString;
use std::path::{Path, PathBuf};
use std::process::Command;

use leakfinder::{LeakFinder, Verdict, checkpoint};

use crate::support::{assert_blamed, assert_near, assert_verdict, stderr_of};

/// It has a list of free blocks for each power of two. Before a block lie its start and that power.
const ALLOCATOR: &str = r#"#include <cstring>
#include <mutex>
static char heap[1 << 30], *top = heap, *spare[64];
static std::mutex lock;
static void *take(size_t size, size_t align) {
  if (size > sizeof heap / 4) return nullptr;
  std::lock_guard<std::mutex> locked(lock);
  size_t power = 64 - __builtin_clzl(size + align + 16);
  char *start = spare[power];
  if (start) spare[power] = *(char **)start; else start = top, top += 1ul << power;
  size_t *block = (size_t *)((size_t)(start + 15 + align) / align * align);
  return block[-2] = (size_t)start, block[-1] = power, block;
}
static void give(void *block) {
  if (!block) return;
  std::lock_guard<std::mutex> locked(lock);
  size_t start = ((size_t *)block)[-2], power = ((size_t *)block)[-1];
  *(char **)start = spare[power], spare[power] = (char *)start;
}
extern "C" {
void *malloc(size_t size) { return take(size, 16); }
void *calloc(size_t count, size_t size) { return memset(take(count * size, 16), 0, count * size); }
int posix_memalign(void **block, size_t align, size_t size) { return *block = take(size, align), 0; }
void *realloc(void *old, size_t size) { void *block = take(size, 16); if (old) memmove(block, old, size); return give(old), block; }
void free(void *block) { give(block); }
}
void *operator new(size_t size) { void *block = take(size, 16); return block ? block : throw std::bad_alloc(); }
void operator delete(void *block, size_t) noexcept { give(block); }"#;

const CODEC: &str = r#"#include <cstdlib>
#include <new>
struct frame { char pixels[8192]; };
extern "C" void decode(bool frees) {
  try { (void)operator new(~0ul >> 2); } catch (std::bad_alloc &) {}
  frame *made = new frame;
  void *text = malloc(4096);
  if (frees) { delete made; free(text); }
}"#;

fn build(folder: &Path, name: &str, source: &str) -> PathBuf {
    std::fs::write(folder.join("source.cc"), format!("#include <stddef.h>\n{source}")).unwrap();
    let arguments = ["-shared", "-fPIC", "-Wl,-z,lazy", "source.cc", "-o", name];
    assert!(Command::new("c++").args(arguments).current_dir(folder).status().unwrap().success());
    folder.join(name)
}

#[test]
fn what_new_and_a_lazily_bound_malloc_lose_has_its_line() {
    let folder = tempfile::tempdir().unwrap();
    let allocator = build(folder.path(), "liballocator.so", ALLOCATOR);
    stderr_of(&[("LD_PRELOAD", allocator.to_str().unwrap())], || {
        let codec =
            CString::new(build(folder.path(), "libcodec.so", CODEC).to_str().unwrap()).unwrap();
        // SAFETY: the names are C strings, the library is never closed, and `CODEC` has this signature.
        let decode: extern "C" fn(bool) = unsafe {
            std::mem::transmute(libc::dlsym(
                libc::dlopen(codec.as_ptr(), libc::RTLD_LAZY),
                c"decode".as_ptr(),
            ))
        };
        std::fs::remove_dir_all(folder.path()).unwrap();
        let run = |frees| {
            let finder = LeakFinder::new();
            for _ in finder.watch(0..200) {
                decode(frees);
                checkpoint!("decode");
            }
            finder.finish()
        };
        assert_verdict(&run(true), Verdict::NoLeak);
        let report = run(false);
        assert_blamed(&report, &["decode(frees)"]);
        assert_near(report.leaks()[0].bytes_per_iteration, 8192 + 4096, 2);
    });
}
