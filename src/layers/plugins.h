#pragma once

namespace cortado {

// Registers the types that the program itself names in CORTADO_PLUGIN_LAYER. Throws a UserError if one exists already.
void register_linked_layers();

}  // namespace cortado
