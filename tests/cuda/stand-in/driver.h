/* What the files of the stand-in libcuda.so.1 share. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum {
  OK = 0,
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  NOT_INITIALIZED = 3,
  NO_DEVICE = 100,
  INVALID_DEVICE = 101,
  INVALID_CONTEXT = 201,
  NOT_SUPPORTED = 801,
  CAPTURE_UNSUPPORTED = 900,
  CAPTURE_INVALIDATED = 901,
};

/* The handle of a context or a created stream is its device's ordinal plus FIRST_HANDLE, and a pool's its number.
 * Smaller stream handles are CUDA's names for the current context's default streams. */
typedef uintptr_t handle;
enum { FIRST_HANDLE = 0x100, ANY_HANDLE = 0x1000 };

extern _Thread_local handle current;
bool has_pools(void);
bool breaks_capture(void);
/* Adds a block to the graph that this thread is capturing, and returns false if there is none. */
bool capture_block(uint64_t bytes);

#define REQUIRE(condition, error) \
  if (!(condition)) return error
#define UNSAFE_IN_CAPTURE() REQUIRE(!breaks_capture(), CAPTURE_UNSUPPORTED)

/* All that the process has of a device, for the stand-in NVML. */
uint64_t stand_in_process_bytes(int device);
/* Loads a kernel into the current context unless it is there, for the stand-in cuBLAS. */
int stand_in_load_kernel(uint64_t id);
