// The one matrix product: a block computes a 64x64 tile (32x32 in float64) over any depth.
//
// An operand is anything that reads a Vector at (row, column): a matrix in global memory, or a
// formula such as `mixed`, which then never exists in memory. Operands pass through shared memory
// 128 bytes deep, and the next step's loads are issued before this step's arithmetic. Half
// precision runs on tensor cores; the rest on 4x4 register blocks, without TF32.
#pragma once

#include "cuda/fragment.cuh"
#include "cuda/reduce.cuh"

namespace rsvqa::cuda {

template <class T>
constexpr int kTile = sizeof(T) == 8 ? 32 : 64;

// Outside a product, each row of a tile lies in the registers of this many neighbouring lanes.
template <class T>
constexpr int kRowLanes = kThreads / kTile<T>;

template <class T>
constexpr int kStrip = kTile<T> / kRowLanes<T>;

template <class T>
__host__ __device__ constexpr int64_t tiles(int64_t size) {
  return ceil_div(size, kTile<T>);
}

// One thread's part of the tile whose corner is at (top, left).
template <class T>
struct Strip : Vector<Sum<T>, kStrip<T>> {
  using Values = Vector<Sum<T>, kStrip<T>>;
  int64_t row, column;

  RSVQA_DEVICE Strip(int64_t top, int64_t left)
      : Values{},
        row(top + threadIdx.x / kRowLanes<T>),
        column(left + threadIdx.x % kRowLanes<T> * kStrip<T>) {}

  RSVQA_DEVICE Values& values() { return *this; }
};

// A row-major matrix in global memory. It reads as zero outside its bounds.
template <class T>
struct Matrix {
  using Element = std::remove_const_t<T>;
  T* data;
  int64_t rows, columns, stride = columns;

  // The n-th of a stack of such matrices.
  RSVQA_DEVICE Matrix operator[](int64_t n) const {
    return {data + n * rows * stride, rows, columns, stride};
  }

  template <int N = kWidth<T>>
  RSVQA_DEVICE Vector<Element, N> read(int64_t row, int64_t column) const {
    return load<N>(data + row * stride, column, row < rows ? columns : 0);
  }

  // The elements at a strip's place.
  template <class U>
  RSVQA_DEVICE typename Strip<U>::Values read(const Strip<U>& at) const {
    return convert<Sum<U>>(read<kStrip<U>>(at.row, at.column));
  }

  template <class U>
  RSVQA_DEVICE void write(const Strip<U>& strip) const {
    if (strip.row < rows) store(data + strip.row * stride, strip.column, columns, strip);
  }
};

// The depth of one step of a product.
template <class T>
constexpr int kStep = 8 * kWidth<T>;

// What one thread holds of a tile's sums over rows. Most hold nothing, and have column -1.
template <class A>
struct ColumnSum : Vector<A, 1> {
  int64_t column;
};

// A block's shared memory. Rows are padded by 16 bytes against bank conflicts.
template <class T>
struct Workspace {
  static constexpr int kKeptStride = kTile<T> + kWidth<T>;

  alignas(32) T a[kTile<T> * kKeptStride];  // a step of the left operand, or a whole kept tile
  alignas(32) T b[kTile<T> * (kStep<T> + kWidth<T>)];
  alignas(32) Sum<T> sums[kTile<T>][kTile<T> + kWidth<Sum<T>>];

  static RSVQA_DEVICE int row() { return threadIdx.x / kRowLanes<T>; }
  static RSVQA_DEVICE int lane() { return threadIdx.x % kRowLanes<T>; }

  RSVQA_DEVICE typename Strip<T>::Values& my_sums() {
    return reinterpret_cast<typename Strip<T>::Values&>(sums[row()][lane() * kStrip<T>]);
  }

  // Makes the block's strips the left operand of each KeptProduct, until the next plain Product.
  RSVQA_DEVICE void keep(const Strip<T>& strip) {
    store_whole(a + row() * kKeptStride + lane() * kStrip<T>, convert<T>(strip));
  }

  // Sums the block's strips over their rows. At most once after each product.
  RSVQA_DEVICE ColumnSum<Sum<T>> sum_rows(const Strip<T>& strip) {
    my_sums() = strip;
    __syncthreads();
    Sum<T> sum = 0;
    for (int i = lane(); i < kTile<T>; i += kRowLanes<T>) sum += sums[i][row()];
    return {{lane_sum(sum, kRowLanes<T>)}, lane() == 0 ? strip.column + row() : -1};
  }
};

// An operand in shared memory, where it keeps its layout. `Deep`: its rows run along the depth.
template <bool Deep, int Stride>
struct Layout {
  static constexpr bool deep = Deep;
  static constexpr int stride = Stride;

