// One step of a RecurrenceOp, after a library has made its product. This text is compiled at run time, after cells.cuh.

// As StepArguments in recurrence.cpp.
struct StepArguments {
  RecurrenceOperands p;
  float* carry;
  Element* state;           // the next product's operand
  const Element* products;  // a part for each of kResultGroups
  int step;
};

extern "C" __global__ void run_step(const GRID_CONSTANT StepArguments a) {
  const int at = 2 * (blockIdx.x * blockDim.x + threadIdx.x), stream = at / kUnits, unit = at % kUnits;
  await_inputs();
  if (stream >= a.p.streams) return;

  Cells cells(stream, unit);
  cells.set_up(a.p);
  const Given given = cells.fetch(a.p, a.step);
  if (kHasCell && a.step > 0) EACH(i, 2) cells.carry[i] = a.carry[at + i];
  float sums[kSumGroups][2] = {};
  if (!kIsGradient || a.step > 0) {
    EACH(part, kResultGroups) EACH(group, kSumGroups) {
      Pair pair;
      load(pair, a.products + ((part * a.p.streams + stream) * kSumGroups + group) * kUnits + unit);
      EACH(i, 2) sums[group][i] += lane(pair, i);
    }
  }
  cells.finish(a.p, a.step, given, sums, [&](int group, const float(&pair)[2]) {
    store(cells.results_of(a.p, a.step) + group * kUnits, pair);
    store(a.state + stream * kDepth + group * kUnits + unit, pair);
  });
  if (kHasCell) store(a.carry + at, cells.carry);
}
