/* A stand-in libnvidia-ml.so.1, which knows this process and one other. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"
#include "memory.h"

int nvmlInit_v2(void) { return OK; }

int nvmlDeviceGetHandleByPciBusId_v2(const char *id, handle *device) {
  return *device = FIRST_HANDLE + atoi(id), OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(handle device, unsigned *count, uint64_t *all) {
  int ordinal = device - FIRST_HANDLE;
  /* In a container, the list has the host's process ids. */
  unsigned own = getpid() + setting("STAND_IN_CONTAINER", 0);
  /* An entry has an id, bytes and two instances. Early drivers of release 535 write a fourth word. */
  size_t words = setting("STAND_IN_NVML_535", 0) ? 4 : 3;
  uint64_t entries[2][4] = {{own + 1, usage_of(ordinal).others}, {own, stand_in_process_bytes(ordinal)}};
  memcpy(all, entries[0], words * sizeof *all);
  memcpy(all + words, entries[1], words * sizeof *all);
  return *count = 2, OK;
}
