#include "fuzz/targets.h"

// -1 keeps an input out of the corpus.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  return onchip::fuzz::try_bytes({bytes, size}, [](const auto& call) { return call(); }) ? 0 : -1;
}
