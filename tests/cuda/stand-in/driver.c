/* A stand-in libcuda.so.1: memory is real and kernels do nothing. ../README.md has its settings.
 * It is a model, and proves nothing about the real driver. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>

#include "driver.h"
#include "memory.h"

enum { COMPUTE_CAPABILITY_MAJOR = 75, MEMORY_POOLS_SUPPORTED = 115 };
enum { POOL_RELEASE_THRESHOLD = 4, POOL_RESERVED, POOL_USED = 7, POOL_USED_HIGH };
enum { POINTER_MEMORY_TYPE = 2, POINTER_DEVICE_ORDINAL = 9, ON_HOST = 1, ON_DEVICE = 2 };
enum { STREAM_BYTES = 128 << 10 };

static atomic_bool initialised;
static atomic_int retained[MAX_DEVICES];
_Thread_local handle current;

static int device_count(void) {
  uint64_t count = setting("STAND_IN_DEVICES", 1);
  return count < MAX_DEVICES ? count : MAX_DEVICES;
}

bool has_pools(void) { return setting("STAND_IN_POOLS", 1); }

#define REQUIRE_DEVICE(device)           \
  REQUIRE(initialised, NOT_INITIALIZED); \
  REQUIRE(device >= 0 && device < device_count(), INVALID_DEVICE)

/* Devices and contexts */

int cuInit(unsigned flags) {
  REQUIRE(device_count(), NO_DEVICE);
  initialised = true;
  return OK;
}

int cuDeviceGetCount(int *count) {
  REQUIRE(initialised, NOT_INITIALIZED);
  *count = device_count();
  return OK;
}

int cuDeviceGet(int *device, int ordinal) {
  REQUIRE_DEVICE(ordinal);
  *device = ordinal;
  return OK;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  REQUIRE_DEVICE(device);
  *value = attribute == MEMORY_POOLS_SUPPORTED     ? has_pools()
           : attribute == COMPUTE_CAPABILITY_MAJOR ? 9
                                                   : 0;
  return OK;
}

int cuDeviceGetName(char *name, int room, int device) {
  REQUIRE_DEVICE(device);
  snprintf(name, room, "stand-in");
  return OK;
}

int cuDeviceGetPCIBusId(char *id, int room, int device) {
  REQUIRE_DEVICE(device);
  snprintf(id, room, "%d", device);
  return OK;
}

int cuDeviceTotalMem_v2(size_t *bytes, int device) {
  UNSAFE_IN_CAPTURE();
  REQUIRE_DEVICE(device);
  *bytes = usage_of(device).capacity;
  return OK;
}

int cuDevicePrimaryCtxRetain(handle *context, int device) {
  UNSAFE_IN_CAPTURE();
  REQUIRE_DEVICE(device);
  if (retained[device]++ == 0) open_context(device);
  *context = FIRST_HANDLE + device;
  return OK;
}

int cuDevicePrimaryCtxRelease_v2(int device) {
  UNSAFE_IN_CAPTURE();
  REQUIRE_DEVICE(device);
  if (--retained[device] == 0) close_context(device);
  return OK;
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
  UNSAFE_IN_CAPTURE();
  REQUIRE_DEVICE(device);
  *flags = 0;
  *active = retained[device] > 0;
  return OK;
}

int cuCtxGetCurrent(handle *context) { return *context = current, OK; }
int cuCtxSetCurrent(handle context) { return current = context, OK; }

static _Thread_local handle below;
int cuCtxPushCurrent_v2(handle context) { return below = current, current = context, OK; }
int cuCtxPopCurrent_v2(handle *context) { return *context = current, current = below, OK; }

int cuCtxGetDevice(int *device) {
  REQUIRE(current, INVALID_CONTEXT);
  *device = current - FIRST_HANDLE;
  return OK;
}

int cuStreamCreate(handle *stream, unsigned flags) {
  REQUIRE(current, INVALID_CONTEXT);
  add_unlisted(current - FIRST_HANDLE, STREAM_BYTES);
  *stream = current;
  return OK;
}

int cuStreamDestroy_v2(handle stream) { return add_unlisted(stream - FIRST_HANDLE, -STREAM_BYTES), OK; }

/* Programs ask for a call by its plain name, and get its newest version. */
int cuGetProcAddress_v2(const char *name, void **found, int version, uint64_t flags, int *why) {
  char versioned[128];
  snprintf(versioned, sizeof versioned, "%s_v2", name);
  void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (!(*found = dlsym(driver, versioned))) *found = dlsym(driver, name);
  if (why) *why = !*found;
  return dlclose(driver), OK;
}

/* Counters */

