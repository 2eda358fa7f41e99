// What lets a kernel on rows be written once for both kinds of device.
//
// A row belongs to a team. On a GPU that is `lanes` items of a group, which take its elements in turn
// and meet in local memory. On a CPU driver it is one item, which takes them a vector at a time.
// Either way a Chunk is what one item takes at once.

#if FOR_GPU
#define WIDTH 1
typedef Real Chunk;
#define PLACES 0
#else
#define WIDTH 16
typedef Value16 Chunk;
#define PLACES ((Chunk)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15))
#endif

typedef struct {
    // `len` is 0 for a team that only fills up its group. It still has to reach every barrier.
    long row, len;
    int lane, lanes;
    local Real *shared;
} Team;

#define ROWS long rows, long len, int lanes, local Real *shared

INLINE Team find_team(ROWS) {
    const int item = LOCAL_ITEM;
    const long row = get_group_id(0) * (get_local_size(0) / lanes) + item / lanes;
    const Team team = {row < rows ? row : 0, row < rows ? len : 0, item % lanes, lanes, shared + item};
    return team;
}

#define TEAM const Team team = find_team(rows, len, lanes, shared)
#define EACH(i) for (long i = team.lane * WIDTH; i < team.len; i += team.lanes * WIDTH)
// Whether this is the item that writes what the whole row has one of.
#define LEADS (team.lane == 0 && team.len > 0)

// One row of a view.
typedef struct {
    global const Stored *data;
    long start, step, len;
} Row;

#define VIEW(name) global const Stored *name, Layout name##_layout

INLINE Row find_row(global const Stored *data, Layout layout, long row, long len) {
    const long start = locate(layout, row * len);
    const Row found = {data, start, locate(layout, row * len + 1) - start, len};
    return found;
}

#define ROW(name, row) find_row(name, name##_layout, row, len)

// The chunk at i. Places past the end hold `fill`, as all do for a view that is null.
INLINE Chunk take(Row row, long i, Real fill) {
    if (!row.data) return fill;
#if FOR_GPU
    return load(row.data, row.start + i * row.step);
#else
    if (row.step == 1 && i + WIDTH <= row.len) return load16(row.data, row.start + i);
    Real values[WIDTH];
    for (int j = 0; j < WIDTH; j++) {
        values[j] = i + j < row.len ? load(row.data, row.start + (i + j) * row.step) : fill;
    }
    return vload16(0, values);
#endif
}

// Defines a function that writes the chunk at i of a dense row.
#if FOR_GPU
#define DEFINE_PUT(name, Type, one, vector) \
    INLINE void name(global Type *out, long row, long len, long i, Chunk chunk) { one(out, row * len + i, chunk); }
#else
#define DEFINE_PUT(name, Type, one, vector)                                          \
    INLINE void name(global Type *out, long row, long len, long i, Chunk chunk) {    \
        if (i + WIDTH <= len) {                                                      \
            vector(out, row * len + i, chunk);                                       \
        } else {                                                                     \
            Real values[WIDTH];                                                      \
            vstore16(chunk, 0, values);                                              \
            for (int j = 0; j < len - i; j++) one(out, row * len + i + j, values[j]); \
        }                                                                            \
    }
#endif

#define STORE_REAL(p, i, value) (p)[i] = (value)
#define STORE_REALS(p, i, value) vstore16(value, 0, (p) + (i))
DEFINE_PUT(put, Stored, store, store16)
DEFINE_PUT(put_real, Real, STORE_REAL, STORE_REALS)

#define PUT(out, i, chunk) put(out, team.row, len, i, chunk)

// Defines a function that joins the chunks of a whole team. Every item gets the result.
#if FOR_GPU
#define DEFINE_MEET(name, join)                                              \
    INLINE Real name(Team team, Chunk own) {                                 \
        for (int distance = team.lanes / 2; distance > 0; distance /= 2) {   \
            Real other;                                                      \
            EXCHANGE(other, own, team.shared, team.lane, distance)           \
            own = join(own, other);                                          \
        }                                                                    \
        return own;                                                          \
    }
#else
#define DEFINE_MEET(name, join)                                  \
    INLINE Real name(Team team, Chunk own) {                     \
        const Value8 eight = join(own.lo, own.hi);               \
        const Value4 four = join(eight.lo, eight.hi);            \
        const Real left = join(four.x, four.z), right = join(four.y, four.w); \
        return join(left, right);                                \
    }
#endif

#define ADD(a, b) ((a) + (b))
// A NaN never wins, so it must not be `a`.
#define GREATER(a, b) ((b) > (a) ? (b) : (a))
DEFINE_MEET(team_sum, ADD)
DEFINE_MEET(team_max, GREATER)

// Declares the sum of an expression in i over the row. It is added up in blocks, to stay accurate.
#define SUM(name, i, expression)                                      \
    Chunk name##_blocks = 0, name##_block = 0;                        \
    int name##_count = 0;                                             \
    EACH(i) {                                                         \
        const Chunk term = (expression);                              \
        name##_block += i + WIDTH <= len ? term : PLACES < (Real)(len - i) ? term : 0; \
        if (++name##_count % 64 == 0) {                               \
            name##_blocks += name##_block;                            \
            name##_block = 0;                                         \
        }                                                             \
    }                                                                 \
    const Real name = team_sum(team, name##_blocks + name##_block)
