#include <deque>
#include <random>
#include <thread>
#include <vector>

#include "link/shm/copy_choice.hpp"
#include "link/shm/ring.hpp"
#include "link/shm/segment.hpp"

#include "cmocka.hpp"

namespace xfer::shm {
namespace {

using Frame = std::vector<std::byte>;

struct Ring {
  // Each line of the payload starts with the header that the reader will expect there on the next lap.
  Frame make_frame(size_t size, uint64_t position) {
    Frame frame(size, static_cast<std::byte>(++frames));
    for (size_t offset = kLine; offset + sizeof(FrameHeader) <= size; offset += kLine) {
      store(&frame[offset], FrameHeader{stamp_at(position + offset + kRingSize), 8, 0, 0});
    }
    store(frame.data(), FrameHeader{stamp_at(position), static_cast<uint16_t>(size), 1, frames});
    return frame;
  }

  bool write(const Frame& frame) {
    if (!writer.has_room(frame.size())) writer.look_at_reader();
    if (!writer.has_room(frame.size())) return false;
    std::memcpy(writer.next_frame() + sizeof(FrameHeader), frame.data() + sizeof(FrameHeader),
                frame.size() - sizeof(FrameHeader));
    const auto header = load<FrameHeader>(frame.data());
    writer.publish(writer.next_frame(), HeaderWord::of(header.size, header.type, header.flags));
    return true;
  }

  bool push(size_t size) {
    Frame frame = make_frame(size, written);
    if (!write(frame)) return false;
    written = position_after(written, size);
    unread.push_back(std::move(frame));
    return true;
  }

  bool pop() {
    HeaderWord header;
    assert_int_equal(reader.peek(header), !unread.empty());
    if (unread.empty()) return false;
    assert_int_equal(header.size(), unread.front().size());
    assert_memory_equal(reader.frame(), unread.front().data(), header.size());
    reader.consume(header.size());
    unread.pop_front();
    return true;
  }

