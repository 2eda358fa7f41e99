// Gathering and scattering. The layouts are coalesced together, and `size` and `stride` are those of
// the indexed axis. An item has a stretch of up to `share` along the layouts' last axis.

// Declares the item's first position and its `count`, and leaves in `rest` which repeat of all the
// `total` positions it belongs to.
#define STRETCH(total)                                                                   \
    const long pieces = quotient(width + share - 1, share);                              \
    long rest = get_global_id(0);                                                        \
    const long column = peel(&rest, pieces) * share, count = min(share, width - column); \
    const long position = peel(&rest, quotient(total, width)) * width + column

kernel void gather_stretches(long len, long width, long share, long size, long stride,
                             global const Stored *restrict source, Layout starts, long step,
                             global const long *restrict index, Layout places, long index_step,
                             global Stored *restrict out, FAULT_PARAMETERS) {
    STRETCH(len);
    if (rest > 0) return;
    const long start = locate(starts, position), at = locate(places, position), first = index[at];
    if (step == 1 && index_step == 0 && (ulong)first < (ulong)size) {
        for (long i = 0; i < count; i++) out[position + i] = source[start + first * stride + i];
        return;
    }
    for (long i = 0; i < count; i++) {
        const long value = index[at + i * index_step];
        out[position + i] = IN_RANGE(value, size) ? source[start + i * step + value * stride] : (Stored)0;
    }
}

// A view's lines along the indexed axis: where they start, their own step, and the step between
// neighbouring lines.
#define LINES(name) Layout name##_starts, long name##_along, long name##_across

#define SCATTER                                                                               \
    long lines, long width, long share, long len, global const Stored *restrict source, LINES(source), \
    global const long *restrict index, LINES(index), global const long *restrict order, LINES(order), \
    global Stored *totals

// `order` sorts each line of the index, so the values for one place are neighbours there: a run.
#define FIND_LINE                                \
    order += locate(order_starts, position);     \
    index += locate(index_starts, position);     \
    source += locate(source_starts, position)
#define PLACE(rank) index[order[rank] * index_along]
#define VALUES(rank) (source + order[rank] * source_along)

#if JOIN >= 2
#define WINS(new, old) ((JOIN == 3 ? (new) > (old) : (new) < (old)) || (new) != (new))
#define JOINED(old, new) (WINS(new, old) ? (new) : (old))
#elif JOIN == 1
#define JOINED(old, new) plus(old, new)
#else
#define JOINED(old, new) (new)
#endif

INLINE void apply(global Stored *restrict to, long to_step, global const Stored *restrict from, long step, long count) {
    if (to_step == 1 && step == 1) {
        for (long i = 0; i < count; i++) to[i] = JOINED(to[i], from[i]);
    } else {
        for (long i = 0; i < count; i++) to[i * to_step] = JOINED(to[i * to_step], from[i * step]);
    }
}

// So that no item has to walk a long run, the sorted values have a tree over them. A block of level n
// is 2^(n * BITS) values, and if those are all of one run, `totals` has them joined. It holds one
// level after another, with an element for each line in each block.
//
// This writes the level whose blocks have 2^bits values and start at `level`, from the one at `below`.
kernel void scatter_totals(SCATTER, int bits, long below, long level) {
    STRETCH(lines);
    if (rest >= len >> bits) return;
    FIND_LINE;
    if (PLACE(rest << bits) != PLACE(((rest + 1) << bits) - 1)) return;
    global Stored *total = totals + (level + rest) * lines + position;
    const long step = bits == BITS ? source_across : 1;
    for (long first = rest << BITS, part = first; part < first + (1 << BITS); part++) {
        global const Stored *from = bits == BITS ? VALUES(part) : totals + (below + part) * lines + position;
        if (part > first) apply(total, 1, from, step, count);
        else for (long i = 0; i < count; i++) total[i] = from[i * step];
    }
}

// One item applies all the values of a run, in their own order, which needs no atomics. A stretch is
// more than one line only where those lines share their index.
kernel void scatter_sorted(SCATTER, long size, global Stored *restrict target, LINES(target), FAULT_PARAMETERS) {
    STRETCH(lines);
    if (rest >= len) return;
    FIND_LINE;
    // A write keeps only the last value. Any other run belongs to the item of its first.
    const long place = PLACE(rest), neighbour = JOIN == 0 ? rest + 1 : rest - 1;
    if (neighbour >= 0 && neighbour < len && PLACE(neighbour) == place) return;
    if (!IN_RANGE(place, size)) return;
    target += locate(target_starts, position) + place * target_along;
    const bool is_long = JOIN != 0 && rest + IN_ORDER < len && PLACE(rest + IN_ORDER) == place;
    do {
        // The largest block that starts here and is all of this run.
        long span = 1, block = -1, level = 0;
        for (int bits = BITS; is_long; level += len >> bits, bits += BITS) {
            const long wider = 1L << bits;
            if ((rest & (wider - 1)) != 0 || rest + wider > len || PLACE(rest + wider - 1) != place) break;
            span = wider;
            block = level + (rest >> bits);
        }
        global const Stored *from = block < 0 ? VALUES(rest) : totals + block * lines + position;
        apply(target, target_across, from, block < 0 ? source_across : 1, count);
        rest += span;
    } while (JOIN != 0 && rest < len && PLACE(rest) == place);
}
