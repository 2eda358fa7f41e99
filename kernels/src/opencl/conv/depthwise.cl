// Convolutions of each channel by itself. Their transposed form is `conv_spread` with weights.

kernel void conv_depthwise(ROW_PARAMETERS, Window window, global const Value *restrict input, Layout layout,
                           global const Value *restrict weights, int has_bias, global const Value *restrict bias,
                           global Value *restrict out) {
    const Axis down = window.down, across = window.across;
    const long channels = layout.size[1];
    ROW(image, unused, channel, row, 1, channels, down.count) {
        global Value *to = out + ((image * channels + channel) * down.count + row) * across.count;
        Value sum = has_bias ? bias[channel] : 0;
#if !FOR_GPU
        for (int at = 0; at < across.count; at++) to[at] = sum;
#endif
        for (int tap_down = 0; tap_down < down.taps; tap_down++) {
            const int y = source_of(down, row, tap_down);
            if (!is_inside(down, y)) continue;
            const long start = row_start(layout, image, channel, y);
            for (int tap_across = 0; tap_across < across.taps; tap_across++) {
                const Value weight = weights[(channel * down.taps + tap_down) * across.taps + tap_across];
#if FOR_GPU
                const int x = source_of(across, lane, tap_across);
                if (is_inside(across, x)) sum += weight * input[start + x * layout.stride[3]];
#else
                const int first = outputs_before(across, tap_across, 0);
                add_scaled(to + first, 1, input + start + source_of(across, first, tap_across) * layout.stride[3],
                           across.stride * layout.stride[3], weight,
                           outputs_before(across, tap_across, across.input) - first);
#endif
            }
        }
#if FOR_GPU
        to[lane] = sum;
#endif
    }
}

// Writes (channels, parts, taps, lanes) partial sums. A part is a stretch of the rows of all images,
// and a lane takes every `lanes`-th column.
kernel void conv_depthwise_weight(long items, long lanes, long parts, Window window, global const Value *restrict input,
                                  Layout layout, global const Value *restrict upstream, Layout upstream_layout,
                                  global Value *restrict sums) {
    ITEM(item, items);
    const Axis down = window.down, across = window.across;
    long channel = item;
    const int lane = peel(&channel, lanes), tap_across = peel(&channel, across.taps), tap_down = peel(&channel, down.taps);
    const long part = peel(&channel, parts), rows = window.images * down.count, share = quotient(rows + parts - 1, parts);
    const int first = outputs_before(across, tap_across, 0), end = outputs_before(across, tap_across, across.input);
    const long step = across.stride * layout.stride[3], upstream_step = upstream_layout.stride[3];

    Value total = 0;
    for (long at = part * share; at < min(rows, (part + 1) * share); at++) {
        long image = at;
        const int row = peel(&image, down.count), y = source_of(down, row, tap_down);
        if (!is_inside(down, y)) continue;
        const long from = row_start(layout, image, channel, y) + source_of(across, 0, tap_across) * layout.stride[3];
        const long gradient = row_start(upstream_layout, image, channel, row);
        long column = first + lane;
        Value sum = 0;
#if !FOR_GPU
        if (step == 1 && upstream_step == 1) {
            Value8 eight = 0;
            for (; column + 8 <= end; column += 8) eight += load8(input, from + column) * load8(upstream, gradient + column);
            const Value4 four = eight.lo + eight.hi;
            sum = (four.x + four.y) + (four.z + four.w);
        }
#endif
        for (; column < end; column += lanes) sum += input[from + column * step] * upstream[gradient + column * upstream_step];
        total += sum;
    }
    sums[item] = total;
}
