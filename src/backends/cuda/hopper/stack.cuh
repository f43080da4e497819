// In three dimensions, few channels of a still fill a warpgroup's rows: those hold a stack of kStack neighbouring
// planes. This text is compiled at run time, after instructions.cuh.

constexpr int kStackChannels = kWarpgroupChannels / kStack;  // of each plane
// The rows move between global and shared memory in boxes, which have a part of one plane.
constexpr int kStackBoxChannels = kStackChannels < kBoxChannels ? kStackChannels : kBoxChannels;
constexpr int kStackBoxes = kWarpgroupChannels / kStackBoxChannels;
constexpr int kStackPixelBytes = kStackBoxChannels * sizeof(Element);
