// Conversion from the program's type to any other: the formula does nothing, and the write converts.

#if CONVERTS

#if IS_COMPLEX
#define IMAGINARY_PART(z) ((z).y)
#else
#define IMAGINARY_PART(x) 0
#endif

// Floats saturate on becoming integers, and integers wrap.
#if IS_FLOAT || IS_COMPLEX
#define TO_INTEGER(type, x) convert_##type##_sat(x)
#else
#define TO_INTEGER(type, x) ((type)(x))
#endif

INLINE Value evaluate(int formula, Value a, Value b, Value c, Value d) { return a; }

INLINE void write_one(global void *p, long type, long i, Value value) {
    const float single = REAL_PART(value);
    switch (type) {
        case F32: ((global float *)p)[i] = single; break;
        case F16: vstore_half_rte(single, 0, (global half *)p + i); break;
        case BF16: ((global ushort *)p)[i] = round_to_bf16(single); break;
        case I32: ((global int *)p)[i] = TO_INTEGER(int, REAL_PART(value)); break;
        case I64: ((global long *)p)[i] = TO_INTEGER(long, REAL_PART(value)); break;
        case U8: ((global uchar *)p)[i] = TO_INTEGER(uchar, REAL_PART(value)); break;
        case BOOL: ((global uchar *)p)[i] = (REAL_PART(value) != 0) | (IMAGINARY_PART(value) != 0); break;
        case COMPLEX32: ((global float2 *)p)[i] = (float2)(single, (float)IMAGINARY_PART(value)); break;
#if USES_DOUBLE
        case F64: ((global double *)p)[i] = REAL_PART(value); break;
        case COMPLEX64:
            ((global double2 *)p)[i] = (double2)((double)REAL_PART(value), (double)IMAGINARY_PART(value));
            break;
#endif
    }
}

#endif
