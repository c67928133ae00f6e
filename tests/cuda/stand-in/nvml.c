/* A stand-in libnvidia-ml.so.1, which knows this process and one other. */
#include <stdlib.h>
#include <unistd.h>

#include "driver.h"
#include "memory.h"

struct process {
  unsigned pid;
  uint64_t bytes;
  unsigned instances[2];
};

int nvmlInit_v2(void) { return OK; }

int nvmlDeviceGetHandleByPciBusId_v2(const char *id, handle *device) {
  return *device = FIRST_HANDLE + atoi(id), OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(handle device, unsigned *count, struct process *all) {
  int ordinal = device - FIRST_HANDLE;
  /* In a container, the list has the host's process ids. */
  unsigned own = getpid() + setting("STAND_IN_CONTAINER", 0);
  all[0] = (struct process){.pid = own + 1, .bytes = usage_of(ordinal).others};
  all[1] = (struct process){.pid = own, .bytes = stand_in_process_bytes(ordinal)};
  return *count = 2, OK;
}
