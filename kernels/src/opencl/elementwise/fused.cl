// A fused program. generate.rs writes its PARAMETERS and its BODY from the macros here.
//
// Each value is `Lanes`. One for a whole row is the same in every lane. A vector never crosses a
// multiple of `run`, so its elements are evenly spaced in every input and target.

#define GRID long columns, long group, long run, long depth, long width

#if WIDTH > 1
#define FIRST(x) (x).s0
#else
#define FIRST(x) (x)
#endif

// The joins of reductions, where a NaN wins, and what leaves a result as it is.
#define JOIN_Sum(a, b) ((a) + (b))
#define JOIN_Prod(a, b) ((a) * (b))
#define JOIN_Max(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))
#define JOIN_Min(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))
#define NEUTRAL_Sum ZERO
#define NEUTRAL_Prod ONE
#define NEUTRAL_Max ((Lanes)-INFINITY)
#define NEUTRAL_Min ((Lanes)INFINITY)
DEFINE_MEET(meet_Sum, JOIN_Sum)
DEFINE_MEET(meet_Prod, JOIN_Prod)
DEFINE_MEET(meet_Max, JOIN_Max)
DEFINE_MEET(meet_Min, JOIN_Min)

#define TAKE_TERM(join, total, term) {                                   \
    const Lanes next = PLACES < (Real)count ? (term) : NEUTRAL_##join;   \
    total = JOIN_##join(total, next);                                    \
}

INLINE void write_spaced(global void *p, long type, long i, long step, int count, Lanes values) {
#if WIDTH > 1
    if (step != 1) {
        Value lanes[WIDTH];
        vstore16(values, 0, lanes);
        for (int lane = 0; lane < count; lane++) scatter(lanes + lane, p, type, i + lane * step, 1);
        return;
    }
#endif
    write_lanes(p, type, i, count, values);
}

#if BY_COLUMNS

// An item takes a vector of columns down `depth` rows of a group, and writes one part of their totals.
#define EACH_POSITION for (long at = top * columns + column; at < bottom * columns; at += columns)
#define WRITE_TOTAL(join, parts, total, divisor) write_lanes(parts, OWN_TYPE, part * columns + column, count, total / divisor)

kernel void run_by_columns(long items, GRID PARAMETERS) {
    ITEM(item, items);
    long part = item;
    const long inside = peel(&part, (run + WIDTH - 1) / WIDTH) * WIDTH, column = peel(&part, columns / run) * run + inside;
    const int count = min(run - inside, (long)WIDTH);
    long which = part;
    const long down = peel(&which, (group + depth - 1) / depth);
    const long top = which * group + down * depth, bottom = min(top + depth, (which + 1) * group);
    BODY
}

#elif !PRODUCTS

// A team takes `width` columns of `depth` rows, a row at a time. All rows are one group.
#if FOR_GPU
#define EACH_POSITION for (long at = start + team.lane, count = 1; at < start + team.len; at += team.lanes)
#else
#define EACH_POSITION                                                                      \
    for (long at = start, count, end = start + team.len, edge = (quotient(at, run) + 1) * run; \
         count = min(min(end, edge) - at, (long)WIDTH), at < end; at += count, edge += at == edge ? run : 0)
#endif
#define WRITE_TOTAL(join, parts, total, divisor) {                       \
    const Real whole = meet_##join(team, total) / divisor;               \
    if (LEADS) parts[row * across + piece] = whole;                      \
}

kernel void run_by_rows(ROWS, GRID PARAMETERS) {
    Team team = find_team(rows, len, lanes, shared);
    long band = team.row;
    const long across = (columns + width - 1) / width, piece = peel(&band, across);
    const long own = min(team.len, columns - piece * width);
    // Every team of a work-group reaches the same barriers, so it goes through `depth` rows whether or not it has them.
    for (long next = band * depth; next < (band + 1) * depth; next++) {
        const long row = min(next, group - 1), start = row * columns + piece * width;
        team.len = next < group ? own : 0;
        BODY
    }
}

#endif
