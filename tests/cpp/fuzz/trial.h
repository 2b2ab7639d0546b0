// Makes right arguments for the C API, spoils a few, and holds each call to the API's promises:
//
// - with nothing spoiled it succeeds;
// - a refusal has a message and has written nothing;
// - success changes nothing but the outputs' own elements.
#pragma once

#include <memory>
#include <random>
#include <string>

#include "fuzz/array.h"
#include "fuzz/choices.h"

namespace onchip::fuzz {

inline constexpr onchip_device kCpu{ONCHIP_CPU, 0};

enum class Layout { kAny, kContiguous };

using Call = std::function<onchip_status()>;

// Throws std::logic_error.
void require(bool holds, const std::string& promise);

class Trial : public Choices {
 public:
  // `run` makes each call, and may do so more than once.
  Trial(std::span<const uint8_t> bytes, std::function<onchip_status(const Call&)> run);

  // Now and then these give a wrong or extreme value in place of the right one.
  int64_t size(int64_t most);
  int64_t integer(int64_t right);
  int32_t word(int64_t right) { return static_cast<int32_t>(integer(right)); }
  double real(double right);
  const onchip_tensor* input(int32_t dtype, const Sizes& shape, const Fill& fill,
                             Layout layout = Layout::kAny);
  const onchip_tensor* output(int32_t dtype, const Sizes& shape, Layout layout = Layout::kAny,
                              const Fill& fill = {});

  int32_t float_dtype() { return among({ONCHIP_FLOAT32, ONCHIP_FLOAT16, ONCHIP_BFLOAT16}); }
  int32_t index_dtype() { return among({ONCHIP_INT32, ONCHIP_INT64}); }
  Fill reals(double low = -1, double high = 1);
  Fill integers(int64_t count);
  Fill indices(const Sizes& right);

  // Whether it succeeded.
  bool call(const Call& call);

  // A result for the fp64 reference. It is never spoiled.
  const onchip_tensor* exact(const Sizes& shape, int32_t dtype = ONCHIP_FLOAT64);
  [[nodiscard]] std::vector<double> values(const onchip_tensor* tensor) const;
  // The contract's bound on the error, taken against terms of at least size `unit`.
  void require_close(const onchip_tensor* got, const onchip_tensor* exact, double unit) const;

  [[nodiscard]] bool is_spoiled() const { return is_spoiled_; }
  // For arguments that a caller may get wrong with no mistake of form.
  void allow_refusal() { is_spoiled_ = true; }

 private:
  struct Held {
    std::unique_ptr<Array> array;
    bool is_output;
  };

  bool spoils();
  int64_t wrong_integer(int64_t right);
  onchip_tensor laid_out(int32_t dtype, const Sizes& shape, Layout layout, bool may_repeat);
  const onchip_tensor* hold(onchip_tensor view, const Fill& fill, bool is_output);

  std::function<onchip_status(const Call&)> run_;
  std::mt19937_64 random_;
  int64_t spoil_one_in_;
  bool is_spoiled_ = false;
  std::vector<Held> held_;
};

}  // namespace onchip::fuzz
