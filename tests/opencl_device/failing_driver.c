// Stands in for the OpenCL library, and fails the calls that the variable MODE names.
//
//   flush   every clFlush fails, and the queue is sound
//   reset   as after a watchdog's reset: once a kernel has been launched, whatever waits for it fails

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OUT_OF_RESOURCES = -5 };

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static int launches;

static int is_set_to(const char *mode) { return strcmp(getenv("MODE"), mode) == 0; }
static int is_reset(void) { return launches > 0 && is_set_to("reset"); }

int clEnqueueNDRangeKernel(void *queue, void *kernel, unsigned axes, void *offset, void *global, void *local,
                           unsigned waits, void *events, void *event) {
    launches++;
    fputs("launch\n", stderr);
    return REAL(clEnqueueNDRangeKernel)(queue, kernel, axes, offset, global, local, waits, events, event);
}

int clFlush(void *queue) {
    if (!is_set_to("flush")) return REAL(clFlush)(queue);
    fputs("failed flush\n", stderr);
    return OUT_OF_RESOURCES;
}

int clFinish(void *queue) {
    const int status = REAL(clFinish)(queue);
    return is_reset() ? OUT_OF_RESOURCES : status;
}

int clEnqueueReadBuffer(void *queue, void *buffer, unsigned blocks, size_t start, size_t len, void *to,
                        unsigned waits, void *events, void *event) {
    if (is_reset()) return OUT_OF_RESOURCES;
    return REAL(clEnqueueReadBuffer)(queue, buffer, blocks, start, len, to, waits, events, event);
}
