// Signed distance through the tree of cpu/mesh_tree.py. The arithmetic follows cpu/distance.py and cpu/winding.py
// operation by operation, so that both back ends give the same bits. Header-free, for bare NVRTC.
typedef long long i64;

#define LANES 8
#define STACK_SIZE 96
#define BOUND_SLACK 1.00001

template <class T> struct Triple { T x, y, z; };
typedef Triple<float> Floats;
typedef Triple<double> Doubles;

template <class T> __device__ static T lesser(T a, T b) { return a < b ? a : b; }
template <class T> __device__ static T greater(T a, T b) { return a > b ? a : b; }
template <class T> __device__ static Triple<T> operator+(Triple<T> a, Triple<T> b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
template <class T> __device__ static Triple<T> operator-(Triple<T> a, Triple<T> b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
template <class T> __device__ static Triple<T> operator*(Triple<T> a, T s) { return {a.x * s, a.y * s, a.z * s}; }
template <class T> __device__ static T dot(Triple<T> a, Triple<T> b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
template <class T> __device__ static Triple<T> cross(Triple<T> a, Triple<T> b) {
    return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}
__device__ static Floats load(const float* at) { return {at[0], at[LANES], at[2 * LANES]}; }
__device__ static Doubles widen(Floats a) { return {a.x, a.y, a.z}; }

__device__ static float box_gap(const float* box, Floats point) {
    Floats offset = load(box) - point;
    float u = greater(fabsf(dot(offset, load(box + 24))) - box[96], 0.0f);
    float v = greater(fabsf(dot(offset, load(box + 48))) - box[104], 0.0f);
    float w = greater(fabsf(dot(offset, load(box + 72))) - box[112], 0.0f);
    return u * u + v * v + w * w;
}

__device__ static Doubles onto_edge(Doubles start, Doubles edge) {
    double along = (0.0 - dot(start, edge)) / greater(dot(edge, edge), 1e-300);
    return start + edge * lesser(greater(along, 0.0), 1.0);
}

__device__ static Doubles onto_triangle(const float* corners, Doubles point) {
    Doubles a = widen(load(corners)) - point, b = widen(load(corners + 24)) - point, c = widen(load(corners + 48)) - point;
    Doubles ab = b - a, bc = c - b, ca = a - c, normal = cross(ab, bc);
    double margin = lesser(lesser(dot(cross(a, ab), normal), dot(cross(b, bc), normal)), dot(cross(c, ca), normal));
    if (0.0 < margin) return normal * (dot(a, normal) / greater(dot(normal, normal), 1e-300));
    Doubles best = onto_edge(a, ab), other = onto_edge(b, bc);
    if (dot(other, other) < dot(best, best)) best = other;
    other = onto_edge(c, ca);
    return dot(other, other) < dot(best, best) ? other : best;
}

__device__ static float arctangent(float y, float x) {
    float ay = fabsf(y), ax = fabsf(x);
    float ratio = lesser(ax, ay) / greater(greater(ax, ay), 1e-37f), s = ratio * ratio;
    float angle = ratio * (0.999866f + s * (-0.3302995f + s * (0.180141f + s * (-0.085133f + s * 0.0208351f))));
    if (ax < ay) angle = 1.5707964f - angle;
    if (x < 0.0f) angle = 3.1415927f - angle;
    return y < 0.0f ? 0.0f - angle : angle;
}

__device__ static float solid_angle(const float* corners, Floats point) {
    Floats first = load(corners), second = load(corners + 24), third = load(corners + 48);
    Floats a = first - point, b = second - point, c = third - point;
    float la = sqrtf(dot(a, a)), lb = sqrtf(dot(b, b)), lc = sqrtf(dot(c, c));
    float volume = dot(a, cross(second - first, third - first));
    float angle = arctangent(volume, la * lb * lc + dot(a, b) * lc + dot(b, c) * la + dot(c, a) * lb);
    return 0.0f < fabsf(volume) ? angle + angle : 0.0f;
}

__device__ static double winding_number(const int* children, i64 nodes, const float* dipoles, const float* leaves,
                                        Floats point, float opening, int* stack) {
    float total[LANES] = {};
    int waiting = 1;
    stack[0] = 0;
    while (waiting) {
        i64 node = stack[--waiting];
        for (int slot = 0; slot < LANES; slot++) {
            if (node >= nodes) {
                total[slot] += solid_angle(leaves + (node - nodes) * 72 + slot, point);
                continue;
            }
            const float* dipole = dipoles + node * 56 + slot;
            Floats offset = load(dipole) - point;
            float squared = dot(offset, offset);
            if (dipole[48] * opening <= squared)
                total[slot] += dot(offset, load(dipole + 24)) / greater(squared * sqrtf(squared), 1e-37f);
            else
                stack[waiting++] = children[node] + slot;
        }
    }
    double angle = 0.0;
    for (int slot = 0; slot < LANES; slot++) angle += total[slot];
    return angle / (4 * 3.141592653589793);
}

// result (count, 4): the signed distance, then the closest point.
extern "C" __global__ void signed_distance(i64 count, const int* children, i64 nodes, const float* boxes,
                                           const float* dipoles, const float* leaves, const float* points,
                                           float* result) {
    i64 i = (i64)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    Floats point = {points[3 * i], points[3 * i + 1], points[3 * i + 2]};
    int stack[STACK_SIZE], waiting = 1;
    float stack_gaps[STACK_SIZE], bound = 1e35f;
    double best = 1e300;
    i64 best_triangle = 0;
    Doubles offset = {};
    stack[0] = 0;
    stack_gaps[0] = 0.0f;
    while (waiting) {
        i64 node = stack[--waiting];
        if (stack_gaps[waiting] > bound) continue;
        int floor = waiting;
        for (int slot = 0; slot < LANES; slot++) {
            if (node < nodes) {
                float gap = box_gap(boxes + node * 120 + slot, point);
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
            i64 triangle = (node - nodes) * 72 + slot;
            Doubles candidate = onto_triangle(leaves + triangle, widen(point));
            double square = dot(candidate, candidate);
            if (square < best || (square == best && triangle < best_triangle)) {
                best = square;
                best_triangle = triangle;
                offset = candidate;
                bound = (float)(square * BOUND_SLACK);
            }
        }
    }
    double winding = 0.0, margin = 0.15;
    float opening = 4.0f;
    for (int round = 0; round < 3 && best > 0; round++, opening *= 6, margin /= 6) {
        winding = winding_number(children, nodes, dipoles, leaves, point, opening, stack);
        if (fabs(winding - 0.5) > margin) break;
    }
    Doubles closest = widen(point) + offset;
    result[4 * i] = (float)(winding > 0.5 ? -sqrt(best) : sqrt(best));
    result[4 * i + 1] = (float)closest.x;
    result[4 * i + 2] = (float)closest.y;
    result[4 * i + 3] = (float)closest.z;
}
