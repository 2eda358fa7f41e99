// Reading and writing the operands of an elementwise kernel.
//
// Formulas compute on `Lanes`: 16 floats on a CPU driver, else one Value. An operand is stored in
// the program's own type, as a bool, or as a Real: a complex number's part, or a half's f32.

enum { FUNCTIONS };
// In the order of `DType`.
enum { SCALAR = -1, F32, F64, F16, BF16, I32, I64, U8, BOOL, COMPLEX32, COMPLEX64 };

// Sizes and strides start from the last axis. The target is one run from `offset`.
typedef struct {
    long formula, len, offset, type, rank, size[MAX_RANK];
} Job;

typedef struct {
    long type, offset, stride[MAX_RANK];
} Input;

// The cases of a `switch` on the job's formula. Only the program's own functions are compiled.
#define FORMULA(function, part, expression)                                              \
    case function * 5 + part:                                                            \
        if (FIRST_FUNCTION <= function && function <= LAST_FUNCTION) return expression;  \
        break
#define VALUE(function, expression) FORMULA(function, 0, expression)
#define GRADIENT(function, input, expression) FORMULA(function, 1 + input, expression)

#if IS_FLOAT && !FOR_GPU && !CONVERTS
#define WIDTH 16
typedef Value16 Lanes;
#define power pow16
#else
#define WIDTH 1
typedef Value Lanes;
#define power pow
#endif

#define ZERO ((Lanes)0)

#if WIDTH > 1 && !IS_DOUBLE
// PoCL 3.1 reduces all angles of a vector in one way, and the way for huge ones is wrong for small ones.
#define OF_ANGLES(name, function)                                          \
    static __attribute__((noinline)) Lanes huge_##name(Lanes x) { return function(x); } \
    INLINE Lanes name(Lanes x) {                                           \
        const int16 is_usual = fabs(x) < 0x1p23f;                          \
        const Lanes usual = function(is_usual ? x : ZERO);                 \
        return all(is_usual) ? usual : is_usual ? usual : huge_##name(x);  \
    }
OF_ANGLES(sine, sin)
OF_ANGLES(cosine, cos)
OF_ANGLES(tangent, tan)
#else
#define sine sin
#define cosine cos
#define tangent tan
#endif

#if IS_COMPLEX
#define FROM_REAL(x) ((Value)((Real)(x), (Real)0))
#define REAL_PART(z) ((z).x)
#else
#define FROM_REAL(x) ((Value)(x))
#define REAL_PART(x) (x)
#endif

INLINE Value read_one(global const void *p, long type, long i) {
    if (type == OWN_TYPE) return load(p, i);
    if (type == BOOL) return FROM_REAL(((global const uchar *)p)[i]);
    return FROM_REAL(((global const Real *)p)[i]);
}

#if !CONVERTS
INLINE void write_one(global void *p, long type, long i, Value value) {
    if (type == OWN_TYPE) store(p, i, value);
    else if (type == BOOL) ((global uchar *)p)[i] = REAL_PART(value) != 0;
    else ((global Real *)p)[i] = REAL_PART(value);
}
#endif

#if WIDTH > 1
// The slow ways are out of line, so that the loop and its build stay short.
static __attribute__((noinline)) void gather(Value *lanes, global const void *p, long type, long i, long step, int count) {
    for (int lane = 0; lane < WIDTH; lane++) lanes[lane] = lane < count ? read_one(p, type, i + lane * step) : 1;
}

static __attribute__((noinline)) void scatter(const Value *lanes, global void *p, long type, long i, int count) {
    for (int lane = 0; lane < count; lane++) write_one(p, type, i + lane, lanes[lane]);
}

// `count` elements that are `step` apart.
INLINE Lanes read_lanes(global const void *p, long type, long i, long step, int count) {
    if (step == 1 && count == WIDTH) {
        if (type == OWN_TYPE) return load16(p, i);
        if (type == BOOL) return PASTE(PASTE(convert_, VALUE_NAME), 16)(vload16(0, (global const uchar *)p + i));
        return vload16(0, (global const Real *)p + i);
    }
    if (step == 0) return (Lanes)read_one(p, type, i);
    Value lanes[WIDTH];
    gather(lanes, p, type, i, step, count);
    return vload16(0, lanes);
}

INLINE void write_lanes(global void *p, long type, long i, int count, Lanes values) {
    if (count < WIDTH) {
        Value lanes[WIDTH];
        vstore16(values, 0, lanes);
        scatter(lanes, p, type, i, count);
    } else if (type == OWN_TYPE) {
        store16(p, i, values);
    } else if (type == BOOL) {
        vstore16(convert_uchar16(values), 0, (global uchar *)p + i);
    } else {
        vstore16(values, 0, (global Real *)p + i);
    }
}
#else
#define read_lanes(p, type, i, step, count) read_one(p, type, i)
#define write_lanes(p, type, i, count, value) write_one(p, type, i, value)
#endif
