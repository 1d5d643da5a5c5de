// What every kernel is told: one plain struct per op, for both directions.
//
// Arrays are contiguous unless strides are given, and aligned only to their element. They hold the
// struct's `dtype`, except those marked [sum], which hold float32 (float64 if `dtype` is float64).
// Outputs arrive uninitialised and are written whole. Every size is at least 1: the ops layer deals
// with empty tensors. Forward leaves the grad_* members null. Backward reads what forward wrote,
// apart from `output`, unless a comment says otherwise.
#pragma once

#include <stdint.h>

namespace rsvqa {

enum class Dtype : int32_t { float32, float64, bfloat16, float16 };
enum class Padding : int32_t { zeros, border, reflection };

// Which image each question is about. A question whose image is out of range (which only a back end
// with `host_checks` off can meet) has NaN outputs and NaN gradients of its own, and adds nothing
// to the gradients that questions share.
struct Grouping {
  const int64_t* index;  // (questions), or null when question i is about image i
  int64_t questions, images;
};

// affine_sample and affine_pool. A question with a non-finite theta is treated like one whose
// image is out of range.
struct Sampling {
  Dtype dtype;
  Grouping grouping;
  int64_t channels, height, width, out_height, out_width;
  Padding padding;
  bool align_corners;
  bool channels_last;  // the layout of every map: input, output and their gradients

  const void* input;  // (images, channels, height, width)
  const void* theta;  // [sum] (questions, 2, 3)
  void* output;       // (questions, channels, out_height, out_width); pooled: (questions, channels)

  const void* grad_output;
  void* grad_input;  // null when not wanted
  void* grad_theta;  // [sum]; null when not wanted
};

// mixed  = relu(normalize(keys)[index] + normalize(guide)[:, None])
// output = softmax((mixed @ projected.T + keys @ bias) / sqrt(channels)) @ values[index]
struct CrossModal {
  Dtype dtype;
  Grouping grouping;
  int64_t locations, channels, value_channels;
  bool pool;

  const void* keys;    // (images, locations, channels)
  const void* values;  // (images, locations, value_channels)
  const void* guide;   // (questions, channels)
  const void* weight;  // (channels, channels)
  const void* bias;    // (channels)

  void* output;          // (questions, locations, value_channels); pooled: without `locations`
  void* projected;       // (images, locations, channels): keys @ weight
  void* logsumexp;       // [sum] (questions, locations): of each query's scaled scores
  void* mean_attention;  // [sum] (questions, locations): the softmax, averaged over queries
  void* probabilities;   // (questions, locations, locations) or null: the CPU's softmax, if kept

  const void* grad_output;
  void *grad_keys, *grad_values, *grad_guide, *grad_weight, *grad_bias;
};

// output[q, crop, i] = bias[crop, i] + sum(weight[crop, i] * mixed[q, :, the crop's channels])
struct Locator {
  static constexpr int outputs = 4;  // two scales and two shifts

  Dtype dtype;
  Grouping grouping;
  int64_t locations, channels, crops;  // `crops` divides `channels`

  const void* keys;    // (images, locations, channels)
  const void* guide;   // (questions, channels)
  const void* weight;  // [sum] (crops, outputs, locations, channels / crops)
  const void* bias;    // [sum] (crops, outputs)
  void* output;        // [sum] (questions, crops, outputs)

  const void* grad_output;  // [sum]
  void *grad_keys, *grad_guide;
  void *grad_weight, *grad_bias;  // [sum]
};

// A (batch, heads, rows, depth) array whose last stride is 1. Strides count elements.
struct Heads {
  void* data;
  int64_t batch_stride, head_stride, row_stride;
};

// Keys and values at or past a sample's length are never read, and their gradients are zero. A
// length out of [0, keys] makes the sample's output and gradients NaN. Dropout's row number is
// (sample * heads + head) * queries + query, and its column the key.
struct Attention {
  Dtype dtype;
  int64_t batch, heads, queries, keys, depth, value_depth;
  double scale, dropout_p;
  const int64_t* key_lengths;  // (batch) or null
  const int64_t* seed;         // one number, or null without dropout

  Heads query, key, value;
  Heads output;         // backward may read it
  void* logsumexp;      // [sum] (batch, heads, queries); 0 for a sample of length 0
  void* probabilities;  // (batch, heads, queries, keys) or null: the CPU's softmax, if kept

  Heads grad_output, grad_query, grad_key, grad_value;
};

// Cross-entropy on `classes`, or else binary cross-entropy on `soft_target`. A class out of range
// makes its row's loss and gradient NaN.
struct Loss {
  Dtype dtype;
  int64_t rows, columns;

  const void* logits;       // (rows, columns)
  const int64_t* classes;   // (rows), or null
  const void* soft_target;  // (rows, columns), or null; [sum] if `target_is_sum`
  bool target_is_sum;
  const void* weight;      // [sum] (rows), or null for ones; null in backward
  const void* age_tensor;  // [sum] one number, or null to use `age`; null in backward
  double age;              // infinity without self-pacing

  void* loss;       // [sum] one number; null in backward
  void* losses;     // [sum] (rows); null in backward
  void* weights;    // [sum] (rows)
  void* logsumexp;  // [sum] (rows), with `classes` only

  const void* grad_loss;  // [sum] one number
  void* grad_logits;
};

// output = layer_norm(residual + dropout(input)) over each row. Backward forms the sum again.
struct ResidualNorm {
  Dtype dtype;
  int64_t rows, columns;
  double dropout_p, eps;
  const int64_t* seed;  // one number, or null without dropout

  const void *input, *residual;  // (rows, columns)
  const void *weight, *bias;     // [sum] (columns); `bias` is null in backward
  void* output;                  // (rows, columns)
  void* moments;                 // [sum] (rows, 2): the mean, and 1 / sqrt(variance + eps)

  const void* grad_output;
  void *grad_input, *grad_residual;  // one array without dropout, when they are equal
  void *grad_weight, *grad_bias;     // [sum]
};

// A GRU's state after each question's last word, with the gates in torch's order (reset, update,
// new). CPU only.
struct Gru {
  static constexpr int saved = 5;  // the three gates, the new gate's recurrent term, and the state

  Dtype dtype;
  int64_t questions, positions, words, width;

  const void* word_gates;  // (words, 3 * width): each word's input to the gates
  const int64_t* tokens;   // (questions, positions), in range up to the question's length
  const int64_t* lengths;  // (questions)
  const void* weight;      // [sum] (3 * width, width)
  const void* bias;        // [sum] (3 * width)
  void* output;            // (questions, width)
  void* steps;             // (distinct prefixes, saved, width); the empty prefix is the first

  const void* grad_output;
  void* grad_word_gates;
  void *grad_weight, *grad_bias;  // [sum]
};

// output = input @ weight.T + bias. CPU only.
struct Linear {
  Dtype dtype;
  int64_t rows, inputs, outputs;

  const void* input;   // (rows, inputs)
  const void* weight;  // [sum] (outputs, inputs)
  const void* bias;    // [sum] (outputs), or null
  void* output;        // (rows, outputs)

  const void* grad_output;
  void* grad_input;               // null when not wanted
  void *grad_weight, *grad_bias;  // [sum]
};

}  // namespace rsvqa
