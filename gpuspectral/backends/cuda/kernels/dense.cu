// Kernels on dense blocks: the k-means assignment, and random numbers.

#include "common.cuh"

// A thread keeps CENTRES running sums in registers, while SPAN features at a time pass through
// shared memory. With these sizes, double precision takes 36 KB of the 48 that a block may have.
constexpr int CENTRES = 16;
constexpr int SPAN = 16;
static_assert(CENTRES * SPAN == BLOCK, "each thread loads one element of the centres");

// The nearest of k centres to each point, by plain differences; the lowest on a tie. A block takes
// BLOCK points and one set of centres. Neighbouring blocks share their points, to hit the cache.
KERNEL nearest_centre(const real* points, const real* centres, int64 count, int dims, int sets,
                      int k, int* labels, real* distances) {
  __shared__ real point_tile[BLOCK][SPAN + 1];  // the odd pitch avoids bank conflicts
  __shared__ real centre_tile[SPAN][CENTRES];
  const int64 set = blockIdx.x % sets, first = (int64)(blockIdx.x / sets) * BLOCK;
  const int me = threadIdx.x, load_row = me / SPAN, load_column = me % SPAN;
  const int present = min((int64)BLOCK, count - first);
  int label = 0;
  real least = infinity();

  for (int base = 0; base < k; base += CENTRES) {
    real sums[CENTRES] = {};
    for (int start = 0; start < dims; start += SPAN) {
      const int span = min(SPAN, dims - start), feature = start + load_column;
      if (load_column < span) {
        for (int row = load_row; row < present; row += BLOCK / SPAN) {
          point_tile[row][load_column] = points[(first + row) * dims + feature];
        }
        const int centre = min(base + load_row, k - 1);
        centre_tile[load_column][load_row] = centres[(set * k + centre) * dims + feature];
      }
      __syncthreads();
      if (me < present) {
        for (int j = 0; j < span; ++j) {
          const real coordinate = point_tile[me][j];
#pragma unroll
          for (int c = 0; c < CENTRES; ++c) {
            const real difference = coordinate - centre_tile[j][c];
            sums[c] += difference * difference;
          }
        }
      }
      __syncthreads();
    }
#pragma unroll
    for (int c = 0; c < CENTRES; ++c) {
      if (base + c < k && sums[c] < least) {
        least = sums[c];
        label = base + c;
      }
    }
  }
  if (me < present) {
    labels[set * count + first + me] = label;
    distances[set * count + first + me] = least;
  }
}

// The output function of SplitMix64 (Steele, Lea and Flood, 2014).
INLINE unsigned long long scramble(unsigned long long bits) {
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ull;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBull;
  return bits ^ bits >> 31;
}

// Uniform values in [-1, 1), each a function of the seed and its own position.
KERNEL noise(int64 seed, int64 count, float* values) {
  const int64 i = thread_id();
  if (i >= count) return;
  const unsigned long long bits = scramble(scramble(seed) + (i + 1) * 0x9E3779B97F4A7C15ull);
  values[i] = (int)(bits >> 40) / 8388608.0f - 1;
}