  static RSVQA_DEVICE int offset(int line, int k) {
    return Deep ? line * Stride + k : k * Stride + line;
  }
};

// One step of one operand, on its way through registers into shared memory.
template <class T, bool Deep, int Columns = Deep ? kStep<T> : kTile<T>>
struct Panel : Layout<Deep, Columns + kWidth<T>> {
  static constexpr int count = kTile<T> * kStep<T> / kWidth<T> / kThreads;
  Vector<T> vectors[count];

  static RSVQA_DEVICE int row(int i) { return (i * kThreads + threadIdx.x) * kWidth<T> / Columns; }
  static RSVQA_DEVICE int column() { return threadIdx.x * kWidth<T> % Columns; }
  static RSVQA_DEVICE int start(int64_t) { return 0; }

  template <class Operand>
  RSVQA_DEVICE void fetch(const Operand& operand, int64_t line, int64_t k) {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      vectors[i] = operand.read((Deep ? line : k) + row(i), (Deep ? k : line) + column());
    }
  }

  RSVQA_DEVICE void put(T* panel) const {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      store_whole(panel + row(i) * Panel::stride + column(), vectors[i]);
    }
  }
};

// The operand that stands for Workspace::keep's tile, which is in shared memory already.
struct Kept {};

template <class T, bool Deep>
struct KeptPanel : Layout<Deep, Workspace<T>::kKeptStride> {
  static RSVQA_DEVICE int start(int64_t k) { return KeptPanel::offset(0, k % kTile<T>); }
  RSVQA_DEVICE void fetch(Kept, int64_t, int64_t) {}
  RSVQA_DEVICE void put(T*) const {}
};

// Each warp holds 16 rows by 32 columns.
template <class T, class A, class B>
struct TensorCoreSums {
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> sums[2];
  const int row = threadIdx.x / 64 * 16, column = threadIdx.x / 32 % 2 * 32;

  RSVQA_DEVICE TensorCoreSums() {
    for (auto& sum : sums) wmma::fill_fragment(sum, 0.f);
  }

  RSVQA_DEVICE void add(const T* a, const T* b, int depth) {
#pragma unroll
    for (int k = 0; k < kStep<T>; k += 16) {
      if (k >= depth) break;
      const auto left = load_fragment<wmma::matrix_a, A::deep>(a + A::offset(row, k), A::stride);
      for (int j = 0; j < 2; ++j) {
        const T* corner = b + B::offset(column + 16 * j, k);
        const auto right = load_fragment<wmma::matrix_b, !B::deep>(corner, B::stride);
        wmma::mma_sync(sums[j], left, right, sums[j]);
      }
    }
  }

  RSVQA_DEVICE void put(Workspace<T>& workspace) const {
    for (int j = 0; j < 2; ++j) {
      wmma::store_matrix_sync(&workspace.sums[row][column + 16 * j], sums[j],
                              sizeof workspace.sums[0] / sizeof(float), wmma::mem_row_major);
    }
  }
};

// The threads form a 16x16 square, and each holds n rows by n columns.
template <class T, class A, class B>
struct RegisterSums {
  static constexpr int n = kTile<T> / 16;
  Sum<T> sums[n][n] = {};

  // A thread's lines are spread or adjacent, whichever reads the panel without bank conflicts.
  template <class P>
  static RSVQA_DEVICE int line(int thread, int i) {
    return P::deep ? thread + 16 * i : thread * n + i;
  }

  template <class P>
  static RSVQA_DEVICE void read(const T* panel, int thread, int k, Sum<T> (&lines)[n][n]) {
    for (int i = 0; i < n; ++i) {
      const int offset = P::offset(line<P>(thread, P::deep ? i : 0), P::deep ? k : k + i);
      const auto vector = reinterpret_cast<const Vector<T, n>&>(panel[offset]);
      for (int j = 0; j < n; ++j) (P::deep ? lines[i][j] : lines[j][i]) = Sum<T>(vector[j]);
    }
  }

