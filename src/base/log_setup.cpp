#include "base/log_setup.h"

#include <glog/logging.h>

#if __has_include(<glog/platform.h>)  // from 0.6 on

bool cortado::log_has_started() { return google::IsGoogleLoggingInitialized(); }
void cortado::leave_year_out_of_log() { FLAGS_log_year_in_prefix = false; }

#else

// It is exported, but no header declares it.
namespace google::glog_internal_namespace_ {
bool IsGoogleLoggingInitialized();
}

bool cortado::log_has_started() { return google::glog_internal_namespace_::IsGoogleLoggingInitialized(); }
void cortado::leave_year_out_of_log() {}

#endif
