/* The bytes behind the stand-in's blocks. The caller holds the lock of memory.c. */
#pragma once
#include "memory.h"

struct header {
  struct header *next_spare;
  struct chunk *chunk;
  size_t bytes;
  int device;
  enum kind kind;
  bool live;
};

/* A zeroed block that is live, or NULL. */
struct header *carve(size_t bytes);
void give_back(struct header *block);
uint64_t address_of(struct header *block);
struct header *live_block(uint64_t address);
/* The block after `block`, live or not. NULL stands for the start and for the end. */
struct header *next_block(struct header *block);
