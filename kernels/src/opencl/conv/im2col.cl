// Between images and matrices with a column for each pixel of a block.

#if !FOR_GPU

// Writes (channels, taps, images, rows, columns).
kernel void conv_patches(ROW_PARAMETERS, Window window, global const Value *restrict input, Layout layout,
                         global Value *restrict patches) {
    const Axis down = window.down, across = window.across;
    ROW(term, tap_across, image, row, across.taps, window.images, down.count) {
        const long channel = quotient(term, down.taps);
        const int y = source_of(down, row, term - channel * down.taps);
        const long start = row_start(layout, window.first_image + image, channel, y);
        global Value *to = patches + (((term * across.taps + tap_across) * window.images + image) * down.count + row) * across.count;
        const int first = outputs_before(across, tap_across, 0);
        const int end = is_inside(down, y) ? outputs_before(across, tap_across, across.input) : first;
        const long step = across.stride * layout.stride[3];
        const long from = start + source_of(across, 0, tap_across) * layout.stride[3];
        if (across.count >= 8 && end - first < across.count) {
            for (int at = 0; at < first; at += 8) store8(to, min(at, (int)across.count - 8), 0);
            for (int at = across.count; at > end; at -= 8) store8(to, max(at - 8, 0), 0);
        } else if (end - first < across.count) {
            for (int at = 0; at < across.count; at++) to[at] = 0;
        }
        if (step == 1 && end - first >= 8) {
            for (int at = first; at < end - 8; at += 8) store8(to, at, load8(input, from + at));
            store8(to, end - 8, load8(input, from + end - 8));
        } else {
            for (int at = first; at < end; at++) to[at] = input[from + at * step];
        }
    }
}

// Moves (channels, images, pixels) to a block of the output, whose pixels follow each other.
kernel void conv_place(ROW_PARAMETERS, global const Value *restrict sums, int has_bias, global const Value *restrict bias,
                       global Value *restrict out, Layout block) {
    const long images = block.size[0], pixels = block.size[2] * block.size[3];
    ROW(channel, unused, also_unused, image, 1, 1, images) {
        const Value addend = has_bias ? bias[channel] : 0;
        global const Value *from = sums + (channel * images + image) * pixels;
        global Value *to = out + row_start(block, image, channel, 0);
        for (long at = 0; at < pixels; at++) to[at] = from[at] + addend;
    }
}

#endif

// Adds to each element of a region of the input the sources of the taps that read it. Each element
// has one writer, so nothing needs atomics.
kernel void conv_spread(ROW_PARAMETERS, Window window, long channels, long top, long height, long left, long width,
                        global const Value *restrict sources, Layout layout, int has_weights,
                        global const Value *restrict weights, global Value *restrict out) {
    const Axis down = window.down, across = window.across;
    ROW(image, unused, channel, row, 1, channels, height) {
        const int y = top + row;
        global Value *to = out + (((window.first_image + image) * channels + channel) * down.input + y) * across.input;
#if FOR_GPU
        const int x = left + lane;
        Value sum = 0;
#endif
        for (int tap_down = 0; tap_down < down.taps; tap_down++) {
            const int source_row = outputs_before(down, tap_down, y);
            if (source_row == down.count || source_of(down, source_row, tap_down) != y) continue;
            for (int tap_across = 0; tap_across < across.taps; tap_across++) {
                const long tap = tap_down * across.taps + tap_across;
                const long start = row_start(layout, image, channel, source_row) + tap * layout.stride[4];
                const Value weight = has_weights ? weights[channel * down.taps * across.taps + tap] : 1;
#if FOR_GPU
                const int column = outputs_before(across, tap_across, x);
                if (column < across.count && source_of(across, column, tap_across) == x) {
                    sum += weight * sources[start + column * layout.stride[3]];
                }
#else
                const int first = outputs_before(across, tap_across, 0);
                add_scaled(to + source_of(across, first, tap_across), across.stride,
                           sources + start + first * layout.stride[3], layout.stride[3], weight,
                           outputs_before(across, tap_across, across.input) - first);
#endif
            }
        }
#if FOR_GPU
        to[x] += sum;
#endif
    }
}
