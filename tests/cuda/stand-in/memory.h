/* The stand-in's devices and the memory on them. ../README.md gives the source of each behaviour. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Pinned memory is kept as if it were one more device. Pool N is device N's own, up to MAX_DEVICES. */
enum { MAX_DEVICES = 8, PINNED_HOST = MAX_DEVICES, MAX_POOLS = 64, PAGE = 2 << 20 };

enum kind {
  PLAIN,    /* from cuMemAlloc, in whole pages if it is large */
  MANAGED,  /* it takes nothing of the device, since no kernel touches it */
  PHYSICAL, /* from cuMemCreate */
  POOLED,
  CAPTURED, /* an address in a graph, which takes memory only when it is launched */
};

/* One device's figures, in bytes. */
struct usage {
  uint64_t capacity;
  uint64_t live, high;     /* what was asked for, and the most that this has been */
  uint64_t large, small;   /* taken by the blocks outside pools that have pages of their own, and by the rest */
  uint64_t reserved;       /* taken by its pools */
  uint64_t graphs, graphs_reserved;
  uint64_t unlisted;       /* taken for the context and streams, with no call that allocates */
  uint64_t kernels;        /* the code that has been loaded */
  uint64_t others;         /* held by other processes */
};

struct pool_usage {
  uint64_t used, high, reserved;
};

/* The number in an environment variable, or `fallback` if it is not set. */
uint64_t setting(const char *name, uint64_t fallback);

struct usage usage_of(int device);
uint64_t process_bytes(struct usage usage);
uint64_t free_bytes(struct usage usage);

/* The address of a zeroed block, or 0 if the device is full. `source` is a pool for POOLED, and else a device. */
uint64_t take_block(int source, size_t bytes, enum kind kind);
void release_block(uint64_t address);
/* The device of a live block, or -1. */
int device_of(uint64_t address);

/* A new pool, or -1. */
int create_pool(int device);
struct pool_usage usage_of_pool(int pool);
void set_release_threshold(int pool, uint64_t bytes);
/* Has each pool of a device give back its empty chunks, as far as it holds more than its threshold. */
void synchronise(int device);

void add_unlisted(int device, int64_t bytes);
void open_context(int device);
void close_context(int device);
/* These return false if the device is full. */
bool load_kernel(int device, uint64_t id);
bool map_graph(int device, uint64_t bytes);
void unmap_graph(int device, uint64_t bytes);

/* For tests, which find these with dlsym. */
uint64_t stand_in_live_bytes(int device);
uint64_t stand_in_highest_bytes(int device);
void stand_in_set_others(int device, uint64_t bytes);
