// Running sums of rows of the first type, added in the second and stored in the third. An item has
// one piece of a row.

#define PIECE                                                                           \
    const long pieces = (len + piece - 1) / piece;                                      \
    ITEM(item, rows * pieces);                                                          \
    long row = item;                                                                    \
    const long first = peel(&row, pieces) * piece, count = min(piece, len - first);     \
    const long start = locate(layout, row * len + first), step = locate(layout, row * len + first + 1) - start

kernel void sum_pieces(long rows, long len, long piece, global const Stored *source, Layout layout,
                       global ValueB *totals) {
    PIECE;
    ValueB total = 0;
    for (long i = 0; i < count; i++) total = plus_b(total, load(source, start + i * step));
    totals[item] = total;
}

// `earlier` has the running sums of the pieces' totals, and is not read if a row is one piece.
kernel void scan_pieces(long rows, long len, long piece, global const Stored *source, Layout layout,
                        global const ValueB *earlier, global StoredC *out) {
    PIECE;
    const ValueB before = first > 0 ? earlier[item - 1] : (ValueB)0;
    ValueB total = 0;
    for (long i = 0; i < count; i++) {
        total = plus_b(total, load(source, start + i * step));
        store_c(out, row * len + first + i, plus_b(before, total));
    }
}
