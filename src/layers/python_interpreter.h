#pragma once

namespace cortado {

// Loads the library of the Python that $CORTADO_PYTHON names, or else of the python3 on the PATH, starts it in this
// process, and imports the caffe package. It stays until the process ends. Throws a UserError if any of that fails.
void start_python();

}  // namespace cortado
