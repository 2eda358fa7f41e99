// Optimizer steps, each one pass over memory. Unless IN_PLACE, the old weight is in `previous`.
//
// A CPU driver's item takes SHARE elements in a loop that its compiler vectorises. Without fused
// multiply-adds, the results are the CPU's to the bit.

#pragma OPENCL FP_CONTRACT OFF

#define EACH_ELEMENT(i) \
    for (long i = get_global_id(0) * SHARE, end = min(i + SHARE, len); i < end; i++)

#if IN_PLACE
#define OLD_WEIGHT weight
#else
#define OLD_WEIGHT previous
#endif

#define STEP_PARAMETERS                                                         \
    long len, global Real *restrict weight, global const Real *restrict previous, \
        global const Real *restrict gradient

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

kernel void step_sgd(STEP_PARAMETERS, Real rate, Real decay) {
    EACH_ELEMENT(i) {
        const Real w = OLD_WEIGHT[i];
        weight[i] = w - rate * penalised(gradient[i], decay, w);
    }
}

kernel void step_momentum(STEP_PARAMETERS, global Real *restrict velocity, Real rate, Real decay,
                          Real momentum, int nesterov) {
    EACH_ELEMENT(i) {
        const Real w = OLD_WEIGHT[i], g = penalised(gradient[i], decay, w);
        const Real b = flushed(momentum * velocity[i] + g);
        velocity[i] = b;
        weight[i] = w - rate * (nesterov ? g + momentum * b : b);
    }
}

kernel void step_adam(STEP_PARAMETERS, global Real *restrict first, global Real *restrict second,
                      Real rate, Real pull, Real keep, Real add, Real scale, Real eps, Real decay,
                      Real shrink) {
    EACH_ELEMENT(i) {
        const Real w = OLD_WEIGHT[i], g = penalised(gradient[i], decay, w);
        const Real m = flushed(first[i] + pull * (g - first[i]));
        const Real v = flushed(keep * second[i] + add * g * g);
        first[i] = m;
        second[i] = v;
        weight[i] = shrink * w - rate * m / (sqrt(v) * scale + eps);
    }
}

// `mean` and `velocity` are null where the rule keeps no such state.
kernel void step_rmsprop(STEP_PARAMETERS, global Real *restrict square, global Real *restrict mean,
                         global Real *restrict velocity, Real rate, Real keep, Real add, Real eps,
                         Real decay, Real momentum, int centered) {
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
