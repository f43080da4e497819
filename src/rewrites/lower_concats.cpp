#include <algorithm>

#include "rewrites/map_composer.h"
#include "rewrites/rewrites.h"

namespace cortado {
namespace {

// Calls `visit` with each input of a concatenation and its place in the result.
template <typename Visit>
void for_each_piece(const Op& op, Visit visit) {
  const int axis = op.as<ConcatOp>()->axis;
  const View whole = op.outputs[0];
  int64_t begin = 0;
  for (const View& piece : op.inputs) {
    View place{whole.buffer, whole.offset + begin * whole.strides[axis], piece.shape, whole.strides};
    if (piece.shape[axis] == 1) place.strides[axis] = 0;
    begin += piece.shape[axis];
    visit(piece, place);
  }
}

class Placer {
 public:
  explicit Placer(Program& program)
      : program_(program), users_(program.buffers.size()), has_pieces_(program.buffers.size()) {
    for (Op& op : program.ops) {
      for (const auto* views : {&op.inputs, &op.outputs}) {
        for (const View& view : *views) {
          if (view.is_index()) continue;
          std::vector<Op*>& users = users_[view.buffer];
          if (users.empty() || users.back() != &op) users.push_back(&op);
        }
      }
    }
  }

  // Makes every op that uses the buffer of `piece` use `place` instead, if they all can.
  void try_to_move(const View& piece, const View& place) {
    if (piece.is_index() || piece.buffer == place.buffer || has_pieces_[piece.buffer]) return;
    const Buffer& buffer = program_.buffers[piece.buffer];
    if (buffer.storage != Storage::kTemporary || buffer.dtype != program_.buffers[place.buffer].dtype ||
        piece.footprint() != buffer.count || piece.shape.count() != buffer.count) {
      return;
    }

    std::vector<std::pair<View*, View>> moves;
    for (Op* op : users_[piece.buffer]) {
      for (auto* views : {&op->inputs, &op->outputs}) {
        for (size_t i = 0; i < views->size(); ++i) {
          View& view = (*views)[i];
          if (view.buffer != piece.buffer) continue;
          const std::optional<View> moved = compose_views(view, piece, place);
          const MapOp* map = op->as<MapOp>();
          if (!moved || (map != nullptr && views == &op->inputs && is_gathered(*map, i))) return;
          const bool takes_any_strides = map != nullptr || op->as<ConcatOp>() != nullptr;
          const bool looks_the_same = moved->strides == view.strides && moved->offset * size_of(buffer.dtype) % 16 == 0;
          if (!takes_any_strides && !looks_the_same) return;
          moves.emplace_back(&view, *moved);
        }
      }
    }
    for (auto& [view, moved] : moves) *view = std::move(moved);
    has_pieces_[place.buffer] = true;
  }

 private:
  Program& program_;
  std::vector<std::vector<Op*>> users_;  // by buffer
  std::vector<bool> has_pieces_;
};

}  // namespace

void lower_concats(Program& program) {
  if (program.target.optimize) {
    // From the last to the first, so that nested concatenations all land in the outermost.
    Placer placer(program);
    for (auto op = program.ops.rbegin(); op != program.ops.rend(); ++op) {
      if (op->as<ConcatOp>() == nullptr) continue;
      for_each_piece(*op, [&](const View& piece, const View& place) { placer.try_to_move(View(piece), place); });
    }
  }

  std::vector<Op> lowered;
  for (Op& op : program.ops) {
    if (op.as<ConcatOp>() == nullptr) {
      lowered.push_back(std::move(op));
      continue;
    }
    for_each_piece(op, [&](const View& piece, const View& place) {
      if (piece != place) lowered.push_back(copy_op(piece, place, op));
    });
  }
  program.ops = std::move(lowered);
}

}  // namespace cortado
