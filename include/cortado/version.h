#pragma once

// The build reads the project's version from here.
#define CORTADO_VERSION_MAJOR 1
#define CORTADO_VERSION_MINOR 1
#define CORTADO_VERSION_PATCH 0
