// The ordinary rows of C = A @ B: a group of lanes and a hash table in shared memory for each.
// The host defines INNER and COLUMN, the types of A's and B's columns, and VALUE. All integers
// among them are unsigned, so that sums wrap as on the CPU.

using Inner = INNER;
using Column = COLUMN;
using Value = VALUE;

constexpr Column VACANT = ~Column(0);
constexpr unsigned GOLDEN_RATIO = 2654435769u;  // of 2^32, for Fibonacci hashing
constexpr int TABLE_FULL = -1;

extern __shared__ Word shared_words[];

struct Patterns {
  Cells<Long> a_indptr;
  Cells<Inner> a_columns;
  Cells<Long> b_indptr;
  Cells<Column> b_columns;
};

// A launch takes the bins from `first_bin` on, and all groups of a block have rows of one bin.
struct Group {
  int slots, lanes;  // powers of two, whose ratio is the same in all bins of a launch
  int lane;
  int first_slot;    // among all the tables of the block
  Long row;          // -1 for a group that has none

  __device__ Group(int first_bin, int first_slots, int first_lanes, Cells<Long> sizes,
                   Cells<Long> rows)
      : slots(first_slots), lanes(first_lanes) {
    int bin = 0, groups = blockDim.x / lanes;
    Long before = 0, number = Long(blockIdx.x) * groups;
    for (; bin < first_bin; ++bin) before += sizes[bin];
    for (; number >= sizes[bin]; ++bin, slots *= 2, lanes *= 2, groups /= 2) {
      number = (number - ((sizes[bin] + groups - 1) & -Long(groups))) / 2;
      before += sizes[bin];
    }
    const int in_block = threadIdx.x >> (__ffs(lanes) - 1);
    lane = threadIdx.x & (lanes - 1);
    first_slot = in_block * slots;
    row = number + in_block < sizes[bin] ? rows[before + number + in_block] : -1;
  }

  __device__ int lanes_in_warp() const { return min(lanes, int(WARP)); }
};

__device__ int home_slot(Column column, int slots) {
  return __umulhi(unsigned(column) * GOLDEN_RATIO, slots);
}

// The slot that holds a column, by linear probing. Counts the column if it is new.
__device__ int claim(Column* keys, int slots, Column column, int& claimed) {
  int slot = home_slot(column, slots);
  for (int probe = 0; probe < slots; ++probe) {
    Column found = peek(&keys[slot]);
    if (found == VACANT) found = atomicCAS(&keys[slot], VACANT, column);
    if (found == VACANT) ++claimed;
    if (found == VACANT || found == column) return slot;
    slot = (slot + 1) & (slots - 1);
  }
  return TABLE_FULL;
}

// Calls visit(p, q) for this lane's share of a row's products, of entries p of A and q of B.
//
// The lanes of a warp each look up one row of B, and then share those rows' entries evenly.
// Several warps form a team that shares the same rows, if A's row is short or B's are long.
template <class Visit>
__device__ void share_row(Patterns in, Cells<Long> products, Group group, Visit visit) {
  const Long first = group.row < 0 ? 0 : in.a_indptr[group.row];
  const Long last = group.row < 0 ? 0 : in.a_indptr[group.row + 1];
  const int width = group.lanes_in_warp(), lane = group.lane & (width - 1);
  const int first_lane = threadIdx.x % WARP - lane;
  int team = width;
  while (team < group.lanes && (last - first) * team < group.lanes * WARP) team *= 2;
  while (team < group.lanes && (last - first) * team < products[group.row] * 4) team *= 2;

  const int stride = group.lanes / team * width;
  for (Long batch = first + group.lane / team * width; votes(batch < last); batch += stride) {
    Long start = 0;
    int length = 0;
    if (batch + lane < last) {
      const Long k = in.a_columns[batch + lane];
      start = in.b_indptr[k];
      length = in.b_indptr[k + 1] - start;
    }
    const int end = sum_up_to(length, lane, width), total = from_lane(end, first_lane + width - 1);
    const Long shift = start - (end - length);
    for (int product = group.lane & (team - 1); votes(product < total); product += team) {
      int owner = 0;
      for (int gap = width / 2; gap > 0; gap /= 2)
        if (from_lane(end, first_lane + owner + gap - 1) <= product) owner += gap;
      const Long q = from_lane(shift, first_lane + owner) + product;
      if (product < total) visit(batch + owner, q);
    }
  }
}

