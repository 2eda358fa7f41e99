// The matrix product for CPU drivers.
//
// A group is one item, and its local memory is its share of the cache. For each stretch of k it
// packs its columns of the right operand into panels. Then it takes the left operand ROWS rows at a
// time, and runs them along the panels with a ROWS x COLUMNS tile of sums in vector registers.

#define COLUMNS (LANES * VECTORS)
typedef PASTE(Value, LANES) Lanes;
#define read_lanes PASTE(vload, LANES)
#define write_lanes PASTE(vstore, LANES)

#define EIGHT(p) (*(local Value8 *)(p))

// Writes the 8 x 8 block whose columns start `step` apart in `source` as rows of a panel. Each
// round of shuffles is one instruction on x86.
INLINE void transpose(local Value *restrict panel, global const Right *restrict source, long step) {
    Value8 a[8], b[8];
#pragma unroll
    for (int i = 0; i < 8; i++) a[i] = load_right8(source, i * step);
#pragma unroll
    for (int i = 0; i < 8; i += 2) {
        const Value16 both = (Value16)(a[i], a[i + 1]);
        b[i] = both.s08194c5d;
        b[i + 1] = both.s2a3b6e7f;
    }
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const Value16 both = (Value16)(b[i / 2 * 4 + i % 2], b[i / 2 * 4 + i % 2 + 2]);
        a[2 * i] = both.s018945cd;
        a[2 * i + 1] = both.s23ab67ef;
    }
#pragma unroll
    for (int i = 0; i < 4; i++) {
        EIGHT(panel + i * COLUMNS) = (Value8)(a[i].lo, a[i + 4].lo);
        EIGHT(panel + (i + 4) * COLUMNS) = (Value8)(a[i].hi, a[i + 4].hi);
    }
}

// Packs `depth` rows of `columns` into panels that start `pitch` apart. Zeros fill up the last.
INLINE void pack_right(local Value *restrict panels, long pitch, global const Right *restrict source,
                       long row_step, long column_step, long depth, ulong columns) {
#define COLUMN(j) (panels + (j) / COLUMNS * pitch + (j) % COLUMNS)
    const ulong whole = columns / 8 * 8;
    long packed_rows = 0;
    if (column_step == 1) {
        packed_rows = depth;
        for (long p = 0; p < depth; p++) {
            for (ulong j = 0; j < whole; j += 8) EIGHT(COLUMN(j) + p * COLUMNS) = load_right8(source, p * row_step + j);
        }
    } else if (row_step == 1) {
        packed_rows = depth / 8 * 8;
        for (ulong j = 0; j < whole; j += 8) {
            for (long p = 0; p < packed_rows; p += 8) {
                transpose(COLUMN(j) + p * COLUMNS, source + (long)j * column_step + p, column_step);
            }
        }
    }
    for (ulong j = 0; j < (columns + COLUMNS - 1) / COLUMNS * COLUMNS; j++) {
#pragma unroll 1
        for (long p = j < whole ? packed_rows : 0; p < depth; p++) {
            COLUMN(j)[p * COLUMNS] = j < columns ? load_right(source, p * row_step + (long)j * column_step) : 0;
        }
    }
}

// Copies ROWS rows, of which `rows` exist, keeping the direction that memory runs in. Returns the
// distances between the copy's rows and between its columns.
INLINE long2 pack_left(local Value *restrict strip, global const Left *restrict source, long row_step,
                       long column_step, long rows, long depth) {
    if (row_step == 1 && rows >= 8) {
        for (long p = 0; p < depth; p++) EIGHT(strip + 8 * p) = load_left8(source, p * column_step);
        return (long2)(1, 8);
    }
    const long pitch = (depth + 7) / 8 * 8, whole = column_step == 1 ? depth / 8 * 8 : 0;
#pragma unroll 1
    for (long i = 0; i < ROWS; i++) {
        const long start = least(i, rows - 1) * row_step;
        for (long p = 0; p < whole; p += 8) EIGHT(strip + i * pitch + p) = load_left8(source, start + p);
#pragma unroll 1
        for (long p = whole; p < depth; p++) strip[i * pitch + p] = load_left(source, start + p * column_step);
    }
    return (long2)(pitch, 1);
}