  std::vector<std::byte> memory = std::vector<std::byte>(kRingBytes);
  std::atomic<uint64_t> consumed{0};
  RingWriter writer{memory.data(), consumed};
  RingReader reader{memory.data(), consumed};
  std::deque<Frame> unread;
  uint64_t written = 0;
  uint8_t frames = 0;
};

void the_longest_frame_fits_at_every_line_near_the_end(void**) {
  for (size_t start = kRingSize - round_up(kMaxFrame, kLine) - kLine; start <= kRingSize; start += kLine) {
    Ring ring;
    while (ring.written != start) assert_true(ring.push(8) && ring.pop());
    assert_true(ring.push(kMaxFrame) && ring.push(kMaxFrame) && ring.push(8));
    assert_true(ring.pop() && ring.pop() && ring.pop());
    assert_false(ring.pop());
  }
}

void old_payload_never_passes_for_a_header(void**) {
  for (const size_t size : {72U, 128U, 4000U, kMaxFrame}) {
    Ring ring;
    while (ring.written < kRingSize) assert_true(ring.push(size) && ring.pop());
    while (ring.written < 4 * kRingSize) {
      assert_false(ring.pop());
      assert_true(ring.push(8) && ring.pop());
    }
  }
}

void a_full_ring_keeps_its_frames_and_reopens_once_read(void**) {
  for (const size_t size : {8U, 64U, 65U, 5000U, kMaxFrame}) {
    Ring ring;
    for (int lap = 0; lap < 5; ++lap) {
      const uint64_t start = ring.written;
      while (ring.push(size)) continue;
      assert_in_range(ring.written - start, kRingSize / 2, kRingSize - kLine);
      while (ring.pop()) continue;
    }
    ring.writer.shut();
    assert_false(ring.writer.has_room(8));
  }
}

size_t any_size(std::mt19937_64& random) { return 8 + random() % (random() % 8 == 0 ? kMaxFrame - 7 : 130); }

void random_bursts_arrive_intact(void**) {
  std::mt19937_64 random(1);
  Ring ring;
  while (ring.written < 200 * kRingSize) {
    for (uint64_t count = random() % 300; count != 0 && ring.push(any_size(random));) --count;
    for (uint64_t count = random() % 300; count != 0 && ring.pop();) --count;
  }
}

void a_reader_on_another_thread_sees_whole_frames(void**) {
  constexpr int kFrames = 20000;
  Ring ring;
  std::thread writer([&] {
    std::mt19937_64 random(2);
    for (int count = 0; count < kFrames; ++count) {
      const Frame frame = ring.make_frame(any_size(random), ring.written);
      while (!ring.write(frame)) std::this_thread::yield();
      ring.written = position_after(ring.written, frame.size());
    }
  });
  std::mt19937_64 random(2);
  Ring twin;
  int wrong = 0;
  for (int count = 0; count < kFrames; ++count) {
    const Frame frame = twin.make_frame(any_size(random), ring.reader.position());
    for (HeaderWord header; !ring.reader.peek(header);) std::this_thread::yield();
    if (std::memcmp(ring.reader.frame(), frame.data(), frame.size()) != 0) ++wrong;
    ring.reader.consume(frame.size());
  }
  writer.join();
  assert_int_equal(wrong, 0);
}

void idle_rings_give_back_only_their_own_pages_of_any_size(void**) {
  constexpr uintptr_t kStart = 1 << 20;
  for (const uintptr_t page : {4096, 16384, 65536}) {
    const std::array pages{pages_of_ring(kStart, 0, page), pages_of_ring(kStart, 1, page)};
    const uintptr_t between = kStart + offsetof(Segment, rings) + kRingBytes;
    assert_true((Range{kStart + offsetof(Segment, rings), between}.covers(pages[0])));
    assert_true((Range{between, kStart + round_up(sizeof(Segment), page)}.covers(pages[1])));
    for (const Range& each : pages) assert_true(each == each.whole_pages(page) && !each.empty());
    assert_true(round_up(sizeof(Segment), page) - pages[0].length() - pages[1].length() <=
                (page == 4096 ? 1 : 2) * page);
  }
}

// Of 2000 messages in windows of 8, those that go through the ring.
int count_framed(CopyCosts& costs, CopyChoice& choice, Duration direct, Duration framed) {
  Time time{};
  int total = 0;
  for (int window = 0; window < 250; ++window) {
    int waiting = 0;
    for (int message = 0; message < 8; ++message) {
      if (choice.choose_frames(costs.frames_are_faster())) {
        costs.on_framing(time);
        ++waiting;
      } else {
        time += direct;
        costs.on_direct(1000, direct);
      }
    }
    for (total += waiting; waiting > 0; --waiting) costs.on_framed(1000, time += framed);
  }
  return total;
}

void the_faster_way_of_copying_is_taken_as_that_changes(void**) {
  CopyCosts costs;
  CopyChoice choice;
  assert_in_range(count_framed(costs, choice, Duration(100), Duration(60)), 1950, 1999);
  assert_in_range(count_framed(costs, choice, Duration(100), Duration(5000)), 1, 20);
  assert_in_range(count_framed(costs, choice, Duration(100), Duration(60)), 900, 1999);
}

}  // namespace
}  // namespace xfer::shm

int main() {
  using namespace xfer::shm;
  const CMUnitTest tests[] = {
      cmocka_unit_test(the_faster_way_of_copying_is_taken_as_that_changes),
      cmocka_unit_test(the_longest_frame_fits_at_every_line_near_the_end),
      cmocka_unit_test(idle_rings_give_back_only_their_own_pages_of_any_size),
      cmocka_unit_test(old_payload_never_passes_for_a_header),
      cmocka_unit_test(a_full_ring_keeps_its_frames_and_reopens_once_read),
      cmocka_unit_test(random_bursts_arrive_intact),
      cmocka_unit_test(a_reader_on_another_thread_sees_whole_frames),
  };
  return cmocka_run_group_tests(tests, nullptr, nullptr);
}
