// A row or a column of a team, and the two things its cores do together: multicast and meet.
//
// Semaphores only count up, so none has to be reset while another core may touch it. All of this
// uses the reader's NoC 0, on which a multicast runs from the first core to the last.
#pragma once

#include "dram.h"

namespace onchip::tenstorrent {

class Line {
 public:
  static Line row_of(const Core& core) {
    return {arguments().x - core.col, arguments().y, 1, 0, core.split.team_cols, core.col};
  }
  static Line column_of(const Core& core) {
    return {arguments().x, arguments().y - core.row, 0, 1, core.split.team_rows, core.row};
  }

  int32_t size() const { return size_; }
  bool leads() const { return place_ == 0; }
  uint64_t address_at(int32_t place, uint32_t address) const {
    return get_noc_addr(noc_x(place), noc_y(place), address);
  }

  // The first core's bytes arrive at the same address in the others, who have made room.
  void multicast(uint32_t address, uint32_t num_bytes, Semaphore wanted, Semaphore sent) {
    if (size_ == 1) return;
    ++num_multicasts_;
    if (!leads()) {
      noc_semaphore_inc(address_at(0, get_semaphore(wanted)), 1);
      noc_semaphore_wait_min(counter(sent), num_multicasts_);
      return;
    }
    const int32_t last = size_ - 1;
    const uint64_t others = get_noc_multicast_addr(noc_x(1), noc_y(1), noc_x(last), noc_y(last), 0);
    noc_semaphore_wait_min(counter(wanted), num_multicasts_ * last);
    noc_async_write_multicast(address, others | address, num_bytes, last);
    noc_async_write_barrier();  // the tiles land before the count
    noc_semaphore_set(counter(sent), num_multicasts_);
    noc_semaphore_set_multicast(get_semaphore(sent), others | get_semaphore(sent), last);
    noc_async_write_barrier();
  }

  // Runs `read` once every core has got here, and returns once every core has run it.
  template <class Read>
  void exchange(Read read) {
    ++num_exchanges_;
    meet(kOutboxFull);
    read();
    meet(kOutboxRead);
  }

 private:
  Line(int32_t x, int32_t y, int32_t dx, int32_t dy, int32_t size, int32_t place)
      : x_(x), y_(y), dx_(dx), dy_(dy), size_(size), place_(place) {}

  static volatile tt_l1_ptr uint32_t* counter(Semaphore semaphore) {
    return reinterpret_cast<volatile tt_l1_ptr uint32_t*>(get_semaphore(semaphore));
  }
  uint32_t noc_x(int32_t place) const { return arguments().job.noc_x[x_ + dx_ * place]; }
  uint32_t noc_y(int32_t place) const { return arguments().job.noc_y[y_ + dy_ * place]; }

  void meet(Semaphore semaphore) const {
    for (int32_t place = 0; place < size_; ++place) {
      if (place != place_) noc_semaphore_inc(address_at(place, get_semaphore(semaphore)), 1);
    }
    noc_semaphore_wait_min(counter(semaphore), num_exchanges_ * (size_ - 1));
  }

  int32_t x_, y_, dx_, dy_, size_, place_;
  uint32_t num_multicasts_ = 0;
  uint32_t num_exchanges_ = 0;
};

}  // namespace onchip::tenstorrent