// Adds the number of columns in each row to `lengths`.
extern "C" __global__ void __launch_bounds__(1024) count_hashed(
    Long first_bin, Long slots, Long lanes, Cells<Long> sizes, Cells<Long> rows,
    Cells<Long> products, Cells<int> failed,
    Cells<Long> a_indptr, Cells<Inner> a_columns, Cells<Long> b_indptr, Cells<Column> b_columns,
    Cells<Long> lengths) {
  const Group group(first_bin, slots, lanes, sizes, rows);
  Column* keys = reinterpret_cast<Column*>(shared_words) + group.first_slot;
  for (int slot = group.lane; slot < group.slots; slot += group.lanes) keys[slot] = VACANT;
  __syncthreads();

  int claimed = 0;
  share_row({a_indptr, a_columns, b_indptr, b_columns}, products, group, [&](Long, Long q) {
    if (claim(keys, group.slots, b_columns[q], claimed) == TABLE_FULL) atomicOr(&failed[0], 1);
  });
  const int width = group.lanes_in_warp(), lane = group.lane & (width - 1);
  claimed = sum_up_to(claimed, lane, width);
  if (lane == width - 1 && claimed) add_to(&lengths[group.row], Long(claimed));
}

// Copies a table's keys to `list`, in any order. `count` starts at 0, and ends as their number.
__device__ void list_keys(const Column* keys, Column* list, Column* count, Group group) {
  const int width = group.lanes_in_warp(), lane = group.lane & (width - 1);
  int own = 0;
  for (int slot = group.lane; slot < group.slots; slot += group.lanes) own += keys[slot] != VACANT;
  const int through = sum_up_to(own, lane, width), last_lane = threadIdx.x % WARP - lane + width - 1;
  const int before = lane == width - 1 ? atomicAdd(count, Column(through)) : 0;
  int at = from_lane(before, last_lane) + through - own;
  for (int slot = group.lane; slot < group.slots; slot += group.lanes)
    if (keys[slot] != VACANT) list[at++] = keys[slot];
}

// Sorts distinct keys, and gives the array that has them. A key finds its place in a short run by
// counting the smaller ones, and in each longer run by a search of the other half.
__device__ Column* sort_keys(Column* list, Column* spare, int length, Group group) {
  for (int at = group.lane; at < length; at += group.lanes) {
    const Column key = list[at];
    const int first = at & -int(WARP), last = min(first + int(WARP), length);
    int place = first;
    for (int other = first; other < last; ++other) place += list[other] < key;
    spare[place] = key;
  }
  __syncthreads();
  for (int run = WARP; run < group.slots; run *= 2) {  // as many rounds in every group
    Column* runs = spare;
    spare = list;
    list = runs;
    for (int at = group.lane; at < length; at += group.lanes) {
      const Column key = runs[at];
      const int other = (at & -run) ^ run;
      int smaller = 0;
      for (int gap = run, most = min(run, length - other); gap > 0; gap /= 2)
        if (smaller + gap <= most && runs[other + smaller + gap - 1] < key) smaller += gap;
      spare[(at & ~run) + smaller] = key;
    }
    __syncthreads();
  }
  return spare;
}

// Writes the rows of C. A row whose length is not the counted one sets `failed`.
extern "C" __global__ void __launch_bounds__(1024) fill_hashed(
    Long first_bin, Long slots, Long lanes, Cells<Long> sizes, Cells<Long> rows,
    Cells<Long> products, Cells<int> failed,
    Cells<Long> a_indptr, Cells<Inner> a_columns, Cells<Long> b_indptr, Cells<Column> b_columns,
    Cells<Value> a_values, Cells<Value> b_values,
    Cells<Long> indptr, Cells<Column> columns, Cells<Value> values) {
  const Group group(first_bin, slots, lanes, sizes, rows);
  const int block_slots = blockDim.x * (int(slots) / int(lanes));  // even, which aligns the keys
  Value* all_sums = reinterpret_cast<Value*>(shared_words);
  Value* sums = all_sums + group.first_slot;
  Column* keys = reinterpret_cast<Column*>(all_sums + block_slots) + group.first_slot;
  Column* list = keys + block_slots;
  Column* spare = list + block_slots;
  Column* count = spare + group.slots - 1;  // a row leaves a quarter of each array unused
  for (int slot = group.lane; slot < group.slots; slot += group.lanes) {
    keys[slot] = VACANT;
    sums[slot] = Value{};
  }
  if (group.lane == 0) *count = 0;
  const Long first = group.row < 0 ? 0 : indptr[group.row];
  int length = group.row < 0 ? 0 : indptr[group.row + 1] - first;
  __syncthreads();

  int claimed = 0;
  share_row({a_indptr, a_columns, b_indptr, b_columns}, products, group, [&](Long p, Long q) {
    const Value product = a_values[p] * b_values[q];
    const int slot = claim(keys, group.slots, b_columns[q], claimed);
    if (slot == TABLE_FULL) atomicOr(&failed[0], 1);
    else add_to(&sums[slot], product);
  });
  __syncthreads();

  list_keys(keys, list, count, group);
  __syncthreads();

  if (*count != length) {
    atomicOr(&failed[0], 1);
    length = 0;
  }
  const Column* sorted = sort_keys(list, spare, length, group);
  for (int at = group.lane; at < length; at += group.lanes) {
    int slot = home_slot(sorted[at], group.slots);
    while (keys[slot] != sorted[at]) slot = (slot + 1) & (group.slots - 1);
    columns[first + at] = sorted[at];
    values[first + at] = sums[slot];
  }
}
