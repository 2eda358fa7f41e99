// A stable merge sort of each row, on integer keys with their positions. A sorted run keeps only its
// first `count` entries. Rows are written `pitch` apart, so that the last pass makes a dense result.

// An integer that is ordered as the elements are, with both zeros equal and every NaN last.
INLINE long key_of(Value x, int descending) {
#if IS_FLOAT
#if IS_F64
    const long size = as_long(x) & LONG_MAX, negative = as_long(x) < 0;
#else
    const long size = as_int(x) & INT_MAX, negative = as_int(x) < 0;
#endif
    const long key = x != x ? LONG_MAX : negative ? -size : size;
#else
    const long key = x;
#endif
    return descending ? ~key : key;
}

// Sorts runs of `run`. An item counts the elements of its run that go before its own.
kernel void sort_runs(long rows, long len, long count, long run, long pitch, global long *keys,
                      global long *positions, global const Stored *source, Layout layout, int descending) {
    ITEM(item, rows * len);
    long row = item;
    const long own = peel(&row, len), first = own & -run;
    const long start = locate(layout, row * len), step = locate(layout, row * len + 1) - start;
    const long key = key_of(load(source, start + own * step), descending);
    long rank = 0;
    for (long i = first; i < min(first + run, len); i++) {
        const long other = key_of(load(source, start + i * step), descending);
        rank += other < key || (other == key && i < own);
    }
    if (rank < count) {
        keys[row * pitch + first + rank] = key;
        positions[row * pitch + first + rank] = own;
    }
}

// Merges pairs of sorted runs. An item searches for where its `share` of a merged run starts.
kernel void merge_runs(long rows, long len, long count, long run, long pitch, global long *keys,
                       global long *positions, global const long *old_keys,
                       global const long *old_positions, long share) {
    const long pairs = (len + 2 * run - 1) / (2 * run), shares = (min(2 * run, count) + share - 1) / share;
    ITEM(item, rows * pairs * shares);
    long row = item;
    const long from = peel(&row, shares) * share, first = peel(&row, pairs) * 2 * run;
    const long left = row * len + first, right = left + run, longest = min(run, count);
    const long left_len = min(len - first, longest), right_len = clamp(len - first - run, 0L, longest);
    const long end = min(min(from + share, count), left_len + right_len);
    if (from >= end) return;
    long i = max(from - right_len, 0L), most = min(from, left_len);
    while (i < most) {
        const long middle = (i + most) / 2;
        if (old_keys[left + middle] <= old_keys[right + from - middle - 1]) i = middle + 1;
        else most = middle;
    }
    for (long next = from; next < end; next++) {
        const long j = next - i;
        const bool from_left = j >= right_len || (i < left_len && old_keys[left + i] <= old_keys[right + j]);
        const long at = from_left ? left + i : right + j;
        keys[row * pitch + first + next] = old_keys[at];
        positions[row * pitch + first + next] = old_positions[at];
        i += from_left;
    }
}
