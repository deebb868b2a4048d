// One step of farthest-point sampling, with the arithmetic of cpu/search/farthest.py and its rule for ties.
typedef long long i64;
typedef unsigned long long u64;

// A winner holds a squared distance's bits plus one above, and below them the complement of its row. So the largest
// is the farthest point, and among equals the one with the lowest row.
__device__ static i64 row_of(u64 winner) { return (i64)(~winner & 0xFFFFFFFFULL); }

// `squares` has each point's squared distance to those chosen so far, or -1 once it is chosen itself.
extern "C" __global__ void farthest_step(i64 count, const float* points, i64 first, i64 step, float* squares,
                                         u64* winners) {
    i64 i = (i64)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    i64 last = step == 1 ? first : row_of(winners[step - 1]);
    float square = 0.0f;
    for (int axis = 0; axis < 3; axis++) {
        float side = points[3 * i + axis] - points[3 * last + axis];
        square += side * side;
    }
    squares[i] = i == last ? -1.0f : step == 1 || square < squares[i] ? square : squares[i];
    if (squares[i] < 0.0f) return;
    u64 own = ((u64)__float_as_uint(squares[i]) + 1) << 32 | (~(u64)i & 0xFFFFFFFFULL);
    if (own > winners[step]) atomicMax(winners + step, own);  // the test only spares most of the atomics
}

extern "C" __global__ void farthest_rows(i64 count, i64 first, const u64* winners, i64* rows) {
    i64 i = (i64)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) rows[i] = i ? row_of(winners[i]) : first;
}
