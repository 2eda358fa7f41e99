// Vectors of the first element type, unless it is complex: Value4, Value8 and Value16, with
// load4(p, i), store4(p, i, value) and so on. `i` counts elements and needs no alignment.

#if !IS_COMPLEX

#if IS_F64
#define VALUE_NAME double
#elif IS_FLOAT
#define VALUE_NAME float
#elif IS_I32
#define VALUE_NAME int
#elif IS_I64
#define VALUE_NAME long
#else
#define VALUE_NAME uchar
#endif

#if IS_F16
#define READ_VECTOR(n, p) vload_half##n(0, (global const half *)(p))
#define WRITE_VECTOR(n, p, value) vstore_half##n##_rte(value, 0, (global half *)(p))
#elif IS_BF16
#define READ_VECTOR(n, p) as_float##n(convert_uint##n(vload##n(0, p)) << 16)
#define WRITE_VECTOR(n, p, value)                                                        \
    const uint##n bits = as_uint##n(value), nearest = bits + 0x7fff + (bits >> 16 & 1);  \
    vstore##n(convert_ushort##n((value != value ? bits | 0x400000 : nearest) >> 16), 0, p)
#else
#define READ_VECTOR(n, p) vload##n(0, p)
#define WRITE_VECTOR(n, p, value) vstore##n(value, 0, p)
#endif

#define DEFINE_VECTOR(n)                                                                 \
    typedef PASTE(VALUE_NAME, n) Value##n;                                               \
    INLINE Value##n load##n(global const Stored *p, long i) { return READ_VECTOR(n, p + i); } \
    INLINE void store##n(global Stored *p, long i, Value##n value) { WRITE_VECTOR(n, p + i, value); }

DEFINE_VECTOR(4)
DEFINE_VECTOR(8)
DEFINE_VECTOR(16)

#if IS_F64
// With AVX-512, PoCL 3.1 gives wrong powers of eight doubles or more.
INLINE Value16 pow16(Value16 a, Value16 b) {
    return (Value16)(pow(a.lo.lo, b.lo.lo), pow(a.lo.hi, b.lo.hi), pow(a.hi.lo, b.hi.lo), pow(a.hi.hi, b.hi.hi));
}
#else
#define pow16 pow
#endif

#endif
