// One stage of a reduction. It maps elements of the first type with TERM, joins them with JOIN in the
// second type, and stores the third. Each result's terms are cut into parts of `part`, and
// out[p * results + r] is part p of result r.
//
// A stage that is given the `rough` results of a first try computes again those that have left the
// range, with their terms scaled by a power of two, and reads no terms of the others.

// The terms, of an element x, its position j, and its result's centre c, pivot p and unit u. All but
// the last also take vectors.
#define term_plain(x, j, c, p, u) (x)
// Scaling down comes before the subtraction and scaling up after it, so that neither overflows.
#define term_offset(x, j, c, p, u) (((x) * (u < 1 ? u : 1) - (p) * (u < 1 ? u : 1)) * (u < 1 ? 1 : u))
#define term_square(x, j, c, p, u) ((term_offset(x, j, c, p, u) - (c)) * (term_offset(x, j, c, p, u) - (c)))
#define term_magnitude(x, j, c, p, u) fabs(x)
// `0 * sign(x)` is a zero of the type of x, even where x is infinite or NaN.
#define term_power(x, j, c, p, u) POW(fabs(x) / FINITE_OR_ONE(c), order + 0 * sign(x))
#define term_nonzero(x, j, c, p, u) ((x) == 0 ? 0 : 1 + 0 * sign(x))
#define term_exp(x, j, c, p, u) exp((x) == (c) ? 0 : (x) - (c))
#define term_position(x, j, c, p, u) ((x) == (c) || (x) != (x) ? (j) : LONG_MAX)

#define FINITE_OR_ONE(size) ((size) > 0 && (size) < INFINITY ? (size) : 1)

#if IS_FLOAT_B
#define join_add(a, b) ((a) + (b))
#define join_multiply(a, b) ((a) * (b))
#else
#define join_add plus_b
#define join_multiply times_b
#endif
#define join_greater(a, b) ((b) > (a) || (b) != (b) ? (b) : (a))
#define join_lesser(a, b) ((b) < (a) || (b) != (b) ? (b) : (a))

// As `Epilogue` in axes.rs.
enum { KEEP, SCALE, MEAN, SQUARE, ROOT, POWER, LOG_ADD_CENTRE };

#define STAGE                                                                                      \
    global const Stored *restrict source, Layout kept, Layout reduced, long results, long terms,   \
    long part, global const Value *centres, global const Value *pivots, global const ValueB *rough, \
    RealB least, ValueB identity, RealB order, int epilogue, long repeats, RealB divisor,          \
    global StoredC *restrict out

#define CENTRE(r) (centres ? centres[r] : (Value)0)
#define PIVOT(r) (pivots ? pivots[r] : (Value)0)

#if IS_FLOAT_B
#if IS_DOUBLE_B
#define LARGE 0x1p600
#else
#define LARGE 0x1p90f
#endif
#define UNIT(r) (!rough ? 1 : !isfinite(rough[r]) ? 1 / LARGE : fabs(rough[r]) < least ? LARGE : 1)
#else
#define UNIT(r) 1
#endif
#define IS_SETTLED(r) (rough && UNIT(r) == 1)

INLINE ValueB join(ValueB a, ValueB b) {
    return JOIN(a, b);
}

#define POW pow
INLINE ValueB term(Value x, long position, Value centre, Value pivot, RealB unit, RealB order) {
    return TERM(x, position, centre, pivot, unit);
}
// Any other term is a vector.
#undef POW
#define POW pow16

INLINE ValueB finish(ValueB total, Value centre, RealB unit, int epilogue, long repeats, RealB divisor, RealB order) {
    if (epilogue == KEEP) return total;
#if IS_FLOAT_B
    total = total * repeats / divisor;
    switch (epilogue) {
    case MEAN: return unit == 1 ? total : total * LARGE;
    case SQUARE: return unit == 1 ? total : total * LARGE * LARGE;
    case ROOT: return sqrt(total) * (unit == 1 ? 1 : unit < 1 ? LARGE : 1 / LARGE);
    case POWER: return pow(total, 1 / order) * FINITE_OR_ONE(centre);
    case LOG_ADD_CENTRE: return log(total) + centre;
    }
    return total;
#elif IS_COMPLEX_B
    return total * (RealB)repeats / divisor;
#else
    return times_b(total, repeats);
#endif
}

#define FINISH(p, r, total)                                                \
    store_c(out, (p) * results + (r), epilogue >= MEAN && IS_SETTLED(r) ? rough[r] \
            : finish(total, CENTRE(r), UNIT(r), epilogue, repeats, divisor, order))

#if FOR_GPU

