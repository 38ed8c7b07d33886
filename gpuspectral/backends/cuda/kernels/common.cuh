// Shared by every kernel. NVRTC has no standard headers, so nothing is included.
//
// launch.py reads each KERNEL signature to check its arguments. It launches a 1-D grid of
// whole blocks, and compiles a file once for each pair of types that it is called with.

#ifndef REAL
#define REAL float
#endif
#ifndef OFFSET
#define OFFSET int
#endif

typedef long long int64;
typedef REAL real;      // float or double
typedef OFFSET offset;  // the index type of a sparse matrix: int or int64

constexpr int BLOCK = 256;
constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffffu;

// No __launch_bounds__: with them the compiler spills, and a block of 256 threads always fits.
#define KERNEL extern "C" __global__ void
#define INLINE __device__ __forceinline__

INLINE real infinity() { return __int_as_float(0x7f800000); }

INLINE int64 thread_id() { return (int64)blockIdx.x * BLOCK + threadIdx.x; }

// The i for which starts[i] <= position < starts[i + 1], among `count` segments that may be empty.
template <class T>
INLINE int64 segment_of(const T* starts, int64 count, int64 position) {
  int64 low = 0, high = count;
  while (high - low > 1) {
    const int64 middle = (low + high) >> 1;
    if (starts[middle] <= position) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return low;
}

// Neighbouring lanes that share one item of work. `size` is a power of two, up to a warp.
struct Team {
  int size, member;
  int64 item;
  unsigned lanes;

  INLINE explicit Team(int team_size) {
    size = team_size;
    member = threadIdx.x & (size - 1);
    item = thread_id() >> (__ffs(size) - 1);
    lanes = (ALL_LANES >> (WARP - size)) << (threadIdx.x % WARP - member);
  }

  INLINE real sum(real value) const {
    for (int step = size / 2; step > 0; step /= 2) value += __shfl_xor_sync(lanes, value, step);
    return value;
  }
};
