/* The stand-in's devices and the memory on them. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Pinned memory is kept as if it were one more device. */
enum { MAX_DEVICES = 8, PINNED_HOST = MAX_DEVICES };

/* One device's figures, in bytes. */
struct usage {
  uint64_t capacity;
  uint64_t plain;     /* live, from cuMemAlloc */
  uint64_t pooled;    /* live, from cuMemAllocAsync */
  uint64_t pool_high; /* the most that `pooled` has been */
  uint64_t high;      /* the most that `plain` and `pooled` have been together */
  uint64_t unlisted;  /* taken for streams, with no call that allocates */
  uint64_t others;    /* held by other processes */
};

/* The number in an environment variable, or `fallback` if it is not set. */
uint64_t setting(const char *name, uint64_t fallback);

struct usage usage_of(int device);
uint64_t free_bytes(struct usage usage);

/* The address of a zeroed block, or 0 if the device is full. */
uint64_t take_block(int device, size_t bytes, bool pooled);
void release_block(uint64_t address);
void add_unlisted(int device, int64_t bytes);

/* The device of a live block, or -1. */
int device_of(uint64_t address);

/* For tests, which find these with dlsym. */
uint64_t stand_in_live_bytes(int device);
uint64_t stand_in_highest_bytes(int device);
void stand_in_set_others(int device, uint64_t bytes);
