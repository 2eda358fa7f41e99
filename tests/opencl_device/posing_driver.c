// Stands in for the OpenCL library, and acts as the variable MODE says.
//
//   khr     the device has cl_khr_subgroups in place of cl_intel_subgroups
//   gated   the first kernel cannot start until the host copies a buffer or reads one

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DEVICE_EXTENSIONS = 0x1030, QUEUE_CONTEXT = 0x1090, COMPLETE = 0 };

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

int clGetCommandQueueInfo(void *queue, unsigned name, size_t size, void *value, size_t *written);
void *clCreateUserEvent(void *context, int *status);
int clSetUserEventStatus(void *event, int status);
int clWaitForEvents(unsigned count, void *events);

static void *gate;
static int is_open;

static int is_set_to(const char *mode) { return strcmp(getenv("MODE"), mode) == 0; }

static void open_gate(void) {
    if (gate && !is_open++) clSetUserEventStatus(gate, COMPLETE);
}

int clGetDeviceInfo(void *device, unsigned name, size_t size, void *value, size_t *written) {
    const int status = REAL(clGetDeviceInfo)(device, name, size, value, written);
    if (status == 0 && name == DEVICE_EXTENSIONS && value && is_set_to("khr")) {
        char *found = strstr(value, "cl_intel_subgroups ");
        if (found) memcpy(found, "cl_khr_subgroups  ", strlen("cl_intel_subgroups"));
    }
    return status;
}

int clEnqueueNDRangeKernel(void *queue, void *kernel, unsigned axes, void *offset, void *global, void *local,
                           unsigned waits, void *events, void *event) {
    if (!gate && is_set_to("gated")) {
        void *context;
        clGetCommandQueueInfo(queue, QUEUE_CONTEXT, sizeof context, &context, NULL);
        gate = clCreateUserEvent(context, NULL);
        waits = 1;
        events = &gate;
    }
    return REAL(clEnqueueNDRangeKernel)(queue, kernel, axes, offset, global, local, waits, events, event);
}

int clEnqueueCopyBuffer(void *queue, void *from, void *to, size_t from_start, size_t to_start, size_t len,
                        unsigned waits, void *events, void *event) {
    if (gate && !is_open && waits > 0 && clWaitForEvents(waits, events) == 0) {
        fprintf(stderr, "%zu bytes arrived before the kernel ended\n", len);
    }
    open_gate();
    return REAL(clEnqueueCopyBuffer)(queue, from, to, from_start, to_start, len, waits, events, event);
}

int clEnqueueReadBuffer(void *queue, void *buffer, unsigned blocks, size_t start, size_t len, void *to,
                        unsigned waits, void *events, void *event) {
    open_gate();
    return REAL(clEnqueueReadBuffer)(queue, buffer, blocks, start, len, to, waits, events, event);
}
