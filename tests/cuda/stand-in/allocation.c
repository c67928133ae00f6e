/* The stand-in driver's calls that allocate, free and copy. */
#include <string.h>

#include "driver.h"
#include "memory.h"

enum { ROW_ALIGNMENT = 512 };

static int allocate(uint64_t *address, size_t bytes, handle source, enum kind kind) {
  REQUIRE(source, INVALID_CONTEXT);
  *address = bytes ? take_block(source - FIRST_HANDLE, bytes, kind) : 0;
  return bytes && !*address ? OUT_OF_MEMORY : OK;
}

int cuMemAllocAsync(uint64_t *address, size_t bytes, handle stream) {
  REQUIRE(has_pools(), NOT_SUPPORTED);
  return allocate(address, bytes, stream >= FIRST_HANDLE ? stream : current, capture_block(bytes) ? CAPTURED : POOLED);
}

int cuMemAlloc_v2(uint64_t *address, size_t bytes) {
  UNSAFE_IN_CAPTURE();
  REQUIRE(bytes, INVALID_VALUE);
  return allocate(address, bytes, current, PLAIN);
}

int cuMemAllocManaged(uint64_t *address, size_t bytes, unsigned flags) {
  return allocate(address, bytes, current, MANAGED);
}

int cuMemAllocPitch_v2(uint64_t *address, size_t *pitch, size_t width, size_t height, unsigned element) {
  *pitch = (width + ROW_ALIGNMENT - 1) / ROW_ALIGNMENT * ROW_ALIGNMENT;
  return allocate(address, *pitch * height, current, PLAIN);
}

int cuMemAllocFromPoolAsync(uint64_t *address, size_t bytes, handle pool, handle stream) {
  return allocate(address, bytes, pool, POOLED);
}

int cuMemAllocHost_v2(uint64_t *address, size_t bytes) {
  return allocate(address, bytes, FIRST_HANDLE + PINNED_HOST, PLAIN);
}

int cuMemHostAlloc(uint64_t *address, size_t bytes, unsigned flags) {
  return allocate(address, bytes, FIRST_HANDLE + PINNED_HOST, PLAIN);
}

int cuMemHostRegister_v2(void *start, size_t bytes, unsigned flags) { return OK; }
int cuMemHostUnregister(void *start) { return OK; }

int cuMemFreeHost(uint64_t address) { return release_block(address), OK; }
int cuMemFreeAsync(uint64_t address, handle stream) { return release_block(address), OK; }
int cuMemFree_v2(uint64_t address) { return release_block(address), OK; }

int cuMemsetD8Async(void *to, unsigned char value, size_t bytes, handle stream) {
  return memset(to, value, bytes), OK;
}

#define COPY(name) \
  int name(void *to, const void *from, size_t bytes, handle stream) { return memmove(to, from, bytes), OK; }
COPY(cuMemcpyHtoDAsync_v2)
COPY(cuMemcpyDtoHAsync_v2)
COPY(cuMemcpyDtoDAsync_v2)

int cuMemcpyPeerAsync(void *to, handle to_context, const void *from, handle from_context,
                      size_t bytes, handle stream) {
  return memmove(to, from, bytes), OK;
}

/* Virtual memory. A reserved range is a block of the host, which holds nothing but
 * the handle that is mapped there. A handle is the address of a device's block, which begins
 * with the number of its users. */

int cuMemCreate(uint64_t *physical, size_t bytes, const int *properties, uint64_t flags) {
  enum { LOCATION_ID = 3 };
  int status = allocate(physical, bytes, FIRST_HANDLE + properties[LOCATION_ID], PHYSICAL);
  if (status == OK) *(int *)*physical = 1;
  return status;
}

static int release(uint64_t physical) {
  if (--*(int *)physical == 0) release_block(physical);
  return OK;
}

int cuMemRelease(uint64_t physical) { return release(physical); }

int cuMemAddressReserve(uint64_t *start, size_t bytes, size_t alignment, uint64_t hint, uint64_t flags) {
  return allocate(start, bytes, FIRST_HANDLE + PINNED_HOST, PLAIN);
}

int cuMemAddressFree(uint64_t start, size_t bytes) { return release_block(start), OK; }

int cuMemMap(uint64_t start, size_t bytes, size_t offset, uint64_t physical, uint64_t flags) {
  ++*(int *)physical;
  return *(uint64_t *)start = physical, OK;
}

int cuMemRetainAllocationHandle(uint64_t *physical, uint64_t start) {
  *physical = *(uint64_t *)start;
  return ++*(int *)*physical, OK;
}

int cuMemUnmap(uint64_t start, size_t bytes) { return release(*(uint64_t *)start); }
