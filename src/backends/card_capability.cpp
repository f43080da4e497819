#include "backends/card_capability.h"

#include <array>
#include <cstdlib>
#include <string>
#include <vector>

#include "backends/diagnosis/cuda_survey.h"
#include "cortado/error.h"

namespace cortado {
namespace {

constexpr int kKiB = 1024;
// From the table of compute capabilities in the CUDA Programming Guide.
constexpr std::array<OlderCard, 6> kOlderCards = {{{61, 48 * kKiB, 96 * kKiB},
                                                   {70, 96 * kKiB, 96 * kKiB},
                                                   {75, 64 * kKiB, 64 * kKiB},
                                                   {80, 163 * kKiB, 164 * kKiB},
                                                   {86, 99 * kKiB, 100 * kKiB},
                                                   {89, 99 * kKiB, 100 * kKiB}}};

}  // namespace

std::optional<OlderCard> imitated_card() {
  const char* wanted = std::getenv("CORTADO_OLDER_CARD");
  if (wanted == nullptr || *wanted == '\0') return std::nullopt;
  std::string known;
  for (const OlderCard& card : kOlderCards) {
    const std::string name = fmt::format("{}.{}", card.capability / 10, card.capability % 10);
    if (name == wanted) return card;
    known += (known.empty() ? "" : ", ") + name;
  }
  throw UserError("CORTADO_OLDER_CARD cannot be '{}'", wanted).hint("unset it, or give one of " + known);
}

std::optional<int> card_capability(int gpu) {
  if (const std::optional<OlderCard> imitated = imitated_card()) return imitated->capability;
  const std::vector<CudaCard> cards = survey_cuda_driver().cards;
  if (gpu < 0 || gpu >= std::ssize(cards)) return std::nullopt;
  return cards[gpu].architecture();
}

}  // namespace cortado
