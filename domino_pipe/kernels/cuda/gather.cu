// Gather and pad, one thread per output element. Header-free, so that bare NVRTC compiles it.
typedef long long i64;

__device__ static i64 thread_index() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }

// Rows `picks` of a table of any type, seen as bytes; rows past `picked` repeat the one item `padding`.
extern "C" __global__ void take_rows(i64 count, const unsigned char* table, i64 row_bytes, const i64* picks, i64 picked,
                                     const unsigned char* padding, i64 item_bytes, unsigned char* result) {
    i64 i = thread_index();
    if (i >= count) return;
    i64 row = i / row_bytes, byte = i % row_bytes;
    result[i] = row < picked ? table[picks[row] * row_bytes + byte] : padding[byte % item_bytes];
}

// Fills the flat buffer of a ColumnPlan (columns.py), equal to cpu/gather.py.
extern "C" __global__ void gather_columns(i64 count, const float* table, i64 stride, const i64* picks, i64 picked,
                                          i64 rows, const int* layout, const float* affine, float* flat) {
    i64 i = thread_index();
    if (i >= count) return;
    const int* output = layout + 4 * (i / rows);  // any column of the output that holds element i
    i64 first = output[1], width = output[2], within = i - first * rows;
    i64 row = within / width, column = first + within % width;
    const float* terms = affine + 3 * column;
    float value = row < picked ? table[picks[row] * stride + layout[4 * column]] : terms[2];
    flat[i] = row < picked && !output[3] ? (value - terms[0]) * terms[1] : value;  // an integer keeps its bits
}
