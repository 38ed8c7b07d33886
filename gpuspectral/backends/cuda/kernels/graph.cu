// Work on the entries of a CSR graph: scaling, merging, matching, and connected components.

#include "common.cuh"

// left[i] * matrix[i, j] * right[j], into whichever of `narrow` and `wide` is not null.
KERNEL rescale(const real* weights, const offset* indices, const offset* indptr, int64 rows,
               int64 entries, const double* left, const double* right, float* narrow,
               double* wide) {
  const int64 entry = thread_id();
  if (entry >= entries) return;
  const int64 row = segment_of(indptr, rows, entry);
  const double value = weights[entry] * (left[row] * right[indices[entry]]);
  if (narrow) narrow[entry] = value;
  if (wide) wide[entry] = value;
}

// Each entry's hash, negated below the diagonal, so that mirror images cancel. `untidy` is raised
// by a loop, a stored zero, or a column that does not exceed the one before.
KERNEL check_entries(const real* weights, const offset* indices, const offset* indptr, int64 rows,
                     int64 entries, int64* hashes, int* untidy) {
  const int64 entry = thread_id();
  if (entry >= entries) return;
  const int64 row = segment_of(indptr, rows, entry), column = indices[entry];
  const double weight = weights[entry];
  const bool disordered = entry > indptr[row] && column <= indices[entry - 1];
  if (disordered || column == row || weight == 0) *untidy = 1;
  unsigned long long bits, word = row < column ? row << 32 | column : column << 32 | row;
  memcpy(&bits, &weight, sizeof bits);
  word = word * 0x9E3779B97F4A7C15ull ^ bits;
  word = (word ^ word >> 32) * 0xBF58476D1CE4E5B9ull;
  word = (word ^ word >> 29) * 0x94D049BB133111EBull;
  word ^= word >> 32;
  hashes[entry] = column > row ? word : column < row ? 0 - word : 0;
}

// keys[e] = g * count + h for an entry from group g to group h, or -1 to drop it. Without
// `groups`, each vertex is its own. `mirrored`, if it is not null, gets the keys of the transpose.
KERNEL key_entries(const offset* indices, const offset* indptr, int64 rows, int64 entries,
                   const int* groups, int64 count, int64* keys, int64* mirrored) {
  const int64 entry = thread_id();
  if (entry >= entries) return;
  int64 g = segment_of(indptr, rows, entry), h = indices[entry];
  if (groups) {
    g = groups[g];
    h = groups[h];
  }
  const bool kept = g != h && g >= 0 && h >= 0;
  keys[entry] = kept ? g * count + h : -1;
  if (mirrored) mirrored[entry] = kept ? h * count + g : -1;
}

INLINE double jitter(unsigned i, unsigned j) {
  unsigned h = min(i, j) * 0x9E3779B1u + max(i, j) * 0x85EBCA77u;
  h = (h ^ h >> 15) * 0x2C1B3C6Du;
  return 1 + (h ^ h >> 13) / 8589934592.0;
}

// Each row's strongest entry, by the formula in base.py.
KERNEL strongest_neighbor(const real* weights, const offset* indices, const offset* indptr,
                          const double* scale, int64 rows, int team_size, int* columns,
                          double* strengths) {
  const Team team(team_size);
  const int64 row = team.item;
  if (row >= rows) return;
  int best = -1;
  double greatest = 0;
  const auto consider = [&](int column, double strength) {
    if (best < 0 || strength > greatest || (strength == greatest && column < best)) {
      best = column;
      greatest = strength;
    }
  };
  for (int64 e = (int64)indptr[row] + team.member; e < indptr[row + 1]; e += team.size) {
    const int column = indices[e];
    consider(column, weights[e] * (scale[row] + scale[column]) * jitter(row, column));
  }
  for (int step = team.size / 2; step > 0; step /= 2) {
    const int column = __shfl_xor_sync(team.lanes, best, step);
    const double strength = __shfl_xor_sync(team.lanes, greatest, step);
    if (column >= 0) consider(column, strength);
  }
  if (team.member == 0) {
    columns[row] = best < 0 ? row : best;
    strengths[row] = greatest;
  }
}

// Union-find without locks, after ECL-CC (Jaiganesh and Burtscher, 2018). A parent is always lower
// than its child, so whatever the order of the threads, each root ends as its tree's lowest vertex.
// Shortening a path races harmlessly: it only points a vertex that is no root at an ancestor.
INLINE int find_root(volatile int* parents, int vertex) {
  int parent = parents[vertex];
  for (int above = parents[parent]; above != parent; above = parents[parent]) {
    parents[vertex] = above;
    vertex = parent;
    parent = above;
  }
  return parent;
}

// One thread an entry, so that hubs cost no more than other vertices.
KERNEL join_edges(const offset* indices, const offset* indptr, int64 rows, int64 entries,
                  int* parents) {
  const int64 entry = thread_id();
  if (entry >= entries) return;
  int a = segment_of(indptr, rows, entry), b = indices[entry];
  if (a <= b) return;
  while (true) {
    a = find_root(parents, a);
    b = find_root(parents, b);
    const int high = max(a, b), low = min(a, b);
    if (high == low || atomicCAS(parents + high, high, low) == high) return;
  }
}

KERNEL find_roots(int* parents, int64 rows, int* roots) {
  const int64 row = thread_id();
  if (row < rows) roots[row] = find_root(parents, row);
}
