/* A stand-in cuBLAS. It computes nothing, but keeps what the real one keeps for each new shape. */
#include <pthread.h>
#include <stdlib.h>

#include "driver.h"

enum { CACHED_SHAPES = 8192, BYTES_PER_SHAPE = 360, ALLOC_FAILED = 3 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t *cache[CACHED_SHAPES];
static int cached;

static uint64_t magnitude(int size) { return 32 - __builtin_clz(size | 1); }

static int multiply(int m, int n, int k) {
  uint64_t shape = (uint64_t)m << 42 ^ (uint64_t)n << 21 ^ k;
  pthread_mutex_lock(&lock);
  int index = 0;
  while (index < cached && *cache[index] != shape) index++;
  if (index == cached && cached < CACHED_SHAPES && (cache[index] = malloc(BYTES_PER_SHAPE))) *cache[cached++] = shape;
  pthread_mutex_unlock(&lock);
  /* Shapes of like sizes share a kernel. */
  return stand_in_load_kernel(magnitude(m) << 8 | magnitude(n)) == OUT_OF_MEMORY ? ALLOC_FAILED : OK;
}

/* The arguments after the shape are not read. */
#define MULTIPLIES(name) \
  int name(handle library, int transposes_a, int transposes_b, int m, int n, int k) { return multiply(m, n, k); }
MULTIPLIES(cublasDgemmStridedBatched)
MULTIPLIES(cublasGemmStridedBatchedEx)
MULTIPLIES(cublasSgemmStridedBatched)

int cublasCreate_v2(handle *library) { return *library = ANY_HANDLE, OK; }
int cublasDestroy_v2(handle library) { return OK; }
int cublasSetStream_v2(handle library, handle stream) { return OK; }
