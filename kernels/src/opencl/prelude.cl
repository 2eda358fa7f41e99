// The start of every program. element.cl follows for each element type, then vector.cl.
//
// FOR_GPU is 1 where kernels for GPUs are wanted, and 0 for those for CPU drivers.
// Counts, indices and offsets are `long`, since they can pass 2^32.

#if USES_DOUBLE
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#else
// Many GPUs lack double precision, so a stray use must fail on every device. A literal such as 0.5
// is a float here, except under Oclgrind: beside a vector, write 0.5f or (Real)0.5.
#define double only_a_program_for_f64_may_use_double
#endif

#define INLINE static inline __attribute__((always_inline))

#define PASTE_TOKENS(a, b) a##b
#define PASTE(a, b) PASTE_TOKENS(a, b)

// Declares this work-item's index, and ends the items that only fill up the last group. A kernel
// with a barrier must not end early.
#define ITEM(index, count)                 \
    const long index = get_global_id(0);   \
    if (index >= (count)) return

// a / b for numbers that are not negative. Division of 64 bits is many times slower than of 32.
INLINE long quotient(long a, long b) {
    return ((a | b) >> 32) == 0 ? (long)((uint)a / (uint)b) : a / b;
}

// Removes the last digit of `*index` in base `size`, and returns it.
INLINE long peel(long *index, long size) {
    const long rest = quotient(*index, size), digit = *index - rest * size;
    *index = rest;
    return digit;
}

// EXCHANGE(other, own, slot, item, distance) sets `other` to the `own` of item `item ^ distance`, for a
// power of two. `item` is LOCAL_ITEM, and `slot` its element of an array in local memory. The whole
// group must reach it. Within a subgroup it needs no barrier of the group, and gives the same bits.
#define EXCHANGE_THROUGH(wait, other, own, slot, item, distance) { \
    *(slot) = (own);                                               \
    wait(CLK_LOCAL_MEM_FENCE);                                     \
    other = (slot)[((item) ^ (distance)) - (item)];                \
    wait(CLK_LOCAL_MEM_FENCE);                                     \
}

#if SUBGROUPS == 1
#pragma OPENCL EXTENSION cl_khr_subgroups : enable
#define EXCHANGE_NEAR(other, own, slot, item, distance) EXCHANGE_THROUGH(sub_group_barrier, other, own, slot, item, distance)
#elif SUBGROUPS == 2
#define EXCHANGE_NEAR(other, own, slot, item, distance) { other = intel_sub_group_shuffle_xor(own, distance); }
#endif

#if SUBGROUPS
#define LOCAL_ITEM (get_sub_group_id() * get_max_sub_group_size() + get_sub_group_local_id())
#define EXCHANGE(other, own, slot, item, distance)                                                      \
    if ((get_max_sub_group_size() & (2 * (distance) - 1)) == 0) EXCHANGE_NEAR(other, own, slot, item, distance) \
    else EXCHANGE_THROUGH(barrier, other, own, slot, item, distance)
#else
#define LOCAL_ITEM get_local_id(0)
#define EXCHANGE(other, own, slot, item, distance) EXCHANGE_THROUGH(barrier, other, own, slot, item, distance)
#endif

#define MAX_RANK 8

// Axes past the rank have size 1 and stride 0. Index the arrays only by constants, or a GPU moves
// the struct from registers to memory.
typedef struct {
    long offset, rank, size[MAX_RANK], stride[MAX_RANK];
} Layout;

// Where the element with this row-major position lies in the buffer.
INLINE long locate(const Layout layout, long position) {
    long offset = layout.offset;
    if (layout.rank > 1) {
#pragma unroll
        for (int axis = MAX_RANK - 1; axis > 0; axis--) {
            if (axis < layout.rank) offset += peel(&position, layout.size[axis]) * layout.stride[axis];
        }
    }
    return offset + position * layout.stride[0];
}

// The first index that was out of range in a run of numbered launches.
typedef struct {
    int code, unused;
    long launch, index, bound;
} FaultRecord;

// The parameters that a `Fault` argument sets, and the same for passing on to a function.
#define FAULT_PARAMETERS global FaultRecord *fault_record, long fault_launch, int fault_code
#define FAULT_ARGUMENTS fault_record, fault_launch, fault_code

// Has the next read report `index` as out of range for `bound`.
INLINE void report_fault(FAULT_PARAMETERS, long index, long bound) {
    if (atomic_cmpxchg(&fault_record->code, 0, fault_code) == 0) {
        fault_record->launch = fault_launch;
        fault_record->index = index;
        fault_record->bound = bound;
    }
}

INLINE bool check_range(FAULT_PARAMETERS, long index, long bound) {
    if ((ulong)index < (ulong)bound) return true;
    report_fault(FAULT_ARGUMENTS, index, bound);
    return false;
}

// Whether 0 <= index < bound. If not, it is reported, and the kernel must not use it.
#define IN_RANGE(index, bound) check_range(FAULT_ARGUMENTS, index, bound)

// Rounds to the nearest bf16, ties to even. NaN stays NaN.
INLINE ushort round_to_bf16(float x) {
    const uint bits = as_uint(x);
    return (x != x ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
