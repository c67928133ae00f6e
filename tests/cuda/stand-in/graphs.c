/* The stand-in driver's graphs. There is one capture at a time, and it records only allocations. */
#include <stdatomic.h>
#include <stdlib.h>

#include "driver.h"
#include "memory.h"

struct graph {
  int device;
  uint64_t bytes;
  bool is_mapped;
};

enum { CAPTURE_GLOBAL, CAPTURE_THREAD_LOCAL, CAPTURE_RELAXED };
static atomic_bool global_capture, invalidated;
static _Thread_local bool own_capture;
static _Thread_local struct graph *captured;
static _Thread_local int capture_mode = CAPTURE_GLOBAL;

/* The real driver does not list its unsafe calls, so here every question about memory is one. */
bool breaks_capture(void) {
  bool breaks = capture_mode != CAPTURE_RELAXED &&
                (own_capture || (global_capture && capture_mode == CAPTURE_GLOBAL));
  if (breaks) invalidated = true;
  return breaks;
}

int cuStreamBeginCapture_v2(handle stream, int mode) {
  captured = calloc(1, sizeof *captured);
  REQUIRE(captured, OUT_OF_MEMORY);
  captured->device = stream - FIRST_HANDLE;
  invalidated = false;
  global_capture = mode == CAPTURE_GLOBAL;
  own_capture = mode != CAPTURE_RELAXED;
  return OK;
}

int cuStreamEndCapture(handle stream, struct graph **graph) {
  global_capture = own_capture = false;
  *graph = captured;
  captured = NULL;
  return invalidated ? CAPTURE_INVALIDATED : OK;
}

int cuThreadExchangeStreamCaptureMode(int *mode) {
  int earlier = capture_mode;
  capture_mode = *mode;
  *mode = earlier;
  return OK;
}

int cuStreamIsCapturing(handle stream, int *status) { return *status = captured != NULL, OK; }

bool capture_block(uint64_t bytes) {
  if (captured) captured->bytes += bytes;
  return captured;
}

int cuGraphInstantiateWithFlags(struct graph **made, struct graph *graph, uint64_t flags) {
  REQUIRE((*made = malloc(sizeof *graph)), OUT_OF_MEMORY);
  return **made = *graph, OK;
}

int cuGraphLaunch(struct graph *graph, handle stream) {
  graph->is_mapped = graph->is_mapped || map_graph(graph->device, graph->bytes);
  return graph->is_mapped ? OK : OUT_OF_MEMORY;
}

int cuGraphDestroy(struct graph *graph) { return free(graph), OK; }

int cuGraphExecDestroy(struct graph *graph) {
  if (graph->is_mapped) unmap_graph(graph->device, graph->bytes);
  return free(graph), OK;
}

int cuDeviceGetGraphMemAttribute(int device, int attribute, uint64_t *value) {
  enum { USED = 0, RESERVED = 2 };
  UNSAFE_IN_CAPTURE();
  REQUIRE(attribute == USED || attribute == RESERVED, INVALID_VALUE);
  struct usage usage = usage_of(device);
  return *value = attribute == USED ? usage.graphs : usage.graphs_reserved, OK;
}
