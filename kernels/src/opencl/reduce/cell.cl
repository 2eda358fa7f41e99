// One step of an LSTM or a GRU, forward and backward. An item has one place in every part of a row.

#define OPERAND(name) global const Stored *restrict name, Layout name##_at
#define PARAMETERS(first, second) \
    long rows, long size, OPERAND(first), OPERAND(second), OPERAND(state), global Stored *restrict out

// Declares the item's `row`, its `column` within a part, and its element of the `old` state.
#define PLACE                               \
    ITEM(item, rows * size);                \
    long row = item;                        \
    const long column = peel(&row, size);   \
    const Real old = load(state, locate(state_at, item))

#define POSITION(part, parts) ((row * parts + part) * size + column)
#define GET(name, part, parts) load(name, locate(name##_at, POSITION(part, parts)))
#define SUM(part, parts) (GET(from_input, part, parts) + GET(from_hidden, part, parts))
#define PUT(parts, ...)                                                               \
    const Real results[parts] = {__VA_ARGS__};                                        \
    _Pragma("unroll") for (int part = 0; part < parts; part++) store(out, POSITION(part, parts), results[part])

INLINE Real logistic(Real x) {
    const Real small = exp(-fabs(x));
    return (x < 0 ? small : 1) / (small + 1);
}

// The derivatives of the two functions by their results.
INLINE Real logistic_slope(Real y) { return (1 - y) * y; }
INLINE Real tanh_slope(Real y) { return (1 - y) * (1 + y); }

kernel void lstm_step(PARAMETERS(from_input, from_hidden)) {
    PLACE;
    const Real input = logistic(SUM(0, 4)), forget = logistic(SUM(1, 4));
    const Real fresh = tanh(SUM(2, 4)), output = logistic(SUM(3, 4));
    const Real cell = forget * old + input * fresh, squashed = tanh(cell);
    PUT(7, output * squashed, cell, input, forget, fresh, output, squashed);
}

kernel void lstm_step_backward(PARAMETERS(kept, upstream)) {
    PLACE;
    const Real input = GET(kept, 2, 7), forget = GET(kept, 3, 7), fresh = GET(kept, 4, 7);
    const Real output = GET(kept, 5, 7), squashed = GET(kept, 6, 7), of_hidden = GET(upstream, 0, 2);
    const Real total = GET(upstream, 1, 2) + of_hidden * output * tanh_slope(squashed);
    PUT(5, total * fresh * logistic_slope(input), total * old * logistic_slope(forget),
        total * input * tanh_slope(fresh), of_hidden * squashed * logistic_slope(output), total * forget);
}

kernel void gru_step(PARAMETERS(from_input, from_hidden)) {
    PLACE;
    const Real reset = logistic(SUM(0, 3)), update = logistic(SUM(1, 3));
    const Real recalled = GET(from_hidden, 2, 3), fresh = tanh(reset * recalled + GET(from_input, 2, 3));
    PUT(5, (old - fresh) * update + fresh, reset, update, fresh, recalled);
}

kernel void gru_step_backward(PARAMETERS(kept, upstream)) {
    PLACE;
    const Real reset = GET(kept, 1, 5), update = GET(kept, 2, 5), fresh = GET(kept, 3, 5);
    const Real of_hidden = GET(upstream, 0, 1), of_fresh = of_hidden * (1 - update) * tanh_slope(fresh);
    const Real of_reset = of_fresh * GET(kept, 4, 5) * logistic_slope(reset);
    const Real of_update = of_hidden * (old - fresh) * logistic_slope(update);
    PUT(7, of_reset, of_update, of_fresh, of_reset, of_update, of_fresh * reset, of_hidden * update);
}
