// Evenly spaced integers. The arithmetic is unsigned, so that it wraps.

kernel void count_up(long len, long start, long spacing, global long *out) {
    ITEM(i, len);
    out[i] = (ulong)start + (ulong)spacing * (ulong)i;
}
