#include "ops/call.h"

#include <torch/csrc/stable/ops.h>

#include <algorithm>
#include <array>
#include <stdexcept>

#include "ops/backends.h"

namespace rsvqa {
namespace {

template <class Items>
std::string listed(const Items& items) {
  std::ostringstream out;
  for (const auto& item : items) out << (out.tellp() ? ", " : "") << item;
  return "(" + out.str() + ")";
}

std::string name_of(ScalarType type) {
  if (type == ScalarType::Half) return "float16";
  if (type == ScalarType::BFloat16) return "bfloat16";
  if (type == ScalarType::Float) return "float32";
  if (type == ScalarType::Double) return "float64";
  if (type == ScalarType::Int) return "int32";
  if (type == ScalarType::Long) return "int64";
  return torch::headeronly::toString(type);
}

std::pair<int32_t, int32_t> device_of(const Tensor& tensor) {
  int32_t type;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_type(tensor.get(), &type));
  return {type, tensor.get_device_index()};
}

// The stride of a dimension of size 1 is never used.
bool has_strides(const Tensor& tensor, Shape shape, Shape strides) {
  if (strides.size() == 0) return tensor.is_contiguous();
  const auto actual = tensor.strides();
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] > 1 && actual[i] != strides[i]) return false;
  }
  return true;
}

}  // namespace

Call::Call(const char* op, const char* name, const Tensor& first)
    : values(first.scalar_type()), op_(op), first_name_(name) {
  std::tie(device_type_, device_index_) = device_of(first);
  backend = first.is_cpu() ? backends().cpu : first.is_cuda() ? backends().cuda : nullptr;
  require(backend != nullptr, "this build has no kernels for the device of ", name);

  const std::array types = {ScalarType::Float, ScalarType::Double, ScalarType::BFloat16,
                            ScalarType::Half};  // in Dtype's order
  const auto end = types.end() - !backend->float16, found = std::find(types.begin(), end, values);
  if (found == end) {
    fail(name +
         (" must be float32, bfloat16, float64 or, on CUDA, float16, not " + name_of(values)));
  }
  dtype = Dtype(found - types.begin());
  sums = dtype == Dtype::float64 ? ScalarType::Double : ScalarType::Float;

  if (first.is_cuda()) {
    guard_.emplace(device_index_);
    TORCH_ERROR_CODE_CHECK(backends().current_cuda_stream(device_index_, &stream));
  } else {
    threads = torch::stable::get_num_threads();
  }
}

void Call::fail(const std::string& message) const {
  throw std::runtime_error(op_ + (": " + message));
}

const int64_t* Call::sizes(const char* name, const Tensor& tensor,
                           std::initializer_list<const char*> names, int first_filled) const {
  const auto found = tensor.sizes();
  if (found.size() != names.size()) {
    fail(name + (" must have shape " + listed(names)) + ", not " + listed(found));
  }
  for (size_t i = first_filled; i < found.size(); ++i) {
    require(found[i] > 0, name, " has no ", names.begin()[i]);
  }
  return found.data();
}

std::pair<int64_t, int64_t> Call::rows_and_columns(const char* name, const Tensor& tensor) const {
  const Shape sizes = tensor.sizes();
  require(!sizes.empty() && sizes.back() > 0, name, " has no columns");
  return {tensor.numel() / sizes.back(), sizes.back()};
}

void Call::check(const char* name, const Tensor& tensor, Shape shape, ScalarType type) const {
  require(device_of(tensor) == std::pair(device_type_, device_index_), name,
          " must be on the same device as ", first_name_);
  if (!std::ranges::equal(tensor.sizes(), shape)) {
    fail(name + (" must have shape " + listed(shape)) + ", not " + listed(tensor.sizes()));
  }
  if (tensor.scalar_type() != type) {
    fail(name + (" must be " + name_of(type)) + ", not " + name_of(tensor.scalar_type()));
  }
}

void* Call::read(const char* name, const Tensor& tensor, Shape shape, ScalarType type,
                 Shape strides) {
  check(name, tensor, shape, type);
  if (has_strides(tensor, shape, strides)) return tensor.data_ptr();
  Tensor& copy = temporaries_.emplace_back(empty(shape, type, strides));
  torch::stable::copy_(copy, tensor);
  return copy.data_ptr();
}

const int64_t* Call::read_indices(const char* name, const Optional& tensor, int64_t rows,
                                  int64_t end) {
  const auto* data = static_cast<const int64_t*>(read(name, tensor, {rows}, ScalarType::Long));
  for (int64_t i = 0; data && backend->host_checks && i < rows; ++i) {
    require(data[i] >= 0 && data[i] < end, name, "[", i, "] is ", data[i],
            ", out of the range 0 to ", end - 1);
  }
  return data;
}

Grouping Call::read_grouping(const Optional& index, int64_t questions, int64_t images) {
  require(index || questions == images, first_name_, " holds ", images, " images for ", questions,
          " rows of theta or guide; pass index to say which image each row is about");
  require(images > 0 || questions == 0, first_name_, " holds no image for index to name");
  return {read_indices("index", index, questions, images), questions, images};
}

Tensor Call::empty(Shape shape, ScalarType type, Shape strides) const {
  std::vector<int64_t> packed(shape.size());
  for (int64_t i = shape.size(), stride = 1; i-- > 0;) {
    packed[i] = stride;
    stride *= std::max<int64_t>(shape[i], 1);
  }
  AtenTensorHandle handle;
  const auto code = torch::stable::detail::to<int32_t>(torch::stable::detail::from(type));
  const AOTITorchError error = aoti_torch_empty_strided(
      shape.size(), shape.begin(), strides.size() ? strides.begin() : packed.data(), code,
      device_type_, device_index_, &handle);
  if (error != TORCH_SUCCESS) fail("out of memory for a tensor of shape " + listed(shape));
  return Tensor(handle);
}

Tensor Call::make(void*& data, Shape shape, ScalarType type, Shape strides) {
  const Tensor& result = results_.emplace_back(empty(shape, type, strides));
  data = result.data_ptr();
  return result;
}

void Call::zero_results() {
  for (Tensor& result : results_) torch::stable::zero_(result);
}

void* Call::allocate(int64_t bytes) {
  return temporaries_.emplace_back(empty({bytes}, ScalarType::Byte, {})).data_ptr();
}

void Call::run(int64_t count, void (*task)(int64_t, const void*), const void* state) {
  if (count == 1) return task(0, state);
  torch::stable::parallel_for(0, count, 1, [=](int64_t first, int64_t end) {
    for (int64_t i = first; i < end; ++i) task(i, state);
  });
}

const int64_t* read_dropout(Call& call, double dropout_p, const Optional& seed) {
  call.require(dropout_p >= 0 && dropout_p <= 1, "dropout_p must lie between 0 and 1");
  call.require(dropout_p == 0 || seed, "dropout needs a seed");
  return static_cast<const int64_t*>(call.read("seed", seed, {}, ScalarType::Long));
}

}  // namespace rsvqa