// Each result of a group has `lanes` items. Neighbouring items have neighbouring results if `across`,
// and else neighbouring terms, whichever lie together in memory.
kernel void reduce_in_groups(STAGE, int lanes, int across, local ValueB *shared) {
    const int item = LOCAL_ITEM, width = get_local_size(0) / lanes;
    const int lane = across ? item / width : item % lanes, apart = across ? width : 1;
    long p = get_group_id(0);
    const long r = peel(&p, (results + width - 1) / width) * width + (across ? item % width : item / lanes);
    ValueB total = identity;
    if (r < results && !IS_SETTLED(r)) {
        const long start = locate(kept, r), end = min((p + 1) * part, terms);
        const Value centre = CENTRE(r), pivot = PIVOT(r);
        const RealB unit = UNIT(r);
        for (long j = p * part + lane; j < end; j += lanes) {
            total = join(total, term(load(source, start + locate(reduced, j)), j, centre, pivot, unit, order));
        }
    }
    for (int distance = lanes / 2; distance > 0; distance /= 2) {
        ValueB other;
        // Subgroups shuffle only some types.
#if IS_FLOAT_B
        EXCHANGE(other, total, shared + item, item, distance * apart)
#else
        EXCHANGE_THROUGH(barrier, other, total, shared + item, item, distance * apart)
#endif
        if (lane < distance) total = join(total, other);
    }
    if (r < results && lane == 0) FINISH(p, r, total);
}

#else

// An item has one part of each of `batch` results, and walks along their terms.
kernel void reduce_along(STAGE, long batch) {
    const long run = reduced.size[reduced.rank - 1], step = reduced.stride[reduced.rank - 1];
    long p = get_global_id(0);
    const long first = peel(&p, (results + batch - 1) / batch) * batch, end = min((p + 1) * part, terms);
    // A stretch of terms is joined by itself before it joins the total, which bounds rounding errors.
    const long first_column = p * part % run, longest = step == 1 ? 16 * CHAIN : CHAIN;
    for (long r = first; r < min(first + batch, results); r++) {
        const Value centre = CENTRE(r), pivot = PIVOT(r);
        const RealB unit = UNIT(r);
        const long start = locate(kept, r);
        ValueB total = identity;
        for (long j = IS_SETTLED(r) ? end : p * part, column = first_column; j < end;) {
            const long count = min(min(run - column, end - j), longest), at = start + locate(reduced, j);
            ValueB stretch = identity;
            long i = 0;
#if IS_FLOAT && IS_FLOAT_B
            if (step == 1 && count >= 16) {
                Value16 lanes = identity;
                for (; i + 16 <= count; i += 16) {
                    const Value16 x = load16(source, at + i), terms = TERM(x, 0, centre, pivot, unit);
                    lanes = JOIN(lanes, terms);
                }
                const Value8 eight = JOIN(lanes.lo, lanes.hi);
                const Value4 four = JOIN(eight.lo, eight.hi);
                stretch = join(join(four.x, four.z), join(four.y, four.w));
            }
#else
            if (step == 1) {
                for (; i < count; i++) stretch = join(stretch, term(load(source, at + i), j + i, centre, pivot, unit, order));
            }
#endif
            for (; i < count; i++) stretch = join(stretch, term(load(source, at + i * step), j + i, centre, pivot, unit, order));
            total = join(total, stretch);
            j += count;
            column = column + count == run ? 0 : column + count;
        }
        FINISH(p, r, total);
    }
}

// An item has one part of up to COLUMNS results that are neighbours in memory, and walks across them.
kernel void reduce_across(STAGE) {
    const long run = kept.size[kept.rank - 1];
    long p = get_global_id(0);
    const long column = peel(&p, (run + COLUMNS - 1) / COLUMNS) * COLUMNS;
    const long first = peel(&p, results / run) * run + column, start = locate(kept, first);
    const int count = min(run - column, (long)COLUMNS);
    ValueB totals[COLUMNS];
    Value centre[COLUMNS], pivot[COLUMNS];
    RealB unit[COLUMNS];
    bool settled = true;
    for (int i = 0; i < count; i++) {
        totals[i] = identity;
        centre[i] = CENTRE(first + i);
        pivot[i] = PIVOT(first + i);
        unit[i] = UNIT(first + i);
        settled &= IS_SETTLED(first + i);
    }
    for (long j = p * part; !settled && j < min((p + 1) * part, terms); j++) {
        const long at = start + locate(reduced, j);
        for (int i = 0; i < count; i++) {
            totals[i] = join(totals[i], term(load(source, at + i), j, centre[i], pivot[i], unit[i], order));
        }
    }
    for (int i = 0; i < count; i++) FINISH(p, first + i, totals[i]);
}

#endif
