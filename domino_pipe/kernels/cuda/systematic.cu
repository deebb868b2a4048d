// Systematic sampling, equal to cpu/systematic.py. Header-free, so that bare NVRTC compiles it.
typedef long long i64;

#define ONE (1LL << 30)
#define EVERY_ROW 1e200

// The columns of a run's row in `runs`. Its first row and first pick are counted over all runs.
enum { FIRST_ROW, FIRST_PICK, TABLE_ROW, PHASE, WIDTH };

__device__ static i64 thread_index() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }

// The last run whose entry in that column is at most `value`.
__device__ static i64 run_of(const i64* runs, i64 run_count, int column, i64 value) {
    i64 low = 0, high = run_count - 1;
    while (low < high) {
        i64 middle = (low + high + 1) / 2;
        if (runs[WIDTH * middle + column] <= value) low = middle;
        else high = middle - 1;
    }
    return low;
}

extern "C" __global__ void systematic_measures(i64 count, const float* table, i64 stride, i64 column, const i64* runs,
                                               const double* scales, i64 run_count, i64* measures) {
    i64 i = thread_index();
    if (i >= count) return;
    i64 run = run_of(runs, run_count, FIRST_ROW, i);
    const i64* own = runs + WIDTH * run;
    double scaled = (double)table[(own[TABLE_ROW] + i - own[FIRST_ROW]) * stride + column] * scales[run];
    i64 measure = (i64)(scaled < (double)ONE ? scaled : (double)ONE) + 1;
    measures[i] = measure < ONE ? measure : ONE;
}

// `sums` are the running sums of the measures, of `row_count` rows. They are not read for a run of every row.
// `order` has the pick of each of the sample's rows, unless they take the picks in turn.
extern "C" __global__ void systematic_picks(i64 count, const i64* sums, i64 row_count, const i64* runs,
                                            const double* scales, i64 run_count, const int* order, i64 order_count,
                                            i64* picks) {
    i64 i = thread_index();
    if (i >= count) return;
    i64 pick = order_count ? order[i] : i;
    i64 run = run_of(runs, run_count, FIRST_PICK, pick);
    const i64* own = runs + WIDTH * run;
    i64 first = own[FIRST_ROW], low = first + pick - own[FIRST_PICK], high = row_count - 1;
    if (scales[run] != EVERY_ROW) {
        i64 position = (first ? sums[first - 1] : 0) + own[PHASE] + (pick - own[FIRST_PICK]) * ONE;
        while (low < high) {
            i64 middle = (low + high) / 2;
            if (sums[middle] > position) high = middle;
            else low = middle + 1;
        }
    }
    picks[i] = own[TABLE_ROW] + low - first;
}
