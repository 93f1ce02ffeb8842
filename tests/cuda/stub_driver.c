/* A CUDA driver with one H100 that runs nothing, and prints each launch. Calls that it does not list just succeed. */
#include <stdio.h>
#include <string.h>

#define HANDLE ((void *)0x1000)
enum { MAX_THREADS = 1, MAJOR = 75, MINOR = 76 }; /* of a device's attributes */

static int succeed(void) { return 0; }
static int give_handle(void **out) { *out = HANDLE; return 0; }
static int give_zero(int *out) { *out = 0; return 0; }
static int give_one(int *out) { *out = 1; return 0; }
static int give_name(char *out) { strcpy(out, "stub"); return 0; }
static int give_uuid(char *out) { memset(out, 1, 16); return 0; }
static int give_attribute(int *out, int which) {
    *out = which == MAJOR ? 9 : which == MAX_THREADS ? 1024 : 0;
    return 0;
}
static int launch(void *kernel, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned threads_y,
                  unsigned threads_z, unsigned shared_bytes, size_t stream, size_t **arguments) {
    enum { DATA = 4, LENGTH = 5 }; /* of the first array */
    printf("launched %u %u %u %zu %zu %zu\n", x, y, threads, stream, *arguments[DATA], *arguments[LENGTH]);
    return fflush(stdout);
}

int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int *out) { *out = 13000; return 0; }

static const struct { const char *name; void *function; } FUNCTIONS[] = {
    {"cuDriverGetVersion", cuDriverGetVersion},
    {"cuDeviceGetCount", give_one},
    {"cuDeviceGet", give_zero},
    {"cuDeviceGetName", give_name},
    {"cuDeviceGetUuid", give_uuid},
    {"cuDeviceGetAttribute", give_attribute},
    {"cuDevicePrimaryCtxRetain", give_handle},
    {"cuCtxGetCurrent", give_handle},
    {"cuCtxPopCurrent", give_handle},
    {"cuCtxGetDevice", give_zero},
    {"cuLibraryLoadData", give_handle},
    {"cuLibraryEnumerateKernels", give_handle},
    {"cuLaunchKernel", launch},
};

int cuGetProcAddress_v2(const char *name, void **out, int version, unsigned long flags, int *status) {
    *out = succeed;
    for (size_t i = 0; i < sizeof FUNCTIONS / sizeof *FUNCTIONS; i++)
        if (!strcmp(name, FUNCTIONS[i].name)) *out = FUNCTIONS[i].function;
    if (status) *status = 0;
    return 0;
}
