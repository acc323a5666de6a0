// The accumulators of C = A @ B. The host defines INNER and COLUMN, the types of A's and B's
// columns, and VALUE. All integers among them are unsigned, so that sums wrap as on the CPU.
//
// Threads cooperate only through atomics and __syncthreads, and every thread of a block reaches
// every barrier. Nothing depends on the size of a warp.

#ifndef CHECKED_CELLS
template <class T> using Cells = T*;
#endif

template <class T> struct Complex { T real, imag; };

using Long = long long;
using Word = unsigned long long;
using Inner = INNER;
using Column = COLUMN;
using Value = VALUE;

template <class T> __device__ void add_product(T* sum, T a, T b) { atomicAdd(sum, a * b); }

template <class T> __device__ void add_product(Complex<T>* sum, Complex<T> a, Complex<T> b) {
  atomicAdd(&sum->real, a.real * b.real - a.imag * b.imag);
  atomicAdd(&sum->imag, a.real * b.imag + a.imag * b.real);
}

struct Patterns {
  Cells<Long> a_indptr;
  Cells<Inner> a_columns;
  Cells<Long> b_indptr;
  Cells<Column> b_columns;
};

__device__ Long thread_number() { return Long(blockIdx.x) * blockDim.x + threadIdx.x; }

// ---- Ordinary rows: a group of `lanes` threads and a hash table of `slots` columns for each.
// Both numbers are powers of two, and `lanes` divides the size of a block.

extern __shared__ Word shared_words[];

constexpr Column VACANT = ~Column(0);  // sorts after every column
constexpr unsigned GOLDEN_RATIO = 2654435769u;  // of 2^32, for Fibonacci hashing
constexpr int TABLE_FULL = -1;

struct Group {
  int lane, lanes, slots;
  int first_slot;  // among all the tables of the block
  Long number;     // of its row, in the bin

  __device__ Group(int size, int table_size)
      : lane(threadIdx.x % size), lanes(size), slots(table_size),
        first_slot(threadIdx.x / size * table_size),
        number(Long(blockIdx.x) * (blockDim.x / size) + threadIdx.x / size) {}
};

// The slot that holds a column, by linear probing. Counts the column if it is new.
__device__ int claim(Column* keys, int slots, Column column, int& claimed) {
  int slot = int(Word(unsigned(column) * GOLDEN_RATIO) * slots >> 32);
  for (int probe = 0; probe < slots; ++probe) {
    const Column found = atomicCAS(&keys[slot], VACANT, column);
    if (found == VACANT) ++claimed;
    if (found == VACANT || found == column) return slot;
    slot = (slot + 1) & (slots - 1);
  }
  return TABLE_FULL;
}

// Calls visit(p, q) for this lane's share of a row's products, of entries p of A and q of B.
// As in spECK, the number of lanes that go along one row of B follows those rows' mean length.
template <class Visit>
__device__ void share_row(Patterns in, Long row, Long products, Group group, Visit visit) {
  const Long first = in.a_indptr[row], last = in.a_indptr[row + 1];
  int along = 1;
  while (along < group.lanes && along * (last - first) < products) along *= 2;
  for (Long p = first + group.lane / along; p < last; p += group.lanes / along) {
    const Long k = in.a_columns[p], stop = in.b_indptr[k + 1];
    for (Long q = in.b_indptr[k] + group.lane % along; q < stop; q += along) visit(p, q);
  }
}

// Batcher's bitonic sort of a whole table. All groups of a block take the same steps.
__device__ void sort_table(Column* keys, Value* sums, Group group) {
  for (int run = 2; run <= group.slots; run *= 2) {
    for (int gap = run / 2; gap > 0; gap /= 2) {
      for (int pair = group.lane; pair < group.slots / 2; pair += group.lanes) {
        const int low = 2 * pair - (pair & (gap - 1)), high = low + gap;
        const Column low_key = keys[low], high_key = keys[high];
        if ((low & run) == 0 ? low_key > high_key : low_key < high_key) {
          const Value low_sum = sums[low];
          keys[low] = high_key;
          sums[low] = sums[high];
          keys[high] = low_key;
          sums[high] = low_sum;
        }
      }
      __syncthreads();
    }
  }
}

// Adds the number of columns in each of the bin's rows to `lengths`.
extern "C" __global__ void count_hashed(
    Long count, Long lanes, Long slots, Cells<Long> rows, Cells<Long> work, Cells<int> failed,
    Cells<Long> a_indptr, Cells<Inner> a_columns, Cells<Long> b_indptr, Cells<Column> b_columns,
    Cells<Word> lengths) {
  const Group group(lanes, slots);
  Column* keys = reinterpret_cast<Column*>(shared_words) + group.first_slot;
  for (int slot = group.lane; slot < group.slots; slot += group.lanes) keys[slot] = VACANT;
  __syncthreads();

  if (group.number >= count) return;
  const Long row = rows[group.number];
  const Patterns in{a_indptr, a_columns, b_indptr, b_columns};
  int claimed = 0;
  share_row(in, row, work[row + 1] - work[row], group, [&](Long, Long q) {
    if (claim(keys, group.slots, b_columns[q], claimed) == TABLE_FULL) atomicOr(&failed[0], 1);
  });
  if (claimed) atomicAdd(&lengths[row], Word(claimed));
}

