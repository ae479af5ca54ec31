#pragma once

#include "app/command.h"

namespace shardscope {

enum ExitCode : int { Fine = 0, FoundError = 1, UnusableInput = 2 };

/// Prints the report with its findings on standard output.
ExitCode printReport(Report report, bool asJson);
/// Prints the reason on standard error; with `asJson`, also as a finding on standard output.
ExitCode printRefusal(const Error& error, bool asJson);

} // namespace shardscope
