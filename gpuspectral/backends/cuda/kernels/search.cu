// Nearest neighbours: the steps around the tile products, the top-k selection, and re-ranking.

#include "common.cuh"

// Points in a tile; search.py has the same number. Each lane has four loads in flight.
constexpr int STRIP = 128;
constexpr int PER_LANE = STRIP / WARP;
constexpr int NOBODY = 0x7fffffff;

struct Candidate {
  real distance;
  int id;
};

// A total order, so that the result does not depend on the order of arrival.
INLINE bool before(Candidate a, Candidate b) {
  return a.distance < b.distance || (a.distance == b.distance && a.id < b.id);
}

INLINE Candidate from_lane(Candidate mine, int lane) {
  return {__shfl_sync(ALL_LANES, mine.distance, lane), __shfl_sync(ALL_LANES, mine.id, lane)};
}

// The best `length` candidates that come after `floor`, in order, one in each lane of a warp.
struct Shortlist {
  Candidate floor, mine, worst;
  int length;

  // Each lane offers one candidate. Nearly always, one vote turns them all away.
  INLINE void offer(Candidate offered, bool valid) {
    const int lane = threadIdx.x % WARP;
    valid = valid && before(floor, offered);
    unsigned waiting = __ballot_sync(ALL_LANES, valid && before(offered, worst));
    while (waiting) {
      const int source = __ffs(waiting) - 1;
      const Candidate entering = from_lane(offered, source);
      const Candidate above = from_lane(mine, lane > 0 ? lane - 1 : 0);
      if (before(entering, mine)) mine = lane > 0 && before(entering, above) ? above : entering;
      worst = from_lane(mine, length - 1);
      waiting = __ballot_sync(ALL_LANES, valid && lane > source && before(offered, worst));
    }
  }
};

// One warp scans the cells that a query probes; or `parts` warps take its strips in turn, and
// each writes a list of its own. Every scan yields the next 32 neighbours, so that any count fits
// in registers. `measure` gives the distances to points first + lane, first + lane + 32, ...
template <class Measure>
INLINE void select_nearest(const int* probes, const int64* starts, int64 query_count,
                           int probe_count, int parts, int count, int* ids, real* distances,
                           Measure measure) {
  const int lane = threadIdx.x % WARP;
  const int64 warp = thread_id() / WARP, query = warp / parts;
  if (query >= query_count) return;
  const int part = warp - query * parts;
  const Candidate nobody = {infinity(), NOBODY};
  Candidate floor = {-1, 0};

  for (int done = 0; done < count; done += WARP) {
    Shortlist list = {floor, nobody, nobody, min(WARP, count - done)};
    for (int64 pair = query * probe_count; pair < (query + 1) * probe_count; ++pair) {
      const int cell = probes[pair];
      if (cell < 0) continue;
      const int begin = starts[cell], size = starts[cell + 1] - begin;
      const int strips = (size + STRIP - 1) / STRIP;
      for (int strip = part; strip < strips; strip += parts) {
        const int first = begin + strip * STRIP, left = size - strip * STRIP;
        // Lanes past the end of the cell measure its last point again, and offer nothing.
        int columns[PER_LANE];
        real found[PER_LANE];
#pragma unroll
        for (int u = 0; u < PER_LANE; ++u) columns[u] = min(u * WARP + lane, left - 1);
        measure(query, pair, cell, strip, strips, first, columns, found);
#pragma unroll
        for (int u = 0; u < PER_LANE; ++u) {
          if (u * WARP < left) list.offer({found[u], first + columns[u]}, u * WARP + lane < left);
        }
      }
    }
    if (lane < list.length) {
      ids[warp * count + done + lane] = list.mine.id == NOBODY ? -1 : list.mine.id;
      distances[warp * count + done + lane] = list.mine.distance;
    }
    floor = list.worst;
  }
}

// Select by plain differences. The points come transposed, so that a warp's loads are adjacent.
KERNEL select_direct(const real* queries, const real* transposed, int64 point_count, int dims,
                     const int* probes, const int64* starts, int64 query_count, int probe_count,
                     int parts, int count, int* ids, real* distances) {
  select_nearest(
      probes, starts, query_count, probe_count, parts, count, ids, distances,
      [=](int64 query, int64, int, int, int, int first, const int* columns, real* found) {
#pragma unroll
        for (int u = 0; u < PER_LANE; ++u) found[u] = 0;
#pragma unroll 2
        for (int j = 0; j < dims; ++j) {
          const real coordinate = queries[query * dims + j];
          const real* others = transposed + j * point_count + first;
#pragma unroll
          for (int u = 0; u < PER_LANE; ++u) {
            const real difference = coordinate - others[columns[u]];
            found[u] += difference * difference;
          }
        }
      });
}