// Writes the bin's rows of C. A row whose length is not the counted one sets `failed`.
extern "C" __global__ void fill_hashed(
    Long count, Long lanes, Long slots, Cells<Long> rows, Cells<Long> work, Cells<int> failed,
    Cells<Long> a_indptr, Cells<Inner> a_columns, Cells<Long> b_indptr, Cells<Column> b_columns,
    Cells<Value> a_values, Cells<Value> b_values,
    Cells<Long> indptr, Cells<Column> columns, Cells<Value> values) {
  const Group group(lanes, slots);
  const int block_slots = blockDim.x / group.lanes * group.slots;  // even, which aligns the keys
  Value* all_sums = reinterpret_cast<Value*>(shared_words);
  Value* sums = all_sums + group.first_slot;
  Column* keys = reinterpret_cast<Column*>(all_sums + block_slots) + group.first_slot;
  for (int slot = group.lane; slot < group.slots; slot += group.lanes) {
    keys[slot] = VACANT;
    sums[slot] = Value{};
  }
  __syncthreads();

  const bool has_row = group.number < count;
  const Long row = has_row ? rows[group.number] : 0;
  if (has_row) {
    const Patterns in{a_indptr, a_columns, b_indptr, b_columns};
    int claimed = 0;
    share_row(in, row, work[row + 1] - work[row], group, [&](Long p, Long q) {
      const int slot = claim(keys, group.slots, b_columns[q], claimed);
      if (slot == TABLE_FULL) atomicOr(&failed[0], 1);
      else add_product(&sums[slot], a_values[p], b_values[q]);
    });
  }
  __syncthreads();

  sort_table(keys, sums, group);
  if (!has_row) return;
  const Long first = indptr[row], length = indptr[row + 1] - first;
  for (int slot = group.lane; slot < group.slots; slot += group.lanes) {
    if ((keys[slot] != VACANT) != (slot < length)) {
      atomicOr(&failed[0], 1);
    } else if (slot < length) {
      columns[first + slot] = keys[slot];
      values[first + slot] = sums[slot];
    }
  }
}

// ---- Long rows: a bitmap of `words` words for each, in global memory. A block takes `piece`
// consecutive products, so the whole card can share one row. Row n of the batch has the blocks
// from pieces[n] on, and entry p of A has the products from offsets[p] on.

constexpr int WORD_BITS = 64;

// The last position in [low, high) of a sorted array that holds at most `target`.
__device__ Long holding(Cells<Long> pointers, Long low, Long high, Long target) {
  while (high - low > 1) {
    const Long middle = (low + high) / 2;
    if (pointers[middle] <= target) low = middle;
    else high = middle;
  }
  return low;
}

// Calls visit(n, p, q) for this thread's share of the block's products.
template <class Visit>
__device__ void share_piece(Patterns in, Long count, Long piece, Cells<Long> rows,
                            Cells<Long> pieces, Cells<Long> offsets, Visit visit) {
  const Long n = holding(pieces, 0, count, blockIdx.x);
  const Long first = in.a_indptr[rows[n]], last = in.a_indptr[rows[n] + 1];
  const Long begin = offsets[first] + (blockIdx.x - pieces[n]) * piece;
  const Long end = begin + piece < offsets[last] ? begin + piece : offsets[last];
  const Long beyond = holding(offsets, first, last, end - 1) + 1;
  Long p = first;
  for (Long product = begin + threadIdx.x; product < end; product += blockDim.x) {
    if (offsets[p + 1] <= product) p = holding(offsets, p, beyond, product);
    visit(n, p, in.b_indptr[in.a_columns[p]] + product - offsets[p]);
  }
}

extern "C" __global__ void mark_columns(
    Long count, Long piece, Long words, Cells<Long> rows, Cells<Long> pieces, Cells<Long> offsets,
    Cells<Long> a_indptr, Cells<Inner> a_columns, Cells<Long> b_indptr, Cells<Column> b_columns,
    Cells<Word> bitmap) {
  const Patterns in{a_indptr, a_columns, b_indptr, b_columns};
  share_piece(in, count, piece, rows, pieces, offsets, [&](Long n, Long, Long q) {
    const Long column = b_columns[q];
    atomicOr(&bitmap[n * words + column / WORD_BITS], Word(1) << (column % WORD_BITS));
  });
}

extern "C" __global__ void count_bits(Long size, Cells<Word> bitmap, Cells<int> counts) {
  const Long word = thread_number();
  if (word < size) counts[word] = __popcll(bitmap[word]);
}

// ranks[w] bits are set before word w, and the entry of row n's bit of rank r is shifts[n] + r.
// Writes the columns of C, and zeroes their values.
extern "C" __global__ void list_columns(
    Long size, Long words, Cells<Word> bitmap, Cells<Long> ranks, Cells<Long> shifts,
    Cells<Column> columns, Cells<Value> values) {
  const Long word = thread_number();
  if (word >= size || !bitmap[word]) return;
  Long entry = shifts[word / words] + ranks[word];
  for (Word bits = bitmap[word]; bits; bits &= bits - 1, ++entry) {
    columns[entry] = Column(word % words * WORD_BITS + __ffsll(Long(bits)) - 1);
    values[entry] = Value{};
  }
}

// Adds each product straight into C, at the rank of its column.
extern "C" __global__ void add_ranked(
    Long count, Long piece, Long words, Cells<Long> rows, Cells<Long> pieces, Cells<Long> offsets,
    Cells<Long> a_indptr, Cells<Inner> a_columns, Cells<Long> b_indptr, Cells<Column> b_columns,
    Cells<Word> bitmap, Cells<Long> ranks, Cells<Long> shifts,
    Cells<Value> a_values, Cells<Value> b_values, Cells<Value> values) {
  const Patterns in{a_indptr, a_columns, b_indptr, b_columns};
  share_piece(in, count, piece, rows, pieces, offsets, [&](Long n, Long p, Long q) {
    const Long column = b_columns[q], word = n * words + column / WORD_BITS;
    const Word lower = bitmap[word] & ((Word(1) << (column % WORD_BITS)) - 1);
    add_product(&values[shifts[n] + ranks[word] + __popcll(lower)], a_values[p], b_values[q]);
  });
}
