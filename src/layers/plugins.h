#pragma once

#include <string>

namespace cortado {

// Registers the types that the program itself names in CORTADO_PLUGIN_LAYER. Throws a UserError if one exists already.
void register_linked_layers();
// Whether a plug-in has added the type, or taken it over from a built-in layer.
bool is_plugin_type(const std::string& type);

}  // namespace cortado
