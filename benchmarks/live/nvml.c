/* A stand-in for libnvidia-ml.so.1. Its GPUs are records in the file that STAND_IN_NVML names,
 * so that they outlive a process, as real ones do. stand_in.py has the same layout. */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { OK = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, DRIVER_NOT_LOADED = 9 };
enum { MIN_MW = 100000, DEFAULT_MW = 400000 };

typedef struct {
    char uuid[32];
    uint64_t energy_mj; /* 0 on a chip without the counter. */
    uint32_t limit_mw, power_mw, sets;
    uint32_t fault, set_fault; /* The code that every call, or only the setter, returns. */
    uint32_t minor_shift; /* How far its /dev/nvidiaN is from its index. */
} Gpu;

static Gpu *gpus;
static unsigned count;

int nvmlInitWithFlags(unsigned flags) {
    const char *path = getenv("STAND_IN_NVML");
    int file = path ? open(path, O_RDWR) : -1;
    if (file < 0) return DRIVER_NOT_LOADED;
    count = lseek(file, 0, SEEK_END) / sizeof(Gpu);
    gpus = mmap(NULL, count * sizeof(Gpu), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    return gpus == MAP_FAILED ? DRIVER_NOT_LOADED : OK;
}

const char *nvmlErrorString(int code) { return "the stand-in's error"; }

int nvmlDeviceGetCount_v2(unsigned *out) { return *out = count, OK; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Gpu **out) {
    return index < count ? (*out = &gpus[index], OK) : INVALID_ARGUMENT;
}

int nvmlDeviceGetUUID(Gpu *gpu, char *out, unsigned size) {
    return snprintf(out, size, "%s", gpu->uuid), gpu->fault;
}

#define READING(name, value) \
    int nvmlDeviceGet##name(Gpu *gpu, unsigned *out) { return *out = value, gpu->fault; }
READING(MinorNumber, (gpu - gpus + gpu->minor_shift) % count)
READING(PowerUsage, gpu->power_mw)
READING(PowerManagementLimit, gpu->limit_mw)
READING(EnforcedPowerLimit, gpu->limit_mw)
READING(PowerManagementDefaultLimit, DEFAULT_MW)

int nvmlDeviceGetTotalEnergyConsumption(Gpu *gpu, uint64_t *out) {
    return (*out = gpu->energy_mj) ? gpu->fault : NOT_SUPPORTED;
}

int nvmlDeviceGetPowerManagementLimitConstraints(Gpu *gpu, unsigned *low, unsigned *high) {
    return *low = MIN_MW, *high = DEFAULT_MW, gpu->fault;
}

int nvmlDeviceSetPowerManagementLimit(Gpu *gpu, unsigned limit_mw) {
    if (gpu->fault || gpu->set_fault) return gpu->fault ? gpu->fault : gpu->set_fault;
    if (limit_mw < MIN_MW || limit_mw > DEFAULT_MW) return INVALID_ARGUMENT;
    gpu->limit_mw = limit_mw;
    gpu->sets++;
    return OK;
}
