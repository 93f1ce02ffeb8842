/* A CUDA driver with one H100 that runs nothing, and prints each launch. Calls that it does not list just succeed. */
#include <stdio.h>
#include <string.h>

#define HANDLE ((void *)0x1000)
enum { MAX_THREADS = 1, MAJOR = 75, MINOR = 76 }; /* of a device's attributes */

typedef struct {
    unsigned grid[3], block[3], shared_bytes;
    void *stream;
} Launch;

static int succeed(void) { return 0; }
static int give_handle(void **out) { *out = HANDLE; return 0; }
static int give_new_handle(void **out) {
    static char *last = HANDLE;
    *out = ++last;
    return 0;
}
static int give_zero(int *out) { *out = 0; return 0; }
static int give_one(int *out) { *out = 1; return 0; }
static int give_name(char *out) { strcpy(out, "stub"); return 0; }
static int give_uuid(char *out) { memset(out, 1, 16); return 0; }
static int give_attribute(int *out, int which) {
    *out = which == MAJOR ? 9 : which == MAX_THREADS ? 1024 : 0;
    return 0;
}
static int give_context_of(void *stream, void **out) { return give_handle(out); }
static int launch(const Launch *given) {
    printf("launched %u %u %u %zu\n", given->grid[0], given->grid[1], given->block[0], (size_t)given->stream);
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
    {"cuStreamGetCtx", give_context_of},
    {"cuLibraryLoadData", give_new_handle},
    {"cuLibraryGetKernel", give_handle},
    {"cuLibraryGetModule", give_handle},
    {"cuKernelGetFunction", give_handle},
    {"cuKernelGetAttribute", give_zero},
    {"cuFuncGetAttribute", give_zero},
    {"cuLaunchKernelEx", launch},
};

int cuGetProcAddress_v2(const char *name, void **out, int version, unsigned long flags, int *status) {
    *out = succeed;
    for (size_t i = 0; i < sizeof FUNCTIONS / sizeof *FUNCTIONS; i++)
        if (!strcmp(name, FUNCTIONS[i].name)) *out = FUNCTIONS[i].function;
    if (status) *status = 0;
    return 0;
}