// Select from tiles of -2 q.p, adding the norms. Pair i (a query and one of its probes) stands at
// places[i] among the pairs sorted by cell. A cell's tiles lie strip by strip, then band by band.
KERNEL select_tiles(const real* products, const real* pair_norms, const real* point_norms,
                    const int* places, const int64* pair_starts, const int64* tile_starts,
                    int height, const int* probes, const int64* starts, int64 query_count,
                    int probe_count, int parts, int count, int* ids, real* distances) {
  select_nearest(
      probes, starts, query_count, probe_count, parts, count, ids, distances,
      [=](int64, int64 pair, int cell, int strip, int strips, int first, const int* columns,
          real* found) {
        const unsigned rank = places[pair] - pair_starts[cell], band = rank / height;
        const int64 tile = tile_starts[cell] + (int64)band * strips + strip;
        const real* row = products + (tile * height + (rank - band * height)) * STRIP;
#pragma unroll
        for (int u = 0; u < PER_LANE; ++u) {
          const real sum = pair_norms[pair] + point_norms[first + columns[u]] + row[columns[u]];
          found[u] = sum < 0 ? 0 : sum;
        }
      });
}

// centred[places[i]] = rows[i / repeats] - anchors[cells[i]], padded with zeros to `pitch`, and
// its squared norm in norms[i]. Without `places`, rows keep their order.
KERNEL centre_rows(const real* __restrict__ rows, const real* __restrict__ anchors,
                   const int* cells, const int* places, int64 count, int repeats, int dims,
                   int pitch, int team_size, real* __restrict__ centred, real* norms) {
  const Team team(team_size);
  if (team.item >= count || cells[team.item] < 0) return;
  const real* row = rows + team.item / repeats * dims;
  const real* anchor = anchors + (int64)cells[team.item] * dims;
  real* target = centred + (places ? places[team.item] : team.item) * pitch;
  real norm = 0;
#pragma unroll 4
  for (int j = team.member; j < pitch; j += team.size) {
    const real value = j < dims ? row[j] - anchor[j] : 0;
    target[j] = value;
    norm += value * value;
  }
  norm = team.sum(norm);
  if (team.member == 0) norms[team.item] = norm;
}

// The addresses of each tile's points, pairs and products, as three rows for cuBLAS.
KERNEL address_tiles(const int64* starts, const int64* pair_starts, const int64* tile_starts,
                     int64 cell_count, int64 tile_count, int height, int pitch, int64 points,
                     int64 pairs, int64 products, int64* addresses) {
  const int64 tile = thread_id(), bytes = sizeof(real);
  if (tile >= tile_count) return;
  const int64 cell = segment_of(tile_starts, cell_count, tile);
  const int64 strips = (starts[cell + 1] - starts[cell] + STRIP - 1) / STRIP;
  const int64 band = (tile - tile_starts[cell]) / strips;
  const int64 strip = (tile - tile_starts[cell]) % strips;
  addresses[tile] = points + (starts[cell] + strip * STRIP) * pitch * bytes;
  addresses[tile_count + tile] = pairs + (pair_starts[cell] + band * height) * pitch * bytes;
  addresses[2 * tile_count + tile] = products + tile * height * STRIP * bytes;
}

// distances[i, j] = |queries[i] - points[ids[i, j]]|^2, or infinity for an id of -1.
KERNEL measure_pairs(const real* queries, const real* points, const int* ids, int64 count,
                     int width, int dims, int team_size, real* distances) {
  const Team team(team_size);
  if (team.item >= count) return;
  const int64 id = ids[team.item];
  real sum = infinity();
  if (id >= 0) {
    const real* query = queries + team.item / width * dims;
    sum = 0;
#pragma unroll 4
    for (int j = team.member; j < dims; j += team.size) {
      const real difference = query[j] - points[id * dims + j];
      sum += difference * difference;
    }
    sum = team.sum(sum);
  }
  // A NaN would have no rank in sort_rows.
  if (team.member == 0) distances[team.item] = sum < infinity() ? sum : infinity();
}

// Sort each row stably by distance, and keep its first `keep`. Each entry counts those before it.
KERNEL sort_rows(const int* ids, const real* distances, int64 count, int width, int keep,
                 int* sorted_ids, real* sorted_distances) {
  const int64 entry = thread_id(), row = entry / width;
  if (entry >= count) return;
  const Candidate mine = {distances[entry], (int)(entry - row * width)};
  int rank = 0;
  for (int j = 0; j < width; ++j) rank += before({distances[row * width + j], j}, mine);
  if (rank < keep) {
    sorted_ids[row * keep + rank] = ids[entry];
    sorted_distances[row * keep + rank] = mine.distance;
  }
}

// ranks[i, j] = where i first stands in the list of ids[i, j], or -1.
KERNEL reverse_ranks(const int* ids, int64 count, int width, int* ranks) {
  const int64 entry = thread_id();
  if (entry >= count) return;
  const int owner = entry / width;
  const int64 other = ids[entry];
  int rank = -1;
  if (other >= 0) {
    for (int j = width - 1; j >= 0; --j) rank = ids[other * width + j] == owner ? j : rank;
  }
  ranks[entry] = rank;
}
