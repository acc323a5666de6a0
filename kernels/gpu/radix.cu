// One pass of a stable radix sort, for keys with one or two payloads. A block takes a tile of
// THREADS * ITEMS entries. It orders them in shared memory, so that it writes whole runs.
//
// The host defines those two numbers, DIGIT_BITS, and the types KEY, FIRST and SECOND.

struct TwoWords { Word low, high; };
using Key = KEY;
using First = FIRST;
using Second = SECOND;

constexpr int TILE = THREADS * ITEMS, DIGITS = 1 << DIGIT_BITS, WARPS = THREADS / WARP;

extern __shared__ Word shared_words[];

struct Digit {
  int shift, bits;
  __device__ int values() const { return 1 << bits; }
  __device__ int of(Key key) const { return int(key >> shift) & (values() - 1); }
};

// A warp has consecutive entries, and takes them in ITEMS rounds.
__device__ Long entry_of(int round) {
  const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
  return Long(blockIdx.x) * TILE + (warp * ITEMS + round) * WARP + lane;
}

// counts[d * tiles + t] is the number of keys in tile t whose digit is d.
extern "C" __global__ void count_digits(
    Long size, Long tiles, Long shift, Long bits, Cells<Key> keys, Cells<int> counts) {
  const Digit digit{int(shift), int(bits)};
  int* tally = reinterpret_cast<int*>(shared_words);
  int digits[ITEMS];
  for (int n = 0; n < ITEMS; ++n) digits[n] = digit.of(keys[min(entry_of(n), size - 1)]);
  for (int d = threadIdx.x; d < digit.values(); d += THREADS) tally[d] = 0;
  __syncthreads();
  for (int n = 0; n < ITEMS; ++n)
    if (entry_of(n) < size) atomicAdd(&tally[digits[n]], 1);
  __syncthreads();
  for (int d = threadIdx.x; d < digit.values(); d += THREADS) counts[d * tiles + blockIdx.x] = tally[d];
}

struct Tile {  // `_tile_bytes` in radix.py has its size
  Long targets[DIGITS];       // where each digit's entries go
  int starts[DIGITS];         // and where they start in the tile
  int counts[WARPS][DIGITS];  // of a warp's entries; then, of those in the warps before it
  Key keys[TILE];
  First first[TILE];
  Second second[TILE];
};

// The number of this warp's earlier entries that have the same digit. Counts the entry.
__device__ int rank_in_warp(int* counts, int own, int bits, bool is_present) {
  const int lane = threadIdx.x % WARP;
  unsigned peers = votes(is_present);
  for (int bit = 0; bit < bits; ++bit) {
    const unsigned ones = votes(own >> bit & 1);
    peers &= own >> bit & 1 ? ones : ~ones;
  }
  const int leader = is_present ? __ffs(peers) - 1 : lane;
  const int earlier = is_present && lane == leader ? atomicAdd(&counts[own], __popc(peers)) : 0;
  return from_lane(earlier, leader) + __popc(peers & ((1u << lane) - 1));
}

// `offsets` is the running total of the counts.
extern "C" __global__ void move_by_digit(
    Long size, Long tiles, Long shift, Long bits, Long has_second, Cells<Long> offsets,
    Cells<Key> keys, Cells<First> first, Cells<Second> second,
    Cells<Key> out_keys, Cells<First> out_first, Cells<Second> out_second) {
  const Digit digit{int(shift), int(bits)};
  const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
  Tile& tile = *reinterpret_cast<Tile*>(shared_words);
  struct { Key key; First first; Second second; int rank; } own[ITEMS];
#pragma unroll
  for (int n = 0; n < ITEMS; ++n) {
    const Long entry = min(entry_of(n), size - 1);
    own[n] = {keys[entry], first[entry], has_second ? second[entry] : Second{}, 0};
  }
  for (int d = threadIdx.x; d < digit.values(); d += THREADS) {
    tile.targets[d] = offsets[d * tiles + blockIdx.x];
    for (int w = 0; w < WARPS; ++w) tile.counts[w][d] = 0;
  }
  __syncthreads();

#pragma unroll
  for (int n = 0; n < ITEMS; ++n)
    own[n].rank = rank_in_warp(tile.counts[warp], digit.of(own[n].key), bits, entry_of(n) < size);
  __syncthreads();

  for (int d = threadIdx.x; d < digit.values(); d += THREADS) {
    int total = 0;
    for (int w = 0; w < WARPS; ++w) {
      const int count = tile.counts[w][d];
      tile.counts[w][d] = total;
      total += count;
    }
    tile.starts[d] = total;
  }
  __syncthreads();

  if (warp == 0) {  // each lane has some neighbouring digits
    const int share = (digit.values() + WARP - 1) / WARP;
    const int low = lane * share, high = min(low + share, digit.values());
    int total = 0;
    for (int d = low; d < high; ++d) total += tile.starts[d];
    int start = sum_up_to(total, lane, WARP) - total;
    for (int d = low; d < high; ++d) {
      const int count = tile.starts[d];
      tile.starts[d] = start;
      start += count;
    }
  }
  __syncthreads();

#pragma unroll
  for (int n = 0; n < ITEMS; ++n) {
    if (entry_of(n) >= size) continue;
    const int d = digit.of(own[n].key), place = tile.starts[d] + tile.counts[warp][d] + own[n].rank;
    tile.keys[place] = own[n].key;
    tile.first[place] = own[n].first;
    tile.second[place] = own[n].second;
  }
  __syncthreads();

  const int present = min(Long(TILE), size - Long(blockIdx.x) * TILE);
  for (int place = threadIdx.x; place < present; place += THREADS) {
    const int d = digit.of(tile.keys[place]);
    const Long target = tile.targets[d] + (place - tile.starts[d]);
    out_keys[target] = tile.keys[place];
    out_first[target] = tile.first[place];
    if (has_second) out_second[target] = tile.second[place];
  }
}
