// Kernels that do nothing but arithmetic, or nothing but copy, on vectors of WIDTH floats.

typedef PASTE(float, WIDTH) Lanes;

// CHAINS multiply-adds a round, none of which waits for another.
kernel void peak_arithmetic(int rounds, float factor, float term, global Lanes *out) {
    // Lanes or items that were all alike could be computed once.
    const float numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const Lanes places = PASTE(vload, WIDTH)(0, numbers);
    Lanes chains[CHAINS], total = 0;
#pragma unroll
    for (int i = 0; i < CHAINS; i++) chains[i] = places + (float)(get_global_id(0) % 256 + i);
    for (int round = 0; round < rounds; round++) {
#pragma unroll
        for (int i = 0; i < CHAINS; i++) chains[i] = chains[i] * factor + term;
    }
#pragma unroll
    for (int i = 0; i < CHAINS; i++) total += chains[i];
    out[get_global_id(0)] = total;
}

kernel void peak_copy(long len, global const Lanes *restrict from, global Lanes *restrict to) {
    ITEM(i, len);
    to[i] = from[i];
}
