// Lets g++ compile a .cu file, and runs its threads one after another.
#include <math.h>
#include <string.h>

#include <string>
#include <type_traits>
#include <utility>

#define __global__
#define __device__
struct Index { unsigned x; };
static thread_local Index threadIdx, blockIdx, blockDim;

static long long __double_as_longlong(double value) { long long bits; memcpy(&bits, &value, 8); return bits; }
static double __longlong_as_double(long long bits) { double value; memcpy(&value, &bits, 8); return value; }
static unsigned __float_as_uint(float value) { unsigned bits; memcpy(&bits, &value, 4); return bits; }
static void atomicMax(unsigned long long* target, unsigned long long value) { if (value > *target) *target = value; }
static unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (unsigned __int128)a * b >> 64; }

// NumPy's code for a parameter's type, so that the compiler, not a parser, says what a kernel takes.
template <class Parameter> std::string type_code() {
    using Item = std::remove_cv_t<std::remove_pointer_t<Parameter>>;
    const char* kind = std::is_same_v<Item, bool> ? "b" : std::is_floating_point_v<Item> ? "f" : std::is_signed_v<Item> ? "i" : "u";
    return std::string(std::is_pointer_v<Parameter> ? "*" : "") + kind + std::to_string(sizeof(Item)) + " ";
}

template <class... Parameters> std::string signature(void (*)(Parameters...)) { return (type_code<Parameters>() + ...); }

// Backwards, so that a kernel which leans on the order of its threads goes wrong.
template <class... Parameters, size_t... Places>
void run_threads(void (*kernel)(Parameters...), unsigned grid, unsigned block, void** values, std::index_sequence<Places...>) {
    blockDim.x = block;
    for (blockIdx.x = grid; blockIdx.x--;)
        for (threadIdx.x = block; threadIdx.x--;) kernel(*static_cast<Parameters*>(values[Places])...);
}

template <class... Parameters> void run_grid(void (*kernel)(Parameters...), unsigned grid, unsigned block, void** values) {
    run_threads(kernel, grid, block, values, std::index_sequence_for<Parameters...>{});
}

#define EXPORT(kernel) \
    extern "C" const char* kernel##_signature() { static std::string text = signature(kernel); return text.c_str(); } \
    extern "C" void kernel##_run(unsigned grid, unsigned block, void** values) { run_grid(kernel, grid, block, values); }
