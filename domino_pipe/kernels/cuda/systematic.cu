// Picks rows at even steps along their measures, equal to cpu/sweeps.py. Header-free, so that bare NVRTC compiles it.
typedef long long i64;

#define ONE (1LL << 30)
#define EVERY_ROW 1e200

// A sweep's row in `sweeps`. Its first row and first pick are counted over all sweeps.
enum { FIRST_ROW, FIRST_PICK, TABLE_ROW, PHASE, WIDTH };

__device__ static i64 thread_index() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }

// The last sweep whose entry in that column is at most `value`.
__device__ static i64 sweep_of(const i64* sweeps, i64 sweep_count, int column, i64 value) {
    i64 low = 0, high = sweep_count - 1;
    while (low < high) {
        i64 middle = (low + high + 1) / 2;
        if (sweeps[WIDTH * middle + column] <= value) low = middle;
        else high = middle - 1;
    }
    return low;
}

extern "C" __global__ void sweep_measures(i64 count, const float* table, i64 stride, i64 column, const i64* sweeps,
                                          const double* scales, i64 sweep_count, i64* measures) {
    i64 i = thread_index();
    if (i >= count) return;
    i64 sweep = sweep_of(sweeps, sweep_count, FIRST_ROW, i);
    const i64* own = sweeps + WIDTH * sweep;
    double scaled = (double)table[(own[TABLE_ROW] + i - own[FIRST_ROW]) * stride + column] * scales[sweep];
    i64 measure = (i64)(scaled < (double)ONE ? scaled : (double)ONE) + 1;
    measures[i] = measure < ONE ? measure : ONE;
}

// `sums` are the running sums of the measures, of `row_count` rows. They are not read for a sweep of every row.
extern "C" __global__ void sweep_picks(i64 count, const i64* sums, i64 row_count, const i64* sweeps,
                                       const double* scales, i64 sweep_count, i64 stride, i64 offset, i64* picks) {
    i64 i = thread_index();
    if (i >= count) return;
    i64 pick = (offset + i * stride) % count;
    i64 sweep = sweep_of(sweeps, sweep_count, FIRST_PICK, pick);
    const i64* own = sweeps + WIDTH * sweep;
    i64 first = own[FIRST_ROW], low = first + pick - own[FIRST_PICK], high = row_count - 1;
    if (scales[sweep] != EVERY_ROW) {
        i64 position = (first ? sums[first - 1] : 0) + own[PHASE] + (pick - own[FIRST_PICK]) * ONE;
        while (low < high) {
            i64 middle = (low + high) / 2;
            if (sums[middle] > position) high = middle;
            else low = middle + 1;
        }
    }
    picks[i] = own[TABLE_ROW] + low - first;
}
