#pragma once

#include <optional>

// What a GPU can do. A compute capability is written as one number here: 75 is 7.5.
namespace cortado {

// Tensor cores have tf32 and bf16 from Ampere on.
constexpr int kFirstWithTf32AndBf16 = 80;

struct OlderCard {
  int capability = 0;
  // In bytes. The first is what a kernel gets on request.
  int block_shared_memory = 0, multiprocessor_shared_memory = 0;
};

// For tests: CORTADO_OLDER_CARD=7.5 makes every GPU pass for one of that compute capability. Nothing if it is not set.
// Throws a UserError for a capability that cannot be imitated.
std::optional<OlderCard> imitated_card();

// That of the imitated card, or else of this GPU. Nothing if there is no such GPU, as when a job is only planned.
std::optional<int> card_capability(int gpu);

}  // namespace cortado
