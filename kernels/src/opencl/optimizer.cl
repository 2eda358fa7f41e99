// Optimizer steps, each one pass over the memory of several weights. Unless IN_PLACE, an old weight is
// in `previous`. The rule is the one that has so many STATES.
//
// OpenCL 1.2 has no tables of pointers, so each tensor has parameters of its own, and EACH_TENSOR counts
// them. A group takes SHARE elements of one. On a CPU driver it is one item, whose loop the compiler
// vectorises. Without fused multiply-adds, the results are the CPU's to the bit.

#pragma OPENCL FP_CONTRACT OFF

#if IN_PLACE
#define OLD_WEIGHT weight
#define PREVIOUS(X, t)
#else
#define OLD_WEIGHT previous
#define PREVIOUS(X, t) X(previous, t)
#endif

#if STATES == 0
#define EACH_STATE(X, t)
#elif STATES == 1
#define EACH_STATE(X, t) X(velocity, t)
#elif STATES == 2
#define EACH_STATE(X, t) X(first, t) X(second, t)
#else
#define EACH_STATE(X, t) X(square, t) X(mean, t) X(velocity, t)
#endif

#define EACH_POINTER(X, t) X(weight, t) X(gradient, t) PREVIOUS(X, t) EACH_STATE(X, t)
#define PARAMETER(name, t) , global Real *name##t
#define RESTRICTED(name, t) , global Real *restrict name
#define DECLARE(name, t) global Real *name = 0;
#define TAKE(name, t) name = name##t;
#define PASS(name, t) , name

// A gradient's elements begin at `start`.
#define TENSOR(t) , long len##t, long start##t EACH_POINTER(PARAMETER, t)
#define TENSORS EACH_TENSOR(TENSOR)

// The group's tensor is the last that it has reached.
#define REACH(t)                            \
    if (rest >= 0) {                        \
        from = rest * SHARE;                \
        len = len##t;                       \
        start = start##t;                   \
        EACH_POINTER(TAKE, t)               \
    }                                       \
    rest -= (ulong)(len##t + SHARE - 1) / SHARE;

// Declares the pointers of the group's tensor, and what SPAN passes on to SPAN_PARAMETERS.
#define FIND_SPAN                                              \
    long rest = get_group_id(0), from = 0, len = 0, start = 0; \
    EACH_POINTER(DECLARE, 0)                                   \
    EACH_TENSOR(REACH)                                         \
    gradient += start
#define SPAN from, min(from + SHARE, len) EACH_POINTER(PASS, 0)
#define SPAN_PARAMETERS long from, long end EACH_POINTER(RESTRICTED, 0)

#if FOR_GPU
#define EACH_ELEMENT(i) for (long i = from + get_local_id(0); i < end; i += get_local_size(0))
#else
#define EACH_ELEMENT(i) for (long i = from; i < end; i++)
#endif

// Without a penalty, an infinite weight must not make its gradient NaN.
INLINE Real penalised(Real gradient, Real decay, Real weight) {
    return decay == 0 ? gradient : gradient + decay * weight;
}

INLINE Real flushed(Real state) {
#if IS_F64
    return state < DBL_MIN && state > -DBL_MIN ? 0 : state;
#else
    return state < FLT_MIN && state > -FLT_MIN ? 0 : state;
#endif
}

#if STATES == 0

#define SETTINGS Real rate, Real decay

INLINE void sgd_span(SETTINGS, SPAN_PARAMETERS) {
    EACH_ELEMENT(i) {
        const Real w = OLD_WEIGHT[i];
        weight[i] = w - rate * penalised(gradient[i], decay, w);
    }
}

kernel void step_sgd(SETTINGS TENSORS) {
    FIND_SPAN;
    sgd_span(rate, decay, SPAN);
}

#elif STATES == 1

#define SETTINGS Real rate, Real decay, Real momentum, int nesterov

INLINE void momentum_span(SETTINGS, SPAN_PARAMETERS) {
    EACH_ELEMENT(i) {
        const Real w = OLD_WEIGHT[i], g = penalised(gradient[i], decay, w);
        const Real b = flushed(momentum * velocity[i] + g);
        velocity[i] = b;
        weight[i] = w - rate * (nesterov ? g + momentum * b : b);
    }
}

kernel void step_momentum(SETTINGS TENSORS) {
    FIND_SPAN;
    momentum_span(rate, decay, momentum, nesterov, SPAN);
}

#elif STATES == 2

#define SETTINGS Real rate, Real pull, Real keep, Real add, Real scale, Real eps, Real decay, Real shrink

INLINE void adam_span(SETTINGS, SPAN_PARAMETERS) {
    EACH_ELEMENT(i) {
        const Real w = OLD_WEIGHT[i], g = penalised(gradient[i], decay, w);
        const Real m = flushed(first[i] + pull * (g - first[i]));
        const Real v = flushed(keep * second[i] + add * g * g);
        first[i] = m;
        second[i] = v;
        weight[i] = shrink * w - rate * m / (sqrt(v) * scale + eps);
    }
}

kernel void step_adam(SETTINGS TENSORS) {
    FIND_SPAN;
    adam_span(rate, pull, keep, add, scale, eps, decay, shrink, SPAN);
}

#elif STATES == 3

#define SETTINGS Real rate, Real keep, Real add, Real eps, Real decay, Real momentum, int centered

// `mean` and `velocity` are null where the rule keeps no such state.
INLINE void rmsprop_span(SETTINGS, SPAN_PARAMETERS) {
    EACH_ELEMENT(i) {
        const Real w = OLD_WEIGHT[i], g = penalised(gradient[i], decay, w);
        Real v = flushed(keep * square[i] + add * g * g);
        square[i] = v;
        if (centered) {
            const Real m = flushed(mean[i] + add * (g - mean[i]));
            mean[i] = m;
            v -= m * m;
        }
        Real change = g / (sqrt(v) + eps);
        if (momentum != 0) velocity[i] = change = flushed(momentum * velocity[i] + change);
        weight[i] = w - rate * change;
    }
}

kernel void step_rmsprop(SETTINGS TENSORS) {
    FIND_SPAN;
    rmsprop_span(rate, keep, add, eps, decay, momentum, centered, SPAN);
}

#endif
