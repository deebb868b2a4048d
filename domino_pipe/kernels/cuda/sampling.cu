// Counter-based random draws, equal to cpu/draws.py. Header-free, so that bare NVRTC compiles it.
typedef long long i64;
typedef unsigned long long u64;

#define WEIGHT_BLOCK 16
#define MIX_1 0xBF58476D1CE4E5B9ULL
#define MIX_2 0x94D049BB133111EBULL

__device__ static i64 thread_index() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }

__device__ static u64 random_bits(u64 key, i64 counter) {
    u64 x = key + ((u64)counter + 1) * 0x9E3779B97F4A7C15ULL;
    x = (x ^ (x >> 30)) * MIX_1;
    x = (x ^ (x >> 27)) * MIX_2;
    return x ^ (x >> 31);
}

__device__ static u64 scramble(u64 half, u64 key, int width) {
    u64 x = (half ^ key) * MIX_1;
    return ((x ^ (x >> 32)) * MIX_2) >> (64 - width);
}

__device__ static i64 integer_weight(double weight, double scale) { return (i64)(weight * scale) + (weight > 0); }

__device__ static double logarithm(double value) {
    i64 pattern = __double_as_longlong(value);
    i64 exponent = (pattern - 0x3FE6A09E667F3BCDLL) >> 52;
    double mantissa = __longlong_as_double(pattern - exponent * (1LL << 52));
    double z = (mantissa - 1.0) / (mantissa + 1.0), s = z * z;
    double series = 1.0 + s * (1.0 / 3 + s * (1.0 / 5 + s * (1.0 / 7 + s * (1.0 / 9 + s * (1.0 / 11 + s * (1.0 / 13))))));
    return exponent * 0.6931471805599453 + 2.0 * z * series;
}

// Entries first .. first + count of a keyed permutation of range(n).
extern "C" __global__ void permute(i64 count, i64 n, i64 first, u64 key, i64* rows) {
    i64 i = thread_index();
    if (i >= count) return;
    int width = 6;
    while (width < 63 && (1LL << width) < n) width++;
    int low_width = width / 2, high_width = width - low_width, rounds = width <= 12 ? 8 : 3;
    u64 value = first + i;
    do {
        u64 high = value >> low_width, low = value & ((1ULL << low_width) - 1);
        for (int turn = 0; turn < rounds; turn++) {
            high ^= scramble(low, random_bits(key, 2 * turn), high_width);
            low ^= scramble(high, random_bits(key, 2 * turn + 1), low_width);
        }
        value = (high << low_width) | low;
    } while (value >= (u64)n);
    rows[i] = (i64)value;
}

extern "C" __global__ void block_sums(i64 count, const double* weights, i64 n, double scale, i64* sums) {
    i64 block = thread_index();
    if (block >= count) return;
    i64 total = 0;
    for (i64 i = block * WEIGHT_BLOCK; i < (block + 1) * WEIGHT_BLOCK && i < n; i++) total += integer_weight(weights[i], scale);
    sums[block] = total;
}

// Weighted draws with replacement.
extern "C" __global__ void weighted_draws(i64 count, const double* weights, const i64* cumulative, i64 blocks,
                                          double scale, u64 key, i64* rows) {
    i64 i = thread_index();
    if (i >= count) return;
    i64 target = (i64)__umul64hi(random_bits(key, i), (u64)cumulative[blocks - 1]), block = 0;
    for (i64 length = blocks; length > 1; length -= length / 2)
        if (cumulative[block + length / 2 - 1] <= target) block += length / 2;
    if (block) target -= cumulative[block - 1];
    i64 row = block * WEIGHT_BLOCK;
    while ((target -= integer_weight(weights[row], scale)) >= 0) row++;
    rows[i] = row;
}

// `order` sorts the draws stably, so a row's first draw leads its group.
extern "C" __global__ void mark_first_draws(i64 count, const i64* rows, const i64* order, bool* is_first) {
    i64 i = thread_index();
    if (i >= count) return;
    is_first[order[i]] = i == 0 || rows[order[i]] != rows[order[i - 1]];
}

// Each row's time in an exponential race. `taken` is sorted; its rows never finish.
extern "C" __global__ void race_times(i64 count, const double* weights, const i64* taken, i64 taken_count, u64 key,
                                      double* times) {
    i64 i = thread_index();
    if (i >= count) return;
    i64 low = 0, high = taken_count;
    while (low < high) {
        i64 middle = (low + high) / 2;
        if (taken[middle] < i) low = middle + 1; else high = middle;
    }
    double uniform = ((double)(random_bits(key, i) >> 12) + 0.5) * 2.220446049250313e-16;
    if (low < taken_count && taken[low] == i) times[i] = 1e300;
    else times[i] = weights[i] > 0 ? logarithm(-logarithm(uniform)) - logarithm(weights[i]) : 1e4 + uniform;
}
