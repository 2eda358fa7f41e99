// What a program knows of each of its element types. For the first type the names are:
//
//   Stored    an element in memory: ushort for f16 and bf16, uchar for bool
//   Value     what it is computed in: float for f16 and bf16, float2 or double2 for a complex number
//   Real      double for f64 and Complex64, else float
//   load(p, i), store(p, i, value)     between global memory and a Value; a bool is stored as 0 or 1
//   plus(a, b), times(a, b)            integers wrap, and complex numbers multiply as such
//   IS_F32, IS_F64, IS_F16, IS_BF16, IS_I32, IS_I64, IS_U8, IS_BOOL       1 or 0, for #if
//   IS_FLOAT (real), IS_HALF, IS_INTEGER, IS_COMPLEX, IS_DOUBLE (f64 or Complex64)
//
// The second type has StoredB, ValueB, load_b, IS_FLOAT_B and so on; the third has C, _c and _C.

#if IS(DOUBLE)
typedef double TYPE(Real);
#else
typedef float TYPE(Real);
#endif

#if IS(FLOAT)
typedef TYPE(Real) TYPE(Value);
#elif IS(COMPLEX) && IS(DOUBLE)
typedef double2 TYPE(Value);
#elif IS(COMPLEX)
typedef float2 TYPE(Value);
#elif IS(I32)
typedef int TYPE(Value);
#elif IS(I64)
typedef long TYPE(Value);
#else
typedef uchar TYPE(Value);
#endif

#if IS(HALF)
typedef ushort TYPE(Stored);
#else
typedef TYPE(Value) TYPE(Stored);
#endif

INLINE TYPE(Value) FUNCTION(load)(global const TYPE(Stored) *p, long i) {
#if IS(F16)
    return vload_half(0, (global const half *)(p + i));
#elif IS(BF16)
    return as_float((uint)p[i] << 16);
#else
    return p[i];
#endif
}

INLINE void FUNCTION(store)(global TYPE(Stored) *p, long i, TYPE(Value) value) {
#if IS(F16)
    vstore_half_rte(value, 0, (global half *)(p + i));
#elif IS(BF16)
    p[i] = round_to_bf16(value);
#elif IS(BOOL)
    p[i] = value != 0;
#else
    p[i] = value;
#endif
}

INLINE TYPE(Value) FUNCTION(plus)(TYPE(Value) a, TYPE(Value) b) {
#if IS(I32) || IS(I64)
    return (ulong)a + (ulong)b;
#else
    return a + b;
#endif
}

INLINE TYPE(Value) FUNCTION(times)(TYPE(Value) a, TYPE(Value) b) {
#if IS(I32) || IS(I64)
    return (ulong)a * (ulong)b;
#elif IS(COMPLEX)
    return (TYPE(Value))(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x);
#else
    return a * b;
#endif
}

#undef TYPE
#undef FUNCTION
#undef IS
