// Cutting a size into blocks.

INLINE long blocks_of(long size, long block) { return quotient(size + block - 1, block); }

INLINE long least(long a, long b) { return a < b ? a : b; }
