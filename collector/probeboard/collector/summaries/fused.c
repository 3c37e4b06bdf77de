/* The passes that host.py makes over a tensor, as one. fused.py defines WIDTH, and the places
 * in the vector of sums.
 *
 * Sums run in a fixed number of lanes, so a compiler can vectorise them without reordering them,
 * and every processor gives the same bits.
 */

#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum { LANES = 16, WORD_LANES = 8 }; /* a cache line of either */
enum { AHEAD = 2048 };               /* bytes. The processor's own prefetching stops at each page */

static inline void prefetch_beyond(const void *address) {
    __builtin_prefetch((const void *)((uintptr_t)address + AHEAD));
}

typedef struct {
    float max[LANES], min[LANES], total[LANES], squares[LANES], signed_total[LANES];
    int32_t zeros[LANES];
} Lanes;

static inline void add_run(Lanes *restrict lanes, const float *restrict values,
                           const float *restrict signs, float *restrict columns, size_t count) {
#pragma GCC unroll 1
    for (size_t i = 0; i < count; i++) {
        float value = values[i], with_sign = value * signs[i];
        lanes->max[i] = value > lanes->max[i] ? value : lanes->max[i];
        lanes->min[i] = value < lanes->min[i] ? value : lanes->min[i];
        lanes->total[i] += value;
        lanes->squares[i] += value * value;
        lanes->signed_total[i] += with_sign;
        lanes->zeros[i] += value == 0;
        columns[i] += with_sign;
    }
}

/* Of a span whose first element lies in `column` of `row`. The sums begin as zeros. */
void reduce(const float *values, const float *signs, size_t count, size_t column, size_t row,
            double *sums) {
    double *column_sums = sums + MOMENTS, *row_sums = column_sums + WIDTH;
    float columns[WIDTH] = {0};
    double total[LANES] = {0}, squares[LANES] = {0};
    Lanes lanes = {0};
    for (int i = 0; i < LANES; i++) lanes.max[i] = lanes.min[i] = values[0];
    for (size_t at = 0; at < count; column = 0, row++) {
        size_t end = at + WIDTH - column < count ? at + WIDTH - column : count;
        for (; at + LANES <= end; at += LANES, column += LANES) {
            prefetch_beyond(values + at);
            prefetch_beyond(signs + at);
            add_run(&lanes, values + at, signs + at, columns + column, LANES);
        }
        add_run(&lanes, values + at, signs + at, columns + column, end - at);
        at = end;
        double row_sum = 0; /* float32 sums only one row, which keeps its rounding small */
        for (int i = 0; i < LANES; i++) {
            total[i] += lanes.total[i];
            squares[i] += lanes.squares[i];
            row_sum += lanes.signed_total[i];
            lanes.total[i] = lanes.squares[i] = lanes.signed_total[i] = 0;
        }
        row_sums[row % WIDTH] += row_sum;
    }
    sums[MAX] = sums[MIN] = values[0];
    sums[SCALE] = 1;
    for (int i = 0; i < LANES; i++) {
        if (lanes.max[i] > sums[MAX]) sums[MAX] = lanes.max[i];
        if (lanes.min[i] < sums[MIN]) sums[MIN] = lanes.min[i];
        sums[TOTAL] += total[i];
        sums[SQUARES] += squares[i];
        sums[ZERO] += lanes.zeros[i];
    }
    for (int i = 0; i < WIDTH; i++) column_sums[i] = columns[i];
}

static inline void add_weighted(float *restrict sums, float *restrict squares,
                                const float *restrict values, const float *restrict weights,
                                size_t count) {
#pragma GCC unroll 1
    for (size_t i = 0; i < count; i++) {
        sums[i] += values[i] * weights[i];
        squares[i] += values[i] * values[i];
    }
}

/* A row of `lanes` sums and squares for each token. They begin as zeros. LANES divides `lanes`. */
void add_in_lanes(const float *values, const float *weights, size_t tokens, size_t width,
                  size_t lanes, float *sums, float *squares) {
    for (; tokens; tokens--, values += width, sums += lanes, squares += lanes) {
        size_t at = 0, lane = 0;
        for (; at + LANES <= width; at += LANES, lane = lane + LANES < lanes ? lane + LANES : 0) {
            prefetch_beyond(values + at);
            add_weighted(sums + lane, squares + lane, values + at, weights + at, LANES);
        }
        add_weighted(sums + lane, squares + lane, values + at, weights + at, width - at);
    }
}

static inline uint64_t mixed(uint64_t word, uint64_t place) {
    word += place * 0x9E3779B97F4A7C15;
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9;
    word = (word ^ word >> 27) * 0x94D049BB133111EB;
    return word ^ word >> 31;
}

static inline void add_words(uint64_t *restrict lanes, const char *restrict bytes,
                             uint64_t *restrict columns, size_t count) {
#pragma GCC unroll 1
    for (size_t i = 0; i < count; i++) {
        uint64_t word;
        memcpy(&word, bytes + 8 * i, 8);
        lanes[i] += word;
        columns[i] += word;
    }
}

/* A hash of the sums of the words in each row and each column. */
uint64_t fingerprint(const char *bytes, size_t size) {
    uint64_t columns[WIDTH] = {0}, last = 0, hash = 0, place = 0;
    for (size_t left = size / 8, count; left; left -= count, bytes += 8 * count) {
        uint64_t lanes[WORD_LANES] = {0}, row = 0;
        size_t at = 0;
        for (count = left < WIDTH ? left : WIDTH; at + WORD_LANES <= count; at += WORD_LANES) {
            prefetch_beyond(bytes + 8 * at);
            add_words(lanes, bytes + 8 * at, columns + at, WORD_LANES);
        }
        add_words(lanes, bytes + 8 * at, columns + at, count - at);
        for (int i = 0; i < WORD_LANES; i++) row += lanes[i];
        hash += mixed(row, ++place);
    }
    for (int i = 0; i < WIDTH; i++) hash += mixed(columns[i], ++place);
    memcpy(&last, bytes, size % 8);
    return hash + mixed(last, ++place);
}
