#pragma once

// What differs between glog 0.4, which Ubuntu 22.04 has, and later releases.
namespace cortado {

// Whether this program, or one that embeds Cortado, has called InitGoogleLogging.
bool log_has_started();

// Caffe's lines have no year, and the tools that read its logs rely on that.
void leave_year_out_of_log();

}  // namespace cortado