// Multiplies a strip by a panel into the tile at `row` and `column`, of which `rows` and `columns` exist.
INLINE void multiply_tile(const Product product, const Job job, local const Value *strip, long2 steps,
                          local const Lanes *panel, long depth, global const Bias *bias,
                          global Value *target, long row, long column, long rows, long columns) {
    Lanes sums[ROWS * VECTORS];
#pragma unroll
    for (int i = 0; i < ROWS * VECTORS; i++) sums[i] = 0;
#pragma unroll 4
    for (long p = 0; p < depth; p++) {
#pragma unroll
        for (int i = 0; i < ROWS * VECTORS; i++) {
            sums[i] += (Lanes)strip[i / VECTORS * steps.x + p * steps.y] * panel[p * VECTORS + i % VECTORS];
        }
    }
    const bool plain_bias = !product.has_bias || product.bias_column == 1;
    if (columns >= COLUMNS && product.target_column == 1 && plain_bias && !product.negate) {
#pragma unroll
        for (int i = 0; i < ROWS * VECTORS; i++) {
            const long r = row + i / VECTORS, c = column + i % VECTORS * LANES;
            if (i / VECTORS >= rows) continue;
            global Value *out = target + job.target + r * product.target_row + c;
            Lanes sum = sums[i];
            if (product.has_bias) sum += PASTE(load_bias, LANES)(bias, bias_of(product, r, c));
            if (product.accumulate) sum += read_lanes(0, out);
            write_lanes(sum, 0, out);
        }
        return;
    }
    Value spilled[ROWS * COLUMNS];
#pragma unroll
    for (int i = 0; i < ROWS * VECTORS; i++) write_lanes(sums[i], i, spilled);
#pragma unroll 1
    for (long i = 0; i < least(rows, ROWS); i++) {
#pragma unroll 1
        for (long j = 0; j < least(columns, COLUMNS); j++) {
            write_result(product, job, bias, target, row + i, column + j, spilled[i * COLUMNS + j]);
        }
    }
}

// Each item computes `height` x `width` results, `stretch` steps of k at a time.
kernel void matmul_packed(PRODUCT_PARAMETERS(Value), long height, long width, long stretch,
                          local Lanes *scratch) {
    long index = get_global_id(0);
    const long first_column = peel(&index, blocks_of(product.n, width)) * width;
    const long first_row = peel(&index, blocks_of(product.m, height)) * height;
    const long columns = least(product.n - first_column, width);
    const long end_row = least(product.m, first_row + height);
    const Job job = JOB(index);
    // The spare row keeps the panels from all falling into one set of the cache.
    const long pitch = (stretch + 1) * COLUMNS;
    local Value *panels = (local Value *)scratch, *strip = panels + width / COLUMNS * pitch;

    Product pass = product;
    for (long first = 0; first < job.k; first += stretch) {
        const long depth = least(job.k - first, stretch);
        const long corner = job.right + first * product.right_row + first_column * product.right_column;
        pack_right(panels, pitch, right + corner, product.right_row, product.right_column, depth, columns);
        for (long row = first_row; row < end_row; row += ROWS) {
            const long start = job.left + row * product.left_row + first * product.left_column;
            const long2 steps =
                pack_left(strip, left + start, product.left_row, product.left_column, product.m - row, depth);
            for (long j = 0; j < columns; j += COLUMNS) {
                multiply_tile(pass, job, strip, steps, (local const Lanes *)(panels + j / COLUMNS * pitch), depth,
                              bias, target, row, first_column + j, end_row - row, columns - j);
            }
        }
        pass.has_bias = false;
        pass.accumulate = true;
    }
}
