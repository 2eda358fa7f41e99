// Block `index` of a draw from the random stream: the same bits as `Draw::block` gives.

// Philox4x32-10.
INLINE uint4 random_block(ulong seed, ulong number, ulong index) {
    uint a = index, b = index >> 32, c = number, d = number >> 32, key0 = seed, key1 = seed >> 32;
#pragma unroll
    for (int round = 0; round < 10; round++) {
        const ulong first = (ulong)a * 0xD2511F53u, second = (ulong)c * 0xCD9E8D57u;
        a = (uint)(second >> 32) ^ b ^ key0;
        b = second;
        c = (uint)(first >> 32) ^ d ^ key1;
        d = first;
        key0 += 0x9E3779B9u;
        key1 += 0xBB67AE85u;
    }
    return (uint4)(a, b, c, d);
}
