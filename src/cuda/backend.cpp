#include "cuda/backend.h"

#include "core/host_buffer.h"
#include "cuda/attention/attention.h"
#include "cuda/fused/linear.h"
#include "cuda/layout/pack.h"
#include "cuda/layout/packed_layout.h"
#include "cuda/layout/runs.h"
#include "cuda/probs/probs.h"
#include "cuda/runtime/device.h"
#include "cuda/runtime/error.h"
#include "cuda/runtime/launch.h"
#include "cuda/softmax/softmax.h"
#include "cuda/tokens/tokens.h"

namespace onchip::cuda {
namespace {

// Runs `work` with the device current.
template <class Work>
Status on_gpu(Device device, const Work& work) {
  const Gpu* gpu = nullptr;
  ONCHIP_TRY(find_gpu(device.index, gpu));
  DeviceScope scope;
  ONCHIP_TRY(scope.enter(device.index));
  return work(*gpu);
}

// A graph would keep the address of a host image that is freed on return.
Status check_not_capturing(cudaStream_t stream) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  ONCHIP_TRY(status_of(cudaStreamIsCapturing(stream, &capture), "query the stream"));
  if (capture == cudaStreamCaptureStatusNone) return Status::ok();
  return unsupported("a weight cannot move between host and GPU while a CUDA graph is captured; ",
                     "move it before the capture");
}

Status copy_with_host(const PackedWeight& w, void* to, const void* from, Stream handle) {
  return on_gpu(w.device, [&](const Gpu& /*gpu*/) {
    auto* stream = static_cast<cudaStream_t>(handle);
    ONCHIP_TRY(check_not_capturing(stream));
    ONCHIP_TRY(status_of(cudaMemcpyAsync(to, from, w.num_bytes, cudaMemcpyDefault, stream),
                         "copy a weight"));
    return status_of(cudaStreamSynchronize(stream), "copy a weight");
  });
}

class CudaBackend final : public Backend {
  Status probe(Device device, std::string& name) const override {
    return on_gpu(device, [&](const Gpu& gpu) {
      name = gpu.name;
      return Status::ok();
    });
  }

  Status describe(const PlainWeight& plain, PackedWeight& w) const override {
    const Gpu* gpu = nullptr;
    ONCHIP_TRY(find_gpu(w.device.index, gpu));
    if (plain.spec().shift == Shift::kRealOffsets) {
      return unsupported("weights with real-valued offsets run only on the CPU");
    }
    w.packing = choose_packing(plain.spec(), plain.group_starts());
    w.num_bytes = layout_of(plain.spec(), w.packing).num_bytes;
    return Status::ok();
  }

  Status pack(const PlainWeight& plain, const PackedWeight& w, Stream stream) const override {
    const std::shared_ptr<std::byte> image = allocate_host(w.num_bytes);
    pack_image(plain, w.packing, image.get());
    return copy_with_host(w, w.data, image.get(), stream);
  }

  Status unpack(const PackedWeight& w, Stream stream, PlainWeight& plain) const override {
    const std::shared_ptr<std::byte> image = allocate_host(w.num_bytes);
    ONCHIP_TRY(copy_with_host(w, image.get(), w.data, stream));
    plain = unpack_image(w.spec, w.packing, image.get());
    return Status::ok();
  }

  Status copy(const PackedWeight& from, const PackedWeight& to, Stream stream) const override {
    if (from.data == to.data) return Status::ok();
    return on_gpu(to.device, [&](const Gpu& /*gpu*/) {
      return status_of(cudaMemcpyAsync(to.data, from.data, to.num_bytes, cudaMemcpyDeviceToDevice,
                                       static_cast<cudaStream_t>(stream)),
                       "copy a weight");
    });
  }

  Status fence(Device device, Stream stream) const override {
    return on_gpu(device, [&](const Gpu& /*gpu*/) {
      return launch_fence(static_cast<cudaStream_t>(stream));
    });
  }

  Status linear(const LinearProblem& problem) const override {
    return on_gpu(problem.w.device,
                  [&](const Gpu& gpu) { return fused_linear(problem, gpu.info); });
  }

  Status check_linear(const LinearProblem& problem) const override {
    const Gpu* gpu = nullptr;
    ONCHIP_TRY(find_gpu(problem.w.device.index, gpu));
    return check_fused_linear(problem, gpu->info);
  }

  Status linear_scratch_bytes(const LinearProblem& problem, int64_t& num_bytes) const override {
    const Gpu* gpu = nullptr;
    ONCHIP_TRY(find_gpu(problem.w.device.index, gpu));
    num_bytes = fused_linear_scratch_bytes(problem, gpu->info);
    return Status::ok();
  }

  Status softmax(const SoftmaxProblem& problem) const override {
    return on_gpu(problem.x.device,
                  [&](const Gpu& gpu) { return cuda::softmax(problem, gpu.info); });
  }

  Status attention_probs(const AttentionProblem& problem) const override {
    return on_gpu(problem.q.device,
                  [&](const Gpu& gpu) { return cuda::attention_probs(problem, gpu.info); });
  }

  Status attention(const AttendProblem& problem) const override {
    return on_gpu(problem.q.device,
                  [&](const Gpu& gpu) { return cuda::attention(problem, gpu.info); });
  }

  Status attention_scratch_bytes(const Tensor& q, const Tensor& v,
                                 int64_t& num_bytes) const override {
    const Gpu* gpu = nullptr;
    ONCHIP_TRY(find_gpu(q.device.index, gpu));
    num_bytes = cuda::attention_scratch_bytes(q, v, gpu->info);
    return Status::ok();
  }

  [[nodiscard]] int64_t key_scores_scratch_bytes(int64_t num_rows) const override {
    return cuda::key_scores_scratch_bytes(num_rows);
  }

  [[nodiscard]] bool offers(Feature /*feature*/) const override { return true; }

  Status embed(const EmbedProblem& problem) const override {
    return on_gpu(problem.out.device,
                  [&](const Gpu& gpu) { return cuda::embed(problem, gpu.info); });
  }

  Status output_head(const HeadProblem& problem) const override {
    return on_gpu(problem.x.device,
                  [&](const Gpu& gpu) { return cuda::output_head(problem, gpu.info); });
  }

  Status sample(const SampleProblem& problem) const override {
    return on_gpu(problem.logits.device,
                  [&](const Gpu& gpu) { return cuda::sample(problem, gpu.info); });
  }

  Status advance(const AdvanceProblem& problem) const override {
    return on_gpu(problem.tokens.device,
                  [&](const Gpu& gpu) { return cuda::advance(problem, gpu.info); });
  }
};

}  // namespace

const Backend& backend() {
  static const CudaBackend instance;
  return instance;
}

}  // namespace onchip::cuda
