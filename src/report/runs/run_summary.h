#pragma once

namespace cortado {

class Solver;

// A few lines on what a run is about to do, which a terminal gets in place of the nets' set-up.
void log_run_summary(Solver& solver);

}  // namespace cortado
