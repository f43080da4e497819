#include "base/byte_size.h"

#include "support/error_text.h"

namespace cortado {
namespace {

TEST(ByteSize, ParsesBinaryAndDecimalUnits) {
  const std::pair<const char*, int64_t> cases[] = {{"8GiB", int64_t{8} << 30},
                                                   {"450 mib", 450 << 20},
                                                   {"1.5GB", 1'500'000'000},
                                                   {"2k", 2048},
                                                   {"17", 17},
                                                   {"3 B", 3}};
  for (const auto& c : cases) EXPECT_EQ(parse_byte_size(c.first), c.second) << c.first;
}

TEST(ByteSize, RefusesWhatIsNoSize) {
  for (const char* text : {"", "GiB", "-1GiB", "8 gigs", "1,5GiB", "0.5", "nan", "inf", "1e30TB"}) {
    EXPECT_TRUE(testing::is_refused([&] { parse_byte_size(text); }, {"not a size"})) << text;
  }
}

TEST(ByteSize, FormatsInTheLargestUnit) {
  const std::pair<int64_t, const char*> cases[] = {{0, "0 B"},
                                                   {1023, "1023 B"},
                                                   {1536, "1.5 KiB"},
                                                   {(1 << 20) - 1, "1.0 MiB"},
                                                   {int64_t{19} << 29, "9.50 GiB"},
                                                   {INT64_MAX, "8.00 EiB"}};
  for (const auto& c : cases) EXPECT_EQ(format_bytes(c.first), c.second);
}

}  // namespace
}  // namespace cortado
