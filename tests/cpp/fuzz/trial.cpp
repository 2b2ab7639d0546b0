#include "fuzz/trial.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <stdexcept>

#include "support/compare.h"

namespace onchip::fuzz {
namespace {

// Wraps, as the strides of a shape that is too large may.
int64_t times(int64_t a, int64_t b) { return static_cast<int64_t>(static_cast<uint64_t>(a) * b); }
int64_t plus(int64_t a, int64_t b) { return static_cast<int64_t>(static_cast<uint64_t>(a) + b); }

onchip_tensor contiguous(int32_t dtype, const Sizes& shape) {
  return onchip_tensor_view(nullptr, static_cast<onchip_dtype>(dtype), kCpu,
                            static_cast<int32_t>(shape.size()), shape.data());
}

}  // namespace

void require(bool holds, const std::string& promise) {
  if (!holds) throw std::logic_error("broken: " + promise);
}

Trial::Trial(std::span<const uint8_t> bytes, std::function<onchip_status(const Call&)> run)
    : Choices(bytes),
      run_(std::move(run)),
      random_(up_to(255)),
      spoil_one_in_(among({0, 64, 16})) {}

bool Trial::spoils() {
  const bool now = spoil_one_in_ > 0 && one_in(spoil_one_in_);
  is_spoiled_ |= now;
  return now;
}

int64_t Trial::wrong_integer(int64_t right) {
  const int64_t power = int64_t{1} << among({24, 31, 32, 40, 56, 60, 62});
  return among<int64_t>({0, -1, plus(right, 1), plus(right, -1), up_to(16), power, power - 1,
                         -power, INT64_MAX, INT64_MIN});
}

int64_t Trial::integer(int64_t right) { return spoils() ? wrong_integer(right) : right; }

int64_t Trial::size(int64_t most) {
  const int64_t right = 1 + up_to(most - 1);
  return spoils() ? among<int64_t>({0, int64_t{1} << among({24, 31, 32, 40, 48})}) : right;
}

double Trial::real(double right) {
  if (!spoils()) return right;
  return among<double>({0, -right, NAN, INFINITY, -INFINITY, 3e38, 1e300, 1e-42, 1e-300});
}

Fill Trial::reals(double low, double high) {
  const auto odd_place = spoils() ? up_to(255) : -1;
  const auto odd = among<double>({NAN, INFINITY, -INFINITY, 3e38, 6e4, 1e-40});
  return [=, this](int64_t place) {
    return place == odd_place ? odd : std::uniform_real_distribution(low, high)(random_);
  };
}

Fill Trial::integers(int64_t count) {
  return [count, this](int64_t) { return static_cast<double>(random_() % count); };
}

Fill Trial::indices(const Sizes& right) {
  Sizes values = right.empty() ? Sizes{0} : right;
  int64_t& one = values[up_to(std::ssize(values) - 1)];
  one = integer(one);
  return [values](int64_t place) { return static_cast<double>(values[place % values.size()]); };
}

onchip_tensor Trial::laid_out(int32_t dtype, const Sizes& shape, Layout layout, bool may_repeat) {
  onchip_tensor view = contiguous(dtype, shape);
  if (layout == Layout::kContiguous || !one_in(3)) return view;
  std::vector<int> order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (one_in(2)) std::ranges::shuffle(order, random_);
  int64_t stride = 1;
  for (const int dim : order) {
    stride = plus(stride, among({0, 0, 0, 1, 3}));
    view.strides[dim] = times(stride, among({1, 1, 1, 1, -1, may_repeat ? 0 : 1}));
    stride = times(stride, shape[dim]);
  }
  return view;
}

const onchip_tensor* Trial::hold(onchip_tensor view, const Fill& fill, bool is_output) {
  enum Fault { kNone, kSize, kStride, kRank, kType, kDevice, kSkew, kNoData, kShared, kAbsent };
  const int64_t fault = spoils() ? 1 + up_to(kAbsent - 1) : int64_t{kNone};
  const int64_t dim = fault == kNone ? 0 : up_to(std::max(view.ndim - 1, 0));
  if (fault == kAbsent) return nullptr;
  if (fault == kSize) view.shape[dim] = wrong_integer(view.shape[dim]);
  if (fault == kStride) view.strides[dim] = wrong_integer(view.strides[dim]);
  if (fault == kRank) view.ndim = static_cast<int32_t>(wrong_integer(view.ndim));
  if (fault == kType) view.dtype = static_cast<int32_t>(wrong_integer(view.dtype));
  if (fault == kDevice) view.device = among<onchip_device>({{ONCHIP_CPU, 1}, {3, 0}, {-1, -1}});
  if (fault == kShared && !held_.empty()) {
    Held& other = held_[up_to(std::ssize(held_) - 1)];
    other.is_output |= is_output;
    return &other.array->view;
  }
  held_.push_back({std::make_unique<Array>(view, fill, fault == kSkew ? 1 : 0), is_output});
  if (fault == kNoData) held_.back().array->view.data = nullptr;
  return &held_.back().array->view;
}

const onchip_tensor* Trial::input(int32_t dtype, const Sizes& shape, const Fill& fill,
                                  Layout layout) {
  // Repeats would undo the order of indices.
  return hold(laid_out(dtype, shape, layout, dtype < ONCHIP_INT32), fill, false);
}

const onchip_tensor* Trial::output(int32_t dtype, const Sizes& shape, Layout layout,
                                   const Fill& fill) {
  return hold(laid_out(dtype, shape, layout, false), fill, true);
}

const onchip_tensor* Trial::exact(const Sizes& shape, int32_t dtype) {
  held_.push_back({std::make_unique<Array>(contiguous(dtype, shape), Fill{}, 0), true});
  return &held_.back().array->view;
}

bool Trial::call(const Call& call) {
  for (const Held& each : held_) each.array->remember();
  const onchip_status status = run_(call);
  const std::string error = onchip_last_error();
  if (status == ONCHIP_OK) {
    for (const auto& [array, is_output] : held_) {
      require(is_output ? array->gaps_are_unchanged() : array->is_unchanged(),
              "a call writes only its outputs");
    }
    return true;
  }
  require(is_spoiled_, "right arguments are taken: " + error);
  require(status <= ONCHIP_UNSUPPORTED, "wrong arguments are refused as such: " + error);
  require(!error.empty(), "a refusal has a message");
  for (const Held& each : held_)
    require(each.array->is_unchanged(), "nothing is written: " + error);
  return false;
}

std::vector<double> Trial::values(const onchip_tensor* tensor) const {
  return std::ranges::find(held_, tensor, [](const Held& each) { return &each.array->view; })
      ->array->values();
}

void Trial::require_close(const onchip_tensor* got, const onchip_tensor* exact, double unit) const {
  const std::vector<double> ours = values(got);
  const std::vector<double> right = values(exact);
  double error = 0;
  double norm = 0;
  for (size_t i = 0; i < ours.size(); ++i) {
    if (ours[i] != right[i]) error += (ours[i] - right[i]) * (ours[i] - right[i]);
    if (std::isfinite(right[i])) norm += std::max(right[i] * right[i], unit * unit);
  }
  require(std::sqrt(error) <= testing::tolerance(static_cast<DType>(got->dtype)) * std::sqrt(norm),
          "the result is close to the reference's; its error is " +
              std::to_string(std::sqrt(error / norm)));
}

}  // namespace onchip::fuzz
