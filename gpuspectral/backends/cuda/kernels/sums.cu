// Sums over the rows of a CSR layout: the sparse x block product, and sums by key.
//
// One thread owns one element of the row-major result, so a warp reads adjacent elements of x and
// no sum needs atomics. A long row would hold up its threads: sum_chunks first adds up each run of
// `chunk` entries that lies inside one row, and the row then adds those partial sums.

#include "common.cuh"

// The sum of weights[e] * x[indices[e]] for e in [begin, end), where x points at one column.
template <class Sum>
INLINE Sum sum_entries(const real* x, int width, const real* weights, const offset* indices,
                       int64 begin, int64 end) {
  Sum sum = 0;
#pragma unroll 4
  for (int64 e = begin; e < end; ++e) {
    const Sum value = x[(int64)indices[e] * width];
    sum += weights ? weights[e] * value : value;
  }
  return sum;
}

template <class Sum>
INLINE Sum sum_row(const real* x, int width, const real* weights, const offset* indices,
                   const offset* indptr, const double* partials, int chunk, int64 row, int column) {
  const int64 begin = indptr[row], end = indptr[row + 1];
  x += column;
  if (!partials || end - begin < 2 * chunk) {
    return sum_entries<Sum>(x, width, weights, indices, begin, end);
  }
  const int64 first = (begin + chunk - 1) / chunk, last = end / chunk;
  double sum = sum_entries<Sum>(x, width, weights, indices, begin, first * chunk);
#pragma unroll 4
  for (int64 i = first; i < last; ++i) sum += partials[i * width + column];
  return sum + sum_entries<Sum>(x, width, weights, indices, last * chunk, end);
}

// Chunks that no row will ask for are left unwritten. Without weights, each entry counts once.
KERNEL sum_chunks(const real* x, int width, const real* weights, const offset* indices,
                  const offset* indptr, int64 rows, int64 chunks, int chunk, double* partials) {
  const int64 element = thread_id(), i = element / width, begin = i * chunk, end = begin + chunk;
  if (i >= chunks) return;
  const int64 row = segment_of(indptr, rows, begin);
  if (begin < indptr[row] || end > indptr[row + 1]) return;
  if (indptr[row + 1] - indptr[row] < 2 * chunk) return;
  x += element - i * width;
  partials[element] = sum_entries<double>(x, width, weights, indices, begin, end);
}

// sums[s] = the sum of x[order[starts[s]:starts[s + 1]]], in double precision.
KERNEL sum_segments(const real* x, int width, const offset* order, const offset* starts,
                    int64 segments, const double* partials, int chunk, double* sums) {
  const int64 element = thread_id(), segment = element / width;
  if (segment >= segments) return;
  sums[element] = sum_row<double>(x, width, nullptr, order, starts, partials, chunk, segment,
                                  element - segment * width);
}

// out = a * (matrix @ x) + b * own + c * z, where `own` is x, or null like z to drop its term.
// A factor's vector, if it is not null, stands in for its number.
KERNEL multiply(const real* x, int width, const real* weights, const offset* indices,
                const offset* indptr, int64 rows, const double* partials, int chunk,
                real a, const real* a_rows, real b, const real* b_rows, const real* own,
                real c, const real* c_rows, const real* z, real* out) {
  const int64 element = thread_id(), row = element / width;
  if (row >= rows) return;
  real result = sum_row<real>(x, width, weights, indices, indptr, partials, chunk, row,
                              element - row * width);
  result *= a_rows ? a_rows[row] : a;
  if (own) result += (b_rows ? b_rows[row] : b) * own[element];
  if (z) result += (c_rows ? c_rows[row] : c) * z[element];
  out[element] = result;
}
