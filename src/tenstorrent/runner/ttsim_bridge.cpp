// onchip-ttsim-bridge ADDRESS CHIP LIBRARY: serves Metalium 0.59's simulator socket from libttsim.
// With "none" for the library it drops writes and reads zeros, which Metalium takes for "finished".
#include <flatbuffers/flatbuffers.h>
#include <nng/nng.h>
#include <nng/protocol/pair1/pair.h>

#include <cstdio>
#include <optional>
#include <vector>

#include "ttsim_chip.h"

namespace onchip::tenstorrent {
namespace {

// A message is one flatbuffer table, with its fields at these places of the vtable.
enum Field { kCommand = 4, kData = 6, kNode = 8, kAddress = 10, kSize = 12 };
enum Command : int8_t { kWrite, kRead, kReleaseReset, kHoldReset, kStart, kExit };

void check(int error) {
  if (error != 0) throw std::runtime_error(nng_strerror(error));
}

void reply(nng_socket socket, Command command, const std::vector<uint32_t>& words) {
  flatbuffers::FlatBufferBuilder builder;
  const auto data = builder.CreateVector(words);
  const auto table = builder.StartTable();
  const NocNode unused{};
  builder.AddStruct(kNode, &unused);
  builder.AddElement<uint32_t>(kSize, words.size() * 4, 0);
  builder.AddOffset(kData, data);
  builder.AddElement<int8_t>(kCommand, command, 0);
  builder.Finish(flatbuffers::Offset<void>(builder.EndTable(table)));
  check(nng_send(socket, builder.GetBufferPointer(), builder.GetSize(), 0));
}

// Returns whether more will come.
bool handle(nng_socket socket, const flatbuffers::Table& request, std::optional<TtsimChip>& chip) {
  const auto command = request.GetField<int8_t>(kCommand, 0);
  if (command == kExit) return false;
  const NocNode node = *request.GetStruct<const NocNode*>(kNode);
  const auto address = request.GetField<uint64_t>(kAddress, 0);
  if (command == kRead) {
    std::vector<uint32_t> words((request.GetField<uint32_t>(kSize, 0) + 3) / 4);
    if (chip) chip->read(node, address, words.data(), words.size() * 4);
    reply(socket, kRead, words);
  } else if (chip && command == kWrite) {
    const auto* data = request.GetPointer<const flatbuffers::Vector<uint32_t>*>(kData);
    chip->write(node, address, data->data(), data->size() * 4);
  } else if (chip && (node.x != 0 || node.y != 0)) {  // (0, 0) stands for the whole chip
    chip->set_reset(node, command == kHoldReset);
  }
  return true;
}

void serve(const char* address, const std::string& chip_name, const std::string& library) {
  std::optional<TtsimChip> chip;
  if (library != "none") chip.emplace(library, chip_name);
  nng_socket socket;
  check(nng_pair1_open(&socket));
  check(nng_socket_set_size(socket, NNG_OPT_RECVMAXSZ, 0));
  check(nng_listen(socket, address, nullptr, 0));
  reply(socket, kExit, {0});  // the greeting that Metalium waits for
  for (bool more = true; more;) {
    nng_msg* message = nullptr;
    check(nng_recvmsg(socket, &message, 0));
    more = handle(socket, *flatbuffers::GetRoot<flatbuffers::Table>(nng_msg_body(message)), chip);
    nng_msg_free(message);
  }
  nng_close(socket);
}

}  // namespace
}  // namespace onchip::tenstorrent

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);  // libttsim exits without flushing its reason
  try {
    if (argc != 4) throw std::runtime_error("usage: onchip-ttsim-bridge ADDRESS CHIP LIBRARY");
    onchip::tenstorrent::serve(argv[1], argv[2], argv[3]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
  return 0;
}
