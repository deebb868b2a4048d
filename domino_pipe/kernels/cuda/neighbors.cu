// Exact nearest neighbours through the tree of cpu/neighbors.py, with its arithmetic and its rule for ties.
typedef long long i64;

#define LANES 8
#define STACK_SIZE 96

// found, squares (count, k): rows and squared distances, nearest first. Only those below `limit` count.
extern "C" __global__ void nearest(i64 count, const int* children, i64 nodes, const float* boxes, const float* leaves,
                                   const int* rows, const float* queries, i64 k, double limit, i64* found,
                                   double* squares) {
    i64 i = (i64)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    const float* point = queries + 3 * i;
    i64* best_rows = found + k * i;
    double* best = squares + k * i;
    for (i64 place = 0; place < k; place++) {
        best[place] = limit;
        best_rows[place] = -1;
    }
    int stack[STACK_SIZE], waiting = 1;
    float stack_gaps[STACK_SIZE];
    stack[0] = 0;
    stack_gaps[0] = 0.0f;
    while (waiting) {
        i64 node = stack[--waiting];
        float bound = (float)(best[k - 1] * 1.00001);
        if (stack_gaps[waiting] > bound) continue;
        int floor = waiting;
        for (int slot = 0; slot < LANES; slot++) {
            if (node < nodes) {
                const float* box = boxes + node * 48 + slot;
                float gap = 0.0f;
                for (int axis = 0; axis < 3; axis++) {
                    float side = fmaxf(fmaxf(box[axis * LANES] - point[axis], point[axis] - box[(axis + 3) * LANES]), 0.0f);
                    gap += side * side;
                }
                if (gap > bound) continue;
                int place = waiting++;
                for (; place > floor && stack_gaps[place - 1] < gap; place--) {
                    stack[place] = stack[place - 1];
                    stack_gaps[place] = stack_gaps[place - 1];
                }
                stack[place] = children[node] + slot;
                stack_gaps[place] = gap;
                continue;
            }
            i64 leaf = node - nodes, candidate = rows[leaf * LANES + slot], place = k;
            double square = 0.0;
            for (int axis = 0; axis < 3; axis++) {
                double side = (double)leaves[leaf * 24 + axis * LANES + slot] - (double)point[axis];
                square += side * side;
            }
            for (; place && (square < best[place - 1] || (square == best[place - 1] && candidate < best_rows[place - 1])); place--) {
                if (place == k) continue;
                best[place] = best[place - 1];
                best_rows[place] = best_rows[place - 1];
            }
            if (place < k) {
                best[place] = square;
                best_rows[place] = candidate;
            }
        }
    }
}