  RSVQA_DEVICE void add(const T* a, const T* b, int depth) {
#pragma unroll 1
    for (int k = 0; k < depth; k += n) {
      Sum<T> left[n][n], right[n][n];
      read<A>(a, threadIdx.x / 16, k, left);
      read<B>(b, threadIdx.x % 16, k, right);
      for (int d = 0; d < n; ++d) {
        for (int i = 0; i < n; ++i) {
          for (int j = 0; j < n; ++j) sums[i][j] += left[i][d] * right[j][d];
        }
      }
    }
  }

  RSVQA_DEVICE void put(Workspace<T>& workspace) const {
    for (int i = 0; i < n; ++i) {
      for (int j = 0; j < n; ++j) {
        workspace.sums[line<A>(threadIdx.x / 16, i)][line<B>(threadIdx.x % 16, j)] = sums[i][j];
      }
    }
  }
};

enum class Form { ab, a_bt, at_b };  // t: transposed

// The tile at (top, left) of a sum of products. All threads of the block must take part.
template <class T, Form form, class A = Panel<T, form != Form::at_b>>
class Product {
  using B = Panel<T, form == Form::a_bt>;

 public:
  RSVQA_DEVICE Product(Workspace<T>& workspace, int64_t top, int64_t left)
      : workspace_(workspace), top_(top), left_(left) {}

  // Over the depths [begin, end). Unless `end` is a multiple of kTile, both operands must be zero
  // beyond it. The last step's arithmetic is left to overlap with the loads of the next add().
  template <class Left, class Right>
  RSVQA_DEVICE Product& add(const Left& a, const Right& b, int64_t begin, int64_t end) {
#pragma unroll 1
    for (int64_t k = begin; k < end; k += kStep<T>) {
      A next_a;
      B next_b;
      next_a.fetch(a, top_, k), next_b.fetch(b, left_, k);
      if (depth_ > 0) {
        multiply();
        __syncthreads();
      }
      next_a.put(workspace_.a), next_b.put(workspace_.b);
      start_ = A::start(k), depth_ = smaller(kStep<T>, end - k);
      __syncthreads();
    }
    return *this;
  }

  // After at least one step, whose barrier ends all earlier reading of the workspace's sums.
  RSVQA_DEVICE Strip<T> finish() {
    multiply();
    sums_.put(workspace_);
    __syncthreads();
    Strip<T> strip(top_, left_);
    strip.values() = workspace_.my_sums();
    return strip;
  }

 private:
  RSVQA_DEVICE void multiply() { sums_.add(workspace_.a + start_, workspace_.b, depth_); }

  Workspace<T>& workspace_;
  const int64_t top_, left_;
  int start_ = 0, depth_ = 0;  // of the step that waits in shared memory
  std::conditional_t<kOnTensorCores<T>, TensorCoreSums<T, A, B>, RegisterSums<T, A, B>> sums_;
};

template <class T, Form form>
using KeptProduct = Product<T, form, KeptPanel<T, form != Form::at_b>>;

// A matrix that takes one term from each kept tile along `depth`, in rising order. Between terms it
// waits, unrounded, in global memory, where each strip is only ever touched by one thread.
template <class T>
struct Accumulator {
  Matrix<T> result;
  int64_t depth;
  Sum<T>* pending;  // from room(): a stack of matrices like `result`, and which of them is ours
  int64_t number;
  int64_t live_rows = result.rows;
  Sum<T> filler = 0;  // of the rows after those

  static Sum<T>* room(Context& context, int64_t depth, int64_t size) {
    return depth > kTile<T> ? scratch<Sum<T>>(context, size) : nullptr;
  }

  // Adds the product of the kept tile and the rows of `b` from `begin`, to the rows from `top`.
  template <Form form, class Right>
  RSVQA_DEVICE void add(Workspace<T>& workspace, const Right& b, int64_t top, int64_t begin) const {
    const int64_t end = smaller(begin + kTile<T>, depth);
    const auto waiting = [&] {
      return Matrix<Sum<T>>{pending, result.rows, result.columns}[number];
    };
#pragma unroll 1
    for (int64_t left = 0; left < result.columns; left += kTile<T>) {
      Strip<T> strip =
          KeptProduct<T, form>(workspace, top, left).add(Kept(), b, begin, end).finish();
      if (begin > 0) add_scaled(strip, Sum<T>(1), waiting().read(strip));
      if (strip.row >= live_rows) {
        for (int i = 0; i < kStrip<T>; ++i) strip[i] = filler;
      }
      end < depth ? waiting().write(strip) : result.write(strip);
    }
  }
};

}  // namespace rsvqa::cuda
