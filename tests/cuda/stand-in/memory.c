/* What the stand-in charges a device for. ../README.md gives the source of each behaviour. */
#include "memory.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "storage.h"

#define DEFAULT_CAPACITY (8ull << 30)

/* A small device has chunks and a context of 1/SCALE of its capacity, so that tests can fill it quickly. */
enum { CHUNK_BYTES = 32 << 20, CONTEXT_BYTES = 256 << 20, SCALE = 32 };
enum { KERNEL_BYTES = 128 << 10, MAX_KERNELS = 4096, MAX_CHUNKS = 1 << 14 };

/* A pool takes memory in chunks, and a block lies within one. */
struct chunk {
  int pool;
  uint64_t bytes, used;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct usage devices[PINNED_HOST + 1];
static struct {
  int device;
  uint64_t threshold;
  struct pool_usage usage;
} pools[MAX_POOLS];
static int pool_count = MAX_DEVICES;
static struct chunk chunks[MAX_CHUNKS]; /* an unused one has no bytes */
static int chunk_count;
static uint64_t loaded[MAX_DEVICES][MAX_KERNELS];

/* Holds the lock until the function returns. */
static void unlock(int *unused) { pthread_mutex_unlock(&lock); }
#define LOCKED() __attribute__((cleanup(unlock))) int held = pthread_mutex_lock(&lock)

uint64_t setting(const char *name, uint64_t fallback) {
  const char *value = getenv(name);
  return value ? strtoull(value, NULL, 10) : fallback;
}

__attribute__((constructor)) static void set_up(void) {
  for (int device = 0; device < MAX_DEVICES; device++) {
    devices[device].capacity = setting("STAND_IN_MEMORY", DEFAULT_CAPACITY);
    pools[device].device = device;
  }
  devices[PINNED_HOST].capacity = DEFAULT_CAPACITY;
}

static uint64_t in_pages(uint64_t bytes) { return (bytes + PAGE - 1) / PAGE * PAGE; }

static uint64_t scaled(int device, uint64_t most) {
  uint64_t bytes = in_pages(devices[device].capacity / SCALE);
  return bytes < most ? bytes : most;
}

struct usage usage_of(int device) {
  LOCKED();
  return devices[device];
}

uint64_t process_bytes(struct usage usage) {
  return usage.large + in_pages(usage.small) + usage.reserved + usage.graphs_reserved + usage.unlisted +
         in_pages(usage.kernels);
}

uint64_t free_bytes(struct usage usage) {
  uint64_t taken = process_bytes(usage) + usage.others;
  return taken < usage.capacity ? usage.capacity - taken : 0;
}

static void release_empty_chunks(int device, bool keeps_threshold) {
  for (struct chunk *chunk = chunks; chunk < chunks + chunk_count; chunk++) {
    struct pool_usage *pool = &pools[chunk->pool].usage;
    bool is_kept = keeps_threshold && pool->reserved <= pools[chunk->pool].threshold;
    if (chunk->used || pools[chunk->pool].device != device || is_kept) continue;
    pool->reserved -= chunk->bytes;
    devices[device].reserved -= chunk->bytes;
    chunk->bytes = 0;
  }
}

/* The driver takes empty chunks back from the pools before it lets a request fail. */
static bool has_room(int device, uint64_t bytes) {
  if (bytes > free_bytes(devices[device])) release_empty_chunks(device, false);
  return bytes <= free_bytes(devices[device]);
}

static struct chunk *chunk_for(int pool, size_t bytes) {
  for (struct chunk *chunk = chunks; chunk < chunks + chunk_count; chunk++)
    if (chunk->pool == pool && chunk->bytes - chunk->used >= bytes) return chunk;
  int device = pools[pool].device;
  uint64_t usual = scaled(device, CHUNK_BYTES), size = bytes > usual ? in_pages(bytes) : usual;
  if (!has_room(device, size)) return NULL;
  struct chunk *chunk = chunks;
  while (chunk < chunks + chunk_count && chunk->bytes) chunk++;
  if (chunk == chunks + MAX_CHUNKS) return NULL;
  if (chunk == chunks + chunk_count) chunk_count++;
  *chunk = (struct chunk){.pool = pool, .bytes = size};
  pools[pool].usage.reserved += size;
  devices[device].reserved += size;
  return chunk;
}

/* Counts a block in, or with a `sign` of -1 out. */
static void count(struct header *block, int sign) {
  struct usage *usage = &devices[block->device];
  uint64_t bytes = sign * block->bytes;
  usage->live += bytes;
  if (usage->live > usage->high) usage->high = usage->live;
  if (block->chunk) {
    struct pool_usage *pool = &pools[block->chunk->pool].usage;
    block->chunk->used += bytes;
    pool->used += bytes;
    if (pool->used > pool->high) pool->high = pool->used;
  } else if (block->kind == PLAIN || block->kind == PHYSICAL) {
    if (block->bytes > PAGE / 2) usage->large += sign * in_pages(block->bytes);
    else usage->small += bytes;
  }
}

uint64_t take_block(int source, size_t bytes, enum kind kind) {
  LOCKED();
  int device = kind == POOLED ? pools[source].device : source;
  struct chunk *chunk = kind == POOLED ? chunk_for(source, bytes) : NULL;
  uint64_t small = devices[device].small;
  uint64_t pages = bytes > PAGE / 2 ? in_pages(bytes) : in_pages(small + bytes) - in_pages(small);
  bool fits = kind == POOLED ? chunk != NULL : kind == MANAGED || kind == CAPTURED || has_room(device, pages);
  struct header *block = fits ? carve(bytes) : NULL;
  if (!block) return 0;
  block->device = device, block->kind = kind, block->chunk = chunk;
  count(block, 1);
  return address_of(block);
}

void release_block(uint64_t address) {
  if (!address) return;
  LOCKED();
  struct header *block = live_block(address);
  if (!block) {
    fputs("stand-in driver: asked to free a block that is not live\n", stderr);
    abort();
  }
  count(block, -1);
  give_back(block);
}

int device_of(uint64_t address) {
  LOCKED();
  struct header *block = live_block(address);
  return block ? block->device : -1;
}

int create_pool(int device) {
  LOCKED();
  if (pool_count == MAX_POOLS) return -1;
  pools[pool_count].device = device;
  return pool_count++;
}

struct pool_usage usage_of_pool(int pool) {
  LOCKED();
  return pools[pool].usage;
}

void set_release_threshold(int pool, uint64_t bytes) {
  LOCKED();
  pools[pool].threshold = bytes;
}

void synchronise(int device) {
  LOCKED();
  release_empty_chunks(device, true);
}

void add_unlisted(int device, int64_t bytes) {
  LOCKED();
  devices[device].unlisted += bytes;
}

void open_context(int device) { add_unlisted(device, scaled(device, CONTEXT_BYTES)); }

void close_context(int device) {
  LOCKED();
  for (struct header *block = next_block(NULL); block; block = next_block(block)) {
    if (!block->live || block->device != device || (block->kind != PLAIN && block->kind != MANAGED)) continue;
    count(block, -1);
    give_back(block);
  }
  devices[device].unlisted = devices[device].kernels = 0;
}

bool load_kernel(int device, uint64_t id) {
  LOCKED();
  uint64_t bytes = devices[device].kernels, known = bytes / KERNEL_BYTES;
  for (uint64_t index = 0; index < known; index++)
    if (loaded[device][index] == id) return true;
  if (known == MAX_KERNELS || !has_room(device, in_pages(bytes + KERNEL_BYTES) - in_pages(bytes))) return false;
  loaded[device][known] = id;
  devices[device].kernels += KERNEL_BYTES;
  return true;
}

bool map_graph(int device, uint64_t bytes) {
  LOCKED();
  struct usage *usage = &devices[device];
  uint64_t needed = usage->graphs + in_pages(bytes);
  if (needed > usage->graphs_reserved) {
    if (!has_room(device, needed - usage->graphs_reserved)) return false;
    usage->graphs_reserved = needed;
  }
  usage->graphs = needed;
  return true;
}

void unmap_graph(int device, uint64_t bytes) {
  LOCKED();
  devices[device].graphs -= in_pages(bytes);
}

uint64_t stand_in_live_bytes(int device) { return usage_of(device).live; }

uint64_t stand_in_highest_bytes(int device) { return usage_of(device).high; }

void stand_in_set_others(int device, uint64_t bytes) {
  LOCKED();
  devices[device].others = bytes;
}
