/* A stand-in libcudart.so.13. Like the real one, it links nothing of the driver and looks it all up. */
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

enum { VERSION = 13000 };

static int (*allocate)(void **, size_t);
static int (*release)(void *);

static void find_calls(void) {
  if (allocate) return;
  int (*find)(const char *, void *, int, uint64_t, int *) =
      dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2");
  find("cuGetProcAddress", &find, VERSION, 0, NULL);
  find("cuMemFree", &release, VERSION, 0, NULL);
  find("cuMemAlloc", &allocate, VERSION, 0, NULL);
}

int cudaMalloc(void **block, size_t bytes) { return find_calls(), allocate(block, bytes); }
int cudaFree(void *block) { return find_calls(), release(block); }
