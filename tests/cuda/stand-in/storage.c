/* Device memory is a mapped temporary file, so that it shows neither in malloc's counters nor in
 * anonymous resident memory, just as a real card's does not. */
#include "storage.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define ARENA_BYTES (1ull << 37)

/* The room for a header before each block. It gives addresses the real driver's alignment. */
enum { HEADER_BYTES = 256 };

static struct header *spare[64]; /* freed blocks, by size class */
static char *arena, *top;

__attribute__((constructor)) static void map_arena(void) {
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

struct header *carve(size_t bytes) {
  int bits = size_class(bytes);
  struct header *block = spare[bits];
  if (block) {
    spare[bits] = block->next_spare;
    /* Kernels write nothing, so stale bytes would be read as their results. */
    memset(block, 0, HEADER_BYTES + bytes);
  } else {
    if ((1ull << bits) > ARENA_BYTES - (top - arena)) return NULL;
    block = (struct header *)top;
    top += 1ull << bits;
  }
  *block = (struct header){.bytes = bytes, .live = true};
  return block;
}

void give_back(struct header *block) {
  int bits = size_class(block->bytes);
  block->live = false;
  block->next_spare = spare[bits];
  spare[bits] = block;
}

uint64_t address_of(struct header *block) { return (uint64_t)block + HEADER_BYTES; }

struct header *live_block(uint64_t address) {
  char *start = (char *)address;
  if (start < arena + HEADER_BYTES || start >= top) return NULL;
  struct header *block = (struct header *)(start - HEADER_BYTES);
  return block->live ? block : NULL;
}

struct header *next_block(struct header *block) {
  char *next = block ? (char *)block + (1ull << size_class(block->bytes)) : arena;
  return next < top ? (struct header *)next : NULL;
}
