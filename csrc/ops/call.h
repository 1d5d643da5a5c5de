// One call of an op: checks its arguments, allocates its results and runs its kernel.
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/tensor.h>

#include <initializer_list>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "common/backend.h"

namespace rsvqa {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using Optional = std::optional<Tensor>;
using Shape = torch::headeronly::IntHeaderOnlyArrayRef;

constexpr int64_t kNothing[] = {0};  // the shape of a result that is left out

class Call final : public Context {
 public:
  // `first` sets the device and the dtype of the whole call.
  Call(const char* op, const char* name, const Tensor& first);

  // Raises, with the op's name before the pieces of the message.
  template <class... Pieces>
  void require(bool condition, const Pieces&... pieces) const {
    if (!condition) fail((std::string() + ... + text(pieces)));
  }

  // The sizes of a tensor that has one dimension for each of `names`. Those from `first_filled` on
  // must not be 0.
  const int64_t* sizes(const char* name, const Tensor& tensor,
                       std::initializer_list<const char*> names, int first_filled = 1) const;

  // A tensor of any number of dimensions, as (rows, its last dimension).
  std::pair<int64_t, int64_t> rows_and_columns(const char* name, const Tensor& tensor) const;

  void check(const char* name, const Tensor& tensor, Shape shape, ScalarType type) const;

  // The checked tensor's elements, contiguous, or with `strides`. They last as long as the call.
  void* read(const char* name, const Tensor& tensor, Shape shape, ScalarType type,
             Shape strides = {});
  void* read(const char* name, const Optional& tensor, Shape shape, ScalarType type) {
    return tensor ? read(name, *tensor, shape, type) : nullptr;
  }

  // Like `read`, for one int64 per row, each below `end`.
  const int64_t* read_indices(const char* name, const Optional& tensor, int64_t rows, int64_t end);
  Grouping read_grouping(const Optional& index, int64_t questions, int64_t images);

  // A result, whose address goes to `data`.
  Tensor make(void*& data, Shape shape, ScalarType type, Shape strides = {});

  // Runs the kernel. Without work for it, the results are zeros.
  template <class Params>
  void launch(void (*kernel)(const Params&, Context&), const Params& params, bool has_work) {
    require(kernel != nullptr, "there is no kernel for this device");
    has_work ? kernel(params, *this) : zero_results();
  }

  void* allocate(int64_t bytes) override;
  void run(int64_t count, void (*task)(int64_t, const void*), const void* state) override;

  const Backend* backend;
  Dtype dtype;
  ScalarType values, sums;  // `dtype`, and the type that it is added up in

 private:
  static std::string text(const std::string& piece) { return piece; }
  static std::string text(int64_t number) { return std::to_string(number); }
  [[noreturn]] void fail(const std::string& message) const;
  Tensor empty(Shape shape, ScalarType type, Shape strides) const;
  void zero_results();

  const char *op_, *first_name_;
  int32_t device_type_, device_index_;
  std::optional<torch::stable::accelerator::DeviceGuard> guard_;
  std::vector<Tensor> temporaries_, results_;
};

// Checks that a seed comes with a probability, and returns its address.
const int64_t* read_dropout(Call& call, double dropout_p, const Optional& seed);

}  // namespace rsvqa

// Declares `name` and `name`_backward, which are this file's `forward` and `backward`.
#define RSVQA_OP(name, forward_schema, backward_schema)            \
  STABLE_TORCH_LIBRARY_FRAGMENT(rsvqa, m) {                        \
    m.def(name forward_schema);                                    \
    m.def(name "_backward" backward_schema);                       \
  }                                                                \
  STABLE_TORCH_LIBRARY_IMPL(rsvqa, CompositeExplicitAutograd, m) { \
    m.impl(name, TORCH_BOX(&forward));                             \
    m.impl(name "_backward", TORCH_BOX(&backward));                \
  }
