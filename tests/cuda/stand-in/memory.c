/* Device memory is a mapped temporary file, so that it shows neither in malloc's counters nor in
 * anonymous resident memory, just as a real card's does not. */
#include "memory.h"

#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define ARENA_BYTES (1ull << 37)
#define DEFAULT_CAPACITY (8ull << 30)

/* The room for a header before each block. It gives addresses the real driver's alignment. */
enum { HEADER_BYTES = 256 };

struct header {
  struct header *next_spare;
  size_t bytes;
  int device;
  bool pooled, live;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct usage devices[PINNED_HOST + 1];
static struct header *spare[64]; /* freed blocks, by size class */
static char *arena, *top;

uint64_t setting(const char *name, uint64_t fallback) {
  const char *value = getenv(name);
  return value ? strtoull(value, NULL, 10) : fallback;
}

__attribute__((constructor)) static void set_up(void) {
  for (int device = 0; device < MAX_DEVICES; device++)
    devices[device].capacity = setting("STAND_IN_MEMORY", DEFAULT_CAPACITY);
  devices[PINNED_HOST].capacity = DEFAULT_CAPACITY;

  /* Not /tmp, which is often a tmpfs: its pages would count as shared memory. */
  char path[PATH_MAX] = "/var/tmp/cuda-stand-in-XXXXXX";
  int file = mkstemp(path);
  if (file < 0 || unlink(path) || ftruncate(file, ARENA_BYTES) ||
      (arena = mmap(NULL, ARENA_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, file,
                    0)) == MAP_FAILED) {
    perror("stand-in driver: cannot map a file in /var/tmp");
    abort();
  }
  close(file);
  top = arena;
}

static int size_class(size_t bytes) {
  int bits = 0;
  while ((1ull << bits) < bytes + HEADER_BYTES) bits++;
  return bits;
}

static struct header *carve(size_t bytes) {
  int bits = size_class(bytes);
  struct header *block = spare[bits];
  if (block) {
    spare[bits] = block->next_spare;
    /* Kernels write nothing, so stale bytes would be read as their results. */
    return memset(block, 0, HEADER_BYTES + bytes);
  }
  if ((1ull << bits) > ARENA_BYTES - (top - arena)) return NULL;
  block = (struct header *)top;
  top += 1ull << bits;
  return block;
}

static struct header *live_block(uint64_t address) {
  char *start = (char *)address;
  if (start < arena + HEADER_BYTES || start >= top) return NULL;
  struct header *block = (struct header *)(start - HEADER_BYTES);
  return block->live ? block : NULL;
}

struct usage usage_of(int device) {
  pthread_mutex_lock(&lock);
  struct usage usage = devices[device];
  pthread_mutex_unlock(&lock);
  return usage;
}

uint64_t free_bytes(struct usage usage) {
  uint64_t taken = usage.plain + usage.pooled + usage.unlisted + usage.others;
  return taken < usage.capacity ? usage.capacity - taken : 0;
}

uint64_t take_block(int device, size_t bytes, bool pooled) {
  pthread_mutex_lock(&lock);
  struct usage *usage = &devices[device];
  struct header *block = bytes <= free_bytes(*usage) ? carve(bytes) : NULL;
  if (block) {
    *block = (struct header){.bytes = bytes, .device = device, .pooled = pooled, .live = true};
    *(pooled ? &usage->pooled : &usage->plain) += bytes;
    if (usage->pooled > usage->pool_high) usage->pool_high = usage->pooled;
    if (usage->plain + usage->pooled > usage->high) usage->high = usage->plain + usage->pooled;
  }
  pthread_mutex_unlock(&lock);
  return block ? (uint64_t)block + HEADER_BYTES : 0;
}

void release_block(uint64_t address) {
  if (!address) return;
  pthread_mutex_lock(&lock);
  struct header *block = live_block(address);
  if (!block) {
    fputs("stand-in driver: asked to free a block that is not live\n", stderr);
    abort();
  }
  struct usage *usage = &devices[block->device];
  *(block->pooled ? &usage->pooled : &usage->plain) -= block->bytes;
  int bits = size_class(block->bytes);
  block->live = false;
  block->next_spare = spare[bits];
  spare[bits] = block;
  pthread_mutex_unlock(&lock);
}

void add_unlisted(int device, int64_t bytes) {
  pthread_mutex_lock(&lock);
  devices[device].unlisted += bytes;
  pthread_mutex_unlock(&lock);
}

int device_of(uint64_t address) {
  pthread_mutex_lock(&lock);
  struct header *block = live_block(address);
  int device = block ? block->device : -1;
  pthread_mutex_unlock(&lock);
  return device;
}

uint64_t stand_in_live_bytes(int device) {
  struct usage usage = usage_of(device);
  return usage.plain + usage.pooled;
}

uint64_t stand_in_highest_bytes(int device) { return usage_of(device).high; }

void stand_in_set_others(int device, uint64_t bytes) {
  pthread_mutex_lock(&lock);
  devices[device].others = bytes;
  pthread_mutex_unlock(&lock);
}
