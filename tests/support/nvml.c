/* Just enough of libnvidia-ml.so.1 to drive the real pynvml binding on a machine with no GPU.
   $FAKE_NVML names a file with a line for each GPU: bus, MIG on, pid of a process or 0, MiB used, percent. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct { unsigned bus, mig, pid, used, percent; } Gpu;
typedef struct { unsigned pid; unsigned long long used; unsigned instance, compute; } Process;
typedef struct { char legacy[16]; unsigned domain, bus, device, id, subsystem; char bus_id[32]; } Pci;

static Gpu gpus[16];
static unsigned count;
enum { OK = 0, NOT_FOUND = 6, TOO_SMALL = 7, NO_DRIVER = 9 };

static int load(void) {
    FILE *file = getenv("FAKE_NVML") ? fopen(getenv("FAKE_NVML"), "r") : NULL;
    if (!file) return NO_DRIVER;
    for (count = 0; count < 16; count++) {
        Gpu *g = &gpus[count];
        if (fscanf(file, "%u %u %u %u %u", &g->bus, &g->mig, &g->pid, &g->used, &g->percent) != 5) break;
    }
    fclose(file);
    return OK;
}

int nvmlInitWithFlags(unsigned flags) { return load(); }
int nvmlDeviceGetCount_v2(unsigned *n) { *n = count; return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned i, Gpu **g) { *g = &gpus[i]; return OK; }
int nvmlDeviceGetUUID(Gpu *g, char *s, unsigned n) { snprintf(s, n, "GPU-fake-%u", g->bus); return OK; }
int nvmlDeviceGetName(Gpu *g, char *s, unsigned n) { snprintf(s, n, "Fake H100"); return OK; }
int nvmlDeviceGetPciInfo_v3(Gpu *g, Pci *p) { sprintf(p->bus_id, "00000000:%02X:00.0", g->bus); return OK; }
int nvmlDeviceGetMigMode(Gpu *g, unsigned *now, unsigned *next) { *now = *next = g->mig; return OK; }
int nvmlDeviceGetUtilizationRates(Gpu *g, unsigned *r) { r[0] = g->percent; r[1] = 0; return OK; }
int nvmlDeviceGetGraphicsRunningProcesses_v3(Gpu *g, unsigned *n, Process *p) { *n = 0; return OK; }

int nvmlDeviceGetHandleByUUID(const char *uuid, Gpu **g) {
    load();
    for (unsigned i = 0; i < count; i++)
        if (gpus[i].bus == (unsigned)atoi(uuid + strlen("GPU-fake-"))) { *g = &gpus[i]; return OK; }
    return NOT_FOUND;
}

int nvmlDeviceGetMemoryInfo(Gpu *g, unsigned long long *m) {
    m[0] = 80ULL << 30; m[2] = (unsigned long long)g->used << 20; m[1] = m[0] - m[2];
    return OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Gpu *g, unsigned *n, Process *p) {
    *n = g->pid != 0;
    if (!g->pid) return OK;
    if (!p) return TOO_SMALL;
    p->pid = g->pid; p->used = (unsigned long long)g->used << 20;
    return OK;
}
