#pragma once

#include "importer/import.h"
#include "importer/translation.h"

namespace cortado::importer {

// Gives the steps their names, and fills in the net and the weights of `model`, whose ports are set.
void write_steps(const Translation& translation, ImportedModel& model);

}  // namespace cortado::importer
