#include "base/settings.hpp"

#include <initializer_list>
#include <tuple>

#include "base/error.hpp"
#include "base/spelling.hpp"
#include "unit/environment.hpp"

#include "cmocka.hpp"

namespace xfer {
namespace {

using namespace std::chrono_literals;
using test::Variable;
using Texts = std::initializer_list<const char*>;

auto fields(const Settings& s) {
  return std::tie(s.use_shm, s.use_verbs, s.use_tcp, s.devices, s.progress_thread, s.stats, s.peer_deadline,
                  s.eager_limit, s.unexpected_budget, s.single_copy, s.allow_ptrace, s.tos, s.max_inline, s.srq,
                  s.ack_timeout, s.rails, s.retry_count, s.rnr_timer, s.cache_count, s.cache_size, s.mr_basic, s.dump,
                  s.stall_dump, s.excluded_devices, s.contexts, s.max_connections);
}

// Each of `texts` gives `expected`, and so changes no other setting.
void assert_reads(const std::string& name, Texts texts, const Settings& expected) {
  for (const char* text : texts) {
    const Variable variable(name, text);
    try {
      if (fields(read_settings()) != fields(expected)) fail_msg("%s=%s was misread", name.c_str(), text);
    } catch (const Error& error) {
      fail_msg("%s", error.what());
    }
  }
}

template <typename Field, typename Value>
void assert_reads(const std::string& name, Texts texts, Field Settings::*member, const Value& value) {
  Settings expected;
  expected.*member = static_cast<Field>(value);
  assert_reads(name, texts, expected);
}

std::string refusal_of(const std::string& name, const std::string& text) {
  const Variable variable(name, text);
  try {
    read_settings();
  } catch (const Error& error) {
    assert_int_equal(error.code(), FI_EINVAL);
    return error.what();
  }
  return "accepted";
}

void assert_refuses(const std::string& name, Texts texts, const char* accepted) {
  for (const char* text : texts) {
    const std::string message = refusal_of(name, text);
    if (!message.starts_with(name + "=" + xfer::quoted(text)) || message.find(accepted) == std::string::npos) {
      fail_msg("%s=%s: %s", name.c_str(), text, message.c_str());
    }
  }
}

void the_table_and_the_structure_agree_on_defaults(void**) {
  assert_true(fields(read_settings()) == fields(Settings{}));
}

void an_empty_value_means_unset(void**) {
  for (const char* name : {"FI_XFER_LINKS", "FI_XFER_DEVICES", "FI_XFER_SRQ", "FI_XFER_TOS", "FI_XFER_CACHE_COUNT",
                           "FI_XFER_PEER_DEADLINE"}) {
    assert_reads(name, {"", " ", "\r", "\"\""}, Settings{});
  }
}

void sizes_are_read_as_people_type_them(void**) {
  assert_reads("FI_XFER_EAGER_LIMIT",
               {"65536", "64k", "64K", "64kb", "64KB", "64KiB", "64Ki", "64 k", " 64k ", "\t64k\r", "64k\r\n",
                "\"64k\"", "' 64k'", "065536", "0x10000", "65536B", "0.0625m", "64\xc2\xa0KiB", "\ufeff64k"},
               &Settings::eager_limit, 65536);
  assert_reads("FI_XFER_UNEXPECTED_BUDGET", {"1.5m", "1536k", "1.50 MiB"}, &Settings::unexpected_budget, 1536 << 10);
  assert_reads("FI_XFER_CACHE_SIZE", {"1.1G", "1.10 GiB"}, &Settings::cache_size, 1181116006);
  assert_reads("FI_XFER_UNEXPECTED_BUDGET", {"0", "0k"}, &Settings::unexpected_budget, 0);
  assert_reads("FI_XFER_CACHE_SIZE", {"2048g", "2T"}, &Settings::cache_size, uint64_t{2} << 40);
  assert_reads("FI_XFER_CACHE_COUNT", {"4k", "4096"}, &Settings::cache_count, 4096);
}

void a_size_that_is_not_understood_is_never_zero(void**) {
  assert_refuses("FI_XFER_UNEXPECTED_BUDGET",
                 {"k",
                  ".",
                  "lots",
                  "64x",
                  "64kk",
                  "64k5",
                  "6 4k",
                  "-1",
                  "-0",
                  "1e6",
                  "65,536",
                  "32.000",
                  "1,5m",
                  "1.5",
                  "1.2.3m",
                  "0.0003k",
                  "0x",
                  "0x10k",
                  "\"64k",
                  "64k;",
                  "64k # note",
                  "18446744073709551616",
                  "17179869184g",
                  "16777216t",
                  "2t"},
                 "from 0 to 1t");
}

void ranges_include_their_ends_and_no_more(void**) {
  assert_reads("FI_XFER_EAGER_LIMIT", {"4k"}, &Settings::eager_limit, 4096);
  assert_reads("FI_XFER_EAGER_LIMIT", {"16m"}, &Settings::eager_limit, 16 << 20);
  assert_refuses("FI_XFER_EAGER_LIMIT", {"0", "4095", "16777217"}, "from 4k to 16m");
  assert_reads("FI_XFER_MAX_INLINE", {"0"}, &Settings::max_inline, 0);
  assert_reads("FI_XFER_MAX_INLINE", {"1024", "1k"}, &Settings::max_inline, 1024);
  assert_refuses("FI_XFER_MAX_INLINE", {"1025", "4294967296"}, "from 0 to 1k");
  assert_reads("FI_XFER_RETRY_COUNT", {"7", " 07 "}, &Settings::retry_count, 7);
  assert_refuses("FI_XFER_RETRY_COUNT", {"8", "256", "-1", "3.0", "seven"}, "from 0 to 7");
  assert_reads("FI_XFER_RAILS", {"16"}, &Settings::rails, 16);
  assert_refuses("FI_XFER_RAILS", {"0", "17", "all"}, "from 1 to 16");
  assert_reads("FI_XFER_ACK_TIMEOUT", {"31"}, &Settings::ack_timeout, 31);
  assert_refuses("FI_XFER_ACK_TIMEOUT", {"32", "10ms"}, "from 0 to 31");
  assert_reads("FI_XFER_RNR_TIMER", {"31"}, &Settings::rnr_timer, 31);
  assert_refuses("FI_XFER_RNR_TIMER", {"32"}, "from 0 to 31");
  assert_reads("FI_XFER_TOS", {"106", "0106", "0x6a", "0X6A"}, &Settings::tos, uint8_t{106});
  assert_reads("FI_XFER_TOS", {"0"}, &Settings::tos, uint8_t{0});
  assert_refuses("FI_XFER_TOS", {"256", "0x100", "6a", "0x-1"}, "from 0 to 255");
}

void limits_may_be_unlimited(void**) {
  const Texts words{"inf", "INF", "unlimited", " Unlimited\r", "infinity"};
  assert_reads("FI_XFER_CACHE_SIZE", words, &Settings::cache_size, uint64_t{1} << 50);
  assert_reads("FI_XFER_EAGER_LIMIT", words, &Settings::eager_limit, 16 << 20);
  assert_reads("FI_XFER_MAX_CONNECTIONS", words, &Settings::max_connections, 1 << 20);
  assert_reads("FI_XFER_RAILS", words, &Settings::rails, 16);
  assert_reads("FI_XFER_CONTEXTS", words, &Settings::contexts, 64);
  assert_reads("FI_XFER_PEER_DEADLINE", words, &Settings::peer_deadline, 0s);
  assert_refuses("FI_XFER_TOS", words, "from 0 to 255");
  assert_refuses("FI_XFER_CACHE_SIZE", {"-inf", "infk", "nan"}, "inf or unlimited");
}

void switches_take_the_usual_words(void**) {
  const std::pair<const char*, bool Settings::*> switches[] = {
      {"FI_XFER_PROGRESS_THREAD", &Settings::progress_thread},
      {"FI_XFER_STATS", &Settings::stats},
      {"FI_XFER_SINGLE_COPY", &Settings::single_copy},
      {"FI_XFER_ALLOW_PTRACE", &Settings::allow_ptrace},
      {"FI_XFER_SRQ", &Settings::srq},
      {"FI_XFER_MR_BASIC", &Settings::mr_basic},
      {"FI_XFER_DUMP", &Settings::dump},
  };
  for (const auto& [name, member] : switches) {
    assert_reads(name, {"1", "yes", "YES", "True", "on", " On\r"}, member, true);
    assert_reads(name, {"0", "no", "No", "FALSE", "off", " 0 "}, member, false);
    assert_refuses(name, {"2", "-1", "nope", "o", "yes no"}, "yes, no");
  }
}

void the_deadline_is_in_seconds_unless_it_says(void**) {
  const char* name = "FI_XFER_PEER_DEADLINE";
  assert_reads(name, {"120", "120s", "120 sec", "2m", "2MIN", "120000ms"}, &Settings::peer_deadline, 2min);
  assert_reads(name, {"500ms", "0.5", ".5s", "500000us"}, &Settings::peer_deadline, 500ms);
  assert_reads(name, {"0", "0s"}, &Settings::peer_deadline, 0s);
  assert_refuses(
      name, {"s", "-1", "0,5", "10k", "1m30s", "never", "1001h", "0.0000000001", "9223372037", "18446744074"}, "500ms");
}

void links_are_a_list(void**) {
  assert_reads("FI_XFER_LINKS", {"shm", "SHM", " shm\r", "shm,"}, &Settings::use_verbs, false);
  assert_reads("FI_XFER_LINKS", {"verbs", "Verbs"}, &Settings::use_shm, false);
  assert_reads("FI_XFER_LINKS", {"both", "shm,verbs", "verbs, shm", "verbs;shm", "shm verbs"}, Settings{});
  assert_reads("FI_XFER_LINKS", {"all", "ALL", "both,tcp", "tcp verbs shm"}, &Settings::use_tcp, true);
  assert_refuses("FI_XFER_LINKS", {"udp", "verb", "shm,tpc", "^shm", ",", "0"}, "a list of shm, verbs and tcp");
}

void devices_are_a_list(void**) {
  assert_reads("FI_XFER_DEVICES",
               {"mlx5_0:1,fd00::/64", " mlx5_0:1 , fd00::/64,\r", "mlx5_0:1;fd00::/64", "\"mlx5_0:1 fd00::/64\""},
               &Settings::devices, std::vector<std::string>{"mlx5_0:1", "fd00::/64"});
  assert_reads("FI_XFER_DEVICES", {"all", "ALL", "*"}, Settings{});
  assert_reads("FI_XFER_DEVICES", {"^docker0,lo", "^ docker0, ^lo"}, &Settings::excluded_devices,
               std::vector<std::string>{"docker0", "lo*"});
  assert_refuses("FI_XFER_DEVICES", {",", "^", "mlx5_0,^", "="}, "a list of devices");
}

void libfabrics_own_switches_turn_the_cache_off(void**) {
  assert_reads("FI_MR_CACHE_MONITOR", {"memhooks", "userfaultfd"}, Settings{});
  assert_reads("FI_MR_CACHE_MAX_COUNT", {"5", "", "many"}, Settings{});
  const Variable count("FI_XFER_CACHE_COUNT", "9");
  assert_reads("FI_MR_CACHE_MONITOR", {"disabled", "Disabled\r"}, &Settings::cache_count, 0);
  assert_reads("FI_MR_CACHE_MAX_COUNT", {"0", " 0"}, &Settings::cache_count, 0);
}

void a_message_is_one_short_line_whatever_the_value(void**) {
  const std::string message = refusal_of("FI_XFER_SRQ", "a\nb\x1b%n" + std::string(5000, 'x'));
  assert_true(message.starts_with(R"(FI_XFER_SRQ="a\x0ab\x1b%nxxx)"));
  assert_in_range(message.size(), 1, 200);
}

void misspellings_get_the_nearest_name(void**) {
  const Variable right("FI_XFER_RAILS", "2");
  const Variable other("FI_VERBS_IFACE", "ib0");
  assert_true(misspelt_settings().empty());
  for (const auto& [given, nearest] : {std::pair("FI_XFER_DEVICE", "FI_XFER_DEVICES"),
                                       {"FI_XFER_EAGRE_LIMIT", "FI_XFER_EAGER_LIMIT"},
                                       {"fi_xfer_stats", "FI_XFER_STATS"},
                                       {"FI_XFER_DEADLINE", "FI_XFER_PEER_DEADLINE"},
                                       {"FI_XFER_INLINE", "FI_XFER_MAX_INLINE"},
                                       {"FI_XFERLINKS", "FI_XFER_LINKS"}}) {
    const Variable wrong(given, "1");
    const std::vector<Misspelling> found = misspelt_settings();
    assert_int_equal(found.size(), 1);
    assert_string_equal(found.front().given.c_str(), given);
    assert_string_equal(found.front().nearest.c_str(), nearest);
  }
}

}  // namespace
}  // namespace xfer

int main() {
  using namespace xfer;
  define_settings();
  const auto clear = test::clear_fabric_variables;
  const CMUnitTest tests[] = {
      cmocka_unit_test_setup(the_table_and_the_structure_agree_on_defaults, clear),
      cmocka_unit_test_setup(an_empty_value_means_unset, clear),
      cmocka_unit_test_setup(sizes_are_read_as_people_type_them, clear),
      cmocka_unit_test_setup(a_size_that_is_not_understood_is_never_zero, clear),
      cmocka_unit_test_setup(ranges_include_their_ends_and_no_more, clear),
      cmocka_unit_test_setup(limits_may_be_unlimited, clear),
      cmocka_unit_test_setup(switches_take_the_usual_words, clear),
      cmocka_unit_test_setup(the_deadline_is_in_seconds_unless_it_says, clear),
      cmocka_unit_test_setup(links_are_a_list, clear),
      cmocka_unit_test_setup(devices_are_a_list, clear),
      cmocka_unit_test_setup(libfabrics_own_switches_turn_the_cache_off, clear),
      cmocka_unit_test_setup(a_message_is_one_short_line_whatever_the_value, clear),
      cmocka_unit_test_setup(misspellings_get_the_nearest_name, clear),
  };
  return cmocka_run_group_tests(tests, nullptr, nullptr);
}