int cuPointerGetAttribute(int *value, int attribute, uint64_t address) {
  UNSAFE_IN_CAPTURE();
  REQUIRE(attribute == POINTER_DEVICE_ORDINAL || attribute == POINTER_MEMORY_TYPE, NOT_SUPPORTED);
  int device = device_of(address);
  REQUIRE(device >= 0, INVALID_VALUE);
  bool is_on_host = device == PINNED_HOST;
  if (attribute == POINTER_MEMORY_TYPE) *value = is_on_host ? ON_HOST : ON_DEVICE;
  else *value = is_on_host ? 0 : device;
  return OK;
}

int cuMemGetInfo_v2(size_t *available, size_t *total) {
  UNSAFE_IN_CAPTURE();
  REQUIRE(current, INVALID_CONTEXT);
  struct usage usage = usage_of(current - FIRST_HANDLE);
  *available = free_bytes(usage);
  *total = usage.capacity;
  return OK;
}

uint64_t stand_in_process_bytes(int device) { return process_bytes(usage_of(device)); }

/* Pools */

int cuDeviceGetMemPool(handle *pool, int device) {
  UNSAFE_IN_CAPTURE();
  REQUIRE_DEVICE(device);
  REQUIRE(has_pools(), NOT_SUPPORTED);
  *pool = FIRST_HANDLE + device;
  return OK;
}

int cuMemPoolGetAttribute(handle pool, int attribute, uint64_t *value) {
  UNSAFE_IN_CAPTURE();
  REQUIRE(pool >= FIRST_HANDLE && pool < FIRST_HANDLE + MAX_POOLS, INVALID_VALUE);
  struct pool_usage usage = usage_of_pool(pool - FIRST_HANDLE);
  switch (attribute) {
    case POOL_RESERVED:
      return *value = usage.reserved, OK;
    case POOL_USED:
      return *value = usage.used, OK;
    case POOL_USED_HIGH:
      return *value = usage.high, OK;
    default:
      return INVALID_VALUE;
  }
}

int cuMemPoolSetAttribute(handle pool, int attribute, uint64_t *value) {
  REQUIRE(attribute == POOL_RELEASE_THRESHOLD, INVALID_VALUE);
  return set_release_threshold(pool - FIRST_HANDLE, *value), OK;
}

int cuMemPoolCreate(handle *pool, const int *properties) {
  enum { LOCATION_TYPE = 2, LOCATION_ID, LOCATED_ON_A_DEVICE = 1 };
  int made = create_pool(properties[LOCATION_TYPE] == LOCATED_ON_A_DEVICE ? properties[LOCATION_ID] : PINNED_HOST);
  REQUIRE(made >= 0, OUT_OF_MEMORY);
  return *pool = FIRST_HANDLE + made, OK;
}

int cuCtxSynchronize(void) {
  if (current) synchronise(current - FIRST_HANDLE);
  return OK;
}

int cuStreamSynchronize(handle stream) { return cuCtxSynchronize(); }

/* Kernels */

int stand_in_load_kernel(uint64_t id) {
  REQUIRE(current, INVALID_CONTEXT);
  return load_kernel(current - FIRST_HANDLE, id) ? OK : OUT_OF_MEMORY;
}

int cuModuleGetFunction(handle *function, handle module, const char *name) {
  uint64_t id = 0;
  while (*name) id = 131 * id + *name++;
  return *function = ANY_HANDLE, stand_in_load_kernel(id);
}

/* Errors */

static const struct error {
  int code;
  const char *name, *text;
} errors[] = {
    {OUT_OF_MEMORY, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
    {NO_DEVICE, "CUDA_ERROR_NO_DEVICE", "there is no CUDA device"},
    {INVALID_DEVICE, "CUDA_ERROR_INVALID_DEVICE", "no device has this ordinal"},
    {OK, "CUDA_ERROR_UNKNOWN", "the stand-in driver refused the call"},
};

static const struct error *describe(int code) {
  const struct error *error = errors;
  while (error->code != code && error->code != OK) error++;
  return error;
}

int cuGetErrorName(int code, const char **name) { return *name = describe(code)->name, OK; }
int cuGetErrorString(int code, const char **text) { return *text = describe(code)->text, OK; }

/* The rest. Rust links with BIND_NOW, so even an import that is never called must exist. */

#define CREATES(name) \
  int name(handle *made) { return *made = ANY_HANDLE, OK; }
CREATES(cuEventCreate)
CREATES(cuModuleLoad)
CREATES(cuModuleLoadData)

#define DOES_NOTHING(name) \
  int name(void) { return OK; }
DOES_NOTHING(cuCtxDestroy_v2)
DOES_NOTHING(cuEventDestroy_v2)
DOES_NOTHING(cuEventRecord)
DOES_NOTHING(cuEventSynchronize)
DOES_NOTHING(cuLaunchKernel)
DOES_NOTHING(cuModuleUnload)
DOES_NOTHING(cuStreamWaitEvent)
