// The machine's limits, as a side of benches/compare.py. Its argument is the number of threads.
// It answers `time fma|read|copy SECONDS` with rates, in GFLOP/s or GB/s, in place of times.

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

// CHAINS independent sums hide the latency of a multiply-add, and still fit in the registers.
#if defined(__AVX512F__)
enum { WIDTH = 64, CHAINS = 24 };
#elif defined(__AVX__)
enum { WIDTH = 32, CHAINS = 12 };
#elif defined(__aarch64__)
enum { WIDTH = 16, CHAINS = 24 };
#else
enum { WIDTH = 16, CHAINS = 12 };
#endif

// BYTES is far more than a cache holds. Several STREAMS at once keep more loads in flight than one.
enum { STEPS = 2000000, BYTES = 512 << 20, STREAMS = 4, HUGE_PAGE = 2 << 20, MAX_THREADS = 256 };

typedef float Vector __attribute__((vector_size(WIDTH)));

typedef struct {
    Vector *memory;
    size_t count;
    double work;
    volatile float result;
} Share;

static void keep(Share *share, Vector sum) {
    for (size_t lane = 0; lane < WIDTH / sizeof(float); lane++) share->result += sum[lane];
}

static void *multiply_add(void *argument) {
    Share *share = argument;
    Vector sums[CHAINS], factor = share->memory[0], term = share->memory[1];
#pragma GCC unroll 24
    for (int chain = 0; chain < CHAINS; chain++) sums[chain] = share->memory[chain];
    for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 24
        for (int chain = 0; chain < CHAINS; chain++) sums[chain] = sums[chain] * factor + term;
    }
#pragma GCC unroll 24
    for (int chain = 1; chain < CHAINS; chain++) sums[0] += sums[chain];
    keep(share, sums[0]);
    share->work = 2.0 * STEPS * CHAINS * WIDTH / sizeof(float);
    return NULL;
}

static void *read_all(void *argument) {
    Share *share = argument;
    Vector sums[STREAMS] = {0};
    size_t length = share->count / STREAMS;
    for (size_t at = 0; at < length; at++) {
#pragma GCC unroll 4
        for (int stream = 0; stream < STREAMS; stream++)
            sums[stream] += share->memory[stream * length + at];
    }
#pragma GCC unroll 4
    for (int stream = 1; stream < STREAMS; stream++) sums[0] += sums[stream];
    keep(share, sums[0]);
    share->work = (double)length * STREAMS * WIDTH;
    return NULL;
}

static void *copy_half(void *argument) {
    Share *share = argument;
    size_t half = share->count / 2;
    memcpy(share->memory + half, share->memory, half * WIDTH);
    share->work = 2.0 * half * WIDTH;
    return NULL;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static double rate(void *(*job)(void *), Vector *memory, int threads) {
    pthread_t helpers[MAX_THREADS];
    Share shares[MAX_THREADS];
    size_t count = BYTES / WIDTH / threads;
    for (int at = 0; at < threads; at++) shares[at] = (Share){memory + at * count, count, 0, 0};
    double start = now();
    for (int at = 1; at < threads; at++)
        if (pthread_create(&helpers[at], NULL, job, &shares[at])) exit(1);
    job(&shares[0]);
    for (int at = 1; at < threads; at++) pthread_join(helpers[at], NULL);
    return shares[0].work * threads / (now() - start) * 1e-9;
}

int main(int count, char **arguments) {
    int threads = count == 2 ? atoi(arguments[1]) : 0;
    float *memory = aligned_alloc(HUGE_PAGE, BYTES);
    if (threads < 1 || threads > MAX_THREADS || !memory) return 2;
#ifdef MADV_HUGEPAGE
    madvise(memory, BYTES, MADV_HUGEPAGE);
#endif
    for (size_t at = 0; at < BYTES / sizeof(float); at++) memory[at] = 0.5f;

    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("\"%d-bit vectors\"\n", WIDTH * 8);
    char name[8];
    double seconds;
    while (scanf(" time %7s %lf", name, &seconds) == 2) {
        void *(*job)(void *) = !strcmp(name, "fma")    ? multiply_add
                               : !strcmp(name, "read") ? read_all
                                                       : copy_half;
        double end = now() + seconds;
        printf("[%g", rate(job, (Vector *)memory, threads));
        while (now() < end) printf(", %g", rate(job, (Vector *)memory, threads));
        printf("]\n");
    }
}
